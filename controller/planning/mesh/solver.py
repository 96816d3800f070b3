"""Topology engineering: how many circuits each pair of pods gets, on which optical switch, and in what order.

Pods and banks are numbered from 0. A bank is a set of ports, any two of which can be joined. A layout counts
circuits by [bank, pod, pod] and is symmetric in the pods. Demand is in units of one circuit's speed.

One integer programme chooses the counts and their banks together, so what it chooses can always be patched.
It minimises a steep convex cost of each pair's direct utilisation, plus a price for each circuit that moves.
It does not see transit, so a mesh in which some pair has no circuit is then improved by local search.
"""

from __future__ import annotations

import random
from collections.abc import Callable, Iterator
from itertools import combinations, groupby
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from controller.model.arrays import Floats, Ints
from controller.planning.mesh.load import hop_counts, shortest_path_loads

# A pair that needs n circuits and has x costs n (n / x) ** _STEEPNESS. One more circuit for a pair that is
# in balance therefore gains about _STEEPNESS, and a move must gain a sixth of that.
_STEEPNESS = 3
_MOVE_PRICE = 0.5
# Every pair is assumed to send at least this share of the mean, so idle ports are spread evenly.
_BACKGROUND = 0.05
_TIME_LIMIT_S = 20.0
_MOST_CUTS = 20
_MOST_TRIALS = 1500
# The share of a pod's circuits that one stage may darken, if that is more than one.
DARK_SHARE = 0.25

# Pairs that are cut off, pairs that need more than one pod of transit, and the cost.
_Score: TypeAlias = tuple[int, int, float]


class RewiringStage(NamedTuple):
    """Circuits, as (bank, pod, higher pod). Those removed make room for those added."""

    remove: tuple[tuple[int, int, int], ...]
    add: tuple[tuple[int, int, int], ...]


def forecast(history: Floats) -> Floats:
    """The matrix to build for, from [time, source, destination]: each pair's peak, bar rare bursts."""
    peak: Floats = np.quantile(history, 0.9, axis=0)
    return peak


def engineer(ports: Ints, demand: Floats, current: Ints, pinned: Ints) -> Ints:
    """The best layout within `ports` [bank, pod] that keeps the `pinned` part of the current one."""
    if not ((ports > 0).sum(axis=1) > 1).any():
        return pinned
    need = _need(ports, demand)
    programme, layout = _Programme(ports, np.maximum(need, need.T), current, pinned), current
    for _ in range(_MOST_CUTS):
        if (solved := programme.solve()) is None:
            break
        layout = solved
        count, island = connected_components(layout.sum(axis=0))
        if count == 1 or not programme.join(island):
            break

    def score(layout: Ints) -> _Score:
        links = layout.sum(axis=0)
        hops, load = hop_counts(links), shortest_path_loads(links, need)
        cost = (load * (load / np.maximum(links, 1)) ** _STEEPNESS).sum() / 2
        return int(np.isinf(hops).sum()), int((hops > 2).sum()), cost + _MOVE_PRICE * moved(current, layout)

    candidates = [current, layout] if (current.sum(axis=2) <= ports).all() else [layout]
    if hop_counts(layout.sum(axis=0)).max() > 1:
        candidates = [_improve(each, pinned, score) for each in candidates]
    return min(candidates, key=score)


def moved(before: Ints, after: Ints) -> int:
    """How many circuits are disconnected on the way."""
    return int(np.maximum(before - after, 0).sum()) // 2


def islands(layout: Ints) -> int:
    return int(connected_components(layout.sum(axis=0))[0])


def stages(ports: Ints, current: Ints, target: Ints) -> list[RewiringStage] | None:
    """Steps to the target, during each of which pods that could talk still can. None if none were found."""
    layout, found = current.copy(), []
    while not np.array_equal(layout, target):
        # `lit` is what carries traffic throughout the stage.
        lit, remove, add = layout.copy(), [], []
        allowance = np.maximum(1, layout.sum(axis=(0, 2)) * DARK_SHARE)
        darkest = layout.sum(axis=(0, 2)) - allowance
        most_islands = islands(layout)
        for circuit in _circuits(target - layout):
            for evicted in _evictions(ports, layout, target, circuit):
                trial = _changed(lit, evicted, -1)
                if (trial.sum(axis=(0, 2)) >= darkest).all() and islands(trial) <= most_islands:
                    lit, layout = trial, _changed(_changed(layout, evicted, -1), [circuit], 1)
                    remove += evicted
                    add.append(circuit)
                    break
        if not add:
            if (target > layout).any() or islands(target) > most_islands:
                return None
            remove, layout = _circuits(layout - target), target
        found.append(RewiringStage(tuple(remove), tuple(add)))
    return found


def _improve(layout: Ints, pinned: Ints, score: Callable[[Ints], _Score]) -> Ints:
    """Exchanges the far ends of two circuits, again and again, while that helps."""
    best, budget, luck = score(layout), _MOST_TRIALS, random.Random(0)
    while budget > 0:
        movable = sorted(set(_circuits(layout - pinned)))
        swaps = [
            ([one, other], [(one[0], one[1], c), (one[0], one[2], d)])
            for _, bank in groupby(movable, key=lambda circuit: circuit[0])
            for one, other in combinations(bank, 2)
            for c, d in (other[1:], other[:0:-1])
            if len({*one[1:], c, d}) == 4
        ]
        for old, new in luck.sample(swaps, min(budget, len(swaps))):
            budget -= 1
            trial = _changed(_changed(layout, old, -1), new, 1)
            if (scored := score(trial)) < best:
                layout, best = trial, scored
                break
        else:
            break
    return layout


