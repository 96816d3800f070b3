"""Gives room that comes free to the intents that lack some, highest priority first.

An intent under notice is reprieved if what displaced it has gone, an elastic one grows towards its full rate,
and one that fell back on its reserve is widened again.
"""

from __future__ import annotations

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from controller.model.grant import Grant
from controller.model.records import Changes, IntentRecord
from controller.planning.admission.freed_room import FreedRoom, gives_up_room, has_room_at_its_nics
from controller.service.admission.bookings import Admission
from controller.service.admission.preemption import MADE_ROOM
from controller.service.planners.pool import OverBudget, Planners, tenants_turn
from controller.service.planners.rota import Rota
from controller.service.state import status
from controller.service.state.transaction import NARROWED, Transaction, request_of
from controller.service.state.writer import Writer
from controller.store.data_dictionary import Detail, DocumentKind
from intents.syntax.units import format_rate

log = logging.getLogger(__name__)

# Each try is a full admission, so a burst of endings shares one round.
_PAUSE_S = 0.2
_CAPACITY = (DocumentKind.HEALTH, DocumentKind.DRAIN, DocumentKind.MESH, DocumentKind.QUOTA)
_FREES_NOTHING = (NARROWED, MADE_ROOM, "WIDENED", "ROOM_FREED")
# Reprieves come first, or an intent would in effect preempt another by growing.
_REPRIEVING, _SIFTING, _GROWING = range(3)

_Step: TypeAlias = Callable[[Admission, Transaction, IntentRecord], None]


class Regrowth:
    def __init__(self, writer: Writer, planners: Planners, admission: Admission) -> None:
        # How many times it has planned an intent again.
        self.tries = 0
        self._writer = writer
        self._planners = planners
        self._admission = admission
        self._grants: dict[int, Grant] = {}
        self._wanting: set[int] = set()
        self._due: set[int] = set()
        # Room may have come free just before a restart.
        self._freed = FreedRoom(writer.fabric, everywhere=True)
        self._wake = asyncio.Event()
        self._wake.set()
        self._rota = Rota()
        # By tenant, those that freed room may help.
        self._near: defaultdict[str, set[int]] = defaultdict(set)
        self._follow(Changes(intents=writer.cache.intents))
        writer.committed.listen(self._follow)
        planners.may_have_missed_room.listen(self._look_again)

    @property
    def busy(self) -> bool:
        return self._rota.busy or bool(self._wanting and self._wake.is_set())

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._rota.run())
            while await self._wake.wait():
                self._wake.clear()
                self._hand_out()
                await asyncio.sleep(_PAUSE_S if self._wanting else 0)

    def _hand_out(self) -> None:
        cache, due, self._due = self._writer.cache, self._due, set()
        freed, self._freed = self._freed, FreedRoom(self._writer.fabric)
        for number in self._wanting:
            record = cache.intents[number]
            if (cut := record.details.get(Detail.PREEMPTION)) and cut["by"] not in cache.intents:
                rank = _REPRIEVING, -record.intent.priority, number
                self._rota.add(record.tenant, rank, partial(self._try_reprieve, record))
            if number in due or freed.may_help(cache.grants[number]):
                self._near[record.tenant].add(number)
        for tenant in self._near:
            self._rota.add(tenant, (_SIFTING,), partial(self._sift, tenant))

    async def _try_reprieve(self, record: IntentRecord) -> None:
        await self._try(_reprieve, record)
        await self._writer.transact(partial(_close_notice, record.number))

    async def _sift(self, tenant: str) -> None:
        near = self._near.pop(tenant, set())
        try:
            promising = await self._planners.ask(tenants_turn(tenant), partial(_promising, list(near)))
        except OverBudget:
            promising = list(near)
        except BaseException:
            self._near[tenant] |= near
            raise
        for record in filter(None, map(self._writer.cache.intents.get, promising)):
            rank = _GROWING, -record.intent.priority, record.number
            self._rota.add(tenant, rank, partial(self._try, _grow, record))

    async def _try(self, step: _Step, record: IntentRecord) -> None:
        self.tries += 1
        work = partial(_take, step, self._admission, record.number)
        try:
            await self._planners.transact(tenants_turn(record.tenant), work)
        except OverBudget as error:
            log.warning("intent %d stays as it is: %s", record.number, error)

    def _look_again(self, number: int) -> None:
        if number in self._wanting:
            self._due.add(number)
            self._wake.set()

    def _follow(self, changes: Changes) -> None:
        no_smaller = {event.number for event in changes.events if event.reason in _FREES_NOTHING}
        given_up = []
        for number, record in changes.intents.items():
            old, new = self._grants.pop(number, None), self._writer.cache.grants.get(number)
            if old and old is not new and (not new or number not in no_smaller or gives_up_room(old, new)):
                given_up.append(old)
            if new:
                self._grants[number] = new
            if new and (
                _is_short(record, new)
                or not record.details.keys().isdisjoint((Detail.WAS_WIDE, Detail.PREEMPTION))
            ):
                self._wanting.add(number)
            else:
                self._wanting.discard(number)
        for grant in given_up if self._wanting else ():
            self._freed.add(grant)
            self._wake.set()
        if any(kind in _CAPACITY for kind, _ in changes.documents):
            self._freed.everywhere = True
            self._wake.set()


