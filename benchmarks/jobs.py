"""Times unmodified Open MPI and PyTorch jobs in a lab: alone, flooded, and booked by `weft run`. Needs root.

Four ranks all-reduce across two spines. Every leaf also has a host that floods another leaf's with more than
its uplinks carry, so the flood crosses every spine link both ways. docs/performance.md has the method.
"""

from __future__ import annotations

import argparse
import math
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

from controller.topology.reading import parse_topology
from intents import Client
from intents.errors import WeftError
from intents.home import Home
from mininet_labs.classroom.catalogue import BUILT_IN
from mininet_labs.lab import Lab
from mininet_labs.requirements import SWITCH_KINDS
from mininet_labs.system import LabError, wait_until
from mininet_labs.traffic import FRAME_BYTES, TCP_PAYLOAD_BYTES

HOSTS = ("gpu1", "gpu2", "gpu3", "gpu4")
SPINES = ("spine1", "spine2")
LINK_BPS = 400e9
SCALE = {"ovs": 100_000, "bmv2": 200_000}
WORKLOADS = ("mpi", "mpi-ring", "ddp")

_TIMEOUT_S = 180
_WEFT = (sys.executable, "-m", "controller.cli")
_TOOLS = BUILT_IN / "real-all-reduce"
RING = ("--mca", "coll_tuned_use_dynamic_rules", "1", "--mca", "coll_tuned_allreduce_algorithm", "4")
# Debian's mpi4py belongs to Debian's Python.
MPI_PYTHON = "/usr/bin/python3"
# One torchrun on each host. It fails if any does, and passes SIGTERM on.
_TORCHRUNS = """
python=$1 torchrun=$2 port=$3; shift 3
trap 'kill $started' TERM
rank=0
for host in $(echo "${WEFT_GLOO_HOSTS:-gpu1,gpu2,gpu3,gpu4}" | tr , ' '); do
    "$python" -m controller.cli lab exec "$host" -- \\
        "$torchrun" --nnodes 4 --node-rank $rank --master-addr gpu1 --master-port "$port" "$@" &
    started="$started $!" rank=$((rank + 1))
done
for each in $started; do wait $each || { kill $started; wait; exit 1; }; done
"""
_TCP_FLOOD = 'until iperf3 --client "$1" --parallel 8 --congestion cubic --time "$2" >/dev/null; do :; done'


class Case(NamedTuple):
    percent: int
    flooded: bool
    # The most that it may take, as a multiple of the time alone.
    target: float = math.inf


CASES = {
    "alone": Case(0, False),
    "unbooked-flood": Case(0, True),
    "booked-idle": Case(25, False, 1.1),
    "booked-flood": Case(95, True, 1.2),
}


class Timing(NamedTuple):
    # For one all-reduce; infinite if the job was stopped.
    seconds: float
    # From typing the command to its end.
    elapsed_s: float
    # What the least busy uplink carried meanwhile, as a part of its speed.
    least_load: float
    output: str

    def __repr__(self) -> str:
        return f"{self.seconds:.3f} s"


def topology(leaves: int = 4) -> str:
    """With two leaves, ranks alternate between them, so their flows can collide."""
    placed = "".join(
        f"  - {{a: {host}, b: leaf{rank % leaves + 1}, speed: 400Gbps}}\n" for rank, host in enumerate(HOSTS)
    )
    placed += "".join(f"  - {{a: noise{n}, b: leaf{n}, speed: 1Tbps}}\n" for n in range(1, leaves + 1))
    return f"""
hosts: {{"gpu[1-4]": {{}}, "noise[1-{leaves}]": {{}}}}
switches: {{"leaf[1-{leaves}]": {{}}, "spine[1-2]": {{}}}}
links:
{placed}  - {{a: "leaf[1-{leaves}]", b: "spine[1-2]", speed: 400Gbps}}
"""


def hold_routes(home: Path) -> None:
    """Traffic engineering would move the flood off the job's links within 30 s, and flatter the figures."""
    Home(home).create()
    if not (configuration := Home(home).configuration).exists():
        configuration.write_text("te_interval: off\n")


def lacking(workload: str) -> str:
    """What this machine needs before it can run the workload, if anything."""
    if workload == "ddp":
        return "" if shutil.which("torchrun") else "PyTorch, with torchrun on the path"
    finds = (MPI_PYTHON, "-c", "import mpi4py")
    if all(map(shutil.which, ("mpirun", MPI_PYTHON))) and not subprocess.run(finds, check=False).returncode:
        return ""
    return "the openmpi-bin and python3-mpi4py packages"


