"""YAML and JSON as a tree of nodes that know their file, line and field.

Every scalar stays the text that was written, and the reader says what it should be. So YAML never turns
`10:30` into 630, `no` into false, `010` into 8 or a time without a zone into UTC.
"""

from __future__ import annotations

import json
import math
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from intents.errors import InputError, did_you_mean
from intents.text import read_text, refuse_fences, tidy, unfenced

T = TypeVar("T")

MAX_DEPTH = 64
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

# A value and its line. The value is None, a scalar, or a list or dict of further pairs.
_Placed = tuple[Any, int | None]


class Node:
    """One value in a document. Each accessor raises an InputError that says where the value is."""

    __slots__ = ("_key", "_parent", "_value", "file", "line")

    def __init__(self, placed: _Placed, file: str, parent: Node | None = None, key: str | int = "") -> None:
        self._value, self.line = placed
        self.file = file
        self._parent = parent
        self._key = key

    @property
    def field(self) -> str:
        """The path to this value, such as `intents[0].bandwidth`."""
        if self._parent is None:
            return ""
        above = self._parent.field
        if isinstance(self._key, int):
            return f"{above}[{self._key}]"
        return f"{above}.{self._key}" if above else self._key

    @property
    def is_null(self) -> bool:
        return self._value is None

    @property
    def is_list(self) -> bool:
        return isinstance(self._value, list)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._value, dict)

    def error(self, cause: str) -> InputError:
        return InputError(cause, field=self.field, file=self.file, line=self.line)

    @contextmanager
    def blame(self) -> Iterator[None]:
        """Places here any InputError raised inside that has no place yet."""
        try:
            yield
        except InputError as error:
            if error.file or error.line is not None:
                raise
            raise self.error(error.cause) from None

    def text(self) -> str:
        if not isinstance(self._value, str):
            raise self._expected("a single value")
        return self._value.strip()

    def parse(self, parser: Callable[[str], T]) -> T:
        """The text, read by a function such as `parse_rate`."""
        text = self.text()
        try:
            return parser(text)
        except InputError as error:
            raise self.error(error.cause) from None

    def integer(self, minimum: int | None = None, maximum: int | None = None) -> int:
        match = re.fullmatch(r"([-+]?\d{1,30})(?:\.0{1,2})?", self.text())
        if not match:
            raise self._expected("a whole number")
        value = int(match[1])
        if minimum is not None and value < minimum:
            raise self.error(f"must be at least {minimum}, not {value}")
        if maximum is not None and value > maximum:
            raise self.error(f"must be at most {maximum}, not {value}")
        return value

    def number(self) -> float:
        text = self.text()
        try:
            value = float(text)
        except ValueError:
            raise self._expected("a number") from None
        if not math.isfinite(value):
            raise self._expected("a finite number")
        return value

    def boolean(self) -> bool:
        value = _BOOLEANS.get(self.text().lower())
        if value is None:
            raise self._expected("true or false")
        return value

    def items(self) -> list[Node]:
        """The items of a list. An empty value has none."""
        if self._value is None:
            return []
        if not isinstance(self._value, list):
            raise self._expected("a list")
        return [Node(placed, self.file, self, index) for index, placed in enumerate(self._value)]

    def entries(self) -> dict[str, Node]:
        """The entries of a mapping whose keys the user chooses. An empty value has none."""
        if self._value is None:
            return {}
        if not isinstance(self._value, dict):
            raise self._expected("a mapping of keys to values")
        return {key: Node(placed, self.file, self, key) for key, placed in self._value.items()}

    def fields(self, required: Collection[str] = (), optional: Collection[str] = ()) -> dict[str, Node]:
        """The entries of a mapping with fixed keys. An optional key with an empty value is left out."""
        entries = self.entries()
        for key, node in entries.items():
            if key not in required and key not in optional:
                known = [*required, *optional]
                raise node.error("unknown key" + (did_you_mean(key, known) or f"; use {', '.join(known)}"))
        for key in required:
            if key not in entries:
                raise self.error(f"{key!r} is missing")
        return {key: node for key, node in entries.items() if key in required or not node.is_null}

    def _expected(self, wanted: str) -> InputError:
        if isinstance(self._value, str):
            found = repr(self._value if len(self._value) <= 60 else self._value[:60] + "...")
        else:
            found = "nothing" if self.is_null else "a list" if self.is_list else "a mapping"
        return self.error(f"expected {wanted}, found {found}")


