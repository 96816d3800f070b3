"""What a controller advises. Times are UTC microseconds, and rates bit/s."""

from __future__ import annotations

from dataclasses import dataclass

from intents.answers import Decision


@dataclass(frozen=True, slots=True, kw_only=True)
class Placement:
    """`hosts` is a host list in rank order, in the caller's names. `decision` is what a booking would get."""

    hosts: str
    decision: Decision
    # What the first demand would get: as asked, an elastic rate, or a refusal's offer.
    bandwidth_bps: int
    # What it would book, summed over the links between switches.
    fabric_load_bps: int
    avoided_hosts: int
    # Its index among the caller's candidates.
    candidate: int | None = None


@dataclass(frozen=True, slots=True)
class Opening:
    """The first window that fits, or None. `decision` is for the window that was asked for."""

    start_us: int | None
    end_us: int | None
    decision: Decision


@dataclass(frozen=True, slots=True, kw_only=True)
class Victim:
    """`preempt_us` is None if it would go on, on other paths or at a lower elastic rate."""

    id: str
    name: str
    tenant: str
    priority: int
    preempt_us: int | None
    held_bps: int


@dataclass(frozen=True, slots=True)
class Preview:
    decision: Decision
    start_us: int | None
    victims: tuple[Victim, ...]
