"""Of plans made on one snapshot, the writer commits those that still fit, and sends the rest back."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from controller.api.servicers import intents as servicer
from controller.topology import generate
from intents import State
from intents.access import Quota
from intents.client.errors import AlreadyExists
from tests.support import audit
from tests.support.controller import intent
from tests.support.healing import GBPS, delivered_gbps, rest
from tests.support.planners import on_one_snapshot

MINUTE_US = 60 * 10**6
LOWER = "gpu[01-04] and gpu[09-12] for 2h"
UPPER = "gpu[05-08] and gpu[13-16] for 2h"


@pytest.fixture
def weft(weft, monkeypatch):
    """Even its smallest requests are planned on a snapshot."""
    monkeypatch.setattr(servicer, "is_small", lambda *_: False)
    return weft


def race(weft, first, second, tenants=("a", "b")):
    with on_one_snapshot(weft) as queue:
        asked = [
            queue(weft.client.create, intent(text, f"job{index}"), tenant=tenant)
            for index, (text, tenant) in enumerate(zip((first, second), tenants, strict=True))
        ]
    return [each.result() for each in asked]


def test_plans_that_fit_together_are_both_committed_as_they_are(weft):
    first, second = race(weft, f"200 Gbps between {LOWER}, sprayed", f"200 Gbps between {UPPER}, sprayed")
    for each in (first, second):
        weft.client.wait(each.booking.id)
    assert weft.controller.planners.stale == 0
    assert delivered_gbps(weft, [("gpu01", "gpu09"), ("gpu05", "gpu13")], 50) == 100


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (f"1.2 Tbps between {LOWER}", f"1.2 Tbps between {UPPER}", "INSUFFICIENT_BANDWIDTH"),
        (f"1 Gbps between {LOWER}", f"1 Gbps between {LOWER}", "TRAFFIC_OVERLAP"),
        (f"1 Gbps between {LOWER}, isolated", "1 Gbps between gpu01 and gpu05 for 1h", "ISOLATED"),
        ("1 Gbps between gpu01 and gpu05 for 1h", f"1 Gbps between {LOWER}, isolated", "ISOLATED"),
    ],
)
def test_of_two_plans_for_the_same_thing_the_later_is_refused(weft, first, second, reason):
    assert [each.reason for each in race(weft, first, second)] == ["", reason]
    assert weft.controller.planners.stale == 1


@pytest.mark.parametrize(
    ("limit", "reason"),
    [
        ({"max_bandwidth_bps": 150 * GBPS}, "RATE_QUOTA"),
        ({"max_intents": 1}, "INTENT_QUOTA"),
        ({"max_table_entries": 3}, "TABLE_QUOTA"),
    ],
)
def test_two_plans_cannot_both_take_the_rest_of_a_quota(weft, limit, reason):
    weft.client.access.set_quota(Quota(tenant="a", **limit))
    texts = (f"100 Gbps between gpu0{k} and gpu1{k} for 1h" for k in (1, 2))
    assert [each.reason for each in race(weft, *texts, tenants="aa")] == ["", reason]


def test_two_plans_cannot_both_take_a_name(weft):
    with on_one_snapshot(weft) as queue:
        asked = [queue(weft.client.create, intent(f"1 Gbps between {hosts}")) for hosts in (LOWER, UPPER)]
    assert asked[0].result().admitted and isinstance(asked[1].exception(), AlreadyExists)


def test_a_plan_is_held_to_what_the_operator_did_meanwhile(weft):
    with on_one_snapshot(weft) as queue:
        queue(weft.client.healing.drain, "spine1")
        queue(weft.client.access.set_quota, Quota(tenant="b", max_priority=0))
        full = queue(weft.client.create, intent(), tenant="a")
        urgent = queue(weft.client.create, intent(f"1 Gbps between {LOWER}, priority 1"), tenant="b")
    assert (full.result().reason, urgent.result().reason) == ("INSUFFICIENT_BANDWIDTH", "PRIORITY_QUOTA")


def test_nobody_is_preempted_for_room_that_came_free_with_another_victim(weft):
    weft.book(name="victim")
    with on_one_snapshot(weft) as queue:
        queue(weft.client.cancel, "victim")
        urgent = queue(weft.client.create, intent("1.6 Tbps between A and B for 2h, priority 5, preempting"))
    assert urgent.result().admitted
    assert weft.client.get("victim").state is State.CANCELLED


def test_an_amendment_keeps_a_renewal_that_overtook_it_and_not_an_amendment(weft):
    weft.book(f"100 Gbps between {LOWER}", lease_us=MINUTE_US)
    etag = weft.client.get("job").etag
    weft.clock.advance("30s")
    with on_one_snapshot(weft) as queue:
        queue(weft.client.leases.renew, "job")
        first, second = (queue(weft.client.amend, "job", bandwidth_bps=k * GBPS, etag=etag) for k in (1, 2))
    assert first.result().admitted and second.exception().reason == "STALE_ETAG"
    assert weft.call(lambda controller: controller.cache.intents[1].details["renewed_us"]) == weft.clock()


def test_an_elastic_plan_grows_into_room_that_came_free_before_its_commit(weft):
    weft.book(f"1.2 Tbps between {LOWER}", "rival")
    with on_one_snapshot(weft) as queue:
        queue(weft.client.cancel, "rival")
        short = queue(weft.client.create, intent(f"1.6 Tbps between {UPPER}, at least 1Gbps"))
    assert short.result().booking.held_bps == (400 * GBPS,)
    rest(weft)
    assert weft.client.get("job").held_bps == (1600 * GBPS,)


def test_tenants_that_race_for_everything_never_oversell(start_weft):
    fabric = generate.leaf_spine(4, 2, 4)
    weft, hosts = start_weft(fabric), [fabric.names[host] for host in fabric.hosts]
    calendars = []
    cache = weft.controller.cache
    weft.controller.writer.committed.listen(
        lambda c: c.grants and calendars.append(list(cache.grants.values()))
    )

    def book(tenant):
        luck, held = random.Random(tenant), []
        for k in range(12):
            members = ",".join(luck.sample(hosts, luck.choice((2, 3, 4))))
            kind = luck.choice(("ring {} Gbps on {}", "{} Gbps among {}", "all-reduce {} Gbps on {}"))
            text = kind.format(luck.choice((100, 200, 300)), members) + " for 1h"
            text += luck.choice(("", ", at least 10Gbps", f", priority {k % 3}, preempting"))
            if weft.client.create(intent(text, f"job{k}"), tenant=tenant).admitted:
                held.append(f"job{k}")
            if len(held) > 1:
                weft.client.cancel(held.pop(0), tenant=tenant)

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(book, "abcdef"))
    needs = {}
    for grants in list(calendars):
        needs = {grant: needs.get(grant) or audit.needs(fabric, grant) for grant in grants}
        audit.assert_never_oversold(fabric, list(needs.items()), weft.clock())
    assert len(calendars) > 10
