"""Time is integer UTC microseconds, read from a clock that is passed in."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

SECOND_US = 1_000_000
# The end of an open-ended window. It leaves room in 64 bits to add a margin or a duration.
FOREVER_US = 2**62

# A longer silence means that the process was paused.
_LONGEST_GAP_S = 0.25

Clock: TypeAlias = Callable[[], int]


def system_clock() -> int:
    return time.time_ns() // 1000


class SteadyClock:
    """Time during which this process was running and reading it. No step of the system's clock moves it."""

    def __init__(self, monotonic_s: Callable[[], float] = time.monotonic) -> None:
        self._monotonic_s = monotonic_s
        self._read_s = monotonic_s()
        self._elapsed_s = 0.0

    def __call__(self) -> int:
        before_s, self._read_s = self._read_s, self._monotonic_s()
        self._elapsed_s += min(self._read_s - before_s, _LONGEST_GAP_S)
        return round(self._elapsed_s * SECOND_US)


class Window(NamedTuple):
    """The half-open interval [start, end)."""

    start_us: int
    end_us: int

    def overlaps(self, other: Window) -> bool:
        return self.start_us < other.end_us and other.start_us < self.end_us

    def contains(self, instant_us: int) -> bool:
        return self.start_us <= instant_us < self.end_us
