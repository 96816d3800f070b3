"""Which packets a booking covers. No packet may belong to two bookings at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane
from controller.model.shared_hosts import coverage
from controller.model.time import Window
from controller.planning.arrays import ranges
from controller.planning.calendar.windows import WindowIndex
from intents.model import Match, PortRange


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
    receiving_leaves: frozenset[int]


class Claims:
    """The booked lanes, found by the leaves that they send from."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._by_leaf: defaultdict[int, WindowIndex[_Held]] = defaultdict(WindowIndex)

    def add(self, grant: Grant, owed: Grant | None = None) -> None:
        for key, lane, window in _lanes(grant, owed):
            held = _Held(key, grant, self._covered(claim_of(lane)), self._leaves(lane.receiver_nic))
            for leaf in self._leaves(lane.sender_nic):
                self._by_leaf[leaf].add(window, key, held)

    def remove(self, grant: Grant, owed: Grant | None = None) -> None:
        for key, lane, window in _lanes(grant, owed):
            for leaf in self._leaves(lane.sender_nic):
                self._by_leaf[leaf].remove(window, key)

    def rivals(self, claims: Sequence[Claim], window: Window) -> Iterator[Grant]:
        """The grants that cover some of the same packets at some time in the window."""
        found: set[int] = set()
        for claim in map(self._covered, claims):
            receiving, seen = self._leaves(claim.receiver_nic), set()
            for leaf in sorted(self._leaves(claim.sender_nic)):
                for key, grant, theirs, leaves in self._by_leaf[leaf].during(window):
                    if key not in seen and grant.number not in found and not receiving.isdisjoint(leaves):
                        seen.add(key)
                        if overlap(claim, theirs):
                            found.add(grant.number)
                            yield grant

    def rivals_of(self, grant: Grant, window: Window) -> list[Grant]:
        return list(self.rivals([claim_of(lane) for lane in grant.lanes], window))

    def _covered(self, claim: Claim) -> Claim:
        return Claim(claim.match, *coverage(self._fabric, *claim[1:])) if self._fabric.shared_hosts else claim

    def _leaves(self, nics: Ints) -> frozenset[int]:
        return frozenset(self._fabric.nic_leaf[nics].tolist())


def _lanes(grant: Grant, owed: Grant | None) -> list[tuple[int, Lane, Window]]:
    lanes = [(lane, each.window) for each in (grant, owed) if each for lane in each.lanes]
    return [(grant.number << 32 | index, lane, window) for index, (lane, window) in enumerate(lanes)]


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
