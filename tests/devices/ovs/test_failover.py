import asyncio
import time
from collections import Counter
from contextlib import asynccontextmanager

import pytest

from controller.model.rules import Backup, NextHop
from tests.support.bench import eventually
from tests.support.leaf_rules import (
    BASE,
    BOOKING,
    FAR_HOST,
    LABEL,
    REMOTE,
    ROUTE,
    TAG,
    from_host,
    from_spine,
    prefix,
    route,
    routed,
)

pytestmark = pytest.mark.lab

SPARE = 9
FLOWS = [from_host(1, source_port=flow) for flow in range(60)]


def backup(port, *others):
    return Backup(port, SPARE, tuple(NextHop(other, 1) for other in others))


@asynccontextmanager
async def cut(bench, port):
    bench.set_carrier(port, False)
    try:
        await eventually(lambda: (port, False) in bench.events.ports, "the port to go down")
        await bench.write()
        yield
    finally:
        bench.set_carrier(port, True)
        await eventually(lambda: bench.events.ports[-1] == (port, True), "the port to come up")
        await bench.write()


async def test_a_cut_moves_only_the_best_effort_flows_that_used_the_link(bench):
    await bench.write([*BASE, route(0, REMOTE, {4: 1, 5: 1, 6: 1})])
    before = [port for port, _ in await bench.forward(FLOWS, 60)]
    async with cut(bench, 5):
        after = [port for port, _ in await bench.forward(FLOWS, 60)]
    assert set(zip(before, after, strict=True)) == {(4, 4), (6, 6), (5, 4), (5, 6)}


async def test_booked_flows_take_their_backup_and_come_back(bench):
    rules = [*BASE, *BOOKING[1:], route(LABEL, REMOTE, {4: 2, 5: 3})._replace(backups=(backup(5, 6),))]
    await bench.write(rules)
    assert await bench.driver.read() == bench.installed(rules)
    before = await bench.forward(FLOWS, 60)
    assert 26 < Counter(port for port, _ in before)[5] < 46
    async with cut(bench, 5):
        assert await bench.forward(FLOWS, 60) == [
            routed(flow, 4, LABEL, TAG, 26) if port == 4 else routed(flow, 6, SPARE, TAG, 26)
            for flow, (port, _) in zip(FLOWS, before, strict=True)
        ]
    assert await bench.forward(FLOWS, 60) == before


async def test_booked_flows_without_a_backup_do_not_spill_onto_other_links(bench):
    wider = route(LABEL, prefix("10.0.0.0/16"), {5: 1})._replace(backups=(backup(5, 6),))
    await bench.write([*BASE, *BOOKING[1:], route(LABEL, REMOTE, {4: 1, 5: 1}), wider])
    survivors = [left if left[0] == 4 else None for left in await bench.forward(FLOWS, 60)]
    async with cut(bench, 5):
        assert await bench.forward(FLOWS, 60 - survivors.count(None)) == survivors


async def test_a_backup_turns_packets_back_and_keeps_their_class(bench):
    await bench.write([*BASE, ROUTE._replace(backups=(backup(5, 4),))])
    booked, excess = (from_spine(FAR_HOST, LABEL, TAG, dscp=dscp) for dscp in (26, 0))
    async with cut(bench, 5):
        left = await bench.forward([booked, excess], 2)
    assert left == [routed(booked, 4, SPARE, TAG, 26), routed(excess, 4, SPARE, TAG, 0)]


async def test_traffic_resumes_within_100_ms_with_no_controller(bench):
    await bench.write([*BASE, *BOOKING[1:], ROUTE._replace(backups=(backup(5, 6),))])
    await bench.stop()

    async def outage_s(port):
        """From the moment of a change until a packet leaves by this port."""
        start = time.monotonic()
        bench.collect()
        while port not in {left for left, _ in bench.collect().values()}:
            assert time.monotonic() - start < 10
            bench.send(*FLOWS[0])
            await asyncio.sleep(0.002)
        return time.monotonic() - start

    outages_s = []
    for _ in range(5):
        await outage_s(5)
        bench.set_carrier(5, False)
        try:
            outages_s.append(await outage_s(6))
        finally:
            bench.set_carrier(5, True)
    await outage_s(5)
    print("\nfailover took", *(f"{1000 * outage:.0f}" for outage in outages_s), "ms")
    # The median, because a busy machine can stall any one trial.
    assert sorted(outages_s)[2] < 0.1
