"""What `weft --help` costs, beside starting Python and importing gRPC. In processor time."""

from __future__ import annotations

import argparse
import resource
import statistics
import subprocess
import sys
import sysconfig
from pathlib import Path

from benchmarks.workload import progress

WEFT = str(Path(sysconfig.get_path("scripts")) / "weft")
BASELINE = 'python -c "import grpc"'
COMMANDS = {
    BASELINE: [sys.executable, "-c", "import grpc"],
    "weft --help": [WEFT, "--help"],
    "weft intent --help": [WEFT, "intent", "--help"],
}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks startup", description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    rounds = range(parser.parse_args(arguments).rounds)
    turns = [{name: _seconds(each) for name, each in COMMANDS.items()} for _ in progress(rounds, "starting")]
    medians = {name: statistics.median(turn[name] for turn in turns) for name in COMMANDS}
    for name, seconds in medians.items():
        print(f"{name:<28}{seconds * 1000:7.1f} ms {seconds / medians[BASELINE]:6.2f}x")


def _seconds(command: list[str]) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    output = subprocess.run(command, check=True, capture_output=True).stdout
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    assert b"Usage:" in output or "--help" not in command
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
