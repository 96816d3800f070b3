import dataclasses
import math
import random
from dataclasses import replace
from types import MappingProxyType

import pytest

from controller.compiler.grants import GrantOptions
from controller.devices.driver import DeviceError
from controller.devices.reference_switch import Drop
from controller.devices.twin import OfferedFlow
from controller.model.addresses import EVERYWHERE, Prefix
from controller.model.rule_table import RuleTable
from controller.model.rules import (
    MAX_PINS,
    Backup,
    ClassifierRule,
    FloorRule,
    NextHop,
    PeerRule,
    PinRule,
    PortRule,
    RouteRule,
    SenderRule,
    TrafficClass,
)
from controller.topology import generate
from intents.errors import InputError
from intents.model import Assurance, Balancing, Match, PortRange
from tests.support.twin import GBPS, Rig, hose

ROCE = {"protocol": 17, "destination_port": 4791}
JOB = hose("gpu1", "gpu5", 300 * GBPS)


@pytest.fixture
async def rig():
    """NICs 0 to 3 meet NICs 4 to 7 over one 400G spine."""
    async with Rig(generate.leaf_spine(2, 1, 4)).running() as rig:
        yield rig


def gbps(rig, *flows):
    return pytest.approx((rig.twin.carry(flows).delivered_bps / GBPS).tolist(), abs=1e-3)


def blast(source, destination, rate_gbps=400, **fields):
    return OfferedFlow(source, destination, rate_gbps * GBPS, elastic=False, **fields)


async def test_packets_are_counted_as_full_frames_of_the_mtu():
    async with Rig(replace(generate.leaf_spine(2, 1, 4), mtu=9000)).running() as rig:
        rig.twin.offer([blast(0, 4, 80)])
        rig.now_us += 1_000_000
        sample = await rig.twin.drivers[rig.node("leaf1")].counters()
    assert sample.queues[5, TrafficClass.BEST_EFFORT][:2] == (10e9, round(10e9 / 9014))


async def test_elastic_flows_share_max_min_fairly_what_others_leave(rig):
    assert gbps(rig) == []
    assert gbps(
        rig, OfferedFlow(0, 4, 40 * GBPS), OfferedFlow(1, 5), OfferedFlow(2, 6), OfferedFlow(2, 3)
    ) == [40, 180, 180, 220]
    assert gbps(rig, blast(0, 4, 300), OfferedFlow(1, 5), OfferedFlow(2, 6)) == [300, 50, 50]
    assert gbps(rig, blast(0, 4), blast(1, 5, 100), OfferedFlow(2, 6)) == [320, 80, 0]


async def test_loss_upstream_frees_the_link_downstream(rig):
    assert gbps(rig, blast(0, 4), blast(1, 5), OfferedFlow(6, 4)) == [200, 200, 200]


async def test_a_booking_holds_against_forged_dscp_and_lends_what_it_leaves(rig):
    rivals = [blast(1, 6, dscp=26), blast(2, 7, dscp=26)]
    assert gbps(rig, OfferedFlow(0, 4), *rivals) == [0, 200, 200]
    await rig.install(1, JOB)
    assert gbps(rig, OfferedFlow(0, 4, 300 * GBPS), *rivals) == [300, 50, 50]
    assert gbps(rig, OfferedFlow(0, 4, 100 * GBPS), *rivals) == [100, 150, 150]
    assert gbps(rig, OfferedFlow(0, 4), OfferedFlow(1, 5)) == [350, 50]


@pytest.mark.parametrize("transport", [{}, ROCE])
async def test_excess_borrows_and_gives_way(rig, transport):
    await rig.install(1, JOB)
    for flow in (blast(0, 4, **transport), OfferedFlow(0, 4, **transport)):
        outcome = rig.twin.carry([flow])
        assert (outcome.booked_bps, outcome.delivered_bps) == (300 * GBPS, 400 * GBPS)
    assert gbps(rig, blast(0, 4, **transport), blast(1, 5)) == [350, 50]
    assert gbps(rig, OfferedFlow(0, 4, **transport), blast(1, 5)) == [350, 50]


