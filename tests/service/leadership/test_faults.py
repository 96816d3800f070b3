"""Faults against real processes. `python -m benchmarks faults` is the long run."""

import asyncio
import os
import signal
import sqlite3
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from intents import State
from intents.client import Client
from intents.client.errors import DeadlineExceeded, Unavailable
from intents.client.fabric import Packet
from intents.client.twin import Flow
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.proto.weft.v1.intent_service_pb2_grpc import IntentServiceStub
from intents.wire.messages import to_message
from tests.support.controller import eventually, intent
from tests.support.crashes import kill_under_load
from tests.support.planners import children_of, is_alive
from tests.support.postgres import Postgres, require_postgres
from tests.support.processes import TOKEN, client_of


def small(k, name=None):
    return intent(f"1 Gbps between gpu{k:02} and gpu{k + 8:02} for 1h", name or f"job{k}")


def is_healthy(served):
    with grpc.insecure_channel(served.address) as channel:
        reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())
    return reply.status == reply.SERVING


def test_kills_under_racing_clients_lose_and_double_nothing(serve):
    counts = kill_under_load([serve().start()], kills=6, seed=1)
    assert counts["kills"] == 6
    seen = ("admitted", "refused", "cancelled", "calls in flight at a kill", "planners killed", "clock steps")
    assert min(counts[key] for key in seen) > 0


@pytest.mark.lab
def test_failovers_under_racing_clients_lose_and_double_nothing(serve, postgres):
    url = postgres.new_database()
    pair = [serve("--database", url, configuration="lease: 1s").start() for _ in range(2)]
    counts = kill_under_load(pair, kills=3, seed=2)
    assert counts["kills"] == 3
    assert counts["admitted"] > 0


@pytest.mark.lab
def test_a_standby_points_to_the_leader_and_takes_over_at_once_after_sigterm(serve, postgres):
    url = postgres.new_database()
    leader = serve("--database", url, configuration="lease: 10 min").start()
    standby = serve("--database", url, topology=None).start()
    assert (is_healthy(leader), is_healthy(standby)) == (True, False)
    assert standby.refusal().reason == "NOT_LEADER"
    assert leader.home.read_address() in str(standby.refusal())
    eventually(lambda: "this one is ready" in str(standby.refusal()))
    with client_of(standby, leader) as client:
        events = client.watch(timeout_s=60)
        booking = client.create(small(1)).booking
        leader.signal(signal.SIGTERM)
        assert leader.wait() == 0
        assert client.create(small(2)).admitted
        assert client.get("job1").id == booking.id
        created = (event.name for event in events if event.kind == "CREATED")
        assert [next(created), next(created)] == ["job1", "job2"]


@pytest.mark.lab
def test_a_frozen_leader_is_replaced_and_commits_nothing_when_it_resumes(serve, postgres):
    url = postgres.new_database()
    old, new = (serve("--database", url).start() for _ in range(2))
    addresses = [each.home.read_address() for each in (old, new)]
    with Client(addresses, token=TOKEN) as client, grpc.insecure_channel(old.address) as channel:
        client.create(small(1))
        grpc.channel_ready_future(channel).result(30)
        old.signal(signal.SIGSTOP)
        request = to_message(pb.CreateIntentRequest, intent=small(2, "stale"))
        headers = [("authorization", f"Bearer {TOKEN}")]
        waiting = IntentServiceStub(channel).CreateIntent.future(request, metadata=headers)
        assert client.create(small(3)).admitted
        old.signal(signal.SIGCONT)
        assert waiting.exception(30).code() is grpc.StatusCode.UNAVAILABLE
        eventually(lambda: "leads; this one is ready" in str(old.refusal()))
        new.signal(signal.SIGTERM)
        eventually(lambda: old.refusal() is None)
    with old.client() as client:
        assert [booking.name for booking in client.bookings()] == ["job1", "job3"]


@pytest.fixture
def small_disk():
    with tempfile.TemporaryDirectory(prefix="weft-disk-") as folder:
        mount = ["mount", "-t", "tmpfs", "-o", "size=80m,mode=755", "tmpfs", folder]
        if subprocess.run(mount, capture_output=True).returncode:
            pytest.skip("this needs root, to mount a small disk")
        try:
            yield Path(folder)
        finally:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with suppress(OSError), (disk / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))


def book_until_it_fails(client):
    """The names that were acknowledged, and the error. A database has some room in hand."""
    names = []
    for k in range(2, 5000):
        start_us = int((time.time() + 7200 * k) * 10**6)
        later = intent("1 Gbps between A and B for 1h", f"later{k}", start_us=start_us)
        try:
            assert client.create(later).admitted
        except Unavailable as error:
            return names, error
        names.append(later.name)
    raise AssertionError("the disk never filled")


