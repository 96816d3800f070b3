"""Becoming the one controller that commits and writes to switches, and knowing when that is over.

Commits are fenced by the epoch. Switches cannot be fenced, so a leader trusts its lease for only two thirds
of its length, counted from before it asked to renew. A standby waits for the whole length, counted from
after it saw the last renewal. The last third is for writes that are already on their way. After
that the leader steps down, since it may be cut off from the database and so never hear of its successor.
"""

from __future__ import annotations

import asyncio
import logging
import math
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from controller.store import FencedError, Store, StoreError
from controller.store.errors import SchemaError
from controller.store.leader_lease import LeaseRow

log = logging.getLogger(__name__)

_TRUSTED_SHARE = 2 / 3
_RENEWALS_PER_LEASE = 8
_POLL_S = 0.1
# A controller that is still loading leaves a free lease for this long to any that is ready.
_HOLD_BACK_S = 1.0


def _uptime_s() -> float:
    # Linux's monotonic clock stops while the machine is suspended, and the lease does not.
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Leadership:
    """On a database that cannot be shared there is no lease: the file's lock makes this the leader."""

    def __init__(self, store: Store, name: str, lease_s: float) -> None:
        # Why it may not act now, as a stable code and in words. Meaningful only while `holds` is false.
        self.obstacle = ("NOT_LEADER", "this controller is starting")
        self._store = store
        self._name = name
        self._lease_s = lease_s
        self._trusted_until = -math.inf
        self._last_epoch: int | None = None
        store.lease_holds = self.holds

    def holds(self) -> bool:
        """Any thread may ask."""
        return _uptime_s() < self._trusted_until

    def is_lost(self) -> bool:
        """Whether another controller has taken over, or may have by now."""
        return _uptime_s() >= self._trusted_until + self._lease_s * (1 - _TRUSTED_SHARE)

    @asynccontextmanager
    async def term(
        self, standing_by: Callable[[], object], is_loading: Callable[[], bool]
    ) -> AsyncIterator[None]:
        """Waits for the lease, and renews it during the block, which must end once it `is_lost`."""
        if not self._store.shared:
            self._store.take_over()
            self._trusted_until = math.inf
            yield
            return
        asked_at, self._last_epoch = await self._campaign(standing_by, is_loading)
        self._trust_from(asked_at)
        stop = threading.Event()
        # A thread, so that the lease outlasts a busy event loop; a daemon, as a dead server can hang it.
        keeper = threading.Thread(
            target=self._keep, args=(self._last_epoch, stop), name="weft-lease", daemon=True
        )
        keeper.start()
        try:
            await asyncio.to_thread(self._store.upgrade)
            yield
        finally:
            if self.holds():
                self.obstacle = ("NOT_LEADER", "this controller no longer leads")
            stop.set()
            await asyncio.to_thread(keeper.join, self._lease_s)
            self._trusted_until = -math.inf

    async def _campaign(
        self, standing_by: Callable[[], object], is_loading: Callable[[], bool]
    ) -> tuple[float, int]:
        seen: LeaseRow | None = None
        seen_at = 0.0
        while True:
            try:
                row = await asyncio.to_thread(self._store.lease.read)
                now = _uptime_s()
                if row != seen:
                    seen, seen_at = row, now
                if (row.epoch, row.holder) == (self._last_epoch, self._name):
                    # It could not free the lease when it stepped down, and a standby may be readier now.
                    # Unlike a release, a claim gets past a session that has stalled.
                    await asyncio.to_thread(self._store.lease.claim, row, "", 0)
                    continue
                free_for_s = now - seen_at - (row.duration_ms / 1000 if row.holder else 0)
                if free_for_s >= 0:
                    if free_for_s < _HOLD_BACK_S and is_loading():
                        await asyncio.sleep(_POLL_S / 5)
                        continue
                    claim = (row, self._name, round(self._lease_s * 1000))
                    if epoch := await asyncio.to_thread(self._store.claim, *claim):
                        return now, epoch
                    continue
                self._note("NOT_LEADER", f"this controller is a standby; {row.holder} leads", logging.INFO)
            except SchemaError:
                raise
            except StoreError as error:
                # The leader could not renew either, so it gets a whole lease in which to come back.
                seen = None
                self._note("STORE_FAILED", str(error), logging.ERROR)
            standing_by()
            await asyncio.sleep(_POLL_S)

    def _keep(self, epoch: int, stop: threading.Event) -> None:
        while not stop.wait(self._lease_s / _RENEWALS_PER_LEASE):
            asked_at = _uptime_s()
            try:
                self._store.lease.renew(epoch)
                failure = None
            except StoreError as error:
                failure = error
            # A call that hung may return in a later term, which it must not touch.
            if stop.is_set():
                break
            if isinstance(failure, FencedError):
                self._trusted_until, self.obstacle = -math.inf, ("NOT_LEADER", str(failure))
                return
            if failure:
                self._note("STORE_FAILED", str(failure), logging.ERROR)
            else:
                self._trust_from(asked_at)
        with suppress(StoreError):
            self._store.lease.release(epoch)

    def _trust_from(self, asked_at: float) -> None:
        self._trusted_until = asked_at + self._lease_s * _TRUSTED_SHARE
        self.obstacle = ("NOT_LEADER", "this controller could not renew its lease in the database in time")

    def _note(self, reason: str, message: str, level: int) -> None:
        if (reason, message) != self.obstacle:
            log.log(level, "%s", message)
        self.obstacle = (reason, message)
