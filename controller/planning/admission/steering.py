"""Routes a trial on a fabric that is not steered by label, and says what such a fabric cannot keep."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Refusal
from controller.model.time import Window
from controller.planning.admission.reservations import Reservations
from controller.planning.arrays import NO_INTS, distinct
from controller.planning.routing.destination.steerer import Steerer
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.pieces import Piece
from controller.planning.routing.routed import Routing
from controller.planning.routing.router import Obstacle, Pinning
from intents.model import Assurance, Balancing, Circuits, Intent, Steering
from intents.syntax.units import format_latency

ROUTES_HELD = "ROUTES_HELD"
_MOST_BLOCKERS = 20
_FABRICS = {
    Steering.NONE: "Weft steers nothing on this fabric",
    Steering.DESTINATION: "this fabric is steered by destination",
}
_HELD = (
    "a switch has one route to each NIC, and other intents rest on routes to these NICs that this one cannot "
    "share"
)


def beyond_steering(fabric: Fabric, intent: Intent) -> Refusal | None:
    if fabric.steering is Steering.LABEL:
        return None
    if intent.protect:
        lack = "its switches hold no backup paths; leave out `protect`"
    elif intent.assurance is Assurance.SPRAYED:
        lack = "its switches cannot be told to spray packets; leave out `assurance`"
    elif intent.balancing is not Balancing.FLOW:
        lack = f"its switches cannot be told to balance by {intent.balancing}; leave out `balancing`"
    elif intent.circuits is Circuits.DEDICATED:
        lack = "it has no circuits to dedicate; leave out `circuits`"
    else:
        return None
    return Refusal(reason="UNENFORCEABLE", message=f"{_FABRICS[fabric.steering]}, so {lack}")


def steered_routings(
    reservations: Reservations,
    intent: Intent,
    pieces: Sequence[Piece],
    window: Window,
    room: ResidualCapacity,
    pinning: Pinning,
    *,
    widening: bool,
) -> Iterator[Routing | Refusal]:
    fabric = room.graph.fabric
    if refusal := beyond_steering(fabric, intent):
        yield refusal
        return
    if intent.assurance is Assurance.ADAPTIVE:
        # Nothing is pinned late here, so only pins from the start keep that promise.
        pinning = Pinning.EVERYTHING
    nics = distinct(np.concatenate([NO_INTS, *(piece.receivers.nic for piece in pieces)]))
    terrain, limit_ns = reservations.terrain(nics, window), intent.max_latency_ns

    def held(advice: str = "") -> Refusal:
        """Names those who disagree with what it would do by itself."""
        alone = next(Steerer(room, pieces, limit_ns, terrain._replace(held={})).routings(pinning))
        assert alone.trees
        others = sorted({each.number for each in reservations.opponents(0, alone.trees(), window)})
        return Refusal(reason=ROUTES_HELD, message=_HELD + advice, blockers=tuple(others[:_MOST_BLOCKERS]))

    quickest_ns = None
    try:
        for routing in Steerer(room, pieces, limit_ns, terrain).routings(pinning, widening=widening):
            if pinning is Pinning.EVERYTHING and any(
                each and each.flows_per_nic > 1 for each in routing.parts
            ):
                if fabric.steering is Steering.NONE:
                    message = (
                        f"{_FABRICS[Steering.NONE]}, so its paths cannot be pinned; leave out `assurance`"
                    )
                    yield Refusal(reason="UNENFORCEABLE", message=message)
                else:
                    yield held("; without `assurance` it may be hashed as they are")
            elif limit_ns is not None and routing.latency_ns > limit_ns:
                quickest_ns = min(quickest_ns or routing.latency_ns, routing.latency_ns)
            else:
                yield routing
    except Obstacle as obstacle:
        refusal = Refusal(reason=obstacle.args[0], message=obstacle.args[1])
        try:
            yield held() if terrain.held else refusal
        except Obstacle:
            yield refusal
    if quickest_ns and limit_ns is not None:
        usual, limit = format_latency(quickest_ns), format_latency(limit_ns)
        message = f"the routes that it can have take up to {usual}, and `max_latency` is {limit}"
        yield Refusal(reason="LATENCY_UNREACHABLE", message=message)
