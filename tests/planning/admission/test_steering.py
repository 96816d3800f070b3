"""What is promised where switches forward by destination, and where Weft steers nothing."""

from dataclasses import replace

import numpy as np
import pytest

from controller.model.fabric import TableSpace
from controller.model.grant import Outage
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.admission_control import admit
from controller.topology import generate
from intents.model import (
    Among,
    Assurance,
    Balancing,
    Circuits,
    Collective,
    Hose,
    Match,
    Pair,
    Pairs,
    Pattern,
    Steering,
    Transfer,
)
from tests.support.desk import two_leaves
from tests.support.fabrics import GBPS, HOUR_US, build
from tests.support.steered import Network, SteeredDesk

TCP, UDP = Match(6), Match(17)


def pair(a, b, gbps, *match):
    return Pairs((Pair(a, b),), gbps * GBPS, *match)


def trunk_gbps(desk, grant):
    fabric = desk.fabric
    return {
        f"{fabric.names[fabric.link_source[link]]} {fabric.names[fabric.link_target[link]]}": bps / GBPS
        for link, bps in zip(grant.links.tolist(), grant.link_bps.tolist(), strict=True)
        if fabric.tier[fabric.end_a[link >> 1]]
    }


def set_out(desk, *links, window=Window(0, FOREVER_US)):  # noqa: B008
    fabric = desk.fabric
    ends = [{fabric.names[a], fabric.names[b]} for a, b in zip(fabric.end_a, fabric.end_b, strict=True)]
    cables = frozenset(ends.index(set(each.split())) for each in links)
    desk.planner.set_outages([Outage(cables, window)])
    desk.down = cables if window.contains(0) else set()
    for number, grant in desk.planner.repair(desk.planner.affected(0), 0).items():
        desk.enter(desk.requests[number], grant)
    desk.check()


@pytest.mark.parametrize(
    "demand",
    [
        Among("gpu[1-4]", 380 * GBPS),
        Collective(Pattern.RING, "gpu1,gpu3,gpu2,gpu4", 380 * GBPS),
        Collective(Pattern.ALL_REDUCE, "gpu[1-4]", 380 * GBPS),
        Hose("gpu[1-2]", "gpu[3-4]", 760 * GBPS),
    ],
)
def test_a_small_leaf_spine_gives_every_nic_a_path_of_its_own(demand):
    desk = SteeredDesk(generate.leaf_spine(2, 2, 2))
    desk.book(demand)
    assert (desk.held[1].assurance, desk.held[1].ring_only) == (Assurance.PINNED, False)
    assert desk.paths("gpu1", "gpu3") == desk.paths("gpu2", "gpu3") != desk.paths("gpu1", "gpu4")


@pytest.mark.parametrize("fabric", [generate.leaf_spine(4, 4, 4), generate.clos(stages=5, radix=4)])
def test_a_fabric_that_does_not_block_takes_a_scattered_ring_at_line_rate(fabric):
    hosts = np.random.default_rng(1).permutation([fabric.names[host] for host in fabric.hosts])
    ring = Collective(Pattern.RING, ",".join(hosts), 400 * GBPS)
    assert SteeredDesk(fabric).book(ring).assurance is Assurance.PINNED


def test_a_hose_that_no_pins_can_carry_is_hashed_and_says_so():
    desk = SteeredDesk(generate.leaf_spine(4, 4, 4))
    refusal = desk.refusal(Among("gpu[01-16]", 380 * GBPS), assurance=Assurance.PINNED)
    assert 100 * GBPS <= refusal.max_bandwidth_bps < 380 * GBPS
    # Pins would fit at this rate, but everybody's traffic to these NICs would then share them.
    assert desk.decide(Among("gpu[01-16]", 40 * GBPS)).assurance is Assurance.STATISTICAL
    grant = desk.book(Among("gpu[01-16]", 380 * GBPS))
    assert grant.assurance is Assurance.STATISTICAL and grant.flows_per_nic > 1


def test_a_hose_is_pinned_only_while_nobody_needs_it_hashed():
    desk = SteeredDesk(generate.leaf_spine(4, 2, 2))
    desk.book(Hose("gpu1,gpu3", "gpu5,gpu7", 760 * GBPS))
    assert desk.held[1].assurance is Assurance.PINNED
    desk.book(pair("gpu2", "gpu5", 20), assurance=Assurance.STATISTICAL)
    assert desk.held[1].assurance is Assurance.STATISTICAL and len(desk.paths("gpu1", "gpu5")) == 2


