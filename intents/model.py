"""What a job asks for, before it meets a fabric.

Rates are integers in bit/s of whole Ethernet frames. Times are integer UTC microseconds. A group of hosts
is kept as the user wrote it: a group's name, a Slurm host list or a label selector.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple, TypeAlias


class State(StrEnum):
    HELD = "HELD"
    SCHEDULED = "SCHEDULED"
    INSTALLING = "INSTALLING"
    ACTIVE = "ACTIVE"
    DEGRADED = "DEGRADED"
    PREEMPTED = "PREEMPTED"
    FAILED = "FAILED"
    EXPIRED = "EXPIRED"
    CANCELLED = "CANCELLED"


class Assurance(StrEnum):
    """What a guarantee assumes. Only STATISTICAL depends on the traffic having many flows."""

    PINNED = "PINNED"
    SPRAYED = "SPRAYED"
    STATISTICAL = "STATISTICAL"


class Balancing(StrEnum):
    """The unit that a switch spreads over several next hops."""

    FLOW = "flow"
    FLOWLET = "flowlet"
    PACKET = "packet"


class PortRange(NamedTuple):
    first: int
    last: int


class Match(NamedTuple):
    """The packets that a demand covers. None is any; ports need TCP or UDP."""

    protocol: int | None = None
    source_ports: PortRange | None = None
    destination_ports: PortRange | None = None


ANY_TRAFFIC = Match()


@dataclass(frozen=True, slots=True)
class Hose:
    """Any traffic between two groups in which no NIC sends or receives more than its share."""

    a: str
    b: str
    bandwidth_bps: int
    match: Match = ANY_TRAFFIC


Demand: TypeAlias = Hose


@dataclass(frozen=True, slots=True, kw_only=True)
class Intent:
    """Demands that are booked together, for one window.

    The window starts at `start_us`, or now, and has exactly one of `duration_us`, `end_us` and
    `until_cancelled`. An empty name asks the controller to choose one.
    """

    name: str = ""
    demands: tuple[Demand, ...]
    start_us: int | None = None
    duration_us: int | None = None
    end_us: int | None = None
    until_cancelled: bool = False
    max_latency_ns: int | None = None
    priority: int = 0
    protect: bool = False
    assurance: Assurance | None = None
    balancing: Balancing = Balancing.FLOW
    groups: Mapping[str, str] = field(default_factory=dict)
