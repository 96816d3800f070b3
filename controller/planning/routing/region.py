"""The part of the graph that one piece of traffic can use, as a small graph of its own.

In a fine region each node is a switch and each edge a link. In a coarse one, the sending leaves of a family
are one node, and so are its receiving leaves. An edge at such a node has a member link for each leaf. A
question about two pods is then a question about two nodes, however many racks take part.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from controller.model.arrays import Bools, Floats, Ints
from controller.planning.arrays import NO_INTS, distinct, kinds, runs, scramble
from controller.planning.routing.graph import Graph, ResidualCapacity
from controller.planning.routing.memo import Memo

UP, ACROSS, DOWN = 1, 0, -1
EVERY = slice(None)
# A layout takes as much memory as this many edges, however few it has.
_LEAST_EDGES = 100
_A_FAMILY = np.array([-1])


class Terminals(NamedTuple):
    """Sorted leaves, the group that each is in, and each group's node."""

    leaves: Ints
    group: Ints
    node: Ints


class _Folded(NamedTuple):
    """Leaves that are folded into their family's node: their links, and the edge that stands for each."""

    group: Ints
    # By group: its switch, or -1 if it is a family.
    switch: Ints
    family: Ints
    edge_group: Ints
    edge_link: Ints
    member_edge: Ints
    member_link: Ints
    member_leaf: Ints


class _Layout:
    """A region's nodes and edges. They are the same whichever leaves of its families take part."""

    def __init__(self, graph: Graph, entry: _Folded, exit_: _Folded) -> None:
        bottoms = graph.target[entry.edge_link], graph.source[exit_.edge_link]
        starts, ends = (
            np.concatenate((side.switch[side.switch >= 0], above))
            for side, above in zip((entry, exit_), bottoms, strict=True)
        )
        inner, slope = _inner_links(graph, starts, ends)
        self.inner = inner
        self.switches = distinct(np.concatenate((starts, ends, graph.source[inner], graph.target[inner])))
        local = self.switches.searchsorted
        first = len(self.switches), len(self.switches) + len(entry.switch)
        self.size = first[1] + len(exit_.switch)
        self.source_node, self.destination_node = (
            np.where(side.switch < 0, start + np.arange(len(side.switch)), local(side.switch))
            for side, start in zip((entry, exit_), first, strict=True)
        )

        tail = np.concatenate((local(graph.source[inner]), first[0] + entry.edge_group, local(bottoms[1])))
        head = np.concatenate((local(graph.target[inner]), local(bottoms[0]), first[1] + exit_.edge_group))
        # Of the inner links, the sources' edges and the destinations', laid end to end.
        order = self.order = tail.argsort(kind="stable")
        self.place = np.empty_like(order)
        self.place[order] = np.arange(len(order))
        self.tail: Ints = tail[order]
        self.head: Ints = head[order]
        slopes = slope, np.full(len(entry.edge_link), UP), np.full(len(exit_.edge_link), DOWN)
        self.slope: Ints = np.concatenate(slopes)[order]
        self.by_head = self.head.argsort(kind="stable")
        self.tails = runs(self.tail)
        self.heads = runs(self.head[self.by_head])
        self.memo = Memo()

    def weight(self) -> int:
        return (len(self.tail) + _LEAST_EDGES) * (len(self.source_node) + len(self.destination_node))


