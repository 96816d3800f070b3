import random
from dataclasses import replace
from functools import partial

import pytest

from controller.model.rules import Table
from controller.service.planners.pool import Turn
from intents import Collective, Hose, Intent, Match, Pattern, PortRange, State
from intents.access import Quota
from tests.support.access import client_as
from tests.support.cli import run
from tests.support.controller import START_US, eventually, intent
from tests.support.planners import fill_and_refuse

G, HOUR_US = 10**9, 3600 * 10**6


def job(index, gbps, hours=2, **fields):
    return intent(
        f"{gbps} Gbps between gpu{index:02} and gpu{index + 8:02} for {hours}h", f"job{index}", **fields
    )


def limit(weft, tenant="default", **limits):
    weft.client.access.set_quota(Quota(tenant=tenant, **limits))


def test_the_rate_adds_up_over_a_tenant_and_both_offers_are_good(weft):
    limit(weft, "vision", max_bandwidth_bps=500 * G)
    weft.restart()
    with client_as(weft, "tenant", "vision") as vision:
        assert vision.create(job(1, 400)).admitted
        # The fabric is taken from someone else's side just when the quota frees.
        weft.book(job(2, 400, 1, start_us=START_US + 2 * HOUR_US))
        refused = vision.create(job(2, 300))
        assert (refused.reason, refused.max_bandwidth_bps) == ("RATE_QUOTA", 100 * G)
        assert refused.earliest_start_us == START_US + 3 * HOUR_US
        assert weft.client.create(job(2, 300), tenant="vision").reason == "RATE_QUOTA"
        assert vision.create(job(2, 300, start_us=refused.earliest_start_us), validate_only=True).admitted
        assert vision.create(job(2, 100)).admitted
        assert vision.create(job(3, 501)).earliest_start_us is None
        vision.cancel("job1")
        assert vision.create(job(3, 400)).admitted


def test_the_fabrics_offer_of_a_later_start_respects_the_quota(weft):
    limit(weft, max_bandwidth_bps=400 * G)
    weft.client.create(job(1, 400), tenant="other")
    weft.book(job(2, 400, start_us=START_US + 2 * HOUR_US))
    refused = weft.client.create(job(1, 400))
    assert refused.reason != "RATE_QUOTA" and refused.earliest_start_us == START_US + 4 * HOUR_US


def test_a_collective_counts_what_all_of_its_nics_send(weft):
    limit(weft, max_bandwidth_bps=800 * G)
    ring = Intent(demands=(Collective(Pattern.RING, "gpu[01-16]", 100 * G),), duration_us=HOUR_US)
    refused = weft.client.create(ring)
    assert "counts as 1.6 Tbps" in refused.message and refused.max_bandwidth_bps == 50 * G


def test_a_batch_and_an_amendment_cannot_get_round_it(weft):
    limit(weft, max_bandwidth_bps=500 * G, max_duration_us=3 * HOUR_US)
    client = weft.client
    assert [each.reason for each in client.create_batch([job(1, 300), job(2, 300)])] == [
        "BATCH_REFUSED",
        "RATE_QUOTA",
    ]
    client.create_batch([job(1, 200), job(2, 200), job(3, 400, start_us=START_US + 2 * HOUR_US)])
    assert client.amend("job1", bandwidth_bps=301 * G).reason == "RATE_QUOTA"
    assert client.amend("job1", duration_us=3 * HOUR_US).reason == "RATE_QUOTA"
    assert client.amend("job3", duration_us=4 * HOUR_US).reason == "DURATION_QUOTA"
    assert client.amend("job3", until_cancelled=True).reason == "DURATION_QUOTA"
    assert client.amend("job1", bandwidth_bps=300 * G).admitted


def test_a_lowered_quota_keeps_bookings_and_lets_them_shrink_but_not_grow(weft):
    weft.book(job(1, 300, priority=9))
    limit(weft, max_bandwidth_bps=100 * G, max_priority=1)
    assert weft.client.amend("job1", bandwidth_bps=200 * G).admitted
    assert weft.client.amend("job1", bandwidth_bps=201 * G).reason == "PRIORITY_QUOTA"
    assert weft.client.amend("job1", members=["gpu02", "gpu10"]).reason == "PRIORITY_QUOTA"


def test_preemption_obeys_it_and_counts_what_it_frees(weft):
    limit(weft, max_bandwidth_bps=400 * G, max_priority=5)
    weft.book(job(1, 400))
    weft.client.create(job(2, 400), tenant="other")
    urgent = replace(job(1, 400, priority=5, preempt=True), name="urgent")
    assert weft.client.create(replace(urgent, priority=6)).reason == "PRIORITY_QUOTA"
    assert weft.client.create(job(2, 400, priority=5, preempt=True)).reason == "RATE_QUOTA"
    assert weft.client.get("job2", tenant="other").state is not State.PREEMPTED
    assert weft.client.create(urgent).admitted
    assert weft.client.get("job1").state is State.PREEMPTED


