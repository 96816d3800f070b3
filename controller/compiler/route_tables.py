"""Turns each switch's next hops toward each family of leaves into its table of best-effort routes.

Switches that chose alike share one table, and tables share most equal rules. All tables' prefixes are merged
together, a length at a time, so Python's work is only to make each distinct rule and table. A table that is
much like the one before it starts as a copy of that.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise, repeat, starmap
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from controller.compiler.next_hops import Below, Sweep, Toward
from controller.model.addresses import EVERYWHERE, Prefix
from controller.model.arrays import Bools, Ints, distinct, kinds, ranges, scramble
from controller.model.fabric import Fabric
from controller.model.prefix_aggregation import merge_prefixes
from controller.model.rules import BEST_EFFORT_LABEL, RouteRule, SwitchState, Table

# In place of a choice: the group that is no route, but upward.
_ANY_WAY_UP = 1
# A table with fewer routes is quicker to make afresh.
_WORTH_COPYING = 64


class _Routes(NamedTuple):
    """A row for each route. Each table's lie between two `edges`, and `place` indexes `prefixes`."""

    prefixes: list[Prefix]
    edges: Ints
    place: Ints
    group: Ints


def route_tables(
    fabric: Fabric, sweep: Sweep, toward: Toward, below: Below, *, defaults: bool
) -> dict[int, SwitchState]:
    """By switch. With `defaults`, the upward route that serves the most families is for every address."""
    nodes: list[int] = sweep.switches.tolist()
    owned = [fabric.prefixes_of(node) for node in nodes]
    # A choice is a group's index, doubled, plus one if it leads upward.
    choices = toward.group * 2 + (toward.upward & (toward.group > 0))
    places: dict[bytes, int] = {}
    choice_of = np.array([places.setdefault(row.tobytes(), len(places)) for row in choices], np.int64)
    choices = choices[kinds(choice_of)[0]].astype(np.min_scalar_type(2 * len(sweep.groups)))
    pieces = {
        prefix: column
        for column, family in enumerate(sweep.families)
        for prefix in merge_prefixes(each for row in family for each in owned[row])
    }
    default = np.zeros(len(choices), choices.dtype)
    if defaults:
        for row in np.flatnonzero((choices & 1).any(axis=1)).tolist():
            default[row] = _default(choices[row])
    far = _rules(sweep, _merged(pieces, np.ascontiguousarray(choices.T), default))

    choice_of, children = choice_of[sweep.kind], np.zeros(len(nodes), np.int64)
    np.add.at(children, below.row, scramble(below.leaf, below.group))
    first, near_of = kinds(children)
    # In the order of the switches, since neighbours are most alike.
    rows = np.sort(first)
    near_of = rows.searchsorted(first)[near_of]
    counts = np.array(list(map(len, owned)), np.int64)
    table, at = ranges(below.row.searchsorted(rows), below.row.searchsorted(rows, "right"))
    ends = counts.cumsum()[below.leaf[at]]
    each, place = ranges(ends - counts[below.leaf[at]], ends)
    prefixes = [prefix for own in owned for prefix in own]
    edges = table[each].searchsorted(np.arange(len(rows) + 1))
    near = _rules(sweep, _Routes(prefixes, edges, place, below.group[at[each]]))

    @cache
    def joined(choice: int, children: int) -> SwitchState:
        beyond, own = far[choice], near[children]
        # The left side is copied as one block, but the right side wins.
        if len(beyond) < len(own) and own.keys().isdisjoint(beyond.keys()):
            return own | beyond
        return beyond | own if own else beyond

    return dict(zip(nodes, map(joined, choice_of.tolist(), near_of.tolist()), strict=True))


def _default(choices: Ints) -> int:
    """Of several that serve as many families, the first."""
    upward = choices.compress(choices & 1).astype(np.intp)
    return int(upward[np.bincount(upward).take(upward).argmax()])


