"""Shifts a lost spine's share of many split grants onto their other spines, without routing any of them.

A path keeps to one *way*: a spine, or for a grant that goes higher, that spine's plane. If every sending leaf
loses the same part of its weight, every path that is left carries the same multiple of what it did. So does
each link's worst case, and all the grants can be worked out, and checked, in one pass over their arrays.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.grant import Grant, Routes
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.reservations import Reservation, Reservations
from controller.planning.arrays import kinds, look_up, scramble
from controller.planning.routing.labels import LOCAL_LABEL, label_of
from intents.model import Assurance, Steering

_SPINE = 2
# How many links are worked on at once.
_CHUNK = 1 << 15
# A load that was rounded down is seldom a multiple of this, so such a load is taken to be exact.
_ROUND_BPS = 1000


class _Rows(NamedTuple):
    """One array of each of several grants, end to end."""

    owner: Ints
    values: Ints

    @classmethod
    def of(cls, arrays: Sequence[Ints]) -> _Rows:
        return cls(np.arange(len(arrays)).repeat(list(map(len, arrays))), np.concatenate(arrays))

    def parts(self, kept: Bools, count: int, *columns: Ints) -> Iterator[list[Ints]]:
        """For each grant, its kept rows of the values and of these columns."""
        edges = self.owner[kept].searchsorted(np.arange(count + 1)).tolist()
        left = [column[kept] for column in (self.values, *columns)]
        return ([column[start:end].copy() for column in left] for start, end in pairwise(edges))


def shifted(reservations: Reservations, hit: Mapping[int, frozenset[int]], now_us: int) -> dict[int, Grant]:
    """New grants, at the whole rate, for some of the bookings that lack these cables.

    Any of them fit together in place of the old ones, beside all else that is booked.
    """
    graph, fabric = reservations.graph, reservations.graph.fabric
    if fabric.direct or fabric.steering is not Steering.LABEL:
        return {}
    stale = {outage.leftover.number for outage in reservations.outages if outage.leftover}
    bookings = (
        reservations.bookings[number] for number, cables in hit.items() if cables and number not in stale
    )
    if not (plain := [each.grant for each in bookings if _is_plain_split(reservations, each)]):
        return {}
    working = fabric.cable_present.copy()
    working[reservations.cables_out(Window(now_us, FOREVER_US))] = False
    # A spine that has a cable left is still of some use, which only the router can make of it.
    is_lost = fabric.tier == _SPINE
    is_lost[fabric.end_a[working]] = is_lost[fabric.end_b[working]] = False
    if not is_lost.any() or (fabric.tier[fabric.nic_leaf] > 1).any():
        return {}
    spine_of = np.where(
        is_lost[fabric.end_a], fabric.end_a, np.where(is_lost[fabric.end_b], fabric.end_b, -1)
    )
    uplinks = graph.tiers.uplinks
    open_uplinks = np.bincount(graph.source[uplinks[working[uplinks >> 1]]], minlength=len(fabric.names))

    batches: list[list[tuple[Grant, int]]] = []
    size = _CHUNK
    for grant in plain:
        spine, *others = set(map(spine_of.item, hit[grant.number]))
        if spine >= 0 and not others:
            if size >= _CHUNK:
                batches.append([])
                size = 0
            batches[-1].append((grant, spine))
            size += len(grant.links)

    more_bps = np.zeros(len(graph.capacity), np.int64)
    grants = [
        grant for batch in batches for grant in _without_spines(reservations, batch, open_uplinks, more_bps)
    ]
    grants = reservations.tables.room_to_relabel(grants, now_us)
    return {grant.number: grant for grant in _with_room(reservations, grants, more_bps, now_us)}


def _is_plain_split(reservations: Reservations, booking: Reservation) -> bool:
    """Whether it has all that it asks for, and its room is just what its routes put on each link."""
    request, grant = booking
    intent = request.intent
    return (
        grant.assurance in (Assurance.STATISTICAL, Assurance.SPRAYED)
        and not (grant.protection or grant.pins or grant.trees or grant.circuits or grant.owed)
        and not (intent.protect or intent.every_us or intent.part_of or intent.min_bandwidth_bps)
        and grant.held_bps == grant.requested_bps == tuple([each.bandwidth_bps for each in intent.demands])
        and not reservations.link_calendar.parts_of(request.tenant, intent.name)
    )


def _without_spines(
    reservations: Reservations, batch: Sequence[tuple[Grant, int]], open_uplinks: Ints, more_bps: Ints
) -> Iterator[Grant]:
    """Each grant without its spine, if it can be shifted. Adds to `more_bps` what that takes on each link."""
    graph, tier, count = reservations.graph, reservations.graph.fabric.tier, len(batch)
    grants, spine = [grant for grant, _ in batch], np.array([spine for _, spine in batch])
    links, hops = _Rows.of([each.links for each in grants]), _Rows.of([each.routes.link for each in grants])
    switches = _Rows.of([each.switches for each in grants])
    label, leaf, weight = (
        np.concatenate([getattr(each.routes, name) for each in grants])
        for name in ("label", "leaf", "weight")
    )
    goes_higher = np.bincount(switches.owner[tier[switches.values] > _SPINE], minlength=count) > 0

    def is_dropped(owner: Ints, node: Ints) -> Bools:
        dropped: Bools = node == spine[owner]
        if goes_higher.any():
            plane = graph.tiers.upper_part
            dropped |= (plane[node] == plane[spine][owner]) & goes_higher[owner]
        return dropped

    source, target = graph.source[hops.values], graph.target[hops.values]
    kept = ~(is_dropped(hops.owner, source) | is_dropped(hops.owner, target))
    rising = np.flatnonzero(tier[source] == 1)
    first, route = kinds(scramble(hops.owner[rising] << 32 | source[rising], leaf[rising]))
    first = rising[first]
    whole, left, ways, working = (
        np.bincount(route, each[rising]).astype(np.int64)
        for each in (weight, weight * kept, kept, target != spine[hops.owner])
    )
    owner = hops.owner[first]
    before, after, own_label = np.ones((3, count), np.int64)
    before[owner], after[owner], own_label[hops.owner] = whole, left.clip(1), label
    # One that already lacks some working uplinks is planned, or it would shrink with every outage.
    is_odd = (
        (whole * after[owner] != left * before[owner]) | (ways < 2) | (working < open_uplinks[source[first]])
    )
    can_shift = before > after
    can_shift[owner[is_odd]] = can_shift[hops.owner[label != own_label[hops.owner]]] = False

    hashes = np.zeros(count, np.int64)
    np.add.at(hashes, hops.owner[kept], scramble(leaf[kept], hops.values[kept], weight[kept]))
    labels = label_of(hashes)

    source, target = graph.source[links.values], graph.target[links.values]
    stays = ~(is_dropped(links.owner, source) | is_dropped(links.owner, target)) & can_shift[links.owner]
    old_bps = np.concatenate([each.link_bps for each in grants])
    inexact = old_bps % _ROUND_BPS > 0
    bps = ((old_bps + inexact) * before[links.owner] - inexact) // after[links.owner]
    bps = np.where((tier[source] == 0) | (tier[target] == 0), old_bps, bps)
    np.add.at(more_bps, links.values[stays], (bps - old_bps)[stays])

    space = np.concatenate([each.switch_space for each in grants])
    for old, is_shifted, name, (used, link_bps), (holders, taken), (link, toward, share, named) in zip(
        grants,
        can_shift.tolist(),
        labels.tolist(),
        links.parts(stays, count, bps),
        switches.parts(~is_dropped(*switches), count, space),
        hops.parts(kept, count, leaf, weight, labels[hops.owner]),
        strict=True,
    ):
        if is_shifted:
            lanes = [
                replace(lane, sender_label=np.where(lane.sender_label == LOCAL_LABEL, LOCAL_LABEL, name))
                for lane in old.lanes
            ]
            yield replace(
                old,
                version=old.version + 1,
                lanes=tuple(lanes),
                routes=Routes(label=named, leaf=toward, link=link, weight=share),
                links=used,
                link_bps=link_bps,
                switches=holders,
                switch_space=taken,
            )


def _with_room(reservations: Reservations, grants: list[Grant], more_bps: Ints, now_us: int) -> list[Grant]:
    """Those on no link that they would overfill together. Only where a link might be do their times count."""
    calendar, capacity = reservations.link_calendar.used, reservations.graph.capacity
    links, is_tight = np.flatnonzero(more_bps), np.zeros(len(capacity), np.bool_)
    is_tight[links] = (
        calendar.during(Window(now_us, FOREVER_US)).at_most(links) + more_bps[links] > capacity[links]
    )
    if not is_tight.any():
        return grants
    doubtful = [(grant, rows) for grant in grants if np.count_nonzero(rows := is_tight[grant.links])]
    extra = []
    for grant, rows in doubtful:
        old, links = reservations.bookings[grant.number].grant, grant.links[rows]
        extra.append((links, grant.link_bps[rows] - look_up(old.links, old.link_bps, links).astype(np.int64)))
        calendar.add(*extra[-1], grant.window)
    try:
        misfits = {
            grant.number
            for (grant, _), (links, _) in zip(doubtful, extra, strict=True)
            if (calendar.during(_rest_of(grant, now_us)).of(links) > capacity[links]).any()
        }
    finally:
        for (grant, _), (links, bps) in zip(doubtful, extra, strict=True):
            calendar.add(links, -bps, grant.window)
    return [grant for grant in grants if grant.number not in misfits]


def _rest_of(grant: Grant, now_us: int) -> Window:
    return Window(max(grant.window.start_us, now_us), grant.window.end_us)
