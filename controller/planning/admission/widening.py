"""Gives an admitted intent more than its reserve, while there is room that nobody else needs.

Admission is decided on *reserves*: a collective's ring, a job's phases, a hose's split. What is put in force
may be wider: any algorithm, any pairing, whole shares. A wide grant carries its reserve and falls back on it
when another intent needs the room, so widening never costs anybody an admission.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Kind
from controller.model.grant import Grant, Request
from controller.model.traffic import Breadth, has_any_algorithm, has_shared_budget
from controller.planning.admission.giving_way import giving_way, share_any
from controller.planning.admission.rearranging import fullness, spread_out
from controller.planning.admission.reservations import Reservation, Reservations
from controller.planning.admission.shifted_shares import in_whole_shares
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.arrays import runs
from controller.planning.routing.adaptive import Fit
from controller.planning.routing.graph import Graph
from controller.planning.routing.labels import even_label
from controller.planning.routing.router import FEW_LEAF_PAIRS
from intents.errors import InputError
from intents.model import Assurance, Balancing, Steering
from intents.rates import rescale

# Running grants that may be planned again, more tightly, so that a newcomer can be widened too.
_MOST_TIGHTENED = 8
# Of the grants that one newcomer narrows, those with this many links in all are at once tried on other paths.
_MOST_LINKS_RETRIED = 10_000


def reserve_of(grant: Grant) -> Grant:
    return replace(grant.reserve, window=grant.window, version=grant.version) if grant.reserve else grant


def may_widen(request: Request, reserve: Grant) -> bool:
    intent = request.intent
    if intent.protect or reserve.circuits or not reserve.lanes:
        return False
    if reserve.trees:
        is_hashed = reserve.assurance is Assurance.STATISTICAL and intent.assurance is None
        return reserve.ring_only or (is_hashed and reserve.trees.steering is Steering.DESTINATION)
    adapts = reserve.balancing is Balancing.FLOW and intent.assurance in (None, Assurance.ADAPTIVE)
    return reserve.ring_only or (adapts and reserve.assurance in (Assurance.STATISTICAL, Assurance.ADAPTIVE))


def may_spread(graph: Graph, reserve: Grant) -> bool:
    """Whether a pinned grant's own pairs could keep each other from borrowing."""
    if reserve.assurance is not Assurance.PINNED or reserve.trees:
        return False
    trunks, busiest = fullness(graph, reserve)
    return bool(trunks.max(initial=0) > busiest * 1.01) or reserve.has_pairs_to_swap


def put_in_force(
    reservations: Reservations, request: Request, reserve: Grant, now_us: int
) -> list[Reservation]:
    """Its own booking first, and then the others that must change. `books` holds what is in force now."""
    previous = reservations.bookings.get(request.number)
    with ExitStack() as undo:
        undo.enter_context(reservations.replanning(request.number, now_us))
        widener, own = _Widener(reservations, now_us, undo), Reservation(request, reserve)
        if previous and (kept := _kept(previous, own)) and not widener.is_blocked(kept):
            return [kept]
        if may_widen(*own):
            if previous and (shifted := widener.shifted(previous.grant, own)):
                return [shifted]
            if trimming := widener.trimming(own):
                return trimming
            if wide := widener.widened(own, Fit.ROOMY) or widener.widened(own, Fit.COMPACT):
                return [wide]
            if tightened := widener.tightened(own):
                return tightened
        if may_spread(reservations.graph, reserve) and (spread := widener.spread(own)):
            return [spread]
        if not widener.is_blocked(own):
            return [own]
        if moved := widener.moved(own):
            return [moved]
        return widener.narrowing(own) or widener.displacing(own)


def _kept(previous: Reservation, new: Reservation) -> Reservation | None:
    """A grant whose reserve only moves in time stays as wide as it was."""
    old, reserve = previous.grant.reserve, new.grant
    if old is None or old.lanes is not reserve.lanes:
        return None
    return Reservation(new.request, replace(previous.grant, window=reserve.window, reserve=reserve))


