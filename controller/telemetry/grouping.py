"""Brings equal keys together, which is most of the work of adding up reports."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Ints


def group_equal(keys: Ints) -> tuple[Ints, Ints]:
    """For at least one key, none negative: the order that sorts them, and where each run starts in it."""
    index_bits = (len(keys) - 1).bit_length()
    if int(keys.max()).bit_length() + index_bits < 64:
        # A plain sort is several times faster than `argsort`, so each key carries its index in its low bits.
        tagged = keys << index_bits
        tagged |= np.arange(len(keys))
        tagged.sort()
        order, ordered = tagged & (1 << index_bits) - 1, tagged >> index_bits
    else:
        order = keys.argsort()
        ordered = keys[order]
    return order, np.flatnonzero(np.concatenate(([True], ordered[1:] != ordered[:-1])))
