"""Fences in every host that an isolated intent names, even one whose traffic never crosses the fabric."""

from __future__ import annotations

from controller.model.records import IntentRecord
from controller.model.traffic import hosts_of
from controller.service.state.transaction import Transaction
from controller.store.data_dictionary import Detail


def note_members(tx: Transaction, record: IntentRecord) -> None:
    """With each grant, because the installer does not resolve names."""
    if record.intent.isolate:
        tx.set_detail(record.number, Detail.ISOLATED_HOSTS, hosts_of(tx.fabric, record.intent).tolist())


def members(record: IntentRecord) -> tuple[int, ...]:
    return tuple(record.details.get(Detail.ISOLATED_HOSTS, ()))
