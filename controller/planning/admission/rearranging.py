"""Makes room for a pinned intent by moving other pinned paths. Nobody loses any rate.

A Clos is non-blocking only if earlier paths may move: the spines that are free at a sender's leaf need not be
those that are free at its receiver's. Paths stay where they are unless a swap of colours reaches them.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.fabric import Kind
from controller.model.grant import Grant, Refusal, Request
from controller.model.time import Window
from controller.planning.admission.reservations import Reservation, Reservations
from controller.planning.admission.table_space import space_taken
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.arrays import NO_INTS, summed, totals
from controller.planning.routing import labels
from controller.planning.routing.graph import Graph, ResidualCapacity
from controller.planning.routing.pieces import Shape
from controller.planning.routing.pinning.colouring import Pins, colour_paths
from controller.planning.routing.pinning.paths import follow
from controller.planning.routing.pinning.phases import NOTHING_TAKEN, padded
from controller.planning.routing.pinning.pins import TOLERANCE_BPS, path_delays_ns, path_loads
from controller.planning.routing.pinning.spreading import spread_paths
from controller.planning.routing.router import whole_bps
from intents.model import Assurance, Steering
from intents.rates import rescale

# Senders, over all the bookings that could move.
_MOST_PINS = 20_000
_HINT = "; with `preempt`, running intents may be moved to other paths to make room"


class Rearrangement(NamedTuple):
    grant: Grant
    moved: list[Reservation]


class _Pinned(NamedTuple):
    """A booking in which each sender has one path. The rows are the senders that leave their leaf."""

    booking: Reservation
    remote: Ints
    pins: Pins
    paths: Ints


def rearrange(
    reservations: Reservations,
    request: Request,
    refusal: Refusal,
    now_us: int,
    may_disturb: Callable[[int], bool],
) -> Rearrangement | Refusal:
    """For a request that was refused. It changes nothing; a refusal may come back with a better offer.

    Two running flows that swap links share one for a moment, so a booking that has started moves only for a
    request that may preempt, of no lower priority, and if `may_disturb` allows its number.
    """
    intent = request.intent
    if refusal.reason != "INSUFFICIENT_BANDWIDTH" or not refusal.blockers:
        return refusal
    if reservations.graph.fabric.steering is not Steering.LABEL:
        return refusal
    if reservations.graph.fabric.direct or intent.protect or intent.assurance not in (None, Assurance.PINNED):
        return refusal
    asked_bps = intent.demands[0].bandwidth_bps
    with reservations.replanning(request.number, now_us):
        bps = min(
            asked_bps,
            int(asked_bps * _most_that_cuts_allow(AdmissionTrial.of(reservations, request, now_us))),
        )
    if bps < asked_bps:
        bps -= bps % 1000
    if bps <= refusal.max_bandwidth_bps:
        return refusal

    window = Window(max(request.window.start_us, now_us), request.window.end_us)
    others = [
        reservations.bookings[each.number]
        for each in reservations.during(window)
        if each.number != request.number
    ]
    movable = [
        each
        for each in others
        if each.grant.window.start_us >= now_us
        or (
            intent.preempt
            and each.request.intent.priority <= intent.priority
            and may_disturb(each.grant.number)
        )
    ]
    reduced = request if bps == asked_bps else replace(request, intent=rescale(intent, bps))
    found = _attempt(reservations, reduced, movable, now_us)
    if found is None:
        would_help = not intent.preempt and bps == asked_bps and len(movable) < len(others)
        if would_help and _attempt(reservations, request, others, now_us):
            return replace(refusal, message=refusal.message + _HINT)
        return refusal
    if bps < (intent.min_bandwidth_bps or asked_bps):
        # One that starts now will be running by the time that the offer is taken up.
        lasts = all(each.grant.window.start_us != now_us for each in movable)
        return replace(refusal, max_bandwidth_bps=bps) if lasts else refusal
    requested_bps = tuple(demand.bandwidth_bps for demand in intent.demands)
    return found._replace(grant=replace(found.grant, requested_bps=requested_bps))


def fullness(graph: Graph, grant: Grant) -> tuple[Floats, float]:
    """The part of each link between switches that a grant books, and the most of any NIC's link."""
    parts = grant.link_bps / graph.capacity[grant.links].clip(1)
    to_host = graph.fabric.kind[graph.fabric.end_a[grant.links >> 1]] == Kind.HOST
    return parts[~to_host], float(parts[to_host].max(initial=0))


