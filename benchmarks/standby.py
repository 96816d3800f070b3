"""Kills the leader of a large fabric while it books, and times its standby's takeover against a cold start.

Both are real `weft serve` processes, on a PostgreSQL server of the benchmark's own. Every switch runs in the
twin, so each controller finds its switches empty, and programs them while it answers.
Processor time leaves out the planners.
"""

from __future__ import annotations

import argparse
import itertools
import os
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import TypeVar

from benchmarks.serve import FULL_BOOKINGS, FULL_GPUS, fill
from benchmarks.workload import GBPS, HOUR_US, MOST_ACTIVE, RACK_NICS, SHAPES, llama_shaped, question, racks
from controller.model.fabric import Fabric
from controller.model.time import system_clock
from controller.service.gc_tuning import keep_pauses_short
from controller.store.backup import restore
from intents.client import Client
from intents.client.errors import Unavailable
from intents.home import Home
from intents.model import Hose, Intent, State
from tests.support.postgres import Postgres, postgres_programs

T = TypeVar("T")

_TOKEN = "a-token-for-both-controllers-of-this-benchmark"
_PATIENCE_S = 900
_CALLS = ("a read", "a new booking", "a 512-to-512 plan")
_LONG_AFTER_US = 1000 * HOUR_US


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks standby", description=__doc__)
    parser.add_argument("--gpus", type=int, choices=[*SHAPES][1:], default=FULL_GPUS)
    parser.add_argument("--bookings", type=int, help="by default, 10,000 for each 131,072 GPUs")
    parser.add_argument("--seconds", type=float, default=5, help="of following, before the kill")
    parser.add_argument("--lease", type=float, default=3, metavar="SECONDS", help="longer, on a busy machine")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="as for `serve`, whose databases it uses")
    options = parser.parse_args(arguments)
    if postgres_programs() is None:
        raise SystemExit("this needs the PostgreSQL server: apt install postgresql")
    keep_pauses_short()
    count = options.bookings or FULL_BOOKINGS * options.gpus // FULL_GPUS
    active = min(count, MOST_ACTIVE, MOST_ACTIVE * options.gpus // FULL_GPUS)
    fabric = llama_shaped(options.gpus)
    print(f"{options.gpus:,} GPUs, {len(fabric.switches):,} switches, {count:,} bookings, {active:,} running")
    with tempfile.TemporaryDirectory(prefix="weft-") as folder, Postgres() as postgres:
        filled = (options.keep or Path(folder)) / f"{options.gpus}-{count}.db"
        if not filled.exists():
            fill(filled, fabric, count, active)
        restore(filled, url := postgres.new_database())
        _measure(Path(folder), url, fabric, count, options.seconds, options.lease)


def _measure(folder: Path, url: str, fabric: Fabric, count: int, seconds: float, lease_s: float) -> None:
    with ExitStack() as stack:
        began = time.monotonic()
        leader = stack.enter_context(_serving(folder / "leader", url, lease_s))
        scheduler = _Scheduler(fabric)
        print(f"  {'':<46}{'wall':>9}{'processor':>12}")
        cold = _serve_first_calls(leader, scheduler, fabric, "a cold start", began, 0)

        began = time.monotonic()
        standby = stack.enter_context(_serving(folder / "standby", url, lease_s))
        churn = stack.enter_context(ThreadPoolExecutor(1)).submit(scheduler.churn, leader.client)
        stack.callback(scheduler.stop.set)

        def lag_s() -> list[float]:
            if churn.done():
                raise SystemExit(f"the leader stopped answering: {churn.result()}")
            return standby.lag_s()

        standby.until(lag_s, pause_s=0.5)
        _report("the standby is ready", time.monotonic() - began, standby.processor_s)
        leader.until(leader.has_programmed_all, pause_s=0.5)

        scheduler.pause_s, lags = 0, []
        began, changes, used_s = time.monotonic(), scheduler.changes, standby.processor_s
        while time.monotonic() < began + seconds:
            time.sleep(0.25)
            lags += standby.until(lag_s)
        changes, used_s = scheduler.changes - changes, standby.processor_s - used_s
        print(f"  it followed {changes:,} calls at {1000 * used_s / changes:.1f} ms of processor time each")
        print(f"  and was at most {max(lags):.1f} s behind")

        began, used_s = time.monotonic(), standby.processor_s
        leader.process.kill()
        churn.result()
        warm = _serve_first_calls(standby, scheduler, fabric, "the kill", began, used_s)
        for call, cold_s, warm_s in zip(_CALLS, cold, warm, strict=True):
            share = (warm_s - lease_s) / cold_s
            print(f"  {call} took the lease of {lease_s:g} s, plus {share:.1%} of its time from cold")

        standby.until(standby.has_programmed_all, pause_s=0.5)
        scheduler.check(standby.client, count)
        print(f"  all {len(scheduler.live):,} bookings and {len(scheduler.cancelled):,} cancels have held")


def _serve_first_calls(
    served: _Served, scheduler: _Scheduler, fabric: Fabric, since: str, began: float, used_s: float
) -> list[float]:
    client, large = served.client, replace(question(fabric, 20_000).intent, name="asked")
    probes = (
        lambda: client.get("job-0"),
        lambda: scheduler.book(client),
        lambda: client.create(large, validate_only=True).admitted,
    )
    seconds = []
    for call, probe in zip(_CALLS, probes, strict=True):
        served.until(probe)
        seconds.append(time.monotonic() - began)
        _report(f"from {since} to {call}", seconds[-1], served.processor_s - used_s)
    return seconds


def _report(stage: str, wall_s: float, processor_s: float) -> None:
    print(f"  {stage:<46}{wall_s:7.2f} s{processor_s:10.2f} s", flush=True)


class _Scheduler:
    """Keeps its own account of what was acknowledged."""

    def __init__(self, fabric: Fabric) -> None:
        self.live: dict[str, Intent] = {}
        self.cancelled: list[str] = []
        self.changes = 0
        self.pause_s = 0.1
        self.stop = threading.Event()
        self._fabric, self._luck, self._numbers = fabric, Random(0), itertools.count()
        self._first_us = system_clock() + _LONG_AFTER_US

    def book(self, client: Client) -> bool:
        """Every other one starts now. The rest take all that two hosts can send, each in its own hour."""
        number, fabric = next(self._numbers), self._fabric
        a, b = (racks(fabric, rack, 1) for rack in self._luck.sample(range(len(fabric.hosts) // 2), 2))
        intent = Intent(name=f"new-{number}", demands=(Hose(a, b, RACK_NICS * GBPS),), duration_us=HOUR_US)
        if number % 2:
            rack = 2 * self._luck.randrange(len(fabric.hosts) // 2)
            a, b = (fabric.names[host] for host in fabric.hosts[rack : rack + 2].tolist())
            hose = Hose(a, b, RACK_NICS // 2 * 300 * GBPS)
            intent = replace(intent, demands=(hose,), start_us=self._first_us + number * HOUR_US)
        if admitted := client.create(intent).admitted:
            self.live[intent.name] = intent
            self.changes += 1
        return admitted

    def churn(self, client: Client) -> Unavailable | None:
        """Until it is stopped, or the leader is."""
        try:
            while not self.stop.wait(self.pause_s):
                self.book(client)
                if self._luck.random() < 0.5:
                    del self.live[name := self._luck.choice(list(self.live))]
                    client.cancel(name)
                    self.cancelled.append(name)
                    self.changes += 1
        except Unavailable as error:
            return error
        return None

    def check(self, client: Client, count: int) -> None:
        states = {booking.name: booking.state for booking in client.bookings()}
        running, waiting = (State.ACTIVE, State.INSTALLING), (State.SCHEDULED,)
        for name, intent in self.live.items():
            assert states[name] in (waiting if intent.start_us else running), name
        assert all(client.get(name).state is State.CANCELLED for name in self.cancelled)
        assert all(states[f"job-{index}"] in running + waiting for index in range(count))
        # The standby's calendar must have them too, or it would sell their room again.
        for intent in [each for each in self.live.values() if each.start_us][-20:]:
            assert not client.create(replace(intent, name="again"), validate_only=True).admitted, intent.name


class _Served:
    def __init__(self, process: subprocess.Popen[bytes], home: Home, client: Client) -> None:
        self.process, self.client, self._home = process, client, home

    @property
    def processor_s(self) -> float:
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def until(self, probe: Callable[[], T], pause_s: float = 0.02) -> T:
        deadline = time.monotonic() + _PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(Unavailable):
                if self._home.socket.exists() and (value := probe()):
                    return value
            time.sleep(pause_s)
        raise SystemExit(f"the controller stopped or hung:\n{(self._home.path / 'log').read_text()[-2000:]}")

    def lag_s(self) -> list[float]:
        """As it tells an operator. Empty unless it is a standby, and ready."""
        try:
            self.client.get("job-0")
        except Unavailable as error:
            return list(map(float, re.findall(r"is ready, and ([\d.]+) s behind", str(error))))
        return []

    def has_programmed_all(self) -> bool:
        status = self.client.fabric.status()
        return status.switches_in_sync == status.switches and status.intents.get(State.INSTALLING, 0) <= 1


@contextmanager
def _serving(folder: Path, url: str, lease_s: float) -> Iterator[_Served]:
    home = Home(folder)
    home.create()
    home.token_file.write_text(_TOKEN)
    home.configuration.write_text(f"lease: {lease_s:g}s")
    command = [sys.executable, "-m", "controller.cli", "serve", "--database", url]
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | {"WEFT_HOME": str(folder)}, stderr=log)
    try:
        with Client(f"unix:{home.socket}", token=_TOKEN, timeout_s=_PATIENCE_S) as client:
            yield _Served(process, home, client)
    finally:
        process.kill()
        process.wait()
