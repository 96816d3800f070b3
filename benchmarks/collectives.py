"""Times collectives in the twin, on the Llama 3 fabric: booked, and under ECMP with 1 and 16 queue pairs."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from benchmarks.simulation import Simulation, connect
from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.topology import generate
from intents.model import Assurance, Collective, Intent, Pattern
from intents.syntax import hostlist

GBPS = 10**9
# What the busiest NIC sends in one collective.
MESSAGE_BITS = 8 * 10**9
_RIVAL_HOSTS = 16


class Case(NamedTuple):
    name: str
    pattern: Pattern
    # The job's hosts are drawn from `pool` hosts of each of `pods` pods, and rivals get the rest of those.
    hosts: int
    pods: int
    pool: int
    wanted_bps: int = 400 * GBPS
    by_rack: bool = False


CASES = (
    Case("ring, scattered in a pod", Pattern.RING, 128, 1, 256),
    Case("ring, in rack order", Pattern.RING, 128, 1, 256, by_rack=True),
    Case("ring, scattered over 2 pods", Pattern.RING, 128, 2, 192),
    Case("ring, scattered over 4 pods", Pattern.RING, 384, 4, 128),
    Case("tree, scattered in a pod", Pattern.TREE, 128, 1, 256),
    Case("all-to-all, in a pod", Pattern.ALL_TO_ALL, 16, 1, 64),
    Case("ring, booked at half rate", Pattern.RING, 128, 1, 256, 200 * GBPS),
)


class Method(NamedTuple):
    name: str
    assurance: Assurance | None
    queue_pairs: int


METHODS = (
    Method("Pinned", Assurance.PINNED, 1),
    Method("Sprayed", Assurance.SPRAYED, 1),
    Method("Statistical, 16 QPs", Assurance.STATISTICAL, 16),
    Method("ECMP", None, 1),
    Method("ECMP, 16 QPs", None, 16),
)


def _collective(fabric: Fabric, pattern: Pattern, hosts: Ints, bps: int) -> Intent:
    listed = hostlist.compress(fabric.names[host] for host in hosts.tolist())
    return Intent(demands=(Collective(pattern, listed, bps),), until_cancelled=True)


def measure(simulation: Simulation, case: Case, seed: int) -> list[tuple[float, float]]:
    """By method, the collective's pace alone and among rivals. A booking takes all that it can get."""
    fabric, chance = simulation.fabric, np.random.default_rng(seed)
    pool = np.concatenate(
        [fabric.hosts[fabric.pod[fabric.hosts] == n][: case.pool] for n in range(case.pods)]
    )
    mine, others = np.split(pool if case.by_rack else chance.permutation(pool), [case.hosts])
    job = _collective(fabric, case.pattern, mine, case.wanted_bps)
    rivals = [
        connect(fabric, _collective(fabric, Pattern.RING, hosts, 400 * GBPS), 16, chance)
        for hosts in np.array_split(chance.permutation(others), max(len(others) // _RIVAL_HOSTS, 1))
    ]

    def alone_and_among_rivals(queue_pairs: int) -> tuple[float, float]:
        flows = connect(fabric, job, queue_pairs, chance)
        return simulation.paces_bps([flows])[0], simulation.paces_bps([flows, *rivals])[0]

    paces = []
    for method in METHODS:
        booking = replace(job, min_bandwidth_bps=GBPS, assurance=method.assurance)
        if method.assurance and simulation.book(1, booking) is None:
            raise RuntimeError(f"the {case.name} was refused")
        paces.append(alone_and_among_rivals(method.queue_pairs))
        simulation.release(1)
    return paces


def failed_cables(fabric: Fabric, share: float, seed: int) -> list[int]:
    trunks = np.flatnonzero(fabric.kind[fabric.end_a] == Kind.SWITCH)
    return [int(n) for n in np.random.default_rng(seed).choice(trunks, round(share * len(trunks)), False)]


def _lines(fabric: Fabric, share: float, seeds: int) -> Iterator[str]:
    simulation = Simulation(fabric, failed_cables(fabric, share, 0))
    for case in CASES:
        times_ms = 1000 * MESSAGE_BITS / np.array([measure(simulation, case, seed) for seed in range(seeds)])
        cells = [
            case.name,
            f"{share:.0%}",
            *(f"{alone:.1f} / {shared:.1f}" for alone, shared in np.median(times_ms, axis=0)),
            f"{(times_ms[:, :2, 1] / times_ms[:, :2, 0]).max():.3f}",
        ]
        yield "| " + " | ".join(cells) + " |"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks collectives", description=__doc__)
    parser.add_argument("--failed", type=float, nargs="+", default=[0, 2], help="percent of switch links")
    parser.add_argument("--seeds", type=int, default=3, help="placements and hashes for each case")
    options = parser.parse_args(arguments)
    if options.seeds < 1 or not all(0 <= percent <= 20 for percent in options.failed):
        parser.error("it needs at least one seed, and from 0 to 20 percent of failed links")
    print("Median milliseconds for the busiest NIC to send 1 GB, alone / among rivals\n")
    names = " | ".join(method.name for method in METHODS)
    print(f"| Collective | Failed | {names} | Worst slowdown, pinned or sprayed |")
    print("|---" * 8 + "|")
    fabric = generate.llama3()
    for percent in options.failed:
        for line in _lines(fabric, percent / 100, options.seeds):
            print(line, flush=True)
