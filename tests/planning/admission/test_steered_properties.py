"""Random bookings, cancels and failures where switches forward by destination, or as the site has them."""

from dataclasses import replace
from random import Random

import pytest

from controller.model.grant import Grant, Outage
from controller.model.resolve import make_request
from controller.model.time import FOREVER_US, Window
from intents.errors import InputError
from intents.model import Assurance, Match, PortRange, Steering
from intents.rates import rescale
from tests.support.fabrics import random_clos, random_intent, random_mesh
from tests.support.steered import Network, SteeredDesk


def submit(desk, random, number):
    intent = random_intent(random, desk.fabric)
    # Its own port, so that many bookings can lead to one NIC.
    match = Match(6, None, PortRange(number, number))
    intent = replace(
        intent,
        demands=tuple(replace(demand, match=match) for demand in intent.demands),
        assurance=random.choice([None, None, None, Assurance.PINNED, Assurance.STATISTICAL]),
    )
    request = make_request(number, rescale(intent, intent.demands[0].bandwidth_bps // 3), 0)
    try:
        outcome = desk.planner.decide(request, 0)
    except InputError:
        return
    if not isinstance(outcome, Grant) and outcome.max_bandwidth_bps:
        request = replace(request, intent=rescale(request.intent, outcome.max_bandwidth_bps))
        outcome = desk.planner.decide(request, 0)
        assert isinstance(outcome, Grant), "a counter-offer was not kept"
    if isinstance(outcome, Grant):
        desk.enter(request, outcome)


def set_down(desk, cables):
    desk.down = set(cables)
    # Before any repair, no packet loops.
    network = Network(desk.fabric, desk.held.values(), desk.down)
    for leaf in desk.fabric.leaf_prefix:
        for nic in range(len(desk.fabric.nic_leaf)):
            network.paths(leaf, nic)
    desk.planner.set_outages([Outage(frozenset(cables), Window(0, FOREVER_US))])
    for number, grant in desk.planner.repair(desk.planner.affected(0), 0).items():
        desk.enter(desk.requests[number], grant)
    assert not desk.planner.affected(0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("steering", [Steering.DESTINATION, Steering.NONE])
def test_nothing_is_oversold_and_no_two_bookings_disagree(steering, seed):
    random = Random(seed)
    desk = SteeredDesk((random_mesh if seed % 4 == 3 else random_clos)(random), steering)
    trunks = sorted(set(range(len(desk.fabric.end_a))) - set(desk.fabric.nic_cable.tolist()))
    for number in range(1, 19):
        submit(desk, random, number)
        if desk.held and random.random() < 0.15:
            desk.cancel(random.choice(sorted(desk.held)))
        if number % 6 == 0:
            desk.check()
            set_down(desk, random.sample(trunks, 2) if number < 18 else ())
            desk.check()
    assert desk.held

    network, bare = Network(desk.fabric, desk.held.values()), Network(desk.fabric, [])
    if steering is Steering.NONE:
        assert network.routes == bare.routes
    for number in desk.held:
        network.desired.remove(number)
    assert all(network.desired.state(each) == bare.desired.state(each) for each in bare.routes)
