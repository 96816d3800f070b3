"""What takes several real switches: a packet's whole path, probes, and failover. `-s` shows the outages."""

import asyncio
import time
from itertools import pairwise
from random import Random

import pytest

from controller.devices.reference_switch import ROCE_PORT, TCP, UDP
from controller.devices.trace import trace
from controller.model.rules import (
    Backup,
    ClassifierRule,
    FloorRule,
    NextHop,
    QueueRule,
    RouteRule,
    SenderRule,
    Table,
    TrafficClass,
)
from controller.topology.generate import leaf_spine
from intents.model import ANY_TRAFFIC
from tests.support.bench import SPEED_BPS, eventually
from tests.support.bmv2_fabric import running_fabric
from tests.support.frames import build, checksum, dscp_of, icrc, roce, serial_of, with_job_header
from tests.support.leaf_rules import GBPS, LABEL, NUMBER, TAG
from tests.support.report_spec import read_report

pytestmark = pytest.mark.lab

SOURCE, DESTINATION = 0, 2
BACKUP_LABEL = 9


@pytest.fixture(scope="module")
def switches(tmp_path_factory):
    with running_fabric(leaf_spine(2, 2, 2), tmp_path_factory.mktemp("fabric")) as running:
        yield running


@pytest.fixture
async def net(switches):
    async with switches.driven():
        yield switches


async def sample_everything(net):
    settings = (await net.drivers[net.node("leaf1")].read())[Table.SETTINGS,]
    await net.write("leaf1", settings._replace(sample_every=1))


async def carried(net, frames):
    left = []
    for frame in frames:
        net.wires.send(SOURCE, frame)
        await asyncio.sleep(0.002)
    await eventually(lambda: left.extend(net.wires.collect()) or len(left) >= len(frames), "every frame")
    assert {nic for nic, _ in left} == {DESTINATION}
    return sorted((frame for _, frame in left), key=serial_of)


async def test_a_packet_that_carried_telemetry_arrives_byte_for_byte(net):
    await sample_everything(net)
    packet, payload = net.packet(SOURCE, DESTINATION), Random(0).randbytes(1472)
    sampled = [
        build(packet._replace(protocol=TCP), payload[:1448], serial=0),
        build(packet, payload, serial=1),
        build(packet, b"", serial=2).ljust(60, b"\0"),
        roce(packet, 77, 1456, serial=3),
        with_job_header(packet, 1, serial=4),
    ]
    unsampled = [
        build(packet, serial=5, options=b"\x01" * 8),
        build(packet, serial=6, fragment=0x2000),
        build(packet._replace(protocol=1), serial=7),
        build(packet._replace(protocol=TCP), b"", serial=8),
    ]
    assert len(sampled[0]) == len(sampled[1]) == len(sampled[3]) == 1514
    arrived = await carried(net, sampled + unsampled)
    for sent, frame in zip(sampled + unsampled, arrived, strict=True):
        assert (frame[12:22], frame[22], frame[23], frame[26:]) == (sent[12:22], 61, sent[23], sent[26:])
        assert checksum(frame[14 : 14 + 4 * (frame[14] & 15)]) == 0
    assert arrived[3][-4:] == icrc(arrived[3])
    reports = net.events[net.node("leaf2")].reports
    await eventually(lambda: len(reports) >= len(sampled), "the reports")
    assert sorted(read_report(report).packet.identification for report in reports) == [0, 1, 2, 3, 4]


async def test_reported_paths_are_the_traced_ones(net):
    await sample_everything(net)
    random, packets, frames = Random(1), [], []
    for serial in range(30):
        fields = {"protocol": random.choice([TCP, UDP]), "source_port": random.getrandbits(16)}
        if serial % 3 == 0:
            fields = {"destination_port": ROCE_PORT, "queue_pair": random.getrandbits(24)}
        packets.append(packet := net.packet(SOURCE, DESTINATION, **fields))
        frames.append(
            roce(packet, packet.queue_pair, serial=serial) if packet.is_roce else build(packet, serial=serial)
        )
    await carried(net, frames)
    reports = net.events[net.node("leaf2")].reports
    await eventually(lambda: len(reports) == len(packets), "the reports")
    spines = set()
    for report in map(read_report, reports):
        traced = await trace(net.fabric, net.drivers, SOURCE, packets[report.packet.identification])
        assert [(hop.node, hop.ingress_port, hop.egress_port) for hop in report.path] == [
            (hop.switch, hop.in_port, hop.out_port) for hop in traced.hops
        ]
        spines.add(report.path[1].node)
    assert len(spines) == 2


async def test_probes_reveal_the_cabling(net):
    expected = set()
    for leaf in ("leaf1", "leaf2"):
        for spine in ("spine1", "spine2"):
            for near, far in ((leaf, spine), (spine, leaf)):
                await net.drivers[net.node(near)].send_probe(net.port(near, far), near.encode())
                expected.add((net.node(far), net.port(far, near), near.encode()))

    def heard():
        return {(node, *probe) for node, events in net.events.items() for probe in events.probes}

    await eventually(lambda: heard() == expected, "every probe")


