"""What a router gives: each piece's way between leaves, and what they all book together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.grant import Protection, Routes, Trees
from controller.planning.calendar.table_entries import TableUse
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.pinning.phases import PairPaths
from controller.planning.routing.pinning.pins import TOLERANCE_BPS


class Routed(NamedTuple):
    """One piece's way between leaves. `name` gives each sender's label, and the routes."""

    links: Ints
    bps: Floats
    latency_ns: float
    # 1 if no switch has a choice to make.
    flows_per_nic: int
    name: Callable[[], tuple[Ints, Routes]]
    # The pairs that have paths of their own from the start. Only an adaptive piece has this.
    pins: Callable[[], PairPaths] | None = None
    # Whether it is the even split of the whole fabric.
    even: bool = False
    # The room that its routes take in tables, where that is known without counting them.
    table_use: Callable[[], list[TableUse]] | None = None


@dataclass(frozen=True, eq=False)
class Routing:
    room: ResidualCapacity
    # By piece; None for one that stays on its leaves.
    parts: list[Routed | None]
    # Sorted, with the NICs' own links.
    links: Ints
    bps: Floats
    latency_ns: int
    # Gives the detours' routes, and what leads to them.
    detours: Callable[[], tuple[Routes, Protection]] | None = None
    # Gives the next hops toward each NIC, where switches do not forward by label.
    trees: Callable[[], Trees] | None = None
    # Whether it is known that no two parts share a link.
    apart: bool = False

    @cached_property
    def free_bps(self) -> Floats:
        return self.room.free(self.links)

    @cached_property
    def fits(self) -> bool:
        return not len(self._short)

    @cached_property
    def _short(self) -> Ints:
        """The places of the links that lack room."""
        return np.flatnonzero(~self.room.has(self.links, self.bps - TOLERANCE_BPS))

    @cached_property
    def scale(self) -> float:
        """The multiple of the traffic that fits."""
        rows = slice(None) if self.fits else self._short
        free_bps = self.room.free(self.links[rows])
        return float(((free_bps + TOLERANCE_BPS) / self.bps[rows]).min(initial=np.inf))
