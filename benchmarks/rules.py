"""Counts each switch's table entries at 131,072 GPUs, with 1,000 running bookings and a 16,384-GPU job."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Mapping
from itertools import product
from random import Random

from benchmarks.workload import (
    GBPS,
    HOUR_US,
    MOST_ACTIVE,
    audit,
    background,
    llama_shaped,
    progress,
    racks,
    training_job,
)
from controller.compiler.desired import DesiredState
from controller.devices.bmv2.entries import entries_of
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Outage, Request
from controller.model.resolve import make_request
from controller.model.rules import PortRule, RouteRule, Rule, RuleKey
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.planner import Planner
from controller.service.gc_tuning import keep_pauses_short
from intents.model import Intent, Transfer
from tests.support.audit import Walker, streams

MOST_ENTRIES, MOST_MEMBERS = 16_384, 256
_entries_by_kind: dict[object, int] = {}
_TIERS = {1: "leaf", 2: "spine", 3: "core"}


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(prog="python -m benchmarks rules", description=__doc__).parse_args(arguments)
    keep_pauses_short()
    fabric = llama_shaped(131_072)
    planner, desired = Planner(fabric), DesiredState(fabric)
    grants = [grant for _, grant in background(fabric, planner, MOST_ACTIVE)]
    for index in progress(range(len(grants)), "compiling"):
        desired.install(grants[index])
    _report("1,000 bookings", fabric, desired)

    _in_place_of_rivals(planner, desired, training_job(fabric))
    _report(f"{len(planner.reservations.bookings) - 1:,} and the job", fabric, desired)

    cables = Random(0).sample(
        (planner.reservations.graph.tiers.uplinks >> 1).tolist(), len(fabric.end_a) // 100
    )
    planner.set_outages([Outage(frozenset(cables), Window(0, FOREVER_US))])
    desired.route_best_effort(cables_down=cables)
    repaired = planner.repair(planner.affected(0), 0)
    for number, grant in repaired.items():
        planner.book(planner.reservations.bookings[number].request, grant)
        desired.install(grant)
    assert not planner.affected(0)
    for grant in list(repaired.values())[:: len(repaired) // 4]:
        audit(fabric, grant, cables)
    whole = sum(grant.held_bps == grant.requested_bps for grant in repaired.values())
    print(f"{whole:,} of {len(repaired):,} repaired bookings keep their whole rate")

    # All that is left between two pods needs unequal weights, which have to be rounded.
    transfer = Transfer(racks(fabric, 2048, 48), racks(fabric, 2560, 48), 10**15)
    greedy = Intent(demands=(transfer,), min_bandwidth_bps=GBPS, duration_us=HOUR_US)
    grant = _in_place_of_rivals(planner, desired, make_request(10**6, greedy, 0))
    assert grant.routes.weight.max() > 1
    fullest = _fullest_share(fabric, grant)
    print(f"with rounded weights, the fullest link carries {fullest:.4%} of what is booked on it")
    assert fullest <= 1 + 1e-9
    _report("the same, 1% of cables down", fabric, desired)


def _in_place_of_rivals(planner: Planner, desired: DesiredState, request: Request) -> Grant:
    """It would share pairs of NICs with a few bookings, which make way."""
    while not isinstance(grant := planner.decide(request, 0, offers=False), Grant):
        assert grant.reason == "TRAFFIC_OVERLAP", grant.message
        for number in grant.blockers:
            planner.release(number)
            desired.remove(number)
    planner.book(request, grant)
    desired.install(grant)
    return grant


def _fullest_share(fabric: Fabric, grant: Grant) -> float:
    """When every sender spreads its whole rate over the receivers. A full audit would take too long."""
    [(_, senders, receivers)], walker = streams(grant), Walker(fabric, grant)
    sent, leaves = Counter(), Counter(fabric.nic_leaf.item(nic) for nic, _ in receivers)
    for nic, bps, label in senders:
        sent[label, fabric.nic_leaf.item(nic)] += bps
    loads = Counter()
    for ((label, source), bps), (leaf, nics) in product(sent.items(), leaves.items()):
        for links, share in walker.paths(label, source, leaf):
            for link in links:
                loads[link] += bps * share * nics / len(receivers)
    booked = dict(zip(grant.links.tolist(), grant.link_bps.tolist(), strict=True))
    return max(bps / booked[link] for link, bps in loads.items())


def _entries(rules: Mapping[RuleKey, Rule]) -> int:
    """In all of the P4 program's tables together. One rule stands for all that are like it."""
    total = 0
    for rule in rules.values():
        faces_host = isinstance(rule, PortRule) and rule.host_address is not None
        kind = type(rule), faces_host, len(rule.backups) if isinstance(rule, RouteRule) else 0
        if kind not in _entries_by_kind:
            _entries_by_kind[kind] = len(entries_of(rule, 1))
        total += _entries_by_kind[kind]
    return total


def _report(name: str, fabric: Fabric, desired: DesiredState) -> None:
    states = {switch: desired.state(switch) for switch in fabric.switches.tolist()}
    entries = {
        noun: max(_entries(rules) for switch, rules in states.items() if fabric.tier[switch] == tier)
        for tier, noun in _TIERS.items()
    }
    groups = {
        rule.next_hops for rules in states.values() for rule in rules.values() if isinstance(rule, RouteRule)
    }
    members = max(sum(hop.weight for hop in group) for group in groups)
    fullest = ", ".join(f"{count:,} on a {noun}" for noun, count in entries.items())
    print(f"{name}: at most {fullest} (entries); {members} members in a group", flush=True)
    assert max(entries.values()) <= MOST_ENTRIES and members <= MOST_MEMBERS
