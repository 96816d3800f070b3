"""Polls the switches' counters once for all who want them. A slow switch delays only its own samples."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import TypeAlias, cast

from controller.devices.driver import DeviceError, PartialReader
from controller.model.counters import NOTHING_COUNTED, CounterSample
from controller.model.time import SECOND_US
from controller.service.enforcement.switches import Switches
from controller.service.settings import Settings
from controller.service.signals import Signal
from controller.service.telemetry.host_counters import HostCounters
from controller.telemetry.monitor import Reading

log = logging.getLogger(__name__)

# A round that takes more processor time than this is followed by a longer pause, in proportion.
_USUAL_ROUND_S = 0.1
# That time includes whatever else ran meanwhile, and one long task must not stop the readings for minutes.
_MOST_STRETCH = 4
_SLEW_US = 1000
_PATIENCE_S = 2

# The switch, the time of the sample, and the sample.
SampleListener: TypeAlias = Callable[[int, int, CounterSample], object]


class CounterPoller:
    def __init__(self, switches: Switches, hosts: HostCounters, settings: Settings) -> None:
        self._switches = switches
        self.hosts = hosts
        self._settings = settings
        self._sampled: Signal[[int, int, CounterSample]] = Signal()
        self._wanted: list[Callable[[], Iterable[int]]] = []
        self._polling: set[int] = set()
        # By switch, how long its last sample took. Each count in it is from some instant in that time.
        self.read_us: dict[int, int] = {}
        # Whether a sweep takes so many rounds that running jobs must be read apart from it.
        self.sweeps_slowly = False
        self._partial_reader = cache(self._find_partial_reader)

    def listen(self, listener: SampleListener, wanted: Callable[[], Iterable[int]]) -> None:
        """`wanted` says each round which switches to poll. A listener hears every sample, whoever asked."""
        self._sampled.listen(listener)
        self._wanted.append(wanted)

    async def read(self, switch: int) -> CounterSample:
        """Raises DeviceError. No listener hears this sample."""
        sample = await self.hosts.add_to(switch, await self._switches.counters(switch))
        if sample is NOTHING_COUNTED:
            # It would read as an idle job.
            raise DeviceError("nothing counts its traffic")
        return sample

    async def reading(self, switch: int, ports: Collection[int] | None = None) -> Reading | None:
        """As `read`, with its time, or None if there is none. With `ports`, only their queues are needed."""
        if not self._switches.reconciler.status(switch).synced:
            return None
        with suppress(DeviceError, TimeoutError):
            async with asyncio.timeout(_PATIENCE_S):
                return await self._timed(switch, ports)
        return None

    async def arrived(self, leaf: int, tag: int, port: int) -> tuple[int, int] | None:
        """The time, and the bytes that have reached one receiver rule."""
        if not self._switches.reconciler.status(leaf).synced:
            return None
        if driver := self._partial_reader(leaf):
            before_us = self._settings.clock()
            try:
                octets = await driver.arrived_bytes(tag, port)
            except DeviceError:
                return None
            return (before_us + self._settings.clock()) // 2, octets
        reading = await self.reading(leaf)
        count = reading.sample.receivers.get((tag, port)) if reading else None
        return (reading.now_us, count.offered_bytes) if reading and count else None

    def reads_in_part(self, switch: int) -> bool:
        return self._partial_reader(switch) is not None

    def _find_partial_reader(self, switch: int) -> PartialReader | None:
        """None where agents or the site's monitoring count in the switch's place."""
        driver = self._switches.drivers[switch]
        is_own = not (self._switches.site or self.hosts.counts_for(switch))
        return cast(PartialReader, driver) if is_own and issubclass(type(driver), PartialReader) else None

    async def _timed(self, switch: int, ports: Collection[int] | None = None) -> Reading | None:
        started_s, before_us = time.monotonic(), self._settings.clock()
        if ports is not None and (driver := self._partial_reader(switch)):
            sample = replace(NOTHING_COUNTED, queues=await driver.queue_counters(ports))
        else:
            sample = await self.read(switch)
        read_us = self._settings.clock() - before_us
        # If the clock was stepped meanwhile, nobody knows what time the counts are from.
        if 0 <= read_us <= (time.monotonic() - started_s) * SECOND_US + _SLEW_US:
            return Reading(switch, before_us + read_us // 2, sample, read_us)
        return None

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                started_s = time.thread_time()
                for switch in {switch for wanted in self._wanted for switch in wanted()} - self._polling:
                    if self._switches.reconciler.status(switch).synced:
                        self._polling.add(switch)
                        tasks.create_task(self._poll(switch))
                        # The twin answers without yielding, so a large one would otherwise hold up calls.
                        await asyncio.sleep(0)
                stretch = min(max((time.thread_time() - started_s) / _USUAL_ROUND_S, 1), _MOST_STRETCH)
                # Training traffic is periodic, and a steady beat could meet the same phase of it every time.
                await asyncio.sleep(self._settings.counter_interval_s * stretch * random.uniform(0.8, 1.2))

    async def _poll(self, switch: int) -> None:
        try:
            if reading := await self._timed(switch):
                self.read_us[switch] = reading.read_us
                self._sampled.emit(switch, reading.now_us, reading.sample)
        except DeviceError as error:
            log.debug("no counters from switch %d: %s", switch, error)
        except Exception:
            log.exception("reading the counters of switch %d failed", switch)
        finally:
            self._polling.discard(switch)
