"""Every kind of demand as plain traffic between NICs, which is all that the planner has to know.

Traffic inside a scale-up domain is left out, so a demand can come to nothing. `demand` is the index in the
intent of the demand that a piece came from. Pieces add up, even where they cover the same two NICs.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from itertools import combinations
from typing import TypeAlias

import numpy as np

from controller.model import patterns
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.members import members_of
from controller.model.patterns import Edges, Exchange
from controller.model.ranks import Rails, collective_traffic, job_phases, job_traffic, library_phases
from controller.model.resolve import Resolver
from intents.errors import InputError
from intents.model import (
    ANY_ALGORITHM,
    Among,
    Collective,
    Hose,
    Inference,
    Intent,
    Job,
    Match,
    Pairs,
    Transfer,
)
from intents.syntax import hostlist
from intents.validation import demand_field, groups_of


class Breadth(Enum):
    """How much is booked for a demand that does not say exactly who sends to whom."""

    # A collective's ring, or a job's phases.
    LEAST = auto()
    RAILS = auto()
    ANY = auto()


@dataclass(frozen=True, eq=False, kw_only=True)
class OneWayHose:
    """Any traffic from senders to receivers within each NIC's share of `bps`. `between` gives two."""

    demand: int
    match: Match
    senders: Ints
    receivers: Ints
    bps: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Budget:
    """Each NIC may send and receive `bps`, with any of the others.

    `phases` gives the pairings that are expected, one at a time. Between leaves, room is booked for any
    pairing, or for `only_phases`.
    """

    demand: int
    match: Match
    nics: Ints
    bps: int
    phases: Callable[[], Iterable[Edges]]
    only_phases: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class PairList:
    """A row for each pair of NICs, sorted, and none twice. A demand gives at most one list."""

    demand: int
    match: Match
    source: Ints
    destination: Ints
    bps: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class AllToAll:
    """Each NIC sends `bps`, spread evenly over the NICs in other scale-up domains. No NIC appears twice.

    A demand gives one for each rail of each group.
    """

    demand: int
    match: Match
    nics: Ints
    bps: Ints
    domain: Ints


Traffic: TypeAlias = OneWayHose | Budget | PairList | AllToAll


def expand(fabric: Fabric, intent: Intent, breadth: Breadth = Breadth.LEAST) -> list[Traffic]:
    """The traffic of a valid intent, in the order of its demands."""
    traffic: list[Traffic] = []
    for index, members in enumerate(members_of(fabric, intent)):
        try:
            traffic += _expand_demand(fabric, intent, index, members, breadth)
        except InputError as error:
            raise InputError(error.cause, field=demand_field(intent, index, error.field)) from None
    return traffic


def has_any_algorithm(intent: Intent) -> bool:
    return any(isinstance(each, Collective) and each.pattern in ANY_ALGORITHM for each in intent.demands)


def has_shared_budget(intent: Intent) -> bool:
    return any(isinstance(each, Job) and each.budget_bps for each in intent.demands)


def hosts_of(fabric: Fabric, intent: Intent) -> Ints:
    """Every host that an intent names, sorted, whether or not its traffic crosses the fabric."""
    expressions = {expression for demand in intent.demands for _, expression in groups_of(demand)}
    return np.unique(np.concatenate(list(map(Resolver(fabric, intent.groups).ranks, expressions))))


