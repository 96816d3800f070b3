"""Moves what a part has gathered in memory to the database, in a thread, and loses none of it on the way."""

from __future__ import annotations

import asyncio
import logging
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from controller.model.time import SECOND_US, Clock
from controller.store import StoreError

log = logging.getLogger(__name__)

Batch = TypeVar("Batch")

_TIDY_US = 60 * SECOND_US


@dataclass(kw_only=True)
class Saver(Generic[Batch]):
    """`take` and `put_back` run on the event loop. `tidy` is given the time, at most once a minute."""

    what: str
    clock: Clock
    take: Callable[[], Batch]
    write: Callable[[Batch], None]
    put_back: Callable[[Batch], None]
    tidy: Callable[[int], None]
    tidied_us: int = 0
    due: asyncio.Event = field(default_factory=asyncio.Event)
    # Held while a batch moves, so that a reader who holds it finds everything once.
    moving: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The last save, as the controller stops, must come after one that is under way or waiting for a thread.
    _taken: deque[Batch] = field(default_factory=deque)
    _writing: threading.Lock = field(default_factory=threading.Lock)

    async def run(self) -> None:
        try:
            while True:
                await self.due.wait()
                self.due.clear()
                await self.save()
        except asyncio.CancelledError:
            self._taken.append(self.take())
            with suppress(StoreError):
                self._write()
            raise

    async def save(self) -> None:
        async with self.moving:
            self._taken.append(batch := self.take())
            try:
                await asyncio.to_thread(self._write)
            except StoreError as error:
                log.debug("%s stays in memory for now: %s", self.what, error)
                self.put_back(batch)
                return
            if abs(self.clock() - self.tidied_us) >= _TIDY_US:
                self.tidied_us = self.clock()
                try:
                    await asyncio.to_thread(self.tidy, self.tidied_us)
                except StoreError as error:
                    log.debug("old %s is not rolled up for now: %s", self.what, error)

    def _write(self) -> None:
        with self._writing:
            while self._taken:
                self.write(self._taken.popleft())
