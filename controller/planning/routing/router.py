"""Ways to route an intent's pieces, from the most to the least desirable.

    pinned ─► split evenly ─► split by free capacity ─► split by a linear program

Each way is worked out whether or not it fits, so the best of them also gives the counter-offer. A dearer way
is tried only while the cuts of the fabric leave room for a better result.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from functools import cached_property, partial
from itertools import chain, islice

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.grant import Routes
from controller.model.patterns import Edges
from controller.model.rules import BEST_EFFORT_LABEL
from controller.planning.arrays import Adder, look_up, summed
from controller.planning.routing import labels
from controller.planning.routing.between_pods import pod_hose
from controller.planning.routing.graph import Graph, ResidualCapacity
from controller.planning.routing.link_load import LinkLoad, crosses_leaves, leaf_demand
from controller.planning.routing.memo import Memo
from controller.planning.routing.optimal_split import MOST_SIZE, optimal_splits
from controller.planning.routing.pieces import Piece, Shape, pairs_piece
from controller.planning.routing.pinning.colouring import Pins
from controller.planning.routing.pinning.phases import (
    PairPaths,
    highest,
    phase_load,
    pin_phase,
    remote_phases,
)
from controller.planning.routing.pinning.pins import (
    TOLERANCE_BPS,
    path_delays_ns,
    path_loads,
    pin_paths,
    pin_trees,
)
from controller.planning.routing.routed import Routed, Routing
from controller.planning.routing.splitting import Split, balanced_splits, even_split

# Up to this many pairs of leaves, every leaf is treated on its own from the start.
FEW_LEAF_PAIRS = 64
_MOST_FINE = 600_000
_MOST_TREE_PATHS = 20_000
# The share of its rate that hashing may cost a job that has the stated number of flows.
_HASHING_LOSS = 0.03


class Pinning(Enum):
    NOTHING = auto()
    # Pairs and hoses, if they fit and book no more than a split would. Otherwise they are split.
    WHERE_FREE = auto()
    PAIRS = auto()
    EVERYTHING = auto()


class Router:
    def __init__(
        self,
        room: ResidualCapacity,
        pieces: Sequence[Piece],
        max_latency_ns: int | None,
        *,
        hasty: bool = False,
    ) -> None:
        """One that is `hasty` leaves out the splits that treat every leaf on its own."""
        self._hasty = hasty
        self._room = room
        self._pieces = pieces
        self._max_latency_ns = max_latency_ns
        self._phases = {
            index: list(remote_phases(room.graph, piece))
            for index, piece in enumerate(pieces)
            if piece.shape is Shape.PHASES
        }
        # For what holds of these pieces together, in any room.
        others = tuple(piece.memo for piece in pieces[1:])
        self._memo = pieces[0].memo.recall(others, Memo) if pieces else Memo()
        self._remote = self._memo.recall("remote", self._those_that_cross_leaves)

    def _those_that_cross_leaves(self) -> list[int]:
        return [
            index
            for index, piece in enumerate(self._pieces)
            if crosses_leaves(self._room.graph.fabric, piece) and self._phases.get(index) != []
        ]

    @property
    def nic_load(self) -> tuple[Ints, Floats]:
        cables = self._room.graph.fabric.nic_cable
        loads = (
            (2 * cables[ends.nic] + inward, ends.bps)
            for piece in self._pieces
            for inward, ends in enumerate((piece.senders, piece.receivers))
        )
        return self._memo.recall("NICs", partial(summed, loads))

    @cached_property
    def _spreads(self) -> dict[int, LinkLoad]:
        return {index: self._spread(self._pieces[index]) for index in self._remote}

    def _spread(self, piece: Piece) -> LinkLoad:
        first = self._first_spread(piece)
        return (
            first
            if first.region.room is self._room
            else first.within(self._room) or self._spread_afresh(piece)
        )

    def _first_spread(self, piece: Piece) -> LinkLoad:
        """In the room of the first router that asked. It has the same links in any room of that graph."""
        return piece.memo.recall("spread", partial(self._spread_afresh, piece))

    def _spread_afresh(self, piece: Piece) -> LinkLoad:
        demand = leaf_demand(self._room, piece)
        assert demand
        few = len(demand.sources) * len(demand.destinations) <= FEW_LEAF_PAIRS
        spread = LinkLoad(self._room, demand, fine=few)
        # Known rates add up leaf by leaf, which is less work than pairing up many families.
        if demand.matrix and not spread.region.fine and spread.talks.size > len(demand.destinations):
            return LinkLoad(self._room, demand, fine=True)
        return spread

    @property
    def room(self) -> ResidualCapacity:
        return self._room

    @property
    def links(self) -> Ints:
        """Every link that some routing could use."""
        return np.concatenate(
            [self.nic_load[0], *(each.region.member_link for each in self._spreads.values())]
        )

    @property
    def pod_cuts(self) -> list[tuple[Ints, float]]:
        """Sets of links out of or into a pod, each with a rate that any routing puts on it."""
        return [
            (links[part == pod], bps)
            for index, spread in self._spreads.items()
            if index not in self._phases
            for links, part, need_bps in spread.cuts(by_pod=True)
            for pod, bps in enumerate(need_bps.tolist())
            if pod in part
        ]

    @cached_property
    def bound(self) -> float:
        """No routing fits a greater multiple of the traffic. It is infinite if all of it may fit."""
        return min(self._bounds(), default=np.inf)

    def _bounds(self) -> Iterator[float]:
        """Those that are less than 1."""
        for index in self._remote:
            if index not in self._phases:
                spread = self._first_spread(self._pieces[index])
                if spread.region.graph is not self._room.graph:
                    spread = self._spreads[index]
                yield from spread.cut_bounds(self._room)
        for phase in (phase for phases in self._phases.values() for phase in phases):
            pairs = pairs_piece(
                self._room.graph.fabric, phase.source, phase.destination, phase.bps.astype(np.float64)
            )
            yield from Router(self._room, [pairs], None)._bounds()
        if not (nics := self.routing_of({})).fits:
            yield nics.scale

    def routings(
        self, pinning: Pinning, *, only_if_possible: bool = False, likely: bool = False
    ) -> Iterator[Routing]:
        """With `only_if_possible`, it stops once the cuts show that the traffic cannot fit.

        If it is `likely` to fit, the even split is tried before the cuts are looked at.
        """
        pinnable = [index for index in self._remote if self._is_pinned(index, pinning)]
        insists = pinning in (Pinning.PAIRS, Pinning.EVERYTHING) and bool(pinnable)
        pinned = self._pinned(pinnable, insists and not only_if_possible) if pinnable else None
        # Known pairs are pinned even by a long way round. A hose is, only if that books no more.
        graph = self._room.graph
        may_wander = graph.fabric.direct or graph.circuits
        has_hose = any(self._pieces[index].shape is Shape.HOSE for index in pinnable)
        if pinned and (insists or not (may_wander and has_hose)):
            yield pinned
            pinned = None
        if insists:
            return
        splits = (routing for _, routing in self._splits(self._remote))
        even = list(islice(splits, int(likely)))
        if only_if_possible and not any(each.fits for each in even) and next(self._bounds(), 1) < 1:
            return
        for routing in chain(even, splits):
            if pinned and pinned.bps.sum() <= routing.bps.sum() * (1 + 1e-9):
                yield pinned
                pinned = None
            yield routing
        if pinned:
            yield pinned

    def _is_pinned(self, index: int, pinning: Pinning) -> bool:
        if pinning is Pinning.PAIRS:
            return self._pieces[index].shape in (Shape.PAIRS, Shape.PHASES)
        return pinning is Pinning.EVERYTHING or (pinning is Pinning.WHERE_FREE and self._pins_freely(index))

    def _pins_freely(self, index: int) -> bool:
        """Pinning a sender that may aim at any of several leaves would book its share toward each of them."""
        shape = self._pieces[index].shape
        leaves = self._room.graph.fabric.nic_leaf[self._pieces[index].receivers.nic]
        return shape is Shape.PAIRS or (shape is Shape.HOSE and _is_one(leaves))

    def _receiving_leaves(self, index: int) -> tuple[Ints, Floats]:
        receivers = self._pieces[index].receivers
        return summed([(self._room.graph.fabric.nic_leaf[receivers.nic], receivers.bps)])

    def _splits(self, indices: list[int]) -> Iterator[tuple[dict[int, Routed], Routing]]:
        limit_ns, best = self._max_latency_ns, 0.0
        if between_pods := self._between_pods(indices):
            yield between_pods, (routing := self.routing_of(between_pods))
            best = routing.scale
        spreads = [self._spreads[index] for index in indices]

        def ways() -> Iterator[list[Split] | None]:
            if not between_pods:
                yield [even_split(spread, limit_ns) for spread in spreads]
            if best == 0 or not spreads:
                return
            wanted = min(self.bound, 1.0)
            if best < self.bound * (1 - 1e-9):
                yield balanced_splits(spreads, limit_ns, wanted)
            if self._hasty or best >= wanted * (1 - 1e-9 if self.bound >= 1 else 0.995):
                return
            pairs = sum(len(each.demand.sources) * len(each.demand.destinations) for each in spreads)
            if pairs > _MOST_FINE or sum(each.fine_size for each in spreads) > max(_MOST_FINE, MOST_SIZE):
                return
            fine = [
                each if each.region.fine else LinkLoad(self._room, each.demand, fine=True) for each in spreads
            ]
            if fine != spreads and sum(each.size for each in fine) <= _MOST_FINE:
                yield balanced_splits(fine, limit_ns, wanted)
            if best < wanted * (1 if self.bound >= 1 else 0.995):
                yield optimal_splits(self._room, fine, limit_ns, wanted)

        for splits in filter(None, ways()) if spreads else [[]]:
            parts = {index: self._split(index, each) for index, each in zip(indices, splits, strict=True)}
            routed = {index: part for index, part in parts.items() if part}
            if len(routed) == len(parts):
                routing = self.routing_of(routed)
                yield routed, routing
                best = max(best, routing.scale)

    def _between_pods(self, indices: list[int]) -> dict[int, Routed] | None:
        """The even splits, if each is known in closed form, is quick enough and crosses no full link."""
        parts, graph = {}, self._room.graph
        for index in () if graph.circuits else indices:
            piece = self._pieces[index]
            part = piece.memo.recall("between pods", partial(_in_closed_form, graph, piece))
            if not part or (self._max_latency_ns is not None and part.latency_ns > self._max_latency_ns):
                return None
            parts[index] = part
        return parts if all(self._room.has_any(part.links).all() for part in parts.values()) else None

    def _split(self, index: int, split: Split) -> Routed | None:
        work_out = partial(self._routed, index, split)
        key = "even", split.spread.region.fine
        return self._pieces[index].memo.recall(key, work_out) if split.standard else work_out()

    def _routed(self, index: int, split: Split) -> Routed | None:
        spread, senders = split.spread, self._pieces[index].senders
        region = spread.region
        latencies = spread.latencies_ns(split.weights > 0, standard=split.standard)[spread.talks]
        if not np.isfinite(latencies).all():
            return None
        bps, reached = spread.usage(split.weights, split.sender_charges, standard=split.standard)
        flows = 1
        if (region.leaving(np.add, reached * 1) > 1).any():
            flows = flows_needed(bps, senders.bps.max(), spread.send_bps.sum())

        def name() -> tuple[Ints, Routes]:
            by_leaf, routes = labels.split_routes(split, reached)
            leaves = region.graph.fabric.nic_leaf[senders.nic]
            named = look_up(region.sources.leaves, by_leaf.astype(np.float64), leaves).astype(np.int64)
            return np.maximum(named, labels.LOCAL_LABEL), routes

        used = np.flatnonzero(bps)
        used = used[region.member_link[used].argsort()]
        return Routed(region.member_link[used], bps[used], latencies.max(), flows, name, even=split.standard)

    def _pinned(self, indices: list[int], anyway: bool) -> Routing | None:
        """The other pieces are split first, and the pinned ones fit in around them.

        With `anyway`, there is a result even if the cuts show that it cannot fit.
        """
        others = [index for index in self._remote if index not in indices]
        parts: dict[int, Routed] | None = None if others else {}
        best = -1.0
        for each, routing in self._splits(others) if others else ():
            if routing.scale > best:
                parts, best = each, routing.scale
            if best >= 1:
                break
        if parts is None:
            return None
        for index in indices:
            taken = summed(part[:2] for part in parts.values())
            if index in self._phases:
                part = self._pin_phases(index, self._phases[index], taken, anyway)
            elif self._pins_freely(index):
                part = self._pin_paths(index, taken, anyway)
            else:
                part = self._pin_trees(index, taken)
            if part is None:
                return None
            parts[index] = part
        return self.routing_of(parts)

    def _pin_paths(self, index: int, taken: tuple[Ints, Floats], anyway: bool) -> Routed | None:
        graph, piece = self._room.graph, self._pieces[index]
        lead_ns, lag_ns = self._end_delays_ns(piece)
        source, destination = (graph.fabric.nic_leaf[ends.nic] for ends in (piece.senders, piece.receivers))
        if piece.shape is Shape.HOSE:
            destination, lag_ns = np.full_like(source, destination[0]), lag_ns.max()
        apart = source != destination
        ends_ns = (lead_ns + lag_ns)[apart]
        pins = Pins(source[apart], destination[apart], piece.senders.bps[apart])
        paths = pin_paths(
            self._room,
            pins,
            (self._max_latency_ns or np.inf) - ends_ns * 1.0,
            taken,
            lambda: self.bound < 1,
            anyway,
        )
        if paths is None:
            return None

        def name() -> tuple[Ints, Routes]:
            named = np.full(len(source), labels.LOCAL_LABEL)
            named[apart], routes = labels.path_routes(graph, paths)
            return named, routes

        return Routed(
            *path_loads(paths, pins.bps), (path_delays_ns(self._room, paths) + ends_ns).max(), 1, name
        )

    def _pin_phases(
        self, index: int, phases: list[Edges], taken: tuple[Ints, Floats], anyway: bool
    ) -> Routed | None:
        """Pairs that are in no phase take best effort's routes, unless those could deadlock with the pins."""
        if not anyway and self.bound < 1:
            return None
        piece, pinned = self._pieces[index], PairPaths()
        for phase in phases:
            new = pin_phase(self._room, phase, pinned, self._max_latency_ns, taken, lambda: self.bound < 1)
            if new is None:
                return None
            pinned = pinned.plus(new)
        ends_ns = sum(delays.max() for delays in self._end_delays_ns(piece))
        loads, rest = [phase_load(phase, pinned) for phase in phases], None
        if self._room.graph.fabric.height:
            if (rest := self._split(index, even_split(self._spreads[index], None))) is None:
                return None
            # Its links count as the grant's, so that a failure of one is repaired.
            loads.append((rest.links, np.ones(len(rest.links))))
        return Routed(
            *highest(loads),
            path_delays_ns(self._room, pinned.paths).max() + ends_ns,
            1,
            rest.name
            if rest
            else lambda: (np.full(len(piece.senders.nic), BEST_EFFORT_LABEL), labels.joined([])),
            lambda: pinned,
        )

    def _pin_trees(self, index: int, taken: tuple[Ints, Floats]) -> Routed | None:
        piece, receivers = self._pieces[index], self._receiving_leaves(index)
        if piece.shape is Shape.EXCHANGE or len(piece.senders.nic) * len(receivers[0]) > _MOST_TREE_PATHS:
            raise Obstacle("TOO_LARGE", "it is too large to pin; leave out `assurance`, or ask for SPRAYED")
        ends_ns = sum(delays.max() for delays in self._end_delays_ns(piece))
        senders = self._room.graph.fabric.nic_leaf[piece.senders.nic], piece.senders.bps
        found = pin_trees(self._room, senders, receivers, (self._max_latency_ns or np.inf) - ends_ns, taken)
        if found is None:
            return None
        paths, load = found
        latency_ns = path_delays_ns(self._room, paths).max() + ends_ns
        return Routed(*load, latency_ns, 1, lambda: labels.tree_routes(paths, receivers[0]))

    def _end_delays_ns(self, piece: Piece) -> tuple[Ints, Ints]:
        graph = self._room.graph
        cables = graph.fabric.nic_cable
        return graph.delay_ns[2 * cables[piece.senders.nic]], graph.delay_ns[
            2 * cables[piece.receivers.nic] + 1
        ]

    @cached_property
    def _local_latency_ns(self) -> int:
        """The longest way between two NICs of one leaf."""
        fabric = self._room.graph.fabric

        def longest(piece: Piece) -> int:
            lead_ns, lag_ns = self._end_delays_ns(piece)
            source, destination = fabric.nic_leaf[piece.senders.nic], fabric.nic_leaf[piece.receivers.nic]
            if piece.shape is Shape.PAIRS:
                return int((lead_ns + lag_ns)[source == destination].max(initial=0))
            is_apart = source.max() < destination.min() or destination.max() < source.min()
            if is_apart or not (shared := np.isin(source, destination)).any():
                return 0
            return int(lead_ns[shared].max() + lag_ns[np.isin(destination, source)].max())

        return max((each.memo.recall("local", partial(longest, each)) for each in self._pieces), default=0)

    def routing_of(self, parts: dict[int, Routed]) -> Routing:
        loads = [self.nic_load, *(part[:2] for part in parts.values())]
        links, bps = self._memo.recall("adder", Adder).summed(loads)
        latency_ns = max([self._local_latency_ns, *(part.latency_ns for part in parts.values())])
        by_piece = [parts.get(index) for index in range(len(self._pieces))]
        apart = len(links) == sum(len(each) for each, _ in loads)
        if np.count_nonzero(used := bps > 0) < len(bps):
            links, bps = links[used], bps[used]
        return Routing(self._room, by_piece, links, bps, int(latency_ns), apart=apart)


