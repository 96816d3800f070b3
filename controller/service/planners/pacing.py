"""Spaces out a tenant's large commits. Each is one transaction, for which everybody's changes wait."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Hashable
from contextlib import asynccontextmanager

from controller.service.planners.plans import Plan
from controller.service.state.cache import IntentCache
from controller.service.state.transaction import Booked

# A plan that books or ends more intents than this is large.
LARGE = 32
_PAUSE_PER_SECOND = 30
# Well inside a client's usual deadline.
_LONGEST_PAUSE_S = 15.0


class CommitPacer:
    def __init__(self, cache: IntentCache, clock: Callable[[], float] = time.monotonic) -> None:
        self._cache, self._clock = cache, clock
        # By queue, when its next large commit may start.
        self._free_at: dict[Hashable, float] = {}

    @asynccontextmanager
    async def committing(self, queue: Hashable, plan: Plan | None) -> AsyncIterator[None]:
        if plan is None or len(plan.steps) <= LARGE:
            yield
            return
        await asyncio.sleep(self.pause_s(queue, plan))
        started = self._clock()
        try:
            yield
        finally:
            now = self._clock()
            self._free_at = {each: at for each, at in self._free_at.items() if at > now}
            self._free_at[queue] = now + min(_PAUSE_PER_SECOND * (now - started), _LONGEST_PAUSE_S)

    def pause_s(self, queue: Hashable, plan: Plan) -> float:
        """Nothing if no other tenant has a booking, since then nobody is kept waiting."""
        asker = next((step.record.tenant for step in reversed(plan.steps) if isinstance(step, Booked)), None)
        if all(record.tenant == asker for record in self._cache.intents.values()):
            return 0
        return max(self._free_at.get(queue, 0) - self._clock(), 0)
