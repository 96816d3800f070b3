"""Chooses whom a refused request displaces: the lowest priorities that will do, and of those the fewest.

A victim is cut short at the moment when the request starts. If that would not leave a victim the notice that
it asked for, a request that was to start now waits until it does. Every trial is a real admission on the
planner, which is left as it was found.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal, Request
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.planner import Planner
from controller.planning.arrays import look_up
from controller.planning.calendar.optical_ports import turnaround_us

# Finding the fewest is NP-hard. Past this many sets, one with no needless victim has to do.
_MOST_SETS_TRIED = 128


class Holder(NamedTuple):
    """A booking that the request is allowed to displace, if its priority is lower."""

    request: Request
    grant: Grant
    # The warning that it is owed, if it is running by the time that it is cut.
    notice_us: int


class Displacement(NamedTuple):
    number: int
    # None if nothing is left of its window.
    end_us: int | None
    # Set if it goes on after all, on other paths or at a lower elastic rate.
    regrant: Grant | None = None


class Preemption(NamedTuple):
    grant: Grant
    victims: list[Displacement]


def preempt(
    fabric: Fabric, planner: Planner, request: Request, holders: Sequence[Holder], now_us: int, may_wait: bool
) -> Preemption | Refusal | None:
    """For a request that was refused. `holders` includes its own booking, if it is an amendment.

    A refusal counts all that it may displace as free. None means that it may displace nothing.
    """
    own = next((each for each in holders if each.request.number == request.number), None)
    lower = [
        each for each in holders if each is not own and each.request.intent.priority < request.intent.priority
    ]
    while lower:
        search = _Search(fabric, planner, request, now_us)
        start_us, end_us = max(request.window.start_us, now_us), request.window.end_us
        slides = may_wait and request.intent.duration_us is not None
        latest_us = FOREVER_US if slides else end_us - 1 if may_wait else start_us
        candidates = [
            each
            for each in lower
            if each.request.window.overlaps(
                Window(start_us - (gap_us := search.margin_us(each)), end_us + gap_us)
            )
            and search.earliest_start_us(each) <= latest_us
        ]
        try:
            chosen = search.choose(candidates)
            if isinstance(chosen, Refusal):
                return chosen if candidates else None
            later_us = max(map(search.earliest_start_us, chosen), default=start_us)
            if later_us <= start_us:
                return search.carry_out(chosen, own)
        finally:
            search.cut_only([])
        # A later window meets other bookings, so the victims are chosen again.
        request = replace(request, window=Window(later_us, end_us + (later_us - start_us) * slides))
    return None


def cut_short(request: Request, grant: Grant, end_us: int) -> tuple[Request, Grant]:
    return (
        replace(request, window=request.window._replace(end_us=end_us)),
        replace(grant, window=grant.window._replace(end_us=end_us)),
    )


class _Search:
    def __init__(self, fabric: Fabric, planner: Planner, request: Request, now_us: int) -> None:
        self._planner = planner
        self._request = request
        self._now_us = now_us
        self._start_us = max(request.window.start_us, now_us)
        self._fabric = fabric
        self._outcomes: dict[frozenset[int], Grant | Refusal] = {}
        # Those that are cut short in the planner just now. Each trial changes only what it must.
        self._cut: dict[int, Holder] = {}

    def margin_us(self, holder: Holder) -> int:
        """Its circuits must be gone, and the request's be up, by the start."""
        return max((turnaround_us(self._fabric, each.fibre_a) for each in holder.grant.circuits), default=0)

    def earliest_start_us(self, holder: Holder) -> int:
        """The first start of the request that is fair to this holder."""
        window = holder.request.window
        if not holder.notice_us or (self._cut_us(holder) is None and window.start_us > self._now_us):
            return self._start_us
        return min(self._now_us + holder.notice_us, window.end_us) + self.margin_us(holder)

    def choose(self, candidates: list[Holder]) -> list[Holder] | Refusal:
        everyone = self._decide_without(candidates)
        if isinstance(everyone, Refusal):
            return self._refusal_without(candidates)
        if self._fits([]):
            return []
        pool = self._lowest_that_suffice(candidates)
        grant = self._decide_without(pool)
        assert isinstance(grant, Grant)
        shared = {each.request.number: _shared_bps(grant, each.grant) for each in pool}
        pool.sort(key=lambda each: (-shared[each.request.number], _cost([each])))
        best = self._needed(pool, grant)
        near = {each.request.number for each in best} | {number for number, bps in shared.items() if bps}
        return self._fewer([each for each in pool if each.request.number in near], best)

    def carry_out(self, chosen: list[Holder], own: Holder | None) -> Preemption:
        grant = self._decide_without(chosen)
        assert isinstance(grant, Grant)
        victims = []
        self.cut_only(chosen)
        with self._booked(grant, own):
            for holder in sorted(chosen, key=lambda each: _cost([each]), reverse=True):
                regrant = self._planner.decide(holder.request, self._now_us, offers=False)
                # Setting up circuits is no quiet move.
                if isinstance(regrant, Grant) and set(regrant.circuits) <= set(holder.grant.circuits):
                    self._planner.book(holder.request, regrant)
                    victims.append(Displacement(holder.request.number, holder.request.window.end_us, regrant))
                else:
                    victims.append(Displacement(holder.request.number, self._cut_us(holder)))
        return Preemption(grant, victims)

    def _lowest_that_suffice(self, candidates: list[Holder]) -> list[Holder]:
        levels = sorted({each.request.intent.priority for each in candidates})

        def up_to(level: int) -> list[Holder]:
            return [each for each in candidates if each.request.intent.priority <= level]

        return up_to(levels[bisect_left(levels, True, key=lambda level: self._fits(up_to(level)))])

    def _needed(self, pool: list[Holder], grant: Grant) -> list[Holder]:
        """With `grant`, it fits without them all. They are spared from the last, in runs that adapt."""
        self.cut_only(pool)
        needed, left, length = [], len(pool), max(len(pool) // 2, 1)
        while left:
            run = pool[max(left - length, 0) : left]
            self._spare(run)
            outcome = self._planner.decide(self._request, self._now_us, offers=False)
            if isinstance(outcome, Grant):
                grant, left, length = outcome, left - len(run), 2 * len(run)
                continue
            self._cut_short(run)
            if len(run) == 1:
                needed += run
                left -= 1
            length = max(len(run) // 2, 1)
        self._outcomes[frozenset(self._cut)] = grant
        return needed[::-1]

    def _fewer(self, pool: list[Holder], best: list[Holder]) -> list[Holder]:
        budget = _MOST_SETS_TRIED
        for size in range(1, len(best) + 1):
            if (budget := budget - math.comb(len(pool), size)) < 0:
                break
            for subset in sorted(combinations(pool, size), key=_cost):
                if self._fits(subset):
                    return list(subset)
        return best

    def _fits(self, victims: Sequence[Holder]) -> bool:
        return isinstance(self._decide_without(victims), Grant)

    def _decide_without(self, victims: Sequence[Holder]) -> Grant | Refusal:
        key = frozenset(each.request.number for each in victims)
        if key not in self._outcomes:
            self.cut_only(victims)
            self._outcomes[key] = self._planner.decide(self._request, self._now_us, offers=False)
        return self._outcomes[key]

    def _refusal_without(self, victims: Sequence[Holder]) -> Refusal:
        self.cut_only(victims)
        refusal = self._planner.decide(self._request, self._now_us)
        assert isinstance(refusal, Refusal)
        return refusal

    def _cut_us(self, holder: Holder) -> int | None:
        end_us = min(self._start_us - self.margin_us(holder), holder.request.window.end_us)
        return end_us if end_us > max(holder.request.window.start_us, self._now_us) else None

    @contextmanager
    def _booked(self, grant: Grant, own: Holder | None) -> Iterator[None]:
        self._planner.book(self._request, grant)
        try:
            yield
        finally:
            if own:
                self._planner.book(own.request, own.grant)
            else:
                self._planner.release(grant.number)

    def cut_only(self, victims: Sequence[Holder]) -> None:
        numbers = {each.request.number for each in victims}
        self._spare([each for number, each in self._cut.items() if number not in numbers])
        self._cut_short([each for each in victims if each.request.number not in self._cut])

    def _cut_short(self, victims: Sequence[Holder]) -> None:
        for each in victims:
            self._cut[each.request.number] = each
            if (end_us := self._cut_us(each)) is None:
                self._planner.release(each.request.number)
            else:
                self._planner.book(*cut_short(each.request, each.grant, end_us))

    def _spare(self, holders: Sequence[Holder]) -> None:
        for each in holders:
            self._planner.book(each.request, each.grant)
            del self._cut[each.request.number]


def _cost(victims: Sequence[Holder]) -> tuple[list[int], int]:
    """Lower priorities go first, and then the bookings that were made last."""
    priorities = sorted((each.request.intent.priority for each in victims), reverse=True)
    return priorities, -sum(each.request.number for each in victims)


def _shared_bps(wanted: Grant, held: Grant) -> int:
    parts = [look_up(each.links, each.link_bps, wanted.links) for each in (held, held.still_owed()) if each]
    return int(np.minimum(wanted.link_bps, np.maximum.reduce(parts)).sum())
