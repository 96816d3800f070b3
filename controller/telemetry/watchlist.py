"""The running intents, indexed the way that counters name them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant, has_phases
from controller.model.ranks import nics_of_hosts
from controller.model.rules import BEST_EFFORT_LABEL
from controller.model.tags import stream_tag
from controller.model.traffic import hosts_of
from controller.telemetry.directions import directions_of
from controller.telemetry.timeseries import NOTHING
from intents.errors import InputError
from intents.model import Intent

# By link, then by intent.
Floors: TypeAlias = dict[int, dict[int, int]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Watched:
    intent: Intent
    grant: Grant
    sample_every: int = 0
    # The ceiling, as a multiple of each share; 0 for none.
    limit: float = 0
    # It is owed what it asked for, and not only what it now holds.
    degraded: bool = False
    # Its status says that collisions cost it its rate.
    colliding: bool = False


class WatchedRule(NamedTuple):
    """A sender or receiver rule. `peer` is the leaf at the stream's other end, or NOTHING for several."""

    number: int
    direction: int
    stream: int
    nic: int
    peer: int
    # What it is owed, and what it holds. They differ while the booking is cut short.
    share_bps: float
    held_bps: float
    # Whether its pairs take best effort's routes, and so leave the booked links, unless they are pinned.
    roams: bool = False


class Watchlist:
    def __init__(self, fabric: Fabric) -> None:
        self.intents: dict[int, Watched] = {}
        # By intent: the links that it books and that a switch can count, sorted, and its floor on each.
        self.links: dict[int, Ints] = {}
        self.floors: dict[int, Ints] = {}
        # By intent: every NIC of its hosts, booked or not.
        self.nics: dict[int, Ints] = {}
        # By intent and direction: the leaves that must all have been read for its figures to be whole.
        self.leaves: dict[int, dict[int, set[int]]] = {}
        # By leaf, then (tag, port).
        self.senders: defaultdict[int, dict[tuple[int, int], WatchedRule]] = defaultdict(dict)
        self.receivers: defaultdict[int, dict[tuple[int, int], WatchedRule]] = defaultdict(dict)
        # By leaf, then (intent, port): the NIC. Not those of shared hosts, whose ports count all tenants.
        self.members: defaultdict[int, dict[tuple[int, int], int]] = defaultdict(dict)
        # The NICs whose meters nobody reads, because their hosts' agents are absent.
        self.uncounted: Collection[int] = ()
        self._fabric = fabric
        # Every intent's links, with its number and its floor on each, in the order of the links.
        self._booked: Ints | None = None

    def floors_on(self, links: Ints) -> Floors:
        if self._booked is None:
            numbers = np.repeat(list(self.links), [len(each) for each in self.links.values()])
            booked, floors = (np.concatenate([*each.values()]) for each in (self.links, self.floors))
            self._booked = np.array([booked, numbers, floors])[:, booked.argsort()]
        spans = zip(*(self._booked[0].searchsorted(links + past).tolist() for past in (0, 1)), strict=True)
        rows = (self._booked[1:, first:last].T.tolist() for first, last in spans)
        return dict(zip(links.tolist(), map(dict, rows), strict=True))

    def partly_counted(self) -> set[tuple[int, int]]:
        """The intents and directions that have a meter at such a NIC."""
        sides = (self.senders, self.receivers) if self.uncounted else ()
        meters = (meter for side in sides for at_leaf in side.values() for meter in at_leaf.values())
        return {meter[:2] for meter in meters if meter.nic in self.uncounted}

    def put(self, number: int, watched: Watched | None) -> None:
        fabric, self._booked = self._fabric, None
        if old := self.intents.pop(number, None):
            for side, leaf, key, _ in self._meters(old):
                # The next intent in its slot may have the key by now.
                if key in side[leaf] and side[leaf][key].number == number:
                    del side[leaf][key]
            for leaf, port, _ in self._unshared_places(self.nics[number]):
                del self.members[leaf][number, port]
            del self.links[number], self.floors[number], self.nics[number], self.leaves[number]
        if watched:
            self.intents[number], grant = watched, watched.grant
            rows = grant.links.argsort()
            rows = rows[fabric.kind[fabric.link_source[grant.links[rows]]] == Kind.SWITCH]
            self.links[number], self.floors[number] = grant.links[rows], grant.link_bps[rows]
            self.nics[number] = nics_of_hosts(fabric, self._hosts(watched))
            for leaf, port, nic in self._unshared_places(self.nics[number]):
                self.members[leaf][number, port] = nic
            leaves = self.leaves[number] = {}
            for side, leaf, key, meter in self._meters(watched):
                side[leaf][key] = meter
                leaves.setdefault(meter.direction, set()).add(leaf)

    def _hosts(self, watched: Watched) -> Ints:
        """By name, because a repair takes a host that is cut off out of the grant."""
        try:
            return hosts_of(self._fabric, watched.intent)
        except InputError:
            nics = [each for lane in watched.grant.lanes for each in (lane.sender_nic, lane.receiver_nic)]
            return np.unique(self._fabric.nic_host[np.concatenate([np.zeros(0, np.int64), *nics])])

    def _unshared_places(self, nics: Ints) -> list[list[int]]:
        fabric = self._fabric
        if fabric.shared_hosts:
            nics = nics[~np.isin(fabric.nic_host[nics], fabric.shared_hosts)]
        rows: list[list[int]] = np.column_stack(
            (fabric.nic_leaf[nics], fabric.nic_leaf_port[nics], nics)
        ).tolist()
        return rows

    def _meters(
        self, watched: Watched
    ) -> Iterator[tuple[dict[int, dict[tuple[int, int], WatchedRule]], int, tuple[int, int], WatchedRule]]:
        fabric, grant = self._fabric, watched.grant
        for direction, lane in directions_of(fabric, watched.intent, grant):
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
                has_pins = side is self.senders and grant.pins is not None
                roaming = lane.sender_label == BEST_EFFORT_LABEL if has_pins else nics < 0
                roaming |= has_pins and has_phases(fabric, lane, grant.pins)
                columns = (streams, nics, fabric.nic_leaf[nics], fabric.nic_leaf_port[nics], shares, roaming)
                for stream, nic, leaf, port, share, roams in zip(*(c.tolist() for c in columns), strict=True):
                    peer = peers.get(stream, NOTHING)
                    meter = WatchedRule(
                        grant.number, direction, stream, nic, peer, share * owed, share, roams
                    )
                    yield side, leaf, (stream_tag(grant.number, stream), port), meter
