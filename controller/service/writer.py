"""The one writer. Work that arrives during a commit shares the next one.

    event loop:  queue ─► take a group ───────────────────────► publish to the Book ─► listeners ─► replies
    its thread:                └─► plan each job ─► one commit ─┘

So a reply follows its commit, readers see only what is committed, and planning never holds up the loop.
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
from controller.planning.ledger import Ledger
from controller.service.book import Book
from controller.service.signals import Signal
from controller.service.transaction import GrantHook, Transaction, request_of
from controller.store import FencedError, Store, StoreError
from intents.client.errors import AlreadyExists, Unavailable

log = logging.getLogger(__name__)

T = TypeVar("T")

MAX_GROUP = 256
_RETRY_PAUSE_S = 0.5
_ALL_EVENTS = 2**31 - 1


class RequestKey(NamedTuple):
    tenant: str
    request_id: str
    # Tells a retry from another request that reuses the id.
    fingerprint: bytes


@dataclass(slots=True)
class _Job:
    work: Callable[[Transaction], Any]
    key: RequestKey | None
    reply: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Writer:
    def __init__(self, fabric: Fabric, store: Store, snapshot: Snapshot, clock: Clock) -> None:
        self.book = Book(snapshot)
        self.committed: Signal[[Changes]] = Signal()
        self.grant_hooks: list[GrantHook] = []
        self._fabric = fabric
        self._store = store
        self._clock = clock
        self._ledger = _ledger_of(fabric, snapshot)
        self._jobs: deque[_Job] = deque()
        self._arrived = asyncio.Event()
        self._closed = False
        # After a commit fails, nobody knows whether it happened until the database is read again.
        self._in_doubt = False

    async def transact(self, work: Callable[[Transaction], T], key: RequestKey | None = None) -> T:
        """Runs `work` on the writer's thread, and returns once it is committed. If it raises, it is undone.

        With a `key`, it must return bytes, which are stored and returned to every repeat of the request.
        """
        if self._closed:
            raise _stopping()
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.append(_Job(work, key, reply))
        self._arrived.set()
        return await reply

    async def insist(self, work: Callable[[Transaction], T]) -> T:
        """As `transact`, but waits out a failing database, so `work` may run more than once."""
        while True:
            with suppress(Unavailable):
                return await self.transact(work)
            await asyncio.sleep(_RETRY_PAUSE_S)

    async def run(self) -> None:
        """Raises FencedError if another controller takes over the database."""
        group: list[_Job] = []
        with ThreadPoolExecutor(1, "weft-writer") as thread:
            try:
                while True:
                    group = await self._next_group()
                    await self._write(thread, group)
            finally:
                self._closed = True
                _fail([*group, *self._jobs], _stopping())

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
                self._publish(await loop.run_in_executor(thread, self._reload))
                self._in_doubt = False
            self._publish(await loop.run_in_executor(thread, self._commit, group))
        except FencedError:
            raise
        except Exception as error:
            if not self._in_doubt:
                log.error("a commit failed: %s", error, exc_info=not isinstance(error, StoreError))
            self._in_doubt = True
            _fail(group, Unavailable("STORE_FAILED", str(error)))
            return
        for job in group:
            if job.error is not None:
                _fail([job], job.error)
            elif not job.reply.done():
                job.reply.set_result(job.result)

    def _publish(self, changes: Changes) -> None:
        if changes:
            self.book.apply(changes)
            self.committed.emit(changes)

    def _commit(self, group: list[_Job]) -> Changes:
        tx = Transaction(self._fabric, self._ledger, self.book, self._store, self.grant_hooks, self._clock())
        answers = self._store.answers([(job.key.tenant, job.key.request_id) for job in group if job.key])
        for job in group:
            mark, tx.now_us = tx.mark(), self._clock()
            try:
                job.result = _answer_once(tx, job.work, job.key, answers) if job.key else job.work(tx)
            except Exception as error:
                job.error = error
                tx.roll_back(mark)
        try:
            if tx.changes:
                self._store.commit(tx.changes)
        except Exception:
            tx.roll_back()
            raise
        return tx.changes

    def _reload(self) -> Changes:
        """What the database has and the Book lacks."""
        snapshot, book = self._store.load(), self.book
        changes = Changes(
            intents={n: record for n, record in snapshot.intents.items() if record != book.intents.get(n)},
            grants={
                number: grant
                for number, grant in snapshot.grants.items()
                if number not in book.grants or grant.version != book.grants[number].version
            },
            events=self._store.events(after_sequence=book.last_sequence, limit=_ALL_EVENTS),
        )
        known = {*book.intents, *range(book.last_number + 1, snapshot.last_number + 1)}
        for number in known - snapshot.intents.keys():
            if ended := self._store.find_intent(number=number):
                changes.intents[number] = ended
        if changes:
            self._ledger = _ledger_of(self._fabric, snapshot)
        return changes


def _ledger_of(fabric: Fabric, snapshot: Snapshot) -> Ledger:
    ledger = Ledger(fabric)
    for number, record in snapshot.intents.items():
        ledger.book(request_of(record), snapshot.grants[number])
    return ledger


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


def _stopping() -> Unavailable:
    return Unavailable("STOPPING", "the controller is stopping")
