"""Converts between a dataclass and a message that has the same fields.

None is an absent field, and a tuple a repeated one. A field `x_us` stands for the timestamp `x_time`.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_type_hints

from google.protobuf.message import Message

from intents.wire.answers import message
from intents.wire.intent import time_from_proto, time_to_proto

M = TypeVar("M", bound=Message)
T = TypeVar("T")


def to_message(kind: type[M], value: object) -> M:
    return message(kind, **_plain(value))


def from_message(kind: type[T], source: Message) -> T:
    values: dict[str, Any] = {}
    for name, nested in _nested_types(cast(type, kind)).items():
        field = source.DESCRIPTOR.fields_by_name[_wire_name(name)]
        value = getattr(source, field.name)
        if isinstance(value, Mapping):
            values[name] = dict(sorted(value.items()))
        elif field.is_repeated:
            values[name] = tuple(from_message(nested, each) if nested else each for each in value)
        elif field.has_presence and not source.HasField(field.name):
            values[name] = None
        elif nested:
            values[name] = from_message(nested, value)
        else:
            values[name] = value if field.name == name else time_from_proto(value)
    return kind(**values)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(each) for each in value]
    if not is_dataclass(value):
        return value
    return {
        _wire_name(field.name): (time_to_proto if field.name.endswith("_us") else _plain)(
            getattr(value, field.name)
        )
        for field in fields(value)
    }


def _wire_name(name: str) -> str:
    return f"{name.removesuffix('_us')}_time" if name.endswith("_us") else name


@cache
def _nested_types(kind: type) -> dict[str, Any]:
    """By field: the dataclass that it holds, or None."""
    return {
        name: next(filter(is_dataclass, (hint, *get_args(hint))), None)
        for name, hint in get_type_hints(kind).items()
    }
