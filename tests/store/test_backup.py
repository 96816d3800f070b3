"""`weft backup` and `weft restore`, from either kind of database to either kind."""

from contextlib import closing

import pytest

from controller.model.records import Changes
from controller.store import FencedError, Store
from tests.support import cli
from tests.support.controller import Weft, intent


def run(*words, home, status=0):
    ran = cli.run(*words, home=home)
    assert ran.status == status, ran.err
    return ran


@pytest.fixture(scope="module")
def backup(tmp_path_factory):
    """Holds one live intent, `job`."""
    home = tmp_path_factory.mktemp("home")
    with Weft(home) as weft:
        weft.book()
        run("backup", home / "copy.db", home=home)
    return home / "copy.db"


def test_a_running_controller_is_backed_up_and_restored_whole(start_weft, database, tmp_path):
    weft = start_weft(database=database)
    weft.client.cancel(weft.book(name="old").id)
    answer = weft.client.create(intent(), request_id="r")
    weft.client.wait("job")
    bookings, rules = list(weft.client.bookings()), weft.rules()
    assert (
        "Intents: 2, of which 1 live"
        in run("backup", tmp_path / "b", "--database", database, home=tmp_path).out
    )
    assert (tmp_path / "b").stat().st_mode & 0o077 == 0
    weft.client.cancel("job")

    run("restore", tmp_path / "b", home=tmp_path / "new")
    with Weft(tmp_path / "new") as restored:
        assert (list(restored.client.bookings()), restored.rules()) == (bookings, rules)
        assert restored.client.create(intent(), request_id="r") == answer

    again = ("restore", tmp_path / "b", "--database", database)
    assert "is using" in run(*again, "--replace", home=tmp_path, status=1).err
    weft.embedded.stop()
    assert "--replace" in run(*again, home=tmp_path, status=2).err
    run(*again, "--replace", home=tmp_path)
    weft.restart()
    assert (list(weft.client.bookings()), weft.rules()) == (bookings, rules)
    weft.call(lambda controller: controller.transact(lambda tx: tx.set_fabric(weft.fabric)))
    assert weft.client.create(intent(name="more")).blockers == ("job",)


def test_a_leader_from_before_a_restore_stays_fenced(backup, store, location, tmp_path):
    run("restore", backup, "--database", location, home=tmp_path)
    with pytest.raises(FencedError):
        store.commit(Changes(documents={("k", "a"): {}}))


@pytest.mark.parametrize(
    "spoil",
    [lambda data: b"", lambda data: b"a note\n" * 99, lambda data: data[: len(data) // 2]],
    ids=["empty", "text", "truncated"],
)
def test_a_damaged_backup_replaces_nothing(backup, tmp_path, spoil):
    run("restore", backup, home=tmp_path)
    (tmp_path / "bad").write_bytes(spoil(backup.read_bytes()))
    assert "bad: " in run("restore", tmp_path / "bad", "--replace", home=tmp_path, status=2).err
    with closing(Store(tmp_path / "weft.db")) as store:
        assert store.find_intent(name="job").live


@pytest.mark.parametrize(
    "spoil", [lambda data: b"x" * 9000, lambda data: data[: len(data) // 2]], ids=["junk", "truncated"]
)
def test_restoring_over_a_damaged_database_keeps_it_and_says_what_to_do(backup, tmp_path, spoil):
    database, damaged = tmp_path / "weft.db", spoil(backup.read_bytes())
    database.write_bytes(damaged)
    assert "move it away" in run("restore", backup, "--replace", home=tmp_path, status=1).err
    assert database.rename(tmp_path / "damaged").read_bytes() == damaged
    assert "1 live" in run("restore", backup, home=tmp_path).out


def test_a_failure_quotes_no_password(backup, tmp_path):
    url = f"postgresql://weft:hunter1@/weft?host={tmp_path}&password=hunter2&sslpassword=hunter3"
    error = run("restore", backup, "--database", url, home=tmp_path, status=1).err
    assert "postgresql://weft" in error and "hunter" not in error


def test_a_backup_overwrites_nothing_by_accident(backup, tmp_path):
    assert "no such database" in run("backup", tmp_path / "b", home=tmp_path, status=2).err
    run("restore", backup, home=tmp_path)
    (tmp_path / "b").write_text("precious")
    assert "--replace" in run("backup", tmp_path / "b", home=tmp_path, status=2).err
    assert (tmp_path / "b").read_text() == "precious"
    assert "itself" in run("backup", tmp_path / "weft.db", "--replace", home=tmp_path, status=2).err
    assert "cannot write" in run("backup", tmp_path / "no" / "b", home=tmp_path, status=1).err
