"""Capacity that comes free goes to those who lack some, whatever had taken it."""

import cProfile
import pstats

import pytest

from controller.service.admission import regrowth
from controller.topology import generate
from intents import State
from tests.support.cli import run
from tests.support.controller import intent
from tests.support.healing import GBPS, cut, mend, rest

ELASTIC = "1.6 Tbps between A and B for 2h, at least 100Gbps"


def held_gbps(weft):
    rest(weft)
    return weft.client.get("job").held_bps[0] / GBPS


@pytest.mark.parametrize("ending", ["undrain", "its window ends"])
def test_an_intent_that_was_booked_during_a_drain_grows_after_it(weft, ending):
    assert weft.client.healing.drain("spine1", end_us=weft.clock() + 600 * 10**6).accepted
    weft.book(ELASTIC)
    assert held_gbps(weft) == 1200
    if ending == "undrain":
        weft.client.healing.undrain("spine1")
    else:
        weft.clock.advance("11m")
    assert held_gbps(weft) == 1600


def test_an_intent_that_was_booked_while_a_link_was_down_grows_once_it_is_mended(weft):
    cut(weft, "leaf1 spine1")
    weft.book(ELASTIC)
    assert held_gbps(weft) == 1200
    mend(weft, "leaf1 spine1")
    assert held_gbps(weft) == 1600


def put_under_notice(weft):
    weft.book("1.2 Tbps between gpu[01-04] and gpu[09-12] for 2h, notice 10m, priority 1", "victim")
    end_us = weft.client.get("victim").end_us
    urgent = intent("1.2 Tbps between gpu[01-04] and gpu[09-12] for 3h, priority 5, preempting", "urgent")
    assert weft.client.create(urgent).admitted and weft.client.get("victim").end_us < end_us
    return end_us


def test_a_victim_is_reprieved_before_an_intent_of_higher_priority_grows(weft):
    end_us = put_under_notice(weft)
    later = "1.6 Tbps between gpu[05-08] and gpu[13-16] for 1h, at least 100Gbps, priority 2"
    assert weft.client.create(intent(later, start_us=weft.clock() + 1800 * 10**6)).admitted
    weft.client.cancel("urgent")
    assert (held_gbps(weft), weft.client.get("victim").end_us) == (400, end_us)


@pytest.mark.parametrize("limit", [("--duration", "1h"), ("--priority", "0")])
def test_a_quota_on_terms_that_was_set_meanwhile_does_not_stop_a_reprieve(weft, limit):
    end_us = put_under_notice(weft)
    assert run("quota", "set", "default", *limit, home=weft.home).status == 0
    weft.client.cancel("urgent")
    rest(weft)
    assert weft.client.get("victim").end_us == end_us


def elastic_hours(start_weft, count):
    """Consecutive intents that lack 300 Gbps. Also gives the start of the first."""
    weft, hour_us = start_weft(generate.leaf_spine(4, 2, 8)), 3600 * 10**6
    start_us = weft.clock() + hour_us
    weft.book(f"300 Gbps from gpu01 to gpu10 for {count}h", "in-the-way", start_us=start_us)
    elastic = "400 Gbps from gpu01 to gpu09 for 1h, at least 1Gbps"
    weft.client.create_batch(
        [intent(elastic, f"e{k}", start_us=start_us + k * hour_us) for k in range(count)]
    )
    return weft, start_us


@pytest.mark.long
def test_the_work_after_a_cancel_grows_in_proportion(start_weft):
    def calls(count):
        weft, start_us = elastic_hours(start_weft, count)
        beside = weft.book(f"100 Gbps from gpu02 to gpu11 for {count}h", "unrelated", start_us=start_us)
        weft.client.cancel(beside.name)
        rest(weft)
        assert weft.controller.regrowth.tries == 0

        def work(tx):
            numbers = list(range(2, count + 2))
            with cProfile.Profile() as in_vain:
                assert not regrowth._promising(numbers, tx)
            tx.end(1, State.CANCELLED, "CANCELLED")
            with cProfile.Profile() as growing:
                for number in regrowth._promising(numbers, tx):
                    regrowth._take(regrowth._grow, weft.controller.admission, number, tx)
            assert {tx.grant(number).held_bps for number in numbers} == {(400 * GBPS,)}
            return [pstats.Stats(each).total_calls for each in (in_vain, growing)]

        return weft.call(lambda controller: controller.dry_run(work))

    ratios = [more / fewer for fewer, more in zip(calls(200), calls(2000), strict=True)]
    print(f"ratios: {ratios[0]:.2f} after an unrelated cancel, {ratios[1]:.2f} to grow")
    assert max(ratios) < 11


@pytest.mark.parametrize("count", [5, 50])
def test_room_that_an_intent_could_not_use_does_not_replan_it(start_weft, count):
    weft, start_us = elastic_hours(start_weft, count)
    for text, from_us in (
        (f"100 Gbps from gpu17 to gpu25 for {count}h", start_us),
        (f"100 Gbps from gpu02 to gpu11 for {count}h", start_us),
        ("100 Gbps from gpu01 to gpu09 for 1h", None),
    ):
        weft.client.cancel(weft.book(text, "unrelated", start_us=from_us).name)
        rest(weft)
    assert weft.controller.regrowth.tries == 0
    weft.client.cancel("in-the-way")
    rest(weft)
    assert weft.controller.regrowth.tries == count
    assert {each.held_bps for each in weft.client.bookings() if each.name[0] == "e"} == {(400 * GBPS,)}
