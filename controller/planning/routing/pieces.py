"""An intent's traffic as pieces that share no packet, since a packet can carry only one tag.

Where demands cover the same pair of NICs, their rates add up in whichever piece is left holding that pair.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric
from controller.model.patterns import Edges
from controller.model.traffic import AllToAll, Budget, OneWayHose, PairList, Traffic
from controller.planning.arrays import distinct, look_up, summed, totals
from controller.planning.calendar.claims import Claim, overlap
from controller.planning.routing.graph import Graph
from controller.planning.routing.memo import Memo
from intents.errors import InputError
from intents.model import ANY_TRAFFIC, Match

# All-to-alls that come to no more pairs than this are booked, and pinned, pair by pair.
FEW_PAIRS = 4096


class Shape(Enum):
    # One stream. Any pairing within the NICs' shares may occur.
    HOSE = auto()
    # A stream for each row.
    PAIRS = auto()
    # A stream for each group, in which every NIC sends evenly to the others.
    EXCHANGE = auto()
    # One stream, whose NICs pair up in one of a few known ways at a time.
    PHASES = auto()


class Ends(NamedTuple):
    stream: Ints
    nic: Ints
    bps: Floats


class LeafMatrix(NamedTuple):
    """Known rates between different leaves. Rows add up."""

    source: Ints
    destination: Ints
    bps: Floats


@dataclass(frozen=True, eq=False)
class Piece:
    shape: Shape
    demand: int
    match: Match
    senders: Ends
    receivers: Ends
    # None for a hose.
    matrix: LeafMatrix | None = None
    # The pairings that are expected of a budget. They may name NICs of other pieces too.
    phases: Callable[[], Iterable[Edges]] | None = None
    # Of an exchange: the leaves that send to one of its NICs, with their rates. A leaf may come twice.
    sent_to: Callable[[int], tuple[Ints, Floats]] | None = None
    # What routers have worked out for it, which holds in any window.
    memo: Memo = field(default_factory=Memo, init=False, repr=False)

    @cached_property
    def streams(self) -> int:
        return int(self.senders.stream.max()) + 1

    @cached_property
    def share_bps(self) -> float:
        """The most that one pair may send."""
        return float(min(self.senders.bps.max(), self.receivers.bps.max()))

    @property
    def claim(self) -> Claim:
        return Claim(self.match, *self.senders[:2], *self.receivers[:2])


def pieces_of(graph: Graph, traffic: Sequence[Traffic], most_pairs: int = FEW_PAIRS) -> list[Piece]:
    """Pairs come last, because their classifiers must win over those of an exchange that they lie in."""
    by_match: defaultdict[Match, list[Traffic]] = defaultdict(list)
    for part in traffic:
        by_match[part.match].append(part)
    pieces = [piece for parts in by_match.values() for piece in _disjoint(graph, parts, most_pairs)]
    for one, other in combinations(pieces, 2):
        if one.match != other.match and overlap(one.claim, other.claim):
            cause = (
                f"some of its packets also match demands[{one.demand}]; "
                "give both the same `match`, or ones that share no packet"
            )
            raise InputError(cause, field=f"demands[{other.demand}].match")
    return pieces


def without_nics(fabric: Fabric, traffic: Sequence[Traffic], lost: Ints) -> list[Traffic]:
    """What is left for the other NICs, none of which gets more than its old share."""
    left: list[Traffic] = []
    for part in traffic:
        if isinstance(part, OneWayHose):
            sides = [(nics, ~np.isin(nics, lost)) for nics in (part.senders, part.receivers)]
            share = min(
                np.average(kept, weights=fabric.speed_bps[fabric.nic_cable[nics]]) for nics, kept in sides
            )
            senders, receivers = (nics[kept] for nics, kept in sides)
            if bps := int(part.bps * share):
                left.append(replace(part, senders=senders, receivers=receivers, bps=bps))
        elif isinstance(part, Budget):
            if len(distinct(fabric.nic_host[nics := part.nics[~np.isin(part.nics, lost)]])) > 1:
                left.append(replace(part, nics=nics))
        elif isinstance(part, PairList):
            if (kept := ~(np.isin(part.source, lost) | np.isin(part.destination, lost))).any():
                source, destination = part.source[kept], part.destination[kept]
                left.append(replace(part, source=source, destination=destination, bps=part.bps[kept]))
        elif len(distinct(part.domain[kept := ~np.isin(part.nics, lost)])) > 1:
            left.append(replace(part, nics=part.nics[kept], bps=part.bps[kept], domain=part.domain[kept]))
    return left


def _disjoint(graph: Graph, traffic: list[Traffic], most_pairs: int) -> Iterator[Piece]:
    fabric = graph.fabric
    hoses = [hose for part in traffic if isinstance(part, OneWayHose) for hose in _hoses(graph, part)]
    hoses += [hose for part in traffic if isinstance(part, Budget) for hose in _budgets(graph, part)]
    exchanges = [part for part in traffic if isinstance(part, AllToAll)]
    pairs = [part for part in traffic if isinstance(part, PairList)]
    if sum(len(part.nics) * (len(part.nics) - 1) for part in exchanges) <= most_pairs:
        pairs, exchanges = pairs + [_as_pairs(part) for part in exchanges], []

    exchange = _exchange(fabric, exchanges) if exchanges else None
    if exchange and (
        len(distinct(exchange.senders.nic)) < len(exchange.senders.nic)
        or any(overlap(exchange.claim, hose.claim) for hose in hoses)
    ):
        hoses += [replace(_exchange(fabric, [part]), shape=Shape.HOSE, matrix=None) for part in exchanges]
        exchange = None
    hoses = _merged(hoses)
    if not pairs:
        yield from hoses if exchange is None else (*hoses, exchange)
        return

    size = len(fabric.nic_cable)
    keys, bps = summed((part.source * size + part.destination, part.bps.astype(np.float64)) for part in pairs)
    source, destination = np.divmod(keys, size)
    for hose in hoses:
        inside = np.isin(source, hose.senders.nic) & np.isin(destination, hose.receivers.nic)
        more = (source[inside], bps[inside]), (destination[inside], bps[inside])
        yield _widened(hose, *more) if inside.any() else hose
        source, destination, bps = source[~inside], destination[~inside], bps[~inside]
    if exchange:
        exchange, taken_bps = _without_pairs(exchange, exchanges, source, destination)
        bps = bps + taken_bps
        yield exchange
    if len(source):
        yield pairs_piece(
            fabric, source, destination, bps, min(part.demand for part in pairs), pairs[0].match
        )


def pairs_piece(
    fabric: Fabric, source: Ints, destination: Ints, bps: Floats, demand: int = 0, match: Match = ANY_TRAFFIC
) -> Piece:
    stream, matrix = (
        np.arange(len(source)),
        _remote(fabric.nic_leaf[source], fabric.nic_leaf[destination], bps),
    )
    return Piece(
        Shape.PAIRS, demand, match, Ends(stream, source, bps), Ends(stream, destination, bps), matrix
    )


def _hoses(graph: Graph, hose: OneWayHose) -> Iterator[Piece]:
    """One for each plane, if every host has a NIC in each of several planes that never meet."""
    fabric = graph.fabric
    sides = []
    for nics in (hose.senders, hose.receivers):
        speeds = fabric.speed_bps[fabric.nic_cable[nics]].astype(np.float64)
        sides.append(Ends(np.zeros_like(nics), nics, speeds / speeds.sum() * hose.bps))
    nics = np.concatenate((hose.senders, hose.receivers))
    hosts = len(distinct(fabric.nic_host[nics]))
    if len(nics) >= 2 * hosts and ((island := graph.tiers.island[fabric.nic_leaf[nics]]) != island[0]).any():
        planes = distinct(island)
        if len(distinct(fabric.nic_host[nics] * len(fabric.names) + island)) == hosts * len(planes):
            by_plane = [np.split(island == plane, [len(hose.senders)]) for plane in planes]
            # What is sent into a plane comes out of the same one, so its slower side sets its share.
            lines = [fabric.speed_bps[fabric.nic_cable[side.nic]].astype(np.float64) for side in sides]
            widths = np.array([min(lines[0][out].sum(), lines[1][back].sum()) for out, back in by_plane])
            for masks, bps in zip(by_plane, widths / widths.sum() * hose.bps, strict=True):
                senders, receivers = (
                    Ends(side.stream[mask], side.nic[mask], line[mask] / line[mask].sum() * bps)
                    for side, line, mask in zip(sides, lines, masks, strict=True)
                )
                yield Piece(Shape.HOSE, hose.demand, hose.match, senders, receivers)
            return
    yield Piece(Shape.HOSE, hose.demand, hose.match, sides[0], sides[1])


def _budgets(graph: Graph, budget: Budget) -> Iterator[Piece]:
    """One for each plane, if every host has a NIC in each of several planes that never meet."""
    fabric = graph.fabric
    host, plane = fabric.nic_host[budget.nics], graph.tiers.island[fabric.nic_leaf[budget.nics]]
    if len(distinct(host * len(fabric.names) + plane)) < len(distinct(host)) * len(distinct(plane)):
        plane = np.zeros_like(plane)
    shape = Shape.PHASES if budget.only_phases else Shape.HOSE
    for each in distinct(plane).tolist():
        nics = budget.nics[plane == each]
        ends = Ends(np.zeros_like(nics), nics, np.full(len(nics), float(budget.bps)))
        yield Piece(shape, budget.demand, budget.match, ends, ends, phases=budget.phases)


def _merged(hoses: list[Piece]) -> list[Piece]:
    """Hoses that overlap become one, with all their NICs and the sum of their shares."""
    kept: list[Piece] = []
    for hose in hoses:
        while other := next((each for each in kept if overlap(each.claim, hose.claim)), None):
            kept.remove(other)
            hose = _widened(other, hose.senders[1:], hose.receivers[1:])
        kept.append(hose)
    return kept


def _widened(hose: Piece, senders: tuple[Ints, Floats], receivers: tuple[Ints, Floats]) -> Piece:
    def add(ends: Ends, more: tuple[Ints, Floats]) -> Ends:
        nics, bps = summed((ends[1:], more))
        return Ends(np.zeros_like(nics), nics, bps)

    return replace(
        hose, shape=Shape.HOSE, senders=add(hose.senders, senders), receivers=add(hose.receivers, receivers)
    )


def _per_peer_bps(group: AllToAll) -> Floats:
    _, domain, sizes = np.unique(group.domain, return_inverse=True, return_counts=True)
    return np.asarray(group.bps / np.maximum(len(group.nics) - sizes[domain], 1), dtype=np.float64)


def _as_pairs(group: AllToAll) -> PairList:
    source, destination = np.nonzero(group.domain[:, None] != group.domain)
    return PairList(
        demand=group.demand,
        match=group.match,
        source=group.nics[source],
        destination=group.nics[destination],
        bps=np.maximum(_per_peer_bps(group)[source], 1).astype(np.int64),
    )


def _exchange(fabric: Fabric, groups: list[AllToAll]) -> Piece:
    received, rows = [], []
    for group in groups:
        each_bps = _per_peer_bps(group)
        leaves, leaf = np.unique(fabric.nic_leaf[group.nics], return_inverse=True)
        domains, domain = np.unique(group.domain, return_inverse=True)
        received.append(each_bps.sum() - totals(domain, each_bps, len(domains))[domain])
        rates = np.outer(totals(leaf, each_bps, len(leaves)), np.bincount(leaf))
        # Only a domain that spans leaves takes anything off the rates between them.
        if len(distinct(domain * len(leaves) + leaf)) > len(domains):
            for members in np.split(domain.argsort(), np.cumsum(np.bincount(domain))[:-1]):
                np.subtract.at(rates, np.ix_(leaf[members], leaf[members]), each_bps[members, None])
        source, destination = np.nonzero(rates > 0.5)
        rows.append((leaves[source], leaves[destination], rates[source, destination]))
    # Rails on the same hosts and leaves share a stream, so that their addresses form a few prefixes.
    streams: dict[bytes, int] = {}
    places = (
        np.append(fabric.nic_host[group.nics], fabric.nic_leaf[group.nics]).tobytes() for group in groups
    )
    stream = _by_nic(groups, [streams.setdefault(place, len(streams)) for place in places])
    nics = np.concatenate([group.nics for group in groups])

    def sent_to(nic: int) -> tuple[Ints, Floats]:
        group = groups[_by_nic(groups, range(len(groups)))[nics == nic][0]]
        peers = group.domain != group.domain[group.nics == nic]
        return fabric.nic_leaf[group.nics[peers]], _per_peer_bps(group)[peers]

    return Piece(
        Shape.EXCHANGE,
        groups[0].demand,
        groups[0].match,
        Ends(stream, nics, np.concatenate([group.bps for group in groups]).astype(np.float64)),
        Ends(stream, nics, np.concatenate(received)),
        _remote(*(np.concatenate(column) for column in zip(*rows, strict=True))),
        sent_to=sent_to,
    )


def _by_nic(groups: list[AllToAll], values: Sequence[int]) -> Ints:
    return np.repeat(np.array(values), [len(group.nics) for group in groups])


def _without_pairs(
    exchange: Piece, groups: list[AllToAll], source: Ints, destination: Ints
) -> tuple[Piece, Floats]:
    """Moves to each pair the share of the exchange that will travel under that pair's tag."""
    order = exchange.senders.nic.argsort()
    nics = exchange.senders.nic[order]

    def at(values: Ints | Floats, wanted: Ints) -> Floats:
        return look_up(nics, values[order].astype(np.float64), wanted)

    stream, domain = (
        _by_nic(groups, range(1, len(groups) + 1)),
        np.concatenate([group.domain for group in groups]),
    )
    inside = (at(stream, source) == at(stream, destination)) & (at(domain, source) != at(domain, destination))
    taken_bps = at(np.concatenate([_per_peer_bps(group) for group in groups]), source) * inside

    def less(ends: Ends, paired: Ints) -> Ends:
        return ends._replace(bps=np.maximum(ends.bps - look_up(*summed([(paired, taken_bps)]), ends.nic), 0))

    senders, receivers = less(exchange.senders, source), less(exchange.receivers, destination)
    return replace(exchange, senders=senders, receivers=receivers), taken_bps


def _remote(source: Ints, destination: Ints, bps: Floats) -> LeafMatrix:
    apart = source != destination
    return LeafMatrix(source[apart], destination[apart], bps[apart])