def _merged(pieces: dict[Prefix, int], choices: Ints, default: Ints) -> _Routes:
    """Joins two halves wherever they have the same choice. `pieces` gives each prefix's row of `choices`.

    Where there is a default, a leaf that is out of reach may go any way up, so it splits no upward route.
    """
    by_length: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for (address, length), row in pieces.items():
        by_length[length].append((address, row))
    prefixes, tables, narrow = [EVERYWHERE], np.flatnonzero(default), np.min_scalar_type(len(default))
    found = [(tables.astype(narrow), np.zeros_like(tables), default[tables])]
    choices = choices + (choices == 0) * (default > 0) * choices.dtype.type(_ANY_WAY_UP)
    addresses, chosen = np.zeros(0, np.int64), choices[:0]
    for length in range(32, -1, -1):
        if length in by_length:
            more, rows = np.array(by_length[length], np.int64).T
            addresses, chosen = np.append(addresses, more), np.vstack((chosen, choices[rows]))
        if not len(addresses):
            continue
        order = addresses.argsort()
        pairs = np.flatnonzero(addresses[order[:-1]] ^ addresses[order[1:]] == 1 << 32 - length)
        low, high = order[pairs], order[pairs + 1]
        halves = chosen.take(low, axis=0), chosen.take(high, axis=0)
        least, whole = np.minimum(*halves), np.maximum(*halves)
        apart = (least != whole) & (least != whole & _ANY_WAY_UP)
        apart |= least == 0
        whole *= ~apart
        is_needed = (chosen > _ANY_WAY_UP) & (chosen != default)
        is_needed[low] &= apart
        is_needed[high] &= apart
        needed = np.flatnonzero(is_needed)
        place = needed // len(default)
        tables = needed - place * len(default)
        found.append((tables.astype(narrow), len(prefixes) + place, chosen.take(needed)))
        prefixes += map(tuple.__new__, repeat(Prefix), zip(addresses.tolist(), repeat(length)))
        joined = whole.any(axis=1)
        addresses, chosen = addresses[low[joined]], whole[joined]
    table, place, choice = map(np.concatenate, zip(*found, strict=True))
    order = table.argsort(kind="stable")
    edges = table.take(order).searchsorted(np.arange(len(default) + 1, dtype=narrow))
    return _Routes(prefixes, edges, place.take(order), choice.take(order) >> 1)


def _rules(sweep: Sweep, routes: _Routes) -> list[SwitchState]:
    stale, is_new = _copies(routes)
    new = np.flatnonzero(is_new)
    place, group = routes.place.take(new), routes.group.take(new)
    rules = _rule_maker(_objects(routes.prefixes), _objects(sweep.groups), place, group)
    keys = _objects(list(zip(repeat(Table.ROUTE), repeat(BEST_EFFORT_LABEL), routes.prefixes)))

    tables: list[SwitchState] = []
    for number, span in enumerate(starmap(slice, pairwise(new.searchsorted(routes.edges).tolist()))):
        table: SwitchState = {}
        if number in stale:
            table = tables[-1].copy()
            for key in keys.take(stale[number]).tolist():
                del table[key]
        table.update(zip(keys.take(place[span]).tolist(), rules(span), strict=True))
        tables.append(table)
    return tables


def _rule_maker(
    prefixes: NDArray[Any], groups: NDArray[Any], place: Ints, group: Ints
) -> Callable[[slice], Iterable[RouteRule]]:
    """Gives the rules of some rows. Equal ones are one object, unless a sample shows that few are equal."""

    def made(rows: slice | Ints) -> Iterable[RouteRule]:
        columns = prefixes.take(place[rows]).tolist(), groups.take(group[rows]).tolist()
        # A named tuple's own constructor is written in Python, and takes three times as long.
        return map(tuple.__new__, repeat(RouteRule), zip(repeat(BEST_EFFORT_LABEL), *columns, repeat(())))

    sample = np.flatnonzero(place.astype(np.uint8) & 31 == 1)
    if 2 * len(distinct(place[sample] * len(groups) + group[sample])) > len(sample):
        return made
    first, kind = kinds(place * len(groups) + group)
    rules = np.fromiter(made(first), object, len(first))
    return lambda rows: rules[kind[rows]].tolist()


def _copies(routes: _Routes) -> tuple[dict[int, Ints], Bools]:
    """The places that each copy of the table before must drop, and which routes no copy brings."""
    prefixes, edges, place, group = routes
    stale, is_new = {}, np.ones(len(place), np.bool_)
    # By place, a table's group. No route has group 0.
    held, spans = np.zeros(len(prefixes), group.dtype), list(starmap(slice, pairwise(edges.tolist())))
    for before in np.flatnonzero(np.diff(edges[1:]) >= _WORTH_COPYING).tolist():
        last, own = spans[before : before + 2]
        old, new = place[last], place[own]
        held[old] = group[last]
        differs = held.take(new) != group[own]
        if 2 * (len(new) - np.count_nonzero(differs)) > max(len(old), len(new)):
            is_new[own], held[new] = differs, 0
            stale[before + 1] = old.compress(held.take(old))
        held[old] = 0
    return stale, is_new


def _objects(items: Sequence[object]) -> NDArray[Any]:
    return np.fromiter(items, object, len(items))
