"""Records to rows, and back."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

import sqlalchemy as sa

from controller.model.records import EventRecord, IntentRecord
from controller.model.time import Window
from intents.model import Intent, State
from intents.proto.weft.v1 import intent_pb2
from intents.wire.messages import from_message, to_message

_INTENT_FIELDS = (
    "number",
    "id",
    "tenant",
    "reason",
    "message",
    "revision",
    "created_us",
    "updated_us",
    "details",
)


def intent_row(record: IntentRecord) -> tuple[Any, ...]:
    """In the order of the table's columns."""
    return (
        record.number,
        record.id,
        record.tenant,
        record.intent.name,
        record.live,
        record.state.value,
        record.reason,
        record.message,
        to_message(intent_pb2.Intent, record.intent).SerializeToString(),
        *record.window,
        record.revision,
        record.created_us,
        record.updated_us,
        record.details,
    )


def intent_record(row: sa.RowMapping) -> IntentRecord:
    return IntentRecord(
        intent=from_message(Intent, intent_pb2.Intent.FromString(row["spec"])),
        window=Window(row["start_us"], row["end_us"]),
        state=State(row["state"]),
        **{name: row[name] for name in _INTENT_FIELDS},
    )


def plain_rows(table: sa.Table, records: Sequence[object]) -> list[tuple[Any, ...]]:
    """For records whose fields are the table's columns."""
    return list(map(attrgetter(*table.columns.keys()), records)) if records else []


def event_record(row: sa.RowMapping) -> EventRecord:
    fields: dict[str, Any] = {**row, "state": State(row["state"]) if row["state"] else None}
    return EventRecord(**fields)
