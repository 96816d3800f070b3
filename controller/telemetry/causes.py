"""Says, for one period, what held each intent back on the paths that it booked.

A switch counts a link by class and not by intent. So a cause is proven where the counts leave no other
reading, and is only suspected where they do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools
from controller.model.fabric import Fabric, Kind
from controller.model.rules import TrafficClass
from controller.telemetry.congestion import QueueLoad
from controller.telemetry.delivery import (
    ACTIVE,
    BPS,
    FILLED,
    KEPT,
    WHOLE,
    Amounts,
    DirectionTotals,
    is_hashed,
)
from controller.telemetry.directions import demand_of
from controller.telemetry.timeseries import NOTHING, SeriesTable, SlowdownCause
from controller.telemetry.usage import Usage
from controller.telemetry.watchlist import Watchlist
from intents.model import ANY_ALGORITHM, Collective, Pattern

# A NIC that sends more than this part of what a link carries has the link to itself.
_ALONE = 0.8
# In these, no rank can finish until every other has sent.
_LOCK_STEP = ANY_ALGORITHM | {Pattern.RING}
_NICS_NAMED = 16
_SENDERS, _RECEIVERS = 0, 1


class Held(NamedTuple):
    """`direction` is NOTHING for the whole intent, and `links` may be empty."""

    number: int
    direction: int
    cause: SlowdownCause
    links: Collection[int] = ()
    proven: bool = True


class _Hop(NamedTuple):
    """A full link of one intent's."""

    link: int
    bps: float
    floor_bps: int
    contended: bool
    dropped: bool
    # Whether the intent filled its floor here, or None if the switch cannot tell.
    at_floor: bool | None


class _Ends:
    """The busy senders, or receivers, of one direction that can have used some link."""

    def __init__(self, fabric: Fabric, nics: list[int], rates: Amounts, held: Amounts, losing: bool) -> None:
        nics = [nic for nic in nics if rates[nic] > ACTIVE * held[nic]]
        speeds_bps = fabric.speed_bps[fabric.nic_cable[nics]].tolist()
        # Those that could have gone faster.
        self.slow = [
            nic
            for nic, bps in zip(nics, speeds_bps, strict=True)
            if losing or rates[nic] * BPS < FILLED * bps
        ]
        self.count, self.held_bps = len(nics), sum(held[nic] for nic in nics) * BPS
        self.below_share = losing or any(rates[nic] < KEPT * held[nic] for nic in self.slow)
        self.bps = np.sort([rates[nic] * BPS for nic in self.slow])
        self._running_bps = self.bps.cumsum()
        self._all_bps = np.sort([rates[nic] * BPS for nic in nics])

    def as_fast_as(self, hop: _Hop) -> int:
        return self.count - int(self._all_bps.searchsorted(_ALONE * hop.bps))

    def crowd(self, hop: _Hop) -> bool:
        """Whether it took several of them to fill the link."""
        count = self.bps.searchsorted(_ALONE * hop.bps)
        return bool(count > 1 and self._running_bps[count - 1] >= FILLED * hop.bps)


class _Examiner:
    """Reads one direction's full links."""

    def __init__(self, fabric: Fabric, each: DirectionTotals, hashed: bool) -> None:
        self._fabric, self._each, self._hashed, self._losing = fabric, each, hashed, each.loses_packets
        self._sides = (each.nic_offered, each.nic_held), (each.nic_delivered, each.nic_receivable)
        # By (side, leaf), with NOTHING for all leaves.
        self._nics: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for side, (rates, _) in enumerate(self._sides):
            for nic in rates:
                self._nics[side, fabric.nic_leaf.item(nic)].append(nic)
            self._nics[side, NOTHING] = list(rates)
        self._known: dict[tuple[int, int], _Ends] = {}
        self._at_floor = not each.at_floor.isdisjoint(self._ends(_SENDERS, NOTHING).slow)

    def cause_at(self, hop: _Hop) -> tuple[SlowdownCause, bool] | None:
        """The cause, and whether it is proven."""
        fabric, senders = self._fabric, self._ends(_SENDERS, NOTHING)
        source, target = fabric.link_source.item(hop.link), fabric.link_target.item(hop.link)
        to_host, overflows = fabric.kind[target] == Kind.HOST, self._losing and hop.dropped
        ends, at_floor = senders, self._at_floor
        if to_host and not hop.contended:
            # One sender at the NIC's speed fills the link too.
            converge = self._ends(_RECEIVERS, NOTHING).as_fast_as(hop) > senders.as_fast_as(hop)
            return (SlowdownCause.INCAST, True) if overflows or (converge and senders.crowd(hop)) else None
        if not to_host and not fabric.direct:
            if source in fabric.leaf_prefix:
                ends = self._ends(_SENDERS, source)
                at_floor = not self._each.at_floor.isdisjoint(ends.slow)
            elif target in fabric.leaf_prefix:
                ends = self._ends(_RECEIVERS, target)
        if not (ends.slow and senders.slow):
            return None
        if not hop.contended:
            if ends.crowd(hop) or (overflows and ends.count > 1):
                return SlowdownCause.COLLISION, True
            # One NIC fills a link that is slower than it is.
            narrow = ends.bps[-1] >= FILLED * hop.bps >= FILLED**2 * fabric.speed_bps[hop.link >> 1]
            narrow &= fabric.speed_bps[fabric.nic_cable[ends.slow]].max() > fabric.speed_bps[hop.link >> 1]
            return (SlowdownCause.FLOOR, True) if narrow else None
        collides = self._hashed and not to_host and ends.below_share and hop.floor_bps < KEPT * ends.held_bps
        if at_floor and not (collides and hop.at_floor):
            return SlowdownCause.FLOOR, True
        if hop.at_floor is False:
            return None
        return SlowdownCause.COLLISION if collides else SlowdownCause.FLOOR, bool(hop.at_floor)

    def _ends(self, side: int, leaf: int) -> _Ends:
        if (side, leaf) not in self._known:
            nics = self._nics[side, leaf]
            self._known[side, leaf] = _Ends(self._fabric, nics, *self._sides[side], self._losing)
        return self._known[side, leaf]


