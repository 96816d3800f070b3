"""Pins the pairings of a job that talks in one way at a time. Each has the whole room to itself."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.grant import PinnedPairs, Routes
from controller.model.patterns import Edges
from controller.model.rules import BEST_EFFORT_LABEL
from controller.planning.arrays import NO_FLOATS, NO_INTS, distinct, summed
from controller.planning.routing import labels
from controller.planning.routing.graph import Graph, ResidualCapacity
from controller.planning.routing.pieces import Piece
from controller.planning.routing.pinning.colouring import Pins
from controller.planning.routing.pinning.pins import TOLERANCE_BPS, path_delays_ns, path_loads, pin_paths
from controller.planning.routing.pinning.spreading import spread_paths

# Guesses at a job's pairings stop here. The pinner learns the rest from its traffic.
_MOST_GUESSED = 2048
_MOST_GUESSED_FOR_A_NIC = 16
NOTHING_TAKEN = NO_INTS, NO_FLOATS


class PairPaths:
    """A path, as a row of links padded with -1, for each of some pairs of NICs. It is sorted by pair."""

    def __init__(
        self, source: Ints = NO_INTS, destination: Ints = NO_INTS, paths: Ints | None = None
    ) -> None:
        order = (source << 32 | destination).argsort()
        self.source, self.destination = source[order], destination[order]
        self.paths: Ints = np.full((0, 1), -1) if paths is None else paths[order]

    def __len__(self) -> int:
        return len(self.source)

    def of(self, pairs: Edges | PairPaths) -> Ints:
        """All -1 for a pair that it does not have."""
        found = np.full((len(pairs.source), self.paths.shape[1]), -1)
        if len(self):
            keys, wanted = self.source << 32 | self.destination, pairs.source << 32 | pairs.destination
            place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
            found[keys[place] == wanted] = self.paths[place[keys[place] == wanted]]
        return found

    def only(self, kept: Bools) -> PairPaths:
        return PairPaths(self.source[kept], self.destination[kept], self.paths[kept])

    def plus(self, newer: PairPaths) -> PairPaths:
        older = self.only(newer.of(self)[:, 0] < 0)
        width = max(older.paths.shape[1], newer.paths.shape[1])
        return PairPaths(
            np.concatenate((older.source, newer.source)),
            np.concatenate((older.destination, newer.destination)),
            np.concatenate((padded(older.paths, width), padded(newer.paths, width))),
        )

    def named(self, graph: Graph, stream: Ints | int = 0) -> tuple[PinnedPairs, Routes]:
        named, routes = labels.path_routes(graph, self.paths) if len(self) else (NO_INTS, labels.joined([]))
        streams = np.zeros_like(named) + stream
        pairs = PinnedPairs(
            stream=streams, source_nic=self.source, destination_nic=self.destination, label=named
        )
        return pairs, labels.joined([routes]) if len(self) else routes


def padded(paths: Ints, width: int) -> Ints:
    return np.pad(paths, ((0, 0), (0, width - paths.shape[1])), constant_values=-1)


def between_leaves(graph: Graph, phase: Edges) -> Pins:
    leaf = graph.fabric.nic_leaf
    return Pins(leaf[phase.source], leaf[phase.destination], phase.bps.astype(np.float64))


def remote_phases(graph: Graph, piece: Piece) -> Iterator[Edges]:
    """Of each of a piece's phases, the pairs that are its own and that leave their leaf."""
    leaf, nics = graph.fabric.nic_leaf, piece.senders.nic
    for phase in piece.phases() if piece.phases else ():
        kept = leaf[phase.source] != leaf[phase.destination]
        kept &= np.isin(phase.source, nics) & np.isin(phase.destination, nics)
        if kept.any():
            yield Edges(*(column[kept] for column in phase))


def phase_pairs(graph: Graph, piece: Piece, stream: int) -> PinnedPairs:
    """The pairs that a piece's phases have, with no paths of their own."""
    keys = distinct(
        np.concatenate([each.source << 32 | each.destination for each in remote_phases(graph, piece)])
    )
    return PinnedPairs(
        stream=np.full_like(keys, stream),
        source_nic=keys >> 32,
        destination_nic=keys & 0xFFFF_FFFF,
        label=np.full_like(keys, BEST_EFFORT_LABEL),
    )


def pin_phase(
    room: ResidualCapacity,
    phase: Edges,
    fixed: PairPaths,
    max_latency_ns: int | None,
    taken: tuple[Ints, Floats] = NOTHING_TAKEN,
    hopeless: Callable[[], bool] = lambda: False,
    former: PairPaths | None = None,
) -> PairPaths | None:
    """Paths for the pairs that are not `fixed`, which may overfill links. None if some pair has no path."""
    graph, known = room.graph, fixed.of(phase)
    new = known[:, 0] < 0
    if not new.any():
        return PairPaths()
    own = summed([path_loads(known, phase.bps.astype(np.float64))])
    nics, bps = summed(
        (2 * graph.fabric.nic_cable[ends] + inward, phase.bps.astype(np.float64))
        for inward, ends in enumerate(phase[:2])
    )
    headroom = float((graph.capacity[nics] / bps).min())
    phase = Edges(*(column[new] for column in phase))
    cables = graph.fabric.nic_cable
    ends_ns = graph.delay_ns[2 * cables[phase.source]] + graph.delay_ns[2 * cables[phase.destination] + 1]
    budget_ns = (max_latency_ns or np.inf) - ends_ns * 1.0
    kept = padded(former.of(phase), max(former.paths.shape[1], graph.fabric.tier.max())) if former else None
    pins = between_leaves(graph, phase)
    paths = None if hopeless() else spread_paths(room, pins, headroom, own, taken, kept)
    if paths is None or (path_delays_ns(room, paths) > budget_ns).any():
        paths = pin_paths(room, pins, budget_ns, summed([taken, own]), hopeless, True, kept)
    return None if paths is None else PairPaths(phase.source, phase.destination, paths)


def phase_load(phase: Edges, pinned: PairPaths) -> tuple[Ints, Floats]:
    return summed([path_loads(pinned.of(phase), phase.bps.astype(np.float64))])


def fits(room: ResidualCapacity, phase: Edges, pinned: PairPaths) -> bool:
    links, bps = phase_load(phase, pinned)
    return bool((pinned.of(phase)[:, 0] >= 0).all() and (bps <= room.free(links) + TOLERANCE_BPS).all())


def guessed_pins(room: ResidualCapacity, piece: Piece, max_latency_ns: int | None) -> PairPaths:
    """For as many of a budget's phases as fit its own `room`, the likeliest first."""
    pinned = PairPaths()
    for phase in remote_phases(room.graph, piece):
        if len(pinned) + len(phase.source) > _MOST_GUESSED:
            break
        new = pin_phase(room, phase, pinned, max_latency_ns)
        if new is None or not fits(room, phase, more := pinned.plus(new)):
            break
        if np.bincount(more.source).max() > _MOST_GUESSED_FOR_A_NIC:
            break
        pinned = more
    return pinned


def highest(loads: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """On each link, the most that any of these puts there. None may name a link twice."""
    links, bps = map(np.concatenate, zip(NOTHING_TAKEN, *loads, strict=True))
    each, place = np.unique(links, return_inverse=True)
    most = np.zeros(len(each))
    np.maximum.at(most, place, bps)
    return each, most
