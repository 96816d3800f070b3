"""Array operations that NumPy lacks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from controller.model.arrays import Floats, Ints, changes, distinct, kinds, ranges, runs, scramble

__all__ = [
    "NO_FLOATS",
    "NO_INTS",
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
