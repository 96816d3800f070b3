"""The room that an unreachable leaf still enforces is nobody else's.

h1 to h3 are on leaf1 to leaf3, and h4 and h5 on leaf4, whose one link from the spine they all compete for.
"""

import pytest

from controller.devices.driver import DeviceError
from intents import State
from tests.support.controller import eventually, intent
from tests.support.fabrics import build
from tests.support.healing import GBPS, delivered_gbps, rest, standing

HOUR_US = 3600 * 10**6
RIVAL = "400 Gbps from h2 to h5 for 1h"


@pytest.fixture
def weft(start_weft):
    hosts = [(f"h{n}", f"leaf{min(n, 4)}", 400) for n in range(1, 6)]
    weft = start_weft(build(hosts + [(f"leaf{n}", "spine", 400) for n in range(1, 5)]))
    weft.book("300 Gbps from h1 to h4 for 1h")
    return weft


def reach(weft, reachable, leaf="leaf1"):
    weft.call(lambda _: weft.twin.set_reachable(weft.node(leaf), reachable))
    rest(weft)


def most_gbps(weft, text=RIVAL):
    decision = weft.client.create(intent(text, "probe"), validate_only=True)
    return 400 if decision.admitted else decision.max_bandwidth_bps / GBPS


END = {
    "cancel": lambda weft: weft.client.cancel("job"),
    "expiry": lambda weft: weft.clock.advance("1h"),
    "shrink": lambda weft: weft.client.amend("job", bandwidth_bps=GBPS),
    "move": lambda weft: weft.client.amend("job", members=["h3", "h1"]),
}


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("how", END)
def test_the_room_stays_taken_until_the_leaf_has_acknowledged(weft, how, restarts):
    reach(weft, False)
    END[how](weft)
    assert most_gbps(weft) == 100 or how == "expiry"
    rest(weft)
    if restarts:
        weft.restart()
        rest(weft)
    assert delivered_gbps(weft, [("h1", "h4")], 300) == 300
    assert most_gbps(weft) == 100
    assert "still enforces" in weft.client.create(intent(RIVAL, "rival")).message
    assert most_gbps(weft, "400 Gbps from h5 to h2 for 1h") == 400
    weft.book("100 Gbps from h2 to h5 for 1h", "beside")
    rest(weft)
    assert standing(weft, "beside") == (State.ACTIVE, 100)
    weft.client.cancel("beside")
    reach(weft, True)
    assert most_gbps(weft) == (399 if how == "shrink" else 400)


def test_a_booking_that_was_to_follow_gets_only_what_is_really_free(weft):
    weft.book(RIVAL, "next", start_us=weft.clock() + HOUR_US)
    reach(weft, False)
    assert standing(weft, "next") == (State.SCHEDULED, 400) and weft.client.get("job").grant_version == 1
    weft.clock.advance(HOUR_US - 10**6)
    rest(weft)
    assert standing(weft, "next") == (State.DEGRADED, 100)
    weft.clock.advance("1s")
    rest(weft)
    assert weft.client.get("next").message.endswith("an earlier booking cannot be taken off leaf1")
    assert delivered_gbps(weft, [("h1", "h4"), ("h2", "h5")], 400) == 400
    reach(weft, True)
    assert standing(weft, "next") == (State.ACTIVE, 400)


def test_nobody_is_preempted_for_room_that_it_cannot_give_up(weft):
    reach(weft, False)
    decision = weft.client.create(intent(RIVAL, "urgent", priority=9, preempt=True))
    assert (decision.admitted, decision.max_bandwidth_bps) == (False, 100 * GBPS)
    assert standing(weft) == (State.ACTIVE, 300)
    reach(weft, True)
    assert weft.book(RIVAL, "urgent", priority=9, preempt=True).state is State.ACTIVE


def test_a_leaf_that_was_lost_while_no_controller_ran_is_taken_to_have_its_rules(weft):
    weft.__exit__()
    weft.twin.set_reachable(weft.node("leaf1"), False)
    weft.clock.advance("2h")
    weft.__enter__()
    rest(weft)
    assert weft.client.get("job").state is State.EXPIRED and most_gbps(weft) == 100


def test_a_leaf_that_refuses_every_write_holds_its_room_too(weft, monkeypatch):
    async def refuse(*_):
        raise DeviceError("it is busy")

    with monkeypatch.context() as patch:
        patch.setattr(weft.twin.drivers[weft.node("leaf1")], "write", refuse)
        weft.client.cancel("job")
        eventually(lambda: most_gbps(weft) == 100)
    eventually(lambda: most_gbps(weft) == 400)


def test_a_dead_leaf_holds_nothing(weft):
    reach(weft, False)
    weft.client.cancel("job")
    weft.call(lambda _: weft.twin.set_switch(weft.node("leaf1"), False))
    rest(weft)
    assert most_gbps(weft) == 400


def test_a_leaf_that_only_receives_holds_nothing_once_the_senders_have_stopped(weft):
    reach(weft, False, "leaf4")
    weft.client.cancel("job")
    rest(weft)
    assert most_gbps(weft, "400 Gbps from h1 to h2 for 1h") == 400


def test_only_the_lost_leafs_own_share_is_held(weft):
    weft.client.cancel("job")
    weft.book("400 Gbps from h[1,3] to h4 for 1h", "pair")
    reach(weft, False)
    weft.client.cancel("pair")
    rest(weft)
    assert most_gbps(weft) == 200 and most_gbps(weft, "400 Gbps from h3 to h2 for 1h") == 400