class Region:
    """Edges are sorted by tail. Methods take and give arrays whose last axis is edges or nodes."""

    def __init__(self, room: ResidualCapacity, sources: Ints, destinations: Ints, *, fine: bool) -> None:
        graph = self.graph = room.graph
        self.room = room
        self.fine = fine or graph.fabric.direct
        entry, exit_ = self._fold(room, sources, 0), self._fold(room, destinations, 1)
        build = partial(_Layout, graph, entry, exit_)
        if self.fine or graph.circuits:
            layout = build()
        else:
            key = (side.tobytes() for each in (entry, exit_) for side in (each.switch, each.family))
            layout = graph.memo.recall(("region", *key), build, _Layout.weight)
        self._layout = layout
        # For what follows from its nodes and edges alone. Regions between the same families share it.
        self.memo = layout.memo
        self.switches, self.size = layout.switches, layout.size
        self.tail, self.head, self.slope = layout.tail, layout.head, layout.slope
        self.sources = Terminals(sources, entry.group, layout.source_node)
        self.destinations = Terminals(destinations, exit_.group, layout.destination_node)
        inner = layout.inner
        # One link that is like all of the edge's members.
        self.link: Ints = np.concatenate((inner, entry.edge_link, exit_.edge_link))[layout.order]
        self.delay_ns: Floats = graph.delay_ns[self.link].astype(np.float64)

        offsets = len(inner), len(inner) + len(entry.edge_link)
        edge = np.concatenate(
            (np.arange(len(inner)), entry.member_edge + offsets[0], exit_.member_edge + offsets[1])
        )
        edge = layout.place[edge]
        by_edge = edge.argsort(kind="stable")
        # By member, sorted by edge. The source and destination are indices of leaves, or -1.
        self.member_edge: Ints = edge[by_edge]
        self.member_link: Ints = np.concatenate((inner, entry.member_link, exit_.member_link))[by_edge]
        ends = np.full((2, len(edge)), -1)
        last = len(inner) + len(entry.member_leaf)
        ends[0, len(inner) : last], ends[1, last:] = entry.member_leaf, exit_.member_leaf
        self.member_source, self.member_destination = ends.take(by_edge, axis=1)
        self.first_member: Ints = np.bincount(edge + 1, minlength=1).cumsum()
        self.usable: Bools = room.has_any(self.member_link[self.first_member[:-1]])

    @cached_property
    def member_free(self) -> Floats:
        return self.room.free(self.member_link)

    def within(self, room: ResidualCapacity) -> Region | None:
        """The same region with other room, unless a full link here or there could give it another shape."""
        if room.graph is not self.graph or not (self.usable.all() and room.has_any(self.member_link).all()):
            return None
        region = copy(self)
        region.room = room
        vars(region).pop("member_free", None)
        return region

    def leaving(self, combine: np.ufunc, values: NDArray[Any], nothing: float = 0) -> NDArray[Any]:
        """By node, the values of the edges that leave it, combined."""
        return self._combined(combine, values, nothing, *self._layout.tails)

    def entering(self, combine: np.ufunc, values: NDArray[Any], nothing: float = 0) -> NDArray[Any]:
        return self._combined(combine, values[..., self._layout.by_head], nothing, *self._layout.heads)

    def at_destinations(self, there: float, elsewhere: float) -> NDArray[Any]:
        """A row for each group of destinations."""
        return np.where(np.arange(self.size) == self.destinations.node[:, None], there, elsewhere)

    def settle(self, values: NDArray[Any], step: Callable[[NDArray[Any]], NDArray[Any]]) -> NDArray[Any]:
        """Repeats a step until it changes nothing, which on a loop-free graph takes a step for each hop."""
        for _ in range(self.size + 1):
            values, before = step(values), values
            if values.shape == before.shape and (values == before).all():
                return values
        raise RoutingLoop

    def distances(self, lengths: Floats, groups: Ints | slice = EVERY) -> Floats:
        """From each node to each group of destinations. An edge of infinite length is not used."""
        there = self.at_destinations(0.0, np.inf)[groups]
        return self.settle(
            there,
            lambda known: np.minimum(
                there, self.leaving(np.minimum, lengths + known[..., self.head], np.inf)
            ),
        )

    def longest_delays_ns(self, used: Bools, groups: Ints | slice = EVERY) -> Floats:
        """From each node to each group of destinations, over these edges; minus infinity if none."""
        there = np.broadcast_to(self.at_destinations(0.0, -np.inf)[groups], (*used.shape[:-1], self.size))
        delays = np.where(used, self.delay_ns, -np.inf)
        return self.settle(
            there,
            lambda known: np.maximum(
                there, self.leaving(np.maximum, delays + known[..., self.head], -np.inf)
            ),
        )

    def shares(self, weights: Floats) -> Floats:
        """Each weight as a fraction of those that leave the same node."""
        return np.asarray(weights / np.maximum(self.leaving(np.add, weights), 1e-300)[..., self.tail])

    def flows(self, shares: Floats, start: Floats) -> Floats:
        """By edge, where the amounts that start at each node go."""
        total = np.zeros((*start.shape[:-1], len(self.link)))
        for _ in range(self.size + 1):
            flows = start[..., self.tail] * shares
            if not flows.any():
                return total
            total += flows
            start = self.entering(np.add, flows)
        raise RoutingLoop

    def _combined(
        self, combine: np.ufunc, values: NDArray[Any], nothing: float, nodes: Ints, starts: Ints
    ) -> NDArray[Any]:
        result = np.empty((*values.shape[:-1], self.size), values.dtype)
        result.fill(nothing)
        if len(nodes):
            result[..., nodes] = combine.reduceat(values, starts, axis=-1)
        return result

    def _fold(self, room: ResidualCapacity, leaves: Ints, inward: int) -> _Folded:
        graph = self.graph
        if self.fine:
            return _Folded(np.arange(len(leaves)), leaves, *[NO_INTS] * 6)
        plain = graph.fabric.tier[leaves] == 1
        if graph.circuits:
            plain &= ~np.isin(leaves, graph.source[graph.circuit_links])
        key = graph.tiers.family[leaves]
        if (plain & (key == key[0])).all():
            # The usual case, in which they are all one node.
            rows = graph.tiers.uplinks_of_alike(leaves) ^ inward
            if rows.size and room.has_any(rows.ravel()).all():
                owner, position = np.indices(rows.shape).reshape(2, -1)
                group, edge_group = np.zeros_like(leaves), np.zeros_like(rows[0])
                return _Folded(group, _A_FAMILY, key[:1], edge_group, rows[0], position, rows.ravel(), owner)
        owner, links = graph.tiers.uplinks_of(leaves)
        owner, links = owner[plain[owner]], links[plain[owner]] ^ inward
        position = np.arange(len(owner)) - owner.searchsorted(np.arange(len(leaves)))[owner]
        key = np.where(plain, key, scramble(leaves))
        if (full := ~room.has_any(links)).any():
            np.add.at(key, owner[full], scramble(position[full]))
        first, group = kinds(key)
        is_edge = np.flatnonzero(first[group[owner]] == owner)
        first_edge = owner[is_edge].searchsorted(first)
        return _Folded(
            group,
            np.where(plain[first], -1, leaves[first]),
            graph.tiers.family[leaves[first]],
            group[owner[is_edge]],
            links[is_edge],
            first_edge[group[owner]] + position,
            links,
            owner,
        )


def _inner_links(graph: Graph, starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    lit = graph.circuit_links
    if graph.fabric.direct:
        links = np.concatenate((graph.tiers.trunks, lit))
        # All are level, unless the fabric is lossless.
        return links, np.sign(
            graph.tiers.height[graph.target[links]] - graph.tiers.height[graph.source[links]]
        )
    up, down = graph.tiers.climb(starts), graph.tiers.climb(ends) ^ 1
    if len(lit):
        near, far = np.append(starts, graph.target[up]), np.append(ends, graph.source[down])
        lit = lit[np.isin(graph.source[lit], near) & np.isin(graph.target[lit], far)]
    return np.concatenate((up, lit, down)), np.repeat([UP, ACROSS, DOWN], [len(up), len(lit), len(down)])


class RoutingLoop(Exception):
    """A set of next hops leads round in a circle."""
