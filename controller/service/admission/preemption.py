"""Lets an intent with `preempt` displace lower priorities, and reprieves them if it goes away in time."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from functools import partial

from controller.model.grant import Grant, Refusal
from controller.model.records import Changes, IntentRecord
from controller.planning.admission.preemption import Displacement, Holder, cut_short, preempt
from controller.service.access.callers import Caller
from controller.service.admission.quotas import Quotas
from controller.service.controller import Controller
from controller.service.state import status
from controller.service.state.status import IntentStatus
from controller.service.state.transaction import Transaction, request_of
from intents.model import State
from intents.syntax.units import format_rate, format_time

NOTICE = "PREEMPTION_NOTICE"
PREEMPTED = "PREEMPTED"
MADE_ROOM = "MADE_ROOM"
# With a victim under notice: who displaces it, where its window was cut, and where it used to end.
_CUT = "preemption"


def register(controller: Controller) -> None:
    controller.honoured.add("preempt")
    # First, so that the other reviews judge the grant that preemption wins.
    controller.admission.reviews.insert(0, _review)
    controller.add_task(_Reprieves(controller).run)


def _review(
    tx: Transaction, caller: Caller, record: IntentRecord, outcome: Grant | Refusal
) -> Grant | Refusal:
    if isinstance(outcome, Grant) or not record.intent.preempt:
        return outcome
    holders = [
        Holder(request_of(each), tx.grant(each.number), _notice_us(each))
        for each in tx.live_intents()
        if caller.sees(each.tenant) and each.window.end_us > tx.now_us
    ]
    may_wait = record.intent.start_us is None and tx.live(record.number) is None
    found = preempt(tx.fabric, tx.planner, request_of(record), holders, tx.now_us, may_wait)
    if found is None or isinstance(found, Refusal):
        return found or outcome
    for victim in found.victims:
        _displace(tx, victim, record)
    return found.grant


def _notice_us(record: IntentRecord) -> int:
    """A hold has nothing to checkpoint."""
    return 0 if record.state is State.HELD else record.intent.preemption_notice_us or 0


def _displace(tx: Transaction, victim: Displacement, by: IntentRecord) -> None:
    number = victim.number
    record = tx.live(number)
    assert record is not None
    who = by.intent.name if by.tenant == record.tenant else "another tenant's intent"
    who += f", of priority {by.intent.priority}"
    if victim.regrant:
        held = format_rate(victim.regrant.held_bps[0])
        tx.replace_grant(number, victim.regrant, MADE_ROOM, f"holds {held} after making room for {who}")
    elif victim.end_us is None:
        tx.end(number, State.PREEMPTED, PREEMPTED, f"displaced by {who}")
    else:
        request, grant = cut_short(request_of(record), tx.grant(number), victim.end_us)
        cut = {"by": by.number, "at_us": victim.end_us, "end_us": record.window.end_us}
        if (earlier := record.details.get(_CUT)) and earlier["at_us"] == record.window.end_us:
            cut["end_us"] = earlier["end_us"]
        record = status.with_detail(replace(record, window=request.window), _CUT, cut)
        record = status.with_ending(record, IntentStatus(State.PREEMPTED, PREEMPTED, f"displaced by {who}"))
        tx.book(
            record, grant, NOTICE, PREEMPTED, f"will be displaced at {format_time(victim.end_us)} by {who}"
        )


class _Reprieves:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._awaited = {
            cut["by"] for each in controller.cache.intents.values() if (cut := each.details.get(_CUT))
        }
        self._wanted = asyncio.Event()
        if not self._awaited.issubset(controller.cache.intents):
            self._wanted.set()
        controller.writer.committed.listen(self._follow)

    async def run(self) -> None:
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            await self._controller.writer.transact_with_retry(
                partial(_reprieve, self._controller.feature(Quotas))
            )

    def _follow(self, changes: Changes) -> None:
        for record in changes.intents.values():
            if record.live and (cut := record.details.get(_CUT)):
                self._awaited.add(cut["by"])
        if gone := {number for number in self._awaited if number not in self._controller.cache.intents}:
            self._awaited -= gone
            self._wanted.set()


def _reprieve(quotas: Quotas, tx: Transaction) -> None:
    waiting = [each for each in tx.live_intents() if _CUT in each.details]
    for record in sorted(waiting, key=lambda each: (-each.intent.priority, each.number)):
        cut = record.details[_CUT]
        if tx.live(cut["by"]):
            continue
        tx.set_detail(record.number, _CUT, None)
        if (current := tx.live(record.number)) and current.window.end_us == cut["at_us"]:
            whole = replace(current, window=current.window._replace(end_us=cut["end_us"]))
            if not quotas.has_room_for(tx, whole):
                continue
            grant = tx.planner.decide(request_of(whole), tx.now_us, offers=False)
            if isinstance(grant, Grant) and set(grant.circuits) <= set(tx.grant(record.number).circuits):
                tx.book(whole, grant, "PREEMPTION_WITHDRAWN", "REPRIEVED", "what was to displace it has gone")
