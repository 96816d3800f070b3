"""The calendar of links: what grants use, what outages take, what is owed, and what stale leaves send."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import NamedTuple, TypeAlias

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant, Outage, Request
from controller.model.occurrences import booked_periods
from controller.model.time import Window
from controller.planning.arrays import NO_INTS, distinct, look_up
from controller.planning.calendar.parts import Share, beyond_job
from controller.planning.calendar.resources import Calendar, Peaks

# A tenant, and the name of its job.
_Key: TypeAlias = tuple[str, str]


class _Entry(NamedTuple):
    calendar: Calendar
    links: Ints
    bps: Ints
    window: Window


def beyond(links: Ints, bps: Ints, *grants: Grant) -> tuple[Ints, Ints]:
    """The links on which these rates are more than any of the grants has, and by how much."""
    more = bps - np.maximum.reduce([look_up(each.links, each.link_bps, links) for each in grants])
    return links[more > 0], more[more > 0].astype(np.int64)


def peaks_for(request: Request, window: Window, calendar: Calendar) -> Peaks:
    """The most that is booked while a request would hold its rate."""
    if request.intent.every_us:
        return calendar.during_each(booked_periods(request.intent, window))
    return calendar.during(window)


def _key(request: Request) -> _Key:
    return request.tenant, request.intent.part_of or request.intent.name


class LinkCalendar:
    def __init__(self, capacity: Ints) -> None:
        # An outage is a booking of more than the whole link.
        self.used = Calendar(len(capacity))
        # As `used`, with the more of what each grant has and is owed. They are one until something is owed.
        self.claimed = self.used
        self.outages: Sequence[Outage] = ()
        self._capacity = capacity
        self._grants: dict[int, tuple[Grant, Grant | None]] = {}
        self._requests: dict[int, Request] = {}
        self._jobs: dict[_Key, int] = {}
        self._parts: dict[_Key, set[int]] = {}
        # Answers of `seen_by`, until something changes.
        self._seen: dict[Hashable, Peaks] = {}
        # By number: the outage that is its leftover, and what is booked for that.
        self._leftovers: dict[int, Outage] = {}
        self._leftover_entries: dict[int, list[_Entry]] = {}
        self._replanned: set[int] = set()

    def add(self, request: Request, grant: Grant, owed: Grant | None) -> None:
        if owed and self.claimed is self.used:
            self.claimed = deepcopy(self.used)
            for entries in self._leftover_entries.values():
                entries += [entry._replace(calendar=self.claimed) for entry in entries]
        number, key = grant.number, _key(request)
        self._book_parts(key, -1)
        self._grants[number], self._requests[number] = (grant, owed), request
        if request.intent.part_of:
            self._parts.setdefault(key, set()).add(number)
        else:
            self._jobs[key] = number
            self._book(number, 1)
        self._book_parts(key, 1)
        self._book_leftover(number)

    def remove(self, number: int) -> None:
        key = _key(request := self._requests[number])
        self._book_parts(key, -1)
        if request.intent.part_of:
            if others := self._parts.pop(key) - {number}:
                self._parts[key] = others
        else:
            self._book(number, -1)
            if self._jobs.get(key) == number:
                del self._jobs[key]
        del self._grants[number], self._requests[number]
        self._book_parts(key, 1)
        self._book_leftover(number)

    def job_named(self, tenant: str, name: str) -> Request | None:
        number = self._jobs.get((tenant, name))
        return None if number is None else self._requests[number]

    def parts_of(self, tenant: str, name: str) -> list[int]:
        return sorted(self._parts.get((tenant, name), ()))

    def seen_by(self, request: Request, window: Window, calendar: Calendar) -> Peaks:
        """What is in a request's way: a job's parts are not, nor is a part's job."""
        key, is_part = _key(request), bool(request.intent.part_of)
        if not (is_part or key in self._parts):
            if request.intent.every_us or not self._replanned:
                return peaks_for(request, window, calendar)
            # One decision asks about the same window many times.
            if (calendar, window) not in self._seen:
                self._seen[calendar, window] = calendar.during(window)
            return self._seen[calendar, window]
        question = calendar, key, is_part, booked_periods(request.intent, window).tobytes()
        if question not in self._seen:
            job, parts = self._shares(key, calendar)
            changes = [(-1, each) for each in beyond_job(job, parts)]
            if is_part:
                changes += [(1, each) for each in beyond_job(None, parts)] + ([(-1, job)] if job else [])
            for sign, (links, bps, periods) in changes:
                calendar.add_during(links, sign * bps, periods)
            peaks = self._seen[question] = peaks_for(request, window, calendar)
            peaks.keep(np.concatenate([NO_INTS, *(share.links for _, share in changes)]))
            for sign, (links, bps, periods) in changes:
                calendar.add_during(links, -sign * bps, periods)
        return self._seen[question]

    def set_outages(self, outages: Sequence[Outage]) -> None:
        self._seen.clear()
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

    def _book(self, number: int, sign: int) -> None:
        (grant, owed), intent = self._grants[number], self._requests[number].intent
        for calendar in self._calendars():
            if intent.every_us:
                calendar.add_during(grant.links, sign * grant.link_bps, booked_periods(intent, grant.window))
            else:
                calendar.add(grant.links, grant.link_bps if sign > 0 else -grant.link_bps, grant.window)
        if owed:
            links, bps = beyond(owed.links, owed.link_bps, grant)
            self.claimed.add_during(links, sign * bps, booked_periods(intent, owed.window))

    def _book_parts(self, key: _Key, sign: int) -> None:
        for calendar in self._calendars() if key in self._parts else ():
            for links, bps, periods in beyond_job(*self._shares(key, calendar)):
                calendar.add_during(links, sign * bps, periods)

    def _shares(self, key: _Key, calendar: Calendar) -> tuple[Share | None, list[Share]]:
        def share(number: int) -> Share:
            (grant, owed), intent = self._grants[number], self._requests[number].intent
            links, bps = grant.links, grant.link_bps
            # A job is credited only with what it has in the calendar throughout.
            if owed and calendar is not self.used and (intent.part_of or owed.window == grant.window):
                links = distinct(np.concatenate((links, owed.links)))
                rates = [look_up(each.links, each.link_bps, links) for each in (grant, owed)]
                bps = np.maximum.reduce(rates).astype(np.int64)
            return Share(links, bps, booked_periods(intent, grant.window))

        job = self._jobs.get(key)
        return None if job is None else share(job), list(map(share, self.parts_of(*key)))

    def _book_leftover(self, number: int) -> None:
        self._seen.clear()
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
            # A leaf that cannot be reprogrammed goes on between occurrences too.
            if grant and (intent := self._requests[number].intent).every_us:
                edges = [start_us, *booked_periods(intent, Window(start_us, covered_us)).ravel().tolist()]
                for gap in map(Window, edges[::2], [*edges[1::2], covered_us]):
                    yield _Entry(calendar, links, bps, gap)
            if grant and grant.version != version:
                booked = (grant, owed) if owed and calendar is not self.used else (grant,)
                yield _Entry(calendar, *beyond(links, bps, *booked), Window(start_us, covered_us))
