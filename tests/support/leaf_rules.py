"""Rules and packets for the leaf on the bench."""

from ipaddress import IPv4Address, IPv4Network

from controller.devices.reference_switch import TCP, UDP, SwitchPacket
from controller.model.addresses import EVERYWHERE, GATEWAY_MAC, Prefix
from controller.model.rules import (
    LABEL_MAC_BASE,
    TAG_MAC_BASE,
    ClassifierRule,
    DeliveryRule,
    EcnCurve,
    FenceRule,
    FloorRule,
    NextHop,
    PeerRule,
    PinRule,
    PortRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    SenderRule,
    SettingsRule,
    TallyRule,
    TrafficClass,
)
from controller.model.tags import tag_owner
from intents.model import ANY_TRAFFIC, Balancing, Match, PortRange
from tests.support.bench import HOST_PORTS, LEAF, SPEED_BPS, UPLINKS

GBPS = 10**9
TAG, LABEL = 0x12_3456_789A, 0xBC_DEF0_1234
NUMBER = tag_owner(TAG)


def ip(text):
    return int(IPv4Address(text))


def prefix(text):
    network = IPv4Network(text)
    return Prefix(int(network.network_address), network.prefixlen)


LOCAL, REMOTE = prefix("10.0.1.0/24"), prefix("10.0.2.0/24")
FAR_HOST = ip("10.0.2.1")


def host(port):
    return LOCAL.address + port


def mac(port):
    return 0x02_00_00_00_00_00 | host(port)


def route(label, destination, weights):
    return RouteRule(label, destination, tuple(NextHop(*hop) for hop in sorted(weights.items())))


FLOORS = [FloorRule(NUMBER, port, 200 * GBPS) for port in HOST_PORTS + UPLINKS]
BASE = [
    SettingsRule(LEAF, 0x1234_5678, LOCAL),
    *(PortRule(port, host(port)) for port in HOST_PORTS),
    *(PortRule(port, None) for port in UPLINKS),
    *(DeliveryRule(host(port), port, mac(port)) for port in HOST_PORTS),
    *(QueueRule(port, SPEED_BPS, 200 * GBPS) for port in HOST_PORTS + UPLINKS),
    *FLOORS,
    route(0, prefix("10.0.0.0/16"), {4: 1}),
]
CLASSIFIER = ClassifierRule((1, 2), REMOTE, ANY_TRAFFIC, TAG)
SENDER = SenderRule(TAG, 1, 200 * GBPS, LABEL)
RECEIVER = ReceiverRule(TAG, 1, 200 * GBPS)
ROUTE = route(LABEL, REMOTE, {5: 1})
BOOKING = [ROUTE, RECEIVER, SENDER, CLASSIFIER]
PIN_LABEL = 0xFE_DCBA_9876
PIN_ROUTE = route(PIN_LABEL, REMOTE, {6: 1})
PIN = PinRule(TAG, 1, FAR_HOST, PIN_LABEL)
PEER = PeerRule((1, 2), REMOTE)
# The NIC on port 1 has a pod range and a second address. The leaf has two further prefixes, which best
# effort's route also covers.
PODS, SECOND = prefix("10.0.64.0/26"), prefix("10.0.9.7/32")
FURTHER = [
    SettingsRule(LEAF, 0x1234_5678, LOCAL, further_local=(prefix("10.0.9.6/31"), prefix("10.0.64.0/24"))),
    PortRule(1, host(1), (SECOND, PODS)),
    DeliveryRule(PODS.address, 1, mac(1), PODS.length),
    DeliveryRule(SECOND.address, 1, mac(1)),
]


def from_host(port, destination=FAR_HOST, **fields):
    usual = SwitchPacket(host(port), destination, UDP, 1000, 2000, source_mac=mac(port))
    return port, usual._replace(**fields)


def from_spine(destination, label=0, tag=0, **fields):
    return 4, labelled(SwitchPacket(FAR_HOST, destination, UDP, 1000, 2000), label, tag)._replace(**fields)


def labelled(packet, label, tag):
    return packet._replace(destination_mac=LABEL_MAC_BASE | label, source_mac=TAG_MAC_BASE | tag)


def routed(arrival, port, label=0, tag=0, dscp=0):
    _, packet = arrival
    return port, labelled(packet, label, tag)._replace(dscp=dscp, ttl=packet.ttl - 1)


def delivered(arrival, port, dscp=0):
    _, packet = arrival
    return port, packet._replace(
        destination_mac=mac(port), source_mac=GATEWAY_MAC, dscp=dscp, ttl=packet.ttl - 1
    )


def random_rule(random):
    """Any well-formed rule. Keys come from small sets, so that rules often replace each other."""
    pick = random.choice
    port, host_port = pick(HOST_PORTS + UPLINKS), pick(HOST_PORTS)
    tag, label = pick([1, 2, TAG, 2**40 - 1]), pick([0, 1, LABEL, 2**40 - 1])
    place = pick([EVERYWHERE, LOCAL, REMOTE, prefix("10.0.2.1/32"), prefix("128.0.0.0/1")])
    rate = pick([1, 333_333_333, random.randrange(GBPS, SPEED_BPS), SPEED_BPS])
    ranges = [None, PortRange(32768, 65535), PortRange(0, 0), PortRange(4791, 4791), PortRange(1024, 2047)]
    match = pick([ANY_TRAFFIC, Match(1), Match(pick([TCP, UDP]), pick(ranges), pick(ranges))])
    match = match._replace(dscp=pick([None, None, 0, 63]))
    further = tuple(sorted(random.sample([EVERYWHERE, REMOTE, PODS, SECOND], random.randint(0, 3))))
    hops = random.sample(UPLINKS, random.randint(1, 3))
    weights = {hop: random.randint(1, 40) for hop in hops} | {hops[0]: 1}
    limit = pick([0, 0, rate, min(2 * rate, SPEED_BPS)])
    ports = tuple(sorted(random.sample(HOST_PORTS, random.randint(1, 3))))
    ecn = pick([(), ((TrafficClass.BOOKED, EcnCurve(8, 48, 20)),)])
    return pick(
        [
            SettingsRule(LEAF, random.getrandbits(32), pick([None, LOCAL])),
            SettingsRule(LEAF, random.getrandbits(32), LOCAL, further_local=further),
            PortRule(port, pick([None, host(port), host(port) + 100])),
            PortRule(port, host(port), further),
            TallyRule(place),
            ClassifierRule(ports, place, match, tag),
            SenderRule(
                tag, host_port, rate, label, pick(list(Balancing)), pick([0, 64]), limit, pick([False, True])
            ),
            PinRule(tag, host_port, pick([FAR_HOST, host(2), 2**32 - 2]), label),
            PinRule(tag, host_port, place.address, label, place.length),
            PeerRule(ports, place),
            route(label, place, weights),
            DeliveryRule(host(host_port), pick(HOST_PORTS), mac(pick(HOST_PORTS))),
            DeliveryRule(PODS.address, host_port, mac(host_port), pick([24, 26, 31])),
            FenceRule(host_port, place, pick([False, True])),
            ReceiverRule(tag, host_port, rate, limit),
            FloorRule(pick([1, 2, NUMBER, tag_owner(2**40 - 1)]), port, rate),
            QueueRule(port, SPEED_BPS, pick([0, rate]), ecn),
        ]
    )
