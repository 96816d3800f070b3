"""Counter-offers. Each is tried as the request that it would become, so one that is taken up is admitted."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant
from controller.model.parts import window_in
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.circuits import attempt_with_circuits, circuit_starts
from controller.planning.admission.trial import AdmissionTrial, Attempt
from controller.planning.arrays import NO_INTS, distinct
from controller.planning.calendar.table_entries import table_cells
from controller.planning.routing.router import Pinning, Router, whole_bps
from intents.model import Steering
from intents.rates import rescale

_MOST_RETREATS = 12
_BISECTIONS = 8
# Links looked at while trying later starts one by one. After that the rest are bisected.
_START_EFFORT = 40_000
_MOST_STARTS = 200
_MOST_TURNS = 16
_MOST_CUTS = 16


def best_rate(trial: AdmissionTrial, attempt: Attempt) -> Grant | None:
    """The grant for the same request at the highest rate that was found to fit."""
    asked_bps = trial.request.intent.demands[0].bandwidth_bps
    bps, ceiling_bps, grant = _rounded(asked_bps * attempt.scale), asked_bps * min(attempt.bound, 1), None
    for retreat in range(_MOST_RETREATS):
        if not 0 < bps < asked_bps:
            return None
        attempt = attempt_with_circuits(_at_rate(trial, bps))
        if grant := attempt.grant:
            break
        ceiling_bps = bps
        bps = _rounded(bps * min(attempt.scale or 1, 1 - 2.0 ** (retreat - _MOST_RETREATS)))
    # Pinning is a search that aims at the rate asked for, so it can do better when that is lower.
    if grant and trial.pinning in (Pinning.PAIRS, Pinning.EVERYTHING):
        snug_bps = _most_on_its_paths(attempt, bps)
        for turn in range(_BISECTIONS):
            snug = bps < snug_bps < ceiling_bps
            between = _rounded(snug_bps if snug else (bps + ceiling_bps) / 2 if turn else ceiling_bps)
            if between <= bps * (1.005 if turn and not snug else 1):
                break
            attempt = attempt_with_circuits(replace(_at_rate(trial, between), skip_offers=True))
            if attempt.grant:
                bps, grant = between, attempt.grant
                snug_bps = _most_on_its_paths(attempt, bps)
            elif grant.pins and between * attempt.scale <= bps * 1.001:
                # A job's phases are dear to pin, and aiming higher has led to paths that are no better.
                break
            else:
                ceiling_bps = between
    return grant


def _most_on_its_paths(granted: Attempt, bps: int) -> int:
    """Which is the likeliest next limit."""
    assert granted.routing
    return _rounded(bps * granted.routing.scale)


def earliest_start(trial: AdmissionTrial, ideal: Grant | None) -> int | None:
    """When the request would fit at its full rate and length. `ideal` is its grant on an empty fabric."""
    if ideal is None:
        return None
    if trial.request.intent.every_us or trial.request.intent.part_of:
        return _later_turn(trial, ideal)
    window = trial.window
    length_us = window.end_us - window.start_us
    router = trial.router()
    taken = [grant.window for _, grant in trial.rivals(Window(window.start_us, FOREVER_US))]
    nic_links, nic_bps = router.nic_load
    limits = trial.reservations.graph.capacity[nic_links] - whole_bps(nic_bps)
    taken += trial.reservations.links.periods_above(nic_links, limits, window.start_us)

    taken += _pods_short(trial, router)
    links = distinct(np.concatenate((router.links, ideal.links)))

    def fits(start_us: int) -> bool:
        end_us = FOREVER_US if window.end_us == FOREVER_US else start_us + length_us
        request = replace(trial.request, window=Window(start_us, end_us))
        return attempt_with_circuits(replace(trial, request=request, skip_offers=True)).grant is not None

    ends = [period.end_us for period in taken]
    clear = _clear_of(distinct(np.array([window.start_us, *ends], np.int64)), length_us, taken)
    if not len(clear) or (first_us := int(clear[0])) == FOREVER_US:
        return None
    # Nothing earlier can fit, so if this does there is no need to look for other starts.
    if first_us > window.start_us and fits(first_us):
        return first_us
    tables = trial.reservations.tables
    filling = ideal.switches[tables.are_filling(ideal.switches, ideal.switch_space)]
    # The times at which a NIC comes to have room are among the ends.
    trunks = np.setdiff1d(links, nic_links, assume_unique=True)
    starts = distinct(
        np.concatenate(
            (
                trial.reservations.links.releases(trunks, first_us),
                tables.booked.releases(table_cells(filling).ravel(), first_us),
                np.array(ends + circuit_starts(trial), dtype=np.int64),
            )
        )
    )
    starts = _clear_of(starts[(starts > first_us) & (starts < FOREVER_US)], length_us, taken)
    candidates: list[int] = starts.tolist()
    one_by_one = min(_START_EFFORT // len(links) + 1, _MOST_STARTS)
    for start_us in candidates[:one_by_one]:
        if fits(start_us):
            return start_us
    # Bookings thin out with time, so bisection finds a start that fits right after one that does not.
    low, high = one_by_one, len(candidates)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if fits(candidates[middle]) else (middle + 1, high)
    return candidates[low] if low < len(candidates) else None


def _pods_short(trial: AdmissionTrial, router: Router) -> list[Window]:
    """When the ways out of or into one of its pods have too little free in all."""
    books, request = trial.reservations, trial.request
    fabric, capacity = books.graph.fabric, books.graph.capacity
    if fabric.steering is not Steering.LABEL or len(fabric.optical_switches):
        return []
    if books.link_calendar.parts_of(request.tenant, request.intent.name):
        return []
    # A little less is asked for, so that rounding rules no start out.
    cuts = [(links, bps * (1 - 1e-9) - len(links)) for links, bps in router.pod_cuts]
    cuts = [each for each in cuts if router.room.at_least(each[0]).sum() < each[1]]
    return books.links.periods_short(cuts[:_MOST_CUTS], capacity, trial.window.start_us) if cuts else []


def _later_turn(trial: AdmissionTrial, ideal: Grant) -> int | None:
    """For a part, which must end with its job, or for one that repeats, at another point in its cycle."""
    request, books, (now_us, end_us) = trial.request, trial.reservations, trial.window
    job = books.link_calendar.job_named(request.tenant, request.intent.part_of)
    bounds = job.window if job and request.intent.part_of else Window(0, FOREVER_US)
    last_us = min(now_us + request.intent.every_us, end_us) if request.intent.every_us else bounds.end_us
    starts = books.links.releases(distinct(np.concatenate((trial.router().links, ideal.links))), now_us)
    for start_us in starts[starts < last_us][:_MOST_TURNS].tolist():
        intent = replace(request.intent, start_us=start_us)
        window = window_in(bounds, intent, start_us)
        later = replace(trial, request=replace(request, intent=intent, window=window), skip_offers=True)
        if start_us < window.end_us and not any(later.rivals(window)) and attempt_with_circuits(later).grant:
            return int(start_us)
    return None


def _at_rate(trial: AdmissionTrial, bps: int) -> AdmissionTrial:
    request = replace(trial.request, intent=rescale(trial.request.intent, bps))
    return AdmissionTrial.of(trial.reservations, request, trial.now_us, trial.previous, trial.lost_nics)


def _rounded(bps: float) -> int:
    """Down to a whole kbit/s, or below 1 Mbit/s to a whole bit/s."""
    whole = int(bps * (1 + 1e-13))
    return whole - whole % 1000 if whole >= 10**6 else whole


def _clear_of(starts: Ints, length_us: int, periods: list[Window]) -> Ints:
    if not periods or not len(starts):
        return starts if not periods else NO_INTS
    begins, ends = np.array(sorted(periods), dtype=np.int64).T
    latest_end = np.maximum.accumulate(np.append(-FOREVER_US, ends))
    return np.asarray(starts[latest_end[begins.searchsorted(starts + length_us)] <= starts])
