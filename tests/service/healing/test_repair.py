import asyncio

import pytest

from controller.devices.twin import OfferedFlow
from controller.store import StoreError
from intents import Balancing, State
from tests.support.controller import eventually, intent
from tests.support.healing import GBPS, cables, cut, delivered_gbps, mend, ranks, rest, set_links, standing

SPRAYED = {"balancing": Balancing.PACKET}


def two_that_fill_the_spines(weft, **fields):
    weft.book("800 Gbps between gpu[01-04] and gpu[09-12] for 2h", "low", **SPRAYED, **fields)
    weft.book("800 Gbps between gpu[05-08] and gpu[13-16] for 2h", "high", priority=5, **SPRAYED, **fields)


def test_priority_keeps_its_rate_and_the_rest_recovers_by_itself(weft):
    two_that_fill_the_spines(weft)
    cut(weft, "leaf1 spine1")
    assert (standing(weft, "high"), standing(weft, "low")) == ((State.ACTIVE, 800), (State.DEGRADED, 400))
    low = weft.client.get("low")
    assert (low.reason, low.message) == (
        "CAPACITY_LOST",
        "holds 400 Gbps of 800 Gbps: leaf1:9 -- spine1:1 is down",
    )
    assert delivered_gbps(weft, ranks(1, 8), 200) == 1200
    assert [(each.name, each.after_bps) for each in weft.client.healing.health().hurt] == [
        ("low", 400 * GBPS)
    ]
    mend(weft, "leaf1 spine1")
    assert standing(weft, "low") == (State.ACTIVE, 800) and delivered_gbps(weft, ranks(1, 8), 200) == 1600
    assert not weft.client.healing.health().hurt


def test_room_that_a_cancel_frees_goes_to_the_degraded(weft):
    two_that_fill_the_spines(weft)
    cut(weft, "leaf1 spine1")
    weft.client.cancel("high")
    eventually(lambda: standing(weft, "low") == (State.ACTIVE, 800))


def test_amending_down_to_what_is_left_ends_the_degradation(weft):
    two_that_fill_the_spines(weft)
    cut(weft, "leaf1 spine1")
    assert weft.client.amend("low", bandwidth_bps=300 * GBPS).admitted
    rest(weft)
    assert standing(weft, "low") == (State.ACTIVE, 300) and not weft.client.healing.health().hurt


def test_an_elastic_intent_above_its_minimum_is_not_degraded_and_regrows(weft):
    weft.book(min_bandwidth_bps=1000 * GBPS, **SPRAYED)
    cut(weft, "leaf1 spine1")
    assert standing(weft) == (State.ACTIVE, 1200)
    cut(weft, "leaf1 spine2")
    assert standing(weft) == (State.DEGRADED, 800)
    mend(weft, "leaf1")
    assert standing(weft) == (State.ACTIVE, 1600)


def test_future_bookings_are_repaired_and_new_ones_avoid_the_fault(weft):
    two_that_fill_the_spines(weft, start_us=weft.clock() + 3600 * 10**6)
    cut(weft, "spine4 leaf2")
    assert (standing(weft, "high"), standing(weft, "low")) == ((State.SCHEDULED, 800), (State.DEGRADED, 400))
    assert weft.client.create(intent("1.6 Tbps between A and B for 10m")).max_bandwidth_bps == 1200 * GBPS
    mend(weft, "spine4 leaf2")
    assert standing(weft, "low") == (State.SCHEDULED, 800)


def test_an_untouched_intent_does_not_move(weft):
    weft.book("100 Gbps between gpu01 and gpu09 for 2h pinned")
    used = {hop.next_switch for hop in weft.client.fabric.explain("job").paths}
    spare = min({"spine1", "spine2", "spine3", "spine4"} - used)
    cut(weft, spare)
    mend(weft, spare)
    assert weft.client.get("job").grant_version == 1


def test_a_second_failure_in_the_middle_of_a_repair_is_caught(weft, monkeypatch):
    weft.book("800 Gbps between gpu[01-04] and gpu[09-12] for 2h", **SPRAYED)
    (second,), struck = cables(weft, "spine2 leaf2"), []

    def strike_while_planning(controller):
        loop = asyncio.get_running_loop()

        def strike(tx, record):
            if not struck:
                struck.append(loop.call_soon_threadsafe(weft.twin.set_cable, second, False))

        monkeypatch.setattr("controller.service.enforcement.isolation.note_members", strike)

    weft.call(strike_while_planning)
    cut(weft, "leaf1 spine1")
    assert struck and weft.client.get("job").grant_version == 3
    assert standing(weft) == (State.ACTIVE, 800) and delivered_gbps(weft, ranks(1, 4), 200) == 800


