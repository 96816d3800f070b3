"""Which packets a booking covers. No packet may belong to two bookings at once."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane
from controller.model.time import Window
from controller.planning.arrays import ranges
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
    """Its first three fields tell it from any other, and sort it."""

    start_us: int
    number: int
    lane: int
    grant: Grant
    claim: Claim
    receiving_leaves: frozenset[int]


class _Sending:
    """The lanes that send from one leaf, by their start."""

    def __init__(self) -> None:
        self._held: list[_Held] = []
        self._lengths_us: list[int] = []

    def add(self, held: _Held) -> None:
        insort(self._held, held)
        insort(self._lengths_us, held.grant.window.end_us - held.start_us)

    def remove(self, grant: Grant, lane: int) -> None:
        start_us, end_us = grant.window
        del self._held[bisect_left(self._held, (start_us, grant.number, lane))]
        del self._lengths_us[bisect_left(self._lengths_us, end_us - start_us)]

    def around(self, window: Window) -> list[_Held]:
        """Those that start early enough to meet the window, and late enough if they were the longest."""
        if not self._held:
            return []
        first = bisect_left(self._held, (window.start_us - self._lengths_us[-1],))
        return self._held[first : bisect_left(self._held, (window.end_us,))]


class Claims:
    """The booked lanes, found by the leaves that they send from."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._by_leaf: defaultdict[int, _Sending] = defaultdict(_Sending)

    def add(self, grant: Grant) -> None:
        for index, lane in enumerate(grant.lanes):
            receiving = self._leaves(lane.receiver_nic)
            held = _Held(grant.window.start_us, grant.number, index, grant, claim_of(lane), receiving)
            for leaf in self._leaves(lane.sender_nic):
                self._by_leaf[leaf].add(held)

    def remove(self, grant: Grant) -> None:
        for index, lane in enumerate(grant.lanes):
            for leaf in self._leaves(lane.sender_nic):
                self._by_leaf[leaf].remove(grant, index)

    def rivals(self, claims: Sequence[Claim], window: Window) -> Iterable[Grant]:
        """The grants that cover some of the same packets at some time in the window."""
        found: dict[int, Grant] = {}
        for claim in claims:
            receiving = self._leaves(claim.receiver_nic)
            near = {
                (held.number, held.lane): held
                for leaf in self._leaves(claim.sender_nic)
                for held in self._by_leaf[leaf].around(window)
                if not receiving.isdisjoint(held.receiving_leaves)
            }
            for held in near.values():
                if held.grant.window.overlaps(window) and overlap(claim, held.claim):
                    found[held.number] = held.grant
        return found.values()

    def rivals_of(self, grant: Grant, window: Window) -> list[Grant]:
        return list(self.rivals([claim_of(lane) for lane in grant.lanes], window))

    def _leaves(self, nics: Ints) -> frozenset[int]:
        return frozenset(self._fabric.nic_leaf[nics].tolist())


def _matches_meet(one: Match, other: Match) -> bool:
    def ports_meet(a: PortRange | None, b: PortRange | None) -> bool:
        return a is None or b is None or (a.first <= b.last and b.first <= a.last)

    return (
        (one.protocol is None or other.protocol is None or one.protocol == other.protocol)
        and ports_meet(one.source_ports, other.source_ports)
        and ports_meet(one.destination_ports, other.destination_ports)
    )


def _streams_that_meet(streams: Ints, nics: Ints, other_streams: Ints, other_nics: Ints) -> Ints:
    """A number for each pair of streams, one from each side, that share a NIC."""
    order = other_nics.argsort()
    ordered = other_nics[order]
    mine, theirs = ranges(ordered.searchsorted(nics), ordered.searchsorted(nics, "right"))
    return streams[mine] << 32 | other_streams[order[theirs]]
