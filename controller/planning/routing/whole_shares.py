"""Books a hose in whole shares, so that any pairing of single flows can be pinned inside its room.

A split books a sliver of each NIC's share on every way up, and one flow cannot use slivers. A Clos carries
any pairing if each leaf has a share for each of its NICs on spines that the other leaves use too. Which pair
takes which spine is an edge colouring, which is made once the pairs are known.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.patterns import Edges
from controller.planning.arrays import distinct, kinds, look_up, runs, summed, totals
from controller.planning.routing.graph import Allotment, Graph, ResidualCapacity
from controller.planning.routing.pieces import Piece
from controller.planning.routing.pinning.phases import PairPaths, fits, pin_phase

_SLACK = 1e-9
_MOST_PAIRS_TRIED = 1024


class _Trunks(NamedTuple):
    """A split's links, each seen from its lower end."""

    link: Ints
    bps: Floats
    free: Floats
    lower: Ints
    upper: Ints
    # 1 for a link that descends.
    inward: Ints
    colour: Ints


def whole_shares(bps: Floats, share: float) -> Floats:
    return np.ceil(bps / share - _SLACK) * share


def whole_share_loads(
    room: ResidualCapacity, piece: Piece, split: tuple[Ints, Floats], *, even: bool
) -> Iterator[tuple[Ints, Floats]]:
    """Ways to book it on the links that `split` uses, the best first. They may not fit what is free.

    `even` says that the split is the even one, with no link left out.
    """
    graph, share = room.graph, piece.share_bps
    alike = colours_evenly(graph, piece)
    # Where a link needs two shares, there are too few colours to leave any out.
    if even and alike and (enough := whole_shares(split[1], share)).max() > share:
        if (ample := room.has(split[0], enough)).all():
            yield split[0], enough
            return
        enough[~ample] = np.floor(room.free(split[0][~ample]) / share + _SLACK) * share
        if _has_colours(graph, piece, load := (split[0][enough > 0], enough[enough > 0])):
            yield load
    fabric, (links, bps) = graph.fabric, summed([split])
    source, target = graph.source[links], graph.target[links]
    inward = (fabric.tier[source] > fabric.tier[target]) * 1
    lower, upper = np.where(inward, target, source), np.where(inward, source, target)
    trunks = _Trunks(links, bps, room.free(links), lower, upper, inward, graph.tiers.colour[links ^ inward])
    leaves = fabric.nic_leaf[np.concatenate((piece.senders.nic, piece.receivers.nic))]
    regular = fabric.tier[upper].max() <= 3 and (fabric.tier[leaves] == 1).all()
    few, each_has_a_link = _on_few_colours(graph, piece, trunks) if regular else (None, False)
    everywhere = _rounded_up(graph, piece, trunks)
    for rates in (few, everywhere) if each_has_a_link else (everywhere, few):
        if rates is None:
            continue
        load = links[rates > 0], rates[rates > 0]
        # Shares on every link need not meet at the same spines, as those on common colours do.
        if (
            rates is few
            or (rates > trunks.free + 1).any()
            or (alike and _has_colours(graph, piece, load))
            or _carries_pairings(Allotment(graph, *load), piece)
        ):
            yield load


def colours_evenly(graph: Graph, piece: Piece) -> bool:
    """Whether the even split, rounded up to whole shares, is sure to carry any pairing.

    Leaves nest in pods on both sides of a pairing, so its pairs can be dealt out to the planes with no leaf
    or pod putting more on one than its even part, rounded up. Each plane can deal its pairs to its cores in
    the same way. That is what is booked, if all pods are built alike and each has room for all of its NICs.
    """
    if min(piece.senders.bps.min(), piece.receivers.bps.min()) < piece.share_bps * (1 - _SLACK):
        return False
    sent, received = defaultdict[int, float](float), defaultdict[int, float](float)
    example: dict[int, int] = {}
    for ends, by_family in ((piece.senders, sent), (piece.receivers, received)):
        leaves, firsts = runs(graph.fabric.nic_leaf[ends.nic])
        rates = np.add.reduceat(ends.bps, firsts)
        if (graph.fabric.tier[leaves] != 1).any():
            return False
        families = graph.tiers.family[leaves].tolist()
        example |= zip(families, leaves.tolist(), strict=True)
        for family, bps in zip(families, rates.tolist(), strict=True):
            by_family[family] += bps
    # A pod that is most of the hose is booked for what the others can take, which is less than its NICs.
    whole_bps = min(sum(sent.values()), sum(received.values())) * (1 + _SLACK)
    if len(example) > 1 and any(sent[each] + received[each] > whole_bps for each in sent.keys() & received):
        return False
    check = partial(_are_built_alike, graph, np.array(list(example.values())))
    return graph.memo.recall(("alike", *sorted(example)), check, lambda _: 20 + len(example))


