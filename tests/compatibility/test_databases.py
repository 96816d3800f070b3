"""A database of each schema version must open whole, in either kind of database."""

import json
import sqlite3
from contextlib import closing

import pytest
from google.protobuf import json_format

from controller.devices.twin import Twin
from controller.store import Store
from controller.store.backup import restore
from controller.store.schema import revisions
from intents import Client, State
from intents.client.fabric import Packet
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.proto.weft.v1.intent_service_pb2_grpc import IntentServiceStub
from tests.compatibility.history import HISTORIES, HOUR_US, REPEATED, SECRET, TRAFFIC, answers, relive
from tests.support.controller import LEAF_SPINE, START_US, ManualClock, eventually, fabric_of, intent
from tests.support.healing import mend, rest
from tests.support.optics import Optical
from tests.support.telemetry import flow
from tools.compatibility import DATABASES

FIRST_STORED = "0002"
DUMPS = sorted(DATABASES.glob("????.sql"))


def test_every_schema_version_since_the_first_release_is_stored():
    wanted = revisions()[revisions().index(FIRST_STORED) :]
    assert [dump.stem for dump in DUMPS] == list(wanted), "run python -m tools.compatibility database"


def holds(now, then):
    """Whether a message says all that it said then. It may say more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


def stored(history):
    return pytest.mark.parametrize("dump", sorted(DATABASES.glob(f"????{history}.sql")), ids=lambda d: d.stem)


def load(dump, database, folder):
    """Returns what it must answer, and how many events it has."""
    old = folder / "old.db" if "://" in database else database
    with closing(sqlite3.connect(old)) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
        (events,) = connection.execute("SELECT count(*) FROM events").fetchone()
    if old != database:
        restore(old, database)
    return json.loads(dump.with_suffix(".json").read_text(encoding="utf-8")), events


@stored("")
def test_a_stored_database_opens_whole(dump, database, start_weft, tmp_path):
    expected, events = load(dump, database, tmp_path)
    weft = start_weft(database=database, clock=ManualClock(expected["now_us"]))
    client = weft.client
    weft.settle()
    listing = client.connection.stub(IntentServiceStub).ListIntents(pb.ListIntentsRequest())
    for now, then in zip(listing.bookings, expected["bookings"], strict=True):
        assert holds(json_format.MessageToDict(now), then), then["name"]
        assert client.fabric.explain(now.id).paths
    with closing(Store(database)) as store:
        assert len(store.events(limit=events)) == events

    assert client.create(REPEATED, request_id="first").booking.id == client.get(REPEATED.name).id
    assert client.twin.offer(TRAFFIC) == [flow.offered_bps for flow in TRAFFIC]
    assert client.fabric.trace(Packet("gpu04", "gpu11")).intent == "ring"
    assert client.create(intent("300 Gbps between gpu01 and gpu16 for 1h")).blockers == (REPEATED.name,)
    weft.clock.advance("2h")
    client.wait("later")
    client.wait("held", [State.EXPIRED])


@stored("-troubles")
def test_stored_tokens_quotas_drains_alerts_and_telemetry_still_hold(dump, database, start_weft, tmp_path):
    expected, _ = load(dump, database, tmp_path)
    clock, fabric = ManualClock(expected.pop("now_us")), fabric_of(LEAF_SPINE)
    twin = Twin(fabric, clock)
    twin.set_cable(int(fabric.nic_cable[fabric.nics_of(fabric.node_by_name["gpu16"])[0]]), False)
    weft = start_weft(database=database, clock=clock, twin=twin)
    rest(weft)
    now = answers(weft)
    for what, then in expected.items():
        assert then and holds(now[what], then), what
    with Client(home=weft.home, token=SECRET) as ana:
        assert ana.create(intent("1 Gbps between gpu07 and gpu08 for 2h")).reason == "DURATION_QUOTA"
    delivered_bps = weft.client.telemetry.report("job").directions[0].delivered_bps
    assert delivered_bps == pytest.approx(100 * 10**9, rel=0.1)

    weft.client.cancel("urgent")
    eventually(lambda: weft.client.get("victim").end_us == START_US + 24 * HOUR_US, "a reprieve")
    mend(weft, "gpu16:1", after="10 min")
    weft.client.wait("stranded")


@stored("-circuits")
def test_stored_circuits_are_lit_again(dump, database, start_weft, tmp_path):
    expected, _ = load(dump, database, tmp_path)
    topology, clock = HISTORIES["-circuits"].topology, ManualClock(expected["now_us"])
    rig = Optical(start_weft(topology, database=database, clock=clock))
    pairs = ("a1", "b1", 200), ("a2", "b2", 200), ("a3", "b3", 200), ("a4", "c1", 1)
    rig.until(lambda: rig.carried_gbps(*pairs) == 601, "the job's circuits and the mesh")
    rig.reach(State.ACTIVE)
    assert holds(answers(rig.weft)["bookings"][0]["circuits"], expected["bookings"][0]["circuits"])


@stored("-weights")
def test_stored_weights_are_installed_again(dump, database, start_weft, tmp_path):
    expected, _ = load(dump, database, tmp_path)
    weft = start_weft(
        HISTORIES["-weights"].topology, database=database, clock=ManualClock(expected["now_us"])
    )
    rest(weft)
    flows = [flow(weft, "h1", "h2", 0.4, source_port=port) for port in range(1000, 1400)]
    assert weft.call(lambda _: sum(weft.twin.carry(flows).delivered_bps)) > 120 * 10**9


def names_in(connection):
    """The path to every key of the JSON that the schema does not describe."""

    def paths(value, path):
        yield path
        if isinstance(value, dict):
            for key, item in value.items():
                yield from paths(item, f"{path}.{key}")
        elif isinstance(value, list):
            for item in value:
                yield from paths(item, path)

    rows = connection.execute(
        "SELECT kind, body FROM documents UNION ALL SELECT 'intent', details FROM intents"
    )
    return {path for kind, text in rows for path in paths(json.loads(text), kind)}


@pytest.mark.parametrize("history", HISTORIES)
def test_what_is_stored_keeps_its_names_until_there_is_a_migration(history, tmp_path):
    """A renamed key is not an error when it is read: what it held is just forgotten."""
    relive(history, tmp_path)
    with closing(sqlite3.connect(":memory:")) as then, closing(sqlite3.connect(tmp_path / "weft.db")) as now:
        then.executescript((DATABASES / f"{revisions()[-1]}{history}.sql").read_text(encoding="utf-8"))
        assert not names_in(then) - names_in(now)
