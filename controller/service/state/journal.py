"""Committed events, for watchers. Each watcher pulls at its own pace, so a slow one holds nobody up."""

from __future__ import annotations

import asyncio
import logging
from collections import deque
from collections.abc import AsyncIterator
from itertools import islice

from controller.model.records import Changes, EventRecord
from controller.store import Store
from intents.client.errors import Unavailable

log = logging.getLogger(__name__)

# A watcher that is further behind than this reads from the database.
RECENT_EVENTS = 4096
_PAGE = 256


class Journal:
    def __init__(self, store: Store, last_sequence: int) -> None:
        self.last_sequence = last_sequence
        self._store = store
        self._recent: deque[EventRecord] = deque(maxlen=RECENT_EVENTS)
        self._grew = asyncio.Event()
        self._closed = False

    def append(self, changes: Changes) -> None:
        if changes.events:
            self._recent.extend(changes.events)
            self.last_sequence = changes.events[-1].sequence
            self._grew.set()
            self._grew = asyncio.Event()

    def close(self) -> None:
        """Ends every watch, so that a shutdown need not wait for them."""
        self._closed = True
        self._grew.set()

    async def follow(self, after_sequence: int) -> AsyncIterator[EventRecord]:
        while not self._closed:
            behind = self.last_sequence - after_sequence
            if behind <= 0:
                await self._grew.wait()
                continue
            if behind <= len(self._recent):
                events = list(islice(reversed(self._recent), behind))[::-1]
            else:
                # The database may be one commit ahead of what has been published.
                limit = min(behind, _PAGE)
                events = await asyncio.to_thread(
                    self._store.events, after_sequence=after_sequence, limit=limit
                )
            for event in events:
                yield event
                after_sequence = event.sequence
        raise Unavailable("STOPPING", "the controller is stopping")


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
