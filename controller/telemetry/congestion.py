"""Works out, while a period is fresh, where each intent met congestion and who else was there."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric
from controller.model.rules import TrafficClass
from controller.model.time import SECOND_US
from controller.telemetry import timeseries
from controller.telemetry.timeseries import NOTHING, UNBOOKED, Period, SeriesTable
from controller.telemetry.usage import Usage
from controller.telemetry.watchlist import Watchlist

# Below the depth of the shortest queue that any driver sets up, and above what a paced flow builds.
STANDING_PACKETS = 6
# On BMv2 a shorter frame takes as much of a queue as one of this size.
_LEAST_SLOT_BYTES = 1024
# A floor's burst waits in the queue for a moment. That is congestion only if the port is also this busy.
_SATURATED = 0.9
# A link this busy has nothing to lend, even if no queue was seen.
_FULL = 0.97
# Others contend for a link when they send this part of what it carries.
_CONTENDING = 0.1
_RIVALS_PER_LINK = 8


class ByLink:
    """A figure for each of some sorted links. It is zero for all others."""

    def __init__(self, links: Ints, figures: NDArray[Any]) -> None:
        self._links, self._figures = np.append(links, NOTHING), np.append(figures, np.zeros(1, figures.dtype))

    def __getitem__(self, links: Ints | int) -> NDArray[Any]:
        rows = self._links[:-1].searchsorted(links)
        return self._figures[np.where(self._links[rows] == links, rows, -1)]

    def item(self, link: int) -> float:
        row = self._links[:-1].searchsorted(link)
        return float(self._figures[row]) if self._links[row] == link else 0.0


class QueueLoad:
    """One period's queues. It costs as much as the queues that counted anything."""

    def __init__(self, fabric: Fabric, period: Period) -> None:
        self.queues = queues = period[timeseries.QUEUES]
        switches, link, queue = period[timeseries.SWITCHES], queues["link"], queues["queue"]
        self.observed_us = np.zeros(len(fabric.names))
        self.observed_us[switches["switch"]] = switches["observed_us"]
        # By node: whether it would have shown congestion.
        self.tells = np.zeros(len(fabric.names), np.bool_)
        self.tells[switches["switch"]] = ~np.isnan(switches["dropped"] + switches["depth"])
        # By row of `queues`.
        seconds = self.observed_us[fabric.link_source[link]] / SECOND_US
        self.effort_bps = (
            np.maximum(queues["bytes"], queues["packets"] * _LEAST_SLOT_BYTES * fabric.scale) * 8 / seconds
        )
        self.standing = (queues["depth"] >= STANDING_PACKETS) & (queue != TrafficClass.CONTROL)
        self._row_bps = queues["bytes"] * 8 / seconds

        self._links, self._places = links, places = np.unique(link, return_inverse=True)
        speed_bps = fabric.speed_bps[links >> 1]
        utilisation = self._summed(self._row_bps) / speed_bps
        busy = (self._summed(self.effort_bps) >= _SATURATED * speed_bps)[places]
        waits = self.standing & (busy | (queue == TrafficClass.BEST_EFFORT))
        dropping = queues["dropped"] > 0
        # Full at least for a moment, which is all that a burst needs.
        full = (self._summed(dropping | self.standing) > 0) | (utilisation >= _FULL)
        self.utilisation, self.full = ByLink(links, utilisation), ByLink(links, full)
        self.full_links: Ints = links[full]
        self.congested = ByLink(links, self._summed(dropping | waits) > 0)
        self.floor_failed = ByLink(links, self._summed(dropping & (queue == TrafficClass.BOOKED)) > 0)

    def class_bps(self, traffic_class: TrafficClass) -> ByLink:
        return ByLink(self._links, self._summed(self._row_bps * (self.queues["queue"] == traffic_class)))

    def depths(self) -> ByLink:
        return ByLink(self._links, self._summed(self.queues["depth"]))

    def _summed(self, by_row: NDArray[Any]) -> Floats:
        return np.bincount(self._places, by_row, len(self._links)).astype(float)


