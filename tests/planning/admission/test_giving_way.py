"""Large hoses that fill their pods take room back from few neighbours, and overbook nothing."""

import random

import numpy as np
import pytest

from controller.model.grant import Grant
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from intents.model import Assurance, Hose, Intent, Match
from tests.planning.routing.test_reuse import pods
from tests.support.fabrics import GBPS, HOUR_US


def filled(hours):
    """Books hoses until the reserves fill the pods. It gives what each neighbour was and became."""
    fabric, luck = pods(2, planes=2, cores=4), random.Random(0)
    planner, changes = Planner(fabric), []
    for number in range(1, 64):
        hose = Hose("h[0-17]", "h[20-37]", luck.randint(60, 120) * GBPS, match=Match(dscp=number))
        start_us = luck.choice(hours) * HOUR_US
        request = make_request(number, Intent(demands=(hose,), start_us=start_us, duration_us=3 * HOUR_US), 0)
        if not isinstance(reserve := planner.decide(request, 0, offers=False), Grant):
            break
        own, *others = planner.widen(request, reserve, 0)
        changes.append([(planner.in_force.bookings[new.number].grant, new) for _, new in others])
        for booking in (*others, own):
            planner.book(*booking)
        # All are running in the third hour.
        load = np.zeros(2 * len(fabric.end_a), np.int64)
        for _, grant in planner.in_force.bookings.values():
            load[grant.links] += grant.link_bps
        assert (load <= np.repeat(fabric.bookable_bps, 2)).all()
    held_bps = sum(grant.held_bps[0] for _, grant in planner.in_force.bookings.values())
    assert held_bps + hose.bandwidth_bps > 0.999 * 8 * fabric.bookable_bps.min()
    return changes


@pytest.mark.parametrize("hours", [[0], pytest.param([0, 1, 2], marks=pytest.mark.long)])
def test_neighbours_keep_their_rates_and_their_routes(hours):
    changes = [change for each in filled(hours) for change in each]
    assert changes
    for old, new in changes:
        reserve = old.reserve
        assert new.held_bps == old.held_bps and (new.link_bps >= reserve.link_bps).all()
        assert np.array_equal(np.sort(new.routes.link), np.sort(reserve.routes.link))


def test_spare_shares_go_before_any_neighbour_loses_its_whole_shares():
    assurances = [new.assurance for each in filled([0]) for _, new in each]
    assert assurances[0] is Assurance.ADAPTIVE and assurances[-1] is Assurance.STATISTICAL