def _take(step: _Step, admission: Admission, number: int, tx: Transaction) -> None:
    tx.refresh(number)
    if record := tx.live(number):
        step(admission, tx, record)


def _promising(numbers: list[int], tx: Transaction) -> list[int]:
    records = filter(None, map(tx.live, numbers))
    return [each.number for each in records if Detail.WAS_WIDE in each.details or _may_grow(tx, each)]


def _may_grow(tx: Transaction, record: IntentRecord) -> bool:
    """One that has lost a NIC may grow though its other NICs are full."""
    return _is_short(record, tx.grant(record.number)) and (
        Detail.SHORTFALL in record.details
        or has_room_at_its_nics(tx.planner.reservations, record.number, tx.now_us)
    )


def _reprieve(admission: Admission, tx: Transaction, record: IntentRecord) -> None:
    cut = record.details.get(Detail.PREEMPTION)
    if cut and not tx.live(cut["by"]) and record.window.end_us == cut["at_us"]:
        whole = replace(record, window=record.window._replace(end_us=cut["end_us"]))
        whole = status.with_detail(whole, Detail.PREEMPTION, None)
        grant = admission.replan(tx, whole)
        if isinstance(grant, Grant) and set(grant.circuits) <= set(tx.grant(record.number).circuits):
            tx.book(whole, grant, "PREEMPTION_WITHDRAWN", "REPRIEVED", "what was to displace it has gone")


def _close_notice(number: int, tx: Transaction) -> None:
    """An intent gets one try at a reprieve."""
    if (
        (record := tx.live(number))
        and (cut := record.details.get(Detail.PREEMPTION))
        and not tx.live(cut["by"])
    ):
        tx.set_detail(number, Detail.PREEMPTION, None)


def _grow(admission: Admission, tx: Transaction, record: IntentRecord) -> None:
    old = tx.grant(record.number)
    new = admission.replan(tx, record) if _may_grow(tx, record) else None
    if isinstance(new, Grant) and new.held_bps[0] > old.held_bps[0] and new.circuits == old.circuits:
        tx.replace_grant(record.number, new, "ROOM_FREED", f"now holds {format_rate(new.held_bps[0])}")
    elif Detail.WAS_WIDE in record.details:
        _widen(tx, record)


def _widen(tx: Transaction, record: IntentRecord) -> None:
    old = tx.grant(record.number)
    (_, new), *others = tx.planner.widen(request_of(record), old, tx.now_us)
    if not others and new.promises_more_than(old):
        what = "covers any algorithm" if old.ring_only else f"is {new.assurance}"
        tx.replace_grant(record.number, new, "WIDENED", f"{what} again")


def _is_short(record: IntentRecord, grant: Grant) -> bool:
    return record.intent.min_bandwidth_bps is not None and grant.held_bps[0] < grant.requested_bps[0]