async def test_a_limit_holds_senders_and_receivers(rig):
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 200 * GBPS), GrantOptions(limit=1.5))
    for flow in (blast, OfferedFlow):
        assert gbps(rig, flow(0, 4)) == [150]
        assert gbps(rig, flow(0, 4), flow(0, 5)) == [75, 75]
        assert gbps(rig, flow(0, 4), flow(1, 4)) == [75, 75]
    assert gbps(rig, OfferedFlow(0, 4), OfferedFlow(2, 6)) == [150, 250]


async def test_an_incast_borrows_but_takes_no_other_floor(rig):
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 200 * GBPS))
    assert gbps(rig, blast(0, 4, 100), blast(1, 4, 100)) == [100, 100]
    assert gbps(rig, OfferedFlow(0, 4), OfferedFlow(1, 4)) == [200, 200]
    await rig.install(2, hose("gpu7", "gpu5", 300 * GBPS))
    assert gbps(rig, blast(0, 4, 100), blast(1, 4, 100), OfferedFlow(6, 4)) == [50, 50, 300]
    assert gbps(rig, blast(0, 4), blast(1, 4), OfferedFlow(6, 4)) == [50, 50, 300]


async def test_a_flow_keeps_its_floor_from_its_own_jobs_excess_and_on_its_own_link(rig):
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 300 * GBPS))
    assert gbps(rig, OfferedFlow(0, 4), blast(1, 5)) == [150, 250]
    assert gbps(rig, OfferedFlow(0, 4, 150 * GBPS), *[OfferedFlow(0, 2)] * 10) == [150, *[25] * 10]


async def test_a_jobs_own_floors_do_not_skew_a_fair_split(rig):
    flows = OfferedFlow(0, 4), OfferedFlow(1, 5), OfferedFlow(1, 5), OfferedFlow(1, 5)
    assert gbps(rig, *flows) == [100] * 4
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 120 * GBPS))
    assert gbps(rig, *flows) == [100] * 4
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 320 * GBPS))
    assert gbps(rig, *flows) == [160, 80, 80, 80]


async def test_peers_keep_a_small_share_that_yields_to_floors(rig):
    udp = Match(17)
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 100 * GBPS, udp))
    assert gbps(rig, OfferedFlow(0, 4), blast(2, 6)) == [20, 380]
    assert gbps(rig, OfferedFlow(0, 4), OfferedFlow(1, 5), OfferedFlow(3, 7), blast(2, 6)) == [10, 10, 0, 380]
    assert gbps(rig, OfferedFlow(0, 4), OfferedFlow(2, 6)) == [200, 200]
    assert rig.twin.carry([OfferedFlow(0, 4), blast(1, 5)]).booked_bps.tolist() == [0, 0]
    await rig.install(1, hose("gpu1", "gpu5", 400 * GBPS, udp))
    assert gbps(rig, OfferedFlow(0, 4, protocol=17), OfferedFlow(0, 4), blast(2, 6)) == [398, 2, 0]


async def test_a_hashed_grant_whose_flows_collide_takes_nothing_from_a_pinned_one():
    async with Rig(generate.leaf_spine(3, 2, 2)).running() as rig:
        await rig.install(1, hose("gpu1", "gpu3", 200 * GBPS, assurance=Assurance.PINNED))
        await rig.install(2, hose("gpu2", "gpu[4-5]", 400 * GBPS))
        neighbours = set()
        for port in range(1, 17):
            hashed = [blast(1, nic, 200, source_port=port) for nic in (3, 4)]
            mine, *theirs = rig.twin.carry([OfferedFlow(0, 2, 200 * GBPS), *hashed]).delivered_bps
            assert mine == pytest.approx(200 * GBPS)
            neighbours.add(round(sum(theirs) / GBPS))
        assert neighbours == {200, 400}


async def test_only_matching_packets_are_booked(rig):
    await rig.install(1, hose("gpu1", "gpu5", 300 * GBPS, Match(6, None, PortRange(5001, 5006))))
    flows = [OfferedFlow(0, 4, GBPS, destination_port=port) for port in range(5000, 5008)]
    flows.append(OfferedFlow(0, 4, GBPS, protocol=17, destination_port=5003))
    assert (rig.twin.carry(flows).booked_bps > 0).tolist() == [False, *[True] * 6, False, False]


