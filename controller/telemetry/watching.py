"""The running intents, indexed the way that counters name them."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant, Lane, stream_tag
from controller.telemetry.figures import NOTHING
from intents.model import Collective, Hose, Inference, Intent, Job

# The most that one demand has, which is inference with tools.
_DIRECTIONS_PER_DEMAND = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Watched:
    intent: Intent
    grant: Grant
    sample_every: int = 0
    # It is owed what it asked for, and not only what it now holds.
    degraded: bool = False


class Meter(NamedTuple):
    """A sender or receiver rule. `peer` is the leaf at the stream's other end, or NOTHING for several."""

    number: int
    direction: int
    stream: int
    nic: int
    peer: int
    # What it is owed, and what the meter passes. They differ while the booking is cut short.
    share_bps: float
    held_bps: float


def directions_of(intent: Intent, grant: Grant) -> Iterator[tuple[int, Lane]]:
    """Each way of a hose is a direction, and any other demand is one."""
    seen: Counter[int] = Counter()
    for lane in grant.lanes:
        way = seen[lane.demand] if isinstance(intent.demands[lane.demand], Hose | Inference) else 0
        seen[lane.demand] += 1
        yield lane.demand * _DIRECTIONS_PER_DEMAND + min(way, _DIRECTIONS_PER_DEMAND - 1), lane


def demand_of(direction: int) -> int:
    return direction // _DIRECTIONS_PER_DEMAND


def is_collective(intent: Intent, direction: int) -> bool:
    return isinstance(intent.demands[demand_of(direction)], Collective | Job)


class Watchlist:
    def __init__(self, fabric: Fabric) -> None:
        self.intents: dict[int, Watched] = {}
        # By intent: the links that it books and that a switch can count, sorted.
        self.links: dict[int, Ints] = {}
        # By intent and direction: the leaves that must all have been read for its figures to be whole.
        self.leaves: dict[int, dict[int, set[int]]] = {}
        # By leaf, then (tag, port).
        self.senders: defaultdict[int, dict[tuple[int, int], Meter]] = defaultdict(dict)
        self.receivers: defaultdict[int, dict[tuple[int, int], Meter]] = defaultdict(dict)
        self._fabric = fabric

    def put(self, number: int, watched: Watched | None) -> None:
        if old := self.intents.pop(number, None):
            del self.links[number], self.leaves[number]
            for side, leaf, key, _ in self._meters(old):
                side[leaf].pop(key, None)
        if watched:
            self.intents[number] = watched
            links = watched.grant.links
            self.links[number] = np.sort(
                links[self._fabric.kind[self._fabric.link_source[links]] == Kind.SWITCH]
            )
            leaves = self.leaves[number] = {}
            for side, leaf, key, meter in self._meters(watched):
                side[leaf][key] = meter
                leaves.setdefault(meter.direction, set()).add(leaf)

    def _meters(
        self, watched: Watched
    ) -> Iterator[tuple[dict[int, dict[tuple[int, int], Meter]], int, tuple[int, int], Meter]]:
        fabric, grant = self._fabric, watched.grant
        for direction, lane in directions_of(watched.intent, grant):
            held_bps = grant.held_bps[lane.demand]
            owed = grant.requested_bps[lane.demand] / held_bps if watched.degraded and held_bps else 1
            sending = (lane.sender_stream, lane.sender_nic, lane.sender_bps)
            receiving = (lane.receiver_stream, lane.receiver_nic, lane.receiver_bps)
            for side, (streams, nics, shares), (far_streams, far_nics, _) in (
                (self.senders, sending, receiving),
                (self.receivers, receiving, sending),
            ):
                peers: dict[int, int] = {}
                for stream, leaf in zip(
                    far_streams.tolist(), fabric.nic_leaf[far_nics].tolist(), strict=True
                ):
                    peers[stream] = leaf if peers.get(stream, leaf) == leaf else NOTHING
                columns = (streams, nics, fabric.nic_leaf[nics], fabric.nic_leaf_port[nics], shares)
                for stream, nic, leaf, port, share in zip(*(c.tolist() for c in columns), strict=True):
                    meter = Meter(
                        grant.number, direction, stream, nic, peers.get(stream, NOTHING), share * owed, share
                    )
                    yield side, leaf, (stream_tag(grant.number, stream), port), meter
