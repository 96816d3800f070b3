"""Starts a real `weft serve` on a stored fabric full of bookings: its time, its memory and its replies.

Every switch runs in the twin, inside that process, and starts empty. Times are its processor time, bar those
of calls. Memory includes its planner processes. It reads /proc, so it needs Linux.
"""

from __future__ import annotations

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from uuid import UUID

import numpy as np

from benchmarks.memory import PeakMemory
from benchmarks.workload import MOST_ACTIVE, SHAPES, background, llama_shaped, question
from controller.model.fabric import Fabric
from controller.model.records import IntentRecord
from controller.model.time import system_clock
from controller.planning.admission.planner import Planner
from controller.service.access.callers import ADMIN
from controller.service.gc_tuning import keep_pauses_short
from controller.service.state.cache import IntentCache
from controller.service.state.holdings import Holdings
from controller.service.state.transaction import Transaction
from controller.store import Store
from intents.client import Client
from intents.client.errors import Unavailable
from intents.client.fabric import Packet
from intents.home import Home
from intents.model import State

FULL_GPUS, FULL_BOOKINGS = 131_072, 10_000
IDLE_S = 20
TRACES = 50
GB = 10**9


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks serve", description=__doc__)
    parser.add_argument("--gpus", type=int, nargs="+", choices=SHAPES, default=[24_576, 65_536, FULL_GPUS])
    parser.add_argument("--bookings", type=int, help="by default, 10,000 for each 131,072 GPUs")
    parser.add_argument("--memory", type=float, default=12, metavar="GB", help="stop it beyond this")
    parser.add_argument(
        "--keep", type=Path, metavar="FOLDER", help="for the databases, to use them again within the hour"
    )
    options = parser.parse_args(arguments)
    keep_pauses_short()
    with tempfile.TemporaryDirectory(prefix="weft-") as temporary:
        for gpus in options.gpus:
            count = options.bookings or FULL_BOOKINGS * gpus // FULL_GPUS
            active = min(count, MOST_ACTIVE, MOST_ACTIVE * gpus // FULL_GPUS)
            fabric, home = llama_shaped(gpus), Home(Path(temporary) / str(gpus))
            filled = (options.keep or Path(temporary)) / f"{gpus}-{count}.db"
            print(f"{gpus:,} GPUs, {len(fabric.switches):,} switches, {count:,} bookings, {active:,} running")
            if not filled.exists():
                fill(filled, fabric, count, active)
            home.create()
            shutil.copy(filled, home.database)
            with (
                _serving(home, options.memory * GB) as server,
                Client(home=home.path, timeout_s=600) as client,
            ):
                _measure(server, client, fabric, count, active)


def fill(database: Path, fabric: Fabric, count: int, active: int) -> None:
    now_us = system_clock()
    booked = background(fabric, Planner(fabric), count, active=active, now_us=now_us)
    database.parent.mkdir(parents=True, exist_ok=True)
    store = Store(database)
    store.take_over()
    tx = Transaction(Holdings(fabric), IntentCache(), store.documents, lambda *_: None, now_us)
    tx.changes.fabric = fabric
    for request, grant in booked:
        record = IntentRecord(
            number=request.number,
            id=str(UUID(int=request.number)),
            tenant=ADMIN.acting_for(""),
            intent=request.intent,
            window=request.window,
            state=State.SCHEDULED,
            created_us=now_us,
            updated_us=now_us,
        )
        tx.book(record, grant, "CREATED")
    store.commit(tx.changes)
    store.close()


class _Server:
    def __init__(self, process: subprocess.Popen[bytes], memory: PeakMemory, most_bytes: float) -> None:
        self._process, self.memory, self._most_bytes = process, memory, most_bytes
        self._started_s = time.monotonic()

    @property
    def seconds(self) -> float:
        user, system = Path(f"/proc/{self._process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def report_when(self, stage: str, reached: Callable[[], object], pause_s: float = 0.1) -> float:
        """Gives its processor time then."""
        while True:
            if self._process.poll() is not None:
                raise SystemExit(f"the controller stopped with status {self._process.returncode}")
            if self.memory.bytes > self._most_bytes:
                raise SystemExit(f"stopped at {self.memory.bytes / GB:.2f} GB, before it {stage}")
            if reached():
                seconds, wall_s = self.seconds, time.monotonic() - self._started_s
                figures = f"{seconds:7.1f} s {self.memory.bytes / GB:6.2f} GB ({wall_s:.1f} s of wall time)"
                print(f"  {stage:<44}{figures}", flush=True)
                return seconds
            time.sleep(pause_s)


@contextmanager
def _serving(home: Home, most_bytes: float) -> Iterator[_Server]:
    home.address_file.unlink(missing_ok=True)
    command = [sys.executable, "-m", "controller.cli", "serve"]
    with (home.path / "log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | {"WEFT_HOME": str(home.path)}, stderr=log)
    try:
        with PeakMemory(process.pid) as memory:
            server = _Server(process, memory, most_bytes)
            server.report_when("listens", home.read_address)
            yield server
    finally:
        process.kill()
        process.wait()


def _measure(server: _Server, client: Client, fabric: Fabric, count: int, active: int) -> None:
    def answers() -> bool:
        try:
            return bool(client.get(f"job-{count - 1}"))
        except Unavailable:
            return False

    def in_sync() -> bool:
        status = client.fabric.status()
        return status.switches_in_sync == status.switches and not status.intents.get(State.INSTALLING)

    def milliseconds(call: Callable[[], object], rounds: int, pause_s: float = 0) -> str:
        times = []
        for _ in range(rounds):
            time.sleep(pause_s)
            began = time.perf_counter()
            assert call()
            times.append(1000 * (time.perf_counter() - began))
        return f"{statistics.median(times):7.1f} ms (median), {max(times):.0f} ms (worst)"

    answered_s = server.report_when("answers", answers)
    programmed_s = server.report_when("has programmed every switch", in_sync, 0.5)
    print(f"  {'programmed, against its first answer':<44}{programmed_s / answered_s:7.2f} times")
    states = client.fabric.status().intents
    assert (states[State.ACTIVE], sum(states.values())) == (active, count), states
    for hosts in np.random.default_rng(0).choice(fabric.hosts, (TRACES, 2), replace=False).tolist():
        trace = client.fabric.trace(Packet(*(fabric.names[host] for host in hosts)))
        assert trace.delivered, trace

    time.sleep(IDLE_S)
    before_s = server.seconds
    time.sleep(IDLE_S)
    print(f"  {'idle':<44}{100 * (server.seconds - before_s) / IDLE_S:7.1f} % of a core")
    print(f"  {'a read':<44}{milliseconds(lambda: client.get('job-0'), 200, 0.05)}")
    asked = replace(question(fabric, 20_000).intent, name="asked")
    planning = milliseconds(lambda: client.create(asked, validate_only=True).admitted, 15)
    print(f"  {'a 512-to-512 plan':<44}{planning}")
    print(f"  {'the same, until ACTIVE':<44}", end="")
    print(milliseconds(lambda: client.create(asked).admitted and client.wait("asked"), 1).partition(" (")[0])
    client.cancel("asked")
    print(f"  {'the most memory, with its planners':<44}{server.memory.bytes / GB:16.2f} GB", flush=True)
