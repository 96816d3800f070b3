"""Follows the site's Prometheus, and says what it cannot see."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator

import numpy as np

from controller.devices.driver import DeviceError
from controller.devices.prometheus.matching import PortMatcher, PortReadings
from controller.devices.prometheus.options import PrometheusOptions
from controller.devices.prometheus.queries import ask_all
from controller.model.arrays import Bools, Ints
from controller.model.counters import CounterSample
from controller.model.fabric import Fabric, Kind
from controller.model.time import SECOND_US, Clock
from controller.service.signals import Signal
from controller.service.site.port_rates import PortRates
from intents.errors import shortened
from intents.syntax import hostlist

log = logging.getLogger(__name__)

UNCONFIGURED = "No Prometheus is configured, so link state, link loads and cabling are not known."
_EXAMPLES = 3
_LONGEST_LIST = 200


class SiteMonitoring:
    """Use it on the controller's event loop."""

    def __init__(self, fabric: Fabric, options: PrometheusOptions, steady_clock: Clock) -> None:
        # After each answer, with the links whose ports are fresh.
        self.heard: Signal[[PortReadings, Bools]] = Signal()
        # For every switch together, once each has been scraped anew: as `PortRates.as_scraped`.
        self.scraped: Signal[[int, int, int, CounterSample]] = Signal()
        # With a switch whose counters have stopped.
        self.lapsed: Signal[[int]] = Signal()
        self._fabric, self._options, self._steady_clock = fabric, options, steady_clock
        self._matcher, self._rates = PortMatcher(fabric, options), PortRates(fabric, options)
        source, target = fabric.kind[fabric.link_source], fabric.kind[fabric.link_target]
        self._ports = np.repeat(fabric.cable_present, 2) & (source == Kind.SWITCH)
        self._trunks = self._ports & (target == Kind.SWITCH)
        self._readings: PortReadings | None = None
        self._failure = "it has not answered yet"
        self._swept_s = np.full(len(source), np.nan)
        self._logged: list[str] = []
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        while True:
            await self.poll()
            await asyncio.sleep(self._options.interval)

    async def poll(self) -> None:
        async with self._turn:
            try:
                readings = await asyncio.to_thread(self._matcher.match, await ask_all(self._options))
            except DeviceError as error:
                self._failure, self._readings = str(error), None
                self._rates.expire()
            else:
                self._failure, self._readings = "", readings
                self._rates.add(readings, self._now_s())
                fresh = self._rates.fresh(self._now_s())
                self.heard.emit(readings, fresh)
                self._sweep(fresh)
            if (spots := self.blind_spots()) != self._logged:
                for spot in (each for each in spots if each not in self._logged):
                    log.warning("%s", spot)
                self._logged = spots

    def counters(self, switch: int, now_us: int) -> CounterSample | None:
        if (sample := self._rates.play(switch, now_us, self._now_s())) is None:
            self.lapsed.emit(switch)
        return sample

    def unmeasured(self) -> Ints:
        """The links that leave a switch, and whose load is not known now."""
        return np.flatnonzero(self._ports & ~self._rates.measured(self._now_s()))

    def stale_switches(self) -> Ints:
        """Those with a port that is not being scraped."""
        return np.unique(self._fabric.link_source[self._ports & ~self._rates.fresh(self._now_s())])

    def scrape_interval_s(self) -> float:
        """The longest, or 0 if none is known."""
        return float(np.fmax.reduce(self._rates.gap_s, initial=0))

    def blind_spots(self) -> list[str]:
        if self._readings is None:
            return [
                f"All link state and counters are stale: Prometheus at {self._options.url} cannot be read "
                f"({self._failure}). Links keep their last known state."
            ]
        fresh = self._rates.fresh(self._now_s())
        return [*self._readings.faults, *self._gaps(self._readings, fresh)]

    def _gaps(self, readings: PortReadings, fresh: Bools) -> Iterator[str]:
        queries = self._options.queries
        seen = ~np.isnan(self._rates.sampled_s) | ~np.isnan(readings.sampled_s + readings.totals[0])
        if stale := self._named(self._ports & seen & ~fresh):
            yield f"Link state and counters are stale for {stale}: Prometheus has no recent scrape."
        if unseen := self._named(self._ports & ~seen):
            examples = "; ".join(shortened(each, _LONGEST_LIST) for each in readings.unmatched[:_EXAMPLES])
            count = len(readings.unmatched)
            hint = f" {count:,} series match no port, such as {examples}." if count else ""
            yield f"Nothing is known of {unseen}: no series matches, or the target is down.{hint}"
        if "up" not in queries:
            yield "Link state is not known, as the query up is off."
        elif dark := self._named(fresh & np.isnan(readings.up)):
            yield f"Link state is not known for {dark}: the query up has no series."
        if "neighbours" in queries:
            checked = readings.has_neighbour.reshape(-1, 2).any(axis=1).repeat(2)
            if unchecked := self._named(self._trunks & fresh & ~checked & (readings.up != 0)):
                yield f"Cabling is not checked at {unchecked}: there is no LLDP neighbour."

    def _named(self, chosen: Bools) -> str:
        """A switch by itself if all its ports are chosen."""
        fabric = self._fabric
        spared = np.bincount(fabric.link_source[self._ports & ~chosen], minlength=len(fabric.names))
        links = np.flatnonzero(chosen)
        whole, ports = (
            links[spared[fabric.link_source[links]] == 0],
            links[spared[fabric.link_source[links]] > 0],
        )
        switches = hostlist.compress(fabric.names[each] for each in np.unique(fabric.link_source[whole]))
        names = [shortened(switches, _LONGEST_LIST)] * bool(switches)
        names += map(fabric.describe_port, ports[:_EXAMPLES].tolist())
        return ", ".join(names) + f" and {len(ports) - _EXAMPLES:,} more ports" * (len(ports) > _EXAMPLES)

    def _sweep(self, fresh: Bools) -> None:
        if fresh.any() and (self._rates.sampled_s != self._swept_s)[fresh].all():
            self._swept_s = self._rates.sampled_s.copy()
            for switch in self._fabric.switches.tolist():
                if scrape := self._rates.as_scraped(switch, fresh):
                    self.scraped.emit(switch, *scrape)

    def _now_s(self) -> float:
        return self._steady_clock() / SECOND_US
