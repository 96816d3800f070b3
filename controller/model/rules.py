"""A switch's state, in terms that every driver shares. Rates are the topology's, before a lab's scale.

    from a host:   port ─► tally ─► classifier ─► sender ─┐
    from a switch: port ──────────────────────────────────┤
                      ┌───────────────────────────────────┘
                      ├─ the address is local:  delivery ─► fence ─► receiver ─► queue
                      └─ otherwise:             route ─► queue

Only IPv4 is forwarded, and each switch decrements the TTL. The first leaf trusts nothing that a host wrote:
it drops a false source address, and overwrites the DSCP with the class, the destination MAC with the label
and the source MAC with the tag. The last leaf restores both MACs. A packet that no classifier and sender
claim has label and tag 0, and is best effort. A packet with no port or route rule is dropped.

Rules hold no device ids, so they are a pure function of the grants and survive a restart unchanged.
"""

from __future__ import annotations

from collections.abc import Hashable
from enum import IntEnum, StrEnum
from typing import NamedTuple, TypeAlias

from controller.model.addresses import Prefix
from intents.model import Balancing, Match

BEST_EFFORT_LABEL = 0
# Both MACs are unicast and locally administered, and hold a label or a tag in their low 40 bits.
LABEL_MAC_BASE = 0x06 << 40
TAG_MAC_BASE = 0x0A << 40
# A classifier matches a set of ports as a bitmap, so its ports all have the same `port // PORT_BANK`.
PORT_BANK = 32


class Table(StrEnum):
    SETTINGS = "settings"
    PORT = "port"
    TALLY = "tally"
    CLASSIFIER = "classifier"
    SENDER = "sender"
    ROUTE = "route"
    DELIVERY = "delivery"
    FENCE = "fence"
    RECEIVER = "receiver"
    QUEUE = "queue"
    FOREIGN = "foreign"


class TrafficClass(IntEnum):
    """The value is the queue's number.

    SECONDARY is booked traffic that may load a link beyond the plan: a STATISTICAL grant's, whose flows can
    collide, and any on a detour. In a queue of its own it cannot take from the grants that are exact.
    """

    BEST_EFFORT = 0
    BOOKED = 3
    SECONDARY = 4
    CONTROL = 7


DSCP = {
    TrafficClass.BEST_EFFORT: 0,
    TrafficClass.BOOKED: 26,
    TrafficClass.SECONDARY: 34,
    TrafficClass.CONTROL: 48,
}

RuleKey: TypeAlias = tuple[Table, *tuple[Hashable, ...]]


class SettingsRule(NamedTuple):
    """A packet to `local`, a leaf's own prefix, is delivered or dropped: routing it would make it loop."""

    node: int
    hash_seed: int
    local: Prefix | None = None
    # As in SenderRule, for the packets that no sender claims.
    sample_every: int = 0

    @property
    def key(self) -> RuleKey:
        return (Table.SETTINGS,)


class PortRule(NamedTuple):
    """Opens a port. `host_address` is the NIC behind it, or None where it faces another switch."""

    port: int
    host_address: int | None

    @property
    def key(self) -> RuleKey:
        return (Table.PORT, self.port)


class TallyRule(NamedTuple):
    """Counts what this leaf's hosts send to a prefix (longest match), for the traffic matrix."""

    destination: Prefix

    @property
    def key(self) -> RuleKey:
        return (Table.TALLY, self.destination)


class ClassifierRule(NamedTuple):
    """Gives a tag to packets from a set of ports, which is sorted. Classifiers overlap only in a handover.

    There, the longest destination wins, then the narrowest match, then the fewest ports.
    Each port range in `match` is an aligned power-of-two block, so that a rule is one entry on any device.
    """

    ports: tuple[int, ...]
    destination: Prefix
    match: Match
    tag: int

    @property
    def key(self) -> RuleKey:
        return (Table.CLASSIFIER, self.ports, self.destination, self.match)


