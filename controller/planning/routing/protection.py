"""Adds a detour to every hop of a routing, and books the worst that any one failure puts on each link.

The failures are a cable or circuit, a switch that has none of the intent's NICs, and an optical switch. Only
one happens at a time, so their detours share the spare capacity. Pinned traffic stays pinned on its detours.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.grant import Protection, Routes
from controller.planning.arrays import NO_INTS, distinct, look_up, scramble, summed
from controller.planning.routing import labels
from controller.planning.routing.detours import Detours
from controller.planning.routing.pieces import Piece
from controller.planning.routing.region import DOWN, UP
from controller.planning.routing.routed import Routed, Routing
from controller.planning.routing.router import Obstacle, whole_bps
from controller.planning.routing.splitting import quickest
from controller.planning.routing.strands import Strands, strands_of

# Hops that need a detour, times the links that detours may use.
_MOST_WORK = 200_000_000

# What fails, and its number.
_Failure: TypeAlias = tuple[str, int]


class _Detour(NamedTuple):
    """Taken by these strands of a piece when these edges are down. Its weights are by `groups` and edge."""

    piece: int
    strands: Ints
    edges: Ints
    groups: Ints
    row: Ints
    edge: Ints
    weight: Floats


def protected(routing: Routing, pieces: Sequence[Piece], max_latency_ns: int | None) -> Routing:
    """Raises Obstacle if some failure leaves no way round. Even the quickest detours may exceed the bound."""
    fabric = routing.room.graph.fabric
    nics = [ends.nic for piece in pieces for ends in (piece.senders, piece.receivers)]
    if not any(routing.parts):
        nothing = Protection(
            **dict.fromkeys(_COLUMNS, NO_INTS), **_rates(routing, routing.links, NO_INTS, np.empty(0))
        )
        return replace(routing, detours=lambda: (labels.joined([]), nothing))
    detours = Detours(routing.room, distinct(fabric.nic_leaf[np.concatenate(nics)]))
    return _Protector(routing, pieces, detours, max_latency_ns).run()


_COLUMNS = ("label", "leaf", "link", "detour_label", "detour_link", "weight")


def _rates(routing: Routing, links: Ints, detour_links: Ints, detour_bps: Floats) -> dict[str, Ints]:
    return {
        "normal_bps": whole_bps(look_up(routing.links, routing.bps, links)),
        "detour_bps": whole_bps(look_up(*summed([(detour_links, detour_bps)]), links)),
    }


class _Protector:
    def __init__(
        self, routing: Routing, pieces: Sequence[Piece], detours: Detours, max_latency_ns: int | None
    ) -> None:
        self._max_latency_ns = max_latency_ns
        self._routing = routing
        self._pieces = pieces
        self._detours = detours
        region = self._region = detours.region
        self._normal_bps = look_up(routing.links, routing.bps, region.link)
        self._strands: dict[int, Strands] = {}
        self._found: list[_Detour] = []
        self._latency_ns = float(routing.latency_ns)
        # By failure and edge: what is detoured onto it, and what no longer reaches it.
        nothing = partial(np.zeros, len(region.link))
        self._added: defaultdict[_Failure, Floats] = defaultdict(nothing)
        self._lifted: defaultdict[_Failure, Floats] = defaultdict(nothing)

    def run(self) -> Routing:
        routing, region = self._routing, self._region
        for index, part in enumerate(routing.parts):
            if part:
                self._protect(index, part)
        extra_bps, detour_bps = np.zeros((2, len(region.link)))
        for failure, added in self._added.items():
            extra_bps = np.maximum(extra_bps, added - self._lifted.get(failure, 0))
            detour_bps = np.maximum(detour_bps, added)
        used = detour_bps > 0
        # A link that only detours use must still count as the grant's, so it books at least 1 bit/s.
        extra_bps[self._normal_bps == 0] = np.maximum(extra_bps, 1)[self._normal_bps == 0]
        links, bps = summed([(routing.links, routing.bps), (region.link[used], extra_bps[used])])
        parts = [
            part and part._replace(name=partial(self._name, index))
            for index, part in enumerate(routing.parts)
        ]
        detours = partial(self._backups, _rates(routing, links, region.link, detour_bps))
        return Routing(routing.room, parts, links, bps, int(self._latency_ns), detours)

    def _protect(self, index: int, part: Routed) -> None:
        region, piece, detours = self._region, self._pieces[index], self._detours
        if part.flows_per_nic == 1 and len(piece.senders.nic) * len(region.link) * 50 > _MOST_WORK:
            raise Obstacle("TOO_LARGE", "it is too large to protect; split it, or leave out `protect`")
        strands = self._strands[index] = strands_of(detours, piece, part)
        strand, edge = np.nonzero(strands.bps)
        if len(edge) * len(region.link) > _MOST_WORK:
            raise Obstacle("TOO_LARGE", "it is too large to protect; split it, or leave out `protect`")
        graph = region.graph
        ends_ns = sum(
            graph.delay_ns[2 * graph.fabric.nic_cable[ends.nic] + inward].max()
            for inward, ends in enumerate((piece.senders, piece.receivers))
        )
        own_bps = look_up(*summed([part[:2]]), region.link)
        order = detours.kind[edge].argsort(kind="stable")
        for rows in np.split(order, np.flatnonzero(np.diff(detours.kind[edge[order]])) + 1):
            for some in rows[:, None] if strands.pinned else [rows]:
                fractions = self._detour(index, strand[some], edge[some], ends_ns)
                self._count(strands, strand[some], edge[some], fractions, own_bps)

    def _detour(self, index: int, strand: Ints, edge: Ints, ends_ns: float) -> Floats:
        """Plans one detour for these hops, and gives the fraction of each that it puts on each edge."""
        region, strands, detours = self._region, self._strands[index], self._detours
        groups, row = np.unique(strands.group[strand], return_inverse=True)
        ways, start = detours.ways(edge, groups, row, self._normal_bps > 0), region.tail[edge]
        way_out = region.leaving(np.logical_or, ways)[row, start]
        if region.graph.fabric.height:
            came_down = region.entering(np.logical_or, (strands.bps[strand] > 0) & (region.slope == DOWN))
            goes_up = region.leaving(np.logical_or, ways & (region.slope == UP))[row, start]
            way_out &= ~(goes_up & came_down[np.arange(len(start)), start])
        if not way_out.all():
            raise self._unprotectable(edge[way_out.argmin()])

        def latency_ns(used: Bools) -> float:
            onward_ns = region.longest_delays_ns(used, groups)[row, start]
            return float((strands.since_ns[strand, start] + onward_ns).max() + ends_ns)

        if self._max_latency_ns is not None and latency_ns(ways) > self._max_latency_ns:
            ways = quickest(region, ways, groups)
        if strands.pinned:
            busiest = np.max(
                [self._added[each] - self._lifted.get(each, 0) for each in self._failures(edge[0])], 0
            )
            load_bps = np.maximum(self._normal_bps + busiest, 0) + strands.bps[strand[0], edge[0]]
            weights = detours.one_of(ways[0], start[0], groups[0], load_bps)[None]
        else:
            starts = np.zeros((len(groups), region.size))
            starts[row, start] = 1
            weights = detours.spread_over(ways, starts)
        toward, way = np.nonzero(weights)
        self._found.append(_Detour(index, strand, edge, groups, toward, way, weights[toward, way]))
        self._latency_ns = max(self._latency_ns, latency_ns(weights > 0))
        return region.flows(region.shares(weights)[row], (start[:, None] == np.arange(region.size)) * 1.0)

    def _count(self, strands: Strands, strand: Ints, edge: Ints, fractions: Floats, own_bps: Floats) -> None:
        region, bps = self._region, strands.bps[strand, edge]
        by_switch = np.zeros(len(region.link))
        for each in distinct(edge).tolist():
            mine = edge == each
            added = np.minimum(bps[mine] @ fractions[mine], own_bps[each] * fractions[mine].max(axis=0))
            by_switch += added
            for failure in self._failures(each):
                if failure[0] != "switch":
                    self._added[failure] += added
                # A path may cross one optical switch twice, and would then be lifted twice.
                if strands.additive and failure[0] != "optical":
                    starts = bps[mine, None] * (region.head[each] == np.arange(region.size))
                    self._lifted[failure] += region.flows(
                        region.shares(strands.weights[strand[mine]]), starts
                    ).sum(0)
        if (switch := int(self._detours.switch[edge[0]])) >= 0:
            by_receivers = sum(
                strands.through_bps[each, switch] * fractions[strand == each].max(axis=0)
                for each in distinct(strand).tolist()
            )
            self._added["switch", switch] += np.minimum(by_switch, by_receivers)

    def _failures(self, edge: int) -> list[_Failure]:
        causes = {
            "cable": self._detours.cable,
            "switch": self._detours.switch,
            "optical": self._detours.optical,
        }
        return [(kind, int(numbers[edge])) for kind, numbers in causes.items() if numbers[edge] >= 0]

    def _unprotectable(self, edge: int) -> Obstacle:
        graph, link = self._region.graph, int(self._region.link[edge])
        names, lost = graph.fabric.names, graph.fabric.describe_link(link)
        if self._detours.optical[edge] >= 0:
            lost = names[self._detours.optical[edge]]
        elif self._detours.switch[edge] >= 0:
            lost = names[graph.target[link]]
        way = "other way" + " that is free of deadlock" * graph.fabric.lossless
        return Obstacle("UNPROTECTABLE", f"if {lost} failed, {names[graph.source[link]]} would have no {way}")

    def _labels(self, index: int) -> Ints:
        """By bundle. A backup is part of a route, so these are named by the paths and detours together."""
        rows = [
            (self._region.link[found.edge], found.groups[found.row], found.weight) for found in self._found
        ]
        hashes = [
            scramble(link, self._region.destinations.leaves[group], weight).sum()
            for link, group, weight in rows
        ]
        for strands in self._strands.values():
            strand, edge = np.nonzero(strands.weights)
            leaves = self._region.destinations.leaves[strands.group[strand]]
            hashes.append(
                scramble(
                    strands.bundle[strand], leaves, self._region.link[edge], strands.weights[strand, edge]
                ).sum()
            )
        content = scramble(np.array(hashes), np.arange(len(hashes))).sum(keepdims=True)
        bundles = np.arange(self._strands[index].sender_bundle.max() + 1)
        return labels.label_of(scramble(content, np.array([index]), bundles))

    def _name(self, index: int) -> tuple[Ints, Routes]:
        region, strands, named = self._region, self._strands[index], self._labels(index)
        strand, edge = np.nonzero(strands.weights)
        return named[strands.sender_bundle], Routes(
            label=named[strands.bundle[strand]],
            leaf=region.destinations.leaves[strands.group[strand]],
            link=region.link[edge],
            weight=strands.weights[strand, edge].astype(np.int64),
        )

    def _backups(self, rates: dict[str, Ints]) -> tuple[Routes, Protection]:
        region = self._region
        named = {index: self._labels(index) for index in self._strands}
        parts, rows = [], []
        for found in self._found:
            strands = self._strands[found.piece]
            weights = np.zeros((len(region.destinations.node), len(region.link)))
            weights[found.groups[found.row], found.edge] = found.weight
            label, routes = labels.named_routes(region, weights)
            parts.append(routes)
            group = strands.group[found.strands]
            hop, way = np.nonzero(weights[group] * (region.tail == region.tail[found.edges, None]))
            rows.append(
                (
                    named[found.piece][strands.bundle[found.strands[hop]]],
                    region.destinations.leaves[group[hop]],
                    region.link[found.edges[hop]],
                    np.full(len(hop), label),
                    region.link[way],
                    weights[group[hop], way].astype(np.int64),
                )
            )
        columns = map(np.concatenate, zip(*rows, strict=True))
        return labels.joined(parts), Protection(**dict(zip(_COLUMNS, columns, strict=True)), **rates)
