"""Keeps results that follow from the cabling alone, so that like requests share the work."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")


class Memo:
    """It forgets what was used longest ago, once the sizes of what it holds add up to more than `room`."""

    def __init__(self, room: float = float("inf")) -> None:
        self._room = room
        self._held: dict[Hashable, tuple[Any, int]] = {}

    def recall(self, key: Hashable, work_out: Callable[[], T], size: Callable[[T], int] = lambda _: 1) -> T:
        """The key must name all that the result depends on. Nobody may change the result."""
        if (held := self._held.pop(key, None)) is None:
            result = work_out()
            held = result, size(result)
            self._room -= held[1]
        self._held[key] = held
        while self._room < 0:
            self._room += self._held.pop(next(iter(self._held)))[1]
        found: T = held[0]
        return found
