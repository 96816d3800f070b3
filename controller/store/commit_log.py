"""Which rows each commit touched, so that a standby reads only those again.

The log is a ring, so it needs no pruning. Each entry has a random mark, by which a reader tells the history
that it has followed from another with the same serials, such as a restored backup's.
"""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass, field
from typing import NamedTuple

import sqlalchemy as sa

from controller.model.records import Changes
from controller.store import tables

SLOTS = 2**18

_SERIAL = sa.select(tables.writer.c.serial)
_NOTE = sa.text(
    "INSERT INTO commits (slot, serial, mark, touched) VALUES (:slot, :serial, :mark, :touched) "
    "ON CONFLICT (slot) DO UPDATE "
    "SET serial = excluded.serial, mark = excluded.mark, touched = excluded.touched"
)
_ENTRIES = tables.commits.select().where(
    tables.commits.c.slot.between(sa.bindparam("first"), sa.bindparam("last"))
)


class Bookmark(NamedTuple):
    serial: int
    # None if that commit is not in the log.
    mark: int | None


class LostTrack(Exception):
    """The log does not lead on from a bookmark, so everything has to be read again."""


@dataclass
class Touched:
    intents: set[int] = field(default_factory=set)
    grants: set[int] = field(default_factory=set)
    documents: set[tuple[str, str]] = field(default_factory=set)


def note(connection: sa.Connection, changes: Changes, serial: int | None) -> None:
    if serial is None or changes.fabric is not None:
        start_afresh(connection)
    else:
        _write(connection, serial, json.dumps([[*changes.intents], [*changes.grants], [*changes.documents]]))


def start_afresh(connection: sa.Connection) -> None:
    """Says that anything may have changed."""
    _write(connection, connection.execute(_SERIAL).scalar_one(), None)


def latest(connection: sa.Connection) -> Bookmark:
    serial = connection.execute(_SERIAL).scalar_one()
    mark = connection.scalar(sa.select(tables.commits.c.mark).filter_by(slot=serial % SLOTS, serial=serial))
    return Bookmark(serial, mark)


def touched_between(connection: sa.Connection, old: Bookmark, new: Bookmark) -> Touched:
    if new.serial - old.serial >= SLOTS:
        raise LostTrack(f"it fell {new.serial - old.serial:,} commits behind")
    first, last = old.serial % SLOTS, new.serial % SLOTS
    entries = {
        entry.serial: entry
        for low, high in ([(first, last)] if first <= last else [(first, SLOTS), (0, last)])
        for entry in connection.execute(_ENTRIES, {"first": low, "last": high})
    }
    if new.serial < old.serial or old.serial not in entries or entries[old.serial].mark != old.mark:
        raise LostTrack("the database has been restored or replaced")
    touched = Touched()
    for serial in range(old.serial + 1, new.serial + 1):
        if serial not in entries or entries[serial].touched is None:
            raise LostTrack("the topology has changed, or the database has been restored")
        intents, grants, documents = json.loads(entries[serial].touched)
        touched.intents.update(intents)
        touched.grants.update(grants)
        touched.documents.update(map(tuple, documents))
    return touched


def _write(connection: sa.Connection, serial: int, touched: str | None) -> None:
    entry = {"slot": serial % SLOTS, "serial": serial, "mark": secrets.randbits(63), "touched": touched}
    connection.execute(_NOTE, entry)
