"""Engineers a matrix whose ends are hosts or switches, on a fabric with nothing booked or down."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Floats
from controller.model.fabric import Fabric, Kind
from controller.planning.routing.graph import Graph
from controller.planning.routing.pieces import LeafMatrix
from controller.planning.te.engineering import by_route, engineer
from controller.planning.te.problem import Problem


class EngineeredMatrix(NamedTuple):
    # By link of the fabric.
    utilisation: Floats
    ecmp_utilisation: Floats
    lower_bound: float
    routes: dict[tuple[int, int], dict[int, float]]


def engineer_matrix(fabric: Fabric, demands: Iterable[tuple[int, int, int]]) -> EngineeredMatrix:
    """Each demand is (source node, destination node, bit/s)."""
    speeds = np.repeat(fabric.speed_bps * fabric.cable_present, 2)
    access_bps, rows = np.zeros(len(speeds)), []
    for source, destination, bps in demands:
        if bps and source != destination:
            for (near, first), (far, last), share in _ways(fabric, source, destination):
                access_bps[[link for link in (first, last ^ 1) if link >= 0]] += bps * share
                if near != far:
                    rows.append((near, far, bps * share))
    access = access_bps / np.maximum(speeds, 1)
    if not rows:
        return EngineeredMatrix(access, access, float(access.max(initial=0)), {})
    problem = Problem(Graph(fabric), speeds, LeafMatrix(*map(np.array, zip(*rows, strict=True))))
    result, engineered, ecmp = engineer(problem), access.copy(), access.copy()
    engineered[problem.region.link] = problem.utilisation(result.weights)
    ecmp[problem.region.link] = problem.utilisation(problem.ecmp())
    return EngineeredMatrix(
        engineered, ecmp, max(result.lower_bound, access.max()), by_route(problem, result.weights)
    )


def _ways(
    fabric: Fabric, source: int, destination: int
) -> Iterator[tuple[tuple[int, int], tuple[int, int], float]]:
    """Hosts with as many NICs talk rail to rail. Otherwise every NIC takes part, by its speed."""
    near, far = _attachments(fabric, source), _attachments(fabric, destination)
    if list(near.values()) == list(far.values()):
        return ((a, b, near[a]) for a, b in zip(near, far, strict=True))
    return ((a, b, near[a] * far[b]) for a in near for b in far)


def _attachments(fabric: Fabric, node: int) -> dict[tuple[int, int], float]:
    """(switch, the link to it, or a negative number) to its share."""
    if fabric.kind[node] != Kind.HOST:
        return {(node, -2): 1.0}
    links = fabric.links_from(node)
    speeds = fabric.speed_bps[links >> 1]
    ends = zip(fabric.link_target[links].tolist(), links.tolist(), strict=True)
    return dict(zip(ends, (speeds / speeds.sum()).tolist(), strict=True))
