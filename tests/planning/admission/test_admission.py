from dataclasses import replace

import pytest

from controller.model.grant import Grant, Refusal
from controller.model.time import FOREVER_US
from controller.topology import generate
from intents.errors import InputError
from intents.model import (
    Assurance,
    Balancing,
    Collective,
    Hose,
    Match,
    Pair,
    Pairs,
    Pattern,
    PortRange,
    Transfer,
)
from tests.support.desk import Desk, two_leaves
from tests.support.fabrics import GBPS, HOUR_US, build

A, B, C, D = "h[1-4]", "h[9-12]", "h[5-8]", "h[13-16]"


def test_an_exact_fit_is_admitted_and_one_more_bit_is_not():
    desk = Desk(two_leaves(spines=4))
    assert desk.refusal(Hose("h[1-8]", "h[9-16]", 1600 * GBPS + 1)).max_bandwidth_bps == 1600 * GBPS
    assert desk.book(Hose("h[1-8]", "h[9-16]", 1600 * GBPS)).assurance is Assurance.PINNED


def test_three_thirds_of_a_link_fit_it():
    desk = Desk(two_leaves(spines=3))
    for port in (1, 2, 3):
        match = Match(6, destination_ports=PortRange(port, port))
        desk.book(Hose("h[1-3]", "h[9-11]", 400 * GBPS, match), assurance=Assurance.SPRAYED)
    assert desk.refusal(Hose(C, D, GBPS)).max_bandwidth_bps < 10


def test_a_refusal_names_the_bottleneck_and_who_is_in_the_way():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, 1000 * GBPS), duration_us=2 * HOUR_US)
    desk.book(Hose("h1", "h2", GBPS))
    refusal = desk.refusal(Hose(C, D, 1000 * GBPS))
    assert (refusal.reason, refusal.blockers) == ("INSUFFICIENT_BANDWIDTH", (1,))
    assert "leaf" in refusal.bottleneck and "spine" in refusal.bottleneck
    assert (refusal.max_bandwidth_bps, refusal.earliest_start_us) == (600 * GBPS, 2 * HOUR_US)


def test_a_full_fabric_still_names_who_fills_it():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, 1600 * GBPS), duration_us=None, until_cancelled=True)
    refusal = desk.refusal(Hose(C, D, GBPS))
    assert (refusal.blockers, refusal.max_bandwidth_bps, refusal.earliest_start_us) == ((1,), 0, None)


def test_the_earliest_start_is_the_first_gap_that_is_long_enough():
    desk = Desk(two_leaves(spines=4))
    for start, hours in ((0, 1), (2, 1), (5, 1)):
        desk.book(Hose(A, B, 1600 * GBPS), start_us=start * HOUR_US, duration_us=hours * HOUR_US)
    starts = [desk.refusal(Hose(C, D, GBPS), duration_us=n * HOUR_US).earliest_start_us for n in (1, 2, 3)]
    assert starts == [HOUR_US, 3 * HOUR_US, 6 * HOUR_US]
    assert (
        desk.refusal(Hose(C, D, GBPS), duration_us=None, until_cancelled=True).earliest_start_us
        == 6 * HOUR_US
    )
    assert desk.refusal(Hose(C, D, 1601 * GBPS)).earliest_start_us is None


def test_bookings_that_never_meet_do_not_add_up():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, 800 * GBPS))
    desk.book(Hose(A, B, 800 * GBPS), start_us=HOUR_US)
    assert desk.refusal(Hose(C, D, 900 * GBPS), duration_us=2 * HOUR_US).max_bandwidth_bps == 800 * GBPS


def test_a_hose_books_its_worst_pairing_not_an_even_spread():
    """h1 may send all its share to h4 while h2 sends all of its to h3, both over one link."""
    links = [("h1", "l1", 400), ("h2", "l1", 400), ("h3", "l2", 400), ("h4", "l2", 400)]
    desk = Desk(build([*links, ("l1", "s", 100), ("l2", "s", 100)]))
    assert desk.refusal(Hose("h1,h3", "h2,h4", 400 * GBPS)).max_bandwidth_bps == 100 * GBPS


