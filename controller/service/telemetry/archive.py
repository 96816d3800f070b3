"""Keeps periods: the last minute in memory, and everything in the database, ever coarser until it expires."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Collection, Iterable
from itertools import chain

from controller.model.time import Clock, Window
from controller.service.saver import Saver
from controller.store import Store
from controller.store.periods import PeriodTable, StoredPeriod
from controller.telemetry import history, timeseries
from controller.telemetry.timeseries import Period, SeriesKind

_MOST_RECENT = 600
_MERGED_AT_ONCE = 32
# Of a stored period and of a question alike.
_SLIVER = 0.1
_ALL_KINDS = timeseries.FABRIC_KINDS + timeseries.INTENT_KINDS


class Archive:
    def __init__(self, store: Store, clock: Clock, retention_us: Callable[[], int]) -> None:
        self._table = PeriodTable(store)
        self._clock = clock
        self._retention_us = retention_us
        self._recent: deque[Period] = deque(maxlen=_MOST_RECENT)
        self._unstored: list[Period] = []
        self._saver = Saver(
            what="telemetry",
            clock=clock,
            take=self._take,
            write=self._store,
            put_back=self._put_back,
            tidy=self._tidy,
        )
        self.run, self.save = self._saver.run, self._saver.save

    def add(self, period: Period) -> None:
        recent = self._recent
        if recent and period.end_us < recent[-1].end_us:
            recent.clear()
        recent.append(period)
        while recent[0].end_us <= period.end_us - history.RECENT_US - history.STORED_US:
            recent.popleft()
        self._unstored.append(period)
        if abs(period.end_us - self._unstored[0].start_us) >= history.STORED_US:
            self._saver.due.set()
        if len(self._unstored) > _MOST_RECENT:
            self._unstored = [timeseries.merge(self._unstored)]

    def add_late(self, period: Period) -> None:
        """For one intent's figures, from a time that other periods may cover already."""
        if self._recent and any(period.tables.values()):
            if len(self._recent) == _MOST_RECENT:
                self._recent.popleft()
            # The first and the last say which span is in memory.
            self._recent.insert(-1, period)
            self._unstored.append(period)

    async def last(self, span_us: int, kinds: Collection[SeriesKind], number: int | None = None) -> Period:
        """The span up to the end of the newest period. With `number`, tables by intent hold only its rows."""
        end_us = self._recent[-1].end_us if self._recent else self._clock()
        return await self.between(end_us - span_us, end_us, kinds, number)

    async def covering(self, during: Window, kinds: Collection[SeriesKind]) -> Period:
        """For a period that somebody has asked about."""
        return await self.between(*await self.without_slivers(during), kinds)

    async def without_slivers(self, during: Window) -> Window:
        """Ends it no later than now, and gives up the stored periods that it only just reaches into.

        They begin a few seconds before the round times that people ask about, so 14:00 to 15:00 would
        otherwise take in the quarter of an hour after it.
        """
        start_us, end_us = (min(each, self._clock()) for each in during)
        if self._recent and self._recent[0].start_us <= start_us:
            return Window(start_us, end_us)
        early, late = await asyncio.to_thread(lambda: list(map(self._table.around, (start_us, end_us))))

        def is_sliver(shared_us: int, first_us: int, last_us: int) -> bool:
            return shared_us < _SLIVER * min(last_us - first_us, end_us - start_us)

        return Window(
            max((last for first, last in early if is_sliver(last - start_us, first, last)), default=start_us),
            min((first for first, last in late if is_sliver(end_us - first, first, last)), default=end_us),
        )

    async def between(
        self, start_us: int, end_us: int, kinds: Collection[SeriesKind], number: int | None = None
    ) -> Period:
        def total(in_memory: list[Period], stored: Iterable[StoredPeriod]) -> Period:
            overlapping = (each for each in in_memory if each.end_us > start_us and each.start_us < end_us)
            periods = chain((timeseries.decode(*row, kinds) for row in stored), overlapping)
            return _total(each.narrowed(kinds, number) for each in periods) or Period(end_us, end_us)

        if self._recent and self._recent[0].start_us <= start_us:
            return await asyncio.to_thread(total, list(self._recent), ())
        async with self._saver.moving:
            stored = self._table.overlapping(max(start_us, 0), end_us)
            return await asyncio.to_thread(total, list(self._unstored), stored)

    def _take(self) -> list[Period]:
        periods, self._unstored = self._unstored, []
        return periods

    def _put_back(self, periods: list[Period]) -> None:
        self._unstored[:0] = [timeseries.merge(periods)] if periods else []

    def _store(self, periods: Iterable[Period], replacing: Collection[int] = ()) -> None:
        if period := _total(periods):
            self._table.add(
                StoredPeriod(period.start_us, period.end_us, timeseries.encode(period)), replacing
            )

    def _tidy(self, now_us: int) -> None:
        self._table.forget_before(now_us - self._retention_us())
        for ids in history.to_roll_up(self._table.ends(), now_us):
            self._store((timeseries.decode(*row, _ALL_KINDS) for row in self._table.identified(ids)), ids)


def _total(periods: Iterable[Period]) -> Period | None:
    held: list[Period] = []
    for period in periods:
        held.append(period)
        if len(held) > _MERGED_AT_ONCE:
            held = [timeseries.merge(held)]
    return timeseries.merge(held) if held else None
