"""What a booking in shadow is told that pinning would have gained."""

import pytest

from controller.planning.routing.destination.gain import pinning_gain
from controller.topology import generate
from intents.model import Among, Collective, Hose, Pattern, Steering
from tests.support.fabrics import GBPS
from tests.support.steered import SteeredDesk


def gain(demand, cables_out=()):
    desk = SteeredDesk(generate.leaf_spine(2, 2, 2), Steering.NONE)
    return pinning_gain(desk.planner.reservations.graph, desk.book(demand), cables_out)


@pytest.mark.parametrize(
    "demand", [Collective(Pattern.RING, "gpu1,gpu3,gpu2,gpu4", GBPS), Hose("gpu[1-2]", "gpu[3-4]", GBPS)]
)
def test_two_flows_each_way_over_two_spines_collide_three_times_in_four(demand):
    found = gain(demand)
    assert (found.flows, found.pinned_bps) == (4, 400 * GBPS)
    assert found.collision_chance == pytest.approx(0.75, abs=0.08)
    assert found.hashed_bps == pytest.approx(250 * GBPS, rel=0.07)
    assert found == gain(demand)


def test_a_job_that_cannot_collide_gains_nothing():
    assert gain(Among("gpu[1-4]", GBPS)) == (2, 400 * GBPS, 400 * GBPS, 0)
    assert gain(Among("gpu[1-2]", GBPS)) is None


def test_pinning_cannot_make_up_for_a_lost_link():
    last_trunk = len(generate.leaf_spine(2, 2, 2).end_a) - 1
    assert gain(Hose("gpu[1-2]", "gpu[3-4]", GBPS), [last_trunk]) == (4, 200 * GBPS, 200 * GBPS, 0)
