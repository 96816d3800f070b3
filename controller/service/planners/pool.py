"""Takes work to a planner, in turn and within a budget, and takes its plan to the writer.

Each queue, which is usually a tenant, has one piece of work at a planner at a time. Work starts in a quick
lane. If it is not done in a moment it moves to a slow lane. While those are full it may stay, but only until
its lane is wanted: then it is stopped, and starts again in a slow lane. So long plans wait for each other,
and short ones for nothing but other tenants' moments.

The smallest requests skip the trip, which would cost more than deciding them: see `at_once`.
"""

from __future__ import annotations

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Hashable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

from controller.service.access.callers import Caller, Role
from controller.service.planners.pacing import CommitPacer
from controller.service.planners.plans import StalePlan, carry_out
from controller.service.planners.replica import Outcome
from controller.service.planners.workers import PlannerDied, Workers
from controller.service.settings import Settings
from controller.service.signals import Signal
from controller.service.state.transaction import Transaction
from controller.service.state.writer import RequestKey, Writer
from intents.client.errors import ResourceExhausted, Unavailable
from intents.errors import WeftError

T = TypeVar("T")

PLANNING_BUDGET = "PLANNING_BUDGET"
PLANNER_FAILED = "PLANNER_FAILED"
QUICK_S = 0.25
MAX_WAITING_BYTES = 128 << 20
# How many of a queue's calls the writer may have, to decide by itself. Others' changes wait for these.
MOST_AT_ONCE = 32
# What a waiting call costs besides its request.
_CALL_BYTES = 16 << 10
_MOST_DEATHS = 5

_check_caller: ContextVar[Callable[[], object]] = ContextVar("check_caller", default=lambda: None)


class OverBudget(ResourceExhausted):
    def __init__(self, cause: str) -> None:
        super().__init__(PLANNING_BUDGET, cause)


class Turn(NamedTuple):
    queue: Hashable
    request_bytes: int = 0
    # How many times the planning budget it may take.
    budgets: int = 1


def turn_of(caller: Caller, tenant: str, request_bytes: int = 0, budgets: int = 1) -> Turn:
    """A tenant's tokens share its queue. Any other token has its own for each tenant that it acts for."""
    return Turn((tenant, "" if caller.role is Role.TENANT else caller.name), request_bytes, budgets)


def tenants_turn(tenant: str) -> Turn:
    """For what the controller plans on a tenant's behalf."""
    return Turn((tenant, ""))


@contextmanager
def while_allowed(check: Callable[[], object]) -> Iterator[None]:
    """`check` raises if the caller has lost the right to ask, as it may have while its work waited."""
    token = _check_caller.set(check)
    try:
        yield
    finally:
        _check_caller.reset(token)


@dataclass
class _Queue:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting_bytes: int = 0
    # The replies to its calls that have gone straight to the writer, oldest first.
    committing: dict[asyncio.Future[Any], None] = field(default_factory=dict)


@dataclass
class _Budget:
    whole_s: float
    spent_s: float = 0.0

    @property
    def left_s(self) -> float:
        return self.whole_s - self.spent_s


