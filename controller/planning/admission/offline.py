"""Books one request after another, as a controller would, with no database and a clock that stands still."""

from __future__ import annotations

from dataclasses import replace

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal, Request
from controller.model.percentages import with_rates
from controller.planning.admission.planner import Planner
from controller.planning.admission.preemption import Displacement, Holder, Preemption, cut_short, preempt
from controller.planning.admission.rearranging import rearrange


class OfflinePlan:
    def __init__(self, fabric: Fabric, now_us: int) -> None:
        self._planner = Planner(fabric)
        self._now_us = now_us
        self._holders: dict[int, Holder] = {}

    def submit(self, request: Request) -> tuple[Grant | Refusal, list[Displacement]]:
        planner, now_us = self._planner, self._now_us
        request = replace(request, intent=with_rates(planner.fabric, request.intent))
        outcome = planner.decide(request, now_us)
        victims = []
        if isinstance(outcome, Refusal):
            roomier = rearrange(planner.reservations, request, outcome, now_us, lambda _: True)
            outcome, moved = (roomier, []) if isinstance(roomier, Refusal) else roomier
            for booking in moved:
                self._book(*booking)
        if isinstance(outcome, Refusal) and request.intent.preempt:
            may_wait = request.intent.start_us is None
            found = preempt(planner.fabric, planner, request, list(self._holders.values()), now_us, may_wait)
            outcome, victims = found if isinstance(found, Preemption) else (found or outcome, [])
        for victim in victims:
            held, grant, _ = self._holders.pop(victim.number)
            if victim.regrant:
                self._book(held, victim.regrant)
            elif victim.end_us is None:
                planner.release(victim.number)
            else:
                self._book(*cut_short(held, grant, victim.end_us))
        if isinstance(outcome, Grant):
            outcome = self._book(replace(request, window=outcome.window), outcome)
        return outcome, victims

    def _book(self, request: Request, grant: Grant) -> Grant:
        bookings = self._planner.widen(request, grant, self._now_us)
        for each in bookings:
            self._planner.book(*each)
            intent = each.request.intent
            notice_us = 0 if intent.hold_us else intent.preemption_notice_us or 0
            self._holders[each.request.number] = Holder(*each, notice_us)
        return bookings[0].grant
