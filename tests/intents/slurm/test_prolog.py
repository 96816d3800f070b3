import pytest

from intents import State
from intents.client import Client
from intents.client.errors import FailedPrecondition
from intents.slurm.prolog import Prolog


@pytest.mark.parametrize(
    ("reason", "state"),
    [("RESUME_TOKEN_AHEAD", State.ACTIVE), ("ANY_OTHER", State.ACTIVE), ("INTENT_ENDED", State.CANCELLED)],
)
def test_a_watch_that_cannot_resume_does_not_cost_the_booking(
    slurm, live_site, weft, monkeypatch, reason, state
):
    wait = Client.wait

    def fail_once(*_, **__):
        monkeypatch.setattr(Client, "wait", wait)
        raise FailedPrecondition(reason, "list again")

    monkeypatch.setattr(Client, "wait", fail_once)
    assert Prolog(live_site, slurm.start("1", "gpu[01-02]"), "ring 1Gbps").run() is (state is State.ACTIVE)
    assert weft.client.get("slurm:lab:1:0").state is state
