"""Keeps a job's own pins apart, so that each can borrow up to its NIC's speed.

Two pins of half a link fit one link, but could then borrow nothing. So they are coloured as if the NICs ran
flat out, on the links that have room for what is really booked.
"""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.planning.arrays import look_up, summed
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.pinning.colouring import Pins, colour_paths
from controller.planning.routing.pinning.pins import TOLERANCE_BPS, path_loads

# Enough to prefer the emptier of two links, and too little to fit another pin.
_EMPTINESS = 1e-3


class _WholeLinks(ResidualCapacity):
    def __init__(self, room: ResidualCapacity, taken: tuple[Ints, Floats], least_bps: float) -> None:
        super().__init__(room.graph, None)
        self._room, self._taken, self._least_bps = room, taken, least_bps

    def free(self, links: Ints) -> Floats:
        left = self._room.free(links) - look_up(*self._taken, links)
        return np.where(
            left + TOLERANCE_BPS >= self._least_bps, self.graph.capacity[links] + _EMPTINESS * left, 0
        )


def spread_paths(
    room: ResidualCapacity,
    pins: Pins,
    headroom: float,
    own: tuple[Ints, Floats],
    taken: tuple[Ints, Floats],
    former: Ints | None = None,
) -> Ints | None:
    """None if they do not fit that way. `headroom` is how many times its rate the busiest NIC could send.

    `own` is the load of the job's pins that stay where they are, and `taken` any other.
    """
    if room.graph.fabric.direct or headroom < 1.01:
        return None
    whole = _WholeLinks(room, taken, pins.bps.max())
    paths = colour_paths(whole, pins._replace(bps=pins.bps * headroom), (own[0], own[1] * headroom), former)
    links, bps = summed([path_loads(paths, pins.bps), own])
    fits = (bps + look_up(*taken, links) <= room.free(links) + TOLERANCE_BPS).all()
    return paths if fits and (paths[:, 0] >= 0).all() else None
