"""Rules to table entries.

Each rule has one entry in its stage's `rules` table, and may have others that serve it. That one comes last,
so that whatever it leads a packet to is already there.
"""

from __future__ import annotations

from functools import lru_cache

from controller.devices.bmv2 import rates
from controller.devices.bmv2.constants import BALANCING, CONTROL_SHARE_OWNER, MAX_PORT, VerdictCode
from controller.devices.bmv2.pipeline import WATCH, Entry, Key
from controller.devices.driver import DeviceError
from controller.model.classifiers import narrowness
from controller.model.fabric import MAX_GROUP_WEIGHT, STANDARD_FRAME_BYTES
from controller.model.rules import (
    CONTROL_SHARE,
    PORT_BANK,
    ClassifierRule,
    DeliveryRule,
    FenceRule,
    FloorRule,
    NextHop,
    PeerRule,
    PinRule,
    PortRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    Rule,
    SenderRule,
    SettingsRule,
    TallyRule,
)
from intents.model import Match, PortRange

ANY = (0, 0)
# A value and a mask that no address matches.
NOWHERE = (1, 0)
ALL_PORT_BITS = 2**PORT_BANK - 1


def entries_of(rule: Rule, scale: float, frame_bytes: int = STANDARD_FRAME_BYTES) -> list[Entry]:
    match rule:
        case RouteRule():
            return _route(rule)
        case ClassifierRule():
            return [_classifier(rule)]
        case SenderRule(tag, port, rate_bps, label, balancing, sample_every, limit_bps, counts_pairs):
            parameters = (label, BALANCING[balancing], sample_every, limit_bps, counts_pairs)
            return [
                _share("sender", tag, port, rate_bps, scale, frame_bytes),
                *_limit_and_counts("sender", rule, scale, frame_bytes, rates.SENDER_LIMIT_BURST),
                Entry("sender.rules", (tag, port), "send", parameters),
            ]
        case ReceiverRule(tag, port, rate_bps, limit_bps):
            return [
                *_limit_and_counts("receiver", rule, scale, frame_bytes, rates.RECEIVER_LIMIT_BURST),
                Entry("receiver.rules", (tag, port), "receive", (rate_bps, limit_bps)),
            ]
        case FloorRule(number, port, rate_bps) if number < CONTROL_SHARE_OWNER:
            return _floor(number, port, rate_bps, rates.floor(rate_bps / scale, frame_bytes))
        case PinRule(tag, port, label=label):
            return [Entry("sender.pin.rules", (tag, _checked(port), rule.destination), "relabel", (label,))]
        case PeerRule(ports, destination):
            key = (*port_set(ports), (destination.address, destination.mask))
            return [Entry("sender.peer.rules", key, "befriend", priority=1)]
        case TallyRule(destination):
            return [Entry("tally.rules", (destination,), "count")]
        case DeliveryRule(port=port, mac=mac):
            return [Entry("delivery.rules", (rule.destination,), "deliver", (_checked(port), mac))]
        case FenceRule(port, source, allow):
            return [Entry("fence.rules", (_checked(port), source), "allow" if allow else "deny")]
        case QueueRule():
            return _queue(rule, scale, frame_bytes)
        case PortRule(port, None):
            liveness = Entry("route.liveness", (_checked(port),), WATCH, (port,))
            return [liveness, Entry("port.rules", (port,), "from_switch")]
        case PortRule(port, int(address), sources):
            return [
                *(Entry("port.sources", (port, prefix), "admit") for prefix in sources),
                Entry("port.rules", (_checked(port),), "from_host", (address,)),
            ]
        case SettingsRule(node, hash_seed, local, sample_every, further_local):
            own = (local.address, local.mask) if local else NOWHERE
            return [
                *(Entry("delivery.further_local", (prefix,), "own") for prefix in further_local),
                Entry("settings.rules", (1,), "configure", (node, hash_seed, sample_every, *own)),
            ]
    raise DeviceError(f"BMv2 cannot install {rule}")


def _checked(port: int) -> int:
    if not 1 <= port <= MAX_PORT:
        raise DeviceError(f"there is no port {port}: the pipeline has ports 1 to {MAX_PORT}")
    return port


def _route(rule: RouteRule) -> list[Entry]:
    key, length = (rule.label, rule.destination), rule.destination.length
    if not rule.next_hops:
        return [Entry("route.rules", key, "unreachable")]
    entries = [
        Entry(
            "route.backups",
            (*key, length, backup.port),
            "detour",
            (backup.label, *slots_of(backup.next_hops)),
        )
        for backup in rule.backups
    ]
    entries.append(
        Entry("route.rules", key, "forward", (*slots_of(rule.next_hops), length, bool(rule.backups)))
    )
    return entries


