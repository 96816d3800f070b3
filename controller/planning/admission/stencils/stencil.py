"""What the planner grants a sketch on a miniature, in a form that is quick to copy onto the real fabric."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.classifiers import classifier_counts, destination_prefixes, match_blocks
from controller.model.grant import ANY_LEAF, FIRST_POD, Grant, Lane, PinnedPairs, Request, Routes
from controller.model.time import Window
from controller.planning.admission.stencils.miniature import planner_for, turns_of
from controller.planning.admission.stencils.naming import CannotCopy, LabelStencil
from controller.planning.admission.stencils.sketch import IntentSketch
from controller.planning.admission.stencils.vicinity import HostsShape, Vicinity, unpacked
from controller.planning.admission.table_space import space_taken
from controller.planning.arrays import NO_INTS, distinct, kinds
from controller.planning.calendar.table_entries import CLASSIFIERS
from controller.planning.routing.graph import Graph
from controller.planning.routing.router import whole_bps
from intents.errors import InputError
from intents.model import ANY_TRAFFIC, Assurance, Match

# It bounds the time that a copy takes to make and to book.
_MOST_LINKS = 8192


class _Rules(NamedTuple):
    """The fields of a grant that do not say how much room it has on links."""

    lanes: tuple[Lane, ...]
    routes: Routes
    pins: PinnedPairs | None
    switches: Ints
    switch_space: Ints


class _Rates(NamedTuple):
    links: Ints
    # The senders' and the receivers'.
    lanes: list[tuple[Ints, Ints]]


class _RulesStencil:
    def __init__(self, graph: Graph, grant: Grant) -> None:
        fabric, self._grant = graph.fabric, grant
        self.labels = LabelStencil(graph, grant)
        self._sender_labels = [self.labels.places(lane.sender_label) for lane in grant.lanes]
        self._route_labels = self.labels.places(grant.routes.label)
        self._pin_labels = self.labels.places(grant.pins.label) if grant.pins else NO_INTS
        toward, leaves = grant.routes.leaf, len(fabric.leaf_prefix)
        self._toward = np.where(toward >= ANY_LEAF, toward, leaves + FIRST_POD - toward)
        # A link out of each switch, which names it however the shape is turned.
        self._exits = kinds(graph.source)[0][grant.switches]
        # How many classifiers a stream takes depends on its receivers' addresses and on the match.
        self._space = grant.switch_space.copy()
        self._single, self._several = np.zeros_like(grant.switches), list[tuple[Ints, Ints]]()
        for lane in grant.lanes:
            for stream in distinct(lane.sender_stream).tolist():
                nics = lane.receiver_nic[lane.receiver_stream == stream]
                switches, _ = classifier_counts(fabric, _only(lane, stream))
                banks = np.bincount(grant.switches.searchsorted(switches), minlength=len(grant.switches))
                self._space[:, CLASSIFIERS] -= banks * len(destination_prefixes(fabric, nics))
                if len(nics) == 1:
                    self._single += banks
                else:
                    self._several.append((nics, banks))

    def on(self, graph: Graph, around: Vicinity, links: Ints, rates: _Rates, match: Match) -> _Rules:
        fabric, grant, nics = graph.fabric, self._grant, around.nics
        toward, hops = around.destinations[self._toward], links[grant.routes.link]
        names = self.labels.on(graph, links, toward, hops)
        lanes = tuple(
            [
                Lane(
                    demand=lane.demand,
                    match=match,
                    sender_stream=lane.sender_stream,
                    sender_nic=nics[lane.sender_nic],
                    sender_bps=sender_bps,
                    sender_label=names[places],
                    receiver_stream=lane.receiver_stream,
                    receiver_nic=nics[lane.receiver_nic],
                    receiver_bps=receiver_bps,
                )
                for lane, places, (sender_bps, receiver_bps) in zip(
                    grant.lanes, self._sender_labels, rates.lanes, strict=True
                )
            ]
        )
        routes = Routes(label=names[self._route_labels], leaf=toward, link=hops, weight=grant.routes.weight)
        pins = grant.pins and PinnedPairs(
            stream=grant.pins.stream,
            source_nic=nics[grant.pins.source_nic],
            destination_nic=nics[grant.pins.destination_nic],
            label=names[self._pin_labels],
        )
        if fabric.routed_prefixes or fabric.further_addresses or fabric.shared_hosts:
            return _Rules(lanes, routes, pins, *space_taken(fabric, lanes, routes, pins, isolate=False))
        classifiers, space = self._single, self._space.copy()
        for receivers, banks in self._several:
            classifiers = classifiers + banks * len(destination_prefixes(fabric, nics[receivers]))
        space[:, CLASSIFIERS] += (
            classifiers if match == ANY_TRAFFIC else classifiers * len(match_blocks(match))
        )
        switches = graph.source[links[self._exits]]
        order = switches.argsort()
        return _Rules(lanes, routes, pins, switches[order], space.take(order, axis=0))


class Stencil:
    """`grants` are the miniature's: the reserve, and then what is put in force, if that is more."""

    def __init__(self, shape: HostsShape, graph: Graph, reserve: Grant, in_force: Grant) -> None:
        self.grants = [reserve, in_force] if in_force.reserve else [reserve]
        self._rules = [_RulesStencil(graph, reserve)]
        if in_force.reserve and not _has_same_rules(reserve, in_force):
            self._rules.append(_RulesStencil(graph, in_force))
        self._has_same_links = np.array_equal(reserve.links, in_force.links)
        trunks = 2 * len(unpacked(shape.canopy.lower))
        # By grant, 1 for each link between switches and 0 for a NIC's.
        self.is_trunk = [(each.links < trunks) * 1 for each in self.grants]
        self._scale, self._rates = 0.0, list[_Rates]()
        booked = np.zeros(len(graph.capacity), np.int64)
        booked[in_force.links] = in_force.link_bps
        level = graph.fabric.tier[graph.fabric.end_a].repeat(2)[:trunks]
        # For each tier that it books unevenly: its turns, and the links that each gives more than their due.
        self.choices = []
        for tier, turns in enumerate(turns_of(shape.canopy), 1):
            rates, own = booked[:trunks], level == tier
            favoured = np.flatnonzero(own & (rates > rates[turns].min(axis=0) + 1))
            if len(favoured):
                self.choices.append((turns, turns[:, favoured].astype(np.int64)))
            has_choice = graph.tiers.uplink_count[graph.fabric.tier == tier].max() > 1 and rates[own].any()
            if has_choice and len(turns) == 1 and (in_force.reserve or not self._rules[0].labels.is_even):
                # Every copy would take the same few links.
                raise CannotCopy

    def rates(self, scale: float) -> list[_Rates]:
        """For each of `grants`."""
        if scale != self._scale:
            self._scale, self._rates = scale, [_scaled(grant, scale) for grant in self.grants]
        return self._rates

    def grant(self, graph: Graph, around: Vicinity, links: Ints, request: Request, scale: float) -> Grant:
        """`links` gives the real link for each of the miniature's."""
        demands, reserve = request.intent.demands, None
        rates = tuple([demand.bandwidth_bps for demand in demands])
        scaled = self.rates(scale)
        rules = [
            each.on(graph, around, links, own, demands[0].match)
            for each, own in zip(self._rules, scaled, strict=False)
        ]
        for model, (link_bps, _), (lanes, routes, pins, switches, space) in zip(
            self.grants, scaled, (rules[0], rules[-1]), strict=False
        ):
            if reserve is None or not self._has_same_links:
                order = (own := links[model.links]).argsort()
                own = own[order]
            grant = reserve = Grant(
                number=request.number,
                version=1,
                window=request.window,
                requested_bps=rates,
                held_bps=rates,
                assurance=model.assurance,
                flows_per_nic=model.flows_per_nic,
                balancing=model.balancing,
                latency_ns=model.latency_ns,
                lanes=lanes,
                routes=routes,
                links=own,
                link_bps=link_bps[order],
                switches=switches,
                switch_space=space,
                pins=pins if _has_pins(model) else model.pins,
                reserve=reserve,
                roomy=model.roomy,
                ring_only=model.ring_only,
            )
        return grant