class _Widener:
    def __init__(self, reservations: Reservations, now_us: int, undo: ExitStack) -> None:
        self._reservations, self._now_us, self._undo = reservations, now_us, undo

    def widened(self, booking: Reservation, fit: Fit) -> Reservation | None:
        intent, reserve = booking.request.intent, booking.grant
        breadths = [Breadth.ANY, Breadth.RAILS] if has_any_algorithm(intent) else [Breadth.ANY]
        if (has_shared_budget(intent) and fit is Fit.COMPACT) or (reserve.trees and fit is Fit.ROOMY):
            return None
        # Where nothing is steered, a ring that is hashed loses nothing by covering more.
        hashed_anyway = intent.assurance is Assurance.STATISTICAL or (
            reserve.assurance is Assurance.STATISTICAL
            and self._reservations.graph.fabric.steering is Steering.NONE
        )
        for breadth in breadths:
            grant = self._planned(booking, breadth, fit)
            if grant and (grant.assurance is not Assurance.STATISTICAL or hashed_anyway):
                return booking if _is_alike(grant, reserve) else Reservation(booking.request, grant)
        return None

    def shifted(self, previous: Grant, booking: Reservation) -> Reservation | None:
        grant = in_whole_shares(self._trial(booking).room(), previous, booking)
        if grant is None or self.is_blocked(wide := Reservation(booking.request, grant)):
            return None
        return wide

    def spread(self, booking: Reservation) -> Reservation | None:
        room, reserve = self._trial(booking).room(), booking.grant
        grant = spread_out(room, booking) or reserve
        if reserve.has_pairs_to_swap and not (reserve.protection or reserve.circuits):
            # Busy pairs swap paths with idle ones, which is easy only with room for one more on each link.
            spare_bps, fabric = int(reserve.lanes[0].sender_bps.max()), room.graph.fabric
            ample = 2 * (grant.link_bps + spare_bps) <= room.free(grant.links)
            ample &= fabric.kind[fabric.end_a[grant.links >> 1]] != Kind.HOST
            grant = replace(grant, link_bps=grant.link_bps + spare_bps * ample) if ample.any() else grant
        if grant is reserve:
            return None
        spread = Reservation(booking.request, replace(grant, reserve=booking.grant, owed=None))
        return None if self.is_blocked(spread) else spread

    def moved(self, booking: Reservation) -> Reservation | None:
        """The same promise on other paths."""
        reserve = booking.grant
        grant = None if reserve.circuits else self._planned(booking, Breadth.LEAST, None)
        if (
            grant
            and grant.assurance is reserve.assurance
            and bool(grant.protection) == bool(reserve.protection)
        ):
            return Reservation(booking.request, grant)
        return None

    def trimming(self, booking: Reservation) -> list[Reservation]:
        """Widens a large hose where it lies, if a few neighbours need only give up their spare share."""
        books, reserve = self._reservations, booking.grant
        if not books.wide or reserve.assurance is not Assurance.STATISTICAL:
            return []
        trial = self._trial(booking)
        if trial.room().has(reserve.links, (reserve.link_bps + _share_bps(reserve)).astype(np.float64)).all():
            return []
        if not (_is_large_and_even(books.graph, reserve) and (wide := self._compact_alone(booking))):
            return []
        if self._lacks_more_than_links(own := Reservation(booking.request, wide)):
            return []
        tries = iter(range(_MOST_TIGHTENED))

        def trimmed(each: Reservation) -> Grant | None:
            if not (each.grant.roomy and _has_spare_share(each.grant)) or next(tries, None) is None:
                return None
            return self._compact_alone(_narrowed(each))

        others = giving_way(books, own, trial.window, trimmed)
        return [own, *others] if others else []

    def narrowing(self, booking: Reservation) -> list[Reservation]:
        """As `displacing`, for a large hose whose neighbours can fall back without moving."""
        books = self._reservations
        if not _is_large_and_even(books.graph, booking.grant) or self._lacks_more_than_links(booking):
            return []
        others = giving_way(books, booking, self._trial(booking).window, lambda each: reserve_of(each.grant))
        return [booking, *others] if others else []

    def _compact_alone(self, booking: Reservation) -> Grant | None:
        """Its whole shares as they would be on an empty fabric."""
        wide = self._alone.widened(booking, Fit.COMPACT) if may_widen(*booking) else None
        return wide.grant if wide and wide.grant.reserve else None

    @cached_property
    def _alone(self) -> _Widener:
        return _Widener(Reservations(self._reservations.graph), self._now_us, self._undo)

    def _lacks_more_than_links(self, booking: Reservation) -> bool:
        rivals = self._reservations.rivals_of(booking.grant, self._trial(booking).window)
        return bool(rivals) or len(self._crowded(booking.grant)) > 0

    def tightened(self, booking: Reservation) -> list[Reservation]:
        """Widens it, if that becomes possible once its roomy neighbours are compact."""
        own = np.zeros(len(self._reservations.graph.capacity), dtype=np.bool_)
        own[booking.grant.links] = True
        wide = self._reservations.wide.during(booking.grant.window)
        roomy = (each for each in wide if each.grant.roomy and own[each.grant.links].any())
        neighbours = sorted(islice(roomy, _MOST_TIGHTENED + 1), key=lambda each: each.grant.number)
        if not 0 < len(neighbours) <= _MOST_TIGHTENED:
            return []
        found = []
        with ExitStack() as undo:
            undo.enter_context(
                self._reservations.without([each.grant.number for each in neighbours], self._now_us)
            )
            for each in (*map(_narrowed, neighbours), booking):
                if (compact := self.widened(each, Fit.COMPACT) or self._still_adaptive(each)) is None:
                    return []
                undo.enter_context(self._reservations.supposing(compact))
                found.append(compact)
        return found[::-1]

    def displacing(self, booking: Reservation) -> list[Reservation]:
        """Wide grants fall back until it fits. That ends, because all the reserves fit together."""
        changed, unchecked = {booking.grant.number: booking}, [booking]
        self._undo.enter_context(self._reservations.supposing(booking))
        while unchecked:
            with self._reservations.without([unchecked[-1].grant.number], self._now_us):
                wide = next(self._in_the_way(unchecked[-1]), None)
            if wide is None:
                unchecked.pop()
            else:
                unchecked.append(self._suppose(_narrowed(wide)))
                changed[wide.grant.number] = unchecked[-1]
        links = 0
        for number, narrow in list(changed.items())[1:]:
            if links > _MOST_LINKS_RETRIED:
                break
            links += len(narrow.grant.links)
            with self._reservations.without([number], self._now_us):
                again = self.widened(narrow, Fit.COMPACT) if may_widen(*narrow) else None
            changed[number] = self._suppose(again) if again else narrow
        return list(changed.values())

    def is_blocked(self, booking: Reservation) -> bool:
        grant = booking.grant
        if grant.reserve is None:
            return any(self._in_the_way(booking))
        trial = self._trial(booking)
        rivals = self._reservations.rivals_of(grant, trial.window)
        return (
            bool(rivals)
            or self._reservations.is_outdated(grant, self._now_us)
            or not trial.room().has(grant.links, grant.link_bps.astype(np.float64)).all()
            or len(self._crowded(grant)) > 0
        )

    def _still_adaptive(self, booking: Reservation) -> Reservation | None:
        return self.moved(booking) if booking.grant.assurance is Assurance.ADAPTIVE else None

    def _suppose(self, booking: Reservation) -> Reservation:
        self._undo.enter_context(self._reservations.without([booking.grant.number], self._now_us))
        self._undo.enter_context(self._reservations.supposing(booking))
        return booking

    def _in_the_way(self, booking: Reservation) -> Iterator[Reservation]:
        """The wide grants that have packets, room or table space that this one needs."""
        grant = booking.grant
        if not self._reservations.wide:
            return
        trial = self._trial(booking)
        rivals = {each.number for each in self._reservations.rivals_of(grant, trial.window)}
        overfull = grant.links[~trial.room().has(grant.links, grant.link_bps.astype(np.float64))]
        crowded = self._crowded(grant)
        if not (rivals or len(overfull) or len(crowded)):
            return
        for each in sorted(self._reservations.wide.during(grant.window), key=_first_to_narrow):
            if (
                each.grant.number in rivals
                or share_any(each.grant.links, overfull)
                or share_any(each.grant.switches, crowded)
            ):
                yield each

    def _crowded(self, grant: Grant) -> Ints:
        """The switches whose tables cannot take it."""
        window = grant.window._replace(
            start_us=min(max(grant.window.start_us, self._now_us), grant.window.end_us - 1)
        )
        excess = self._reservations.tables.excess(grant, window, self._now_us)
        return np.asarray(grant.switches[excess.any(axis=1)])

    def _trial(self, booking: Reservation) -> AdmissionTrial:
        return AdmissionTrial(
            self._reservations, replace(booking.request, window=booking.grant.window), [], self._now_us
        )

    def _planned(self, booking: Reservation, breadth: Breadth, fit: Fit | None) -> Grant | None:
        request, reserve = booking
        intent = request.intent
        if not reserve.held_bps[0]:
            return None
        if reserve.held_bps[0] != intent.demands[0].bandwidth_bps:
            intent = rescale(intent, reserve.held_bps[0])
        request = replace(request, intent=intent, window=reserve.window)
        try:
            if has_any_algorithm(intent) or has_shared_budget(intent):
                trial = AdmissionTrial.of(self._reservations, request, self._now_us, breadth=breadth)
            else:
                trial = AdmissionTrial.again(self._reservations, request, self._now_us, reserve)
        except InputError:
            # A wider demand can overlap another of the same intent that has a different match.
            return None
        hasty = bool(self._reservations.wide) and _is_large_and_even(self._reservations.graph, reserve)
        trial = replace(trial, skip_offers=True, fit=fit, hasty=hasty)
        grant = None if any(trial.rivals(trial.window)) else trial.attempt().grant
        return grant and replace(
            grant,
            requested_bps=reserve.requested_bps,
            held_bps=reserve.held_bps,
            reserve=reserve,
            roomy=fit is Fit.ROOMY,
        )


