"""Draining, undraining and recabling, inside a transaction. What would hurt is undone unless it is forced."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Refusal
from controller.model.records import IntentRecord
from controller.model.traffic import hosts_of
from controller.service.admission.bookings import Admission
from controller.service.healing import drains
from controller.service.healing.drains import DrainOrder, Target
from controller.service.healing.outages import OutageCause, Situation, Urgency, cause_of, in_force
from controller.service.healing.repair import repair, set_outages
from controller.service.state.transaction import Transaction
from intents.client.errors import NotFound
from intents.client.healing import Impact
from intents.errors import InputError, did_you_mean
from intents.model import State
from intents.syntax.units import format_time


class MaintenanceOutcome(NamedTuple):
    accepted: bool
    impacts: list[Impact]


def causes_in(tx: Transaction) -> list[OutageCause]:
    return Situation.load(tx.documents).causes(tx.fabric, tx.now_us)


def drain(tx: Transaction, new: DrainOrder, *, force: bool = False) -> MaintenanceOutcome:
    """It replaces the target's drains that it overlaps, unless one is in force and the other scheduled."""
    untouched = tx.mark()
    for old in Situation.load(tx.documents).drains:
        alike = old.target == new.target and in_force(old, tx.now_us) == in_force(new, tx.now_us)
        if alike and old.window.overlaps(new.window):
            drains.remove_drain(tx, old)
    others = causes_in(tx)
    drains.store_drain(tx, new)
    when = "" if in_force(new, tx.now_us) else f" from {format_time(new.window.start_us)}"
    tx.emit(
        "DRAIN_CREATED", message=f"{new.target.name} is drained{when}" + (new.reason and f" ({new.reason})")
    )

    before_repair = tx.mark()
    impacts = repair(tx, [*others, cause_of(new, tx.fabric, Urgency.NOW)])
    if not _may_go_ahead(impacts, force):
        tx.roll_back(untouched)
        return MaintenanceOutcome(False, impacts)
    if when:
        # That was only a forecast: those whom it hurts keep what they have until the window comes.
        tx.roll_back(before_repair)
        repair(tx, causes_in(tx))
        for impact in impacts:
            if impact.hurts and (record := tx.named(impact.tenant, impact.name)):
                message = f"{new.target.name} will be drained{when}, which will cost it rate or protection"
                tx.emit("AT_RISK", record.number, "DRAIN_SCHEDULED", message)
    return MaintenanceOutcome(True, impacts)


def undrain(
    tx: Transaction, target: Target, author: str | None = None
) -> tuple[list[DrainOrder], list[Impact]]:
    """Ends the target's drains that are in force, or else its scheduled ones. `author` spares the others'."""
    everything = [each for each in Situation.load(tx.documents).drains if each.window.end_us > tx.now_us]
    found = [each for each in everything if _shares(each.target, target) and author in (None, each.author)]
    if not found:
        named = set(target.cables_in(tx.fabric).tolist())
        for each in everything:
            if named <= (cables := set(each.target.cables_in(tx.fabric).tolist())) or cables <= named:
                cause = f"{target.name} has no drain of its own, but {each.target.name} has"
                raise NotFound("NO_SUCH_DRAIN", cause)
        hint = did_you_mean(target.name, (each.target.name for each in everything))
        raise NotFound("NO_SUCH_DRAIN", f"{target.name} is not drained{hint}")
    ended = []
    for old in [each for each in found if in_force(each, tx.now_us)] or found:
        drains.remove_drain(tx, old)
        gone, kept = old.target.split(tx.fabric, target)
        if kept:
            drains.store_drain(tx, DrainOrder(kept, old.window, old.reason, old.author))
        ended.append(DrainOrder(gone, old.window, old.reason, old.author))
        tx.emit("DRAIN_ENDED", message=f"{gone.name} is undrained")
    return ended, repair(tx, causes_in(tx))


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
    if not _may_go_ahead(impacts, force):
        tx.roll_back(untouched)
    return MaintenanceOutcome(_may_go_ahead(impacts, force), impacts)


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


def _may_go_ahead(impacts: Iterable[Impact], force: bool) -> bool:
    return force or not any(impact.hurts for impact in impacts)


def _shares(one: Target, other: Target) -> bool:
    return bool(set(one.nodes) & set(other.nodes) or set(one.cables) & set(other.cables))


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
