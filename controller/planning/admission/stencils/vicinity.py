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
from controller.model.ranks import nics_of_host
from controller.model.rules import PORT_BANK
from controller.planning.arrays import NO_INTS, kinds, ordinals
from controller.planning.routing.graph import Graph

MOST_NICS = 64
_MOST_UPLINKS = 4096
_KEPT_HOSTS = 1 << 14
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


class Nic(NamedTuple):
    port: int
    speed_bps: int
    cable_latency_ns: int
    # Of its leaf's ports. One classifier serves a bank.
    bank: int


class HostsShape(NamedTuple):
    canopy: Canopy
    # By host.
    nics: tuple[tuple[Nic, ...], ...]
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


class _Leaf(NamedTuple):
    # Equal for leaves that have the same canopy.
    kind: tuple[int, ...]
    trunks: Ints


class _Host(NamedTuple):
    shape: tuple[Nic, ...]
    nics: Ints
    links: Ints
    leaves: list[int]


class _Above(NamedTuple):
    canopy: Canopy
    # But for the leaves' own.
    trunks: Ints
    destinations: list[int]


def unpacked(packed: bytes) -> Ints:
    return np.frombuffer(packed, np.int64)


class Surveyor:
    """It remembers what it has seen of one fabric."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._hosts: dict[int, _Host] = {}
        self._leaves: dict[int, _Leaf | None] = {}
        self._above: dict[tuple[tuple[int, ...], ...], _Above | None] = {}

    def around(self, hosts: list[int]) -> Vicinity | None:
        """None if they are too large, or if names in them cannot be worked out from a shape."""
        if len(self._hosts) > _KEPT_HOSTS:
            self._hosts, self._leaves = {}, {}
        if len(self._above) > _KEPT_CANOPIES:
            self._above = {}
        known = [self._hosts.get(host) or self._hosts.setdefault(host, self._host(host)) for host in hosts]
        places: dict[int, int] = {}
        nic_leaves = tuple([places.setdefault(leaf, len(places)) for host in known for leaf in host.leaves])
        if not 0 < len(nic_leaves) <= MOST_NICS:
            return None
        leaves = []
        for node in places:
            if node not in self._leaves:
                self._leaves[node] = self._leaf(node)
            if (leaf := self._leaves[node]) is None:
                return None
            leaves.append(leaf)
        key = tuple([leaf.kind for leaf in leaves])
        if key not in self._above:
            self._above[key] = self._climb(np.array(list(places)))
        if (above := self._above[key]) is None:
            return None
        return Vicinity(
            HostsShape(above.canopy, tuple([host.shape for host in known]), nic_leaves),
            np.concatenate([host.nics for host in known]),
            np.concatenate([host.links for host in known]),
            np.concatenate([*[leaf.trunks for leaf in leaves], above.trunks]),
            np.array([*places, *above.destinations]),
        )

    def _host(self, host: int) -> _Host:
        fabric = self._graph.fabric
        nics = nics_of_host(fabric, host)
        cables = fabric.nic_cable[nics]
        columns = fabric.port_a, fabric.speed_bps, fabric.cable_latency_ns
        banks = tuple([port // PORT_BANK for port in fabric.port_b[cables].tolist()])
        shape = _nics(*[tuple(column[cables].tolist()) for column in columns], banks)
        return _Host(shape, nics, _both_ways(cables + cables), fabric.end_b[cables].tolist())

    def _leaf(self, leaf: int) -> _Leaf | None:
        fabric, tiers = self._graph.fabric, self._graph.tiers
        uplinks = tiers.uplinks_from(leaf)
        # A label names one of several parallel cables by its rank, which counts those that have gone.
        ranks = tiers.parallel_rank[uplinks >> 1]
        if fabric.tier.item(leaf) != 1 or (
            np.count_nonzero(ranks) and (ranks != ordinals(fabric.link_target[uplinks])).any()
        ):
            return None
        columns = tiers.family, fabric.pod, tiers.whole_pod, tiers.island
        return _Leaf(tuple([column.item(leaf) for column in columns]), _both_ways(uplinks))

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


@lru_cache(maxsize=1024)
def _nics(*columns: tuple[int, ...]) -> tuple[Nic, ...]:
    return tuple(map(Nic._make, zip(*columns, strict=True)))


def _both_ways(links: Ints) -> Ints:
    both = links.repeat(2)
    both[1::2] ^= 1
    return both


def _as_they_come(values: Ints) -> Ints:
    return values[np.sort(kinds(values)[0])] if len(values) else values


def _places(values: Ints, wanted: Ints) -> Ints:
    order = values.argsort()
    return order[values.searchsorted(wanted, sorter=order)]