def test_senders_that_cannot_be_pinned_are_hashed_and_told_how_many_flows_that_takes():
    desk = Desk(two_leaves(spines=4, host_gbps=800))
    demand = Hose("h[1-3]", "h[9-11]", 1600 * GBPS)
    assert desk.refusal(demand, assurance=Assurance.PINNED).max_bandwidth_bps == 1200 * GBPS
    sprayed = desk.decide(demand, assurance=Assurance.SPRAYED)
    assert (sprayed.assurance, sprayed.balancing, sprayed.flows_per_nic) == (
        Assurance.SPRAYED,
        Balancing.PACKET,
        1,
    )
    hashed = desk.book(demand)
    assert hashed.assurance is Assurance.STATISTICAL and hashed.flows_per_nic > 16


def test_uneven_links_are_filled_in_proportion():
    links = [("h1", "l1", 1600), ("h2", "l2", 1600)]
    links += [("l1", "s1", 400), ("s1", "l2", 100), ("l1", "s2", 300), ("s2", "l2", 400), ("l1", "s3", 50)]
    assert Desk(build(links)).refusal(Hose("h1", "h2", 800 * GBPS)).max_bandwidth_bps == 400 * GBPS


def test_the_reserve_is_never_booked():
    desk = Desk(build([("h1", "l1", 400), ("h2", "l1", 400)], reserve="10%"))
    assert desk.refusal(Hose("h1", "h2", 400 * GBPS)).max_bandwidth_bps == 360 * GBPS


def test_the_same_pair_cannot_be_booked_twice_unless_a_match_tells_them_apart():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, GBPS, Match(6, destination_ports=PortRange(10, 20))))
    refusal = desk.refusal(Transfer("h12", "h4", GBPS, Match(6)))
    assert (refusal.reason, refusal.blockers, refusal.earliest_start_us) == ("TRAFFIC_OVERLAP", (1,), HOUR_US)
    desk.book(Hose(A, B, GBPS, Match(6, destination_ports=PortRange(21, 21))))
    desk.book(Hose(A, D, GBPS))


def test_pairs_conflict_only_pair_by_pair():
    desk = Desk(two_leaves(spines=4))
    desk.book(Pairs((Pair("h[1-2]", "h[9-10]"),), GBPS))
    desk.book(Pairs((Pair("h[1-2]", "h10,h9"),), GBPS))
    assert desk.refusal(Transfer("h2", "h10", GBPS)).blockers == (1,)


@pytest.mark.parametrize("second", [Transfer("h1", "h9", 150 * GBPS), Pairs((Pair("h1", "h9"),), 150 * GBPS)])
def test_demands_of_one_intent_add_up(second):
    grant = Desk(two_leaves(spines=4)).book(Transfer("h1", "h9", 100 * GBPS), second)
    assert [lane.sender_bps.tolist() for lane in grant.lanes] == [[250 * GBPS]]


def test_demands_whose_matches_partly_overlap_are_bad_input():
    with pytest.raises(InputError, match=r"also match demands\[0\]"):
        Desk(two_leaves(spines=4)).decide(Hose(A, B, GBPS), Hose(A, B, GBPS, Match(6)))


def test_a_ring_inside_a_large_all_to_all_takes_its_share_with_it():
    fabric = generate.leaf_spine(leaves=10, spines=10, hosts_per_leaf=10)
    everyone = ",".join(fabric.names[host] for host in fabric.hosts)
    demands = [
        Collective(Pattern.ALL_TO_ALL, everyone, 297 * GBPS),
        Collective(Pattern.RING, everyone, 103 * GBPS),
    ]
    exchange, ring = Desk(fabric).decide(*demands).lanes
    assert set(exchange.sender_bps) == {294 * GBPS} and set(ring.sender_bps) == {106 * GBPS}


def test_a_latency_bound_keeps_traffic_off_slow_paths():
    links = [("h1", "l1", 800), ("h2", "l2", 800)]
    links += [
        (leaf, spine, 400, {"latency": delay})
        for leaf in ("l1", "l2")
        for spine, delay in (("s1", "100ns"), ("s2", "50us"))
    ]
    desk, demand = Desk(build(links)), Hose("h1", "h2", 800 * GBPS)
    assert desk.refusal(demand, max_latency_ns=20_000).max_bandwidth_bps == 400 * GBPS
    quickest_ns = desk.decide(replace(demand, bandwidth_bps=GBPS), max_latency_ns=20_000).latency_ns
    assert isinstance(desk.decide(replace(demand, bandwidth_bps=GBPS), max_latency_ns=quickest_ns), Grant)
    refusal = desk.refusal(demand, max_latency_ns=quickest_ns - 1)
    assert (refusal.reason, refusal.max_bandwidth_bps, refusal.earliest_start_us) == (
        "LATENCY_UNREACHABLE",
        0,
        None,
    )


