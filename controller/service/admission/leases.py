"""Holds lapse unless they are committed, and leases unless they are renewed.

Both run on the steady clock, which no step moves and which stands still while the controller does. A
renewal or a commit counts from its arrival, however long the writer then takes.
"""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from controller.model.records import Changes, IntentRecord
from controller.model.time import FOREVER_US, Clock
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.store.data_dictionary import Detail
from intents.client.errors import FailedPrecondition
from intents.model import State
from intents.syntax.units import format_duration

_CHECK_EVERY_S = 0.1


class Arrival(NamedTuple):
    time_us: int
    steady_us: int


class _Lapse(NamedTuple):
    steady_us: int
    reason: str
    message: str


class Leases:
    def __init__(self, writer: Writer, steady_clock: Clock) -> None:
        self._writer = writer
        self._steady_clock = steady_clock
        # By number, on the steady clock.
        self._holds_us: dict[int, int] = {}
        self._leases_us: dict[int, int] = {}
        # By number, how many renewals are waiting for the writer.
        self._unanswered: Counter[int] = Counter()
        # Never later than the earliest of them, so that most checks look at nothing.
        self._next_us = FOREVER_US
        self._excused_us = 0
        self._follow(Changes(intents=writer.cache.intents))
        # Nobody could renew while no controller was there, but a hold has gone on running.
        for number in self._holds_us:
            self._holds_us[number] -= max(writer.clock() - writer.cache.intents[number].created_us, 0)
            self._next_us = 0
        writer.committed.listen(self._follow)

    def arrive(self) -> Arrival:
        """Call it on the event loop, before waiting for anything."""
        return Arrival(self._writer.clock(), self._steady_clock())

    @contextmanager
    def renewing(self, records: Iterable[IntentRecord]) -> Iterator[Arrival]:
        """From a renewal's arrival until its answer, before which its sender will not send the next."""
        arrival = self.arrive()
        lengths_us = {
            record.number: record.intent.lease_us
            for record in records
            if record.intent.lease_us and not self._has_lapsed(record, arrival.steady_us)
        }
        self._unanswered.update(lengths_us.keys())
        try:
            yield arrival
        finally:
            now_us = self._steady_clock()
            for number in lengths_us.keys() & self._leases_us.keys():
                length_us, known_us = lengths_us[number], self._leases_us[number]
                self._leases_us[number] = max(
                    known_us, arrival.steady_us + length_us, now_us + length_us // 2
                )
            # Last, since the writer's thread reads both.
            self._unanswered -= Counter(lengths_us.keys())

    def commit(self, tx: Transaction, record: IntentRecord, arrival: Arrival) -> IntentRecord:
        self._check_live(record, arrival)
        tx.release_hold(record.number)
        return tx.record(record.number) or record

    def renew(self, tx: Transaction, record: IntentRecord, arrival: Arrival) -> int:
        """Returns when the lease now lapses."""
        self._check_live(record, arrival)
        if record.intent.lease_us is None:
            raise FailedPrecondition("NO_LEASE", f"{record.intent.name} was booked without a lease")
        tx.set_detail(record.number, Detail.RENEWED_US, arrival.time_us)
        return arrival.time_us + record.intent.lease_us

    async def run(self) -> None:
        while True:
            now_us = self._steady_clock()
            if not self._writer.store.lease_holds():
                # Calls are being turned away.
                self._excused_us = now_us
            if now_us >= self._next_us:
                await self._end_lapsed(now_us)
            await asyncio.sleep(_CHECK_EVERY_S)

    async def _end_lapsed(self, now_us: int) -> None:
        def deadlines() -> Iterable[tuple[int, int]]:
            return (*self._holds_us.items(), *self._leases_us.items())

        def end(due: list[int], arrival: Arrival, tx: Transaction) -> None:
            for record in filter(None, map(tx.live, due)):
                if lapse := self._has_lapsed(record, arrival.steady_us):
                    if record.window.end_us <= arrival.time_us - (arrival.steady_us - lapse.steady_us):
                        tx.refresh(record.number)
                    tx.end(record.number, State.EXPIRED, lapse.reason, lapse.message)

        if due := sorted({number for number, at_us in deadlines() if at_us <= now_us}):
            await self._writer.transact_with_retry(partial(end, due, self.arrive()))
        self._next_us = min((at_us for _, at_us in deadlines()), default=FOREVER_US)

    def _check_live(self, record: IntentRecord, arrival: Arrival) -> None:
        if not record.live:
            raise ended(record.intent.name, record.state, record.message)
        if lapse := self._has_lapsed(record, arrival.steady_us):
            raise ended(record.intent.name, State.EXPIRED, lapse.message)

    def _has_lapsed(self, record: IntentRecord, now_us: int) -> _Lapse | None:
        hold_us, lease_us, lapses = record.intent.hold_us, record.intent.lease_us, []
        if hold_us and record.state is State.HELD:
            message = f"it was not committed within {format_duration(hold_us)}"
            lapses.append(_Lapse(self._holds_us.get(record.number, FOREVER_US), "HOLD_LAPSED", message))
        if lease_us and record.number not in self._unanswered:
            at_us = self._leases_us.get(record.number, FOREVER_US)
            at_us = max(at_us, self._excused_us + lease_us) if self._excused_us else at_us
            message = f"its lease was not renewed within {format_duration(lease_us)}"
            lapses.append(_Lapse(at_us, "LEASE_LAPSED", message))
        return min((each for each in lapses if each.steady_us <= now_us), default=None)

    def _follow(self, changes: Changes) -> None:
        now_us = self._steady_clock()
        for number, record in changes.intents.items():
            for deadlines, length_us in (
                (self._holds_us, record.state is State.HELD and record.intent.hold_us),
                (self._leases_us, record.live and record.intent.lease_us),
            ):
                if length_us:
                    self._next_us = min(self._next_us, deadlines.setdefault(number, now_us + length_us))
                else:
                    deadlines.pop(number, None)


def ended(name: str, state: State, message: str) -> FailedPrecondition:
    return FailedPrecondition("INTENT_ENDED", f"{name} is {state}" + (message and f": {message}"))
