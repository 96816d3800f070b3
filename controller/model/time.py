"""Time is integer UTC microseconds, read from a clock that is passed in."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

SECOND_US = 1_000_000
# The end of an open-ended window. It leaves room in 64 bits to add a margin or a duration.
FOREVER_US = 2**62

Clock: TypeAlias = Callable[[], int]


def system_clock() -> int:
    return time.time_ns() // 1000


class Window(NamedTuple):
    """The half-open interval [start, end)."""

    start_us: int
    end_us: int

    def overlaps(self, other: Window) -> bool:
        return self.start_us < other.end_us and other.start_us < self.end_us

    def contains(self, instant_us: int) -> bool:
        return self.start_us <= instant_us < self.end_us
