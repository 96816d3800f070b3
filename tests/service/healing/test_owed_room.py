"""An outage frees nothing outside its own time, and what comes back goes first to those who lost it."""

import pytest

from controller.topology import generate
from intents import Balancing, State
from tests.support.controller import intent
from tests.support.healing import GBPS, cut, delivered_gbps, mend, ranks, rest, standing
from tests.support.planners import planned_on_the_writer

SPRAYED = {"balancing": Balancing.PACKET}
SECOND_US, DAY_US = 10**6, 86_400 * 10**6
FIRST, SECOND = "between gpu[01-04] and gpu[09-12]", "between gpu[05-08] and gpu[13-16]"


def tomorrow(weft, text, **fields):
    return weft.client.create(intent(text, "later", start_us=weft.clock() + DAY_US, **SPRAYED, **fields))


def drain_briefly(weft, target="spine[1-2]"):
    assert weft.client.healing.drain(target, end_us=weft.clock() + 5 * SECOND_US, force=True).accepted
    rest(weft)


def owed(weft):
    return weft.call(
        lambda controller: [n for n, each in controller.cache.grants.items() if each.still_owed()]
    )


@pytest.mark.parametrize("restarts", [False, True])
def test_a_short_drain_does_not_free_tomorrows_room(weft, restarts):
    weft.book(f"1.6 Tbps {FIRST} for 2d", **SPRAYED)
    drain_briefly(weft)
    assert standing(weft) == (State.DEGRADED, 800)
    if restarts:
        weft.restart()
    decision = tomorrow(weft, f"800 Gbps {SECOND} for 1h")
    assert (decision.admitted, list(decision.blockers)) == (False, ["job"])
    weft.clock.advance("5s")
    rest(weft)
    assert standing(weft) == (State.ACTIVE, 1600) and delivered_gbps(weft, ranks(1, 4), 400) == 1600
    assert not owed(weft)


def test_one_that_lost_everything_keeps_its_nics_and_its_packets(weft):
    weft.book("400 Gbps between gpu01 and gpu09 for 2d")
    drain_briefly(weft, "spine[1-4]")
    assert standing(weft) == (State.DEGRADED, 0)
    assert tomorrow(weft, "1 Gbps between gpu01 and gpu09 for 1h").reason == "TRAFFIC_OVERLAP"
    assert tomorrow(weft, "1 Gbps between gpu01 and gpu02 for 1h").reason == "INSUFFICIENT_BANDWIDTH"
    assert tomorrow(weft, "1 Gbps between gpu02 and gpu09 for 1h", isolate=True).reason == "ISOLATED"


def test_the_room_that_a_failure_leaves_idle_is_kept_until_an_amendment_gives_it_up(weft):
    weft.book("400 Gbps between gpu01 and gpu09 for 2d", **SPRAYED)
    cut(weft, "spine[1-4]")
    mend(weft, "spine[1-4]")
    cut(weft, "gpu09 leaf2")
    assert not tomorrow(weft, "400 Gbps between gpu01 and gpu02 for 1h").admitted
    assert weft.client.amend("job", members=["gpu03", "gpu10"]).admitted
    assert tomorrow(weft, "400 Gbps between gpu01 and gpu02 for 1h").admitted


def test_a_higher_priority_can_preempt_what_is_owed(weft):
    weft.book(f"1.6 Tbps {FIRST} for 2d", **SPRAYED)
    drain_briefly(weft)
    assert tomorrow(weft, f"800 Gbps {SECOND} for 1h", priority=5, preempt=True).admitted
    weft.clock.advance("5s")
    rest(weft)
    assert standing(weft) == (State.ACTIVE, 1600)
    assert weft.client.get("job").end_us == weft.client.get("later").start_us


def test_one_that_moved_onto_anothers_room_can_still_shrink_and_be_extended(weft):
    weft.book(f"800 Gbps {FIRST} for 2h", "low", **SPRAYED)
    weft.book(f"800 Gbps {SECOND} for 2h", "high", priority=5, **SPRAYED)
    cut(weft, "leaf1 spine1")
    assert weft.client.amend("high", duration_us=DAY_US).admitted
    assert weft.client.amend("high", bandwidth_bps=700 * GBPS).admitted
    rest(weft)
    assert standing(weft, "low") == (State.DEGRADED, 500)
    mend(weft, "leaf1 spine1")
    assert (standing(weft, "low"), standing(weft, "high")) == ((State.ACTIVE, 800), (State.ACTIVE, 700))
    assert not owed(weft)


def test_nothing_is_kept_once_nobody_is_short(weft):
    weft.book(f"800 Gbps {FIRST} for 2h", "low", **SPRAYED)
    weft.book(f"800 Gbps {SECOND} for 2h", "high", priority=5, **SPRAYED)
    cut(weft, "leaf1 spine1")
    assert owed(weft) == [1, 2]
    weft.client.cancel("low")
    rest(weft)
    assert not owed(weft)


def test_a_tenant_cannot_keep_the_writer_planning_its_short_intent_in_vain(weft, monkeypatch):
    weft.book("100 Gbps among gpu[01-02,09-10] for 2h")
    cut(weft, "gpu10 leaf2")
    before, planned = standing(weft), planned_on_the_writer(monkeypatch)
    assert before[0] is State.DEGRADED
    tries = weft.controller.recovery.tries
    weft.client.cancel(weft.book("1 Gbps from gpu01 to gpu03 for 1h", "small").name)
    rest(weft)
    assert not planned and standing(weft) == before
    assert weft.controller.recovery.tries == tries + 1


def test_only_room_that_could_help_has_a_short_intent_planned_again(start_weft, monkeypatch):
    weft = start_weft(generate.leaf_spine(4, 2, 2))
    a, b, c, d, e, f, g, h = (weft.fabric.names[host] for host in weft.fabric.hosts)
    weft.book(f"400 Gbps between {a} and {c} for 2h", **SPRAYED)
    weft.book(f"200 Gbps between {b} and {d} for 2h", "beside", priority=5, **SPRAYED)
    weft.book(f"100 Gbps between {e} and {g} for 2h", "elsewhere", **SPRAYED)
    weft.book(f"100 Gbps between {f} and {h} for 2h", "changing", **SPRAYED)
    assert tomorrow(weft, f"200 Gbps between {b} and {d} for 1h").admitted
    cut(weft, "spine1")
    assert standing(weft) == (State.DEGRADED, 200)

    planned, tries = planned_on_the_writer(monkeypatch), weft.controller.recovery.tries
    weft.client.cancel("elsewhere")
    weft.client.cancel("later")
    assert weft.client.amend("changing", bandwidth_bps=GBPS).admitted
    rest(weft)
    assert not planned and weft.controller.recovery.tries == tries
    weft.client.cancel("beside")
    rest(weft)
    assert weft.controller.recovery.tries > tries
    assert not planned and standing(weft) == (State.ACTIVE, 400)
