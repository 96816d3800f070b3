"""The steady rates of flows through meters and class queues.

A port owes each class its queue's rate, and lends what one leaves unused to the other. Within a class,
flows that ignore loss keep their proportions, and elastic flows share what those leave, max-min fairly.
Each class's room depends on the other's use, so the two are solved in turn until neither moves. Best effort
goes last and takes only what booked traffic left, so every round's answer fits the links.
The secondary queue is not a class of its own here: hashed grants take the booked room that the others leave.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from controller.devices.twin.flows import FRAME_BYTES, Flow, Outcome
from controller.devices.twin.forwarding import NOWHERE, Ways
from controller.devices.twin.wiring import Wiring
from controller.model.arrays import Bools, Floats, Ints
from controller.model.fabric import Fabric

# Random loss p holds an elastic flow to 1.22 frames per round trip over the root of p (the Mathis bound).
ROUND_TRIP_S = 20e-6
_ROUNDS = 12
_PRECISION = 1e-9


class Load(NamedTuple):
    """One class's traffic, by link, by receiver meter and by flow."""

    offered: Floats
    carried: Floats
    meter_offered: Floats
    meter_passed: Floats
    delivered: Floats

    def plus(self, other: Load) -> Load:
        return Load(*(mine + theirs for mine, theirs in zip(self, other, strict=True)))


class Rates:
    """Arrays by link are indexed like `links`, the links that some flow crosses."""

    def __init__(self, fabric: Fabric, wiring: Wiring, ways: Ways, flows: Sequence[Flow]) -> None:
        self._ways = ways
        self._count = len(flows)
        self.links, link = np.unique(np.concatenate([legs.link for legs in ways.hops]), return_inverse=True)
        self._leg_links = np.split(link, np.cumsum([len(legs.link) for legs in ways.hops])[:-1])
        back = wiring.reverse[self.links]
        far = np.where(back >= 0, back, self.links)
        nominal = np.minimum(fabric.speed_bps[self.links >> 1], fabric.speed_bps[far >> 1])
        self.speed: Floats = nominal * wiring.pace[self.links]
        self.queues = ways.queue_rules(self.links)
        self.survival = (1 - wiring.loss[self.links]) * wiring.is_lit(self.links)
        self._sender_bps = np.array(ways.senders.rate_bps, dtype=np.float64)
        self._receiver_bps = np.array(ways.receivers.rate_bps, dtype=np.float64)
        self._metered = ways.bookable & (ways.sender != NOWHERE)
        self._solve(flows)

    def outcome(self) -> Outcome:
        delivered = self.booked.delivered + self.best_effort.delivered
        blocked = {end.flow: end.reason for end in self._ways.dead_ends}
        return Outcome(delivered, self.booked.delivered, blocked)

    def _solve(self, flows: Sequence[Flow]) -> None:
        ways, speed, nic = self._ways, self.speed, self._leg_links[0]
        elastic = np.array([flow.elastic for flow in flows], dtype=np.bool_)
        wanted = np.array(
            [np.inf if flow.rate_bps is None else flow.rate_bps for flow in flows], dtype=np.float64
        )
        wanted = np.minimum(wanted, speed[nic])
        fixed = wanted * ~elastic
        fixed *= _passing(_sums(nic, fixed, len(speed)), speed)[nic]
        fixed_booked = fixed * ways.bookable
        fixed_booked[self._metered] *= _passing(self.by_sender(fixed_booked), self._sender_bps)[
            ways.sender[self._metered]
        ]
        drops_excess = self._metered & ways.roce
        fixed_rest = (fixed - fixed_booked) * ~drops_excess
        wanted = np.minimum(wanted, self._loss_bound()) * elastic

        # A host's link has no classes: what ignores loss goes first, and then booked traffic.
        is_nic = _sums(nic, np.ones(len(nic)), len(speed)) > 0
        nic_left = speed - _sums(nic, fixed, len(speed))
        sender_left = self._sender_bps - self.by_sender(fixed_booked)
        owed = np.array([queue.booked_bps + queue.secondary_bps if queue else 0 for queue in self.queues])
        room = np.where(is_nic, speed, np.minimum(owed, speed))
        floor, uses = room, self._uses()
        turns = [turn for turn in (ways.bookable & ~ways.hashed, ways.bookable & ways.hashed) if turn.any()]
        for _ in range(_ROUNDS):
            booked, within = self._carry(np.zeros(self._count)), np.zeros(self._count)
            for turn in turns:
                its_room = np.where(is_nic, speed, room - booked.carried)
                booked = booked.plus(self._carry(fixed_booked * turn, its_room, self._receiver_bps))
                left = np.where(is_nic, nic_left - _sums(nic, within, len(speed)), room - booked.carried)
                meters_left = (sender_left, self._receiver_bps - booked.meter_passed)
                filled = _fill(wanted * turn, *uses, np.concatenate((left, *meters_left)))
                booked, within = booked.plus(self._carry(filled)), within + filled

            # An elastic flow has excess only if it is its own meter that holds it back.
            exceeds = ~ways.bookable
            meter_full = self.by_sender(within) >= sender_left - self._sender_bps * _PRECISION
            exceeds[self._metered] = meter_full[ways.sender[self._metered]]
            rest_room = np.where(is_nic, speed, speed - booked.carried)
            rest = self._carry(fixed_rest, rest_room)
            left = np.where(is_nic, nic_left - _sums(nic, within, len(speed)), rest_room - rest.carried)
            unmetered = np.full(len(self._sender_bps) + len(self._receiver_bps), np.inf)
            beyond = _fill(
                (wanted - within) * (exceeds & ~drops_excess), *uses, np.concatenate((left, unmetered))
            )
            rest = rest.plus(self._carry(beyond))

            previous, room = room, np.maximum(floor, speed - rest.offered)
            was_full = booked.offered >= previous - speed * _PRECISION
            moved = np.abs(room - previous) > speed * _PRECISION
            if not (moved & (was_full | (booked.carried > room))).any():
                break

        self.booked, self.best_effort = booked, rest
        # By flow, as they pass the first leaf.
        self.sent = fixed + within + beyond
        self.sent_booked = fixed_booked + within
        self.policed = (fixed - fixed_booked) * drops_excess

    def by_sender(self, rates: Floats) -> Floats:
        claimed = self._ways.sender != NOWHERE
        return _sums(self._ways.sender[claimed], rates[claimed], len(self._sender_bps))

    def _uses(self) -> tuple[Ints, Ints, Floats]:
        """(flow, resource, share), the resources being the links, then senders, then receivers."""
        metered = np.flatnonzero(self._metered)
        rows = [(metered, len(self.links) + self._ways.sender[metered], np.ones(len(metered)))]
        for legs, link in zip(self._ways.hops, self._leg_links, strict=True):
            ends = legs.receiver != NOWHERE
            receiver = len(self.links) + len(self._sender_bps) + legs.receiver[ends]
            rows += [(legs.flow, link, legs.share), (legs.flow[ends], receiver, legs.share[ends])]
        flow, resource, share = (np.concatenate(column) for column in zip(*rows, strict=True))
        return flow, resource, share

    def _loss_bound(self) -> Floats:
        arriving = self._carry(np.ones(self._count)).delivered
        lost = np.maximum(1 - arriving, _PRECISION)
        bound = 1.22 * FRAME_BYTES * 8 / ROUND_TRIP_S / np.sqrt(lost)
        return np.where(arriving > 0, np.where(lost > _PRECISION, bound, np.inf), 0)

    def _carry(self, sent: Floats, room: Floats | None = None, meter_bps: Floats | None = None) -> Load:
        """Pushes fixed rates through. What a link loses upstream no longer loads it downstream."""
        link_pass, meter_pass = np.ones(len(self.links)), np.ones(len(self._receiver_bps))
        for attempt in range(8 * len(self._ways.hops) + 32):
            load = self._push(sent, link_pass, meter_pass)
            links = link_pass if room is None else _passing(load.offered, room)
            meters = meter_pass if meter_bps is None else _passing(load.meter_offered, meter_bps)
            if (
                max(np.abs(links - link_pass).max(initial=0), np.abs(meters - meter_pass).max(initial=0))
                < 1e-12
            ):
                break
            # Up-and-down paths settle within their length. Paths that feed each other in a ring need damping.
            damped = attempt > 2 * len(self._ways.hops)
            link_pass, meter_pass = (links + link_pass) / 2 if damped else links, meters
        return load

    def _push(self, sent: Floats, link_pass: Floats, meter_pass: Floats) -> Load:
        offered, meter_offered = np.zeros(len(link_pass)), np.zeros(len(meter_pass))
        delivered, at_stop = np.zeros(self._count), sent
        for legs, link in zip(self._ways.hops, self._leg_links, strict=True) if sent.any() else ():
            rate = at_stop[legs.start] * legs.fraction
            ends = np.flatnonzero(legs.receiver != NOWHERE)
            meter_offered += _sums(legs.receiver[ends], rate[ends], len(meter_pass))
            rate[ends] *= meter_pass[legs.receiver[ends]]
            offered += _sums(link, rate, len(link_pass))
            rate *= (link_pass * self.survival)[link]
            delivered += _sums(legs.flow[legs.arrives], rate[legs.arrives], self._count)
            at_stop = _sums(legs.end + 1, rate, 1)[1:]
        return Load(offered, offered * link_pass, meter_offered, meter_offered * meter_pass, delivered)


