"""Moves pinned paths when that is all that stands between an intent and its admission."""

from __future__ import annotations

from controller.model.grant import Grant, Refusal
from controller.model.records import IntentRecord
from controller.planning.admission.rearranging import rearrange
from controller.service.access.callers import Caller
from controller.service.admission.preemption import MADE_ROOM
from controller.service.controller import Controller
from controller.service.state.transaction import Transaction, request_of


def register(controller: Controller) -> None:
    # Ahead of preemption, which registers earlier: nobody is displaced if a move will do.
    controller.admission.reviews.insert(0, _review)


def _review(
    tx: Transaction, caller: Caller, record: IntentRecord, outcome: Grant | Refusal
) -> Grant | Refusal:
    if isinstance(outcome, Grant):
        return outcome

    def may_disturb(number: int) -> bool:
        other = tx.live(number)
        return other is not None and caller.sees(other.tenant)

    found = rearrange(tx.planner.reservations, request_of(record), outcome, tx.now_us, may_disturb)
    if isinstance(found, Refusal):
        return found
    for _, grant in found.moved:
        tx.replace_grant(grant.number, grant, MADE_ROOM, "keeps its rate, on other paths")
    return found.grant
