from itertools import product
from random import Random

import pytest

from controller.model.grant import Grant, Refusal
from controller.planning.admission.rearranging import rearrange
from controller.topology import generate
from intents.model import Assurance, Collective, Hose, Match, Pattern, PortRange, Transfer
from tests.support.desk import Desk
from tests.support.fabrics import GBPS, build

LINE_BPS = 400 * GBPS


def submit(desk, demand, **fields):
    """Gives the outcome, and whether anything had to move for it."""
    request = desk.request(demand, **fields)
    outcome, moved = desk.planner.decide(request, 0), []
    if isinstance(outcome, Refusal):
        found = rearrange(desk.planner.reservations, request, outcome, 0, lambda _: True)
        outcome, moved = (found, []) if isinstance(found, Refusal) else found
    for booking in moved:
        assert booking.grant.held_bps == desk.held[booking.grant.number][0].held_bps
        desk.enter(*booking)
    if isinstance(outcome, Grant):
        desk.enter(request, outcome)
    return outcome, bool(moved)


def shuffled_hosts(fabric, random):
    return random.sample([fabric.names[host] for host in fabric.hosts], len(fabric.hosts))


@pytest.mark.parametrize(("stages", "radix"), [(3, 8), (5, 6), (7, 4)])
@pytest.mark.parametrize("size", [2, 6])
def test_a_clos_takes_a_permutation_that_comes_as_many_intents(stages, radix, size):
    desk, moves = Desk(generate.clos(stages=stages, radix=radix)), 0
    hosts = shuffled_hosts(desk.fabric, Random(0))
    for first in range(0, len(hosts), size):
        job = hosts[first : first + size]
        demand = Hose(*job, LINE_BPS) if size == 2 else Collective(Pattern.RING, ",".join(job), LINE_BPS)
        outcome, moved = submit(desk, demand)
        assert isinstance(outcome, Grant), outcome
        moves += moved
    desk.check()
    assert moves


def uneven_clos(random):
    links = [(f"h{n}", f"leaf{n % 5}", 400) for n in range(20)]
    for leaf, spine in product(range(5), range(3)):
        fields = {"latency": f"{random.choice([50, 900])}ns"}
        links.append((f"leaf{leaf}", f"spine{spine}", random.choice([200, 400, 400]), fields))
    return build(links)


def test_moves_keep_to_capacity_and_latency_on_uneven_fabrics_and_offers_hold():
    moves = 0
    for random in map(Random, range(4)):
        desk = Desk(uneven_clos(random))
        for port in range(1, 31):
            ends, match = shuffled_hosts(desk.fabric, random)[:2], Match(6, None, PortRange(port, port))
            fields = {
                "assurance": Assurance.PINNED,
                "start_us": random.randint(1, 3) * 10**9,
                "max_latency_ns": random.choice([None, None, 3000]),
            }
            outcome, moved = submit(desk, Transfer(*ends, random.choice([200, 500]) * GBPS, match), **fields)
            if isinstance(outcome, Refusal) and outcome.max_bandwidth_bps:
                outcome, moved = submit(desk, Transfer(*ends, outcome.max_bandwidth_bps, match), **fields)
                assert isinstance(outcome, Grant)
            if moved:
                moves += 1
                desk.check()
    assert moves
