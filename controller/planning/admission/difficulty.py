"""Tells from a booking's size alone whether planning it again will take long."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from controller.planning.admission.gainers import reach
from controller.planning.admission.repair import rank
from controller.planning.admission.reservations import Reservations
from controller.planning.arrays import distinct

# Sizes are in routing variables: one for each further leaf and each link that the booking could use.
HARD = 6_000
# What one tenant may have planned at once while others wait, and in one plan while they do not.
QUICK_SHARE = 12_000
_BATCH = 10 * QUICK_SHARE
_ANY_BOOKING = 400
_EACH_SENDER = 10
_PROTECTION_FACTOR = 4


def size_of(reservations: Reservations, number: int) -> int:
    request, grant = reservations.bookings[number]
    fabric = reservations.graph.fabric
    own, trunks, _ = reach(reservations.graph, request)
    ends = reservations.graph.target[own]
    leaves = len(distinct(ends[fabric.tier[ends] != 0]))
    senders = max(sum(len(lane.sender_nic) for lane in each.lanes) for each in (grant, grant.owed) if each)
    size = max(leaves - 1, 0) * len(trunks) + _EACH_SENDER * senders
    return _ANY_BOOKING + size * (_PROTECTION_FACTOR if request.intent.protect else 1)


def is_hard(reservations: Reservations, number: int) -> bool:
    return size_of(reservations, number) > HARD


def quick_ones(reservations: Reservations, *groups: Iterable[int]) -> set[int]:
    """Those that are not hard, up to a share for each tenant. Earlier groups come first."""
    quick: set[int] = set()
    spent: Counter[str] = Counter()
    for number in dict.fromkeys(number for group in groups for number in _ranked(reservations, group)):
        tenant = reservations.bookings[number].request.tenant
        if spent[tenant] < QUICK_SHARE and (size := size_of(reservations, number)) <= HARD:
            spent[tenant] += size
            quick.add(number)
    return quick


def batches(reservations: Reservations, numbers: Iterable[int]) -> list[set[int]]:
    """By priority and then age. A hard booking is alone, so that it spends no other's budget."""
    found: list[set[int]] = []
    room = 0
    for number in _ranked(reservations, numbers):
        size = size_of(reservations, number)
        size = _BATCH if size > HARD else size
        if size > room:
            found.append(set())
            room = _BATCH
        found[-1].add(number)
        room -= size
    return found


def _ranked(reservations: Reservations, numbers: Iterable[int]) -> list[int]:
    bookings = reservations.bookings
    return sorted((number for number in numbers if number in bookings), key=lambda n: rank(bookings[n]))