def stencil_for(shape: HostsShape, sketch: IntentSketch) -> Stencil | None:
    """It depends on its arguments alone, so it is the same whenever it is made."""
    if sketch.assurance is Assurance.PINNED and sketch.has_hoses and max(shape.leaves) > 1:
        # It could take a search for a tree of paths from each sender.
        return None
    planner, request = planner_for(shape), Request(1, sketch.intent(), Window(0, 1))
    try:
        reserve = planner.decide(request, 0, offers=False)
        if isinstance(reserve, Grant) and reserve.lanes:
            in_force = planner.widen(request, reserve, 0)[0].grant
            if len(in_force.links) <= _MOST_LINKS:
                return Stencil(shape, planner.reservations.graph, reserve, in_force)
    except (InputError, CannotCopy):
        pass
    return None


def _scaled(grant: Grant, scale: float) -> _Rates:
    def whole(bps: Ints) -> Ints:
        return whole_bps(bps.astype(np.float64) * scale)

    return _Rates(
        whole(grant.link_bps), [(whole(each.sender_bps), whole(each.receiver_bps)) for each in grant.lanes]
    )


def _only(lane: Lane, stream: int) -> Lane:
    """Enough of one stream to count its classifiers."""
    sends = lane.sender_stream == stream
    return replace(lane, sender_stream=lane.sender_stream[sends], sender_nic=lane.sender_nic[sends])


def _has_pins(grant: Grant) -> bool:
    return grant.pins is not None and len(grant.pins.stream) > 0


def _has_same_rules(one: Grant, other: Grant) -> bool:
    if _has_pins(one) or _has_pins(other) or len(one.lanes) != len(other.lanes):
        return False
    return all(
        np.array_equal(values, getattr(theirs, name))
        for mine, theirs in ((one.routes, other.routes), *zip(one.lanes, other.lanes, strict=True))
        for name, values in vars(mine).items()
    )
