"""What a piece of traffic books on each link, once the next hops toward its NICs are settled."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric
from controller.model.patterns import Edges
from controller.planning.arrays import summed
from controller.planning.routing.destination.choices import RouteChoices, SinkTree
from controller.planning.routing.destination.site import Hops
from controller.planning.routing.pieces import Piece


class TrunkLoad(NamedTuple):
    links: Ints
    bps: Floats
    # From leaf to leaf.
    delay_ns: int
    is_hashed: bool


def by_destination(fabric: Fabric, pairs: Edges) -> dict[int, dict[int, float]]:
    """By receiving NIC, what each other leaf sends to it."""
    sent: defaultdict[int, defaultdict[int, float]] = defaultdict(lambda: defaultdict(float))
    source = fabric.nic_leaf[pairs.source]
    apart = source != fabric.nic_leaf[pairs.destination]
    for leaf, nic, bps in zip(*(each[apart].tolist() for each in (source, *pairs[1:])), strict=True):
        sent[nic][leaf] += bps
    return dict(sent)


def sending_leaves(fabric: Fabric, hose: Piece) -> dict[int, float]:
    leaves, bps = summed([(fabric.nic_leaf[hose.senders.nic], hose.senders.bps)])
    return dict(zip(leaves.tolist(), bps.tolist(), strict=True))


def pairs_load(choices: RouteChoices, sent: Mapping[int, Mapping[int, float]]) -> TrunkLoad:
    """`sent` is as from `by_destination`."""

    def total(nics: list[int]) -> dict[int, float]:
        by_leaf: defaultdict[int, float] = defaultdict(float)
        for nic in nics:
            for leaf, bps in sent[nic].items():
                by_leaf[leaf] += bps
        return by_leaf

    return _known_load((tree, total(nics)) for tree, nics in choices.alike(sent))


def exchange_load(choices: RouteChoices, piece: Piece) -> TrunkLoad:
    assert piece.matrix is not None and piece.sent_to is not None
    sent_to, left = piece.sent_to, defaultdict[int, defaultdict[int, float]](lambda: defaultdict(float))
    for source, destination, bps in zip(*(column.tolist() for column in piece.matrix), strict=True):
        left[destination][source] += bps

    def parts() -> Iterator[tuple[SinkTree, Mapping[int, float]]]:
        # A leaf's most usual tree comes last, and takes what the others leave of its column of the matrix.
        groups = sorted(choices.alike(piece.receivers.nic.tolist()), key=lambda group: len(group[1]))
        last = {tree.options.leaf: nics for tree, nics in groups}
        for tree, nics in groups:
            column = left[tree.options.leaf]
            if nics is last[tree.options.leaf]:
                yield tree, {leaf: bps for leaf, bps in column.items() if bps > 0.5}
                continue
            leaves, rates = summed(map(sent_to, nics))
            own = dict(zip(leaves.tolist(), rates.tolist(), strict=True))
            for leaf, bps in own.items():
                column[leaf] -= bps
            yield tree, own

    return _known_load(parts())


def hose_load(choices: RouteChoices, hose: Piece) -> TrunkLoad:
    """The lesser of two bounds: every sender aims at the link, or every receiver is served over it."""
    sent = sending_leaves(choices.site.graph.fabric, hose)
    wanted = dict(zip(hose.receivers.nic.tolist(), hose.receivers.bps.tolist(), strict=True))
    # Amounts are by sending leaf: the part of its traffic.
    whole: dict[int, Floats] = dict(zip(sent, np.eye(len(sent)), strict=True))
    most: dict[Hops, Floats] = {}
    received: defaultdict[Hops, float] = defaultdict(float)
    longest_ns = 0
    for tree, nics in choices.alike(wanted):
        wanted_bps = sum(wanted[nic] for nic in nics)
        parts: dict[Hops, Floats] = {}
        for _, hops, part, delay_ns in tree.walk(whole):
            parts[hops] = parts[hops] + part if hops in parts else part
            longest_ns = max(longest_ns, delay_ns)
        for hops, part in parts.items():
            most[hops] = np.maximum(most[hops], part) if hops in most else part
            received[hops] += wanted_bps * part.max()
    by_link: dict[int, Floats] = {}
    for hops, part in most.items():
        for link in hops.links:
            by_link[link] = np.maximum(by_link[link], part) if link in by_link else part
    load, rates = _on_links(received, longest_ns), np.array(list(sent.values()))
    return load._replace(bps=np.minimum(load.bps, [by_link[link] @ rates for link in load.links.tolist()]))


def _known_load(parts: Iterable[tuple[SinkTree, Mapping[int, float]]]) -> TrunkLoad:
    each_bps: defaultdict[Hops, float] = defaultdict(float)
    longest_ns = 0
    for tree, sent in parts:
        for _, hops, bps, delay_ns in tree.walk(sent):
            each_bps[hops] += bps
            longest_ns = max(longest_ns, delay_ns)
    return _on_links(each_bps, longest_ns)


def _on_links(each_bps: Mapping[Hops, float], delay_ns: int) -> TrunkLoad:
    links = np.array([link for hops in each_bps for link in hops.links], dtype=np.int64)
    widths = np.array([len(hops.links) for hops in each_bps], dtype=np.int64)
    rates = np.array(list(each_bps.values()), dtype=np.float64).repeat(widths)
    return TrunkLoad(*summed([(links, rates)]), delay_ns, bool((widths > 1).any()))