@dataclass
class Bench:
    """Runs jobs in a lab of `topology()`."""

    lab: Lab
    size_bytes: int = 512 * 1024
    rounds: int = 6
    intent: str = "{percent}% among gpu[1-4] for 10m"
    flood: str = "udp"

    def __post_init__(self) -> None:
        status = self.lab.status()
        self._is_routed = status["switch"] == "frr"
        self.link_bps = LINK_BPS / status["scale"]
        self._leaves = [each["name"] for each in status["switches"] if each["name"] not in SPINES]
        self.uplinks = [(leaf, spine) for leaf in self._leaves for spine in SPINES]
        self._launches = 0

    @property
    def wire_s(self) -> float:
        """The least that an all-reduce can take: a NIC sends 2(n-1)/n of the size, in TCP segments."""
        sent_bytes = self.size_bytes * 2 * (len(HOSTS) - 1) / len(HOSTS) * FRAME_BYTES / TCP_PAYLOAD_BYTES
        return 8 * sent_bytes / self.link_bps

    def time(self, workload: str, case: Case, timeout_s: float = _TIMEOUT_S) -> Timing:
        command = self._command(workload)
        if case.percent:
            command = [*_WEFT, "run", self.intent.format(percent=case.percent), "--", *command]
        self._settle()
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            # The flood ends first, so that a job that is stopped can tell its ranks.
            with ExitStack() as job, self.flooding(timeout_s + 30) if case.flooded else nullcontext():
                before, start = self.sent_bytes(self.uplinks), time.monotonic()
                status = _wait(job.enter_context(self._running(command, log)), timeout_s)
                after, elapsed_s = self.sent_bytes(self.uplinks), time.monotonic() - start
            log.seek(0)
            output = log.read()
        found = re.search(r"([\d.]+) s for each", output)
        if status or (status == 0 and not found):
            raise LabError(f"the job ended with status {status}:\n{output}")
        seconds = float(found[1]) if found and status == 0 else math.inf
        least_bytes = min(new - old for old, new in zip(before, after, strict=True))
        return Timing(seconds, elapsed_s, 8 * least_bytes / elapsed_s / self.link_bps, output)

    def _command(self, workload: str) -> list[object]:
        sizes = (self.size_bytes, self.rounds)
        if workload == "ddp":
            # A job that was stopped may still hold its port.
            self._launches += 1
            launch = (sys.executable, shutil.which("torchrun"), 29_500 + self._launches)
            return ["sh", "-c", _TORCHRUNS, "sh", *launch, Path(__file__).with_name("ddp_job.py"), *sizes]
        mpirun = ["mpirun", "--host", ",".join(HOSTS), *(RING if workload == "mpi-ring" else ())]
        return [*_WEFT, "lab", "exec", HOSTS[0], "--", *mpirun, MPI_PYTHON, _TOOLS / "allreduce.py", *sizes]

    @contextmanager
    def _running(self, command: list[object], log: IO[str]) -> Iterator[subprocess.Popen[bytes]]:
        env = os.environ | {"WEFT_HOME": str(self.lab.home)}
        words = list(map(str, command))
        with subprocess.Popen(words, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process:
            try:
                yield process
            finally:
                process.terminate()
                if _wait(process, 15) is None:
                    process.kill()

    def _settle(self) -> None:
        with Client(home=self.lab.home) as weft:
            wait_until(lambda: (now := weft.fabric.status()).switches_in_sync == now.switches, "the switches")

    @contextmanager
    def flooding(self, seconds: float) -> Iterator[None]:
        hosts = [f"noise{n}" for n in range(1, len(self._leaves) + 1)]
        with ExitStack() as stack:
            for host, target in zip(hosts, reversed(hosts), strict=True):
                if self.flood == "tcp":
                    stack.enter_context(self.lab.start(target, "timeout", seconds, "iperf3", "-s", "-i0"))
                    flood = ("timeout", seconds, "sh", "-c", _TCP_FLOOD, "sh", target, round(seconds))
                    stack.enter_context(self.lab.start(host, *flood))
                else:
                    flood = (sys.executable, _TOOLS / "flood.py", target, seconds)
                    # Ranks spin while they wait, and must not weaken the flood.
                    stack.enter_context(self.lab.start(host, "nice", "-n", "-15", *flood))
            links = self.uplinks + [(spine, leaf) for leaf, spine in self.uplinks]
            before = self.sent_bytes(links)
            wait_until(
                lambda: all(b - a > 100_000 for a, b in zip(before, self.sent_bytes(links), strict=True)),
                "the flood to cross every link both ways",
                timeout_s=20,
            )
            yield

    def sent_bytes(self, links: list[tuple[str, str]]) -> list[int]:
        sent = {}
        # Routers have a network namespace each, and other switches share one.
        for switch in {source for source, _ in links} if self._is_routed else SPINES[:1]:
            with self.lab.start(switch, "cat", "/proc/net/dev") as reader:
                rows = (line.replace(":", " ").split() for line in reader.communicate()[0].splitlines()[2:])
                sent |= {row[0]: int(row[9]) for row in rows}
        return [sent[self.lab.find_port(f"{source}:{target}")[1]] for source, target in links]


def _wait(process: subprocess.Popen[bytes], timeout_s: float) -> int | None:
    try:
        return process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        return None


def describe(name: str, timing: Timing, alone_s: float | None) -> str:
    case = CASES[name]
    if math.isinf(timing.seconds):
        text = f"stopped unfinished after {timing.elapsed_s:.0f} s"
        if case.percent and timing.output:
            text += f" (its output ended: {timing.output[-500:]!r})"
    else:
        text = f"{timing.seconds:.3f} s (the run took {timing.elapsed_s:.0f} s)"
        if alone_s and name != "alone":
            text += f", {timing.seconds / alone_s:.2f} times its time alone"
    if alone_s and timing.seconds > case.target * alone_s:
        text += f", which MISSES {case.target}"
    return text + (f"; every uplink was at least {timing.least_load:.0%} full" if case.flooded else "")


def _options(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks jobs", description=__doc__)
    parser.add_argument("--switch", choices=SWITCH_KINDS, required=True)
    parser.add_argument("--workload", choices=WORKLOADS, nargs="+", default=WORKLOADS)
    parser.add_argument("--case", choices=CASES, nargs="+", default=list(CASES))
    parser.add_argument("--leaves", type=int, choices=(2, 4), default=4, help="with 2, flows can collide")
    parser.add_argument("--flood", choices=("udp", "tcp"), default=Bench.flood)
    parser.add_argument("--intent", default=Bench.intent, help="what `weft run` books; default: %(default)r")
    parser.add_argument("--scale", type=float, help="the lab's scale")
    parser.add_argument("--bytes", type=int, default=Bench.size_bytes, help="the size of an all-reduce")
    parser.add_argument("--rounds", type=int, default=Bench.rounds, help="how many all-reduces are timed")
    parser.add_argument("--timeout", type=float, default=_TIMEOUT_S, help="seconds until a job is stopped")
    parser.add_argument("--home", type=Path, help="the lab's WEFT_HOME, to look into it while it runs")
    parser.add_argument("--verbose", action="store_true", help="show what each job and `weft run` printed")
    options = parser.parse_args(arguments)
    if options.rounds < 1 or options.bytes < 8:
        parser.error("--rounds must be at least 1, and --bytes at least 8")
    return options


def _compare(bench: Bench, workload: str, options: argparse.Namespace) -> bool:
    """Whether every target was met."""
    alone_s, met = None, True
    for name in options.case:
        timing = bench.time(workload, CASES[name], options.timeout)
        alone_s = timing.seconds if name == "alone" else alone_s
        met &= not alone_s or timing.seconds <= CASES[name].target * alone_s
        print(timing.output * options.verbose, end="")
        print(f"{options.switch}, {workload}, {name}: {describe(name, timing, alone_s)}", flush=True)
    return met


def main(arguments: list[str]) -> int:
    options = _options(arguments)
    scale = options.scale or SCALE[options.switch]
    fabric = parse_topology(f"scale: {scale}{topology(options.leaves)}").fabric
    met = True
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(options.home or Path(folder))
        try:
            hold_routes(lab.home)
            lab.up(fabric, options.switch, tied=True)
            with ExitStack() as stack:
                stack.callback(lab.down)
                bench = Bench(lab, options.bytes, options.rounds, options.intent, options.flood)
                print(f"At a NIC's full speed, an all-reduce takes {bench.wire_s:.3f} s.", flush=True)
                for workload in options.workload:
                    if missing := lacking(workload):
                        print(f"{workload} is skipped: it needs {missing}")
                    else:
                        met &= _compare(bench, workload, options)
        except WeftError as error:
            print(error, file=sys.stderr)
            return 1
    return 0 if met else 1
