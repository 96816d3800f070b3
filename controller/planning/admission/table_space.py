"""The room that a grant takes in switches' tables. A rule that grants share is counted for each of them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from controller.model.arrays import Ints
from controller.model.classifiers import classifier_counts
from controller.model.fabric import Fabric, TableSpace
from controller.model.grant import Lane, PinnedPairs, Routes
from controller.model.prefix_aggregation import cover
from controller.planning.admission.reservations import TABLES, hosts_in
from controller.planning.arrays import NO_INTS, distinct, kinds, scramble

_CLASSIFIERS, _ROUTES, _GROUPS, _METERS = range(TABLES)


def space_taken(
    fabric: Fabric, lanes: Sequence[Lane], routes: Routes, pins: PinnedPairs | None = None, *, isolate: bool
) -> tuple[Ints, Ints]:
    """Sorted switches, and a row of `TableSpace` for each."""
    taken: list[tuple[Ints, int, Ints | int]] = [(NO_INTS, 0, 0)]
    for lane in lanes:
        senders = fabric.nic_leaf[lane.sender_nic]
        taken += [(senders, _METERS, 1), (fabric.nic_leaf[lane.receiver_nic], _METERS, 1)]
        leaves, counts = classifier_counts(fabric, lane)
        taken.append((leaves, _CLASSIFIERS, counts))
    if pins:
        taken.append((fabric.nic_leaf[pins.source_nic], _CLASSIFIERS, 1))
    if isolate and lanes:
        hosts = hosts_in(fabric, [nics for lane in lanes for nics in (lane.sender_nic, lane.receiver_nic)])
        nics = np.flatnonzero(np.isin(fabric.nic_host, hosts))
        taken.append((fabric.nic_leaf[nics], _CLASSIFIERS, len(cover(fabric, nics)) + 1))

    switch = fabric.link_source[routes.link]
    first, rule = kinds(scramble(switch, routes.label, routes.leaf))
    next_hops = np.zeros(len(first), dtype=np.int64)
    np.add.at(next_hops, rule, scramble(routes.link, routes.weight))
    # A route with one next hop needs no group.
    several = np.bincount(rule, minlength=len(first)) > 1
    groups = first[several][kinds(next_hops[several])[0]]
    taken += [(switch[first], _ROUTES, 1), (switch[groups], _GROUPS, 1)]

    switches = distinct(np.concatenate([where for where, _, _ in taken]))
    space = np.zeros((len(switches), TABLES), dtype=np.int64)
    for where, table, count in taken:
        np.add.at(space[:, table], switches.searchsorted(where), count)
    return switches, space


def bookable_space(fabric: Fabric, switches: Ints) -> Ints:
    """Best effort may need a route and a group for each leaf, and is kept up to a quarter of those tables."""
    space = np.tile(np.array(TableSpace()), (len(switches), 1))
    if fabric.space_overrides:
        space[:] = [fabric.space(switch) for switch in switches.tolist()] or 0
    space[:, [_ROUTES, _GROUPS]] -= np.minimum(space[:, [_ROUTES, _GROUPS]] // 4, len(fabric.leaf_prefix))
    return space
