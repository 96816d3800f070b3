import json
import time
from email.utils import formatdate

import pytest

from tests.support.controller import eventually

pytest.importorskip("lightkube", reason="needs the kubernetes extra")

from lightkube.resources.core_v1 import Node

from intents.errors import WeftError
from intents.kubernetes.informer import Mirror
from intents.kubernetes.liveness import Liveness
from intents.kubernetes.waiting import wait_until_ready

BUSY = json.dumps({"code": 429, "message": "too many requests"})


def event(change, name="gpu01", version="2", **metadata):
    body = {"metadata": {"name": name, "resourceVersion": version, **metadata}}
    return json.dumps({"type": change, "object": body}, ensure_ascii=False) + "\n"


def failure(**status):
    return json.dumps({"type": "ERROR", "object": status}) + "\n"


@pytest.fixture
def mirror(connect):
    with connect() as kubernetes:
        yield Mirror(kubernetes, Liveness(), Node, lambda node: node.metadata.name, lambda *_: None)


@pytest.mark.parametrize("count", [11, 110])
def test_no_answer_to_a_watch_leaks_its_connection(server, mirror, count):
    answers = [
        *((status, {}, BUSY) for status in (429, 401, 403, 410, 500)),
        (302, {"Location": "/login"}, "moved"),
        (204, {}, ""),
        (502, {}, "<html>bad gateway</html>"),
        (503, {}, '["not a status"]'),
        # These two streams are still open when the client gives up on them.
        (200, {"Content-Length": 9999}, failure(code=410)),
        (200, {"Content-Length": 9999}, "<html>\n"),
    ]
    server.answers["watch"] += [*answers * (count // len(answers)), (200, {}, event("ADDED"))]
    assert {mirror.follow() for _ in range(count)} == {2.0}
    mirror.follow()
    assert mirror.names() == {("", "gpu01")}
    eventually(lambda: len(server.connections) <= 1, "the other connections to close")


def test_a_throttled_watch_resumes_without_listing_again(server, mirror):
    server.answers["watch"] += [(200, {}, event("BOOKMARK", "", "7")), *[(429, {}, "slow down")] * 120]
    for _ in range(121):
        mirror.follow()
    assert (server.calls["list"], set(server.versions[1:]), mirror.names()) == (1, {"7"}, set())


def test_a_watch_that_is_too_old_lists_again(server, mirror):
    server.answers["watch"].append((200, {}, event("ADDED") + failure(code=410)))
    server.objects["nodes"].append({"metadata": {"name": "gpu02"}})
    mirror.follow()
    assert len(mirror.names()) == 2
    mirror.follow()
    assert mirror.names() == {("", "gpu02")}


def test_text_in_an_object_does_not_end_its_event(server, mirror):
    server.answers["watch"].append((200, {}, event("ADDED", annotations={"note": "a\u2028b\u0085c"})))
    mirror.follow()
    assert mirror.names() == {("", "gpu01")}


@pytest.mark.parametrize(
    ("verb", "answer", "expected_s"),
    [
        ("watch", (429, {"Retry-After": "17"}, BUSY), 17),
        ("list", (503, {"Retry-After": "9"}, "busy"), 9),
        ("watch", (200, {}, failure(code=429, details={"retryAfterSeconds": 8})), 8),
        ("watch", (429, {"Retry-After": "soon"}, BUSY), 2),
        ("watch", (429, {"Retry-After": "9" * 400}, BUSY), 300),
        ("watch", (429, {"Retry-After": formatdate(time.time() + 86400, usegmt=True)}, BUSY), 300),
    ],
)
def test_retry_after_is_honoured(server, mirror, verb, answer, expected_s):
    server.answers[verb].append(answer)
    assert mirror.follow() == expected_s


def test_a_waiting_pod_honours_retry_after_too(server, connect, monkeypatch):
    server.answers["get"] += [(429, {"Retry-After": "17"}, BUSY), (403, {}, '{"code": 403}')]
    pauses = []
    monkeypatch.setattr("intents.kubernetes.waiting.time.sleep", pauses.append)
    with connect() as kubernetes, pytest.raises(WeftError, match="weft-waiter"):
        wait_until_ready(kubernetes, "team", "job", None, 600, print)
    assert 17 in pauses
