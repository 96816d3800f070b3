"""Finds a few wide grants that make room for another by booking less of the links that they already have.

Their rules stay as they are, so this is arithmetic on the short links. No calendar changes meanwhile.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant, Lane, Request
from controller.model.parts import share_room
from controller.model.time import Window
from controller.planning.admission.reservations import Reservation, Reservations
from controller.planning.arrays import look_up


def giving_way(
    books: Reservations, booking: Reservation, window: Window, smaller: Callable[[Reservation], Grant | None]
) -> list[Reservation] | None:
    """The neighbours' new bookings, with which its links have room. None if they cannot free enough.

    Those with the largest shares free the most, so they are asked first.
    """
    request, grant = booking
    peaks = books.peaks(request, window)
    room_bps = books.graph.capacity[grant.links] - grant.link_bps
    doubtful = peaks.at_most(grant.links) > room_bps
    links = grant.links[doubtful]
    lacking = peaks.of(links) - room_bps[doubtful]
    links, lacking = links[lacking > 0], lacking[lacking > 0]
    changed: list[Reservation] = []
    for each in _steady_neighbours(books, request, window) if len(links) else ():
        wide = each.grant
        if not share_any(wide.links, links) or not (less := smaller(each)) or not lies_within(less, wide):
            continue
        if (freed := look_up(wide.links, wide.link_bps - less.link_bps, links).astype(np.int64)).any():
            changed.append(Reservation(each.request, less))
            left = lacking > freed
            links, lacking = links[left], (lacking - freed)[left]
            if not len(links):
                break
    return None if len(links) else changed


def share_any(ordered: Ints, others: Ints) -> bool:
    return bool(
        len(ordered) and np.count_nonzero(ordered.take(ordered.searchsorted(others), mode="clip") == others)
    )


def lies_within(less: Grant, wide: Grant) -> bool:
    """Whether it has the same packets on the same routes, and no more of any link or table."""
    return (
        np.array_equal(less.links, wide.links)
        and bool((less.link_bps <= wide.link_bps).all())
        and not any(
            each.trees or each.protection or (each.pins and len(each.pins.label)) for each in (less, wide)
        )
        and np.array_equal(less.switches, wide.switches)
        and bool((less.switch_space <= wide.switch_space).all())
        and len(less.lanes) == len(wide.lanes)
        and all(map(_are_alike, less.lanes, wide.lanes))
    )


def _are_alike(one: Lane, other: Lane) -> bool:
    columns = "sender_stream", "sender_nic", "sender_label", "receiver_stream", "receiver_nic"
    return one is other or (
        one.match == other.match
        and all(np.array_equal(getattr(one, name), getattr(other, name)) for name in columns)
    )


def _steady_neighbours(books: Reservations, asking: Request, window: Window) -> Iterator[Reservation]:
    """The wide grants that hold all of their links, and for themselves alone, throughout the window."""
    stale = {each.leftover.number for each in books.outages if each.leftover}
    for each in sorted(books.wide.during(window), key=_largest_first):
        (request, grant), intent = each, each.request.intent
        if (
            grant.window.start_us <= window.start_us
            and window.end_us <= grant.window.end_us
            and not (
                intent.every_us or intent.part_of or grant.number in stale or share_room(asking, request)
            )
            and not books.link_calendar.parts_of(request.tenant, intent.name)
        ):
            yield each


def _largest_first(booking: Reservation) -> tuple[int, int]:
    lanes = booking.grant.lanes
    return -lanes[0].sender_bps.item(0) if lanes else 0, -booking.grant.number
