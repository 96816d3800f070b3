"""What admission decides: a grant, which is all that the compiler needs, or a refusal.

    Grant ── Lane (one direction of one demand) ── sender and receiver rows, joined by stream
          └─ Routes (what each of its labels means at each switch)

A hose's direction is one stream, from all its senders to all its receivers. Each pinned pair is a stream of
its own. Packets carry their stream's tag, so the last leaf meters and counts them without classifying again.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.rules import BEST_EFFORT_LABEL
from controller.model.time import Window
from intents.model import Assurance, Balancing, Intent, Match, Steering

ANY_LEAF = -1
# Pod p is written as FIRST_POD - p where a route's leaf would go.
FIRST_POD = -2
_MOST_SWAPPED = 4096


def route_name(fabric: Fabric, leaf: int) -> str:
    if leaf == ANY_LEAF:
        return ""
    return fabric.names[leaf] if leaf >= 0 else f"pod {FIRST_POD - leaf}"


@dataclass(frozen=True, slots=True)
class Request:
    """An intent put to admission. `number` stands for the intent in grants, and is never reused."""

    number: int
    intent: Intent
    window: Window
    # Empty where nobody in particular asks, as in `weft plan`.
    tenant: str = ""
    # What it counts as against a quota, if that has been worked out.
    counted_bps: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Lane:
    """A sender row may send to each receiver row of the same stream. Streams are unique within a grant."""

    demand: int
    match: Match
    sender_stream: Ints
    sender_nic: Ints
    sender_bps: Ints
    sender_label: Ints
    receiver_stream: Ints
    receiver_nic: Ints
    receiver_bps: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class Routes:
    """One row for each next hop: under `label`, toward `leaf`, the link's source gives it this weight.

    A leaf with no row of its own at a switch takes its pod's, or else ANY_LEAF's. A label's meaning never
    changes: grants that share one agree on every switch and leaf to which either of them sends packets.
    """

    label: Ints
    leaf: Ints
    link: Ints
    weight: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class PinnedPairs:
    """Pairs of NICs within a stream that have a path, and so a label, of their own."""

    stream: Ints
    source_nic: Ints
    destination_nic: Ints
    label: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees:
    """The next hops that a grant rests on, where switches do not forward by label.

    Each NIC that receives from another leaf has a tree, which NICs that are reached alike share. At each
    switch that its traffic crosses, a tree either follows the site's own routing or has a pin.
    """

    steering: Steering
    # Sorted by NIC.
    nic: Ints
    nic_tree: Ints
    # A row for each next hop of a pin, sorted by tree.
    pin_tree: Ints
    pin_link: Ints
    followed_tree: Ints
    followed_switch: Ints
    # Of the site's next hops at those switches.
    fingerprint: int

    def pinned_hops(self) -> tuple[Ints, Ints]:
        """A row of NIC and link for each next hop of each pin."""
        first, end = (self.pin_tree.searchsorted(self.nic_tree + step) for step in (0, 1))
        counts = end - first
        rows = np.arange(counts.sum()) + (end - counts.cumsum()).repeat(counts)
        return self.nic.repeat(counts), self.pin_link[rows]


class FibrePair(NamedTuple):
    """A duplex circuit that joins two fibres (cables to one optical switch), the lower index first."""

    fibre_a: int
    fibre_b: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Protection:
    """What switches do by themselves when a next hop is down. The detour labels' routes are in `Routes`.

    A row says: where the route for (`label`, `leaf`) chose `link` and it is down, the packet takes
    `detour_label` and leaves by `detour_link`, with this weight among the rows that are otherwise equal.
    """

    label: Ints
    leaf: Ints
    link: Ints
    detour_label: Ints
    detour_link: Ints
    weight: Ints
    # By link of the grant: the worst case with nothing down, and of detoured packets after any one failure.
    # They do not peak together, so the grant's `link_bps` can be less than their sum.
    normal_bps: Ints
    detour_bps: Ints


def has_phases(fabric: Fabric, lane: Lane, pins: PinnedPairs | None) -> bool:
    """Whether only the lane's pinned pairs are booked. The rest take best effort's routes, where they may."""
    if pins is None or lane.sender_stream[0] not in pins.stream:
        return False
    return bool(fabric.height) or bool((lane.sender_label == BEST_EFFORT_LABEL).all())


class Leftover(NamedTuple):
    """What leaves that cannot be reprogrammed may go on sending under an intent's rules."""

    number: int
    # The version of the intent's grant that has room for all of it, or 0 if none has.
    version: int
    # Sorted, with a rate for each.
    links: tuple[int, ...]
    bps: tuple[int, ...]


