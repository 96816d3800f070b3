"""Holds lapse unless they are committed, and leases unless they are renewed."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from functools import partial
from typing import NamedTuple

from controller.model.records import IntentRecord
from controller.model.time import FOREVER_US
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.store.data_dictionary import Detail
from intents.client.errors import FailedPrecondition
from intents.model import State
from intents.syntax.units import format_duration

_CHECK_EVERY_S = 0.1


class _Lapse(NamedTuple):
    at_us: int
    reason: str
    message: str


class Leases:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._started_us = writer.clock()
        self._due_us: dict[int, int] = {}
        # Never later than the earliest of them, so that most checks look at nothing.
        self._next_us = FOREVER_US
        self._follow(writer.cache.intents.values())
        writer.committed.listen(lambda changes: self._follow(changes.intents.values()))

    def commit(self, tx: Transaction, record: IntentRecord) -> IntentRecord:
        self._check_live(tx, record)
        tx.release_hold(record.number)
        return tx.record(record.number) or record

    def renew(self, tx: Transaction, record: IntentRecord) -> int:
        """Returns when the lease now lapses."""
        self._check_live(tx, record)
        if record.intent.lease_us is None:
            raise FailedPrecondition("NO_LEASE", f"{record.intent.name} was booked without a lease")
        tx.set_detail(record.number, Detail.RENEWED_US, tx.now_us)
        return tx.now_us + record.intent.lease_us

    def _check_live(self, tx: Transaction, record: IntentRecord) -> None:
        state, message = record.state, record.message
        if (lapse := self._lapse(record)) and lapse.at_us <= tx.now_us:
            state, message = State.EXPIRED, lapse.message
        elif record.live:
            return
        raise ended(record.intent.name, state, message)

    def _lapse(self, record: IntentRecord) -> _Lapse | None:
        hold_us, lease_us = record.intent.hold_us, record.intent.lease_us
        lapses = []
        if record.state is State.HELD and hold_us:
            message = f"it was not committed within {format_duration(hold_us)}"
            lapses.append(_Lapse(record.created_us + hold_us, "HOLD_LAPSED", message))
        if record.live and lease_us:
            # Nobody could renew while the controller was down or failing to commit.
            excused_us = max(self._started_us, self._writer.failed_us)
            renewed_us = max(record.details.get(Detail.RENEWED_US, record.created_us), excused_us)
            message = f"its lease was not renewed within {format_duration(lease_us)}"
            lapses.append(_Lapse(renewed_us + lease_us, "LEASE_LAPSED", message))
        return min(lapses, default=None)

    def _follow(self, records: Iterable[IntentRecord]) -> None:
        for record in records:
            if lapse := self._lapse(record):
                self._due_us[record.number] = lapse.at_us
                self._next_us = min(self._next_us, lapse.at_us)
            else:
                self._due_us.pop(record.number, None)

    async def run(self) -> None:
        while True:
            if (now_us := self._writer.clock()) >= self._next_us:
                if due := [number for number, at_us in self._due_us.items() if at_us <= now_us]:
                    await self._writer.transact_with_retry(partial(self._end_lapsed, due))
                    live = self._writer.cache.intents
                    self._follow(live[number] for number in due if number in live)
                self._next_us = min(self._due_us.values(), default=FOREVER_US)
            await asyncio.sleep(_CHECK_EVERY_S)

    def _end_lapsed(self, numbers: list[int], tx: Transaction) -> None:
        for number in numbers:
            record = tx.live(number)
            if record and (lapse := self._lapse(record)) and lapse.at_us <= tx.now_us:
                if record.window.end_us <= lapse.at_us:
                    tx.refresh(number)
                tx.end(number, State.EXPIRED, lapse.reason, lapse.message)


def ended(name: str, state: State, message: str) -> FailedPrecondition:
    return FailedPrecondition("INTENT_ENDED", f"{name} is {state}" + (message and f": {message}"))
