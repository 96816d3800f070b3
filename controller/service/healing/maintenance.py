"""Draining and undraining, inside a transaction. What would hurt is undone unless it is forced."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from controller.service.healing import drains
from controller.service.healing.drains import DrainOrder, Target
from controller.service.healing.outages import OutageCause, Situation, Urgency, cause_of, in_force
from controller.service.healing.repair import repair, repair_quickly
from controller.service.state.transaction import Transaction
from intents.client.errors import NotFound
from intents.client.healing import Impact
from intents.errors import did_you_mean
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
    if not may_go_ahead(impacts, force):
        tx.roll_back(untouched)
        return MaintenanceOutcome(False, impacts)
    if when:
        # That was only a forecast: those whom it hurts keep what they have until the window comes.
        tx.roll_back(before_repair)
        repair_quickly(tx, causes_in(tx))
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
    return ended, repair_quickly(tx, causes_in(tx))


def may_go_ahead(impacts: Iterable[Impact], force: bool) -> bool:
    return force or not any(impact.hurts for impact in impacts)


def _shares(one: Target, other: Target) -> bool:
    return bool(set(one.nodes) & set(other.nodes) or set(one.cables) & set(other.cables))