def _expand_demand(
    fabric: Fabric, intent: Intent, index: int, members: list[Ints], breadth: Breadth
) -> Iterator[Traffic]:
    demand, groups = intent.demands[index], intent.groups
    edges: list[Edges]
    exchanges: list[Exchange] = []
    budget = partial(Budget, demand=index, match=demand.match, bps=demand.bandwidth_bps)
    if isinstance(demand, Among):
        if len(members[0]) < 2:
            raise InputError("needs at least two hosts", field="among")
        rails = Rails(fabric, members[0], "among")
        yield budget(nics=rails.nic, phases=partial(library_phases, rails, demand.bandwidth_bps))
        return
    if isinstance(demand, Pairs):
        edges = [_pair_edges(fabric, members, demand.bandwidth_bps)]
    elif isinstance(demand, Collective):
        edges, exchanges = collective_traffic(fabric, _each_once(fabric, members[0]), demand, groups)
        if demand.pattern in ANY_ALGORITHM and breadth is not Breadth.LEAST and len(edges[0].source):
            rails = Rails(fabric, members[0], "hosts")
            rail = rails.rail * (breadth is Breadth.RAILS)
            for each in np.flatnonzero(np.bincount(rail) > 1).tolist():
                yield budget(
                    nics=rails.nic[rail == each], phases=partial(library_phases, rails, demand.bandwidth_bps)
                )
            return
    elif isinstance(demand, Job) and demand.budget_bps:
        jobs = sum(isinstance(each, Job) for each in intent.demands)
        phases = job_phases(fabric, _each_once(fabric, members[0]), demand, groups, jobs)
        if phases != []:
            only = phases is not None and breadth is Breadth.LEAST
            yield budget(
                nics=Rails(fabric, members[0], "hosts").nic, phases=lambda: phases or (), only_phases=only
            )
        return
    elif isinstance(demand, Job):
        edges, exchanges = job_traffic(fabric, _each_once(fabric, members[0]), demand, groups)
    else:
        named = list(groups_of(demand))
        _check_disjoint(fabric, named, members)
        nics = [Rails(fabric, hosts, field).nic for (field, _), hosts in zip(named, members, strict=True)]
        for a, b, bps in _directions(demand):
            yield OneWayHose(demand=index, match=demand.match, senders=nics[a], receivers=nics[b], bps=bps)
        return

    if any(len(part.source) for part in edges):
        source, destination, rates = patterns.merge(edges)
        yield PairList(demand=index, match=demand.match, source=source, destination=destination, bps=rates)
    for group, rates, domain in exchanges:
        yield AllToAll(demand=index, match=demand.match, nics=group, bps=rates, domain=domain)


def _directions(demand: Hose | Transfer | Inference) -> list[tuple[int, int, int]]:
    """Which of the demand's groups sends to which, and at what rate."""
    directions = [(0, 1, demand.bandwidth_bps)]
    if isinstance(demand, Hose):
        directions.append((1, 0, demand.bandwidth_bps))
    if isinstance(demand, Inference) and demand.tools:
        directions += [(1, 2, demand.tools_bandwidth_bps), (2, 1, demand.tools_bandwidth_bps)]
    return directions


def _pair_edges(fabric: Fabric, ends: list[Ints], bps: int) -> Edges:
    for index, (sources, destinations) in enumerate(zip(ends[0::2], ends[1::2], strict=True)):
        if len(sources) != len(destinations):
            cause = f"the two sides must name as many hosts, not {len(sources)} and {len(destinations)}"
            raise InputError(cause, field=f"pairs[{index}]")
        if (same := sources[sources == destinations]).size:
            raise InputError(f"{_describe(fabric, same)} is paired with itself", field=f"pairs[{index}]")
    sources, destinations = np.concatenate(ends[0::2]), np.concatenate(ends[1::2])
    out, back = Rails(fabric, sources, "pairs"), Rails(fabric, destinations, "pairs")
    ports = max(out.port.max(), back.port.max()) + 1
    # Two hosts with one NIC each are one rail.
    has_choice = (out.counts > 1) | (back.counts > 1)
    ours, theirs = (side.rank * ports + side.port * has_choice[side.rank] for side in (out, back))
    _, sending, receiving = np.intersect1d(ours, theirs, assume_unique=True, return_indices=True)
    if (apart := np.setdiff1d(np.arange(len(sources)), out.rank[sending])).size:
        a, b = fabric.names[sources[apart[0]]], fabric.names[destinations[apart[0]]]
        raise InputError(f"{a} and {b} have no rail in common", field="pairs")
    return Edges(out.nic[sending], back.nic[receiving], np.full(len(sending), bps, dtype=np.int64))


def _check_disjoint(fabric: Fabric, named: list[tuple[str, str]], members: list[Ints]) -> None:
    for first, second in combinations(range(len(members)), 2):
        if (shared := np.intersect1d(members[first], members[second], assume_unique=True)).size:
            cause = f"the groups must not share a host, but {_describe(fabric, shared)} is in both"
            raise InputError(cause, field=named[second][0])


def _each_once(fabric: Fabric, hosts: Ints) -> Ints:
    distinct, counts = np.unique(hosts, return_counts=True)
    if len(distinct) < len(hosts):
        cause = (
            f"{_describe(fabric, distinct[counts > 1])} is named twice; a host has one place in rank order"
        )
        raise InputError(cause, field="hosts")
    return hosts


def _describe(fabric: Fabric, hosts: Ints) -> str:
    shown = hostlist.compress(fabric.names[host] for host in hosts[:8].tolist())
    return shown if len(hosts) <= 8 else f"{shown} (and {len(hosts) - 8} more)"
