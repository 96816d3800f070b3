"""The calendar of links: what grants use, what outages take, what is owed, and what stale leaves send."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant, Outage
from controller.model.time import Window
from controller.planning.arrays import distinct, look_up
from controller.planning.calendar.resources import Calendar


class _Entry(NamedTuple):
    calendar: Calendar
    links: Ints
    bps: Ints
    window: Window


def beyond(links: Ints, bps: Ints, *grants: Grant) -> tuple[Ints, Ints]:
    """The links on which these rates are more than any of the grants has, and by how much."""
    more = bps - np.maximum.reduce([look_up(each.links, each.link_bps, links) for each in grants])
    return links[more > 0], more[more > 0].astype(np.int64)


class LinkCalendar:
    def __init__(self, capacity: Ints) -> None:
        # An outage is a booking of more than the whole link.
        self.used = Calendar()
        # As `used`, with the more of what each grant has and is owed. They are one until something is owed.
        self.claimed = self.used
        self.outages: Sequence[Outage] = ()
        self._capacity = capacity
        self._grants: dict[int, tuple[Grant, Grant | None]] = {}
        # By number: the outage that is its leftover, and what is booked for that.
        self._leftovers: dict[int, Outage] = {}
        self._leftover_entries: dict[int, list[_Entry]] = {}
        self._replanned: set[int] = set()

    def add(self, grant: Grant, owed: Grant | None) -> None:
        if owed and self.claimed is self.used:
            self.claimed = deepcopy(self.used)
            for entries in self._leftover_entries.values():
                entries += [entry._replace(calendar=self.claimed) for entry in entries]
        self._grants[grant.number] = grant, owed
        self._book(grant, owed, 1)

    def remove(self, number: int) -> None:
        self._book(*self._grants.pop(number), -1)

    def set_outages(self, outages: Sequence[Outage]) -> None:
        changes = Counter(outages)
        changes.subtract(self.outages)
        self.outages = tuple(outages)
        self._leftovers = {each.leftover.number: each for each in outages if each.leftover}
        for outage, count in changes.items():
            if count and outage.leftover:
                self._book_leftover(outage.leftover.number)
            elif count:
                cables = distinct(np.array(list(outage.cables), dtype=np.int64))
                links = np.concatenate((2 * cables, 2 * cables + 1))
                for calendar in self._calendars():
                    calendar.add(links, count * 2 * self._capacity[links], outage.window)

    @contextmanager
    def replanning(self, number: int) -> Iterator[None]:
        """While it has no grant its leftover is free, since its next grant will share the same floors."""
        self._replanned.add(number)
        self._book_leftover(number)
        try:
            yield
        finally:
            self._replanned.discard(number)
            self._book_leftover(number)

    def has_leftover(self, link: int, window: Window) -> bool:
        entries = (entry for entries in self._leftover_entries.values() for entry in entries)
        return any(entry.window.overlaps(window) and link in entry.links for entry in entries)

    def _calendars(self) -> tuple[Calendar, ...]:
        return (self.used,) if self.claimed is self.used else (self.used, self.claimed)

    def _book(self, grant: Grant, owed: Grant | None, sign: int) -> None:
        for calendar in self._calendars():
            calendar.add(grant.links, sign * grant.link_bps, grant.window)
        if owed:
            links, bps = beyond(owed.links, owed.link_bps, grant)
            self.claimed.add(links, sign * bps, owed.window)
        self._book_leftover(grant.number)

    def _book_leftover(self, number: int) -> None:
        for calendar, links, bps, window in self._leftover_entries.pop(number, ()):
            calendar.add(links, -bps, window)
        if number in self._leftovers:
            self._leftover_entries[number] = list(self._entries_for(self._leftovers[number]))
            for calendar, links, bps, window in self._leftover_entries[number]:
                calendar.add(links, bps, window)

    def _entries_for(self, outage: Outage) -> Iterator[_Entry]:
        assert outage.leftover
        number, version, *columns = outage.leftover
        links, bps = (np.array(column, dtype=np.int64) for column in columns)
        start_us, end_us = outage.window
        grant, owed = self._grants.get(number, (None, None))
        if grant is None and number in self._replanned:
            return
        covered_us = min(grant.window.end_us, end_us) if grant else start_us
        for calendar in self._calendars():
            yield _Entry(calendar, links, bps, Window(covered_us, end_us))
            if grant and grant.version != version:
                booked = (grant, owed) if owed and calendar is not self.used else (grant,)
                yield _Entry(calendar, *beyond(links, bps, *booked), Window(start_us, covered_us))
