"""What a check found."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple


class Verdict(StrEnum):
    PASSED = "PASSED"
    FAILED = "FAILED"
    # Only measurements failed, and the machine was overloaded while they were taken.
    INCONCLUSIVE = "INCONCLUSIVE"


class Expectation(NamedTuple):
    """`timed` is whether a slow machine could be why it was not met."""

    text: str
    met: bool
    timed: bool


class Plot(NamedTuple):
    """Lines, or bars if the x values are names."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Sequence[tuple[float | str, float]]]

    @property
    def has_bars(self) -> bool:
        return any(isinstance(x, str) for points in self.series.values() for x, _ in points)


@dataclass
class Report:
    name: str
    switch: str
    expectations: list[Expectation] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    overload: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        unmet = [expectation for expectation in self.expectations if not expectation.met]
        if not unmet:
            return Verdict.PASSED
        excused = self.overload and all(expectation.timed for expectation in unmet)
        return Verdict.INCONCLUSIVE if excused else Verdict.FAILED

    def to_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "switch": self.switch,
            "verdict": self.verdict,
            "expectations": [{"text": text, "met": met} for text, met, _ in self.expectations],
            "overload": self.overload,
            "plots": [plot._asdict() for plot in self.plots],
        }
