"""Converts between a dataclass or named tuple and a message that has the same fields.

    in Python           in the message
    None                an absent field, or an unspecified enum
    a tuple             a repeated field
    a dataclass         a nested message
    State.ACTIVE        STATE_ACTIVE
    x_us or x_ns        the Timestamp or Duration `x_time` or `x`, unless a field has the very name
    False               nothing, in a oneof, where even false would displace the other choices

Every decision and booking passes through here. So how to convert each type is worked out once, empty
fields are passed over, and a message is built in one call from nested dictionaries.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from inspect import Parameter, signature
from operator import attrgetter, index
from types import NoneType
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.timestamp_pb2 import Timestamp

from intents.errors import InputError

M = TypeVar("M", bound=Message)
T = TypeVar("T")
Convert = Callable[[Any], Any]

_UNIT_NS = {"_us": 1000, "_ns": 1}
_OTHER_TENSE = {"created": "create", "updated": "update", "started": "start", "expires": "expire"}


class Irregular(NamedTuple):
    """A field that no convention covers. `read` takes the whole message; `write` gives a name and a value."""

    read: Convert
    write: Callable[[Any], tuple[str, Any]] | None = None


class _FieldWriter(NamedTuple):
    name: str
    # The value, besides None, that the message need not be given.
    empty: object
    # Gives a name and a value. None if the field goes in as it is.
    write: Callable[[Any], tuple[str, Any]] | None


class _Readers(NamedTuple):
    # What fields read as while they are empty, and by descriptor how to read them otherwise.
    empty: dict[str, Any]
    if_present: dict[Any, tuple[str, Convert]]
    always: list[tuple[str, Convert]]


class Converter:
    def __init__(self, irregular: Mapping[str, Irregular]) -> None:
        """`irregular` is keyed by the message's name and the field's name in Python: `Intent.limit`."""
        self._irregular = irregular
        self._writers: Callable[..., list[_FieldWriter]] = cache(self._plan_writers)
        self._reader: Callable[..., Convert] = cache(self._plan_reader)
        self._readers: Callable[..., _Readers] = cache(self._plan_readers)

    def to_message(self, kind: type[M], value: object = None, /, **fields: Any) -> M:
        """A message with the fields of `value`, if any. `fields`, named as in Python, add to or replace them.

        Raises InputError, naming the field, for a value that protobuf cannot hold.
        """
        written = self.to_fields(kind, value, **fields)
        try:
            return kind(**written)
        except (TypeError, ValueError):
            _name_the_bad_field(kind, written)
            raise

    def to_fields(self, kind: type[Message], value: object = None, /, **fields: Any) -> dict[str, Any]:
        """As `to_message`, for a message that is to go into another."""
        written = {}
        for name, empty, write in self._writers(kind, type(value), *fields):
            each = fields[name] if name in fields else getattr(value, name)
            if each is not None and each is not empty:
                if write:
                    name, each = write(each)
                written[name] = each
        return written

    def from_message(self, kind: type[T], message: Message, /, **fields: Any) -> T:
        """`fields` gives those that are not to be read from the message."""
        empty, if_present, always = self._readers(kind, type(message), *fields)
        fields |= empty
        for name, read in always:
            fields[name] = read(message)
        for field, _ in message.ListFields():
            if reader := if_present.get(field):
                fields[reader[0]] = reader[1](message)
        return kind(**fields)

    def read_field(self, message: Message, name: str, hint: Any = int | None) -> Any:
        """One field, as `from_message` would read it for a dataclass with `name: hint`."""
        return self._reader(type(message), name, hint)(message)

    def _plan_writers(self, kind: type[Message], held: type, *given: str) -> list[_FieldWriter]:
        names = dict.fromkeys([*(() if held is NoneType else _parameters(held)), *given])
        return [self._plan_writer(kind, name) for name in names]

    def _plan_writer(self, kind: type[Message], name: str) -> _FieldWriter:
        if (irregular := self._irregular.get(f"{kind.__name__}.{name}")) and irregular.write:
            return _FieldWriter(name, None, irregular.write)
        if _find_field(kind, name) is None:
            # That is a fault only if it is ever given a value.
            return _FieldWriter(name, None, lambda _: _field(kind, name))
        field = _field(kind, name)
        wire_name, encode = field.name, self._encoder(field, name)
        empty = () if field.is_repeated else None if field.has_presence or encode else field.default_value
        if encode is None:
            return _FieldWriter(name, empty, None)
        if field.is_repeated:
            return _FieldWriter(name, empty, lambda values: (wire_name, [encode(each) for each in values]))
        return _FieldWriter(name, empty, lambda value: (wire_name, encode(value)))

    def _encoder(self, field: Any, name: str) -> Convert | None:
        if field.enum_type:
            numbers = _enum_numbers(field)
            # `name` is a property, and many times slower.
            return lambda member: numbers[member._name_]
        if field.name != name:
            unit_ns = _UNIT_NS[name[-3:]]
            build = _timestamp if field.message_type is Timestamp.DESCRIPTOR else _duration
            # As nanoseconds, one of NumPy's integers could overflow.
            return lambda count: build(index(count) * unit_ns)
        if field.message_type and not _is_map(field):
            nested = GetMessageClass(field.message_type)
            return lambda each: each if isinstance(each, Message) else self.to_fields(nested, each)
        if field.containing_oneof and field.type == field.TYPE_BOOL:
            return lambda flag: flag or None
        return None

    def _plan_readers(self, kind: type, source: type[Message], *given: str) -> _Readers:
        hints, readers = get_type_hints(kind), _Readers({}, {}, [])
        for name, parameter in _parameters(kind).items():
            if name in given:
                continue
            read = self._plan_reader(source, name, hints[name], parameter.default)
            is_regular = f"{source.__name__}.{name}" not in self._irregular
            if is_regular and _is_plain_when_empty(_field(source, name), hints[name]):
                readers.empty[name] = read(source())
                readers.if_present[_field(source, name)] = name, read
            else:
                readers.always.append((name, read))
        return readers

    def _plan_reader(self, source: type[Message], name: str, hint: Any, default: Any = None) -> Convert:
        if irregular := self._irregular.get(f"{source.__name__}.{name}"):
            return irregular.read
        field = _field(source, name)
        wire_name, get = field.name, attrgetter(field.name)
        if _is_map(field):
            return lambda message: dict(sorted(get(message).items()))
        decode = self._decoder(field, name, hint, default)
        if field.is_repeated:
            return lambda message: tuple(map(decode, get(message)) if decode else get(message))
        read: Convert = (lambda message: decode(get(message))) if decode else get
        if field.has_presence and NoneType in get_args(hint):
            return lambda message: read(message) if message.HasField(wire_name) else None
        return read

    def _decoder(self, field: Any, name: str, hint: Any, default: Any) -> Convert | None:
        # The X of `X | None` or `tuple[X, ...]`.
        held = (*get_args(hint), hint)[0]
        if field.enum_type:
            numbers = _enum_numbers(field)
            members = {numbers[member.name]: member for member in held}
            if isinstance(default, held):
                members[0] = default
            elif NoneType in get_args(hint):
                members[0] = None
            return lambda number: members[number] if number in members else _refuse(held, number)
        if field.name != name:
            unit_ns = _UNIT_NS[name[-3:]]
            return lambda time: (time.seconds * 10**9 + time.nanos) // unit_ns
        return (lambda nested: self.from_message(held, nested)) if field.message_type else None


@cache
def _parameters(kind: type) -> dict[str, Parameter]:
    return dict(signature(kind).parameters)


def _field(kind: type[Message], name: str) -> Any:
    """The descriptor of the field that Python calls `name`."""
    if (field := _find_field(kind, name)) is None:
        raise TypeError(f"{kind.__name__} has no field for {name}")
    return field


def _find_field(kind: type[Message], name: str) -> Any:
    fields, stem = kind.DESCRIPTOR.fields_by_name, name[:-3]
    times = (f"{stem}_time", stem, f"{_OTHER_TENSE.get(stem)}_time") if name[-3:] in _UNIT_NS else ()
    return next((fields[each] for each in (name, *times) if each in fields), None)


def _is_plain_when_empty(field: Any, hint: Any) -> bool:
    """Whether it then reads as a value that can be shared, and never as an error."""
    if field.is_repeated:
        return not _is_map(field)
    return NoneType in get_args(hint) or not (field.message_type or field.enum_type)


def _name_the_bad_field(kind: type[Message], written: Mapping[str, Any]) -> None:
    for name, each in written.items():
        try:
            kind(**{name: each})
        except (TypeError, ValueError) as error:
            field: Any = kind.DESCRIPTOR.fields_by_name[name]
            if field.message_type and not (_is_map(field) or _is_one_value(field.message_type)):
                for nested in each if field.is_repeated else [each]:
                    if isinstance(nested, dict):
                        _name_the_bad_field(GetMessageClass(field.message_type), nested)
            raise InputError(f"{each!r} is out of range or of the wrong type", field=name) from error


def _is_one_value(message: Any) -> bool:
    """A time, or just a choice. Python has one value for it, so its own fields' names would mean nothing."""
    is_time = message in (Timestamp.DESCRIPTOR, Duration.DESCRIPTOR)
    return is_time or any(len(choice.fields) == len(message.fields) > 1 for choice in message.oneofs)


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


def _enum_numbers(field: Any) -> dict[str, int]:
    values = field.enum_type.values
    prefix = values[0].name.removesuffix("UNSPECIFIED")
    return {value.name.removeprefix(prefix): value.number for value in values}


def _refuse(kind: type, number: int) -> None:
    cause = f"{number} is not a value that this version knows" if number else "is missing"
    raise InputError(cause, field=kind.__name__.lower())


def _timestamp(nanoseconds: int) -> dict[str, int]:
    seconds, nanos = divmod(nanoseconds, 10**9)
    return {"seconds": seconds, "nanos": nanos}


def _duration(nanoseconds: int) -> dict[str, int]:
    """Unlike a timestamp's, its two parts have the same sign."""
    seconds, nanos = divmod(abs(nanoseconds), 10**9)
    sign = -1 if nanoseconds < 0 else 1
    return {"seconds": sign * seconds, "nanos": sign * nanos}
