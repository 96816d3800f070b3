"""Turns a routing that hashes its hoses into one in whose room their pairs can be pinned."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import partial

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.planning.arrays import NO_FLOATS, NO_INTS, look_up, summed
from controller.planning.routing.graph import Allotment, ResidualCapacity
from controller.planning.routing.pieces import Piece, Shape
from controller.planning.routing.pinning.phases import guessed_pins, highest
from controller.planning.routing.pinning.pins import TOLERANCE_BPS
from controller.planning.routing.routed import Routed, Routing
from controller.planning.routing.router import Pinning, Router
from controller.planning.routing.whole_shares import whole_share_loads


class Fit(Enum):
    """Where a pair goes until it is pinned."""

    # Over every path, as it would unbooked. The split's room is booked beside the whole shares.
    ROOMY = auto()
    # Over the links that hold the whole shares.
    COMPACT = auto()


def adapted(
    router: Router, routing: Routing, pieces: Sequence[Piece], fit: Fit, max_latency_ns: int | None
) -> Routing | None:
    """It may not fit. None if some hashed piece is not a hose."""
    room = routing.room
    parts = {index: part for index, part in enumerate(routing.parts) if part}
    hashed = {index: parts.pop(index) for index, part in list(parts.items()) if part.flows_per_nic > 1}
    if any(pieces[index].shape is not Shape.HOSE for index in hashed):
        return None
    while hashed:
        index, split = hashed.popitem()
        others = [*parts.values(), *(hashed.values() if fit is Fit.ROOMY else ())]
        left = room if routing.apart else _Left(room, summed(part[:2] for part in others))
        best, most = None, -1.0
        for part in _ways(left, pieces[index], split, fit, max_latency_ns):
            if left.has(part.links, part.bps - TOLERANCE_BPS).all():
                best = part
                break
            if (scale := ((left.free(part.links) + TOLERANCE_BPS) / part.bps).min()) > most:
                best, most = part, scale
        if best is None:
            return None
        parts[index] = best
    return router.routing_of(parts)


class _Left(ResidualCapacity):
    """The room beside what the intent's other pieces have taken."""

    def __init__(self, room: ResidualCapacity, taken: tuple[Ints, Floats]) -> None:
        super().__init__(room.graph, None)
        self._room, self._taken = room, taken
        self._last = NO_INTS, NO_FLOATS

    def free(self, links: Ints) -> Floats:
        return (self._room.free(links) - self._taken_on(links)).clip(0)

    def has(self, links: Ints, bps: Floats | float) -> Bools:
        return self._room.has(links, bps + self._taken_on(links))

    def _taken_on(self, links: Ints) -> Floats:
        if links is not self._last[0]:
            self._last = links, look_up(*self._taken, links)
        return self._last[1]


def _ways(
    room: ResidualCapacity, piece: Piece, split: Routed, fit: Fit, max_latency_ns: int | None
) -> Iterator[Routed]:
    graph = room.graph
    for shares in whole_share_loads(room, piece, split[:2], even=split.even):
        hashed: Routed | None = split
        # A NIC may divide its share among several peers, and unequal parts pack only with room to spare.
        if fit is Fit.ROOMY and room.has(shares[0], 2 * (ample := shares[1] + piece.share_bps)).all():
            shares = shares[0], ample
        if fit is Fit.COMPACT and len(shares[0]) < len(split.links):
            within = Router(Allotment(graph, *shares), [piece], max_latency_ns).routings(Pinning.NOTHING)
            hashed = next((each.parts[0] for each in within if each.fits), None)
        if hashed:
            if shares[0] is hashed.links:
                links, bps = hashed.links, np.maximum(shares[1], hashed.bps)
            else:
                links, bps = highest([shares, summed([hashed[:2]])])
            guess = partial(guessed_pins, Allotment(graph, links, bps), piece, max_latency_ns)
            yield hashed._replace(links=links, bps=bps, flows_per_nic=1, pins=guess, even=False)
