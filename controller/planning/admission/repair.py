"""Finds the bookings that an outage hurts, and plans them again."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant, Request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.circuits import attempt_with_circuits
from controller.planning.admission.offers import best_rate
from controller.planning.admission.reservations import TABLES, Reservation, Reservations
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.arrays import NO_INTS, distinct
from controller.planning.routing import labels
from intents.errors import InputError


def affected(
    reservations: Reservations, now_us: int, among: Sequence[Grant] | None = None
) -> dict[int, frozenset[int]]:
    capacity, future = reservations.graph.capacity, Window(now_us, FOREVER_US)
    suspect = capacity == 0
    if among is None:
        suspect[reservations.links.above(capacity, future)] = True
    else:
        links = distinct(np.concatenate([NO_INTS, *map(_relied_on, among)]))
        suspect[links] |= reservations.links.during(future).of(links) > capacity[links]
    if not suspect.any():
        return {}
    found = {}
    for grant in (
        reservations.during(future) if among is None else (g for g in among if g.window.overlaps(future))
    ):
        used = _relied_on(grant)
        used = used[suspect[used]]
        if len(used):
            peaks = reservations.links.during(Window(max(grant.window.start_us, now_us), grant.window.end_us))
            if len(hit := used[(peaks.of(used) > capacity[used]) | (capacity[used] == 0)]):
                found[grant.number] = frozenset((hit >> 1).tolist())
    return found


def _relied_on(grant: Grant) -> Ints:
    if not grant.circuits:
        return grant.links
    # Nothing is booked on the way out of an optical switch, so there only an outage shows.
    return np.append(grant.links, 2 * np.array(grant.circuits, dtype=np.int64).reshape(-1) + 1)


def replan(reservations: Reservations, numbers: Iterable[int], now_us: int) -> dict[int, Grant]:
    """By priority and then age, each gets the most that is left, which may be nothing.

    Those that are hit give up their room first. One that is not hit is moved only if it gains by that.
    """
    chosen = [reservations.bookings[number] for number in set(numbers) if number in reservations.bookings]
    chosen.sort(key=lambda booking: (-booking.request.intent.priority, booking.grant.number))
    hit = affected(reservations, now_us, [booking.grant for booking in chosen]).keys()
    grants = {}

    def worth(request: Request, grant: Grant) -> tuple[bool, int, bool]:
        whole = not hides_a_lost_nic(reservations, request, grant, now_us)
        return whole, grant.held_bps[0], grant.protection is not None

    with ExitStack() as undo:
        undo.enter_context(reservations.without(sorted(hit), now_us))
        for request, old in chosen:
            with ExitStack() as aside:
                aside.enter_context(reservations.without([old.number], now_us))
                new = _most_for(reservations, request, old, now_us)
                if old.number in hit or worth(request, new) > worth(request, old):
                    grants[old.number] = new
                    undo.enter_context(aside.pop_all())
                    undo.enter_context(reservations.supposing(Reservation(request, new)))
    return grants


def _most_for(reservations: Reservations, request: Request, old: Grant, now_us: int) -> Grant:
    """It gives up protection before any of its rate."""
    asked_bps = tuple(demand.bandwidth_bps for demand in request.intent.demands)
    try:
        whole = trial = AdmissionTrial.of(reservations, request, now_us, old)
    except InputError:
        return _nothing(old, asked_bps)
    if len(lost := _cut_off(whole)):
        trial = AdmissionTrial.of(reservations, request, now_us, old, lost)
    if (whole.pieces and not trial.pieces) or any(trial.rivals(trial.window)):
        return _nothing(old, asked_bps)

    grant = attempt_with_circuits(replace(trial, skip_offers=True)).grant if request.intent.protect else None
    if grant is None:
        trial = replace(trial, request=replace(request, intent=replace(request.intent, protect=False)))
        attempt = attempt_with_circuits(trial)
        grant = attempt.grant or best_rate(trial, attempt)
    if grant is None:
        return _nothing(old, asked_bps)
    left = _sent_bps(trial) / _sent_bps(whole) if len(lost) else 1
    held_bps = grant.held_bps if left >= 1 else tuple(int(bps * left) for bps in grant.held_bps)
    return replace(grant, requested_bps=asked_bps, held_bps=held_bps)


def hides_a_lost_nic(reservations: Reservations, request: Request, grant: Grant, now_us: int) -> bool:
    """Whether an elastic grant leaves out a NIC. Its rate does not show that, as the rest may grow."""
    if request.intent.min_bandwidth_bps is None:
        return False
    try:
        nics = _nics(AdmissionTrial.of(reservations, request, now_us, grant))
    except InputError:
        return True
    return not np.isin(reservations.graph.fabric.nic_cable[nics], grant.links >> 1).all()


def _nics(trial: AdmissionTrial) -> Ints:
    return distinct(
        np.concatenate([NO_INTS, *(e.nic for p in trial.pieces for e in (p.senders, p.receivers))])
    )


def _sent_bps(trial: AdmissionTrial) -> float:
    return sum(float(piece.senders.bps.sum()) for piece in trial.pieces)


def _cut_off(trial: AdmissionTrial) -> Ints:
    """The NICs whose own cable is out, or every other cable of whose leaf is."""
    fabric = trial.reservations.graph.fabric
    nics = _nics(trial)
    out = trial.reservations.cables_out(trial.window)
    lost = np.isin(fabric.nic_cable[nics], out)
    leaves = distinct(fabric.nic_leaf[nics])
    if len(leaves) > 1:
        for leaf in np.intersect1d(leaves, np.append(fabric.end_a[out], fabric.end_b[out])).tolist():
            links = fabric.links_from(leaf)
            if np.isin(links[fabric.tier[fabric.link_target[links]] != 0] >> 1, out).all():
                lost |= fabric.nic_leaf[nics] == leaf
    return nics[lost]


def _nothing(old: Grant, asked_bps: tuple[int, ...]) -> Grant:
    return replace(
        old,
        requested_bps=asked_bps,
        held_bps=(0,) * len(asked_bps),
        lanes=(),
        routes=labels.joined([]),
        links=NO_INTS,
        link_bps=NO_INTS,
        switches=NO_INTS,
        switch_space=NO_INTS.reshape(0, TABLES),
        circuits=(),
        protection=None,
        pins=None,
    )
