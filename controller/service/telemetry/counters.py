"""Polls the switches' counters once for all who want them. A slow switch delays only its own samples."""

from __future__ import annotations

import asyncio
import logging
import random
import time
from collections.abc import Callable, Iterable
from typing import TypeAlias

from controller.devices.driver import DeviceError
from controller.model.counters import NOTHING_COUNTED, CounterSample
from controller.model.time import SECOND_US
from controller.service.enforcement.switches import Switches
from controller.service.settings import Settings
from controller.service.signals import Signal
from controller.service.telemetry.host_counters import HostCounters

log = logging.getLogger(__name__)

# A round that takes more processor time than this is followed by a longer pause, in proportion.
_USUAL_ROUND_S = 0.1
_SLEW_US = 1000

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
                stretch = max((time.thread_time() - started_s) / _USUAL_ROUND_S, 1)
                # Training traffic is periodic, and a steady beat could meet the same phase of it every time.
                await asyncio.sleep(self._settings.counter_interval_s * stretch * random.uniform(0.8, 1.2))

    async def _poll(self, switch: int) -> None:
        try:
            started_s, before_us = time.monotonic(), self._settings.clock()
            sample = await self.read(switch)
            read_us = self._settings.clock() - before_us
            # If the clock was stepped meanwhile, nobody knows what time the counts are from.
            if 0 <= read_us <= (time.monotonic() - started_s) * SECOND_US + _SLEW_US:
                self.read_us[switch] = read_us
                self._sampled.emit(switch, before_us + read_us // 2, sample)
        except DeviceError as error:
            log.debug("no counters from switch %d: %s", switch, error)
        except Exception:
            log.exception("reading the counters of switch %d failed", switch)
        finally:
            self._polling.discard(switch)
