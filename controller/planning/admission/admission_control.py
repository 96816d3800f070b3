"""The admission policy: every check, in order. The controller, its previews and `weft plan` all call `admit`.

1. The hosts are the tenant's to use, the switches can enforce what is asked, the calendar reaches that far,
   and the quota allows its terms.
2. The planner looks for room.
3. If there is none, pinned paths are rearranged, since nobody is displaced if a move will do.
4. If there is still none, an intent with `preempt` displaces lower priorities.
5. The quota allows its rate and table space. This comes last, so that what preemption frees counts as free.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal, Request
from controller.model.parts import share_room
from controller.model.ranks import nics_of_host
from controller.model.time import FOREVER_US
from controller.planning.admission import quota
from controller.planning.admission.ownership import check_hosts
from controller.planning.admission.planner import Planner
from controller.planning.admission.preemption import Displacement, Holder, preempt
from controller.planning.admission.rearranging import rearrange
from controller.planning.admission.steering import beyond_steering
from controller.planning.admission.stencils.placing import stencilled
from controller.planning.admission.stencils.sketch import sketched
from controller.planning.admission.stencils.vicinity import MOST_NICS
from intents.model import Assurance, Balancing, Intent
from intents.syntax.units import format_time
from intents.validation import groups_of


class AdmissionPlan(NamedTuple):
    """Carry it out in this order: the moves, the displacements, the grant."""

    grant: Grant
    # New grants, at the same rates, for bookings that change paths.
    moved: Sequence[Grant] = ()
    displaced: Sequence[Displacement] = ()


def admit(
    planner: Planner,
    request: Request,
    now_us: int,
    *,
    holders: Callable[[], Mapping[int, Holder]] | None,
    allowance: quota.Allowance | None = None,
    horizon_us: int = FOREVER_US,
) -> AdmissionPlan | Refusal:
    """Changes nothing. Raises InputError for unknown hosts.

    `holders` gives, by number, the running bookings that the asker may disturb. The controller gives none
    when it replans an intent: nobody moves, refusals make no offer, and terms once admitted stand.
    """
    # So that a tenant can shrink towards a quota that was lowered.
    shrinks = _asks_no_more(planner, request, allowance)
    allowance = None if shrinks else allowance
    is_new = request.number not in planner.reservations.bookings
    if refusal := (
        _check_fabric(planner, request)
        or (None if shrinks else _check_horizon(request, now_us + horizon_us))
        or (quota.check_terms(allowance, request, is_new) if allowance and holders else None)
    ):
        return refusal
    found = planner.decide(request, now_us, offers=holders is not None)
    plan = AdmissionPlan(found) if isinstance(found, Grant) else found
    if isinstance(plan, Refusal) and holders:
        plan = _make_room(planner, request, plan, now_us, cache(holders))
    if allowance is None:
        return plan
    outcome, displaced = (plan, ()) if isinstance(plan, Refusal) else (plan.grant, plan.displaced)
    return quota.check_use(allowance, planner, request, outcome, displaced, now_us) or plan


def is_small(fabric: Fabric, intent: Intent) -> bool:
    """Whether `admit_at_once` is worth asking. It takes microseconds, and the intent need not be valid."""
    small = sketched(fabric, intent)
    return small is not None and sum(len(nics_of_host(fabric, host)) for host in small.hosts) <= MOST_NICS


def admit_at_once(
    planner: Planner,
    request: Request,
    now_us: int,
    *,
    allowance: quota.Allowance | None = None,
    horizon_us: int = FOREVER_US,
) -> Grant | None:
    """For a new intent that is small and fits with ease: its grant, widened and ready to book.

    It changes nothing, and its work is bounded. None is no refusal: only `admit` can then tell. It raises
    NewShape if the planner's library has yet to be given the stencil for such an intent.
    """
    if (
        request.number in planner.reservations.bookings
        or (grant := stencilled(planner, request, now_us)) is None
        or _check_fabric(planner, request)
        or _check_horizon(request, now_us + horizon_us)
    ):
        return None
    if allowance and (
        quota.check_terms(allowance, request, True)
        or not quota.has_room(allowance, planner, request, grant.reserve or grant, now_us)
    ):
        return None
    return grant


def _check_fabric(planner: Planner, request: Request) -> Refusal | None:
    return (
        check_hosts(planner.fabric, request)
        or beyond_steering(planner.fabric, request.intent)
        or _check_switches(planner, request)
    )


def _asks_no_more(planner: Planner, request: Request, allowance: quota.Allowance | None) -> bool:
    booked = planner.reservations.bookings.get(request.number)
    if booked is None or request.window.end_us > booked.request.window.end_us:
        return False
    # The same words may have come to mean more hosts.
    if allowance and quota.rate_of(planner, request) > allowance.usage.bps_of(request.number):
        return False
    new, old = request.intent, booked.request.intent
    return new.groups == old.groups and all(
        now.bandwidth_bps <= then.bandwidth_bps and list(groups_of(now)) == list(groups_of(then))
        for now, then in zip(new.demands, old.demands, strict=True)
    )


def _check_switches(planner: Planner, request: Request) -> Refusal | None:
    """Any switch may be on a path, after a repair if not before."""
    intent = request.intent
    balancing = Balancing.PACKET if intent.assurance is Assurance.SPRAYED else intent.balancing
    for capabilities, name in planner.switch_kinds.items():
        if balancing not in capabilities.balancing:
            message = f"{name} cannot balance by {balancing}"
        elif intent.sample_every and not capabilities.in_band_telemetry:
            message = f"{name} has no in-band telemetry; leave out `sample_every`"
        else:
            continue
        return Refusal(reason="UNENFORCEABLE", message=message, bottleneck=name)
    return None


def _check_horizon(request: Request, last_us: int) -> Refusal | None:
    start_us, end_us = request.window
    if (end_us if end_us < FOREVER_US else start_us) <= last_us:
        return None
    message = f"the calendar reaches only to {format_time(last_us - last_us % 10**6)}"
    return Refusal(reason="BEYOND_HORIZON", message=message)


def _make_room(
    planner: Planner,
    request: Request,
    refusal: Refusal,
    now_us: int,
    holders: Callable[[], Mapping[int, Holder]],
) -> AdmissionPlan | Refusal:
    rearranged = rearrange(planner.reservations, request, refusal, now_us, lambda number: number in holders())
    if not isinstance(rearranged, Refusal):
        return AdmissionPlan(rearranged.grant, moved=[each.grant for each in rearranged.moved])
    if not request.intent.preempt:
        return rearranged
    is_new = request.number not in planner.reservations.bookings
    may_wait = is_new and request.intent.start_us is None and not request.intent.part_of
    others = [each for each in holders().values() if not share_room(request, each.request)]
    found = preempt(planner.fabric, planner, request, others, now_us, may_wait)
    if found is None or isinstance(found, Refusal):
        return found or rearranged
    return AdmissionPlan(found.grant, displaced=found.victims)
