"""A routed piece, taken apart by label and destination leaf, which is how a switch holds its backups."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.grant import ANY_LEAF, FIRST_POD
from controller.planning.arrays import summed
from controller.planning.routing.detours import Detours
from controller.planning.routing.pieces import Piece, Shape
from controller.planning.routing.routed import Routed


class Strands(NamedTuple):
    """A bundle is senders that share a label: each on its own, if they are pinned. A strand is one bundle's
    traffic to one leaf.
    """

    pinned: bool
    # Whether all strands can be at their worst together, so that their loads simply add up.
    additive: bool
    sender_bundle: Ints
    # By strand.
    bundle: Ints
    group: Ints
    # By strand and edge.
    weights: Floats
    bps: Floats
    # By strand and node: the most that passes through, and the longest that it has been under way.
    through_bps: Floats
    since_ns: Floats


def strands_of(detours: Detours, piece: Piece, part: Routed) -> Strands:
    region, fabric = detours.region, detours.region.graph.fabric
    sender_label, routes = part.name()
    pinned = part.flows_per_nic == 1
    sender_leaf = fabric.nic_leaf[piece.senders.nic]
    _, first, sender_bundle = np.unique(
        np.arange(len(sender_label)) if pinned and piece.shape is not Shape.EXCHANGE else sender_label,
        return_index=True,
        return_inverse=True,
    )
    leaves, receive_bps = summed([(fabric.nic_leaf[piece.receivers.nic], piece.receivers.bps)])
    if piece.shape is Shape.HOSE:
        rows = np.repeat(np.arange(len(sender_leaf)), len(leaves))
        bundle, source, bps = sender_bundle[rows], sender_leaf[rows], piece.senders.bps[rows]
        destination = np.tile(leaves, len(sender_leaf))
    elif piece.shape is Shape.PAIRS or piece.matrix is None:
        bundle, source, bps = sender_bundle, sender_leaf, piece.senders.bps
        destination = fabric.nic_leaf[piece.receivers.nic]
    else:
        source, destination, bps = piece.matrix
        order = sender_leaf.argsort()
        bundle = sender_bundle[order[sender_leaf[order].searchsorted(source)]]
    sent: defaultdict[tuple[int, int], defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    for each, start, end, rate in zip(
        *(part.tolist() for part in (bundle, source, destination, bps)), strict=True
    ):
        if start != end:
            sent[each, end][start] += rate

    keys = np.array(list(sent), dtype=np.int64)
    weights, loads = np.zeros((2, len(sent), len(region.link)))
    through, since = np.zeros((2, len(sent), region.size))
    edges = detours.edges_of(routes.link)
    for strand, ((each, end), by_source) in enumerate(sent.items()):
        mine = (routes.label == sender_label[first[each]]) & (edges >= 0)
        specific = mine & np.isin(
            routes.leaf, (end, FIRST_POD - fabric.pod[end] if fabric.pod[end] >= 0 else end)
        )
        elsewhere = np.append(region.tail[edges[specific]], region.switches.searchsorted(end))
        used = specific | (mine & (routes.leaf == ANY_LEAF) & ~np.isin(region.tail[edges], elsewhere))
        weights[strand, edges[used]] = routes.weight[used]
        starts = region.switches.searchsorted(list(by_source))[:, None] == np.arange(region.size)
        fractions = region.flows(region.shares(weights[strand]), starts * 1.0)
        rates, most_bps = np.array(list(by_source.values())), receive_bps[leaves.searchsorted(end)]
        for worst, shares in ((loads, fractions), (through, region.entering(np.add, fractions))):
            worst[strand] = np.minimum(rates @ shares, most_bps * shares.max(axis=0))
        weights[strand] *= loads[strand] > 0
        since[strand] = np.where(starts.any(axis=0), 0.0, -np.inf)

    delays = np.where(weights > 0, region.delay_ns, -np.inf)
    since = region.settle(
        since,
        lambda known: np.maximum(known, region.entering(np.maximum, known[:, region.tail] + delays, -np.inf)),
    )
    additive = piece.shape is not Shape.HOSE or (
        len(leaves) == 1 and bps.sum() <= receive_bps[0] * (1 + 1e-12)
    )
    group = region.destinations.leaves.searchsorted(keys[:, 1])
    return Strands(pinned, additive, sender_bundle, keys[:, 0], group, weights, loads, through, since)
