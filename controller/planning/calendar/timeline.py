"""How much of each of WIDTH resources is booked at each instant.

It is a sorted list of instants, with a row of amounts from each to the next. Links that most bookings cross
have thousands of rows, so the list is cut into pages. A booking that spans a whole page changes only that
page's offset, and a question that spans it reads only its peak.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.occurrences import meeting
from controller.model.time import FOREVER_US, Window
from controller.planning.arrays import distinct

BITS = 6
WIDTH = 1 << BITS
PAGE_ROWS = 128
# Laying a page out afresh costs about as much as this many additions.
_ADDS_FOR_A_PAGE = 3


class _Page:
    """Its methods ignore the part of a window that is before its first instant."""

    __slots__ = ("instants", "rows")

    def __init__(self, instants: list[int], rows: Ints) -> None:
        self.instants = instants
        # It may have spare rows at the end, so that an insertion seldom allocates.
        self.rows = rows

    def add(self, amounts: Ints, start_us: int | None, end_us: int | None) -> None:
        """None is the page's own start or end."""
        first = 0 if start_us is None else self._cut(start_us)
        last = len(self.instants) if end_us is None else self._cut(end_us)
        self.rows[first:last] += amounts
        if last and end_us is not None:
            self._heal(last)
        if first:
            self._heal(first)

    def span(self, window: Window) -> slice:
        first = bisect_right(self.instants, window.start_us)
        return slice(first and first - 1, bisect_left(self.instants, window.end_us))

    def peak(self, window: Window) -> Ints:
        peak: Ints = np.maximum.reduce(self.rows[self.span(window)])
        return peak

    def _cut(self, instant: int) -> int:
        count, index = len(self.instants), bisect_left(self.instants, instant)
        if index == count or self.instants[index] != instant:
            if count == len(self.rows):
                self.rows = np.concatenate((self.rows, np.empty((count // 2 + 1, WIDTH), np.int64)))
            self.rows[index : count + 1] = self.rows[index - 1 : count]
            self.instants.insert(index, instant)
        return index

    def _heal(self, index: int) -> None:
        if self.rows[index].tobytes() == self.rows[index - 1].tobytes():
            count = len(self.instants)
            self.rows[index : count - 1] = self.rows[index + 1 : count]
            del self.instants[index]


_NO_ROWS = np.zeros((0, WIDTH), np.int64)


class Timeline:
    __slots__ = ("_offsets", "_pages", "_peaks", "_starts")

    def __init__(self) -> None:
        self._pages = [_Page([-FOREVER_US], np.zeros((3, WIDTH), np.int64))]
        # By page, while there are several. Peaks include the offsets, and the pages' own rows do not.
        self._starts: list[int] = []
        self._offsets: Ints = _NO_ROWS
        self._peaks: Ints = _NO_ROWS

    @property
    def empty(self) -> bool:
        return not self._starts and len(self._pages[0].instants) == 1

    def add(self, amounts: Ints, window: Window) -> None:
        pages, (start_us, end_us) = self._pages, window
        if not self._starts:
            pages[0].add(amounts, start_us, end_us)
            if len(pages[0].instants) > PAGE_ROWS:
                self._starts = [-FOREVER_US]
                self._offsets, self._peaks = np.zeros((1, WIDTH), np.int64), np.zeros((1, WIDTH), np.int64)
                self._tidy(0)
            return
        first, last = bisect_right(self._starts, start_us) - 1, bisect_right(self._starts, end_us) - 1
        if first == last:
            pages[first].add(amounts, start_us, end_us)
        else:
            pages[first].add(amounts, start_us, None)
            pages[last].add(amounts, None, end_us)
            self._offsets[first + 1 : last] += amounts
            self._peaks[first + 1 : last] += amounts
            self._tidy(last)
        self._tidy(first)
        if len(pages) == 1:
            # No booking spans the first page, which starts before all time, so its offset is zero.
            self._starts, self._offsets, self._peaks = [], _NO_ROWS, _NO_ROWS

    def add_during(self, amounts: Ints, periods: Ints) -> None:
        """For many periods, in order and apart. It lays all the pages out afresh."""
        before, rows = self._everything()
        edges = periods.ravel()
        instants = np.union1d(before, edges)
        rows = rows[before.searchsorted(instants, "right") - 1]
        rows[edges.searchsorted(instants, "right") % 2 == 1] += amounts
        self._lay_out(instants, rows)

    def add_each(self, amounts: Ints, windows: Ints) -> None:
        """A row of amounts for each row of start and end."""
        if len(windows) <= _ADDS_FOR_A_PAGE * (len(self._pages) + 1):
            for row, (start_us, end_us) in zip(amounts, windows.tolist(), strict=True):
                self.add(row, Window(start_us, end_us))
            return
        before, rows = self._everything()
        edges = np.append(-FOREVER_US, windows)
        order = edges.argsort(kind="stable")
        # Starts are at odd places, and ends at even ones. The first place changes nothing.
        steps = amounts[order - 1 >> 1]
        steps *= np.where(order & 1, 1, -1 * (order > 0))[:, None]
        steps.cumsum(axis=0, out=steps)
        instants = distinct(np.append(before, edges))
        rows = rows[before.searchsorted(instants, "right") - 1]
        rows += steps[edges[order].searchsorted(instants, "right") - 1]
        self._lay_out(instants, rows)

    def _lay_out(self, instants: Ints, rows: Ints) -> None:
        changes = np.append(True, (rows[1:] != rows[:-1]).any(axis=1))
        listed, rows = instants[changes].tolist(), rows[changes]
        if len(listed) <= PAGE_ROWS:
            self._pages = [_Page(listed, rows)]
            self._starts, self._offsets, self._peaks = [], _NO_ROWS, _NO_ROWS
            return
        size = PAGE_ROWS // 2
        firsts = range(0, len(listed), size)
        self._pages = [_Page(listed[at : at + size], rows[at : at + size].copy()) for at in firsts]
        self._starts, self._peaks = listed[::size], np.maximum.reduceat(rows, firsts)
        self._offsets = np.zeros_like(self._peaks)

    def peak_during(self, periods: Ints) -> Ints:
        instants, rows = self._everything()
        met = meeting(periods, instants, np.append(instants[1:], FOREVER_US))
        return np.asarray(rows[met].max(axis=0, initial=0))

    def peak(self, window: Window) -> Ints:
        if not self._starts:
            return self._pages[0].peak(window)
        first = bisect_right(self._starts, window.start_us) - 1
        last = bisect_left(self._starts, window.end_us) - 1
        peak: Ints = self._pages[first].peak(window) + self._offsets[first]
        if last > first:
            np.maximum(peak, self._pages[last].peak(window) + self._offsets[last], out=peak)
        if last > first + 1:
            np.maximum(peak, np.maximum.reduce(self._peaks[first + 1 : last]), out=peak)
        return peak

    def since(self, time_us: int) -> tuple[list[int], Ints]:
        """The row in force at that time and all later ones, with the instants at which they start."""
        window, instants, rows = Window(time_us, FOREVER_US), [], []
        for index in range(max(bisect_right(self._starts, time_us) - 1, 0), len(self._pages)):
            page = self._pages[index]
            span = page.span(window)
            instants += page.instants[span]
            rows.append(page.rows[span] + self._offsets[index] if self._starts else page.rows[span])
        return instants, np.concatenate(rows)

    def totals_since(self, time_us: int, weights: Floats, most: Ints | None) -> tuple[list[int], Floats]:
        """As `since`, with each row held to `most` and multiplied by a matrix, a page at a time."""
        window, instants, totals = Window(time_us, FOREVER_US), [], []
        for index in range(max(bisect_right(self._starts, time_us) - 1, 0), len(self._pages)):
            page = self._pages[index]
            span = page.span(window)
            instants += page.instants[span]
            rows = page.rows[span]
            if self._starts and np.count_nonzero(self._offsets[index]):
                rows = rows + self._offsets[index]
            totals.append((rows if most is None else np.minimum(rows, most)).astype(np.float64).dot(weights))
        return instants, np.concatenate(totals)

    def _everything(self) -> tuple[Ints, Ints]:
        instants = np.array([instant for page in self._pages for instant in page.instants], np.int64)
        rows = np.concatenate([page.rows[: len(page.instants)] for page in self._pages])
        if self._starts:
            rows += self._offsets.repeat([len(page.instants) for page in self._pages], axis=0)
        return instants, rows

    def _tidy(self, index: int) -> None:
        """Splits a page that has grown too long, or drops one that only repeats the row before it."""
        page, count = self._pages[index], len(self._pages[index].instants)
        if count > PAGE_ROWS:
            half = count // 2
            later = _Page(page.instants[half:], page.rows[half:count].copy())
            page.instants, page.rows = page.instants[:half], page.rows[:half].copy()
            self._pages.insert(index + 1, later)
            self._starts.insert(index + 1, later.instants[0])
            self._offsets = np.insert(self._offsets, index + 1, self._offsets[index], axis=0)
            self._peaks = np.insert(self._peaks, index + 1, 0, axis=0)
            self._measure(index + 1)
        elif count == 1 and index and np.array_equal(self._last_row(index), self._last_row(index - 1)):
            del self._pages[index], self._starts[index]
            self._offsets, self._peaks = np.delete(self._offsets, index, 0), np.delete(self._peaks, index, 0)
            return
        self._measure(index)

    def _measure(self, index: int) -> None:
        page = self._pages[index]
        self._peaks[index] = np.maximum.reduce(page.rows[: len(page.instants)]) + self._offsets[index]

    def _last_row(self, index: int) -> Ints:
        page = self._pages[index]
        row: Ints = page.rows[len(page.instants) - 1] + self._offsets[index]
        return row
