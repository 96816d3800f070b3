"""The quick ways to split traffic: evenly, and by what each way has free."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.planning.arrays import Adder
from controller.planning.routing.link_load import LinkLoad
from controller.planning.routing.region import ACROSS, DOWN, EVERY, UP, Region
from controller.planning.routing.weights import whole_weights

_MOST_ROUNDS = 24
# Rounds of rebalancing times the size of the spreads. It keeps a large request from taking seconds.
_EFFORT = 4_000_000


class Split(NamedTuple):
    spread: LinkLoad
    weights: Floats
    # Whether it is the even split of the whole fabric, which all grants can share.
    standard: bool = False
    sender_charges: Floats | None = None


def permitted(
    region: Region, usable: Bools, groups: Ints | slice = EVERY, *, sideways: bool = False
) -> Bools:
    """By destination, a loop-free set of edges, each of which leads there."""
    fabric, tail, head = region.graph.fabric, region.tail, region.head
    if fabric.lossless or not fabric.direct:
        usable = up_then_down(region, usable, groups)
        if sideways or not fabric.direct:
            return usable
    hops = region.distances(np.where(usable, 1.0, np.inf), groups)
    level = (hops[:, head] == hops[:, tail]) & (head < tail) & np.isfinite(hops[:, head]) & sideways
    return np.asarray(usable & ((hops[:, head] < hops[:, tail]) | level))


def up_then_down(region: Region, usable: Bools, groups: Ints | slice = EVERY) -> Bools:
    """By destination, every edge that leads there if each switch descends as soon as it can."""
    tail, head = region.tail, region.head
    down, across, up = (usable & (region.slope == slope) for slope in (DOWN, ACROSS, UP))
    above = region.settle(
        region.at_destinations(True, False)[groups],
        lambda known: known | region.leaving(np.logical_or, down & known[:, head]),
    )
    elsewhere = ~above[:, tail]
    last_turn = (down | (across & elsewhere)) & above[:, head]
    reaches = region.settle(
        above, lambda known: known | region.leaving(np.logical_or, last_turn | (up & known[:, head]))
    )
    return np.asarray(last_turn | (up & elsewhere & reaches[:, head]))


def even_split(spread: LinkLoad, max_latency_ns: int | None) -> Split:
    region = spread.region
    whole = bool(region.usable.all()) and not region.graph.circuits
    permit = partial(permitted, region, region.usable)
    everything = region.memo.recall("permitted", permit) if whole else permit()
    edges = _timely(spread, everything, max_latency_ns)

    def by_speed() -> Floats:
        return whole_weights(region, (edges * region.graph.fabric.speed_bps[region.link >> 1])[None] * 1.0)

    standard = whole and edges is everything
    return Split(spread, region.memo.recall("weights", by_speed) if standard else by_speed(), standard)


def balanced_splits(
    spreads: Sequence[LinkLoad], max_latency_ns: int | None, good_enough: float
) -> list[Split]:
    """Weights each way by what it can carry, then shifts traffic away from the fullest links.

    It stops once the links could carry `good_enough` times the demand, or no shift could help.
    """
    weights, ceiling = [], np.inf
    for spread in spreads:
        region = spread.region
        permit = partial(permitted, region, region.usable, sideways=True)
        edges = region.memo.recall("sideways", permit) if region.usable.all() else permit()
        by_capacity, most = _by_capacity(spread, _timely(spread, edges, max_latency_ns))
        weights.append(by_capacity)
        ceiling = min(ceiling, most)
    best, least = list[Floats](), np.inf
    adder = Adder()
    for turn in range(min(_MOST_ROUNDS, 1 + _EFFORT // sum(spread.size + 1 for spread in spreads))):
        usages = [spread.usage(split) for spread, split in zip(spreads, weights, strict=True)]
        loads = adder.by_part(
            [(each.region.member_link, usage.bps) for each, usage in zip(spreads, usages, strict=True)]
        )
        fullness = [_fullness(spread.region, bps) for spread, bps in zip(spreads, loads, strict=True)]
        fullest = max(each.max(initial=1e-9) for each in fullness)
        if fullest < least or not best:
            best, least = (
                [split * usage.reached for split, usage in zip(weights, usages, strict=True)],
                fullest,
            )
        if fullest * good_enough <= 1 + 1e-12 or fullest * ceiling <= 1 + 1e-9:
            break
        pace = 1.0 / (1 + turn / 6)
        weights = [
            _shifted(spread.region, split, np.exp(-pace * (each / fullest) ** 4))
            for spread, split, each in zip(spreads, weights, fullness, strict=True)
        ]
    return [
        Split(spread, whole_weights(spread.region, split))
        for spread, split in zip(spreads, best, strict=True)
    ]


def _timely(spread: LinkLoad, edges: Bools, max_latency_ns: int | None) -> Bools:
    """These edges if every path over them is quick enough, and otherwise only the quickest paths."""
    if max_latency_ns is None or spread.latencies_ns(edges[None])[spread.talks].max() <= max_latency_ns:
        return edges
    region = spread.region
    if region.graph.fabric.height:
        edges = up_then_down(region, region.usable)
    elif region.graph.fabric.direct:
        edges = np.broadcast_to(region.usable, edges.shape)
    return quickest(region, edges)


def quickest(region: Region, edges: Bools, groups: Ints | slice = EVERY) -> Bools:
    """By destination, those of the edges that lie on its quickest paths."""
    # Each hop costs a little, so that links without delay cannot form a loop.
    delays = np.where(edges, region.delay_ns + 2.0**-12, np.inf)
    soonest = region.distances(delays, groups)
    onward = delays + soonest[:, region.head]
    return np.asarray(np.isfinite(onward) & (onward <= soonest[:, region.tail]))


def _by_capacity(spread: LinkLoad, edges: Bools) -> tuple[Floats, float]:
    """With a multiple of the demand that no split over these edges exceeds."""
    region, demand = spread.region, spread.demand
    # A family's edge can take as much as leaves its most constrained member full.
    free = region.member_free.copy()
    for leaf, own, group, whole in (
        (region.member_source, demand.send_bps, region.sources.group, spread.send_bps),
        (region.member_destination, demand.receive_bps, region.destinations.group, spread.receive_bps),
    ):
        free[leaf >= 0] *= (whole[group] / own)[leaf[leaf >= 0]]
    capacity = edges * (np.minimum.reduceat(free, region.first_member[:-1]) if len(free) else free)
    # Edges that meet at a node share what lies beyond it; parallel cables are the usual case.
    _, bundle = np.unique(region.tail * region.size + region.head, return_inverse=True)
    part = np.array([row / np.maximum(np.bincount(bundle, row)[bundle], 1) for row in capacity])
    there = region.at_destinations(1e300, 0.0)

    def through(beyond: Floats) -> Floats:
        return np.asarray(np.minimum(capacity, beyond[:, region.head] * part))

    onward = region.settle(there, lambda beyond: there + region.leaving(np.add, through(beyond)))
    pair_bps = spread.matrix_bps
    if pair_bps is None:
        pair_bps = np.minimum(spread.send_bps[:, None], spread.receive_bps)
    most = spread.at_sources(onward[None])[spread.talks] / pair_bps[spread.talks]
    return through(onward)[None], float(most.min(initial=np.inf))


def _fullness(region: Region, member_bps: Floats) -> Floats:
    members = member_bps / np.maximum(region.member_free, 1)
    members[region.member_free <= 0] = 0
    return np.maximum.reduceat(members, region.first_member[:-1]) if len(members) else members


def _shifted(region: Region, split: Floats, keep: Floats) -> Floats:
    """Multiplies the traffic on each path by the `keep` of all its edges, and scales back up to the whole."""
    shares = keep * region.shares(split)
    there = region.at_destinations(1.0, 0.0)[None]
    kept = region.settle(
        there, lambda known: there + region.leaving(np.add, shares * known[..., region.head])
    )
    return np.asarray(shares * kept[..., region.head])
