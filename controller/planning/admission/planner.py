"""Keeps the calendar of reservations, and finds room in it for a request or a repair."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice

from controller.model.arrays import Bools
from controller.model.capabilities import switch_kinds
from controller.model.fabric import Fabric
from controller.model.forwarding.tables import ForwardingTables
from controller.model.grant import Grant, Outage, Refusal, Request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission import offers as counter_offers
from controller.planning.admission import owed_room, refusals, repair
from controller.planning.admission.circuits import attempt_with_circuits
from controller.planning.admission.rechecking import fits
from controller.planning.admission.repair import Effort, in_full
from controller.planning.admission.reservations import Reservation, Reservations
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.admission.widening import may_spread, may_widen, put_in_force, reserve_of
from controller.planning.routing.graph import Graph


class Planner:
    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        self.switch_kinds = switch_kinds(fabric)
        # The reserves, on which everything is decided.
        self.reservations = Reservations(Graph(fabric))
        self.ports = self.reservations.ports
        # What is in force. Until some grant is widened, that is the reserves.
        self._in_force: Reservations | None = None

    @property
    def in_force(self) -> Reservations:
        return self._in_force or self.reservations

    def book(self, request: Request, grant: Grant) -> None:
        """Replaces any booking of the same number. It checks nothing: the grant comes from `widen`."""
        in_force = self._calendar_in_force() if grant.reserve else self._in_force
        self.release(grant.number)
        self.reservations.add(Reservation(request, reserve_of(grant)))
        if in_force:
            in_force.add(Reservation(request, grant))

    def release(self, number: int) -> None:
        for reservations in self._both_calendars():
            reservations.remove(number)

    def widen(self, request: Request, grant: Grant, now_us: int) -> list[Reservation]:
        """What to book for a grant from `decide`: its own booking, then any that give room back."""
        reserve = reserve_of(grant)
        if not (
            may_widen(request, reserve)
            or may_spread(self.reservations.graph, reserve)
            or (self._in_force and self._in_force.wide)
        ):
            return [Reservation(request, reserve)]
        return put_in_force(self._calendar_in_force(), request, reserve, now_us)

    def still_fits(self, number: int, links: Bools, switches: Bools, now_us: int) -> bool:
        """Whether a booking that was planned on older books has no rival, and overbooks nothing.

        The masks, by link and by node, mark where others have booked since. Room is checked only there.
        """
        return all(fits(each, number, links, switches, now_us) for each in self._both_calendars())

    def overflows_tables(self, number: int) -> bool:
        """Whether a booking has entries in a table that holds more than admission would allow."""
        grants = ((each.tables, each.bookings[number].grant) for each in self._both_calendars())
        return any(tables.overflows(grant, grant.switches >= 0, grant.window) for tables, grant in grants)

    def set_outages(self, outages: Sequence[Outage]) -> None:
        """Replaces all earlier ones. Decisions avoid these cables; bookings stay until they are repaired."""
        for reservations in self._both_calendars():
            reservations.set_outages(outages)

    @property
    def baseline(self) -> ForwardingTables | None:
        return self.reservations.graph.baseline

    def set_baseline(self, tables: ForwardingTables | None) -> None:
        """The subnet manager's own tables. Bookings that rest on others stay until they are repaired."""
        self.reservations.graph.baseline = tables

    def affected(self, now_us: int) -> dict[int, frozenset[int]]:
        """The bookings that rely on cables which are out, gone or now too slow, and those cables."""
        return self._wide_affected(now_us) | repair.affected(self.reservations, now_us)

    def outdated(self, now_us: int) -> set[int]:
        """The bookings that were planned for another kind of steering, or on routes that have changed."""
        return {number for each in self._both_calendars() for number in repair.outdated(each, now_us)}

    def repair(
        self,
        numbers: Iterable[int],
        now_us: int,
        effort: Callable[[int], Effort] = in_full,
        yielding: Collection[int] = (),
    ) -> dict[int, Grant]:
        """New grants for these bookings, planned together. It changes nothing; see `repair.replan`."""
        numbers = set(numbers)
        # Where only the widening is hit, the reserve stands, and is widened again when it is booked.
        intact = {
            n: self.reservations.bookings[n].grant for n in self._wide_affected(now_us).keys() & numbers
        }
        return intact | repair.replan(self.reservations, numbers, now_us, effort, yielding)

    def _wide_affected(self, now_us: int) -> dict[int, frozenset[int]]:
        if not (self._in_force and self._in_force.wide):
            return {}
        wide = self._in_force.wide.during(Window(now_us, FOREVER_US))
        return repair.affected(self._in_force, now_us, [each.grant for each in wide])

    def settling(self) -> Iterator[None]:
        """Does in small steps what the next plan or survey would have to. It changes no answer."""
        for reservations in self._both_calendars():
            yield from reservations.tables.booked.settling()
            yield from reservations.link_calendar.used.settling()

    def _both_calendars(self) -> list[Reservations]:
        return [self.reservations, self._in_force] if self._in_force else [self.reservations]

    def _calendar_in_force(self) -> Reservations:
        if self._in_force is None:
            # A widening gives way to whoever needs the room, so it may use what is only owed.
            self._in_force = Reservations(self.reservations.graph, keeps_owed=False)
            self._in_force.set_outages(self.reservations.outages)
            for booking in self.reservations.bookings.values():
                self._in_force.add(booking)
        return self._in_force

    def decide(self, request: Request, now_us: int, *, offers: bool = True) -> Grant | Refusal:
        """Changes nothing, and ignores any booking of the same number. Raises InputError for unknown hosts.

        Without `offers`, a refusal is quick and says little.
        """
        previous = self.reservations.bookings.get(request.number)
        trial = AdmissionTrial.of(self.reservations, request, now_us, previous and previous.grant)
        least_bps = request.intent.min_bandwidth_bps
        trial = replace(trial, skip_offers=not offers and least_bps is None)
        with self.reservations.replanning(request.number, now_us):
            if rivals := list(islice(trial.rivals(trial.window), None if offers else 1)):
                refusal = refusals.rivalry(rivals)
                return self._with_start(trial, refusal) if offers else refusal
            if previous and (kept := _kept(trial, previous)):
                return kept
            attempt = attempt_with_circuits(trial)
            if attempt.grant:
                return attempt.grant
            owed = previous and previous.grant.still_owed()
            if previous and owed and owed_room.asks_no_more(request, previous):
                # A repair may have put it on room that is owed to others. It goes on as their guest.
                with self.reservations.as_used():
                    if grant := attempt_with_circuits(replace(trial, skip_offers=True)).grant:
                        return replace(grant, owed=owed)
            reduced = None if trial.skip_offers else counter_offers.best_rate(trial, attempt)
            if reduced and least_bps is not None and reduced.held_bps[0] >= least_bps:
                if previous and owed and _differs_only_in_time(request, previous.request):
                    reduced = replace(reduced, owed=owed if reduced.held_bps[0] < owed.held_bps[0] else None)
                return replace(reduced, requested_bps=tuple(d.bandwidth_bps for d in request.intent.demands))
            if not offers:
                return attempt.obstacle or Refusal(reason="INSUFFICIENT_BANDWIDTH", message="it does not fit")

            empty = self._on_empty_fabric(trial)
            untouched = not (
                self.reservations.bookings or self.reservations.outages or len(self.fabric.optical_switches)
            )
            ideal = attempt if untouched else attempt_with_circuits(empty)
            return replace(
                refusals.shortfall(trial, attempt, empty, ideal),
                max_bandwidth_bps=reduced.held_bps[0] if reduced else 0,
                earliest_start_us=counter_offers.earliest_start(trial, ideal.grant),
            )

    def _with_start(self, trial: AdmissionTrial, refusal: Refusal) -> Refusal:
        ideal = attempt_with_circuits(replace(self._on_empty_fabric(trial), skip_offers=True)).grant
        return replace(refusal, earliest_start_us=counter_offers.earliest_start(trial, ideal))

    def _on_empty_fabric(self, trial: AdmissionTrial) -> AdmissionTrial:
        return replace(trial, reservations=Reservations(self.reservations.graph), previous=None)


def _differs_only_in_time(request: Request, previous: Request) -> bool:
    if request.intent.every_us:
        return request.intent == replace(previous.intent, repeat_until_us=request.intent.repeat_until_us)
    return request.intent == replace(
        previous.intent,
        start_us=request.intent.start_us,
        duration_us=request.intent.duration_us,
        end_us=request.intent.end_us,
        until_cancelled=request.intent.until_cancelled,
    )


def _kept(trial: AdmissionTrial, previous: Reservation) -> Grant | None:
    """If only its window changes, a grant keeps its paths where they are still free."""
    old, request = previous.grant, trial.request
    if old.window == request.window or old.held_bps != old.requested_bps:
        return None
    if not _differs_only_in_time(request, previous.request):
        return None
    grant = replace(old, window=request.window, owed=old.still_owed())
    if old.window.start_us <= request.window.start_us:
        if request.window.end_us <= old.window.end_us:
            return grant
        if grant.owed:
            # Until its old end it may be on room that is owed to others.
            trial = replace(
                trial, request=replace(request, window=Window(old.window.end_us, request.window.end_us))
            )
    return grant if not grant.circuits and trial.has_room_for(grant) else None
