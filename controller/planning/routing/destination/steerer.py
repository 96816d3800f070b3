"""Ways to route an intent's pieces by destination, from the most to the least desirable.

    pinned ─► as the site hashes ─► hashed round the links that are full ─► a hose pinned at any cost

Where Weft steers nothing, there is only the second. A pin carries everybody's packets to its NIC, so a hose
is pinned by choice only where that crowds no link more than hashing would.

An InfiniBand subnet hashes nothing. There the subnet manager's own port takes the place of a hash.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.grant import Routes, Trees
from controller.model.patterns import Edges
from controller.model.rules import BEST_EFFORT_LABEL
from controller.planning.arrays import distinct, summed
from controller.planning.routing import labels
from controller.planning.routing.destination import loads
from controller.planning.routing.destination.choices import Held, RouteChoices, Unreachable
from controller.planning.routing.destination.narrowing import Narrower
from controller.planning.routing.destination.site import SiteRouting
from controller.planning.routing.destination.subnet import SubnetRouting
from controller.planning.routing.destination.trees import trees_of
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.link_load import crosses_leaves
from controller.planning.routing.pieces import Piece, Shape
from controller.planning.routing.pinning.phases import highest, remote_phases
from controller.planning.routing.pinning.pins import TOLERANCE_BPS
from controller.planning.routing.routed import Routed, Routing
from controller.planning.routing.router import Obstacle, Pinning, Router, flows_needed
from intents.model import Steering

# Links looked at for a hose that is pinned by choice, and for one that must be.
_EFFORT, _GREAT_EFFORT = 100_000, 3_000_000
_MOST_NARROWINGS = 3


class Terrain(NamedTuple):
    """What a booking is routed over, throughout its window."""

    # What switches do where they have no pin, and the routing that pins may narrow.
    usual: SiteRouting
    present: SiteRouting
    # The links that `present` has, but that are out at some time.
    avoided: frozenset[int]
    # By NIC.
    held: Mapping[int, Held]
    subnet: SubnetRouting | None


class Steerer:
    def __init__(
        self, room: ResidualCapacity, pieces: Sequence[Piece], max_latency_ns: int | None, terrain: Terrain
    ) -> None:
        self._room, self._pieces, self._terrain = room, pieces, terrain
        self._max_latency_ns = max_latency_ns
        self._router = Router(room, pieces, max_latency_ns)
        self._fabric = fabric = room.graph.fabric
        # By piece, for those whose pairs are known: each phase, by receiving NIC and sending leaf.
        self._phases = {
            index: [sent for pairs in self._pairings(piece) if (sent := loads.by_destination(fabric, pairs))]
            for index, piece in enumerate(pieces)
            if piece.shape in (Shape.PAIRS, Shape.PHASES)
        }
        self._remote = [
            index
            for index, piece in enumerate(pieces)
            if crosses_leaves(fabric, piece) and self._phases.get(index) != []
        ]

    def routings(self, pinning: Pinning, *, widening: bool = False) -> Iterator[Routing]:
        """With EVERYTHING, the one routing is still hashed wherever nothing else can be done.

        For a `widening`, which gives way to later bookings, every hose is pinned that fairly can be.
        """
        try:
            if self._fabric.route_steering is Steering.NONE or not self._remote:
                yield self._hashed
            elif self._terrain.subnet:
                yield from self._over_subnet(widening)
            else:
                yield from self._steered(pinning, widening)
        except Unreachable as error:
            source, destination = (self._fabric.names[node] for node in error.args)
            raise Obstacle("NO_PATH", f"there is no route from {source} to {destination}") from None

    def _over_subnet(self, widening: bool) -> Iterator[Routing]:
        """Every way has one path for each pair, so any of them keeps any assurance."""
        own = self._hashed
        trunks = self._are_trunks(own.links)
        if (own.bps <= self._fair_part * own.free_bps + TOLERANCE_BPS)[trunks].all():
            yield own
        # Nobody polices a sender, so pairs are kept apart as if their NICs ran at line rate.
        boost = 1 / (own.bps / self._room.graph.capacity[own.links].clip(1))[~trunks].max()
        if boost > 1 and self._phases.keys() >= {*self._remote}:
            yield from filter(None, [self._pinned(self._remote, boost=boost)])
        yield from self._steered(Pinning.WHERE_FREE, widening)

    def _steered(self, pinning: Pinning, widening: bool) -> Iterator[Routing]:
        if pinning is Pinning.EVERYTHING:
            is_exchange = any(self._pieces[index].shape is Shape.EXCHANGE for index in self._remote)
            if is_exchange or (whole := self._pinned(self._remote, _GREAT_EFFORT)) is None:
                raise Obstacle("TOO_LARGE", "it is too large to pin; leave out `assurance`")
            yield whole
            return
        wanted = [] if pinning is Pinning.NOTHING else self._remote
        pairs = [index for index in wanted if index in self._phases]
        hoses = [index for index in wanted if self._pieces[index].shape is Shape.HOSE]
        eager = [index for index in hoses if widening or self._has_few_pairings(index)]
        if eager and (fair := self._pinned(pairs + eager, only_fair=True)):
            yield fair
        if pairs and (paired := self._pinned(pairs)):
            yield paired
        if widening:
            return
        if not (pairs and pinning is Pinning.PAIRS):
            yield self._hashed
            yield from self._round_full_links()
        if hoses and (crowded := self._pinned(pairs + hoses)):
            yield crowded

    def _has_few_pairings(self, index: int) -> bool:
        """Other hoses are likely to have many flows, and whole links for them would keep others out."""
        piece = self._pieces[index]
        return bool(piece.phases) or len(distinct(self._fabric.nic_leaf[piece.receivers.nic])) == 1

    @cached_property
    def _hashed(self) -> Routing:
        return self._routing(self._choices())

    def _round_full_links(self) -> Iterator[Routing]:
        routing, full = self._hashed, frozenset[int]()
        for _ in range(_MOST_NARROWINGS):
            room = (routing.free_bps + TOLERANCE_BPS) / routing.bps
            worst = routing.links[room <= (1 if routing.scale > 0.5 else 0.5) * (1 - 1e-9)]
            if not len(worst) or not self._are_trunks(worst).all():
                return
            full |= frozenset(worst.tolist())
            try:
                routing = self._routing(self._choices(full))
            except Unreachable:
                return
            yield routing

    def _pinned(
        self, indices: list[int], effort: int = _EFFORT, *, only_fair: bool = False, boost: float = 1
    ) -> Routing | None:
        choices = self._choices()
        taken = [self._load(choices, index)[:2] for index in self._remote if index not in indices]
        for index in indices:
            narrower = Narrower(choices, self._room, (self._max_latency_ns or np.inf) - self._ends_ns(index))
            links, bps = summed(taken)
            for sent in self._phases.get(index, ()):
                boosted = {
                    nic: {leaf: boost * each for leaf, each in own.items()} for nic, own in sent.items()
                }
                narrower.pin_pairs(boosted, (links, boost * bps))
            if index not in self._phases and not narrower.pin_hose(
                self._pieces[index], (links, bps), self._fair_part, effort, only_fair=only_fair
            ):
                return None
            if index != indices[-1]:
                taken.append(self._load(choices, index)[:2])
        return self._routing(choices)

    def _choices(self, avoided: frozenset[int] = frozenset()) -> RouteChoices:
        terrain = self._terrain
        return RouteChoices(terrain.present, terrain.held, terrain.avoided | avoided, terrain.subnet)

    def _routing(self, choices: RouteChoices) -> Routing:
        parts = {}
        for index in self._remote:
            load, senders = self._load(choices, index), self._pieces[index].senders
            flows = 1
            if load.is_hashed:
                flows = flows_needed(load.bps, senders.bps.max(), self._leaving_bps(load))
            latency_ns = load.delay_ns + self._ends_ns(index)
            parts[index] = Routed(load.links, load.bps, latency_ns, flows, partial(_unlabelled, senders.nic))
        return replace(self._router.routing_of(parts), trees=partial(self._trees, choices))

    def _load(self, choices: RouteChoices, index: int) -> loads.TrunkLoad:
        piece = self._pieces[index]
        if index not in self._phases:
            return (loads.hose_load if piece.shape is Shape.HOSE else loads.exchange_load)(choices, piece)
        each = [loads.pairs_load(choices, sent) for sent in self._phases[index]]
        links, bps = highest([load[:2] for load in each])
        return loads.TrunkLoad(
            links, bps, max(load.delay_ns for load in each), any(load.is_hashed for load in each)
        )

    def _trees(self, choices: RouteChoices) -> Trees:
        senders: dict[int, frozenset[int]] = {}

        def note(nic: int, leaves: frozenset[int]) -> None:
            senders[nic] = senders[nic] | leaves if nic in senders else leaves

        for index in self._remote:
            for sent in self._phases.get(index, ()):
                for nic, by_leaf in sent.items():
                    note(nic, frozenset(by_leaf))
            if index not in self._phases:
                out, back = self._pieces[index].senders, self._pieces[index].receivers
                for stream in distinct(out.stream).tolist():
                    leaves = frozenset(self._fabric.nic_leaf[out.nic[out.stream == stream]].tolist())
                    for nic in back.nic[back.stream == stream].tolist():
                        note(nic, leaves)
        return trees_of(choices, self._terrain.usual, senders)

    def _pairings(self, piece: Piece) -> list[Edges]:
        if piece.shape is Shape.PHASES:
            return list(remote_phases(self._room.graph, piece))
        return [Edges(piece.senders.nic, piece.receivers.nic, piece.senders.bps)]  # type: ignore[arg-type]

    def _ends_ns(self, index: int) -> int:
        piece, delay_ns, cables = self._pieces[index], self._room.graph.delay_ns, self._fabric.nic_cable
        return int(
            delay_ns[2 * cables[piece.senders.nic]].max()
            + delay_ns[2 * cables[piece.receivers.nic] + 1].max()
        )

    def _leaving_bps(self, load: loads.TrunkLoad) -> float:
        return float(load.bps[np.isin(self._fabric.link_source[load.links], self._fabric.nic_leaf)].sum())

    @cached_property
    def _fair_part(self) -> float:
        """The most of any link, a NIC's included, that it books when hashed."""
        terrain = self._terrain
        even = (
            self._routing(RouteChoices(terrain.present, terrain.held, terrain.avoided))
            if terrain.subnet
            else self._hashed
        )
        return float((even.bps / self._room.graph.capacity[even.links].clip(1)).max())

    def _are_trunks(self, links: Ints) -> Bools:
        return np.asarray(self._fabric.tier[self._fabric.end_a[links >> 1]] > 0)


def _unlabelled(senders: Ints) -> tuple[Ints, Routes]:
    return np.full(len(senders), BEST_EFFORT_LABEL), labels.joined([])
