"""Retention, on SQLite and PostgreSQL."""

import asyncio
from dataclasses import replace
from itertools import islice

import pytest
import sqlalchemy as sa

from controller.api.configuration import configure
from controller.model.records import Changes, Deletion
from controller.service.state import journal
from controller.service.state.retention import CATCH_UP, Retention
from controller.store import FencedError, Store, pruning, tables
from intents import InputError
from intents.client.errors import FailedPrecondition, NotFound
from intents.home import Home
from intents.proto.weft.v1.intent_service_pb2 import WatchIntentsRequest
from tests.support.cli import run
from tests.support.controller import START_US, intent

DAY_US = 86_400 * 10**6
TABLES = (tables.intents, tables.grants, tables.events, tables.answers, tables.audit)


def later(name):
    return intent("1 Gbps between gpu01 and gpu09 for 1h", name, start_us=START_US + 900 * DAY_US)


def come_and_go(weft, *names):
    for name in names:
        assert weft.client.create(later(name), request_id=f"make {name}").admitted
        weft.client.cancel(name)


def retention(weft, retention_us=DAY_US, real_s=lambda: 0):
    settings = replace(weft.controller.settings, retention_us=retention_us)
    return Retention(weft.controller.writer, settings, real_s)


def prune(weft, part=None):
    part = part or retention(weft)
    weft.call(lambda _: part.prune())


def rows(weft):
    with weft.controller.store.reading() as connection:
        return [connection.scalar(sa.select(sa.func.count()).select_from(table)) for table in TABLES]


def test_only_what_ended_long_enough_ago_goes_and_only_if_asked(start_weft, database):
    weft = start_weft(database=database)
    come_and_go(weft, "old")
    weft.client.create(intent("1G between gpu02 and gpu10 for 1h", "recent", start_us=START_US + 9 * DAY_US))
    weft.client.create(later("live"))
    weft.clock.advance("2d")
    weft.client.cancel("recent", request_id="end")
    weft.call(lambda _: retention(weft, None).run())
    assert rows(weft) == [3, 3, 5, 2, 5]
    prune(weft)
    assert rows(weft) == [2, 2, 3, 1, 1]
    assert [each.name for each in weft.client.bookings()] == ["recent", "live"]
    with pytest.raises(NotFound):
        weft.client.get("old")


def test_numbering_goes_on_after_everything_is_deleted(start_weft, database):
    weft = start_weft(database=database)
    come_and_go(weft, "a", "b")
    token = weft.client.page().resume_token
    weft.clock.advance("2d")
    prune(weft)
    assert rows(weft) == [0] * 5
    weft.restart()
    weft.client.create(later("c"))
    assert weft.controller.store.find_intent(name="c").number == 3
    assert next(weft.client.watch(resume_token=token)).sequence == 5
    assert [entry.sequence for entry in weft.client.access.audit()] == [5]


def test_a_watch_from_before_what_is_kept_is_told_to_list_again(weft):
    token = weft.client.page().resume_token
    come_and_go(weft, "a")
    weft.clock.advance("2d")
    prune(weft)
    for _ in range(2):
        with pytest.raises(FailedPrecondition, match="list again") as error:
            next(weft.client.watch(resume_token=token))
        assert error.value.reason == "RESUME_TOKEN_EXPIRED"
        weft.restart()
    ran = run("intent", "watch", "--resume", token, home=weft.home)
    assert ran.status == 1 and "list again" in ran.err


def test_a_slow_watcher_fails_rather_than_skip(start_weft, monkeypatch):
    monkeypatch.setattr(journal, "RECENT_EVENTS", 1)
    weft = start_weft()
    come_and_go(weft, "a")
    weft.client.create(later("live"))
    weft.clock.advance("2d")
    prune(weft)
    with pytest.raises(FailedPrecondition, match="list again"):
        weft.call(lambda controller: asyncio.wait_for(anext(controller.journal.follow(0)), 30))


def test_an_open_watch_gets_a_token_that_outlives_others_events(weft):
    responses = weft.client._stub.WatchIntents(WatchIntentsRequest(name="mine"), timeout=30)
    next(responses)
    come_and_go(weft, "a")
    weft.clock.advance("2d")
    prune(weft)
    renewed = next(responses)
    assert not renewed.HasField("event")
    weft.client.create(later("mine"))
    assert [e.kind for e in islice(weft.client.watch(resume_token=renewed.resume_token), 1)] == ["CREATED"]


@pytest.mark.parametrize("count", [2, 20])
def test_no_commit_deletes_more_than_a_slice(weft, monkeypatch, count):
    monkeypatch.setattr(pruning, "SLICE_ROWS", 3)
    come_and_go(weft, *map(str, range(count)))
    weft.clock.advance("2d")
    slices = []
    weft.controller.writer.committed.listen(lambda changes: slices.extend(changes.deletions))
    prune(weft)
    assert rows(weft) == [0] * 5 and len(slices) <= 3 * count
    assert max(len(keys) for s in slices for keys in (s.intents, s.events, s.audit, s.answers)) == 3


def test_a_clock_that_steps_forward_ages_nothing_at_once_even_over_a_restart(weft):
    real_s = [0]
    come_and_go(weft, "a")
    part = retention(weft, real_s=lambda: real_s[0])
    weft.clock.advance("400d")
    prune(weft, part)
    weft.restart()
    prune(weft, part := retention(weft, real_s=lambda: real_s[0]))
    assert rows(weft) == [1, 1, 2, 1, 2]
    real_s[0] = 86_400 / CATCH_UP + 1
    prune(weft, part)
    assert rows(weft) == [0] * 5


def test_a_deposed_leader_deletes_nothing(start_weft, database):
    weft = start_weft(database=database)
    come_and_go(weft, "a")
    deposed = Store(database)
    deposed.epoch = weft.controller.store.epoch - 1
    with pytest.raises(FencedError):
        deposed.commit(Changes(deletions=[Deletion(intents=[1], events=[1, 2])]))
    deposed.close()
    assert rows(weft) == [1, 1, 2, 1, 2]


def test_the_configuration_sets_retention_and_the_planning_budget(tmp_path):
    def settings(text):
        (file := tmp_path / "weft.yaml").write_text(text)
        return configure(Home.locate(tmp_path), str(file)).settings()

    assert settings("").retention_us is settings("retention: off").retention_us is None
    given = settings("{retention: 90d, planning_budget: 5s, planning_memory: 256, planners: 2}")
    assert (given.retention_us, given.planning_budget_s) == (90 * DAY_US, 5)
    assert (given.planning_memory_bytes, given.planners) == (256 << 20, 2)
    for bad in ("retention: 1m", "planning_budget: 10ms", "planning_memory: 127", "planners: 0"):
        with pytest.raises(InputError, match=bad.partition(":")[0]):
            settings(bad)
