"""Gives room that comes free to the intents that lack some, highest priority first.

An intent under notice is reprieved if what displaced it has gone, an elastic one grows towards its full rate,
and one that fell back on its reserve is widened again.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from controller.model.grant import Grant
from controller.model.records import Changes, IntentRecord
from controller.service.admission.bookings import Admission
from controller.service.admission.preemption import NOTICE
from controller.service.state.transaction import Transaction, request_of
from controller.service.state.writer import Writer
from controller.store.data_dictionary import Detail, DocumentKind
from intents.syntax.units import format_rate

# Each try is a full admission, so a burst of endings shares one round.
_PAUSE_S = 0.2
_CAPACITY = (DocumentKind.HEALTH, DocumentKind.DRAIN, DocumentKind.MESH)


class Regrowth:
    def __init__(self, writer: Writer, admission: Admission) -> None:
        self._writer = writer
        self._admission = admission
        self._wanting: set[int] = set()
        self._freed = asyncio.Event()
        self._trying = False
        self._follow(Changes(intents=writer.cache.intents))
        # Room may have come free just before a restart.
        self._freed.set()
        writer.committed.listen(self._follow)

    @property
    def busy(self) -> bool:
        return self._trying or bool(self._wanting and self._freed.is_set())

    async def run(self) -> None:
        while await self._freed.wait():
            self._freed.clear()
            records = [self._writer.cache.intents[number] for number in self._wanting]
            records.sort(key=lambda each: (-each.intent.priority, each.number))
            # Reprieves come first, or an intent would in effect preempt another by growing.
            steps = [(self._reprieve, each) for each in records if Detail.PREEMPTION in each.details]
            steps += [(self._grow, each) for each in records]
            self._trying = True
            try:
                for step, record in steps:
                    await self._writer.transact_with_retry(partial(_try, step, record.number))
            finally:
                self._trying = False
            await asyncio.sleep(_PAUSE_S if records else 0)

    def _follow(self, changes: Changes) -> None:
        for number, record in changes.intents.items():
            if record.live and (
                _is_short(record, self._writer.cache.grants[number])
                or not record.details.keys().isdisjoint((Detail.WAS_WIDE, Detail.PREEMPTION))
            ):
                self._wanting.add(number)
            else:
                self._wanting.discard(number)
        if (
            not all(record.live for record in changes.intents.values())
            or any(event.kind in ("AMENDED", NOTICE) for event in changes.events)
            or any(kind in _CAPACITY for kind, _ in changes.documents)
        ):
            self._freed.set()

    def _reprieve(self, tx: Transaction, record: IntentRecord) -> None:
        cut = record.details.get(Detail.PREEMPTION)
        if not cut or tx.live(cut["by"]):
            return
        tx.set_detail(record.number, Detail.PREEMPTION, None)
        if (current := tx.live(record.number)) and current.window.end_us == cut["at_us"]:
            whole = replace(current, window=current.window._replace(end_us=cut["end_us"]))
            grant = self._admission.replan(tx, whole)
            if isinstance(grant, Grant) and set(grant.circuits) <= set(tx.grant(record.number).circuits):
                tx.book(whole, grant, "PREEMPTION_WITHDRAWN", "REPRIEVED", "what was to displace it has gone")

    def _grow(self, tx: Transaction, record: IntentRecord) -> None:
        old = tx.grant(record.number)
        new = self._admission.replan(tx, record) if _is_short(record, old) else None
        if isinstance(new, Grant) and new.held_bps[0] > old.held_bps[0] and new.circuits == old.circuits:
            tx.replace_grant(record.number, new, "ROOM_FREED", f"now holds {format_rate(new.held_bps[0])}")
        elif Detail.WAS_WIDE in record.details:
            _widen(tx, record)


def _try(step: Callable[[Transaction, IntentRecord], None], number: int, tx: Transaction) -> None:
    tx.refresh(number)
    if record := tx.live(number):
        step(tx, record)


def _widen(tx: Transaction, record: IntentRecord) -> None:
    old = tx.grant(record.number)
    (_, new), *others = tx.planner.widen(request_of(record), old, tx.now_us)
    if not others and new.promises_more_than(old):
        what = "covers any algorithm" if old.ring_only else f"is {new.assurance}"
        tx.replace_grant(record.number, new, "WIDENED", f"{what} again")


def _is_short(record: IntentRecord, grant: Grant) -> bool:
    return record.intent.min_bandwidth_bps is not None and grant.held_bps[0] < grant.requested_bps[0]
