"""The calendar of switches' tables.

It adds up what each grant takes, which is quick and never too little. Only where that sum overflows a table
does it look at the entries: those that grants share, and those that a grant keeps from its predecessor.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.destinations import further_best_effort_routes
from controller.model.fabric import Fabric, TableSpace
from controller.model.fences import fence_entries
from controller.model.grant import Grant
from controller.model.time import FOREVER_US, Window
from controller.planning.arrays import distinct
from controller.planning.calendar.resources import Calendar
from controller.planning.calendar.shared_rules import SharedRules
from controller.planning.calendar.table_entries import (
    CLASSIFIERS,
    GROUPS,
    ROUTES,
    TABLES,
    entries_in_common,
    table_cells,
)

# One entry in this many is kept for repairs. A repair seldom needs new meters.
_KEPT_FOR_REPAIR = np.array(TableSpace(classifiers=16, routes=16, groups=16, meters=64))
_SHAREABLE = np.isin(np.arange(TABLES), (ROUTES, GROUPS))


def usable_space(fabric: Fabric, switches: Ints) -> Ints:
    """Best effort may need a route and a group for each leaf, and is kept up to a quarter of those tables."""
    return _limits_of(fabric).usable.take(switches, axis=0)


class _TableLimits(NamedTuple):
    """A row for each node."""

    usable: Ints
    bookable: Ints


_limits: WeakKeyDictionary[Fabric, _TableLimits] = WeakKeyDictionary()


def _limits_of(fabric: Fabric) -> _TableLimits:
    if (found := _limits.get(fabric)) is None:
        space = np.tile(np.array(TableSpace()), (len(fabric.names), 1))
        for switch in fabric.switches.tolist() if fabric.single_path else fabric.space_overrides:
            space[switch] = fabric.space(switch)
        space[:, _SHAREABLE] -= np.minimum(space[:, _SHAREABLE] // 4, len(fabric.leaf_prefix))
        if fabric.tenants:
            space[:, CLASSIFIERS] -= fence_entries(fabric)
        if fabric.routed_prefixes:
            space[:, ROUTES] -= np.minimum(space[:, ROUTES], further_best_effort_routes(fabric))
        found = _limits[fabric] = _TableLimits(space, less_repair_room(space))
    return found


def less_repair_room(usable: Ints) -> Ints:
    return np.asarray(usable - usable // _KEPT_FOR_REPAIR)


class _Part(NamedTuple):
    """`space` has a row for each of the grant's switches."""

    grant: Grant
    space: Ints


