"""The whole operator in this process, with a real controller."""

import threading
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path

import pytest
import yaml

from intents import State
from intents.client.errors import FailedPrecondition
from tests.support.cli import run
from tests.support.controller import eventually

pytest.importorskip("lightkube", reason="needs the kubernetes extra")

from intents.kubernetes.liveness import STUCK_S, Liveness, serve_probe
from intents.kubernetes.spec import Rules
from intents.kubernetes.watching import Operator

MANIFEST = Path(__file__).resolve().parents[3] / "deploy/kubernetes/operator.yaml"
(CONTAINER,) = list(yaml.safe_load_all(MANIFEST.read_text()))[1]["spec"]["template"]["spec"]["containers"]


class Over(Exception):
    pass


class Hurried(Liveness):
    """Its clock is the test's, it shortens pauses, and it ends each loop once the test is over."""

    def __init__(self):
        super().__init__(lambda: self.now_s)
        self.now_s, self.over, self.pauses = 0, threading.Event(), set()

    def beat(self, pause_s=0.0):
        if self.over.is_set():
            raise Over
        super().beat(pause_s)

    def pause(self, seconds):
        self.pauses.add(seconds)
        self.beat()
        self.over.wait(0.02)


@pytest.fixture
def start(connect, weft, monkeypatch):
    monkeypatch.setattr("intents.kubernetes.watching._IDLE_S", 0.02)
    liveness, kubernetes = Hurried(), connect()

    def operate():
        with suppress(Over):
            Operator(kubernetes, weft.client, Rules("default"), liveness).run()

    operator = threading.Thread(target=operate, daemon=True)

    def start():
        operator.start()
        return liveness

    yield start
    liveness.over.set()
    operator.join()
    kubernetes.close()


def test_the_probe_fails_while_a_loop_is_stuck(start, weft, monkeypatch):
    monkeypatch.setattr("intents.kubernetes.watching._RESYNC_S", 0.05)
    entered, freed, cancel = threading.Event(), threading.Event(), weft.client.cancel

    def hang(*arguments, **keywords):
        entered.set()
        freed.wait(60)
        return cancel(*arguments, **keywords)

    monkeypatch.setattr(weft.client, "cancel", hang)
    weft.book(name="kubernetes:default:orphan")
    liveness = start()
    with serve_probe(liveness, "127.0.0.1", 0) as server:

        def probe():
            connection = HTTPConnection(*server.socket.getsockname())
            connection.request("GET", CONTAINER["livenessProbe"]["httpGet"]["path"])
            with connection.getresponse() as response:
                return response.status, response.read()

        assert entered.wait(30) and probe() == (200, b"ok\n")
        liveness.now_s += STUCK_S + 1
        eventually(lambda: probe() == (503, b"stuck: reconciling\n"), "the other loops to go round")
        freed.set()
        eventually(lambda: probe() == (200, b"ok\n"), "it to recover")
        server.shutdown()


def test_a_pause_that_the_server_asked_for_is_not_being_stuck():
    now_s = 0
    liveness = Liveness(lambda: now_s)
    liveness.beat(pause_s=200)
    now_s = STUCK_S + 199
    assert not liveness.stuck()
    now_s += 2
    assert liveness.stuck() == [threading.current_thread().name]


def test_the_manifest_probes_the_port_that_the_operator_opens():
    ports = {each["name"]: each["containerPort"] for each in CONTAINER["ports"]}
    assert f"--health-address=:{ports[CONTAINER['livenessProbe']['httpGet']['port']]}" in CONTAINER["command"]


def test_a_bad_health_address_is_refused():
    result = run("kubernetes", "operator", "--health-address", "8081")
    assert result.status == 2 and "such as :8081" in result.err


def test_a_watch_of_weft_that_cannot_resume_lists_again(start, weft, monkeypatch):
    watch, missed = weft.client.watch, []

    def expire(**_):
        monkeypatch.setattr(weft.client, "watch", watch)
        missed.append(weft.book(name="kubernetes:default:orphan"))
        raise FailedPrecondition("ANY_REASON", "list again")
        yield

    monkeypatch.setattr(weft.client, "watch", expire)
    start()
    eventually(lambda: missed and weft.client.get(missed[0].id).state is State.CANCELLED, "the release")


def test_reconciling_honours_retry_after(start, server, weft):
    server.answers["get"].append((429, {"Retry-After": "17"}, "slow down"))
    weft.book(name="kubernetes:default:orphan")
    liveness = start()
    eventually(lambda: 17 in liveness.pauses, "the pause")
