"""Ordering, grouping and counting, which give ports, pods and addresses their numbers."""

from __future__ import annotations

import re

import numpy as np

from controller.model.arrays import Ints


def ordinals(groups: Ints) -> Ints:
    """For each element, how many earlier ones are in the same group."""
    order = np.argsort(groups, kind="stable")
    starts = np.flatnonzero(np.diff(groups[order], prepend=-2))
    result = np.empty_like(groups)
    result[order] = np.arange(len(groups)) - np.repeat(starts, np.diff(starts, append=len(groups)))
    return result


def fill_numbers(groups: Ints, numbers: Ints) -> Ints:
    """Replaces each 0 with the lowest number from 1 that is still free in its group."""
    missing = numbers == 0
    if not missing.any():
        return numbers
    wanted = ordinals(groups[missing]) + 1
    taken = np.unique(groups[~missing] << 32 | numbers[~missing])
    # The n-th free number is n plus the count of taken numbers that have fewer than n free ones below them.
    free_below = taken - ordinals(taken >> 32) - 1
    base = groups[missing] << 32
    filled = numbers.copy()
    filled[missing] = wanted + np.searchsorted(free_below, base | wanted) - np.searchsorted(free_below, base)
    return filled


def first_repeat(keys: Ints) -> int | None:
    """The position of the first key that an earlier one equals."""
    if np.diff(np.sort(keys)).all():
        return None
    return int(np.flatnonzero(ordinals(keys))[0])


def components(node_count: int, a: Ints, b: Ints) -> Ints:
    """Labels each node with the lowest node that it is connected to."""
    label = np.arange(node_count)
    while len(a):
        np.minimum.at(label, np.maximum(a, b), np.minimum(a, b))
        while not np.array_equal(jumped := label[label], label):
            label = jumped
        a, b = label[a], label[b]
        a, b = a[a != b], b[a != b]
    return label


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `mlx5_2` before `mlx5_10`."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]{1,18})", name))]
