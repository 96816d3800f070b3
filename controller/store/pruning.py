"""Finds and deletes rows that are past their retention, a slice at a time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import sqlalchemy as sa

from controller.model.records import Deletion
from controller.store import pages, tables
from controller.store.data_dictionary import DocumentKind

Finder: TypeAlias = Callable[[sa.Connection, int], Deletion]

# For each table.
SLICE_ROWS = 200
_SLICE_BYTES = 4 << 20
_MARKS = {"kind": DocumentKind.RETENTION.value, "key": "deleted"}


class HighestDeleted(NamedTuple):
    """Numbering goes on from these, if no later row is left."""

    number: int = 0
    sequence: int = 0
    audit_sequence: int = 0


def highest_deleted(connection: sa.Connection) -> HighestDeleted:
    return HighestDeleted(**connection.scalar(sa.select(tables.documents.c.body).filter_by(**_MARKS)) or {})


def _ended_intents(connection: sa.Connection, before_us: int) -> Deletion:
    """An intent goes with the last of its events."""
    intents, grants, events = tables.intents, tables.grants, tables.events
    ended = _numbers(_some(connection, intents, ~intents.c.live, intents.c.updated_us < before_us))
    # Grants can be far larger than their intents.
    if (weighed := _some(connection, grants, grants.c.number.in_(ended))).more:
        ended = _numbers(weighed)
    theirs = _some(connection, events, events.c.number.in_(ended))
    return Deletion(intents=() if theirs.more else ended, events=_numbers(theirs))


def _fabric_events(connection: sa.Connection, before_us: int) -> Deletion:
    events = tables.events
    old = _some(connection, events, events.c.number.is_(None), events.c.time_us < before_us)
    return Deletion(events=_numbers(old))


def _audit_entries(connection: sa.Connection, before_us: int) -> Deletion:
    return Deletion(audit=_numbers(_some(connection, tables.audit, tables.audit.c.time_us < before_us)))


def _answers(connection: sa.Connection, before_us: int) -> Deletion:
    return Deletion(answers=_some(connection, tables.answers, tables.answers.c.created_us < before_us))


# Each gives the next slice of its kind that is older than a time. Finding none takes a scan of the table.
FINDERS: tuple[Finder, ...] = (_ended_intents, _fabric_events, _audit_entries, _answers)


def _some(
    connection: sa.Connection, table: sa.Table, *wanted: sa.ColumnElement[bool]
) -> pages.RecordPage[tuple[Any, ...]]:
    return pages.keys(connection, table, table.select().where(*wanted), SLICE_ROWS, _SLICE_BYTES)


def _numbers(keys: list[tuple[Any, ...]]) -> list[int]:
    return [number for (number,) in keys]


def delete(connection: sa.Connection, deletion: Deletion) -> None:
    for column, keys in (
        (tables.events.c.sequence, deletion.events),
        (tables.grants.c.number, deletion.intents),
        (tables.intents.c.number, deletion.intents),
        (tables.audit.c.sequence, deletion.audit),
    ):
        if keys:
            connection.execute(column.table.delete().where(column.in_(keys)))
    if deletion.answers:
        one = tables.answers.delete().filter_by(tenant=sa.bindparam("whose"), request_id=sa.bindparam("id"))
        connection.execute(one, [{"whose": tenant, "id": id} for tenant, id in deletion.answers])
    old = highest_deleted(connection)
    new = HighestDeleted(
        max([old.number, *deletion.intents]),
        max([old.sequence, *deletion.events]),
        max([old.audit_sequence, *deletion.audit]),
    )
    connection.execute(tables.documents.delete().filter_by(**_MARKS))
    connection.execute(tables.documents.insert(), {**_MARKS, "body": new._asdict()})
