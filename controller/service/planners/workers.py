"""The planner processes: keeps one spare and all up to date, lends them out, and kills them."""

from __future__ import annotations

import asyncio
import logging
import math
import os
import signal
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from controller.model.records import Changes
from controller.service.planners.nursery import FEW_INTENTS, Load, Nursery, Order, Task
from controller.service.planners.replica import Failure, Outcome, Question, Update
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from intents.errors import WeftError

log = logging.getLogger(__name__)

T = TypeVar("T")

# How often idle processes are told of commits, so that a question seldom waits for one to catch up.
_FOLLOW_EVERY_S = 0.25
_MOST_IDLE = 3
_LOADED_AT_ONCE = 128
_NICENESS = 10
_ALARM_MARGIN_S = 5


class PlannerDied(Exception):
    pass


@dataclass(eq=False)
class Worker:
    pid: int
    connection: Connection
    # The commits that it has not been sent.
    backlog: Changes
    # Whether the nursery was, at its fork. Otherwise its first plan may be slow.
    is_settled: bool
    # What a thread is doing with its connection.
    exchange: asyncio.Future[Any] | None = None
    is_reusable: bool = field(default=True, init=False)

    async def answers_within(self, seconds: float) -> bool:
        assert self.exchange
        return bool((await asyncio.wait([self.exchange], timeout=max(seconds, 0)))[0])

    def outcome(self) -> Outcome[Any]:
        """Raises what the work raised."""
        assert self.exchange
        try:
            answer: Outcome[Any] | Failure = self.exchange.result()
        except (OSError, EOFError):
            raise PlannerDied from None
        if isinstance(answer, Failure):
            self.is_reusable &= issubclass(answer.kind, WeftError)
            raise answer.error()
        return answer

    def give_way(self) -> None:
        """Lets quick plans have the processor first. Only root could undo that, so it is not used again."""
        self.is_reusable = False
        with suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, self.pid, os.getpriority(os.PRIO_PROCESS, 0) + _NICENESS)