async def test_the_twin_obeys_rules_and_not_the_plan(rig):
    await rig.install(1, JOB)
    rig.reconciler.pause()
    spine = rig.twin.drivers[rig.node("spine1")]
    await spine.write([FloorRule(1, 2, 100 * GBPS)])
    assert gbps(rig, blast(0, 4, 300), blast(1, 5)) == [300, 100]
    leaf = rig.twin.drivers[rig.node("leaf1")]
    await leaf.write([FloorRule(1, 5, 100 * GBPS)])
    assert gbps(rig, blast(0, 4, 300), blast(1, 5)) == [250, 150]
    await spine.write([RouteRule(0, Prefix(int(rig.fabric.nic_address[5]), 32), (NextHop(1, 1),))])
    await leaf.write([PortRule(3, 1)], [PortRule(4, None)])
    blocked = rig.twin.carry([OfferedFlow(1, 5), OfferedFlow(2, 6), OfferedFlow(3, 7)]).blocked
    assert blocked == {0: Drop.TTL_EXPIRED, 1: Drop.FALSE_SOURCE, 2: Drop.CLOSED_PORT}


async def test_a_fence_keeps_other_hosts_out(rig):
    await rig.install(1, JOB, GrantOptions(isolate=True))
    assert rig.twin.carry(
        [OfferedFlow(0, 4), OfferedFlow(1, 4), OfferedFlow(5, 4), OfferedFlow(1, 5)]
    ).blocked == dict.fromkeys((1, 2), Drop.FENCED)


async def test_hashed_flows_collide_and_sprayed_ones_do_not():
    async with Rig(generate.leaf_spine(2, 8, 8)).running() as rig:
        flows = [OfferedFlow(nic, nic + 8) for nic in range(8)]
        assert rig.twin.carry(flows).delivered_bps.sum() <= 2800 * GBPS
        await rig.install(1, hose("gpu[01-08]", "gpu[09-16]", 3200 * GBPS, balancing=Balancing.PACKET))
        assert gbps(rig, *flows) == [400] * 8


async def test_a_backup_turns_a_packet_back_while_its_next_hop_is_down():
    async with Rig(generate.leaf_spine(2, 2, 1)).running() as rig:
        rig.reconciler.pause()
        leaf, one, two = (rig.twin.drivers[rig.node(name)] for name in ("leaf1", "spine1", "spine2"))

        def route(label, port, *backups):
            return RouteRule(label, rig.fabric.leaf_prefix[rig.node("leaf2")], (NextHop(port, 1),), backups)

        await leaf.write([route(0, 2), route(9, 3)])
        await two.write([route(9, 2)])
        rig.twin.set_cable(rig.link("spine1", "leaf2") >> 1, False)
        assert rig.twin.carry([OfferedFlow(0, 1)]).blocked == {0: Drop.LINK_DOWN}
        await one.write([route(0, 2, Backup(2, 9, (NextHop(1, 1),)))])
        assert gbps(rig, OfferedFlow(0, 1)) == [400]


async def test_counters_follow_the_clock_through_changes(rig):
    await rig.install(1, hose("gpu1", "gpu5", 200 * GBPS), GrantOptions(limit=1.5))
    first, last = (rig.twin.drivers[rig.node(name)] for name in ("leaf1", "leaf2"))
    rig.now_us += 5_000_000
    rig.twin.offer([blast(0, 4, **ROCE), blast(1, 5, 300)])
    rig.now_us += 2_000_000
    busy = (await first.counters()).queues
    assert [busy[5, each].depth_packets for each in (TrafficClass.BEST_EFFORT, TrafficClass.BOOKED)] == [
        16,
        0,
    ]
    rig.twin.offer([])
    rig.now_us += 9_000_000

    sample = await first.counters()
    assert list(sample.senders.values()) == [(100e9, 50e9, 25e9)]
    assert list((await last.counters()).receivers.values()) == [(75e9, 50e9, 0)]
    assert sample.tallies[rig.fabric.leaf_prefix[rig.node("leaf2")]] == 175e9
    assert sample.queues[5, TrafficClass.BOOKED] == (50e9, round(50e9 / 1514), 0, 0, 0)
    assert sample.queues[5, TrafficClass.BEST_EFFORT] == (50e9, *[round(50e9 / 1514)] * 3, 0)
    assert sample.drops == {"SENDER_EXCESS": round(25e9 / 1514)}


