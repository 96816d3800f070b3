"""The optimum, by a linear program with a flow for each destination and link."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Floats
from controller.planning.arrays import distinct
from controller.planning.lp import Program
from controller.planning.te.problem import Problem


def optimal_flows(problem: Problem, length_cost: float = 1e-4) -> Floats | None:
    """Among the best, `length_cost` favours short paths, and so rules out loops."""
    region = problem.region
    destination, edge = np.nonzero(problem.edges)
    supply = problem.demand / problem.demand.max()
    program = Program()
    fullness = program.variables(1, cost=1.0)
    flows = program.variables(len(edge), cost=length_cost / supply.sum())
    links = program.rows(np.zeros(len(region.link)), equal=False)
    program.add(links, fullness, -problem.capacity / problem.capacity.max())
    program.add(links[edge], flows, 1.0)

    onward = region.head[edge] != region.destinations.node[destination]
    out_of, into = (
        destination * region.size + region.tail[edge],
        destination * region.size + region.head[edge],
    )
    places = distinct(np.concatenate((out_of, into[onward])))
    balance = program.rows(supply.reshape(-1)[places], equal=True)
    program.add(balance[places.searchsorted(out_of)], flows, 1.0)
    program.add(balance[places.searchsorted(into[onward])], flows[onward], -1.0)
    if (solution := program.solve()) is None:
        return None
    result = np.zeros(problem.edges.shape)
    result[destination, edge] = solution[flows] * (solution[flows] > 1e-9) * problem.demand.max()
    return result
