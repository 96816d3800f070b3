"""The shortcut for two NICs gives exactly the grant that the whole planner would, or nothing."""

from dataclasses import replace
from random import Random

import pytest

from controller.model.fabric import Space
from controller.model.grant import Grant, Outage
from controller.model.resolve import make_request
from controller.model.time import Window
from controller.planning.ledger import Ledger
from controller.planning.shortcut import Shortcut
from controller.store.codec import encode
from intents.model import Hose, Match, PortRange, Transfer
from tests.support.fabrics import GBPS, HOUR_US, random_clos, random_intent


def small_intent(random, fabric):
    a, b = (fabric.names[host] for host in random.sample(fabric.hosts.tolist()[:8], 2))
    match = random.choice([Match(6), Match(17, None, PortRange(random.randint(1, 9), 9)), Match(1), Match()])
    demand = random.choice([Hose, Transfer])(a, b, random.choice([1, 33, 50, 100, 200]) * GBPS, match)
    return replace(random_intent(random, fabric), demands=(demand,), isolate=random.random() < 0.005)


@pytest.mark.parametrize("first_seed", [0, 8])
def test_the_shortcut_agrees_with_the_planner(first_seed, monkeypatch):
    admit = Shortcut.admit
    monkeypatch.setattr(Shortcut, "admit", lambda *_: None)
    lengths = []
    for seed in range(first_seed, first_seed + 8):
        random = Random(seed)
        fabric = random_clos(random)
        if seed % 3 == 0:
            fabric = replace(fabric, space_overrides={int(random.choice(fabric.nic_leaf)): Space(meters=3)})
        ledger = Ledger(fabric)
        ledger.set_outages([Outage(frozenset({random.randrange(len(fabric.end_a))}), Window(0, 2 * HOUR_US))])
        shortcut = Shortcut(ledger.books)
        for number in range(1, 41):
            request = make_request(number, small_intent(random, fabric), 0)
            quick, whole = admit(shortcut, request, 0), ledger.decide(request, 0, offers=False)
            if quick is not None:
                assert isinstance(whole, Grant), (seed, number, whole)
                assert encode(quick) == encode(whole), (seed, number)
                lengths.append(len(quick.routes.link))
            if isinstance(whole, Grant):
                ledger.book(request, whole)
    # On one leaf, one way through a spine, and both ways.
    assert set(lengths) == {0, 2, 4}
