"""Orders the work that the controller does for tenants on its own account.

Jobs run one at a time, by rank, so the higher priority has the first pick of any room. But a tenant holds
the others up only for a moment. After that they pass it, until it has no work left.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from heapq import heappop, heappush
from typing import TypeAlias

from intents.client.errors import ResourceExhausted, Unavailable

log = logging.getLogger(__name__)

PATIENCE_S = 1.0
_RETRY_PAUSE_S = 0.5

Rank: TypeAlias = tuple[int, ...]
Job: TypeAlias = Callable[[], Awaitable[None]]


@dataclass
class _Lane:
    jobs: dict[Rank, Job] = field(default_factory=dict)
    heap: list[Rank] = field(default_factory=list)
    running: Rank | None = None
    started_s: float = 0.0
    spent_s: float = 0.0

    @property
    def rank(self) -> Rank:
        return self.heap[0] if self.running is None else self.running


class Rota:
    def __init__(self, patience_s: float = PATIENCE_S) -> None:
        self._patience_s = patience_s
        self._lanes: dict[str, _Lane] = {}
        self._changed = asyncio.Event()

    @property
    def busy(self) -> bool:
        return bool(self._lanes)

    def add(self, tenant: str, rank: Rank, job: Job) -> None:
        """The lowest rank goes first. It replaces a job of that tenant and rank that has yet to start."""
        lane = self._lanes.setdefault(tenant, _Lane())
        if rank not in lane.jobs:
            heappush(lane.heap, rank)
        lane.jobs[rank] = job
        self._changed.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._changed.clear()
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._start_jobs(tasks)):
                        await self._changed.wait()

    def _start_jobs(self, tasks: asyncio.TaskGroup) -> float | None:
        """Gives how long the rest must wait, if any must."""
        now_s = time.monotonic()
        for tenant, lane in sorted(self._lanes.items(), key=lambda each: each[1].rank):
            if lane.running is None:
                lane.running, lane.started_s = heappop(lane.heap), now_s
                tasks.create_task(self._work(tenant, lane, lane.jobs.pop(lane.running)))
            if (left_s := self._patience_s - lane.spent_s - (now_s - lane.started_s)) > 0:
                return left_s
        return None

    async def _work(self, tenant: str, lane: _Lane, job: Job) -> None:
        while True:
            try:
                await job()
            except (Unavailable, ResourceExhausted):
                await asyncio.sleep(_RETRY_PAUSE_S)
                continue
            except Exception:
                log.exception("work for the tenant %r failed", tenant)
            break
        lane.running, lane.spent_s = None, lane.spent_s + time.monotonic() - lane.started_s
        if not lane.jobs:
            del self._lanes[tenant]
        self._changed.set()
