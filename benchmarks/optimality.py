"""Compares the rate that admission offers on an empty fabric with the optimum of a linear program.

The programs share no code with the planner. They may split a flow in any way over any path, with no limit on
tables or weights, so they bound every routing from above.
"""

from __future__ import annotations

import argparse
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence
from itertools import permutations, product

import networkx as nx
import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array

from controller.model.fabric import Fabric, Kind
from controller.model.grant import Refusal
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from controller.topology import generate
from controller.topology.document import fabric_from_document
from intents.model import Assurance, Collective, Demand, Hose, Intent, Pattern

GBPS = 10**9
_TOO_MUCH_BPS = 10**15
_RATE = "rate"
_Row = dict[Hashable, float]


def irregular(seed: int = 0, hosts_per_switch: int = 4, nic_gbps: int = 400) -> Fabric:
    """Twelve switches, with links of three speeds between random pairs."""
    chance = np.random.default_rng(seed)
    graph = nx.connected_watts_strogatz_graph(12, 4, 0.7, seed=seed)
    links = [
        {"a": f"s{a}", "b": f"s{b}", "speed": f"{chance.choice([100, 200, 400])}G"} for a, b in graph.edges
    ]
    links += [{"a": f"h{n}-[1-{hosts_per_switch}]", "b": f"s{n}", "speed": f"{nic_gbps}G"} for n in graph]
    hosts = f"h[0-11]-[1-{hosts_per_switch}]"
    return fabric_from_document({"direct": True, "hosts": hosts, "switches": "s[0-11]", "links": links})


# Each is short of links between its switches, so that the NICs are seldom the limit.
SHAPES: dict[str, Callable[[], Fabric]] = {
    "leaf-spine": lambda: generate.leaf_spine(6, 3, 8),
    "5-stage Clos": lambda: generate.clos(radix=8, gpus=64, oversubscription=4),
    "7-stage Clos": lambda: generate.clos(stages=7, radix=4, oversubscription=2),
    "rail-optimised": lambda: generate.rail_optimised(units=3, hosts_per_unit=8, rails=2, spines=2),
    "dual-plane": lambda: generate.dual_plane(segments=3, hosts_per_segment=8, rails=1, spines_per_plane=1),
    "torus": lambda: generate.torus(sides=(4, 4), hosts_per_switch=6),
    "hypercube": lambda: generate.hypercube(dimensions=3, hosts_per_switch=6),
    "dragonfly": lambda: generate.dragonfly(switches_per_group=3, global_links=1, hosts_per_switch=6),
    "flattened butterfly": lambda: generate.flattened_butterfly(sides=(3, 3), hosts_per_switch=8),
    "multi-site": lambda: generate.multi_site(sites=3),
    "irregular": irregular,
}


