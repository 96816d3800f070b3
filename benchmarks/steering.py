"""Gives what steering by destination admits, beside steering by label and no steering, on the twin."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.simulation import Simulation
from controller.devices.twin import OfferedFlow
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.topology import generate
from intents.model import Among, Assurance, Collective, Hose, Intent, Match, Pattern, PortRange, Steering

GBPS = 10**9
_UDP = 17
FABRICS: dict[str, Callable[[], Fabric]] = {
    "Rail-optimised": lambda: generate.rail_optimised(units=8, hosts_per_unit=8, rails=4, spines=8),
    "Clos": lambda: generate.clos(stages=5, radix=8),
    "Clos, 2:1": lambda: generate.clos(stages=5, radix=8, oversubscription=2),
}
# The rate of each NIC, and how many jobs each host is in.
WORKLOADS = {
    "ring": (380 * GBPS, 1),
    "tree": (380 * GBPS, 1),
    "all-to-all": (380 * GBPS, 1),
    "among": (380 * GBPS, 1),
    "between": (380 * GBPS, 1),
    "mixed": (120 * GBPS, 3),
}


def jobs(fabric: Fabric, workload: str, seed: int) -> Iterator[Intent]:
    """Jobs of 4, 8 or 16 hosts, drawn at random, until the hosts are used up."""
    chance, (bps, rounds), port = np.random.default_rng(seed), WORKLOADS[workload], 1000
    rails = len(fabric.nics_of(int(fabric.hosts[0])))
    for _ in range(rounds):
        free = [fabric.names[host] for host in chance.permutation(fabric.hosts)]
        while len(free) >= (size := int(chance.choice((4, 8, 16)))):
            hosts, free, port = free[:size], free[size:], port + 1
            kind = str(chance.choice(list(WORKLOADS)[:-1])) if workload == "mixed" else workload
            match, half = Match(_UDP, None, PortRange(port, port)), size // 2
            demand: Hose | Among | Collective
            if kind == "between":
                demand = Hose(",".join(hosts[:half]), ",".join(hosts[half:]), bps * half * rails, match)
            elif kind == "among":
                demand = Among(",".join(hosts), bps, match)
            else:
                demand = Collective(Pattern(kind), ",".join(hosts), bps, match)
            yield Intent(demands=(demand,), until_cancelled=True)


def one_flow_each(grant: Grant, chance: np.random.Generator) -> Iterator[OfferedFlow]:
    """A flow for each booked pair at its rate. A hose's NICs are paired at random."""
    for lane in grant.lanes:
        assert lane.match.destination_ports
        port = lane.match.destination_ports.first
        for stream in np.unique(lane.sender_stream):
            own = lane.sender_stream == stream
            peers = chance.permutation(lane.receiver_nic[lane.receiver_stream == stream])
            for source, peer, bps in np.column_stack(
                (lane.sender_nic[own], peers, lane.sender_bps[own])
            ).tolist():
                if source != peer:
                    yield OfferedFlow(source, peer, bps, True, _UDP, int(chance.integers(49152, 65536)), port)


def least_delivered(simulation: Simulation, grants: Sequence[Grant], seed: int) -> float:
    """The part of its rate that the worst flow of these grants gets, while every NIC floods another."""
    chance = np.random.default_rng(seed)
    flows = [flow for grant in grants for flow in one_flow_each(grant, chance)]
    peers = chance.permutation(len(simulation.fabric.nic_cable)).tolist()
    flood = [OfferedFlow(a, b, source_port=n, dscp=26) for a, b in enumerate(peers) for n in (1, 2) if a != b]
    arrived = simulation.twin.carry(flows + flood).booked_bps[: len(flows)]
    return float((arrived / np.array([flow.rate_bps for flow in flows], dtype=np.float64)).min(initial=1))


def measure(fabric: Fabric, workload: str, seeds: int) -> tuple[Counter[str], float]:
    counts, least = Counter[str](), 1.0
    for seed in range(seeds):
        simulation = Simulation(fabric)
        for number, intent in enumerate(jobs(fabric, workload, seed), 1):
            counts["asked"] += 1
            counts["admitted"] += simulation.book(number, intent) is not None
        grants = simulation.grants.values()
        counts["sure"] += sum(grant.assurance is not Assurance.STATISTICAL for grant in grants)
        if fabric.steering is Steering.DESTINATION:
            pinned = [grant for grant in grants if grant.assurance is Assurance.PINNED]
            least = min(least, least_delivered(simulation, pinned, seed))
    return counts, least


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks steering", description=__doc__)
    parser.add_argument("--seeds", type=int, default=3, help="placements for each row")
    options = parser.parse_args(arguments)
    if options.seeds < 1:
        parser.error("it needs at least one seed")
    print("Jobs admitted / of those, the jobs whose rate does not depend on hashing\n")
    print("| Fabric | Jobs | Asked | By label | By destination | Not steered |")
    print("|---" * 6 + "|")
    least = 1.0
    for name, make in FABRICS.items():
        fabric = make()
        for workload in WORKLOADS:
            results = [measure(replace(fabric, steering=each), workload, options.seeds) for each in Steering]
            cells = [f"{counts['admitted']} / {counts['sure']}" for counts, _ in results]
            print(f"| {name} | {workload} | {results[0][0]['asked']} | {' | '.join(cells)} |", flush=True)
            least = min(least, *(part for _, part in results))
    print(f"\nUnder a flood, the worst flow that was pinned by destination got {least:.1%} of its rate.")
