"""Repairs 1,000 intents after a spine is lost, against planning them all again. In processor time."""

from __future__ import annotations

import argparse
import time
from collections import Counter

import numpy as np

from benchmarks.workload import audit, background, granted, llama_shaped, progress
from controller.model.grant import Outage
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.planner import Planner
from controller.service.gc_tuning import keep_pauses_short

INTENTS = 1000


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(prog="python -m benchmarks repair", description=__doc__).parse_args(arguments)
    keep_pauses_short()
    _lose_a_spine(131_072, INTENTS // 20)
    _lose_a_spine(3072, INTENTS)


def _lose_a_spine(gpus: int, carried: int) -> None:
    """The one that carries the number of intents nearest to `carried`."""
    fabric = llama_shaped(gpus)
    planner = Planner(fabric)
    booked = background(fabric, planner, INTENTS, spread_hoses=carried == INTENTS)
    crossing = Counter(
        switch for _, grant in booked for switch in grant.switches[fabric.tier[grant.switches] == 2].tolist()
    )
    spine = min(crossing, key=lambda each: abs(crossing[each] - carried))
    cables = fabric.links_from(spine) >> 1
    outages = [Outage(frozenset(cables.tolist()), Window(0, FOREVER_US))]

    started = time.process_time()
    planner.set_outages(outages)
    repaired = planner.repair(planner.affected(0), 0)
    for number, grant in repaired.items():
        planner.book(booked[number - 1][0], grant)
    repair_s = time.process_time() - started

    afresh = Planner(fabric)
    afresh.set_outages(outages)
    started = time.process_time()
    for index in progress(range(INTENTS), "planning them all again"):
        afresh.book(booked[index][0], granted(afresh, booked[index][0]))
    afresh_s = time.process_time() - started

    load = np.zeros(len(fabric.link_source), np.int64)
    for _, grant in planner.reservations.bookings.values():
        assert grant.held_bps == grant.requested_bps
        load[grant.links] += grant.link_bps
    by_cable = load.reshape(-1, 2).max(axis=1)
    assert len(repaired) == crossing[spine] and not by_cable[cables].any()
    assert (by_cable <= fabric.bookable_bps).all()
    for grant in list(repaired.values())[:: len(repaired) // 4]:
        audit(fabric, grant, cables.tolist())
    print(
        f"{gpus:,} GPUs, a spine with {len(repaired):,} of {INTENTS:,} intents: {repair_s:.2f} s "
        f"against {afresh_s:.2f} s, {afresh_s / repair_s:.1f}x faster",
        flush=True,
    )
