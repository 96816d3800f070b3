"""The even split of a hose from the leaves of one pod to those of another, in closed form.

Leaves of a family have like uplinks, so the split is worked out once, for one leaf of each family. Any hose
between the two families then has those links above the leaves, and that leaf's part at each of its own.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.grant import ANY_LEAF, Routes
from controller.planning.arrays import runs, summed
from controller.planning.calendar.table_entries import GROUPS, ROUTES, TableUse, route_entries
from controller.planning.routing import labels
from controller.planning.routing.graph import Graph, ResidualCapacity
from controller.planning.routing.link_load import LeafDemand, LinkLoad
from controller.planning.routing.pieces import Ends, Piece, Shape
from controller.planning.routing.splitting import even_split


class _Stage(NamedTuple):
    """Links, with the fraction of the traffic that each carries and the weight of its route."""

    link: Ints
    fraction: Floats
    weight: Ints


class _Crossing(NamedTuple):
    """From one leaf to one other. The links of the first and last stages are in the order of uplinks."""

    up: _Stage
    middle: _Stage
    down: _Stage
    # What the routes of the middle lead to.
    toward: Ints
    delay_ns: float
    # Whether some switch has a choice of links.
    forks: bool
    # The entries of the middle, and those that spines need for each receiving leaf.
    middle_use: list[TableUse]
    down_use: list[TableUse]


class _Side(NamedTuple):
    leaves: Ints
    bps: Floats
    # A row for each leaf.
    links: Ints
    # Between a leaf and its furthest NIC.
    delay_ns: float


class PodHose:
    def __init__(self, graph: Graph, crossing: _Crossing, out: _Side, back: _Side) -> None:
        self._graph, self._crossing, self._out, self._back = graph, crossing, out, back
        self.total_bps = float(out.bps.sum())
        whole = min(self.total_bps, float(back.bps.sum()))
        self._links = np.concatenate((out.links.ravel(), crossing.middle.link, back.links.ravel()))
        loads = (
            (np.minimum(out.bps, whole)[:, None] * crossing.up.fraction).ravel(),
            whole * crossing.middle.fraction,
            (np.minimum(back.bps, whole)[:, None] * crossing.down.fraction).ravel(),
        )
        order = self._links.argsort(kind="stable")
        self.links: Ints = self._links[order]
        self.bps: Floats = np.concatenate(loads)[order]
        self.latency_ns = crossing.delay_ns + out.delay_ns + back.delay_ns
        self.forks = crossing.forks

    def routes(self) -> Routes:
        crossing, out, back = self._crossing, self._out, self._back
        toward = np.full(out.links.size, ANY_LEAF), crossing.toward, back.leaves.repeat(back.links.shape[1])
        up, down = (np.empty_like(side.links) for side in (out, back))
        up[:], down[:] = crossing.up.weight, crossing.down.weight
        return Routes(
            label=np.full(len(self._links), labels.even_label(self._graph)),
            leaf=np.concatenate(toward),
            link=self._links,
            weight=np.concatenate((up.ravel(), crossing.middle.weight, down.ravel())),
        )

    def table_use(self) -> list[TableUse]:
        """Of its routes, if each is one entry."""
        crossing, leaves = self._crossing, self._out.leaves
        return [
            (leaves, ROUTES, 1),
            (leaves, GROUPS, int(len(crossing.up.link) > 1)),
            *crossing.middle_use,
            *((at, table, count * len(self._back.leaves)) for at, table, count in crossing.down_use),
        ]


def pod_hose(graph: Graph, piece: Piece, more_pairs_than: int) -> PodHose | None:
    """None for any other piece, or one with too few pairs of leaves. It takes no account of full links."""
    if piece.shape is not Shape.HOSE or piece.matrix is not None or graph.fabric.direct or graph.circuits:
        return None
    if len(piece.senders.nic) * len(piece.receivers.nic) <= more_pairs_than:
        return None
    if not ((out := _side(graph, piece.senders, 0)) and (back := _side(graph, piece.receivers, 1))):
        return None
    source, destination, tiers = out.leaves[0], back.leaves[0], graph.tiers
    key = tiers.family.item(source), tiers.family.item(destination), tiers.whole_pod.item(destination)
    if key[0] == key[1] or len(out.leaves) * len(back.leaves) <= more_pairs_than:
        return None
    work_out = partial(_crossing, graph, out.leaves[:1], back.leaves[:1])
    crossing = graph.memo.recall(("crossing", *key), work_out, _size)
    return crossing and PodHose(graph, crossing, out, back)


def _size(crossing: _Crossing | None) -> int:
    return 100 + (len(crossing.middle.link) if crossing else 0)


def _side(graph: Graph, ends: Ends, inward: int) -> _Side | None:
    """None unless it has several leaves, all of one family."""
    fabric, tiers = graph.fabric, graph.tiers
    leaf = fabric.nic_leaf[ends.nic]
    if np.count_nonzero(leaf[1:] < leaf[:-1]):
        leaves, bps = summed([(leaf, ends.bps)])
    else:
        leaves, firsts = runs(leaf)
        bps = np.add.reduceat(ends.bps, firsts)
    family = tiers.family[leaves]
    if len(leaves) < 2 or np.count_nonzero((family != family[0]) | (fabric.tier[leaves] != 1)):
        return None
    delay_ns = graph.delay_ns[2 * fabric.nic_cable[ends.nic] + inward].max()
    return _Side(leaves, bps, tiers.uplinks_of_alike(leaves) ^ inward, float(delay_ns))


def _crossing(graph: Graph, source: Ints, destination: Ints) -> _Crossing | None:
    """None if the split leaves a link of its region out, or names the receiving leaf before its last hop."""
    one, none = np.ones(1), np.zeros(1)
    demand = LeafDemand(source, one, none, destination, one, none, None)
    spread = LinkLoad(ResidualCapacity(graph, None), demand, fine=False)
    if not len(spread.region.link) or not (split := even_split(spread, None)).standard:
        return None
    fractions, reached = spread.usage(split.weights, standard=True)
    if not fractions.all():
        return None
    routes = labels.split_routes(split, reached)[1]
    order, by_link = spread.region.member_link.argsort(), routes.link.argsort()
    links, toward = routes.link[by_link], routes.leaf[by_link]
    if not np.array_equal(links, spread.region.member_link[order]):
        return None
    first, last = graph.source[links] == source, graph.target[links] == destination
    middle = ~(first | last)
    if (toward[first] != ANY_LEAF).any() or (toward[middle] == destination).any():
        return None

    def stage(some: Ints) -> _Stage:
        rows = links.searchsorted(some)
        return _Stage(some, fractions[order[rows]], routes.weight[by_link[rows]])

    def use(rows: Ints) -> list[TableUse]:
        some = Routes(
            label=routes.label[rows],
            leaf=routes.leaf[rows],
            link=routes.link[rows],
            weight=routes.weight[rows],
        )
        entries = route_entries(graph.fabric, some) if len(rows) else []
        return [(at, table, 1) for at, table, _ in entries if len(at)]

    return _Crossing(
        stage(graph.tiers.uplinks_of(source)[1]),
        stage(links[middle]),
        stage(graph.tiers.uplinks_of(destination)[1] ^ 1),
        toward[middle],
        float(spread.latencies_ns(split.weights > 0, standard=True)[0, 0]),
        bool((spread.region.leaving(np.add, reached * 1) > 1).any()),
        use(by_link[middle]),
        use(by_link[last]),
    )
