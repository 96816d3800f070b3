"""A standby follows a real leader, and is then compared with a controller that starts cold."""

import asyncio
import random
from contextlib import ExitStack, closing
from dataclasses import replace

import numpy as np
import pytest
import sqlalchemy as sa

from controller.api.server import new_nursery
from controller.model.rules import Table
from controller.service.controller import Controller
from controller.service.leadership.standby import Standby
from controller.service.mirror import StoreMirror
from controller.service.planners import workers
from controller.service.settings import Settings
from controller.store import Store, commit_log
from controller.store.backup import back_up, restore
from controller.topology import generate
from intents import State
from intents.access import Quota
from intents.client.errors import NotFound
from intents.telemetry import EcnSetting
from tests.compatibility.history import HISTORIES
from tests.support import pinning
from tests.support.chaos import FABRICS, Chaos
from tests.support.controller import LEAF_SPINE, intent
from tests.support.healing import apply, rest
from tests.support.mirrors import calendar_in, state_of

HOUR_US = 3600 * 10**6


@pytest.fixture(scope="module")
def nursery():
    with closing(new_nursery()) as nursery:
        yield nursery


class Pair:
    """A leader, and a standby that moves only when it is told to."""

    def __init__(self, weft, database, nursery, run, settings):
        self.weft, self.store, self.run = weft, Store(database), run
        self.settings = Settings(clock=weft.clock, **settings)
        self.standby = Standby(self.store, self._load)
        self.loads, self.statements, self._nursery = 0, set(), nursery
        with self.store.reading() as connection:
            sa.event.listen(connection.engine, "before_cursor_execute", self._note)
        self.follow()

    def _note(self, connection, cursor, statement, *_):
        self.statements.add(statement.split()[0].upper())

    def _load(self):
        self.loads += 1
        return self.cold()

    def cold(self):
        return StoreMirror(self.store, None, self.settings, self._nursery)

    def follow(self):
        self.run(self.standby.catch_up())
        if not self.standby.mirror:
            self.run(self.standby.catch_up())

    def compare(self):
        """The leader is stopped meanwhile, so each comparison is also a change of leader."""
        rest(self.weft)
        self.weft.__exit__()
        self.follow()
        assert state_of(self.standby.mirror) == state_of(self.cold())
        self.weft.__enter__()

    def take_over(self, later_us=0):
        """Returns the state that it ends in, which is that of a cold start."""
        self.weft.__exit__()
        self.weft.clock.advance(later_us)
        assert self.statements <= {"SELECT", "BEGIN", "PRAGMA"}
        for switch, driver in self.standby.mirror.switches.twin.drivers.items():
            assert not (driver.rules or driver.listener)
            assert not self.standby.mirror.switches.reconciler.status(switch).pending
        self.store.take_over()
        return self.run(self._take_over())

    async def _take_over(self):
        warm, cold = await self.standby.hand_over(), self.cold()
        with closing(warm):
            for mirror in (warm, cold):
                Controller(mirror)
                mirror.installer.start()
                await mirror.installer.close()
            state = state_of(warm)
            assert state == state_of(cold)
            async with warm.workers.working_on(calendar_in, False, 60) as planner:
                assert await planner.answers_within(60)
                assert planner.outcome().result == state["calendar"]
        return state


@pytest.fixture
def start_pair(start_weft, nursery, tmp_path, monkeypatch):
    # SQLite has no standbys, but can keep the log that they need.
    monkeypatch.setattr(Store, "logs_commits", True)
    with asyncio.Runner() as runner, ExitStack() as stack:

        def start(topology=LEAF_SPINE, database=None, **settings):
            database = database or str(tmp_path / "weft.db")
            weft = start_weft(topology, database=database, **settings)
            pair = Pair(weft, database, nursery, runner.run, settings)
            stack.callback(pair.store.close)
            stack.callback(lambda: runner.run(pair.standby.close()))
            return pair

        yield start


class History(Chaos):
    odds = Chaos.odds | {"restart": 0, "kill_planners": 0, "follow": 40, "compare": 3, "prune": 3}
    odds |= {"tune": 4, "set_quota": 3, "reuse_name": 4, "unusual": 6}

    def __init__(self, pair, seed):
        super().__init__(pair.weft, seed)
        self.follow, self.compare = pair.follow, pair.compare

    def live_through(self, steps):
        for action in self.luck.choices(list(self.odds), list(self.odds.values()), k=steps):
            try:
                getattr(self, action)()
            except NotFound:
                # Retention has deleted it.
                assert action in ("amend", "cancel", "reuse_name")

    def tune(self):
        curve = EcnSetting(
            port=self.luck.randint(0, 1), kmin_packets=self.luck.randint(1, 9), kmax_packets=50
        )
        self.weft.client.telemetry.update_settings(ecn=[curve][: self.luck.randint(0, 1)], reset_ecn=True)

    def set_quota(self):
        self.weft.client.access.set_quota(Quota(tenant="lab", max_priority=self.luck.randint(1, 9)))

    def reuse_name(self):
        if self.names:
            self.weft.client.cancel(name := self.luck.choice(self.names))
            self.weft.client.create(replace(self._new_intent(), name=name))

    def unusual(self):
        kinds = (
            {"hold_us": 30 * 10**6},
            {"lease_us": 30 * 10**6},
            {"isolate": True},
            {
                "every_us": 60 * 10**6,
                "duration_us": 20 * 10**6,
                "repeat_until_us": self.weft.clock() + HOUR_US,
            },
        )
        self._note(self.weft.client.create(replace(self._new_intent(), **self.luck.choice(kinds))))

    def prune(self):
        self.weft.call(lambda controller: controller.retention.prune())