def test_a_pin_is_adopted_and_outlives_the_booking_that_made_it():
    desk = SteeredDesk(two_leaves(4))
    desk.book(pair("h1", "h9", 200))
    (spine,) = desk.paths("h1", "h9")
    assert desk.book(pair("h2", "h9", 100)).assurance is Assurance.PINNED
    hashed = desk.book(Transfer("h3", "h[9-10]", 80 * GBPS), assurance=Assurance.STATISTICAL)
    assert sorted(trunk_gbps(desk, hashed).values()) == [10] * 6 + [50] * 2
    desk.cancel(1)
    desk.cancel(2)
    desk.check()
    assert desk.paths("h3", "h9") == [spine]


def test_a_pin_never_moves_traffic_that_is_booked_hashed():
    desk = SteeredDesk(two_leaves(4))
    desk.book(pair("h1", "h9", 200), assurance=Assurance.STATISTICAL)
    refusal = desk.refusal(pair("h2", "h9", 100), assurance=Assurance.PINNED)
    assert (refusal.reason, refusal.blockers, refusal.earliest_start_us) == ("ROUTES_HELD", (1,), HOUR_US)
    assert desk.book(pair("h2", "h9", 100)).assurance is Assurance.STATISTICAL
    assert desk.book(pair("h2", "h10", 100)).assurance is Assurance.PINNED
    assert len(desk.paths("h1", "h9")) == 4


def test_a_booking_cannot_span_two_that_need_different_routes():
    desk = SteeredDesk(two_leaves(4))
    desk.book(pair("h1", "h9", 100))
    desk.book(pair("h1", "h9", 100), assurance=Assurance.STATISTICAL, start_us=HOUR_US)
    refusal = desk.refusal(pair("h2", "h9", 100), duration_us=2 * HOUR_US)
    assert (refusal.reason, refusal.earliest_start_us) == ("ROUTES_HELD", HOUR_US)
    longer = desk.refusal(pair("h1", "h9", 100), number=1, start_us=0, duration_us=2 * HOUR_US)
    assert longer.blockers == (2,)


def test_plans_that_were_made_side_by_side_must_agree():
    desk = SteeredDesk(two_leaves(4))
    requests = [
        desk.request(pair("h1", "h9", 10), number=1),
        desk.request(pair("h2", "h9", 10), number=2),
        desk.request(pair("h3", "h9", 10), number=3, assurance=Assurance.STATISTICAL),
    ]
    everywhere = np.ones(2 * len(desk.fabric.end_a), bool), np.ones(len(desk.fabric.names), bool)
    fits = []
    for request, grant in [(each, desk.planner.decide(each, 0)) for each in requests]:
        desk.planner.book(request, grant)
        fits.append(desk.planner.still_fits(request.number, *everywhere, 0))
    assert fits == [True, True, False]


def test_a_hose_is_hashed_round_a_link_that_a_pin_has_filled():
    desk = SteeredDesk(two_leaves(4))
    desk.book(pair("h1", "h9", 400))
    desk.book(Transfer("h[2-8]", "h[10-16]", 1200 * GBPS))
    assert len({*desk.paths("h2", "h10")} - {*desk.paths("h1", "h9")}) == len(desk.paths("h2", "h10")) == 3


