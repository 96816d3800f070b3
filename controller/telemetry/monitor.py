"""Closes a period each time that every switch has been read."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from controller.model.counters import CounterSample
from controller.model.fabric import Fabric
from controller.model.tags import slot_of, tag_owner
from controller.telemetry import causes, timeseries
from controller.telemetry.causes import Held
from controller.telemetry.collector import Collector
from controller.telemetry.congestion import QueueLoad, attribute
from controller.telemetry.counter_deltas import CounterSweep, Metered, Sampler
from controller.telemetry.delivery import Directions, Judge, directions_in, leaf_pairs
from controller.telemetry.timeseries import NOTHING, Period, SeriesTable
from controller.telemetry.unbooked import RuleLookup, Unbooked
from controller.telemetry.usage import Usage
from controller.telemetry.watchlist import Floors, Watched, Watchlist
from controller.telemetry.wiring import LinkLookup

# Reports about an intent that has ended are still on their way for this many periods.
_GRACE_PERIODS = 4


class Closed(NamedTuple):
    """A period, with the detail that is not kept."""

    period: Period
    load: QueueLoad
    directions: Directions
    starved: set[tuple[int, int]]
    receivers: Sequence[Metered] = ()


class Reading(NamedTuple):
    switch: int
    now_us: int
    sample: CounterSample
    read_us: int


class Monitor:
    def __init__(self, fabric: Fabric, rules_of: RuleLookup, now_us: int) -> None:
        self.wiring = LinkLookup(fabric)
        self.watchlist = Watchlist(fabric)
        self.collector = Collector(self.wiring)
        self.sampler = Sampler(self.wiring, self.watchlist)
        # Links that are known to lose or slow what crosses them, and cables that carry nothing.
        self.bad_links: Collection[int] = ()
        self.cables_down: Collection[int] = ()
        self._rules_of = rules_of
        self._judge = Judge(self.watchlist)
        self._start_us = now_us
        # By node, for the last period. A switch that misses one makes up for it in its next reading.
        self._told = np.zeros(len(fabric.names), np.bool_)
        # The intents that were read in the last period, and sent nothing.
        self._quiet: set[int] = set()
        self._ended: deque[set[int]] = deque([set()])

    def stir(self, number: int) -> None:
        """Its traffic has changed since the last period."""
        self._quiet.discard(number)

    def watch(self, number: int, watched: Watched | None) -> None:
        if watched:
            self.collector.sample_every[number] = watched.sample_every
        elif number in self.watchlist.intents:
            self._ended[-1].add(number)
            self.sampler.vacate(number)
        if watched != self.watchlist.intents.get(number):
            self.watchlist.put(number, watched)

    def close(self, now_us: int) -> Closed:
        period = Period(min(self._start_us, now_us), now_us, self.collector.take())
        self._start_us = now_us
        closed = self.examine(period, self.sampler.take(), self.watchlist, self._judge)
        self._told = closed.load.tells
        self._quiet = {number for number, _ in closed.directions} - {
            number for (number, _), each in closed.directions.items() if each.offered
        }
        self.add_outages(period, self.watchlist)
        self._forget_ended()
        return closed

    def last_period(
        self, watched: Watched, sampler: Sampler, readings: Iterable[Reading], end_us: int
    ) -> Period:
        """What an intent that has ended did since the last period. `sampler` was forked as it ended."""
        number, slot = watched.grant.number, slot_of(watched.grant.number)
        successors = {
            n: each for n, each in self.watchlist.intents.items() if n != number and slot_of(n) == slot
        }
        was_watched = number in self.watchlist.intents
        self.watchlist.put(number, watched)
        self.collector.sample_every.setdefault(number, 0)
        try:
            for reading in readings:
                keys = self.watchlist.senders.get(reading.switch, {})
                # A switch that has already removed the rules has lost their counts.
                if all(key in reading.sample.senders for key in keys if tag_owner(key[0]) == slot):
                    sampler.add(*reading)
            sweep = sampler.take()
            period = Period(end_us - min(sweep.observed_us.values(), default=0), end_us)
            self.examine(period, sweep, self.watchlist, Judge(self.watchlist))
        finally:
            if was_watched:
                self.sampler.vacate(number)
            self._ended[-1].add(number)
            self.watchlist.put(number, None)
            for successor in successors.items():
                self.watchlist.put(*successor)
        return period.narrowed(timeseries.INTENT_KINDS, number)

    def examine(self, period: Period, sweep: CounterSweep, watchlist: Watchlist, judge: Judge) -> Closed:
        """Fills in the period's tables. `watchlist` is the fabric's, or has the one intent that was read."""
        wiring, fabric, tables = self.wiring, self.wiring.fabric, period.tables
        talkers = tables.pop(timeseries.TALKERS, None) or period[timeseries.TALKERS]
        tables |= {kind: SeriesTable.from_rows(kind, rows) for kind, rows in sweep.rows.items()}
        period.drops = sweep.drops
        load, directions = QueueLoad(fabric, period), directions_in(sweep, watchlist)
        if not directions:
            return Closed(period, load, directions, set())

        sample_every, seen, unread = self.collector.sample_every, load.tells | self._told, None
        if watchlist is not self.watchlist:
            sample_every, seen, unread = defaultdict(int), load.tells, self._floors_of_others(watchlist, load)
        usage, pairs = Usage(wiring, sweep, directions, unread), leaf_pairs(sweep, directions)
        pressure, rivals = attribute(fabric, watchlist, load, usage, talkers, sample_every, self.bad_links)
        spans_us = {number: each.span_us for (number, _), each in directions.items()}
        held = chain(
            causes.on_booked_paths(fabric, watchlist, load, usage, pressure, seen),
            Unbooked(wiring, sweep, load, usage, pairs, self._rules_of).held(watchlist),
        )
        found = _causes(held, lambda number: spans_us.get(number, 0))
        hindered = set(pressure["number"][pressure["hindered_us"] + pressure["faulty_us"] > 0].tolist())
        tables[timeseries.DIRECTIONS] = judge.judge(directions, found, hindered, _cut_short(watchlist))
        tables |= {timeseries.PAIRS: pairs, timeseries.PRESSURE: pressure, timeseries.RIVALS: rivals}
        tables[timeseries.CAUSES] = found
        return Closed(period, load, directions, judge.starved, sweep.receivers)

    def add_outages(self, period: Period, watchlist: Watchlist) -> None:
        span_us = period.end_us - period.start_us
        if held := list(causes.cut_off(self.wiring.fabric, watchlist, self.cables_down)):
            parts = [period[timeseries.CAUSES], _causes(held, lambda _: span_us)]
            period.tables[timeseries.CAUSES] = SeriesTable.total(timeseries.CAUSES, parts)
        if cut_short := _cut_short(watchlist):
            unheld = {number for number in cut_short if not any(watchlist.intents[number].grant.held_bps)}
            rows = [(number, span_us, span_us * (number in unheld)) for number in cut_short]
            period.tables[timeseries.CUTS] = SeriesTable.from_rows(timeseries.CUTS, rows)

    def _floors_of_others(self, read: Watchlist, load: QueueLoad) -> Floors:
        """On the full links, of the intents that were not read and may be sending."""
        if not load.full_links.size:
            return {}
        return {
            link: {n: bps for n, bps in floors.items() if n not in read.intents and n not in self._quiet}
            for link, floors in self.watchlist.floors_on(load.full_links).items()
        }

    def _forget_ended(self) -> None:
        self._ended.append(set())
        if len(self._ended) > _GRACE_PERIODS:
            for number in self._ended.popleft() - self.watchlist.intents.keys():
                self.collector.sample_every.pop(number, None)


def _cut_short(watchlist: Watchlist) -> set[int]:
    """The intents that hold less than they are owed."""
    return {
        number
        for number, each in watchlist.intents.items()
        if each.degraded and each.grant.held_bps != each.grant.requested_bps
    }


def _causes(held: Iterable[Held], span_us: Callable[[int], float]) -> SeriesTable:
    rows = [
        (number, direction, cause, proven, link, span_us(number) / max(len(links), 1))
        for number, direction, cause, links, proven in held
        if span_us(number)
        for link in links or [NOTHING]
    ]
    return SeriesTable.from_rows(timeseries.CAUSES, rows)
