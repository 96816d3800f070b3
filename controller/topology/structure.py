"""Works out tiers, pods and whether a fabric is direct, from its cabling."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Kind
from controller.topology.numbering import components
from controller.topology.outline import UNSTATED, Nodes
from controller.topology.tiers import TierFinder


class Structure(NamedTuple):
    tier: Ints
    pod: Ints
    direct: bool


def derive_structure(nodes: Nodes, end_a: Ints, end_b: Ints, direct: bool | None) -> Structure:
    """The ends are those of the cables that are present. What is given is kept."""
    kind, given_pod = nodes.kind, nodes.pod
    is_switch, is_nic = kind == Kind.SWITCH, kind[end_a] == Kind.HOST
    trunk = is_switch[end_a] & is_switch[end_b]
    a, b = end_a[trunk], end_b[trunk]

    tier = np.ones_like(kind)
    if not direct:
        nics = np.bincount(end_b[is_nic], minlength=len(kind))
        has_fibre = np.bincount(end_a[kind[end_b] == Kind.OCS], minlength=len(kind)) > 0
        tier, tiered = TierFinder(nodes, nics, has_fibre, a, b).find()
        if direct is None:
            direct = not tiered or (bool((kind == Kind.OCS).any()) and not len(a))
    tier = np.select([is_switch, kind == Kind.OCS], [1 if direct else tier, -1], 0)

    pod = given_pod.copy()
    unplaced = is_switch & (pod == UNSTATED)
    if unplaced.any():
        pod[unplaced] = _find_pods(is_switch & (tier <= 2), given_pod, a, b)[unplaced]
    pod[~is_switch] = -1
    hosts, first_nic = np.unique(end_a[is_nic], return_index=True)
    pod[hosts] = pod[end_b[is_nic][first_nic]]
    return Structure(tier, pod, direct)


def _find_pods(in_pod: Bools, given_pod: Ints, a: Ints, b: Ints) -> Ints:
    """A pod is what hangs together in the two lowest tiers."""
    inner = in_pod[a] & in_pod[b]
    piece = components(len(in_pod), a[inner], b[inner])
    number = np.full(len(in_pod), -1)
    np.maximum.at(number, piece[in_pod], given_pod[in_pod])
    new = np.unique(piece[in_pod & (number[piece] < 0)])
    number[new] = max(given_pod.max(), -1) + 1 + np.arange(len(new))
    return np.where(in_pod, number[piece], -1)