def read_document(path: str | os.PathLike[str]) -> Node:
    return parse_document(read_text(path), file=os.fspath(path))


def parse_document(text: str, *, file: str = "") -> Node:
    first, *others = parse_documents(text, file=file)
    if others:
        raise others[0].error("a second document starts here; the file must hold only one")
    return first


def parse_documents(text: str, *, file: str = "") -> list[Node]:
    """Each document of a YAML stream that is not empty. There is at least one."""
    import yaml

    text = unfenced(text)
    try:
        documents = _compose(text, file)
    except yaml.YAMLError as error:
        # YAML is not quite a superset of JSON: it has no surrogate pairs, and limits the length of keys.
        try:
            return [from_data(json.loads(text, object_pairs_hook=_unique_keys), file=file)]
        except (ValueError, RecursionError):
            refuse_fences(text, file)
            raise _syntax_error(error, text, file) from None
    nodes = [Node(placed, file) for placed in documents if placed[0] is not None]
    if not nodes:
        raise InputError("is empty", file=file)
    return nodes


def from_data(data: object, *, file: str = "") -> Node:
    """Plain Python data as a document, without line numbers."""
    return Node(_place(data), file)


def _place(data: object) -> _Placed:
    if isinstance(data, Mapping):
        return {tidy(str(key)): _place(value) for key, value in data.items()}, None
    if isinstance(data, list | tuple):
        return [_place(item) for item in data], None
    if isinstance(data, bool):
        return str(data).lower(), None
    return None if data is None else tidy(str(data)), None


def _unique_keys(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a key is repeated")
    return mapping


def _compose(text: str, file: str) -> list[_Placed]:
    """Builds from events, without recursion. An alias shares its value, so it cannot multiply memory."""
    import yaml

    documents: list[_Placed] = []
    anchors: dict[str, _Placed] = {}
    open_collections: list[tuple[list[_Placed], int, str | None]] = []
    current = documents
    event: Any
    for event in yaml.parse(text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
        line = event.start_mark.line + 1
        placed: _Placed
        if isinstance(event, yaml.ScalarEvent):
            is_null = not event.style and event.value in _NULLS
            placed, anchor = (None if is_null else tidy(event.value), line), event.anchor
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(open_collections) == MAX_DEPTH:
                raise InputError(f"is nested more than {MAX_DEPTH} deep", file=file, line=line)
            open_collections.append((current, line, event.anchor))
            current = []
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            value = _mapping(current, file) if isinstance(event, yaml.MappingEndEvent) else current
            current, line, anchor = open_collections.pop()
            placed = (value, line)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                raise InputError(f"*{event.anchor} refers to no earlier anchor", file=file, line=line)
            placed, anchor = anchors[event.anchor or ""], None
        else:
            continue
        if anchor:
            anchors[anchor] = placed
        current.append(placed)
    return documents


def _mapping(flat: list[_Placed], file: str) -> dict[str, _Placed]:
    own: dict[str, _Placed] = {}
    merged: dict[str, _Placed] = {}
    for (key, line), (value, _) in zip(flat[0::2], flat[1::2], strict=True):
        if not isinstance(key, str):
            raise InputError("a key must be text; put it in quotes", file=file, line=line)
        if key == "<<":
            for source in [item for item, _ in value] if isinstance(value, list) else [value]:
                if not isinstance(source, dict):
                    raise InputError("<< merges only mappings", file=file, line=line)
                merged = source | merged
        elif key in own:
            raise InputError(f"is given twice, first on line {own[key][1]}", field=key, file=file, line=line)
        else:
            own[key] = (value, line)
    return merged | own if merged else own


def _syntax_error(error: Exception, text: str, file: str) -> InputError:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return InputError(f"is not YAML or JSON: {str(error).splitlines()[0]}", file=file)
    source = "".join(text.split("\n")[mark.line : mark.line + 1])
    hint = ""
    if "\t" in source[: len(source) - len(source.lstrip())] and not text.lstrip().startswith(("{", "[")):
        hint = "; indent with spaces, not tabs"
    elif re.search("[“”‘’]", source):
        hint = '; use straight quotes ("), not curly ones'
    elif source[mark.column : mark.column + 1] == "[":
        hint = '; inside [ ] or { }, put a host list in quotes, as in "gpu[01-08]"'
    problem = getattr(error, "problem", "")
    return InputError(f"is not valid YAML or JSON: {problem}{hint}", file=file, line=mark.line + 1)
