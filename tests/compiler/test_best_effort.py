import gc
import random
from dataclasses import replace
from itertools import permutations

import networkx as nx
import numpy as np
import pytest

from controller.compiler import next_hops, route_tables
from controller.compiler.best_effort import best_effort_routes
from controller.compiler.desired import DesiredState
from controller.compiler.next_hops import Sweep, round_weights
from controller.devices.reference_switch import Drop, ReferenceSwitch, SwitchPacket
from controller.devices.trace import trace
from controller.devices.twin import OfferedFlow
from controller.model.fabric import Kind
from controller.model.grant import FibrePair
from controller.model.heights import Turns, trunks_of
from controller.model.rules import RouteRule, TallyRule
from controller.topology import generate
from controller.topology.reading import fabric_from_document
from tests.support.fabrics import random_clos
from tests.support.twin import Rig

SHAPES = {
    "leaf-spine": lambda: generate.leaf_spine(5, 3, 2, parallel_links=2),
    "five stages": lambda: generate.clos(stages=5, radix=4),
    "seven stages": lambda: generate.clos(stages=7, radix=4),
    "two planes": generate.dual_plane,
    "torus": generate.torus,
    "dragonfly": lambda: generate.dragonfly(groups=4),
    "two sites": generate.multi_site,
    "uneven pods": lambda: random_clos(random.Random(0)),
    "uneven leaves": lambda: random_clos(random.Random(5)),
}


def allowed_hops(fabric, cables_down):
    """By pair of switches, the length of the shortest permitted path, found without the compiler."""
    graph = nx.DiGraph()
    for switch in fabric.switches.tolist():
        graph.add_edge((switch, "up"), (switch, "down"), weight=0)
    for link, (source, target) in enumerate(zip(fabric.link_source, fabric.link_target, strict=True)):
        if link >> 1 not in cables_down and fabric.kind[source] == fabric.kind[target] == Kind.SWITCH:
            if fabric.direct or fabric.tier[target] > fabric.tier[source]:
                graph.add_edge((source, "up"), (target, "up"), weight=1)
            elif fabric.tier[target] < fabric.tier[source]:
                graph.add_edge((source, "down"), (target, "down"), weight=1)
    lengths = dict(nx.all_pairs_dijkstra_path_length(graph))
    return lambda source, target: lengths[source, "up"].get((target, "down"))


def every_path_length(fabric, pipelines, switch, address, cables_down, ttl=16):
    """None stands for a branch that is dropped."""
    assert ttl, "a loop"
    rule = pipelines[switch].lookup(0, address)
    if not isinstance(rule, RouteRule):
        return {0 if rule else None}
    links = {fabric.link_port[link]: link for link in fabric.links_from(switch)}
    lengths = set()
    for hop in rule.next_hops:
        assert links[hop.port] >> 1 not in cables_down
        lengths |= every_path_length(
            fabric, pipelines, fabric.link_target[links[hop.port]], address, cables_down, ttl - 1
        )
    return {None if length is None else length + 1 for length in lengths}


@pytest.mark.parametrize("broken", [0, 0.1, 0.3])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_branch_is_a_shortest_permitted_path(shape, broken):
    fabric = SHAPES[shape]()
    trunks = np.flatnonzero(fabric.kind[fabric.end_a] == Kind.SWITCH).tolist()
    down = set(random.Random(1).sample(trunks, round(broken * len(trunks))))
    desired = DesiredState(fabric)
    desired.route_best_effort(cables_down=down)
    pipelines = {switch: ReferenceSwitch(desired.state(switch)) for switch in fabric.switches.tolist()}
    shortest = allowed_hops(fabric, down)
    address = dict(zip(fabric.nic_leaf.tolist(), fabric.nic_address.tolist(), strict=True))
    for source, target in permutations(address, 2):
        assert every_path_length(fabric, pipelines, source, address[target], down) == {
            shortest(source, target)
        }
    leaf = next(iter(address))
    spare = [
        prefix.address + prefix.size * step - 1 for prefix in fabric.leaf_prefix.values() for step in (1, 2)
    ]
    for unassigned in (0x08080808, *spare):
        assert every_path_length(fabric, pipelines, leaf, unassigned, down) == {None}


