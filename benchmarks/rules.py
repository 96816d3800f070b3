"""Counts each switch's table entries at 131,072 GPUs, with 1,000 running bookings and a 16,384-GPU job."""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from random import Random

from benchmarks.workload import (
    GBPS,
    HOUR_US,
    MOST_ACTIVE,
    audit,
    background,
    granted,
    llama_shaped,
    progress,
    racks,
    training_job,
)
from controller.compiler.desired import DesiredState
from controller.devices.bmv2.entries import entries_of
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Outage
from controller.model.resolve import make_request
from controller.model.rules import PortRule, RouteRule, Rule, RuleKey
from controller.model.time import FOREVER_US, Window
from controller.planning.ledger import Ledger
from controller.service.garbage import keep_pauses_short
from intents.model import Balancing, Hose, Intent

MOST_ENTRIES, MOST_MEMBERS = 16_384, 256
_entries_by_kind: dict[object, int] = {}
_TIERS = {1: "leaf", 2: "spine", 3: "core"}


def main(arguments: list[str]) -> None:
    argparse.ArgumentParser(prog="python -m benchmarks rules", description=__doc__).parse_args(arguments)
    keep_pauses_short()
    fabric = llama_shaped(131_072)
    ledger, desired = Ledger(fabric), DesiredState(fabric)
    grants = [grant for _, grant in background(fabric, ledger, MOST_ACTIVE)]
    for index in progress(range(len(grants)), "compiling"):
        desired.install(grants[index])
    _report("1,000 bookings", fabric, desired)

    # The job would share pairs of NICs with a few of them.
    job = training_job(fabric)
    while not isinstance(grant := ledger.decide(job, 0, offers=False), Grant):
        assert grant.reason == "TRAFFIC_OVERLAP", grant.message
        for number in grant.blockers:
            ledger.release(number)
            desired.remove(number)
    desired.install(grant)
    _report(f"{len(ledger.books.bookings):,} and the job", fabric, desired)

    cables = Random(0).sample((ledger.books.graph.tiers.uplinks >> 1).tolist(), len(fabric.end_a) // 100)
    ledger.set_outages([Outage(frozenset(cables), Window(0, FOREVER_US))])
    desired.route_best_effort(cables_down=cables)
    repaired = ledger.repair(ledger.affected(0), 0)
    for number, grant in repaired.items():
        ledger.book(ledger.books.bookings[number].request, grant)
        desired.install(grant)
    assert not ledger.affected(0)
    for grant in list(repaired.values())[:20]:
        audit(fabric, grant, cables)
    whole = sum(grant.held_bps == grant.requested_bps for grant in repaired.values())
    print(f"{whole:,} of {len(repaired):,} repaired bookings keep their whole rate")

    # All that is left between two racks needs unequal weights, which have to be rounded.
    greedy = Intent(
        demands=(Hose(racks(fabric, 0, 1), racks(fabric, 1000, 1), 10**14),),
        min_bandwidth_bps=GBPS,
        balancing=Balancing.PACKET,
        duration_us=HOUR_US,
    )
    grant = granted(ledger, make_request(10**6, greedy, 0))
    assert grant.routes.weight.max() > 1
    audit(fabric, grant, cables)
    desired.install(grant)
    _report("the same, 1% of cables down", fabric, desired)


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
