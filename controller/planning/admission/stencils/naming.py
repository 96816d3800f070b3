"""Works out what a miniature's labels are called on the real fabric. A label is a hash of real indices."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant, Lane
from controller.model.rules import BEST_EFFORT_LABEL
from controller.planning.arrays import kinds, runs, scramble
from controller.planning.routing.graph import Graph
from controller.planning.routing.labels import LOCAL_LABEL, label_of
from controller.planning.routing.pinning.paths import follow


class CannotCopy(Exception):
    """A plan that is good for the miniature only."""


class LabelStencil:
    """A grant's labels in order: the fabric's own, those of pinned paths, and those named by their routes.

    It follows `routing.labels`, and raises CannotCopy unless it arrives at the miniature's own names.
    """

    def __init__(self, graph: Graph, grant: Grant) -> None:
        routes, leaf = grant.routes, graph.fabric.nic_leaf
        by_label = routes.label.argsort(kind="stable")
        names, firsts = runs(routes.label[by_label])
        hashes = scramble(routes.leaf, routes.link, routes.weight)[by_label]
        by_routes = names[label_of(np.add.reduceat(hashes, firsts)) == names] if len(names) else names
        self._rows = by_label[np.isin(routes.label[by_label], by_routes)]
        self._first_rows, self._weights = runs(routes.label[self._rows])[1], routes.weight[self._rows]

        ends = [(each.sender_label, each.sender_nic, _a_receiver_for_each(each)) for each in grant.lanes]
        if pins := grant.pins:
            ends.append((pins.label, pins.source_nic, pins.destination_nic))
        named, source, destination = map(np.concatenate, zip(*ends, strict=True))
        rows = kinds(named)[0]
        rows = rows[~np.isin(named[rows], np.append(_own_labels(graph.tiers.signature), by_routes))]
        paths = follow(graph.fabric, routes, named[rows], leaf[source[rows]], leaf[destination[rows]])
        if paths is None or (paths[:, 0] < 0).any():
            raise CannotCopy
        row, hop = np.nonzero(paths >= 0)
        hops = (paths >= 0).sum(axis=1)[row]
        self._links, self._first_hops = paths[row, hop], np.flatnonzero(hop == 0)
        self._is_last, self._outer = (hop == hops - 1) * 1, np.flatnonzero((hop == 0) | (hop == hops - 1))
        self._seeds = scramble(np.where(self._is_last, -hops, hop))

        self.is_even = not (len(self._links) or len(self._rows))
        self._names = self.on(graph, np.arange(len(graph.capacity)), routes.leaf, routes.link)

    def places(self, named: Ints) -> Ints:
        """Where each of the miniature's labels is in what `on` gives."""
        found = named[:, None] == self._names
        if not found.any(axis=1).all():
            raise CannotCopy
        return np.asarray(found.argmax(axis=1))

    def on(self, graph: Graph, links: Ints, route_leaf: Ints, route_link: Ints) -> Ints:
        """From the real link for each of the miniature's, and the real routes."""
        names = [_own_labels(graph.tiers.signature)]
        if len(self._links):
            hops = links[self._links]
            nodes = graph.target[hops ^ self._is_last]
            hops[self._outer] = ~graph.tiers.parallel_rank[hops[self._outer] >> 1]
            names.append(label_of(np.add.reduceat(scramble(self._seeds + nodes, hops), self._first_hops)))
        if len(self._rows):
            hashes = scramble(route_leaf[self._rows], route_link[self._rows], self._weights)
            names.append(label_of(np.add.reduceat(hashes, self._first_rows)))
        return np.concatenate(names)


@lru_cache(maxsize=4)
def _own_labels(signature: int) -> Ints:
    return np.array([BEST_EFFORT_LABEL, LOCAL_LABEL, label_of(np.array(signature))])


def _a_receiver_for_each(lane: Lane) -> Ints:
    """For each sender, one in its stream."""
    return np.asarray(lane.receiver_nic[(lane.sender_stream[:, None] == lane.receiver_stream).argmax(axis=1)])
