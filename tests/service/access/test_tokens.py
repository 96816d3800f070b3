import pytest

from intents import State
from intents.client import Client
from intents.client.errors import AlreadyExists, FailedPrecondition, NotFound, Unauthenticated, Unavailable
from intents.errors import InputError
from tests.support.access import client_as, fetch
from tests.support.cli import run
from tests.support.controller import eventually, intent
from tests.support.processes import leader_of

SMALL = "100 Gbps between gpu01 and gpu09 for 2h"


def test_a_token_outlives_a_restart_and_its_secret_is_stored_nowhere(weft):
    made = run("token", "create", "ana", "--role", "tenant", "--tenant", "vision", home=weft.home)
    secret = made.out.strip()
    weft.restart()
    with Client(home=weft.home, token=made.out) as ana:
        assert ana.create(intent(SMALL), request_id="r").booking.tenant == "vision"
    listed = run("token", "list", "--json", home=weft.home)
    assert [(each["name"], each["role"], each["tenant"]) for each in listed.json["tokens"]] == [
        ("ana", "tenant", "vision")
    ]
    stored = b"".join(file.read_bytes() for file in weft.home.iterdir() if file.is_file())
    assert b"vision" in stored and secret.encode() not in stored
    assert secret not in listed.out + run("audit", "--json", home=weft.home).out


def test_revoking_refuses_calls_and_ends_busy_and_quiet_watches(weft):
    _, secret = weft.client.access.create_token("ana", "scheduler")
    with Client(home=weft.home, token=secret) as ana:
        ana.wait(ana.create(intent(SMALL)).name)
        busy, load = ana.watch(timeout_s=30), ana.telemetry.watch_load()
        idle = ana.watch("never", timeout_s=30)
        next(load)
        weft.client.amend("job", bandwidth_bps=10**9)
        assert next(busy).kind == "AMENDED"
        assert run("token", "revoke", "ana", home=weft.home).status == 0
        # The name's next holder does not bring the old secret back.
        weft.client.access.create_token("ana", "scheduler")
        weft.book("100 Gbps between gpu02 and gpu10 for 2h", "later")
        with pytest.raises(Unauthenticated):
            for event in busy:
                assert event.name == "job"
        for ended in (lambda: list(idle), lambda: list(load), lambda: ana.get("job")):
            with pytest.raises(Unauthenticated):
                ended()
    assert weft.client.get("job").state is State.ACTIVE


def test_an_open_stream_with_nothing_to_say_ends_when_its_token_expires(weft):
    from intents.proto.weft.v1.intent_service_pb2 import WatchIntentsRequest
    from intents.proto.weft.v1.intent_service_pb2_grpc import IntentServiceStub

    _, secret = weft.client.access.create_token("guest", "viewer", lifetime_us=3600 * 10**6)
    with Client(home=weft.home, token=secret) as guest:
        stream = guest.connection.stub(IntentServiceStub).WatchIntents(WatchIntentsRequest(), timeout=30)
        next(stream)
        weft.clock.advance("1h")
        with pytest.raises(Unauthenticated, match="expired at 2031-03-01T11:00"):
            next(stream)


def test_mistakes_are_named(weft):
    access = weft.client.access
    access.create_token("ana", "viewer")
    for kind, words, name, role, options in (
        (AlreadyExists, "already named", "ana", "viewer", {}),
        (InputError, "did you mean 'viewer'", "bo", "veiwer", {}),
        (InputError, "which tenant", "bo", "tenant", {}),
        (InputError, "sees every tenant", "bo", "viewer", {"tenant": "vision"}),
        (InputError, "printable", "bo", "tenant", {"tenant": "a\0b"}),
        (InputError, "reserved", "Admin", "operator", {}),
        (InputError, "letters", "two\nlines", "viewer", {}),
        (InputError, "above zero", "bo", "viewer", {"lifetime_us": 0}),
    ):
        with pytest.raises(kind, match=words):
            access.create_token(name, role, **options)
    with pytest.raises(NotFound, match="did you mean 'ana'"):
        access.revoke_token("anna")
    with pytest.raises(FailedPrecondition, match="WEFT_HOME"):
        access.revoke_token("admin")
    assert [token.name for token in access.tokens()] == ["ana"]


def test_a_tenant_displaces_only_its_own_and_a_victim_is_not_told_by_whom(weft):
    full = "1.6 Tbps between A and B for 2h"
    with client_as(weft, "tenant", "low") as low, client_as(weft, "tenant", "high") as high:
        low.create(intent(full, "meek"))
        events, urgent = low.watch(timeout_s=30), intent(full, "moonshot", priority=9, preempt=True)
        assert not high.create(urgent).admitted
        assert weft.client.create(urgent, tenant="high").admitted
        told = next(event for event in events if event.state is State.PREEMPTED)
        assert (
            told.message == low.get("meek").message == "displaced by another tenant's intent, of priority 9"
        )


def test_a_stored_token_fails_over_and_scrapes_a_standby(serve, postgres):
    url = postgres.new_database()
    pair = [serve("--database", url, configuration="lease: 1s").start() for _ in range(2)]
    leader = leader_of(*pair)
    (standby,) = set(pair) - {leader}
    with leader.client() as admin:
        _, secret = admin.access.create_token("monitor", "viewer")
    with Client(standby.address, token=secret) as alone, pytest.raises(Unavailable):
        alone.fabric.status()
    url = eventually(standby.home.read_dashboard)
    eventually(lambda: "weft_leader 0" in fetch(f"{url}metrics", secret)[1], "the standby to know the token")
    eventually(lambda: "weft_standby_ready 1" in fetch(f"{url}metrics", secret)[1], "the standby to be ready")
    with Client([standby.address, leader.address], token=secret) as monitor:
        assert monitor.fabric.status().switches == 6
        leader.kill()
        assert monitor.fabric.status().switches == 6