async def protect(net):
    """Through spine1, and otherwise through spine2. If spine1 cannot go on, it sends packets back."""
    far = net.fabric.leaf_prefix[net.node("leaf2")]

    async def floor(switch, port):
        await net.write(switch, QueueRule(port, SPEED_BPS, 100 * GBPS), FloorRule(NUMBER, port, 100 * GBPS))

    async def add(label, switch, target, detour=None):
        def hops(name):
            return (NextHop(net.port(switch, name), 1),)

        backups = (Backup(net.port(switch, target), BACKUP_LABEL, hops(detour)),) if detour else ()
        await net.write(switch, RouteRule(label, far, hops(target), backups))
        for name in filter(None, (target, detour)):
            await floor(switch, net.port(switch, name))

    await add(BACKUP_LABEL, "spine2", "leaf2")
    await add(BACKUP_LABEL, "leaf1", "spine2")
    await add(LABEL, "spine1", "leaf2", detour="leaf1")
    await add(LABEL, "leaf1", "spine1", detour="spine2")
    await floor("leaf2", int(net.fabric.nic_leaf_port[DESTINATION]))
    port = int(net.fabric.nic_leaf_port[SOURCE])
    sender = SenderRule(TAG, port, 100 * GBPS, LABEL, sample_every=1)
    await net.write("leaf1", sender, ClassifierRule((port,), far, ANY_TRAFFIC, TAG))


async def stream(net, seconds, midway):
    """Sends 200 packets a second. Returns when each was sent, and the frames that arrived, by serial."""
    packet, times, until = net.packet(SOURCE, DESTINATION), [], None
    while until is None or time.monotonic() < until:
        net.wires.send(SOURCE, build(packet, serial=len(times)))
        times.append(time.monotonic())
        await asyncio.sleep(0.005)
        if len(times) == 20:
            midway()
            until = time.monotonic() + seconds
    await asyncio.sleep(0.2)
    return times, {serial_of(frame): frame for _, frame in net.wires.collect()}


@pytest.mark.parametrize("cut", [("leaf1", "spine1"), ("spine1", "leaf2")], ids="-".join)
async def test_traffic_resumes_within_half_a_second_with_no_controller(switches, cut):
    async with switches.driven() as net:
        await protect(net)
    try:
        times, arrived = await stream(net, 1, lambda: net.set_lit(*cut, False))
    finally:
        net.set_lit(*cut, True)
    assert {0, len(times) - 1} <= arrived.keys()
    gaps = [times[b] - times[a] for a, b in pairwise(sorted(arrived)) if b > a + 1]
    print(f"\n{' to '.join(cut)}: out for {sum(gaps) * 1000:.0f} ms")
    assert len(gaps) <= 1 and sum(gaps) < 0.5
    assert {dscp_of(frame) for frame in arrived.values()} == {26}


async def path_taken(net):
    """By the report of one packet, whether it was delivered or dropped."""
    for events in net.events.values():
        events.reports.clear()
    net.wires.send(SOURCE, build(net.packet(SOURCE, DESTINATION)))
    await asyncio.sleep(0.05)
    reports = [read_report(report) for events in net.events.values() for report in events.reports]
    return [(net.fabric.names[hop.node], hop.queue) for report in reports for hop in report.path]


async def test_a_detour_stays_booked_and_ends_when_the_link_returns(net):
    await protect(net)
    direct = [(name, TrafficClass.BOOKED) for name in ("leaf1", "spine1", "leaf2")]
    back = [(name, TrafficClass.BOOKED) for name in ("leaf1", "spine1", "leaf1", "spine2", "leaf2")]

    async def takes(path):
        return await path_taken(net) == path

    await eventually(lambda: takes(direct), "the direct path")
    net.set_lit("spine1", "leaf2", False)
    try:
        await eventually(lambda: takes(back), "the detour")
        # Rules that are written while the link is down know that it is.
        spine = net.drivers[net.node("spine1")]
        rules = list((await spine.read()).values())
        await spine.write(delete=rules)
        await spine.write(rules)
        await eventually(lambda: takes(back), "the detour under the new rules")
    finally:
        net.set_lit("spine1", "leaf2", True)
    await eventually(lambda: takes(direct), "the direct path again")


async def test_a_switch_survives_losing_a_route_and_its_backup_together(net):
    await protect(net)
    uplinks = [("leaf1", "spine1"), ("leaf1", "spine2")]

    def set_all(lit):
        for uplink in uplinks:
            net.set_lit(*uplink, lit)

    try:
        times, arrived = await stream(net, 0.6, lambda: set_all(False))
        assert max(arrived) < 20 < len(times)
        net.wires.send(SOURCE, build(net.packet(SOURCE, 1)))
        assert [nic for nic, _ in await eventually(net.wires.collect, "a packet within the leaf")] == [1]
    finally:
        set_all(True)
    assert all(switch.daemon.running for switch in net.switches.values())


async def test_a_packet_for_a_dead_port_with_no_backup_is_counted(net):
    await protect(net)
    leaf, far = net.drivers[net.node("leaf1")], net.fabric.leaf_prefix[net.node("leaf2")]
    first, second = ((NextHop(net.port("leaf1", spine), 1),) for spine in ("spine1", "spine2"))
    await leaf.write([RouteRule(LABEL, far, first, (Backup(second[0].port, BACKUP_LABEL, first),))])
    try:
        await stream(net, 0.6, lambda: net.set_lit("leaf1", "spine1", False))
    finally:
        net.set_lit("leaf1", "spine1", True)
    assert (await leaf.counters()).drops["LINK_DOWN"] > 0
