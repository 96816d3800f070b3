"""Records to rows, and back."""

from __future__ import annotations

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


def intent_row(record: IntentRecord) -> dict[str, Any]:
    return {name: getattr(record, name) for name in _INTENT_FIELDS} | {
        "name": record.intent.name,
        "live": record.live,
        "state": record.state.value,
        "spec": to_message(intent_pb2.Intent, record.intent).SerializeToString(),
        "start_us": record.window.start_us,
        "end_us": record.window.end_us,
    }


def intent_record(row: sa.RowMapping) -> IntentRecord:
    return IntentRecord(
        intent=from_message(Intent, intent_pb2.Intent.FromString(row["spec"])),
        window=Window(row["start_us"], row["end_us"]),
        state=State(row["state"]),
        **{name: row[name] for name in _INTENT_FIELDS},
    )


def plain_row(table: sa.Table, record: object) -> dict[str, Any]:
    """For a record whose fields are the table's columns."""
    return {column.name: getattr(record, column.name) for column in table.columns}


def event_record(row: sa.RowMapping) -> EventRecord:
    fields: dict[str, Any] = {**row, "state": State(row["state"]) if row["state"] else None}
    return EventRecord(**fields)
