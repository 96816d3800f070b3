"""Decides 512-to-512-GPU intents and pins a 16,384-GPU job, against NetworkX's max-flow.

Times are processor time, and Weft's include resolving the host lists. Every call is about other racks. The
kinds of work take turns, so that all see the same machine.
"""

from __future__ import annotations

import argparse
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import count
from random import Random
from statistics import mean, median
from time import process_time
from typing import TypeAlias, TypeVar

import numpy as np

from benchmarks.workload import (
    GBPS,
    HOUR_US,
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
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal, Request
from controller.model.resolve import make_request, resolve_group
from controller.planning.admission.admission_control import AdmissionPlan, admit
from controller.planning.admission.planner import Planner
from controller.planning.admission.reservations import Reservation
from controller.planning.routing.memo import Memo
from controller.service.gc_tuning import keep_pauses_short
from intents.model import Assurance, Hose, Intent, Match

GRANTED_GBPS = 20_000
# The empty fabric has room for it and the booked one has not, so that there is a start to offer.
REFUSED_GBPS = 179_000
# A pod is in a quarter of a crowd's hoses, so these come to 25 Tbps of its 179, and to 65 once widened.
CROWD_GBPS = 50, 150
CROWD = 1000
RACKS = 32
ROUNDS = 15
TURNS = 7

Timer: TypeAlias = Callable[[], float]
T = TypeVar("T")


class Site:
    """A planner with its background, and a source of hoses that cover no booked packet."""

    def __init__(self, gpus: int, bookings: int) -> None:
        self.fabric = llama_shaped(gpus)
        self.planner = Planner(self.fabric)
        self.in_force = {grant.number: grant for _, grant in background(self.fabric, self.planner, bookings)}
        self._random, self._numbers = Random(1), count(10**6)
        pods = self.fabric.pod[self.fabric.nic_leaf]
        self._pods = int(pods.max()) + 1
        self._pod_racks = len(np.unique(self.fabric.nic_leaf[pods == 0]))
        # Each rack's two hosts are next to each other.
        self._rack = np.zeros(len(self.fabric.names), np.int64)
        self._rack[self.fabric.hosts] = np.arange(len(self.fabric.hosts)) // 2
        self._taken: dict[int | None, list[tuple[set[int], set[int]]]] = {None: []}
        for grant in self.in_force.values():
            self._note(grant)

    def hose(self, gbps: int) -> Request:
        """Between runs of racks anywhere in two pods. Hoses on the same NICs differ in their DSCP."""
        while True:
            pods, dscp = self._random.sample(range(self._pods), 2), self._random.randrange(1, 64)
            firsts = [
                pod * self._pod_racks + self._random.randint(0, self._pod_racks - RACKS) for pod in pods
            ]
            a, b = (set(range(first, first + RACKS)) for first in firsts)
            taken = self._taken[None] + self._taken.get(dscp, [])
            if not any((a & out and b & back) or (b & out and a & back) for out, back in taken):
                a_hosts, b_hosts = (racks(self.fabric, first, RACKS) for first in firsts)
                hose = Hose(a_hosts, b_hosts, gbps * GBPS, match=Match(dscp=dscp))
                return make_request(next(self._numbers), Intent(demands=(hose,), duration_us=2 * HOUR_US), 0)

    def admitted(self, request: Request) -> Grant | Refusal:
        plan = admit(self.planner, request, 0, holders=dict)
        return plan.grant if isinstance(plan, AdmissionPlan) else plan

    def widened(self, request: Request) -> list[Reservation]:
        grant = self.admitted(request)
        assert isinstance(grant, Grant), grant
        return self.planner.widen(request, grant, 0)

    def adaptive(self, request: Request) -> Grant:
        grant = self.widened(request)[0].grant
        assert grant.assurance is Assurance.ADAPTIVE
        return grant

    def book(self, booking: Reservation) -> None:
        self.planner.book(*booking)
        self.in_force[booking.grant.number] = booking.grant
        self._note(booking.grant)

    def free_bps(self) -> Ints:
        """With all of the reserves running, as they are at first."""
        free = np.repeat(self.fabric.bookable_bps, 2)
        for grant in self.in_force.values():
            free[(grant.reserve or grant).links] -= (grant.reserve or grant).link_bps
        return free

    def max_flow(self, request: Request) -> tuple[float, int]:
        hose = request.intent.demands[0]
        assert isinstance(hose, Hose)
        a, b = (resolve_group(self.fabric, hosts).tolist() for hosts in (hose.a, hose.b))
        return max_flow(self.fabric, self.free_bps().tolist(), a, b)

    def _note(self, grant: Grant) -> None:
        for lane in grant.lanes:
            out, back = (
                self._rack[self.fabric.nic_host[nics]] for nics in (lane.sender_nic, lane.receiver_nic)
            )
            self._taken.setdefault(lane.match.dscp, []).append((set(out.tolist()), set(back.tolist())))


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks decide", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="leave out 10,000 bookings and 131,072 GPUs")
    parser.add_argument(
        "--filling",
        action="store_true",
        help="double the 1,000 hoses' rates, so that widening fills the pods",
    )
    options = parser.parse_args(arguments)
    keep_pauses_short()
    site = Site(24_576, 1000)
    _check(site)
    _one_at_a_time(site)
    for gpus, bookings in () if options.quick else ((24_576, 10_000), (131_072, 1000)):
        _compare(f"{gpus:,} GPUs, {bookings:,} bookings", site, Site(gpus, bookings))
    _crowd(site, 2 if options.filling else 1)


def _check(site: Site) -> None:
    fabric, free = site.fabric, site.free_bps()
    wide = site.adaptive(question(fabric, GRANTED_GBPS))
    assert wide.reserve and (wide.link_bps <= free[wide.links]).all()
    between_pods = fabric.tier[fabric.link_target[wide.reserve.links]] == 3
    assert np.isclose(wide.reserve.link_bps[between_pods].sum(), 2 * GRANTED_GBPS * GBPS)
    refused = question(fabric, REFUSED_GBPS)
    _, most_bps = site.max_flow(refused)
    refusal = site.admitted(refused)
    _check_offers(site, refused, refusal)
    assert isinstance(refusal, Refusal) and 0.95 * most_bps <= refusal.max_bandwidth_bps <= most_bps
    print(f"Weft offers {refusal.max_bandwidth_bps / most_bps:.1%} of the max-flow, which ignores shares")


def _check_offers(site: Site, refused: Request, refusal: Grant | Refusal) -> None:
    assert isinstance(refusal, Refusal) and refusal.max_bandwidth_bps and refusal.earliest_start_us
    less = replace(refused.intent.demands[0], bandwidth_bps=refusal.max_bandwidth_bps)
    grant = granted(site.planner, make_request(refused.number, replace(refused.intent, demands=(less,)), 0))
    assert (grant.link_bps <= site.free_bps()[grant.links]).all()
    later = replace(refused.intent, start_us=refusal.earliest_start_us)
    granted(site.planner, make_request(refused.number, later, 0))


def _one_at_a_time(site: Site) -> None:
    desired, graph = DesiredState(site.fabric), site.planner.reservations.graph
    for grant in site.in_force.values():
        desired.install(grant)

    def timed(work: Callable[[Request], object], gbps: int = GRANTED_GBPS, rounds: int = ROUNDS) -> Timer:
        return lambda: median(_seconds(work, site.hose(gbps)) for _ in range(rounds))

    def cold(request: Request) -> None:
        kept, graph.memo = graph.memo, Memo()
        site.adaptive(request)
        graph.memo = kept

    def with_compiling() -> float:
        request = site.hose(GRANTED_GBPS)
        seconds = _seconds(lambda each: desired.install(granted(site.planner, each)), request)
        assert desired.remove(request.number)
        return seconds

    refusals: list[tuple[Request, Grant | Refusal]] = []
    work: dict[str, Timer] = {
        "NetworkX max-flow": lambda: site.max_flow(site.hose(GRANTED_GBPS))[0],
        "decide": timed(partial(granted, site.planner)),
        "decide and widen": timed(site.adaptive),
        "decide and widen, between pods never seen": timed(cold),
        "decide, compile and diff": lambda: median(with_compiling() for _ in range(ROUNDS // 3)),
        "refuse, with both counter-offers": timed(
            lambda request: refusals.append((request, site.admitted(request))), REFUSED_GBPS, 3
        ),
        "pin 16,384 GPUs": _pinning(site.fabric),
    }
    turns = [[each() for each in work.values()] for _ in progress(range(TURNS), "timing")]
    medians = np.median(turns, axis=0)
    for name, seconds in zip(work, medians, strict=True):
        _show(name, seconds, medians[0])
    for refusal in refusals:
        _check_offers(site, *refusal)


def _crowd(site: Site, multiple: int) -> None:
    """Books hoses in turn, all in one window. Max-flow is timed before every hundredth, on what is left."""
    random, deciding, booking, baseline = Random(2), list[float](), list[float](), list[float]()
    narrowed = list[int]()
    for index in progress(range(CROWD), f"booking {CROWD:,} hoses"):
        request = site.hose(multiple * random.randint(*CROWD_GBPS))
        if index % 100 == 50:
            baseline.append(site.max_flow(request)[0])
        started = process_time()
        bookings = site.widened(request)
        deciding.append(process_time() - started)
        narrowed.append(len(bookings) - 1)
        booking.append(sum(_seconds(site.book, each) for each in bookings))
    load = np.zeros(2 * len(site.fabric.end_a), np.int64)
    for grant in site.in_force.values():
        load[grant.links] += grant.link_bps
    assert (load <= np.repeat(site.fabric.bookable_bps, 2)).all() and (site.free_bps() >= 0).all()
    wide = sum(grant.reserve is not None for grant in site.in_force.values())
    print(f"all {CROWD:,} hoses are booked, and {wide:,} of them are widened")
    _show(f"NetworkX max-flow, among {CROWD:,} hoses", median(baseline), median(baseline))
    _show(f"decide and widen each of {CROWD:,}, mean", mean(deciding), median(baseline))
    _show("the last hundred", mean(deciding[-100:]), median(baseline))
    _show("the slowest", max(deciding), median(baseline))
    print(f"{sum(narrowed):,} neighbours gave room back, at most {max(narrowed)} for one hose")
    print(f"{'then book each in the calendars, mean':<44}{mean(booking) * 1e3:9.1f} ms")


def _seconds(work: Callable[[T], object], argument: T) -> float:
    return median_seconds(partial(work, argument), 1)


def _show(name: str, seconds: float, baseline_seconds: float) -> None:
    print(f"{name:<44}{seconds * 1e3:9.1f} ms {baseline_seconds / seconds:8.1f}x faster", flush=True)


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


def _compare(name: str, base: Site, other: Site) -> None:
    """The two take turns, so that both see the same machine. Neither has a region to reuse."""

    def cold(site: Site) -> float:
        graph = site.planner.reservations.graph
        kept, graph.memo = graph.memo, Memo()
        seconds = _seconds(partial(granted, site.planner), question(site.fabric, GRANTED_GBPS))
        graph.memo = kept
        return seconds

    before, after = np.median([[cold(base), cold(other)] for _ in range(ROUNDS)], axis=0)
    print(f"decide: {name:<36}{after * 1e3:9.1f} ms {after / before:8.2f}x the time", flush=True)
