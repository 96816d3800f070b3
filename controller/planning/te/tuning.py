"""Decides whether a running fabric's best-effort weights should change. A change must clearly pay."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.grant import Grant
from controller.planning.routing.graph import Graph
from controller.planning.routing.pieces import LeafMatrix
from controller.planning.te.borrowing import used_bps
from controller.planning.te.engineering import by_route, engineer
from controller.planning.te.forecast import forecast
from controller.planning.te.problem import Problem, TooLarge
from intents.errors import InputError

# (source leaf, destination leaf) to bit/s.
Rates: TypeAlias = Mapping[tuple[int, int], float]
# (switch, destination leaf) to the weight of each link.
_Weights: TypeAlias = Mapping[tuple[int, int], Mapping[int, float]]

# Weights are sought above the first utilisation, and given up if ECMP would stay below the second.
_HOT, _CALM = 0.6, 0.4
_LEAST_GAIN = 0.1
_MOST_CELLS = 1_000_000
# A fully booked link still passes some best effort.
_LEAST_SHARE = 0.02


class WeightTuner(NamedTuple):
    # Empty for ECMP.
    weights: _Weights
    reason: str
    message: str


def tune(
    graph: Graph,
    cables_down: Collection[int],
    grants: Sequence[tuple[Grant, Rates]],
    history: Sequence[Rates],
    current: _Weights,
) -> WeightTuner | None:
    """Each grant comes with what it has been sending. None keeps the current weights."""
    matrix = _expected(history)
    if not len(matrix.bps):
        return WeightTuner({}, "CALM", "there is no best-effort traffic")
    try:
        problem = Problem(graph, _unbooked_bps(graph, cables_down, grants), matrix, _MOST_CELLS)
    except (InputError, TooLarge) as error:
        return WeightTuner({}, "NOT_ENGINEERED", str(error))
    ecmp = problem.utilisation(problem.ecmp()).max()
    if ecmp < _CALM:
        return WeightTuner({}, "CALM", f"ECMP will do: the fullest link is expected at {ecmp:.0%}")
    now = problem.utilisation(_as_array(problem, current)).max()
    if now < _HOT:
        return None
    best = engineer(problem)
    if best.utilisation > now * (1 - _LEAST_GAIN):
        return None
    weights = by_route(problem, best.weights) if best.utilisation < ecmp * (1 - 1e-9) else {}
    switches, counts = np.unique([switch for switch, _ in weights], return_counts=True)
    if any(
        4 * n > min(graph.fabric.space(each)[1:3]) for each, n in zip(switches.tolist(), counts, strict=True)
    ):
        return WeightTuner({}, "NOT_ENGINEERED", "the weights would not fit the switches' tables")
    message = f"the fullest link was expected at {now:.0%}, and is now expected at {best.utilisation:.0%}"
    return WeightTuner(weights, "HOT_SPOT_FORECAST", message)


def _expected(history: Sequence[Rates]) -> LeafMatrix:
    pairs = sorted({pair for rates in history for pair in rates})
    bps = forecast(
        np.array([[rates.get(pair, 0.0) for pair in pairs] for rates in history], dtype=np.float64)
    )
    source, destination = np.array(pairs, dtype=np.int64).reshape(-1, 2)[bps >= 1].T
    return LeafMatrix(source, destination, bps[bps >= 1])


def _unbooked_bps(graph: Graph, cables_down: Collection[int], grants: Sequence[tuple[Grant, Rates]]) -> Ints:
    speeds = np.repeat(graph.fabric.speed_bps, 2)
    free = speeds.copy()
    for grant, sent in grants:
        free[grant.links] -= used_bps(graph.fabric, grant, sent)
    free = np.maximum(free, (speeds * _LEAST_SHARE).astype(np.int64))
    for down in (
        set(cables_down),
        *(each for each in map(set, graph.circuits) if not each.isdisjoint(cables_down)),
    ):
        free.reshape(-1, 2)[list(down)] = 0
    return free


def _as_array(problem: Problem, weights: _Weights) -> Floats:
    """ECMP, but for the routes that have weights."""
    region, array = problem.region, problem.ecmp()
    edges = {link: edge for edge, link in enumerate(region.link.tolist())}
    rows = {leaf: row for row, leaf in enumerate(region.destinations.leaves.tolist())}
    for (_, leaf), hops in weights.items():
        if leaf in rows and hops.keys() <= edges.keys():
            array[rows[leaf], region.tail == region.tail[edges[next(iter(hops))]]] = 0
            array[rows[leaf], [edges[link] for link in hops]] = list(hops.values())
    return array
