"""Opens a database so that commits are durable, and brings its schema up to date."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from controller.store.errors import StoreError
from intents.errors import InputError

# Alembic keeps its context in module globals.
_migrating = threading.Lock()


def open_engine(location: str | Path) -> sa.Engine:
    """`location` is a SQLite file's path, or a SQLAlchemy URL."""
    if isinstance(location, Path):
        url = sa.URL.create("sqlite", database=str(location))
    else:
        try:
            url = sa.make_url(location)
        except sa.exc.ArgumentError as error:
            raise InputError("not a database URL, such as sqlite:///weft.db", field="database") from error
    engine = sa.create_engine(url)
    if engine.dialect.name == "sqlite":
        sa.event.listen(engine, "connect", _configure_sqlite)
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    return engine


@contextmanager
def transaction(engine: sa.Engine) -> Iterator[sa.Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except sa.exc.SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        raise StoreError(f"the database {engine.url} failed: {cause}") from error


def migrate(engine: sa.Engine) -> None:
    config = Config()
    config.set_main_option("script_location", "controller.store:migrations")
    with _migrating, transaction(engine) as connection:
        stored = MigrationContext.configure(connection).get_current_revision()
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        if stored is not None and stored not in known:
            raise StoreError(
                f"the database {engine.url} has schema {stored}, from a newer version of Weft; "
                "it was left untouched, so upgrade Weft to open it"
            )
        config.attributes["connection"] = connection
        command.upgrade(config, "head")


def _configure_sqlite(connection: Any, _record: object) -> None:
    # Python's sqlite3 leaves schema changes and reads outside transactions unless we begin them ourselves.
    connection.isolation_level = None
    for pragma in ("journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")
