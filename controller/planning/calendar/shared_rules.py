"""Counts each route and group once, however many grants have it, in the switches where that matters."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.time import Window
from controller.planning.calendar.resources import Calendar
from controller.planning.calendar.table_entries import TABLES, shareable_entries


class SharedRules:
    """A rule of one grant counts during its window. A rule of several counts once, at all times."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._watched = np.zeros(len(fabric.names), dtype=np.bool_)
        self._watches_any = False
        # By table and rule: how many grants have it, and the sums of their starts and of their ends.
        # When one grant is left, the sums are its window.
        self._users: dict[tuple[int, int], tuple[int, int, int]] = {}
        self._single = Calendar()
        self._shared: Counter[int] = Counter()

    def watch(self, switches: Ints, grants: Iterable[Grant]) -> None:
        """From now on these switches are counted too. `grants` is all that have been added."""
        if not self._watched[switches].all():
            new = np.zeros_like(self._watched)
            new[switches] = ~self._watched[switches]
            for grant in grants:
                self._count(grant, 1, new)
            self._watched |= new
            self._watches_any = True

    def add(self, grant: Grant, sign: int) -> None:
        if self._watches_any:
            self._count(grant, sign, self._watched)

    def most(self, cells: Ints, window: Window) -> Ints:
        """No instant of the window has more entries in these tables, whose switches are watched."""
        shared = np.array([self._shared[cell] for cell in cells.tolist()], dtype=np.int64)
        return self._single.during(window).of(cells) + shared

    def _count(self, grant: Grant, sign: int, where: Bools) -> None:
        if not where[grant.switches].any():
            return
        start_us, end_us = grant.window
        singles: defaultdict[tuple[int, int], Counter[int]] = defaultdict(Counter)
        for switches, table, rules in shareable_entries(self._fabric, grant, where):
            for key in zip((switches * TABLES + table).tolist(), rules.tolist(), strict=True):
                before = count, starts, ends = self._users.pop(key, (0, 0, 0))
                after = count + sign, starts + sign * start_us, ends + sign * end_us
                if after[0]:
                    self._users[key] = after
                for state, change in ((before, -1), (after, 1)) if min(count, after[0]) < 2 else ():
                    if state[0] == 1:
                        singles[state[1:]][key[0]] += change
                    elif state[0]:
                        self._shared[key[0]] += change
        for window, changes in singles.items():
            self._single.add(np.array(list(changes)), np.array(list(changes.values())), Window(*window))