class Workers:
    def __init__(self, writer: Writer, nursery: Nursery, load: Load, most_busy: int) -> None:
        self._writer, self._nursery, self._load = writer, nursery, load
        self._threads = ThreadPoolExecutor(2 * most_busy + _MOST_IDLE + 1, "weft-planners")
        # The nursery's. None while it has to be loaded.
        self._backlog: Changes | None = None
        self._all: set[Worker] = set()
        self._idle: list[Worker] = []
        self._killed: list[int] = []
        self._waiting = 0
        self._closed = False
        self._wake, self._supplied = asyncio.Event(), asyncio.Event()
        writer.committed.listen(self._follow)

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in self._all if worker.pid]

    @property
    def busy(self) -> int:
        return len(self.pids) - len(self._idle)

    @asynccontextmanager
    async def working_on(
        self, work: Callable[[Transaction], T], wants_plan: bool, seconds: float
    ) -> AsyncIterator[Worker]:
        """Starts the work on all that is committed. Leaving the block stops it."""
        worker = await self._borrow()
        question = Question(work, self._writer.clock(), wants_plan)
        try:
            self._send(worker, question, math.ceil(seconds) + _ALARM_MARGIN_S)
            yield worker
        finally:
            self._take_back(worker)

    async def run(self) -> None:
        while True:
            try:
                await self._tend()
            except (OSError, EOFError) as error:
                log.warning("the planners' nursery has ended, and will be started again: %r", error)
                for worker in list(self._all):
                    self._kill(worker)
            with suppress(TimeoutError):
                async with asyncio.timeout(_FOLLOW_EVERY_S):
                    await self._wake.wait()

    def close(self) -> None:
        self._closed = True
        for worker in list(self._all):
            self._kill(worker)
        self._supplied.set()
        self._threads.shutdown(wait=False)

    async def _tend(self) -> None:
        self._wake.clear()
        for worker in list(filter(self._is_worse_than_a_fork, self._idle)):
            self._kill(worker)
        while len(self._idle) <= self._waiting:
            await self._order(fork=True)
        if self._backlog or self._killed or not self._nursery.is_settled:
            await self._order(fork=False)
        for worker in [each for each in self._idle if each.backlog]:
            if worker in self._idle and len(worker.backlog.intents) <= FEW_INTENTS:
                self._idle.remove(worker)
                try:
                    await asyncio.wait([self._send(worker, None, 0)])
                finally:
                    self._take_back(worker, first=True)

    def _is_worse_than_a_fork(self, worker: Worker) -> bool:
        is_far_behind = len(worker.backlog.intents) > FEW_INTENTS
        return is_far_behind or (self._nursery.is_settled and not worker.is_settled)

    async def _load_nursery(self) -> Changes:
        """Gives the commits that came meanwhile. Pickling all at once would stall even the lease's thread."""
        whole = self._writer.cache.everything()
        self._backlog = backlog = Changes()
        await self._place(Order(self._load, self._update(Changes(documents=whole.documents)), (), False))
        numbers = list(whole.intents)
        for first in range(0, len(numbers), _LOADED_AT_ONCE):
            intents = {number: whole.intents[number] for number in numbers[first : first + _LOADED_AT_ONCE]}
            part = Changes(intents=intents, grants={number: whole.grants[number] for number in intents})
            await self._place(Order(None, self._update(part), (), False))
        return backlog

    async def _place(self, order: Order) -> tuple[int, Connection] | None:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, self._nursery.order, order)
        except Exception:
            # Whatever the cause, it has missed commits, or still has another controller's fabric.
            self._backlog = None
            raise

    async def _order(self, *, fork: bool) -> None:
        changes = await self._load_nursery() if self._backlog is None else self._backlog
        order = Order(None, self._update(changes), self._killed, fork)
        self._backlog, self._killed = Changes(), []
        forked = await self._place(order)
        if forked:
            # It is as far behind as the nursery is.
            worker = Worker(*forked, _merged(Changes(), self._backlog), self._nursery.is_settled)
            self._all.add(worker)
            self._idle.insert(0, worker)
            self._supplied.set()

    async def _borrow(self) -> Worker:
        self._waiting += 1
        try:
            while not (self._idle or self._closed):
                self._supplied.clear()
                self._wake.set()
                await self._supplied.wait()
        finally:
            self._waiting -= 1
        if self._closed:
            raise self._writer.why_closed()
        if len(self._idle) == 1:
            self._wake.set()
        return self._idle.pop()

    def _take_back(self, worker: Worker, *, first: bool = False) -> None:
        exchange = worker.exchange
        is_sound = exchange and exchange.done() and not exchange.exception() and worker.is_reusable
        if is_sound and worker in self._all and len(self._idle) < _MOST_IDLE + self._waiting:
            # The last is lent first, as its caches are warm.
            self._idle.insert(0 if first else len(self._idle), worker)
            self._supplied.set()
        else:
            self._kill(worker)

    def _send(self, worker: Worker, question: Question[Any] | None, seconds: int) -> asyncio.Future[Any]:
        task, worker.backlog = Task(self._update(worker.backlog), question, seconds), Changes()

        def exchange() -> object:
            worker.connection.send(task)
            return worker.connection.recv() if question else None

        worker.exchange = asyncio.get_running_loop().run_in_executor(self._threads, exchange)
        return worker.exchange

    def _kill(self, worker: Worker) -> None:
        if worker not in self._all:
            return
        self._all.remove(worker)
        if worker in self._idle:
            self._idle.remove(worker)
        with suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGKILL)
        self._killed.append(worker.pid)

        def close(exchange: asyncio.Future[Any]) -> None:
            exchange.exception()
            worker.connection.close()

        if worker.exchange:
            worker.exchange.add_done_callback(close)
        else:
            worker.connection.close()

    def _update(self, changes: Changes) -> Update:
        writer = self._writer
        return Update(changes, writer.edition, writer.cache.last_number, writer.surroundings)

    def _follow(self, changes: Changes) -> None:
        kept = self._writer.cache.documents
        documents = {key: body for key, body in changes.documents.items() if key[0] in kept}
        news = Changes(intents=changes.intents, grants=changes.grants, documents=documents)
        for backlog in (self._backlog, *(worker.backlog for worker in self._all)):
            if backlog is not None:
                _merged(backlog, news)


def _merged(backlog: Changes, news: Changes) -> Changes:
    backlog.intents.update(news.intents)
    backlog.grants.update(news.grants)
    backlog.documents.update(news.documents)
    for number, record in news.intents.items():
        if not record.live:
            backlog.grants.pop(number, None)
    return backlog
