import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.store import StoreError
from intents import State
from intents.client.errors import FailedPrecondition, Unavailable
from tests.support.cli import run
from tests.support.controller import eventually, intent
from tests.support.planners import on_one_snapshot

MINUTE = 60 * 10**6


def expired(weft, name="job"):
    return weft.client.wait(name, [State.EXPIRED])


def test_a_hold_keeps_its_room_but_runs_only_once_committed(weft):
    idle = weft.rules()
    assert weft.book(hold_us=5 * MINUTE).state is State.HELD
    assert weft.client.create(intent(name="rival"), validate_only=True).blockers == ("job",)
    assert weft.rules() == idle
    weft.client.leases.commit("job")
    weft.client.wait("job")
    assert weft.rules() != idle
    weft.book(intent("1 Gbps between A and B for 1h starting 2032-01-01T00:00Z", "later", hold_us=5 * MINUTE))
    weft.clock.advance("6m")
    expired(weft, "later")
    assert weft.client.leases.commit("job").state is State.ACTIVE


def test_a_hold_lapses_across_a_restart_and_frees_its_room(weft):
    weft.book(hold_us=5 * MINUTE)
    weft.clock.advance("4m")
    weft.restart()
    weft.clock.advance("1m")
    with pytest.raises(FailedPrecondition, match="not committed within 5m"):
        weft.client.leases.commit("job")
    assert expired(weft).reason == "HOLD_LAPSED"
    assert weft.book(name="rival").state is State.ACTIVE


def test_a_lease_lasts_while_it_is_renewed(weft):
    idle = weft.rules()
    weft.book(lease_us=MINUTE)
    for _ in range(3):
        weft.clock.advance("59s")
        [renewal] = weft.client.leases.renew("job")
        assert renewal.expires_us == weft.clock() + MINUTE
    weft.clock.advance("1m")
    assert weft.client.leases.renew("job")[0].reason == "INTENT_ENDED"
    assert expired(weft).reason == "LEASE_LAPSED"
    assert weft.rules() == idle


def test_a_controllers_absence_costs_nobody_their_lease(weft):
    weft.book(lease_us=MINUTE)
    weft.__exit__()
    weft.clock.advance("10m")
    weft.__enter__()
    weft.clock.advance("59s")
    assert weft.client.leases.renew("job")[0].renewed


def test_a_full_disk_costs_nobody_their_lease_but_a_dead_scheduler_still_loses_it(weft, monkeypatch):
    def failing(*_):
        raise StoreError("the disk is full")

    weft.book(lease_us=MINUTE)
    with monkeypatch.context() as patch:
        patch.setattr(weft.controller.store, "commit", failing)
        for _ in range(3):
            weft.clock.advance("40s")
            with pytest.raises(Unavailable):
                weft.client.leases.renew("job")
    weft.clock.advance("40s")
    assert weft.client.leases.renew("job")[0].renewed
    weft.clock.advance("1m")
    assert expired(weft).reason == "LEASE_LAPSED"


def test_renewing_names_that_are_gone_holds_up_nobody(weft, monkeypatch):
    weft.client.cancel(weft.book(name="over").name)
    store, asked, go_on = weft.controller.store, threading.Event(), threading.Event()
    find_intent = store.find_intent

    def slow(**keys):
        asked.set()
        go_on.wait()
        return find_intent(**keys)

    monkeypatch.setattr(store, "find_intent", slow)
    with ThreadPoolExecutor(1) as pool:
        renewals = pool.submit(weft.client.leases.renew, "over", "never")
        try:
            assert asked.wait(30)
            assert weft.client.create(intent()).admitted
        finally:
            go_on.set()
    assert [each.reason for each in renewals.result()] == ["INTENT_ENDED", "NOT_FOUND"]


def test_a_lost_lease_does_not_stop_the_others(weft):
    weft.book("1 Gbps between gpu01 and gpu09 for 1h", "leased", lease_us=MINUTE)
    weft.book("1 Gbps between gpu02 and gpu10 for 1h, held for 1m", "plain")
    assert run("intent", "commit", "plain", "--json", home=weft.home).json["state"] != "HELD"
    result = run("intent", "renew", "gone", "plain", "leased", "--json", home=weft.home)
    assert [(each["renewed"], each["reason"]) for each in result.json["renewals"]] == [
        (False, "NOT_FOUND"),
        (False, "NO_LEASE"),
        (True, ""),
    ]
    assert result.status == 1


def test_a_renewal_and_a_commit_count_from_their_arrival(weft):
    weft.book("1 Gbps between gpu01 and gpu09 for 1h", lease_us=MINUTE)
    weft.book("1 Gbps between gpu02 and gpu10 for 1h", "held", hold_us=MINUTE)
    weft.clock.advance("50s")
    with on_one_snapshot(weft) as queue:
        renewed, committed = queue(weft.client.leases.renew, "job"), queue(weft.client.leases.commit, "held")
        weft.clock.advance("50s")
    assert renewed.result()[0].expires_us == weft.clock() + 10 * 10**6
    assert committed.result().state is State.INSTALLING
    assert weft.client.wait("held").state is weft.client.get("job").state is State.ACTIVE


def test_a_late_answer_leaves_half_a_lease_for_the_next_renewal(weft):
    for name, host in (("job", "gpu01"), ("dead", "gpu02")):
        weft.book(f"1 Gbps between {host} and gpu09 for 1h", name, lease_us=MINUTE)
    with on_one_snapshot(weft) as queue:
        renewed = queue(weft.client.leases.renew, "job", "dead")
        weft.clock.advance("5m")
    assert all(each.renewed for each in renewed.result())
    weft.clock.advance("29s")
    assert weft.client.leases.renew("job")[0].renewed
    weft.clock.advance("1s")
    assert expired(weft, "dead").reason == "LEASE_LAPSED"
    assert weft.client.get("job").state is State.ACTIVE


@pytest.mark.parametrize("step_us", [10 * MINUTE, -10 * MINUTE])
def test_a_step_of_the_clock_neither_shortens_a_lease_nor_lengthens_it(weft, step_us):
    weft.book("1 Gbps between gpu01 and gpu09 for 1h", lease_us=MINUTE)
    weft.book("1 Gbps between gpu02 and gpu10 for 1h", "dead", lease_us=MINUTE)
    weft.clock.step(step_us)
    weft.clock.advance("59s")
    assert weft.client.leases.renew("job")[0].renewed
    weft.clock.advance("1s")
    assert expired(weft, "dead").reason == "LEASE_LAPSED"


def test_a_paused_controller_costs_nobody_a_lease(serve):
    served = serve().start()
    with served.client() as client:
        client.create(intent("1 Gbps between gpu01 and gpu09 for 1h", lease_us=3 * 10**6))
        served.signal(signal.SIGSTOP)
        paused_s = time.monotonic()
        eventually(lambda: time.monotonic() > paused_s + 3.2)
        served.signal(signal.SIGCONT)
        assert client.leases.renew("job")[0].renewed
