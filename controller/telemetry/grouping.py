"""Brings equal keys together, which is most of the work of adding up reports."""

from __future__ import annotations

from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from controller.model.arrays import Floats, Ints

Array = TypeVar("Array", bound=NDArray[Any])


class KeyGroups:
    """Of at least one key, none negative. Groups are in key order."""

    def __init__(self, keys: Ints) -> None:
        index_bits = (len(keys) - 1).bit_length()
        if int(keys.max()).bit_length() + index_bits < 64:
            # A plain sort is several times faster than `argsort`, so each key carries its index below it.
            tagged = keys << index_bits
            tagged |= np.arange(len(keys))
            tagged.sort()
            order, ordered = tagged & (1 << index_bits) - 1, tagged >> index_bits
        else:
            order = keys.argsort()
            ordered = keys[order]
        opens = np.concatenate(([True], ordered[1:] != ordered[:-1]))
        # By group, one of its members; and by member, its group.
        self.first: Ints = order.compress(opens)
        self.group: Ints = np.empty(len(keys), np.int64)
        self.group[order] = opens.cumsum() - 1

    def sums(self, rows: NDArray[Any]) -> Floats:
        sums = np.empty((len(rows), len(self.first)))
        for total, row in zip(sums, rows, strict=True):
            total[:] = np.bincount(self.group, row)
        return sums

    def peaks(self, rows: Array) -> Array:
        peaks = rows.take(self.first, axis=1)
        for peak, row in zip(peaks, rows, strict=True):
            np.maximum.at(peak, self.group, row)
        return cast(Array, peaks)
