import itertools
import math
import shutil
import subprocess
import sys
from contextlib import ExitStack

from intents.client.fabric import Packet
from mininet_labs.trial import Trial

HOSTS = ["gpu1", "gpu2", "gpu3", "gpu4"]
FLOODS = {"noise1": "noise4", "noise2": "noise3", "noise3": "noise2", "noise4": "noise1"}
QUARTER_BPS = 100e9
TIMEOUT_S = 40


def all_reduce_s(trial: Trial, *, flooded: bool = False) -> float:
    """Infinite if the job does not finish."""
    mpirun = ["mpirun", "--host", ",".join(HOSTS), "/usr/bin/python3", trial.folder / "allreduce.py"]
    with ExitStack() as stack:
        for host, target in FLOODS.items() if flooded else ():
            flood = trial.start(host, sys.executable, trial.folder / "flood.py", target, TIMEOUT_S + 10)
            if started := stack.enter_context(flood).stdout:
                started.readline()
        with trial.timed(), trial.start(HOSTS[0], *mpirun) as job:
            try:
                output, _ = job.communicate(timeout=TIMEOUT_S)
            except subprocess.TimeoutExpired:
                trial.note(f"It did not finish in {TIMEOUT_S} s.")
                return math.inf
    if job.returncode:
        trial.require(False, f"mpirun ended with status {job.returncode}; is python3-mpi4py installed?")
    trial.note(output)
    return float(output.split()[0])


def check(trial: Trial) -> None:
    def expect_time(case: str, at_most: float) -> None:
        ratio = times[case] / times["alone"]
        took = f"took {ratio:.2f} times its time alone" if math.isfinite(ratio) else "did not finish"
        trial.expect(ratio <= at_most, f"it {took}; expected at most {at_most} times", timed=True)

    if not shutil.which("mpirun"):
        trial.require(False, "this exercise needs the openmpi-bin and python3-mpi4py packages")

    trial.step("Run the job alone, with nothing booked.")
    times = {"alone": all_reduce_s(trial)}

    trial.step("Book quiet.yaml, and run it on the idle fabric.")
    held_bps = sum(sum(decision.held_bps) for decision in trial.book(trial.work / "quiet.yaml"))
    trial.expect_rate("of each NIC, the booking", held_bps, at_most=QUARTER_BPS)
    times["quiet"] = all_reduce_s(trial)
    expect_time("quiet", 1.1)
    trial.cancel_all()

    trial.step("Book busy.yaml, flood every link to a spine both ways, and run it again.")
    trial.book(trial.work / "busy.yaml")
    pairs = list(itertools.permutations(HOSTS, 2))
    booked = sum(bool(trial.weft.fabric.trace(Packet(*pair)).intent) for pair in pairs)
    trial.expect(booked == len(pairs), f"{booked} of the {len(pairs)} pairs of ranks are booked")
    times["busy"] = all_reduce_s(trial, flooded=True)
    expect_time("busy", 1.2)
    trial.cancel_all()

    trial.step("For comparison, run it under the flood with nothing booked.")
    times["flooded, unbooked"] = all_reduce_s(trial, flooded=True)
    finished = [(case, seconds) for case, seconds in times.items() if math.isfinite(seconds)]
    trial.plot("One all-reduce, in the runs that finished", "", "seconds", {"job": finished})
