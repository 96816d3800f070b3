import asyncio
from types import SimpleNamespace

import pytest

from controller.service.planners.pacing import LARGE, CommitPacer
from controller.service.state.transaction import Booked


def plan_of(tenant, steps):
    return SimpleNamespace(steps=[Booked(None, SimpleNamespace(tenant=tenant), None, "", "", "")] * steps)


@pytest.mark.parametrize(
    ("neighbour", "steps", "held_s", "pause_s"),
    [("b", LARGE + 1, 0.1, 3), ("b", LARGE + 1, 5, 15), ("b", LARGE, 0.1, 0), ("a", LARGE + 1, 0.1, 0)],
)
def test_only_a_large_commit_beside_other_tenants_delays_its_tenants_next(neighbour, steps, held_s, pause_s):
    now = [100.0]
    pacer = CommitPacer(SimpleNamespace(intents={1: SimpleNamespace(tenant=neighbour)}), lambda: now[0])

    async def commit():
        async with pacer.committing("a", plan_of("a", steps)):
            now[0] += held_s

    asyncio.run(commit())
    assert pacer.pause_s("a", plan_of("a", 1000)) == pytest.approx(pause_s)
    assert pacer.pause_s("c", plan_of("c", 1000)) == 0
