"""A booking that is hard to plan is repaired in a planner process, and nobody else waits for it."""

from contextlib import contextmanager
from functools import partial

import pytest

from controller.planning.admission import difficulty
from controller.service.planners.pool import OverBudget, Planners
from controller.topology import generate
from intents import Balancing, State
from tests.support.controller import eventually, intent
from tests.support.healing import GBPS, cut, delivered_gbps, mend, ranks, rest, set_links, standing
from tests.support.planners import after, planned_on_the_writer

MINUTE_US = 60 * 10**6
SPRAYED = {"balancing": Balancing.PACKET}
FOUR = "between gpu[01-04] and gpu[09-12] for 2h"
ONE = "between gpu05 and gpu13 for 2h"


def book(weft, tenant, text, **fields):
    decision = weft.client.create(intent(text, tenant, **fields), tenant=tenant)
    assert decision.admitted, decision.message
    rest(weft)


def of(weft, tenant):
    booking = weft.client.get(tenant, tenant=tenant)
    return booking.state, booking.held_bps[0] / GBPS


def reaches(weft, tenant, state, gbps):
    eventually(lambda: of(weft, tenant) == (state, gbps), f"{tenant} to be {state} at {gbps} Gbps")


@pytest.fixture
def four_hosts_are_hard(monkeypatch):
    """On the writer. The planners have the usual limit."""
    monkeypatch.setattr(difficulty, "HARD", 450)


@pytest.fixture
def holding_up(monkeypatch, tmp_path):
    """Within it, whatever is planned for the tenant `slow` takes until the end of the block."""

    @contextmanager
    def hold():
        gate, plan = tmp_path / "gate", Planners.transact

        def transact(self, turn, work, *rest, **more):
            is_slow = "slow" in turn.queue
            return plan(self, turn, partial(after, gate, work) if is_slow else work, *rest, **more)

        gate.unlink(missing_ok=True)
        monkeypatch.setattr(Planners, "transact", transact)
        try:
            yield
        finally:
            gate.touch()

    return hold


def test_an_all_to_all_on_a_torus_is_repaired_while_another_tenant_goes_on(
    start_weft, holding_up, monkeypatch
):
    weft = start_weft(generate.torus(sides=(6, 6, 6)))
    book(weft, "slow", "all-to-all 100Gbps on gpu[001-012] for 1h, protected")
    book(weft, "other", "10 Gbps from gpu013 to gpu001 for 1h", lease_us=MINUTE_US)
    slow, other = weft.call(lambda controller: [controller.cache.grants[n].links for n in (1, 2)])
    fabric, planned = weft.fabric, planned_on_the_writer(monkeypatch)
    link = next(k for k in set(slow) & set(other) if k >> 1 not in fabric.nic_cable)
    with holding_up():
        set_links(weft, fabric.describe_link(link).split()[0], False)
        reaches(weft, "slow", State.DEGRADED, 100)
        assert weft.client.get("slow", tenant="slow").reason == "REPAIRING"
        assert planned == [2] and weft.client.get("other", tenant="other").grant_version == 2
        assert weft.client.leases.renew("other", tenant="other")[0].renewed
        assert weft.client.cancel("other", tenant="other").state is State.CANCELLED
    rest(weft)
    grant = weft.call(lambda controller: controller.cache.grants[1])
    assert of(weft, "slow") == (State.ACTIVE, 100) and planned == [2]
    assert grant.protection and link not in grant.links


