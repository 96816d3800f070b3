from dataclasses import replace

import pytest

from controller.devices.twin import Flow
from controller.topology import generate
from intents.model import Assurance
from tests.support.twin import GBPS, Rig, hose


async def test_a_hashed_grant_whose_flows_collide_takes_nothing_from_a_pinned_one():
    async with Rig(generate.leaf_spine(3, 2, 2)).running() as rig:
        await rig.install(1, replace(hose("gpu1", "gpu3", 200 * GBPS), assurance=Assurance.PINNED))
        grant = await rig.install(2, hose("gpu2", "gpu[4-5]", 400 * GBPS))
        assert grant.assurance is Assurance.STATISTICAL
        pinned, neighbours = Flow(0, 2, 200 * GBPS, elastic=False), set()
        for port in range(1, 17):
            hashed = [Flow(1, nic, 200 * GBPS, elastic=False, source_port=port) for nic in (3, 4)]
            mine, *theirs = rig.twin.carry([pinned, *hashed]).delivered_bps
            assert mine == pytest.approx(200 * GBPS)
            neighbours.add(round(sum(theirs) / GBPS))
        assert neighbours == {200, 400}