def _share_bps(grant: Grant) -> int:
    return max(int(lane.sender_bps.max()) for lane in grant.lanes)


def _has_spare_share(wide: Grant) -> bool:
    """Rounding up to whole shares adds less than one to any link."""
    reserve = wide.reserve or wide
    same = len(wide.links) == len(reserve.links)
    return same and bool((wide.link_bps - reserve.link_bps).max() >= _share_bps(wide))


def _is_large_and_even(graph: Graph, reserve: Grant) -> bool:
    """Whether it is split evenly among so many leaves that any other routing is dear to find and to hold."""
    if not len(reserve.routes.label) or (reserve.routes.label != even_label(graph)).any():
        return False
    leaf = graph.fabric.nic_leaf
    sides = ((leaf[lane.sender_nic], leaf[lane.receiver_nic]) for lane in reserve.lanes)
    return any(len(runs(out)[0]) * len(runs(back)[0]) > FEW_LEAF_PAIRS for out, back in sides)


def _first_to_narrow(booking: Reservation) -> tuple[bool, int]:
    """One that has left some of its reserve's links may need others narrowed before it can go back."""
    wide = booking.grant
    return len(wide.links) < len((wide.reserve or wide).links), -wide.number


def _narrowed(booking: Reservation) -> Reservation:
    return Reservation(booking.request, reserve_of(booking.grant))


def _is_alike(wide: Grant, reserve: Grant) -> bool:
    return (
        (wide.assurance, wide.ring_only) == (reserve.assurance, reserve.ring_only)
        and np.array_equal(wide.links, reserve.links)
        and np.array_equal(wide.link_bps, reserve.link_bps)
    )
