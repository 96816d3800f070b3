"""Pins change while a job runs, and no packet may notice."""

import asyncio
import random
from dataclasses import fields

import numpy as np
import pytest

from controller.compiler.grants import GrantOptions, LearnedPins
from controller.devices import ordering
from controller.devices.driver import DeviceError
from controller.devices.twin import OfferedFlow, checks
from controller.model.grant import PinnedPairs, Routes
from controller.model.rules import Table, TrafficClass
from controller.topology import generate
from intents.model import Balancing
from tests.support.twin import GBPS, Rig, after_every_rule, book, hose, idle

NICS_PER_LEAF = 2
PAIRS = [(0, 2), (0, 3), (1, 2), (1, 3), (2, 0), (3, 1)]


@pytest.fixture
def rig():
    return Rig(generate.leaf_spine(3, 3, NICS_PER_LEAF))


def job(a="gpu[1-2]", b="gpu[3-4]"):
    """Sprayed, so that it has floors by way of every spine."""
    return hose(a, b, 600 * GBPS, balancing=Balancing.PACKET)


def pinned(rig, grant, spines):
    """Options that send each pair of NICs by its spine, under a label for that spine and the far leaf."""
    streams = {
        nic: stream
        for lane in grant.lanes
        for nic, stream in zip(lane.sender_nic.tolist(), lane.sender_stream.tolist(), strict=True)
    }
    pairs, routes = [], set()
    for (source, destination), spine in spines.items():
        near, far = (f"leaf{nic // NICS_PER_LEAF + 1}" for nic in (source, destination))
        label = 0xABC000 + 16 * spine + destination // NICS_PER_LEAF
        pairs.append((streams[source], source, destination, label))
        for ends in ((near, f"spine{spine}"), (f"spine{spine}", far)):
            routes.add((label, rig.node(far), rig.link(*ends), 1))

    def table(kind, rows):
        columns = np.array(rows, dtype=np.int64).reshape(-1, 4).T
        return kind(**{field.name: column for field, column in zip(fields(kind), columns, strict=True)})

    return GrantOptions(learned=LearnedPins(table(PinnedPairs, pairs), table(Routes, sorted(routes))))


def pin(rig, grant, spines):
    rig.reconciler.mark(rig.desired.install(grant, pinned(rig, grant, spines)))


async def spines_used(rig, source, destination):
    async def sent():
        samples = [await rig.twin.drivers[rig.node(f"spine{spine}")].counters() for spine in (1, 2, 3)]
        return np.array(
            [
                sum(
                    count.sent_bytes
                    for (_, kind), count in each.queues.items()
                    if kind is TrafficClass.BOOKED
                )
                for each in samples
            ]
        )

    rig.twin.offer([OfferedFlow(source, destination, GBPS)])
    before = await sent()
    rig.now_us += 1_000_000
    used = np.flatnonzero(await sent() > before) + 1
    rig.twin.offer([])
    return used.tolist()


@pytest.mark.parametrize("seed", range(3))
async def test_no_packet_is_lost_or_demoted_at_any_step_of_racing_changes_to_pins(rig, seed):
    luck, seen = random.Random(seed), []
    flows = [OfferedFlow(*pair, GBPS, False) for pair in PAIRS]

    def check():
        seen.append(rig.twin.carry(flows).booked_bps.min())
        if luck.random() < 0.03:
            raise DeviceError("the answer was lost")

    async with rig.running(retry_s=0.001):
        grant = await rig.install(1, job())
        before = rig.installed()
        after_every_rule(rig, check, luck)
        for _ in range(8):
            spines = {pair: luck.randint(1, 3) for pair in luck.sample(PAIRS, 4)}
            pin(rig, grant, spines)
            for _ in range(luck.choice((1, 50, 600))):
                await asyncio.sleep(0)
        await rig.settled()
        for pair, spine in spines.items():
            assert await spines_used(rig, *pair) == [spine]
        rig.reconciler.mark(rig.desired.install(grant))
        await rig.settled()
        assert rig.installed() == before
    assert len(seen) > 20 and min(seen) == pytest.approx(GBPS)


@pytest.mark.parametrize("seed", range(3))
async def test_an_amendment_that_renumbers_streams_leads_no_packet_astray(rig, seed):
    luck, blocked = random.Random(seed), []
    flows = [OfferedFlow(a, b, 1) for a in range(6) for b in range(6) if a != b]
    versions = [
        (job(), {(0, 2): 1, (1, 3): 2, (2, 0): 3}),
        (job("gpu[3-4]", "gpu[1-2]"), {(0, 2): 2, (1, 3): 2, (3, 0): 1}),
        (job("gpu[1,3]", "gpu[5-6]"), {(0, 4): 3, (2, 5): 1, (4, 0): 2}),
        (job(), {(0, 3): 3}),
    ]
    async with rig.running():
        empty = rig.installed()
        after_every_rule(rig, lambda: blocked.append(rig.twin.carry(flows).blocked), luck)
        for intent, spines in versions:
            pin(rig, book(rig.planner, 1, intent), spines)
            await rig.settled()
            for pair, spine in spines.items():
                assert await spines_used(rig, *pair) == [spine]
        rig.cancel(1)
        await rig.settled()
        assert rig.installed() == empty
    assert blocked and not any(blocked)


async def test_a_pin_waits_for_its_routes_and_its_old_routes_for_the_drain_time(rig):
    async with rig.running():
        grant = await rig.install(1, job())
        pin(rig, grant, {(0, 2): 1})
        await rig.settled()
    async with rig.running(drain_s=3600):
        old_spine, new_spine = rig.node("spine1"), rig.node("spine2")
        before = rig.installed()[old_spine]
        rig.twin.set_reachable(new_spine, False)
        pin(rig, grant, {(0, 2): 2})
        await idle()
        rig.reconciler.pause()
        rig.twin.set_reachable(new_spine, True)
        assert await spines_used(rig, 0, 2) == [1]
        rig.reconciler.resume()
        await asyncio.wait_for(rig.reconciler.acknowledged(rig.desired.keys_of(1)), 30)
        await idle()
        assert await spines_used(rig, 0, 2) == [2]
        assert rig.installed()[old_spine] == before != rig.desired.state(old_spine)


async def test_a_full_table_gives_up_old_pins_for_new_ones(rig, monkeypatch):
    for module in (checks, ordering):
        monkeypatch.setattr(module, "MAX_PINS", 2)
    async with rig.running():
        grant = await rig.install(1, job())
        for spines in ({(0, 2): 1, (1, 3): 2}, {(0, 3): 3, (1, 2): 1}):
            pin(rig, grant, spines)
            await rig.settled()
        assert await spines_used(rig, 0, 3) == [3] and not rig.heard.failures


async def test_a_refused_pin_does_not_hold_up_its_booking(rig, monkeypatch):
    monkeypatch.setattr(checks, "MAX_PINS", 0)
    async with rig.running():
        pin(rig, book(rig.planner, 1, job()), {(0, 2): 1})
        keys = rig.desired.keys_of(1)
        rest = {switch: [key for key in keys[switch] if key[0] is not Table.PIN] for switch in keys}
        await asyncio.wait_for(rig.reconciler.acknowledged(rest), 30)
        assert await spines_used(rig, 0, 2) == [1, 2, 3]
        assert "pins are in use" in rig.heard.failures[0][1]
