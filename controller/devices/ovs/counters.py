"""Reads a switch's counters in the rules' terms."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller.devices.driver import DeviceError
from controller.devices.ovs.connection import PROTOCOL, OpenFlowConnection
from controller.devices.ovs.flows import FlowCount, FlowEntry, FlowId, match_of, parse_flow
from controller.devices.ovs.pairs import pair_of
from controller.devices.ovs.pipeline import DROPS
from controller.devices.ovs.readback import Inventory
from controller.devices.ovs.stages import DROP_COOKIE, Stage
from controller.devices.reference_switch import Drop
from controller.model.counters import CounterSample, MeterCount, PortCount, QueueCount
from controller.model.rules import (
    FenceRule,
    PortRule,
    ReceiverRule,
    SenderRule,
    SettingsRule,
    Table,
    TallyRule,
    TrafficClass,
)

_COUNTED = (
    Stage.PAIR,
    Stage.PORT,
    Stage.TALLY,
    Stage.SENDER,
    Stage.DELIVERY,
    Stage.FENCE,
    Stage.RECEIVER,
    Stage.EGRESS,
)


async def read_counters(
    connection: OpenFlowConnection,
    inventory: Inventory,
    queues: Mapping[tuple[int, TrafficClass], QueueCount],
    scale: float,
) -> CounterSample:
    requests = [parser.OFPFlowStatsRequest(PROTOCOL, table_id=stage) for stage in _COUNTED]
    # These tables have many flows, and only the fixed ones that drop are wanted.
    requests += (
        parser.OFPFlowStatsRequest(PROTOCOL, table_id=stage, cookie=DROP_COOKIE, cookie_mask=DROP_COOKIE)
        for stage in (Stage.ROUTE, Stage.ARP)
    )
    found = [parse_flow(entry) for entry in await connection.ask_raw(*requests)]
    by_flow: dict[FlowId, FlowCount] = {flow.id: count for flow, count in found}
    meters = {stats.meter_id: stats for stats in await connection.ask(parser.OFPMeterStatsRequest(PROTOCOL))}
    ports = await connection.ask(parser.OFPPortStatsRequest(PROTOCOL))

    def counted(flow: FlowEntry) -> FlowCount:
        return by_flow.get(flow.id, FlowCount())

    def metered(meter_id: int) -> tuple[int, int, int]:
        """The bytes that reached a meter, and the bytes and packets that were above its rate."""
        if (stats := meters.get(meter_id)) and stats.band_stats:
            return (
                stats.byte_in_count,
                stats.band_stats[0].byte_band_count,
                stats.band_stats[0].packet_band_count,
            )
        return 0, 0, 0

    senders: dict[tuple[int, int], MeterCount] = {}
    receivers: dict[tuple[int, int], MeterCount] = {}
    tallies, from_hosts = {}, {}
    counting_pairs = set()
    drops: Counter[str] = Counter()
    for flow, reason in DROPS.items():
        drops[reason] += counted(flow).packets
    for rule, flows, _, ids in inventory.rules.values():
        match rule:
            case SenderRule() | ReceiverRule():
                sent, excess, _ = metered(ids.share)
                _, dropped, dropped_packets = metered(ids.limit)
                reason = Drop.SENDER_EXCESS if isinstance(rule, SenderRule) else Drop.RECEIVER_EXCESS
                drops[reason] += dropped_packets
                # Only the flow's count is late, but some packets never reach the share's meter.
                amounts = (max(counted(flows[0]).bytes, sent + dropped), sent - excess, dropped)
                if isinstance(rule, SenderRule) and rule.counts_pairs:
                    counting_pairs.add((rule.tag, rule.port))
                side = senders if isinstance(rule, SenderRule) else receivers
                side[rule.tag, rule.port] = MeterCount(*(round(amount * scale) for amount in amounts))
            case TallyRule(destination):
                tallies[destination] = round(counted(flows[0]).bytes * scale)
            case PortRule(port, host_address=int()):
                admitting = (flows[0], *flows[4:])
                from_hosts[port] = round(sum(counted(flow).bytes for flow in admitting) * scale)
                drops[Drop.FALSE_SOURCE] += counted(flows[1]).packets
                drops["NOT_IPV4"] += counted(flows[2]).packets
            case SettingsRule(local=local) if local:
                drops[Drop.NO_ROUTE] += sum(counted(flow).packets for flow in flows[1:])
            case FenceRule(allow=False):
                drops[Drop.FENCED] += counted(flows[0]).packets
    return CounterSample(
        senders=senders,
        receivers=receivers,
        tallies=tallies,
        ports={
            p.port_no: PortCount(p.tx_packets, p.rx_packets, from_hosts.get(p.port_no))
            for p in ports
            if p.port_no <= ofp.OFPP_MAX
        },
        queues=queues,
        pairs={
            pair: round(count.bytes * scale)
            for flow, count in found
            if (pair := pair_of(flow)) and pair[:2] in counting_pairs
        },
        drops=+drops,
    )


async def read_arrived(
    connection: OpenFlowConnection, inventory: Inventory, tag: int, port: int, scale: float
) -> int:
    if (installed := inventory.rules.get((Table.RECEIVER, tag, port))) is None:
        raise DeviceError(f"port {port} has no receiver for tag {tag:#x}")
    ids, flow, metered = installed.ids, installed.flows[0].id, 0
    request = parser.OFPFlowStatsRequest(
        PROTOCOL, table_id=flow.table, match=parser.OFPMatch(**match_of(flow))
    )
    found = map(parse_flow, await connection.ask_raw(request))
    late = sum(count.bytes for each, count in found if each.id == flow)
    for meter_id in filter(None, (ids.share, ids.limit)):
        for stats in await connection.ask(parser.OFPMeterStatsRequest(PROTOCOL, meter_id=meter_id)):
            metered += stats.byte_in_count if meter_id == ids.share else stats.band_stats[0].byte_band_count
    return round(max(late, metered) * scale)
