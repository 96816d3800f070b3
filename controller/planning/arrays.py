"""Array operations that NumPy lacks."""

from __future__ import annotations

from collections.abc import Iterable
from operator import is_

import numpy as np

from controller.model.arrays import Floats, Ints, changes, distinct, kinds, ranges, runs, scramble

__all__ = [
    "NO_FLOATS",
    "NO_INTS",
    "Adder",
    "distinct",
    "kinds",
    "look_up",
    "ordinals",
    "ranges",
    "runs",
    "scramble",
    "summed",
    "totals",
]

NO_INTS: Ints = np.empty(0, dtype=np.int64)
NO_FLOATS: Floats = np.empty(0, dtype=np.float64)
_MANY = 500


def totals(index: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(index, values, size).astype(np.float64, copy=False)


def summed(parts: Iterable[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """Adds up sparse vectors. The keys come out sorted."""
    keys, values = map(np.concatenate, zip((NO_INTS, NO_FLOATS), *parts, strict=True))
    if len(keys) < _MANY:
        each = distinct(keys)
        return each, totals(each.searchsorted(keys), values, len(each))
    # Long lists of keys come in sorted runs, which a stable sort only merges.
    order = keys.argsort(kind="stable")
    keys = keys[order]
    new = changes(keys)
    return keys[new], totals(new.cumsum() - 1, values[order], 0)


class Adder:
    """As `summed`. While only the values change, the lists of keys are merged once."""

    def __init__(self) -> None:
        self._lists: list[Ints] = []
        self._keys = self._order = NO_INTS
        # By row of the lists laid end to end, its place among the keys. None if no key comes twice.
        self._place: Ints | None = None

    def summed(self, parts: list[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
        values = self._merged(parts)
        return self._keys, values.take(self._order) if self._place is None else totals(self._place, values, 0)

    def by_part(self, parts: list[tuple[Ints, Floats]]) -> list[Floats]:
        """The sums at each part's own keys."""
        values = self._merged(parts)
        if self._place is None:
            return [each for _, each in parts]
        ends = np.cumsum([len(keys) for keys, _ in parts])
        return np.split(totals(self._place, values, 0)[self._place], ends[:-1])

    def _merged(self, parts: list[tuple[Ints, Floats]]) -> Floats:
        lists = [keys for keys, _ in parts]
        if len(lists) != len(self._lists) or not all(map(is_, lists, self._lists)):
            order = (keys := np.concatenate(lists)).argsort(kind="stable")
            self._lists, self._order, self._keys, self._place = lists, order, keys.take(order), None
            if np.count_nonzero(new := changes(self._keys)) < len(keys):
                self._keys, self._place = self._keys[new], np.empty_like(order)
                self._place[order] = new.cumsum() - 1
        return np.concatenate([values for _, values in parts], dtype=np.float64)


def look_up(keys: Ints, values: Floats | Ints, wanted: Ints) -> Floats:
    """Reads a sparse vector with sorted keys, which is zero elsewhere."""
    if not len(keys):
        return np.zeros(wanted.shape)
    place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[place] == wanted, values[place], 0.0)


def ordinals(*keys: Ints) -> Ints:
    """For each row, how many earlier rows have the same keys."""
    order = np.lexsort(keys)
    new = np.ones(len(order), dtype=np.bool_)
    new[1:] = np.diff(np.stack(keys)[:, order]).any(axis=0)
    position = np.arange(len(order))
    result = np.empty(len(order), dtype=np.int64)
    result[order] = position - np.maximum.accumulate(np.where(new, position, 0))
    return result
