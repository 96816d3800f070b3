"""The row by which controllers that share a database know who leads. No clock is stored or compared.

The leader keeps changing `beat`. Whoever sees the row stand still for `duration_ms`, by its own clock, may
replace exactly the row that it saw. That raises the epoch, which fences the old leader's commits.
"""

from __future__ import annotations

from typing import NamedTuple

import sqlalchemy as sa

from controller.store import tables
from controller.store.database import failing_clearly, transaction
from controller.store.errors import FencedError, StoreError

_LOCK_NOT_AVAILABLE = "55P03"
_END_STALLED_SESSIONS = sa.text(
    """
    SELECT pg_terminate_backend(pid) FROM pg_locks
    WHERE granted AND mode IN ('RowShareLock', 'RowExclusiveLock') AND pid <> pg_backend_pid()
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND relation IN ('writer'::regclass, 'lease'::regclass)
    """
)


class LeaseRow(NamedTuple):
    epoch: int
    beat: int
    # Empty if nobody holds the lease.
    holder: str
    duration_ms: int


class LeaseTable:
    def __init__(self, engine: sa.Engine) -> None:
        self._engine = engine

    def read(self) -> LeaseRow:
        with transaction(self._engine) as connection:
            return _read(connection)

    def claim(self, seen: LeaseRow, holder: str, duration_ms: int) -> int | None:
        """The new epoch, or None if the row is no longer `seen` or someone has it locked."""
        lease, epoch = tables.lease, seen.epoch + 1
        swap = lease.update().filter_by(epoch=seen.epoch, beat=seen.beat)
        try:
            with transaction(self._engine) as connection:
                if connection.dialect.name == "postgresql":
                    connection.exec_driver_sql("SET LOCAL lock_timeout = '200ms'")
                if not connection.execute(
                    swap.values(epoch=epoch, holder=holder, duration_ms=duration_ms)
                ).rowcount:
                    return None
                connection.execute(tables.writer.update().values(epoch=epoch))
        except StoreError as error:
            if getattr(getattr(error.__cause__, "orig", None), "sqlstate", "") != _LOCK_NOT_AVAILABLE:
                raise
            # A leader that froze in the middle of a commit keeps its locks. The server's own timeouts do
            # not cover a half-sent pipeline, so its session has to be ended.
            with transaction(self._engine) as connection:
                if _read(connection) == seen:
                    connection.execute(_END_STALLED_SESSIONS)
            return None
        return epoch

    def renew(self, epoch: int) -> None:
        if not self._update(epoch, beat=tables.lease.c.beat + 1):
            raise FencedError("another controller has taken over this database")

    def release(self, epoch: int) -> None:
        """Lets a standby take over without waiting."""
        self._update(epoch, holder="")

    def _update(self, epoch: int, **values: object) -> bool:
        with failing_clearly(self._engine), self._engine.connect() as connection:
            if connection.dialect.name == "postgresql":
                # One round trip, and no lock that outlasts it.
                connection.execution_options(isolation_level="AUTOCOMMIT")
            changed = connection.execute(
                tables.lease.update().filter_by(epoch=epoch).values(**values)
            ).rowcount
            connection.commit()
        return bool(changed)


def _read(connection: sa.Connection) -> LeaseRow:
    return LeaseRow(
        *connection.execute(sa.select(*(tables.lease.c[name] for name in LeaseRow._fields))).one()
    )
