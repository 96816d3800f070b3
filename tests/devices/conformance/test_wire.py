"""What only a real switch has: time, carrier, a connection, and frames that are not IPv4."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from controller.devices.driver import PROBE_ETHERTYPE, DeviceError
from controller.devices.pipeline import ROCE_PORT
from controller.model.rules import QueueRule, TallyRule, TrafficClass
from tests.support.bench import LINGER_S, SPEED_BPS, eventually
from tests.support.leaf_rules import (
    BASE,
    BOOKING,
    CLASSIFIER,
    GBPS,
    LABEL,
    RECEIVER,
    REMOTE,
    ROUTE,
    SENDER,
    TAG,
    from_host,
    from_spine,
    host,
    prefix,
    route,
)
from tests.support.wire import FRAME_BYTES

FULL_FRAME_BYTES = 1514


@asynccontextmanager
async def losing_nothing(bench):
    """Keeps booked traffic going out and coming in, and checks that all of it stayed booked."""
    sent, left = [], {}

    async def trickle():
        while True:
            sent.append(bench.send(*from_host(1, source_port=1000 + len(sent) % 7)))
            sent.append(bench.send(*from_spine(host(1), LABEL, TAG, dscp=26)))
            await asyncio.sleep(0.002)

    sender = asyncio.create_task(trickle())
    try:
        await eventually(lambda: len(sent) > 20, "traffic to start")
        yield
        so_far = len(sent)
        await eventually(lambda: len(sent) > so_far + 20, "traffic to go on")
    finally:
        sender.cancel()
    await eventually(lambda: left.update(bench.collect()) or len(left) == len(sent), "every packet")
    assert {packet.dscp for _, packet in left.values()} == {26}


async def test_replacing_rules_loses_no_packet(wired):
    await wired.write([*BASE, *BOOKING, route(7, REMOTE, {6: 1})])
    async with losing_nothing(wired):
        for turn in range(12):
            rate = (200 + turn) * GBPS
            await wired.driver.write(
                [
                    route(LABEL, REMOTE, [{4: 1, 5: 2}, {6: 1}, {5: 3, 6: 1}][turn % 3]),
                    SENDER._replace(rate_bps=rate, label=[LABEL, 7][turn % 2]),
                    RECEIVER._replace(rate_bps=rate),
                    *(QueueRule(port, SPEED_BPS, rate) for port in (1, 4, 5, 6)),
                ]
            )
        await wired.driver.write([CLASSIFIER._replace(ports=(1, 3))], [CLASSIFIER])


async def test_a_restart_loses_no_packet_and_rewrites_no_rule(wired):
    await wired.write(BASE + BOOKING)
    await wired.forward([from_host(1)] * 10, 10)
    async with losing_nothing(wired):
        before = (await wired.driver.counters()).senders[TAG, 1].offered_bytes
        await wired.stop()
        await wired.start()
        assert await wired.driver.read() == wired.installed(BASE + BOOKING)
        assert (await wired.driver.counters()).senders[TAG, 1].offered_bytes >= before > 0


async def test_a_broken_connection_is_reported_and_mended(wired):
    await wired.write(BASE + BOOKING)
    async with losing_nothing(wired):
        wired.cut_connection()
        await eventually(lambda: wired.events.connections == 2, "a second connection")
    assert wired.events.disconnections
    assert await wired.driver.read() == wired.installed(BASE + BOOKING)


async def test_a_driver_that_is_not_connected_says_so(wired):
    idle = wired.make_driver()
    for call in (idle.read, idle.counters, lambda: idle.write(BASE), lambda: idle.send_probe(4, b"")):
        with pytest.raises(DeviceError):
            await call()


async def flood(bench, arrivals, bps, seconds):
    """Offers each arrival at a rate, and returns the packets that left and how many of each were sent."""
    start, sent, left = time.monotonic(), 0, {}
    while (elapsed := time.monotonic() - start) < seconds:
        while sent < elapsed * bps / bench.scale / 8 / FULL_FRAME_BYTES:
            for arrival in arrivals:
                bench.send(*arrival, FULL_FRAME_BYTES)
            sent += 1
        await asyncio.sleep(0.002)
        left |= bench.collect()
    await asyncio.sleep(LINGER_S)
    return [packet for _, packet in (left | bench.collect()).values()], sent


def rate_of(bench, packets, seconds):
    return len(packets) * FULL_FRAME_BYTES * 8 * bench.scale / seconds


@pytest.mark.parametrize("port", [2000, ROCE_PORT])
async def test_a_sender_is_held_to_its_share(wired, port):
    await wired.write([*BASE, ROUTE, SENDER._replace(rate_bps=20 * GBPS), CLASSIFIER])
    left, sent = await flood(wired, [from_host(1, destination_port=port)], 60 * GBPS, 2)
    booked = [packet for packet in left if packet.dscp == 26]
    # A full bucket adds its burst.
    assert 19 * GBPS < rate_of(wired, booked, 2) < 27 * GBPS
    demotes = wired.driver.capabilities.demotes_excess and port != ROCE_PORT
    assert len(left) == (sent if demotes else len(booked))
    count = (await wired.driver.counters()).senders[TAG, 1]
    frames = [amount / wired.scale / FULL_FRAME_BYTES for amount in count]
    assert frames == [sent, len(booked), sent - len(left)]


async def test_a_receiver_drops_booked_excess_and_lets_best_effort_by(wired):
    await wired.write([*BASE, RECEIVER._replace(rate_bps=20 * GBPS)])
    arrivals = [from_spine(host(1), LABEL, TAG, dscp=dscp) for dscp in (26, 0)]
    left, sent = await flood(wired, arrivals, 50 * GBPS, 2)
    booked = [packet for packet in left if packet.dscp == 26]
    assert 19 * GBPS < rate_of(wired, booked, 2) < 27 * GBPS
    assert len(left) - len(booked) == sent

    async def counted():
        count = (await wired.driver.counters()).receivers[TAG, 1]
        frames = [amount / wired.scale / FULL_FRAME_BYTES for amount in count]
        return frames == [2 * sent, len(booked), sent - len(booked)]

    await eventually(counted, "the receiver's counts")


async def test_booked_packets_pass_a_queue_that_best_effort_overflows(wired):
    await wired.write(BASE + BOOKING)
    await wired.write([route(LABEL, REMOTE, {4: 1}), QueueRule(4, 40 * GBPS, 30 * GBPS)])
    left, sent = await flood(wired, [from_host(1), from_host(2), from_host(3)], 28 * GBPS, 2)
    assert sum(packet.dscp == 26 for packet in left) >= 0.98 * sent
    assert 36 * GBPS < rate_of(wired, left, 2) < 46 * GBPS


async def test_counters_count_whole_frames_at_the_topologys_scale(wired):
    wide = prefix("10.0.0.0/8")
    await wired.write([*BASE, *BOOKING, TallyRule(REMOTE), TallyRule(wide)])
    before = await wired.driver.counters()
    arrivals = [from_host(1)] * 5 + [from_host(3)] * 3 + [from_host(2, host(3))] * 2
    await wired.forward(arrivals + [from_spine(host(1), LABEL, TAG, dscp=26)] * 4, 14)
    frame = FRAME_BYTES * wired.scale

    async def tallied():
        sample = await wired.driver.counters()
        return sample.tallies == {REMOTE: 8 * frame, wide: 2 * frame} and sample

    after = await eventually(tallied, "the tallies")
    assert after.senders == {(TAG, 1): (5 * frame, 5 * frame, 0)}
    assert after.receivers == {(TAG, 1): (4 * frame, 4 * frame, 0)}
    for queue, packets in {(5, TrafficClass.BOOKED): 5, (4, TrafficClass.BEST_EFFORT): 3}.items():
        assert after.queues[queue].sent_packets - before.queues[queue].sent_packets == packets
        assert after.queues[queue].sent_bytes - before.queues[queue].sent_bytes == packets * frame
    assert after.ports[1].received_packets - before.ports[1].received_packets == 5
    assert after.ports[1].received_bytes - before.ports[1].received_bytes == 5 * frame
    assert after.ports[1].sent_packets - before.ports[1].sent_packets == 4


async def test_drops_are_counted_by_reason(wired):
    await wired.write(BASE)
    before = (await wired.driver.counters()).drops
    lost = [from_host(1, source=host(2))] + [from_host(1, ttl=1)] * 2 + [from_host(1, host(99))] * 3
    await wired.forward(lost, 0)

    async def counted():
        drops = (await wired.driver.counters()).drops
        grown = {reason: count - before.get(reason, 0) for reason, count in drops.items()}
        return +Counter(grown) == {"FALSE_SOURCE": 1, "TTL_EXPIRED": 2, "NO_ROUTE": 3}

    await eventually(counted, "the drops")


async def test_a_probe_crosses_a_link_but_no_host_can_send_one(wired):
    await wired.write(BASE)
    payload = bytes(range(64))
    await wired.driver.send_probe(5, payload)
    [(port, frame)] = await eventually(wired.wires.collect, "the probe to leave")
    assert (port, frame[12:]) == (5, PROBE_ETHERTYPE.to_bytes(2) + payload)
    wired.wires.send(1, frame)
    wired.wires.send(6, frame)
    await eventually(lambda: wired.events.probes, "the probe to arrive")
    await asyncio.sleep(LINGER_S)
    assert wired.events.probes == [(6, payload)]
    assert wired.wires.collect() == []


async def test_other_protocols_are_dropped(wired):
    await wired.write(BASE)
    for port in (1, 4):
        for ethertype in (0x0806, 0x86DD):
            wired.wires.send(port, b"\xff" * 6 + b"\x02" * 6 + ethertype.to_bytes(2) + bytes(60))
    await asyncio.sleep(LINGER_S)
    assert wired.wires.collect() == []


async def test_carrier_is_reported(wired):
    await wired.write(BASE)
    wired.set_carrier(5, False)
    try:
        await eventually(lambda: (5, False) in wired.events.ports, "the port to go down")
    finally:
        wired.set_carrier(5, True)
    await eventually(lambda: wired.events.ports[-1] == (5, True), "the port to come up")