def _random_history(start_pair, shape, seed, steps, database=None):
    pair = start_pair(FABRICS[shape](), database, retention_us=1)
    history = History(pair, seed)
    a, b = (pair.weft.fabric.names[host] for host in pair.weft.fabric.hosts[:2])
    pair.weft.book(f"1 Gbps between {a} and {b} for 9h")
    history.live_through(steps)
    history.submit()
    assert pair.take_over(later_us=61 * 10**6)["intents"]
    assert pair.loads == 1


def test_after_a_random_history_a_takeover_ends_where_a_cold_start_does(start_pair, database):
    _random_history(start_pair, "leaf-spine", 0, 70, database)


@pytest.mark.long
@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize(
    "shape", ["leaf-spine", "five-stage", "torus", "leaf-spine-by-destination", "lossless-torus"]
)
def test_the_same_holds_on_other_fabrics(start_pair, shape, seed):
    _random_history(start_pair, shape, seed, 250)


@pytest.mark.parametrize(("name", "field"), [("-circuits", "circuits"), ("-weights", "weights")])
def test_circuits_and_weights_are_routed_before_the_takeover(start_pair, name, field):
    history = HISTORIES[name]
    pair = start_pair(history.topology, **history.settings)
    history.live_through(pair.weft)
    pair.follow()
    assert getattr(pair.standby.mirror.switches.best_effort, field)
    assert getattr(pair.take_over()["best effort"], field)


def test_learned_pins_are_followed(start_pair):
    pair = start_pair(generate.leaf_spine(4, 4, 8), **pinning.QUICK)
    weft, luck = pair.weft, random.Random(3)
    members = ",".join(weft.fabric.names[host] for host in weft.fabric.hosts[::2])
    weft.book(f"max among {members} for 1h")
    own = pinning.nics(weft.fabric, members)
    for order in (luck.sample(own, len(own)) for _ in range(2)):
        pair.follow()
        pinning.run(weft, pinning.flows_of(zip(order, np.roll(order, 1), strict=True)), 2)
    rules = weft.rules()
    assert any(key[0] is Table.PIN for held in rules.values() for key in held)
    assert pair.take_over()["rules"] == rules


def test_an_intent_that_is_pruned_before_its_end_was_seen_frees_its_room(start_pair):
    pair = start_pair(retention_us=1)
    pair.weft.book()
    pair.follow()
    pair.weft.client.cancel("job")
    pair.weft.clock.advance("1s")
    pair.weft.call(lambda controller: controller.retention.prune())
    assert pair.store.find_intent(name="job") is None
    state = pair.take_over()
    assert (state["intents"], state["last_number"], pair.loads) == ({}, 1, 1)


def test_a_recabling_is_loaded_and_then_followed(start_pair):
    pair = start_pair()
    pair.weft.book()
    assert apply(pair.weft, LEAF_SPINE.read_text().replace("spine[1-4]", "spine[1-5]"))[0] == 0
    pair.follow()
    pair.weft.book("1 Gbps between gpu01 and gpu02 for 1h", "after")
    state = pair.take_over()
    assert (len(state["rules"]), len(state["intents"]), pair.loads) == (
        len(pair.weft.fabric.switches) + 1,
        2,
        2,
    )


def test_a_restored_backup_is_noticed_however_many_commits_follow(start_pair, database, tmp_path):
    pair = start_pair(database=database)
    weft = pair.weft
    weft.book(name="kept")
    back_up(database, tmp_path / "backup.db")
    weft.book("1 Gbps between gpu01 and gpu02 for 1h", "lost")
    pair.follow()
    weft.__exit__()
    restore(tmp_path / "backup.db", database, replace=True)
    weft.__enter__()
    for name in ("first", "second"):
        weft.book("2 Gbps between gpu03 and gpu04 for 1h", name, start_us=weft.clock() + len(name) * HOUR_US)
    weft.client.amend("kept", duration_us=HOUR_US)
    pair.follow()
    assert [each.intent.name for each in pair.take_over()["intents"].values()] == ["kept", "first", "second"]


def test_the_log_is_followed_round_its_ring_and_a_standby_that_it_laps_loads_again(start_pair, monkeypatch):
    monkeypatch.setattr(commit_log, "SLOTS", 8)
    # So that its planners are loaded in several parts, too.
    monkeypatch.setattr(workers, "_LOADED_AT_ONCE", 5)
    pair = start_pair()
    for round_, commits in enumerate((5, 5, 5, 9), 1):
        for k in range(commits):
            later = intent("1 Gbps between A and B for 1 min", f"job{round_}-{k}")
            start_us = pair.weft.clock() + (10 * round_ + k) * HOUR_US
            assert pair.weft.client.create(replace(later, start_us=start_us)).admitted
        pair.follow()
        assert pair.loads == 1 + (commits > 8)
    assert pair.take_over()["states"] == {State.SCHEDULED: 24}
