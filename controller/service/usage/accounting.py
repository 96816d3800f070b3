"""Records what each intent was delivered, and says who used what. The writer records what they held."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable
from typing import TypeAlias

from controller.model.counters import CounterSample
from controller.model.records import Changes
from controller.model.time import Window
from controller.model.usage import Delivered, LeafCounts
from controller.service.saver import Saver
from controller.service.state import status
from controller.service.state.writer import Writer
from controller.service.telemetry.measurement import Telemetry
from controller.service.usage import past, totals
from controller.service.usage.counting import DeliveryCounter, PortShares, Receiving, port_shares
from controller.store import usage
from controller.telemetry.history import DAY_US, HOUR_US, MINUTE_US, STORED_US, RollUp
from controller.telemetry.monitor import Closed
from controller.telemetry.timeseries import Period
from intents.model import State
from intents.usage import IntentUse

_Unstored: TypeAlias = tuple[list[Delivered], dict[int, LeafCounts]]

_ROLL_UPS = (RollUp(2 * DAY_US, HOUR_US), RollUp(HOUR_US, MINUTE_US))
# Between slices of the past, so that the writer gets its turn at the database.
_SLICE_PAUSE_S = 0.02


class Accounting:
    """Made before the writer runs, and used on the controller's event loop."""

    def __init__(self, writer: Writer, telemetry: Telemetry) -> None:
        self._writer, self._store, self._telemetry = writer, writer.store, telemetry
        past.record_live(self._store)
        # Set once every intent in the database has an account.
        self._caught_up = asyncio.Event()
        with self._store.reading() as connection:
            self._counter = DeliveryCounter(usage.leaf_counts(connection), self._receiving)
        self._port_shares: PortShares | None = None
        # By intent, the row that is being added to; then the rows and counts that are yet to be stored.
        self._open: dict[int, Delivered] = {}
        self._unstored: list[Delivered] = []
        self._unstored_counts: dict[int, LeafCounts] = {}
        self._sealed_us = writer.clock()
        self._saver = Saver(
            what="usage",
            clock=writer.clock,
            take=self._take,
            write=self._write,
            put_back=self._put_back,
            tidy=self._roll_up,
            tidied_us=self._sealed_us,
        )
        self.run, self.save = self._saver.run, self._saver.save

        writer.committed.listen(self._follow)
        telemetry.sweeps.sampled.listen(self._sampled)
        telemetry.closed.listen(self._closed)
        telemetry.endings.counted.listen(self._ended)

    async def intents(
        self, period: Window, tenant: str | None, after_number: int = 0, limit: int | None = None
    ) -> dict[int, IntentUse]:
        """By number, those that held anything in a period that is not in the future."""
        await self._caught_up.wait()

        def read(unstored: list[Delivered]) -> dict[int, IntentUse]:
            with self._store.reading() as connection:
                held = usage.held_in(connection, period, tenant, after_number, limit)
                stored = usage.delivered_in(connection, period, [account.number for account in held])
            return totals.by_intent(period, held, stored + unstored)

        async with self._saver.moving:
            return await asyncio.to_thread(read, [*self._unstored, *self._open.values()])

    async def record_past(self) -> None:
        number: int | None = 0
        while number is not None:
            await asyncio.sleep(_SLICE_PAUSE_S * bool(number))
            number = await asyncio.to_thread(past.record_ended, self._store, number)
        self._caught_up.set()

    def _take(self) -> _Unstored:
        taken = [*self._unstored, *self._open.values()], self._unstored_counts | self._counter.take_counts()
        self._open, self._unstored, self._unstored_counts = {}, [], {}
        return taken

    def _put_back(self, batch: _Unstored) -> None:
        self._unstored[:0] = totals.summed(batch[0]).values()
        self._unstored_counts = batch[1]

    def _write(self, batch: _Unstored) -> None:
        delivered, counts = batch
        if delivered or counts:
            with self._store.writing() as connection:
                usage.record_deliveries(connection, delivered, counts)

    def _roll_up(self, now_us: int) -> None:
        with self._store.writing() as connection:
            for age_us, length_us in _ROLL_UPS:
                usage.roll_up(connection, now_us - age_us, length_us)

    def _follow(self, changes: Changes) -> None:
        if changes.intents:
            self._port_shares = None

    def _receiving(self, number: int) -> Receiving:
        record, lanes = self._writer.cache.intents[number], self._writer.cache.grants[number].lanes
        since_us = max(record.window.start_us, record.created_us)
        return Receiving(since_us, sum(len(lane.receiver_nic) for lane in lanes))

    def _sampled(self, switch: int, now_us: int, sample: CounterSample) -> None:
        if self._port_shares is None:
            cache = self._writer.cache
            records = cache.intents.values() if self._telemetry.may_be_unmetered else ()
            running = (cache.grants[each.number] for each in records if status.is_running(each, now_us))
            self._port_shares = port_shares(
                self._writer.fabric, filter(self._telemetry.is_unmetered, running)
            )
        meters = self._telemetry.monitor.watchlist.receivers.get(switch, {})
        self._add(self._counter.read(switch, now_us, sample, meters, self._port_shares.get(switch, {})))

    def _closed(self, closed: Closed) -> None:
        start_us, end_us = closed.period.start_us, closed.period.end_us
        records = (self._writer.cache.intents.get(number) for number in {key[0] for key in closed.starved})
        # The time for which one is DEGRADED is in its spans.
        starved = (each.number for each in records if each and each.state is not State.DEGRADED)
        self._add(Delivered(number, start_us, end_us, starved_us=end_us - start_us) for number in starved)
        # After a restart, a row reaches back to the last controller's readings.
        first_us = min((each.start_us for each in self._open.values()), default=end_us)
        if max(abs(end_us - self._sealed_us), end_us - first_us) >= STORED_US:
            self._unstored += self._open.values()
            self._open, self._sealed_us = {}, end_us
            self._saver.due.set()

    def _ended(self, last: Period) -> None:
        self._add(past.deliveries_in(last))

    def _add(self, delivered: Iterable[Delivered]) -> None:
        for each in delivered:
            if any(each[3:]):
                known = self._open.get(each.number)
                self._open[each.number] = known.plus(each) if known else each
