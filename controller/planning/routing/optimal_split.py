"""The best split, by a linear program, for requests small enough to afford one.

It minimises the fullness of the fullest link, and then the length of the paths. A hose's worst case enters
through its dual (see `spread`), which makes this the optimal oblivious routing.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.planning.arrays import distinct
from controller.planning.lp import Program
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.link_load import LinkLoad
from controller.planning.routing.region import RoutingLoop
from controller.planning.routing.splitting import Split, up_then_down
from controller.planning.routing.weights import whole_weights

# Flow variables. A hose's program is much harder than a matrix's of the same size.
MOST_VARIABLES = 60_000
_HOSE_COST = 5
# Of the spreads, before the edges that lead nowhere are left out.
MOST_SIZE = 20 * MOST_VARIABLES
# Rounding the weights may cost this much, so the program leaves that room where it can.
_MARGIN = 0.96
_LENGTH_COST = 2e-4
_NEGLIGIBLE = 1e-6


def optimal_splits(
    room: ResidualCapacity, spreads: Sequence[LinkLoad], max_latency_ns: int | None, good_enough: float
) -> list[Split] | None:
    """The spreads are fine, and each can be routed. None if the program is too large, or fails."""
    if sum(spread.size for spread in spreads) > MOST_SIZE:
        return None
    choices = [_choices(spread, max_latency_ns) for spread in spreads]
    costs = [_HOSE_COST if spread.matrix_bps is None else 1 for spread in spreads]
    if sum(cost * int(edges.sum()) for cost, edges in zip(costs, choices, strict=True)) > MOST_VARIABLES:
        return None

    links = distinct(np.concatenate([spread.region.link[spread.region.usable] for spread in spreads]))
    free = room.free(links)
    # In these units, and to these digits, the same request at another rate gives the same program.
    unit_bps = max(spread.send_bps.max() for spread in spreads)
    program = Program()
    fullness = program.variables(1, cost=1.0, least=round(_MARGIN / good_enough * free.max() / unit_bps, 7))
    link_rows = program.rows(np.zeros(len(links)), equal=False)
    program.add(link_rows, fullness, -free / free.max())
    readers = [
        _add_spread(
            program, spread, edges, link_rows[links.searchsorted(spread.region.link) % len(links)], unit_bps
        )
        for spread, edges in zip(spreads, choices, strict=True)
    ]
    if (solution := program.solve()) is None:
        return None
    try:
        return [
            _tidied(spread, *read(solution), max_latency_ns)
            for spread, read in zip(spreads, readers, strict=True)
        ]
    except RoutingLoop:
        return None


def _choices(spread: LinkLoad, max_latency_ns: int | None) -> Bools:
    """The edges that get a variable, shaped like the split."""
    region = spread.region
    if region.graph.fabric.direct and not region.graph.fabric.lossless:
        edges = region.usable & (region.tail != region.destinations.node[:, None])
    else:
        edges = up_then_down(region, region.usable)
    by_pair = spread.matrix_bps is None or max_latency_ns is not None
    starts = np.zeros(
        (len(spread.talks) if by_pair else 1, spread.talks.shape[1], region.size), dtype=np.bool_
    )
    source, destination = np.nonzero(spread.talks)
    starts[source * by_pair, destination, region.sources.node[source]] = True

    delays = np.where(edges, region.delay_ns, np.inf)
    since = region.settle(
        np.where(starts, 0.0, np.inf),
        lambda known: np.minimum(
            known, region.entering(np.minimum, known[..., region.tail] + delays, np.inf)
        ),
    )
    soonest = since[..., region.tail] + delays + region.distances(delays)[:, region.head]
    if max_latency_ns is None:
        return np.asarray(np.isfinite(soonest))
    return np.asarray(soonest + spread.end_delays_ns[..., None] <= max_latency_ns)


def _add_spread(
    program: Program, spread: LinkLoad, edges: Bools, link_rows: Ints, unit_bps: float
) -> Callable[[Floats], tuple[Floats, Floats | None]]:
    """Gives back what reads the flows, and any senders' charges, from a solution."""
    region = spread.region
    source, destination, edge = np.nonzero(edges)
    supply = np.zeros((*edges.shape[:2], region.size))
    rates = spread.talks * 1.0 if spread.matrix_bps is None else (spread.matrix_bps / unit_bps).round(9)
    senders = np.arange(len(rates))
    supply[senders % len(edges), :, region.sources.node] = rates
    flows = program.variables(len(edge), cost=_LENGTH_COST / supply.sum())

    commodity = (source * edges.shape[1] + destination) * region.size
    onward = region.head[edge] != region.destinations.node[destination]
    out_of, into = commodity + region.tail[edge], (commodity + region.head[edge])[onward]
    places = distinct(np.concatenate((out_of, into, np.flatnonzero(supply))))
    balance = program.rows(supply.reshape(-1)[places], equal=True)
    program.add(balance[places.searchsorted(out_of)], flows, 1.0)
    program.add(balance[places.searchsorted(into)], flows[onward], -1.0)

    charges = []
    if spread.matrix_bps is not None:
        program.add(link_rows[edge], flows, 1.0)
    else:
        covered = program.rows(np.zeros(len(edge)), equal=False)
        program.add(covered, flows, 1.0)
        for end, bps in ((source, spread.send_bps), (destination, spread.receive_bps)):
            keys, index = np.unique(end * len(region.link) + edge, return_inverse=True)
            charge = program.variables(len(keys))
            owner, charged_edge = np.divmod(keys, len(region.link))
            program.add(covered, charge[index], -1.0)
            program.add(link_rows[charged_edge], charge, (bps / unit_bps).round(9)[owner])
            charges.append((keys, charge))

    def read(solution: Floats) -> tuple[Floats, Floats | None]:
        split = np.zeros(edges.shape)
        split[edges] = solution[flows]
        if not charges:
            return split, None
        sender_charges = np.zeros((len(rates), len(region.link)))
        sender_charges.reshape(-1)[charges[0][0]] = np.maximum(solution[charges[0][1]], 0)
        return split, sender_charges

    return read


def _tidied(spread: LinkLoad, flows: Floats, charges: Floats | None, max_latency_ns: int | None) -> Split:
    region = spread.region
    flows = flows * (flows > _NEGLIGIBLE * flows.max(axis=-1, keepdims=True))
    while True:
        longest = region.longest_delays_ns(flows > 0)
        flows = flows * np.isfinite(longest)[..., region.head]
        late = spread.talks & (spread.at_sources(longest) + spread.end_delays_ns > (max_latency_ns or np.inf))
        if not late.any():
            return Split(spread, whole_weights(region, flows), sender_charges=charges)
        # Paths that are each in time can cross, and so make one that is not. Its least used edge goes.
        for source, destination in np.argwhere(late).tolist():
            onward = region.delay_ns + longest[source, destination, region.head]
            onward[flows[source, destination] == 0] = -np.inf
            node, path = region.sources.node[source], []
            while node != region.destinations.node[destination]:
                path.append(np.where(region.tail == node, onward, -np.inf).argmax())
                node = region.head[path[-1]]
            flows[source, destination, min(path, key=flows[source, destination].__getitem__)] = 0
