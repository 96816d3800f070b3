import random
from collections import Counter

import pytest

from controller.compiler.desired import DesiredState
from controller.compiler.grants import GrantOptions, grant_rules
from controller.model.grant import Grant
from controller.model.resolve import make_request
from controller.model.rules import EcnCurve, RouteRule, Table, TrafficClass
from controller.planning.admission.planner import Planner
from controller.topology import generate
from intents.model import Match, PortRange
from tests.support.twin import GBPS, book, hose


def snapshot(fabric, desired):
    return {switch: dict(desired.state(switch)) for switch in fabric.switches.tolist()}


def assert_within_its_space(fabric, grant):
    room = dict(zip(grant.switches.tolist(), grant.switch_space.tolist(), strict=True))
    for switch, rules in grant_rules(fabric, grant).items():
        count = Counter(rule.key[0] for rule in rules)
        groups = {rule.next_hops for rule in rules if isinstance(rule, RouteRule) and rule.next_hops[1:]}
        used = (
            count[Table.CLASSIFIER],
            count[Table.ROUTE],
            len(groups),
            count[Table.SENDER] + count[Table.RECEIVER],
        )
        assert all(need <= booked for need, booked in zip(used, room[switch], strict=True))


@pytest.mark.parametrize(
    "fabric",
    [generate.leaf_spine(4, 3, 4), generate.clos(stages=5, radix=4), generate.torus(sides=(3, 3))],
    ids=["leaf-spine", "five stages", "torus"],
)
def test_incremental_work_equals_a_full_recompute(fabric):
    luck, hosts = random.Random(0), [fabric.names[host] for host in fabric.hosts]
    planner, desired, live, down, admitted = Planner(fabric), DesiredState(fabric), {}, [], 0
    before = empty = snapshot(fabric, desired)
    for _ in range(50):
        number, dice = luck.randint(1, 5), luck.random()
        if dice < 0.15:
            down = luck.sample(range(len(fabric.end_a)), 3)
            changes = desired.route_best_effort(cables_down=down)
        elif dice < 0.35 and number in live:
            planner.release(number)
            del live[number]
            changes = desired.remove(number)
        else:
            members, match = luck.sample(hosts, 6), Match(6, None, PortRange(number * 10, number * 10 + 4))
            intent = hose(",".join(members[:2]), ",".join(members[2:]), luck.randint(1, 90) * GBPS, match)
            request = make_request(number, intent, 0)
            if not isinstance(grant := planner.decide(request, 0), Grant):
                continue
            planner.book(request, grant)
            assert_within_its_space(fabric, grant)
            live[number] = (
                grant,
                GrantOptions(luck.choice((0, 64)), luck.random() < 0.3, limit=luck.choice((0, 0, 1.5))),
            )
            changes, admitted = desired.install(*live[number]), admitted + 1

        after, fresh = snapshot(fabric, desired), DesiredState(fabric)
        for grant, options in luck.sample(list(live.values()), len(live)):
            fresh.install(grant, options)
        fresh.route_best_effort(cables_down=down)
        assert after == snapshot(fabric, fresh)
        differing = {s: {key for key, _ in before[s].items() ^ after[s].items()} for s in after}
        assert changes == {switch: keys for switch, keys in differing.items() if keys}
        before = after

    assert admitted > 15
    for number in live:
        desired.remove(number)
    desired.route_best_effort(cables_down=())
    assert snapshot(fabric, desired) == empty


def test_marking_and_sampling_outlive_the_grants():
    fabric = generate.leaf_spine(2, 1, 1)
    desired, leaf = DesiredState(fabric), fabric.node_by_name["leaf1"]
    ecn = ((TrafficClass.BOOKED, EcnCurve(1, 2, 50)),)
    desired.install(book(Planner(fabric), 1, hose("gpu1", "gpu2", GBPS)))
    assert desired.set_ecn(leaf, 2, ecn) == {leaf: {(Table.QUEUE, 2)}}
    assert desired.set_sampling(leaf, 64) == {leaf: {(Table.SETTINGS,)}}
    assert desired.state(leaf)[Table.QUEUE, 2].booked_bps == GBPS
    desired.remove(1)
    assert desired.state(leaf)[Table.QUEUE, 2][2:] == (0, ecn)
    assert desired.state(leaf)[Table.SETTINGS,].sample_every == 64