def spread_out(room: ResidualCapacity, booking: Reservation) -> Grant | None:
    """The same pinned grant on paths that share links less, so that it can borrow more, if there are any."""
    graph = room.graph
    if not _is_plainly_pinned(booking.grant) or (pinned := _pinned(graph, booking)) is None:
        return None
    before, busiest = fullness(graph, booking.grant)
    if (paths := spread_paths(room, pinned.pins, 1 / busiest, NOTHING_TAKEN, NOTHING_TAKEN)) is None:
        return None
    grant = _on_paths(room, pinned, padded(paths, pinned.paths.shape[1])).grant
    is_timely = grant.latency_ns <= (booking.request.intent.max_latency_ns or grant.latency_ns)
    return grant if is_timely and (fullness(graph, grant)[0] ** 4).sum() < (before**4).sum() * 0.99 else None


def _most_that_cuts_allow(trial: AdmissionTrial) -> float:
    """The multiple of the traffic that fits its NICs and the ways out of its leaves and pods."""
    fabric, room = trial.reservations.graph.fabric, trial.room()
    rows = []
    for piece in trial.pieces:
        source, destination = fabric.nic_leaf[piece.senders.nic], fabric.nic_leaf[piece.receivers.nic]
        if piece.shape is not Shape.PAIRS:
            if (destination != destination[0]).any():
                return 0
            destination = np.full_like(source, destination[0])
        rows.append((source, destination, piece.senders.bps))
    *ends, bps = (np.concatenate(column) for column in zip(*rows, strict=True))

    nic_links, nic_bps = trial.router().nic_load
    scales = [(room.free(nic_links) + TOLERANCE_BPS) / nic_bps]
    uplinks = trial.reservations.graph.tiers.uplinks
    # A leaf is left from tier 1, and a pod from tier 2.
    for tier, part_of in enumerate((np.arange(len(fabric.names)), fabric.pod), 1):
        exits = uplinks[fabric.tier[fabric.link_source[uplinks]] == tier]
        crosses = part_of[ends[0]] != part_of[ends[1]]
        for inward in (0, 1) if len(exits) else ():
            parts, need = summed([(part_of[ends[inward][crosses]], bps[crosses])])
            own = exits[np.isin(part_of[fabric.link_source[exits]], parts)]
            place = parts.searchsorted(part_of[fabric.link_source[own]])
            scales.append((totals(place, room.free(own ^ inward), len(parts)) + TOLERANCE_BPS) / need)
    return float(np.concatenate(scales).min(initial=1))


def _attempt(
    reservations: Reservations, request: Request, movable: list[Reservation], now_us: int
) -> Rearrangement | None:
    graph = reservations.graph
    movable = [each for each in movable if _is_plainly_pinned(each.grant)]
    if not 0 < sum(len(lane.sender_nic) for each in movable for lane in each.grant.lanes) <= _MOST_PINS:
        return None
    alone = replace(AdmissionTrial.of(Reservations(graph), request, now_us), skip_offers=True).attempt().grant
    newcomer = _pinned(graph, Reservation(request, alone)) if alone and _is_plainly_pinned(alone) else None
    settled = [each for booking in movable if (each := _pinned(graph, booking))]
    if newcomer is None or not settled:
        return None

    everyone = [*settled, newcomer]
    windows = [each.booking.grant.window for each in everyone]
    span = Window(max(min(each.start_us for each in windows), now_us), max(each.end_us for each in windows))
    pins = Pins(*(np.concatenate(column) for column in zip(*(each.pins for each in everyone), strict=True)))
    former = np.concatenate([*(each.paths for each in settled), np.full_like(newcomer.paths, -1)])
    with reservations.without([each.booking.grant.number for each in everyone], now_us):
        room = ResidualCapacity(graph, reservations.links.during(span))
        paths = colour_paths(room, pins, NOTHING_TAKEN, former)
    if (paths[:, 0] < 0).any():
        return None

    paths = padded(paths, former.shape[1])
    parts = np.split(paths, np.cumsum([len(each.paths) for each in settled]))
    changed = [
        _on_paths(room, each, part)
        for each, part in zip(everyone, parts, strict=True)
        if each is newcomer or not np.array_equal(part, each.paths)
    ]
    return Rearrangement(changed[-1].grant, changed[:-1]) if _all_fit(reservations, changed, now_us) else None


