"""How much of its quota each tenant uses at each instant.

An intent counts at the rate that it asked for, since one that holds less may grow back.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Request
from controller.model.time import Window
from controller.model.traffic import Budget, OneWayHose, expand
from controller.planning.calendar.resources import Calendar
from controller.planning.calendar.table_entries import table_cells
from intents.errors import InputError
from intents.model import Intent

_RATE = np.zeros(1, np.int64)
# Far above any fabric, and low enough for sums to fit in 64 bits.
_MOST_BPS = 2**58


def counted_bps(fabric: Fabric, intent: Intent) -> int:
    """What all of its NICs send, except that the two directions of a hose count once."""
    total, hoses = 0, set()
    for piece in expand(fabric, intent):
        if isinstance(piece, Budget):
            total += piece.bps * len(piece.nics)
        elif not isinstance(piece, OneWayHose):
            # Python's integers, since the sum may not fit NumPy's.
            total += sum(np.asarray(piece.bps).tolist())
        elif (ends := (piece.demand, *sorted((piece.senders[0], piece.receivers[0])))) not in hoses:
            hoses.add(ends)
            total += piece.bps
    return total


class _Use(NamedTuple):
    window: Window
    bps: int
    reserve: Grant


class TenantUsage:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._uses: dict[int, _Use] = {}
        self._rate, self._tables = Calendar(), Calendar()

    @property
    def intents(self) -> int:
        return len(self._uses)

    def bps_of(self, number: int) -> int:
        return self._uses[number].bps

    def peak_bps(self, window: Window) -> int:
        return int(self._rate.during(window).of(_RATE)[0])

    def periods_above(self, bps: int, after_us: int) -> list[Window]:
        """In order."""
        return self._rate.periods_above(_RATE, np.array([min(bps, _MOST_BPS)]), after_us)

    def peak_entries(self, switches: Ints, window: Window) -> Ints:
        """A row for each switch, and a column for each table."""
        return self._tables.during(window).of(table_cells(switches))

    def book(self, request: Request, grant: Grant) -> None:
        bps = request.counted_bps
        if bps is None:
            try:
                bps = counted_bps(self._fabric, request.intent)
            except InputError:
                # Its hosts have left the fabric.
                bps = 0
        self._put(request.number, _Use(request.window, min(bps, _MOST_BPS), grant.reserve or grant))

    def release(self, number: int) -> None:
        self._put(number, None)

    @contextmanager
    def cut(self, ends_us: Mapping[int, int | None]) -> Iterator[None]:
        """Supposes that these intents end then, or with None, that they are gone."""
        before = {number: self._uses[number] for number in ends_us if number in self._uses}
        try:
            for number, use in before.items():
                end_us = ends_us[number]
                self._put(
                    number, use._replace(window=Window(use.window.start_us, end_us)) if end_us else None
                )
            yield
        finally:
            for number, use in before.items():
                self._put(number, use)

    def _put(self, number: int, new: _Use | None) -> None:
        for sign, use in ((-1, self._uses.pop(number, None)), (1, new)):
            if use:
                self._rate.add(_RATE, np.array([sign * use.bps]), use.window)
                cells = table_cells(use.reserve.switches).ravel()
                self._tables.add(cells, sign * use.reserve.switch_space.ravel(), use.window)
        if new:
            self._uses[number] = new


class QuotaUsage:
    """A tenant's calendars are made when they are first asked for, so they cost nothing without a quota."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._booked: dict[int, tuple[Request, Grant]] = {}
        self._tenants: dict[str, TenantUsage] = {}

    def of(self, tenant: str) -> TenantUsage:
        if tenant not in self._tenants:
            usage = self._tenants[tenant] = TenantUsage(self._fabric)
            for request, grant in self._booked.values():
                if request.tenant == tenant:
                    usage.book(request, grant)
        return self._tenants[tenant]

    def book(self, request: Request, grant: Grant) -> None:
        old, usage = self._booked.get(request.number), self._tenants.get(request.tenant)
        if usage and old and request.counted_bps is None and old[0].intent is request.intent:
            request = replace(request, counted_bps=usage.bps_of(request.number))
        self._booked[request.number] = request, grant
        if usage:
            usage.book(request, grant)

    def release(self, number: int) -> None:
        if (old := self._booked.pop(number, None)) and (usage := self._tenants.get(old[0].tenant)):
            usage.release(number)
