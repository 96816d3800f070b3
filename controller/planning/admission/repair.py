"""Finds the bookings that an outage hurts, and plans them again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from enum import Enum, auto
from functools import partial
from itertools import product, takewhile
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant, Request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.circuits import attempt_with_circuits
from controller.planning.admission.offers import best_rate
from controller.planning.admission.owed_room import Guests, is_clear, standing
from controller.planning.admission.reservations import Reservation, Reservations, nics_of
from controller.planning.admission.shifting import shifted
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.arrays import NO_INTS, distinct
from controller.planning.calendar.links import peaks_for
from controller.planning.calendar.table_entries import TABLES
from controller.planning.routing import labels
from intents.errors import InputError


class Effort(Enum):
    FULL = auto()
    # Backups are the dearest part to plan.
    UNPROTECTED = auto()
    # It is not routed, so it gets nothing, or else a grant that it is owed.
    NONE = auto()


class _Outcome(NamedTuple):
    grants: dict[int, Grant]
    is_anyone_short: bool

    def got(self, old: Grant) -> Grant:
        return self.grants.get(old.number, old)


def in_full(_: int) -> Effort:
    return Effort.FULL


def affected(
    reservations: Reservations, now_us: int, among: Sequence[Grant] | None = None
) -> dict[int, frozenset[int]]:
    """With the cables that each lacks, which are none for a grant that only rests on outdated routes."""
    stale = dict.fromkeys(outdated(reservations, now_us, among), frozenset[int]())
    return stale | _short_of_cables(reservations, now_us, among)


def outdated(reservations: Reservations, now_us: int, among: Sequence[Grant] | None = None) -> list[int]:
    return [
        grant.number
        for grant in (reservations.routes.suspects.values() if among is None else among)
        if grant.window.end_us > now_us and reservations.is_outdated(grant, now_us)
    ]


def _short_of_cables(
    reservations: Reservations, now_us: int, among: Sequence[Grant] | None
) -> dict[int, frozenset[int]]:
    capacity, future = reservations.graph.capacity, Window(now_us, FOREVER_US)
    calendar, suspect = reservations.link_calendar.used, capacity == 0
    out = _cables_by_window(reservations, now_us)
    suspect.reshape(-1, 2)[list(set[int]().union(*out.values()))] = True
    if among is None:
        suspect[calendar.above(np.where(suspect, np.iinfo(np.int64).max, capacity), future)] = True
    else:
        links, peaks = np.concatenate([NO_INTS, *map(_relied_on, among)]), calendar.during(future)
        links = distinct(links[(peaks.at_most(links) > capacity[links]) & ~suspect[links]])
        suspect[links] = peaks.of(links) > capacity[links]
    if not suspect.any():
        return {}
    found = {}
    for grant in (
        reservations.during(future) if among is None else (g for g in among if g.window.overlaps(future))
    ):
        used = _relied_on(grant)
        used = used[suspect[used]]
        if not len(used):
            continue
        request, cables = reservations.bookings[grant.number].request, frozenset((used >> 1).tolist())
        # Where an outage explains it all, the calendar need not be read.
        if request.intent.every_us or not any(
            cables <= each and window.overlaps(grant.window) for window, each in out.items()
        ):
            peaks = peaks_for(
                request, Window(max(grant.window.start_us, now_us), grant.window.end_us), calendar
            )
            cables = frozenset(
                (used[(peaks.of(used) > capacity[used]) | (capacity[used] == 0)] >> 1).tolist()
            )
        if cables:
            found[grant.number] = cables
    return found


def _cables_by_window(reservations: Reservations, now_us: int) -> dict[Window, set[int]]:
    """The outages that are not over."""
    out: dict[Window, set[int]] = {}
    for outage in reservations.outages:
        if outage.window.end_us > max(now_us, outage.window.start_us):
            out.setdefault(outage.window, set()).update(outage.cables)
    return out


def _relied_on(grant: Grant) -> Ints:
    if not grant.circuits:
        return grant.links
    # Nothing is booked on the way out of an optical switch, so there only an outage shows.
    return np.append(grant.links, 2 * np.array(grant.circuits, dtype=np.int64).reshape(-1) + 1)


def replan(
    reservations: Reservations,
    numbers: Iterable[int],
    now_us: int,
    effort: Callable[[int], Effort] = in_full,
    yielding: Collection[int] = (),
) -> dict[int, Grant]:
    """By priority and then age, each gets the most that is left, which may be nothing.

    Those that are hit or `yielding` give up their room first. Another is moved only if it gains by that, or
    to give back what is owed. If anybody is short, each new grant notes what it is owed.
    Those that only need to be `shifted` off a lost spine are not routed.
    """
    chosen = [reservations.bookings[number] for number in set(numbers) if number in reservations.bookings]
    chosen.sort(key=rank)
    hit = affected(reservations, now_us, [booking.grant for booking in chosen])
    owed = {grant.number: grant for _, grant in chosen} | reservations.owed
    was_owing = bool(reservations.owed)
    movable = {n: hit[n] for _, old in chosen if (n := old.number) in hit and effort(n) is not Effort.NONE}
    grants = shifted(reservations, movable, now_us)
    is_anyone_short = False
    if len(grants) < len(chosen):
        plan = partial(_in_turn, reservations, hit.keys() | set(yielding), owed, now_us, effort)
        grants, is_anyone_short = _round_shifts(plan, chosen, grants)
    if not (is_anyone_short or was_owing):
        return grants
    return {number: replace(grant, owed=replace(owed[number], owed=None)) for number, grant in grants.items()}


def _round_shifts(
    plan: Callable[[Sequence[Reservation], Mapping[int, Grant]], _Outcome],
    chosen: Sequence[Reservation],
    shifts: Mapping[int, Grant],
) -> _Outcome:
    """A shift takes its room out of turn. That stands unless an earlier one would gain without it."""
    outcome = plan(chosen, shifts)
    served = takewhile(lambda each: _has_all(each.request, outcome.got(each.grant)), chosen)
    in_turn = {old.number: shifts[old.number] for _, old in served if old.number in shifts}
    if not (later := shifts.keys() - in_turn.keys()):
        return outcome
    others = [each for each in chosen if each.grant.number not in later]
    alone = plan(others, in_turn)
    if all(standing(alone.got(old)) <= standing(outcome.got(old)) for _, old in others):
        return outcome
    return plan(chosen, in_turn)


def _in_turn(
    reservations: Reservations,
    hit: Collection[int],
    owed: Mapping[int, Grant],
    now_us: int,
    effort: Callable[[int], Effort],
    chosen: Sequence[Reservation],
    shifts: Mapping[int, Grant],
) -> _Outcome:
    """Plans those that have not been shifted."""
    grants = {}

    def worth(request: Request, grant: Grant) -> tuple[bool, int, bool]:
        return not hides_a_lost_nic(reservations, request, grant, now_us), *standing(grant)

    with reservations.as_used(repairing=True), ExitStack() as undo:
        undo.enter_context(reservations.without(sorted(hit), now_us))
        for request, old in chosen:
            if old.number in shifts:
                grants[old.number] = shifts[old.number]
                undo.enter_context(reservations.supposing(Reservation(request, shifts[old.number])))
        planned = [each for each in chosen if each.grant.number not in shifts]
        for request, old in planned:
            with ExitStack() as aside:
                aside.enter_context(reservations.replanning(old.number, now_us))
                new = _most_for(reservations, request, old, now_us, effort(old.number))
                new = replace(new, version=old.version + 1)
                if old.number in hit or worth(request, new) > worth(request, old):
                    grants[old.number] = new
                    undo.enter_context(aside.pop_all())
                    undo.enter_context(reservations.supposing(Reservation(request, new)))
        short = [n for _, old in planned if _lacks(grants.get(n := old.number, old), owed[n])]
        guests = Guests(reservations, {n: owed[n] for n in owed if n in reservations.bookings}, now_us)
        for number in short:
            if number not in guests.seen and is_clear(reservations, owed[number], now_us):
                grants |= _sent_back(reservations, guests.around(number), owed, now_us, effort, undo)
    in_order = {n: grants[n] for _, old in chosen if (n := old.number) in grants}
    return _Outcome(in_order | grants, bool(short))


def _has_all(request: Request, grant: Grant) -> bool:
    return grant.held_bps == grant.requested_bps and (bool(grant.protection) or not request.intent.protect)


def emptied(grant: Grant) -> Grant:
    """It holds nothing, and is owed nothing."""
    return replace(_nothing(grant, grant.requested_bps), reserve=None)


def rank(booking: Reservation) -> tuple[int, int]:
    return -booking.request.intent.priority, booking.grant.number


def _lacks(grant: Grant, owed: Grant) -> bool:
    least = min(owed.held_bps[0], grant.requested_bps[0]), owed.protection is not None
    return standing(grant) < least or len(nics_of(grant)) < len(nics_of(owed))


def _sent_back(
    reservations: Reservations,
    numbers: list[int],
    owed: Mapping[int, Grant],
    now_us: int,
    effort: Callable[[int], Effort],
    undo: ExitStack,
) -> dict[int, Grant]:
    """Each takes the grant that it is owed, or else the most that is left. None may lose by that."""
    members = sorted((reservations.bookings[number] for number in numbers), key=rank)
    grants: dict[int, Grant] = {}
    with ExitStack() as stack:
        stack.enter_context(reservations.without(numbers, now_us))
        for afresh, (request, old) in product((False, True), members):
            if old.number in grants:
                continue
            with reservations.replanning(old.number, now_us):
                back = replace(owed[old.number], window=old.window, owed=None)
                new = _most_for(reservations, request, old, now_us, effort(old.number)) if afresh else back
                if not (afresh or _still_serves(reservations, request, back, now_us)):
                    continue
            if _lacks(new, old) and _lacks(new, back):
                return {}
            grants[old.number] = replace(new, version=old.version + 1)
            stack.enter_context(reservations.supposing(Reservation(request, grants[old.number])))
        if not any(_lacks(old, grants[old.number]) for _, old in members):
            return {}
        undo.enter_context(stack.pop_all())
    return grants


def _still_serves(reservations: Reservations, request: Request, grant: Grant, now_us: int) -> bool:
    """Whether an earlier grant fits, and is for what the intent asks now. Circuits are chosen afresh."""
    if grant.circuits or grant.requested_bps != tuple(each.bandwidth_bps for each in request.intent.demands):
        return False
    try:
        trial = AdmissionTrial.of(reservations, request, now_us)
    except InputError:
        return False
    same_nics = np.array_equal(_nics(trial), nics_of(grant))
    return same_nics and not any(trial.rivals(trial.window)) and trial.has_room_for(grant)


def _most_for(reservations: Reservations, request: Request, old: Grant, now_us: int, effort: Effort) -> Grant:
    """It gives up protection before any of its rate."""
    asked_bps = tuple(demand.bandwidth_bps for demand in request.intent.demands)
    if effort is Effort.NONE:
        return _nothing(old, asked_bps)
    try:
        whole = trial = AdmissionTrial.of(reservations, request, now_us, old)
    except InputError:
        return _nothing(old, asked_bps)
    if len(lost := _cut_off(whole)):
        trial = AdmissionTrial.of(reservations, request, now_us, old, lost)
    if (whole.pieces and not trial.pieces) or any(trial.rivals(trial.window)):
        return _nothing(old, asked_bps)

    protect = request.intent.protect and effort is Effort.FULL
    grant = attempt_with_circuits(replace(trial, skip_offers=True)).grant if protect else None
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
    out = trial.reservations.cables_out(trial.window, trial.request)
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
        trees=None,
        owed=None,
    )
