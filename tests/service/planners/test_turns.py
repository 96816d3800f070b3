"""Nobody waits for somebody else's question."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from controller.service.planners import pool
from controller.service.planners.pool import OverBudget, Turn
from controller.topology import generate
from intents import State
from intents.client import Client
from intents.client.errors import DeadlineExceeded, ResourceExhausted, Unauthenticated
from tests.support.access import client_as, secret_for
from tests.support.controller import eventually, intent
from tests.support.healing import cut
from tests.support.planners import allocate, is_alive, kill, wait_for

MINUTE_US = 60 * 10**6
ENDLESS = intent("all-to-all 400Gbps on gpu[001-216] for 1h, protected", "endless")


@pytest.fixture(scope="module")
def torus():
    return generate.torus(sides=(6, 6, 6))


def slow_planner(weft):
    """The process that has been at its work for more than a moment."""
    workers = weft.controller.planners.workers
    return eventually(lambda: weft.call(lambda _: [w.pid for w in workers._all if not w.is_reusable]))[0]


def test_while_one_tenants_question_is_planned_everything_else_goes_on(start_weft, torus):
    weft = start_weft(torus)
    name, secret = "greedy", weft.client.access.create_token("greedy", "tenant", tenant="greedy")[1]
    with Client(home=weft.home, token=secret) as greedy, ThreadPoolExecutor(1) as threads:
        asked = threads.submit(greedy.create, ENDLESS)
        planner = slow_planner(weft)
        with client_as(weft, "tenant", "other") as other:
            job = intent("100 Gbps from gpu001 to gpu002 for 1h", lease_us=MINUTE_US)
            first = other.wait(other.create(job).name)
            assert other.leases.renew("job")[0].renewed
            link = int(weft.call(lambda controller: controller.cache.grants[1].links.max()))
            cut(weft, weft.fabric.describe_link(link).split()[0])
            assert other.wait("job").grant_version > first.grant_version
            assert other.cancel("job").state is State.CANCELLED
        assert not asked.done()
        weft.client.access.revoke_token(name)
        assert isinstance(asked.exception(30), Unauthenticated)
    eventually(lambda: not is_alive(planner), "the planner to end")


def test_a_deadline_stops_the_work(start_weft, torus):
    weft = start_weft(torus)
    weft.client.create(intent("1 Gbps from gpu001 to gpu002 for 1h"), validate_only=True)
    with Client(home=weft.home, timeout_s=0.5) as hasty, pytest.raises(DeadlineExceeded):
        hasty.create(ENDLESS)
    eventually(lambda: not weft.call(lambda controller: controller.planners.workers.busy))
    assert list(weft.client.bookings()) == []


def test_beyond_the_budget_the_answer_is_a_refusal(start_weft, torus):
    weft = start_weft(torus, planning_budget_s=0.3)
    decision = weft.client.create(ENDLESS, request_id="r")
    assert (decision.admitted, decision.reason, decision.name) == (False, "PLANNING_BUDGET", "endless")
    assert "more than the 0.3 s" in decision.message
    with pytest.raises(ResourceExhausted, match=r"more than the 0\.3 s"):
        weft.client.advice.window(ENDLESS)


def test_a_planner_may_take_only_so_much_memory(start_weft):
    weft = start_weft(planning_memory_bytes=128 << 20)

    def ask(size):
        return weft.call(lambda controller: controller.planners.ask(Turn("a"), partial(allocate, size)))

    with pytest.raises(OverBudget, match="128 MiB"):
        ask(256 << 20)
    assert ask(64 << 20) == 64 << 20


def test_tenants_take_turns(start_weft):
    weft, order = start_weft(planners=1), []

    async def ask_all(controller):
        async def ask(tenant):
            await controller.planners.ask(Turn(tenant), id)
            order.append(tenant)

        await asyncio.gather(*map(ask, "aaaaabbc"))

    weft.call(ask_all)
    assert "".join(order) == "abcabaaa"


def test_long_plans_wait_for_each_other_and_short_ones_for_none_of_them(start_weft, tmp_path):
    weft = start_weft(planners=1)

    def ask(tenant):
        return weft.call(lambda c: c.planners.ask(Turn(tenant), partial(wait_for, tmp_path / "go")))

    with ThreadPoolExecutor(3) as threads:
        answers = [threads.submit(ask, tenant) for tenant in "abc"]
        try:
            eventually(lambda: weft.controller.planners._slow._waiters)
            assert weft.call(lambda controller: controller.planners.ask(Turn("d"), id))
            assert not any(each.done() for each in answers)
        finally:
            (tmp_path / "go").touch()
        assert [each.result(60) for each in answers] == ["go"] * 3


def test_a_tenant_can_keep_only_so_much_waiting(weft, tmp_path):
    async def overfill(controller):
        def ask(tenant):
            turn = Turn(tenant, pool.MAX_WAITING_BYTES // 3)
            return controller.planners.ask(turn, partial(wait_for, tmp_path / "go"))

        answers = asyncio.gather(*map(ask, "aaab"), return_exceptions=True)
        await asyncio.sleep(0)
        (tmp_path / "go").touch()
        return [getattr(each, "reason", each) for each in await answers]

    assert weft.call(overfill) == ["go", "go", "TOO_MANY_REQUESTS", "go"]


@pytest.mark.parametrize("victim", ["planner", "nursery"])
def test_work_outlives_the_process_that_was_doing_it(weft, tmp_path, victim):
    weft.book()
    with ThreadPoolExecutor(1) as threads:
        asked = threads.submit(
            weft.call, lambda c: c.planners.ask(Turn("a"), partial(wait_for, tmp_path / "go"))
        )
        planner = slow_planner(weft)
        for pid in (
            [planner] if victim == "planner" else [weft.nursery.pid, *weft.controller.planners.workers.pids]
        ):
            kill(pid)
        eventually(lambda: not is_alive(planner))
        (tmp_path / "go").touch()
        assert asked.result(60) == "go"
    with Client(home=weft.home, token=secret_for(weft, "scheduler")) as scheduler:
        assert scheduler.create(intent(name="rival")).blockers == ("job",)


def test_a_nursery_that_missed_an_order_is_loaded_again(weft, monkeypatch):
    order, faults = weft.nursery.order, [RuntimeError("it cannot be pickled")]

    def failing_once(given):
        if given.update.changes.grants and faults:
            raise faults.pop()
        return order(given)

    monkeypatch.setattr(weft.nursery, "order", failing_once)
    weft.book()
    eventually(lambda: not faults)
    for pid in weft.controller.planners.workers.pids:
        kill(pid)
    assert weft.client.create(intent(name="rival")).blockers == ("job",)


def entries_waiting(tx):
    books = tx.planner.reservations
    return sum(
        len(each._recent) + len(each._waiting) for each in (books.tables.booked, books.link_calendar.used)
    )


def test_after_a_start_planners_come_to_find_every_booking_entered(weft):
    """Or each would enter them for its first plan, count as slow, and be replaced by another like it."""
    hour_us = 60 * MINUTE_US
    asked = "1 Gbps from gpu01 to gpu09 for 1h"
    weft.client.create_batch(
        [intent(asked, f"j{k}", start_us=weft.clock() + k * hour_us) for k in range(1, 41)]
    )
    weft.restart()
    eventually(lambda: not weft.call(lambda c: c.planners.ask(Turn("a"), entries_waiting)))