class Obstacle(Exception):
    """Something other than bandwidth rules a routing out. Its arguments are a reason and a message."""


def _in_closed_form(graph: Graph, piece: Piece) -> Routed | None:
    if (hose := pod_hose(graph, piece, FEW_LEAF_PAIRS)) is None:
        return None
    flows = flows_needed(hose.bps, piece.senders.bps.max(), hose.total_bps) if hose.forks else 1

    def name() -> tuple[Ints, Routes]:
        return np.full(len(piece.senders.nic), labels.even_label(graph)), hose.routes()

    use = None if graph.fabric.routed_prefixes else hose.table_use
    return Routed(hose.links, hose.bps, hose.latency_ns, flows, name, even=True, table_use=use)


def _is_one(leaves: Ints) -> bool:
    return bool(leaves[0] == leaves[-1] and (leaves == leaves[0]).all())


def whole_bps(bps: Floats) -> Ints:
    """Rounds down, so that three thirds of a link still fit it. Less than 1 bit/s goes unbooked."""
    return (bps + TOLERANCE_BPS).astype(np.int64)


def flows_needed(link_bps: Floats, nic_bps: float, total_bps: float) -> int:
    """A link that expects n flows gets 0.4·√n too many on average. The hops' losses add in quadrature."""
    hops = max(link_bps.sum() / total_bps, 1.0)
    loss_with_one = 0.4 * np.sqrt(link_bps * nic_bps).sum() / total_bps / np.sqrt(hops)
    return 1 << max(int(np.ceil(2 * np.log2(loss_with_one / _HASHING_LOSS))), 1)
