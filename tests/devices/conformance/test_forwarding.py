"""Where packets go, and how they look when they leave."""

from collections import Counter

import pytest

from controller.devices.reference_switch import ROCE_PORT, TCP, UDP
from controller.model.addresses import EVERYWHERE
from controller.model.rules import (
    LABEL_MAC_BASE,
    TAG_MAC_BASE,
    ClassifierRule,
    DeliveryRule,
    FenceRule,
    FloorRule,
    PeerRule,
    PortRule,
    SettingsRule,
)
from controller.model.tags import stream_tag
from intents.model import Match, PortRange
from tests.support.bench import LEAF
from tests.support.leaf_rules import (
    BASE,
    BOOKING,
    CLASSIFIER,
    FAR_HOST,
    FURTHER,
    GBPS,
    LABEL,
    LOCAL,
    NUMBER,
    PEER,
    PIN,
    PIN_LABEL,
    PIN_ROUTE,
    PODS,
    REMOTE,
    ROUTE,
    SECOND,
    SENDER,
    TAG,
    delivered,
    from_host,
    from_spine,
    host,
    ip,
    mac,
    prefix,
    route,
    routed,
)


async def check(bench, *cases):
    """Each case is an arrival, and how it must leave or None."""
    arrivals, expected = zip(*cases, strict=True)
    assert await bench.forward(arrivals, sum(map(bool, expected))) == list(expected)


def booked(arrival):
    return arrival, routed(arrival, 5, LABEL, TAG, dscp=26)


def best_effort(arrival):
    return arrival, routed(arrival, 4)


async def test_an_empty_switch_forwards_nothing(bench):
    await check(bench, (from_host(1), None), (from_host(1, host(2)), None), (from_spine(host(1)), None))


async def test_best_effort_is_routed_and_delivered(bench):
    await bench.write(BASE)
    across, down = from_host(1, host(2)), from_spine(host(3))
    ping = from_host(2, protocol=1, source_port=0, destination_port=0)
    await check(
        bench,
        best_effort(from_host(1)),
        best_effort(ping),
        (across, delivered(across, 2)),
        (down, delivered(down, 3)),
    )


async def test_what_has_no_business_here_is_dropped(bench):
    await bench.write(BASE)
    await bench.write(delete=[PortRule(3, host(3))])
    await check(
        bench,
        (from_host(3), None),
        (from_host(1, source=host(2)), None),
        (from_host(1, ip("10.1.0.1")), None),
        (from_host(1, ip("10.0.1.99")), None),
        (from_host(1, ttl=1), None),
        (from_spine(host(1), ttl=1), None),
        (from_spine(FAR_HOST, label=LABEL), None),
        best_effort(from_host(1, ttl=2)),
    )


async def test_a_port_sends_from_its_further_sources_and_no_other_port_does(bench):
    await bench.write(BASE + BOOKING)
    await bench.write(FURTHER)
    pod, second = from_host(1, source=PODS.address + 63), from_host(1, source=SECOND.address)
    await check(
        bench,
        booked(from_host(1)),
        booked(pod),
        booked(second),
        best_effort(from_host(1, ip("10.0.3.1"), source=PODS.address, dscp=26)),
        (from_host(1, source=PODS.address + 64), None),
        (from_host(1, source=SECOND.address - 1), None),
        (from_host(1, source=PODS.address, ttl=1), None),
        (from_host(2, source=PODS.address), None),
    )
    await bench.write([PortRule(1, host(1), (SECOND,))])
    await check(bench, (pod, None), booked(second), booked(from_host(1)))


async def test_the_longest_delivery_wins_and_the_rest_of_a_local_prefix_is_dropped(bench):
    await bench.write(BASE)
    within = [DeliveryRule(PODS.address + 32, 2, mac(2), 27), DeliveryRule(PODS.address + 33, 3, mac(3))]
    await bench.write([*FURTHER, *within, route(0, prefix("10.0.64.0/28"), {5: 1})])
    low, high, single, unassigned = (from_spine(PODS.address + last) for last in (1, 32, 33, 64))
    across = from_host(2, SECOND.address)
    await check(
        bench,
        (low, delivered(low, 1)),
        (high, delivered(high, 2)),
        (single, delivered(single, 3)),
        (across, delivered(across, 1)),
        (unassigned, None),
        (from_host(2, SECOND.address - 1), None),
        (from_host(2, host(99)), None),
        best_effort(from_host(2, SECOND.address + 1)),
    )
    await bench.write(BASE[:1], within)
    await check(bench, (single, delivered(single, 1)), best_effort(unassigned))


