"""Array operations that NumPy lacks."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from controller.model.arrays import Bools, Floats, Ints

NO_INTS: Ints = np.empty(0, dtype=np.int64)
NO_FLOATS: Floats = np.empty(0, dtype=np.float64)
_MANY = 500

# As arrays, which NumPy need not convert for each operation.
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)
_MULTIPLIERS = [np.array(each, np.uint64) for each in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_SHIFTS = [np.array(each, np.uint64) for each in (30, 27, 31)]


def ranges(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Every index in [starts[k], ends[k]), as (k, index)."""
    counts = ends - starts
    owner = np.arange(len(starts)).repeat(counts)
    return owner, np.arange(len(owner)) + (ends - counts.cumsum())[owner]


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
    new = _changes(keys)
    return keys[new], totals(new.cumsum() - 1, values[order], 0)


def look_up(keys: Ints, values: Floats | Ints, wanted: Ints) -> Floats:
    """Reads a sparse vector with sorted keys, which is zero elsewhere."""
    if not len(keys):
        return np.zeros(wanted.shape)
    place = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return np.where(keys[place] == wanted, values[place], 0.0)


def distinct(values: Ints) -> Ints:
    """As `np.unique`, whose hashing is slower than sorting on arrays of these sizes."""
    ordered = values.flatten()
    ordered.sort()
    return np.asarray(ordered[_changes(ordered)])


def runs(ordered: Ints) -> tuple[Ints, Ints]:
    """The value of each run of equal values, and where it starts."""
    starts = _changes(ordered).nonzero()[0]
    return ordered[starts], starts


def kinds(values: Ints) -> tuple[Ints, Ints]:
    """As `np.unique`'s index and inverse, without its slow stable sort."""
    order = values.argsort()
    new = _changes(values[order])
    kind = np.empty(len(order), dtype=np.int64)
    kind[order] = new.cumsum() - 1
    return np.minimum.reduceat(order, new.nonzero()[0]), kind


def _changes(values: Ints) -> Bools:
    new = np.empty(len(values), dtype=np.bool_)
    new[:1] = True
    np.not_equal(values[1:], values[:-1], out=new[1:])
    return new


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
        state = state + column.astype(np.uint64) + _GOLDEN
        state ^= state >> _SHIFTS[0]
        state *= _MULTIPLIERS[0]
        state ^= state >> _SHIFTS[1]
        state *= _MULTIPLIERS[1]
        state ^= state >> _SHIFTS[2]
    return state.view(np.int64)
