import dataclasses
import sqlite3
import subprocess
import sys
from collections.abc import Mapping
from contextlib import closing

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from controller.model.grant import Request
from controller.model.records import Answer, Changes, EventRecord, IntentRecord
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.planner import Planner
from controller.store import FencedError, Store, StoreError, tables
from controller.store.database import open_engine
from controller.topology.reading import read_topology
from intents.errors import InputError
from intents.model import Hose, Intent, Match, PortRange, State
from tests.support.controller import eventually


def record(number, name="job", state=State.ACTIVE, tenant="lab"):
    match = Match(17, None, PortRange(4791, 4791))
    intent = Intent(name=name, demands=(Hose("A", "B", 10**12 + 1, match),), until_cancelled=True)
    return IntentRecord(
        number=number,
        id=f"id-{number}",
        tenant=tenant,
        intent=intent,
        window=Window(5, FOREVER_US),
        state=state,
        created_us=5,
        updated_us=6,
        details={"lease": {"until": 2**60}},
    )


def changes_of(*records):
    return Changes(intents={r.number: r for r in records})


def assert_same(left, right):
    if isinstance(left, np.ndarray):
        np.testing.assert_array_equal(left, right, strict=True)
    elif dataclasses.is_dataclass(left):
        assert type(left) is type(right)
        for field in dataclasses.fields(left):
            assert_same(getattr(left, field.name), getattr(right, field.name))
    elif isinstance(left, Mapping):
        assert left.keys() == right.keys()
        for key in left:
            assert_same(left[key], right[key])
    elif isinstance(left, tuple):
        assert type(left) is type(right)
        for pair in zip(left, right, strict=True):
            assert_same(*pair)
    else:
        assert left == right


def test_a_reopened_store_holds_the_fabric_intent_and_grant_whole(store, location, examples):
    fabric = read_topology(examples / "leaf-spine.yaml").fabric
    booked = record(7, "訓練'; DROP TABLE intents; --")
    grant = Planner(fabric).decide(Request(7, booked.intent, booked.window), 5)
    event = EventRecord(sequence=1, time_us=5, kind="STATE", number=7, state=State.ACTIVE)
    store.commit(Changes(fabric=fabric, intents={7: booked}, grants={7: grant}, events=[event]))

    with closing(Store(location)) as reopened:
        snapshot = reopened.load()
        assert reopened.events(limit=9) == [event]
    assert snapshot.intents == {7: booked}
    assert_same(snapshot.fabric, fabric)
    assert_same(snapshot.grants[7], grant)
    assert (snapshot.last_number, snapshot.last_sequence) == (7, 1)


def test_ended_intents_are_found_but_not_loaded_and_keep_their_numbers(store):
    store.commit(changes_of(record(1), record(2), record(3, tenant="other")))
    store.commit(changes_of(record(2, state=State.EXPIRED), record(3, state=State.CANCELLED, tenant="other")))
    snapshot = store.load()
    assert (list(snapshot.intents), snapshot.last_number) == ([1], 3)
    assert store.find_intent(name="job").number == 1
    assert store.find_intent(name="job", tenant="other").state is State.CANCELLED
    assert store.find_intent(id="id-9") is None


def test_pages_cover_each_matching_intent_once(store):
    store.commit(changes_of(*(record(n, state=State.ACTIVE if n % 2 else State.HELD) for n in range(1, 10))))
    first = store.list_intents(limit=3, states=[State.ACTIVE])
    second = store.list_intents(limit=3, states=[State.ACTIVE], after_number=first[-1].number)
    assert [r.number for r in first + second] == [1, 3, 5, 7, 9]


def test_a_failed_commit_stores_nothing(store):
    event = EventRecord(sequence=1, time_us=0, kind="STATE")
    with pytest.raises(StoreError):
        store.commit(Changes(intents={1: record(1)}, events=[event, event]))
    assert store.load().intents == {}


def test_a_store_that_was_taken_over_commits_nothing(store, location):
    with closing(Store(location)) as successor:
        successor.take_over()
        with pytest.raises(FencedError):
            store.commit(changes_of(record(1)))
        successor.commit(changes_of(record(2)))
        assert list(successor.load().intents) == [2]


def test_answers_belong_to_a_tenant(store):
    keys = [("a", "1"), ("b", "2"), ("a", "2")]
    stored = [Answer(tenant=t, request_id=r, fingerprint=b"", response=b"\0", created_us=0) for t, r in keys]
    store.commit(Changes(answers=stored))
    assert store.answers([("a", "1"), ("b", "2"), ("b", "1")]) == {keys[0]: stored[0], keys[1]: stored[1]}


