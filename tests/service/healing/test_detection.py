from asyncio import ensure_future
from threading import Event

import pytest

from controller.devices.twin import OfferedFlow
from controller.service.healing.faults import Reason
from controller.service.healing.outages import Situation
from controller.service.healing.probes import SILENT_ROUNDS
from controller.store.data_dictionary import DocumentKind
from intents import State
from tests.support.controller import eventually
from tests.support.healing import GBPS, cables, cut, delivered_gbps, mend, ranks, rest, set_links, standing

HALF = "800 Gbps between gpu[01-04] and gpu[09-12] for 2h"


def faults(weft):
    return [(fault.reason, fault.message) for fault in weft.client.healing.health().faults]


def probe(weft, rounds=1):
    weft.settle()
    for _ in range(rounds):
        weft.call(lambda controller: controller.healing.prober.probe())
    rest(weft)


def test_best_effort_goes_round_a_cut_and_returns_within_a_second(weft):
    before = weft.rules()
    cut(weft, "spine1 leaf2")
    assert faults(weft) == [("PORT_DOWN", "leaf2:9 -- spine1:2 is down")]
    assert delivered_gbps(weft, ranks(1, 8), 10, booked=False) == 80
    mend(weft, "spine1 leaf2", after="900ms")
    assert faults(weft)
    weft.clock.advance("100ms")
    rest(weft)
    assert not faults(weft) and weft.rules() == before


def test_a_link_is_listed_until_its_return_is_committed(weft):
    cut(weft, "leaf1 spine1")
    go_on = Event()
    busy = weft.call(lambda controller: [ensure_future(controller.writer.transact(lambda _: go_on.wait(60)))])
    try:
        set_links(weft, "leaf1 spine1", True)
        weft.clock.advance("1s")
        eventually(lambda: not weft.controller.healing.faults.by_cable)
        assert faults(weft) == [("PORT_DOWN", "leaf1:9 -- spine1:1 is down")] and not busy[0].done()
    finally:
        go_on.set()
    eventually(lambda: not faults(weft))
    assert weft.book("1.6 Tbps between gpu[01-08] and gpu[09-16] for 2h").held_bps == (1600 * GBPS,)


def test_a_fault_that_was_stored_without_its_switch_still_opens():
    stored = {"findings": {"faults": [[7, "SWITCH_DOWN", "spine1 is down", 5]]}}
    situation = Situation.load(lambda kind: stored if kind is DocumentKind.HEALTH else {})
    assert situation.findings.faults == {7: (Reason.SWITCH_DOWN, "spine1 is down", 5, None)}


def test_a_flapping_link_is_held_out_for_longer_and_then_forgiven(weft):
    def seconds_out():
        cut(weft, "leaf1 spine1")
        set_links(weft, "leaf1 spine1", True)
        for seconds in range(1, 100):
            weft.clock.advance("1s")
            rest(weft)
            if not faults(weft):
                return seconds
        return None

    assert [seconds_out() for _ in range(8)] == [1, 1, 4, 8, 16, 32, 60, 60]
    weft.clock.advance("5m")
    assert seconds_out() == 1


def test_a_burst_of_flaps_moves_a_booking_once(weft):
    weft.book(HALF)
    for _ in range(6):
        cut(weft, "leaf1 spine1")
        mend(weft, "leaf1 spine1", after="500ms")
    assert weft.client.get("job").grant_version == 2
    assert faults(weft) == [("FLAPPING", "leaf1:9 -- spine1:1 is flapping")]


def test_a_lost_connection_moves_nothing_but_takes_no_new_path(weft):
    weft.book(HALF)
    before = weft.rules()
    weft.call(lambda _: weft.twin.set_reachable(weft.node("spine1"), False))
    weft.clock.advance("1m")
    probe(weft, SILENT_ROUNDS + 1)
    health = weft.client.healing.health()
    assert (health.faults, health.unreachable) == ((), ("spine1",))
    assert weft.rules() == before and standing(weft) == (State.ACTIVE, 800)
    assert weft.book("400 Gbps between gpu[05-08] and gpu[13-16] for 2h", "next").state is State.ACTIVE


