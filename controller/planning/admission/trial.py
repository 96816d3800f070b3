"""One request, at one rate and in one window, tried against the books."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import TableSpace
from controller.model.grant import (
    FibrePair,
    Grant,
    Lane,
    PinnedPairs,
    Protection,
    Refusal,
    Request,
    Routes,
    Trees,
)
from controller.model.rules import BEST_EFFORT_LABEL
from controller.model.tags import STREAM_BITS
from controller.model.time import Window
from controller.model.traffic import Breadth, expand, has_any_algorithm
from controller.planning.admission.reservations import Reservations, hosts_in
from controller.planning.admission.steering import steered_routings
from controller.planning.admission.table_space import space_taken
from controller.planning.calendar.table_entries import TableUse
from controller.planning.routing import labels
from controller.planning.routing.adaptive import Fit, adapted
from controller.planning.routing.detours import WithoutLastPlane
from controller.planning.routing.graph import ResidualCapacity
from controller.planning.routing.link_load import LeafDemand, leaf_demand
from controller.planning.routing.pieces import FEW_PAIRS, Piece, Shape, pieces_of, without_nics
from controller.planning.routing.pinning.phases import phase_pairs
from controller.planning.routing.protection import protected
from controller.planning.routing.routed import Routing
from controller.planning.routing.router import Obstacle, Pinning, Router, whole_bps
from intents.model import Assurance, Balancing, Collective, Intent, Job, Pattern, Steering
from intents.syntax.units import format_latency

MOST_STREAMS = 1 << STREAM_BITS
_MAY_PIN = (None, Assurance.PINNED, Assurance.ADAPTIVE)
_TOO_MANY_PAIRS = "its all-to-all has too many pairs to pin; leave out `assurance`, or ask for SPRAYED"


@dataclass(frozen=True, slots=True)
class Attempt:
    """A grant, or how near it came."""

    grant: Grant | None = None
    # Without a grant: the multiple of the traffic that the best routing carries, and that none can exceed.
    scale: float = 0.0
    bound: float = 0.0
    routing: Routing | None = None
    # What stands in the way, if it is not bandwidth.
    obstacle: Refusal | None = None


class _Rules(NamedTuple):
    """The parts of a grant that become rules, and the room that those take."""

    lanes: tuple[Lane, ...]
    routes: Routes
    pins: PinnedPairs | None
    protection: Protection | None
    switches: Ints
    space: Ints


class _Granted(NamedTuple):
    intent: Intent
    pieces: list[Piece]
    # What named the routes of each piece.
    namers: list[object]
    rules: _Rules


@dataclass(frozen=True, eq=False)
class AdmissionTrial:
    reservations: Reservations
    request: Request
    pieces: list[Piece]
    now_us: int
    # The grant that this one would replace.
    previous: Grant | None = None
    # Whether only a grant matters, so that an attempt need not find how much would fit.
    skip_offers: bool = False
    # NICs whose part of the traffic is left out, because they are cut off.
    lost_nics: Ints | None = None
    breadth: Breadth = Breadth.LEAST
    # How hoses are booked in whole shares. Without it, only budgets are, and what demands ADAPTIVE.
    fit: Fit | None = None
    # Whether a grant is not worth the dearest ways of routing.
    hasty: bool = False

    @classmethod
    def of(
        cls,
        reservations: Reservations,
        request: Request,
        now_us: int,
        previous: Grant | None = None,
        lost_nics: Ints | None = None,
        breadth: Breadth = Breadth.LEAST,
    ) -> AdmissionTrial:
        intent = request.intent
        most_pairs = MOST_STREAMS if intent.assurance is Assurance.PINNED else FEW_PAIRS
        traffic = expand(reservations.graph.fabric, intent, breadth)
        if lost_nics is not None:
            traffic = without_nics(reservations.graph.fabric, traffic, lost_nics)
        pieces = pieces_of(reservations.graph, traffic, most_pairs)
        if intent.protect or intent.balancing is not Balancing.FLOW or intent.assurance not in _MAY_PIN:
            # Phases rest on pins, which cannot be sprayed, hashed or given detours.
            pieces = [
                replace(each, shape=Shape.HOSE) if each.shape is Shape.PHASES else each for each in pieces
            ]
        return cls(reservations, request, pieces, now_us, previous, lost_nics=lost_nics, breadth=breadth)

    @classmethod
    def again(cls, reservations: Reservations, request: Request, now_us: int, grant: Grant) -> AdmissionTrial:
        """As `of`. If `grant` has only just been made, its pieces are used, with all that they remember."""
        last = reservations.graph.last_granted
        if isinstance(last, _Granted) and last.rules.lanes is grant.lanes and last.intent == request.intent:
            return cls(reservations, request, last.pieces, now_us)
        return cls.of(reservations, request, now_us)

    @property
    def window(self) -> Window:
        """The part of the request's window that is still to come."""
        start_us, end_us = self.request.window
        return Window(min(max(start_us, self.now_us), end_us - 1), end_us)

    @property
    def pinning(self) -> Pinning:
        intent = self.request.intent
        if intent.assurance is Assurance.PINNED or (
            intent.assurance is Assurance.ADAPTIVE and not self._may_adapt
        ):
            return Pinning.EVERYTHING
        if intent.assurance not in _MAY_PIN or intent.balancing is not Balancing.FLOW:
            return Pinning.NOTHING
        # A collective's edge is a few huge flows, so a rate that needs hundreds of them would be no offer.
        collective = any(
            isinstance(demand, Job)
            or (isinstance(demand, Collective) and demand.pattern is not Pattern.ALL_TO_ALL)
            for demand in intent.demands
        )
        return Pinning.PAIRS if collective or intent.assurance else Pinning.WHERE_FREE

    @property
    def _may_adapt(self) -> bool:
        intent = self.request.intent
        return (
            intent.assurance in (None, Assurance.ADAPTIVE)
            and intent.balancing is Balancing.FLOW
            and not (intent.protect or self.reservations.graph.fabric.direct)
        )

    @cached_property
    def demands(self) -> list[LeafDemand]:
        """What goes between leaves."""
        return [demand for piece in self.pieces if (demand := leaf_demand(self.room(), piece))]

    def room(self, circuits: Sequence[FibrePair] = ()) -> ResidualCapacity:
        return ResidualCapacity(
            self.reservations.graph.with_circuits(circuits),
            self.reservations.peaks(self.request, self.window),
        )

    def router(self, circuits: Sequence[FibrePair] = ()) -> Router:
        return Router(self.room(circuits), self.pieces, self.request.intent.max_latency_ns, hasty=self.hasty)

    def attempt(self, circuits: Sequence[FibrePair] = ()) -> Attempt:
        """Over the cables and exactly these circuits. It does not look for `rivals`."""
        intent = self.request.intent
        if sum(piece.streams for piece in self.pieces) > MOST_STREAMS:
            message = f"it has more than {MOST_STREAMS:,} pairs of NICs"
            return Attempt(obstacle=Refusal(reason="TOO_LARGE", message=message))
        router = self.router(circuits)
        best, crowded = Attempt(), None
        for routing in self._routings(router):
            if isinstance(routing, Refusal):
                best = replace(best, obstacle=None if best.routing else routing)
            elif intent.max_latency_ns is not None and routing.latency_ns > intent.max_latency_ns:
                continue
            elif routing.fits:
                grant = self._grant(routing)
                if (obstacle := self._lack_of_space(grant)) is None:
                    return Attempt(grant, 1.0, 1.0, routing)
                crowded = obstacle
            elif best.routing is None or routing.scale > best.scale:
                best = Attempt(None, routing.scale, routing=routing)
        bound = np.inf if self.skip_offers else router.bound
        return replace(best, bound=bound, obstacle=crowded or best.obstacle)

    def _routings(self, router: Router) -> Iterator[Routing | Refusal]:
        intent = self.request.intent
        if self.reservations.graph.fabric.steering is not Steering.LABEL:
            yield from steered_routings(
                self.reservations,
                intent,
                self.pieces,
                self.window,
                self.room(),
                self.pinning,
                widening=self.fit is not None,
            )
            return
        insists = self.fit is not None or intent.assurance is Assurance.ADAPTIVE
        adapts = self._may_adapt and (insists or any(piece.phases for piece in self.pieces))
        try:
            if intent.protect:
                yield from self._protected_routings(router)
                return
            likely = self.fit is not None
            for routing in router.routings(self.pinning, only_if_possible=self.skip_offers, likely=likely):
                if not (adapts and any(part and part.flows_per_nic > 1 for part in routing.parts)):
                    yield routing
                else:
                    if not routing.room.graph.circuits and (
                        routing.fits or (insists and not self.skip_offers)
                    ):
                        fit = self.fit or Fit.COMPACT
                        if whole := adapted(router, routing, self.pieces, fit, intent.max_latency_ns):
                            yield whole
                        elif insists:
                            yield Refusal(reason="TOO_LARGE", message=_TOO_MANY_PAIRS)
                    if not insists:
                        yield routing
        except Obstacle as obstacle:
            yield Refusal(reason=obstacle.args[0], message=obstacle.args[1])

    def _protected_routings(self, router: Router) -> Iterator[Routing]:
        """A detour adds to the way already gone, so if any is too slow the quickest paths are tried alone."""
        limit_ns, room = self.request.intent.max_latency_ns, router.room
        fabric = room.graph.fabric

        def with_detours(each: Router) -> Iterator[Routing]:
            for routing in each.routings(self.pinning, only_if_possible=self.skip_offers):
                if routing.scale >= 1 or not self.skip_offers:
                    yield protected(replace(routing, room=room), self.pieces, limit_ns)

        if fabric.lossless and not fabric.direct:
            leaves = np.unique(fabric.nic_leaf[self._nics])
            with suppress(Obstacle):
                yield from with_detours(Router(WithoutLastPlane(room, leaves), self.pieces, limit_ns))
        too_slow = None
        for routing in with_detours(router):
            too_slow = routing if limit_ns is not None and routing.latency_ns > limit_ns else too_slow
            yield routing
        if too_slow and (quickest := self._quickest(too_slow.room)):
            yield from with_detours(Router(too_slow.room, self.pieces, quickest.latency_ns))

    def _quickest(self, room: ResidualCapacity) -> Routing | None:
        return next(Router(room, self.pieces, 0).routings(Pinning.NOTHING), None)

    def rivals(self, window: Window) -> Iterator[tuple[str, Grant]]:
        """The grants that cannot be in force beside this one, however little it asks for, and why."""
        for grant in self.reservations.claims.rivals([piece.claim for piece in self.pieces], window):
            if self.reservations.coincides(self.request, window, grant):
                yield "TRAFFIC_OVERLAP", grant
        if self.request.intent.isolate or self.reservations.isolated:
            for grant in self.reservations.across_isolation(self._hosts, self.request.intent.isolate, window):
                yield "ISOLATED", grant

    def has_room_for(self, grant: Grant) -> bool:
        """Whether a grant that was planned for another window fits this one."""
        return (
            bool((grant.link_bps <= self.room().free(grant.links)).all())
            and not self._lack_of_space(grant)
            and not self.reservations.opponents(grant.number, grant.trees, self.window)
            and not self.reservations.is_outdated(grant, self.now_us)
        )

    def latency_obstacle(self, circuits: Sequence[FibrePair] = ()) -> Refusal | None:
        """Says so if the bound on latency is what leaves it no path."""
        limit_ns = self.request.intent.max_latency_ns
        if limit_ns is None:
            return None
        quickest = self._quickest(self.room(circuits))
        if quickest is None:
            return None
        usual, limit = format_latency(quickest.latency_ns), format_latency(limit_ns)
        message = f"the quickest paths take up to {usual}, and `max_latency` is {limit}"
        if quickest.latency_ns <= limit_ns:
            if not self.request.intent.protect:
                return None
            try:
                backup_ns = protected(quickest, self.pieces, limit_ns).latency_ns
            except Obstacle as obstacle:
                return Refusal(reason=obstacle.args[0], message=obstacle.args[1])
            if backup_ns <= limit_ns:
                return None
            message = (
                f"the backup paths are too slow: they take up to {format_latency(backup_ns)}, and "
                f"`max_latency` is {limit}; without `protect`, the quickest paths take up to {usual}"
            )
        return Refusal(reason="LATENCY_UNREACHABLE", message=message)

    @cached_property
    def _hosts(self) -> Ints:
        return hosts_in(self.reservations.graph.fabric, [self._nics])

    @cached_property
    def _nics(self) -> Ints:
        nics = (ends.nic for piece in self.pieces for ends in (piece.senders, piece.receivers))
        return np.concatenate([np.zeros(0, np.int64), *nics])

    def _grant(self, routing: Routing) -> Grant:
        fabric, intent = self.reservations.graph.fabric, self.request.intent
        trees = routing.trees() if routing.trees else None
        lanes, routes, pins, protection, switches, space = rules = self._rules(routing, trees)
        flows_per_nic = max((part.flows_per_nic for part in routing.parts if part), default=1)
        assurance = Assurance.PINNED if flows_per_nic == 1 else Assurance.STATISTICAL
        if pins and flows_per_nic == 1 and not (trees or fabric.direct or routing.room.graph.circuits):
            assurance = Assurance.ADAPTIVE
        balancing = intent.balancing
        if intent.assurance is Assurance.SPRAYED or balancing is Balancing.PACKET:
            assurance, balancing, flows_per_nic = Assurance.SPRAYED, Balancing.PACKET, 1
        rates = tuple(demand.bandwidth_bps for demand in intent.demands)
        grant = Grant(
            number=self.request.number,
            version=1,
            window=self.request.window,
            requested_bps=rates,
            held_bps=rates,
            assurance=assurance,
            flows_per_nic=flows_per_nic,
            balancing=balancing,
            latency_ns=routing.latency_ns,
            lanes=lanes,
            routes=routes,
            links=routing.links,
            link_bps=whole_bps(routing.bps),
            switches=switches,
            switch_space=space,
            protection=protection,
            pins=pins,
            trees=trees,
            ring_only=self.breadth is Breadth.LEAST and bool(lanes) and has_any_algorithm(intent),
            circuits=tuple(
                circuit
                for circuit in routing.room.graph.circuits
                if np.isin(2 * np.array(circuit), routing.links).any()
            ),
        )
        if self.lost_nics is None and self.breadth is Breadth.LEAST:
            self.reservations.graph.last_granted = _Granted(intent, self.pieces, _namers(routing), rules)
        return grant

    def _rules(self, routing: Routing, trees: Trees | None) -> _Rules:
        graph, intent = routing.room.graph, self.request.intent
        firsts = [0, *accumulate(piece.streams for piece in self.pieces)]
        pinned: list[PinnedPairs] = []
        pin_routes: dict[int, Routes] = {}
        for index, (piece, part) in enumerate(zip(self.pieces, routing.parts, strict=True)):
            if part and part.pins:
                pairs, pin_routes[index] = part.pins().named(graph, firsts[index])
                pinned.append(pairs)
            if part and trees and piece.shape is Shape.PHASES:
                pinned.append(phase_pairs(graph, piece, firsts[index]))
        pins = labels.joined_pins(pinned) if pinned else None
        last = self.reservations.graph.last_granted
        if (
            isinstance(last, _Granted)
            and (last.pieces, last.intent, last.namers) == (self.pieces, intent, _namers(routing))
            and not (trees or routing.detours or last.rules.protection)
            and not any(each and len(each.label) for each in (pins, last.rules.pins))
        ):
            return last.rules._replace(pins=pins)

        lanes: list[Lane] = []
        parts: list[Routes] = []
        for index, (piece, part) in enumerate(zip(self.pieces, routing.parts, strict=True)):
            named = np.full(len(piece.senders.nic), BEST_EFFORT_LABEL if trees else labels.LOCAL_LABEL)
            if part:
                named, routes = part.name()
                parts += [routes, pin_routes[index]] if part.pins else [routes]
            lanes.append(_lane(piece, firsts[index], named))
        protection = None
        if routing.detours:
            routes, protection = routing.detours()
            parts.append(routes)
        by_routes = None if pins or protection else _known_table_use(routing)
        routes = labels.joined(parts, apart=by_routes is not None)
        taken = space_taken(
            self.reservations.graph.fabric,
            lanes,
            routes,
            pins,
            isolate=intent.isolate,
            protection=protection,
            trees=trees,
            by_routes=by_routes,
        )
        return _Rules(tuple(lanes), routes, pins, protection, *taken)

    def _lack_of_space(self, grant: Grant) -> Refusal | None:
        excess = self.reservations.tables.excess(grant, self.window, self.now_us)
        if not excess.any():
            return None
        row, table = np.argwhere(excess)[0]
        name, noun = self.reservations.graph.fabric.names[grant.switches[row]], TableSpace._fields[table]
        need = grant.switch_space[row, table]
        message = (
            f"{name} has room for {max(need - excess[row, table], 0):,} more {noun}, and this needs {need:,}"
        )
        return Refusal(reason="TABLE_SPACE", message=message, bottleneck=f"{name} {noun}")


def _namers(routing: Routing) -> list[object]:
    return [part and part.name for part in routing.parts]


def _known_table_use(routing: Routing) -> list[TableUse] | None:
    """The pieces' routes add up only if they share no link."""
    known = [part.table_use for part in routing.parts if part and part.table_use]
    if not routing.apart or len(known) < len(routing.parts):
        return None
    return [each for table_use in known for each in table_use()]


def _lane(piece: Piece, first_stream: int, named: Ints) -> Lane:
    return Lane(
        demand=piece.demand,
        match=piece.match,
        sender_stream=piece.senders.stream + first_stream,
        sender_nic=piece.senders.nic,
        sender_bps=np.maximum(whole_bps(piece.senders.bps), 1),
        sender_label=named,
        receiver_stream=piece.receivers.stream + first_stream,
        receiver_nic=piece.receivers.nic,
        receiver_bps=np.maximum(whole_bps(piece.receivers.bps), 1),
    )
