"""Reads as many rows as fit in a page. The database weighs them first, so no other row is fetched."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeVar

import sqlalchemy as sa

T = TypeVar("T")

# gRPC's clients take 4 MiB by default. A row that is larger than a page has one to itself.
PAGE_BYTES = 1 << 20


class RecordPage(list[T]):
    def __init__(self, records: Iterable[T], *, more: bool) -> None:
        super().__init__(records)
        self.more = more


def read(
    connection: sa.Connection, table: sa.Table, query: sa.Select[Any], limit: int
) -> RecordPage[sa.RowMapping]:
    """For a table whose key is one column. A page is never empty while there are more rows."""
    (key,) = table.primary_key
    found = keys(connection, table, query, limit)
    rows = connection.execute(query.where(key.in_([each for (each,) in found]))).mappings().all()
    if found.more and not rows:
        # They have all changed, or been deleted, since they were weighed.
        return read(connection, table, query, limit)
    return RecordPage(rows, more=found.more)


def keys(
    connection: sa.Connection,
    table: sa.Table,
    query: sa.Select[Any],
    limit: int,
    most_bytes: int = PAGE_BYTES,
) -> RecordPage[tuple[Any, ...]]:
    weighed = connection.execute(
        query.with_only_columns(_weight(table), *table.primary_key).limit(limit + 1)
    ).all()
    fitting = sum(total <= most_bytes for total in accumulate(row[0] for row in weighed))
    count = min(max(fitting, 1), limit)
    return RecordPage((tuple(row[1:]) for row in weighed[:count]), more=len(weighed) > count)


def _weight(table: sa.Table) -> sa.ColumnElement[int]:
    total: sa.ColumnElement[int] = sa.literal(0)
    for column in table.columns:
        if isinstance(column.type, sa.Text | sa.LargeBinary | sa.JSON):
            stored = sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column
            total += sa.func.coalesce(sa.func.length(stored), 0)
    return total
