"""Changes one running job's traffic at a random moment, and times how long the API takes to show it.

Both fabrics are equally full of jobs that are sending. The controller is a real one, with its switches in the
twin, and is held to the read budgets of real switches. Times are by the wall clock.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.serve import FULL_GPUS, fill
from benchmarks.workload import MOST_ACTIVE, SHAPES, llama_shaped
from controller.api.embedded import EmbeddedController
from controller.devices.twin import Twin
from controller.devices.twin.counting import Growth
from controller.devices.twin.flows import OfferedFlow
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.time import SECOND_US
from controller.service.gc_tuning import keep_pauses_short
from controller.service.settings import Settings
from controller.service.telemetry.sweeps import PORTS_PER_ROUND
from controller.topology import shapes
from controller.topology.document import fabric_from_document
from intents.client import Client
from intents.home import Home
from intents.model import State

SMALL_GPUS = 1024
# Parts of each NIC's share: before a job's first change, after it, and after its second.
LOADS = (0.5, 0.2, 0.4)
# Only the newest period.
NOW_US = 1
TOLERANCE = 0.02
PATIENCE_S = 60
SETTLING_ROUNDS = 7


class _SteadyTwin(Twin):
    """Solves one job's traffic apart, where the twin would stop the controller to solve every job's again.

    That gives the same rates while no link is full. Once started, traffic stays on the paths that it has.
    """

    is_steady = False

    def rewriting(self) -> None:
        if not self.is_steady:
            super().rewriting()

    def start(self, flows: Mapping[str, list[OfferedFlow]], apart: Iterable[str]) -> dict[str, Growth]:
        """Starts every job's flows, and returns what these jobs' add to the counters."""
        self.offer([flow for each in flows.values() for flow in each])
        self._present_growth()
        self.is_steady = True
        return {name: Growth(self.fabric, self._wiring, *self._solve(flows[name])) for name in apart}

    def add(self, growth: Growth, times: float) -> float:
        """Returns the moment at which the traffic changed."""
        seconds = (self._clock() - self._totalled_us) / SECOND_US
        for switch, rates in growth.bytes_per_s.items():
            for counter, rate in rates.items():
                self._present_growth().bytes_per_s[switch][counter] += times * rate
                self._totals[switch][counter] -= times * rate * seconds
        return time.monotonic()


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks notice", description=__doc__)
    parser.add_argument("--gpus", type=int, choices=SHAPES, default=FULL_GPUS)
    parser.add_argument("--changes", type=int, default=8, help="of each kind, on each fabric")
    parser.add_argument(
        "--interval",
        type=float,
        default=Settings.counter_interval_s,
        help="seconds in a round; raise it on a busy machine",
    )
    options = parser.parse_args(arguments)
    keep_pauses_short()
    small = fabric_from_document(shapes.llama3(pods=2, racks_per_pod=32, cores_per_plane=5))
    baseline, large = (
        _measure(each, options.changes, options.interval) for each in (small, llama_shaped(options.gpus))
    )
    for kind, seconds in large.items():
        print(f"{kind}: {seconds / baseline[kind]:.2f} times as long as on {SMALL_GPUS:,} GPUs")


def _measure(fabric: Fabric, changes: int, interval_s: float) -> dict[str, float]:
    gpus = len(fabric.nic_cable)
    jobs, twin = round(MOST_ACTIVE * gpus / FULL_GPUS), _SteadyTwin(fabric)
    with tempfile.TemporaryDirectory(prefix="weft-") as folder:
        home = Home(Path(folder))
        home.create()
        fill(home.database, fabric, jobs, jobs)
        with (
            EmbeddedController(
                fabric, home.path, twin=twin, ration_twin=True, counter_interval_s=interval_s
            ) as embedded,
            Client(home=home.path, timeout_s=600) as client,
        ):
            while client.fabric.status().intents.get(State.ACTIVE) != jobs:
                time.sleep(0.5)
            ports = sum(len(fabric.links_from(switch)) for switch in fabric.switches.tolist())
            sweep_s = ports / PORTS_PER_ROUND * interval_s
            print(f"{gpus:,} GPUs, {jobs:,} jobs; by its budget, a sweep takes {sweep_s:.1f} s", flush=True)
            return _Experiment(embedded, client, twin).run(changes)


class _Experiment:
    def __init__(self, embedded: EmbeddedController, client: Client, twin: _SteadyTwin) -> None:
        self._call, self._client, self._twin, self._random = embedded.call, client, twin, Random(0)
        self._interval_s = embedded.controller.settings.counter_interval_s
        cache = embedded.controller.cache
        # At their full shares.
        self._flows = {each.intent.name: _flows_of(cache.grants[n]) for n, each in cache.intents.items()}
        self._loads = dict.fromkeys(self._flows, LOADS[0])
        self._sent: Counter[str] = Counter()
        for name in self._flows:
            self._note(name, LOADS[0])

    def run(self, changes: int) -> dict[str, float]:
        self._settle()
        flows = {name: [_scaled(flow, LOADS[0]) for flow in each] for name, each in self._flows.items()}
        names = self._random.sample(list(flows), min(len(flows), 2 * changes))
        growth = self._call(lambda _: self._twin.start(flows, names))
        # Every job has just started, so on the large fabric most are still waiting to be read closely.
        self._settle()
        began_s, began_cpu_s, means = time.monotonic(), time.process_time(), {}
        kinds = (
            ("in the fabric's matrix, with nobody asking about the job", self._matrix_shows),
            ("in the job's report and its own matrix", self._report_shows),
        )
        for place, (kind, shows) in enumerate(kinds):
            chosen = (names[(place * changes + each) % len(names)] for each in range(changes))
            times = [self._time(name, growth[name], shows) for name in chosen]
            means[kind] = statistics.mean(times)
            print(f"  {kind:<58}{means[kind]:5.2f} s (mean), {max(times):.2f} s (worst)", flush=True)
        used = (time.process_time() - began_cpu_s) / (time.monotonic() - began_s)
        print(f"  the controller, the twin and this client used {used:.0%} of a core")
        return means

    def _settle(self) -> None:
        """Until every job's meter has been read a few times."""
        focus = self._call(lambda controller: controller.telemetry.focus)
        last_round = focus.rounds + SETTLING_ROUNDS
        while focus.rounds < last_round:
            time.sleep(0.1)

    def _time(self, name: str, growth: Growth, shows: Callable[[str], bool]) -> float:
        old = self._loads[name]
        new = self._loads[name] = LOADS[2] if old == LOADS[1] else LOADS[1]
        self._note(name, new - old)
        time.sleep(self._random.uniform(0, self._interval_s))
        changed_s: float = self._call(lambda _: self._twin.add(growth, (new - old) / LOADS[0]))
        while not shows(name):
            if time.monotonic() - changed_s > PATIENCE_S:
                raise SystemExit(f"the new rate of {name} did not show within {PATIENCE_S} s")
            time.sleep(self._interval_s / 10)
        return time.monotonic() - changed_s

    def _note(self, name: str, load: float) -> None:
        for leaf, bps in self._by_leaf(name):
            self._sent[leaf] += round(load * bps)

    def _by_leaf(self, name: str) -> Iterator[tuple[str, float]]:
        fabric = self._twin.fabric
        for flow in self._flows[name]:
            yield fabric.names[fabric.nic_leaf[flow.source_nic]], flow.rate_bps or 0

    def _matrix_shows(self, name: str) -> bool:
        """The rows of its leaves, which hold its neighbours' traffic too."""
        rows: Counter[str] = Counter()
        for cell in self._client.telemetry.matrix(last_us=NOW_US).cells:
            rows[cell.source] += cell.bps
        return all(_is_near(rows[leaf], self._sent[leaf]) for leaf, _ in self._by_leaf(name))

    def _report_shows(self, name: str) -> bool:
        telemetry, bps = self._client.telemetry, self._loads[name] * sum(n for _, n in self._by_leaf(name))
        is_right = partial(_is_near, expected=bps)
        return is_right(
            sum(each.delivered_bps for each in telemetry.report(name, last_us=NOW_US).directions)
        ) and is_right(sum(cell.bps for cell in telemetry.matrix(name, last_us=NOW_US).cells))


def _flows_of(grant: Grant) -> list[OfferedFlow]:
    """One from each sender, to a receiver of its stream that has no other."""
    flows = []
    for lane in grant.lanes:
        senders, receivers = (
            np.argsort(each, kind="stable") for each in (lane.sender_stream, lane.receiver_stream)
        )
        columns = lane.sender_nic[senders], lane.receiver_nic[receivers], lane.sender_bps[senders]
        for source, destination, bps in zip(*(each.tolist() for each in columns), strict=True):
            flows.append(OfferedFlow(source, destination, bps, elastic=False))
    return flows


def _scaled(flow: OfferedFlow, load: float) -> OfferedFlow:
    return flow._replace(rate_bps=(flow.rate_bps or 0) * load)


def _is_near(bps: float, expected: float) -> bool:
    return abs(bps - expected) <= TOLERANCE * expected
