"""The standing mesh, and the steps that remain of a change to it. It is stored, so a restart goes on."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

from controller.model.grant import FibrePair
from controller.model.records import Document
from controller.planning.calendar.optical_ports import Mesh, MeshStep
from controller.service.state.transaction import Transaction
from controller.store.data_dictionary import DocumentKind

KEY = "rollout"


@dataclass(frozen=True)
class Rollout:
    # As it will be once the first of `steps`, which is under way, is done.
    standing: frozenset[FibrePair] = frozenset()
    steps: tuple[MeshStep, ...] = ()
    # Why the last change was given up.
    failure: str = ""

    @classmethod
    def stored(cls, documents: Mapping[str, Document]) -> Self:
        if not (document := documents.get(KEY)):
            return cls()
        steps = tuple(MeshStep(*map(_circuits, step)) for step in document["steps"])
        return cls(_circuits(document["standing"]), steps, document["failure"])

    @property
    def under_way(self) -> bool:
        return bool(self.steps)

    @property
    def mesh(self) -> Mesh:
        changing = (fibre for step in self.steps for circuit in step.remove | step.add for fibre in circuit)
        return Mesh(self.standing, frozenset(changing))

    def begun(self, steps: tuple[MeshStep, ...]) -> Rollout:
        return Rollout(self.standing - steps[0].remove | steps[0].add if steps else self.standing, steps)

    def advanced(self) -> Rollout:
        return replace(self.begun(self.steps[1:]), failure=self.failure)

    def rolled_back(self, failure: str) -> Rollout:
        """Undoes the step that is under way, and drops the rest. An undoing that fails is left as it is."""
        if self.failure:
            return replace(self, steps=())
        return replace(self.begun((MeshStep(self.steps[0].add, self.steps[0].remove),)), failure=failure)


def replace_rollout(old: Rollout, new: Rollout, tx: Transaction) -> bool:
    """Does nothing, and says so, unless `old` is what is stored."""
    if Rollout.stored(tx.documents(DocumentKind.MESH)) != old:
        return False
    steps = [[_listed(circuits) for circuits in step] for step in new.steps]
    tx.put_document(
        DocumentKind.MESH, KEY, {"standing": _listed(new.standing), "steps": steps, "failure": new.failure}
    )
    ports = tx.planner.ports
    ports.mesh = new.mesh
    tx.on_roll_back(lambda: setattr(ports, "mesh", old.mesh))
    reason = "ROLLED_BACK" if new.failure else "UNDER_WAY" if new.steps else "DONE"
    tx.emit("MESH_CHANGED", None, reason, new.failure or f"{len(new.steps)} stages to go")
    return True


def _circuits(pairs: Iterable[list[int]]) -> frozenset[FibrePair]:
    return frozenset(FibrePair(*pair) for pair in pairs)


def _listed(circuits: Iterable[FibrePair]) -> list[list[int]]:
    return [list(circuit) for circuit in sorted(circuits)]
