"""Opens SQLite or PostgreSQL so that commits are durable and a dead server is noticed."""

from __future__ import annotations

import fcntl
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa

from controller.store.errors import StoreError
from intents.errors import InputError, WeftError

# Each gives way to the same parameter in the URL.
_POSTGRES_DEFAULTS = {
    "application_name": "weft",
    "client_encoding": "utf8",
    "connect_timeout": "3",
    "keepalives_idle": "5",
    "keepalives_interval": "1",
    "tcp_user_timeout": "10000",
}


def url_of(location: str | Path) -> sa.URL:
    """`location` is a SQLite file's path, or a sqlite:// or postgresql:// URL."""
    if isinstance(location, Path) or "://" not in location:
        if isinstance(location, str) and location.startswith(("sqlite:", "postgres:", "postgresql:")):
            raise _not_a_url()
        return sa.URL.create("sqlite", database=str(Path(location).expanduser()))
    try:
        url = sa.make_url(location.strip())
    except (sa.exc.ArgumentError, ValueError):
        raise _not_a_url() from None
    backend = url.get_backend_name()
    if backend in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if backend != "sqlite":
        raise InputError(f"Weft stores in SQLite or PostgreSQL, not {backend!r}", field="database")
    if url.database in (None, "", ":memory:"):
        raise InputError("name a file: a database in memory would lose every booking", field="database")
    return sa.URL.create("sqlite", database=url.database)


def file_of(url: sa.URL) -> Path | None:
    """A SQLite database's file. None for PostgreSQL."""
    return Path(url.database or "") if url.get_backend_name() == "sqlite" else None


def describe(url: sa.URL) -> str:
    """For messages, so without a password."""
    secrets = [key for key in url.query if key.endswith(("password", "secret"))]
    return str(file_of(url) or url.set(drivername="postgresql").difference_update_query(secrets))


def open_engine(location: str | Path) -> sa.Engine:
    url = url_of(location)
    if file_of(url):
        # `bulk` has a statement for each table and number of rows.
        engine = sa.create_engine(
            url, max_overflow=-1, connect_args={"timeout": 30, "cached_statements": 512}
        )
        sa.event.listen(engine, "connect", _configure_sqlite)
        sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
        return engine
    defaults = {name: value for name, value in _POSTGRES_DEFAULTS.items() if name not in url.query}
    try:
        # With no limit on the pool, the lease never waits behind readers. Their threads are limited.
        engine = sa.create_engine(url, max_overflow=-1, connect_args=defaults)
    except ImportError:
        raise WeftError("PostgreSQL needs its driver: pip install 'weft-fabric[postgres]'") from None
    sa.event.listen(engine, "connect", _configure_postgres)
    return engine


@contextmanager
def transaction(engine: sa.Engine) -> Iterator[sa.Connection]:
    with failing_clearly(engine), engine.begin() as connection:
        yield connection


def one_moment(engine: sa.Engine) -> AbstractContextManager[sa.Connection]:
    """A transaction in which every query sees the same commits."""
    if engine.dialect.name == "postgresql":
        engine = engine.execution_options(isolation_level="REPEATABLE READ")
    return transaction(engine)


@contextmanager
def failing_clearly(engine: sa.Engine) -> Iterator[None]:
    try:
        yield
    except (sa.exc.SQLAlchemyError, engine.dialect.loaded_dbapi.Error) as error:
        cause = str(getattr(error, "orig", None) or error).strip().partition("\n")[0]
        raise StoreError(f"the database {describe(engine.url)} failed: {cause}") from error


@contextmanager
def sole_use_of(url: sa.URL) -> Iterator[None]:
    """Keeps a second controller off a SQLite file. PostgreSQL is shared, under a lease."""
    file = file_of(url)
    if file is None:
        yield
        return
    # Closing any descriptor of the database itself would drop SQLite's own locks.
    lock_file = Path(f"{file.resolve()}.lock")
    try:
        lock = lock_file.open("a")
    except OSError as error:
        raise StoreError(f"cannot use {file} as the database: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StoreError(
                f"another controller is using {file}; a SQLite file serves only one, "
                "so stop it first, or use PostgreSQL to run a standby"
            ) from None
        yield


def _not_a_url() -> InputError:
    cause = "not a file or a URL such as postgresql://weft@db/weft or sqlite:///weft.db"
    return InputError(cause, field="database")


def _configure_sqlite(connection: Any, _record: object) -> None:
    # Python's sqlite3 leaves schema changes and reads outside transactions unless we begin them ourselves.
    connection.isolation_level = None
    for pragma in ("synchronous=FULL", "foreign_keys=ON"):
        connection.execute(f"PRAGMA {pragma}")


def _configure_postgres(connection: Any, _record: object) -> None:
    # A reply follows a durable commit, whatever the server's default. Stronger settings are kept.
    connection.execute(
        "SELECT set_config('synchronous_commit', 'on', false) "
        "WHERE current_setting('synchronous_commit') = 'off'"
    )
    # A session whose connection was cut must not keep its locks.
    connection.execute("SET idle_in_transaction_session_timeout = '60s'")
    connection.commit()
