"""Gives room that comes free to the elastic intents that hold less than they want, highest priority first."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from functools import partial

from controller.model.grant import Grant
from controller.model.records import Changes, IntentRecord
from controller.service.access.callers import Caller, Role
from controller.service.controller import Controller
from controller.service.state.transaction import Transaction
from intents.syntax.units import format_rate

# Each try is a full admission, so a burst of endings shares one round.
_PAUSE_S = 0.2


class Regrowth:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._short: set[int] = set()
        self._freed = asyncio.Event()
        self._follow(Changes(intents=controller.cache.intents))
        # Room may have come free just before a restart.
        self._freed.set()
        controller.writer.committed.listen(self._follow)

    async def run(self) -> None:
        while True:
            await self._freed.wait()
            self._freed.clear()
            records = [self._controller.cache.intents[number] for number in self._short]
            for record in sorted(records, key=lambda each: (-each.intent.priority, each.number)):
                await self._controller.writer.transact_with_retry(partial(self._grow, record.number))
            await asyncio.sleep(_PAUSE_S)

    def _follow(self, changes: Changes) -> None:
        grants = self._controller.cache.grants
        for number, record in changes.intents.items():
            if record.live and _is_short(record, grants[number]):
                self._short.add(number)
            else:
                self._short.discard(number)
        ended = not all(record.live for record in changes.intents.values())
        if ended or any(event.kind == "AMENDED" for event in changes.events):
            self._freed.set()

    def _grow(self, number: int, tx: Transaction) -> None:
        tx.refresh(number)
        if (record := tx.live(number)) is None:
            return
        mark, old = tx.mark(), tx.grant(number)
        meek = replace(record, intent=replace(record.intent, preempt=False))
        new = self._controller.admission.decide(tx, Caller("controller", record.tenant, Role.TENANT), meek)
        if isinstance(new, Grant) and new.held_bps[0] > old.held_bps[0] and new.circuits == old.circuits:
            tx.replace_grant(number, new, "ROOM_FREED", f"now holds {format_rate(new.held_bps[0])}")
        else:
            tx.roll_back(mark)


def _is_short(record: IntentRecord, grant: Grant) -> bool:
    return record.intent.min_bandwidth_bps is not None and grant.held_bps[0] < grant.requested_bps[0]


def register(controller: Controller) -> None:
    controller.add_task(Regrowth(controller).run)
