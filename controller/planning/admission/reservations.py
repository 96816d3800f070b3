"""Everything that is booked, and the calendars and indices that follow from it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric, TableSpace
from controller.model.grant import Grant, Outage, Request
from controller.model.time import Window
from controller.planning.arrays import NO_INTS, distinct
from controller.planning.calendar.claims import Claims
from controller.planning.calendar.optical_ports import PortCalendar
from controller.planning.calendar.resources import Calendar
from controller.planning.routing.graph import Graph

TABLES = len(TableSpace._fields)


class Reservation(NamedTuple):
    request: Request
    grant: Grant


def table_cells(switches: Ints) -> Ints:
    """The calendar's numbers for these switches' tables, a row for each switch."""
    return switches[:, None] * TABLES + np.arange(TABLES)


def hosts_in(fabric: Fabric, nics: Sequence[Ints]) -> Ints:
    return distinct(fabric.nic_host[np.concatenate([NO_INTS, *nics])])


def hosts_of(fabric: Fabric, grant: Grant) -> Ints:
    return hosts_in(fabric, [nics for lane in grant.lanes for nics in (lane.sender_nic, lane.receiver_nic)])


class Reservations:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.bookings: dict[int, Reservation] = {}
        # An outage is a booking of more than the whole link.
        self.links = Calendar()
        self.tables = Calendar()
        # By switch, all the table space that is booked, whatever its window.
        self._tables_at_most = np.zeros((len(graph.fabric.names), TABLES), dtype=np.int64)
        self.claims = Claims(graph.fabric)
        self.ports = PortCalendar(graph.fabric)
        self.isolated: dict[int, Grant] = {}
        # Those that hold more than their reserve.
        self.wide: dict[int, Reservation] = {}
        self.outages: Sequence[Outage] = ()

    def add(self, booking: Reservation) -> None:
        self._enter(booking)
        self._book_tables(booking.grant, 1)

    def remove(self, number: int) -> None:
        if booking := self.bookings.get(number):
            self._withdraw(booking)
            self._book_tables(booking.grant, -1)

    @contextmanager
    def without(self, numbers: Sequence[int], now_us: int) -> Iterator[None]:
        """Sets bookings aside. One that has started keeps its rules until its successor's are in place."""
        aside = [self.bookings[number] for number in numbers if number in self.bookings]
        waiting = [booking.grant for booking in aside if booking.grant.window.start_us > now_us]
        for booking in aside:
            self._withdraw(booking)
        for grant in waiting:
            self._book_tables(grant, -1)
        try:
            yield
        finally:
            for grant in waiting:
                self._book_tables(grant, 1)
            for booking in aside:
                self._enter(booking)

    @contextmanager
    def supposing(self, booking: Reservation) -> Iterator[None]:
        """Books a grant for a while, in place of one that was set aside."""
        self.add(booking)
        try:
            yield
        finally:
            self.remove(booking.grant.number)

    def tables_hold(self, grant: Grant, space: Ints, window: Window) -> bool:
        """Whether its rules fit in `space` beside the others. Most tables could hold all windows' at once."""
        spare = space - grant.switch_space
        return bool(
            (self._tables_at_most[grant.switches] <= spare).all()
            or (self.tables.during(window).of(table_cells(grant.switches)) <= spare).all()
        )

    def cables_out(self, window: Window) -> Ints:
        cables = {
            cable for outage in self.outages if outage.window.overlaps(window) for cable in outage.cables
        }
        return np.array(sorted(cables), dtype=np.int64)

    def set_outages(self, outages: Sequence[Outage]) -> None:
        for sign, each in ((-1, self.outages), (1, outages)):
            for outage in each:
                cables = distinct(np.array(list(outage.cables), dtype=np.int64))
                links = np.concatenate((2 * cables, 2 * cables + 1))
                self.links.add(links, sign * 2 * self.graph.capacity[links], outage.window)
        self.outages = tuple(outages)

    def during(self, window: Window) -> Iterator[Grant]:
        start_us, end_us = window
        return (
            grant
            for _, grant in self.bookings.values()
            if grant.window.start_us < end_us and start_us < grant.window.end_us
        )

    def across_isolation(self, hosts: Ints, isolate: bool, window: Window) -> Iterator[Grant]:
        """The grants that these hosts would share with, across the edge of an isolated cluster."""
        for grant in self.during(window) if isolate else self.isolated.values():
            if grant.window.overlaps(window):
                theirs = hosts_of(self.graph.fabric, grant)
                shared = len(np.intersect1d(hosts, theirs, assume_unique=True))
                enters = grant.number in self.isolated and shared < len(hosts)
                if shared and (enters or (isolate and shared < len(theirs))):
                    yield grant

    def _enter(self, booking: Reservation) -> None:
        request, grant = self.bookings[booking.grant.number] = booking
        self.links.add(grant.links, grant.link_bps, grant.window)
        self.claims.add(grant)
        self.ports.book(request, grant)
        if request.intent.isolate:
            self.isolated[grant.number] = grant
        if grant.reserve:
            self.wide[grant.number] = booking

    def _withdraw(self, booking: Reservation) -> None:
        grant = self.bookings.pop(booking.grant.number).grant
        self.links.add(grant.links, -grant.link_bps, grant.window)
        self.claims.remove(grant)
        self.ports.release(grant.number)
        self.isolated.pop(grant.number, None)
        self.wide.pop(grant.number, None)

    def _book_tables(self, grant: Grant, sign: int) -> None:
        self._tables_at_most[grant.switches] += sign * grant.switch_space
        self.tables.add(table_cells(grant.switches).ravel(), sign * grant.switch_space.ravel(), grant.window)
