"""A database of each schema version must open whole, in either kind of database."""

import json
import sqlite3
from contextlib import closing

import pytest
from google.protobuf import json_format

from controller.store import Store
from controller.store.backup import restore
from controller.store.schema import revisions
from intents import State
from intents.client.fabric import Packet
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.proto.weft.v1.intent_service_pb2_grpc import IntentServiceStub
from tests.compatibility.history import REPEATED, TRAFFIC
from tests.support.controller import ManualClock, intent
from tools.compatibility import DATABASES

DUMPS = sorted(DATABASES.glob("*.sql"))


def test_every_schema_version_since_the_first_release_is_stored():
    wanted = revisions()[revisions().index(DUMPS[0].stem) :]
    assert [dump.stem for dump in DUMPS] == list(wanted), "run python -m tools.compatibility database"


def holds(now, then):
    """Whether a message says all that it said then. It may say more."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize("dump", DUMPS, ids=lambda dump: dump.stem)
def test_a_stored_database_opens_whole(dump, database, start_weft, tmp_path):
    expected = json.loads(dump.with_suffix(".json").read_text(encoding="utf-8"))
    old = tmp_path / "old.db" if "://" in database else database
    with closing(sqlite3.connect(old)) as connection:
        connection.executescript(dump.read_text(encoding="utf-8"))
        (events,) = connection.execute("SELECT count(*) FROM events").fetchone()
    if old != database:
        restore(old, database)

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
