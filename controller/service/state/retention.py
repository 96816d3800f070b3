"""Deletes ended intents, events, answers and audit entries once they are older than the operator keeps them.

Rows are found off the writer, which then deletes one small slice between other work.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from functools import partial

from controller.model.records import Deletion
from controller.model.time import SECOND_US
from controller.service.settings import Settings
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.store import pruning
from controller.store.data_dictionary import DocumentKind

# Ages grow at most this many times as fast as real time, so a clock that steps forward wipes nothing out.
CATCH_UP = 10
_PASS_S = 300.0
_SLICE_PAUSE_S = 0.02
_CLOCK = "clock"


class Retention:
    def __init__(
        self, writer: Writer, settings: Settings, monotonic: Callable[[], float] = time.monotonic
    ) -> None:
        self._writer = writer
        self._retention_us = settings.retention_us
        self._monotonic = monotonic
        self._trusted_us, self._trusted_at = writer.clock(), monotonic()
        if self._retention_us is not None:
            # The clock may have stepped while no controller ran. A new setting takes effect at once.
            stored = writer.store.documents(DocumentKind.RETENTION).get(_CLOCK)
            if stored and stored["retention_us"] == self._retention_us:
                self._trusted_us = stored["now_us"]

    async def run(self) -> None:
        while self._retention_us is not None:
            await self.prune()
            await asyncio.sleep(_PASS_S)

    async def prune(self) -> None:
        """Returns when nothing that is old enough is left."""
        if self._retention_us is None:
            return
        now_us = self._trusted_now()
        note = {"now_us": now_us, "retention_us": self._retention_us}
        await self._writer.transact_with_retry(
            lambda tx: tx.put_document(DocumentKind.RETENTION, _CLOCK, note)
        )
        for finder in pruning.FINDERS:
            while deletion := await asyncio.to_thread(self._find, finder, now_us - self._retention_us):
                await self._writer.transact_with_retry(partial(_delete, deletion))
                await asyncio.sleep(_SLICE_PAUSE_S)

    def _trusted_now(self) -> int:
        at = self._monotonic()
        latest_us = self._trusted_us + round((at - self._trusted_at) * CATCH_UP * SECOND_US)
        self._trusted_us, self._trusted_at = min(self._writer.clock(), latest_us), at
        return self._trusted_us

    def _find(self, finder: pruning.Finder, before_us: int) -> Deletion:
        with self._writer.store.reading() as connection:
            return finder(connection, before_us)


def _delete(deletion: Deletion, tx: Transaction) -> None:
    tx.changes.deletions.append(deletion)
    tx.on_roll_back(tx.changes.deletions.pop)
