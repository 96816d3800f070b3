"""The flows that every switch has, and those that each rule becomes."""

from __future__ import annotations

import struct
from ipaddress import IPv4Address
from typing import Any

from os_ken.ofproto import nicira_ext as nx
from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller.devices.driver import PROBE_ETHERTYPE
from controller.devices.ovs.flows import Flow, Meter, make_flow
from controller.devices.ovs.routes import route_flows
from controller.devices.ovs.stages import (
    ALL_BITS,
    IN_BANK,
    IN_BIT,
    IPV4,
    LOW_16_BITS,
    NO_PORT,
    OUT_PORT,
    Stage,
    apply,
    by_prefix,
    goto,
    set_fields,
)
from controller.devices.pipeline import Drop
from controller.model.addresses import GATEWAY_MAC, Prefix, format_mac
from controller.model.rules import (
    BEST_EFFORT_LABEL,
    DSCP,
    LABEL_MAC_BASE,
    PORT_BANK,
    TAG_MAC_BASE,
    ClassifierRule,
    DeliveryRule,
    FenceRule,
    PortRule,
    ReceiverRule,
    RouteRule,
    Rule,
    SenderRule,
    SettingsRule,
    TallyRule,
    TrafficClass,
)
from intents.model import Balancing, PortRange

TRANSPORTS = {6: "tcp", 17: "udp"}
# How the flow in HASH records the leaf's own prefix.
LOCAL_NOTE = struct.Struct("!IH")

# A meter can only drop, and TCP answers a run of drops by pausing for 200 ms. The bucket has to hold what
# accrues in such a pause, or the sender never gets it back.
BURST_S = 0.3
_MIN_BURST_KBITS = 240

_HASH_ADDRESSES_AND_PORTS = 3  # NX_HASH_FIELDS_SYMMETRIC_L3L4_UDP, which os-ken does not name


_TO_HOST = (apply(*set_fields(eth_src=format_mac(GATEWAY_MAC))), goto(Stage.EGRESS))
# The link to a NIC is booked once, whichever way the packet came.
_BOOKED_TO_HOST = (
    apply(*set_fields(eth_src=format_mac(GATEWAY_MAC), ip_dscp=DSCP[TrafficClass.BOOKED])),
    goto(Stage.EGRESS),
)

DROP_COOKIE = 1
# Fixed flows that drop, with the reason under which they are counted.
DROPS: dict[Flow, str] = {
    make_flow(Stage.PORT, 0, {}): "NOT_IPV4",
    make_flow(Stage.PORT, 1, IPV4): Drop.CLOSED_PORT,
    make_flow(Stage.ROUTE, 0, {}, cookie=DROP_COOKIE): Drop.NO_ROUTE,
    make_flow(Stage.EGRESS, 2, {OUT_PORT: NO_PORT}): Drop.LINK_DOWN,
    make_flow(Stage.EGRESS, 1, IPV4 | {"nw_ttl": 0}): Drop.TTL_EXPIRED,
    make_flow(Stage.EGRESS, 1, IPV4 | {"nw_ttl": 1}): Drop.TTL_EXPIRED,
}
# The flows that every switch has, whatever its rules.
SKELETON = (
    *DROPS,
    make_flow(
        Stage.PORT,
        1,
        {"eth_type": PROBE_ETHERTYPE},
        [apply(parser.OFPActionOutput(ofp.OFPP_CONTROLLER, ofp.OFPCML_NO_BUFFER))],
    ),
    make_flow(Stage.TALLY, 0, {}, [goto(Stage.CLASSIFIER)]),
    make_flow(Stage.CLASSIFIER, 0, {}, [goto(Stage.DELIVERY)]),
    make_flow(Stage.SENDER, 0, {}, [goto(Stage.DELIVERY)]),
    make_flow(Stage.DELIVERY, 0, {}, [goto(Stage.ROUTE)]),
    make_flow(Stage.FENCE, 0, {}, [goto(Stage.RECEIVER)]),
    make_flow(Stage.RECEIVER, 0, {}, _TO_HOST),
    make_flow(Stage.RECEIVER, 1, IPV4 | {"ip_dscp": DSCP[TrafficClass.SECONDARY]}, _BOOKED_TO_HOST),
    make_flow(
        Stage.DETOUR,
        1,
        IPV4 | {"ip_dscp": DSCP[TrafficClass.BOOKED]},
        [apply(*set_fields(ip_dscp=DSCP[TrafficClass.SECONDARY]))],
    ),
    # OpenFlow sends nothing back out of the port that it came in by, unless that port is forgotten.
    make_flow(
        Stage.EGRESS,
        0,
        IPV4,
        [
            apply(
                parser.OFPActionDecNwTtl(),
                *set_fields(in_port_nxm=0),
                parser.NXActionOutputReg(LOW_16_BITS, OUT_PORT, 0),
            )
        ],
    ),
)