async def test_a_fence_guards_every_prefix_of_its_port(bench):
    await bench.write(BASE)
    await bench.write([*FURTHER, FenceRule(1, REMOTE, allow=False), FenceRule(2, PODS, allow=False)])
    own = from_host(1, host(2))
    await check(
        bench,
        (from_spine(PODS.address), None),
        (from_host(1, host(2), source=PODS.address), None),
        (own, delivered(own, 2)),
    )


async def test_a_booking_claims_only_its_own_packets(bench):
    await bench.write(BASE + BOOKING)
    await check(
        bench,
        booked(from_host(1)),
        booked(from_host(1, protocol=TCP, dscp=48)),
        # Port 2 is classified but has no sender, and port 3 is not classified.
        best_effort(from_host(2)),
        best_effort(from_host(3)),
        best_effort(from_host(1, ip("10.0.3.1"))),
    )
    await bench.write(delete=BOOKING)
    await check(bench, best_effort(from_host(1)))


async def test_a_host_gains_nothing_by_forging_marks(bench):
    await bench.write(BASE + BOOKING)
    forged = {"dscp": 26, "destination_mac": LABEL_MAC_BASE | LABEL, "source_mac": TAG_MAC_BASE | TAG}
    across = from_host(3, host(1), **forged)
    await check(bench, best_effort(from_host(3, **forged)), (across, delivered(across, 1)))


async def test_a_match_tells_protocols_and_ports_apart(bench):
    narrow = CLASSIFIER._replace(match=Match(UDP, PortRange(1000, 1000), PortRange(2048, 4095)))
    await bench.write([*BASE, ROUTE, SENDER, narrow])
    await check(
        bench,
        booked(from_host(1, destination_port=2048)),
        booked(from_host(1, destination_port=4095)),
        best_effort(from_host(1, destination_port=2047)),
        best_effort(from_host(1, destination_port=4096)),
        best_effort(from_host(1, destination_port=2048, source_port=1001)),
        best_effort(from_host(1, destination_port=2048, protocol=TCP)),
    )


async def test_a_match_reads_the_dscp_that_the_host_wrote(bench):
    roce, tags = Match(UDP, None, PortRange(ROCE_PORT, ROCE_PORT)), {24: TAG, 27: TAG + 1, 0: TAG + 2}
    classifiers = [CLASSIFIER._replace(match=roce._replace(dscp=dscp), tag=tag) for dscp, tag in tags.items()]
    rules = [*BASE, ROUTE, *(SENDER._replace(tag=tag) for tag in tags.values()), *classifiers]
    await bench.write(rules)
    assert await bench.driver.read() == bench.installed(rules)
    sent = {dscp: from_host(1, destination_port=ROCE_PORT, dscp=dscp) for dscp in (*tags, 26)}
    await check(
        bench,
        *((sent[dscp], routed(sent[dscp], 5, LABEL, tag, dscp=26)) for dscp, tag in tags.items()),
        best_effort(sent[26]),
        best_effort(from_host(1, dscp=24)),
        # Port 2 is classified but has no sender.
        best_effort(from_host(2, destination_port=ROCE_PORT, dscp=24)),
    )


