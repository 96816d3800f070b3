"""`Client.wait` while the controller goes away and comes back."""

from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest

from intents import State
from intents.client import Client
from intents.client.errors import DeadlineExceeded, FailedPrecondition, Unavailable

LOST = Unavailable("UNREACHABLE", "the connection was lost")


def failing(monkeypatch, method, error, when, then=lambda: None):
    """Has the calls to a method whose numbers are in `when` fail."""
    real, calls = getattr(Client, method), []

    def call(*arguments, **keywords):
        calls.append(method)
        if len(calls) in when:
            then()
            raise error
        return real(*arguments, **keywords)

    monkeypatch.setattr(Client, method, call)


@pytest.mark.parametrize(
    ("method", "error", "when"),
    [
        ("get", LOST, [2]),
        ("watch", LOST, [1]),
        ("watch", FailedPrecondition("RESUME_TOKEN_AHEAD", "list again"), [1]),
    ],
)
@pytest.mark.parametrize("wanted", [State.CANCELLED, State.EXPIRED])
def test_what_happened_during_the_break_is_seen(weft, monkeypatch, method, error, when, wanted):
    weft.book()
    failing(monkeypatch, method, error, when, then=lambda: weft.client.cancel("job"))
    if wanted is State.CANCELLED:
        assert weft.client.wait("job", [wanted]).state is wanted
    else:
        with pytest.raises(FailedPrecondition, match="job is CANCELLED"):
            weft.client.wait("job", [wanted])


def test_a_wait_outlasts_a_restart(weft, monkeypatch):
    weft.book()
    watch, watching = Client.watch, Event()
    monkeypatch.setattr(Client, "watch", lambda *given, **named: (watching.set(), watch(*given, **named))[1])
    with Client(home=weft.home) as other, ThreadPoolExecutor() as pool:
        waiting = pool.submit(other.wait, "job", [State.CANCELLED])
        assert watching.wait(30)
        weft.restart()
        weft.client.cancel("job")
        assert waiting.result().state is State.CANCELLED


def test_at_its_deadline_a_wait_says_whether_the_controller_was_there(weft, monkeypatch):
    weft.book()
    with pytest.raises(DeadlineExceeded, match=r"after 0\.1 s, job is ACTIVE"):
        weft.client.wait("job", [State.EXPIRED], timeout_s=0.1)
    failing(monkeypatch, "watch", LOST, range(1000))
    with pytest.raises(Unavailable):
        weft.client.wait("job", [State.EXPIRED], timeout_s=0.5)