def meter_of(rule: Rule, scale: float) -> Meter | None:
    if isinstance(rule, ReceiverRule) or (isinstance(rule, SenderRule) and not rule.demoted):
        rate_kbps = min(max(1, round(rule.rate_bps / scale / 1000)), ALL_BITS)
        # Queues on the way bunch up what a sender's meter let through.
        bursts = 2 if isinstance(rule, ReceiverRule) else 1
        return Meter(rate_kbps, min(bursts * max(_MIN_BURST_KBITS, round(rate_kbps * BURST_S)), ALL_BITS))
    return None


def rate_of(meter: Meter | None, scale: float) -> int:
    return round(meter.rate_kbps * 1000 * scale) if meter else 0


def as_installed(rule: Rule, scale: float) -> Rule:
    if isinstance(rule, SettingsRule):
        return rule._replace(sample_every=0)
    if isinstance(rule, SenderRule):
        rule = rule._replace(balancing=Balancing.FLOW, sample_every=0)
    if isinstance(rule, SenderRule | ReceiverRule):
        return rule._replace(rate_bps=rate_of(meter_of(rule, scale), scale))
    return rule


def flows_of(rule: Rule, meter_id: int = 0) -> tuple[Flow, ...]:
    """The first flow says all that there is to know about the rule, but for its rate."""
    match rule:
        case SettingsRule():
            return _settings(rule)
        case PortRule():
            return _port(rule)
        case TallyRule(destination):
            return (by_prefix(Stage.TALLY, "ipv4_dst", destination, {}, [goto(Stage.CLASSIFIER)]),)
        case ClassifierRule():
            return (_classifier(rule),)
        case SenderRule():
            return (_sender(rule, meter_id),)
        case RouteRule():
            return route_flows(rule)
        case DeliveryRule(address, port, mac):
            steps = [apply(*set_fields(**{OUT_PORT: port}, eth_dst=format_mac(mac))), goto(Stage.FENCE)]
            return (by_prefix(Stage.DELIVERY, "ipv4_dst", Prefix(address, 32), {}, steps),)
        case FenceRule(port, source, allow):
            steps = [goto(Stage.RECEIVER)] if allow else []
            return (by_prefix(Stage.FENCE, "ipv4_src", source, {OUT_PORT: port}, steps),)
        case ReceiverRule(tag, port):
            stream = IPV4 | {"eth_src": format_mac(TAG_MAC_BASE | tag), OUT_PORT: port}
            return (
                make_flow(
                    Stage.RECEIVER, 2, stream, [parser.OFPInstructionMeter(meter_id), *_BOOKED_TO_HOST]
                ),
                make_flow(Stage.RECEIVER, 3, stream | {"ip_dscp": DSCP[TrafficClass.BEST_EFFORT]}, _TO_HOST),
            )
    raise TypeError(f"{rule} is not made of flows")


def _at_priority(flow: Flow, priority: int) -> Flow:
    return flow._replace(id=flow.id._replace(priority=priority))


