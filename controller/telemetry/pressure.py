"""Works out, while a period is fresh, where each intent met congestion and who else was there."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import TypeAlias

import numpy as np

from controller.model.fabric import Fabric
from controller.model.rules import QueueRule, TrafficClass
from controller.model.time import SECOND_US
from controller.telemetry import figures
from controller.telemetry.figures import NOTHING, UNBOOKED, Period, Table
from controller.telemetry.watching import Watchlist

# The queues that a link's source should have, by link.
QueueLookup: TypeAlias = Callable[[int], QueueRule | None]

# Below the depth of the shortest queue that any driver sets up, and above what a paced flow builds.
STANDING_PACKETS = 6
FRAME_BYTES = 1514
# A booked queue holds the burst that a meter allows. It is congested only if it also ran at its full rate.
_SATURATED = 0.9
# Others contend for a link when they send this part of what it carries.
_CONTENDING = 0.1
_RIVALS_PER_LINK = 8


class Load:
    """One period's queues, by link."""

    def __init__(self, fabric: Fabric, period: Period, queues_of: QueueLookup) -> None:
        self.queues = queues = period[figures.QUEUES]
        switches = period[figures.SWITCHES]
        link, queue = queues["link"], queues["queue"]
        self.observed_us = np.zeros(len(fabric.names))
        self.observed_us[switches["switch"]] = switches["observed_us"]
        # By row of `queues`. BMv2's queues count packets, so a short frame takes as much room as a full one.
        seconds = self.observed_us[fabric.link_source[link]] / SECOND_US
        self.effort_bps = (
            np.maximum(queues["bytes"], queues["packets"] * FRAME_BYTES * fabric.scale) * 8 / seconds
        )
        self.standing = (queues["depth"] >= STANDING_PACKETS) & (queue != TrafficClass.CONTROL)
        self.owed_bps = np.zeros(len(queues))
        for row in np.flatnonzero(self.standing).tolist():
            if rule := queues_of(link.item(row)):
                self.owed_bps[row] = _owed_bps(rule, queue.item(row))
        saturated = (queue == TrafficClass.BEST_EFFORT) | (self.effort_bps >= _SATURATED * self.owed_bps)
        congested = (queues["dropped"] > 0) | (self.standing & saturated)

        self.utilisation = np.bincount(link, queues["bytes"] * 8 / seconds, len(fabric.link_source)).astype(
            float
        )
        self.utilisation[link] /= fabric.speed_bps[link >> 1]
        # By queue and link.
        self.congested = np.zeros((max(TrafficClass) + 1, len(fabric.link_source)), np.bool_)
        self.congested[queue[congested], link[congested]] = True


def _owed_bps(rule: QueueRule, queue: int) -> int:
    if queue == TrafficClass.BEST_EFFORT:
        return max(rule.speed_bps - rule.booked_bps - rule.secondary_bps, 0)
    return rule.booked_bps if queue == TrafficClass.BOOKED else rule.secondary_bps


def attribute(
    fabric: Fabric,
    watchlist: Watchlist,
    load: Load,
    talkers: Table,
    sample_every: Mapping[int, int],
    excess_bytes: Mapping[int, float],
    bad_links: Collection[int],
) -> tuple[Table, Table]:
    """The PRESSURE and RIVALS of the intents that sent anything, which are the keys of `excess_bytes`.

    An intent gets a row for each of its links that is congested or bad, or for the busiest if none is.
    """
    congested = np.logical_or.reduce(load.congested)
    troubled = congested.copy()
    troubled[list(bad_links)] = True
    chosen: dict[int, list[int]] = {}
    for number in excess_bytes:
        links = watchlist.links[number]
        if links.size and load.utilisation[links].any():
            chosen[number] = links[troubled[links]].tolist() or [links.item(load.utilisation[links].argmax())]
    wanted = np.zeros(len(congested), np.bool_)
    wanted[[link for links in chosen.values() for link in links]] = True
    unsampled: defaultdict[int, list[int]] = defaultdict(list)
    for number in chosen:
        if not sample_every[number]:
            for link in watchlist.links[number][wanted[watchlist.links[number]]].tolist():
                unsampled[link].append(number)

    pressure, rivals = [], []
    shared = {link: _Link(load, talkers, link) for link in np.flatnonzero(wanted).tolist()}
    for number, its_links in chosen.items():
        for link in its_links:
            here = shared[link]
            others = [(*who, octets, octets) for who, octets in here.talkers if who[0] != number]
            others = others[:_RIVALS_PER_LINK]
            # The counter cannot tell this intent's excess from other best effort, so all of it is taken off.
            if not sample_every[UNBOOKED] and (octets := here.best_effort - excess_bytes[number]) > 0:
                others.append((UNBOOKED, NOTHING, NOTHING, octets, octets if excess_bytes[number] else 0))
            nameless = [rival for rival in unsampled[link][: _RIVALS_PER_LINK + 1] if rival != number]
            contended = nameless or sum(row[3] for row in others) > _CONTENDING * here.totals[0]
            others += [(rival, NOTHING, NOTHING, math.nan, 0) for rival in nameless]
            rivals += [(number, link, *row) for row in others]
            span_us = load.observed_us[fabric.link_source[link]]
            hindered = load.congested[TrafficClass.BOOKED, link]
            states = (True, congested[link], congested[link] and contended, hindered, link in bad_links)
            pressure.append((number, link, *(span_us * bool(state) for state in states), *here.totals))
    return Table.from_rows(figures.PRESSURE, pressure), Table.from_rows(figures.RIVALS, rivals)


class _Link:
    def __init__(self, load: Load, talkers: Table, link: int) -> None:
        queues = load.queues.under(link)
        sums = (queues[name].sum() for name in ("bytes", "dropped", "marked"))
        self.totals = (*sums, queues["depth"].max(initial=0))
        self.best_effort = queues["bytes"][queues["queue"] == TrafficClass.BEST_EFFORT].sum()
        # Hosts write the lengths in their packets, so the size of a frame is taken from the queue's counter.
        frame_bytes = {row["queue"]: row["bytes"] / max(row["packets"], 1) for row in queues.rows()}
        sent: defaultdict[tuple[int, int, int], float] = defaultdict(float)
        for row in talkers.under(link).rows():
            sent[row["number"], row["source"], row["destination"]] += row["packets"] * frame_bytes.get(
                row["queue"], 0
            )
        self.talkers = sorted(sent.items(), key=lambda item: -item[1])
