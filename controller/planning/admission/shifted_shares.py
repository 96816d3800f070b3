"""Widens a reserve that has been shifted off a spine as it was widened before, without routing it.

An even split, rounded up to whole shares, carries any pairing however many planes it has. So a hose that was
booked in that way on all of them needs only to be rounded up again on those that are left.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.grant import Grant, Lane
from controller.model.traffic import has_any_algorithm, has_shared_budget
from controller.planning.admission.reservations import Reservation
from controller.planning.routing.graph import Graph, ResidualCapacity
from controller.planning.routing.labels import even_label
from controller.planning.routing.pieces import Ends, Piece, Shape
from controller.planning.routing.whole_shares import colours_evenly, whole_shares
from intents.model import Assurance

# Loads are rounded to a whole bit/s, so their ratios differ a little.
_ALIKE = 1e-6


def in_whole_shares(room: ResidualCapacity, previous: Grant, booking: Reservation) -> Grant | None:
    """None unless the booking's grant is the reserve of `previous`, shifted. It may not fit."""
    graph, (request, reserve) = room.graph, booking
    if has_any_algorithm(request.intent) or has_shared_budget(request.intent):
        return None
    if not (previous.reserve and _was_even_hose(graph, previous, previous.reserve)):
        return None
    tier = graph.fabric.tier
    is_trunk = (tier[graph.source[reserve.links]] > 0) & (tier[graph.target[reserve.links]] > 0)
    if not _is_shifted(graph, previous.reserve, reserve, is_trunk):
        return None
    pieces = list(map(_piece, reserve.lanes))
    share, *others = {piece.share_bps for piece in pieces}
    if others or not (all(colours_evenly(graph, each) for each in pieces) and _keep_apart(graph, reserve)):
        return None
    bps = whole_shares(reserve.link_bps[is_trunk].astype(float), share)
    # With one share on each link it could do with fewer planes, which are for the router to choose.
    if bps.max() <= share:
        return None
    if room.has(reserve.links[is_trunk], 2 * (bps + share)).all():
        bps += share
    link_bps = reserve.link_bps.copy()
    link_bps[is_trunk] = np.maximum(bps, link_bps[is_trunk])
    return replace(
        reserve,
        assurance=Assurance.ADAPTIVE,
        flows_per_nic=1,
        link_bps=link_bps,
        pins=previous.pins,
        reserve=reserve,
        roomy=True,
        owed=None,
    )


def _was_even_hose(graph: Graph, wide: Grant, reserve: Grant) -> bool:
    return (
        wide.assurance is Assurance.ADAPTIVE
        and wide.pins is not None
        and not len(wide.pins.label)
        and bool((reserve.routes.label == even_label(graph)).all())
    )


def _is_shifted(graph: Graph, old: Grant, new: Grant, is_trunk: Bools) -> bool:
    """Whether the same traffic has left some switches, and puts the same multiple on every other trunk."""
    if not (old.assurance is new.assurance is Assurance.STATISTICAL and len(new.links) < len(old.links)):
        return False
    if new.pins or list(map(_ends, old.lanes)) != list(map(_ends, new.lanes)):
        return False
    is_left = np.zeros(len(graph.fabric.names), np.bool_)
    is_left[old.switches], is_left[new.switches] = True, False
    stays = ~(is_left[graph.source[old.links]] | is_left[graph.target[old.links]])
    if not np.array_equal(old.links[stays], new.links):
        return False
    growth = (new.link_bps / old.link_bps[stays].clip(1))[is_trunk]
    return len(growth) > 0 and bool(np.ptp(growth) < _ALIKE)


def _ends(lane: Lane) -> list[bytes]:
    return [
        each.tobytes() for each in (lane.sender_nic, lane.sender_bps, lane.receiver_nic, lane.receiver_bps)
    ]


def _keep_apart(graph: Graph, grant: Grant) -> bool:
    """Whether no two lanes have a link in common, on which their shares would be rounded together."""
    if len(grant.lanes) == 1:
        return True
    fabric = graph.fabric
    by_pod = fabric.tier[grant.switches].max() > 2

    def are_disjoint(sides: Sequence[Ints]) -> bool:
        leaves = [fabric.nic_leaf[nics] for nics in sides]
        places = [set((graph.tiers.family[each] if by_pod else each).tolist()) for each in leaves]
        return len(set().union(*places)) == sum(map(len, places))

    return are_disjoint([lane.sender_nic for lane in grant.lanes]) and are_disjoint(
        [lane.receiver_nic for lane in grant.lanes]
    )


def _piece(lane: Lane) -> Piece:
    senders = Ends(lane.sender_stream, lane.sender_nic, lane.sender_bps.astype(float))
    receivers = Ends(lane.receiver_stream, lane.receiver_nic, lane.receiver_bps.astype(float))
    return Piece(Shape.HOSE, lane.demand, lane.match, senders, receivers)
