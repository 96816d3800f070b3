"""Turns a split into the small whole weights that a switch can hold."""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from controller.model.arrays import Floats
from controller.model.fabric import MAX_GROUP_WEIGHT
from controller.planning.routing.region import Region

# Among roundings that overload a next hop by less than this more than the best does, the smallest is taken.
_AS_GOOD = 1e-6


def whole_weights(region: Region, split: Floats) -> Floats:
    """Admission books the split after this, so the error from rounding is counted."""
    relative = split / np.maximum(region.leaving(np.maximum, split), 1e-300)[..., region.tail]
    whole: Floats = np.ceil(relative)
    uneven = region.leaving(np.logical_or, (whole - relative) > 1e-9)
    uneven |= region.leaving(np.add, whole) > MAX_GROUP_WEIGHT
    first = region.tail.searchsorted(np.arange(region.size + 1)).tolist()
    for source, destination, node in np.argwhere(uneven).tolist():
        group = source, destination, slice(first[node], first[node + 1])
        whole[group] = _apportion(relative[group].round(9).tobytes())
    return whole


@lru_cache(maxsize=4096)
def _apportion(packed: bytes) -> Floats:
    """The weights that put the least excess, in proportion, on any one next hop. The largest wanted is 1."""
    wanted = np.frombuffer(packed).copy()
    wanted[np.argsort(-wanted, kind="stable")[MAX_GROUP_WEIGHT:]] = 0
    # The best multiplier is one that makes some weight exactly whole.
    anchors = np.unique(wanted[wanted > 0])[-8:]
    multipliers = np.sort((np.arange(1, MAX_GROUP_WEIGHT + 1) / anchors[:, None]).ravel())
    multipliers = multipliers[multipliers <= (MAX_GROUP_WEIGHT + len(wanted)) / wanted.sum()]
    tried: Floats = np.floor(multipliers[:, None] * wanted + 1e-6)
    sums = tried.sum(axis=1)
    excess = np.where(sums <= MAX_GROUP_WEIGHT, multipliers / sums, np.inf)
    best: Floats = tried[np.argmax(excess <= excess.min() * (1 + _AS_GOOD))]
    return best
