"""Rounds weights to what a switch's group holds, so that the errors on each link cancel out."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Floats
from controller.model.fabric import MAX_GROUP_WEIGHT
from controller.planning.te.problem import Problem


def rounded(problem: Problem, weights: Floats) -> Floats:
    """Only the switches that traffic reaches keep weights."""
    region = problem.region
    flows = problem.flows(weights)
    wanted = region.shares(flows) * MAX_GROUP_WEIGHT
    whole: Floats = np.floor(wanted + 1e-6)
    unit_bps = region.leaving(np.add, flows) / MAX_GROUP_WEIGHT
    spare = np.rint(region.leaving(np.add, wanted - whole)).astype(np.int64)
    # How much more than its share each link has been given so far, and how much that matters.
    load = flows.sum(axis=0)
    excess_bps = np.zeros(len(load))
    matters = (load / problem.capacity / (load / problem.capacity).max()) ** 8
    first = region.tail.searchsorted(np.arange(region.size + 1)).tolist()
    for destination in np.flatnonzero(spare.any(axis=1)).tolist():
        # By node, the edge that most of its traffic leaves by: an error goes on down that one.
        busiest = np.zeros(region.size, dtype=np.int64)
        order = flows[destination].argsort()
        busiest[region.tail[order]] = order
        following = busiest[region.head]
        goes_on = region.head != region.destinations.node[destination]
        for node in np.flatnonzero(spare[destination]).tolist():
            edges, unit = slice(first[node], first[node + 1]), unit_bps[destination, node]
            remainder, beyond = wanted[destination, edges] - whole[destination, edges], following[edges]
            owed = excess_bps[edges] * matters[edges] + excess_bps[beyond] * matters[beyond] * goes_on[edges]
            score = np.where(flows[destination, edges] > 0, remainder - owed / unit, -np.inf)
            raised = np.argsort(-score)[: spare[destination, node]]
            whole[destination, edges][raised] += 1
            error = -remainder * unit
            error[raised] += unit
            excess_bps[edges] += error
            excess_bps[beyond] += error * goes_on[edges]
    return whole
