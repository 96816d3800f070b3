"""A compiled program, and its tables and entries by name, as its P4Info gives them."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

from finsy.proto import p4i, p4r
from google.protobuf import text_format

from controller.devices.bmv2.compiling import COMPILED, p4info_path
from intents.errors import InputError

# In the table's order: a number for an exact field, else (value, prefix length) or (value, mask).
Key: TypeAlias = tuple[int | tuple[int, int], ...]
EntryId: TypeAlias = tuple[str, Key, int]
_Named = TypeVar("_Named")

# The pseudo-action of a liveness entry, whose parameter is the port that its first member watches.
WATCH = "watch"
WATCH_MEMBERS = ("port_up", "port_down")


class MeterConfig(NamedTuple):
    """In packets or bytes, as the table's meter counts."""

    green_rate: int
    green_burst: int
    rate: int
    burst: int


class Entry(NamedTuple):
    """A table is named without its `WeftIngress.` or `WeftEgress.`, and an action by its last part."""

    table: str
    key: Key
    action: str
    parameters: tuple[int, ...] = ()
    meter: MeterConfig | None = None
    priority: int = 0

    @property
    def id(self) -> EntryId:
        return (self.table, self.key, self.priority)


class _Field(NamedTuple):
    id: int
    name: str
    size: int
    match_type: int = 0


class _Action(NamedTuple):
    id: int
    name: str
    parameters: tuple[_Field, ...]


class _Table(NamedTuple):
    id: int
    name: str
    fields: tuple[_Field, ...]
    actions: dict[str, _Action]
    metered: bool


class P4Pipeline:
    """Knows only the tables that Weft's own program has. Any others belong to whoever extended it."""

    def __init__(self, compiled: Path, own: P4Pipeline | None = None) -> None:
        p4info_file = p4info_path(compiled)
        program, p4info_text = _read(compiled), _read(p4info_file)
        try:
            p4info = text_format.Parse(p4info_text, p4i.P4Info())
        except (text_format.ParseError, UnicodeError) as error:
            raise InputError(f"this is not a P4Info in text form: {error}", file=str(p4info_file)) from None
        self.cookie = int.from_bytes(hashlib.sha256(program + p4info_text).digest()[:8])
        self.program_md5 = hashlib.md5(program, usedforsecurity=False).digest()
        self.config = p4r.ForwardingPipelineConfig(p4info=p4info, p4_device_config=program)
        self.config.cookie.cookie = self.cookie
        self.tables = _tables(p4info)
        self.counter_ids = {_short(counter.preamble.name): counter.preamble.id for counter in p4info.counters}
        if own is not None:
            tables = _nested(self.tables, own.tables)
            self.tables = {name: table._replace(name=name) for name, table in tables.items()}
            self.counter_ids = _nested(self.counter_ids, own.counter_ids)
            if lacks := self._lacks(own):
                raise InputError(f"the program must keep Weft's {lacks} unchanged", file=str(compiled))
        self._table_by_id = {table.id: table for table in self.tables.values()}
        self._action_by_id = {a.id: a for table in self.tables.values() for a in table.actions.values()}

    def decode_key(self, message: p4r.TableEntry) -> Key:
        given: dict[int, int | tuple[int, int]] = {}
        for match in message.match:
            kind = match.WhichOneof("field_match_type")
            if kind == "exact":
                given[match.field_id] = int.from_bytes(match.exact.value)
            elif kind == "lpm":
                given[match.field_id] = (int.from_bytes(match.lpm.value), match.lpm.prefix_len)
            else:
                ternary = match.ternary
                given[match.field_id] = (int.from_bytes(ternary.value), int.from_bytes(ternary.mask))
        return tuple(given.get(field.id, (0, 0)) for field in self._table_by_id[message.table_id].fields)

    def decode(self, message: p4r.TableEntry) -> Entry:
        table, key = self._table_by_id[message.table_id].name, self.decode_key(message)
        if not message.action.HasField("action"):
            members = message.action.action_profile_action_set.action_profile_actions
            names = tuple(self._action_by_id[member.action.action_id].name for member in members)
            watched = [int.from_bytes(member.watch_port) for member in members]
            if names == WATCH_MEMBERS and not watched[1]:
                return Entry(table, key, WATCH, (watched[0],))
            return Entry(table, key, "+".join(names))
        action = self._action_by_id[message.action.action.action_id]
        given = {given.param_id: int.from_bytes(given.value) for given in message.action.action.params}
        config = message.meter_config
        meter = MeterConfig(config.cir, config.cburst, config.pir, config.pburst)
        parameters = tuple(given[field.id] for field in action.parameters)
        return Entry(table, key, action.name, parameters, meter if any(meter) else None, message.priority)

    def describe(self, entry: Entry) -> str:
        fields = zip(self.tables[entry.table].fields, entry.key, strict=True)
        key = ", ".join(
            f"{field.name}={value}" if isinstance(value, int) else f"{field.name}={value[0]:#x}/{value[1]}"
            for field, value in fields
        )
        return f"{entry.table}({key}) -> {entry.action}" if entry.action else f"{entry.table}({key})"

    def _lacks(self, own: P4Pipeline) -> str | None:
        for name, table in own.tables.items():
            mine = self.tables.get(name)
            if mine is None or (mine.fields, mine.metered) != (table.fields, table.metered):
                return f"table {name}"
            for action in table.actions.values():
                if action.name not in mine.actions or mine.actions[action.name][1:] != action[1:]:
                    return f"action {action.name} of table {name}"
        return next((f"counter {name}" for name in own.counter_ids if name not in self.counter_ids), None)


def load_pipeline(compiled: Path | None = None) -> P4Pipeline:
    """Weft's own program, or one that extends it. Switches that run the same one share it."""
    if compiled is None:
        return _own_pipeline()
    return _extended_pipeline(compiled, hash((_read(compiled), _read(p4info_path(compiled)))))


@lru_cache(maxsize=4)
def _extended_pipeline(compiled: Path, contents: int) -> P4Pipeline:
    return P4Pipeline(compiled, _own_pipeline())


@lru_cache(maxsize=1)
def _own_pipeline() -> P4Pipeline:
    return P4Pipeline(COMPILED)


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the compiled pipeline: {error.strerror}", file=str(path)) from None


def _nested(found: Mapping[str, _Named], names: Iterable[str]) -> dict[str, _Named]:
    """Each of the names, whichever controls a program has wrapped it in, unless that is ambiguous."""
    matches = {name: [full for full in found if f".{full}".endswith(f".{name}")] for name in names}
    return {name: found[fulls[0]] for name, fulls in matches.items() if len(fulls) == 1}


def _short(name: str) -> str:
    return name.split(".", 1)[-1]


def _tables(p4info: p4i.P4Info) -> dict[str, _Table]:
    actions = {
        action.preamble.id: _Action(
            action.preamble.id,
            action.preamble.name.rsplit(".", 1)[-1],
            tuple(_Field(p.id, p.name, (p.bitwidth + 7) // 8) for p in action.params),
        )
        for action in p4info.actions
    }
    metered = {meter.direct_table_id for meter in p4info.direct_meters}
    tables = (
        _Table(
            table.preamble.id,
            _short(table.preamble.name),
            tuple(_Field(f.id, f.name, (f.bitwidth + 7) // 8, f.match_type) for f in table.match_fields),
            {actions[ref.id].name: actions[ref.id] for ref in table.action_refs},
            table.preamble.id in metered,
        )
        for table in p4info.tables
    )
    return {table.name: table for table in tables}
