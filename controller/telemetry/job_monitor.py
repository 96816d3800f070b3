"""Closes a period for one intent each time that its leaves have been read, whatever the fabric's size."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from controller.telemetry import timeseries
from controller.telemetry.counter_deltas import CounterSweep, Sampler
from controller.telemetry.delivery import Judge
from controller.telemetry.monitor import Closed, Monitor, Reading
from controller.telemetry.timeseries import Period, SeriesTable, SlowdownCause
from controller.telemetry.watchlist import Watched, Watchlist


class ReadingPair(NamedTuple):
    before: Reading
    after: Reading


class JobMonitor:
    """It has baselines of its own, so it takes nothing from the fabric's periods and adds nothing to them."""

    def __init__(self, monitor: Monitor, watched: Watched) -> None:
        fabric, self._number = monitor.wiring.fabric, watched.grant.number
        self._monitor, self._watchlist = monitor, Watchlist(fabric)
        self._watchlist.put(self._number, watched)
        self._judge = Judge(self._watchlist)
        self.leaves: set[int] = set().union(*self._watchlist.leaves[self._number].values())
        # By switch that is not one of its leaves, the ports that it books.
        self.ports_between: defaultdict[int, list[int]] = defaultdict(list)
        links = self._watchlist.links[self._number]
        for switch, port in np.transpose((fabric.link_source[links], fabric.link_port[links])).tolist():
            if switch not in self.leaves:
                self.ports_between[switch].append(port)
        self._at_leaves, self._between = (Sampler(monitor.wiring, self._watchlist) for _ in range(2))
        # The switches between are read at their own pace. Each one's last interval stands until its next.
        self._queues: dict[int, CounterSweep] = {}
        self._last: dict[int, Reading] = {}
        self.readings: dict[int, ReadingPair] = {}

    def watch(self, watched: Watched) -> None:
        """For a change that leaves it on the same links."""
        self._watchlist.put(self._number, watched)

    def add(self, reading: Reading) -> None:
        """A leaf at most once in a period."""
        switch, before = reading.switch, self._last.get(reading.switch)
        self._last[switch] = reading
        if before and before.now_us < reading.now_us:
            self.readings[switch] = ReadingPair(before, reading)
        if switch in self.leaves:
            self._at_leaves.add(*reading)
        else:
            self._between.add(*reading)
            if (counted := self._between.take()).observed_us:
                self._queues[switch] = counted

    def miss(self, switch: int) -> None:
        self._queues.pop(switch, None)
        self.readings.pop(switch, None)

    def close(self, now_us: int, swept: Period | None) -> Closed | None:
        """None if no leaf has been read twice. `swept` is the fabric's last period."""
        sweep = self._at_leaves.take()
        if not sweep.observed_us:
            return None
        start_us = min(self._last[leaf].now_us - span_us for leaf, span_us in sweep.observed_us.items())
        period = Period(min(start_us, now_us), now_us)
        self._add_queues_between(sweep, min(sweep.observed_us.values()))
        self._watchlist.uncounted = self._monitor.watchlist.uncounted
        closed = self._monitor.examine(period, sweep, self._watchlist, self._judge)
        self._monitor.add_outages(period, self._watchlist)
        if swept and (self._number in sweep.outside or sweep.roaming):
            parts = [period[timeseries.CAUSES], *self._met_unbooked(swept, period)]
            period.tables[timeseries.CAUSES] = SeriesTable.total(timeseries.CAUSES, parts)
        return closed

    def _add_queues_between(self, sweep: CounterSweep, span_us: int) -> None:
        """At their last rates, for this period's span."""
        for switch, counted in self._queues.items():
            part = span_us / counted.observed_us[switch]
            sweep.observed_us[switch] = span_us
            (row,) = counted.rows[timeseries.SWITCHES]
            sweep.rows[timeseries.SWITCHES].append((switch, span_us, *row[2:]))
            sweep.rows[timeseries.QUEUES] += [
                (link, queue, *(count * part for count in counts), depth)
                for link, queue, *counts, depth in counted.rows[timeseries.QUEUES]
            ]

    def _met_unbooked(self, swept: Period, period: Period) -> Iterator[SeriesTable]:
        """Unbooked traffic crosses links that only a sweep reads, so what the last one found there stands."""
        found = swept[timeseries.CAUSES].under(self._number)
        found = found.where(found["cause"] == SlowdownCause.UNBOOKED)
        if found and SlowdownCause.UNBOOKED not in period[timeseries.CAUSES]["cause"]:
            keys = (found[name] for name in timeseries.CAUSES.keys)
            held_us = (period.end_us - period.start_us) * found["held_us"] / found["held_us"].sum()
            yield SeriesTable.of(timeseries.CAUSES, *keys, held_us)
