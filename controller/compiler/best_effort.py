"""Routes between all leaves for unbooked traffic: up and then down, or shortest paths on a direct fabric.

Leaves with the same parents form a family, toward which every other switch routes alike. So the fabric is
swept for all families at once, and switches that chose alike for every family share their rules.

Prefixes are merged exactly and only an upward route may be a default. An address that belongs to no leaf
therefore climbs to the top and is dropped there, instead of looping.

A switch that cannot be written keeps its old routes, which could send a packet back. So it is sent only the
packets that it would send a way that is still right, and while any are withheld, no route is a default.

On a lossless fabric every route keeps to `Turns`, and none is a default, which could turn a packet back up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from typing import NamedTuple, TypeAlias

import numpy as np

from controller.compiler.next_hops import Below, Sweep, Toward, round_weights
from controller.compiler.permits import PortPermits
from controller.compiler.route_tables import route_tables
from controller.model.addresses import Prefix
from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import FibrePair
from controller.model.heights import Turns
from controller.model.rules import BEST_EFFORT_LABEL, RouteRule, SwitchState, Table
from intents.errors import InputError
from intents.model import Steering

# (switch, destination leaf) to the weight of each link that leaves the switch.
Weights: TypeAlias = Mapping[tuple[int, int], Mapping[int, float]]
# For each switch that cannot be written, the ports of each route that it holds.
Frozen: TypeAlias = Mapping[int, Mapping[Prefix, frozenset[int]]]


class BestEffortPlan(NamedTuple):
    tables: dict[int, SwitchState]
    shunned: set[int]
    # Only where the fabric is direct and lossless.
    permits: PortPermits | None


def best_effort_routes(
    fabric: Fabric,
    cables_down: Collection[int] = (),
    switches_down: Collection[int] = (),
    circuits: Collection[FibrePair] = (),
    weights: Weights | None = None,
    frozen: Frozen | None = None,
) -> dict[int, SwitchState]:
    """By switch. Like switches share one dictionary, so treat them as read-only."""
    return plan_best_effort(fabric, cables_down, switches_down, circuits, weights, frozen).tables


def shunned_switches(fabric: Fabric, cables_down: Collection[int], frozen: Frozen) -> set[int]:
    """The frozen switches that packets for some leaf are kept away from."""
    return plan_best_effort(fabric, cables_down, (), (), None, frozen).shunned if frozen else set()


def plan_best_effort(
    fabric: Fabric,
    cables_down: Collection[int],
    switches_down: Collection[int],
    circuits: Collection[FibrePair],
    weights: Weights | None,
    frozen: Frozen | None,
) -> BestEffortPlan:
    links, targets, speeds = _usable_links(fabric, cables_down, switches_down, circuits)
    sweep = Sweep(fabric, links, targets, speeds)
    turns = Turns(fabric, fabric.link_source[links], targets) if fabric.lossless else None
    leaves, below = [family[0] for family in sweep.families], sweep.to_leaves()
    toward, avoided = sweep.toward(leaves, (), turns), set[int]()
    if frozen:
        stale = _StaleSwitches(fabric, sweep, below, frozen)
        # Without tiers, a wrong turn toward one leaf could close a cycle with the routes toward the others.
        while fabric.height and (found := stale.misleading_any(toward)):
            stale.shunned |= found
            turns = Turns(
                fabric, fabric.link_source[links], targets, sweep.switches[list(stale.shunned)].tolist()
            )
            toward = sweep.toward(leaves, (), turns)
        stale.avoid(toward, turns)
        avoided = set(sweep.switches[list(stale.shunned)].tolist())
    tables = route_tables(fabric, sweep, toward, below, defaults=not (avoided or turns))
    if weights:
        usable = dict(zip(links.tolist(), targets.tolist(), strict=True))
        _apply_weights(fabric, tables, weights, usable, turns)
    permits = PortPermits(fabric, links, targets, frozen or (), avoided) if fabric.height else None
    return BestEffortPlan(tables, avoided, permits)


def check_routes_fit(fabric: Fabric) -> None:
    """Raises InputError if scattered addresses need more routes than a switch holds."""
    for switch, routes in best_effort_routes(fabric).items() if fabric.routed_prefixes else ():
        if len(routes) > (room := fabric.space(switch).routes):
            cause = (
                f"{fabric.names[switch]} needs {len(routes):,} routes to reach every address, and holds "
                f"{room:,}; give each leaf's NICs addresses side by side, or raise its `table_space`"
            )
            raise InputError(cause, field="switches")


def joined_pairs(fabric: Fabric, cables_down: Collection[int], circuits: Collection[FibrePair]) -> int:
    """How many ordered pairs of leaves best effort can join."""
    links, targets, speeds = _usable_links(fabric, cables_down, (), circuits)
    sweep = Sweep(fabric, links, targets, speeds)
    turns = Turns(fabric, fabric.link_source[links], targets) if fabric.lossless else None
    leaves = [family[0] for family in sweep.families]
    routed = sweep.toward(leaves, (), turns).group > 0
    of_kind = np.bincount(
        sweep.kind[[row for family in sweep.families for row in family]], minlength=len(routed)
    )
    sources = of_kind @ routed - routed[sweep.kind[leaves], np.arange(len(leaves))]
    return int(sources @ [len(family) for family in sweep.families])


class _StaleSwitches:
    """The frozen switches, and which of them would send a packet the wrong way. All go by their rows."""

    def __init__(self, fabric: Fabric, sweep: Sweep, below: Below, frozen: Frozen) -> None:
        self.shunned: set[int] = set()
        self._fabric, self._sweep = fabric, sweep
        self._held = {int(sweep.switches.searchsorted(switch)): routes for switch, routes in frozen.items()}
        self._pins = {row: _pins_by_leaf(fabric, routes) for row, routes in self._held.items()}
        rows = np.column_stack(below)[np.isin(below.row, list(self._held))]
        self._straight_down = {(row, leaf): group for row, leaf, group in rows.tolist()}

    def misleading_any(self, toward: Toward) -> set[int]:
        columns = zip(self._sweep.families, toward.group.T, strict=True)
        return set[int]().union(*(self._misleading(*each, self.shunned) for each in columns))

    def avoid(self, toward: Toward, turns: Turns | None) -> None:
        """Changes the routes toward each family until none leads into a switch that misleads."""
        for column, family in enumerate(self._sweep.families):
            shunned: set[int] = set()
            found = self.shunned - {*family} if self._fabric.height else set()
            while found := found or self._misleading(family, toward.group[:, column], shunned):
                shunned, found = shunned | found, set()
                again = self._sweep.toward(family[:1], shunned, turns)
                toward.group[:, column], toward.upward[:, column] = again.group[:, 0], again.upward[:, 0]
            self.shunned |= shunned

    def _misleading(self, family: list[int], groups: Ints, shunned: set[int]) -> set[int]:
        trusted = self._held.keys() - shunned - {*family}
        return {row for row in trusted if any(self._misleads(row, leaf, groups) for leaf in family)}

    def _misleads(self, row: int, leaf_row: int, groups: Ints) -> bool:
        sweep, leaf = self._sweep, self._sweep.switches.item(leaf_row)
        right = sweep.groups[self._straight_down.get((row, leaf_row), groups.item(sweep.kind.item(row)))]
        ways = [_longest_match(self._held[row], prefix) for prefix in self._fabric.prefixes_of(leaf)]
        ways += self._pins[row].get(leaf, ())
        return any(not ports <= {hop.port for hop in right} or (right and not ports) for ports in ways)


def _usable_links(
    fabric: Fabric,
    cables_down: Collection[int],
    switches_down: Collection[int],
    circuits: Collection[FibrePair],
) -> tuple[Ints, Ints, Ints]:
    """The links between working switches, with where each leads and how fast."""
    cable_up = fabric.cable_present.copy()
    cable_up[list(cables_down)] = False
    switch_up = (fabric.kind == Kind.SWITCH) & fabric.node_present
    switch_up[list(switches_down)] = False
    targets, speeds = fabric.link_target.copy(), np.repeat(fabric.speed_bps, 2)
    for near, far in (*circuits, *(circuit[::-1] for circuit in circuits)):
        if cable_up[far]:
            targets[2 * near], speeds[2 * near] = fabric.end_a[far], fabric.speed_bps[[near, far]].min()
    links = np.flatnonzero(np.repeat(cable_up, 2) & switch_up[fabric.link_source] & switch_up[targets])
    return links, targets[links], speeds[links]


def _longest_match(routes: Mapping[Prefix, frozenset[int]], prefix: Prefix) -> frozenset[int]:
    covering = (Prefix.holding(prefix.address, length) for length in range(prefix.length, -1, -1))
    return next((routes[each] for each in covering if each in routes), frozenset())


def _pins_by_leaf(fabric: Fabric, routes: Mapping[Prefix, frozenset[int]]) -> dict[int, list[frozenset[int]]]:
    """The ports of the routes that lead to only a part of a leaf's prefix."""
    found: defaultdict[int, list[frozenset[int]]] = defaultdict(list)
    for (address, length), ports in routes.items() if fabric.steering is Steering.DESTINATION else ():
        for wider in (Prefix.holding(address, shorter) for shorter in range(length)):
            if wider in fabric.leaf_by_prefix:
                found[fabric.leaf_by_prefix[wider]].append(ports)
    return found