class Planners:
    """Work is a module's function, or a `partial` of one, that takes a Transaction. Cancelling stops it."""

    def __init__(self, writer: Writer, workers: Workers, settings: Settings) -> None:
        self.workers = workers
        # How many plans the writer has sent back.
        self.stale = 0
        # With an intent's number, if room came free between its snapshot and its commit.
        self.may_have_missed_room: Signal[[int]] = Signal()
        self._writer = writer
        self._settings = settings
        self._queues: defaultdict[Hashable, _Queue] = defaultdict(_Queue)
        self._quick, self._slow = asyncio.Semaphore(settings.planners), asyncio.Semaphore(settings.planners)
        self._wanting_quick = 0
        self._pacer = CommitPacer(writer.cache)

    async def ask(self, turn: Turn, work: Callable[[Transaction], T]) -> T:
        """What `work` returns. Nothing that it does is kept. Raises OverBudget."""
        async with self._in_turn(turn):
            return (await self._plan(work, False, self._budget(turn))).result

    async def at_once(self, turn: Turn, work: Callable[[Transaction], T], key: RequestKey | None) -> T:
        """`Writer.transact` in turn, for work whose cost is bounded and small. Many share one commit."""
        with self._waiting_in(turn) as queue:
            async with queue.lock:
                while len(queue.committing) >= MOST_AT_ONCE:
                    await asyncio.wait([next(iter(queue.committing))])
                _check_caller.get()()
                reply = self._writer.submit(work, key)
                queue.committing[reply] = None
            try:
                return await reply
            finally:
                del queue.committing[reply]

    async def transact(
        self,
        turn: Turn,
        work: Callable[[Transaction], T],
        key: RequestKey | None = None,
        then: Callable[[T, Transaction], None] | None = None,
    ) -> T:
        """As `Writer.transact`, for work that only books and ends intents. Raises OverBudget.

        `then` runs on the writer after the plan, in the same transaction, and may raise StalePlan.
        """
        budget, was_stale = self._budget(turn), False
        while True:
            async with AsyncExitStack() as in_turn:
                await in_turn.enter_async_context(self._in_turn(turn))
                try:
                    outcome = await self._plan(work, True, budget)
                except WeftError as error:
                    if key is None:
                        raise
                    # A repeated request may fail because the first succeeded. Then it gets the first answer.
                    await in_turn.aclose()
                    _check_caller.get()()
                    return await self._writer.transact(partial(_raise, error), key)
                if not (outcome.plan or key or (then and outcome.result)):
                    return outcome.result
                # The queue's next plan can be made during this commit, unless it would surely be stale.
                if not (was_stale or (outcome.plan and outcome.plan.documents)):
                    await in_turn.aclose()
                try:
                    # What has a `then` is the controller's own work, such as a repair.
                    async with self._pacer.committing(turn.queue, None if then else outcome.plan):
                        _check_caller.get()()
                        return await self._commit(outcome, key, then)
                except StalePlan:
                    self.stale, was_stale = self.stale + 1, True
            if budget.left_s <= 0:
                raise OverBudget(f"for {budget.whole_s:g} s, others booked the room that it had planned on")

    async def _commit(
        self, outcome: Outcome[T], key: RequestKey | None, then: Callable[[T, Transaction], None] | None
    ) -> T:
        outdated: list[int] = []

        def work(tx: Transaction) -> T:
            if plan := outcome.plan:
                has_been_freed = tx.holdings.freeing_edition > plan.edition
                booked = carry_out(plan, tx)
                outdated.extend(booked if has_been_freed else ())
            if then:
                then(outcome.result, tx)
            return outcome.result

        result = await self._writer.transact(work, key)
        for number in outdated:
            self.may_have_missed_room.emit(number)
        return result

    def _budget(self, turn: Turn) -> _Budget:
        return _Budget(self._settings.planning_budget_s * turn.budgets)

    @asynccontextmanager
    async def _in_turn(self, turn: Turn) -> AsyncIterator[None]:
        with self._waiting_in(turn) as queue:
            async with queue.lock:
                # Or a stream of small calls could make every plan of their own tenant stale.
                if queue.committing:
                    await asyncio.wait(list(queue.committing))
                yield

    @contextmanager
    def _waiting_in(self, turn: Turn) -> Iterator[_Queue]:
        queue, size = self._queues[turn.queue], turn.request_bytes + _CALL_BYTES
        if queue.waiting_bytes and queue.waiting_bytes + size > MAX_WAITING_BYTES:
            message = "too many of this tenant's calls are waiting to be planned; wait for their answers"
            raise ResourceExhausted("TOO_MANY_REQUESTS", message)
        queue.waiting_bytes += size
        try:
            yield queue
        finally:
            queue.waiting_bytes -= size
            if not queue.waiting_bytes:
                del self._queues[turn.queue]

    async def _plan(self, work: Callable[[Transaction], T], wants_plan: bool, budget: _Budget) -> Outcome[T]:
        for _ in range(_MOST_DEATHS):
            _check_caller.get()()
            try:
                return await self._through_the_lanes(work, wants_plan, budget)
            except PlannerDied:
                continue
            except MemoryError:
                raise self._over(f"{self._settings.planning_memory_bytes >> 20:,} MiB of memory") from None
        raise Unavailable(PLANNER_FAILED, f"the process that planned it ended {_MOST_DEATHS} times")

    async def _through_the_lanes(
        self, work: Callable[[Transaction], Any], wants_plan: bool, budget: _Budget
    ) -> Outcome[Any]:
        start = partial(self.workers.working_on, work, wants_plan, budget.left_s)

        async def answers_in_a_moment() -> bool:
            started_s = time.monotonic()
            answered = await worker.answers_within(min(QUICK_S, budget.left_s))
            budget.spent_s += time.monotonic() - started_s
            if not answered:
                _check_caller.get()()
                if budget.left_s <= 0:
                    raise self._over(f"{budget.whole_s:g} s")
                worker.give_way()
            return answered

        async with AsyncExitStack() as held:
            async with self._quick_lane():
                worker = await held.enter_async_context(start())
                while not await answers_in_a_moment():
                    if self._wanting_quick or not self._slow.locked():
                        break
                else:
                    return worker.outcome()
            if must_wait := self._slow.locked():
                await held.aclose()
            await held.enter_async_context(self._slow)
            if must_wait:
                worker = await held.enter_async_context(start())
            while not await answers_in_a_moment():
                pass
            return worker.outcome()

    @asynccontextmanager
    async def _quick_lane(self) -> AsyncIterator[None]:
        self._wanting_quick += 1
        try:
            await self._quick.acquire()
        finally:
            self._wanting_quick -= 1
        try:
            yield
        finally:
            self._quick.release()

    @staticmethod
    def _over(limit: str) -> OverBudget:
        return OverBudget(
            f"planning it needs more than the {limit} that one call may take; ask for less at once"
        )


def _raise(error: Exception, _: Transaction) -> NoReturn:
    raise error
