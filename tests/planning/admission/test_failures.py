import re

import pytest

from controller.model.grant import Outage
from controller.model.time import FOREVER_US, Window
from controller.topology import generate
from intents.model import Assurance, Balancing, Hose
from tests.support.desk import Desk, two_leaves
from tests.support.fabrics import GBPS, HOUR_US, build

A, B, C, D = "h[1-4]", "h[9-12]", "h[5-8]", "h[13-16]"
FROM_NOW = Window(0, FOREVER_US)


def take_out(desk, *names, window=FROM_NOW):
    nodes = [desk.fabric.node_by_name[name] for name in names]
    cables = frozenset(link >> 1 for node in nodes for link in desk.fabric.links_from(node).tolist())
    desk.planner.set_outages([Outage(cables, window)])


def repair(desk, numbers):
    grants = desk.planner.repair(numbers, 0)
    for number, grant in grants.items():
        desk.enter(desk.requests[number], grant)
    desk.check()
    return {number: grant.held_bps[0] // GBPS for number, grant in grants.items()}


def test_protection_keeps_one_spine_in_four_spare():
    desk = Desk(two_leaves(spines=4))
    assert desk.refusal(Hose(A, B, 1600 * GBPS), protect=True).max_bandwidth_bps == 1200 * GBPS
    desk.book(Hose(A, B, 1200 * GBPS), protect=True)
    assert desk.refusal(Hose(C, D, GBPS)).max_bandwidth_bps == 0


def test_a_protected_intent_stays_pinned_where_its_detours_fit():
    assert Desk(two_leaves(spines=4)).book(Hose(A, B, 800 * GBPS), protect=True).assurance is Assurance.PINNED


def test_protection_holds_across_pods():
    fabric = generate.clos(stages=5, radix=4)
    hosts = [fabric.names[host] for host in fabric.hosts]
    assert (
        Desk(fabric)
        .book(Hose(",".join(hosts[:4]), ",".join(hosts[4:8]), 200 * GBPS), protect=True)
        .protection
    )


def test_a_single_spine_cannot_be_protected():
    refusal = Desk(two_leaves(spines=1)).refusal(Hose(A, B, GBPS), protect=True)
    assert (refusal.reason, refusal.max_bandwidth_bps) == ("UNPROTECTABLE", 0) and "spine1" in refusal.message


def near_and_far(**spines):
    links = [
        (leaf, spine, 100, {"latency": delay}) for leaf in ("l1", "l2") for spine, delay in spines.items()
    ]
    return Desk(build([("h1", "l1", 100), ("h2", "l2", 100), *links]))


@pytest.mark.parametrize("assurance", [None, Assurance.SPRAYED])
def test_a_backup_keeps_to_max_latency_or_is_said_to_be_too_slow(assurance):
    demand, asked = Hose("h1", "h2", GBPS), {"protect": True, "max_latency_ns": 5_000_000}
    asked |= {"assurance": assurance, "balancing": Balancing.PACKET} if assurance else {}
    refusal = near_and_far(near="1500us", far="3500us").refusal(demand, **asked)
    assert refusal.reason == "LATENCY_UNREACHABLE"
    # A packet that finds the last link down goes back from `near`, and round by `far`.
    assert re.match(r"the backup paths are too slow: .* 10\.0\d*ms.* 5ms.* 3\.0\d*ms", refusal.message)
    # The first is too slow for any path. The second is too slow only to turn back from.
    for far in ("3500us", "2200us"):
        grant = near_and_far(far=far, near="500us", middling="1ms").book(demand, **asked)
        assert grant.protection and 3_000_000 < grant.latency_ns <= 5_000_000


def test_maintenance_is_a_window_like_any_other():
    desk = Desk(two_leaves(spines=2))
    desk.book(Hose(A, B, 800 * GBPS))
    take_out(desk, "spine1", window=Window(HOUR_US, 2 * HOUR_US))
    assert desk.planner.affected(0) == {}
    refusal = desk.refusal(Hose(C, D, 800 * GBPS), start_us=HOUR_US)
    assert (refusal.max_bandwidth_bps, refusal.earliest_start_us) == (400 * GBPS, 2 * HOUR_US)


def test_repair_serves_priority_first_and_the_rest_recover_later():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, 800 * GBPS))
    desk.book(Hose(C, D, 800 * GBPS), priority=5)
    take_out(desk, "spine1")
    assert repair(desk, desk.planner.affected(0)) == {1: 400, 2: 800}
    assert repair(desk, [1]) == {}
    desk.planner.set_outages([])
    assert repair(desk, [1, 2]) == {1: 800}


def test_the_other_hosts_keep_their_shares_when_one_is_cut_off():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, 800 * GBPS))
    take_out(desk, "h1")
    assert repair(desk, [1]) == {1: 600}
    take_out(desk, "leaf2")
    assert repair(desk, [1]) == {1: 0}


def test_repair_gives_up_protection_before_rate():
    desk = Desk(two_leaves(spines=2))
    desk.book(Hose(A, B, 400 * GBPS), protect=True)
    take_out(desk, "spine1")
    assert repair(desk, [1]) == {1: 400} and desk.held[1][0].protection is None
    desk.planner.set_outages([])
    assert repair(desk, [1]) == {1: 400} and desk.held[1][0].protection
