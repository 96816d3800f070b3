"""Writes and reads the record of usage. Each function works inside its caller's transaction."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from controller.model.time import Window
from controller.model.usage import Account, Delivered, HeldChange, HeldSpan, LeafCounts
from controller.store import bulk
from controller.store.tables import usage_accounts as accounts
from controller.store.tables import usage_counts as counts
from controller.store.tables import usage_deliveries as deliveries
from controller.store.tables import usage_spans as spans
from intents.model import State

_AMOUNTS = Delivered._fields[3:]
_KEYS_AT_ONCE = 5000

_OF_INTENT = spans.c.number == sa.bindparam("intent")
_AT = sa.bindparam("at_us", type_=sa.BigInteger)
_DROP_LATER = spans.delete().where(_OF_INTENT, spans.c.start_us >= _AT)
_CUT = spans.update().where(_OF_INTENT, spans.c.end_us > _AT).values(end_us=_AT)
_MARK_SHORT = spans.update().where(_OF_INTENT).values(short=True)
_NOTE_CHANGE = accounts.update().where(accounts.c.number == sa.bindparam("intent"))


def record_changes(connection: sa.Connection, changes: Sequence[HeldChange]) -> None:
    """At most one for each intent."""
    final_us = _final_until(connection, [each.account.number for each in changes if not each.is_new])
    opened, noted, cuts, waited, held = [], [], [], [], []
    for account, at_us, span, _, was_kept_waiting in changes:
        number = account.number
        if number in final_us:
            # A clock that steps back must not erase what has been held.
            at_us = max(at_us, final_us[number])
            cuts.append({"intent": number, "at_us": at_us})
            ending = {"ended_us": account.ended_us, "ended_as": account.ended_as}
            noted.append({"intent": number, "changed_us": at_us, **ending})
            if was_kept_waiting:
                waited.append({"intent": number})
        else:
            opened.append((*account, at_us))
        if span and max(span.start_us, at_us) < span.end_us:
            held.append((number, max(span.start_us, at_us), *span[1:]))
    bulk.insert(connection, accounts, opened)
    _run(connection, _NOTE_CHANGE, noted)
    _run(connection, _DROP_LATER, cuts)
    _run(connection, _CUT, cuts)
    _run(connection, _MARK_SHORT, waited)
    bulk.insert(connection, spans, held)


def record_past(connection: sa.Connection, past: Mapping[Account, Sequence[HeldSpan]]) -> None:
    """For intents that have no account yet."""
    bulk.insert(connection, accounts, [(*account, 0) for account in past])
    bulk.insert(connection, spans, [(account.number, *span) for account, own in past.items() for span in own])


def record_deliveries(
    connection: sa.Connection, delivered: Iterable[Delivered], read: Mapping[int, LeafCounts]
) -> None:
    """With the counts that they bring the record up to, so that no byte is counted twice or not at all."""
    _run(connection, deliveries.insert(), [{**each._asdict(), "grain_us": 0} for each in delivered])
    rows = [
        {"leaf": leaf, "read_us": read_us, "totals": [[*key, total] for key, total in totals.items()]}
        for leaf, (read_us, totals) in read.items()
    ]
    _run(connection, counts.delete().where(counts.c.leaf == sa.bindparam("at")), [{"at": n} for n in read])
    _run(connection, counts.insert(), rows)


def leaf_counts(connection: sa.Connection) -> dict[int, LeafCounts]:
    return {
        row.leaf: LeafCounts(row.read_us, {(tag, port): total for tag, port, total in row.totals})
        for row in connection.execute(counts.select())
    }


def roll_up(connection: sa.Connection, before_us: int, grain_us: int) -> None:
    """Leaves each intent one row for each whole `grain_us` before that time."""
    columns = deliveries.c
    due = columns.grain_us < grain_us, columns.end_us <= before_us - before_us % grain_us
    merged = sa.select(
        columns.number,
        sa.func.min(columns.start_us),
        sa.func.max(columns.end_us),
        *(sa.func.sum(columns[name]) for name in _AMOUNTS),
        sa.literal(grain_us, sa.BigInteger),
    )
    slot = (columns.end_us - 1) // sa.literal(grain_us, sa.BigInteger)
    grouped = merged.where(*due).group_by(columns.number, slot)
    connection.execute(deliveries.insert().from_select([*Delivered._fields, "grain_us"], grouped))
    connection.execute(deliveries.delete().where(*due))


def held_in(
    connection: sa.Connection, period: Window, tenant: str | None, after_number: int, limit: int | None
) -> dict[Account, list[HeldSpan]]:
    """The intents that held anything in the period, by number, with their spans that reach into it."""
    overlaps = spans.c.end_us > period.start_us, spans.c.start_us < period.end_us
    listed = sa.select(*(accounts.c[name] for name in Account._fields)).where(
        accounts.c.number > after_number, accounts.c.number.in_(sa.select(spans.c.number).where(*overlaps))
    )
    if tenant is not None:
        listed = listed.where(accounts.c.tenant == tenant)
    found = [
        Account(*row)._replace(ended_as=row.ended_as and State(row.ended_as))
        for row in connection.execute(listed.order_by(accounts.c.number).limit(limit))
    ]
    held = defaultdict(list)
    if found:
        theirs = sa.select(spans.c.number, *(spans.c[name] for name in HeldSpan._fields))
        among = spans.c.number.between(found[0].number, found[-1].number)
        for number, *span in connection.execute(theirs.where(among, *overlaps).order_by(spans.c.start_us)):
            held[number].append(HeldSpan(*span))
    return {account: held[account.number] for account in found}


def delivered_in(connection: sa.Connection, period: Window, numbers: Sequence[int]) -> list[Delivered]:
    """Rows that lie within the period come summed by intent, and those across its edges as they are."""
    columns, found = deliveries.c, list[Delivered]()
    bounds = sa.func.min(columns.start_us), sa.func.max(columns.end_us)
    summed = sa.select(columns.number, *bounds, *(sa.func.sum(columns[name]) for name in _AMOUNTS))
    inside = (columns.start_us >= period.start_us) & (columns.end_us <= period.end_us)
    single = sa.select(*(columns[name] for name in Delivered._fields))
    for first in range(0, len(numbers), _KEYS_AT_ONCE):
        theirs = columns.number.in_(numbers[first : first + _KEYS_AT_ONCE]), columns.end_us > period.start_us
        for query in (
            summed.where(*theirs, inside).group_by(columns.number),
            single.where(*theirs, ~inside, columns.start_us < period.end_us),
        ):
            found += (Delivered(*row) for row in connection.execute(query))
    return found


def _final_until(connection: sa.Connection, numbers: Sequence[int]) -> dict[int, int]:
    found: dict[int, int] = {}
    for first in range(0, len(numbers), _KEYS_AT_ONCE):
        theirs = accounts.c.number.in_(numbers[first : first + _KEYS_AT_ONCE])
        query = sa.select(accounts.c.number, accounts.c.changed_us).where(theirs)
        found |= {row.number: row.changed_us for row in connection.execute(query)}
    return found


def _run(connection: sa.Connection, statement: sa.Executable, rows: Sequence[dict[str, Any]]) -> None:
    if rows:
        connection.execute(statement, rows)
