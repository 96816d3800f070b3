"""The fabric as the planner routes over it: switches, the links between them, and any circuits.

A circuit is a link from one fibre's switch to the other's. It goes by the number of the link that enters the
optical switch. On a tiered fabric a path climbs, may cross one circuit, and descends.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from copy import copy
from functools import cached_property
from weakref import WeakValueDictionary

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.forwarding.tables import ForwardingTables
from controller.model.grant import FibrePair
from controller.model.heights import planes_of
from controller.planning.arrays import NO_INTS, distinct, look_up, ordinals, ranges, scramble
from controller.planning.calendar.resources import Peaks
from controller.planning.routing.memo import Memo

_LEAST_BPS = 1e-300
# Of regions, each counted once for every group of leaves that it joins. That is about 25 MB.
_MOST_EDGES_KEPT = 500_000


class Tiers:
    """What follows from the cabling alone. It is worked out once for a fabric."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        source, target = fabric.link_source, fabric.link_target
        is_switch = (fabric.kind == Kind.SWITCH) & fabric.node_present
        self.trunks = np.flatnonzero(
            np.repeat(fabric.cable_present, 2) & is_switch[source] & is_switch[target]
        )
        up = self.trunks[fabric.tier[source[self.trunks]] < fabric.tier[target[self.trunks]]]
        # By switch, then parent, then cable: leaves of one family list corresponding links in one order.
        self.uplinks = up[np.lexsort((target[up], source[up]))]
        self._first_uplink = source[self.uplinks].searchsorted(np.arange(len(fabric.names) + 1))
        self.uplink_count = np.diff(self._first_uplink)

        cables = self.uplinks >> 1
        marks = scramble(
            target[self.uplinks],
            ordinals(source[self.uplinks]),
            fabric.speed_bps[cables],
            fabric.cable_latency_ns[cables],
        )
        # Equal for switches whose uplinks are alike.
        self.family = fabric.node_latency_ns.copy()
        np.add.at(self.family, source[self.uplinks], marks)
        height = self.height = np.array(fabric.height) if fabric.height else fabric.tier
        # Changes with anything that an even split depends on.
        self.signature = int(
            scramble(self.trunks, fabric.speed_bps[self.trunks >> 1], height[source[self.trunks]]).sum()
        )

    def uplinks_of(self, switches: Ints) -> tuple[Ints, Ints]:
        """As (index in `switches`, link)."""
        owner, position = ranges(self._first_uplink[switches], self._first_uplink[switches + 1])
        return owner, self.uplinks[position]

    def uplinks_of_alike(self, switches: Ints) -> Ints:
        """For switches with equally many: a row of links for each."""
        return self.uplinks[self._first_uplink[switches, None] + np.arange(self.uplink_count[switches[0]])]

    def climb(self, switches: Ints) -> Ints:
        """Every link on a way up from these switches."""
        found = [NO_INTS]
        while len(switches):
            found.append(self.uplinks_of(distinct(switches))[1])
            above = self._fabric.link_target[found[-1]]
            switches = above[self.uplink_count[above] > 0]
        return distinct(np.concatenate(found))

    @cached_property
    def parallel_rank(self) -> Ints:
        """By cable, its place among those that ever joined the same two nodes."""
        a, b = self._fabric.end_a, self._fabric.end_b
        return ordinals(np.minimum(a, b), np.maximum(a, b))

    @cached_property
    def whole_pod(self) -> Ints:
        """By leaf: its pod, if that has a prefix and all its leaves are of one family, and otherwise -1."""
        fabric = self._fabric
        members = defaultdict(list)
        for leaf in fabric.leaf_prefix:
            members[int(fabric.pod[leaf])].append(leaf)
        pods = np.full(len(fabric.names), -1)
        for pod, prefix in fabric.pod_prefix.items():
            leaves = members[pod]
            inside = all(prefix.contains(own.address) for leaf in leaves for own in fabric.prefixes_of(leaf))
            if inside and len(distinct(self.family[leaves])) == 1 and (fabric.tier[leaves] == 1).all():
                pods[leaves] = pod
        return pods

    @cached_property
    def plane(self) -> Ints:
        """By link."""
        return planes_of(self._fabric)

    @cached_property
    def upper_part(self) -> Ints:
        """By node, a number for what hangs together above the leaves."""
        return self._components(self.uplinks[self._fabric.tier[self._fabric.link_source[self.uplinks]] > 1])

    @cached_property
    def island(self) -> Ints:
        """By node. No cable or circuit can join switches of different islands."""
        fabric = self._fabric
        return self._components(
            2 * np.flatnonzero(fabric.cable_present & (fabric.kind[fabric.end_a] != Kind.HOST))
        )

    @cached_property
    def colour(self) -> Ints:
        """By uplink. From switches of a tier that can meet above it, one colour leads to one plane."""
        fabric = self._fabric
        colour = np.full(len(fabric.link_source), -1)
        tiers = fabric.tier[fabric.link_source[self.uplinks]]
        for tier in distinct(tiers).tolist():
            links = self.uplinks[tiers == tier]
            source = fabric.link_source[links]
            block = self._components(self.uplinks[tiers >= tier])[source]
            plane = self._components(self.uplinks[tiers > tier])[fabric.link_target[links]]
            keys = np.column_stack((block, plane, ordinals(source, plane)))
            kinds, kind = np.unique(keys, axis=0, return_inverse=True)
            colour[links] = ordinals(kinds[:, 0])[kind.reshape(-1)]
        return colour

    def _components(self, links: Ints) -> Ints:
        """By node, numbered in order. SciPy takes longer to import than this takes to run."""
        fabric = self._fabric
        root, a, b = np.arange(len(fabric.names)), fabric.link_source[links], fabric.link_target[links]
        while len(a):
            np.minimum.at(root, np.maximum(a, b), np.minimum(a, b))
            while (root != (further := root[root])).any():
                root = further
            apart = root[a] != root[b]
            a, b = root[a[apart]], root[b[apart]]
        return np.asarray((root == np.arange(len(root))).cumsum()[root] - 1)


