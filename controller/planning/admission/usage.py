"""How much of its quota each tenant uses at each instant.

An intent counts at the rate that it asked for, since one that holds less may grow back. What a part
spends of its job's budget counts once.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from controller.model import kept
from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Request
from controller.model.parts import spent_bps
from controller.model.ranks import nics_of_host
from controller.model.time import Window
from controller.model.traffic import Budget, OneWayHose, PairList, expand
from controller.planning.admission.stencils.sketch import few_hosts
from controller.planning.calendar.resources import Calendar
from controller.planning.calendar.table_entries import table_cells
from intents.errors import InputError
from intents.model import Demand, Hose, Intent, Transfer
from intents.validation import groups_of

_RATE = np.zeros(1, np.int64)
# Far above any fabric, and low enough for sums to fit in 64 bits.
_MOST_BPS = 2**58


def counted_bps(fabric: Fabric, intent: Intent) -> int:
    """What all of its NICs send, except that the two directions of a hose count once."""
    if all(_is_plain_hose(fabric, demand, intent.groups) for demand in intent.demands):
        return sum(demand.bandwidth_bps for demand in intent.demands)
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


def _is_plain_hose(fabric: Fabric, demand: Demand, groups: Mapping[str, str]) -> bool:
    """Whether it is a valid hose or transfer among a few hosts, which can be told without expanding it."""
    if not isinstance(demand, Hose | Transfer) or (groups and kept.keeps_any(groups)):
        return False
    one, other = [few_hosts(fabric, text, groups) for _, text in groups_of(demand)]
    if not (one and other and set(one).isdisjoint(other)):
        return False
    return all(len(nics_of_host(fabric, host)) for host in one + other)


def _asked_by_nic(fabric: Fabric, intent: Intent) -> Floats:
    """What each NIC may send."""
    sent = np.zeros(len(fabric.nic_cable))
    with suppress(InputError):
        for piece in expand(fabric, intent):
            if isinstance(piece, OneWayHose):
                speeds = fabric.speed_bps[fabric.nic_cable[piece.senders]].astype(np.float64)
                sent[piece.senders] += float(piece.bps) * speeds / speeds.sum()
            else:
                nics = piece.source if isinstance(piece, PairList) else piece.nics
                np.add.at(sent, nics, np.asarray(piece.bps, dtype=np.float64))
    return sent


class _Use(NamedTuple):
    window: Window
    bps: int
    reserve: Grant | None
    intent: Intent


class TenantUsage:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._uses: dict[int, _Use] = {}
        self._rate, self._tables = Calendar(is_one_of_many=True), Calendar(is_one_of_many=True)
        # By a job's name: it and its parts, and what is taken off the rate because they share it.
        self._families: dict[str, set[int]] = {}
        self._shared: dict[str, list[tuple[int, Window]]] = {}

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
        self._put(
            request.number, _Use(request.window, min(bps, _MOST_BPS), grant.reserve or grant, request.intent)
        )

    def peak_beside_bps(self, request: Request, bps: int, window: Window) -> int:
        """The peak that a request which is not booked would add `bps` to, less what it would share."""
        if (request.intent.part_of or request.intent.name) not in self._families:
            return self.peak_bps(window)
        bps = min(bps, _MOST_BPS)
        self._put(request.number, _Use(window, bps, None, request.intent))
        try:
            return self.peak_bps(window) - bps
        finally:
            self._put(request.number, None)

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
        old = self._uses.pop(number, None)
        for sign, use in ((-1, old), (1, new)):
            if use:
                self._rate.add(_RATE, np.array([sign * use.bps]), use.window)
            if use and use.reserve:
                cells = table_cells(use.reserve.switches).ravel()
                self._tables.add(cells, sign * use.reserve.switch_space.ravel(), use.window)
        if new:
            self._uses[number] = new
        if use := new or old:
            name = use.intent.part_of or use.intent.name
            others = self._families.pop(name, set()) - {number}
            if family := others | {number} if new else others:
                self._families[name] = family
            for bps, window in self._shared.pop(name, ()):
                self._rate.add(_RATE, np.array([bps]), window)
            for bps, window in self._shared_in([self._uses[each] for each in sorted(family)]):
                self._rate.add(_RATE, np.array([-bps]), window)
                self._shared.setdefault(name, []).append((bps, window))

    def _shared_in(self, family: list[_Use]) -> Iterator[tuple[int, Window]]:
        job = next((each for each in family if not each.intent.part_of), None)
        parts = [each for each in family if job and each.intent.part_of and each.window.overlaps(job.window)]
        if not (job and parts):
            return
        wanted = [(each.window, self._counted_by_nic(each)) for each in parts]
        # A hose's two directions count once, so its NICs may send more than it paid for.
        budget, given = _asked_by_nic(self._fabric, job.intent), list[tuple[int, Window]]()
        for part, spent in zip(parts, spent_bps(budget, wanted), strict=True):
            left_bps = job.bps - sum(bps for bps, window in given if window.overlaps(part.window))
            bps = max(min(round(spent), left_bps), 0)
            given.append((bps, part.window))
            start_us = max(part.window.start_us, job.window.start_us)
            yield bps, Window(start_us, min(part.window.end_us, job.window.end_us))

    def _counted_by_nic(self, use: _Use) -> Floats:
        sent = _asked_by_nic(self._fabric, use.intent)
        return sent * (use.bps / max(float(sent.sum()), 1))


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
