"""Committed events, for watchers. Each watcher pulls at its own pace, so a slow one holds nobody up."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import AsyncGenerator
from itertools import islice

from controller.model.records import Changes, EventRecord
from controller.store import Store
from intents.client.errors import FailedPrecondition, Unavailable

log = logging.getLogger(__name__)

# A watcher that is further behind than this reads from the database.
RECENT_EVENTS = 4096
_PAGE = 256


class Journal:
    def __init__(self, store: Store, last_sequence: int) -> None:
        self.last_sequence = last_sequence
        self.last_deleted_sequence = store.last_deleted_sequence()
        self._store = store
        self._recent: deque[EventRecord] = deque(maxlen=RECENT_EVENTS)
        self._grew = asyncio.Event()
        self._closed = False

    def append(self, changes: Changes) -> None:
        if changes.events:
            self._recent.extend(changes.events)
            self.last_sequence = changes.events[-1].sequence
        deleted = [sequence for deletion in changes.deletions for sequence in deletion.events]
        self.last_deleted_sequence = max([self.last_deleted_sequence, *deleted])
        if changes.events or deleted:
            self._grew.set()
            self._grew = asyncio.Event()

    def close(self) -> None:
        """Ends every watch, so that a shutdown need not wait for them."""
        self._closed = True
        self._grew.set()

    def check_kept(self, after_sequence: int) -> None:
        if after_sequence < self.last_deleted_sequence:
            raise _expired()

    async def follow(self, after_sequence: int) -> AsyncGenerator[EventRecord | None, None]:
        """Gives None when older events have been deleted. It fails rather than leave out an event."""
        deleted = self.last_deleted_sequence
        while not self._closed:
            if deleted < self.last_deleted_sequence <= after_sequence:
                deleted = self.last_deleted_sequence
                yield None
                continue
            behind = self.last_sequence - after_sequence
            if behind <= 0:
                await self._grew.wait()
                continue
            if behind <= len(self._recent):
                events = list(islice(reversed(self._recent), behind))[::-1]
            else:
                # The database may be one commit ahead of what has been published.
                limit = min(behind, _PAGE)
                events = await asyncio.to_thread(self._read, after_sequence, limit)
            for event in events:
                yield event
                after_sequence = event.sequence
        raise Unavailable("STOPPING", "the controller is stopping")

    def _read(self, after_sequence: int, limit: int) -> list[EventRecord]:
        events = self._store.events(after_sequence=after_sequence, limit=limit)
        # Sequences have no gaps, except where events were deleted.
        if not events or events[-1].sequence != after_sequence + len(events):
            raise _expired()
        return events


def _expired() -> FailedPrecondition:
    message = (
        "events after the resume token are past their retention, and have been deleted; "
        "list again, and watch from there"
    )
    return FailedPrecondition("RESUME_TOKEN_EXPIRED", message)


def log_events(changes: Changes) -> None:
    for event in changes.events if log.isEnabledFor(logging.INFO) else ():
        fields = {
            "sequence": event.sequence,
            "tenant": event.tenant,
            "intent": event.details.get("name"),
            "id": event.details.get("id"),
            "state": event.state,
            "reason": event.reason,
            "detail": event.message,
        }
        log.info("%s", event.kind, extra={"fields": fields})