async def test_a_flow_is_counted_as_booked_as_far_as_the_floor_that_demotes_it(rig):
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 200 * GBPS))
    rig.twin.offer(
        [OfferedFlow(0, 4, 100 * GBPS), OfferedFlow(1, 4, 100 * GBPS), OfferedFlow(4, 5, 40 * GBPS)]
    )
    rig.now_us += 8_000_000
    first, last = [await rig.twin.drivers[rig.node(name)].counters() for name in ("leaf1", "leaf2")]
    assert list(first.senders.values()) == [(100e9, 100e9, 0)] * 2
    assert first.queues[5, TrafficClass.BOOKED].sent_bytes == 200e9
    assert {queue: count.sent_bytes for queue, count in last.queues.items() if count.sent_bytes} == {
        (1, TrafficClass.BOOKED): 100e9,
        (1, TrafficClass.BEST_EFFORT): 100e9,
        (2, TrafficClass.SECONDARY): 20e9,
        (2, TrafficClass.BEST_EFFORT): 20e9,
    }


async def test_pairs_are_counted_even_when_starved_and_go_with_their_sender(rig):
    await rig.install(1, hose("gpu[1-2]", "gpu[5-6]", 200 * GBPS))
    rig.reconciler.pause()
    leaf = rig.twin.drivers[rig.node("leaf1")]
    senders = {rule.port: rule for rule in leaf.rules.values() if isinstance(rule, SenderRule)}
    await leaf.write([rule._replace(counts_pairs=port == 1) for port, rule in senders.items()])
    rig.twin.offer([blast(0, 4, 300), OfferedFlow(0, 5), blast(0, 2, 100), blast(1, 5, 80)])
    rig.now_us += 1_000_000
    heavy, starved = ((senders[1].tag, 1, address) for address in rig.fabric.nic_address[4:6].tolist())
    assert (await leaf.counters()).pairs == {heavy: 37.5e9, starved: 5 * 1514}
    await leaf.write(delete=[senders[1]])
    assert (await leaf.counters()).pairs == {}


async def test_a_starved_flow_s_retries_are_counted_until_the_full_port_drops_them(rig):
    await rig.install(1, hose("gpu3", "gpu7", GBPS))
    flows = [blast(5, 4, 400), OfferedFlow(0, 4)]
    assert rig.twin.carry(flows).delivered_bps.tolist() == [400 * GBPS, 0]
    rig.twin.offer(flows)
    rig.now_us += 1_000_000
    first, last = [await rig.twin.drivers[rig.node(name)].counters() for name in ("leaf1", "leaf2")]
    assert first.ports[1][1:] == (5, 5 * 1514)
    assert first.tallies[rig.fabric.leaf_prefix[rig.node("leaf2")]] == 5 * 1514
    assert sum(count.sent_bytes for count in first.queues.values()) == 5 * 1514
    full = last.queues[1, TrafficClass.BEST_EFFORT]
    assert (full.sent_bytes, full.dropped_packets) == (50e9, 5)


async def test_a_leaf_holds_only_so_many_pins(rig):
    rig.reconciler.pause()
    leaf = rig.twin.drivers[rig.node("leaf1")]
    *pins, extra = (PinRule(1, 1, address, 1) for address in range(MAX_PINS + 1))
    await leaf.write(pins)
    with pytest.raises(DeviceError, match=f"all {MAX_PINS} pins are in use"):
        await leaf.write([extra])
    await leaf.write([pins[0]._replace(label=2)], [pins[1]])
    await leaf.write([extra])
    assert extra.key in await leaf.read()


async def test_silent_loss_shows_between_two_ports_and_cripples_tcp(rig):
    rig.twin.set_loss(rig.link("leaf1", "spine1"), 0.01)
    assert rig.twin.carry([OfferedFlow(0, 4)]).delivered_bps < 10 * GBPS
    assert gbps(rig, blast(0, 4), OfferedFlow(5, 1)) == [396, 400]
    rig.twin.offer([blast(0, 4)])
    rig.now_us += 1_000_000
    sent = (await rig.twin.drivers[rig.node("leaf1")].counters()).ports[5].sent_packets
    received = (await rig.twin.drivers[rig.node("spine1")].counters()).ports[1].received_packets
    assert received / sent == pytest.approx(0.99)