def _sums(index: Ints, values: Floats, length: int) -> Floats:
    return np.bincount(index, values, length).astype(np.float64, copy=False)


def _passing(offered: Floats, room: Floats) -> Floats:
    passing = np.ones(len(offered))
    return np.divide(np.maximum(room, 0), offered, out=passing, where=offered > np.maximum(room, 0))


def _fill(wanted: Floats, flow: Ints, resource: Ints, share: Floats, room: Floats) -> Floats:
    """Max-min fair rates. Each round settles every resource none of whose flows is held lower elsewhere."""
    rates, room = np.zeros(len(wanted)), np.maximum(room, 0)
    rising: Bools = wanted > 0
    while rising.any():
        kept = rising[flow]
        flow, resource, share = flow[kept], resource[kept], share[kept]
        level = room[resource] / _sums(resource, share, len(room))[resource]
        lowest = wanted.copy()
        np.minimum.at(lowest, flow, level)
        has_slack = np.zeros(len(room), dtype=np.bool_)
        has_slack[resource[lowest[flow] < level * (1 - _PRECISION)]] = True
        settled = rising & (lowest >= wanted)
        settled[flow[~has_slack[resource]]] = True
        rates[settled] = lowest[settled]
        room = np.maximum(room - _sums(resource, share * (rates * settled)[flow], len(room)), 0)
        rising &= ~settled
    return rates
