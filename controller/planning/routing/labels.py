"""Names paths and splits. A label is a hash of what it means, so it is immutable and needs no registry.

Grants share a label wherever they mean the same:
- the even split of the whole fabric has one label;
- a pinned path is named by its middle, so all pairs that cross the same spines and cores share one;
- anything else is named by its routes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.grant import ANY_LEAF, FIRST_POD, PinnedPairs, Routes
from controller.planning.arrays import NO_INTS, distinct, kinds, ranges, scramble
from controller.planning.routing.graph import Graph
from controller.planning.routing.region import UP, Region
from controller.planning.routing.splitting import Split

# For a sender whose receivers are all on its own leaf. It has no routes.
LOCAL_LABEL = 1
_LABELS = (1 << 40) - 2
_NO_ROUTES = Routes(label=NO_INTS, leaf=NO_INTS, link=NO_INTS, weight=NO_INTS)


class _EdgeRows(NamedTuple):
    """Routes toward groups of destinations over a region's edges. A default serves any leaf."""

    group: Ints
    edge: Ints
    weight: Ints
    default: Bools


def label_of(hashes: Ints) -> Ints:
    return hashes % _LABELS + 2


def even_label(graph: Graph) -> int:
    return graph.tiers.signature % _LABELS + 2


def path_routes(graph: Graph, paths: Ints) -> tuple[Ints, Routes]:
    """The label of each path, and their routes."""
    row, hop = np.nonzero(paths >= 0)
    links, hops = paths[row, hop], (paths >= 0).sum(axis=1)[row]
    first, last = hop == 0, hop == hops - 1
    # Of its first and last links, only the inner end counts, and which of several parallel cables it is.
    outer = (first ^ last) & ~np.isin(links, graph.circuit_links)
    inner_end = np.where(first, graph.target[links], graph.source[links])
    marks = scramble(
        np.where(last, -hops, hop),
        np.where(outer, inner_end, graph.target[links]),
        np.where(outer, -1 - graph.tiers.parallel_rank[links >> 1], links),
    )
    if graph.fabric.height:
        # A path that comes down into a middle must not share a label with one that leaves it upward.
        marks = scramble(
            marks, np.sign(graph.tiers.height[graph.target[links]] - graph.tiers.height[graph.source[links]])
        )
    labels = label_of(np.add.reduceat(marks, np.flatnonzero(first)))
    leaf = np.where(last, graph.target[links], ANY_LEAF)
    return labels, Routes(label=labels[row], leaf=leaf, link=links, weight=np.ones_like(links))


def tree_routes(paths: Ints, leaves: Ints) -> tuple[Ints, Routes]:
    """As `path_routes`, where each sender has a path to each of these leaves in turn."""
    row, hop = np.nonzero(paths >= 0)
    sender, leaf, links = row // len(leaves), leaves[row % len(leaves)], paths[row, hop]
    hashes = np.zeros(len(paths) // len(leaves), dtype=np.int64)
    np.add.at(hashes, sender, scramble(leaf, links, np.ones_like(links)))
    labels = label_of(hashes)
    return labels, Routes(label=labels[sender], leaf=leaf, link=links, weight=np.ones_like(links))


def split_routes(split: Split, reached: Bools) -> tuple[Ints, Routes]:
    """The label of each sending leaf, and their routes."""
    region = split.spread.region
    if split.standard and split.spread.matrix_bps is None:
        rows = region.memo.recall("rows", lambda: _edge_rows(region, split.weights[0] * reached[0], True))
        named = [_named(region, rows, True)]
    else:
        named = [named_routes(region, each, standard=split.standard) for each in split.weights * reached]
    labels, parts = zip(*named, strict=True)
    return np.array(labels)[region.sources.group % len(labels)], parts[0] if len(parts) == 1 else joined(
        parts
    )


def named_routes(region: Region, weights: Floats, *, standard: bool = False) -> tuple[int, Routes]:
    """From whole weights, by destination and edge."""
    return _named(region, _edge_rows(region, weights, standard), standard)


def _named(region: Region, rows: _EdgeRows, standard: bool) -> tuple[int, Routes]:
    leaf, link, weight = _rows(region, rows, standard)
    label = even_label(region.graph) if standard else int(label_of(scramble(leaf, link, weight).sum()))
    return label, Routes(label=np.full(len(link), label), leaf=leaf, link=link, weight=weight)


def joined(parts: Sequence[Routes], *, apart: bool = False) -> Routes:
    """All the rows, each once. `apart` says that no link comes twice."""
    if not parts:
        return _NO_ROUTES
    label, leaf, link, weight = (
        np.concatenate([getattr(part, name) for part in parts])
        for name in ("label", "leaf", "link", "weight")
    )
    if apart or len(distinct(link)) == len(link):
        return Routes(label=label, leaf=leaf, link=link, weight=weight)
    kept, _ = kinds(scramble(label, leaf, link))
    kept.sort()
    return Routes(label=label[kept], leaf=leaf[kept], link=link[kept], weight=weight[kept])


def joined_pins(parts: Sequence[PinnedPairs]) -> PinnedPairs:
    names = [field.name for field in fields(PinnedPairs)]
    return PinnedPairs(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in names})


