"""`weft run` as a process of its own, with a controller on the twin."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from intents import State
from tests.support.cli import run
from tests.support.controller import eventually

RING = "ring 100Gbps on gpu[01,09,02] for 2h named job"
WEFT_RUN = [sys.executable, "-m", "controller.cli", "run"]
UNTIL_TOLD = ("sh", "-c", "echo started; read word; echo $word")
# Names each signal that it gets, and ends on SIGUSR2, or when its input closes.
LISTENER = (
    sys.executable,
    "-c",
    """
import os, signal, threading
heard = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
signal.pthread_sigmask(signal.SIG_BLOCK, heard)
threading.Thread(target=lambda: (os.read(0, 1), os._exit(1)), daemon=True).start()
print("started", flush=True)
while (number := signal.sigwait(heard)) != signal.SIGUSR2:
    print(number.name, flush=True)
""",
)


@pytest.fixture
def launch(weft, tmp_path):
    """Gives `start(intent, *command)`. Its `said()` is what it has written to standard error so far."""
    with ExitStack() as stack:

        def start(asked, *words, env=None, before=(), **options):
            errors = tmp_path / "errors"
            process = subprocess.Popen(
                [*before, *WEFT_RUN, *([asked] if isinstance(asked, str) else asked), "--", *words],
                env=os.environ | {"WEFT_HOME": str(weft.home), "TMPDIR": str(tmp_path)} | (env or {}),
                stdout=subprocess.PIPE,
                stderr=stack.enter_context(errors.open("w")),
                text=True,
                **{"stdin": subprocess.PIPE, "start_new_session": True} | options,
            )
            stack.enter_context(process)
            stack.callback(end, process)
            process.said = errors.read_text
            return process

        yield start


def end(process):
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def started(process):
    assert process.stdout.readline() == "started\n", process.said()
    return process


def await_words(process, words):
    eventually(lambda: words in process.said(), repr(words))


def state(weft, name="job"):
    return weft.client.get(name).state


def test_it_books_runs_releases_and_reports(weft, launch):
    script = 'echo started; read word; echo $word $NCCL_ALGO "$0" "$1"; cat "$WEFT_HOSTFILE"; exit 7'
    job = started(launch(RING.split(), "sh", "-c", script, "--help", "-- $x"))
    assert state(weft) is State.ACTIVE
    out, _ = job.communicate("typed\n")
    assert out == "typed Ring --help -- $x\ngpu01 slots=1\ngpu09 slots=1\ngpu02 slots=1\n"
    assert (job.returncode, state(weft)) == (7, State.CANCELLED)
    assert f"job: {weft.client.telemetry.report('job').verdict}" in job.said()


def test_a_file_s_intents_are_booked_and_released_together(weft, launch, tmp_path):
    file = tmp_path / "job.yaml"
    file.write_text(f"- {RING}, held for 1m\n- 10Gbps from gpu01 to gpu16 for 1h named save\n")
    job = started(launch(str(file), *UNTIL_TOLD))
    assert {state(weft), state(weft, "save")} == {State.ACTIVE}
    job.communicate("\n")
    assert {state(weft), state(weft, "save")} == {State.CANCELLED}


def test_a_sentence_needs_no_end_and_the_user_s_settings_win(weft, launch):
    words = ("printenv", "NCCL_ALGO", "MASTER_ADDR", "WEFT_INTENT")
    env = {"NCCL_ALGO": "Tree", "MASTER_ADDR": "head", "WEFT_INTENT": "earlier"}
    job = launch("ring 25% on gpu[01-02] named job", *words, env=env)
    assert job.communicate()[0].split() == ["Tree", "head", "job"]
    assert "NCCL_ALGO stays 'Tree'" in job.said() and "MASTER_ADDR" not in job.said()
    assert weft.client.get("job").end_us is None


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGPIPE])
def test_it_dies_of_the_signal_that_ended_the_command(weft, launch, number):
    job = launch(RING, "sh", "-c", f"kill -{number.value} $$")
    assert (job.wait(), state(weft)) == (-number, State.CANCELLED)


def test_each_signal_arrives_once_however_it_is_sent(weft, launch):
    terminal, its_end = pty.openpty()
    job = started(
        launch(RING, *LISTENER, before=("setsid", "--ctty"), stdin=its_end, start_new_session=False)
    )
    sends = [
        ("SIGINT", lambda: os.write(terminal, b"\x03")),
        ("SIGINT", lambda: job.send_signal(signal.SIGINT)),
        ("SIGTERM", lambda: os.killpg(job.pid, signal.SIGTERM)),
        ("SIGTERM", lambda: job.send_signal(signal.SIGTERM)),
    ]
    for name, send in sends:
        send()
        assert job.stdout.readline() == f"{name}\n"
        # This one takes the slow way, so a duplicate would come before it or before the next.
        job.send_signal(signal.SIGUSR1)
        assert job.stdout.readline() == "SIGUSR1\n"
    job.send_signal(signal.SIGUSR2)
    assert (job.stdout.read(), job.wait(), state(weft)) == ("", 0, State.CANCELLED)
    os.close(terminal)
    os.close(its_end)


def test_a_signal_that_nohup_ignores_stays_ignored(launch):
    job = launch(RING, "sh", "-c", "kill -HUP 0; echo alive", before=("nohup",))
    assert (job.communicate()[0], job.returncode) == ("alive\n", 0)


def test_the_lease_is_renewed_until_weft_run_is_killed(weft, launch):
    job = started(launch(f"{RING}, leased for 1s", *UNTIL_TOLD))

    def renewed_us(controller):
        return [record.details.get("renewed_us") for record in controller.cache.intents.values()]

    for _ in range(3):
        weft.clock.advance("900ms")
        eventually(lambda: weft.call(renewed_us) == [weft.clock()], "a renewal")
    job.kill()
    job.wait()
    eventually(lambda: weft.clock.advance("1s") or state(weft) is State.EXPIRED, "the lease to lapse")
    assert weft.client.get("job").reason == "LEASE_LAPSED"
    assert job.communicate("still here\n")[0] == "still here\n"


def test_a_refusal_shows_the_offer_and_runs_nothing(weft, launch):
    weft.book("1.4 Tbps between gpu[05-08] and gpu[13-16] for 1h", name="rival")
    job = launch("ring 400Gbps on gpu[01,09] for 1h", "echo", "ran")
    assert (job.communicate()[0], job.returncode) == ("", 3)
    assert "In the way: rival" in job.said() and "the full rate starting 2031-03-01T11:00:00Z" in job.said()


def test_a_command_that_cannot_run_leaves_nothing_booked(weft, launch, tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/no/such/interpreter\n")
    for words, status, cause in (
        (["--", "no-such-command"], 127, "no such command"),
        (["--", script], 126, "not executable"),
        (["true"], 2, "give a command after --"),
    ):
        ran = run("run", RING, *words, home=weft.home)
        assert ran.status == status and cause in ran.err
    assert not list(weft.client.bookings())
    script.chmod(0o755)
    assert (launch(RING, str(script)).wait(), state(weft)) == (126, State.CANCELLED)


def test_an_interrupt_while_it_waits_releases(weft, launch):
    job = launch(f"{RING} starting 2031-03-02T00:00:00Z", "echo", "ran")
    await_words(job, "waiting for job")
    job.send_signal(signal.SIGINT)
    assert (job.communicate()[0], job.returncode, state(weft)) == ("", -signal.SIGINT, State.CANCELLED)


def test_the_command_waits_for_a_later_start(weft, launch):
    job = launch(f"{RING} starting 2031-03-01T10:00:10Z", *UNTIL_TOLD)
    await_words(job, "waiting for job")
    assert state(weft) is State.SCHEDULED
    weft.clock.advance("10s")
    started(job)
    assert state(weft) is State.ACTIVE


def test_a_booking_that_is_not_in_force_in_time_is_released(weft, launch):
    # The controller's clock stands still, so the start never comes.
    job = launch(["--timeout", "0.1", f"{RING} starting 2031-03-01T10:00:01Z"], "echo", "ran")
    assert (job.communicate()[0], job.returncode, state(weft)) == ("", 1, State.CANCELLED)
    assert "the command did not run" in job.said()


@pytest.mark.parametrize("ending", [State.EXPIRED, State.PREEMPTED])
def test_the_job_outlives_its_booking(weft, launch, ending):
    job = started(launch("ring 400Gbps on gpu[01,09] for 10s named job", *UNTIL_TOLD))
    if ending is State.EXPIRED:
        weft.clock.advance("10s")
    else:
        weft.book("400Gbps from gpu01 to gpu10 for 1h, priority 5, preempting", name="urgent")
    await_words(job, f"job is {ending}")
    assert (job.communicate("done\n")[0], job.returncode) == ("done\n", 0)


def test_the_job_outlives_the_controller(weft, launch):
    job = started(launch(RING, *UNTIL_TOLD))
    weft.__exit__()
    try:
        await_words(job, "cannot renew")
    finally:
        weft.__enter__()
    await_words(job, "answers again")
    weft.__exit__()
    try:
        assert (job.communicate("done\n")[0], job.returncode) == ("done\n", 0)
    finally:
        weft.__enter__()
    assert "its lease of 30s will free" in job.said()


def test_env_is_safe_to_evaluate_and_agrees_with_its_json(weft, tmp_path):
    name = 'it\'s $(touch x) `touch x`; "é" \\'
    booking = weft.book(RING, name=name)
    words = ("intent", "env", booking.id, "--host", "gpu09")
    document = run(*words, "--json", home=weft.home).json
    dump = shlex.join([sys.executable, "-c", "import json, os; print(json.dumps(dict(os.environ)))"])
    shell = ["sh", "-c", f'eval "$0"; {dump}', run(*words, home=weft.home).out]
    seen = json.loads(subprocess.run(shell, cwd=tmp_path, capture_output=True, check=True).stdout)
    assert document["environment"].items() <= seen.items() and not list(tmp_path.iterdir())
    assert (seen["WEFT_INTENT"], seen["WEFT_HOST_RANK"], seen["WEFT_GLOO_HOST_RANK"]) == (name, "1", "2")
    assert [host["name"] for host in document["hosts"]] == ["gpu01", "gpu09", "gpu02"]


@pytest.mark.parametrize(("rate", "algorithm"), [("100Gbps", None), ("400Gbps", "Ring")])
def test_env_chooses_the_ring_where_only_that_fits(weft, rate, algorithm):
    weft.book(f"all-reduce {rate} on gpu[01-16] for 1h")
    assert (
        run("intent", "env", "job", "--json", home=weft.home).json["environment"].get("NCCL_ALGO")
        == algorithm
    )


def test_open_mpi_s_ring_is_advised_and_never_set(weft, launch):
    switch = "OMPI_MCA_coll_tuned_use_dynamic_rules"
    for env in ({}, {switch: "0"}):
        process = launch(RING, "env", env=env)
        given = [line for line in process.communicate()[0].splitlines() if "coll_tuned" in line]
        assert given == [f"{switch}=0"] * len(env)
        assert (f"does not commute: {switch}=1" in process.said()) == (not env)

    weft.book(RING)
    out, document = (
        run("intent", "env", "job", home=weft.home).out,
        run("intent", "env", "job", "--json", home=weft.home).json,
    )
    assert f"# export {switch}=1" in out and "does not commute" in out
    assert switch in document["advised"] and switch not in document["environment"]
    seen = subprocess.check_output(["sh", "-c", 'eval "$0"; env', out], text=True)
    assert "NCCL_ALGO=Ring" in seen and "coll_tuned" not in seen


def test_env_gives_a_host_file_and_names_mistakes(weft):
    weft.book(RING)
    assert run("intent", "env", "job", "--hostfile", home=weft.home).out.split()[::2] == [
        "gpu01",
        "gpu09",
        "gpu02",
    ]
    ran = run("intent", "env", "job", "--host", "gpu05", home=weft.home)
    assert (ran.status, ran.out) == (2, "") and "not one of the job's hosts" in ran.err
    weft.client.cancel("job")
    ran = run("intent", "env", "job", home=weft.home)
    assert (ran.status, ran.out) == (1, "") and "CANCELLED" in ran.err