def test_documents_are_replaced_and_deleted(store):
    store.commit(Changes(documents={("drain", "x"): {"n": 1}, ("drain", "y"): {}, ("other", "x"): {}}))
    store.commit(Changes(documents={("drain", "x"): {"n": 2}, ("drain", "y"): None}))
    assert store.documents("drain") == {"x": {"n": 2}}


def test_the_migrations_build_the_current_schema(store, location):
    engine = open_engine(location)
    with engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
    engine.dispose()


def test_a_commit_that_does_not_follow_the_last_is_refused(store):
    store.commit(changes_of(record(1)), 1)
    with pytest.raises(FencedError, match="lost commits"):
        store.commit(changes_of(record(2)), 3)
    assert (store.serial(), list(store.load().intents)) == (1, [1])


def test_of_two_who_saw_the_same_lease_one_gets_it(store, location):
    seen = store.lease.read()
    with closing(Store(location)) as rival:
        assert rival.claim(seen, "rival", 3000) == seen.epoch + 1
        assert store.claim(seen, "late", 3000) is None
    with pytest.raises(FencedError):
        store.lease.renew(seen.epoch)


def test_a_lease_that_was_renewed_since_it_was_seen_stays_with_its_holder(store):
    seen = store.lease.read()
    store.lease.renew(store.epoch)
    assert store.lease.claim(seen, "rival", 3000) is None
    store.commit(changes_of(record(1)))


@pytest.mark.lab
def test_a_leader_that_froze_inside_a_commit_does_not_block_its_successor(postgres):
    url = postgres.new_database()
    with closing(Store(url)) as frozen, closing(Store(url)) as successor:
        frozen.take_over()
        with pytest.raises(StoreError), frozen.writing() as connection:
            connection.execute(tables.documents.insert(), {"kind": "k", "key": "a", "body": {"by": "frozen"}})
            eventually(lambda: successor.claim(successor.lease.read(), "successor", 3000))
            successor.commit(Changes(documents={("k", "a"): {"by": "successor"}}))
        assert successor.documents("k") == {"a": {"by": "successor"}}


@pytest.mark.lab
def test_controllers_that_start_together_create_one_schema_with_durable_commits(postgres):
    url = postgres.new_database()
    postgres.execute(f"ALTER DATABASE {sa.make_url(url).database} SET synchronous_commit = off")
    script = "import sys; from controller.store import Store; input(); Store(sys.argv[1])"
    starters = [
        subprocess.Popen([sys.executable, "-c", script, url], stdin=subprocess.PIPE) for _ in range(2)
    ]
    for starter in starters:
        starter.stdin.write(b"\n")
        starter.stdin.close()
    assert [starter.wait() for starter in starters] == [0, 0]
    with closing(Store(url)) as store, store.reading() as connection:
        assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"


def test_a_server_that_is_not_there_is_named_without_its_password(tmp_path):
    pytest.importorskip("psycopg")
    with pytest.raises(StoreError, match="postgresql://weft") as raised:
        Store(f"postgres://weft:hunter2@/weft?host={tmp_path}&password=hunter2")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url", ["mysql://db/weft", "sqlite://", "postgresql:/weft", "postgresql://db:port/weft"]
)
def test_a_url_that_cannot_serve_is_bad_input(url):
    with pytest.raises(InputError, match="database: "):
        Store(url)


def test_another_programs_database_is_left_alone(tmp_path):
    path = tmp_path / "photos.db"
    with closing(sqlite3.connect(path)) as other:
        other.execute("CREATE TABLE photos (name)")
    before = path.read_bytes()
    with pytest.raises(StoreError, match="not Weft's"):
        Store(path)
    assert path.read_bytes() == before


def test_a_database_from_a_newer_version_is_refused(store, location):
    engine = open_engine(location)
    with engine.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
    engine.dispose()
    with pytest.raises(StoreError, match="newer version"):
        Store(location)
    # A standby that was started before the upgrade.
    seen = store.lease.read()
    with pytest.raises(StoreError, match="newer version"):
        store.claim(seen, "standby", 3000)
    assert store.lease.read() == seen


def test_a_file_that_is_no_database_is_named_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("not a database\n" * 99)
    with pytest.raises(StoreError, match=r"notes\.txt"):
        Store(path)
    assert path.read_text() == "not a database\n" * 99
