from intents import State
from intents.slurm.prolog import Prolog
from intents.slurm.sync import Sync


def test_only_a_state_known_to_have_stopped_releases_a_booking(slurm, live_site, weft):
    assert Prolog(live_site, slurm.start("1", "gpu[01-02]"), "ring 1Gbps").run()
    for state in ("SIGNALING", "STOPPED", "SUSPENDED", "RESIZING", "REQUEUE_FED", "NEXT_YEAR_S_FLAG", "?"):
        slurm.jobs["1"]["State"] = state
        Sync(live_site).run_once()
        assert weft.client.get("slurm:lab:1:0").state is State.ACTIVE, state


def test_a_job_that_has_ended_or_gone_or_runs_again_is_released(slurm, live_site, weft):
    changes = [{"State": state} for state in ("COMPLETING", "TIMEOUT", "PENDING")] + [{"RestartCnt": 1}, None]
    for job, change in enumerate(changes, 1):
        assert Prolog(live_site, slurm.start(str(job), f"gpu0{job},gpu16"), "ring 1Gbps").run()
        slurm.jobs[str(job)] |= change or {}
    del slurm.jobs["5"]
    Sync(live_site).run_once()
    assert [weft.client.get(f"slurm:lab:{job}:0").state for job in range(1, 6)] == [State.CANCELLED] * 5
