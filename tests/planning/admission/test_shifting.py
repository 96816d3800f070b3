"""A lost spine's share is shifted without routing. That must come to what the router would have given."""

from dataclasses import replace
from random import Random

import numpy as np
import pytest

from controller.model.grant import Grant, Outage
from controller.model.resolve import make_request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission import repair, shifting, widening
from controller.planning.admission.planner import Planner
from controller.topology import generate, shapes
from controller.topology.document import fabric_from_document
from intents.model import Assurance, Hose, Intent, Match, Transfer
from tests.support.audit import assert_never_oversold, needs
from tests.support.fabrics import GBPS, HOUR_US, random_clos, random_intent

TWO_TIERS = generate.leaf_spine(4, 4, 6)
THREE_TIERS = generate.clos(stages=5, radix=6)


def hosts(fabric, first, count):
    return ",".join(fabric.names[host] for host in fabric.hosts[first : first + count])


def across(fabric, gbps, dscp=1, kind=Transfer, **more):
    """From the first two leaves to the last two."""
    count = 2 * int((fabric.nic_leaf == fabric.nic_leaf[0]).sum())
    ends = hosts(fabric, 0, count), hosts(fabric, len(fabric.hosts) - count, count)
    return Intent(
        demands=(kind(*ends, int(gbps * GBPS), Match(dscp=dscp)),), **{"duration_us": HOUR_US} | more
    )


def booked(fabric, intents, widen=False):
    planner = Planner(fabric)
    for number, intent in enumerate(intents, 1):
        request = make_request(number, intent, 0)
        if isinstance(grant := planner.decide(request, 0, offers=False), Grant):
            for booking in planner.widen(request, grant, 0) if widen else [(request, grant)]:
                planner.book(*booking)
    return planner


def lose(planner, *spines):
    fabric = planner.fabric
    switches = np.flatnonzero(fabric.tier == 2)[list(spines)].tolist()
    cables = frozenset(link >> 1 for switch in switches for link in fabric.links_from(switch).tolist())
    planner.set_outages([Outage(cables, Window(0, FOREVER_US))])
    return cables


def shifts(planner):
    return shifting.shifted(planner.reservations, planner.affected(0), 0)


def routed(planner):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repair, "shifted", lambda *_: {})
        return planner.repair(planner.affected(0), 0)


def held_gbps(grants):
    return {number: grant.held_bps[0] / GBPS for number, grant in grants.items()}


@pytest.mark.parametrize("kind", [Transfer, Hose])
@pytest.mark.parametrize("gbps", [600, 1000.000001])
@pytest.mark.parametrize("fabric", [TWO_TIERS, THREE_TIERS], ids=["two tiers", "three tiers"])
def test_a_shift_books_what_the_router_would(fabric, gbps, kind):
    planner = booked(fabric, [across(fabric, gbps, kind=kind)])
    lose(planner, 0)
    ours, theirs = shifts(planner)[1], routed(planner)[1]
    assert np.array_equal(ours.links, theirs.links) and np.array_equal(ours.switches, theirs.switches)
    assert set((ours.link_bps - theirs.link_bps).tolist()) <= ({0} if gbps == 600 else {0, 1})
    assert ours.version == 2 and np.array_equal(planner.repair([1], 0)[1].routes.label, ours.routes.label)


@pytest.mark.parametrize("kind", [Transfer, Hose])
@pytest.mark.parametrize("fabric", [TWO_TIERS, THREE_TIERS], ids=["two tiers", "three tiers"])
def test_a_shifted_hose_gets_the_whole_shares_that_the_router_would_give(fabric, kind, monkeypatch):
    planner = booked(fabric, [across(fabric, 120, kind=kind)], widen=True)
    lose(planner, 0)
    request, reserve = planner.reservations.bookings[1].request, planner.repair([1], 0)[1]
    with monkeypatch.context() as patch:
        patch.setattr(widening, "in_whole_shares", lambda *_: None)
        [(_, theirs)] = planner.widen(request, reserve, 0)
    monkeypatch.delattr(widening._Widener, "widened")
    [(_, ours)] = planner.widen(request, reserve, 0)
    assert ours.assurance is theirs.assurance is Assurance.ADAPTIVE and ours.reserve is reserve
    assert np.array_equal(ours.links, theirs.links) and np.array_equal(ours.link_bps, theirs.link_bps)


