"""The calendar of optical ports. A fibre is in one circuit at a time, and changing it takes a turnaround.

    A to B  ──────────┤ drain │ mirrors │ link-up │ probe ├──────────  A to C

Grants share a circuit, at the same time or back to back, with no turnaround, unless one is dedicated.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import NamedTuple

from controller.model.fabric import Fabric
from controller.model.grant import FibrePair, Grant, Request
from controller.model.time import SECOND_US, Window
from intents.model import Circuits

# Beyond the dark time: draining the old circuit, the calls to the optical switch, and probing the new one.
HANDLING_US = 2 * SECOND_US
# A circuit whose ports are idle is made this much sooner than it must be, which leaves time to try others.
HEAD_START_US = 30 * SECOND_US


class PortHold(NamedTuple):
    number: int
    circuit: FibrePair
    window: Window
    dedicated: bool


class Mesh(NamedTuple):
    """Circuits that stand without a booking."""

    standing: frozenset[FibrePair] = frozenset()
    # Fibres that a change of the mesh has yet to finish with. Nothing is booked on them.
    changing: frozenset[int] = frozenset()


class MeshStep(NamedTuple):
    """One stage of a change to the mesh."""

    remove: frozenset[FibrePair]
    add: frozenset[FibrePair]


class OpticalFaults(NamedTuple):
    # These join no new circuit.
    fibres: frozenset[int] = frozenset()
    # These are neither made nor shared.
    circuits: frozenset[FibrePair] = frozenset()
    # By fibre, how many circuits it has lately been in that stayed dark. Such fibres are chosen last.
    suspicion: Mapping[int, int] = MappingProxyType({})


def dark_time_us(fabric: Fabric, fibre: int) -> int:
    return sum(fabric.ocs_timing[int(fabric.end_b[fibre])])


def turnaround_us(fabric: Fabric, fibre: int) -> int:
    return dark_time_us(fabric, fibre) + HANDLING_US


class PortCalendar:
    def __init__(self, fabric: Fabric) -> None:
        self.mesh = Mesh()
        self.faults = OpticalFaults()
        self._fabric = fabric
        self._longest_turnaround_us = max(map(sum, fabric.ocs_timing.values()), default=0) + HANDLING_US
        self._by_number: dict[int, list[PortHold]] = {}
        self._by_fibre: dict[int, dict[int, PortHold]] = {}

    def book(self, request: Request, grant: Grant) -> None:
        """Replaces any grant of the same number."""
        self.release(grant.number)
        dedicated = request.intent.circuits is Circuits.DEDICATED
        for circuit in grant.circuits:
            hold = PortHold(grant.number, circuit, grant.window, dedicated)
            self._by_number.setdefault(grant.number, []).append(hold)
            for fibre in circuit:
                self._by_fibre.setdefault(fibre, {})[grant.number] = hold

    def release(self, number: int) -> None:
        for hold in self._by_number.pop(number, ()):
            for fibre in hold.circuit:
                del self._by_fibre[fibre][number]

    def has(self, number: int) -> bool:
        return number in self._by_number

    def holds(self) -> Iterator[PortHold]:
        return (hold for holds in self._by_number.values() for hold in holds)

    def holds_on(self, fibre: int) -> list[PortHold]:
        return list(self._by_fibre.get(fibre, {}).values())

    def owners(self, circuit: FibrePair) -> list[PortHold]:
        return [hold for hold in self.holds_on(circuit.fibre_a) if hold.circuit == circuit]

    def near(self, fibre: int, window: Window, now_us: int) -> list[PortHold]:
        """The holds on a fibre that have not ended, and are less than a turnaround away from a window."""
        margin_us = turnaround_us(self._fabric, fibre)
        widened = Window(max(window.start_us - margin_us, now_us), window.end_us + margin_us)
        return [hold for hold in self.holds_on(fibre) if hold.window.overlaps(widened)]

    def due(self, now_us: int) -> set[FibrePair]:
        """What should exist now: the standing circuits, and those that are next on both their fibres."""
        first: dict[int, FibrePair] = {fibre: circuit for circuit in self.mesh.standing for fibre in circuit}
        horizon_us = now_us + self._longest_turnaround_us + HEAD_START_US
        soon = (
            hold
            for hold in self.holds()
            if hold.window.start_us <= horizon_us and now_us < hold.window.end_us
        )
        for hold in sorted(soon, key=lambda hold: hold.window):
            for fibre in hold.circuit:
                first.setdefault(fibre, hold.circuit)
        return {circuit for circuit in first.values() if first[circuit.fibre_a] == first[circuit.fibre_b]}
