"""Decides a 512-to-512-GPU intent and pins a 16,384-GPU job, against NetworkX's max-flow.

Times are medians of processor time, and Weft's include resolving the host lists. The kinds of work take
turns, so that all see the same machine.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import replace
from statistics import median
from typing import TypeAlias

import numpy as np

from benchmarks.workload import (
    ASKED_RACKS,
    GBPS,
    audit,
    background,
    granted,
    llama_shaped,
    max_flow,
    median_seconds,
    progress,
    question,
    racks,
    training_job,
)
from controller.compiler.desired import DesiredState
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal, Request
from controller.model.resolve import make_request, resolve_group
from controller.planning.admission.planner import Planner
from controller.service.gc_tuning import keep_pauses_short
from intents.model import Assurance

# The empty fabric has room for it and the booked one has not, so that there is a start to offer.
REFUSED_GBPS = 179_000
ROUNDS = 15
TURNS = 7

Timer: TypeAlias = Callable[[], float]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks decide", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out 10,000 bookings and 131,072 GPUs")
    quick = parser.parse_args(arguments).quick
    keep_pauses_short()
    fabric = llama_shaped(24_576)
    planner = Planner(fabric)
    booked = background(fabric, planner, 1000)
    request, desired = question(fabric, 20_000), DesiredState(fabric)
    for _, grant in booked:
        desired.install(grant)

    def with_compiling() -> float:
        seconds = median_seconds(lambda: desired.install(granted(planner, request)), 1)
        assert desired.remove(request.number)
        return seconds

    work = {
        "NetworkX max-flow": _baseline(fabric, planner, booked),
        "decide": lambda: median_seconds(lambda: granted(planner, request), ROUNDS),
        "decide and widen": lambda: median_seconds(lambda: _widened(planner, request), ROUNDS),
        "decide, compile and diff": lambda: median(with_compiling() for _ in range(ROUNDS)),
        "refuse, with both counter-offers": lambda: median_seconds(
            lambda: planner.decide(question(fabric, REFUSED_GBPS), 0), 3
        ),
        "pin 16,384 GPUs": _pinning(fabric),
    }
    turns = [[each() for each in work.values()] for _ in progress(range(TURNS), "timing")]
    medians = np.median(turns, axis=0)
    for name, seconds in zip(work, medians, strict=True):
        print(f"{name:<44}{seconds * 1e3:9.1f} ms {medians[0] / seconds:8.1f}x faster", flush=True)
    for gpus, count in () if quick else ((24_576, 10_000), (131_072, 1000)):
        larger = llama_shaped(gpus)
        other = Planner(larger)
        background(larger, other, count)
        _compare(f"{gpus:,} GPUs, {count:,} bookings", planner, other)


def _baseline(fabric: Fabric, planner: Planner, booked: list[tuple[Request, Grant]]) -> Timer:
    free = np.repeat(fabric.bookable_bps, 2)
    for _, grant in booked:
        free[grant.links] -= grant.link_bps
    a, b = (resolve_group(fabric, racks(fabric, first, 32)).tolist() for first in ASKED_RACKS)
    _, most_bps = max_flow(fabric, free.tolist(), a, b)
    grant = granted(planner, question(fabric, 20_000))
    assert (grant.link_bps <= free[grant.links]).all()
    between_pods = fabric.tier[fabric.link_target[grant.links]] == 3
    assert np.isclose(grant.link_bps[between_pods].sum(), 2 * 20_000 * GBPS)
    refusal = planner.decide(refused := question(fabric, REFUSED_GBPS), 0)
    assert isinstance(refusal, Refusal) and refusal.earliest_start_us
    assert 0.95 * most_bps <= refusal.max_bandwidth_bps <= most_bps
    less = replace(refused.intent.demands[0], bandwidth_bps=refusal.max_bandwidth_bps)
    for offer in (
        replace(refused.intent, demands=(less,)),
        replace(refused.intent, start_us=refusal.earliest_start_us),
    ):
        granted(planner, make_request(refused.number, offer, 0))
    print(f"Weft offers {refusal.max_bandwidth_bps / most_bps:.1%} of the max-flow, which ignores shares")
    return lambda: max_flow(fabric, free.tolist(), a, b)[0]


def _widened(planner: Planner, request: Request) -> None:
    assert planner.widen(request, granted(planner, request), 0)[0].grant.assurance is Assurance.ADAPTIVE


def _pinning(fabric: Fabric) -> Timer:
    request, planner = training_job(fabric), Planner(fabric)
    grant = granted(planner, request)
    assert (
        grant.assurance is Assurance.PINNED
        and (grant.link_bps <= fabric.bookable_bps[grant.links >> 1]).all()
    )
    audit(fabric, grant)
    print(f"the job has {sum(len(lane.sender_nic) for lane in grant.lanes):,} pairs")
    return lambda: median_seconds(lambda: granted(planner, request), 1)


def _compare(name: str, base: Planner, other: Planner) -> None:
    """The two take turns, so that both see the same machine."""
    questions = [(planner, question(planner.fabric, 20_000)) for planner in (base, other)]
    rounds = [[median_seconds(lambda q=q: granted(*q), 1) for q in questions] for _ in range(ROUNDS)]
    before, after = np.median(rounds, axis=0)
    print(f"decide: {name:<36}{after * 1e3:9.1f} ms {after / before:8.2f}x the time", flush=True)
