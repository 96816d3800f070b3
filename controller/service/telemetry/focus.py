"""Keeps up with running intents on a fabric that takes many rounds to sweep.

Each round reads one meter of each intent. An intent whose meter has moved, or that somebody asks about, is
then read closely for a few periods: its leaves, and its own ports on the switches between them. That costs
as much as the intent is large. The sweep goes on beside it, and alone feeds history, usage and alerts.
"""

from __future__ import annotations

import asyncio
import logging
import random
from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from controller.model.arrays import Ints
from controller.model.grant import Grant
from controller.service.settings import Settings
from controller.service.signals import Signal
from controller.service.telemetry.archive import Archive
from controller.service.telemetry.counters import CounterPoller
from controller.telemetry import timeseries
from controller.telemetry.job_monitor import JobMonitor, ReadingPair
from controller.telemetry.monitor import Closed, Monitor
from controller.telemetry.recent_jobs import SAMPLED_KINDS, JobRun, RecentJobs
from controller.telemetry.sentinels import Sentinel, Sentinels
from controller.telemetry.timeseries import Period, SeriesKind
from controller.telemetry.watchlist import Watched

log = logging.getLogger(__name__)

# Each round's budgets, in ports as the sweep's is: for sentinels, for leaves, and for the switches between.
SENTINEL_PORTS, LEAF_PORTS, BETWEEN_PORTS = 1024, 768, 256
# What a request costs the controller, beside the ports in it.
REQUEST_PORTS = 2
# An intent whose leaves cost more goes after the others, and takes no more than this in a round.
_LARGE_PORTS = 512
_SENTINELS_AT_ONCE = 16
# For how many periods an intent is read after a change, and after a question.
_AFTER_CHANGE, _AFTER_QUESTION = 4, 20
# How many rounds a question waits for an intent's first period.
_PATIENCE = 4


@dataclass(slots=True)
class _Turn:
    """An intent that is being read closely, or is waiting to be."""

    number: int
    # What its leaves cost.
    ports: int
    periods_left: int = 0
    is_asked: bool = False
    stirred_round: int = 0
    read_round: int = 0
    job: JobMonitor | None = None
    # The leaves still to read in this period, the switches between in their order, and those being read.
    leaves: deque[int] = field(default_factory=deque)
    between: deque[int] = field(default_factory=deque)
    awaited: set[int] = field(default_factory=set)
    newest: Closed | None = None


