from collections import Counter
from dataclasses import replace
from random import Random

import pytest

from controller.model.grant import Grant, Outage
from controller.model.resolve import make_request
from controller.model.time import FOREVER_US, Window
from intents.model import Assurance, Hose, Transfer
from intents.rates import rescale
from tests.support import audit
from tests.support.desk import Desk
from tests.support.fabrics import GBPS, HOUR_US, build, random_clos, random_intent, random_mesh


class Auditor(Desk):
    def submit(self, number, intent, random):
        """Takes up a counter-offer, if there is one, and insists that it is admitted."""
        request = make_request(number, intent, 0)
        outcome = refusal = self.planner.decide(request, 0)
        if not isinstance(outcome, Grant):
            offers = []
            if refusal.max_bandwidth_bps:
                assert refusal.max_bandwidth_bps < intent.demands[0].bandwidth_bps
                offers.append(rescale(intent, refusal.max_bandwidth_bps))
            if refusal.earliest_start_us is not None:
                assert refusal.earliest_start_us > intent.start_us
                offers.append(replace(intent, start_us=refusal.earliest_start_us))
            random.shuffle(offers)
            for offer in offers:
                request = make_request(number, offer, 0)
                outcome = self.planner.decide(request, 0)
                assert isinstance(outcome, Grant), (refusal, outcome)
        if isinstance(outcome, Grant):
            assert_gives_what_was_asked(request.intent, outcome)
            self.enter(request, outcome)
        return getattr(refusal, "reason", "ADMITTED")


def assert_gives_what_was_asked(intent, grant):
    assert (grant.protection is not None) == intent.protect
    if intent.assurance in (Assurance.PINNED, Assurance.SPRAYED):
        assert grant.assurance is intent.assurance
    if all(isinstance(demand, Hose | Transfer) for demand in intent.demands):
        asked = sum(demand.bandwidth_bps * (1 + isinstance(demand, Hose)) for demand in intent.demands)
        for side in ("sender_bps", "receiver_bps"):
            assert sum(getattr(lane, side).sum() for lane in grant.lanes) == pytest.approx(asked, abs=100)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("shape", [random_clos, random_mesh])
def test_nothing_is_oversold_through_creates_amends_and_cancels(shape, seed):
    random = Random(seed)
    auditor, reasons = Auditor(shape(random)), Counter()
    for number in range(1, 17):
        action = random.random()
        if auditor.held and action < 0.15:
            auditor.cancel(random.choice(sorted(auditor.held)))
        elif auditor.held and action < 0.4:
            old = auditor.requests[random.choice(sorted(auditor.held))]
            amended = random.choice(
                [
                    rescale(old.intent, old.intent.demands[0].bandwidth_bps * random.choice([1, 4]) // 2 + 1),
                    replace(old.intent, duration_us=random.randint(1, 5) * HOUR_US),
                    replace(random_intent(random, auditor.fabric), start_us=old.intent.start_us),
                ]
            )
            reasons[auditor.submit(old.number, amended, random)] += 1
        else:
            reasons[auditor.submit(number, random_intent(random, auditor.fabric, protect=0.15), random)] += 1
        auditor.check()
    assert auditor.held and set(reasons) != {"ADMITTED"}, "the sequence never pressed on the fabric"


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("shape", [random_clos, random_mesh])
def test_repair_leaves_nothing_on_a_failed_cable_and_moves_nobody_else(shape, seed):
    random = Random(100 + seed)
    auditor = Auditor(shape(random))
    for number in range(1, 9):
        auditor.submit(number, random_intent(random, auditor.fabric, protect=0.2), random)
    used = sorted({link >> 1 for _, loads in auditor.held.values() for link in loads})
    down = frozenset(random.sample(used, 3))
    auditor.planner.set_outages([Outage(down, Window(0, FOREVER_US))])

    hurt = {number for number, (_, loads) in auditor.held.items() if down & {link >> 1 for link in loads}}
    assert auditor.planner.affected(0).keys() == hurt
    repaired = auditor.planner.repair(hurt, 0)
    assert repaired.keys() == hurt
    for number, grant in repaired.items():
        auditor.enter(auditor.requests[number], grant)
        assert not down & {link >> 1 for link in auditor.held[number][1]}
    auditor.check()
    assert not auditor.planner.affected(0)


def test_the_audit_catches_meters_that_let_in_more_than_a_link_carries():
    fabric = build(
        [("h1", "l1", 100), ("h2", "l2", 100), ("h3", "l3", 100), *((f"l{n}", "s", 100) for n in "123")]
    )
    grant = Desk(fabric).book(Transfer("h1", "h2,h3", 100 * GBPS))
    (lane,) = grant.lanes
    lane = replace(lane, sender_bps=lane.sender_bps + 1000, receiver_bps=lane.receiver_bps + 1000)
    greedy = replace(grant, lanes=(lane,))
    with pytest.raises(AssertionError, match="oversold"):
        audit.assert_never_oversold(fabric, [(greedy, audit.needs(fabric, greedy))])
