"""Pins by destination go in and out one rule at a time, in any order, and no packet ever loops."""

import asyncio
from random import Random

import pytest

from controller.devices.twin import OfferedFlow
from intents.model import Collective, Intent, Pattern
from tests.support.fabrics import GBPS, build
from tests.support.steered import steered
from tests.support.twin import Rig, after_every_rule

# Each core reaches both spines of a pod, so a spine that loses a leaf can send its packets back up.
FABRIC = steered(
    build(
        [(f"h{pod}{n}", f"leaf{pod}{n}", 100) for pod in "ab" for n in "12"]
        + [(f"leaf{pod}{n}", f"spine{pod}{k}", 100) for pod in "ab" for n in "12" for k in "12"]
        + [(f"spine{pod}{k}", f"core{c}", 100) for pod in "ab" for k in "12" for c in "12"]
    )
)
FLOWS = [
    OfferedFlow(a, b, 1, False, source_port=n) for a in range(4) for b in range(4) if a != b for n in range(4)
]
RING = Intent(demands=(Collective(Pattern.RING, "ha1,hb1,ha2,hb2", 90 * GBPS),), until_cancelled=True)


@pytest.mark.parametrize("cancelled", [False, True])
@pytest.mark.parametrize("spine", ["spineb1", "spineb2"])
def test_no_packet_is_lost_while_pins_come_and_a_link_beneath_them_is_drained(spine, cancelled):
    async def scenario():
        async with Rig(FABRIC).running() as rig:
            blocked = []
            after_every_rule(rig, lambda: blocked.extend(rig.twin.carry(FLOWS).blocked.values()), Random(1))
            await rig.install(1, RING)
            rig.reconciler.mark(rig.desired.route_best_effort(cables_down=[rig.link(spine, "leafb1") >> 1]))
            if cancelled:
                rig.cancel(1)
            await rig.settled()
            return blocked

    assert asyncio.run(scenario()) == []
