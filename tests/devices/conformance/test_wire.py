"""What only a real switch has: time, carrier, a connection, and frames that are not IPv4."""

import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from controller.devices.driver import PROBE_ETHERTYPE, DeviceError
from controller.devices.reference_switch import ROCE_PORT
from controller.model.rules import CONTROL_SHARE, TAG_MAC_BASE, FloorRule, QueueRule, TallyRule, TrafficClass
from controller.model.tags import stream_tag
from intents.model import Match
from tests.support.bench import LINGER_S, SPEED_BPS, eventually
from tests.support.leaf_rules import (
    BASE,
    BOOKING,
    CLASSIFIER,
    FAR_HOST,
    FURTHER,
    GBPS,
    LABEL,
    NUMBER,
    PEER,
    PIN,
    PIN_ROUTE,
    PODS,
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
                    *(FloorRule(NUMBER, port, rate) for port in (1, 4, 5, 6)),
                ]
            )
        await wired.driver.write([CLASSIFIER._replace(ports=(1, 3))], [CLASSIFIER])


async def test_changing_pins_loses_no_packet(wired):
    await wired.write([*BASE, *BOOKING, PIN_ROUTE, route(7, REMOTE, {4: 1})])
    async with losing_nothing(wired):
        for turn in range(6):
            await wired.driver.write([PIN, SENDER._replace(counts_pairs=turn % 2 == 0)])
            await wired.driver.write([PIN._replace(label=7)])
            await wired.driver.write(delete=[PIN._replace(label=7)])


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


async def offer(bench, arrivals, bps, seconds):
    """Offers each arrival at a rate, and returns the serial numbers in the order sent."""
    start, serials = time.monotonic(), []
    while (elapsed := time.monotonic() - start) < seconds:
        while len(serials) < len(arrivals) * elapsed * bps / bench.scale / 8 / FULL_FRAME_BYTES:
            serials += [bench.send(*arrival, FULL_FRAME_BYTES) for arrival in arrivals]
        await asyncio.sleep(0.002)
    return serials


async def flood(bench, arrivals, bps, seconds):
    """As `offer`, but returns the packets that left and how many of each arrival were sent."""
    offering, left = asyncio.create_task(offer(bench, arrivals, bps, seconds)), {}
    while not offering.done():
        await asyncio.sleep(0.01)
        left |= bench.collect()
    await asyncio.sleep(LINGER_S)
    return [packet for _, packet in (left | bench.collect()).values()], len(offering.result()) // len(
        arrivals
    )


def rate_of(bench, packets, seconds):
    return len(packets) * FULL_FRAME_BYTES * 8 * bench.scale / seconds


def frames_of(bench, count):
    return [amount / bench.scale / FULL_FRAME_BYTES for amount in count]


@pytest.mark.parametrize("port", [2000, ROCE_PORT])
async def test_a_senders_excess_goes_on_as_best_effort(wired, port):
    await wired.write([*BASE, ROUTE, SENDER._replace(rate_bps=20 * GBPS), CLASSIFIER])
    left, sent = await flood(wired, [from_host(1, destination_port=port)], 60 * GBPS, 2)
    assert len(left) == sent
    assert len({(packet.source_mac, packet.destination_mac) for packet in left}) == 1
    offered, within, dropped = frames_of(wired, (await wired.driver.counters()).senders[TAG, 1])
    assert (offered, dropped) == (sent, 0)
    if wired.driver.capabilities.demotes_excess:
        booked = [packet for packet in left if packet.dscp == 26]
        # A full bucket adds its burst.
        assert 19 * GBPS < rate_of(wired, booked, 2) < 27 * GBPS
        assert within == len(booked)


@pytest.mark.parametrize("port", [2000, ROCE_PORT])
async def test_a_sender_is_held_to_its_limit(wired, port):
    await wired.write([*BASE, ROUTE, SENDER._replace(rate_bps=10 * GBPS, limit_bps=20 * GBPS), CLASSIFIER])
    left, sent = await flood(wired, [from_host(1, destination_port=port)], 60 * GBPS, 2)
    assert 19 * GBPS < rate_of(wired, left, 2) < 27 * GBPS
    offered, _, dropped = frames_of(wired, (await wired.driver.counters()).senders[TAG, 1])
    assert (offered, dropped) == (sent, sent - len(left))


