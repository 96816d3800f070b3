"""Takes on a new topology, inside a transaction. What would hurt is undone unless it is forced."""

from __future__ import annotations

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal
from controller.model.records import IntentRecord
from controller.model.traffic import hosts_of
from controller.service.admission.bookings import Admission
from controller.service.healing import drains
from controller.service.healing.maintenance import MaintenanceOutcome, causes_in, may_go_ahead
from controller.service.healing.outages import Situation
from controller.service.healing.repair import repair, set_outages
from controller.service.state.transaction import Transaction
from intents.client.healing import Impact
from intents.errors import InputError
from intents.model import State


def recable(
    tx: Transaction, admission: Admission, fabric: Fabric, *, force: bool = False
) -> MaintenanceOutcome:
    old, untouched = tx.fabric, tx.mark()
    regrouped = [record for record in tx.live_intents() if _members_differ(old, fabric, record)]
    tx.set_fabric(fabric)
    tx.emit("TOPOLOGY_APPLIED", message="the topology has changed")
    for each in Situation.load(tx.documents).drains:
        if not len(each.target.cables_in(fabric)):
            drains.remove_drain(tx, each)
            tx.emit("DRAIN_ENDED", message=f"{each.target.name} is no longer in the topology")
    set_outages(tx.planner, causes_in(tx))
    regrouped.sort(key=lambda record: (-record.intent.priority, record.number))
    impacts = [impact for record in regrouped if (impact := _regroup(tx, admission, record))]
    impacts += repair(tx, causes_in(tx))
    if not may_go_ahead(impacts, force):
        tx.roll_back(untouched)
    return MaintenanceOutcome(may_go_ahead(impacts, force), impacts)


def _regroup(tx: Transaction, admission: Admission, record: IntentRecord) -> Impact | None:
    """Books an intent again for what its groups now mean. One that lost a NIC is left to the repair."""
    number, before_bps = record.number, int(tx.grant(record.number).held_bps[0])
    try:
        outcome = admission.replan(tx, record)
    except InputError as error:
        outcome = Refusal(reason="HOSTS_REMOVED", message=error.cause)
    if isinstance(outcome, Grant):
        tx.replace_grant(number, outcome, "MOVED", "has moved: its groups have changed")
        return Impact(record.intent.name, record.tenant, "MOVED", before_bps, int(outcome.held_bps[0]))
    if outcome.reason != "HOSTS_REMOVED" and number in tx.planner.affected(tx.now_us):
        return None
    tx.end(number, State.FAILED, outcome.reason, f"its groups have changed: {outcome.message}")
    return Impact(record.intent.name, record.tenant, "FAILED", before_bps, 0)


def _members_differ(old: Fabric, new: Fabric, record: IntentRecord) -> bool:
    """Whether its groups now mean other NICs, or nothing."""

    def nics(fabric: Fabric) -> list[int]:
        chosen = (
            np.isin(fabric.nic_host, hosts_of(fabric, record.intent)) & fabric.cable_present[fabric.nic_cable]
        )
        listed: list[int] = np.flatnonzero(chosen).tolist()
        return listed

    try:
        return nics(old) != nics(new)
    except InputError:
        return True