def test_bookings_that_follow_each_other_are_shifted_into_the_same_room():
    planner = booked(TWO_TIERS, [across(TWO_TIERS, 2400, start_us=hour * HOUR_US) for hour in range(3)])
    lose(planner, 0)
    assert held_gbps(shifts(planner)) == {1: 2400, 2: 2400, 3: 2400}


def test_where_not_all_fit_the_lowest_priority_and_then_the_youngest_give_way():
    planner = booked(TWO_TIERS, [across(TWO_TIERS, 1000, n, priority=int(n == 3)) for n in (1, 2, 3)])
    lose(planner, 0)
    assert held_gbps(planner.repair([1, 2, 3], 0)) == {3: 1000, 1: 1000, 2: 400}


@pytest.mark.parametrize("priority", [0, 1])
def test_a_shift_takes_no_room_that_a_higher_priority_needs(priority):
    elastic = across(TWO_TIERS, 1800, 2, priority=priority, min_bandwidth_bps=GBPS)
    planner = booked(TWO_TIERS, [across(TWO_TIERS, 700), elastic])
    lose(planner, 0)
    assert shifts(planner).keys() == {1}
    assert held_gbps(planner.repair([1, 2], 0)) == ({2: 1800, 1: 600} if priority else {1: 700, 2: 1700})


def test_a_booking_that_has_lost_a_spine_is_given_it_back_at_the_next_outage():
    planner = booked(TWO_TIERS, [across(TWO_TIERS, 600)])
    request = planner.reservations.bookings[1].request
    for spines, left in ((0,), 3), ((1,), 3), ((1, 2), 2):
        lose(planner, *spines)
        planner.book(request, grant := planner.repair([1], 0)[1])
        assert (TWO_TIERS.tier[grant.switches] == 2).sum() == left


@pytest.mark.parametrize(("routes", "shifted"), [(16, {1}), (4, set())])
def test_old_and_new_routes_must_fit_together(routes, shifted):
    document = shapes.leaf_spine(leaves=4, spines=4, hosts_per_leaf=6)
    for details in document["switches"].values():
        details["table_space"] = {"routes": routes}
    planner = booked(fabric := fabric_from_document(document), [across(fabric, 600)])
    lose(planner, 0)
    assert planner.affected(0) and shifts(planner).keys() == shifted


def test_shifts_on_irregular_fabrics_are_never_oversold_and_cost_nobody_rate():
    count = 0
    for seed in range(10):
        random = Random(seed)
        fabric = random.choice(
            [random_clos(random), generate.leaf_spine(4, 3, 2, parallel_links=seed % 2 + 1)]
        )
        intents = [
            replace(
                random_intent(random, fabric), assurance=random.choice([Assurance.STATISTICAL] * 3 + [None])
            )
            for _ in range(5)
        ]
        planner = booked(fabric, intents)
        down = lose(planner, 1)
        count += len(shifts(planner))
        theirs, ours = routed(planner), planner.repair(planner.affected(0), 0)
        assert held_gbps(ours) == pytest.approx(held_gbps(theirs), rel=0.02)
        for number, grant in ours.items():
            planner.book(planner.reservations.bookings[number].request, grant)
            loads = dict(zip(grant.links.tolist(), grant.link_bps.tolist(), strict=True))
            assert all(
                link >> 1 not in down and bps <= loads[link] + 1 for link, bps in needs(fabric, grant).items()
            )
        grants = [each.grant for each in planner.reservations.bookings.values()]
        assert_never_oversold(fabric, [(grant, needs(fabric, grant)) for grant in grants])
    assert count >= 8