def _apply_weights(
    fabric: Fabric,
    tables: dict[int, SwitchState],
    weights: Weights,
    usable: Mapping[int, int],
    turns: Turns | None,
) -> None:
    """`usable` gives each working link's far end. An entry with no link left keeps the computed route."""

    @cache
    def reaches(switch: int, leaf: int) -> bool:
        # All of a leaf's prefixes are routed alike.
        wider = (Prefix.holding(each.address, n) for each in fabric.prefixes_of(leaf)[:1] for n in range(33))
        keys = ((Table.ROUTE, BEST_EFFORT_LABEL, prefix) for prefix in wider)
        return switch == leaf or any(key in tables[switch] for key in keys)

    overrides: defaultdict[int, SwitchState] = defaultdict(dict)
    for (switch, leaf), by_link in weights.items():
        for link in by_link:
            if fabric.link_source[link] != switch:
                raise ValueError(f"{fabric.describe_link(link)} does not leave {fabric.names[switch]}")
        kept = {
            link: weight
            for link, weight in by_link.items()
            if weight > 0
            and link in usable
            and reaches(usable[link], leaf)
            and (turns is None or turns.allows(leaf, np.array(switch), np.array(usable[link])))
        }
        if kept:
            hops = round_weights(
                fabric.link_port[list(kept)], np.array(list(kept.values()), dtype=np.float64)
            )
            for prefix in fabric.prefixes_of(leaf):
                rule = RouteRule(BEST_EFFORT_LABEL, prefix, hops)
                overrides[switch][rule.key] = rule
    for switch, rules in overrides.items():
        tables[switch] = tables[switch] | rules
