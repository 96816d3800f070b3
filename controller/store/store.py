"""Commits and queries. Calls block, and any thread may make them; reads never wait for the writer."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from controller.model import codec
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.records import (
    Answer,
    AuditRecord,
    Changes,
    Document,
    EventRecord,
    IntentRecord,
    Snapshot,
)
from controller.model.time import FOREVER_US, Window
from controller.store import bulk, commit_log, pages, pruning, rows, schema, snapshots, tables, usage
from controller.store.commit_log import Bookmark
from controller.store.data_dictionary import DocumentKind
from controller.store.database import describe, file_of, open_engine, transaction
from controller.store.errors import FencedError, StoreError
from controller.store.leader_lease import LeaseRow, LeaseTable
from controller.store.pages import RecordPage
from controller.store.snapshots import Sequel
from intents.model import State

T = TypeVar("T")

_OWN_ROW = tables.writer.update().where(tables.writer.c.epoch == sa.bindparam("own_epoch"))
_CHECK_EPOCH = _OWN_ROW.values(epoch=tables.writer.c.epoch)
_ADVANCE_SERIAL = _OWN_ROW.where(tables.writer.c.serial + 1 == sa.bindparam("next_serial")).values(
    serial=tables.writer.c.serial + 1
)
# SQLite scans the whole table for a list of pairs, but uses the key for two lists.
_ANSWERS = tables.answers.select().where(
    tables.answers.c.tenant.in_(sa.bindparam("tenants", expanding=True)),
    tables.answers.c.request_id.in_(sa.bindparam("ids", expanding=True)),
)


class Store:
    def __init__(self, location: str | Path) -> None:
        """Opens a SQLite file by path or any database by URL, and creates the schema if it is empty."""
        self._engine = open_engine(location)
        self.name = describe(self._engine.url)
        # Whether several controllers may use it.
        self.shared = file_of(self._engine.url) is None
        self.lease = LeaseTable(self._engine)
        self.epoch: int | None = None
        self.lease_holds: Callable[[], bool] = lambda: True
        try:
            schema.create_if_empty(self._engine)
        except BaseException:
            self.close()
            raise

    @property
    def logs_commits(self) -> bool:
        """Only standbys read the log."""
        return self.shared

    def close(self) -> None:
        self._engine.dispose()

    def claim(self, seen: LeaseRow, holder: str, duration_ms: int) -> int | None:
        """Makes this the only store that may commit, if the lease is still as `seen`. Then call `upgrade`."""
        with self.reading() as connection:
            schema.revision_of(connection)
        self.epoch = self.lease.claim(seen, holder, duration_ms)
        return self.epoch

    def upgrade(self) -> None:
        schema.bring_up_to_date(self._engine)

    def take_over(self) -> None:
        """Claims and upgrades, whoever holds the lease."""
        if self.claim(self.lease.read(), "", 0) is None:
            raise StoreError(f"another controller is using the database {self.name}")
        self.upgrade()

    def reading(self) -> AbstractContextManager[sa.Connection]:
        return transaction(self._engine)

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction for the telemetry's own table. It raises FencedError after a takeover."""
        # The lease may have lapsed because the database hangs, and a leader must be able to step down.
        if not self.lease_holds():
            raise StoreError(f"this controller's lease in the database {self.name} has lapsed")
        with transaction(self._engine) as connection:
            self._fence(connection, None)
            yield connection

    def serial(self) -> int:
        """That of the last commit. It waits for one that the database has yet to finish."""
        with self.reading() as connection:
            writer = connection.execute(tables.writer.select().with_for_update()).one()
        if writer.epoch != self.epoch:
            raise FencedError("another controller has taken over this database")
        return int(writer.serial)

    def commit(self, changes: Changes, serial: int | None = None) -> None:
        """Stores all of the changes, durably, or none. A `serial` must be one more than the last."""
        intents = [rows.intent_row(record) for record in changes.intents.values()]
        grants = [
            (number, grant.version, codec.encode(grant, narrow=True))
            for number, grant in changes.grants.items()
        ]
        documents = [(*key, body) for key, body in changes.documents.items() if body is not None]
        with transaction(self._engine) as connection:
            self._fence(connection, serial)
            if self.logs_commits:
                commit_log.note(connection, changes, serial)
            if changes.fabric is not None:
                connection.execute(tables.fabrics.insert(), {"data": codec.encode(changes.fabric)})
            bulk.insert(connection, tables.intents, intents, replace=True)
            bulk.insert(connection, tables.grants, grants, replace=True)
            usage.record_changes(connection, changes.held)
            for table, records in (
                (tables.events, changes.events),
                (tables.answers, changes.answers),
                (tables.audit, changes.audit),
            ):
                bulk.insert(connection, table, rows.plain_rows(table, records))
            bulk.insert(connection, tables.documents, documents, replace=True)
            for (kind, key), body in changes.documents.items():
                if body is None:
                    connection.execute(tables.documents.delete().filter_by(kind=kind, key=key))
            for deletion in changes.deletions:
                pruning.delete(connection, deletion)

    def fabric(self) -> Fabric | None:
        found = self._fetch(tables.fabrics.select().order_by(tables.fabrics.c.version.desc()).limit(1))
        return codec.decode(Fabric, found[0]["data"]) if found else None

    def load(self) -> Snapshot:
        return snapshots.whole(self._engine)

    def since(self, bookmark: Bookmark) -> Sequel | None:
        """What has been committed after it, if anything. Raises LostTrack."""
        return snapshots.since(self._engine, bookmark)

    def why_not_followable(self) -> str:
        """Nothing, if a standby can load this database and then follow its commits."""
        with self.reading() as connection:
            if schema.revision_of(connection) != schema.revisions()[-1]:
                return "the database's schema is older, and only a leader may upgrade it"
            if connection.scalar(sa.func.max(tables.fabrics.c.version)) is None:
                return "no topology is stored yet"
            return "the last commit is not in the log" * (commit_log.latest(connection).mark is None)

    def find_intent(
        self,
        *,
        number: int | None = None,
        id: str | None = None,
        name: str | None = None,
        tenant: str | None = None,
        during: Window | None = None,
    ) -> IntentRecord | None:
        """The live intent that matches all that is given, or else the newest ended one."""
        columns = tables.intents.c
        query = _matching(tables.intents, number=number, id=id, name=name, tenant=tenant).where(
            _booked(during)
        )
        found = self._fetch(query.order_by(columns.live.desc(), columns.number.desc()).limit(1))
        return rows.intent_record(found[0]) if found else None

    def list_intents(
        self,
        *,
        after_number: int = 0,
        limit: int,
        tenant: str | None = None,
        states: Collection[State] = (),
        during: Window | None = None,
    ) -> RecordPage[IntentRecord]:
        """Like `events` and `audit`, it gives fewer than `limit` if they are large."""
        columns = tables.intents.c
        query = _matching(tables.intents, tenant=tenant).where(columns.number > after_number, _booked(during))
        if states:
            query = query.where(columns.state.in_([state.value for state in states]))
        return self._page(tables.intents, query.order_by(columns.number), limit, rows.intent_record)

    def intents_during(self, during: Window) -> list[IntentRecord]:
        return list(map(rows.intent_record, self._fetch(tables.intents.select().where(_booked(during)))))

    def numbers_during(self, during: Window, tenant: str) -> list[int]:
        query = sa.select(tables.intents.c.number).filter_by(tenant=tenant).where(_booked(during))
        return [row["number"] for row in self._fetch(query)]

    def live_names(self, tenant: str, limit: int) -> list[str]:
        query = sa.select(tables.intents.c.name).filter_by(tenant=tenant, live=True)
        return [row["name"] for row in self._fetch(query.limit(limit))]

    def grant(self, number: int) -> Grant | None:
        """An intent's last grant, which is kept after it ends."""
        found = self._fetch(_matching(tables.grants, number=number))
        return codec.decode(Grant, found[0]["data"]) if found else None

    def events(
        self, *, after_sequence: int = 0, limit: int, tenant: str | None = None, number: int | None = None
    ) -> RecordPage[EventRecord]:
        sequence = tables.events.c.sequence
        query = _matching(tables.events, tenant=tenant, number=number).where(sequence > after_sequence)
        return self._page(tables.events, query.order_by(sequence), limit, rows.event_record)

    def last_deleted_sequence(self) -> int:
        """Every event after this one is still stored."""
        with self.reading() as connection:
            return pruning.highest_deleted(connection).sequence

    def audit(
        self,
        *,
        before_sequence: int,
        limit: int,
        actor: str | None = None,
        since_us: int = 0,
        until_us: int = FOREVER_US,
    ) -> RecordPage[AuditRecord]:
        """The newest first."""
        columns = tables.audit.c
        query = _matching(tables.audit, actor=actor).where(
            columns.sequence < before_sequence, columns.time_us >= since_us, columns.time_us < until_us
        )
        return self._page(
            tables.audit, query.order_by(columns.sequence.desc()), limit, lambda row: AuditRecord(**row)
        )

    def answers(self, keys: Collection[tuple[str, str]]) -> dict[tuple[str, str], Answer]:
        """The answers that are stored for any of these (tenant, request id) pairs."""
        if not keys:
            return {}
        wanted = set(keys)
        asked = {"tenants": list({tenant for tenant, _ in wanted}), "ids": list({id for _, id in wanted})}
        with self.reading() as connection:
            stored = connection.execute(_ANSWERS, asked).mappings().all()
        found = {(row["tenant"], row["request_id"]): Answer(**row) for row in stored}
        return {key: answer for key, answer in found.items() if key in wanted}

    def documents(self, kind: DocumentKind) -> dict[str, Document]:
        return {row["key"]: row["body"] for row in self._fetch(_matching(tables.documents, kind=str(kind)))}

    def _page(
        self, table: sa.Table, query: sa.Select[Any], limit: int, convert: Callable[[sa.RowMapping], T]
    ) -> RecordPage[T]:
        with self.reading() as connection:
            found = pages.read(connection, table, query, limit)
        return RecordPage(map(convert, found), more=found.more)

    def _fetch(self, query: sa.Executable) -> Sequence[sa.RowMapping]:
        with transaction(self._engine) as connection:
            return connection.execute(query).mappings().all()

    def _fence(self, connection: sa.Connection, serial: int | None) -> None:
        # An update, so that the row stays locked against a takeover until this transaction ends.
        if serial is None:
            claimed = connection.execute(_CHECK_EPOCH, {"own_epoch": self.epoch})
        else:
            claimed = connection.execute(_ADVANCE_SERIAL, {"own_epoch": self.epoch, "next_serial": serial})
        if claimed.rowcount != 1:
            raise FencedError("another controller has taken over this database, or it has lost commits")


def _matching(table: sa.Table, **values: object) -> sa.Select[Any]:
    return table.select().filter_by(**{name: value for name, value in values.items() if value is not None})


def _booked(during: Window | None) -> sa.ColumnElement[bool]:
    """An intent that has ended was last updated as it did so."""
    if during is None:
        return sa.true()
    columns = tables.intents.c
    lasted = columns.live | ((columns.updated_us > during.start_us) & (columns.updated_us > columns.start_us))
    return (columns.start_us < during.end_us) & (columns.end_us > during.start_us) & lasted