class SenderRule(NamedTuple):
    """Labels a stream's packets from one NIC, and books those within its share.

    Excess keeps its label and tag but is best effort. It is dropped instead if it is RoCEv2, or if the device
    cannot demote. A `demoted` sender's packets are all best effort, and none is dropped for its rate.
    """

    tag: int
    port: int
    rate_bps: int
    label: int
    balancing: Balancing = Balancing.FLOW
    demoted: bool = False
    # One packet in this many carries in-band telemetry; 0 for none.
    sample_every: int = 0
    # Its booked packets are SECONDARY as far as the last leaf.
    hashed: bool = False

    @property
    def traffic_class(self) -> TrafficClass:
        if self.demoted:
            return TrafficClass.BEST_EFFORT
        return TrafficClass.SECONDARY if self.hashed else TrafficClass.BOOKED

    @property
    def key(self) -> RuleKey:
        return (Table.SENDER, self.tag, self.port)


class NextHop(NamedTuple):
    port: int
    weight: int


class Backup(NamedTuple):
    """Where a packet goes if its next hop, `port`, is down. It takes `label`, and BOOKED becomes SECONDARY.

    It may leave by the port it came in on. The last leaf treats SECONDARY as BOOKED.
    """

    port: int
    label: int
    next_hops: tuple[NextHop, ...]


class RouteRule(NamedTuple):
    """Longest match within a label. Next hops are sorted by port, and their weights share no factor."""

    label: int
    destination: Prefix
    next_hops: tuple[NextHop, ...]
    # Sorted by port. A packet whose next hop is down and has no backup is dropped.
    backups: tuple[Backup, ...] = ()

    @property
    def key(self) -> RuleKey:
        return (Table.ROUTE, self.label, self.destination)


class DeliveryRule(NamedTuple):
    address: int
    port: int
    mac: int

    @property
    def key(self) -> RuleKey:
        return (Table.DELIVERY, self.address)


class FenceRule(NamedTuple):
    """Who may reach the NIC on a port: the longest source prefix decides, and no match allows."""

    port: int
    source: Prefix
    allow: bool

    @property
    def key(self) -> RuleKey:
        return (Table.FENCE, self.port, self.source)


class ReceiverRule(NamedTuple):
    """Counts a stream's packets to one NIC, and drops the booked ones above its share.

    They are dropped, not demoted, because they have already taken booked room on the way here, and only loss
    makes their senders slow down. Best-effort packets pass without using the share.
    """

    tag: int
    port: int
    rate_bps: int

    @property
    def key(self) -> RuleKey:
        return (Table.RECEIVER, self.tag, self.port)


class EcnCurve(NamedTuple):
    """Marking rises from 0 at `kmin` to `pmax` at `kmax`, and is certain above it."""

    kmin_packets: int
    kmax_packets: int
    pmax_percent: int


class QueueRule(NamedTuple):
    """All the queues of one port. Best effort is owed what is not booked."""

    port: int
    speed_bps: int
    booked_bps: int = 0
    secondary_bps: int = 0
    # Sorted by class. A class without a curve is not marked.
    ecn: tuple[tuple[TrafficClass, EcnCurve], ...] = ()

    @property
    def key(self) -> RuleKey:
        return (Table.QUEUE, self.port)


class ForeignRule(NamedTuple):
    """Something read from a switch that Weft would not write. Only its driver understands `handle`."""

    handle: bytes
    description: str

    @property
    def key(self) -> RuleKey:
        return (Table.FOREIGN, self.handle)


Rule: TypeAlias = (
    SettingsRule
    | PortRule
    | TallyRule
    | ClassifierRule
    | SenderRule
    | RouteRule
    | DeliveryRule
    | FenceRule
    | ReceiverRule
    | QueueRule
    | ForeignRule
)
SwitchState: TypeAlias = dict[RuleKey, Rule]