class TableCalendar:
    def __init__(self, fabric: Fabric, even_label: int) -> None:
        """`even_label` stands for the even split of the whole fabric."""
        self.booked = Calendar()
        self.repairing = False
        self._fabric = fabric
        # By switch, all that is booked, whatever its window.
        self._at_most = np.zeros((len(fabric.names), TABLES), dtype=np.int64)
        # Of that, the routes and groups of grants that have only the even split, which are mostly shared.
        self._even_label = even_label
        self._even = np.zeros_like(self._at_most)
        self._parts: dict[int, list[_Part]] = {}
        self._shared = SharedRules(fabric)
        self._predecessors: dict[int, Grant] = {}
        # The predecessors that are running: what stays of each beside its successor, and the sum by switch.
        self._outgoing: dict[int, _Part] = {}
        self._leaving = np.zeros_like(self._at_most)
        # Those that have a successor, and have yet to be compared with it.
        self._uncompared: set[int] = set()

    def add(self, grant: Grant, owed: Grant | None = None) -> None:
        parts = self._parts[grant.number] = [_Part(grant, grant.switch_space)]
        if owed:
            parts.append(_Part(owed, (owed.switch_space - _space_in(grant, owed.switches)).clip(0)))
        self._book(parts, 1)
        if grant.number in self._outgoing:
            self._uncompared.add(grant.number)

    def remove(self, number: int) -> None:
        self._book(self._parts.pop(number), -1)
        self._uncompared.discard(number)
        if outgoing := self._outgoing.get(number):
            self._leave(outgoing.grant, outgoing.grant.switch_space)

    @contextmanager
    def replacing(self, old: Grant, now_us: int) -> Iterator[None]:
        """For one that has been removed. If it runs, it keeps its rules until its successor's are in."""
        if old.number in self._predecessors:
            yield
            return
        self._predecessors[old.number] = old
        if runs := old.window.start_us <= now_us:
            self._leave(old, old.switch_space)
            self._shared.add(old, 1)
        try:
            yield
        finally:
            del self._predecessors[old.number]
            if runs:
                self._leaving[old.switches] -= self._outgoing.pop(old.number).space
                self._uncompared.discard(old.number)
                self._shared.add(old, -1)

    def excess(self, grant: Grant, window: Window, now_us: int) -> Ints:
        """For one that is not booked, a row for each of its switches: how many entries would not fit."""
        switches, need = grant.switches, grant.switch_space
        limits = _limits_of(self._fabric)
        limit = (limits.usable if self.repairing else limits.bookable).take(switches, axis=0)
        left = limit - need - self._leaving.take(switches, axis=0) if self._outgoing else limit - need
        if not np.count_nonzero(self._at_most.take(switches, axis=0) > left):
            return np.zeros(need.shape, np.int64)
        usable = usable_space(self._fabric, switches)
        if (self._at_most[switches] - self._surely_shared(grant) <= left).all():
            return np.zeros_like(need)
        old = self._predecessors.get(grant.number)
        if old and old.window.start_us <= window.start_us and window.end_us <= old.window.end_us:
            # Repairs may have filled a table beyond what admission may, and that must not stop a shrink.
            limit = np.where(need <= _space_in(old, switches), usable, limit)
        self.add(grant)
        try:
            over = self._over(switches, need > 0, window, limit, 0)
            if self._outgoing and window.start_us <= now_us and not over.any():
                over = self._over_in_handover(switches, need > 0, Window(now_us, now_us + 1), usable)
            return over
        finally:
            self.remove(grant.number)

    def room_to_relabel(self, grants: list[Grant], now_us: int) -> list[Grant]:
        """Those that surely fit, where each has no more entries than the booked grant that it would replace.

        Until it has replaced one that runs, both have their routes and groups.
        """
        more = self._leaving.copy()
        if running := [grant for grant in grants if grant.window.start_us <= now_us]:
            cells = table_cells(np.concatenate([grant.switches for grant in running])).ravel()
            np.add.at(
                more.reshape(-1), cells, np.concatenate([grant.switch_space for grant in running]).ravel()
            )
        room = _limits_of(self._fabric).usable - more
        switches = np.flatnonzero(((self._at_most > room) & _SHAREABLE).any(axis=1))
        if not len(switches):
            return grants
        booked = self.booked.during(Window(now_us, FOREVER_US)).of(table_cells(switches))
        is_full = np.zeros(len(room), np.bool_)
        is_full[switches] = ((booked > room[switches]) & _SHAREABLE).any(axis=1)
        return [grant for grant in grants if not is_full[grant.switches].any()]

    def overflows(self, grant: Grant, rows: Bools, window: Window) -> bool:
        """For one that is booked, looking at these of its switches."""
        switches = grant.switches[rows]
        limit = less_repair_room(usable_space(self._fabric, switches))
        return bool(self._over(switches, grant.switch_space[rows] > 0, window, limit, 0).any())

    def are_filling(self, switches: Ints, more: Ints) -> Bools:
        """Whether each would have a table more than half full, if all its bookings and these ran at once."""
        filling = 2 * (self._at_most[switches] + more) > usable_space(self._fabric, switches)
        return np.asarray(filling.any(axis=1))

    def taken_by(self, number: int, switch: int, table: int) -> int:
        return sum(int(space[grant.switches == switch, table].sum()) for grant, space in self._parts[number])

    def _surely_shared(self, grant: Grant) -> Ints | int:
        if self._fabric.routed_prefixes:
            return 0
        even = self._even[grant.switches] + grant.switch_space * (_SHAREABLE & self._is_even(grant))
        return np.maximum(even - self._most_for_a_label, 0)

    @cached_property
    def _most_for_a_label(self) -> int:
        """Routes in one switch, or groups: one for each leaf and each pod, and a default."""
        return len(distinct(self._fabric.nic_leaf)) + len(distinct(self._fabric.pod)) + 1

    def _is_even(self, grant: Grant) -> bool:
        labels = grant.routes.label
        if grant.protection or not len(labels) or labels[0] != self._even_label:
            return False
        return bool((labels == self._even_label).all())

    def _over_in_handover(self, switches: Ints, needed: Bools, now: Window, limit: Ints) -> Ints:
        over = self._over(switches, needed, now, limit, self._leaving[switches])
        if not (over.any() and self._uncompared):
            return over
        while self._uncompared:
            old = self._outgoing[self._uncompared.pop()].grant
            kept = entries_in_common(self._fabric, old, self._parts[old.number][0].grant)
            self._leave(old, old.switch_space - kept)
        return self._over(switches, needed, now, limit, self._leaving[switches])

    def _over(self, switches: Ints, needed: Bools, window: Window, limit: Ints, more: Ints | int) -> Ints:
        cells = table_cells(switches)
        over: Ints = (self.booked.during(window).of(cells) + more - limit).clip(0) * needed
        if (doubtful := (over > 0) & _SHAREABLE).any():
            self._shared.watch(switches[doubtful.any(axis=1)], self._every_grant())
            exact = self._shared.most(cells[doubtful], window) - limit[doubtful]
            over[doubtful] = np.minimum(over[doubtful], exact.clip(0))
        return over

    def _every_grant(self) -> Iterator[Grant]:
        yield from (part.grant for parts in self._parts.values() for part in parts)
        yield from (part.grant for part in self._outgoing.values())

    def _leave(self, old: Grant, space: Ints) -> None:
        before = self._outgoing.get(old.number)
        self._leaving[old.switches] += space - before.space if before else space
        self._outgoing[old.number] = _Part(old, space)

    def _book(self, parts: list[_Part], sign: int) -> None:
        for grant, space in parts:
            cells, amounts = table_cells(grant.switches).ravel(), sign * space.ravel()
            self._at_most.reshape(-1)[cells] += amounts
            self.booked.add(cells, amounts, grant.window)
            if space is grant.switch_space and self._is_even(grant):
                self._even[grant.switches] += space * (sign * _SHAREABLE)
            self._shared.add(grant, sign)


def _space_in(grant: Grant, switches: Ints) -> Ints:
    space = np.zeros((len(switches), TABLES), dtype=np.int64)
    _, here, there = np.intersect1d(switches, grant.switches, assume_unique=True, return_indices=True)
    space[here] = grant.switch_space[there]
    return space
