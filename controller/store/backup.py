"""Backups. One is a SQLite file, whichever database it came from, and goes back into either kind."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sa

from controller.store import commit_log, schema, tables
from controller.store.database import (
    describe,
    file_of,
    one_moment,
    open_engine,
    sole_use_of,
    transaction,
    url_of,
)
from controller.store.errors import StoreError
from controller.store.leader_lease import LeaseTable
from intents.errors import InputError

_ROWS_AT_ONCE = 500
_VERSION_TABLE = "alembic_version"


class Contents(NamedTuple):
    database: str
    intents: int
    live_intents: int


def back_up(database: str | Path, file: Path, *, replace: bool = False) -> Contents:
    """Copies one moment of the database, which may be in use. `file` appears only when whole."""
    source_file = file_of(url_of(database))
    if source_file and not source_file.is_file():
        raise InputError(
            "there is no such database; set WEFT_HOME, or give --database", file=str(source_file)
        )
    if file.exists() and source_file and file.samefile(source_file):
        raise InputError("is the database itself", file=str(file))
    if file.exists() and not replace:
        raise InputError("exists already; choose another name, or pass --replace", file=str(file))
    with _opened(database) as engine, one_moment(engine) as source, _drafting(file) as draft:
        revision = schema.revision_of(source)
        if revision is None:
            raise InputError(f"the database {describe(engine.url)} is empty", field="database")
        with _opened(draft) as copy, transaction(copy) as target:
            _copy(source, target, revision)
        return _contents(source)


def restore(file: Path, database: str | Path, *, replace: bool = False) -> Contents:
    """All or nothing. The database must not be in use, and must hold no intent unless `replace` is set."""
    url = url_of(database)
    if not file.is_file():
        raise InputError("there is no such file", file=str(file))
    if (target_file := file_of(url)) and target_file.exists() and target_file.samefile(file):
        raise InputError("is the database itself", file=str(file))
    with _opened(file) as backup:
        revision = _check_backup(backup, file)
        with (
            sole_use_of(url),
            _explaining_damage(),
            _opened(database) as engine,
            one_moment(backup) as source,
        ):
            epoch = _check_unused(engine, replace)
            with transaction(engine) as target:
                schema.take_turn(target)
                if old_revision := schema.revision_of(target):
                    _tables_at(old_revision).drop_all(target)
                _copy(source, target, revision)
                # Above both histories, so that a leader which was only frozen stays fenced.
                epoch = 1 + max(epoch, target.execute(sa.select(tables.writer.c.epoch)).scalar_one())
                target.execute(tables.writer.update().values(epoch=epoch))
                target.execute(tables.lease.update().values(epoch=epoch, holder=""))
                if sa.inspect(target).has_table(tables.commits.name):
                    commit_log.start_afresh(target)
                return _contents(target)


def _check_backup(backup: sa.Engine, file: Path) -> str:
    try:
        with transaction(backup) as connection:
            revision = schema.revision_of(connection)
            damage = connection.exec_driver_sql("PRAGMA integrity_check(1)").scalar_one()
    except StoreError as error:
        raise InputError(f"cannot be restored: {error}", file=str(file)) from None
    if revision is None or damage != "ok":
        raise InputError(f"is damaged: {damage}" if revision else "is empty", file=str(file))
    return revision


def _check_unused(engine: sa.Engine, replace: bool) -> int:
    """Returns the database's epoch."""
    with transaction(engine) as connection:
        if schema.revision_of(connection) is None:
            return 0
        held = _contents(connection)
    lease = LeaseTable(engine)
    seen = lease.read()
    deadline = time.monotonic() + (seen.duration_ms / 1000 if seen.holder else 0)
    while time.monotonic() < deadline:
        time.sleep(0.1)
        if lease.read() != seen:
            raise StoreError(
                f"{seen.holder} is using the database {held.database}; stop every controller first"
            )
    if held.intents and not replace:
        raise InputError(
            f"the database {held.database} holds {held.intents:,} intent(s); "
            "back it up, and pass --replace to discard them"
        )
    return seen.epoch


def _copy(source: sa.Connection, target: sa.Connection, revision: str) -> None:
    schema.upgrade(target, revision)
    copied = [table for table in _tables_at(revision).sorted_tables if table.name != _VERSION_TABLE]
    # Migrations write a few rows of their own.
    for table in reversed(copied):
        target.execute(table.delete())
    for table in copied:
        if table.name == tables.commits.name:
            # It serves only the standbys of the database that it is in.
            continue
        rows = source.execute(table.select().execution_options(yield_per=_ROWS_AT_ONCE)).mappings()
        for part in rows.partitions():
            target.execute(table.insert(), [dict(row) for row in part])
        if target.dialect.name == "postgresql" and (counter := table.autoincrement_column) is not None:
            sequence = sa.func.pg_get_serial_sequence(table.name, counter.name)
            target.execute(sa.select(sa.func.setval(sequence, sa.func.max(counter))))


def _tables_at(revision: str) -> sa.MetaData:
    """Weft's own tables, as that version had them. A PostgreSQL database may hold others."""
    metadata, scratch = sa.MetaData(), sa.create_engine("sqlite://")

    @sa.event.listens_for(metadata, "column_reflect")
    def make_portable(
        inspector: object, table: object, column: dict[str, sa.types.TypeEngine[object]]
    ) -> None:
        column["type"] = column["type"].as_generic()

    with scratch.begin() as connection:
        schema.upgrade(connection, revision)
        metadata.reflect(connection)
    scratch.dispose()
    return metadata


def _contents(connection: sa.Connection) -> Contents:
    counts = sa.select(sa.func.count(), sa.func.count().filter(tables.intents.c.live)).select_from(
        tables.intents
    )
    return Contents(describe(connection.engine.url), *connection.execute(counts).one())


@contextmanager
def _explaining_damage() -> Iterator[None]:
    """A damaged file is not overwritten, since bookings later than the backup may be saved from it."""
    try:
        yield
    except StoreError as error:
        name = getattr(getattr(error.__cause__, "orig", None), "sqlite_errorname", "")
        if not name.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            raise
        advice = "move it away, with any -wal and -shm files beside it, and restore again"
        raise StoreError(f"{error}; {advice}") from error


@contextmanager
def _opened(location: str | Path) -> Iterator[sa.Engine]:
    engine = open_engine(location)
    try:
        yield engine
    finally:
        engine.dispose()


@contextmanager
def _drafting(file: Path) -> Iterator[Path]:
    try:
        descriptor, name = tempfile.mkstemp(prefix=".weft-backup-", dir=file.parent)
        os.close(descriptor)
        draft = Path(name)
        try:
            yield draft
            draft.replace(file)
        finally:
            draft.unlink(missing_ok=True)
        folder = os.open(file.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except OSError as error:
        raise StoreError(f"cannot write {file}: {error.strerror}") from error