# By the identity of their fabric, which they keep alive. A controller has several graphs of one fabric.
_tiers: WeakValueDictionary[int, Tiers] = WeakValueDictionary()


class Graph:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.tiers = _tiers.get(id(fabric)) or _tiers.setdefault(id(fabric), Tiers(fabric))
        self.memo = Memo(_MOST_EDGES_KEPT)
        # What `trial` worked out for the last grant, which widening that grant needs again.
        self.last_granted: object = None
        # With one port for each destination: the subnet manager's own tables, once they have been read.
        self.baseline: ForwardingTables | None = None
        self.circuits: tuple[FibrePair, ...] = ()
        self.circuit_links = NO_INTS
        # By link.
        self.source = fabric.link_source
        self.target = fabric.link_target
        self.capacity = np.repeat(fabric.bookable_bps * fabric.cable_present, 2)
        # Through the cable and the switch at its far end.
        self.delay_ns = np.repeat(fabric.cable_latency_ns, 2) + fabric.node_latency_ns[self.target]

    def with_circuits(self, circuits: Sequence[FibrePair]) -> Graph:
        if not circuits:
            return self
        graph = copy(self)
        graph.circuits = tuple(circuits)
        fibres = np.array(circuits, dtype=np.int64)
        near, far = 2 * fibres.ravel(), 2 * fibres[:, ::-1].ravel() + 1
        graph.circuit_links = near
        graph.target, graph.delay_ns = self.target.copy(), self.delay_ns.copy()
        graph.target[near] = self.target[far]
        graph.delay_ns[near] += self.delay_ns[far]
        return graph


class ResidualCapacity:
    """What each link has free throughout a window. With no peaks, nothing is booked and nothing is out."""

    def __init__(self, graph: Graph, peaks: Peaks | None) -> None:
        self.graph = graph
        self._peaks = peaks
        self._near = self._far = NO_INTS
        if graph.circuits:
            order = graph.circuit_links.argsort()
            self._near = graph.circuit_links[order]
            self._far = graph.circuit_links.reshape(-1, 2)[:, ::-1].ravel()[order] + 1

    def free(self, links: Ints) -> Floats:
        free = self._free(links)
        if len(self._near):
            place = np.minimum(self._near.searchsorted(links), len(self._near) - 1)
            lit = self._near[place] == links
            # Nothing is booked on the far fibre, but it may be slower, or out.
            near, far = links[lit], self._far[place[lit]]
            free[lit] = np.minimum(free[lit], self._free(far) - self.graph.capacity[near] + free[lit])
        return np.maximum(free, 0).astype(np.float64)

    def has(self, links: Ints, bps: Floats | float) -> Bools:
        """Whether each has this much free. It reads the calendar only where that is in doubt."""
        if self._peaks is None or len(self._near):
            return np.asarray(self.free(links) >= bps)
        enough: Bools = self.graph.capacity.take(links) - self._peaks.at_most(links) >= bps
        if np.count_nonzero(enough) < enough.size:
            doubtful = np.flatnonzero(~enough)
            needed = bps[doubtful] if isinstance(bps, np.ndarray) else bps
            enough[doubtful] = self.free(links[doubtful]) >= needed
        return enough

    def at_least(self, links: Ints) -> Floats:
        """No more than `free`, and quicker."""
        if self._peaks is None or len(self._near):
            return self.free(links)
        return np.asarray(np.maximum(self.graph.capacity[links] - self._peaks.at_most(links), 0.0))

    def has_any(self, links: Ints) -> Bools:
        return self.has(links, _LEAST_BPS)

    def _free(self, links: Ints) -> Ints:
        capacity = self.graph.capacity[links]
        return capacity if self._peaks is None else capacity - self._peaks.of(links)


class Allotment(ResidualCapacity):
    """Between switches, only this much of these links, which are sorted. The hosts' links are all free."""

    def __init__(self, graph: Graph, links: Ints, bps: Floats | Ints) -> None:
        super().__init__(graph, None)
        self.links, self._bps = links, bps

    def free(self, links: Ints) -> Floats:
        to_host = self.graph.fabric.kind[self.graph.fabric.end_a[links >> 1]] == Kind.HOST
        return np.where(to_host, self.graph.capacity[links], look_up(self.links, self._bps, links))
