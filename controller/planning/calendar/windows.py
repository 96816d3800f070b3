"""Finds the things whose windows meet a given one, without looking at the rest."""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

from controller.model.time import Window

T = TypeVar("T")
# So many are quicker copied than searched.
_FEW = 200


class WindowIndex(Generic[T]):
    """Windows of about one length are sorted by start, so a long one does not slow the search for others."""

    def __init__(self) -> None:
        # By the number of bits in the length, rounded up to an even number.
        self._by_length: dict[int, list[tuple[int, int, int, T]]] = {}
        self._by_key: dict[int, tuple[int, int, int, T]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_length)

    def add(self, window: Window, key: int, item: T) -> None:
        """No two may have the same key."""
        entry = self._by_key[key] = window.start_us, key, window.end_us, item
        insort(self._by_length.setdefault(_bits(window), []), entry)

    def remove(self, window: Window, key: int) -> None:
        entries = self._by_length[bits := _bits(window)]
        del entries[bisect_left(entries, (window.start_us, key))]
        del self._by_key[key]
        if not entries:
            del self._by_length[bits]

    def during(self, window: Window) -> Iterator[T]:
        """Their order does not depend on the order in which they were added."""
        start_us, end_us = window
        for bits, entries in sorted(self._by_length.items()):
            for at in range(bisect_left(entries, (start_us - (1 << bits),)), bisect_left(entries, (end_us,))):
                if entries[at][2] > start_us:
                    yield entries[at][3]

    @staticmethod
    def during_any(indices: Iterable[WindowIndex[T]], window: Window) -> Iterator[T]:
        """For many indices that share items under the same keys: each item once, in no particular order."""
        found: dict[int, tuple[int, int, int, T]] = {}
        start_us, end_us = window
        for index in indices:
            if len(index._by_key) <= _FEW:
                found.update(index._by_key)
                continue
            for bits, entries in index._by_length.items():
                first, end = (bisect_left(entries, (each,)) for each in (start_us - (1 << bits), end_us))
                found.update({entry[1]: entry for entry in entries[first:end]})
        return (item for start, _, end, item in found.values() if start < end_us and end > start_us)


def _bits(window: Window) -> int:
    return (int(window.end_us - window.start_us).bit_length() + 1) & ~1
