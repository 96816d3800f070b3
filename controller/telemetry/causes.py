"""Says, for one period, what held each intent back on the paths that it booked.

A switch counts a link by class and not by intent. So a cause is proven where the counts leave no other
reading, and is only suspected where they do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from controller.model.fabric import Fabric, Kind
from controller.model.rules import TrafficClass
from controller.telemetry.delivery import ACTIVE, BPS, FILLED, Direction, is_hashed
from controller.telemetry.directions import demand_of
from controller.telemetry.figures import NOTHING, Cause, Table
from controller.telemetry.pressure import Load
from controller.telemetry.usage import Usage
from controller.telemetry.watching import Watchlist
from intents.model import ANY_ALGORITHM, Collective, Pattern

# A NIC that sends more than this part of what a link carries has the link to itself.
_ALONE = 0.8
# In these, no rank can finish until every other has sent.
_LOCK_STEP = ANY_ALGORITHM | {Pattern.RING}
_NICS_NAMED = 16


class Held(NamedTuple):
    """`direction` is NOTHING for the whole intent, and `links` may be empty."""

    number: int
    direction: int
    cause: Cause
    links: Collection[int] = ()
    proven: bool = True


class _Hop(NamedTuple):
    """A full link of one intent's."""

    link: int
    bps: float
    contended: bool
    dropped: bool
    # Whether the intent filled its floor here, or None if the switch cannot tell.
    at_floor: bool | None


class _Senders:
    """Those of one direction that could have gone faster."""

    def __init__(self, fabric: Fabric, each: Direction) -> None:
        self.losing = each.loses_packets
        nics = np.array(list(each.nic_offered))
        rates = np.array(list(each.nic_offered.values())) * BPS
        held = np.array([each.nic_held[nic] for nic in each.nic_offered]) * BPS
        slow = (rates > ACTIVE * held) & (
            (rates < FILLED * fabric.speed_bps[fabric.nic_cable[nics]]) | self.losing
        )
        self.bps = np.sort(rates[slow])
        self.at_floor = not each.at_floor.isdisjoint(nics[slow].tolist())
        self.below_share = each.has_sender_below_share
        self._running_bps = self.bps.cumsum()

    def crowd(self, hop: _Hop) -> bool:
        """Whether it took several of them to fill the link."""
        count = self.bps.searchsorted(_ALONE * hop.bps)
        return (self.losing and hop.dropped) or bool(
            count > 1 and self._running_bps[count - 1] >= FILLED * hop.bps
        )


def on_booked_paths(
    fabric: Fabric, watchlist: Watchlist, load: Load, usage: Usage, pressure: Table
) -> Iterator[Held]:
    hops = _hops(fabric, watchlist, load, usage, pressure)
    for number, own in usage.intents.items():
        watched, links = watchlist.intents[number], watchlist.links[number]
        if (unread := links[~load.tells[fabric.link_source[links]]]).size:
            yield Held(number, NOTHING, Cause.UNSEEN, unread[:1].tolist(), proven=False)
        for direction, each in own.directions.items():
            if each.at_limit:
                yield Held(number, direction, Cause.LIMIT)
            # By cause: whether it is proven, and the hop that shows it best.
            found: dict[Cause, tuple[bool, bool, int]] = {}
            if watched.colliding and each.active:
                found[Cause.COLLISION] = True, False, NOTHING
            if number in hops and (senders := _Senders(fabric, each)).bps.size:
                for hop in hops[number]:
                    if verdict := _cause_at(fabric, hop, senders, is_hashed(watched.grant)):
                        shown = verdict[1], hop.dropped, hop.link
                        found[verdict[0]] = max(shown, found.get(verdict[0], shown))
            for cause, (proven, _, link) in found.items():
                yield Held(number, direction, cause, [link] * (link != NOTHING), proven)
            demand = watched.intent.demands[demand_of(direction)]
            in_lock_step = isinstance(demand, Collective) and demand.pattern in _LOCK_STEP
            if in_lock_step and (silent := _silent_links(fabric, each)):
                yield Held(number, direction, Cause.SILENT_RANK, silent)


