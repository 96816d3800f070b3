"""How a full port is shared. Port 4 runs at 40 Gbps here, which is 330 full frames a second."""

import asyncio
import signal
import time
from collections import defaultdict

import pytest

from controller.devices.ovs import filters
from controller.model.addresses import GATEWAY_MAC
from controller.model.rules import FloorRule, PeerRule, QueueRule, ReceiverRule, TrafficClass
from controller.model.tags import stream_tag
from tests.support.bench import LINGER_S, eventually
from tests.support.leaf_rules import (
    BASE,
    BOOKING,
    FAR_HOST,
    GBPS,
    LABEL,
    NUMBER,
    REMOTE,
    SENDER,
    TAG,
    delivered,
    from_host,
    from_spine,
    host,
    route,
)

pytestmark = pytest.mark.lab

FRAME_BYTES = 1514
SECONDS = 2
OTHER_TAG = stream_tag(NUMBER + 1, 7)


def narrow(port, *floors_gbps):
    floors = [FloorRule(NUMBER + index, port, gbps * GBPS) for index, gbps in enumerate(floors_gbps)]
    return [*floors, QueueRule(port, 40 * GBPS, sum(floors_gbps) * GBPS), route(LABEL, REMOTE, {4: 1})]


async def drained(bench):
    return not any(queue.depth_packets for queue in (await bench.driver.counters()).queues.values())


async def offer(bench, *flows):
    """For each (arrival, Gbps): the Gbps that left while it was offered, and the part that left at all."""
    frames_per_gbit = GBPS / bench.scale / 8 / FRAME_BYTES
    start, sent = time.monotonic(), defaultdict(list)
    while (elapsed := time.monotonic() - start) < SECONDS:
        for index, (arrival, gbps) in enumerate(flows):
            while len(sent[index]) < elapsed * gbps * frames_per_gbit:
                sent[index].append(bench.send(*arrival, FRAME_BYTES))
        await asyncio.sleep(0.002)
    in_time = bench.collect()
    await asyncio.sleep(LINGER_S)
    await eventually(lambda: drained(bench), "the queues to drain")
    left = in_time | bench.collect()
    for serials in sent.values():
        assert [each for each in left if each in serials] == [each for each in serials if each in left]
    rates = [len(in_time.keys() & serials) / frames_per_gbit / elapsed for serials in sent.values()]
    return rates, [len(left.keys() & serials) / len(serials) for serials in sent.values()]


async def test_excess_and_best_effort_share_what_the_floors_leave(bench):
    await bench.write([*BASE, *BOOKING])
    await bench.write(narrow(4, 10, 20))
    rates, _ = await offer(bench, (from_host(1), 60), (from_host(3), 90))
    assert rates == pytest.approx([10 + 15, 15], abs=3)


async def test_an_incast_takes_no_other_floor_on_the_way_to_a_host(bench):
    await bench.write([*BASE, *narrow(1, 28, 10)[:-1]])
    incast = [
        (from_spine(host(1), LABEL, OTHER_TAG, dscp=26, source=FAR_HOST + sender), 30) for sender in (1, 2, 3)
    ]
    flood = from_host(2, host(1)), 40
    rates, parts = await offer(bench, (from_spine(host(1), LABEL, TAG, dscp=26), 26), flood, *incast)
    assert parts[0] == 1
    assert sum(rates[2:]) > 9.5
    assert sum(rates) == pytest.approx(40, abs=3)


async def test_a_full_queue_costs_no_packet_that_the_switch_sends_in_the_same_batch(bench, device):
    await bench.write([*BASE, *narrow(1, 30)[:-1]])
    flood, booked = from_spine(host(1)), from_spine(host(1), LABEL, TAG, dscp=26)
    await bench.forward([flood, booked], 2)
    vswitchd, sent = device.switch.daemons[-1].process, set()
    # It reads in batches only what has piled up.
    vswitchd.send_signal(signal.SIGSTOP)
    try:
        for _ in range(20):
            for _ in range(7):
                bench.send(*flood, FRAME_BYTES)
            sent.add(bench.send(*booked, FRAME_BYTES))
    finally:
        vswitchd.send_signal(signal.SIGCONT)
    left = {}
    await eventually(lambda: left.update(bench.collect()) or len(left) > 20, "the switch to resume")
    await eventually(lambda: drained(bench), "the queues to drain")
    left |= bench.collect()
    assert len(left) < 100
    assert sent <= left.keys()
    queues = (await bench.driver.counters()).queues
    assert queues[1, TrafficClass.BEST_EFFORT].dropped_packets == 160 - len(left)


async def test_packets_that_another_switch_demoted_stay_in_their_flows_queue(bench):
    await bench.write(BASE)
    arrivals = [from_spine(host(1), LABEL, TAG, dscp=dscp) for dscp in (0, 26)]
    assert await bench.forward(arrivals, 2) == [delivered(each, 1, each[1].dscp) for each in arrivals]
    assert (await bench.driver.counters()).queues[1, TrafficClass.BOOKED].sent_packets == 2