@pytest.mark.usefixtures("four_hosts_are_hard")
class TestWithSmallBookings:
    def test_a_restart_finishes_the_repair(self, weft, holding_up):
        book(weft, "slow", f"1.6 Tbps {FOUR}", **SPRAYED)
        with holding_up():
            set_links(weft, "spine1", False)
            reaches(weft, "slow", State.DEGRADED, 1600)
            weft.restart()
            assert of(weft, "slow") == (State.DEGRADED, 1600)
        rest(weft)
        assert of(weft, "slow") == (State.DEGRADED, 1200)
        assert delivered_gbps(weft, ranks(1, 4), 300) == 1200
        later = intent(f"400 Gbps {ONE}", start_us=weft.clock() + 30 * MINUTE_US)
        assert not weft.client.create(later).admitted
        mend(weft, "spine1")
        assert of(weft, "slow") == (State.ACTIVE, 1600)

    def test_a_link_that_returns_first_leaves_it_as_it_was(self, weft, holding_up):
        book(weft, "slow", f"1.6 Tbps {FOUR}", **SPRAYED)
        with holding_up():
            set_links(weft, "leaf1 spine1", False)
            reaches(weft, "slow", State.DEGRADED, 1600)
            set_links(weft, "leaf1 spine1", True)
            weft.clock.advance("2s")
            reaches(weft, "slow", State.ACTIVE, 1600)
        rest(weft)
        assert weft.client.get("slow", tenant="slow").grant_version == 1

    @pytest.mark.parametrize(("priority", "slow", "other"), [(5, 1200, 0), (0, 800, 400)])
    def test_the_higher_priority_keeps_its_rate_whichever_is_planned_first(
        self, weft, monkeypatch, priority, slow, other
    ):
        book(weft, "slow", f"1.2 Tbps {FOUR}", priority=priority, **SPRAYED)
        book(weft, "other", f"400 Gbps {ONE}", priority=2, **SPRAYED)
        planned = planned_on_the_writer(monkeypatch)
        cut(weft, "spine1")
        assert (of(weft, "slow")[1], of(weft, "other")[1]) == (slow, other)
        assert delivered_gbps(weft, ranks(1, 4), slow / 4) == slow
        mend(weft, "spine1")
        assert (of(weft, "slow"), of(weft, "other")) == ((State.ACTIVE, 1200), (State.ACTIVE, 400))
        assert set(planned) == {2}

    def test_a_drain_that_comes_into_force_and_ends_is_not_planned_on_the_writer(self, weft, monkeypatch):
        weft.book(**SPRAYED)
        start_us = weft.clock() + 10 * MINUTE_US
        drained = weft.client.healing.drain(
            "spine1", start_us=start_us, end_us=start_us + 10 * MINUTE_US, force=True
        )
        planned = planned_on_the_writer(monkeypatch)
        for expected in ((State.ACTIVE, 1600), (State.DEGRADED, 1200), (State.ACTIVE, 1600)):
            rest(weft)
            assert standing(weft) == expected
            weft.clock.advance("11m")
        assert drained.accepted and not planned

    @pytest.mark.parametrize(("affordable", "gbps"), [(["UNPROTECTED"], 800), ([], 0)])
    def test_beyond_its_budget_it_leaves_the_dead_link_all_the_same(
        self, weft, monkeypatch, affordable, gbps
    ):
        book(weft, "slow", f"800 Gbps {FOUR}, protected")
        plan = Planners._plan

        async def within_budget(self, work, *rest):
            if work.args[-1].name not in affordable:
                raise OverBudget("too hard")
            return await plan(self, work, *rest)

        monkeypatch.setattr(Planners, "_plan", within_budget)
        cut(weft, "spine1")
        assert of(weft, "slow") == (State.ACTIVE if gbps else State.DEGRADED, gbps)
        assert weft.call(lambda controller: controller.cache.grants[1].protection) is None
        assert delivered_gbps(weft, ranks(1, 4), 200) == gbps


def test_a_tenant_with_many_small_bookings_has_only_its_share_of_the_writer(weft, monkeypatch):
    starts = [weft.clock() + (k + 1) * 180 * MINUTE_US for k in range(60)]
    weft.client.create_batch([intent(f"1 Gbps {ONE}", "", start_us=each, **SPRAYED) for each in starts])
    planned = planned_on_the_writer(monkeypatch)
    cut(weft, "leaf1 spine1")
    assert 0 < len(planned) <= 30
    assert {(each.state, each.grant_version) for each in weft.client.bookings()} == {(State.SCHEDULED, 2)}


def test_a_booking_over_every_spine_leaves_a_lost_one_without_being_planned(weft, monkeypatch):
    book(weft, "job", f"800 Gbps {FOUR}", **SPRAYED)
    planned = planned_on_the_writer(monkeypatch)
    cut(weft, "spine1")
    assert not planned and of(weft, "job") == (State.ACTIVE, 800)
    assert delivered_gbps(weft, ranks(1, 4), 200) == 800


@pytest.mark.parametrize("lacking", ["regrowth", "recovery"])
def test_freed_room_does_not_wait_for_another_tenants_plan(weft, holding_up, lacking):
    asked = {"slow": (f"400 Gbps {ONE}", 5), "other": ("400 Gbps between gpu06 and gpu14 for 2h", 0)}
    if lacking == "regrowth":
        book(weft, "first", "300 Gbps between gpu[05-06] and gpu[15-16] for 2h", **SPRAYED)
    else:
        book(weft, "first", f"800 Gbps {FOUR}", priority=9, **SPRAYED)
    for tenant, (text, priority) in asked.items():
        book(weft, tenant, text + ", at least 1Gbps" * (lacking == "regrowth"), priority=priority, **SPRAYED)
    if lacking == "recovery":
        cut(weft, "spine[1-2]")
    before = of(weft, "slow")
    assert max(before[1], of(weft, "other")[1]) < 400
    with holding_up():
        weft.client.cancel("first", tenant="first")
        reaches(weft, "other", State.ACTIVE, 400)
        assert of(weft, "slow") == before
    rest(weft)
    assert of(weft, "slow") == (State.ACTIVE, 400)
