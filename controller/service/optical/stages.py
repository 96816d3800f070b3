"""What is stored of each circuit, and what that means for the intents that use it.

    (none) ─► CONNECTING ◄──► LIT ─► DRAINING ─► DISCONNECTING ─► (none)

A stage is stored before the first write to the optical switch, and deleted after the last has been read back.
So a cross-connect with no stage is somebody else's, and a controller that starts can go on from any stage.
"""

from __future__ import annotations

from collections.abc import Mapping
from enum import StrEnum

from controller.model.fabric import Fabric
from controller.model.grant import FibrePair
from controller.model.records import Document
from controller.service.state import status
from controller.service.state.status import Effect
from controller.service.state.transaction import Transaction
from controller.store.data_dictionary import DocumentKind

AWAITING = "AWAITING_CIRCUITS"
DARK = "CIRCUIT_DARK"


class CircuitStage(StrEnum):
    CONNECTING = "CONNECTING"
    LIT = "LIT"
    DRAINING = "DRAINING"
    DISCONNECTING = "DISCONNECTING"


def stages_in(documents: Mapping[str, Document]) -> dict[FibrePair, CircuitStage]:
    return {
        FibrePair(*document["fibres"]): CircuitStage(document["stage"]) for document in documents.values()
    }


def store_stages(
    tx: Transaction, changes: Mapping[FibrePair, CircuitStage | None], troubles: Mapping[FibrePair, str]
) -> None:
    for circuit, stage in changes.items():
        document = {"fibres": list(circuit), "stage": stage.value} if stage else None
        tx.put_document(DocumentKind.CIRCUIT, f"{circuit.fibre_a}-{circuit.fibre_b}", document)
        details = {"circuit": describe(tx.fabric, circuit)}
        tx.emit("CIRCUIT_CHANGED", None, stage or "DISCONNECTED", details["circuit"], details)
    stages = stages_in(tx.documents(DocumentKind.CIRCUIT))
    for number in sorted({hold.number for circuit in changes for hold in tx.planner.ports.owners(circuit)}):
        gate(tx, number, stages, troubles)


def gate(
    tx: Transaction, number: int, stages: Mapping[FibrePair, CircuitStage], troubles: Mapping[FibrePair, str]
) -> None:
    """Keeps a grant's rules off the switches until its circuits are lit, and degrades it if one goes dark."""
    if not (record := tx.live(number)):
        return
    grant = tx.grant(number)
    unlit = [circuit for circuit in grant.circuits if stages.get(circuit) is not CircuitStage.LIT]
    if not unlit:
        tx.clear_condition(number, DARK)
        tx.clear_condition(number, AWAITING)
        return
    acknowledged = status.acknowledged_version(record)
    troubled = next((circuit for circuit in unlit if circuit in troubles), None)
    message = f"{len(unlit)} of its {len(grant.circuits)} optical circuits are not lit"
    if troubled:
        message += f" ({describe(tx.fabric, troubled)}: {troubles[troubled]})"
    if acknowledged != grant.version:
        tx.set_condition(number, AWAITING, message, Effect.WITHHOLD)
    if acknowledged == grant.version or (acknowledged is not None and troubled):
        tx.set_condition(number, DARK, message, Effect.DEGRADE)


def describe_fibre(fabric: Fabric, fibre: int) -> str:
    return fabric.describe_port(2 * fibre)


def describe(fabric: Fabric, circuit: FibrePair) -> str:
    a, b = (describe_fibre(fabric, fibre) for fibre in circuit)
    return f"{a} to {b} through {fabric.names[fabric.end_b[circuit.fibre_a]]}"
