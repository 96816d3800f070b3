"""How much of each numbered resource is booked at each instant.

Neighbouring resources share a timeline: a sorted list of instants, and a row of amounts from each instant to
the next. A question therefore costs only the timelines that it touches, and the rows in its window.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right

import numpy as np

from controller.model.arrays import Ints
from controller.model.time import FOREVER_US, Window
from controller.planning.arrays import distinct

_BITS = 6
_WIDTH = 1 << _BITS
# Up to this many resources, a loop is quicker than the calls to NumPy.
_FEW = 16
_NOTHING = np.zeros(_WIDTH, dtype=np.int64)


class _Timeline:
    __slots__ = ("instants", "rows")

    def __init__(self) -> None:
        self.instants = [-FOREVER_US]
        # It has spare rows at the end, so that an insertion seldom allocates.
        self.rows = np.zeros((4, _WIDTH), dtype=np.int64)

    def add(self, amounts: Ints, window: Window) -> None:
        first, last = self._cut(window.start_us), self._cut(window.end_us)
        self.rows[first:last] += amounts
        self._heal(last)
        self._heal(first)

    def span(self, window: Window) -> slice:
        return slice(
            bisect_right(self.instants, window.start_us) - 1, bisect_left(self.instants, window.end_us)
        )

    def _cut(self, instant: int) -> int:
        count, index = len(self.instants), bisect_left(self.instants, instant)
        if index == count or self.instants[index] != instant:
            if count == len(self.rows):
                self.rows = np.concatenate((self.rows, np.empty_like(self.rows[: count // 2])))
            flat = self.rows.reshape(-1)
            flat[index * _WIDTH : (count + 1) * _WIDTH] = flat[(index - 1) * _WIDTH : count * _WIDTH]
            self.instants.insert(index, instant)
        return index

    def _heal(self, index: int) -> None:
        if self.rows[index].tobytes() == self.rows[index - 1].tobytes():
            count, flat = len(self.instants), self.rows.reshape(-1)
            flat[index * _WIDTH : (count - 1) * _WIDTH] = flat[(index + 1) * _WIDTH : count * _WIDTH]
            del self.instants[index]


class Calendar:
    def __init__(self) -> None:
        self._timelines: dict[int, _Timeline] = {}

    def add(self, resources: Ints, amounts: Ints, window: Window) -> None:
        """No resource may be named twice. Negative amounts take a booking back."""
        if window.start_us >= window.end_us:
            return
        for block, row in zip(*_by_block(resources, amounts), strict=True):
            timeline = self._timelines.get(block) or self._timelines.setdefault(block, _Timeline())
            timeline.add(row, window)
            if len(timeline.instants) == 1:
                del self._timelines[block]

    def during(self, window: Window) -> Peaks:
        return Peaks(self._timelines, window)

    def releases(self, resources: Ints, after_us: int) -> Ints:
        """The later instants, in order, at which some of one of these resources comes free."""
        instants = [np.empty(0, dtype=np.int64)]
        for block, asked in zip(*_by_block(resources, np.ones_like(resources)), strict=True):
            if timeline := self._timelines.get(block):
                span = timeline.span(Window(after_us, FOREVER_US))
                falls = (np.diff(timeline.rows[span][:, asked > 0], axis=0) < 0).any(axis=1)
                instants.append(np.array(timeline.instants[span][1:], dtype=np.int64)[falls])
        return distinct(np.concatenate(instants))

    def periods_above(self, resources: Ints, limits: Ints, after_us: int) -> list[Window]:
        """When more than its limit is booked on one of these resources. The periods may overlap."""
        periods: list[Window] = []
        # One more than the limit, so that zero marks a resource that was not asked about.
        for block, row in zip(*_by_block(resources, np.maximum(limits, 0) + 1), strict=True):
            if timeline := self._timelines.get(block):
                span = timeline.span(Window(after_us, FOREVER_US))
                above = ((timeline.rows[span] >= row) & (row > 0)).any(axis=1)
                edges = np.flatnonzero(np.diff(above, prepend=False, append=False)) + span.start
                instants = [timeline.instants[edge] for edge in edges.tolist()]
                periods += map(Window, instants[::2], instants[1::2])
        return periods


class Peaks:
    """The most that is booked at any instant of a window. It is good until the calendar changes."""

    def __init__(self, timelines: dict[int, _Timeline], window: Window) -> None:
        self._timelines = timelines
        self._window = window
        self._rows: dict[int, Ints] = {}

    def of(self, resources: Ints) -> Ints:
        blocks = distinct(resources >> _BITS)
        rows = np.array([self._row(block) for block in blocks.tolist()], dtype=np.int64).reshape(-1, _WIDTH)
        return np.asarray(rows[blocks.searchsorted(resources >> _BITS), resources & _WIDTH - 1])

    def _row(self, block: int) -> Ints:
        if block not in self._rows:
            timeline = self._timelines.get(block)
            self._rows[block] = timeline.rows[timeline.span(self._window)].max(0) if timeline else _NOTHING
        return self._rows[block]


def _by_block(resources: Ints, values: Ints) -> tuple[list[int], Ints]:
    if len(resources) <= _FEW:
        place: dict[int, int] = {}
        cells = [place.setdefault(r >> _BITS, len(place)) * _WIDTH + r % _WIDTH for r in resources.tolist()]
        rows = np.zeros((len(place), _WIDTH), dtype=np.int64)
        rows.put(cells, values)
        return list(place), rows
    blocks = distinct(resources >> _BITS)
    rows = np.zeros((len(blocks), _WIDTH), dtype=np.int64)
    rows[blocks.searchsorted(resources >> _BITS), resources & _WIDTH - 1] = values
    return blocks.tolist(), rows
