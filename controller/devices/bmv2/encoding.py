"""Table updates as the bytes of a P4Runtime write.

Building a message for each entry takes longer than BMv2 takes to install it. But joining encoded messages
merges them, and entries repeat their parts, so each distinct part is encoded once and an entry is their join.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache, lru_cache
from typing import TypeAlias

from finsy.proto import p4i, p4r

from controller.devices.bmv2.pipeline import WATCH, WATCH_MEMBERS, Entry, MeterConfig, P4Pipeline
from controller.devices.driver import DeviceError

Update: TypeAlias = tuple["p4r.Update.Type.ValueType", Entry]
# Looking these up in the message class is slow.
INSERT, MODIFY, DELETE = p4r.Update.INSERT, p4r.Update.MODIFY, p4r.Update.DELETE

_REMEMBERED_PARTS = 8192
_LENGTH_DELIMITED = 2


class Encoder:
    def __init__(self, pipeline: P4Pipeline) -> None:
        self._pipeline = pipeline
        self._outcome = lru_cache(_REMEMBERED_PARTS)(self._encode_outcome)
        self._match = lru_cache(_REMEMBERED_PARTS)(_encode_match)
        self._tables = {
            name: (
                p4r.TableEntry(table_id=table.id).SerializeToString(),
                [field.id for field in table.fields],
                [field.size for field in table.fields],
                [field.match_type for field in table.fields],
            )
            for name, table in pipeline.tables.items()
        }

    def encode(self, updates: Iterable[Update]) -> bytes:
        """A WriteRequest that has only these updates."""
        parts = []
        for kind, entry in updates:
            table, key, action, parameters, meter, priority = entry
            table_id, ids, sizes, match_types = self._tables[table]
            try:
                body = table_id + b"".join(map(self._match, ids, sizes, match_types, key))
                if kind == DELETE:
                    body += p4r.TableEntry(priority=priority).SerializeToString()
                else:
                    body += self._outcome(table, action, parameters, meter, priority)
            except (OverflowError, ValueError):
                raise DeviceError(f"a number is out of range in {self._pipeline.describe(entry)}") from None
            parts.append(_envelope(kind, len(body)) + body)
        return b"".join(parts)

    def _encode_outcome(
        self, table: str, name: str, parameters: tuple[int, ...], meter: MeterConfig | None, priority: int
    ) -> bytes:
        message, actions = p4r.TableEntry(priority=priority), self._pipeline.tables[table].actions
        if name == WATCH:
            members = message.action.action_profile_action_set.action_profile_actions
            for member in WATCH_MEMBERS:
                members.add(weight=1).action.action_id = actions[member].id
            members[0].watch_port = parameters[0].to_bytes(2)
            return message.SerializeToString()
        action, call = actions[name], message.action.action
        call.action_id = action.id
        for field, value in zip(action.parameters, parameters, strict=True):
            call.params.add(param_id=field.id, value=value.to_bytes((value.bit_length() + 7) // 8 or 1))
        if meter:
            config = message.meter_config
            config.cir, config.cburst, config.pir, config.pburst = meter
        return message.SerializeToString()


def _encode_match(field_id: int, size: int, match_type: int, value: int | tuple[int, int]) -> bytes:
    message = p4r.TableEntry()
    if isinstance(value, int):
        message.match.add(field_id=field_id).exact.value = value.to_bytes(size)
    elif not value[1]:
        # P4Runtime wants a field that matches anything left out.
        return b""
    elif match_type == p4i.MatchField.LPM:
        lpm = message.match.add(field_id=field_id).lpm
        lpm.value, lpm.prefix_len = value[0].to_bytes(size), value[1]
    else:
        ternary = message.match.add(field_id=field_id).ternary
        ternary.value, ternary.mask = value[0].to_bytes(size), value[1].to_bytes(size)
    return message.SerializeToString()


@cache
def _envelope(kind: p4r.Update.Type.ValueType, entry_bytes: int) -> bytes:
    """What precedes a table entry of this length: the starts of its update and its entity."""
    start = _field_start(p4r.Entity.TABLE_ENTRY_FIELD_NUMBER, entry_bytes)
    start = _field_start(p4r.Update.ENTITY_FIELD_NUMBER, len(start) + entry_bytes) + start
    start = p4r.Update(type=kind).SerializeToString() + start
    return _field_start(p4r.WriteRequest.UPDATES_FIELD_NUMBER, len(start) + entry_bytes) + start


def _field_start(number: int, length: int) -> bytes:
    start = bytearray([number << 3 | _LENGTH_DELIMITED])
    while length > 0x7F:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length])