def test_a_switch_whose_links_all_die_is_down_and_returns_with_its_rules(weft):
    weft.book(HALF)
    weft.call(lambda _: weft.twin.set_switch(weft.node("spine1"), False))
    rest(weft)
    assert faults(weft) == [("SWITCH_DOWN", "spine1 is down")]
    assert weft.client.healing.health().faults[0].switch == "spine1"
    assert standing(weft) == (State.ACTIVE, 800) and delivered_gbps(weft, ranks(1, 4), 150) == 600
    weft.call(lambda _: weft.twin.set_switch(weft.node("spine1"), True))
    weft.clock.advance("1s")
    rest(weft)
    assert not faults(weft) and delivered_gbps(weft, ranks(5, 8), 10, booked=False) == 40


def test_a_dead_leaf_degrades_even_an_intent_that_stays_on_it(weft):
    weft.book("100 Gbps between gpu01 and gpu02 for 2h")
    weft.call(lambda _: weft.twin.set_switch(weft.node("leaf1"), False))
    rest(weft)
    assert standing(weft) == (State.DEGRADED, 0) and "leaf1 is down" in weft.client.get("job").message


@pytest.mark.parametrize("forwards", [True, False])
def test_a_switch_that_keeps_its_carrier_is_dead_only_if_nothing_comes_out(start_weft, forwards):
    weft = start_weft(counter_interval_s=0.01)
    weft.settle()
    spine, samples = weft.node("spine1"), []

    def crash(controller):
        controller.counters.listen(lambda *sample: samples.append(sample), list)
        weft.twin.offer([OfferedFlow(0, 8, GBPS, False, source_port=port) for port in range(64)])
        weft.twin.set_reachable(spine, False)
        if not forwards:
            weft.twin.drivers[spine].wipe()

    weft.call(crash)
    for _ in range(5):
        samples.clear()
        eventually(lambda: faults(weft) or len(samples) > 4)
        weft.clock.advance("1s")
    rest(weft)
    assert faults(weft) == ([] if forwards else [("SWITCH_DOWN", "spine1 takes packets and forwards none")])
    assert delivered_gbps(weft, ranks(1, 8), 10, booked=False) == 80


@pytest.mark.parametrize(("loss", "found"), [(1, True), (0.3, False)])
def test_probes_find_a_link_that_is_silent_in_one_direction(weft, loss, found):
    (cable,) = cables(weft, "leaf1 spine2")
    weft.call(lambda _: weft.twin.set_loss(2 * cable + 1, loss))
    probe(weft, 5 * SILENT_ROUNDS)
    expected = [("SILENT", "leaf1:10 -- spine2:1 carries no probes")] * found
    assert faults(weft) == expected
    weft.restart()
    weft.clock.advance("1m")
    rest(weft)
    assert faults(weft) == expected
    weft.call(lambda _: weft.twin.set_loss(2 * cable + 1, 0))
    probe(weft)
    weft.clock.advance("1s")
    rest(weft)
    assert not faults(weft)


def test_lost_probes_bring_forward_the_repair_of_a_switch_that_was_wiped(weft):
    before = weft.rules()
    weft.call(lambda _: weft.twin.drivers[weft.node("spine1")].wipe())
    probe(weft, 4)
    assert weft.rules() == before and not faults(weft)


def test_miswiring_is_named_and_routed_round(weft):
    (one,), (other,) = cables(weft, "leaf1 spine1"), cables(weft, "leaf2 spine2")
    weft.call(lambda _: weft.twin.swap_ends(2 * one, 2 * other))
    probe(weft)
    health = weft.client.healing.health()
    assert "leaf1:9 is cabled to spine2:2, not to spine1:1" in health.miswiring and len(health.miswiring) == 4
    assert [fault.reason for fault in health.faults] == ["MISWIRED"] * 2
    assert delivered_gbps(weft, ranks(1, 8), 10, booked=False) == 80
    weft.call(lambda _: weft.twin.swap_ends(2 * one, 2 * other))
    probe(weft)
    weft.clock.advance("1s")
    rest(weft)
    assert not faults(weft) and not weft.client.healing.health().miswiring


def test_a_link_that_broke_or_mended_while_its_switch_was_out_of_reach_is_caught(weft):
    weft.book("100 Gbps between gpu01 and gpu09 for 2h")
    for up, expected in ((False, (State.DEGRADED, 0)), (True, (State.ACTIVE, 100))):
        weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf1"), False))
        set_links(weft, "gpu01 leaf1", up)
        weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf1"), True))
        weft.clock.advance("1s")
        rest(weft)
        assert standing(weft) == expected