def _edge_rows(region: Region, weights: Floats, standard: bool) -> _EdgeRows:
    group, edge = np.nonzero(weights)
    weight = weights[group, edge].astype(np.int64)
    default = _defaults(region, weights, standard)[group, region.tail[edge]]
    kept = np.flatnonzero(~default)
    kept = np.append(kept, np.flatnonzero(default)[kinds(edge[default])[0]])
    return _EdgeRows(group[kept], edge[kept], weight[kept], default[kept])


def _rows(region: Region, rows: _EdgeRows, standard: bool) -> tuple[Ints, Ints, Ints]:
    """Routes as (leaf, link, weight)."""
    group, edge, weight, default = rows
    row, member = ranges(region.first_member[edge], region.first_member[edge + 1])

    # A row toward a family becomes one for each of its leaves, unless its link names one, or it can
    # name their pod.
    destinations = region.destinations
    by_group = destinations.group.argsort(kind="stable")
    first = destinations.group[by_group].searchsorted(np.arange(len(destinations.node) + 1))
    own_leaf = region.member_destination[member]
    graph = region.graph
    pod = graph.tiers.whole_pod[destinations.leaves[by_group[first[group[row]]]]]
    link = region.member_link[member]
    from_afar = (graph.fabric.pod[graph.source[link]] != pod) & (graph.fabric.tier[graph.target[link]] > 1)
    to_pod = (pod >= 0) & from_afar & standard
    single = default[row] | to_pod | (own_leaf >= 0)
    copy, place = ranges(first[group[row]], np.where(single, first[group[row]] + 1, first[group[row] + 1]))
    leaf = destinations.leaves[np.where(own_leaf[copy] >= 0, own_leaf[copy], by_group[place])]
    leaf = np.where(default[row[copy]], ANY_LEAF, np.where(to_pod[copy], FIRST_POD - pod[copy], leaf))
    link = link[copy]
    needed = graph.source[link] != leaf
    return leaf[needed], link[needed], weight[row[copy]][needed]


def _defaults(region: Region, weights: Floats, standard: bool) -> Bools:
    """By destination and node, whether one route for any leaf will do."""
    graph, used = region.graph, weights > 0
    if standard:
        # Another grant may add routes for other leaves here, so this must not depend on who else is served.
        uplinks = region.leaving(np.maximum, graph.tiers.uplink_count[graph.source[region.link]])
        return np.asarray(
            (region.leaving(np.add, (used & (region.slope == UP)) * 1) == uplinks) & (uplinks > 0)
        )
    last_hops = np.zeros(len(region.link), dtype=np.bool_)
    last_hops[distinct(region.member_edge[region.member_destination >= 0])] = True
    eligible = region.leaving(np.logical_or, used & ~last_hops) & ~region.leaving(
        np.logical_or, used & last_hops
    )
    marks = region.leaving(np.add, scramble(region.link, weights.astype(np.int64)) * used)
    some = marks[eligible.argmax(axis=0), np.arange(region.size)]
    return np.asarray(eligible & (marks == some))