def _has_colours(graph: Graph, piece: Piece, load: tuple[Ints, Floats]) -> bool:
    """Whether the proof of `colours_evenly`, which holds for the piece, is good for these whole shares too.

    Each leaf needs its even part on every plane. Each plane needs the busiest pod's part, on links to cores
    that all the pods have.
    """
    tiers, share, sides = graph.tiers, piece.share_bps, (piece.senders, piece.receivers)
    whole_bps = min(side.bps.sum() for side in sides)
    families, pod_bps, trunks = [], 0.0, []
    for inward, side in enumerate(sides):
        leaves, bps = summed([(graph.fabric.nic_leaf[side.nic], side.bps)])
        links = tiers.uplinks_of_alike(leaves)
        needed = whole_shares(np.minimum(bps, whole_bps) / links.shape[1], share)
        if (look_up(*load, links ^ inward) < needed[:, None] - share / 2).any():
            return False
        first, pod = kinds(tiers.family[leaves])
        families.append(tiers.family[leaves[first]])
        pod_bps = max(pod_bps, min(np.bincount(pod, bps).max(), whole_bps) / links.shape[1])
        above = tiers.uplinks_of(graph.target[links[first]].ravel())[1]
        trunks.append((above, above ^ inward))
    if len(distinct(np.concatenate(families))) == 1:
        return True
    uplinks = np.concatenate([each[0] for each in trunks])
    booked = look_up(*load, np.concatenate([each[1] for each in trunks]))
    planes, plane = kinds(tiers.family[graph.source[uplinks]])
    common = np.full((len(planes), tiers.colour[uplinks].max() + 1), np.inf)
    np.minimum.at(common, (plane, tiers.colour[uplinks]), booked)
    return bool((common.sum(axis=1, where=common < np.inf) >= pod_bps * (1 - _SLACK)).all())


def _are_built_alike(graph: Graph, leaves: Ints) -> bool:
    """For a leaf of each pod: each has one link to each plane, whose spines all have the same cores."""
    fabric, tiers = graph.fabric, graph.tiers
    links = tiers.uplinks_of(leaves)[1]
    spines = graph.target[links]
    if not _all_equal(tiers.uplink_count[leaves]) or len(distinct(spines)) < len(spines):
        return False
    if not (_all_equal(fabric.speed_bps[links >> 1]) and (fabric.tier[spines] == 2).all()):
        return False
    if len(leaves) == 1:
        return True
    above, planes = tiers.uplinks_of(spines)[1], np.sort(tiers.family[spines].reshape(len(leaves), -1))
    return (
        _all_equal(tiers.uplink_count[spines])
        and _all_equal(fabric.speed_bps[above >> 1])
        and bool((planes == planes[0]).all() and (fabric.tier[graph.target[above]] == 3).all())
    )


def _all_equal(values: Ints) -> bool:
    return len(values) > 0 and bool((values == values[0]).all())


def _carries_pairings(room: Allotment, piece: Piece) -> bool:
    """Tries the hardest ones, in which each leaf sends all that it has to one other."""
    leaf, share = room.graph.fabric.nic_leaf, int(piece.share_bps)
    senders, receivers = (
        ends.nic[leaf[ends.nic].argsort(kind="stable")] for ends in (piece.senders, piece.receivers)
    )
    count, tried = min(len(senders), len(receivers)), 0
    for out, back in product(*(runs(leaf[nics])[1].tolist() for nics in (senders, receivers))):
        source, destination = np.roll(senders, -out)[:count], np.roll(receivers, -back)[:count]
        remote = leaf[source] != leaf[destination]
        phase = Edges(source[remote], destination[remote], np.full(remote.sum(), share))
        if remote.any() and not (
            (paths := pin_phase(room, phase, PairPaths(), None)) and fits(room, phase, paths)
        ):
            return False
        if (tried := tried + count) > _MOST_PAIRS_TRIED:
            break
    return True