def _is_plainly_pinned(grant: Grant) -> bool:
    return grant.assurance is Assurance.PINNED and not (grant.protection or grant.circuits or grant.pins)


def _pinned(graph: Graph, booking: Reservation) -> _Pinned | None:
    """None if no sender leaves its leaf, or one may aim at several leaves."""
    fabric, grant = graph.fabric, booking.grant
    leaves: dict[int, int] = {}
    for lane in grant.lanes:
        for stream, leaf in zip(
            lane.receiver_stream.tolist(), fabric.nic_leaf[lane.receiver_nic].tolist(), strict=True
        ):
            if leaves.setdefault(stream, leaf) != leaf:
                return None
    stream, nic, bps, label = (
        np.concatenate([NO_INTS, *(getattr(lane, f"sender_{name}") for lane in grant.lanes)])
        for name in ("stream", "nic", "bps", "label")
    )
    source, destination = fabric.nic_leaf[nic], np.array([leaves[each] for each in stream.tolist()])
    remote = np.flatnonzero(source != destination)
    pins = Pins(source[remote], destination[remote], bps[remote].astype(np.float64))
    paths = follow(fabric, grant.routes, label[remote], *pins[:2]) if len(remote) else None
    return None if paths is None else _Pinned(booking, remote, pins, paths)


def _on_paths(room: ResidualCapacity, pinned: _Pinned, paths: Ints) -> Reservation:
    graph, (request, grant) = room.graph, pinned.booking
    named = np.concatenate([lane.sender_label for lane in grant.lanes])
    named[pinned.remote], routes = labels.path_routes(graph, paths)
    routes = labels.joined([routes])
    by_lane = np.split(named, np.cumsum([len(lane.sender_label) for lane in grant.lanes])[:-1])
    lanes = tuple(replace(lane, sender_label=each) for lane, each in zip(grant.lanes, by_lane, strict=True))
    own = ~np.isin(grant.links, pinned.paths)
    links, bps = summed(
        [(grant.links[own], grant.link_bps[own].astype(np.float64)), path_loads(paths, pinned.pins.bps)]
    )
    slower_ns = (path_delays_ns(room, paths) - path_delays_ns(room, pinned.paths)).max(initial=0)
    switches, space = space_taken(graph.fabric, lanes, routes, isolate=request.intent.isolate)
    grant = replace(
        grant,
        lanes=lanes,
        routes=routes,
        links=links,
        link_bps=whole_bps(bps),
        latency_ns=grant.latency_ns + int(slower_ns),
        switches=switches,
        switch_space=space,
    )
    return Reservation(request, grant)


def _all_fit(reservations: Reservations, bookings: list[Reservation], now_us: int) -> bool:
    with ExitStack() as undo:
        undo.enter_context(reservations.without([each.grant.number for each in bookings], now_us))
        for booking in bookings:
            request, grant = booking
            window = Window(max(grant.window.start_us, now_us), grant.window.end_us)
            room = ResidualCapacity(reservations.graph, reservations.links.during(window))
            if (
                grant.latency_ns > (request.intent.max_latency_ns or grant.latency_ns)
                or (grant.link_bps > room.free(grant.links)).any()
                or reservations.tables.excess(grant, window, now_us).any()
            ):
                return False
            undo.enter_context(reservations.supposing(booking))
    return True