def cut_off(fabric: Fabric, watchlist: Watchlist, cables_down: Collection[int]) -> Iterator[Held]:
    """A NIC is cut off if its cable is down, or every cable from its leaf to the rest of the fabric."""
    if not cables_down:
        return
    down = np.zeros(len(fabric.end_a), np.bool_)
    down[list(cables_down)] = True
    stranded = []
    for leaf in fabric.leaf_prefix.keys() & {*fabric.end_a[down].tolist(), *fabric.end_b[down].tolist()}:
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
            yield Held(number, NOTHING, Cause.CUT_OFF, (2 * cables[lost][:_NICS_NAMED]).tolist())


def _cause_at(fabric: Fabric, hop: _Hop, senders: _Senders, hashed: bool) -> tuple[Cause, bool] | None:
    """The cause, and whether it is proven."""
    to_host = fabric.kind[fabric.link_target[hop.link]] == Kind.HOST
    if not hop.contended:
        if senders.crowd(hop):
            return Cause.INCAST if to_host else Cause.COLLISION, True
        # One sender fills a link that is slower than its NIC.
        narrow = senders.bps[-1] >= FILLED * hop.bps >= FILLED**2 * fabric.speed_bps[hop.link >> 1]
        return (Cause.FLOOR, True) if narrow and not to_host else None
    collides = hashed and not to_host and (senders.below_share or senders.losing)
    if senders.at_floor and not (collides and hop.at_floor and senders.below_share):
        return Cause.FLOOR, True
    if hop.at_floor is False:
        return None
    return Cause.COLLISION if collides else Cause.FLOOR, bool(hop.at_floor)


def _hops(
    fabric: Fabric, watchlist: Watchlist, load: Load, usage: Usage, pressure: Table
) -> dict[int, list[_Hop]]:
    """By intent: its full links, less those that carried nothing booked."""
    pressure = pressure.where(load.full[pressure["link"]])
    if not pressure:
        return {}
    booked_bps = load.class_bps(TrafficClass.BOOKED)
    rows = pressure.where(booked_bps[pressure["link"]] > 0).rows()
    # By link: the most that its intents can have put in the booked class.
    most_bps: defaultdict[int, float] = defaultdict(float)
    for row in rows:
        number, link = row["number"], row["link"]
        own = usage.intents[number]
        row["floor"] = watchlist.floors[number].item(watchlist.links[number].searchsorted(link))
        row["most"] = min(own.booked * BPS, row["floor"])
        most_bps[link] += row["most"]

    hops = defaultdict(list)
    for row in rows:
        link, filled_bps = row["link"], FILLED * row["floor"]
        at_floor: bool | None = None
        if booked_bps[link] - most_bps[link] + row["most"] >= filled_bps:
            at_floor = True
        elif min(booked_bps[link], row["most"]) < filled_bps:
            at_floor = False
        bps = load.utilisation.item(link) * fabric.speed_bps.item(link >> 1)
        hops[row["number"]].append(_Hop(link, bps, row["contended_us"] > 0, row["dropped"] > 0, at_floor))
    return dict(hops)


def _silent_links(fabric: Fabric, each: Direction) -> list[int]:
    """From the NICs that sent nothing at all while most of their rail was busy."""
    if all(each.nic_offered.values()):
        return []
    nics, rates = np.array(list(each.nic_offered)), np.array(list(each.nic_offered.values()))
    busy = rates > ACTIVE * np.array([each.nic_held[nic] for nic in each.nic_offered])
    rail = fabric.port_a[fabric.nic_cable[nics]]
    silent = (rates == 0) & (2 * np.bincount(rail, busy) > np.bincount(rail))[rail]
    links: list[int] = (2 * fabric.nic_cable[nics[silent]][:_NICS_NAMED]).tolist()
    return links