def _circuits(counts: Ints) -> list[tuple[int, int, int]]:
    places = np.argwhere(np.triu(counts) > 0).tolist()
    return [(bank, a, b) for bank, a, b in places for _ in range(counts[bank, a, b])]


def _changed(layout: Ints, circuits: list[tuple[int, int, int]], step: int) -> Ints:
    layout = layout.copy()
    for bank, a, b in circuits:
        layout[bank, [a, b], [b, a]] += step
    return layout


def _evictions(
    ports: Ints, layout: Ints, target: Ints, circuit: tuple[int, int, int]
) -> Iterator[list[tuple[int, int, int]]]:
    """Each way to free a port at both ends of a new circuit, by removing circuits that the target lacks."""
    bank, *ends = circuit

    def choices(pod: int) -> list[list[tuple[int, int, int]]]:
        if layout[bank, pod].sum() < ports[bank, pod]:
            return [[]]
        others = np.flatnonzero(layout[bank, pod] > target[bank, pod]).tolist()
        return [[(bank, min(pod, other), max(pod, other))] for other in others]

    return (first + second for first in choices(ends[0]) for second in choices(ends[1]))


def _need(ports: Ints, demand: Floats) -> Floats:
    """The demand in circuits, scaled so that the busiest pod needs exactly all its ports."""
    between = 1.0 - np.eye(len(demand))
    need = (demand + (_BACKGROUND * (demand * between).mean() or 1.0)) * between
    degree, totals = ports.sum(axis=0), np.maximum(need, need.T).sum(axis=1)
    scaled: Floats = need / (totals[degree > 0] / degree[degree > 0]).max()
    return scaled


def _gains(need: float, most: int) -> Floats:
    """What the first, second... circuit of a pair saves. With none, its traffic crosses two other pairs."""
    cost = need * (need / np.arange(1, most + 1)) ** _STEEPNESS
    gains: Floats = np.concatenate(([cost[0] + 2 * _STEEPNESS * need + 2 * _MOVE_PRICE], -np.diff(cost)))
    return gains


class _Programme:
    def __init__(self, ports: Ints, need: Floats, current: Ints, pinned: Ints) -> None:
        self._shape = current.shape
        self._columns: list[tuple[float, float, float, bool]] = []
        self._entries: list[tuple[int, int, float]] = []
        self._row_bounds: list[tuple[float, float]] = []
        self._count: dict[tuple[int, int, int], int] = {}
        at_port: dict[tuple[int, int], dict[int, float]] = {}
        for a, b in combinations(range(ports.shape[1]), 2):
            room = np.minimum(ports[:, a], ports[:, b])
            total: dict[int, float] = {}
            for bank in np.flatnonzero(room).tolist():
                count = self._column(0, pinned[bank, a, b], room[bank], whole=True)
                self._count[bank, a, b], total[count] = count, 1
                for pod in (a, b):
                    at_port.setdefault((bank, pod), {})[count] = 1
                if current[bank, a, b]:
                    removed = self._column(_MOVE_PRICE, 0, np.inf)
                    self._row({count: 1, removed: 1}, current[bank, a, b], np.inf)
            if total:
                # Gains fall, so the solver takes these steps in order.
                gains = _gains(need[a, b], room.sum())
                self._row(total | {self._column(-gain, 0, 1): -1 for gain in gains.tolist()}, 0, 0)
        for (bank, pod), counts in at_port.items():
            self._row(counts, 0, ports[bank, pod])

    def join(self, island: Ints) -> bool:
        """Demands a circuit out of each island that can have one, and says whether any can."""
        rows = len(self._row_bounds)
        for each in np.unique(island):
            inside = island == each
            if cut := {column: 1.0 for (_, a, b), column in self._count.items() if inside[a] != inside[b]}:
                self._row(cut, 1, np.inf)
        return len(self._row_bounds) > rows

    def solve(self) -> Ints | None:
        cost, lower, upper, whole = map(np.array, zip(*self._columns, strict=True))
        rows, columns, values = zip(*self._entries, strict=True)
        matrix = coo_array((values, (rows, columns)), shape=(len(self._row_bounds), len(cost)))
        result = milp(
            cost,
            constraints=LinearConstraint(matrix, *zip(*self._row_bounds, strict=True)),
            integrality=whole,
            bounds=Bounds(lower, upper),
            # The first circuits' gains dwarf the rest, so any relative gap would hide whole moves.
            options={"time_limit": _TIME_LIMIT_S, "mip_rel_gap": 0},
        )
        if result.x is None:
            return None
        layout = np.zeros(self._shape, dtype=np.int64)
        for (bank, a, b), column in self._count.items():
            layout[bank, [a, b], [b, a]] = round(result.x[column])
        return layout

    def _column(self, cost: float, lower: float, upper: float, whole: bool = False) -> int:
        self._columns.append((cost, lower, upper, whole))
        return len(self._columns) - 1

    def _row(self, weights: dict[int, float], lower: float, upper: float) -> None:
        self._entries += ((len(self._row_bounds), column, weight) for column, weight in weights.items())
        self._row_bounds.append((lower, upper))
