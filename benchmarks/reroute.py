"""Reroutes best effort round 1% of the cables of 131,072 GPUs, against round one. In processor time."""

from __future__ import annotations

import argparse
import gc
import statistics
from functools import cache, partial
from random import Random

import numpy as np

from benchmarks.workload import SHAPES, llama_shaped, median_seconds
from controller.compiler.desired import DesiredState
from controller.model.addresses import Prefix
from controller.model.fabric import Fabric
from controller.model.rules import BEST_EFFORT_LABEL, RouteRule, Table
from controller.service.gc_tuning import keep_pauses_short

ROUNDS = 5
# Of each kind: leaves that have lost a cable, and leaves that are picked from all.
_LEAVES_CHECKED = 12


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks reroute", description=__doc__)
    parser.add_argument("--gpus", type=int, choices=SHAPES, default=131_072)
    fabric = llama_shaped(parser.parse_args(arguments).gpus)
    keep_pauses_short()
    desired, random = DesiredState(fabric), Random(0)
    trunks = np.flatnonzero(fabric.tier[fabric.end_a] * fabric.tier[fabric.end_b] > 0).tolist()
    counts = 1, len(fabric.end_a) // 100
    seconds: dict[int, list[float]] = {count: [] for count in counts}
    for _ in range(ROUNDS):
        for count in counts:
            down = random.sample(trunks, count)
            # The last check's garbage is no part of either time.
            gc.collect()
            seconds[count].append(median_seconds(partial(desired.route_best_effort, cables_down=down), 1))
            _check(fabric, desired, set(down), random)
            desired.route_best_effort()
    one, many = map(statistics.median, seconds.values())
    print(f"round one cable: {one:.2f} s; round {counts[1]:,}: {many:.2f} s, {many / one:.1f} times as long")


def _check(fabric: Fabric, desired: DesiredState, down: set[int], random: Random) -> None:
    """Walks every branch between some leaves. A switch must use just the links on its shortest live paths."""
    tier, leaves = fabric.tier.tolist(), list(fabric.leaf_prefix)
    hurt = sorted({end.item(cable) for cable in down for end in (fabric.end_a, fabric.end_b)} & {*leaves})
    chosen = random.sample(hurt, min(len(hurt), _LEAVES_CHECKED)) + random.sample(leaves, _LEAVES_CHECKED)

    @cache
    def live(switch: int) -> dict[int, int]:
        """By port, the switch beyond it."""
        links = (link for link in fabric.links_from(switch).tolist() if link >> 1 not in down)
        ends = ((fabric.link_port.item(link), fabric.link_target.item(link)) for link in links)
        return {port: far for port, far in ends if tier[far]}

    @cache
    def above(switch: int) -> frozenset[int]:
        return frozenset({switch}).union(
            *(above(far) for far in live(switch).values() if tier[far] > tier[switch])
        )

    for leaf in chosen:
        address, waiting, seen = fabric.leaf_prefix[leaf].address, list(chosen), {leaf}
        keys = [(Table.ROUTE, BEST_EFFORT_LABEL, Prefix.holding(address, bits)) for bits in range(32, -1, -1)]
        while waiting:
            if (switch := waiting.pop()) in seen:
                continue
            seen.add(switch)
            if switch in above(leaf):
                right = {
                    p for p, far in live(switch).items() if tier[far] < tier[switch] and far in above(leaf)
                }
            else:
                ways = {
                    p: above(far) & above(leaf) for p, far in live(switch).items() if tier[far] > tier[switch]
                }
                turns = {port: min(tier[each] for each in tops) for port, tops in ways.items() if tops}
                right = {port for port, turn in turns.items() if turn == min(turns.values())}
            rule = next(filter(None, map(desired.state(switch).get, keys)))
            assert isinstance(rule, RouteRule) and {hop.port for hop in rule.next_hops} == right
            waiting += (live(switch)[port] for port in right)
