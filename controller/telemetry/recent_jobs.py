"""The periods of the intents that were read closely, and how they stand in for a slow sweep's figures.

They are never stored, and an answer takes each instant either from them or from the sweeps.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from controller.telemetry import timeseries
from controller.telemetry.history import RECENT_US
from controller.telemetry.timeseries import Period, SeriesKind, SeriesTable

# Only a sweep takes these from the collector.
SAMPLED_KINDS = (timeseries.SAMPLES, timeseries.LATENCIES, timeseries.HOPS, timeseries.CASUALTIES)
_KEPT_KINDS = (*timeseries.INTENT_KINDS, timeseries.SWITCHES, timeseries.TALLIES)
# An intent's newest periods stay apart. Older ones are merged this many at a time.
_APART = 16


class JobRun(NamedTuple):
    """One intent's periods, with no gap between them."""

    periods: list[Period]
    # The switches that were read whole.
    leaves: set[int]
    # How many of the newest periods are not yet merged.
    apart: int


class RecentJobs:
    def __init__(self) -> None:
        # The last measured comes last.
        self._runs: dict[int, JobRun] = {}

    def add(self, number: int, period: Period, leaves: set[int], follows_on: bool) -> None:
        run, periods, apart = self._runs.pop(number, None), [period.narrowed(_KEPT_KINDS)], 1
        if follows_on and run and run.periods[-1].end_us <= period.end_us:
            periods, apart = run.periods + periods, run.apart + 1
        if apart == 2 * _APART:
            periods[-apart:-_APART], apart = [timeseries.merge(periods[-apart:-_APART])], _APART
        self._runs[number] = JobRun(periods, leaves, apart)

    def drop(self, number: int) -> None:
        self._runs.pop(number, None)

    def overtake(self, swept: Period) -> None:
        """Forgets what this sweep has read since."""
        since_us = min(swept.start_us, swept.end_us - RECENT_US)
        self._runs = {
            number: JobRun(kept, leaves, min(apart, len(kept)))
            for number, (periods, leaves, apart) in self._runs.items()
            if swept.start_us < periods[-1].end_us <= swept.end_us
            and (kept := [each for each in periods if each.end_us > since_us])
        }

    def of(self, number: int) -> list[Period]:
        return self._runs[number].periods if number in self._runs else []

    def last(self, span_us: int) -> dict[int, JobRun]:
        """By intent, its last periods that cover this span. The last measured comes first."""
        return {
            number: run._replace(
                periods=[each for each in run.periods if each.end_us > run.periods[-1].end_us - span_us]
            )
            for number, run in reversed(self._runs.items())
        }


def with_leaves(period: Period, runs: Mapping[int, JobRun]) -> Period:
    """For the traffic matrix. Each leaf's tallies come from the intent that had it read last."""
    parts, taken = [], set[int]()
    for run in runs.values():
        if leaves := run.leaves - taken:
            taken |= leaves
            parts += [_at_leaves(each, leaves, True) for each in run.periods]
    return timeseries.merge([_at_leaves(period, taken, False), *parts])


def with_intents(period: Period, runs: Mapping[int, JobRun], kinds: Collection[SeriesKind]) -> Period:
    """Only tables that are by intent, with these intents' rows replaced."""
    others = {kind: period[kind].where(~np.isin(period[kind]["number"], list(runs))) for kind in kinds}
    own = (each.narrowed(kinds) for run in runs.values() for each in run.periods)
    return timeseries.merge([Period(period.start_us, period.end_us, others), *own])


def _at_leaves(period: Period, leaves: set[int], inside: bool) -> Period:
    def rows(table: SeriesTable) -> SeriesTable:
        switches = table[table.kind.keys[0]].tolist()
        return table.where(np.array([(each in leaves) == inside for each in switches], np.bool_))

    tables = {kind: rows(period[kind]) for kind in (timeseries.SWITCHES, timeseries.TALLIES)}
    return Period(period.start_us, period.end_us, tables)
