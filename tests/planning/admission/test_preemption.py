"""The choice of victims, against trying every set of them."""

import random
from itertools import combinations

import pytest

from controller.model.grant import Grant, Refusal
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from controller.planning.admission.preemption import Holder, Preemption, preempt
from controller.topology import generate
from intents import Assurance, Intent, Match, Transfer

G = 10**9


def request(number, source, destination, gbps, priority):
    demand = Transfer(source, destination, gbps * G, Match(number))
    intent = Intent(demands=(demand,), until_cancelled=True, priority=priority, assurance=Assurance.PINNED)
    return make_request(number, intent, 0)


def ledger_of(fabric, holders):
    planner = Planner(fabric)
    for each in holders:
        planner.book(each.request, each.grant)
    return planner


@pytest.mark.parametrize("seed", range(12))
def test_no_set_of_victims_is_lower_or_fewer(seed):
    chance, fabric = random.Random(seed), generate.leaf_spine(2, 1, 3)
    planner, holders = Planner(fabric), []
    for number in range(1, 7):
        ends = f"gpu{chance.randint(1, 3)}", f"gpu{chance.randint(4, 6)}"
        asked = request(number, *ends, chance.choice([30, 60, 120]), chance.randint(0, 2))
        if isinstance(grant := planner.decide(asked, 0, offers=False), Grant):
            planner.book(asked, grant)
            holders.append(Holder(asked, grant, 0))
    urgent = request(9, "gpu1", "gpu4", chance.choice([250, 300, 350]), 3)
    before = planner.decide(urgent, 0)
    assert isinstance(before, Refusal)

    def cost(victims):
        return max(each.request.intent.priority for each in victims), len(victims)

    def suffices(victims):
        rest = [each for each in holders if each not in victims]
        return isinstance(ledger_of(fabric, rest).decide(urgent, 0, offers=False), Grant)

    found = preempt(fabric, planner, urgent, holders, 0, may_wait=True)
    assert isinstance(found, Preemption)
    chosen = [each for each in holders if each.grant.number in {victim.number for victim in found.victims}]
    sets = [victims for size in range(1, 7) for victims in combinations(holders, size)]
    assert suffices(chosen)
    assert cost(chosen) == cost(next(filter(suffices, sorted(sets, key=cost))))
    assert planner.decide(urgent, 0) == before
