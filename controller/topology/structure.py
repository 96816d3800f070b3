"""Works out tiers, pods and whether a fabric is direct, from its cabling."""

from __future__ import annotations

from itertools import combinations
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Kind

UNSTATED = -2


class Structure(NamedTuple):
    tier: Ints
    pod: Ints
    direct: bool


def derive_structure(
    kind: Ints, end_a: Ints, end_b: Ints, given_tier: Ints, given_pod: Ints, direct: bool | None
) -> Structure:
    """The ends are those of the cables that are present. What is given is kept."""
    is_switch, is_nic = kind == Kind.SWITCH, kind[end_a] == Kind.HOST
    is_leaf = np.zeros(len(kind), dtype=np.bool_)
    is_leaf[end_b[is_nic]] = True
    trunk = is_switch[end_a] & is_switch[end_b]
    a, b = end_a[trunk], end_b[trunk]

    stated = given_tier != UNSTATED
    tier = _climb(np.where(stated, given_tier, is_leaf.astype(np.int64)), is_switch, a, b)
    if direct is None:
        only_optical = bool((kind == Kind.OCS).any()) and not len(a)
        sideways = bool((tier[a] == tier[b]).any()) and not stated[is_switch].all()
        direct = only_optical or sideways or not _joined_up_and_down(tier, is_leaf, a, b)
    tier = np.select([is_switch, kind == Kind.OCS], [1 if direct else tier, -1], 0)

    pod = given_pod.copy()
    unplaced = is_switch & (pod == UNSTATED)
    if unplaced.any():
        pod[unplaced] = _find_pods(is_switch & (tier <= 2), given_pod, a, b)[unplaced]
    pod[~is_switch] = -1
    hosts, first_nic = np.unique(end_a[is_nic], return_index=True)
    pod[hosts] = pod[end_b[is_nic][first_nic]]
    return Structure(tier, pod, direct)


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


def _climb(tier: Ints, is_switch: Bools, a: Ints, b: Ints) -> Ints:
    """A switch that is still at tier 0 goes one above its lowest neighbour."""
    level = 1
    while level <= tier.max() and (is_switch & (tier == 0)).any():
        above = np.concatenate((b[tier[a] == level], a[tier[b] == level]))
        level += 1
        tier[above[tier[above] == 0]] = level
    return np.maximum(tier, 1)


def _joined_up_and_down(tier: Ints, is_leaf: Bools, a: Ints, b: Ints) -> bool:
    """Whether every two connected leaves are below a common switch."""
    sloped = tier[a] != tier[b]
    lower = np.where(tier[a] < tier[b], a, b)[sloped]
    upper = (a + b)[sloped] - lower
    tops = np.setdiff1d(np.union1d(a, b), lower)
    tops_above = {top: 1 << bit for bit, top in enumerate(tops.tolist())}
    order = np.argsort(-tier[lower], kind="stable")
    for below, above in zip(lower[order].tolist(), upper[order].tolist(), strict=True):
        tops_above[below] = tops_above.get(below, 0) | tops_above[above]
    island = components(len(tier), a, b)
    views: dict[int, set[int]] = {}
    for leaf in np.flatnonzero(is_leaf).tolist():
        views.setdefault(island.item(leaf), set()).add(tops_above.get(leaf, 0))
    return all(one & other for seen in views.values() for one, other in combinations(seen, 2))


def _find_pods(in_pod: Bools, given_pod: Ints, a: Ints, b: Ints) -> Ints:
    """A pod is what hangs together in the two lowest tiers."""
    inner = in_pod[a] & in_pod[b]
    piece = components(len(in_pod), a[inner], b[inner])
    number = np.full(len(in_pod), -1)
    np.maximum.at(number, piece[in_pod], given_pod[in_pod])
    new = np.unique(piece[in_pod & (number[piece] < 0)])
    number[new] = max(given_pod.max(), -1) + 1 + np.arange(len(new))
    return np.where(in_pod, number[piece], -1)
