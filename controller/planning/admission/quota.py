"""What a tenant's quota allows.

An intent counts at the rate that it asked for, since one that holds less may grow back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal, Request
from controller.model.time import FOREVER_US, Window
from controller.model.traffic import Budget, OneWayHose, expand
from controller.planning.admission.planner import Planner
from controller.planning.admission.preemption import Displacement
from intents.access import Quota
from intents.model import Intent
from intents.syntax.units import format_duration, format_rate

_MOST_STARTS = 20


class QuotaUse(NamedTuple):
    number: int
    window: Window
    bps: int


class Allowance(NamedTuple):
    tenant: str
    quota: Quota
    # The tenant's live intents. It is called only under a quota on rate.
    uses: Callable[[], Iterable[QuotaUse]]


def check_terms(allowance: Allowance, request: Request) -> Refusal | None:
    quota, whose = allowance.quota, f"the tenant {allowance.tenant!r} may"
    start_us, end_us = request.window
    if quota.max_priority is not None and request.intent.priority > quota.max_priority:
        message = f"{whose} use priorities up to {quota.max_priority}, not {request.intent.priority}"
        return Refusal(reason="PRIORITY_QUOTA", message=message)
    if quota.max_duration_us is not None and end_us - start_us > quota.max_duration_us:
        asked = format_duration(end_us - start_us) if end_us < FOREVER_US else "until cancelled"
        message = f"{whose} book for at most {format_duration(quota.max_duration_us)}, not {asked}"
        return Refusal(reason="DURATION_QUOTA", message=message)
    return None


def check_rate(
    allowance: Allowance,
    planner: Planner,
    request: Request,
    outcome: Grant | Refusal,
    displaced: Sequence[Displacement],
    now_us: int,
) -> Refusal | None:
    """A refusal to give in place of `outcome`, whose offers suit both the quota and the fabric."""
    if (most_bps := allowance.quota.max_bandwidth_bps) is None:
        return None
    cuts = {each.number: each.end_us for each in displaced if not each.regrant}
    others = [
        use._replace(window=use.window._replace(end_us=end_us))
        for use in allowance.uses()
        if use.number != request.number and (end_us := cuts.get(use.number, use.window.end_us))
    ]
    start_us, end_us = outcome.window if isinstance(outcome, Grant) else request.window
    window, rate_bps = Window(max(start_us, now_us), end_us), counted_bps(planner.fabric, request.intent)
    used_bps = _peak(others, window)

    def earliest(from_us: int) -> int | None:
        return _earliest(planner, request, others, most_bps - rate_bps, from_us, now_us)

    if used_bps + rate_bps <= most_bps:
        if isinstance(outcome, Grant) or outcome.earliest_start_us is None:
            return None
        return replace(outcome, earliest_start_us=earliest(outcome.earliest_start_us))

    offer_bps = request.intent.demands[0].bandwidth_bps * max(most_bps - used_bps, 0) // max(rate_bps, 1)
    if isinstance(outcome, Refusal):
        offer_bps = min(offer_bps, outcome.max_bandwidth_bps)
    elif offer_bps < (request.intent.min_bandwidth_bps or 0):
        offer_bps = 0
    return Refusal(
        reason="RATE_QUOTA",
        message=f"the tenant {allowance.tenant!r} may hold {format_rate(most_bps)} at a time; it has "
        f"{format_rate(used_bps)} booked then, and this counts as {format_rate(rate_bps)}",
        max_bandwidth_bps=offer_bps,
        earliest_start_us=earliest(window.start_us),
    )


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


def _peak(uses: Iterable[QuotaUse], window: Window) -> int:
    steps = sorted(
        step
        for _, used, bps in uses
        if used.overlaps(window)
        for step in ((used.start_us, bps), (used.end_us, -bps))
    )
    return max(accumulate(bps for _, bps in steps), default=0)


def _earliest(
    planner: Planner, request: Request, others: list[QuotaUse], room_bps: int, start_us: int, now_us: int
) -> int | None:
    """The first start from `start_us` at which the others hold at most `room_bps`, and it is admitted."""
    # An amendment cannot move a start.
    if room_bps < 0 or request.number in planner.reservations.bookings:
        return None
    asked, ends = request.window, sorted({use.window.end_us for use in others} - {FOREVER_US})

    def window_at(at_us: int) -> Window:
        return Window(
            at_us, FOREVER_US if asked.end_us == FOREVER_US else at_us + asked.end_us - asked.start_us
        )

    for _ in range(_MOST_STARTS):
        starts = (start_us, *(end_us for end_us in ends if end_us > start_us))
        fit = next((each for each in starts if _peak(others, window_at(each)) <= room_bps), None)
        if fit is None:
            return None
        moved = replace(request, intent=replace(request.intent, start_us=fit), window=window_at(fit))
        outcome = planner.decide(moved, now_us)
        if isinstance(outcome, Grant):
            return fit
        if outcome.earliest_start_us is None:
            return None
        start_us = outcome.earliest_start_us
    return None
