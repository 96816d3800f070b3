"""Proposes hosts and rank orders for a job. Admission judges them, so no proposal needs to be right.

Hosts that share their leaves form a cell: a rack, or a unit of a rail-optimised fabric. A job goes into as
few cells and pods as it can, and into the smallest that will do, which keeps the large ones for large jobs.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, shortest_path

from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant
from controller.model.patterns import Edges
from controller.model.percentages import with_rates
from controller.model.traffic import AllToAll, Budget, PairList, expand
from intents.model import Collective, Intent, Job
from intents.syntax import hostlist

# How many places of each kind are proposed.
_TRIES = 3


class PlacementRequest(NamedTuple):
    """`intent` names its hosts as `group`, and needs `size` of the `free` ones."""

    intent: Intent
    group: str
    size: int
    free: Ints
    # Used only when the others are too few.
    avoided: Ints
    # The intent's other hosts, which it does well to be near.
    anchors: Ints


class _Cell(NamedTuple):
    island: int
    pod: int
    leaf: int
    booked_bps: float
    hosts: list[int]


def placed(fabric: Fabric, intent: Intent, group: str, hosts: Iterable[int]) -> Intent:
    return replace(intent, groups={**intent.groups, group: hostlist.compress(fabric.names[n] for n in hosts)})


def fabric_load_bps(fabric: Fabric, grant: Grant) -> int:
    between_switches = fabric.kind[fabric.end_a[grant.links >> 1]] != Kind.HOST
    return min(sum(grant.link_bps[between_switches].tolist()), 2**63 - 1)


def propose(fabric: Fabric, vacancy: PlacementRequest, grants: Iterable[Grant]) -> list[list[int]]:
    """Host lists in rank order, the likeliest first. `grants` are those booked in the job's window."""
    booked_bps = _booked_by_switch(fabric, grants)
    graph = _switch_graph(fabric)
    island = connected_components(graph, directed=False)[1]
    shunned = np.isin(vacancy.free, vacancy.avoided)
    sound = vacancy.free[~shunned]

    def cells_of(hosts: Ints) -> list[_Cell]:
        return _cells(fabric, hosts, island, booked_bps, _domain_label(vacancy.intent))

    if len(sound) < vacancy.size:
        extra = _fill(cells_of(vacancy.free[shunned]), vacancy.size - len(sound))
        sound = np.concatenate((sound, extra))
    cells = cells_of(sound)
    if fabric.direct:
        choices = _neighbourhoods(fabric, graph, cells, vacancy)
    else:
        choices = _subtrees(cells, vacancy.size, set(fabric.pod[vacancy.anchors].tolist()))
    # The caller's own order is proposed too, so that advice is never worse than none.
    proposals = [*choices, sound[: vacancy.size].tolist()]
    slots = _talkers_together(fabric, vacancy, proposals[0])
    reordered = [np.array(hosts)[np.argsort(slots)].tolist() for hosts in proposals[:-1]]
    return [list(hosts) for hosts in dict.fromkeys(map(tuple, proposals[:-1] + reordered + proposals[-1:]))]


def _booked_by_switch(fabric: Fabric, grants: Iterable[Grant]) -> Floats:
    booked_bps = np.zeros(len(fabric.link_source))
    for grant in grants:
        booked_bps[grant.links] += grant.link_bps
    booked_bps[fabric.kind[fabric.link_target] == Kind.HOST] = 0
    return np.bincount(fabric.link_source, booked_bps, len(fabric.names)).astype(np.float64)


def _switch_graph(fabric: Fabric) -> coo_array:
    trunk = fabric.cable_present & (fabric.kind[fabric.end_a] != Kind.HOST)
    size = len(fabric.names)
    return coo_array((np.ones(trunk.sum()), (fabric.end_a[trunk], fabric.end_b[trunk])), (size, size)).tocsr()


def _domains(intent: Intent) -> list[int | str]:
    stated = (each.scale_up_domain for each in intent.demands if isinstance(each, Collective | Job))
    return [domain for domain in stated if domain is not None]


def _domain_label(intent: Intent) -> str:
    return next((domain for domain in _domains(intent) if isinstance(domain, str)), "")


def _cells(fabric: Fabric, hosts: Ints, island: Ints, booked_bps: Floats, label: str) -> list[_Cell]:
    """A scale-up domain, where a label names one, is closer still than a leaf."""
    members: defaultdict[object, list[int]] = defaultdict(list)
    for host in hosts.tolist():
        domain = fabric.labels.get(host, {}).get(label)
        members[domain or frozenset(fabric.link_target[fabric.links_from(host)].tolist())].append(host)
    cells = []
    for listed in members.values():
        leaf = fabric.link_target.item(fabric.links_from(listed[0]).item(0))
        cells.append(_Cell(island.item(leaf), fabric.pod.item(leaf), leaf, booked_bps.item(leaf), listed))
    return cells


def _room(cells: Iterable[_Cell]) -> int:
    return sum(len(cell.hosts) for cell in cells)


def _fill(cells: Sequence[_Cell], size: int) -> list[int]:
    """The largest cells, and for the rest the smallest that holds it. Quieter cells win a tie."""
    hosts: list[int] = []
    left = sorted(cells, key=lambda cell: (len(cell.hosts), -cell.booked_bps, -cell.leaf))
    while left and (needed := size - len(hosts)):
        if len(left[-1].hosts) < needed:
            hosts += left.pop().hosts
        else:
            enough = (cell for cell in left if len(cell.hosts) >= needed)
            hosts += min(enough, key=lambda cell: (len(cell.hosts), cell.booked_bps, cell.leaf)).hosts[
                :needed
            ]
    return hosts