@pytest.mark.lab
def test_a_full_disk_under_sqlite_fails_clearly_and_passes_by_itself(small_disk, serve):
    with serve("--database", small_disk / "weft.db").start().client() as client:
        client.wait(client.create(small(1)).name)
        fill(small_disk)
        names, error = book_until_it_fails(client)
        assert error.reason == "STORE_FAILED"
        assert "disk is full" in str(error)
        assert client.fabric.trace(Packet("gpu01", "gpu09")).intent == "job1"
        (small_disk / "filler").unlink()
        client.wait(client.create(small(2)).name)
        assert [booking.name for booking in client.bookings()] == ["job1", *names, "job2"]


@pytest.mark.lab
def test_a_full_disk_under_postgres_fails_clearly_and_passes_by_itself(small_disk, serve):
    require_postgres()
    with Postgres(small_disk / "data") as server:
        served = serve("--database", server.url("postgres")).start()
        with served.client() as client:
            client.wait(client.create(small(1)).name)
            fill(small_disk)
            names, error = book_until_it_fails(client)
        assert error.reason == "STORE_FAILED"
        assert "database postgresql://" in str(error)
        (small_disk / "filler").unlink()
        # PostgreSQL stops if it is its log that has no room.
        server.crash()
        server.start()
        with served.client(retry_s=30) as client:
            client.wait(client.create(small(2)).name)
            assert {booking.name for booking in client.bookings()} >= {"job1", *names, "job2"}


@pytest.mark.lab
def test_a_leader_that_cannot_renew_writes_to_no_switch_until_it_can(start_weft, postgres):
    weft = start_weft(database=postgres.new_database())
    weft.book()
    rules, spine = weft.rules(), weft.twin.drivers[weft.node("spine1")]

    async def tempt_to_write(controller):
        while controller.settings.may_write():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        spine.wipe()
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                await controller.switches.reconciler.audit()
                await controller.switches.reconciler.settled()

    events = weft.client.watch(resume_token=weft.client.page().resume_token, reconnect_s=0)
    weft.client.amend("job", duration_us=10**10)
    weft.client.wait("job")
    next(events)
    with ThreadPoolExecutor(1) as pool:
        tempting = pool.submit(weft.call, tempt_to_write)
        postgres.crash()
        try:
            with pytest.raises(Unavailable, match="the database postgresql://") as raised:
                weft.client.create(intent("1 Gbps between gpu01 and gpu02 for 1h", "near"))
            assert raised.value.reason == "STORE_FAILED"
            tempting.result(60)
            # It cannot know whether another leads by now, so it lets go of its watchers and switches.
            with pytest.raises(Unavailable):
                list(events)
            eventually(lambda: spine.listener is None)
            assert spine.rules == {}
            with pytest.raises(Unavailable):
                weft.client.get("job")
        finally:
            postgres.start()
    with Client(home=weft.home, retry_s=30) as client:
        assert client.get("job").state is State.ACTIVE
    assert weft.rules() == rules


@pytest.mark.lab
def test_a_database_that_hangs_does_not_hang_the_controller(serve, postgres):
    url = postgres.new_database()
    served = serve("--database", url, configuration="lease: 1s").start()
    with served.client(retry_s=30) as client, ThreadPoolExecutor(4) as pool:
        client.wait(client.create(small(1)).name)
        sessions = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        sessions += " AND application_name = 'weft'"

        def spare_sessions():
            list(pool.map(lambda _: client.page(), range(8)))
            return len(found := postgres.execute(sessions, url)) > 2 and found

        # A leader that steps down stores its last telemetry, and must not wait for that on one of these.
        client.twin.offer([Flow(Packet("gpu01", "gpu09"), 10**9)])
        eventually(lambda: client.telemetry.load().links, "telemetry")
        frozen, logged = eventually(spare_sessions), len(served.log())
        try:
            for (pid,) in frozen:
                os.kill(pid, signal.SIGSTOP)
            eventually(lambda: "standing by" in served.log()[logged:], "the leader to step down", 15)
            assert "could not renew its lease in the database" in str(served.refusal())
        finally:
            for (pid,) in frozen:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)
        assert client.wait(client.create(small(2)).name)


def test_sigterm_ends_a_controller_and_its_planners_while_the_database_hangs(serve):
    served = serve().start()
    with served.client() as client, ThreadPoolExecutor(1) as pool:
        client.wait(client.create(small(1)).name)
        (nursery,) = children_of(served.pid)
        family = [nursery, *children_of(nursery)]
        with closing(sqlite3.connect(served.home.database, isolation_level=None)) as rival:
            rival.execute("BEGIN IMMEDIATE")
            with served.client(timeout_s=0.3) as hasty, pytest.raises(DeadlineExceeded):
                hasty.cancel("job1")
            served.signal(signal.SIGTERM)
            # The lock is still held, and SQLite would wait 30 s for it.
            assert pool.submit(served.wait).result(20) == 0
    assert "without waiting any longer" in served.log()
    eventually(lambda: not any(map(is_alive, family)), "the planners to end")
    with served.start().client() as client:
        assert client.get("job1").state is State.ACTIVE
