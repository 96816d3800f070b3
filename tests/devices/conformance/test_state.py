"""What is written is what is read."""

from random import Random

import pytest

from controller.devices.driver import DeviceError
from controller.model.addresses import Prefix
from controller.model.rules import (
    FloorRule,
    ForeignRule,
    PortRule,
    QueueRule,
    ReceiverRule,
    SenderRule,
)
from tests.support.bench import SPEED_BPS
from tests.support.leaf_rules import (
    BASE,
    BOOKING,
    FURTHER,
    GBPS,
    NUMBER,
    PEER,
    PIN,
    PIN_ROUTE,
    REMOTE,
    ROUTE,
    SENDER,
    TAG,
    host,
    ip,
    random_rule,
    route,
)


async def test_an_emptied_switch_reads_as_empty(bench):
    assert await bench.driver.read() == {}


@pytest.mark.parametrize("seed", range(3))
async def test_random_writes_read_back(bench, seed):
    random, expected = Random(seed), {}
    for _ in range(12):
        put = {rule.key: rule for rule in (random_rule(random) for _ in range(random.randint(0, 25)))}
        others = [rule for key, rule in expected.items() if key not in put]
        delete = random.sample(others, random.randint(0, len(others) // 2))
        await bench.driver.write(list(put.values()), delete)
        expected |= bench.installed(put.values())
        for rule in delete:
            del expected[rule.key]
        # Not every time: a read would repair what a driver remembers wrongly between writes.
        if random.random() < 0.4:
            assert await bench.driver.read() == expected
    assert await bench.driver.read() == expected
    await bench.driver.write(delete=list(expected.values()))
    assert await bench.driver.read() == {}


async def test_as_installed_keeps_the_key_and_is_stable(bench):
    random = Random(0)
    for rule in (random_rule(random) for _ in range(500)):
        installed = bench.driver.as_installed(rule)
        assert installed.key == rule.key
        assert bench.driver.as_installed(installed) == installed


@pytest.mark.parametrize("rate_bps", [33_333_333_333, SPEED_BPS])
async def test_rates_are_rounded_only_slightly(bench, rate_bps):
    rules = [
        SenderRule(TAG, 1, rate_bps, 1, limit_bps=rate_bps),
        ReceiverRule(TAG, 1, rate_bps, rate_bps),
        FloorRule(NUMBER, 1, rate_bps),
        QueueRule(1, SPEED_BPS, rate_bps),
    ]
    await bench.write(rules)
    state = await bench.driver.read()
    sender, receiver, floor, queue = (state[rule.key] for rule in rules)
    rates = [sender.limit_bps, receiver.limit_bps, floor.rate_bps, queue.booked_bps]
    assert rates == pytest.approx([rate_bps] * 4, rel=0.01)
    if bench.driver.capabilities.demotes_excess:
        assert sender.rate_bps == pytest.approx(rate_bps, rel=0.01)


async def test_pins_peers_floors_and_limits_are_found_by_a_new_controller(bench):
    sender = SENDER._replace(limit_bps=300 * GBPS, counts_pairs=True)
    rules = [*BASE, PIN_ROUTE, PIN, PEER, sender, ReceiverRule(TAG, 1, 200 * GBPS, 300 * GBPS)]
    await bench.write(rules)
    await bench.stop()
    await bench.start()
    state = await bench.driver.read()
    assert state == bench.installed(rules)
    assert (state[PIN.key], state[PEER.key], state[sender.key].counts_pairs) == (PIN, PEER, True)
    await bench.write([SENDER], [PIN, PEER])
    assert await bench.driver.read() == bench.installed([*BASE, PIN_ROUTE, SENDER, rules[-1]])


async def test_further_prefixes_are_found_by_a_new_controller(bench):
    many = tuple(Prefix(ip("10.8.0.0") + 4 * each, 31) for each in range(64))
    rules = [
        FURTHER[0]._replace(further_local=many),
        *FURTHER[1:],
        PortRule(2, host(2), many),
        PortRule(3, host(3), (Prefix(host(3), 32),)),
        PIN._replace(address=REMOTE.address, length=25),
    ]
    await bench.write(rules)
    await bench.stop()
    await bench.start()
    assert await bench.driver.read() == bench.installed(rules)
    await bench.write(BASE, rules[2:4] + rules[-1:])
    assert await bench.driver.read() == bench.installed(BASE)


async def test_writing_twice_changes_nothing(bench):
    await bench.write(BASE + BOOKING)
    await bench.write(BASE + BOOKING)
    assert await bench.driver.read() == bench.installed(BASE + BOOKING)


async def test_removing_a_booking_restores_what_was_there(bench):
    await bench.write(BASE)
    before = await bench.driver.read()
    await bench.write(BOOKING)
    await bench.write(
        [SENDER._replace(rate_bps=7 * GBPS), route(ROUTE.label, ROUTE.destination, {4: 1, 6: 2})]
    )
    await bench.write(delete=BOOKING)
    assert await bench.driver.read() == before


async def test_routes_with_the_same_next_hops_outlive_each_other(bench):
    first, second = (route(label, ROUTE.destination, {4: 1, 5: 2}) for label in (1, 2))
    await bench.write([first, second])
    await bench.stop()
    await bench.start()
    await bench.driver.read()
    await bench.write(delete=[first])
    assert await bench.driver.read() == bench.installed([second])


async def test_a_new_controller_finds_everything_and_carries_on(bench):
    await bench.write(BASE + BOOKING)
    await bench.stop()
    await bench.start()
    assert await bench.driver.read() == bench.installed(BASE + BOOKING)
    more = [SenderRule(TAG, 2, 5 * GBPS, 1), ReceiverRule(TAG, 2, 6 * GBPS)]
    await bench.write(more)
    assert await bench.driver.read() == bench.installed(BASE + BOOKING + more)


async def test_a_refused_write_raises_and_the_driver_recovers(bench):
    await bench.write(BASE)
    with pytest.raises(DeviceError):
        await bench.write([ForeignRule(b"nonsense", "something that no driver wrote")])
    assert await bench.driver.read() == bench.installed(BASE)
    await bench.write(BOOKING)
    assert await bench.driver.read() == bench.installed(BASE + BOOKING)
