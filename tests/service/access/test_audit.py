import pytest

from controller.store import StoreError
from intents.access import Quota
from intents.client import Client
from intents.client.errors import NotFound, PermissionDenied, Unavailable
from tests.support.access import client_as
from tests.support.cli import run
from tests.support.controller import LEAF_SPINE, intent

FULL = "1.6 Tbps between A and B for 2h"


def calls(weft, **filters):
    return [entry.method.rpartition(".")[2] for entry in weft.client.access.audit(**filters)][::-1]


def test_every_change_is_logged_once_and_nothing_else_is(start_weft, database):
    weft = start_weft(database=database)
    admin = weft.client
    _, secret = admin.access.create_token("ana", "tenant", tenant="vision")
    with Client(home=weft.home, token=secret) as ana:
        held = intent(FULL, "train", hold_us=10**9, lease_us=10**9)
        ana.create(held, validate_only=True)
        for _ in range(2):
            ana.create(held, request_id="once")
        assert not ana.create(intent(FULL, "refused"), request_id="refused").admitted
        with pytest.raises(NotFound):
            ana.cancel("absent")
        ana.leases.commit("train")
        ana.wait("train")
        weft.clock.advance("1 min")
        ana.leases.renew("train")
        ana.amend("train", bandwidth_bps=10**9)
    weft.restart()
    admin = weft.client
    admin.create(intent(FULL, "urgent", priority=1, preempt=True))
    admin.cancel("urgent")
    admin.healing.drain("spine1")
    admin.healing.undrain("spine1")
    admin.telemetry.update_settings(drain_budget=0)
    admin.access.set_quota(Quota(tenant="vision", max_priority=0))
    admin.access.delete_quota("vision")
    admin.healing.apply_topology(LEAF_SPINE.read_text().replace("spine[1-4]", "spine[1-5]"))
    admin.access.revoke_token("ana")

    assert calls(weft, actor="ana") == ["CreateIntent", "CommitIntent", "RenewLeases", "AmendIntent"]
    assert calls(weft, actor="admin") == [
        "CreateToken",
        "CreateIntent",
        "CancelIntent",
        "CreateDrain",
        "DeleteDrain",
        "UpdateTelemetrySettings",
        "SetQuota",
        "DeleteQuota",
        "ApplyTopology",
        "RevokeToken",
    ]
    assert calls(weft, since_us=weft.clock())[0] == "RenewLeases"
    entries = run("audit", "--json", home=weft.home).json["entries"]
    assert [entry["sequence"] for entry in entries] == list(range(1, 15))
    assert (entries[4]["role"], entries[4]["request"]) == (
        "tenant",
        {"name": "train", "bandwidth_bps": "1000000000"},
    )
    assert "vision/train PREEMPTED; default/urgent CREATED" in run("audit", home=weft.home).out


def test_an_entry_shares_the_fate_of_its_change(weft, monkeypatch):
    from controller.store import rows, tables

    plain_rows = rows.plain_rows

    def failing(table, records):
        if table is tables.audit and records:
            raise StoreError("the disk is full")
        return plain_rows(table, records)

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(rows, "plain_rows", failing)
        weft.client.create(intent())
    assert (list(weft.client.bookings()), calls(weft)) == ([], [])
    weft.book()
    assert [entry.sequence for entry in weft.client.access.audit()] == [1]


def test_a_long_log_comes_in_pages(weft):
    for priority in range(105):
        weft.client.access.set_quota(Quota(tenant="vision", max_priority=priority))
    assert [entry.sequence for entry in weft.client.access.audit()] == list(range(105, 0, -1))
    assert [
        each["sequence"] for each in run("audit", "--limit", 2, "--json", home=weft.home).json["entries"]
    ] == [104, 105]


def test_only_an_operator_can_name_another_pipeline(weft):
    with client_as(weft, "scheduler") as scheduler, pytest.raises(PermissionDenied, match="operator"):
        scheduler.healing.apply_topology(LEAF_SPINE.read_text())


@pytest.mark.parametrize(("since_us", "entries"), [(10**24, 0), (-(10**24), 1)])
def test_any_time_can_be_asked_about(start_weft, database, since_us, entries):
    weft = start_weft(database=database)
    weft.book()
    assert len(calls(weft, since_us=since_us)) == entries


def test_old_entries_can_be_deleted_by_hand_if_the_newest_stays(weft):
    weft.client.cancel(weft.book().name)
    with weft.controller.store.writing() as connection:
        connection.exec_driver_sql("DELETE FROM audit WHERE sequence < (SELECT max(sequence) FROM audit)")
    weft.restart()
    weft.book()
    assert [entry.sequence for entry in weft.client.access.audit()] == [3, 2]
