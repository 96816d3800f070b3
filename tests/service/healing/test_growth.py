"""Ten times the bookings cost about ten times the work, which is counted in lines run, or else in calls."""

import cProfile
import pstats
import sys
from dataclasses import replace

import pytest

from controller.model.resolve import make_request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.admission_control import admit
from controller.planning.admission.planner import Planner
from controller.planning.admission.preemption import Holder
from controller.service.healing import drains, maintenance
from controller.topology import generate
from intents import Balancing, Hose, Intent, Match, PortRange
from tests.support.controller import intent
from tests.support.desk import two_leaves
from tests.support.fabrics import GBPS, HOUR_US


def lines_run(task):
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return count

    sys.settrace(count)
    try:
        task()
    finally:
        sys.settrace(None)
    return lines


def calls_made(task):
    with cProfile.Profile() as profile:
        task()
    return pstats.Stats(profile).total_calls


def sizes(quick, long):
    """Counting lines is too slow for the larger."""
    cases = [(quick, lines_run), pytest.param(long, calls_made, marks=pytest.mark.long)]
    return pytest.mark.parametrize(("least", "measure"), cases)


def growth(work, least):
    ratio = work(10 * least) / work(least)
    print(f"ratio: {ratio:.2f}")
    return ratio


def booked(planner, intents):
    holders = {}
    for number, each in enumerate(intents, 1):
        request = make_request(number, each, 0)
        holders[number] = Holder(request, planner.decide(request, 0), 0)
        planner.book(request, holders[number].grant)
    return holders


@pytest.mark.parametrize("wanted", [Hose("h1", "h9", GBPS), Hose("h2", "h10", 400 * GBPS)])
@sizes(12, 200)
def test_preempting_consecutive_bookings(wanted, least, measure):
    def work(count):
        planner, each = Planner(two_leaves(1)), Intent(demands=(Hose("h1", "h9", GBPS),), duration_us=HOUR_US)
        holders = booked(planner, (replace(each, start_us=n * HOUR_US) for n in range(count)))
        urgent = Intent(demands=(wanted,), duration_us=count * HOUR_US, priority=1, preempt=True)
        request, plans = make_request(count + 1, urgent, 0), []
        done = measure(lambda: plans.append(admit(planner, request, 0, holders=lambda: holders)))
        assert len(plans[0].displaced) == len(planner.reservations.bookings) == count
        return done

    assert growth(work, least) < 11


@pytest.mark.parametrize(
    ("text", "hurts"),
    [("100 Gbps among gpu[01,09] for 1h", False), ("400 Gbps from gpu01 to gpu09 for 1h", True)],
)
@sizes(4, 200)
def test_previewing_a_drain(start_weft, text, hurts, least, measure):
    def work(count):
        weft = start_weft()
        asked = intent(text, "", balancing=Balancing.PACKET if hurts else Balancing.FLOW)
        intents = [replace(asked, start_us=weft.clock() + (n + 1) * HOUR_US) for n in range(count)]
        for first in range(0, count, 100):
            assert all(each.admitted for each in weft.client.create_batch(intents[first : first + 100]))
        target = drains.resolve_target(weft.fabric, "spine[1-4]" if hurts else "spine[1-3]")
        order, outcomes = drains.DrainOrder(target, Window(weft.clock(), FOREVER_US), "", ""), []

        def preview(tx):
            return measure(lambda: outcomes.append(maintenance.drain(tx, order)))

        done = weft.call(lambda controller: controller.dry_run(preview))
        assert [each.hurts for each in outcomes[0].impacts] == [hurts] * count
        return done

    assert growth(work, least) < 11


@pytest.mark.parametrize("fields", [{"isolate": True}, {"balancing": Balancing.PACKET}])
def test_a_decision_costs_no_more_among_more_bookings(fields):
    """The first is forever. Those that share routes would overflow the tables, if each were counted."""

    def work(count):
        fabric = generate.leaf_spine(2, 2, 2)
        space = fabric.space(0)._replace(routes=8)
        planner = Planner(replace(fabric, space_overrides=dict.fromkeys(fabric.switches.tolist(), space)))
        a, _, b, _ = (fabric.names[host] for host in fabric.hosts)

        def numbered(n):
            demand = Hose(a, b, 1000, Match(17, None, PortRange(n, n)))
            start_us = n // 10 * HOUR_US
            length = {"duration_us": HOUR_US} if n else {"until_cancelled": True}
            return Intent(demands=(demand,), start_us=start_us, **length, **fields)

        booked(planner, map(numbered, range(count - 1)))
        request = make_request(count, numbered(count - 1), 0)
        return lines_run(lambda: planner.book(request, planner.decide(request, 0)))

    assert work(300) < 1.25 * work(30)