def _rounded_up(graph: Graph, piece: Piece, trunks: _Trunks) -> Floats:
    """On every link. A link may go without its last share if the switch's other links make up for it."""
    share = piece.share_bps
    wanted = np.ceil(trunks.bps / share - _SLACK)
    possible = np.minimum(wanted, np.floor(trunks.free / share + _SLACK))
    _, switch = np.unique(trunks.lower * 2 + trunks.inward, return_inverse=True)
    needed = _shares_needed(graph, piece, trunks, trunks.lower)
    enough = (np.bincount(switch, possible)[switch] >= needed).all()
    return np.asarray((possible if enough else wanted) * share)


def _on_few_colours(graph: Graph, piece: Piece, trunks: _Trunks) -> tuple[Floats | None, bool]:
    """On no more colours than the busiest leaf, or pod, has shares, and whether it found as many."""
    fabric, share = graph.fabric, piece.share_bps
    rates, complete, planes = np.zeros(len(trunks.link)), True, 1
    reached = np.ones(len(trunks.link), dtype=np.bool_)
    for tier in range(1, int(fabric.tier[trunks.upper].max())):
        at_tier = fabric.tier[trunks.lower] == tier
        group = np.where(at_tier, trunks.lower if tier == 1 else fabric.pod[trunks.lower], -2)
        rows = np.flatnonzero(at_tier & reached)
        if not len(rows):
            break
        shares = np.ceil(_shares_needed(graph, piece, trunks, group, tier == 1)[rows] / planes)
        chosen, count = _emptiest_colours(_Trunks._make(column[rows] for column in trunks), shares, share)
        if not count:
            return None, False
        rows, shares = rows[chosen], shares[chosen]
        rates[rows] = np.ceil(shares / count) * share
        complete &= count >= shares.max()
        planes *= count
        reached = np.isin(trunks.lower * 2 + trunks.inward, trunks.upper[rows] * 2 + trunks.inward[rows])
    return rates, complete


def _emptiest_colours(trunks: _Trunks, shares: Floats, share: float) -> tuple[Bools, int]:
    """Which links to use, and how many colours they have. Every switch must have each colour."""
    switches = len(distinct(trunks.lower * 2 + trunks.inward))
    common = np.flatnonzero(np.bincount(trunks.colour) == switches)
    spare = np.full(trunks.colour.max() + 1, np.inf)
    np.minimum.at(spare, trunks.colour, trunks.free)
    common = common[np.argsort(-spare[common], kind="stable")]
    most = min(int(shares.max()), len(common))
    for count in range(most, 0, -1):
        short = trunks.colour[np.ceil(shares / count) * share > trunks.free * (1 + _SLACK)]
        if len(usable := common[~np.isin(common, short)]) >= count:
            return np.isin(trunks.colour, usable[:count]), count
    return np.isin(trunks.colour, common[:most]), most


def _shares_needed(
    graph: Graph, piece: Piece, trunks: _Trunks, group: Ints, of_leaves: bool = True
) -> Floats:
    """For each link, the shares that may leave, or enter, the group of switches at its lower end."""
    keys, place = np.unique(group * 2 + trunks.inward, return_inverse=True)
    bps = totals(place, trunks.bps, len(keys))
    if of_leaves:
        # The links' worst cases need not come together, so their sum can be more than a leaf's NICs send.
        leaf = graph.fabric.nic_leaf
        sides = enumerate((piece.senders, piece.receivers))
        own = look_up(*summed((leaf[ends.nic] * 2 + inward, ends.bps) for inward, ends in sides), keys)
        bps = np.where((own > 0) & (graph.fabric.tier[keys >> 1] == 1), np.minimum(bps, own), bps)
    return np.asarray(np.ceil(bps / piece.share_bps - _SLACK)[place])
