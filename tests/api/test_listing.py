"""Pages, and watches that resume."""

from itertools import islice

import pytest

from controller.service.state import journal
from intents import InputError, State
from intents.client.errors import FailedPrecondition
from tests.support.controller import START_US, intent

HOUR_US = 3600 * 10**6


def hourly(count, first=1):
    text = "1 Gbps between gpu01 and gpu09 for 1h"
    return [intent(text, f"job{k}", start_us=START_US + k * HOUR_US) for k in range(first, first + count)]


def test_pages_give_each_booking_once_while_others_come_and_go(weft):
    weft.client.create_batch(hourly(5))
    first = weft.client.page(page_size=3)
    weft.client.cancel("job1")
    weft.client.create_batch(hourly(1, 6))
    second = weft.client.page(page_size=3, page_token=first.next_page_token)
    assert [each.name for each in first.bookings + second.bookings] == [f"job{k}" for k in range(1, 7)]
    assert second.next_page_token == ""
    since = islice(weft.client.watch(resume_token=second.resume_token), 2)
    assert [(e.name, e.state) for e in since] == [("job1", State.CANCELLED), ("job6", State.SCHEDULED)]


def test_listings_filter_by_state_and_tenant(weft):
    weft.client.create_batch(hourly(2))
    weft.client.create_batch(hourly(1, 3), tenant="other")
    weft.client.cancel("job1")
    assert [each.name for each in weft.client.bookings(states=[State.SCHEDULED])] == ["job2", "job3"]
    assert [each.name for each in weft.client.bookings(tenant="other")] == ["job3"]


def test_a_token_serves_only_the_call_that_gave_it(weft, start_weft):
    weft.client.create_batch(hourly(3))
    page = weft.client.page(page_size=1)
    for wrong in (
        {"page_token": "née garbage"},
        {"page_token": page.resume_token},
        {"page_token": page.next_page_token, "states": [State.ACTIVE]},
        {"page_size": -1},
    ):
        with pytest.raises(InputError, match="page_"):
            weft.client.page(**wrong)
    with pytest.raises(FailedPrecondition, match="list again"):
        next(start_weft().client.watch(resume_token=page.resume_token))


def test_a_watch_tells_one_intents_whole_life(weft):
    events = weft.client.watch("job")
    weft.client.create_batch(hourly(1, 5))
    weft.book()
    weft.client.amend("job", bandwidth_bps=10**9)
    weft.client.wait("job")
    weft.clock.advance("2h")
    assert [(event.kind, event.state) for event in islice(events, 5)] == [
        ("CREATED", State.INSTALLING),
        ("STATE_CHANGED", State.ACTIVE),
        ("AMENDED", State.INSTALLING),
        ("STATE_CHANGED", State.ACTIVE),
        ("STATE_CHANGED", State.EXPIRED),
    ]


def test_a_watch_rides_out_a_restart_with_no_gap_and_no_repeat(weft):
    with weft.embedded.client() as watcher:
        events = watcher.watch(timeout_s=60)
        weft.client.create_batch(hourly(2))
        seen = [next(events)]
        weft.restart()
        weft.client.create_batch(hourly(2, 3))
        seen += islice(events, 3)
    assert [(event.sequence, event.name) for event in seen] == [(k, f"job{k}") for k in range(1, 5)]


def test_a_watcher_that_reads_nothing_stalls_nobody_and_misses_nothing(start_weft, monkeypatch):
    monkeypatch.setattr(journal, "RECENT_EVENTS", 16)
    weft = start_weft()
    with weft.embedded.client() as slow:
        events = slow.watch(timeout_s=120)
        weft.client.create_batch(hourly(1))
        next(events)
        # 20 MB, far more than the connection buffers.
        count, text = 400, "x" * 50_000
        weft.call(lambda c: c.transact(lambda tx: [tx.emit("NOTE", message=text) for _ in range(count)]))
        prompt = weft.client.watch("job")
        weft.book("1 Gbps between gpu02 and gpu10 for 1h")
        assert next(prompt).kind == "CREATED"
        assert [event.sequence for event in islice(events, count + 2)] == list(range(2, count + 4))