class Program:
    """Maximises the rate, in Gbit/s, of flows between the switches of a fabric."""

    def __init__(self, fabric: Fabric) -> None:
        self.capacity: Counter[tuple[int, int]] = Counter()
        for a, b, bps in zip(
            fabric.end_a.tolist(), fabric.end_b.tolist(), fabric.bookable_bps.tolist(), strict=True
        ):
            if fabric.kind[a] == Kind.SWITCH:
                self.capacity.update({(a, b): bps // GBPS, (b, a): bps // GBPS})
        self.load: defaultdict[tuple[int, int], _Row] = defaultdict(dict)
        self.at_most_zero: list[_Row] = []
        self._balanced: list[_Row] = []

    def add_flow(self, name: Hashable, supply: dict[int, float]) -> None:
        """Its variables are (name, link). Each switch puts in its supply times the rate."""
        rows: defaultdict[int, _Row] = defaultdict(
            dict, {node: {_RATE: -part} for node, part in supply.items()}
        )
        for link in self.capacity:
            rows[link[0]][name, link], rows[link[1]][name, link] = 1, -1
        self._balanced += rows.values()

    def solve(self, most_gbps: float) -> float:
        columns: dict[Hashable, int] = {_RATE: 0}
        upper = [{_RATE: 1.0}, *(self.load[link] for link in self.capacity), *self.at_most_zero]
        entries = [
            [
                (n, columns.setdefault(key, len(columns)), value)
                for n, row in enumerate(rows)
                for key, value in row.items()
            ]
            for rows in (upper, self._balanced)
        ]
        matrices = []
        for listed, height in zip(entries, (len(upper), len(self._balanced)), strict=True):
            row, column, value = np.array(listed).reshape(-1, 3).T
            matrices.append(coo_array((value, (row.astype(int), column.astype(int))), (height, len(columns))))
        result = linprog(
            -np.eye(1, len(columns))[0],
            A_ub=matrices[0],
            b_ub=[most_gbps, *self.capacity.values(), *[0] * len(self.at_most_zero)],
            A_eq=matrices[1],
            b_eq=np.zeros(len(self._balanced)),
        )
        return float(-result.fun * GBPS)


def _nics(fabric: Fabric, host: int) -> list[tuple[int, float]]:
    """The leaf and the Gbit/s of each NIC, by rail."""
    cables = sorted(np.flatnonzero(fabric.end_a == host).tolist(), key=fabric.port_a.item)
    return [(fabric.end_b.item(cable), fabric.bookable_bps.item(cable) / GBPS) for cable in cables]


def collective_optimum(fabric: Fabric, pattern: Pattern, hosts: list[int]) -> float:
    """The maximum concurrent flow."""
    ring = list(zip(hosts, hosts[1:] + hosts[:1], strict=True))
    pairs = ring if pattern is Pattern.RING else list(permutations(hosts, 2))
    share, nics = len(hosts) / len(pairs), {host: _nics(fabric, host) for host in hosts}
    supplies: defaultdict[int, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for a, b in pairs:
        for (source, _), (target, _) in zip(nics[a], nics[b], strict=True):
            if source != target:
                supplies[source][source] += share
                supplies[source][target] -= share
    program = Program(fabric)
    for source, supply in supplies.items():
        program.add_flow(source, supply)
        for link in program.capacity:
            program.load[link][source, link] = 1
    return program.solve(min(gbps for each in nics.values() for _, gbps in each))


def hose_optimum(fabric: Fabric, a: list[int], b: list[int]) -> float:
    """The best fixed routing against the worst traffic, whose load on a link enters by its dual.

    Leaves with no path between them, as in two planes, exchange nothing.
    """
    program, limits, shares = Program(fabric), [], []
    for group in (a, b):
        nics = [nic for host in group for nic in _nics(fabric, host)]
        limits.append(sum(gbps for _, gbps in nics))
        shares.append({leaf: sum(gbps for at, gbps in nics if at == leaf) / limits[-1] for leaf, _ in nics})
    graph = nx.Graph(list(program.capacity))
    for way, (senders, receivers) in enumerate((shares, shares[::-1])):
        pairs = [(s, t) for s, t in product(senders, receivers) if s != t and nx.has_path(graph, s, t)]
        for source, target in pairs:
            program.add_flow((way, source, target), {source: 1, target: -1})
        for link in program.capacity:
            program.load[link] |= {("out", way, leaf, link): share for leaf, share in senders.items()}
            program.load[link] |= {("in", way, leaf, link): share for leaf, share in receivers.items()}
            program.at_most_zero += [
                {((way, s, t), link): 1, ("out", way, s, link): -1, ("in", way, t, link): -1}
                for s, t in pairs
            ]
    return program.solve(min(limits))


def offered_bps(fabric: Fabric, demand: Demand, assurance: Assurance | None = None) -> int:
    intent = Intent(demands=(demand,), until_cancelled=True, assurance=assurance)
    refusal = Planner(fabric).decide(make_request(1, intent, 0), 0)
    assert isinstance(refusal, Refusal)
    return refusal.max_bandwidth_bps


def _listed(fabric: Fabric, hosts: list[int]) -> str:
    return ",".join(fabric.names[host] for host in hosts)


def whole_flows_bound(fabric: Fabric, optimum_bps: float) -> float:
    """Equal flows that are never split fill some link, so at best they get 1/n of its speed."""
    speeds = np.unique(fabric.bookable_bps)
    return float((speeds / np.ceil(speeds / optimum_bps - 1e-6)).max())


def ratios_on(fabric: Fabric, seed: int) -> dict[str, float]:
    """A hose between two runs of hosts, then a ring and an all-to-all over half the hosts in random order."""
    chance = np.random.default_rng(seed)
    size = len(fabric.hosts) // 4
    turned = np.roll(fabric.hosts, chance.integers(len(fabric.hosts))).tolist()
    a, b = turned[:size], turned[2 * size : 3 * size]
    hosts = chance.permutation(fabric.hosts)[: 2 * size].tolist()
    hose, hose_bps = Hose(_listed(fabric, a), _listed(fabric, b), _TOO_MUCH_BPS), hose_optimum(fabric, a, b)
    patterns = (Pattern.RING, Pattern.ALL_TO_ALL)
    ring, exchange = (Collective(pattern, _listed(fabric, hosts), _TOO_MUCH_BPS) for pattern in patterns)
    ring_bps, exchange_bps = (collective_optimum(fabric, pattern, hosts) for pattern in patterns)
    pinned_ring_bps = offered_bps(fabric, ring)
    return {
        "Groups": offered_bps(fabric, hose) / hose_bps,
        "Groups, pinned": offered_bps(fabric, hose, Assurance.PINNED) / hose_bps,
        "All-to-all": offered_bps(fabric, exchange) / exchange_bps,
        "Ring, sprayed": offered_bps(fabric, ring, Assurance.SPRAYED) / ring_bps,
        "Ring": pinned_ring_bps / ring_bps,
        "Ring, against whole flows": pinned_ring_bps / whole_flows_bound(fabric, ring_bps),
    }


def pair_ratio(seed: int) -> float:
    """The offer to two hosts of an irregular fabric, whose NICs are no limit, over the max-flow."""
    fabric = irregular(seed, hosts_per_switch=1, nic_gbps=10_000)
    a, b = np.random.default_rng(seed).choice(fabric.hosts, 2, replace=False).tolist()
    graph = nx.Graph()
    for one, other, bps in zip(fabric.end_a, fabric.end_b, fabric.bookable_bps.tolist(), strict=True):
        graph.add_edge(one, other, capacity=bps)
    most_bps: int = nx.maximum_flow_value(graph, a, b)
    return offered_bps(fabric, Hose(fabric.names[a], fabric.names[b], _TOO_MUCH_BPS)) / most_bps


def _summary(ratios: Sequence[float]) -> str:
    return f"{np.mean(ratios):.1%} ({min(ratios):.1%})"


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks optimality", description=__doc__)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES), metavar="SHAPE")
    parser.add_argument("--seeds", type=int, default=3, help="placements on each shape")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("it needs at least one seed")
    pairs = [pair_ratio(seed) for seed in range(10 * options.seeds)]
    print(f"Offer over optimum: mean (worst)\n\nPairs on {len(pairs)} irregular graphs: {_summary(pairs)}\n")
    highest = max(pairs)
    for name in options.shapes:
        runs = [ratios_on(SHAPES[name](), seed) for seed in range(options.seeds)]
        if name == options.shapes[0]:
            print(f"| Shape | {' | '.join(runs[0])} |\n" + "|---" * (len(runs[0]) + 1) + "|")
        columns = [[run[column] for run in runs] for column in runs[0]]
        highest = max(highest, *map(max, columns))
        print(f"| {name} | {' | '.join(map(_summary, columns))} |", flush=True)
    print(f"\nThe highest ratio was {highest:.6f}.")
    if highest > 1 + 1e-6:
        raise SystemExit("an offer is above the optimum, so the fabric would be oversold")
