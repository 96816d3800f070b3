"""Fences in every host that an isolated intent names, even one whose traffic never crosses the fabric."""

from __future__ import annotations

from controller.compiler.desired import GrantOptions
from controller.model.grant import Grant
from controller.model.records import IntentRecord
from controller.model.traffic import hosts_of
from controller.service.controller import Controller
from controller.service.state.transaction import Transaction

# Stored with each grant, because the installer does not resolve names.
_MEMBERS = "isolated_hosts"


def register(controller: Controller) -> None:
    controller.writer.grant_hooks.append(_note_members)
    controller.installer.options_hooks.append(_fence)


def _note_members(tx: Transaction, record: IntentRecord, grant: Grant) -> None:
    if record.intent.isolate:
        tx.set_detail(record.number, _MEMBERS, hosts_of(tx.fabric, record.intent).tolist())


def _fence(record: IntentRecord, options: GrantOptions) -> GrantOptions:
    members = record.details.get(_MEMBERS)
    return options._replace(members=tuple(members)) if members else options
