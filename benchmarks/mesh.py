"""Compares an engineered optical mesh with a uniform one, on a trace of pod-to-pod traffic matrices."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array, hstack

from controller.model.arrays import Floats, Ints
from controller.planning.mesh import solver
from controller.planning.mesh.load import shortest_path_utilisation, utilisation_bound

# What the trace's own topology, a full mesh, gives each pair.
PAIR_CAPACITY = 100_000
DEFAULT_TRACE = Path(__file__).resolve().parents[2] / "shared/data/traffic/meta-pods.hist"


def best_utilisation(links: Ints, demand: Floats) -> float:
    """The busiest link's, under the best split over direct paths and those through one other pod.

    Infinite if a pair with demand has no such path.
    """
    pods, joined = len(links), links > 0
    wanted = (demand > 0) & ~np.eye(pods, dtype=np.bool_)
    if not wanted.any():
        return 0.0
    # A path is source, via, destination. A direct one has its destination as its via.
    onward = joined | np.eye(pods, dtype=np.bool_)
    source, via, destination = np.nonzero(joined[:, :, None] & onward[None] & wanted[:, None, :])
    paths, transit = np.arange(len(source)), via != destination
    pairs, pair = np.unique(source * pods + destination, return_inverse=True)
    if len(pairs) < wanted.sum():
        return np.inf
    rows = np.concatenate((source * pods + via, (via * pods + destination)[transit]))
    columns = np.concatenate((paths, paths[transit]))
    loads = coo_array((np.ones(len(rows)), (rows, columns)), shape=(pods**2, len(paths)))
    result = linprog(
        np.append(np.zeros(len(paths)), 1),
        A_ub=hstack((loads, -links.reshape(-1, 1))),
        b_ub=np.zeros(pods**2),
        A_eq=coo_array((np.ones(len(paths)), (pair, paths)), shape=(len(pairs), len(paths) + 1)),
        b_eq=demand.ravel()[pairs] / demand.max(),
    )
    return float(result.fun * demand.max())


def run(trace: Floats, banks: int, past: int, every: int) -> dict[str, Any]:
    """Every `every` matrices, the mesh is rebuilt from the `past` before, and meets those that follow."""
    pods = trace.shape[1]
    ports, trace = np.full((banks, pods), pods - 1), trace / PAIR_CAPACITY * banks
    nothing = np.zeros((banks, pods, pods), dtype=np.int64)
    uniform = layout = nothing + 1 - np.eye(pods, dtype=np.int64)
    series: dict[str, list[float]] = {}
    moves, stage_counts = [], []
    for start in range(past, len(trace), every):
        target = solver.engineer(ports, solver.forecast(trace[start - past : start]), layout, nothing)
        stages = solver.stages(ports, layout, target)
        if stages:
            moves.append(solver.moved(layout, target))
            stage_counts.append(len(stages))
            layout = target
        for demand in trace[start : start + every]:
            for routing, measure in (("direct", shortest_path_utilisation), ("transit", best_utilisation)):
                for name, each in (("uniform", uniform), ("engineered", layout)):
                    series.setdefault(f"{name}, {routing}", []).append(measure(each.sum(axis=0), demand))
            series.setdefault("lower bound", []).append(utilisation_bound(ports.sum(axis=0), demand))
    return {
        "utilisation": series,
        "circuits": int(uniform.sum()) // 2,
        "rounds": len(range(past, len(trace), every)),
        "moves": moves,
        "stages": stage_counts,
    }


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks mesh", description=__doc__)
    parser.add_argument("--trace", type=Path, default=DEFAULT_TRACE, help="a square matrix on each line")
    parser.add_argument("--circuits", type=int, nargs="+", default=[4, 16], help="per pair, when uniform")
    parser.add_argument("--past", type=int, default=48, help="how many matrices a mesh is built from")
    parser.add_argument("--every", type=int, default=24, help="how many matrices a mesh stands for")
    options = parser.parse_args(arguments)
    if not options.trace.is_file():
        parser.error(f"{options.trace} is absent; give a trace with --trace")
    rows = np.loadtxt(options.trace, ndmin=2)
    pods = round(rows.shape[1] ** 0.5)
    if (
        pods**2 != rows.shape[1]
        or min(*options.circuits, options.every, options.past, len(rows) - options.past) < 1
    ):
        parser.error("it needs square matrices, more of them than --past, and counts of 1 or more")
    for banks in options.circuits:
        result = run(rows.reshape(-1, pods, pods), banks, options.past, options.every)
        bound = np.array(result["utilisation"]["lower bound"])
        print(f"\n{pods} pods, {result['circuits']} circuits, {len(bound)} matrices")
        print(f"{'Maximum link utilisation':26}{'mean':>7}{'p99':>7}{'worst':>7}{'mean / bound':>14}")
        for name, values in result["utilisation"].items():
            figures = "".join(f"{each:7.2f}" for each in (np.mean(values), *np.quantile(values, [0.99, 1])))
            print(f"{name:26}{figures}{np.mean(values / bound):14.2f}")
        print(
            f"Circuits moved: {sum(result['moves'])} in {len(result['moves'])} of {result['rounds']} rounds "
            f"{result['moves']}, in {result['stages']} stages"
        )