@pytest.mark.parametrize("shape", ["five stages", "torus"])
def test_no_packet_loops_through_a_switch_that_keeps_its_old_routes(shape):
    fabric, luck = SHAPES[shape](), random.Random(0)
    switches = fabric.switches.tolist()
    trunks = np.flatnonzero(fabric.kind[fabric.end_a] == Kind.SWITCH).tolist()
    address = dict(zip(fabric.nic_leaf.tolist(), fabric.nic_address.tolist(), strict=True))
    for _ in range(8):
        desired = DesiredState(fabric)
        old = {switch: dict(desired.state(switch)) for switch in luck.sample(switches, 3)}
        frozen = {
            switch: {
                r.destination: frozenset(hop.port for hop in r.next_hops)
                for r in rules.values()
                if isinstance(r, RouteRule)
            }
            for switch, rules in old.items()
        }
        assert not desired.route_best_effort(frozen=frozen)
        desired.route_best_effort(cables_down=luck.sample(trunks, len(trunks) // 4), frozen=frozen)
        pipelines = {switch: ReferenceSwitch(old.get(switch) or desired.state(switch)) for switch in switches}
        for source, target in permutations(address, 2):
            every_path_length(fabric, pipelines, source, address[target], ())


@pytest.mark.parametrize("seed", range(6))
def test_leaves_that_are_swept_together_get_the_routes_that_each_would_alone(seed):
    luck = random.Random(seed)
    fabric = replace(random_clos(luck), lossless=seed % 2 == 1)
    trunks = trunks_of(fabric)
    links = trunks[~np.isin(trunks >> 1, luck.sample((trunks >> 1).tolist(), len(trunks) // 10))]
    targets = fabric.link_target[links]
    turns = Turns(fabric, fabric.link_source[links], targets) if fabric.lossless else None
    sweep = Sweep(fabric, links, targets, fabric.speed_bps[links >> 1])
    leaves = [family[0] for family in sweep.families]
    alone = [sweep.toward([leaf], (), turns).group for leaf in leaves]
    assert np.array_equal(sweep.toward(leaves, (), turns).group, np.hstack(alone))


@pytest.mark.parametrize("shape", SHAPES)
def test_matrices_and_copied_tables_change_no_route(shape, monkeypatch):
    fabric, luck = SHAPES[shape](), random.Random(2)
    cables = sorted(set((trunks_of(fabric) >> 1).tolist()))
    for share in (0.03, 0.1, 0.3):
        down, found = luck.sample(cables, round(share * len(cables))), []
        for least in (1, 1 << 30):
            monkeypatch.setattr(next_hops, "_WORTH_MATRICES", least)
            monkeypatch.setattr(route_tables, "_WORTH_COPYING", least)
            found.append(best_effort_routes(fabric, down))
        assert found[0] == found[1]


def test_a_reroute_names_just_the_rules_that_changed():
    fabric, luck = generate.clos(stages=5, radix=8), random.Random(0)
    desired, switches = DesiredState(fabric), fabric.switches.tolist()
    for count in (1, 30, 30, 5, 0):
        old = {switch: dict(desired.state(switch)) for switch in switches}
        changes = desired.route_best_effort(cables_down=luck.sample((trunks_of(fabric) >> 1).tolist(), count))
        for switch in switches:
            differing = old[switch].items() ^ desired.state(switch).items()
            assert changes.get(switch, set()) == {key for key, _ in differing}
    assert gc.isenabled()


def test_a_leaf_that_is_out_of_a_spines_reach_costs_that_spine_no_more_routes():
    fabric = generate.clos(stages=5, radix=8)
    leaf = sorted(fabric.leaf_prefix)[-3]
    to_spine = next(link for link in fabric.links_from(leaf) if fabric.tier[fabric.link_target[link]] == 2)
    spine = fabric.link_target[to_spine]
    to_core = next(link for link in fabric.links_from(spine) if fabric.tier[fabric.link_target[link]] == 3)
    before, after = (
        best_effort_routes(fabric, down) for down in ([to_core >> 1], [to_core >> 1, to_spine >> 1])
    )
    others = [each for each in before if fabric.tier[each] == 2 and each != spine]
    assert all(before[each] == after[each] for each in others)


def shares(rig, source, target):
    """The weight that a leaf gives each neighbour, toward a host."""
    address = int(rig.fabric.nic_address[rig.nic(target)])
    rule = ReferenceSwitch(rig.desired.state(rig.node(source))).lookup(0, address)
    links = {rig.fabric.link_port[link]: link for link in rig.fabric.links_from(rig.node(source))}
    return [
        (rig.fabric.names[rig.fabric.link_target[links[port]]], weight) for port, weight in rule.next_hops
    ]


def test_weights_follow_the_capacity_beyond_the_next_hop():
    links = [("gpu1", "leaf1", 400), ("gpu2", "leaf2", 400), ("leaf1", "spine[1-2]", 400)]
    links += [("leaf2", "spine1", 400), ("leaf2", "spine2", 100)]
    document = {
        "hosts": {"gpu[1-2]": {}},
        "switches": {"leaf[1-2]": {}, "spine[1-2]": {}},
        "links": [{"a": a, "b": b, "speed": f"{speed}G"} for a, b, speed in links],
    }
    rig = Rig(fabric_from_document(document))
    assert shares(rig, "leaf1", "gpu2") == shares(rig, "leaf2", "gpu1") == [("spine1", 4), ("spine2", 1)]


def test_an_engineers_weights_apply_to_one_leaf_and_yield_to_failures():
    rig = Rig(generate.leaf_spine(3, 2, 1))
    one, two = rig.link("leaf1", "spine1"), rig.link("leaf1", "spine2")
    weights = {(rig.node("leaf1"), rig.node("leaf2")): {one: 0.75, two: 0.25}}
    assert list(rig.desired.route_best_effort(weights=weights)) == [rig.node("leaf1")]
    assert shares(rig, "leaf1", "gpu2") == [("spine1", 3), ("spine2", 1)]
    assert shares(rig, "leaf1", "gpu3") == [("spine1", 1), ("spine2", 1)]
    rig.desired.route_best_effort(weights=weights, cables_down=[rig.link("spine1", "leaf2") >> 1])
    assert shares(rig, "leaf1", "gpu2") == [("spine2", 1)]


def test_awkward_weights_fit_a_group():
    hops = round_weights(np.arange(1, 65), np.random.default_rng(0).uniform(1, 50, 64))
    assert len(hops) == 64 and sum(hop.weight for hop in hops) <= 256


def test_rules_grow_with_pods_and_are_shared():
    fabric = generate.clos(stages=5, radix=32)
    desired = DesiredState(fabric)
    rules = {switch: list(desired.state(switch).values()) for switch in fabric.switches.tolist()}
    routes = {
        switch: [rule for rule in held if isinstance(rule, RouteRule)] for switch, held in rules.items()
    }
    assert max(map(len, routes.values())) <= 32
    assert {len(routes[leaf]) for leaf in fabric.leaf_prefix} == {1}
    assert len({id(rule) for held in routes.values() for rule in held}) < 2 * len(fabric.leaf_prefix)
    assert max(sum(isinstance(rule, TallyRule) for rule in held) for held in rules.values()) == 32


async def test_a_circuit_carries_best_effort_once_it_is_lit():
    fabric = generate.ocs_mesh(pods=2, hosts_per_pod=1, optical_switches=1, fibres=1)
    circuit = FibrePair(*np.flatnonzero(fabric.kind[fabric.end_b] == Kind.OCS).tolist())
    async with Rig(fabric).running() as rig:
        assert rig.twin.carry([OfferedFlow(0, 1)]).blocked == {0: Drop.NO_ROUTE}
        rig.reconciler.mark(rig.desired.route_best_effort(circuits=[circuit]))
        await rig.settled()
        assert rig.twin.carry([OfferedFlow(0, 1)]).blocked == {0: Drop.LINK_DOWN}
        rig.heard.ports.clear()
        rig.twin.connect(*circuit)
        assert rig.twin.circuits() == [circuit] and [up for _, _, up in rig.heard.ports] == [True, True]
        assert rig.twin.carry([OfferedFlow(0, 1), OfferedFlow(1, 0)]).delivered_bps == pytest.approx(400e9)
        packet = SwitchPacket(*fabric.nic_address.tolist())
        assert (await trace(fabric, rig.twin.drivers, 0, packet, circuits=[circuit])).delivered_to == 1
        rig.twin.disconnect(circuit.fibre_b)
        assert rig.twin.carry([OfferedFlow(0, 1)]).delivered_bps == 0


async def test_a_lone_switch_joins_its_hosts():
    links = [{"a": "gpu[1-2]", "b": "leaf", "speed": "1G"}]
    fabric = fabric_from_document({"hosts": {"gpu[1-2]": {}}, "switches": {"leaf": {}}, "links": links})
    async with Rig(fabric).running() as rig:
        assert rig.twin.carry([OfferedFlow(0, 1)]).delivered_bps == pytest.approx(1e9)
