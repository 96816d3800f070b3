"""The one writer. Work that arrives during a commit shares the next one.

    event loop:  queue ─► take a group ──────────────────────► update the cache ────► listeners ─► replies
    its thread:                └─► run each job ─► one commit ─┘

So a reply follows its commit, and readers see only what is committed. Everyone waits for each job, so a
caller's request is planned elsewhere (see `planners`), unless it is as quick to decide as to commit.
"""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from controller.model.fabric import Fabric
from controller.model.records import Answer, Changes, Snapshot
from controller.model.time import Clock
from controller.service.signals import Signal
from controller.service.state.audit import audited
from controller.service.state.cache import IntentCache
from controller.service.state.holdings import Holdings
from controller.service.state.rewinding import rewind
from controller.service.state.transaction import OnGrant, Transaction
from controller.service.usage.holding import held_changes
from controller.store import FencedError, Store, StoreError
from controller.store.data_dictionary import Detail
from intents.client.errors import AlreadyExists, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_GROUP = 256
_RETRY_PAUSE_S = 0.5


class RequestKey(NamedTuple):
    tenant: str
    request_id: str
    # Tells a retry from another request that reuses the id.
    fingerprint: bytes


class FabricReplaced(Unavailable):
    """The work was not done. The Controller that serves the new fabric can do it."""

    def __init__(self) -> None:
        super().__init__("RECABLING", "the controller is taking on a new topology")


@dataclass(slots=True)
class _Job:
    work: Callable[[Transaction], Any]
    key: RequestKey | None
    reply: asyncio.Future[Any]
    ran: bool = False
    result: Any = None
    error: Exception | None = None


