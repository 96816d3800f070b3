"""How much of each numbered resource is booked at each instant.

Neighbouring resources share a timeline, so a question costs only the timelines that it touches. A booking is
only noted. It enters a timeline when that is next read, together with all the others that have come since.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from operator import methodcaller
from typing import NamedTuple, TypeAlias

import numpy as np

from controller.model.arrays import Ints
from controller.model.time import FOREVER_US, Window
from controller.planning.arrays import distinct, runs
from controller.planning.calendar.timeline import BITS, WIDTH, Timeline

# Up to this many resources, a loop is quicker than the calls to NumPy.
_FEW = 16
_FEW_PERIODS = 4
_NOTHING = np.zeros(WIDTH, dtype=np.int64)
# So many bookings are quicker entered one by one than sorted by block.
_FEW_RECENT = 2
# Counts of amounts. They bound the memory, and the work that one question can be left with.
_MOST_RECENT = 1 << 15
_MOST_WAITING = 1 << 22
# A booking of more resources than this waits as slices of its own arrays. A copy in a table costs more.
_LARGE = 512
_TABLE_COST = 4

# Resources, amounts and their window.
_Entry: TypeAlias = tuple[Ints, Ints, Window]


class _Waiting(NamedTuple):
    """What has yet to enter one timeline."""

    # Each has rows of start, end, resource and amount.
    tables: list[Ints]
    # Each with where its part starts and ends.
    large: list[tuple[_Entry, int, int]]


def _nothing_waiting() -> _Waiting:
    return _Waiting([], [])


class Calendar:
    def __init__(self, size: int = 0, *, is_one_of_many: bool = False) -> None:
        """If it is told how many resources there are, its peaks can give `at_most`.

        What has been taken back waits too, and may never be read. So one of many lets little wait.
        """
        self._most_waiting = _MOST_RECENT if is_one_of_many else _MOST_WAITING
        self._timelines: dict[int, Timeline] = {}
        # By resource, all that is booked, whatever its window.
        self._sums = np.zeros(size, np.int64) if size else None
        self._recent: list[_Entry] = []
        self._waiting: defaultdict[int, _Waiting] = defaultdict(_nothing_waiting)
        self._recent_size = self._waiting_size = 0

    def add(self, resources: Ints, amounts: Ints, window: Window) -> None:
        """No resource may be named twice. Negative amounts take a booking back. It keeps both arrays."""
        if window.start_us >= window.end_us or not len(resources):
            return
        if self._sums is not None:
            self._sums[resources] += amounts
        self._recent.append((resources, amounts, window))
        self._recent_size += len(resources) + _FEW
        if self._recent_size > _MOST_RECENT:
            self._sort_recent()

    def add_during(self, resources: Ints, amounts: Ints, periods: Ints) -> None:
        """As `add`, with a row of start and end for each period. They are in order, and do not overlap."""
        if len(periods) <= _FEW_PERIODS:
            for start_us, end_us in periods.tolist():
                self.add(resources, amounts, Window(start_us, end_us))
            return
        if self._sums is not None:
            self._sums[resources] += amounts
        for block, row in zip(*_by_block(resources, amounts), strict=True):
            self._change(block, Timeline.add_during, row, periods)

    def during(self, window: Window) -> Peaks:
        return Peaks(self._timeline, methodcaller("peak", window), self._sums)

    def during_each(self, periods: Ints) -> Peaks:
        return Peaks(self._timeline, methodcaller("peak_during", periods), self._sums)

    def above(self, limits: Ints, window: Window) -> Ints:
        """The resources of which more than the limit is booked at some instant. `limits` is by resource."""
        timelines = {block: each for block in self._suspects(limits) if (each := self._timeline(block))}
        peaks = np.array([each.peak(window) for each in timelines.values()], np.int64)
        resources = (np.fromiter(timelines, np.int64)[:, None] << BITS | np.arange(WIDTH)).ravel()
        return np.asarray(resources[peaks.ravel() > limits[np.minimum(resources, len(limits) - 1)]])

    def releases(self, resources: Ints, after_us: int) -> Ints:
        """The later instants, in order, at which some of one of these resources comes free."""
        instants: set[int] = set()
        for block, asked in zip(*_by_block(resources, np.ones_like(resources)), strict=True):
            if timeline := self._timeline(block):
                starts, rows = timeline.since(after_us)
                falls = np.flatnonzero((rows[1:] < rows[:-1]) & (asked > 0)) >> BITS
                instants.update(map(starts[1:].__getitem__, runs(falls)[0].tolist()))
        return np.array(sorted(instants), dtype=np.int64)

    def periods_above(self, resources: Ints, limits: Ints, after_us: int) -> list[Window]:
        """When more than its limit is booked on one of these resources. The periods may overlap."""
        periods: list[Window] = []
        if self._sums is not None:
            suspect = self._sums[resources] > limits
            resources, limits = resources[suspect], limits[suspect]
        # One more than the limit, so that zero marks a resource that was not asked about.
        for block, row in zip(*_by_block(resources, np.maximum(limits, 0) + 1), strict=True):
            if timeline := self._timeline(block):
                starts, rows = timeline.since(after_us)
                starts.append(FOREVER_US)
                above = ((rows >= row) & (row > 0)).any(axis=1)
                edges = np.flatnonzero(np.diff(above, prepend=False, append=False))
                instants = [starts[edge] for edge in edges.tolist()]
                periods += map(Window, instants[::2], instants[1::2])
        return periods

    def periods_short(self, sets: Sequence[tuple[Ints, float]], sizes: Ints, after_us: int) -> list[Window]:
        """When the resources of some set have less than its amount left in all. `sizes` is by resource."""
        resources = distinct(np.concatenate([members for members, _ in sets]))
        blocks, limits = _by_block(resources, sizes[resources])
        places = _blocks_of(resources)[1]
        belongs = np.zeros((len(blocks), WIDTH, len(sets)))
        for index, (members, _) in enumerate(sets):
            belongs.reshape(-1, len(sets))[places[resources.searchsorted(members)], index] = 1
        # Only an outage, or a repair, books more of a resource than there is.
        may_exceed = self._sums is None or bool((self._sums[resources] > sizes[resources]).any())
        instants, steps = [np.array([after_us])], [np.zeros((1, len(sets)))]
        for block, limit, of_sets in zip(blocks, limits, belongs, strict=True):
            if timeline := self._timeline(block):
                starts, taken = timeline.totals_since(after_us, of_sets, limit if may_exceed else None)
                starts[0] = after_us
                instants.append(np.fromiter(starts, np.int64, len(starts)))
                steps += taken[:1], taken[1:] - taken[:-1]
        order = (times := np.concatenate(instants)).argsort(kind="stable")
        times, firsts = runs(times[order])
        taken = np.add.reduceat(np.concatenate(steps).take(order, axis=0), firsts).cumsum(axis=0)
        spare = np.array([sizes[members].sum(dtype=np.float64) - amount for members, amount in sets])
        edges = np.flatnonzero(np.diff((taken > spare).any(axis=1), prepend=False, append=False))
        ends = np.append(times, FOREVER_US)[edges].tolist()
        return list(map(Window, ends[::2], ends[1::2]))

    def settling(self) -> Iterator[None]:
        """Enters what has been noted, a timeline at each step, so that no later question has to."""
        if self._recent:
            self._sort_recent()
        for block in list(self._waiting):
            self._timeline(block)
            yield

    def _suspects(self, limits: Ints) -> list[int]:
        """The blocks in which something may be above its limit."""
        if self._sums is not None:
            return list(distinct(np.flatnonzero(self._sums > limits) >> BITS).tolist())
        self._sort_recent()
        return sorted(self._timelines.keys() | self._waiting.keys())

    def _timeline(self, block: int) -> Timeline | None:
        if self._recent:
            self._sort_recent()
        if block in self._waiting:
            self._enter(block)
        return self._timelines.get(block)

    def _sort_recent(self) -> None:
        recent, self._recent, self._recent_size = self._recent, [], 0
        if len(recent) <= _FEW_RECENT:
            for resources, amounts, window in recent:
                for block, row in zip(*_by_block(resources, amounts), strict=True):
                    self._change(block, Timeline.add, row, window)
            return
        for entry in recent:
            if len(entry[0]) > _LARGE:
                for block, first, end in _spans(entry[0]):
                    self._waiting[block].large.append((entry, first, end))
                self._waiting_size += len(entry[0])
        if small := [each for each in recent if len(each[0]) <= _LARGE]:
            self._sort_together(small)
        while self._waiting_size > self._most_waiting:
            self._enter(next(iter(self._waiting)))

    def _sort_together(self, entries: list[_Entry]) -> None:
        resources, amounts, entry, windows = _columns(entries)
        order = amounts.nonzero()[0]
        order = order[(resources[order] >> BITS).argsort(kind="stable")]
        table = np.column_stack((windows.take(entry[order], axis=0), resources[order], amounts[order]))
        for block, first, end in _spans(table[:, 2]):
            self._waiting[block].tables.append(table[first:end].copy())
        self._waiting_size += _TABLE_COST * len(table)

    def _enter(self, block: int) -> None:
        tables, large = self._waiting.pop(block)
        if large:
            parts = [(whole[0][first:end], whole[1][first:end], whole[2]) for whole, first, end in large]
            resources, amounts, entry, windows = _columns(parts)
            self._waiting_size -= len(amounts)
            self._change(block, Timeline.add_each, _rows(resources, amounts, entry), windows)
        if tables:
            starts, ends, resources, amounts = (table := np.concatenate(tables)).T
            self._waiting_size -= _TABLE_COST * len(table)
            is_first = np.ones(len(table), np.bool_)
            is_first[1:] = (starts[1:] != starts[:-1]) | (ends[1:] != ends[:-1])
            rows = _rows(resources, amounts, is_first.cumsum() - 1)
            self._change(block, Timeline.add_each, rows, table[is_first, :2])

    def _change(self, block: int, change: Callable[..., None], *arguments: Ints | Window) -> None:
        timeline = self._timelines.get(block) or self._timelines.setdefault(block, Timeline())
        change(timeline, *arguments)
        if timeline.empty:
            del self._timelines[block]


class Peaks:
    """The most that is booked at any instant of a window. It is good until the calendar changes."""

    def __init__(
        self, timeline: Callable[[int], Timeline | None], peak: Callable[[Timeline], Ints], sums: Ints | None
    ) -> None:
        self._sums = sums
        self._timeline = timeline
        self._peak = peak
        self._rows: dict[int, Ints] = {}

    def at_most(self, resources: Ints) -> Ints:
        """No less than `of`, and much quicker."""
        return self.of(resources) if self._sums is None else self._sums.take(resources)

    def keep(self, resources: Ints) -> None:
        """It stays good after these have changed in the calendar."""
        self._sums = None
        self.of(resources)

    def of(self, resources: Ints) -> Ints:
        blocks, place = _blocks_of(resources)
        known = self._rows
        for block in set(blocks).difference(known):
            known[block] = self._peak(timeline) if (timeline := self._timeline(block)) else _NOTHING
        rows = np.concatenate([_NOTHING[:0], *map(known.__getitem__, blocks)])
        return rows.take(place)


def _spans(resources: Ints) -> Iterator[tuple[int, int, int]]:
    """Each run of resources that are in one block: the block, and where the run starts and ends."""
    blocks, firsts = runs(resources >> BITS)
    edges = [*firsts.tolist(), len(resources)]
    return zip(blocks.tolist(), edges, edges[1:], strict=False)


def _columns(entries: list[_Entry]) -> tuple[Ints, Ints, Ints, Ints]:
    """All the resources and amounts, the entry that each is from, and a row for each entry's window."""
    resources, amounts, windows = zip(*entries, strict=True)
    entry = np.arange(len(entries)).repeat(list(map(len, resources)))
    edges = np.fromiter(chain.from_iterable(windows), np.int64).reshape(-1, 2)
    return np.concatenate(resources), np.concatenate(amounts), entry, edges


def _rows(resources: Ints, amounts: Ints, row: Ints) -> Ints:
    """For resources of one block, whose rows are in order."""
    rows = np.zeros((row[-1] + 1, WIDTH), np.int64)
    np.add.at(rows.reshape(-1), row << BITS | resources & WIDTH - 1, amounts)
    return rows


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
