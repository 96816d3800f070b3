"""Which packets a booking covers. No packet may belong to two bookings at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane
from controller.model.shared_hosts import coverage
from controller.model.time import Window
from controller.planning.arrays import ranges, runs
from controller.planning.calendar.windows import WindowIndex
from intents.model import Match, PortRange

_FEW_NICS = 64
_FEW_NODES = 4


class Claim(NamedTuple):
    """The matching packets from each sender to each receiver of the same stream."""

    match: Match
    sender_stream: Ints
    sender_nic: Ints
    receiver_stream: Ints
    receiver_nic: Ints


def claim_of(lane: Lane) -> Claim:
    return Claim(lane.match, lane.sender_stream, lane.sender_nic, lane.receiver_stream, lane.receiver_nic)


def overlap(one: Claim, other: Claim) -> bool:
    if not _matches_meet(one.match, other.match):
        return False
    sending = _streams_that_meet(one.sender_stream, one.sender_nic, other.sender_stream, other.sender_nic)
    if not len(sending):
        return False
    receiving = _streams_that_meet(
        one.receiver_stream, one.receiver_nic, other.receiver_stream, other.receiver_nic
    )
    return bool(len(receiving)) and bool(np.isin(sending, receiving).any())


class _Held(NamedTuple):
    key: int
    grant: Grant
    claim: Claim
    receiving: frozenset[int]


class _Index(NamedTuple):
    """Lanes by the nodes that they send from, which are their hosts or their leaves."""

    node_of_nic: Ints
    by_node: dict[int, WindowIndex[_Held]]

    def nodes(self, nics: Ints) -> frozenset[int]:
        nodes = self.node_of_nic[nics]
        return frozenset((nodes if len(nics) <= _FEW_NICS else runs(nodes)[0]).tolist())

    def near(self, claim: Claim, window: Window) -> list[_Held]:
        """The lanes that share a sending and a receiving node with it, by key."""
        indices = [self.by_node[node] for node in self.nodes(claim.sender_nic) if node in self.by_node]
        if not indices:
            return []
        if len(indices) > _FEW_NODES:
            lanes = WindowIndex.during_any(indices, window)
        else:
            lanes = (held for index in indices for held in index.during(window))
        apart = self.nodes(claim.receiver_nic).isdisjoint
        near = {held.key: held for held in lanes if not apart(held.receiving)}
        return [near[key] for key in sorted(near)]


class Claims:
    """The booked lanes. Small ones are found by host, since thousands of them may share a leaf."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._large, self._small = _Index(fabric.nic_leaf, {}), _Index(fabric.nic_host, {})

    def add(self, grant: Grant, owed: Grant | None = None) -> None:
        for key, lane, window in _lanes(grant, owed):
            index = self._index_of(lane)
            held = _Held(key, grant, self._covered(claim_of(lane)), index.nodes(lane.receiver_nic))
            for node in index.nodes(lane.sender_nic):
                (index.by_node.get(node) or index.by_node.setdefault(node, WindowIndex())).add(
                    window, key, held
                )

    def remove(self, grant: Grant, owed: Grant | None = None) -> None:
        for key, lane, window in _lanes(grant, owed):
            index = self._index_of(lane)
            for node in index.nodes(lane.sender_nic):
                index.by_node[node].remove(window, key)
                if not index.by_node[node]:
                    del index.by_node[node]

    def rivals(self, claims: Sequence[Claim], window: Window) -> Iterator[Grant]:
        """The grants that cover some of the same packets at some time in the window."""
        found: set[int] = set()
        for claim in map(self._covered, claims):
            for index in (self._large, self._small):
                for held in index.near(claim, window) if index.by_node else ():
                    if held.grant.number not in found and overlap(claim, held.claim):
                        found.add(held.grant.number)
                        yield held.grant

    def rivals_of(self, grant: Grant, window: Window) -> list[Grant]:
        return list(self.rivals([claim_of(lane) for lane in grant.lanes], window))

    def _covered(self, claim: Claim) -> Claim:
        return Claim(claim.match, *coverage(self._fabric, *claim[1:])) if self._fabric.shared_hosts else claim

    def _index_of(self, lane: Lane) -> _Index:
        return self._small if len(lane.sender_nic) + len(lane.receiver_nic) <= _FEW_NICS else self._large


def _lanes(grant: Grant, owed: Grant | None) -> list[tuple[int, Lane, Window]]:
    lanes = [(lane, each.window) for each in (grant, owed) if each for lane in each.lanes]
    # The number is in the low bits, by which dictionaries tell keys apart.
    return [(index << 48 | grant.number, lane, window) for index, (lane, window) in enumerate(lanes)]


def _matches_meet(one: Match, other: Match) -> bool:
    def ports_meet(a: PortRange | None, b: PortRange | None) -> bool:
        return a is None or b is None or (a.first <= b.last and b.first <= a.last)

    return (
        (one.protocol is None or other.protocol is None or one.protocol == other.protocol)
        and (one.dscp is None or other.dscp is None or one.dscp == other.dscp)
        and ports_meet(one.source_ports, other.source_ports)
        and ports_meet(one.destination_ports, other.destination_ports)
    )


def _streams_that_meet(streams: Ints, nics: Ints, other_streams: Ints, other_nics: Ints) -> Ints:
    """A number for each pair of streams, one from each side, that share a NIC."""
    order = other_nics.argsort()
    ordered = other_nics[order]
    mine, theirs = ranges(ordered.searchsorted(nics), ordered.searchsorted(nics, "right"))
    return streams[mine] << 32 | other_streams[order[theirs]]