@lru_cache(maxsize=4096)
def slots_of(next_hops: tuple[NextHop, ...]) -> tuple[int, int]:
    total = sum(hop.weight for hop in next_hops)
    if not 1 <= total <= MAX_GROUP_WEIGHT:
        raise DeviceError(f"a route's weights add up to {total}, and must come to 1 to {MAX_GROUP_WEIGHT}")
    slots = b"".join(bytes([_checked(hop.port)]) * hop.weight for hop in next_hops)
    return int.from_bytes(slots, "little"), total


@lru_cache(maxsize=4096)
def port_set(ports: tuple[int, ...]) -> tuple[int, tuple[int, int]]:
    """The bank, and a match that requires the bits of its other ports to be zero."""
    banks = {_checked(port) // PORT_BANK for port in ports}
    if len(banks) != 1:
        raise DeviceError(f"a rule's ports must be in one bank of {PORT_BANK}: {ports}")
    return banks.pop(), (0, ALL_PORT_BITS ^ sum(1 << port % PORT_BANK for port in ports))


def _classifier(rule: ClassifierRule) -> Entry:
    ports, destination, match, tag = rule
    (bank, other_ports), (fields, narrow, given) = port_set(ports), match_fields(match)
    # Where two overlap: the longer prefix, then the narrower match, then the fewer ports.
    rank = destination.length << 12 | narrow << 6 | other_ports[1].bit_count()
    key = (bank, other_ports, (destination.address, destination.mask), *fields)
    return Entry("classifier.rules", key, "classify", (tag,), None, (rank + 1) << 2 | given)


@lru_cache(maxsize=4096)
def match_fields(match: Match) -> tuple[Key, int, int]:
    """Its part of a classifier's key, its narrowness, and the last two bits of the priority."""
    protocol = ANY if match.protocol is None else (match.protocol, 0xFF)
    dscp = ANY if match.dscp is None else (match.dscp, 0x3F)
    fields = (protocol, _block(match.source_ports), _block(match.destination_ports), dscp)
    # A range of every port has the same mask as no range, so two more bits record which were given.
    given = (match.source_ports is not None) << 1 | (match.destination_ports is not None)
    return fields, narrowness(match), given


def _block(ports: PortRange | None) -> tuple[int, int]:
    if ports is None:
        return ANY
    span = ports.last - ports.first
    if span & (span + 1) or ports.first & span:
        raise DeviceError(f"ports {ports.first}-{ports.last} are not an aligned block of a power of two")
    return (ports.first, 0xFFFF ^ span)


def _share(stage: str, tag: int, port: int, rate_bps: int, scale: float, frame_bytes: int) -> Entry:
    meter = rates.share_meter(rate_bps / scale, frame_bytes)
    return Entry(f"{stage}.share.bytes", (tag, _checked(port)), "meter_bytes", (rate_bps,), meter)


def _floor(owner: int, port: int, rate_bps: int, meters: rates.FloorMeters) -> list[Entry]:
    key = (owner, _checked(port))
    return [
        Entry("floor.packets", (*key, 0), "meter_packets", (), meters.packets),
        Entry("floor.packets", (*key, 1), "meter_packets", (), meters.acks),
        Entry("floor.rules", key, "owe", (rate_bps,), meters.octets),
    ]


def _limit_and_counts(
    stage: str, rule: SenderRule | ReceiverRule, scale: float, frame_bytes: int, bursts: int
) -> list[Entry]:
    key = (rule.tag, _checked(rule.port))
    entries = [Entry(f"{stage}.verdicts.counts", (*key, verdict), "count") for verdict in VerdictCode]
    if rule.limit_bps:
        meter = rates.limit_meter(rule.limit_bps / scale, frame_bytes, bursts)
        entries.append(Entry(f"{stage}.limit.bytes", key, "meter_bytes", (), meter))
    return entries


def _queue(rule: QueueRule, scale: float, frame_bytes: int) -> list[Entry]:
    key = (_checked(rule.port),)
    control_floor = rates.control_floor(rule.secondary_bps / scale, frame_bytes)
    notifications = rates.notification_meter(rule.speed_bps / scale)
    queue = rates.queue(rule.speed_bps / scale, rule.booked_bps / scale, frame_bytes)
    return [
        *(Entry("queue.curves", (*key, traffic_class), "follow", curve) for traffic_class, curve in rule.ecn),
        Entry("sender.notifications", key, "meter_notifications", (), notifications),
        _share("sender.peer", 0, rule.port, round(rule.speed_bps * CONTROL_SHARE), scale, frame_bytes),
        *_floor(CONTROL_SHARE_OWNER, rule.port, rule.secondary_bps, control_floor),
        Entry("queue.rules", key, "serve", (rule.speed_bps, rule.booked_bps, *queue)),
    ]
