"""Intents from whatever a command was given: a file, standard input or a sentence."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from intents.documents import Node, parse_documents
from intents.errors import InputError
from intents.model import Intent
from intents.syntax.files import groups_from_node, intent_from_node, place
from intents.syntax.sentences import parse_sentence
from intents.text import read_text, refuse_fences, unfenced


class Located(NamedTuple):
    """An intent and where it was written, for errors that only a fabric or a controller can find."""

    intent: Intent
    node: Node | None = None

    def place(self, error: InputError) -> InputError:
        return error if self.node is None or error.file else place(error, self.node)

    @contextmanager
    def blame(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.place(error) from None


def read_intents(source: str | os.PathLike[str]) -> list[Intent]:
    """The intents in a YAML or JSON file, on standard input for "-", or in a sentence. All are valid."""
    return [located.intent for located in read_located(source)]


def read_located(source: str | os.PathLike[str]) -> list[Located]:
    if not os.fspath(source).strip():
        raise InputError("an empty argument is neither a file of intents nor a sentence")
    if isinstance(source, str) and _is_sentence(source):
        return [Located(parse_sentence(source))]
    return parse_intents(read_text(source), file=os.fspath(source))


def parse_intents(text: str, *, file: str = "") -> list[Located]:
    """Each document is a mapping with `intents`, a list of intents, one intent, or a sentence a line."""
    nodes: list[Node] = []
    groups: dict[str, str] = {}
    for document in _documents(unfenced(text), file):
        keys = document.entries().keys() if document.is_mapping else set()
        if {"switches", "links"} & keys:
            raise document.error("this is a topology, not a file of intents")
        if "intents" in keys or keys == {"groups"} or _only_wraps_a_list(document):
            fields = document.fields(optional=("intents", "groups"))
            if "groups" in fields:
                _add_groups(groups, fields["groups"])
            if "intents" in fields:
                nodes += _one_or_many(fields["intents"])
        else:
            nodes += _one_or_many(document)
    if not nodes:
        raise InputError("holds no intents", file=file)

    located = [Located(intent_from_node(node, groups), node) for node in nodes]
    first_use: dict[str, Node] = {}
    for (intent, _), node in zip(located, nodes, strict=True):
        if intent.name and (earlier := first_use.setdefault(intent.name, node)) is not node:
            cause = f"{intent.name!r} is already the name of the intent on line {earlier.line}"
            raise place(InputError(cause, field="name"), node)
    return located


def _documents(text: str, file: str) -> list[Node]:
    documents = parse_documents(text, file=file)
    if len(documents) > 1 or documents[0].is_list or documents[0].is_mapping:
        return documents
    # YAML folds lines of sentences into one.
    refuse_fences(text, file)
    lines = (line.partition(" #")[0].strip() for line in text.split("\n"))
    return [
        Node((line, n), file) for n, line in enumerate(lines, 1) if line and not line.startswith(("#", "---"))
    ]


def _is_sentence(source: str) -> bool:
    if len(source.split()) < 2 or source.lower().endswith((".yaml", ".yml", ".json")):
        return False
    try:
        return not Path(source).exists()
    except OSError:  # Too long to be a file's name.
        return True


def _only_wraps_a_list(document: Node) -> bool:
    """True where the key `intents` is probably misspelt: a whole intent has more than one key."""
    if not document.is_mapping:
        return False
    others = [node for key, node in document.entries().items() if key != "groups"]
    return len(others) == 1 and others[0].is_list and any(item.is_mapping for item in others[0].items())


def _one_or_many(node: Node) -> list[Node]:
    return node.items() if node.is_list else [node]


def _add_groups(groups: dict[str, str], node: Node) -> None:
    for name, members in groups_from_node(node).items():
        if groups.setdefault(name, members) != members:
            raise node.entries()[name].error("was defined differently in an earlier document")