@pytest.mark.parametrize("limit_bps", [0, 40 * GBPS])
async def test_a_receiver_drops_only_what_is_above_its_limit(wired, limit_bps):
    await wired.write([*BASE, RECEIVER._replace(rate_bps=20 * GBPS, limit_bps=limit_bps)])
    arrivals = [from_spine(host(1), LABEL, TAG, dscp=dscp) for dscp in (26, 0)]
    left, sent = await flood(wired, arrivals, 50 * GBPS, 2)
    assert 38 * GBPS < rate_of(wired, left, 2) < 52 * GBPS if limit_bps else len(left) == 2 * sent

    async def counted():
        offered, _, dropped = frames_of(wired, (await wired.driver.counters()).receivers[TAG, 1])
        return (offered, dropped) == (2 * sent, 2 * sent - len(left))

    await eventually(counted, "the receiver's counts")
    whole = await wired.driver.counters()
    assert await wired.driver.arrived_bytes(TAG, 1) == whole.receivers[TAG, 1].offered_bytes
    assert await wired.driver.queue_counters([1]) == {k: n for k, n in whole.queues.items() if k[0] == 1}
    assert sum(count.sent_packets for count in (await wired.driver.queue_counters([1])).values()) >= len(left)
    with pytest.raises(DeviceError):
        await wired.driver.arrived_bytes(TAG, 2)


def narrow_port(*floors_bps):
    """Port 4 at 40 Gbps, with a floor for NUMBER and each intent after it. LABEL leads there too."""
    floors = (FloorRule(NUMBER + index, 4, rate_bps) for index, rate_bps in enumerate(floors_bps))
    return [route(LABEL, REMOTE, {4: 1}), QueueRule(4, 40 * GBPS, sum(floors_bps)), *floors]


def sent_by(packets, address):
    return [packet for packet in packets if packet.source == address]


async def test_booked_packets_pass_a_queue_that_best_effort_overflows(wired):
    await wired.write(BASE + BOOKING)
    await wired.write(narrow_port(30 * GBPS))
    left, sent = await flood(wired, [from_host(1), from_host(2), from_host(3)], 28 * GBPS, 2)
    assert len(sent_by(left, host(1))) >= 0.98 * sent
    assert 36 * GBPS < rate_of(wired, left, 2) < 46 * GBPS


async def test_two_roce_jobs_on_one_nic_each_get_their_own_floor(wired):
    """One sends within its floor. The other, and best effort, overflow the port."""
    tags = {24: TAG, 27: stream_tag(NUMBER + 1, 0)}
    classifiers = [CLASSIFIER._replace(match=Match(dscp=dscp), tag=tag) for dscp, tag in tags.items()]
    senders = [SENDER._replace(rate_bps=25 * GBPS), SENDER._replace(tag=tags[27], rate_bps=10 * GBPS)]
    await wired.write([*BASE, *senders, *classifiers])
    await wired.write(narrow_port(25 * GBPS, 10 * GBPS))
    modest, greedy = (from_host(1, destination_port=ROCE_PORT, dscp=dscp) for dscp in tags)
    left, sent = await flood(wired, [modest, greedy, greedy, from_host(3)], 23 * GBPS, 2)
    first, second = (
        [each for each in left if each.source_mac == TAG_MAC_BASE | tag] for tag in tags.values()
    )
    assert len(first) >= 0.98 * sent
    assert 9.5 * GBPS < rate_of(wired, second, 2) < 23 * GBPS


@pytest.mark.parametrize("port", [1, 3], ids=["excess", "best effort"])
async def test_what_a_floor_leaves_idle_is_lent(wired, port):
    await wired.write([*BASE, *BOOKING])
    floor_bps = 10 * GBPS if port == 1 else 38 * GBPS
    await wired.write([*narrow_port(floor_bps), SENDER._replace(rate_bps=floor_bps)])
    left, sent = await flood(wired, [from_host(port, destination_port=ROCE_PORT)], 34 * GBPS, 2)
    assert len(left) >= 0.98 * sent


