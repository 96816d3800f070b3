"""Keeps what an outage took from a booking, so that it can have it back.

When a repair leaves somebody short, every booking that it changed is *owed* its former reserve. Admission
counts the more of what a booking has and is owed. A booking that the repair put on another's owed room is a
*guest* there. The owed grants fit together, so once the outage is over everybody can go back.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cached_property

import numpy as np

from controller.model.grant import Grant, Request
from controller.model.time import Window
from controller.planning.admission.reservations import Reservation, Reservations
from controller.planning.calendar.links import beyond
from controller.planning.calendar.windows import WindowIndex
from intents.validation import groups_of


def standing(grant: Grant) -> tuple[int, bool]:
    """Orders the grants of one intent. Rate counts for more than protection."""
    return grant.held_bps[0], grant.protection is not None


def asks_no_more(request: Request, booked: Reservation) -> bool:
    """Than it holds now, for the same hosts."""
    new, (old, grant) = request.intent, booked
    return (
        grant.window.start_us <= request.window.start_us
        and request.window.end_us <= grant.window.end_us
        and new.groups == old.intent.groups
        and len(new.demands) == len(grant.held_bps)
        and all(
            now.bandwidth_bps <= held_bps and list(groups_of(now)) == list(groups_of(then))
            for now, then, held_bps in zip(new.demands, old.intent.demands, grant.held_bps, strict=True)
        )
    )


def is_clear(reservations: Reservations, owed: Grant, now_us: int) -> bool:
    """Whether no outage touches what is left of it."""
    return not np.isin(owed.links >> 1, reservations.cables_out(_rest_of(owed, now_us))).any()


def needless(reservations: Reservations, short: Collection[int], now_us: int) -> set[int]:
    """The bookings whose owed room need not be kept: it is gone, or nobody short depends on it."""
    capacity = reservations.graph.capacity
    owed = {n: each for n, each in reservations.owed.items() if (each.link_bps <= capacity[each.links]).all()}
    guests = Guests(reservations, owed, now_us)
    for number in owed.keys() & short:
        guests.around(number)
    return reservations.owed.keys() - guests.seen


class Guests:
    """Finds who would have to leave if a booking went back to what it is owed."""

    def __init__(self, reservations: Reservations, owed: Mapping[int, Grant], now_us: int) -> None:
        self.seen: set[int] = set()
        self._reservations, self._owed, self._now_us = reservations, owed, now_us

    def around(self, number: int) -> list[int]:
        """It, its guests, their guests and so on, bar those that were found before."""
        found = [] if number in self.seen else [number]
        self.seen.add(number)
        for host in found:
            owed = self._owed[host]
            window = _rest_of(owed, self._now_us)
            for link in (link for link in owed.links.tolist() if link in self._by_link):
                for guest in list(self._by_link[link].during(window)):
                    self._by_link[link].remove(guest.window, guest.number)
                    if guest.number not in self.seen:
                        self.seen.add(guest.number)
                        found.append(guest.number)
        return found

    @cached_property
    def _by_link(self) -> dict[int, WindowIndex[Grant]]:
        index: defaultdict[int, WindowIndex[Grant]] = defaultdict(WindowIndex)
        for number, owed in self._owed.items():
            grant = self._reservations.bookings[number].grant
            for link in beyond(grant.links, grant.link_bps, owed)[0].tolist():
                index[link].add(grant.window, number, grant)
        return index


def _rest_of(grant: Grant, now_us: int) -> Window:
    start_us, end_us = grant.window
    return Window(min(max(start_us, now_us), end_us - 1), end_us)
