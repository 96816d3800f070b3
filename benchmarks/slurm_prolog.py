"""What the Slurm prolog costs a job, beside starting Python and importing gRPC."""

from __future__ import annotations

import argparse
import itertools
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

from controller.api.embedded import EmbeddedController
from controller.topology.reading import read_topology
from intents.slurm.records import HookOutcome, Records
from intents.slurm.site import read_site

TOPOLOGY = Path(__file__).resolve().parents[1] / "examples" / "leaf-spine.yaml"
PROLOG = str(Path(sysconfig.get_path("scripts")) / "weft-slurm-prolog")
BASELINE = 'python -c "import grpc"'


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks slurm_prolog", description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args(arguments).rounds
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with EmbeddedController(read_topology(TOPOLOGY).fabric, folder / "home") as weft:
            times = _measure(weft, folder, rounds)
    for label, each in times.items():
        median = statistics.median(each)
        print(f"{label:<46} {median * 1000:7.1f} ms {median / statistics.median(times[BASELINE]):6.2f}x")


def _measure(weft: EmbeddedController, folder: Path, rounds: int) -> dict[str, list[float]]:
    """The cases take turns, so that they meet the same noise. There is no Slurm, so squeue is not counted."""
    common = f"ClusterName=bench\nJobDir={folder}\nSlurmBin={folder}\nHome={weft.home.path}\n"
    (folder / "up").write_text(common)
    (folder / "down").write_text(f"{common}Address=unix:{folder}/nobody\nOnUnreachable=best-effort\n")
    records, numbers = Records(read_site(folder / "up")), itertools.count(1)

    def prolog(comment: str, site: str, expected: HookOutcome | None) -> float:
        job = str(next(numbers))
        env = {"SLURM_JOB_ID": job, "SLURM_JOB_NODELIST": "gpu[01-16]", "SLURM_JOB_COMMENT": comment}
        # JOURNAL_STREAM keeps it out of the system log.
        seconds = _time([PROLOG], env | {"WEFT_SLURM_CONF": str(folder / site), "JOURNAL_STREAM": ""})
        record = records.read(job)
        if (record and record.outcome) != expected:
            raise SystemExit(f"expected {expected}, not {record}")
        if record and expected is HookOutcome.BOOKED:
            with weft.client() as client:
                client.cancel(record.intent)
        return seconds

    request = "weft: ring 100Gbps"
    cases = {
        BASELINE: lambda: _time([sys.executable, "-c", "import grpc"], {}),
        "a job that does not ask": lambda: prolog("run 7", "up", None),
        "start, one call that finds no controller, exit": lambda: prolog(
            request, "down", HookOutcome.BEST_EFFORT
        ),
        "a ring of 16, until ACTIVE on the twin": lambda: prolog(request, "up", HookOutcome.BOOKED),
    }
    times: dict[str, list[float]] = {label: [] for label in cases}
    for _ in range(rounds):
        for label, case in cases.items():
            times[label].append(case())
    return times


def _time(command: list[str], env: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=env, check=True, capture_output=True)
    return time.perf_counter() - start