def test_random_requests_are_admitted_exactly_when_they_fit(weft):
    limit(weft, max_bandwidth_bps=300 * G)
    rng, booked, refusals = random.Random(7), {}, 0
    for _ in range(80):
        index, gbps, start, hours = (
            rng.randint(1, 8),
            rng.choice([50, 100, 200]),
            rng.randint(1, 4),
            rng.randint(1, 3),
        )
        if booked.pop(index, None):
            weft.client.cancel(f"job{index}")
        span = range(start, start + hours)
        fits = all(gbps + sum(rate for rate, held in booked.values() if hour in held) <= 300 for hour in span)
        assert (
            weft.client.create(job(index, gbps, hours, start_us=START_US + start * HOUR_US)).admitted == fits
        )
        booked |= {index: (gbps, span)} if fits else {}
        refusals += not fits
    assert 10 < refusals < 70


def test_the_commands_and_the_quota_for_everyone_else(weft):
    def quota(*words):
        return run("quota", *words, home=weft.home)

    quota("set", "*", "--bandwidth", "100Gbps", "--priority", "0", "--duration", "1d")
    assert quota("set", "vision", "--bandwidth", "unlimited", "--priority", "-1", "--json").json[
        "quotas"
    ] == [
        {
            "tenant": "vision",
            "max_bandwidth_bps": None,
            "max_duration_s": 86400,
            "max_priority": -1,
            "max_intents": None,
            "max_table_entries": None,
        }
    ]
    assert weft.client.create(job(1, 200), tenant="anyone").reason == "RATE_QUOTA"
    assert weft.client.create(job(1, 200, priority=-1), tenant="vision").admitted
    assert "100 Gbps" in quota("list").out
    assert quota("remove", "vision").status == 0
    assert weft.client.create(job(2, 1), tenant="vision").reason == "RATE_QUOTA"
    for words in (
        ["--priority", "high"],
        ["--priority", "9" * 20],
        ["--bandwidth", "much"],
        ["--duration", "0s"],
        [],
    ):
        assert quota("set", "vision", *words).status == 2


def test_a_reprieve_does_not_take_a_tenant_over_its_quota(weft):
    limit(weft, max_bandwidth_bps=800 * G)
    weft.book(job(1, 400, 4, preemption_notice_us=HOUR_US))
    weft.book(job(2, 400, 4, preemption_notice_us=HOUR_US, priority=1))
    both = "800 Gbps between gpu[01-02] and gpu[09-10] for 1h, over tcp, priority 9, preempting"
    assert weft.client.create(intent(both, "urgent"), tenant="other").admitted
    weft.book(job(3, 400, start_us=START_US + HOUR_US))
    weft.client.cancel("urgent", tenant="other")
    eventually(lambda: weft.client.get("job2").end_us == START_US + 4 * HOUR_US, "the reprieve that fits")
    assert weft.client.get("job1").end_us == START_US + HOUR_US


def test_a_quota_on_intents_counts_the_live_ones_and_stops_no_amendment(weft):
    limit(weft, max_intents=2)
    weft.book(job(1, 1))
    weft.book(job(2, 1, start_us=START_US + 5 * HOUR_US))
    assert weft.client.create(job(3, 1)).reason == "INTENT_QUOTA"
    assert weft.client.amend("job1", bandwidth_bps=2 * G).admitted
    weft.client.cancel("job2")
    assert weft.client.create(job(3, 1)).admitted


def test_a_quota_on_table_entries_leaves_the_rest_of_each_table_to_others(weft):
    limit(weft, "greedy", max_table_entries=1024)

    def ranges(k):
        ports = Match(17, PortRange(1, 65534), PortRange(1000 * k + 1, 1000 * k + 2))
        return Intent(name=f"job{k}", demands=(Hose("A", "B", 1, ports),), duration_us=HOUR_US)

    decisions = weft.client.create_batch([ranges(k) for k in range(64)], tenant="greedy", allow_partial=True)
    assert {each.reason for each in decisions} == {"", "TABLE_QUOTA"}
    held = [sum(key[0] is Table.CLASSIFIER for key in rules) for rules in weft.rules().values()]
    assert 900 < max(held) <= 1024
    assert weft.book(job(1, 100, 1, start_us=START_US + HOUR_US)).name == "job1"
    later = replace(ranges(63), start_us=START_US + HOUR_US, demands=(Hose("gpu02", "gpu10", 1),))
    assert weft.client.create(later, tenant="greedy").admitted


@pytest.mark.parametrize("least", [30, pytest.param(1000, marks=pytest.mark.long)])
def test_work_under_a_quota_grows_in_proportion(weft, least):
    limit(weft, max_bandwidth_bps=G)

    def calls(count):
        work = partial(fill_and_refuse, weft.controller.admission, count)
        return weft.call(lambda c: c.planners.ask(Turn("a", budgets=10), work))

    (admitting, refusing), (admitting_more, refusing_more) = calls(least), calls(10 * least)
    print(f"ratios: {admitting_more / admitting:.2f} to admit, {refusing_more / refusing:.2f} to refuse")
    assert admitting_more < 11 * admitting and refusing_more < 10 * refusing
