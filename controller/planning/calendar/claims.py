"""Which packets a booking covers. No packet may belong to two bookings at once."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints, changes
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane
from controller.model.shared_hosts import coverage
from controller.model.time import Window
from controller.planning.arrays import ranges
from controller.planning.calendar.windows import WindowIndex
from intents.model import Match, PortRange

_FEW_NICS = 64
_MANY_NICS = 512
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


def _marks(nodes: frozenset[int]) -> int:
    """A set of bits. Neighbours share one, as do a few nodes that are far apart."""
    return sum([1 << bit for bit in {node >> 3 & 511 for node in nodes}])


class _Index(NamedTuple):
    """Lanes by the nodes that they send from, which are their hosts or their leaves."""

    node_of_nic: Ints
    by_node: dict[int, WindowIndex[_Held]]
    # By node, the marks of all that it has sent to since it last had no lane.
    sent_to: dict[int, int]

    def nodes(self, nics: Ints) -> frozenset[int]:
        nodes = self.node_of_nic.take(nics)
        return frozenset((nodes if len(nics) <= _FEW_NICS else nodes[changes(nodes)]).tolist())

    def near(self, claim: Claim, window: Window) -> list[_Held]:
        """The lanes that share a sending and a receiving node with it, by key."""
        nodes = self.nodes(claim.sender_nic) if self.by_node else ()
        if not (sending := self.by_node.keys() & nodes):
            return []
        receiving = self.nodes(claim.receiver_nic)
        marks, sent_to = _marks(receiving), self.sent_to
        if not (indices := [self.by_node[node] for node in sending if sent_to[node] & marks]):
            return []
        if len(indices) > _FEW_NODES:
            lanes = WindowIndex.during_any(indices, window)
        else:
            lanes = (held for index in indices for held in index.during(window))
        apart = receiving.isdisjoint
        near = {held.key: held for held in lanes if not apart(held.receiving)}
        return [near[key] for key in sorted(near)]

    def add(self, key: int, grant: Grant, claim: Claim, window: Window) -> None:
        held, by_node = _Held(key, grant, claim, self.nodes(claim.receiver_nic)), self.by_node
        marks = _marks(held.receiving)
        for node in self.nodes(claim.sender_nic):
            self.sent_to[node] = self.sent_to.get(node, 0) | marks
            (by_node.get(node) or by_node.setdefault(node, WindowIndex())).add(window, key, held)

    def remove(self, key: int, lane: Lane, window: Window) -> None:
        for node in self.nodes(lane.sender_nic):
            self.by_node[node].remove(window, key)
            if not self.by_node[node]:
                del self.by_node[node], self.sent_to[node]


class _Spans:
    """Lanes by the ranges of their sending leaves, receiving leaves and time, all compared at once."""

    def __init__(self, fabric: Fabric) -> None:
        self._leaf = fabric.nic_leaf
        self._lanes: list[_Held] = []
        self._column: dict[int, int] = {}
        # A column for each lane: where its three ranges start, and then where they end, negated.
        self._table = np.empty((6, 0), np.int64)

    def near(self, claim: Claim, window: Window) -> list[_Held]:
        """As `_Index.near`, give or take some that share no packet with it."""
        if not self._lanes:
            return []
        limits = -self._ranges(claim, window).reshape(2, 3)[::-1].ravel()
        meets = (self._table[:, : len(self._lanes)] <= limits[:, None]).all(axis=0)
        near = sorted(map(self._lanes.__getitem__, np.flatnonzero(meets).tolist()))
        near = [held for held in near if _matches_meet(claim.match, held.claim.match)]
        apart = frozenset(self._leaf[claim.receiver_nic].tolist() if near else ()).isdisjoint
        return [held for held in near if not apart(held.receiving)]

    def add(self, key: int, grant: Grant, claim: Claim, window: Window) -> None:
        column = self._column[key] = len(self._lanes)
        if column == self._table.shape[1]:
            self._table = np.pad(self._table, ((0, 0), (0, column + 1)))
        self._table[:, column] = self._ranges(claim, window)
        self._lanes.append(_Held(key, grant, claim, frozenset(self._leaf[claim.receiver_nic].tolist())))

    def remove(self, key: int, lane: Lane, window: Window) -> None:
        column, last = self._column.pop(key), self._lanes.pop()
        if last.key != key:
            self._lanes[column], self._column[last.key] = last, column
            self._table[:, column] = self._table[:, len(self._lanes)]

    def _ranges(self, claim: Claim, window: Window) -> Ints:
        out, back = self._leaf[claim.sender_nic], self._leaf[claim.receiver_nic]
        return np.array((out.min(), back.min(), window.start_us, -out.max(), -back.max(), 1 - window.end_us))


class Claims:
    """The booked lanes.

    Small ones are found by host, since thousands of them may share a leaf, and larger ones by leaf. The
    largest would be listed under so many leaves that it is quicker to compare them all.
    """

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._indices = _Index(fabric.nic_host, {}, {}), _Index(fabric.nic_leaf, {}, {}), _Spans(fabric)

    def add(self, grant: Grant, owed: Grant | None = None) -> None:
        for key, lane, window in _lanes(grant, owed):
            self._index_of(lane).add(key, grant, self._covered(claim_of(lane)), window)

    def remove(self, grant: Grant, owed: Grant | None = None) -> None:
        for key, lane, window in _lanes(grant, owed):
            self._index_of(lane).remove(key, lane, window)

    def rivals(self, claims: Sequence[Claim], window: Window) -> Iterator[Grant]:
        """The grants that cover some of the same packets at some time in the window."""
        found: set[int] = set()
        for claim in map(self._covered, claims):
            for index in self._indices:
                for held in index.near(claim, window):
                    if held.grant.number not in found and overlap(claim, held.claim):
                        found.add(held.grant.number)
                        yield held.grant

    def rivals_of(self, grant: Grant, window: Window) -> list[Grant]:
        return list(self.rivals([claim_of(lane) for lane in grant.lanes], window))

    def _covered(self, claim: Claim) -> Claim:
        return Claim(claim.match, *coverage(self._fabric, *claim[1:])) if self._fabric.shared_hosts else claim

    def _index_of(self, lane: Lane) -> _Index | _Spans:
        nics = len(lane.sender_nic) + len(lane.receiver_nic)
        return self._indices[(nics > _FEW_NICS) + (nics > _MANY_NICS)]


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
