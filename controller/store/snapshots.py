"""Reads one moment of the database: all that is live, or only what has changed since an earlier moment."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from controller.model import codec
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.records import Document, Snapshot
from controller.store import commit_log, pruning, rows, tables
from controller.store.commit_log import Bookmark
from controller.store.database import one_moment

_KEYS_AT_ONCE = 5000
_FABRIC = sa.select(tables.fabrics.c.data).order_by(tables.fabrics.c.version.desc()).limit(1)
_INTENTS = tables.intents.select().where(tables.intents.c.live).order_by(tables.intents.c.number)
_GRANTS = tables.grants.select().join(tables.intents).where(tables.intents.c.live)
_HIGHEST = sa.select(
    *(
        sa.select(sa.func.coalesce(sa.func.max(column), 0)).scalar_subquery()
        for column in (tables.intents.c.number, tables.events.c.sequence, tables.audit.c.sequence)
    )
)


class Sequel(NamedTuple):
    """The net effect of some commits."""

    # It has no fabric, and only the intents and grants that changed and are still live.
    snapshot: Snapshot
    # These may have been pruned by now.
    ended: set[int]
    # None if it was deleted.
    documents: dict[tuple[str, str], Document | None]


def whole(engine: sa.Engine) -> Snapshot:
    with one_moment(engine) as connection:
        bookmark, highest = commit_log.latest(connection), _highest(connection)
        fabric = connection.scalar(_FABRIC)
        intents, grants = (connection.execute(query).mappings().all() for query in (_INTENTS, _GRANTS))
    return _decoded(fabric, intents, grants, highest, bookmark)


def since(engine: sa.Engine, old: Bookmark) -> Sequel | None:
    """None if nothing has been committed. Raises LostTrack."""
    with one_moment(engine) as connection:
        if (bookmark := commit_log.latest(connection)) == old and old.mark is not None:
            return None
        touched, highest = commit_log.touched_between(connection, old, bookmark), _highest(connection)
        intents = list(_among(connection, _INTENTS, tables.intents.c.number, touched.intents))
        grants = list(_among(connection, _GRANTS, tables.grants.c.number, touched.grants))
        documents: dict[tuple[str, str], Document | None] = dict.fromkeys(sorted(touched.documents))
        for kind in {kind for kind, _ in documents}:
            query = tables.documents.select().filter_by(kind=kind)
            keys = [key for each, key in documents if each == kind]
            for row in _among(connection, query, tables.documents.c.key, keys):
                documents[kind, row["key"]] = row["body"]
    snapshot = _decoded(None, intents, grants, highest, bookmark)
    return Sequel(snapshot, touched.intents - snapshot.intents.keys(), documents)


def _among(
    connection: sa.Connection, query: sa.Select[Any], column: sa.Column[Any], keys: Collection[Any]
) -> Iterator[sa.RowMapping]:
    ordered = sorted(keys)
    for first in range(0, len(ordered), _KEYS_AT_ONCE):
        some = ordered[first : first + _KEYS_AT_ONCE]
        yield from connection.execute(query.where(column.in_(some))).mappings()


def _highest(connection: sa.Connection) -> list[int]:
    return list(map(max, connection.execute(_HIGHEST).one(), pruning.highest_deleted(connection)))


def _decoded(
    fabric: bytes | None,
    intents: Sequence[sa.RowMapping],
    grants: Sequence[sa.RowMapping],
    highest: Sequence[int],
    bookmark: Bookmark,
) -> Snapshot:
    """Outside the transaction, which PostgreSQL would end for standing idle."""
    return Snapshot(
        fabric=codec.decode(Fabric, fabric) if fabric else None,
        intents={row["number"]: rows.intent_record(row) for row in intents},
        grants={row["number"]: codec.decode(Grant, row["data"]) for row in grants},
        last_number=highest[0],
        last_sequence=highest[1],
        last_audit_sequence=highest[2],
        serial=bookmark.serial,
        mark=bookmark.mark,
    )