async def test_booked_packets_above_their_floor_take_nothing_from_another(wired):
    await wired.write(BASE + BOOKING)
    await wired.write(narrow_port(25 * GBPS, 10 * GBPS))
    _, incast = from_spine(FAR_HOST, LABEL, stream_tag(NUMBER + 1, 0), dscp=26)
    left, sent = await flood(wired, [from_host(1), *[(5, incast)] * 3], 23 * GBPS, 2)
    assert len(sent_by(left, host(1))) >= 0.98 * sent
    assert 36 * GBPS < rate_of(wired, left, 2) < 46 * GBPS


async def test_the_control_share_passes_a_flood_and_takes_nothing_from_a_floor(wired):
    await wired.write([*BASE, *BOOKING, PEER])
    await wired.write(narrow_port(30 * GBPS))
    flooding = asyncio.create_task(offer(wired, [from_host(3)] * 2, 40 * GBPS, 2.2))
    left, sent = await flood(wired, [from_host(2)], 0.8 * CONTROL_SHARE * 40 * GBPS, 2)
    await flooding
    assert len(sent_by(left, host(2))) >= sent - 1

    await asyncio.sleep(LINGER_S)
    wired.collect()
    left, sent = await flood(wired, [from_host(1), from_host(2), from_host(2)], 28 * GBPS, 2)
    assert len(sent_by(left, host(1))) >= 0.98 * sent


async def test_a_flow_keeps_its_order_while_its_packets_change_class(wired):
    await wired.write(BASE + BOOKING)
    await wired.write([*narrow_port(10 * GBPS), SENDER._replace(rate_bps=10 * GBPS)])
    serials = await offer(wired, [from_host(1, destination_port=ROCE_PORT), from_host(3)], 30 * GBPS, 2)
    await asyncio.sleep(LINGER_S)
    place = {serial: index for index, serial in enumerate(serials)}
    order = [place[serial] for serial, (_, packet) in wired.collect().items() if packet.source == host(1)]
    assert rate_of(wired, order, 2) > 10 * GBPS
    assert order == sorted(order)


async def test_a_sender_that_counts_pairs_is_counted_by_destination(wired):
    senders = [SENDER._replace(counts_pairs=True), SENDER._replace(port=2)]
    await wired.write([*BASE, ROUTE, PIN_ROUTE, PIN, *senders, CLASSIFIER])
    frame, seen = FRAME_BYTES * wired.scale, []

    async def counted():
        arrivals = [from_host(1)] * 6 + [from_host(1, FAR_HOST + 1)] * 3 + [from_host(2), from_host(3)]
        await wired.forward(arrivals, len(arrivals))
        seen.append((await wired.driver.counters()).pairs)
        heavy, light = ((TAG, 1, address) for address in (FAR_HOST, FAR_HOST + 1))
        assert set(seen[-1]) <= {heavy, light}
        # A switch may miss the first packets of a pair, while it learns of it.
        return len(seen) > 1 and [
            seen[-1].get(pair, 0) - seen[-2].get(pair, 0) for pair in (heavy, light)
        ] == [6 * frame, 3 * frame]

    await eventually(counted, "both pairs' counts")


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


async def test_further_prefixes_are_counted_like_the_first(wired):
    await wired.write(BASE)
    await wired.write(FURTHER)
    before = await wired.driver.counters()
    sent = [from_host(1), *[from_host(1, source=PODS.address)] * 2]
    await wired.forward([*sent, from_spine(PODS.address + 64), from_host(2, source=PODS.address)], 3)

    async def counted():
        after = await wired.driver.counters()
        received = after.ports[1].received_bytes - before.ports[1].received_bytes
        drops = Counter(after.drops) - Counter(before.drops)
        return (received, drops) == (3 * FRAME_BYTES * wired.scale, {"NO_ROUTE": 1, "FALSE_SOURCE": 1})

    await eventually(counted, "the counts")


async def test_changing_further_prefixes_loses_no_packet(wired):
    await wired.write(BASE + BOOKING)
    async with losing_nothing(wired):
        for _ in range(4):
            await wired.driver.write(FURTHER)
            await wired.driver.write(BASE[:2], FURTHER[2:])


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
