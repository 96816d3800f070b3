"""What a controller says about its optical switches. optical_service.proto explains each field."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum

from intents.answers import Circuit


class CircuitState(StrEnum):
    PLANNED = "PLANNED"
    CONNECTING = "CONNECTING"
    LIT = "LIT"
    DRAINING = "DRAINING"
    DISCONNECTING = "DISCONNECTING"


@dataclass(frozen=True, slots=True, kw_only=True)
class CircuitUse:
    tenant: str
    name: str
    start_us: int
    end_us: int | None
    booked_bps: int
    dedicated: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class CircuitStatus:
    circuit: Circuit
    state: CircuitState
    speed_bps: int
    standing: bool
    problem: str
    uses: tuple[CircuitUse, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Fibre:
    """`port` and `interface` are on the optical switch. `end` is the far end, as the site calls it."""

    port: int
    end: str
    problem: str
    interface: str = ""
    switch: str = ""
    switch_port: int = 0


@dataclass(frozen=True, slots=True)
class CrossConnect:
    input_port: int
    output_port: int


@dataclass(frozen=True, slots=True, kw_only=True)
class OpticalSwitch:
    name: str
    problem: str
    dark_time_us: int
    turnaround_us: int
    fibres: tuple[Fibre, ...]
    foreign: tuple[CrossConnect, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Optics:
    switches: tuple[OpticalSwitch, ...]
    circuits: tuple[CircuitStatus, ...]
    mesh_stages_left: int
    mesh_failure: str


@dataclass(frozen=True, slots=True)
class PodDemand:
    source: str
    destination: str
    bps: int


@dataclass(frozen=True, slots=True, kw_only=True)
class MeshPair:
    a: str
    b: str
    demand_bps: int
    circuits_before: int
    circuits_after: int
    circuits_booked: int


@dataclass(frozen=True, slots=True)
class MeshStage:
    disconnect: tuple[Circuit, ...]
    connect: tuple[Circuit, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class MeshPlan:
    pairs: tuple[MeshPair, ...]
    stages: tuple[MeshStage, ...]
    utilisation_before: float | None
    utilisation_after: float | None
    utilisation_bound: float
    applied: bool

    @property
    def moved(self) -> int:
        """How many circuits are disconnected."""
        return sum(len(stage.disconnect) for stage in self.stages)