def _subtrees(cells: list[_Cell], size: int, anchor_pods: set[int]) -> Iterator[list[int]]:
    roomy = [cell for cell in cells if len(cell.hosts) >= size]
    roomy.sort(key=lambda cell: (cell.pod not in anchor_pods, len(cell.hosts), cell.booked_bps))
    yield from (cell.hosts[:size] for cell in roomy[:_TRIES])

    pods: defaultdict[tuple[int, int], list[_Cell]] = defaultdict(list)
    for cell in cells:
        pods[cell.island, cell.pod].append(cell)
    by_room = sorted(pods.values(), key=lambda pod: (pod[0].pod not in anchor_pods, _room(pod)))
    whole = [pod for pod in by_room if _room(pod) >= size]
    # The tightest pods, and the roomiest, whose cells are likely the largest.
    for pod in whole[:_TRIES] + whole[_TRIES:][-1:]:
        yield _fill(pod, size)
        quiet_first = sorted(pod, key=lambda cell: (cell.booked_bps, -len(cell.hosts)))
        yield list(islice(chain.from_iterable(cell.hosts for cell in quiet_first), size))

    island_room = {island: _room(c for c in cells if c.island == island) for island, _ in pods}
    hosts: list[int] = []
    for pod in sorted(
        pods.values(), key=lambda pod: (-island_room[pod[0].island], pod[0].island, -_room(pod))
    ):
        hosts += _fill(pod, size - len(hosts))
    yield hosts


def _neighbourhoods(
    fabric: Fabric, graph: coo_array, cells: list[_Cell], vacancy: PlacementRequest
) -> Iterator[list[int]]:
    """The cells nearest to each of a few starting points, in the order of a short tour."""
    starts = [min(cells, key=lambda cell: (max(vacancy.size - len(cell.hosts), 0), len(cell.hosts))).leaf]
    starts += [cell.leaf for cell in cells[:: -(-len(cells) // (2 * _TRIES))]]
    starts += fabric.nic_leaf[np.isin(fabric.nic_host, vacancy.anchors)][:1].tolist()

    def hops_from(leaf: int) -> list[float]:
        hops: list[float] = shortest_path(graph, "D", directed=False, unweighted=True, indices=leaf).tolist()
        return hops

    for start in dict.fromkeys(starts):
        hops, near, room = hops_from(start), [], 0
        for cell in sorted(cells, key=lambda cell: (hops[cell.leaf], -len(cell.hosts), cell.booked_bps)):
            if room < vacancy.size:
                near.append(cell)
                room += len(cell.hosts)
        hosts: list[int] = []
        while near:
            cell = near.pop(int(np.argmin([hops[cell.leaf] for cell in near])))
            hosts += cell.hosts
            hops = hops_from(cell.leaf)
        yield hosts[: vacancy.size]


def _talkers_together(fabric: Fabric, vacancy: PlacementRequest, hosts: list[int]) -> list[int]:
    """The ranks' places, in an order that keeps the heaviest talkers side by side.

    It follows the heaviest edge out of what is placed, and the latest of equals, so it walks a whole
    data-parallel ring before it takes a lighter pipeline edge to the next.
    """
    if _domains(vacancy.intent):
        return list(range(len(hosts)))
    weights = _traffic_between(fabric, placed(fabric, vacancy.intent, vacancy.group, hosts), hosts)
    order: dict[int, None] = {}
    age = count()
    for first in range(len(hosts)):
        frontier = [(0, 0, first)]
        while frontier:
            if (slot := heapq.heappop(frontier)[2]) not in order:
                order[slot] = None
                for peer, bps in sorted(weights[slot].items(), reverse=True):
                    heapq.heappush(frontier, (-bps, -next(age), peer))
    return list(order)


def _edges(fabric: Fabric, intent: Intent) -> Iterator[Edges]:
    """A ring stands for an exchange or a budget: it, too, is cheapest with all its members together."""
    for piece in expand(fabric, with_rates(fabric, intent)):
        if isinstance(piece, PairList):
            yield Edges(piece.source, piece.destination, piece.bps)
        elif isinstance(piece, AllToAll):
            yield Edges(piece.nics, np.roll(piece.nics, 1), piece.bps)
        elif isinstance(piece, Budget) and piece.only_phases:
            yield from piece.phases()
        elif isinstance(piece, Budget):
            yield Edges(piece.nics, np.roll(piece.nics, 1), np.full(len(piece.nics), piece.bps))


def _traffic_between(fabric: Fabric, intent: Intent, hosts: list[int]) -> list[defaultdict[int, int]]:
    slot = np.full(len(fabric.names), -1)
    slot[hosts] = np.arange(len(hosts))
    weights: list[defaultdict[int, int]] = [defaultdict(int) for _ in hosts]
    for source, destination, rates in _edges(fabric, intent):
        ends = slot[fabric.nic_host[source]].tolist(), slot[fabric.nic_host[destination]].tolist()
        for a, b, bps in zip(*ends, rates.tolist(), strict=True):
            if a >= 0 and b >= 0:
                weights[a][b] += bps
                weights[b][a] += bps
    return weights
