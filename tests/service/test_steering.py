"""A whole controller on a twin that is steered by destination."""

from controller.devices.twin import OfferedFlow
from intents import Assurance, State
from intents.model import Steering
from tests.support.cli import run
from tests.support.controller import LEAF_SPINE, fabric_of, intent
from tests.support.healing import GBPS, apply, cut, delivered_gbps, mend, ranks, rest, standing
from tests.support.steered import steered

BY_LABEL = LEAF_SPINE.read_text()
BY_DESTINATION = BY_LABEL + "steering: destination\n"
RING = "95% ring over gpu01,gpu09,gpu02,gpu10,gpu03,gpu11 for 2h"


def ring_gbps(weft):
    """With one flow for each edge, under a flood that forges its class."""
    nics = [0, 8, 1, 9, 2, 10]
    flows = [OfferedFlow(a, b) for a, b in zip(nics, nics[1:] + nics[:1], strict=True)]
    flood = [
        OfferedFlow(a, a ^ 8, source_port=port, dscp=26) for a in (4, 5, 6, 7, 12, 13) for port in range(16)
    ]
    return weft.call(lambda _: weft.twin.carry(flows + flood)).delivered_bps[:6].min() / GBPS


def test_a_ring_gets_its_rate_under_a_flood_and_after_a_cut_and_leaves_no_rule(start_weft):
    weft = start_weft(BY_DESTINATION)
    before = weft.rules()
    assert ring_gbps(weft) < 100
    assert weft.book(RING).assurance is Assurance.PINNED
    assert ring_gbps(weft) >= 379.9
    assert "gpu09:1" in run("intent", "explain", "job", home=weft.home).out

    pinned = weft.rules()
    weft.restart()
    assert weft.rules() == pinned
    (delivery,) = weft.client.healing.what_if(fail=["spine1"]).deliveries
    assert delivery.after_repair == 1
    weft.client.cancel("job")
    assert weft.rules() == before

    weft.book(RING, "again")
    cut(weft, "leaf2 spine1")
    assert standing(weft, "again") == (State.ACTIVE, 380)
    assert ring_gbps(weft) >= 379.9


def test_a_change_of_steering_replans_the_bookings(start_weft):
    weft = start_weft(BY_LABEL)
    weft.book(RING)
    for text, has_labels in ((BY_DESTINATION, False), (BY_LABEL, True)):
        assert apply(weft, text) == (0, {"job": "MOVED"})
        assert (
            any(getattr(rule, "label", 0) for rules in weft.rules().values() for rule in rules.values())
            == has_labels
        )
        assert standing(weft) == (State.ACTIVE, 380)
        assert ring_gbps(weft) >= 379.9


def test_a_change_of_steering_that_would_break_a_promise_is_not_made(start_weft):
    weft = start_weft(BY_LABEL)
    weft.book("100 Gbps between A and B for 2h", protect=True)
    status, effects = apply(weft, BY_DESTINATION)
    assert status != 0 and effects == {"job": "UNPROTECTED"}


def test_a_new_spine_does_not_take_booked_traffic_where_it_has_no_room(start_weft):
    weft = start_weft(BY_DESTINATION)
    weft.book("800 Gbps between A and B for 2h", assurance=Assurance.STATISTICAL)
    assert apply(weft, BY_DESTINATION.replace("spine[1-4]", "spine[1-5]")) == (0, {"job": "MOVED"})
    assert delivered_gbps(weft, ranks(1, 8), 50) == 400


def test_unsteered_bookings_follow_the_sites_routing_off_a_link_and_back(start_weft):
    weft = start_weft(steered(fabric_of(LEAF_SPINE), Steering.NONE))
    weft.book("800 Gbps between A and B for 2h")
    for change in (cut, mend):
        change(weft, "leaf2 spine1")
        assert standing(weft) == (State.ACTIVE, 800)
        assert delivered_gbps(weft, ranks(1, 8), 50) == 400


def test_preemption_frees_routes_that_are_held(start_weft):
    weft = start_weft(BY_DESTINATION)
    weft.book("10 Gbps from gpu01 to gpu09 for 2h", "hashed", assurance=Assurance.STATISTICAL)
    urgent = {"assurance": Assurance.PINNED, "priority": 5}
    assert weft.client.create(intent("10 Gbps from gpu02 to gpu09 for 2h", **urgent)).reason == "ROUTES_HELD"
    assert (
        weft.book("10 Gbps from gpu02 to gpu09 for 2h", preempt=True, **urgent).assurance is Assurance.PINNED
    )
    rest(weft)
    assert standing(weft, "hashed") == (State.ACTIVE, 10)
    assert delivered_gbps(weft, [("gpu01", "gpu09"), ("gpu02", "gpu09")], 10) == 20