def test_a_restart_remembers_the_fault_and_notices_what_changed_meanwhile(weft):
    two_that_fill_the_spines(weft)
    cut(weft, "leaf1 spine1")
    weft.restart()
    weft.clock.advance("1m")
    rest(weft)
    assert standing(weft, "low") == (State.DEGRADED, 400) and weft.client.fabric.status().rules_written == 0

    (mended,), (broken, *_) = cables(weft, "leaf1 spine1"), cables(weft, "gpu01 leaf1")
    weft.__exit__()
    weft.twin.set_cable(mended, True)
    weft.twin.set_cable(broken, False)
    weft.__enter__()
    rest(weft)
    weft.clock.advance("1s")
    rest(weft)
    assert standing(weft, "low") == (State.DEGRADED, 600)
    assert weft.client.get("low").message.endswith("gpu01:1 -- leaf1:1 is down")


def test_best_effort_is_rerouted_while_the_database_is_down_and_the_repair_follows(weft, monkeypatch):
    weft.book("800 Gbps between gpu[01-04] and gpu[09-12] for 2h", **SPRAYED)

    def refuse(*_, **__):
        raise StoreError("the disk is full")

    with monkeypatch.context() as patch:
        patch.setattr(weft.controller.store, "commit", refuse)
        set_links(weft, "spine1 leaf2", False)
        eventually(lambda: delivered_gbps(weft, ranks(5, 8), 10, booked=False) == 40)
    eventually(lambda: delivered_gbps(weft, ranks(1, 4), 200) == 800)


@pytest.mark.parametrize("link", [f"{leaf} spine{n}" for leaf in ("leaf1", "leaf2") for n in (1, 2, 3, 4)])
def test_a_protected_intent_keeps_its_rate_before_the_controller_acts_and_at_each_step_after(weft, link):
    weft.book("400 Gbps between gpu[01-04] and gpu[09-12] for 2h protected", **SPRAYED)
    job = [OfferedFlow(a, b, 100 * GBPS, False, 17) for n in range(4) for a, b in ((n, n + 8), (n + 8, n))]
    flood = [
        OfferedFlow(a, b, None, False, 17, port)
        for n in range(4, 8)
        for a, b in ((n, n + 8), (n + 8, n))
        for port in range(8)
    ]
    seen = []

    def measure():
        seen.append(round(weft.twin.carry(job + flood).booked_bps.sum() / GBPS, 3))

    def cut_and_follow(_):
        for driver in weft.twin.drivers.values():

            async def write(put=(), delete=(), apply=driver.write):
                await apply(put, delete)
                measure()

            driver.write = write
        weft.twin.set_cable(cables(weft, link)[0], False)
        measure()

    weft.settle()
    weft.call(cut_and_follow)
    rest(weft)
    assert len(seen) > 1 and set(seen) == {800}
    assert standing(weft) == (State.ACTIVE, 400)


def test_protection_that_cannot_be_renewed_is_reported_and_restored(weft):
    weft.book("400 Gbps between gpu[01-04] and gpu[09-12] for 2h protected", **SPRAYED)
    set_links(weft, "spine[1-3]", False)
    rest(weft)
    assert standing(weft) == (State.ACTIVE, 400)
    assert [each.effect for each in weft.client.healing.health().hurt] == ["UNPROTECTED"]
    mend(weft, "spine[1-3]")
    assert not weft.client.healing.health().hurt
    assert weft.call(lambda controller: controller.cache.grants[1].protection) is not None


def test_an_elastic_intent_that_loses_a_nic_is_degraded_though_it_has_its_minimum(weft):
    weft.book("800 Gbps between gpu[01-04] and gpu[09-12] for 2h, at least 100Gbps")
    cut(weft, "gpu01 leaf1")
    assert standing(weft)[0] is State.DEGRADED and standing(weft)[1] > 100
    mend(weft, "gpu01 leaf1")
    assert standing(weft) == (State.ACTIVE, 800)


@pytest.mark.parametrize("target", ["spine[1-3]", "leaf1 spine[1-3]"])
def test_a_client_can_break_and_mend_the_twin(weft, target):
    weft.book()
    weft.client.twin.fail(target)
    eventually(lambda: standing(weft)[0] is State.DEGRADED)
    weft.client.twin.restore(target)
    eventually(lambda: weft.clock.advance("1s") or standing(weft) == (State.ACTIVE, 1600))
