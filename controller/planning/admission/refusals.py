"""Says why a request does not fit: the bottleneck, and the bookings that are in the way there."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from heapq import nsmallest
from itertools import islice

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import TableSpace
from controller.model.grant import Grant, Refusal
from controller.model.parts import share_room
from controller.planning.admission.circuits import lack_of_path, port_shortage
from controller.planning.admission.trial import AdmissionTrial, Attempt
from controller.planning.routing.pinning.pins import TOLERANCE_BPS
from controller.planning.routing.router import Pinning
from intents.model import Steering
from intents.syntax.units import format_rate

MOST_BLOCKERS = 20
# The fullest links, among which the blockers are looked for.
_LINKS_EXAMINED = 64

_RIVALRY = {
    "TRAFFIC_OVERLAP": (
        "another intent covers some of the same NIC pairs at the same time; "
        "amend that one, or tell their packets apart with `match`, such as by giving each its own `dscp`"
    ),
    "ISOLATED": "its hosts and another intent's would cross the edge of an isolated cluster at the same time",
}


def rivalry(rivals: list[tuple[str, Grant]]) -> Refusal:
    reason = rivals[0][0]
    blockers = sorted({grant.number for _, grant in rivals})
    return Refusal(reason=reason, message=_RIVALRY[reason], blockers=tuple(blockers[:MOST_BLOCKERS]))


def shortfall(trial: AdmissionTrial, attempt: Attempt, empty: AdmissionTrial, ideal: Attempt) -> Refusal:
    """`empty` is the same trial with nothing booked or out, and `ideal` is how that went."""
    if (obstacle := attempt.obstacle) and not (obstacle.reason == "UNPROTECTABLE" and ideal.routing):
        return _with_table_blockers(trial, obstacle) if obstacle.reason == "TABLE_SPACE" else obstacle
    if shortage := port_shortage(trial, ideal.grant):
        return shortage
    routing = attempt.routing or ideal.routing
    if routing is None:
        return ideal.obstacle or lack_of_path(empty)

    fabric = trial.reservations.graph.fabric
    room = trial.room(routing.room.graph.circuits)
    lacks = ~room.has(routing.links, routing.bps - TOLERANCE_BPS)
    rows = lacks if lacks.any() else ~lacks
    suspects, bps = routing.links[rows], routing.bps[rows]
    free = room.free(suspects)
    short = np.argsort(((free + TOLERANCE_BPS) / bps).round(9), kind="stable")[: None if lacks.any() else 1]
    link = int(suspects[short[0]])
    name = fabric.describe_link(link)
    if link >> 1 in trial.reservations.cables_out(trial.window, trial.request):
        message = f"{name} is out of service during this window"
    else:
        left, whole, need = map(
            format_rate, (free[short[0]], fabric.bookable_bps[link >> 1], bps[short[0]].round())
        )
        message = f"{name} has {left} free of {whole}, and this needs {need} there"
        message += ", counting its detours" * trial.request.intent.protect
        if trial.reservations.link_calendar.has_leftover(link, trial.window):
            message += "; a leaf that cannot be reprogrammed still enforces an earlier booking there"
    if len(short) > 1:
        message += f" ({len(short) - 1:,} more link{'s are' if len(short) > 2 else ' is'} short too)"
    is_trunk = fabric.tier[fabric.end_a[link >> 1]] > 0
    if fabric.single_path and fabric.route_steering is Steering.NONE and is_trunk:
        message += "; the subnet manager's tables choose the paths, as Weft does not route this subnet"
    elif fabric.steering is Steering.LABEL and trial.pinning is Pinning.PAIRS and attempt.bound >= 1:
        message += "; spread over several paths (`assurance: sprayed`) it might fit"

    # A link with nothing free is left out of a routing, but those who fill it are in the way all the same.
    examined = suspects[short[:_LINKS_EXAMINED]]
    if ideal.routing:
        links = ideal.routing.links
        full = links[~trial.room(ideal.routing.room.graph.circuits).has_any(links)]
        examined = np.concatenate((examined, full[:_LINKS_EXAMINED]))
    blockers = _largest_on(trial, examined)
    return Refusal(reason="INSUFFICIENT_BANDWIDTH", message=message, bottleneck=name, blockers=blockers)


def _largest_on(trial: AdmissionTrial, links: Ints) -> tuple[int, ...]:
    """The bookings that hold the most of these links."""
    books, window = trial.reservations, trial.window
    counted = np.zeros(len(books.graph.capacity), np.int64)
    np.add.at(counted, links, 1)
    held = {each.number: counted.take(each.links).dot(each.link_bps) for each in books.during(window)}
    for number in held.keys() & books.owed.keys():
        if (owed := books.owed[number]).window.overlaps(window):
            held[number] = max(held[number], counted.take(owed.links).dot(owed.link_bps))
    ranked = sorted((-bps, number) for number, bps in held.items() if bps)
    competing = (number for _, number in ranked if _competes(trial, books.bookings[number].grant))
    return tuple(islice(competing, MOST_BLOCKERS))


def _competes(trial: AdmissionTrial, grant: Grant) -> bool:
    mine, theirs = trial.request, trial.reservations.bookings[grant.number].request
    return not share_room(mine, theirs) and trial.reservations.coincides(mine, trial.window, grant)


def _with_table_blockers(trial: AdmissionTrial, refusal: Refusal) -> Refusal:
    books, (name, noun) = trial.reservations, refusal.bottleneck.rsplit(" ", 1)
    switch, table = books.graph.fabric.node_by_name[name], TableSpace._fields.index(noun)
    held = {
        each.number: books.tables.taken_by(each.number, switch, table) for each in books.during(trial.window)
    }
    return replace(refusal, blockers=_largest(held))


def _largest(held: Mapping[int, float]) -> tuple[int, ...]:
    ranked = nsmallest(MOST_BLOCKERS, ((-amount, number) for number, amount in held.items() if amount))
    return tuple(number for _, number in ranked)