async def test_of_overlapping_classifiers_the_most_specific_wins(bench):
    await bench.write([*BASE, ROUTE])
    arrival = from_host(1)
    in_rising_order = [
        ClassifierRule((1,), EVERYWHERE, Match(UDP, PortRange(1000, 1000), PortRange(2000, 2000)), TAG + 1),
        ClassifierRule((1,), REMOTE, Match(), TAG + 2),
        ClassifierRule((1,), REMOTE, Match(UDP), TAG + 3),
        ClassifierRule((1, 2), REMOTE, Match(UDP, dscp=0), TAG + 6),
        ClassifierRule((1, 2, 3), REMOTE, Match(UDP, None, PortRange(0, 2047)), TAG + 4),
        ClassifierRule((1, 2), REMOTE, Match(UDP, None, PortRange(0, 2047)), TAG + 5),
    ]
    await bench.write([SENDER._replace(tag=rule.tag) for rule in in_rising_order])
    await bench.write([in_rising_order[index] for index in (2, 4, 0, 5, 3, 1)])
    for rule in reversed(in_rising_order):
        await check(bench, (arrival, routed(arrival, 5, LABEL, rule.tag, dscp=26)))
        await bench.write(delete=[rule])


async def test_a_packet_stays_booked_only_at_ports_with_a_floor_for_its_intent(bench):
    await bench.write(BASE + BOOKING)
    others = [FloorRule(NUMBER + 1, port, 100 * GBPS) for port in (1, 5)]
    await bench.write(others, [FloorRule(NUMBER, port, 200 * GBPS) for port in (1, 5)])
    passing, demoted = (from_spine(FAR_HOST, LABEL, TAG, dscp=dscp) for dscp in (26, 0))
    bare, floored = (from_spine(host(port), LABEL, TAG, dscp=26) for port in (1, 2))
    theirs = from_spine(host(1), LABEL, stream_tag(NUMBER + 1, 2**18 - 1), dscp=26)
    await check(
        bench,
        (from_host(1), routed(from_host(1), 5, LABEL, TAG)),
        (passing, routed(passing, 5, LABEL, TAG)),
        (bare, delivered(bare, 1)),
        (floored, delivered(floored, 2, 26)),
        (theirs, delivered(theirs, 1, 26)),
    )
    await bench.write([FloorRule(NUMBER, 5, 100 * GBPS)])
    await check(bench, booked(from_host(1)), (demoted, routed(demoted, 5, LABEL, TAG)))


async def test_a_sender_may_use_best_efforts_routes(bench):
    await bench.write([*BASE, SENDER._replace(label=0), CLASSIFIER])
    await check(bench, (from_host(1), routed(from_host(1), 4, 0, TAG, dscp=26)))


@pytest.mark.parametrize("counts_pairs", [False, True])
async def test_a_pin_steers_one_senders_packets_to_one_address(bench, counts_pairs):
    senders = [SENDER._replace(port=port, counts_pairs=counts_pairs) for port in (1, 2)]
    strays = [PIN._replace(port=3), PIN._replace(tag=TAG + 1, port=2)]
    await bench.write([*BASE, ROUTE, PIN_ROUTE, PIN, *strays, *senders, CLASSIFIER])
    pinned = from_host(1)
    await check(
        bench,
        (pinned, routed(pinned, 6, PIN_LABEL, TAG, dscp=26)),
        booked(from_host(1, FAR_HOST + 1)),
        booked(from_host(2)),
        best_effort(from_host(3)),
    )
    await bench.write([PIN._replace(label=0)])
    await check(bench, (pinned, routed(pinned, 4, 0, TAG, dscp=26)))
    await bench.write(delete=[PIN._replace(label=0)])
    await check(bench, booked(pinned))


async def test_of_pins_for_prefixes_the_longest_wins(bench):
    pins = [
        PIN._replace(address=REMOTE.address, length=25),
        PIN._replace(address=REMOTE.address, length=30, label=0),
        PIN,
    ]
    await bench.write([*BASE, *BOOKING, PIN_ROUTE, *pins])
    exact, narrow, wide, outside = (from_host(1, REMOTE.address + last) for last in (1, 2, 127, 128))
    await check(
        bench,
        (exact, routed(exact, 6, PIN_LABEL, TAG, dscp=26)),
        (narrow, routed(narrow, 4, 0, TAG, dscp=26)),
        (wide, routed(wide, 6, PIN_LABEL, TAG, dscp=26)),
        booked(outside),
    )


