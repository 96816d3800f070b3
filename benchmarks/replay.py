"""Replays a trace of GPU jobs on the twin's clock, with and without placement advice.

The trace has arrivals, durations and GPU counts only. docs/performance.md lists what else is assumed.
"""

from __future__ import annotations

import argparse
import csv
import heapq
import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.simulation import Connections, Simulation, connect
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.time import SECOND_US
from controller.planning.placement.proposals import PlacementRequest, fabric_load_bps, placed, propose
from controller.topology import shapes
from controller.topology.document import fabric_from_document
from intents.model import Collective, Intent, Pattern

DEFAULT_TRACE = Path(__file__).resolve().parents[2] / "shared/data/jobs/itp-cluster04.csv"
POLICIES = ("random hosts", "lowest-numbered hosts", "advice")
GPUS_PER_HOST = 8
RATE_BPS = 360 * 10**9
# The part of a job's traced duration that it spends communicating at RATE_BPS.
COMMUNICATING = 0.3
_RING = Intent(demands=(Collective(Pattern.RING, "job", RATE_BPS),), until_cancelled=True)
_NOBODY: Ints = np.zeros(0, dtype=np.int64)


class TracedJob(NamedTuple):
    arrival_s: float
    duration_s: float
    gpus: int


class Result(NamedTuple):
    """For a job of several hosts. The slowdown is its running time over the traced one."""

    admitted: bool
    slowdown: float
    wait_s: float


@dataclass
class _Running:
    job: TracedJob
    hosts: Ints
    flows: Connections
    admitted: bool
    began_s: float
    left_s: float
    stretch: float = 1.0


def read_trace(path: Path) -> list[TracedJob]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        rows = csv.DictReader(file)
        return sorted(
            TracedJob(float(r["submission_time"]), float(r["duration"]), int(r["num_gpu"])) for r in rows
        )


def cluster(spines: int) -> Fabric:
    shape = shapes.leaf_spine(leaves=32, spines=spines, hosts_per_leaf=4, nics_per_host=GPUS_PER_HOST)
    return fabric_from_document(shape | {"reserve": "10%"})


class Replay:
    """Jobs start in order of arrival, once their GPUs are free. Small ones share hosts, best fit first."""

    def __init__(self, fabric: Fabric, policy: str) -> None:
        self._fabric = fabric
        self._policy = policy
        self._simulation = Simulation(fabric)
        self._chance = np.random.default_rng(0)
        self._now_s = 0.0
        self._free_gpus = np.zeros(len(fabric.names), dtype=np.int64)
        self._free_gpus[fabric.hosts] = GPUS_PER_HOST
        # End, host and GPUs of each job on one host.
        self._small: list[tuple[float, int, int]] = []
        self._large: dict[int, _Running] = {}
        self._results: list[Result] = []

    def run(self, jobs: Sequence[TracedJob]) -> list[Result]:
        queue = deque(enumerate(jobs, 1))
        while queue or self._large:
            before = set(self._large)
            moments = [self._now_s + each.left_s * each.stretch for each in self._large.values()]
            moments += [end_s for end_s, _, _ in self._small[:1]]
            if queue and queue[0][1].arrival_s >= self._now_s and self._has_room(queue[0][1]):
                moments.append(queue[0][1].arrival_s)
            self._advance(min(moments))
            while queue and queue[0][1].arrival_s <= self._now_s and self._has_room(queue[0][1]):
                self._start(*queue.popleft())
            if self._large and set(self._large) != before:
                rates = self._simulation.paces_bps([each.flows for each in self._large.values()])
                for each, bps in zip(self._large.values(), rates, strict=True):
                    each.stretch = 1 - COMMUNICATING + COMMUNICATING * RATE_BPS / bps
        return self._results

    def _advance(self, to_s: float) -> None:
        elapsed_s, self._now_s = to_s - self._now_s, to_s
        self._simulation.now_us = round(to_s * SECOND_US)
        while self._small and self._small[0][0] <= to_s:
            _, host, gpus = heapq.heappop(self._small)
            self._free_gpus[host] += gpus
        for number, each in list(self._large.items()):
            each.left_s -= elapsed_s / each.stretch
            if each.left_s < 1e-3:
                slowdown = (to_s - each.began_s) / each.job.duration_s
                self._results.append(Result(each.admitted, slowdown, each.began_s - each.job.arrival_s))
                self._free_gpus[each.hosts] = GPUS_PER_HOST
                self._simulation.release(number)
                del self._large[number]

    def _has_room(self, job: TracedJob) -> bool:
        fitting = self._free_gpus >= min(job.gpus, GPUS_PER_HOST)
        return int(fitting.sum()) >= math.ceil(job.gpus / GPUS_PER_HOST)

    def _start(self, number: int, job: TracedJob) -> None:
        if job.gpus <= GPUS_PER_HOST:
            host = int(np.where(self._free_gpus >= job.gpus, self._free_gpus, GPUS_PER_HOST + 1).argmin())
            self._free_gpus[host] -= job.gpus
            heapq.heappush(self._small, (self._now_s + job.duration_s, host, job.gpus))
            return
        hosts = self._place(number, math.ceil(job.gpus / GPUS_PER_HOST))
        self._free_gpus[hosts] = 0
        intent = placed(self._fabric, _RING, "job", hosts.tolist())
        admitted = self._simulation.book(number, intent) is not None
        flows = connect(self._fabric, intent, 1 if admitted else 4, self._chance)
        self._large[number] = _Running(job, hosts, flows, admitted, self._now_s, job.duration_s)

    def _place(self, number: int, size: int) -> Ints:
        free = np.flatnonzero(self._free_gpus == GPUS_PER_HOST)
        if self._policy == "random hosts":
            return self._chance.permutation(free)[:size]
        if self._policy == "lowest-numbered hosts":
            return free[:size]

        def load_bps(hosts: list[int]) -> float:
            outcome = self._simulation.decide(number, placed(self._fabric, _RING, "job", hosts))
            return fabric_load_bps(self._fabric, outcome) if isinstance(outcome, Grant) else math.inf

        vacancy = PlacementRequest(_RING, "job", size, free, _NOBODY, _NOBODY)
        return np.array(min(propose(self._fabric, vacancy, self._simulation.grants.values()), key=load_bps))


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks replay", description=__doc__)
    parser.add_argument(
        "--trace", type=Path, default=DEFAULT_TRACE, help="submission_time, duration, num_gpu"
    )
    parser.add_argument("--spines", type=int, nargs="+", default=[16, 8, 4], help="32 is non-blocking")
    options = parser.parse_args(arguments)
    if not options.trace.is_file():
        parser.error(f"{options.trace} is absent; give a trace with --trace")
    jobs = read_trace(options.trace)
    print(f"{len(jobs):,} jobs, of which {sum(job.gpus > GPUS_PER_HOST for job in jobs):,} span hosts\n")
    print("| Oversubscription | Placement | Admitted | Mean slowdown | p95 | Worst | Mean wait |")
    print("|---" * 7 + "|")
    for spines in options.spines:
        for policy in POLICIES:
            admitted, slowdown, wait_s = np.array(Replay(cluster(spines), policy).run(jobs)).T
            print(
                f"| {32 / spines:g}:1 | {policy} | {admitted.mean():.1%} | {slowdown.mean():.2f} "
                f"| {np.quantile(slowdown, 0.95):.2f} | {slowdown.max():.2f} "
                f"| {wait_s.mean() / 60:.0f} min |",
                flush=True,
            )