async def test_packets_are_counted_as_full_frames_of_the_topologys_mtu():
    async with Rig(dataclasses.replace(generate.leaf_spine(2, 1, 4), mtu=9000)).running() as rig:
        rig.twin.offer([blast(0, 4)])
        rig.now_us += 1_000_000
        counted = await rig.twin.drivers[rig.node("leaf1")].counters()
        assert counted.ports[5].sent_packets == round(50e9 / 9014)


async def test_a_slow_link_holds_back_one_direction(rig):
    rig.twin.set_speed(rig.link("leaf1", "spine1"), 0.25)
    assert gbps(rig, OfferedFlow(0, 4), OfferedFlow(5, 1)) == [100, 400]


@pytest.mark.parametrize("make", [generate.torus, lambda: generate.clos(stages=5, radix=4)])
async def test_no_link_carries_more_than_its_speed(make):
    luck = random.Random(0)
    async with Rig(make()).running() as rig:
        hosts = [rig.fabric.names[host] for host in rig.fabric.hosts]
        await rig.install(1, hose(",".join(hosts[:4]), ",".join(hosts[8:12]), 300 * GBPS))
        rig.twin.offer(
            [
                OfferedFlow(*luck.sample(range(16), 2), luck.uniform(1, 200) * GBPS, port % 2 == 0, 6, port)
                for port in range(200)
            ]
        )
        rig.now_us += 1_000_000
        samples = [await driver.counters() for driver in rig.twin.drivers.values()]
        packets = [count for sample in samples for port in sample.ports.values() for count in port[:2]]
        assert max(packets) == pytest.approx(50e9 / 1514)


@pytest.mark.parametrize(
    ("rule", "cause"),
    [
        (PortRule(99, None), "no port 99"),
        (RouteRule(1, EVERYWHERE, ()), "needs next hops"),
        (RouteRule(1, EVERYWHERE, (NextHop(1, 256), NextHop(2, 1))), "more than 256"),
        (RouteRule(1, Prefix(1, 24), (NextHop(1, 1),)), "outside its length"),
        (SenderRule(1, 1, 1, 1 << 40), "40 bits"),
        (SenderRule(1, 1, 1, 1, limit_bps=-1), "negative"),
        (PinRule(1, 1, 1 << 32, 1), "32 bits"),
        (PinRule(1, 1, 1, 1 << 40), "40 bits"),
        (PeerRule((2, 1), EVERYWHERE), "sorted set"),
        (FloorRule(1 << 22, 1, 1), "does not fit a tag"),
        (FloorRule(1, 99, 1), "no port 99"),
        (ClassifierRule((1,), EVERYWHERE, Match(6, PortRange(1, 2)), 1), "aligned block"),
    ],
)
async def test_a_switch_refuses_what_a_real_one_would(rig, rule, cause):
    leaf = rig.twin.drivers[rig.node("leaf1")]
    with pytest.raises(DeviceError, match=cause):
        await leaf.write([rule])
    with pytest.raises(DeviceError, match="not installed"):
        await leaf.write(delete=[SenderRule(1, 1, 1, 1)])
    assert rule.key not in await leaf.read()
    for rules in (RuleTable(own={rule.key: rule}), RuleTable(MappingProxyType({rule.key: rule}))):
        leaf.wipe()
        with pytest.raises(DeviceError, match=cause):
            await leaf.load(rules)
        assert not await leaf.read()


@pytest.mark.parametrize(
    "flow",
    [
        OfferedFlow(0, 8),
        OfferedFlow(-1, 0),
        OfferedFlow(0, 1, math.nan),
        OfferedFlow(0, 1, source_port=65536),
    ],
)
async def test_a_bad_flow_is_refused(rig, flow):
    with pytest.raises(InputError, match=r"flows\[1\]"):
        rig.twin.offer([OfferedFlow(0, 1), flow])
