"""Memory follows the database, whatever becomes of a commit."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import pytest

from controller.store import StoreError
from intents import State
from intents.client.errors import NotFound, Unavailable
from tests.support.controller import START_US, eventually, intent

LATER_US = START_US + 10**10


def fail_next_commit(weft, monkeypatch, after_storing):
    store = weft.controller.store
    commit = store.commit

    def failing(*arguments):
        monkeypatch.setattr(store, "commit", commit)
        if after_storing:
            commit(*arguments)
        raise StoreError("the connection was lost")

    monkeypatch.setattr(store, "commit", failing)


def test_a_commit_that_failed_holds_no_bandwidth(start_weft, database, monkeypatch):
    weft = start_weft(database=database)
    fail_next_commit(weft, monkeypatch, after_storing=False)
    with pytest.raises(Unavailable, match="connection was lost"):
        weft.client.create(intent(name="lost"))
    weft.book()
    with pytest.raises(NotFound):
        weft.client.get("lost")


def test_a_commit_whose_reply_was_lost_is_found_and_carried_out(start_weft, database, monkeypatch):
    weft = start_weft(database=database)
    fail_next_commit(weft, monkeypatch, after_storing=True)
    with pytest.raises(Unavailable):
        weft.client.create(intent(), request_id="r")
    booking = weft.client.wait("job")
    assert weft.client.create(intent(), request_id="r").booking.id == booking.id
    assert weft.client.create(intent(name="other")).blockers == ("job",)


def test_jobs_end_on_time_while_commits_fail(weft, monkeypatch):
    def failing(*_):
        raise StoreError("the disk is full")

    before = weft.rules()
    weft.book()
    with monkeypatch.context() as patch:
        patch.setattr(weft.controller.store, "commit", failing)
        weft.clock.advance("2h")
        eventually(lambda: weft.rules() == before)
    weft.client.wait("job", [State.EXPIRED])


def test_reads_go_on_during_a_commit_and_what_queued_shares_the_next(weft, monkeypatch):
    weft.book(start_us=LATER_US)
    committing, go_on, commits = threading.Event(), threading.Event(), []

    def slow(*_):
        committing.set()
        go_on.wait(30)

    monkeypatch.setattr("controller.service.enforcement.isolation.note_members", slow)
    weft.controller.writer.committed.listen(lambda changes: commits.append(len(changes.intents)))

    def ask(k):
        asked = intent("1 Gbps between gpu01 and gpu02 for 1s", f"job{k}", start_us=LATER_US + k * 10**6)
        return weft.client.create(asked).admitted

    with ThreadPoolExecutor(6) as pool:
        answers = [pool.submit(ask, 0)]
        assert committing.wait(30)
        answers += [pool.submit(ask, k) for k in range(1, 6)]
        eventually(lambda: len(weft.controller.writer._jobs) == 5)
        assert [booking.name for booking in weft.client.bookings()] == [weft.client.get("job").name]
        go_on.set()
        assert all(answer.result() for answer in answers)
    assert commits == [1, 5]


def test_a_new_fabric_is_served_without_failing_a_call_or_rewriting_a_rule(weft):
    weft.book("400 Gbps between A and B for 2h")
    rules, events = weft.rules(), weft.client.watch(timeout_s=30)
    fabric = replace(weft.fabric, groups={**weft.fabric.groups, "C": "gpu01", "D": "gpu02"})
    weft.call(lambda controller: controller.dry_run(lambda tx: tx.set_fabric(fabric)))
    assert weft.controller.fabric is weft.fabric
    weft.call(lambda controller: controller.transact(lambda tx: tx.set_fabric(fabric)))
    weft.book("1 Gbps between C and D for 1h", "new", start_us=LATER_US)
    assert next(events).name == "new"
    assert (weft.rules(), weft.client.fabric.status().rules_written) == (rules, 0)


@pytest.mark.lab
def test_a_plan_that_outlasts_its_term_is_not_committed_behind_the_next_one(
    start_weft, postgres, monkeypatch
):
    url = postgres.new_database()
    weft = start_weft(database=url)
    old, planning, go_on, threads = weft.controller, threading.Event(), threading.Event(), []

    def slow(*_):
        threads.append(threading.current_thread())
        planning.set()
        go_on.wait(60)

    def leads_anew():
        with suppress(Unavailable):
            return weft.controller is not old and weft.client.fabric.status()

    monkeypatch.setattr("controller.service.enforcement.isolation.note_members", slow)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(weft.client.create, intent(), request_id="r")
        try:
            assert planning.wait(30)
            # As if a standby had led for a while, and then stopped.
            postgres.execute("UPDATE lease SET epoch = epoch + 1, holder = ''", url)
            eventually(leads_anew, "the next term")
        finally:
            go_on.set()
        assert isinstance(asked.exception(30), Unavailable)
    threads[0].join(30)
    assert list(weft.client.bookings()) == []
    assert weft.client.create(intent(), request_id="r").admitted
    weft.client.wait("job")