async def test_bulk_traffic_between_peers_leaves_another_hosts_control_traffic_alone(bench):
    await bench.write([*BASE, *BOOKING, PeerRule((2, 3), REMOTE)])
    await bench.write(narrow(4, 38))
    flood = from_spine(FAR_HOST, source=host(9)), 40
    _, parts = await offer(bench, (from_host(1), 36), (from_host(2), 0.8), (from_host(3), 80), flood)
    assert parts[:2] == [1, 1]
    assert parts[2] < 0.15


async def test_a_job_above_its_floor_keeps_a_short_queue(bench):
    await bench.write([*BASE, *BOOKING])
    await bench.write(narrow(4, 38))
    offering, depths = asyncio.create_task(offer(bench, (from_host(1), 80))), []
    while not offering.done():
        depths.append((await bench.driver.counters()).queues[4, TrafficClass.BOOKED].depth_packets)
        await asyncio.sleep(0.1)
    assert 20 < max(depths) <= 40


async def test_counts_tell_what_was_within_a_share_from_what_was_lent(bench):
    receiver = ReceiverRule(TAG, 1, 20 * GBPS)
    await bench.write([*BASE, *BOOKING])
    await bench.write([*narrow(4, 10), SENDER._replace(rate_bps=10 * GBPS), receiver])
    _, parts = await offer(bench, (from_host(1), 30), (from_spine(host(1), LABEL, TAG, dscp=26), 60))
    assert parts == [1, 1]

    def gbps(octets):
        return octets * 8 / SECONDS / GBPS

    sample = await bench.driver.counters()
    # A full bucket adds its burst.
    assert list(map(gbps, sample.senders[TAG, 1])) == pytest.approx([30, 11, 0], abs=1)
    assert list(map(gbps, sample.receivers[TAG, 1])) == pytest.approx([60, 22, 0], abs=2)
    queues = [sample.queues[4, each] for each in (TrafficClass.BOOKED, TrafficClass.BEST_EFFORT)]
    assert [gbps(queue.sent_bytes) for queue in queues] == pytest.approx([10, 20], abs=2)

    await bench.write(delete=[FloorRule(NUMBER, 4, 0)])
    await bench.driver.read()
    assert (await bench.driver.counters()).queues == sample.queues


async def test_a_changed_rate_starts_all_of_a_senders_counts_afresh(bench):
    await bench.write([*BASE, *BOOKING])
    await bench.forward([from_host(1)] * 5, 5)
    await bench.write([SENDER._replace(label=0)])
    before = (await bench.driver.counters()).senders[TAG, 1]
    assert before.offered_bytes == before.booked_bytes > 0
    await bench.write([SENDER._replace(limit_bps=300 * GBPS)])
    assert (await bench.driver.counters()).senders[TAG, 1] == (0, 0, 0)


async def test_each_of_many_floors_on_a_port_gets_its_own_packets(bench, device):
    floors = [FloorRule(number, port, GBPS // 4) for number in range(1, 601) for port in (1, 4)]
    rules = [*BASE, *floors, route(LABEL, REMOTE, {4: 1})]
    await bench.write(rules)
    assert await bench.driver.read() == bench.installed(rules)
    tags = [stream_tag(number, 5) for number in (1, 255, 256, 600)]
    arrivals = [from_spine(address, LABEL, tag, dscp=26) for tag in tags for address in (host(1), FAR_HOST)]
    left = await bench.forward(arrivals, len(arrivals))
    assert left[::2] == [delivered(arrival, 1, 26) for arrival in arrivals[::2]]
    queues = (await bench.driver.counters()).queues
    assert [queues[port, TrafficClass.BOOKED].sent_packets for port in (1, 4)] == [4, 4]
    for port in (1, 4):
        shown = device.run("tc", "-s", "class", "show", "dev", f"port{port}")
        assert shown.count("Sent 200 bytes 1 pkt") == 4
    await bench.write(delete=floors[100:])
    assert await bench.driver.read() == bench.installed(set(rules) - set(floors[100:]))


async def test_floors_hold_where_no_program_may_restore_the_source_mac(bench, monkeypatch):
    monkeypatch.setattr(filters, "restorer", lambda: None)
    await bench.write(BASE)
    assert await bench.driver.read() == bench.installed(BASE)
    booked, other = from_spine(host(1), LABEL, TAG, dscp=26), from_spine(host(1))
    (port, packet), plain = await bench.forward([booked, other], 2)
    assert (port, packet._replace(source_mac=GATEWAY_MAC)) == delivered(booked, 1, 26)
    assert plain == delivered(other, 1)
    queues = (await bench.driver.counters()).queues
    assert [queues[1, each].sent_packets for each in (TrafficClass.BOOKED, TrafficClass.BEST_EFFORT)] == [
        1,
        1,
    ]