def _settings(rule: SettingsRule) -> tuple[Flow, ...]:
    basis = (rule.hash_seed ^ rule.hash_seed >> 16) & 0xFFFF
    digest = parser.NXActionMultipath(
        _HASH_ADDRESSES_AND_PORTS, basis, nx.NX_MP_ALG_MODULO_N, 0xFFFF, 0, LOW_16_BITS, "eth_src_nxm"
    )
    cookie = rule.node << 32 | rule.hash_seed
    if rule.local is None:
        return (make_flow(Stage.HASH, 1, {}, [apply(digest)], cookie),)
    note = parser.NXActionNote(list(LOCAL_NOTE.pack(*rule.local)))
    unassigned = by_prefix(Stage.DELIVERY, "ipv4_dst", rule.local, {}, [])
    return (
        make_flow(Stage.HASH, 1, {}, [apply(digest, note)], cookie),
        _at_priority(unassigned, 1),
    )


def _port(rule: PortRule) -> tuple[Flow, ...]:
    arrival: dict[str, Any] = {"in_port": rule.port}
    if rule.host_address is None:
        return (make_flow(Stage.PORT, 4, arrival | IPV4, [goto(Stage.DELIVERY)]),)
    bank, bit = divmod(rule.port, PORT_BANK)
    distrust = set_fields(
        **{IN_BANK: bank, IN_BIT: 1 << bit},
        eth_dst=format_mac(LABEL_MAC_BASE | BEST_EFFORT_LABEL),
        eth_src=format_mac(TAG_MAC_BASE),
        ip_dscp=DSCP[TrafficClass.BEST_EFFORT],
    )
    honest = arrival | IPV4 | {"ipv4_src": str(IPv4Address(rule.host_address))}
    return (
        make_flow(Stage.PORT, 4, honest, [apply(*distrust), goto(Stage.TALLY)]),
        make_flow(Stage.PORT, 3, arrival | IPV4),
        make_flow(Stage.PORT, 2, arrival | {"eth_type": PROBE_ETHERTYPE}),
    )


def _classifier(rule: ClassifierRule) -> Flow:
    # A packet has one bit set, so it comes from one of these ports if it has none of the others' bits.
    others = ALL_BITS ^ sum(1 << port % PORT_BANK for port in rule.ports)
    match: dict[str, Any] = {IN_BANK: rule.ports[0] // PORT_BANK}
    if others:
        match[IN_BIT] = (0, others)
    protocol, *ranges = rule.match
    if protocol is not None:
        match["ip_proto"] = protocol
    matched_bits = int(protocol is not None)
    for end, ports in zip(("src", "dst"), ranges, strict=True):
        if isinstance(ports, PortRange):
            mask = 0xFFFF ^ (ports.last - ports.first)
            matched_bits += mask.bit_count()
            match[f"{TRANSPORTS[protocol or 0]}_{end}"] = (
                ports.first if mask == 0xFFFF else (ports.first, mask)
            )
    steps = [parser.OFPInstructionWriteMetadata(rule.tag, 2**64 - 1), goto(Stage.SENDER)]
    flow = by_prefix(Stage.CLASSIFIER, "ipv4_dst", rule.destination, match, steps)
    # The longest destination wins, then the narrowest match (of 0 to 33 bits), then the fewest ports.
    return _at_priority(flow, (flow.id.priority * 34 + matched_bits) * PORT_BANK + others.bit_count())


def _sender(rule: SenderRule, meter_id: int) -> Flow:
    marks = set_fields(
        eth_dst=format_mac(LABEL_MAC_BASE | rule.label), eth_src=format_mac(TAG_MAC_BASE | rule.tag)
    )
    if rule.demoted:
        steps = [apply(*marks)]
    else:
        steps = [
            parser.OFPInstructionMeter(meter_id),
            apply(*marks, *set_fields(ip_dscp=DSCP[rule.traffic_class])),
        ]
    match = IPV4 | {"in_port": rule.port, "metadata": rule.tag}
    return make_flow(Stage.SENDER, 1, match, [*steps, goto(Stage.DELIVERY)])
