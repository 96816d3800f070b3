"""Names the entries that a grant puts in switches' tables, so that equal ones can be counted once."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import TypeAlias

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.classifiers import lane_classifiers
from controller.model.destinations import route_counts
from controller.model.fabric import Fabric, TableSpace
from controller.model.grant import Grant, Protection, Routes, Trees
from controller.model.prefix_aggregation import prefix_counts
from controller.planning.arrays import kinds, ranges, scramble

TABLES = len(TableSpace._fields)
CLASSIFIERS, ROUTES, GROUPS, METERS = range(TABLES)
# It spreads a label over all 64 bits, so that one round of scrambling names a rule.
_ODD = 0x2545F4914F6CDD1D
_EACH_TABLE = np.arange(TABLES)

# Switches, a table, and how many entries each takes there. A switch may come several times.
TableUse: TypeAlias = tuple[Ints, int, Ints | int]


def table_cells(switches: Ints) -> Ints:
    """The calendar's numbers for these switches' tables, a row for each switch."""
    return switches[:, None] * TABLES + _EACH_TABLE


def route_entries(
    fabric: Fabric, routes: Routes, protection: Protection | None = None, where: Bools | None = None
) -> list[tuple[Ints, int, Ints]]:
    """For the routes and then the groups: each one's switch, the table, and each one's hash."""
    switch = fabric.link_source[routes.link]
    rows = slice(None) if where is None else where[switch]
    switch, leaf = switch[rows], routes.leaf[rows]
    rule = scramble((switch << 32) + leaf + routes.label[rows] * _ODD)
    first, groups = _next_hops(switch, rule, routes.link[rows], routes.weight[rows])
    if plan := protection:
        at = fabric.link_source[plan.link]
        rows = slice(None) if where is None else where[at]
        backup = scramble(plan.label, plan.leaf, plan.link, plan.detour_label)
        _, more = _next_hops(at[rows], backup[rows], plan.detour_link[rows], plan.weight[rows])
        groups = np.hstack((groups, more))
    holders, hashes = groups[:, kinds(groups[1])[0]]
    switch, rule = switch[first], rule[first]
    if fabric.routed_prefixes:
        counts = route_counts(fabric, leaf[first])
        route, place = ranges(np.zeros_like(counts), counts)
        switch, rule = switch[route], rule[route] + place
    return [(switch, ROUTES, rule), (holders, GROUPS, hashes)]


def pin_entries(fabric: Fabric, trees: Trees, where: Bools | None = None) -> list[tuple[Ints, int, Ints]]:
    """As `route_entries`, for the routes toward single NICs."""
    nic, link = trees.pinned_hops()
    if where is not None:
        nic, link = (column[where[fabric.link_source[link]]] for column in (nic, link))
    switch = fabric.link_source[link]
    rule = scramble(switch, nic)
    first, groups = _next_hops(switch, rule, link, np.ones_like(link))
    holders, hashes = groups[:, kinds(groups[1])[0]]
    counts = prefix_counts(fabric, nic[first])
    route, place = ranges(np.zeros_like(counts), counts)
    return [(switch[first][route], ROUTES, rule[first][route] + place), (holders, GROUPS, hashes)]


def shareable_entries(
    fabric: Fabric, grant: Grant, where: Bools | None = None
) -> list[tuple[Ints, int, Ints]]:
    if grant.trees:
        return pin_entries(fabric, grant.trees, where)
    return route_entries(fabric, grant.routes, grant.protection, where)


def entries_in_common(fabric: Fabric, old: Grant, new: Grant) -> Ints:
    """A row for each of `old`'s switches: how many of its entries `new` keeps, or rewrites in place."""
    common = np.zeros_like(old.switch_space)
    for switch, table, _ in set(_entries(fabric, old)).intersection(_entries(fabric, new)):
        common[old.switches.searchsorted(switch), table] += 1
    return np.minimum(common, old.switch_space)


def _next_hops(switch: Ints, rule: Ints, link: Ints, weight: Ints) -> tuple[Ints, Ints]:
    """A row of each rule, and the switch and hash of each one's group. With one next hop it needs none."""
    first, kind = kinds(rule)
    hops = np.zeros(len(first), dtype=np.int64)
    np.add.at(hops, kind, scramble(link << 16 | weight))
    several = np.bincount(kind, minlength=len(first)) > 1
    return first, np.stack((switch[first[several]], hops[several]))


def _entries(fabric: Fabric, grant: Grant) -> Iterator[tuple[int, int, Hashable]]:
    def at_leaves(table: int, kind: str, nics: Ints, *more: Ints) -> Iterator[tuple[int, int, Hashable]]:
        for leaf, *key in np.column_stack((fabric.nic_leaf[nics], nics, *more)).tolist():
            yield leaf, table, (kind, *key)

    for lane in grant.lanes:
        for leaf, rules in lane_classifiers(fabric, lane).items():
            yield from ((leaf, CLASSIFIERS, rule.key) for rule in rules)
        yield from at_leaves(METERS, "sender", lane.sender_nic, lane.sender_stream)
        yield from at_leaves(METERS, "receiver", lane.receiver_nic, lane.receiver_stream)
    if (pins := grant.pins) and not grant.trees:
        counts = prefix_counts(fabric, pins.destination_nic)
        pin, place = ranges(np.zeros_like(counts), counts)
        yield from at_leaves(
            CLASSIFIERS, "pin", pins.source_nic[pin], pins.stream[pin], pins.destination_nic[pin], place
        )
    for switches, table, hashes in shareable_entries(fabric, grant):
        yield from ((switch, table, key) for switch, key in np.column_stack((switches, hashes)).tolist())
