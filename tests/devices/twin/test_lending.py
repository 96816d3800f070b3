"""Seeded properties of lending, for traffic that pays no heed to what was booked."""

import random

import numpy as np
import pytest

from controller.devices.twin import OfferedFlow
from controller.devices.twin.sharing import Uses, fill
from controller.topology import generate
from intents.model import Assurance, Balancing
from tests.support.twin import GBPS, Rig, hose


def names(nics):
    return ",".join(f"gpu{nic + 1:02}" for nic in nics)


@pytest.mark.parametrize("seed", range(4))
async def test_no_traffic_takes_a_conforming_jobs_floor(seed):
    luck = random.Random(seed)
    async with Rig(generate.leaf_spine(4, 3, 4)).running() as rig:
        nics = luck.sample(range(16), 16)
        senders, receivers, others = nics[:3], nics[3:6], nics[6:]
        share = luck.randint(20, 100) * GBPS
        exact = luck.choice(({"balancing": Balancing.PACKET}, {"assurance": Assurance.PINNED}))
        await rig.install(1, hose(names(senders), names(receivers), 3 * share, **exact))
        await rig.install(2, hose(names(others[:4]), names(receivers), 150 * GBPS))
        await rig.install(3, hose(names(others[4:7]), names(others[7:]), 150 * GBPS))
        for _ in range(25):
            turn = luck.sample(receivers, 3)
            job = [OfferedFlow(*pair, share, luck.random() < 0.7) for pair in zip(senders, turn, strict=True)]
            rivals = [
                OfferedFlow(luck.choice(others), luck.choice(nics), None, luck.random() < 0.3, 17, port)
                for port in range(luck.choice((5, 60)))
            ]
            assert rig.twin.carry(job + rivals).booked_bps[:3] == pytest.approx([share] * 3)


@pytest.mark.parametrize("seed", range(4))
async def test_floors_that_a_fair_split_would_meet_anyway_change_nothing(seed):
    luck = random.Random(seed)
    # One spine, so that booked and unbooked flows take the same paths.
    async with Rig(generate.leaf_spine(4, 1, 4)).running() as rig:
        a, b = np.reshape(luck.sample(range(16), 8), (2, 4)).tolist()
        # Nearly half of these pairs are within one side, so the hose does not cover them.
        mixes = [[OfferedFlow(*luck.sample(a + b, 2)) for _ in range(luck.randint(1, 12))] for _ in range(25)]
        unbooked = [rig.twin.carry(flows).delivered_bps for flows in mixes]
        await rig.install(1, hose(names(a), names(b), 4 * 33 * GBPS))
        for flows, before in zip(mixes, unbooked, strict=True):
            assert rig.twin.carry(flows).delivered_bps == pytest.approx(before)


@pytest.mark.parametrize("seed", range(20))
def test_a_flow_gets_more_only_at_the_cost_of_one_that_has_no_more(seed):
    luck = np.random.default_rng(seed)
    share = luck.choice((0, 0, 0.5, 1), (30, 8))
    room, wanted = luck.choice((0, 50, 100, 400, 400, np.inf), 8), luck.uniform(1, 100, 30)
    lead = luck.choice((0, 5, 20, 60), 30).astype(float)
    rates = fill(wanted, Uses(*np.nonzero(share), share[share > 0]), room, lead)

    load = rates @ share
    assert (load <= room + 1e-6).all() and (rates <= wanted).all()
    richest = np.where((share > 0) & (rates > 1e-6)[:, None], (rates + lead)[:, None], 0).max(axis=0)
    for flow in np.flatnonzero(rates < wanted - 1e-6):
        assert ((share[flow] > 0) & (load > room - 1e-6) & (richest <= rates[flow] + lead[flow] + 1e-6)).any()