async def test_a_pin_does_nothing_without_its_sender(bench):
    await bench.write([*BASE, PIN_ROUTE, PIN, CLASSIFIER])
    await check(bench, best_effort(from_host(1)))


def secondary(arrival):
    return arrival, routed(arrival, 4, dscp=34)


async def test_what_no_sender_claims_between_peers_is_secondary(bench):
    await bench.write([*BASE, *BOOKING, PEER, PeerRule((1,), LOCAL)])
    across, down = from_host(1, host(3)), from_spine(host(1), dscp=34)
    await check(
        bench,
        booked(from_host(1)),
        # Port 2 is classified but has no sender.
        secondary(from_host(2)),
        best_effort(from_host(2, ip("10.0.3.1"))),
        best_effort(from_host(3, dscp=34)),
        (across, delivered(across, 3, 34)),
        (down, delivered(down, 1, 34)),
    )
    await bench.write(delete=[CLASSIFIER])
    await check(bench, secondary(from_host(1)))


async def test_overlapping_peer_rules_outlive_each_other(bench):
    overlapping = [PEER, PeerRule((2, 3), REMOTE), PeerRule((2,), EVERYWHERE)]
    await bench.write(BASE + overlapping)
    for rule in overlapping:
        await check(bench, secondary(from_host(2)))
        await bench.write(delete=[rule])
    await check(bench, best_effort(from_host(2)))


async def test_transit_follows_the_longest_prefix_of_its_label(bench):
    await bench.write([*BASE, ROUTE, route(LABEL, prefix("10.0.2.128/25"), {6: 1}), route(7, REMOTE, {4: 1})])
    near, far = (from_spine(ip(f"10.0.2.{last}"), LABEL, TAG, dscp=26) for last in (127, 128))
    turning_back = from_spine(FAR_HOST, 7, TAG, dscp=26)
    arriving = from_spine(host(2), LABEL, TAG, dscp=26)
    await check(
        bench,
        (near, routed(near, 5, LABEL, TAG, 26)),
        (far, routed(far, 6, LABEL, TAG, 26)),
        (turning_back, routed(turning_back, 4, 7, TAG, 26)),
        (arriving, delivered(arriving, 2, 26)),
    )


async def test_the_longest_fence_decides(bench):
    fences = [
        FenceRule(1, EVERYWHERE, allow=False),
        FenceRule(1, REMOTE, allow=True),
        FenceRule(1, prefix("10.0.2.2/32"), allow=False),
    ]
    await bench.write(BASE + fences)
    friend, elsewhere = from_spine(host(1)), from_host(2, host(3))
    await check(
        bench,
        (friend, delivered(friend, 1)),
        (from_spine(host(1), source=ip("10.0.2.2")), None),
        (from_host(2, host(1)), None),
        (elsewhere, delivered(elsewhere, 3)),
    )


async def ports_taken(bench, flows, protocol):
    arrivals = [from_host(1, protocol=protocol, source_port=20_000 + flow) for flow in range(flows)]
    return [port for port, _ in await bench.forward(arrivals, flows)]


@pytest.mark.parametrize("protocol", [TCP, UDP])
async def test_flows_are_split_by_weight_and_stay_put(bench, protocol):
    await bench.write([*BASE, route(0, REMOTE, {4: 1, 5: 2, 6: 5})])
    ports = await ports_taken(bench, 480, protocol)
    assert Counter(ports) == pytest.approx({4: 60, 5: 120, 6: 300}, abs=35)
    assert await ports_taken(bench, 50, protocol) == ports[:50]


async def test_switches_with_different_seeds_choose_independently(bench):
    await bench.write([*BASE, route(0, REMOTE, {4: 1, 5: 1})])
    choices = []
    for seed in (0x1234_5678, 0x9E37_79B9):
        await bench.write([SettingsRule(LEAF, seed, LOCAL)])
        choices.append(await ports_taken(bench, 240, UDP))
    pairs = Counter(zip(*choices, strict=True))
    assert pairs == pytest.approx({(4, 4): 60, (4, 5): 60, (5, 4): 60, (5, 5): 60}, abs=25)