def attribute(
    fabric: Fabric,
    watchlist: Watchlist,
    load: QueueLoad,
    usage: Usage,
    talkers: SeriesTable,
    sample_every: Mapping[int, int],
    bad_links: Collection[int],
) -> tuple[SeriesTable, SeriesTable]:
    """The PRESSURE and RIVALS of the intents that sent anything.

    An intent gets a row for each of its links that is full or bad, or for the busiest if none is.
    """
    bad = np.array(list(bad_links), np.int64)
    chosen: dict[int, list[int]] = {}
    for number in usage.intents:
        links = watchlist.links[number]
        if (utilisation := load.utilisation[links]).any():
            troubled = load.full[links] | np.isin(links, bad) if bad.size else load.full[links]
            chosen[number] = links[troubled].tolist() or [links.item(utilisation.argmax())]
    shared = {link: _Link(load, talkers, link) for link in set().union(*chosen.values())}
    unsampled = defaultdict(list, {link: list(floors) for link, floors in usage.unread_floors.items()})
    for number in chosen:
        if not sample_every[number]:
            for link in shared.keys() & watchlist.links[number].tolist():
                unsampled[link].append(number)

    pressure, rivals = [], []
    for number, its_links in chosen.items():
        own = usage.intents[number]
        for link in its_links:
            here, span_us = shared[link], load.observed_us[fabric.link_source[link]]
            others = [(*who, octets, octets) for who, octets in here.talkers if who[0] != number]
            others = others[:_RIVALS_PER_LINK]
            if not sample_every[UNBOOKED]:
                # The counter cannot tell this intent's excess from other best effort.
                excess = own.excess * min(span_us, here.booked / (own.booked or 1))
                octets = min(here.best_effort - excess, usage.of_others(number, link) * span_us)
                if octets > 1e-6 * here.totals[0]:
                    others.append((UNBOOKED, NOTHING, NOTHING, octets, octets if excess else 0))
            nameless = [rival for rival in unsampled[link][: _RIVALS_PER_LINK + 1] if rival != number]
            contended = nameless or sum(row[3] for row in others) > _CONTENDING * here.totals[0]
            others += [(rival, NOTHING, NOTHING, math.nan, 0) for rival in nameless]
            rivals += [(number, link, *row) for row in others]
            states = (
                load.congested.item(link),
                load.full.item(link) and contended,
                load.floor_failed.item(link),
            )
            spans = (span_us * bool(state) for state in (True, *states, link in bad_links))
            pressure.append((number, link, *spans, *here.totals))
    return SeriesTable.from_rows(timeseries.PRESSURE, pressure), SeriesTable.from_rows(
        timeseries.RIVALS, rivals
    )


class _Link:
    def __init__(self, load: QueueLoad, talkers: SeriesTable, link: int) -> None:
        queues = load.queues.under(link)
        sums = (queues[name].sum() for name in ("bytes", "dropped", "marked"))
        self.totals = (*sums, queues["depth"].max(initial=0))
        self.best_effort = queues["bytes"][queues["queue"] == TrafficClass.BEST_EFFORT].sum()
        self.booked = queues["bytes"][queues["queue"] == TrafficClass.BOOKED].sum()
        # Hosts write the lengths in their packets, so the size of a frame is taken from the queue's counter.
        frame_bytes = {row["queue"]: row["bytes"] / max(row["packets"], 1) for row in queues.rows()}
        sent: defaultdict[tuple[int, int, int], float] = defaultdict(float)
        for row in talkers.under(link).rows():
            sent[row["number"], row["source"], row["destination"]] += row["packets"] * frame_bytes.get(
                row["queue"], 0
            )
        self.talkers = sorted(sent.items(), key=lambda item: -item[1])