class Writer:
    """Each part of the controller reads `cache`, follows `committed`, and changes things by `transact`."""

    def __init__(
        self, holdings: Holdings, store: Store, snapshot: Snapshot, clock: Clock, on_grant: OnGrant
    ) -> None:
        self.fabric = holdings.planner.fabric
        self.store = store
        self.clock = clock
        self.cache = IntentCache.of(snapshot, store.documents)
        self.committed: Signal[[Changes]] = Signal()
        # The fabric that has been committed in place of this writer's, which then takes no more work.
        self.recabled: Fabric | None = None
        self._holdings = holdings
        self._on_grant = on_grant
        for number, record in snapshot.intents.items():
            holdings.book(record, snapshot.grants[number])
        # As of the cache. The holdings themselves belong to the writer's thread.
        self.edition, self.surroundings = holdings.edition, holdings.surroundings
        # The latest time that the intents have been brought up to.
        self.latest_us = 0
        self._epoch = store.epoch
        self._serial = snapshot.serial
        self._jobs: deque[_Job] = deque()
        self._arrived = asyncio.Event()
        self._closed = False
        # A commit that failed may have happened all the same. Nothing else is done until the database says.
        self._in_doubt: Transaction | None = None
        self._failing = False

    def follow(self, changes: Changes, latest: Snapshot) -> None:
        """Takes in what another controller committed, while this one stands by."""
        for number, record in changes.intents.items():
            if not record.live:
                self._holdings.release(number)
            elif number in changes.grants:
                self._holdings.book(record, changes.grants[number])
        self.cache.count_from(latest)
        self._serial = latest.serial
        self._publish(changes)

    def take_over(self, on_grant: OnGrant) -> None:
        """Before any work, once the store has the lease and every earlier commit has been followed."""
        self._on_grant, self._epoch = on_grant, self.store.epoch
        started = (each for each in self.cache.intents.values() if Detail.STARTED in each.details)
        self.latest_us = max((each.window.start_us for each in started), default=0)
        self._note_holdings()

    async def transact(self, work: Callable[[Transaction], T], key: RequestKey | None = None) -> T:
        """Runs `work` on the writer's thread, and returns once it is committed. If it raises, it is undone.

        With a `key`, it must return bytes, which are stored and returned to every repeat of the request.
        """
        return await self.submit(work, key)

    def submit(self, work: Callable[[Transaction], T], key: RequestKey | None = None) -> asyncio.Future[T]:
        """As `transact`, but it has its place in the queue before anybody waits for it."""
        if self._closed:
            raise self.why_closed()
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append(_Job(audited(work), key, reply))
        self._arrived.set()
        return reply

    async def dry_run(self, work: Callable[[Transaction], T]) -> T:
        """As `transact`, but everything that `work` did is undone."""

        def work_and_undo(tx: Transaction) -> T:
            mark = tx.mark()
            result = work(tx)
            tx.roll_back(mark)
            return result

        return await self.transact(work_and_undo)

    async def transact_with_retry(self, work: Callable[[Transaction], T]) -> T:
        """As `transact`, but waits out a failing database, so `work` may run more than once."""
        while True:
            with suppress(Unavailable):
                return await self.transact(work)
            await asyncio.sleep(_RETRY_PAUSE_S)

    async def run(self) -> None:
        """Raises FencedError if another controller takes over, and FabricReplaced after a new fabric."""
        group: list[_Job] = []
        thread = ThreadPoolExecutor(1, "weft-writer")
        try:
            while self.recabled is None:
                group = await self._next_group()
                await self._write(thread, group)
            raise FabricReplaced
        finally:
            self._closed = True
            _fail([*group, *self._jobs], self.why_closed())
            # The commit that is under way may be waiting for a database that hangs.
            await asyncio.to_thread(thread.shutdown)

    def _note_holdings(self) -> None:
        """Only while the writer's thread is idle."""
        self.edition, self.surroundings = self._holdings.edition, self._holdings.surroundings

    def why_closed(self) -> Unavailable:
        return FabricReplaced() if self.recabled else Unavailable("STOPPING", "the controller is stopping")

    async def _next_group(self) -> list[_Job]:
        if not self._jobs:
            self._arrived.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_PAUSE_S if self._in_doubt else None):
                    await self._arrived.wait()
        jobs = (self._jobs.popleft() for _ in range(min(len(self._jobs), MAX_GROUP)))
        return [job for job in jobs if not job.reply.cancelled()]

    async def _write(self, thread: ThreadPoolExecutor, group: list[_Job]) -> None:
        loop = asyncio.get_running_loop()
        try:
            if self._in_doubt:
                self._publish(await loop.run_in_executor(thread, self._resolve, self._in_doubt))
                if self.recabled:
                    return
            changes = await loop.run_in_executor(thread, self._commit, group)
        except FencedError:
            raise
        except Exception as error:
            if not self._failing:
                log.error("a commit failed: %s", error, exc_info=not isinstance(error, StoreError))
            self._failing = True
            _fail(group, Unavailable("STORE_FAILED", str(error)))
            return
        if self._failing and changes:
            log.info("commits succeed again")
            self._failing = False
        self._publish(changes)
        for job in group:
            if job.error is not None:
                _fail([job], job.error)
            elif job.ran and not job.reply.done():
                job.reply.set_result(job.result)

    def _publish(self, changes: Changes) -> None:
        self._note_holdings()
        if changes.fabric:
            self.recabled = changes.fabric
        elif changes:
            self.cache.apply(changes)
            self.committed.emit(changes)

    def _commit(self, group: list[_Job]) -> Changes:
        tx = Transaction(self._holdings, self.cache, self.store.documents, self._on_grant, self.latest_us)
        answers = self.store.answers([(job.key.tenant, job.key.request_id) for job in group if job.key])
        for job in group:
            if tx.changes.fabric:
                break
            before_us, tx.now_us = tx.now_us, self.clock()
            if tx.now_us < before_us:
                rewind(tx, before_us)
            mark, job.ran = tx.mark(), True
            try:
                job.result = _answer_once(tx, job.work, job.key, answers) if job.key else job.work(tx)
            except Exception as error:
                job.error = error
                tx.roll_back(mark)
        if tx.changes:
            # Planning can outlast a term, and the store's epoch is by then that of this process's next one.
            if self.store.epoch != self._epoch:
                raise FencedError("the term in which this was planned is over")
            tx.changes.held = list(held_changes(self.cache, tx.changes))
            self._in_doubt = tx
            self.store.commit(tx.changes, self._serial + 1)
            self._serial, self._in_doubt = self._serial + 1, None
        self.latest_us = tx.now_us
        return tx.changes

    def _resolve(self, tx: Transaction) -> Changes:
        """What a failed commit turns out to have stored: all of its changes, or none."""
        if self.store.serial() == self._serial + 1:
            self._serial, self.latest_us = self._serial + 1, tx.now_us
        else:
            tx.roll_back()
        self._in_doubt = None
        return tx.changes


def _answer_once(
    tx: Transaction,
    work: Callable[[Transaction], bytes],
    key: RequestKey,
    answers: dict[tuple[str, str], Answer],
) -> bytes:
    answer = answers.get((key.tenant, key.request_id))
    if answer is None:
        answer = Answer(**key._asdict(), response=work(tx), created_us=tx.now_us)
        tx.remember(answer)
        answers[key.tenant, key.request_id] = answer
    if answer.fingerprint != key.fingerprint:
        message = f"the request id {key.request_id!r} was already used for a different request"
        raise AlreadyExists("REQUEST_ID_REUSED", message)
    return answer.response


def _fail(jobs: list[_Job], error: Exception) -> None:
    for job in jobs:
        if not job.reply.done():
            job.reply.set_exception(error)
