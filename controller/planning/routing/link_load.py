"""A piece of traffic between leaves, and what a split of it books on each link.

A split is a weight for each edge toward each group of destinations: an array [1, destinations, edges], or
[sources, destinations, edges] where each source has weights of its own.

A hose's worst case on a link is a transportation problem. Any solution of its dual bounds it from above:
charge each sender some fraction of the link, and each receiver whatever that leaves uncovered. Charging only
the senders, or only the receivers, is exact on a regular fabric.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.fabric import Fabric
from controller.planning.arrays import look_up, summed, totals
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.memo import Memo
from controller.planning.routing.pieces import Ends, LeafMatrix, Piece
from controller.planning.routing.region import Region

# How many (source, destination, edge) fractions are held at once.
_CHUNK = 1 << 20


class LeafDemand(NamedTuple):
    """What sorted leaves send and receive, with the longest delay between each leaf and its NICs."""

    sources: Ints
    send_bps: Floats
    lead_ns: Floats
    destinations: Ints
    receive_bps: Floats
    lag_ns: Floats
    # None for a hose in which the pairing matters.
    matrix: LeafMatrix | None


class LinkUsage(NamedTuple):
    # By member of the region.
    bps: Floats
    # Shaped like the split: the edges that traffic reaches.
    reached: Bools


class Cuts(NamedTuple):
    """The links that leave some parts of the fabric, or enter them, and what must cross for each part."""

    links: Ints
    part: Ints
    need_bps: Floats


def crosses_leaves(fabric: Fabric, piece: Piece) -> bool:
    if piece.matrix is not None:
        return bool(len(piece.matrix.bps))
    leaves = fabric.nic_leaf[np.concatenate((piece.senders.nic, piece.receivers.nic))]
    return bool((leaves != leaves[0]).any())


def leaf_demand(room: ResidualCapacity, piece: Piece) -> LeafDemand | None:
    """None if all of it stays on its own leaf."""
    graph, fabric, matrix = room.graph, room.graph.fabric, piece.matrix
    if not crosses_leaves(fabric, piece):
        return None
    sources, send = summed([(fabric.nic_leaf[piece.senders.nic], piece.senders.bps)])
    destinations, receive = summed([(fabric.nic_leaf[piece.receivers.nic], piece.receivers.bps)])
    if matrix is None and min(len(sources), len(destinations)) == 1:
        # With one leaf on a side, the worst case for every link is that all the others run flat out.
        source, destination = (np.array(side) for side in np.broadcast_arrays(sources, destinations))
        bps, apart = np.minimum(send, receive), source != destination
        if bps.sum() <= min(send.sum(), receive.sum()) * (1 + 1e-12):
            matrix = LeafMatrix(source[apart], destination[apart], bps[apart])
    if matrix is not None:
        sources, send = summed([(matrix.source, matrix.bps)])
        destinations, receive = summed([(matrix.destination, matrix.bps)])

    def longest(leaves: Ints, ends: Ends, inward: int) -> Floats:
        delays, own = np.zeros(len(leaves) + 1), fabric.nic_leaf[ends.nic]
        place = leaves.searchsorted(own)
        if matrix is not None:
            place[leaves.take(place, mode="clip") != own] = -1
        np.maximum.at(
            delays, place, graph.delay_ns[2 * fabric.nic_cable[ends.nic] + inward].astype(np.float64)
        )
        return delays[:-1]

    lead, lag = longest(sources, piece.senders, 0), longest(destinations, piece.receivers, 1)
    return LeafDemand(sources, send, lead, destinations, receive, lag, matrix)


class LinkLoad:
    """A demand in its region. Its arrays are by group of sources and group of destinations."""

    def __init__(self, room: ResidualCapacity, demand: LeafDemand, *, fine: bool) -> None:
        self.demand = demand
        # For what does not depend on the room.
        self.memo = Memo()
        region = self.region = Region(room, demand.sources, demand.destinations, fine=fine)
        sources, destinations = region.sources, region.destinations
        shape = len(sources.node), len(destinations.node)
        self.send_bps = totals(sources.group, demand.send_bps, shape[0])
        self.receive_bps = totals(destinations.group, demand.receive_bps, shape[1])
        lead, lag = np.zeros(shape[0]), np.zeros(shape[1])
        np.maximum.at(lead, sources.group, demand.lead_ns)
        np.maximum.at(lag, destinations.group, demand.lag_ns)
        self.end_delays_ns: Floats = lead[:, None] + lag
        self.matrix_bps: Floats | None = None
        self.talks: Bools = sources.node[:, None] != destinations.node
        if (matrix := demand.matrix) is not None:
            row = sources.group[demand.sources.searchsorted(matrix.source)]
            column = destinations.group[demand.destinations.searchsorted(matrix.destination)]
            self.matrix_bps = totals(row * shape[1] + column, matrix.bps, shape[0] * shape[1]).reshape(shape)
            self.talks = self.matrix_bps > 0

    @property
    def size(self) -> int:
        """How many numbers it takes to work out the usage of a split."""
        groups = self.talks.shape[1] if self._additive else self.talks.size
        return groups * len(self.region.link)

    @property
    def fine_size(self) -> int:
        """Its size in a fine region."""
        sources = 1 if self.demand.matrix else len(self.demand.sources)
        return sources * len(self.demand.destinations) * len(self.region.member_link)

    @property
    def _additive(self) -> bool:
        return self.matrix_bps is not None and self.region.fine

    def at_sources(self, by_node: Floats) -> Floats:
        """Turns [1 or sources, destinations, nodes] into [sources, destinations]."""
        nodes = self.region.sources.node
        return by_node[np.arange(len(nodes)) % len(by_node), :, nodes]

    def within(self, room: ResidualCapacity) -> LinkLoad | None:
        """As `Region.within`."""
        if (region := self.region.within(room)) is None:
            return None
        spread = copy(self)
        spread.region = region
        return spread

    def latencies_ns(self, used: Bools, *, standard: bool = False) -> Floats:
        """By source and destination, the longest path over these edges. Minus infinity if there is none."""

        def between_leaves() -> Floats:
            return self.at_sources(self.region.longest_delays_ns(used))

        is_kept = standard or (len(used) == 1 and used.all())
        delays = (
            self.region.memo.recall(("delays", standard), between_leaves) if is_kept else between_leaves()
        )
        return delays + self.end_delays_ns

    def usage(
        self, split: Floats, sender_charges: Floats | None = None, *, standard: bool = False
    ) -> LinkUsage:
        """`sender_charges`, by source and edge, is one more dual solution to try."""
        region = self.region
        if self.matrix_bps is not None and self._additive and len(split) == 1:
            start = np.zeros((1, self.talks.shape[1], region.size))
            start[0][:, region.sources.node] = self.matrix_bps.T
            flows = region.flows(region.shares(split), start)
            return LinkUsage(flows[0].sum(axis=0), flows > 0)

        follow = partial(self._fractions, split, sender_charges)
        by_source, by_destination, reached, edge_bps = (
            region.memo.recall("fractions", follow) if standard and self.matrix_bps is None else follow()
        )
        if self.matrix_bps is None:
            charged = np.inf if sender_charges is None else edge_bps + self.send_bps @ sender_charges
            edge_bps = np.minimum(
                np.minimum(self.send_bps @ by_source, self.receive_bps @ by_destination), charged
            )

        bps = edge_bps[region.member_edge]
        for leaf, rates, most in (
            (region.member_source, self.demand.send_bps, by_source.max(axis=0)),
            (region.member_destination, self.demand.receive_bps, by_destination.max(axis=0)),
        ):
            own = np.flatnonzero(leaf >= 0)
            bps[own] = np.minimum(bps[own], rates[leaf[own]] * most[region.member_edge[own]])
        return LinkUsage(bps, reached)

    def _fractions(
        self, split: Floats, sender_charges: Floats | None
    ) -> tuple[Floats, Floats, Bools, Floats]:
        """The most of each source's and each destination's traffic on each edge, and the edges reached.

        The last is by edge: the load of a matrix, or what the receivers are charged.
        """
        region = self.region
        shares = region.shares(split)
        (sources, destinations), edges = self.talks.shape, len(region.link)
        by_source, by_destination = np.zeros((sources, edges)), np.zeros((destinations, edges))
        reached, edge_bps = np.zeros(split.shape, dtype=np.bool_), np.zeros(edges)
        step = max(_CHUNK // max(sources * edges, 1), 1)
        for first in range(0, destinations, step):
            some = slice(first, first + step)
            start = np.zeros((*self.talks[:, some].shape, region.size))
            start[np.arange(sources), :, region.sources.node] = self.talks[:, some]
            fractions = region.flows(shares[:, some], start)
            by_source = np.maximum(by_source, fractions.max(axis=1))
            by_destination[some] = fractions.max(axis=0)
            reached[:, some] = (fractions if len(split) > 1 else by_destination[some]) > 0
            if self.matrix_bps is not None:
                edge_bps += np.einsum("sd,sde->e", self.matrix_bps[:, some], fractions)
            elif sender_charges is not None:
                uncovered = np.maximum(fractions - sender_charges[:, None], 0).max(axis=0)
                edge_bps += self.receive_bps[some] @ uncovered
        return by_source, by_destination, reached, edge_bps

    def cut_bounds(self, room: ResidualCapacity) -> Iterator[float]:
        """No routing carries more than these multiples of the demand out of, or into, some pod or leaf.

        Only those that are less than 1 are given.
        """
        for by_pod in (True, False):
            for links, part, need_bps in self.cuts(by_pod=by_pod):
                doubtful = totals(part, room.at_least(links), len(need_bps)) < need_bps
                if doubtful.any():
                    rows = doubtful[part]
                    free = totals(part[rows], room.free(links[rows]), len(need_bps))
                    if (bound := float((free / need_bps)[doubtful].min()) * (1 + 1e-13)) < 1:
                        yield bound

    def cuts(self, *, by_pod: bool) -> list[Cuts]:
        return self.memo.recall(by_pod, partial(self._cuts, by_pod))

    def _cuts(self, by_pod: bool) -> list[Cuts]:
        graph, links, demand = self.region.graph, self.region.member_link, self.demand
        part_of: Callable[[Ints], Ints] = graph.fabric.pod.__getitem__ if by_pod else np.asarray
        tails, heads = part_of(graph.source[links]), part_of(graph.target[links])
        if (matrix := demand.matrix) is not None:
            source, destination = part_of(matrix.source), part_of(matrix.destination)
            bps = matrix.bps * (source != destination)
            needs = [summed([(source, bps)]), summed([(destination, bps)])]
        else:
            sent = summed([(part_of(demand.sources), demand.send_bps)])
            received = summed([(part_of(demand.destinations), demand.receive_bps)])
            needs = [
                (parts, np.minimum(own, other[1].sum() - look_up(*other, parts)))
                for (parts, own), other in ((sent, received), (received, sent))
            ]
        cuts = []
        for side, (parts, need) in zip((tails, heads), needs, strict=True):
            parts, need = parts[need > 0.5], need[need > 0.5]
            if len(parts):
                part = np.minimum(parts.searchsorted(side), len(parts) - 1)
                crossing = (tails != heads) & (parts[part] == side)
                cuts.append(Cuts(links[crossing], part[crossing], need))
        return cuts