def test_hosts_on_islands_have_no_path():
    desk = Desk(build([("h1", "l1", 400), ("h2", "l2", 400), ("h3", "l2", 400)]))
    assert desk.refusal(Hose("h1", "h2", GBPS)).reason == "NO_PATH"
    assert desk.refusal(Collective(Pattern.RING, "h[1-3]", GBPS)).reason == "NO_PATH"


def test_a_hose_over_planes_that_never_meet_uses_all_of_them():
    links = [(f"h{n}", f"l{n}{plane}", 200) for n in (1, 2) for plane in "ab"]
    desk = Desk(build(links + [(f"l{n}{plane}", f"s{plane}", 400) for n in (1, 2) for plane in "ab"]))
    assert desk.refusal(Hose("h1", "h2", 500 * GBPS)).max_bandwidth_bps == 400 * GBPS


def test_a_full_table_refuses_until_its_holder_ends():
    switches = {"l1": {"table_space": {"meters": 6}}}
    desk = Desk(build([(f"h{n}", "l1", 400) for n in range(1, 5)], switches=switches))
    desk.book(Hose("h1", "h2", GBPS))
    refusal = desk.refusal(Hose("h3", "h4", GBPS))
    assert (refusal.reason, refusal.bottleneck, refusal.blockers) == ("TABLE_SPACE", "l1 meters", (1,))
    assert (refusal.max_bandwidth_bps, refusal.earliest_start_us) == (0, HOUR_US)


def test_only_a_route_with_several_next_hops_takes_a_group():
    hosts = [(f"h{n}", f"l{(n - 1) // 2}", 400) for n in range(1, 5)]
    trunks = [(leaf, spine, 100) for leaf in ("l0", "l1") for spine in ("s1", "s2")]
    switches = {name: {"table_space": {"groups": int(name == "l1")}} for name in ("s1", "s2", "l0", "l1")}
    desk = Desk(build(hosts + trunks, switches=switches))
    desk.book(Transfer("h1", "h3", GBPS))
    # These two share l1's only group.
    desk.book(Transfer("h3", "h1", GBPS), balancing=Balancing.PACKET)
    desk.book(Transfer("h4", "h2", GBPS), balancing=Balancing.PACKET)
    refusal = desk.refusal(Transfer("h2", "h4", GBPS), balancing=Balancing.PACKET)
    assert (refusal.reason, refusal.bottleneck) == ("TABLE_SPACE", "l0 groups")


def test_an_elastic_intent_takes_what_is_left_down_to_its_minimum():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, 1000 * GBPS))
    assert isinstance(desk.decide(Hose(C, D, 900 * GBPS), min_bandwidth_bps=601 * GBPS), Refusal)
    grant = desk.book(Hose(C, D, 900 * GBPS), min_bandwidth_bps=600 * GBPS)
    assert (grant.requested_bps, grant.held_bps) == ((900 * GBPS,), (600 * GBPS,))


def test_an_amendment_may_use_its_own_room_and_a_longer_window_keeps_its_paths():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, 1000 * GBPS))
    grant = desk.book(Hose(A, B, 1600 * GBPS), number=1)
    longer = desk.book(Hose(A, B, 1600 * GBPS), number=1, duration_us=None, until_cancelled=True)
    assert longer.routes is grant.routes and longer.window.end_us == FOREVER_US
    assert desk.refusal(Hose(A, B, 1700 * GBPS), number=1).max_bandwidth_bps == 1600 * GBPS
    assert desk.refusal(Hose(C, D, GBPS)).blockers == (1,)


def test_nobody_books_across_the_edge_of_an_isolated_cluster():
    desk = Desk(two_leaves(spines=4))
    desk.book(Hose(A, B, GBPS), isolate=True)
    desk.book(Hose("h1", "h2", GBPS))
    desk.book(Hose(C, D, GBPS))
    for refusal in (desk.refusal(Hose("h1", "h5", GBPS)), desk.refusal(Hose("h5", "h6", GBPS), isolate=True)):
        assert (refusal.reason, refusal.earliest_start_us) == ("ISOLATED", HOUR_US)
