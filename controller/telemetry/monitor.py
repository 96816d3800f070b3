"""Closes a period each time that every switch has been read."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection
from typing import NamedTuple

from controller.model.fabric import Fabric
from controller.telemetry import figures
from controller.telemetry.collector import Collector
from controller.telemetry.delivery import Direction, Judge, directions_in, leaf_pairs
from controller.telemetry.figures import Period, Table
from controller.telemetry.pressure import Load, QueueLookup, attribute
from controller.telemetry.sampler import Sampler
from controller.telemetry.watching import Watched, Watchlist
from controller.telemetry.wiring import Wiring

# Reports about an intent that has ended are still on their way for this many periods.
_GRACE_PERIODS = 4


class Closed(NamedTuple):
    """A period, with the detail that is not kept."""

    period: Period
    load: Load
    directions: dict[tuple[int, int], Direction]
    starved: set[tuple[int, int]]


class Monitor:
    def __init__(self, fabric: Fabric, queues_of: QueueLookup, now_us: int) -> None:
        self.wiring = Wiring(fabric)
        self.watchlist = Watchlist(fabric)
        self.collector = Collector(self.wiring)
        self.sampler = Sampler(self.wiring, self.watchlist)
        self._queues_of = queues_of
        self._judge = Judge()
        self._start_us = now_us
        self._ended: deque[set[int]] = deque([set()])

    def watch(self, number: int, watched: Watched | None) -> None:
        if watched:
            self.collector.sample_every[number] = watched.sample_every
        elif number in self.watchlist.intents:
            self._ended[-1].add(number)
        if watched != self.watchlist.intents.get(number):
            self.watchlist.put(number, watched)

    def close(self, now_us: int, bad_links: Collection[int] = ()) -> Closed:
        fabric, watchlist = self.wiring.fabric, self.watchlist
        sweep, tables = self.sampler.take(), self.collector.take()
        talkers = tables.pop(figures.TALKERS, Table.from_rows(figures.TALKERS, ()))
        tables |= {kind: Table.from_rows(kind, rows) for kind, rows in sweep.rows.items()}
        period = Period(min(self._start_us, now_us), now_us, tables, sweep.drops)
        self._start_us = now_us

        load = Load(fabric, period, self._queues_of)
        directions = directions_in(sweep, watchlist)
        excess_bytes: defaultdict[int, float] = defaultdict(float)
        for (number, _), each in directions.items():
            if each.offered:
                excess_bytes[number] += max(each.offered - each.booked - each.policed, 0) * each.span_us
        pressure, rivals = attribute(
            fabric, watchlist, load, talkers, self.collector.sample_every, excess_bytes, bad_links
        )

        def hindered(number: int) -> bool:
            own = pressure.under(number)
            return bool(own["hindered_us"].any() or own["faulty_us"].any())

        cut_short = self._cut_short()
        if directions:
            tables[figures.DIRECTIONS] = self._judge.judge(directions, hindered, cut_short)
            tables[figures.PAIRS] = leaf_pairs(sweep, directions)
            tables |= {figures.PRESSURE: pressure, figures.RIVALS: rivals}
        if cut_short:
            tables[figures.CUTS] = self._cuts(cut_short, period.end_us - period.start_us)
        self._forget_ended()
        return Closed(period, load, directions, self._judge.starved)

    def _cut_short(self) -> set[int]:
        """The intents that hold less than they are owed."""
        return {
            number
            for number, each in self.watchlist.intents.items()
            if each.degraded and each.grant.held_bps != each.grant.requested_bps
        }

    def _cuts(self, cut_short: set[int], span_us: int) -> Table:
        unheld = {number for number in cut_short if not any(self.watchlist.intents[number].grant.held_bps)}
        rows = [(number, span_us, span_us * (number in unheld)) for number in cut_short]
        return Table.from_rows(figures.CUTS, rows)

    def _forget_ended(self) -> None:
        self._ended.append(set())
        if len(self._ended) > _GRACE_PERIODS:
            for number in self._ended.popleft() - self.watchlist.intents.keys():
                self.collector.sample_every.pop(number, None)
