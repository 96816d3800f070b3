"""Keeps a StoreMirror of the database while another controller leads, and hands it over with the lease."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from controller.service.mirror import StoreMirror
from controller.store import Store, StoreError
from controller.store.commit_log import LostTrack

log = logging.getLogger(__name__)

_POLL_S = 0.1
_PREPARING_TURN_S = 0.5
# A standby that is further behind than this is not called ready.
_READY_WITHIN_S = 5.0
# After a failure that is not the database's, which another load would most likely only repeat.
_FAULT_PAUSE_S = 30.0
_LOADING = "it is loading the database"


class Standby:
    """`load` makes a StoreMirror of all that is stored, and is called in a thread."""

    def __init__(self, store: Store, load: Callable[[], StoreMirror]) -> None:
        self.mirror: StoreMirror | None = None
        self._store = store
        self._load = load
        self._problem = _LOADING
        # Why no standby could follow this database.
        self._obstacle = ""
        # When the mirror last had all that was committed.
        self._current_at = time.monotonic()
        self._loading: asyncio.Task[StoreMirror] | None = None
        self._steps: Iterator[None] = iter(())
        self._following: asyncio.Task[None] | None = None

    @property
    def is_loading(self) -> bool:
        """Or will be, as soon as it can reach the database."""
        return not (self.mirror or self._obstacle)

    @property
    def lag_s(self) -> float:
        """The age of what it holds. Until it holds anything, how long it has waited."""
        return time.monotonic() - self._current_at

    @property
    def problem(self) -> str:
        """Why it is not ready to take over at once, or nothing if it is."""
        if self._problem:
            return self._problem
        if not (self.mirror and self.mirror.workers.pids):
            return "its planners are starting"
        return "it is catching up" if self.lag_s > _READY_WITHIN_S else ""

    def describe(self) -> str:
        state = f"not ready, as {problem}" if (problem := self.problem) else "ready"
        return f"{state}, and {self.lag_s:.1f} s behind" if self.mirror else state

    def start(self) -> None:
        if not self._following or self._following.done():
            self._following = asyncio.create_task(self._follow())

    async def hand_over(self) -> StoreMirror | None:
        """With every commit, or None if it has nothing. Call it with the lease. The caller closes it."""
        await self._stop_following()
        try:
            if self._loading:
                # A load from before the lease was taken may have failed on an older schema.
                with suppress(Exception):
                    await self._finish_loading()
            if self.mirror:
                await self._take_in_commits(self.mirror)
        except StoreError:
            raise
        except Exception as error:
            self._drop(error)
        mirror, self.mirror, self._problem, self._obstacle = self.mirror, None, _LOADING, ""
        return mirror

    async def close(self) -> None:
        await self._stop_following()
        if self._loading:
            self._loading.cancel()
        if self.mirror:
            self.mirror.close()

    async def catch_up(self) -> None:
        """One round of following. Raises StoreError."""
        if not self.mirror:
            self._obstacle = "" if self._loading else await asyncio.to_thread(self._store.why_not_followable)
            self._problem = self._obstacle or _LOADING
            if self._obstacle:
                return
            await self._finish_loading()
        assert self.mirror
        try:
            await self._take_in_commits(self.mirror)
        except LostTrack as cause:
            self._drop(cause)
        else:
            self.mirror.keep_routed()
            await self._prepare(self.mirror)

    async def _follow(self) -> None:
        said, pause_s = _LOADING, 0.0
        if not self.mirror:
            self._current_at = time.monotonic()
        while True:
            await asyncio.sleep(pause_s)
            pause_s = _POLL_S
            try:
                await self.catch_up()
            except StoreError as error:
                self._problem = str(error)
            except Exception as error:
                log.exception("following the database failed")
                self._drop(error)
                self._problem, pause_s = f"following the database failed: {error}", _FAULT_PAUSE_S
            if self.problem != said:
                said = self.problem
                log.info("as a standby, this controller is %s", self.describe())

    async def _stop_following(self) -> None:
        if self._following:
            self._following.cancel()
            await asyncio.wait([self._following])

    async def _finish_loading(self) -> None:
        """A load goes on if the waiting is cancelled, since a takeover needs it."""
        if not self._loading:
            self._loading = asyncio.create_task(asyncio.to_thread(self._load))
        await asyncio.wait([self._loading])
        loaded, self._loading = self._loading, None
        self.mirror = loaded.result()
        self.mirror.start_planners()

    async def _take_in_commits(self, mirror: StoreMirror) -> None:
        await self._finish_steps()
        asked_at = time.monotonic()
        if sequel := await asyncio.to_thread(self._store.since, mirror.bookmark):
            self._steps = mirror.following(sequel)
            await self._finish_steps()
        self._current_at = asked_at

    async def _prepare(self, mirror: StoreMirror) -> None:
        """Does what would otherwise hold up the first calls after a takeover, in turns with following."""
        turn_ends_at = time.monotonic() + _PREPARING_TURN_S
        for _ in mirror.preparing():
            if time.monotonic() > turn_ends_at:
                self._problem = self._problem and "it is indexing what it has loaded"
                return
            await asyncio.sleep(0)
        self._problem = ""

    async def _finish_steps(self) -> None:
        for _ in self._steps:
            await asyncio.sleep(0)

    def _drop(self, cause: Exception) -> None:
        mirror, self.mirror, self._steps, self._problem = self.mirror, None, iter(()), _LOADING
        if mirror:
            log.info("loading the database again: %s", cause)
            mirror.close()
