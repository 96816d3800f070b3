"""How much of each numbered resource is booked at each instant.

Neighbouring resources share a timeline, so a question costs only the timelines that it touches.
"""

from __future__ import annotations

from collections.abc import Callable
from operator import methodcaller

import numpy as np

from controller.model.arrays import Ints
from controller.model.time import FOREVER_US, Window
from controller.planning.arrays import distinct
from controller.planning.calendar.timeline import BITS, WIDTH, Timeline

# Up to this many resources, a loop is quicker than the calls to NumPy.
_FEW = 16
_FEW_PERIODS = 4
_NOTHING = np.zeros(WIDTH, dtype=np.int64)


class Calendar:
    def __init__(self, size: int = 0) -> None:
        """If it is told how many resources there are, its peaks can give `at_most`."""
        self._timelines: dict[int, Timeline] = {}
        # By resource, all that is booked, whatever its window.
        self._sums = np.zeros(size, np.int64) if size else None

    def add(self, resources: Ints, amounts: Ints, window: Window) -> None:
        """No resource may be named twice. Negative amounts take a booking back."""
        if window.start_us >= window.end_us:
            return
        if self._sums is not None:
            self._sums[resources] += amounts
        for block, row in zip(*_by_block(resources, amounts), strict=True):
            timeline = self._timelines.get(block) or self._timelines.setdefault(block, Timeline())
            timeline.add(row, window)
            if timeline.empty:
                del self._timelines[block]

    def add_during(self, resources: Ints, amounts: Ints, periods: Ints) -> None:
        """As `add`, with a row of start and end for each period. They are in order, and do not overlap."""
        if len(periods) <= _FEW_PERIODS:
            for start_us, end_us in periods.tolist():
                self.add(resources, amounts, Window(start_us, end_us))
            return
        if self._sums is not None:
            self._sums[resources] += amounts
        for block, row in zip(*_by_block(resources, amounts), strict=True):
            timeline = self._timelines.get(block) or self._timelines.setdefault(block, Timeline())
            timeline.add_during(row, periods)
            if timeline.empty:
                del self._timelines[block]

    def during(self, window: Window) -> Peaks:
        return Peaks(self._timelines, methodcaller("peak", window), self._sums)

    def during_each(self, periods: Ints) -> Peaks:
        return Peaks(self._timelines, methodcaller("peak_during", periods), self._sums)

    def above(self, limits: Ints, window: Window) -> Ints:
        """The resources of which more than the limit is booked at some instant. `limits` is by resource."""
        timelines = self._timelines
        peaks = np.array([each.peak(window) for each in timelines.values()], np.int64)
        resources = (np.fromiter(timelines, np.int64)[:, None] << BITS | np.arange(WIDTH)).ravel()
        return np.asarray(resources[peaks.ravel() > limits[np.minimum(resources, len(limits) - 1)]])

    def releases(self, resources: Ints, after_us: int) -> Ints:
        """The later instants, in order, at which some of one of these resources comes free."""
        instants = [np.empty(0, dtype=np.int64)]
        for block, asked in zip(*_by_block(resources, np.ones_like(resources)), strict=True):
            if timeline := self._timelines.get(block):
                starts, rows = timeline.since(after_us)
                falls = (np.diff(rows[:, asked > 0], axis=0) < 0).any(axis=1)
                instants.append(np.array(starts[1:], dtype=np.int64)[falls])
        return distinct(np.concatenate(instants))

    def periods_above(self, resources: Ints, limits: Ints, after_us: int) -> list[Window]:
        """When more than its limit is booked on one of these resources. The periods may overlap."""
        periods: list[Window] = []
        # One more than the limit, so that zero marks a resource that was not asked about.
        for block, row in zip(*_by_block(resources, np.maximum(limits, 0) + 1), strict=True):
            if timeline := self._timelines.get(block):
                starts, rows = timeline.since(after_us)
                starts.append(FOREVER_US)
                above = ((rows >= row) & (row > 0)).any(axis=1)
                edges = np.flatnonzero(np.diff(above, prepend=False, append=False))
                instants = [starts[edge] for edge in edges.tolist()]
                periods += map(Window, instants[::2], instants[1::2])
        return periods


class Peaks:
    """The most that is booked at any instant of a window. It is good until the calendar changes."""

    def __init__(
        self, timelines: dict[int, Timeline], peak: Callable[[Timeline], Ints], sums: Ints | None
    ) -> None:
        self._sums = sums
        self._timelines = timelines
        self._peak = peak
        self._rows: dict[int, Ints] = {}

    def at_most(self, resources: Ints) -> Ints:
        """No less than `of`, and much quicker."""
        return self.of(resources) if self._sums is None else self._sums[resources]

    def keep(self, resources: Ints) -> None:
        """It stays good after these have changed in the calendar."""
        self._sums = None
        self.of(resources)

    def of(self, resources: Ints) -> Ints:
        blocks, place = _blocks_of(resources)
        known, timelines = self._rows, self._timelines
        for block in set(blocks).difference(known):
            known[block] = self._peak(timelines[block]) if block in timelines else _NOTHING
        rows = np.concatenate([_NOTHING[:0], *map(known.__getitem__, blocks)])
        return rows.take(place)


def _blocks_of(resources: Ints) -> tuple[list[int], Ints]:
    """The blocks that these are in, and where each resource is if those blocks' rows are laid end to end."""
    block = resources >> BITS
    shift = np.zeros(int(block.max(initial=0)) + 1, np.int64)
    shift[block] = 1
    blocks = shift.nonzero()[0]
    shift[blocks] = (np.arange(len(blocks)) - blocks) << BITS
    return blocks.tolist(), resources + shift[block]


def _by_block(resources: Ints, values: Ints) -> tuple[list[int], Ints]:
    if len(resources) <= _FEW:
        place: dict[int, int] = {}
        cells = [place.setdefault(r >> BITS, len(place)) * WIDTH + r % WIDTH for r in resources.tolist()]
        rows = np.zeros((len(place), WIDTH), dtype=np.int64)
        rows.put(cells, values)
        return list(place), rows
    blocks, places = _blocks_of(resources)
    rows = np.zeros((len(blocks), WIDTH), dtype=np.int64)
    rows.put(places, values)
    return blocks, rows