class Focus:
    """`catch_up` brings the monitor's watchlist up to date, and calls `watch` for what has changed."""

    def __init__(
        self,
        counters: CounterPoller,
        monitor: Monitor,
        archive: Archive,
        settings: Settings,
        catch_up: Callable[[], None],
    ) -> None:
        # With an intent's number and each of its switches' last two readings, after each of its periods.
        self.measured: Signal[[int, Mapping[int, ReadingPair]]] = Signal()
        self._counters, self._monitor, self._archive = counters, monitor, archive
        self._settings, self._catch_up = settings, catch_up
        self._fabric = monitor.wiring.fabric
        self._sentinels, self._recent = Sentinels(self._fabric), RecentJobs()
        self._glancing: set[int] = set()
        self._turns: dict[int, _Turn] = {}
        self._started_us = settings.clock()
        self._swept: Period | None = None
        self.rounds = self._swept_round = 0
        self._progress = asyncio.Event()
        self._is_running = False

    def watch(self, number: int, watched: Watched | None, start_us: int) -> None:
        old = self._monitor.watchlist.intents.get(number)
        if watched is None:
            self._sentinels.by_number.pop(number, None)
            self._turns.pop(number, None)
            self._recent.drop(number)
            return
        is_moved = old is None or not _has_same_places(old.grant, watched.grant)
        if is_moved:
            self._sentinels.post(watched.grant, is_new=bool(old) or start_us >= self._started_us)
        if (turn := self._turns.get(number)) and turn.job:
            if is_moved:
                turn.job = None
            else:
                turn.job.watch(watched)

    def swept(self, closed: Closed) -> None:
        self._swept = closed.period
        self._recent.overtake(closed.period)
        # A change that has waited for a whole sweep is in it.
        for number, turn in list(self._turns.items()):
            if not turn.is_asked and max(turn.stirred_round, turn.read_round) < self._swept_round:
                del self._turns[number]
        self._swept_round = self.rounds
        if self._counters.sweeps_slowly:
            self._sentinels.aim(closed.receivers)

    def stir(self, number: int) -> None:
        """Has it read closely for the next few periods."""
        if turn := self._turn_of(number):
            turn.periods_left, turn.stirred_round = max(turn.periods_left, _AFTER_CHANGE), self.rounds
            self._monitor.stir(number)

    async def next_period(self, number: int) -> Closed | None:
        """None if it is not read closely, or no longer."""
        seen = turn.newest if (turn := self._ask(number)) else None
        while turn and self._is_running and self._turns.get(number) is turn and turn.newest is seen:
            await self._progress.wait()
        return turn.newest if turn and turn.newest is not seen else None

    async def up_to_now(
        self, number: int, born_us: int, last_us: int | None, kinds: Collection[SeriesKind]
    ) -> tuple[Period, int] | None:
        """Its life, or the last of it, with the length asked for. None if the sweeps are as recent."""
        if (turn := self._ask(number)) is None:
            return None
        if turn.ports <= _LARGE_PORTS:
            last_round = self.rounds + _PATIENCE
            while self._is_running and self.rounds <= last_round and not self._is_current(turn):
                await self._progress.wait()
        swept_us = self._swept.end_us if self._swept else self._started_us
        run = self._recent.of(number)
        if not run or (run[-1].end_us <= swept_us and not (last_us and self._outpaces_sweep(last_us))):
            return None
        end_us = run[-1].end_us
        start_us = max(born_us, end_us - last_us) if last_us else born_us
        own = [each for each in run if each.end_us > start_us] or run[-1:]
        if run[0].start_us <= start_us or (last_us and self._outpaces_sweep(last_us)):
            sampled = await self._archive.last(end_us - start_us, set(kinds) & set(SAMPLED_KINDS), number)
            parts = [Period(end_us, end_us, sampled.tables), *own]
        else:
            older = await self._archive.between(start_us, swept_us, kinds, number)
            parts = [older, *(p for p in own if p.start_us >= swept_us or not older[timeseries.DIRECTIONS])]
        period = timeseries.merge([each.narrowed(kinds) for each in parts])
        return replace(period, start_us=max(period.start_us, born_us)), end_us - start_us

    def newer_than_sweep(self, last_us: int) -> dict[int, JobRun]:
        """By intent, the periods that answer a question about this span better than the sweeps do."""
        return self._recent.last(last_us) if self._outpaces_sweep(last_us) else {}

    async def run(self) -> None:
        interval_s, self._is_running = self._settings.counter_interval_s, True
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await asyncio.sleep(interval_s * random.uniform(0.8, 1.2))
                    self.rounds += 1
                    if self._counters.sweeps_slowly:
                        await self._round(tasks, interval_s)
                    else:
                        self._turns.clear()
                    self._wake()
        finally:
            # After a restart, nothing may wait for a reading that has been given up.
            self._turns.clear()
            self._glancing.clear()
            self._is_running = False
            self._wake()

    async def _round(self, tasks: asyncio.TaskGroup, interval_s: float) -> None:
        if due := self._due_sentinels():
            readers = [tasks.create_task(self._glance(due)) for _ in range(_SENTINELS_AT_ONCE)]
            # What they find in time is read in this round, and the rest in the next.
            await asyncio.wait(readers, timeout=interval_s / 4)
        self._catch_up()
        turns = sorted(self._turns.values(), key=self._precedence)
        leaves = list(self._due_leaves(turns))
        for turn, job, switch in (*self._due_between(turns), *leaves):
            tasks.create_task(self._read(turn, job, switch))
            # A reading that queues behind the others would be given the wrong time.
            await asyncio.sleep(0)

    def _due_sentinels(self) -> deque[Sentinel]:
        due, ports = deque[Sentinel](), 0
        for _ in range(len(self._sentinels.by_number)):
            if ports >= SENTINEL_PORTS:
                break
            if (sentinel := self._sentinels.next()).number not in self._glancing:
                self._glancing.add(sentinel.number)
                due.append(sentinel)
                ports += self._cost(sentinel.leaf, ())
        return due

    async def _glance(self, due: deque[Sentinel]) -> None:
        while due:
            sentinel = due.popleft()
            try:
                count = await self._counters.arrived(sentinel.leaf, sentinel.tag, sentinel.port)
                if count and sentinel.has_changed(*count):
                    self.stir(sentinel.number)
            except Exception:
                log.exception("reading a meter of switch %d failed", sentinel.leaf)
            finally:
                self._glancing.discard(sentinel.number)

    def _precedence(self, turn: _Turn) -> tuple[bool, bool, bool, bool, int]:
        """Lowest first. Those that always vary take turns, so that they cannot hide one that has changed."""
        sentinel = self._sentinels.by_number.get(turn.number)
        takes_turns = turn.is_asked or bool(sentinel and sentinel.is_restless)
        is_under_way = bool(turn.leaves) or (turn.job is not None and turn.newest is None)
        order = turn.read_round if takes_turns else -turn.stirred_round
        return not turn.is_asked, turn.ports > _LARGE_PORTS, takes_turns, not is_under_way, order

    def _due_leaves(self, turns: list[_Turn]) -> Iterator[tuple[_Turn, JobMonitor, int]]:
        left = LEAF_PORTS
        for turn in turns:
            if left <= 0:
                return
            if turn.job is None:
                turn.job = JobMonitor(self._monitor, self._monitor.watchlist.intents[turn.number])
                turn.leaves, turn.between, turn.awaited = deque(), deque(turn.job.ports_between), set()
            if not turn.leaves and turn.awaited.isdisjoint(turn.job.leaves):
                turn.leaves.extend(turn.job.leaves)
            turn.read_round, until = self.rounds, max(left - _LARGE_PORTS, 0)
            while turn.leaves and left > until:
                turn.awaited.add(leaf := turn.leaves.popleft())
                left -= self._cost(leaf)
                yield turn, turn.job, leaf

    def _due_between(self, turns: list[_Turn]) -> Iterator[tuple[_Turn, JobMonitor, int]]:
        left = BETWEEN_PORTS
        # Equal shares, of which the narrower intents leave some to the wider.
        read = [(turn, turn.job) for turn in turns if turn.job and turn.read_round == self.rounds]
        for place, (turn, job) in enumerate(sorted(read, key=lambda each: len(each[0].between))):
            until = left - left / (len(read) - place)
            for _ in range(len(turn.between)):
                if left <= max(until, 0):
                    break
                turn.between.rotate(-1)
                if (switch := turn.between[-1]) not in turn.awaited:
                    turn.awaited.add(switch)
                    left -= self._cost(switch, job.ports_between[switch])
                    yield turn, job, switch

    async def _read(self, turn: _Turn, job: JobMonitor, switch: int) -> None:
        try:
            reading = await self._counters.reading(switch, job.ports_between.get(switch))
        except Exception:
            reading = None
            log.exception("reading the counters of switch %d failed", switch)
        if turn.job is not job or self._turns.get(turn.number) is not turn:
            return
        turn.awaited.discard(switch)
        if reading:
            job.add(reading)
        else:
            job.miss(switch)
        if switch in job.leaves and not turn.leaves and turn.awaited.isdisjoint(job.leaves):
            self._close(turn, job)

    def _close(self, turn: _Turn, job: JobMonitor) -> None:
        if closed := job.close(self._settings.clock(), self._swept):
            self._recent.add(turn.number, closed.period, job.leaves, follows_on=turn.newest is not None)
            self._sentinels.aim(closed.receivers)
            turn.newest = closed
            self.measured.emit(turn.number, job.readings)
            self._wake()
        # A pass that gave nothing counts too, so that leaves out of reach do not hold the budget.
        if turn.periods_left == 0:
            del self._turns[turn.number]
        turn.periods_left -= 1

    def _ask(self, number: int) -> _Turn | None:
        if self._counters.sweeps_slowly:
            self._catch_up()
        if turn := self._turn_of(number):
            turn.periods_left, turn.is_asked = _AFTER_QUESTION, True
        return turn

    def _turn_of(self, number: int) -> _Turn | None:
        leaves = self._monitor.watchlist.leaves.get(number)
        if not (self._counters.sweeps_slowly and leaves):
            return None
        if number not in self._turns:
            self._turns[number] = _Turn(number, sum(map(self._cost, set().union(*leaves.values()))))
        return self._turns[number]

    def _is_current(self, turn: _Turn) -> bool:
        return turn.newest is not None and turn.read_round >= self.rounds - 1

    def _outpaces_sweep(self, span_us: int) -> bool:
        """Whether a sweep is too coarse for this span."""
        swept, now_us = self._swept or Period(self._started_us, self._started_us), self._settings.clock()
        longest_us = max(swept.end_us - swept.start_us, now_us - swept.end_us)
        return self._counters.sweeps_slowly and span_us < longest_us

    def _cost(self, switch: int, ports: Collection[int] | None = None) -> int:
        """Of reading some of its ports, or all. The twin is charged as a real switch is."""
        if ports is not None and self._counters.reads_in_part(switch):
            return REQUEST_PORTS + len(ports)
        return REQUEST_PORTS + len(self._fabric.links_from(switch))

    def _wake(self) -> None:
        self._progress.set()
        self._progress = asyncio.Event()


def _has_same_places(old: Grant, new: Grant) -> bool:
    def places(grant: Grant) -> list[Ints]:
        return [grant.links, *(a for lane in grant.lanes for a in (lane.receiver_stream, lane.receiver_nic))]

    return len(old.lanes) == len(new.lanes) and all(map(np.array_equal, places(old), places(new)))