def on_booked_paths(
    fabric: Fabric, watchlist: Watchlist, load: QueueLoad, usage: Usage, pressure: SeriesTable, seen: Bools
) -> Iterator[Held]:
    """`seen` says, by node, whether its queues were counted."""
    hops = _hops(fabric, watchlist, load, usage, pressure)
    for number, own in usage.intents.items():
        watched, links = watchlist.intents[number], watchlist.links[number]
        if (unread := links[~seen[fabric.link_source[links]]]).size:
            yield Held(number, NOTHING, SlowdownCause.UNSEEN, unread[:1].tolist(), proven=False)
        for direction, each in own.directions.items():
            if each.at_limit:
                yield Held(number, direction, SlowdownCause.LIMIT)
            # By cause: whether it is proven, and the hop that shows it best.
            found: dict[SlowdownCause, tuple[bool, bool, int]] = {}
            if watched.colliding and each.active:
                found[SlowdownCause.COLLISION] = True, False, NOTHING
            if number in hops:
                examiner = _Examiner(fabric, each, is_hashed(watched.grant))
                for hop in hops[number]:
                    if verdict := examiner.cause_at(hop):
                        shown = verdict[1], hop.dropped, hop.link
                        found[verdict[0]] = max(shown, found.get(verdict[0], shown))
            for cause, (proven, _, link) in found.items():
                yield Held(number, direction, cause, [link] * (link != NOTHING), proven)
            demand = watched.intent.demands[demand_of(direction)]
            in_lock_step = isinstance(demand, Collective) and demand.pattern in _LOCK_STEP
            if in_lock_step and (silent := _silent_links(fabric, each)):
                yield Held(number, direction, SlowdownCause.SILENT_RANK, silent)


def cut_off(fabric: Fabric, watchlist: Watchlist, cables_down: Collection[int]) -> Iterator[Held]:
    """A NIC is cut off if its cable is down, or every cable from its leaf to the rest of the fabric."""
    if not (cables_down and watchlist.nics):
        return
    down, lost_cables = np.zeros(len(fabric.end_a), np.bool_), np.array(list(cables_down))
    down[lost_cables] = True
    stranded = []
    ends = np.concatenate((fabric.end_a[lost_cables], fabric.end_b[lost_cables]))
    for leaf in np.intersect1d(ends, fabric.nic_leaf[np.concatenate([*watchlist.nics.values()])]).tolist():
        links = fabric.links_from(leaf)
        onward = links[fabric.kind[fabric.link_target[links]] != Kind.HOST]
        if onward.size and down[onward >> 1].all():
            stranded.append(leaf)
    for number, nics in watchlist.nics.items():
        cables, leaves = fabric.nic_cable[nics], fabric.nic_leaf[nics]
        lost = down[cables]
        if stranded and (leaves != leaves[:1]).any():
            lost |= np.isin(leaves, stranded)
        if lost.any():
            yield Held(number, NOTHING, SlowdownCause.CUT_OFF, (2 * cables[lost][:_NICS_NAMED]).tolist())


def _hops(
    fabric: Fabric, watchlist: Watchlist, load: QueueLoad, usage: Usage, pressure: SeriesTable
) -> dict[int, list[_Hop]]:
    """By intent: its full links, less those that carried nothing booked."""
    pressure = pressure.where(load.full[pressure["link"]])
    if not pressure:
        return {}
    booked_bps = load.class_bps(TrafficClass.BOOKED)
    rows = pressure.where(booked_bps[pressure["link"]] > 0).rows()
    # By link: the most that its intents can have put in the booked class.
    most_bps: defaultdict[int, float] = defaultdict(float)
    most_bps.update((link, sum(floors.values())) for link, floors in usage.unread_floors.items())
    for row in rows:
        number, link = row["number"], row["link"]
        own = usage.intents[number]
        row["floor"] = watchlist.floors[number].item(watchlist.links[number].searchsorted(link))
        row["most"] = min(own.booked * BPS, row["floor"])
        most_bps[link] += row["most"]

    hops = defaultdict(list)
    for row in rows:
        link, filled_bps = row["link"], WHOLE * row["floor"]
        at_floor: bool | None = None
        if booked_bps.item(link) - most_bps[link] + row["most"] >= filled_bps:
            at_floor = True
        elif min(booked_bps.item(link), row["most"]) < filled_bps:
            at_floor = False
        bps = load.utilisation.item(link) * fabric.speed_bps.item(link >> 1)
        states = row["contended_us"] > 0, row["dropped"] > 0
        hops[row["number"]].append(_Hop(link, bps, row["floor"], *states, at_floor))
    return dict(hops)


def _silent_links(fabric: Fabric, each: DirectionTotals) -> list[int]:
    """From the NICs that sent nothing at all while most of their rail was busy."""
    if all(each.nic_offered.values()):
        return []
    nics, rates = np.array(list(each.nic_offered)), np.array(list(each.nic_offered.values()))
    busy = rates > ACTIVE * np.array([each.nic_held[nic] for nic in each.nic_offered])
    rail = fabric.port_a[fabric.nic_cable[nics]]
    silent = (rates == 0) & (2 * np.bincount(rail, busy) > np.bincount(rail))[rail]
    links: list[int] = (2 * fabric.nic_cable[nics[silent]][:_NICS_NAMED]).tolist()
    return links
