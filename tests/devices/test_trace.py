import pytest

from controller.compiler.grants import GrantOptions
from controller.devices.describe import describe_rule
from controller.devices.trace import Drop, SwitchPacket, trace
from controller.devices.twin import OfferedFlow
from controller.model.rules import PinRule, SenderRule, TrafficClass
from controller.topology import generate
from intents.model import Match
from tests.support.twin import GBPS, Rig, hose


@pytest.fixture
async def rig():
    async with Rig(generate.clos(stages=5, radix=4)).running() as rig:
        yield rig


async def follow(rig, source, destination, *fields, **options):
    packet = SwitchPacket(*rig.fabric.nic_address[[source, destination]].tolist(), *fields)
    return await trace(rig.fabric, rig.twin.drivers, source, packet, **options)


async def test_a_trace_names_the_ports_that_the_twin_counts_on(rig):
    paths = set()
    for queue_pair in range(24):
        fields = 17, 49152, 4791, queue_pair
        traced = await follow(rig, 0, 15, *fields)
        assert traced.delivered_to == 15 and [len(hop.candidates) for hop in traced.hops] == [2, 2, 1, 1, 1]
        rig.twin.offer([OfferedFlow(0, 15, GBPS, True, *fields)])
        before = [await rig.twin.drivers[hop.switch].counters() for hop in traced.hops]
        rig.now_us += 1_000_000
        for hop, earlier in zip(traced.hops, before, strict=True):
            queue = hop.out_port, hop.traffic_class
            later = await rig.twin.drivers[hop.switch].counters()
            assert later.queues[queue].sent_bytes - earlier.queues[queue].sent_bytes == GBPS // 8
        paths.add(tuple(hop.switch for hop in traced.hops))
    assert len(paths) == 4


async def test_a_trace_names_each_rule_and_each_drop(rig):
    await rig.install(7, hose("gpu01", "gpu16", 100 * GBPS), GrantOptions(isolate=True))
    first, *_, last = (await follow(rig, 0, 15)).hops
    assert [describe_rule(rule).split()[0] for rule in first.rules + last.rules] == [
        *("port", "tally", "classifier", "sender", "route", "floor", "queue"),
        *("port", "delivery", "fence", "receiver", "floor", "queue"),
    ]
    assert "tag 7." in describe_rule(first.rules[3]) and "100 Gbps" in describe_rule(first.rules[3])
    assert last.traffic_class is TrafficClass.BOOKED

    forged = await follow(rig, 1, 14, 6, 1, 1, 0, 26)
    assert {hop.traffic_class for hop in forged.hops} == {TrafficClass.BEST_EFFORT}
    assert (await follow(rig, 1, 15)).drop is Drop.FENCED
    assert (await follow(rig, 1, 14, cables_down=[rig.fabric.nic_cable[14]])).drop is Drop.LINK_DOWN
    assert (await follow(rig, 1, 14, 6, 1, 1, 0, 0, 3)).drop is Drop.TTL_EXPIRED
    own, other = rig.fabric.nic_address[:2].tolist()
    assert (await trace(rig.fabric, rig.twin.drivers, 0, SwitchPacket(other, own))).drop is Drop.FALSE_SOURCE
    assert (await trace(rig.fabric, rig.twin.drivers, 0, SwitchPacket(own, 0x08080808))).drop is Drop.NO_ROUTE


async def test_a_trace_shows_peers_pins_and_a_missing_floor(rig):
    await rig.install(7, hose("gpu01", "gpu16", 100 * GBPS, Match(17)))
    peer = await follow(rig, 0, 15, 6)
    assert "peer ports 1 to " in describe_rule(peer.hops[0].rules[2])
    assert {hop.traffic_class for hop in peer.hops} == {TrafficClass.SECONDARY}

    rig.reconciler.pause()
    booked = await follow(rig, 0, 15, 17)
    (sender,) = (rule for rule in booked.hops[0].rules if isinstance(rule, SenderRule))
    floor = booked.hops[0].rules[-2]
    assert describe_rule(floor) == f"floor intent 7 on port {booked.hops[0].out_port} -> 100 Gbps"
    pin = PinRule(sender.tag, sender.port, int(rig.fabric.nic_address[15]), 0)
    leaf = rig.twin.drivers[booked.hops[0].switch]
    await leaf.write([pin], [rule for rule in leaf.rules.values() if type(rule) is type(floor)])
    pinned = await follow(rig, 0, 15, 17)
    assert pin in pinned.hops[0].rules and describe_rule(pin).endswith("-> best effort")
    assert pinned.delivered_to == 15
    assert {hop.traffic_class for hop in pinned.hops} == {TrafficClass.BEST_EFFORT}