class Outage(NamedTuple):
    """Cables that carry nothing for a time. A switch that is out is all of its cables."""

    cables: frozenset[int]
    window: Window
    # In place of cables: room that stays taken, whatever becomes of the booking that it was for.
    leftover: Leftover | None = None
    # False where the cables still carry traffic, and best effort keeps to them.
    routed_round: bool = True


@dataclass(frozen=True, eq=False, kw_only=True)
class Grant:
    number: int
    version: int
    window: Window
    # By demand.
    requested_bps: tuple[int, ...]
    held_bps: tuple[int, ...]
    assurance: Assurance
    # How many flows from each NIC the assurance assumes; 1 unless it is STATISTICAL.
    flows_per_nic: int
    balancing: Balancing
    latency_ns: int
    lanes: tuple[Lane, ...]
    routes: Routes
    # The worst case on each directed link that it uses.
    links: Ints
    link_bps: Ints
    # A row for each switch that it takes room in, with a column for each field of Space.
    switches: Ints
    switch_space: Ints
    circuits: tuple[FibrePair, ...] = ()
    protection: Protection | None = None
    # The pairs that are expected to be heavy. Their labels are in `routes`.
    pins: PinnedPairs | None = None
    # In place of `routes`, on a fabric that is not steered by label.
    trees: Trees | None = None
    # What admission set aside for it, if it has been given more, which it keeps while nobody else needs it.
    reserve: Grant | None = None
    # It could keep its assurance in less room, by hashing over fewer paths.
    roomy: bool = False
    # A collective was asked for with any algorithm, and only its ring is booked.
    ring_only: bool = False
    # Of a reserve: the one that a repair took from it. That room is kept while somebody may have to go back.
    owed: Grant | None = None

    @property
    def has_pairs_to_swap(self) -> bool:
        """Whether it is booked pair by pair, with several for a NIC, of which only some may be busy."""
        if len(self.lanes) != 1 or not len(self.routes.link) or self.pins:
            return False
        lane, pairs = self.lanes[0], len(self.lanes[0].sender_nic)
        pair_by_pair = len(np.unique(lane.sender_stream)) == pairs == len(lane.receiver_nic)
        return pair_by_pair and len(np.unique(lane.sender_nic)) < pairs <= _MOST_SWAPPED

    def still_owed(self) -> Grant | None:
        """What it is owed, within its window as that is now."""
        if (owed := (self.reserve or self).owed) is None:
            return None
        starts, ends = zip(owed.window, self.window, strict=True)
        return replace(owed, window=Window(max(starts), min(ends))) if max(starts) < min(ends) else None

    def with_owed(self, owed: Grant | None) -> Grant:
        if self.reserve:
            return replace(self, reserve=replace(self.reserve, owed=owed))
        return replace(self, owed=owed)

    def hosts(self, fabric: Fabric) -> list[int]:
        """Those that send or receive in a lane."""
        nics = [each for lane in self.lanes for each in (lane.sender_nic, lane.receiver_nic)]
        return list(np.unique(fabric.nic_host[np.concatenate([np.zeros(0, np.int64), *nics])]).tolist())

    def footprint(self) -> tuple[Ints, Ints]:
        """Every link, and every switch, in which it has or keeps room."""
        parts = [each for each in (self, self.reserve, (self.reserve or self).owed) if each]
        return _union([each.links for each in parts]), _union([each.switches for each in parts])

    def promises_more_than(self, other: Grant) -> bool:
        """Whether it covers traffic that the other does not, whatever their rates."""
        adapts = self.assurance is not Assurance.STATISTICAL and other.assurance is Assurance.STATISTICAL
        return bool(self.lanes) and (adapts or (other.ring_only and not self.ring_only))


def _union(ordered: list[Ints]) -> Ints:
    if all(np.array_equal(each, ordered[0]) for each in ordered[1:]):
        return ordered[0]
    return np.unique(np.concatenate(ordered))


@dataclass(frozen=True, slots=True, kw_only=True)
class Refusal:
    """Why not, and what would be admitted instead.

    The message names no other intent, so that the caller decides which of `blockers` the asker may see.
    """

    reason: str
    message: str
    bottleneck: str = ""
    blockers: tuple[int, ...] = ()
    max_bandwidth_bps: int = 0
    earliest_start_us: int | None = None
