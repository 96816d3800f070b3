"""What is put in force beyond a grant's reserve."""

import random
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from controller.model.grant import Grant
from controller.model.patterns import Edges
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from controller.planning.routing.graph import Allotment
from controller.planning.routing.pinning.phases import PairPaths, fits, pin_phase
from controller.topology import generate
from intents.model import Among, Assurance, Collective, Hose, Intent, Pair, Pairs, Pattern
from tests.support import audit
from tests.support.fabrics import GBPS, HOUR_US, random_clos

FABRICS = [
    lambda _: generate.leaf_spine(4, 4, 4),
    lambda _: generate.leaf_spine(3, 2, 6),
    lambda _: generate.leaf_spine(4, 8, 4, nics_per_host=2),
    lambda _: generate.clos(stages=5, radix=4),
    lambda _: generate.clos(stages=5, radix=6),
    random_clos,
]


def random_request(luck, fabric, number):
    hosts = luck.sample(
        [fabric.names[host] for host in fabric.hosts], min(luck.randint(3, 8), len(fabric.hosts))
    )
    bps, half = luck.choice([20, 50, 100, 200, 400]) * GBPS, len(hosts) // 2
    demand = luck.choice(
        [
            Among(",".join(hosts), bps),
            Collective(Pattern.ALL_REDUCE, ",".join(hosts), bps),
            Collective(Pattern.RING, ",".join(hosts), bps),
            Hose(",".join(hosts[:half]), ",".join(hosts[half:]), bps * half),
            Pairs((Pair(hosts[0], hosts[2]),), bps),
        ]
    )
    start_us = luck.choice([0, 0, HOUR_US])
    return make_request(number, Intent(demands=(demand,), start_us=start_us, duration_us=2 * HOUR_US), 0)


def book_widely(planner, in_force, request):
    grant = planner.decide(request, 0)
    for booking in planner.widen(request, grant, 0) if isinstance(grant, Grant) else ():
        planner.book(*booking)
        in_force[booking.grant.number] = booking.grant
    return grant


@pytest.mark.parametrize("seed", range(24))
def test_widening_changes_no_decision_and_oversells_nothing(seed):
    luck = random.Random(seed)
    fabric = FABRICS[seed % len(FABRICS)](luck)
    wide, narrow, in_force = Planner(fabric), Planner(fabric), {}
    for number in range(1, 16):
        request = random_request(luck, fabric, number)
        outcome, expected = book_widely(wide, in_force, request), narrow.decide(request, 0)
        if isinstance(expected, Grant):
            narrow.book(request, expected)
            assert in_force[number].held_bps == expected.held_bps
        else:
            assert outcome == expected
        # All of them are running in the second hour.
        load, owners = np.zeros(2 * len(fabric.end_a), dtype=np.int64), Counter()
        for grant in in_force.values():
            load[grant.links] += grant.link_bps
            for _, senders, receivers in audit.streams(grant):
                owners.update((a[0], b[0]) for a, b in product(senders, receivers) if a[0] != b[0])
        assert (load <= np.repeat(fabric.bookable_bps, 2)).all() and set(owners.values()) <= {1}
    assert in_force


@pytest.mark.parametrize("seed", range(40))
def test_any_pairing_can_be_pinned_inside_an_adaptive_grant(seed):
    luck = random.Random(seed)
    fabric = FABRICS[seed % (len(FABRICS) - 1)](luck)
    planner, in_force = Planner(fabric), {}
    scattered = ",".join(fabric.names[host] for host in luck.sample(fabric.hosts.tolist(), 10))
    first = Intent(demands=(Among(scattered, 50 * GBPS),), duration_us=HOUR_US)
    book_widely(planner, in_force, make_request(9, first, 0))
    for number in range(1, 9):
        book_widely(planner, in_force, random_request(luck, fabric, number))
    adaptive = [grant for grant in in_force.values() if grant.assurance is Assurance.ADAPTIVE]
    for grant, _ in product(adaptive, range(5)):
        room = Allotment(planner.reservations.graph, grant.links, grant.link_bps)
        pairs = [
            (a[0], b[0], min(a[1], b[1]))
            for _, senders, receivers in audit.streams(grant)
            for a, b in zip(
                luck.sample(senders, len(senders)), luck.sample(receivers, len(receivers)), strict=False
            )
            if fabric.nic_leaf[a[0]] != fabric.nic_leaf[b[0]]
        ]
        if pairs:
            phase = Edges(*np.array(pairs).T)
            assert fits(room, phase, pin_phase(room, phase, PairPaths(), None))
    assert adaptive


def test_demanding_adaptive_is_offered_the_rate_that_single_flows_can_have():
    fabric = generate.leaf_spine(4, 2, 3)
    planner, asked = Planner(fabric), Intent(demands=(Among("gpu[01-12]", 260 * GBPS),), duration_us=HOUR_US)
    assert planner.decide(make_request(1, asked, 0), 0).assurance is Assurance.STATISTICAL
    refusal = planner.decide(make_request(1, replace(asked, assurance=Assurance.ADAPTIVE), 0), 0)
    assert refusal.max_bandwidth_bps == 200 * GBPS
