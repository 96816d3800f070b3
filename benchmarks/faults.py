"""Kills controllers under racing clients, and times failovers in a lab."""

from __future__ import annotations

import argparse
import signal
import statistics
import sys
import tempfile
from pathlib import Path

from tests.support.crashes import kill_under_load
from tests.support.failover import FABRIC, fail_over, pair_in, pinging
from tests.support.lab import running_lab
from tests.support.postgres import Postgres
from tests.support.processes import Served, controllers


def kill(served: list[Served], kills: int, seed: int) -> None:
    def progress(done: int) -> None:
        print(f"\r{done} of {kills} kills", end="", file=sys.stderr)

    counts = kill_under_load(served, kills, seed, progress)
    print("\nNothing was lost, doubled or oversold.")
    for what, count in counts.items():
        print(f"  {what:<28}{count:>8,}")


def time_failovers(switch: str, rounds: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Postgres() as server:
        home = Path(folder)
        (home / "fabric.yaml").write_text(FABRIC)
        with (
            running_lab(home, home / "fabric.yaml", switch) as lab,
            pair_in(lab, server.new_database()) as pair,
        ):
            for name, fault in (("killed", signal.SIGKILL), ("frozen", signal.SIGSTOP)):
                with pinging(lab) as pings:
                    seconds = [fail_over(pair, fault) for _ in range(rounds)]
                print(
                    f"{switch}, leader {name} {rounds} times: first commit after "
                    f"{statistics.median(seconds):.2f} s (median), {max(seconds):.2f} s (worst); "
                    f"{pings['lost']} of {pings['sent']:,} pings lost; no rule rewritten",
                    flush=True,
                )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks faults", description=__doc__)
    parser.add_argument("run", choices=("sqlite", "postgres", "ovs", "bmv2"), help="the last two need root")
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=10, help="failovers of each kind, in a lab")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    if options.run == "sqlite":
        with controllers() as make:
            kill([make().start()], options.kills, options.seed)
    elif options.run == "postgres":
        with Postgres() as server, controllers() as make:
            url = server.new_database()
            pair = [make("--database", url, configuration="lease: 1s").start() for _ in range(2)]
            kill(pair, options.kills, options.seed)
    else:
        time_failovers(options.run, options.rounds)
