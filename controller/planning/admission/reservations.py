"""Everything that is booked, and the calendars and indices that follow from it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Outage, Request, Trees
from controller.model.occurrences import booked_periods, meeting
from controller.model.time import Window
from controller.planning.admission.held_routes import HeldRoutes
from controller.planning.arrays import NO_INTS, distinct
from controller.planning.calendar.claims import Claims
from controller.planning.calendar.links import LinkCalendar
from controller.planning.calendar.optical_ports import PortCalendar
from controller.planning.calendar.resources import Calendar, Peaks
from controller.planning.calendar.tables import TableCalendar
from controller.planning.calendar.windows import WindowIndex
from controller.planning.routing.destination.steerer import Terrain
from controller.planning.routing.graph import Graph
from controller.planning.routing.labels import even_label


class Reservation(NamedTuple):
    request: Request
    grant: Grant


def hosts_in(fabric: Fabric, nics: Sequence[Ints]) -> Ints:
    return distinct(fabric.nic_host[np.concatenate([NO_INTS, *nics])])


def nics_of(grant: Grant) -> Ints:
    nics = (nics for lane in grant.lanes for nics in (lane.sender_nic, lane.receiver_nic))
    return distinct(np.concatenate([NO_INTS, *nics]))


def hosts_of(fabric: Fabric, grant: Grant) -> Ints:
    """Those that it has lost for now are its hosts too."""
    return hosts_in(fabric, [nics_of(each) for each in (grant, grant.owed) if each])


class Reservations:
    def __init__(self, graph: Graph, *, keeps_owed: bool = True) -> None:
        self.graph = graph
        self.bookings: dict[int, Reservation] = {}
        self.link_calendar = LinkCalendar(graph.capacity)
        self.tables = TableCalendar(graph.fabric, even_label(graph))
        self.claims = Claims(graph.fabric)
        self.routes = HeldRoutes(graph)
        self.ports = PortCalendar(graph.fabric)
        self.isolated: set[int] = set()
        # Those that hold more than their reserve.
        self.wide: WindowIndex[Reservation] = WindowIndex()
        # By number, the grants that are owed.
        self.owed: dict[int, Grant] = {}
        self._keeps_owed = keeps_owed
        self._sees_owed = True
        self._by_time: WindowIndex[Grant] = WindowIndex()
        # It is kept from the first time that an isolated cluster makes it useful.
        self._by_host: defaultdict[int, WindowIndex[Grant]] | None = None

    @property
    def links(self) -> Calendar:
        return self.link_calendar.claimed if self._sees_owed else self.link_calendar.used

    @property
    def outages(self) -> Sequence[Outage]:
        return self.link_calendar.outages

    def set_outages(self, outages: Sequence[Outage]) -> None:
        self.link_calendar.set_outages(outages)

    def add(self, booking: Reservation) -> None:
        request, grant = self.bookings[booking.grant.number] = booking
        if owed := grant.still_owed() if self._keeps_owed else None:
            self.owed[grant.number] = owed
        self.link_calendar.add(request, grant, owed)
        self.tables.add(grant, owed)
        self.claims.add(grant, owed)
        self.routes.add(grant, owed)
        self.ports.book(request, grant)
        self._by_time.add(grant.window, grant.number, grant)
        if request.intent.isolate:
            self.isolated.add(grant.number)
        if grant.reserve:
            self.wide.add(grant.window, grant.number, booking)
        self._index_hosts(grant)

    def remove(self, number: int) -> None:
        if number not in self.bookings:
            return
        grant = self.bookings.pop(number).grant
        self.link_calendar.remove(number)
        self.tables.remove(number)
        self.routes.remove(grant, self.owed.get(number))
        self.claims.remove(grant, self.owed.pop(number, None))
        self.ports.release(number)
        self._by_time.remove(grant.window, number)
        self.isolated.discard(number)
        if grant.reserve:
            self.wide.remove(grant.window, number)
        if self._by_host is not None:
            for host in hosts_of(self.graph.fabric, grant).tolist():
                self._by_host[host].remove(grant.window, number)

    @contextmanager
    def without(self, numbers: Sequence[int], now_us: int) -> Iterator[None]:
        """Sets bookings aside. One that has started keeps its rules until its successor's are in place."""
        with ExitStack() as undo:
            for booking in [self.bookings[number] for number in numbers if number in self.bookings]:
                self.remove(booking.grant.number)
                undo.callback(self.add, booking)
                undo.enter_context(self.tables.replacing(booking.grant, now_us))
            yield

    @contextmanager
    def replanning(self, number: int, now_us: int) -> Iterator[None]:
        """Sets aside the booking whose next grant is being looked for."""
        with self.link_calendar.replanning(number), self.without([number], now_us):
            yield

    @contextmanager
    def supposing(self, booking: Reservation) -> Iterator[None]:
        """Books a grant for a while, in place of one that was set aside."""
        self.add(booking)
        try:
            yield
        finally:
            self.remove(booking.grant.number)

    @contextmanager
    def as_used(self, *, repairing: bool = False) -> Iterator[None]:
        """Links that are only owed count as free. For a repair, so does the table space kept for it."""
        before = self._sees_owed, self.tables.repairing
        self._sees_owed, self.tables.repairing = False, repairing
        try:
            yield
        finally:
            self._sees_owed, self.tables.repairing = before

    def peaks(self, request: Request, window: Window) -> Peaks:
        """By link, the most that is in the way of a request during this part of its window."""
        return self.link_calendar.seen_by(request, window, self.links)

    def coincides(self, request: Request, window: Window, other: Grant) -> bool:
        """For a booked grant that overlaps the window: whether both ever hold their rates at once."""
        theirs = self.bookings[other.number].request.intent
        if not (request.intent.every_us or theirs.every_us):
            return True
        mine = booked_periods(request.intent, window)
        return len(meeting(booked_periods(theirs, other.window), mine[:, 0], mine[:, 1])) > 0

    def cables_out(self, window: Window, request: Request | None = None) -> Ints:
        """At some time in the window. With a request, at some time when that holds its rate."""
        outages = [outage for outage in self.outages if outage.window.overlaps(window)]
        if request and request.intent.every_us and outages:
            starts, ends = np.array([outage.window for outage in outages], np.int64).T
            outages = [outages[at] for at in meeting(booked_periods(request.intent, window), starts, ends)]
        cables = {cable for outage in outages for cable in outage.cables}
        return np.array(sorted(cables), dtype=np.int64)

    def terrain(self, nics: Ints, window: Window) -> Terrain:
        return self.routes.terrain(nics, window, self.outages, with_owed=self._sees_owed)

    def opponents(self, number: int, trees: Trees | None, window: Window) -> list[Grant]:
        """The other grants that need different next hops toward some of the same NICs."""
        with_owed = self._sees_owed and number not in self.owed
        return list(self.routes.opponents(number, trees, window, with_owed=with_owed)) if trees else []

    def rivals_of(self, grant: Grant, window: Window) -> list[Grant]:
        """The grants that cover some of its packets, or need them routed otherwise. It may be among them."""
        rivals = self.claims.rivals_of(grant, window)
        if own := self.bookings.get(grant.number):
            rivals = [each for each in rivals if self.coincides(own.request, window, each)]
        return rivals + self.opponents(grant.number, grant.trees, window)

    def is_outdated(self, grant: Grant, now_us: int) -> bool:
        start_us, end_us = grant.window
        rest = Window(min(max(start_us, now_us), end_us - 1), end_us)
        return self.routes.is_outdated(grant, rest, self.outages)

    def fibres_owed(self, window: Window) -> set[int]:
        owed = (each for each in self.owed.values() if self._sees_owed and each.window.overlaps(window))
        return {fibre for each in owed for circuit in each.circuits for fibre in circuit}

    def during(self, window: Window) -> Iterator[Grant]:
        return self._by_time.during(window)

    def across_isolation(self, hosts: Ints, isolate: bool, window: Window) -> Iterator[Grant]:
        """The grants that these hosts would share with, across the edge of an isolated cluster."""
        if self._by_host is None:
            self._by_host = defaultdict(WindowIndex)
            for _, grant in self.bookings.values():
                self._index_hosts(grant)
        near = {
            grant.number: grant for host in hosts.tolist() for grant in self._by_host[host].during(window)
        }
        for number, grant in near.items():
            if isolate or number in self.isolated:
                theirs = hosts_of(self.graph.fabric, grant)
                shared = len(np.intersect1d(hosts, theirs, assume_unique=True))
                if (number in self.isolated and shared < len(hosts)) or (isolate and shared < len(theirs)):
                    yield grant

    def _index_hosts(self, grant: Grant) -> None:
        if self._by_host is not None:
            for host in hosts_of(self.graph.fabric, grant).tolist():
                self._by_host[host].add(grant.window, grant.number, grant)
