"""What a tenant's quota allows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from controller.model.fabric import TableSpace
from controller.model.grant import Grant, Refusal, Request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.planner import Planner
from controller.planning.admission.preemption import Displacement
from controller.planning.admission.usage import TenantUsage, counted_bps
from intents.access import Quota
from intents.syntax.units import format_duration, format_rate

_MOST_STARTS = 20


class Allowance(NamedTuple):
    tenant: str
    quota: Quota
    usage: TenantUsage


def check_terms(allowance: Allowance, request: Request, is_new: bool) -> Refusal | None:
    quota, whose = allowance.quota, f"the tenant {allowance.tenant!r} may"
    start_us, end_us = request.window
    if quota.max_priority is not None and request.intent.priority > quota.max_priority:
        message = f"{whose} use priorities up to {quota.max_priority}, not {request.intent.priority}"
        return Refusal(reason="PRIORITY_QUOTA", message=message)
    if quota.max_duration_us is not None and end_us - start_us > quota.max_duration_us:
        asked = format_duration(end_us - start_us) if end_us < FOREVER_US else "until cancelled"
        message = f"{whose} book for at most {format_duration(quota.max_duration_us)}, not {asked}"
        return Refusal(reason="DURATION_QUOTA", message=message)
    if is_new and quota.max_intents is not None and allowance.usage.intents >= quota.max_intents:
        message = f"{whose} have {quota.max_intents:,} live intents, and has {allowance.usage.intents:,}"
        return Refusal(reason="INTENT_QUOTA", message=message)
    return None


def check_use(
    allowance: Allowance,
    planner: Planner,
    request: Request,
    outcome: Grant | Refusal,
    displaced: Sequence[Displacement],
    now_us: int,
) -> Refusal | None:
    """A refusal to give in place of `outcome`, whose offers suit both the quota on rate and the fabric."""
    start_us, end_us = outcome.window if isinstance(outcome, Grant) else request.window
    window = Window(max(start_us, now_us), end_us)
    cuts = {each.number: each.end_us for each in displaced if not each.regrant}
    with allowance.usage.cut({**cuts, request.number: None}):
        return _check_rate(allowance, planner, request, outcome, window, now_us) or (
            _check_tables(allowance, planner, outcome, window) if isinstance(outcome, Grant) else None
        )


def has_room(allowance: Allowance, planner: Planner, request: Request, reserve: Grant, now_us: int) -> bool:
    """As `check_use`, for a new intent that displaces nobody. It looks for no offer."""
    window = Window(max(reserve.window.start_us, now_us), reserve.window.end_us)
    if (most_bps := allowance.quota.max_bandwidth_bps) is not None:
        rate_bps = rate_of(planner, request)
        if allowance.usage.peak_beside_bps(request, rate_bps, window) + rate_bps > most_bps:
            return False
    return _check_tables(allowance, planner, reserve, window) is None


def is_within(allowance: Allowance, grant: Grant, now_us: int) -> bool:
    """Whether a tenant is inside its quota wherever this grant, which is booked, adds to its use."""
    _, quota, usage = allowance
    window, reserve = Window(max(grant.window.start_us, now_us), grant.window.end_us), grant.reserve or grant
    if window.start_us >= window.end_us:
        return True
    entries = usage.peak_entries(reserve.switches, window)[reserve.switch_space > 0].max(initial=0)
    uses = (
        (usage.intents, quota.max_intents),
        (usage.peak_bps(window), quota.max_bandwidth_bps),
        (entries, quota.max_table_entries),
    )
    return all(most is None or used <= most for used, most in uses)


def rate_of(planner: Planner, request: Request) -> int:
    return counted_bps(planner.fabric, request.intent) if request.counted_bps is None else request.counted_bps


def _check_tables(allowance: Allowance, planner: Planner, grant: Grant, window: Window) -> Refusal | None:
    if (most := allowance.quota.max_table_entries) is None:
        return None
    used = allowance.usage.peak_entries(grant.switches, window)
    over = np.argwhere((used + grant.switch_space > most) & (grant.switch_space > 0))
    if not len(over):
        return None
    row, table = over[0]
    switch, noun = planner.fabric.names[grant.switches[row]], TableSpace._fields[table]
    return Refusal(
        reason="TABLE_QUOTA",
        message=f"the tenant {allowance.tenant!r} may hold {most:,} {noun} on a switch; it has "
        f"{used[row, table]:,} on {switch} then, and this needs {grant.switch_space[row, table]:,}",
        bottleneck=f"{switch} {noun}",
    )


def _check_rate(
    allowance: Allowance,
    planner: Planner,
    request: Request,
    outcome: Grant | Refusal,
    window: Window,
    now_us: int,
) -> Refusal | None:
    if (most_bps := allowance.quota.max_bandwidth_bps) is None:
        return None
    rate_bps = rate_of(planner, request)
    used_bps = allowance.usage.peak_beside_bps(request, rate_bps, window)

    def earliest(from_us: int) -> int | None:
        if request.intent.every_us or request.intent.part_of:
            # Its end stays where it is, so only a start inside a window that suits the quota can be offered.
            is_inside = used_bps + rate_bps <= most_bps and request.intent.every_us
            return from_us if is_inside else None
        return _earliest(planner, request, allowance.usage, most_bps - rate_bps, from_us, now_us)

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


def _earliest(
    planner: Planner, request: Request, usage: TenantUsage, room_bps: int, start_us: int, now_us: int
) -> int | None:
    """The first start from `start_us` at which the others hold at most `room_bps`, and it is admitted."""
    # An amendment cannot move a start.
    if room_bps < 0 or request.number in planner.reservations.bookings:
        return None
    asked, full = request.window, usage.periods_above(room_bps, start_us)

    def window_at(at_us: int) -> Window:
        return Window(
            at_us, FOREVER_US if asked.end_us == FOREVER_US else at_us + asked.end_us - asked.start_us
        )

    for _ in range(_MOST_STARTS):
        for period in full:
            if period.overlaps(window_at(start_us)):
                start_us = period.end_us
        if start_us >= FOREVER_US:
            return None
        moved = replace(
            request, intent=replace(request.intent, start_us=start_us), window=window_at(start_us)
        )
        outcome = planner.decide(moved, now_us)
        if isinstance(outcome, Grant):
            return start_us
        if outcome.earliest_start_us is None:
            return None
        start_us = outcome.earliest_start_us
    return None