def test_a_large_all_to_all_is_booked_on_the_pins_that_it_meets():
    desk = SteeredDesk(generate.leaf_spine(3, 2, 24))
    desk.book(pair("gpu01", "gpu72", 1, UDP))
    (spine,) = desk.paths("gpu01", "gpu72")
    booked = trunk_gbps(desk, desk.decide(Collective(Pattern.ALL_TO_ALL, "gpu[01-72]", 71 * GBPS // 10, TCP)))
    # Each pair has 0.1 Gbps. Of the 24 * 48 that leave leaf1, the 24 toward gpu72 all take one spine.
    assert booked[f"leaf1 {spine}"] == pytest.approx(24 * 47 / 20 + 2.4)
    assert booked["leaf1 spine1"] + booked["leaf1 spine2"] == pytest.approx(24 * 4.8)


def test_pins_take_room_in_the_route_table_once_however_many_share_them():
    fabric = two_leaves(4)
    desk = SteeredDesk(replace(fabric, space_overrides={fabric.node_by_name["leaf1"]: TableSpace(routes=4)}))
    for source, sink in [("h1", "h9"), ("h2", "h9"), ("h3", "h10"), ("h4", "h11")]:
        assert desk.book(pair(source, sink, 10)).assurance is Assurance.PINNED
    assert desk.refusal(pair("h5", "h12", 10), assurance=Assurance.PINNED).bottleneck == "leaf1 routes"
    assert desk.book(pair("h5", "h12", 10)).assurance is Assurance.STATISTICAL


def test_a_booking_keeps_off_a_link_that_is_drained_later_or_comes_back():
    desk = SteeredDesk(two_leaves(3))
    desk.book(pair("h1", "h9", 300), assurance=Assurance.STATISTICAL)
    set_out(desk, "leaf2 spine1", window=Window(HOUR_US // 2, HOUR_US))
    assert desk.paths("h1", "h9") == ["spine2", "spine3"]
    set_out(desk)
    assert desk.paths("h1", "h9") == ["spine2", "spine3"]


def test_a_pin_gives_way_at_once_when_a_link_beyond_it_fails():
    desk = SteeredDesk(two_leaves(2))
    grant, fabric = desk.book(pair("h1", "h9", 300)), desk.fabric
    (last,) = grant.links[(fabric.tier[fabric.link_source[grant.links]] == 2)]
    paths = Network(fabric, [grant], [last >> 1]).paths(fabric.node_by_name["leaf1"], 8)
    assert len(paths) == 1 and last not in paths[0][0]


def test_unsteered_traffic_is_split_evenly_however_slow_a_link_is_and_follows_failures():
    trunks = [(f"leaf{n}", spine, gbps) for n in (1, 2) for spine, gbps in (("fast", 400), ("slow", 100))]
    desk = SteeredDesk(build([("h1", "leaf1", 400), ("h2", "leaf2", 400), *trunks]), Steering.NONE)
    refusal = desk.refusal(pair("h1", "h2", 300))
    assert refusal.max_bandwidth_bps == 200 * GBPS and "slow" in refusal.bottleneck
    assert desk.book(pair("h1", "h2", 200)).assurance is Assurance.STATISTICAL
    set_out(desk, "leaf2 slow")
    assert trunk_gbps(desk, desk.held[1]) == {"leaf1 fast": 200, "fast leaf2": 200}
    assert desk.held[1].assurance is Assurance.PINNED
    set_out(desk)
    assert set(trunk_gbps(desk, desk.held[1]).values()) == {100}


@pytest.mark.parametrize("steering", [Steering.DESTINATION, Steering.NONE])
@pytest.mark.parametrize(
    "asked",
    [
        {"protect": True},
        {"assurance": Assurance.SPRAYED},
        {"balancing": Balancing.FLOWLET},
        {"circuits": Circuits.DEDICATED},
    ],
)
def test_what_cannot_be_kept_is_refused_by_name(steering, asked):
    desk = SteeredDesk(two_leaves(2), steering)
    refusal = admit(desk.planner, desk.request(pair("h1", "h9", 1), **asked), 0, holders=dict)
    assert refusal.reason == "UNENFORCEABLE" and refusal.message.endswith(f"leave out `{next(iter(asked))}`")


def test_an_unsteered_all_reduce_covers_every_algorithm_while_there_is_room():
    desk = SteeredDesk(generate.leaf_spine(4, 4, 4), Steering.NONE)
    assert desk.book(Collective(Pattern.ALL_REDUCE, "gpu[01-16]", 380 * GBPS)).ring_only
    assert not desk.held[1].ring_only


def test_nothing_is_pinned_where_nothing_is_steered():
    desk = SteeredDesk(two_leaves(2), Steering.NONE)
    assert desk.refusal(pair("h1", "h9", 1), assurance=Assurance.PINNED).reason == "UNENFORCEABLE"
    assert desk.book(Collective(Pattern.RING, "h1,h9", GBPS)).assurance is Assurance.STATISTICAL
