"""The part of a tiered fabric that a few hosts can use, as a shape and the real names of its parts.

A shape numbers its nodes and cables from 0, so hosts that lie alike have the same one. Switches come first,
the leaves before the rest, and then hosts. Uplinks come first, by switch, and then the NICs' cables. End a of
a cable is its lower end.
"""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import ANY_LEAF, FIRST_POD
from controller.model.ranks import nics_by_host
from controller.model.rules import PORT_BANK
from controller.planning.arrays import NO_INTS, kinds, scramble
from controller.planning.routing.graph import Graph

MOST_NICS = 64
_MOST_UPLINKS = 4096
_KEPT_CANOPIES = 512


class Canopy(NamedTuple):
    """The shape of some leaves and all above them. Each field is a packed array, so that it is a key."""

    # By switch. Pods and islands are numbered from 0 too.
    tier: bytes
    pod: bytes
    whole_pod: bytes
    island: bytes
    node_latency_ns: bytes
    # By uplink.
    lower: bytes
    upper: bytes
    speed_bps: bytes
    cable_latency_ns: bytes


class HostsShape(NamedTuple):
    canopy: Canopy
    # By host, a packed row for each NIC: its port, speed and latency, and the bank of its leaf's port.
    nics: tuple[bytes, ...]
    # By NIC.
    leaves: tuple[int, ...]


class Vicinity(NamedTuple):
    shape: HostsShape
    nics: Ints
    # Both links of each cable, the rising one first.
    nic_links: Ints
    trunks: Ints
    # What a route can lead toward: each leaf, then each pod, then any leaf.
    destinations: Ints


class _Above(NamedTuple):
    canopy: Canopy
    # But for the leaves' own.
    trunks: Ints
    destinations: list[int]


def unpacked(packed: bytes) -> Ints:
    return np.frombuffer(packed, np.int64)


class Surveyor:
    """It lays one fabric out so that what belongs to a host, or to a leaf, is a slice."""

    def __init__(self, graph: Graph) -> None:
        self._graph, fabric, tiers = graph, graph.fabric, graph.tiers
        self._nics, self._first_nic = nics_by_host(fabric)
        cables = fabric.nic_cable[self._nics]
        self._nic_leaf, self._nic_links = fabric.end_b[cables], _both_ways(2 * cables).reshape(-1, 2)
        columns = (column[cables] for column in (fabric.port_a, fabric.speed_bps, fabric.cable_latency_ns))
        self._nic_shape = np.column_stack((*columns, fabric.port_b[cables] // PORT_BANK)).astype(np.int64)

        uplinks = tiers.uplinks[fabric.tier[fabric.link_source[tiers.uplinks]] == 1]
        leaf, parent = fabric.link_source[uplinks], fabric.link_target[uplinks]
        self._trunks, self._first_trunk = (
            _both_ways(uplinks),
            2 * leaf.searchsorted(np.arange(len(fabric.names) + 1)),
        )
        # By node: equal for leaves that have the same canopy, and 0 where no shape will do.
        self._kind = (scramble(tiers.family, fabric.pod, tiers.whole_pod, tiers.island) | 1) * (
            fabric.tier == 1
        )
        # A label names one of several parallel cables by its rank, which counts those that have gone.
        bundles = leaf << 32 | parent
        self._kind[
            leaf[tiers.parallel_rank[uplinks >> 1] != np.arange(len(leaf)) - bundles.searchsorted(bundles)]
        ] = 0
        self._above: dict[tuple[int, ...], _Above | None] = {}

    def around(self, hosts: list[int]) -> Vicinity | None:
        """None if they are too large, or if names in them cannot be worked out from a shape."""
        first, trunk = self._first_nic.item, self._first_trunk.item
        spans, places = [slice(first(host), first(host + 1)) for host in hosts], dict[int, int]()
        leaves = [
            places.setdefault(leaf, len(places)) for span in spans for leaf in self._nic_leaf[span].tolist()
        ]
        if not 0 < len(leaves) <= MOST_NICS or 0 in (key := tuple(map(self._kind.item, places))):
            return None
        if key not in self._above:
            if len(self._above) == _KEPT_CANOPIES:
                self._above.clear()
            self._above[key] = self._climb(np.array(list(places)))
        if (above := self._above[key]) is None:
            return None
        return Vicinity(
            HostsShape(
                above.canopy, tuple([self._nic_shape[span].tobytes() for span in spans]), tuple(leaves)
            ),
            np.concatenate([self._nics[span] for span in spans]),
            np.concatenate([self._nic_links[span] for span in spans], axis=None),
            np.concatenate([*[self._trunks[trunk(leaf) : trunk(leaf + 1)] for leaf in places], above.trunks]),
            np.array([*places, *above.destinations]),
        )

    def _climb(self, leaves: Ints) -> _Above | None:
        fabric, tiers = self._graph.fabric, self._graph.tiers
        switches, uplinks, level = leaves, NO_INTS, leaves
        while len(level):
            rising = tiers.uplinks_of(level)[1]
            parents = fabric.link_target[rising]
            if (
                len(uplinks) + len(rising) > _MOST_UPLINKS
                or (fabric.tier[parents] != fabric.tier[level[0]] + 1).any()
            ):
                return None
            level = _as_they_come(parents)
            switches, uplinks = np.append(switches, level), np.append(uplinks, rising)
        pods = _as_they_come(fabric.pod[switches])
        pods, islands = pods[pods >= 0], tiers.island[switches]
        columns = (
            fabric.tier[switches],
            _places(np.append(-1, pods), fabric.pod[switches]) - 1,
            _places(np.append(-1, pods), tiers.whole_pod[switches]) - 1,
            _places(_as_they_come(islands), islands),
            fabric.node_latency_ns[switches],
            _places(switches, fabric.link_source[uplinks]),
            _places(switches, fabric.link_target[uplinks]),
            fabric.speed_bps[uplinks >> 1],
            fabric.cable_latency_ns[uplinks >> 1],
        )
        return _Above(
            _shared(Canopy(*(column.astype(np.int64).tobytes() for column in columns))),
            _both_ways(uplinks[tiers.uplink_count[leaves].sum() :]),
            [*(FIRST_POD - pods).tolist(), ANY_LEAF],
        )


@lru_cache(maxsize=64)
def _shared(canopy: Canopy) -> Canopy:
    """One object for equal shapes, so that comparing them costs nothing."""
    return canopy


def _both_ways(links: Ints) -> Ints:
    both = links.repeat(2)
    both[1::2] ^= 1
    return both


def _as_they_come(values: Ints) -> Ints:
    return values[np.sort(kinds(values)[0])] if len(values) else values


def _places(values: Ints, wanted: Ints) -> Ints:
    order = values.argsort()
    return order[values.searchsorted(wanted, sorter=order)]
