"""Writes many rows with one statement.

`executemany` builds each row's parameters afresh, and on SQLite lets go of the interpreter's lock for each.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

import sqlalchemy as sa

ROWS_AT_ONCE = 32
_to_json = json.JSONEncoder(check_circular=False).encode


def insert(
    connection: sa.Connection, table: sa.Table, rows: Sequence[Sequence[Any]], *, replace: bool = False
) -> None:
    """A row has a value for each column, in order. With `replace`, it takes the place of one with its key."""
    dialect, width = connection.dialect.name, len(table.columns)
    for first in range(0, len(rows), ROWS_AT_ONCE):
        some = rows[first : first + ROWS_AT_ONCE]
        values = list(chain.from_iterable(some))
        for column in _json_columns(table):
            values[column::width] = map(_to_json, values[column::width])
        connection.exec_driver_sql(_statement(dialect, table, len(some), replace), tuple(values))


@cache
def _statement(dialect: str, table: sa.Table, rows: int, replace: bool) -> str:
    mark = "?" if dialect == "sqlite" else "%s"
    names = [f'"{column.name}"' for column in table.columns]
    row = f"({', '.join([mark] * len(names))})"
    statement = f"INSERT INTO {table.name} ({', '.join(names)}) VALUES {', '.join([row] * rows)}"
    if replace:
        key = [f'"{column.name}"' for column in table.primary_key]
        others = ", ".join(f"{name} = excluded.{name}" for name in names if name not in key)
        statement += f" ON CONFLICT ({', '.join(key)}) DO UPDATE SET {others}"
    return statement


@cache
def _json_columns(table: sa.Table) -> list[int]:
    """Both drivers take every other type as it is."""
    return [at for at, column in enumerate(table.columns) if isinstance(column.type, sa.JSON)]
