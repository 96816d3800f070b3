"""The form in which fabrics, grants and tables are stored and sent. They are mostly arrays.

A blob is a format byte and then, compressed with zlib: the length of a JSON header (4 bytes, big-endian),
the header, and the arrays' bytes. The header mirrors the record by field name, so a field that is added
with a default needs no migration, and a field that is renamed or removed does.
"""

from __future__ import annotations

import dataclasses
import json
import types
import typing
import zlib
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from functools import cache, lru_cache, partial
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from controller.model.arrays import Ints

T = TypeVar("T")

_FORMAT = b"\x01"
# An array of this many values is stored once, however many fields hold it.
_LARGE = 256
# Ends the text of an array that is to be read back as 64-bit integers.
_WIDEN = ',"widen":true}'
_to_text = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encode(record: object, *, narrow: bool = False) -> bytes:
    """With `narrow`, large arrays of integers take no more bytes than they need, which is quicker too."""
    arrays = _Arrays(narrow)
    header = _texts([record], arrays)[0].encode()
    return _FORMAT + zlib.compress(len(header).to_bytes(4) + header + arrays.buffer, level=1)


def decode(kind: type[T], blob: bytes) -> T:
    if blob[:1] != _FORMAT:
        raise ValueError(f"unknown blob format {blob[:1]!r}")
    raw = memoryview(zlib.decompress(blob[1:]))
    header_end = 4 + int.from_bytes(raw[:4])
    header, read = json.loads(str(raw[4:header_end], "utf-8")), _reader(cast(Any, kind))
    record: T = read(header, _Body(raw[header_end:], {})) if read and header is not None else header
    return record


class _Arrays:
    def __init__(self, narrow: bool) -> None:
        self.narrow = narrow
        self.buffer = bytearray()
        # By identity, the large ones and their text.
        self.large: dict[int, tuple[NDArray[Any], str]] = {}


class _Body(NamedTuple):
    buffer: memoryview
    # By offset.
    large: dict[int, NDArray[Any]]


_Writer: TypeAlias = Callable[[Any, _Arrays], str]
_Reader: TypeAlias = Callable[[Any, _Body], Any]


@cache
def _writer(kind: Any) -> _Writer:
    """What gives the JSON text of a value of exactly this type."""
    if kind is np.ndarray:
        return _write_array
    if kind is bool or issubclass(kind, Enum):
        text = cache(_to_text)
        return lambda value, _: text(value)
    if issubclass(kind, (str, int, float)):
        return lambda value, _: _to_text(value)
    if issubclass(kind, np.generic):
        return lambda value, _: _to_text(value.item())
    if names := list(_field_types(kind)):
        form, get = "{" + ",".join(f'"{name}":%s' for name in names) + "}", attrgetter(*names)
        if len(names) == 1:
            return lambda value, arrays: form % _texts([get(value)], arrays)[0]
        return lambda value, arrays: form % tuple(_texts(get(value), arrays))
    if issubclass(kind, Mapping):
        return lambda value, arrays: f"[{','.join(_texts(value.items(), arrays))}]"
    return lambda value, arrays: f"[{','.join(_texts(value, arrays))}]"


def _texts(values: Iterable[Any], arrays: _Arrays) -> list[str]:
    return [
        "null"
        if value is None
        else str(value)
        if (kind := value.__class__) is int
        else _writer(kind)(value, arrays)
        for value in values
    ]


def _write_array(value: NDArray[Any], arrays: _Arrays) -> str:
    if (is_large := value.size >= _LARGE) and id(value) in arrays.large:
        return arrays.large[id(value)][1]
    narrowed = _narrowed(value) if is_large and arrays.narrow and value.dtype == np.int64 else value
    dtype, opening = _stored_as(narrowed.dtype, value.shape)
    text = f"{opening}{len(arrays.buffer)}{'}' if narrowed is value else _WIDEN}"
    arrays.buffer += (narrowed if dtype is None else narrowed.astype(dtype)).tobytes()
    if is_large:
        arrays.large[id(value)] = value, text
    return text


def _narrowed(values: Ints) -> NDArray[Any]:
    bits = max(int(values.max()), ~int(values.min())).bit_length() + 1
    return next((values.astype(f"i{size}") for size in (1, 2, 4) if bits <= 8 * size), values)


@lru_cache(maxsize=1024)
def _stored_as(dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[str | None, str]:
    """The type to convert it to, if any, and its text up to the offset."""
    stored = dtype.newbyteorder("<").str
    return None if stored == dtype.str else stored, _to_text({"dtype": stored, "shape": shape, "offset": 0})[
        :-2
    ]


@cache
def _reader(kind: Any) -> _Reader | None:
    """For a value that is not null. None where JSON's own value will do."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        (present,) = (argument for argument in arguments if argument is not types.NoneType)
        return _reader(present)
    if origin in (Mapping, dict):
        return _sequence_reader(dict, types.GenericAlias(tuple, arguments))
    if origin is frozenset or (origin is tuple and arguments[-1] is Ellipsis):
        return _sequence_reader(origin, arguments[0])
    if origin is tuple:
        readers = [_reader(each) for each in arguments]
        return lambda value, body: tuple(
            [
                read(item, body) if read and item is not None else item
                for read, item in zip(readers, value, strict=True)
            ]
        )
    if origin is not None:
        return _read_array
    if _field_types(kind):
        return partial(_read_record, kind)
    return (lambda value, _: kind(value)) if issubclass(kind, Enum) else None


def _sequence_reader(build: Callable[[Any], Any], item_kind: Any) -> _Reader:
    if (read := _reader(item_kind)) is None:
        return lambda value, _: build(value)
    return lambda value, body: build([None if item is None else read(item, body) for item in value])


def _read_record(kind: type, value: dict[str, Any], body: _Body) -> Any:
    for name, read in _field_readers(kind):
        if (item := value.get(name)) is not None:
            value[name] = read(item, body)
    return kind(**value)


@cache
def _field_readers(kind: type) -> list[tuple[str, _Reader]]:
    return [(name, read) for name, each in _field_types(kind).items() if (read := _reader(each))]


def _read_array(value: dict[str, Any], body: _Body) -> NDArray[Any]:
    array = np.ndarray(value["shape"], value["dtype"], body.buffer, value["offset"])
    array = array.astype(np.int64) if "widen" in value else array.copy()
    return body.large.setdefault(value["offset"], array) if array.size >= _LARGE else array


@cache
def _field_types(kind: type) -> dict[str, Any]:
    is_record = dataclasses.is_dataclass(kind) or hasattr(kind, "_fields")
    return typing.get_type_hints(kind) if is_record else {}
