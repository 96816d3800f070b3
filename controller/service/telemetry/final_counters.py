"""Reads an intent's switches once more as it ends, because its counts are removed with its rules."""

from __future__ import annotations

import asyncio
import logging

from controller.service.signals import Signal
from controller.service.telemetry.counters import CounterPoller
from controller.telemetry.counter_deltas import Sampler
from controller.telemetry.monitor import Monitor, Reading
from controller.telemetry.timeseries import Period
from controller.telemetry.watchlist import Watched

log = logging.getLogger(__name__)

# A job on more switches than this is seldom short, and reading them all at once would hold up other work.
_MOST_SWITCHES = 64
_MOST_AT_ONCE = 8


class Endings:
    def __init__(self, counters: CounterPoller, monitor: Monitor) -> None:
        # What one intent did between the last period and its end.
        self.counted: Signal[[Period]] = Signal()
        self._counters, self._monitor = counters, monitor
        self._reading: dict[int, asyncio.Task[None]] = {}

    def ended(self, number: int, end_us: int) -> None:
        """Call this while it is still watched."""
        watchlist, fabric = self._monitor.watchlist, self._monitor.wiring.fabric
        if number not in watchlist.intents or number in self._reading or len(self._reading) >= _MOST_AT_ONCE:
            return
        switches = set(fabric.link_source[watchlist.links[number]].tolist())
        switches.update(*watchlist.leaves[number].values())
        if 0 < len(switches) <= _MOST_SWITCHES:
            # Each reading is a task already, so that it gets ahead of the removal of the rules.
            readings = [asyncio.create_task(self._counters.reading(switch)) for switch in switches]
            work = self._finish(
                watchlist.intents[number], self._monitor.sampler.fork(switches), readings, end_us
            )
            self._reading[number] = task = asyncio.create_task(work)
            task.add_done_callback(lambda _: self._reading.pop(number))

    async def wait(self, number: int) -> None:
        if task := self._reading.get(number):
            await asyncio.wait([task])

    def stop(self) -> None:
        for task in self._reading.values():
            task.cancel()

    async def _finish(
        self, watched: Watched, sampler: Sampler, readings: list[asyncio.Task[Reading | None]], end_us: int
    ) -> None:
        try:
            taken = filter(None, await asyncio.gather(*readings))
            self.counted.emit(self._monitor.last_period(watched, sampler, taken, end_us))
        except Exception:
            log.exception("the last counts of %s are lost", watched.intent.name)
