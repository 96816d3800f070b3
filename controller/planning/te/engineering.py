"""Chooses the solver, and gives weights that switches can hold."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats
from controller.planning.routing.region import RoutingLoop
from controller.planning.te.exact import optimal_flows
from controller.planning.te.pricing import priced_weights
from controller.planning.te.problem import Problem
from controller.planning.te.rounding import rounded

_FEW_VARIABLES = 6000
_MOST_VARIABLES = 300_000
_AIM, _GOOD_ENOUGH = 0.005, 0.02


class Engineered(NamedTuple):
    # By destination and edge.
    weights: Floats
    # Of the fullest link, under these weights.
    utilisation: float
    # No routing does better.
    lower_bound: float


def engineer(problem: Problem) -> Engineered:
    """It is never worse than ECMP."""
    ecmp = problem.ecmp()
    found, bound, variables = [ecmp * (problem.flows(ecmp) > 0)], 0.0, int(problem.edges.sum())

    def best() -> Engineered:
        fullest = [float(problem.utilisation(weights).max()) for weights in found]
        index = int(np.argmin(np.round(fullest / np.max(fullest), 9)))
        return Engineered(found[index], fullest[index], min(bound, fullest[index]))

    # Prices settle slowly along long chains of switches, where the program is easy for its size.
    sparse = problem.region.graph.fabric.direct and len(problem.region.link) < 4 * problem.region.size
    if variables > (_MOST_VARIABLES if sparse else _FEW_VARIABLES):
        weights, bound = priced_weights(problem, _AIM)
        found += _installable(problem, weights)
        if (result := best()).utilisation <= bound * (1 + _GOOD_ENOUGH) or variables > _MOST_VARIABLES:
            return result
    if (flows := optimal_flows(problem)) is not None:
        bound = float((flows.sum(axis=0) / problem.capacity).max())
        # A demand too small for the solver to see still needs a way.
        found += _installable(problem, _with_ways_out(problem, flows))
    return best()


def _with_ways_out(problem: Problem, flows: Floats) -> Floats:
    region = problem.region
    flows = flows * np.isfinite(region.distances(np.where(flows > 0, 1.0, np.inf)))[:, region.head]
    return np.where(region.leaving(np.logical_or, flows > 0)[:, region.tail], flows, problem.ecmp())


def _installable(problem: Problem, weights: Floats) -> list[Floats]:
    """Nothing, if a solver's inaccuracy left a loop or lost some traffic."""
    region = problem.region
    try:
        whole = rounded(problem, weights)
        arrived = region.entering(np.add, problem.flows(whole)) * region.at_destinations(1.0, 0.0)
    except RoutingLoop:
        return []
    return [whole] if np.allclose(arrived.sum(axis=1), problem.demand.sum(axis=1), rtol=1e-9) else []


def by_route(problem: Problem, weights: Floats) -> dict[tuple[int, int], dict[int, float]]:
    """(switch, destination) to the weight of each link."""
    region = problem.region
    destination, edge = np.nonzero(weights)
    columns = region.switches[region.tail[edge]], region.destinations.leaves[destination], region.link[edge]
    routes: dict[tuple[int, int], dict[int, float]] = {}
    for switch, leaf, link, weight in zip(
        *(column.tolist() for column in (*columns, weights[destination, edge])), strict=True
    ):
        routes.setdefault((switch, leaf), {})[link] = weight
    return routes
