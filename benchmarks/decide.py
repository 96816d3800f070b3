"""Decides a 512-to-512-GPU intent and pins a 16,384-GPU job, against NetworkX's max-flow.

Times are processor time. Weft's are medians, and include resolving the host lists.
"""

from __future__ import annotations

import argparse
from statistics import median

import numpy as np

from benchmarks.workload import (
    ASKED_RACKS,
    GBPS,
    background,
    granted,
    llama_shaped,
    max_flow,
    median_seconds,
    question,
    racks,
    training_job,
)
from controller.compiler.desired import DesiredState
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal, Request
from controller.model.resolve import resolve_group
from controller.planning.ledger import Ledger
from controller.service.garbage import keep_pauses_short
from intents.model import Assurance

ROUNDS = 15


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks decide", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out 10,000 bookings and 131,072 GPUs")
    quick = parser.parse_args(arguments).quick
    keep_pauses_short()
    fabric = llama_shaped(24_576)
    ledger = Ledger(fabric)
    booked = background(fabric, ledger, 1000)
    baseline_s = _baseline(fabric, ledger, booked)

    def report(work: str, seconds: float) -> None:
        print(f"{work:<44}{seconds * 1e3:9.1f} ms {baseline_s / seconds:8.1f}x faster", flush=True)

    request, desired = question(fabric, 20_000), DesiredState(fabric)
    for _, grant in booked:
        desired.install(grant)

    def with_compiling() -> float:
        seconds = median_seconds(lambda: desired.install(granted(ledger, request)), 1)
        assert desired.remove(request.number)
        return seconds

    report("NetworkX max-flow", baseline_s)
    report("decide", median_seconds(lambda: granted(ledger, request), ROUNDS))
    report("decide, compile and diff", median(with_compiling() for _ in range(ROUNDS)))
    report(
        "refuse, with both counter-offers",
        median_seconds(lambda: ledger.decide(question(fabric, 200_000), 0), 5),
    )
    report("pin 16,384 GPUs", _pinning_seconds(fabric))
    for gpus, count in () if quick else ((24_576, 10_000), (131_072, 1000)):
        larger = llama_shaped(gpus)
        other = Ledger(larger)
        background(larger, other, count)
        _compare(f"{gpus:,} GPUs, {count:,} bookings", ledger, other)


def _baseline(fabric: Fabric, ledger: Ledger, booked: list[tuple[Request, Grant]]) -> float:
    free = np.repeat(fabric.bookable_bps, 2)
    for _, grant in booked:
        free[grant.links] -= grant.link_bps
    a, b = (resolve_group(fabric, racks(fabric, first, 32)).tolist() for first in ASKED_RACKS)
    seconds, most_bps = max_flow(fabric, free.tolist(), a, b)
    grant = granted(ledger, question(fabric, 20_000))
    assert (grant.link_bps <= free[grant.links]).all()
    between_pods = fabric.tier[fabric.link_target[grant.links]] == 3
    assert np.isclose(grant.link_bps[between_pods].sum(), 2 * 20_000 * GBPS)
    refusal = ledger.decide(question(fabric, 200_000), 0)
    assert isinstance(refusal, Refusal) and 0 < refusal.max_bandwidth_bps <= most_bps
    print(f"Weft offers {refusal.max_bandwidth_bps / most_bps:.1%} of the max-flow, which ignores shares")
    return seconds


def _pinning_seconds(fabric: Fabric) -> float:
    request, ledger = training_job(fabric), Ledger(fabric)
    grant = granted(ledger, request)
    assert (
        grant.assurance is Assurance.PINNED
        and (grant.link_bps <= fabric.bookable_bps[grant.links >> 1]).all()
    )
    print(f"the job has {sum(len(lane.sender_nic) for lane in grant.lanes):,} pairs")
    return median_seconds(lambda: granted(ledger, request), 3)


def _compare(name: str, base: Ledger, other: Ledger) -> None:
    """The two take turns, so that both see the same machine."""
    questions = [(ledger, question(ledger.fabric, 20_000)) for ledger in (base, other)]
    rounds = [[median_seconds(lambda q=q: granted(*q), 1) for q in questions] for _ in range(ROUNDS)]
    before, after = np.median(rounds, axis=0)
    print(f"decide: {name:<36}{after * 1e3:9.1f} ms {after / before:8.2f}x the time", flush=True)
