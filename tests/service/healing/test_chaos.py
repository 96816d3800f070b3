"""`python -m benchmarks chaos` runs the same for longer, and with other seeds."""

import asyncio

import pytest

from tests.support.chaos import FABRICS, Chaos
from tests.support.healing import at_rest, cut, rest


@pytest.mark.parametrize(
    ("shape", "steps"),
    [("leaf-spine", 500), ("five-stage", 250), ("torus", 250), ("five-stage-by-destination", 120)],
)
def test_no_link_is_oversold_no_packet_loops_no_rule_leaks_and_active_means_delivered(
    start_weft, shape, steps
):
    seen = Chaos(start_weft(FABRICS[shape]()), seed=0).run(steps)
    print(dict(seen))
    assert min(seen["deliveries"], seen["checks of DEGRADED"], seen["checks of every rule"]) > steps / 10


def test_rest_includes_the_routes_that_change_once_a_switch_is_back_in_reach(start_weft):
    weft = start_weft(FABRICS["five-stage"]())
    spine = weft.node("spine1-1")
    rest(weft)
    weft.call(lambda _: weft.twin.set_reachable(spine, False))
    cut(weft, "leaf1 spine1-1")

    async def reconnect(controller):
        switches = controller.switches
        for driver in weft.twin.drivers.values():

            async def write(put=(), delete=(), apply=driver.write):
                await asyncio.sleep(0 if switches.best_effort.frozen else 0.05)
                await apply(put, delete)

            driver.write = write
        assert switches.best_effort.frozen
        weft.twin.set_reachable(spine, True)
        await at_rest(controller)
        assert not switches.best_effort.frozen
        assert not any(switches.reconciler.status(switch).pending for switch in switches.drivers)

    weft.call(reconnect)
