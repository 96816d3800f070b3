"""Which version of the schema a database has, and bringing it up to date."""

from __future__ import annotations

import threading
from functools import cache

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from controller.store.database import describe, failing_clearly, file_of, transaction
from controller.store.errors import SchemaError

# Alembic keeps its context in module globals.
_migrating = threading.RLock()
# "weft" in ASCII: the advisory lock under which controllers that start together take turns.
_POSTGRES_LOCK = 0x77656674


@cache
def revisions() -> tuple[str, ...]:
    """Oldest first."""
    scripts = ScriptDirectory.from_config(_config()).walk_revisions()
    return tuple(script.revision for script in scripts)[::-1]


def revision_of(connection: sa.Connection) -> str | None:
    """None if the database is empty. Raises SchemaError unless this version of Weft can open it."""
    url = connection.engine.url
    stored = MigrationContext.configure(connection).get_current_revision()
    tables = sa.inspect(connection).get_table_names()
    # A PostgreSQL database may hold other applications' tables as well.
    if "writer" not in tables and (stored or (tables and file_of(url))):
        raise SchemaError(f"the database {describe(url)} is not Weft's; it was left untouched")
    if stored is not None and stored not in revisions():
        raise SchemaError(
            f"the database {describe(url)} has schema {stored}, from a newer version of Weft; "
            "it was left untouched, so upgrade Weft to open it"
        )
    return stored


def create_if_empty(engine: sa.Engine) -> None:
    """An older schema is left for the leader to upgrade, since an older controller may be using it."""
    with _migrating, transaction(engine) as connection:
        take_turn(connection)
        if revision_of(connection) is None:
            upgrade(connection)
    if file_of(engine.url):
        # Readers then never wait for the writer. This changes the file, so it comes after the checks.
        with failing_clearly(engine), engine.connect() as connection:
            connection.connection.cursor().execute("PRAGMA journal_mode=WAL")


def bring_up_to_date(engine: sa.Engine) -> None:
    with _migrating, transaction(engine) as connection:
        take_turn(connection)
        if revision_of(connection) != revisions()[-1]:
            upgrade(connection)


def take_turn(connection: sa.Connection) -> None:
    """Keeps others from changing the schema until this transaction ends."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_POSTGRES_LOCK)))


def upgrade(connection: sa.Connection, revision: str = "head") -> None:
    config = _config()
    config.attributes["connection"] = connection
    with _migrating:
        command.upgrade(config, revision)


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "controller.store:migrations")
    return config
