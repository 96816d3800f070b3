"""Marks the bookings whose repair is left to a planner process, and those that have gone ahead of them.

The marks are stored, so a restart finds them.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import NamedTuple

from controller.model.records import IntentRecord
from controller.service.state.status import Effect
from controller.service.state.transaction import Transaction
from controller.store.data_dictionary import Detail

REPAIRING = "REPAIRING"


class Progress(NamedTuple):
    # Those that need wait no longer.
    done: Collection[int]
    # Those that are to wait, each with what has broken its paths, if anything has.
    left: Mapping[int, str]
    # Those that have been given room, or will be.
    served: Collection[int]


def is_waiting(record: IntentRecord) -> bool:
    return Detail.AWAITS_REPAIR in record.details


def note(tx: Transaction, progress: Progress) -> None:
    for number in progress.done:
        tx.set_detail(number, Detail.AWAITS_REPAIR, None)
        tx.clear_condition(number, REPAIRING)
    for number, cause in progress.left.items():
        tx.set_detail(number, Detail.AWAITS_REPAIR, cause)
        if cause:
            tx.set_condition(number, REPAIRING, f"is being given new paths: {cause}", Effect.DEGRADE)
        else:
            tx.clear_condition(number, REPAIRING)
    records = list(tx.live_intents())
    highest = max((each.intent.priority for each in records if is_waiting(each)), default=None)
    for record in records:
        if highest is None or record.intent.priority >= highest:
            if Detail.WENT_AHEAD in record.details:
                tx.set_detail(record.number, Detail.WENT_AHEAD, None)
        elif record.number in progress.served:
            tx.set_detail(record.number, Detail.WENT_AHEAD, True)
