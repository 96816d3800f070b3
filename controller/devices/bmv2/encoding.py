"""Table updates as the bytes of a P4Runtime write.

Building a message for each entry takes longer than BMv2 takes to install it. But joining encoded messages
merges them, and entries repeat their parts, so each distinct part is encoded once and an entry is their join.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from operator import call
from typing import Any, TypeAlias

from finsy.proto import p4i, p4r

from controller.devices.bmv2.pipeline import WATCH, WATCH_MEMBERS, Entry, MeterConfig, P4Pipeline
from controller.devices.driver import DeviceError

Kind: TypeAlias = "p4r.Update.Type.ValueType"
# A WriteRequest that has only updates, and how many.
Updates: TypeAlias = tuple[bytes, int]
# Looking these up in the message class is slow.
INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE

_REMEMBERED_PARTS = 8192
_LENGTH_DELIMITED = 2


class Encoder:
    """It remembers nothing about any one switch, so switches that run the same pipeline can share it."""

    def __init__(self, pipeline: P4Pipeline) -> None:
        self._pipeline = pipeline
        remembered = lru_cache(_REMEMBERED_PARTS)
        self._call, self.parameter = remembered(self._encode_call), remembered(_encode_parameter)
        self._meter, self._priority = remembered(_encode_meter), remembered(_encode_priority)
        match = cache(lambda *field: remembered(_match_encoder(*field)))
        # By table, what encodes each field of a key.
        self.matches: dict[str, list[Callable[[Any], bytes]]] = {
            name: [match(field.id, field.size, field.match_type) for field in table.fields]
            for name, table in pipeline.tables.items()
        }
        self._table_ids = {
            name: p4r.TableEntry(table_id=table.id).SerializeToString()
            for name, table in pipeline.tables.items()
        }
        self._actions = {
            (name, action.name): (
                p4r.Action(action_id=action.id).SerializeToString(),
                [field.id for field in action.parameters],
            )
            for name, table in pipeline.tables.items()
            for action in table.actions.values()
        }

    def update(self, kind: Kind, entry: Entry) -> Updates:
        return b"".join(self.parts(kind, entry)), 1

    def parts(self, kind: Kind, entry: Entry) -> list[bytes]:
        """What precedes the key, then each field of the key, and last what follows it."""
        table, key, action, parameters, meter, priority = entry
        try:
            fields = list(map(call, self.matches[table], key))
            tail = b"" if kind == DELETE else self._call(table, action, parameters)
            if priority:
                tail += self._priority(priority)
            if meter and kind != DELETE:
                tail += self._meter(meter)
        except (OverflowError, ValueError):
            raise DeviceError(f"a number is out of range in {self._pipeline.describe(entry)}") from None
        table_id = self._table_ids[table]
        return [_envelope(kind, len(table_id) + sum(map(len, fields)) + len(tail)) + table_id, *fields, tail]

    def _encode_call(self, table: str, name: str, parameters: tuple[int, ...]) -> bytes:
        if name == WATCH:
            message, actions = p4r.TableEntry(), self._pipeline.tables[table].actions
            members = message.action.action_profile_action_set.action_profile_actions
            for member in WATCH_MEMBERS:
                members.add(weight=1).action.action_id = actions[member].id
            members[0].watch_port = parameters[0].to_bytes(2)
            return message.SerializeToString()
        action_id, parameter_ids = self._actions[table, name]
        action = action_id + b"".join(map(self.parameter, parameter_ids, parameters))
        return _action_start(len(action)) + action


def _encode_parameter(parameter_id: int, value: int) -> bytes:
    size = (value.bit_length() + 7) // 8 or 1
    return _parameter_start(parameter_id, size) + value.to_bytes(size)


@cache
def _parameter_start(parameter_id: int, size: int) -> bytes:
    message = p4r.Action()
    message.params.add(param_id=parameter_id, value=bytes(size))
    return message.SerializeToString()[:-size]


def _encode_meter(meter: MeterConfig) -> bytes:
    message = p4r.TableEntry()
    config = message.meter_config
    config.cir, config.cburst, config.pir, config.pburst = meter
    return message.SerializeToString()


def _encode_priority(priority: int) -> bytes:
    return p4r.TableEntry(priority=priority).SerializeToString()


def _match_encoder(field_id: int, size: int, match_type: int) -> Callable[[Any], bytes]:
    """A field's values all have one size, so they fit in the places of a sample's."""
    message, sample = p4r.TableEntry(), bytes(size)
    match = message.match.add(field_id=field_id)
    if match_type == p4i.MatchField.EXACT:
        match.exact.value = sample
        start = message.SerializeToString()[:-size]
        return lambda value: start + value.to_bytes(size)
    if match_type == p4i.MatchField.LPM:
        match.lpm.value, match.lpm.prefix_len, last_size = sample, 1, 1
        between = p4r.FieldMatch.LPM(prefix_len=1).SerializeToString()[:-1]
    else:
        match.ternary.value, match.ternary.mask, last_size = sample, sample, size
        between = p4r.FieldMatch.Ternary(mask=sample).SerializeToString()[:-size]
    start = message.SerializeToString()[: -size - len(between) - last_size]
    # P4Runtime wants a field that matches anything left out.
    return lambda pair: (
        start + pair[0].to_bytes(size) + between + pair[1].to_bytes(last_size) if pair[1] else b""
    )


@cache
def _envelope(kind: Kind, entry_bytes: int) -> bytes:
    """What precedes a table entry of this length: the starts of its update and its entity."""
    start = _field_start(p4r.Entity.TABLE_ENTRY_FIELD_NUMBER, entry_bytes)
    start = _field_start(p4r.Update.ENTITY_FIELD_NUMBER, len(start) + entry_bytes) + start
    start = p4r.Update(type=kind).SerializeToString() + start
    return _field_start(p4r.WriteRequest.UPDATES_FIELD_NUMBER, len(start) + entry_bytes) + start


@cache
def _action_start(action_bytes: int) -> bytes:
    start = _field_start(p4r.TableAction.ACTION_FIELD_NUMBER, action_bytes)
    return _field_start(p4r.TableEntry.ACTION_FIELD_NUMBER, len(start) + action_bytes) + start


def _field_start(number: int, length: int) -> bytes:
    start = bytearray([number << 3 | _LENGTH_DELIMITED])
    while length > 0x7F:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length])
