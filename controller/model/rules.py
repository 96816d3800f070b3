"""A switch's state, in terms that every driver shares. Rates are the topology's, before a lab's scale.

    from a host:   port ─► tally ─► classifier ─► sender ─► pin ─┐  (or, if no sender claims it, peer)
    from a switch: port ─────────────────────────────────────────┤
                      ┌──────────────────────────────────────────┘
                      ├─ the address is local:  delivery ─► fence ─► receiver ─► floor ─► queue
                      └─ otherwise:             route ─► floor ─► queue

Only IPv4 is forwarded, and each switch decrements the TTL. The first leaf trusts nothing that a host wrote:
it drops a false source address, and overwrites the DSCP with the class, the destination MAC with the label
and the source MAC with the tag. The last leaf restores both MACs. A packet that no classifier and sender
claim has label and tag 0. A packet with no port or route rule is dropped.

A leaf answers its hosts' ARP requests with the gateway's MAC, and removes a tag that has only a priority.

A packet's class says who gives way at a full port, and never changes the order of a flow's packets.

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
# The part of a port's speed that is protected for SECONDARY traffic. TCP's acknowledgements need up to 4.4%.
CONTROL_SHARE = 0.05
# It is not booked, so on a port that is booked to the brim it shrinks to this.
LEAST_CONTROL_SHARE = 0.005
# How many pin rules a leaf holds.
MAX_PINS = 4096
# How many prefixes one rule's `sources` or `further_local` holds.
MAX_FURTHER_PREFIXES = 4096


class Table(StrEnum):
    SETTINGS = "settings"
    PORT = "port"
    TALLY = "tally"
    CLASSIFIER = "classifier"
    SENDER = "sender"
    PIN = "pin"
    PEER = "peer"
    ROUTE = "route"
    DELIVERY = "delivery"
    FENCE = "fence"
    RECEIVER = "receiver"
    FLOOR = "floor"
    QUEUE = "queue"
    FOREIGN = "foreign"


# Looking a member up in its class would take longer than the rest of making a key.
_SETTINGS, _PORT, _TALLY, _CLASSIFIER = Table.SETTINGS, Table.PORT, Table.TALLY, Table.CLASSIFIER
_SENDER, _PIN, _PEER, _ROUTE, _DELIVERY = Table.SENDER, Table.PIN, Table.PEER, Table.ROUTE, Table.DELIVERY
_FENCE, _RECEIVER, _FLOOR, _QUEUE = Table.FENCE, Table.RECEIVER, Table.FLOOR, Table.QUEUE


class TrafficClass(IntEnum):
    """BOOKED is within a floor, and SECONDARY within the control share. What exceeds either is BEST_EFFORT.

    CONTROL is probes and congestion notifications, which overtake the rest.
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
    """A packet to one of a leaf's own prefixes is delivered or dropped: routing it would make it loop.

    `local` is one of them, and is what marks a switch as a leaf. `further_local` holds the rest, sorted and
    distinct. They beat every route, however long, so none may hold an address that is on another leaf.
    """

    node: int
    hash_seed: int
    local: Prefix | None = None
    # As in SenderRule, for the packets that no sender claims.
    sample_every: int = 0
    further_local: tuple[Prefix, ...] = ()

    @property
    def key(self) -> RuleKey:
        return (_SETTINGS,)


class PortRule(NamedTuple):
    """Opens a port. `host_address` is the NIC behind it, or None where it faces another switch.

    The NIC may also send from `sources`, its further addresses and pod ranges, which are sorted and distinct.
    Classifiers, senders and peers go by the port, so they treat all its sources alike. Fences go by the
    address, so one that allows or denies a NIC needs a rule for each of these too.
    """

    port: int
    host_address: int | None
    sources: tuple[Prefix, ...] = ()

    @property
    def key(self) -> RuleKey:
        return (_PORT, self.port)


class TallyRule(NamedTuple):
    """Counts what this leaf's hosts send to a prefix (longest match), for the traffic matrix."""

    destination: Prefix

    @property
    def key(self) -> RuleKey:
        return (_TALLY, self.destination)


class ClassifierRule(NamedTuple):
    """Gives a tag to packets from a set of ports, which is sorted. Classifiers overlap only in a handover.

    There, the longest destination wins, then the narrowest match, then the fewest ports.
    A DSCP in `match` is the one that the host wrote.
    Each port range in `match` is an aligned power-of-two block, so that a rule is one entry on any device.
    """

    ports: tuple[int, ...]
    destination: Prefix
    match: Match
    tag: int

    @property
    def key(self) -> RuleKey:
        return (_CLASSIFIER, self.ports, self.destination, self.match)


