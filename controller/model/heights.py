"""What keeps a lossless fabric free of deadlock: no packet goes down and then up again.

Buffers that wait for each other in a circle need such a turn at their lowest switch. A tiered fabric has its
tiers to go by. A direct one gives each switch a height of its own, as up*/down* routing does.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection
from heapq import heappop, heappush

import numpy as np

from controller.model.arrays import Bools, Ints, distinct, runs
from controller.model.fabric import Fabric, Kind


def trunks_of(fabric: Fabric) -> Ints:
    """The links between switches, as cabled."""
    is_switch = fabric.kind == Kind.SWITCH
    return np.flatnonzero(
        np.repeat(fabric.cable_present & is_switch[fabric.end_a] & is_switch[fabric.end_b], 2)
    )


def first_heights(fabric: Fabric) -> tuple[int, ...]:
    """By node. Switches far from any host are highest, and then those near the best-connected switch."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components, dijkstra

    trunks, count = trunks_of(fabric), len(fabric.names)
    source, target = fabric.link_source[trunks], fabric.link_target[trunks]
    graph = csr_array((np.ones(len(trunks)), (source, target)), (count, count))

    def hops_from(nodes: Ints) -> Ints:
        hops = (
            dijkstra(graph, indices=nodes, unweighted=True, min_only=True) if len(nodes) else np.zeros(count)
        )
        return np.asarray(np.nan_to_num(hops, posinf=0), dtype=np.int64)

    inland = hops_from(np.flatnonzero(_has_hosts(fabric)))
    best_first = np.lexsort((-np.bincount(source, minlength=count), -inland))
    island = connected_components(graph, directed=False)[1]
    roots = best_first[np.unique(island[best_first], return_index=True)[1]]
    height = count - np.lexsort((hops_from(roots), -inland)).argsort()
    return tuple(rooted(fabric, height, source, target).tolist())


def extended_heights(old: Fabric, new: Fabric) -> tuple[int, ...]:
    """Installed routes rest on the old order, so it stays. New leaves go below it, and the rest above."""
    added = np.arange(1, len(new.names) - len(old.names) + 1)
    heights = np.where(_has_hosts(new)[len(old.names) :], min(old.height) - added, max(old.height) + added)
    return *old.height, *heights.tolist()


def rooted(fabric: Fabric, height: Ints, source: Ints, target: Ints) -> Ints:
    """Heights at which these links join every two leaves that they can. They change only if they must."""
    heights: list[int] = height.tolist()
    neighbours: defaultdict[int, list[int]] = defaultdict(list)
    for near, far in zip(source.tolist(), target.tolist(), strict=True):
        neighbours[near].append(far)
    result, is_leaf, seen = height.copy(), _has_hosts(fabric), set()
    for root in sorted(neighbours, key=heights.__getitem__, reverse=True):
        if root in seen:
            continue
        # Each next switch is the highest that has a neighbour above it.
        island, frontier, below_root = [], [(-heights[root], root)], {root}
        seen.add(root)
        while frontier:
            island.append(node := heappop(frontier)[1])
            for each in neighbours[node]:
                if node in below_root and heights[each] < heights[node]:
                    below_root.add(each)
                if each not in seen:
                    seen.add(each)
                    heappush(frontier, (-heights[each], each))
        if any(is_leaf[node] and node not in below_root for node in island):
            result[island] = np.sort(height[island])[::-1]
    return result


def planes_of(fabric: Fabric) -> Ints:
    """By link of a tiered fabric, a number for its plane: what hangs together above the leaves.

    A path keeps to one plane. So a detour may turn up again at a leaf, if only ever into a later plane.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, a, b = len(fabric.names), fabric.end_a, fabric.end_b
    upper = (fabric.tier > 1) | (fabric.kind == Kind.OCS)
    inner = fabric.cable_present & upper[a] & upper[b]
    graph = coo_array((np.ones(inner.sum()), (a[inner], b[inner])), (count, count))
    part = connected_components(graph, directed=False)[1]
    # An optical switch that joins only leaves comes first, as it may have no circuit to turn into.
    number = np.full(count, -1)
    switches = np.flatnonzero(fabric.tier > 1)
    parts, first = np.unique(part[switches], return_index=True)
    number[parts] = switches[first]
    return np.repeat(number[part[np.where(upper[b], b, a)]], 2)


class Turns:
    """Which way each switch may send packets that have no label, given the links that work.

    A switch that is above a leaf only goes down toward it, and only such a switch is entered from above.
    With tiers, "above" is as cabled, so routes from before and after any change may be mixed. Without them it
    goes by the working links, and so do the heights where they must; see `devices.stray_routes`.
    """

    def __init__(self, fabric: Fabric, source: Ints, target: Ints, shunned: Collection[int] = ()) -> None:
        """No packet may pass through a `shunned` switch."""
        self._is_shunned = np.zeros(len(fabric.names), dtype=np.bool_)
        self._height = fabric.tier
        if fabric.direct:
            self._is_shunned[list(shunned)] = True
            inner = ~(self._is_shunned[source] | self._is_shunned[target])
            height = rooted(fabric, np.array(fabric.height), source[inner], target[inner])
            self._height = height - self._is_shunned * (np.ptp(height) + 1)
        else:
            trunks = trunks_of(fabric)
            source, target = fabric.link_source[trunks], fabric.link_target[trunks]
        down = self._height[target] < self._height[source]
        self._upper, self._lower = source[down], target[down]
        self._above: dict[int, Bools] = {}

    def allows(self, leaf: int, source: Ints, target: Ints) -> Bools:
        """For each link from `source` to `target`."""
        above, descends = self._above_of(leaf), self._height[target] < self._height[source]
        welcome = ~self._is_shunned[target] | (target == leaf)
        return np.asarray(welcome & np.where(descends, above[target], ~above[source]))

    def above(self, leaves: Ints, switches: Ints) -> Bools:
        """With tiers: a row for each switch and a column for each leaf. A leaf is above itself."""
        above = np.zeros((len(self._height), -(-len(leaves) // 8)), dtype=np.uint8)
        above[leaves] = np.packbits(np.eye(len(leaves), dtype=np.bool_), axis=1)
        for tier in distinct(self._height[self._upper]).tolist():
            links = np.flatnonzero(self._height[self._upper] == tier)
            links = links[self._upper[links].argsort()]
            uppers, first = runs(self._upper[links])
            above[uppers] |= np.bitwise_or.reduceat(above[self._lower[links]], first)
        return np.unpackbits(above[switches], axis=1, count=len(leaves)).view(np.bool_)

    def _above_of(self, leaf: int) -> Bools:
        if leaf not in self._above:
            above = self._above[leaf] = np.zeros(len(self._height), dtype=np.bool_)
            above[leaf] = True
            welcome = ~self._is_shunned[self._lower] | (self._lower == leaf)
            while len(more := self._upper[welcome & above[self._lower] & ~above[self._upper]]):
                above[more] = True
        return self._above[leaf]


def _has_hosts(fabric: Fabric) -> Bools:
    return np.isin(np.arange(len(fabric.names)), list(fabric.leaf_prefix))
