"""What follows whenever an intent is given a grant, on the writer and in the planners alike."""

from __future__ import annotations

from collections.abc import Mapping

from controller.model.grant import FibrePair, Grant
from controller.model.records import IntentRecord
from controller.service.enforcement import isolation
from controller.service.healing import repair
from controller.service.optical import stages
from controller.service.state.transaction import Transaction
from controller.store.data_dictionary import DocumentKind


def on_grant(troubles: Mapping[FibrePair, str], tx: Transaction, record: IntentRecord, grant: Grant) -> None:
    """`troubles` says what is wrong with each circuit that will not light."""
    if len(tx.fabric.optical_switches):
        known = stages.stages_in(tx.documents(DocumentKind.CIRCUIT)) if grant.circuits else {}
        stages.gate(tx, record.number, known, troubles)
    repair.forget_if_whole(tx, record, grant)
    isolation.note_members(tx, record)