class SenderRule(NamedTuple):
    """Labels a stream's packets from one NIC. Those above its share keep their label and tag, as best effort.

    A device that cannot demote by a meter leaves that to the floors.
    """

    tag: int
    port: int
    rate_bps: int
    label: int
    balancing: Balancing = Balancing.FLOW
    # One packet in this many carries in-band telemetry; 0 for none.
    sample_every: int = 0
    # What exceeds this is dropped; 0 for no ceiling.
    limit_bps: int = 0
    # Whether its bytes are also counted by destination address, in `CounterSample.pairs`.
    counts_pairs: bool = False

    @property
    def key(self) -> RuleKey:
        return (_SENDER, self.tag, self.port)


class PinRule(NamedTuple):
    """Gives a sender's packets to one NIC a label of their own. They still use the sender's share.

    With a `length`, it is for a prefix behind the NIC, which the label's routes must serve. The longest
    match wins, and a packet that matches no pin keeps its sender's label.
    """

    tag: int
    port: int
    address: int
    label: int
    length: int = 32

    @property
    def destination(self) -> Prefix:
        return Prefix(self.address, self.length)

    @property
    def key(self) -> RuleKey:
        return (_PIN, self.tag, self.port, self.address if self.length == 32 else self.destination)


class PeerRule(NamedTuple):
    """Makes packets that no sender claims SECONDARY, up to CONTROL_SHARE of their port's speed.

    They keep label and tag 0. `ports` is as in a classifier. These rules may overlap, since all say the same.
    """

    ports: tuple[int, ...]
    destination: Prefix

    @property
    def key(self) -> RuleKey:
        return (_PEER, self.ports, self.destination)


class NextHop(NamedTuple):
    port: int
    weight: int


class Backup(NamedTuple):
    """Where a packet goes if its next hop, `port`, is down. It takes `label`, and may turn back."""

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
        return (_ROUTE, self.label, self.destination)


class DeliveryRule(NamedTuple):
    """Sends packets for `address`, or for the prefix of that `length` (1 to 32), to a NIC.

    The longest match wins, and any delivery beats every route and local prefix. `mac` is the NIC's own, also
    for its further addresses and pod ranges: the host is their next hop, and routes a pod's packets onward.
    Only an address on a virtual function or a macvlan, which has a MAC of its own, needs that MAC instead.
    """

    address: int
    port: int
    mac: int
    length: int = 32

    @property
    def destination(self) -> Prefix:
        return Prefix(self.address, self.length)

    @property
    def key(self) -> RuleKey:
        return (_DELIVERY, self.address if self.length == 32 else self.destination)


class FenceRule(NamedTuple):
    """Who may reach the NIC on a port: the longest source prefix decides, and no match allows."""

    port: int
    source: Prefix
    allow: bool

    @property
    def key(self) -> RuleKey:
        return (_FENCE, self.port, self.source)


class ReceiverRule(NamedTuple):
    """Counts a stream's packets to one NIC. The port's floor keeps its share."""

    tag: int
    port: int
    rate_bps: int
    # What exceeds this is dropped, whatever its class; 0 for no ceiling.
    limit_bps: int = 0

    @property
    def key(self) -> RuleKey:
        return (_RECEIVER, self.tag, self.port)


class FloorRule(NamedTuple):
    """What a port owes the BOOKED packets whose tags have one intent's slot.

    Those above it go on as best effort, and so do all at a port that has no floor for them. So however a job
    aims its traffic, it cannot take another's floor.
    """

    slot: int
    port: int
    rate_bps: int

    @property
    def key(self) -> RuleKey:
        return (_FLOOR, self.slot, self.port)


class EcnCurve(NamedTuple):
    """Marking rises from 0 at `kmin` to `pmax` at `kmax`, and is certain above it."""

    kmin_packets: int
    kmax_packets: int
    pmax_percent: int


class QueueRule(NamedTuple):
    """One port's queueing. `booked_bps` is the sum of its floors. What they leave idle is lent."""

    port: int
    speed_bps: int
    booked_bps: int = 0
    # Sorted by class. A class without a curve is not marked.
    ecn: tuple[tuple[TrafficClass, EcnCurve], ...] = ()

    @property
    def secondary_bps(self) -> int:
        """The floor that all SECONDARY packets share."""
        unbooked_bps = max(self.speed_bps - self.booked_bps, self.speed_bps * LEAST_CONTROL_SHARE)
        return round(min(unbooked_bps, self.speed_bps * CONTROL_SHARE))

    @property
    def key(self) -> RuleKey:
        return (_QUEUE, self.port)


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
    | PinRule
    | PeerRule
    | RouteRule
    | DeliveryRule
    | FenceRule
    | ReceiverRule
    | FloorRule
    | QueueRule
    | ForeignRule
)
SwitchState: TypeAlias = dict[RuleKey, Rule]
