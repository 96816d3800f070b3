"""Widens a grant again that had to fall back on its reserve, once there is room."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from functools import partial

from controller.model.records import Changes
from controller.service.controller import Controller
from controller.service.state.transaction import WAS_WIDE, Transaction, request_of

# Room can also come back unannounced, as when a mended link has proved itself.
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.5, 60.0


class Rewidening:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._narrowed: set[int] = set()
        self._freed = asyncio.Event()
        self._follow(Changes(intents=controller.cache.intents))
        controller.writer.committed.listen(self._follow)

    async def run(self) -> None:
        pause_s = _FIRST_PAUSE_S
        while True:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._freed.wait(), pause_s if self._narrowed else None)
            pause_s = _FIRST_PAUSE_S if self._freed.is_set() else min(2 * pause_s, _LONGEST_PAUSE_S)
            self._freed.clear()
            records = [self._controller.cache.intents[number] for number in self._narrowed]
            for record in sorted(records, key=lambda each: (-each.intent.priority, each.number)):
                await self._controller.writer.transact_with_retry(partial(_widen, record.number))
            await asyncio.sleep(_FIRST_PAUSE_S if records else 0)

    def _follow(self, changes: Changes) -> None:
        before = len(self._narrowed)
        for number, record in changes.intents.items():
            if record.live and WAS_WIDE in record.details:
                self._narrowed.add(number)
            else:
                self._narrowed.discard(number)
        ended = not all(record.live for record in changes.intents.values())
        moved = any(event.number is None or event.kind == "AMENDED" for event in changes.events)
        if self._narrowed and (ended or moved or not before):
            self._freed.set()


def _widen(number: int, tx: Transaction) -> None:
    tx.refresh(number)
    if (record := tx.live(number)) is None:
        return
    old = tx.grant(number)
    (_, new), *others = tx.planner.widen(request_of(record), old, tx.now_us)
    if not others and new.promises_more_than(old):
        what = "covers any algorithm" if old.ring_only else f"is {new.assurance}"
        tx.replace_grant(number, new, "WIDENED", f"{what} again")


def register(controller: Controller) -> None:
    controller.add_task(Rewidening(controller).run)
