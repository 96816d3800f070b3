"""Repairs 1,000 intents after a spine is lost, against planning them all again. In processor time."""

from __future__ import annotations

import argparse
import time
from collections import Counter

import numpy as np

from benchmarks.workload import audit, background, granted, llama_shaped, progress
from controller.model.grant import Grant, Outage, Request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.planner import Planner
from controller.service.gc_tuning import keep_pauses_short

INTENTS = 1000


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(prog="python -m benchmarks repair", description=__doc__).parse_args(arguments)
    keep_pauses_short()
    for gpus, carried in (131_072, INTENTS // 20), (3072, INTENTS):
        fabric = llama_shaped(gpus)
        planner = Planner(fabric)
        booked = background(fabric, planner, INTENTS, spread_hoses=carried == INTENTS)
        _lose_a_spine(planner, booked, carried, widen=False)
    planner = Planner(fabric)
    for request, grant in booked:
        _book(planner, request, grant, widen=True)
    _lose_a_spine(planner, booked, carried, widen=True)


def _book(planner: Planner, request: Request, grant: Grant, *, widen: bool) -> None:
    """A controller widens each grant as it books it."""
    for booking in planner.widen(request, grant, 0) if widen else [(request, grant)]:
        planner.book(*booking)


def _read_calendar(planner: Planner) -> None:
    """A calendar puts work off until it is read."""
    for each in planner.reservations, planner.in_force:
        each.links.during(Window(0, FOREVER_US)).of(np.arange(len(each.graph.capacity)))


def _lose_a_spine(
    planner: Planner, booked: list[tuple[Request, Grant]], carried: int, *, widen: bool
) -> None:
    """The one that carries the number of intents nearest to `carried`."""
    fabric = planner.fabric
    crossing = Counter(
        switch for _, grant in booked for switch in grant.switches[fabric.tier[grant.switches] == 2].tolist()
    )
    spine = min(crossing, key=lambda each: abs(crossing[each] - carried))
    cables = fabric.links_from(spine) >> 1
    outages = [Outage(frozenset(cables.tolist()), Window(0, FOREVER_US))]

    _read_calendar(planner)
    started = time.process_time()
    planner.set_outages(outages)
    repaired = planner.repair(planner.affected(0), 0)
    for number, grant in repaired.items():
        _book(planner, booked[number - 1][0], grant, widen=widen)
    _read_calendar(planner)
    repair_s = time.process_time() - started

    afresh = Planner(fabric)
    afresh.set_outages(outages)
    started = time.process_time()
    for index in progress(range(INTENTS), "planning them all again"):
        _book(afresh, booked[index][0], granted(afresh, booked[index][0]), widen=widen)
    afresh_s = time.process_time() - started

    load = np.zeros(len(fabric.link_source), np.int64)
    for _, grant in planner.in_force.bookings.values():
        assert grant.held_bps == grant.requested_bps
        assert not afresh.in_force.bookings[grant.number].grant.reserve or grant.reserve
        load[grant.links] += grant.link_bps
    by_cable = load.reshape(-1, 2).max(axis=1)
    assert len(repaired) == crossing[spine] and not by_cable[cables].any()
    assert (by_cable <= fabric.bookable_bps).all()
    for grant in list(repaired.values())[:: len(repaired) // 4]:
        audit(fabric, grant, cables.tolist())
    print(
        f"{len(fabric.nic_cable):,} GPUs, a spine with {len(repaired):,} of {INTENTS:,} intents"
        f"{', widened' * widen}: {repair_s:.2f} s against {afresh_s:.2f} s, "
        f"{afresh_s / repair_s:.1f}x faster",
        flush=True,
    )
