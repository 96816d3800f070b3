"""Whatever is booked during an outage, everybody is whole again when it is over."""

import random
from contextlib import suppress

import pytest

from controller.model.grant import Grant, Outage
from controller.model.resolve import make_request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission import owed_room
from intents.errors import InputError
from intents.model import Assurance, Transfer
from tests.support.desk import Desk
from tests.support.fabrics import GBPS, build, random_clos, random_intent


def repair(desk, numbers, whole):
    """As the healer does. Returns those that are still short."""
    for number, grant in desk.planner.repair(numbers, 0).items():
        desk.enter(desk.requests[number], grant)
    bookings = desk.planner.reservations.bookings
    short = {number for number, bps in whole.items() if bookings[number].grant.held_bps < bps}
    for number in owed_room.needless(desk.planner.reservations, short, 0):
        desk.planner.book(desk.requests[number], bookings[number].grant.with_owed(None))
    desk.check()
    return short


def rates(desk):
    return {number: grant.held_bps for number, (grant, _) in desk.held.items()}


def take_out(desk, cables):
    desk.planner.set_outages([Outage(frozenset(cables), Window(0, FOREVER_US))] if cables else [])


def test_a_booking_that_moved_goes_back_when_only_that_makes_another_whole():
    hosts = [(f"h{n}", f"leaf{1 + n % 2}", 400) for n in range(4)]
    trunks = [(f"leaf{n}", spine, gbps) for n in (1, 2) for spine, gbps in (("wide", 400), ("narrow", 100))]
    desk = Desk(build(hosts + trunks))
    desk.book(Transfer("h0", "h1", 400 * GBPS), assurance=Assurance.PINNED)
    desk.book(Transfer("h2", "h3", 100 * GBPS), assurance=Assurance.PINNED, priority=5)
    whole = rates(desk)
    for spine in ("wide", "narrow"):
        take_out(desk, (desk.fabric.links_from(desk.fabric.node_by_name[spine]) >> 1).tolist())
        short = repair(desk, {1, *desk.planner.affected(0)}, whole)
    assert short == {1} and rates(desk) == {1: (300 * GBPS,), 2: (100 * GBPS,)}
    take_out(desk, [])
    assert not repair(desk, short, whole) and not desk.planner.reservations.owed


@pytest.mark.parametrize("seed", range(4))
def test_random_bookings_during_random_outages_cost_nobody_its_rate(seed):
    luck = random.Random(seed)
    desk = Desk(random_clos(luck))

    def book_some():
        for _ in range(10):
            request = make_request(len(desk.requests) + 1, random_intent(luck, desk.fabric), 0)
            with suppress(InputError):
                if isinstance(grant := desk.planner.decide(request, 0, offers=False), Grant):
                    desk.enter(request, grant)

    book_some()
    whole, short = rates(desk), set()
    for _ in range(2):
        cables = len(desk.fabric.end_a)
        take_out(desk, luck.sample(range(cables), cables // 5))
        short = repair(desk, short | desk.planner.affected(0).keys(), whole)
        book_some()
        whole = rates(desk) | whole
    take_out(desk, [])
    assert not repair(desk, short, whole) and not desk.planner.reservations.owed
