"""Small requests are decided by the writer, many to a commit, with every check that a planner makes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import pytest

from controller.planning.admission.planner import Planner
from controller.service.planners import pool
from intents.access import Quota
from intents.client import Client
from intents.client.errors import AlreadyExists, Unauthenticated
from intents.errors import InputError
from tests.support.controller import eventually, intent
from tests.support.healing import GBPS, delivered_gbps
from tests.support.planners import on_one_snapshot


def small(first, gbps=1, name=""):
    return intent(f"{gbps} Gbps between gpu{first:02} and gpu{first + 8:02} for 1h", name)


@pytest.fixture
def weft(weft):
    """It has met the shapes of these tests' intents."""
    for asked in (small(1, name="first"), intent("1 Gbps from gpu01 to gpu02 for 1h", "first")):
        weft.client.cancel(weft.client.create(asked).name)
    return weft


@pytest.fixture
def trips(weft, monkeypatch):
    """Gains an item for each question that goes to a planner."""
    workers, made = weft.controller.planners.workers, []
    working_on = workers.working_on
    monkeypatch.setattr(workers, "working_on", lambda *words: made.append(words) or working_on(*words))
    return made


def waiting_calls(weft):
    return weft.call(lambda c: sum(len(each.lock._waiters or ()) for each in c.planners._queues.values()))


def test_requests_that_arrive_together_share_a_commit_and_see_no_planner(weft, trips, monkeypatch):
    store, commits = weft.controller.store, []
    commit = store.commit
    monkeypatch.setattr(
        store, "commit", lambda *words: commits.append(len(words[0].grants)) or commit(*words)
    )
    with on_one_snapshot(weft) as queue:
        asked = [queue(weft.client.create, small(first, 50)) for first in range(1, 9)]
    assert [each.result().name for each in asked] == [f"intent-{n}" for n in range(1, 9)]
    assert (max(commits), trips) == (8, [])
    for each in asked:
        weft.client.wait(each.result().name)
    assert delivered_gbps(weft, [("gpu01", "gpu09"), ("gpu16", "gpu08")], 50) == 100
    assert len(list(weft.client.access.audit())) == 4 + 8


def test_a_new_shape_is_planned_once_and_never_by_the_writer(weft, trips, monkeypatch):
    monkeypatch.setattr(Planner, "decide", lambda *_, **__: pytest.fail("the controller planned"))
    for hosts in ("gpu[01,05,09]", "gpu[02,06,10]", "gpu[03,07,11]"):
        assert weft.client.create(intent(f"ring 10 Gbps on {hosts} for 1h", "")).admitted
    assert len(trips) == 1


def test_one_that_does_not_fit_gets_a_planners_offer_and_uses_up_no_name(weft, trips):
    assert weft.client.create(small(1, 300)).name == "intent-1"
    trips.clear()
    refusal = weft.client.create(intent("300 Gbps between gpu01 and gpu10 for 1h", ""))
    assert (refusal.reason, len(trips)) == ("INSUFFICIENT_BANDWIDTH", 1)
    assert 0 < refusal.max_bandwidth_bps <= 100 * GBPS and refusal.earliest_start_us
    assert weft.client.create(small(2)).name == "intent-2"


@pytest.mark.parametrize(
    ("second", "quota", "reason"),
    [
        (small(1), {}, "TRAFFIC_OVERLAP"),
        (intent("300 Gbps between gpu01 and gpu10 for 1h", ""), {}, "INSUFFICIENT_BANDWIDTH"),
        (small(2), {"max_intents": 1}, "INTENT_QUOTA"),
        (small(2, 150), {"max_bandwidth_bps": 200 * GBPS}, "RATE_QUOTA"),
    ],
)
def test_each_sees_those_before_it_in_the_same_commit(weft, second, quota, reason):
    weft.client.access.set_quota(Quota(tenant="default", **quota))
    with on_one_snapshot(weft) as queue:
        asked = [queue(weft.client.create, each) for each in (small(1, 150), second)]
    assert [each.result().reason for each in asked] == ["", reason]


def test_a_repeat_gets_the_first_answer_wherever_that_was_decided(weft):
    with on_one_snapshot(weft) as queue:
        twice = [queue(partial(weft.client.create, small(1), request_id="a")) for _ in range(2)]
    assert twice[0].result() == twice[1].result() and len(weft.controller.cache.intents) == 1
    refusal = weft.client.create(small(1), request_id="b")
    weft.client.cancel("intent-1")
    assert weft.client.create(small(1), request_id="b") == refusal and not refusal.admitted
    with pytest.raises(AlreadyExists, match="different request"):
        weft.client.create(small(2), request_id="a")


def test_bad_input_is_named_as_a_planner_would_name_it(weft):
    with pytest.raises(InputError, match="did you mean"):
        weft.client.create(intent("1 Gbps between gpu01 and gpo09 for 1h"))
    with pytest.raises(InputError, match="in the past"):
        weft.client.create(intent("1 Gbps between gpu01 and gpu09 for 1h", start_us=1))
    weft.client.create(small(1, name="job"))
    with pytest.raises(AlreadyExists, match="already"):
        weft.client.create(small(2, name="job"))


def test_a_tenant_has_only_so_many_in_the_writer_and_its_revoked_calls_never_get_there(weft, monkeypatch):
    monkeypatch.setattr(pool, "MOST_AT_ONCE", 2)
    secret = weft.client.access.create_token("busy", "tenant", tenant="busy")[1]
    with Client(home=weft.home, token=secret) as busy, ThreadPoolExecutor(2) as threads:
        with on_one_snapshot(weft) as queue:
            first = [queue(busy.create, small(n)) for n in (1, 2)]
            held_back = [threads.submit(busy.create, small(n)) for n in (3, 4)]
            eventually(lambda: waiting_calls(weft))
            other = queue(weft.client.create, small(5))
            queue(weft.client.access.revoke_token, "busy")
        assert all(each.result().admitted for each in (*first, other))
        assert all(isinstance(each.exception(), Unauthenticated) for each in held_back)


def test_a_stream_of_small_calls_does_not_starve_the_same_tenants_large_one(weft):
    """Both take names from one counter, so each small commit would make the large plan stale."""
    hours = count(1)

    def book_until(done):
        while not done():
            start_us = weft.clock() + next(hours) * 3600 * 10**6
            weft.client.create(intent("1 Gbps from gpu01 to gpu02 for 1h", "", start_us=start_us))

    with ThreadPoolExecutor(5) as threads:
        large = []
        streams = [threads.submit(book_until, lambda: large and large[0].done()) for _ in range(4)]
        eventually(lambda: weft.controller.cache.last_number > 8)
        large.append(threads.submit(weft.client.create, intent("100 Gbps between A and B for 30m", "")))
        assert large[0].result().admitted and not any(each.result() for each in streams)
    assert weft.controller.planners.stale <= 1
