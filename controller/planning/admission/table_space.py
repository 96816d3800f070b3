"""The room that a grant takes in switches' tables, as if it shared no rule with another."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from controller.model.arrays import Ints
from controller.model.classifiers import classifier_counts
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane, PinnedPairs, Protection, Routes, Trees
from controller.model.prefix_aggregation import cover, prefix_counts
from controller.planning.admission.reservations import hosts_in
from controller.planning.arrays import NO_INTS, distinct
from controller.planning.calendar.table_entries import (
    CLASSIFIERS,
    METERS,
    TABLES,
    TableUse,
    pin_entries,
    route_entries,
)
from controller.planning.calendar.tables import less_repair_room, usable_space


def space_taken(
    fabric: Fabric,
    lanes: Sequence[Lane],
    routes: Routes,
    pins: PinnedPairs | None = None,
    *,
    isolate: bool,
    protection: Protection | None = None,
    trees: Trees | None = None,
    by_routes: list[TableUse] | None = None,
) -> tuple[Ints, Ints]:
    """Sorted switches, and a row of `TableSpace` for each. `by_routes` spares it counting the routes."""
    taken: list[TableUse] = [(NO_INTS, 0, 0)]
    for lane in lanes:
        senders = fabric.nic_leaf[lane.sender_nic]
        taken += [(senders, METERS, 1), (fabric.nic_leaf[lane.receiver_nic], METERS, 1)]
        leaves, counts = classifier_counts(fabric, lane)
        taken.append((leaves, CLASSIFIERS, counts))
    if trees:
        taken += [(switches, table, 1) for switches, table, _ in pin_entries(fabric, trees)]
    elif pins:
        taken.append(
            (fabric.nic_leaf[pins.source_nic], CLASSIFIERS, prefix_counts(fabric, pins.destination_nic))
        )
    if isolate and lanes:
        hosts = hosts_in(fabric, [nics for lane in lanes for nics in (lane.sender_nic, lane.receiver_nic)])
        nics = np.flatnonzero(np.isin(fabric.nic_host, hosts))
        taken.append((fabric.nic_leaf[nics], CLASSIFIERS, len(cover(fabric, nics)) + 1))
    taken += by_routes or [(at, table, 1) for at, table, _ in route_entries(fabric, routes, protection)]

    switches = distinct(np.concatenate([where for where, _, _ in taken]))
    space = np.zeros((len(switches), TABLES), dtype=np.int64)
    for where, table, count in taken:
        np.add.at(space[:, table], switches.searchsorted(where), count)
    return switches, space


def recounted(fabric: Fabric, grant: Grant, *, isolate: bool) -> Grant:
    """With the room that it takes under this fabric's addresses."""
    switches, space = space_taken(
        fabric,
        grant.lanes,
        grant.routes,
        grant.pins,
        isolate=isolate,
        protection=grant.protection,
        trees=grant.trees,
    )
    reserve, owed = (
        each and recounted(fabric, each, isolate=isolate) for each in (grant.reserve, grant.owed)
    )
    return replace(grant, switches=switches, switch_space=space, reserve=reserve, owed=owed)


def bookable_space(fabric: Fabric, switches: Ints) -> Ints:
    """What admission may use."""
    return less_repair_room(usable_space(fabric, switches))
