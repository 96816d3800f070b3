"""Array operations that NumPy lacks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from controller.model.arrays import Floats, Ints

NO_INTS: Ints = np.empty(0, dtype=np.int64)
NO_FLOATS: Floats = np.empty(0, dtype=np.float64)


def ranges(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Every index in [starts[k], ends[k]), as (k, index)."""
    counts = ends - starts
    owner = np.repeat(np.arange(len(starts)), counts)
    return owner, np.arange(len(owner)) + (starts - np.cumsum(counts) + counts)[owner]


def totals(index: Ints, values: Floats, size: int) -> Floats:
    return np.bincount(index, values, size).astype(np.float64, copy=False)


def summed(parts: Iterable[tuple[Ints, Floats]]) -> tuple[Ints, Floats]:
    """Adds up sparse vectors. The keys come out sorted."""
    keys, values = map(np.concatenate, zip((NO_INTS, NO_FLOATS), *parts, strict=True))
    each = distinct(keys)
    return each, totals(each.searchsorted(keys), values, len(each))


def look_up(keys: Ints, values: Floats | Ints, wanted: Ints) -> Floats:
    """Reads a sparse vector with sorted keys, which is zero elsewhere."""
    if not len(keys):
        return np.zeros(wanted.shape)
    place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[place] == wanted, values[place], 0.0)


def distinct(values: Ints) -> Ints:
    """As `np.unique`, whose hashing is slower than sorting on arrays of these sizes."""
    ordered = np.sort(values, axis=None)
    new = np.ones(len(ordered), dtype=np.bool_)
    new[1:] = ordered[1:] != ordered[:-1]
    return np.asarray(ordered[new])


def ordinals(*keys: Ints) -> Ints:
    """For each row, how many earlier rows have the same keys."""
    order = np.lexsort(keys)
    new = np.ones(len(order), dtype=np.bool_)
    new[1:] = np.diff(np.stack(keys)[:, order]).any(axis=0)
    position = np.arange(len(order))
    result = np.empty(len(order), dtype=np.int64)
    result[order] = position - np.maximum.accumulate(np.where(new, position, 0))
    return result


def scramble(*columns: Ints | Floats) -> Ints:
    """A 64-bit hash of each row (SplitMix64's finaliser). Labels come from it, so it must never change."""
    state: NDArray[np.uint64] = np.zeros(1, dtype=np.uint64)
    for column in columns:
        state = state + column.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
        state = (state ^ state >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        state = (state ^ state >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        state ^= state >> np.uint64(31)
    return state.view(np.int64)
