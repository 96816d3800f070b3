"""The array types that fabrics and grants are made of, and ways to group and hash their rows."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Ints: TypeAlias = NDArray[np.int64]
Floats: TypeAlias = NDArray[np.float64]
Bools: TypeAlias = NDArray[np.bool_]

# As arrays, which NumPy need not convert for each operation.
_GOLDEN = np.array(0x9E3779B97F4A7C15, np.uint64)
_MULTIPLIERS = [np.array(each, np.uint64) for each in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)]
_SHIFTS = [np.array(each, np.uint64) for each in (30, 27, 31)]


def ranges(starts: Ints, ends: Ints) -> tuple[Ints, Ints]:
    """Every index in [starts[k], ends[k]), as (k, index)."""
    counts = ends - starts
    owner = np.arange(len(starts)).repeat(counts)
    return owner, np.arange(len(owner)) + (ends - counts.cumsum())[owner]


def runs(ordered: Ints) -> tuple[Ints, Ints]:
    """The value of each run of equal values, and where it starts."""
    starts = changes(ordered).nonzero()[0]
    return ordered[starts], starts


def kinds(values: Ints) -> tuple[Ints, Ints]:
    """As `np.unique`'s index and inverse, without its slow stable sort."""
    order = values.argsort()
    new = changes(values[order])
    kind = np.empty(len(order), dtype=np.int64)
    kind[order] = new.cumsum() - 1
    return np.minimum.reduceat(order, new.nonzero()[0]), kind


def distinct(values: Ints) -> Ints:
    """As `np.unique`, whose hashing is slower than sorting on arrays of these sizes."""
    ordered = values.flatten()
    ordered.sort()
    return np.asarray(ordered[changes(ordered)])


def changes(values: Ints) -> Bools:
    """Where each run of equal values starts."""
    new = np.empty(len(values), dtype=np.bool_)
    new[:1] = True
    np.not_equal(values[1:], values[:-1], out=new[1:])
    return new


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
