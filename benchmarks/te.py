"""Compares traffic engineering with HiGHS's optimum, and the forecast with "same as last time"."""

from __future__ import annotations

import argparse
import time
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy.optimize import linprog
from scipy.sparse import coo_array, eye_array, hstack, kron
from scipy.sparse.linalg import spsolve

from benchmarks.workload import GBPS, progress
from controller.model.arrays import Floats
from controller.model.fabric import Fabric
from controller.planning.te.forecast import MOST_HISTORY, forecast
from controller.planning.te.offline import EngineeredMatrix, engineer_matrix
from controller.topology.document import fabric_from_document
from controller.topology.reading import read_topology

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# By graph, how many of its switches exchange traffic.
GRAPHS = {"Geant2012": 40, "Rnp": 31, "Kdl": 24}


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks te", description=__doc__)
    parser.add_argument(
        "parts", nargs="*", default=["public", "forecast", "mesh"], help="public, forecast or mesh"
    )
    for part in parser.parse_args(arguments).parts:
        if part != "mesh" and not DATA.is_dir():
            print(f"skipping {part}: {DATA} is absent")
        else:
            {"public": _public, "forecast": _forecast, "mesh": _mesh}[part]()


def full_mesh(pods: int, speed: str = "100Gbps") -> Fabric:
    names = [f"pod{pod}" for pod in range(pods)]
    links = [{"a": a, "b": b, "speed": speed} for a, b in combinations(names, 2)]
    return fabric_from_document({"switches": {name: {} for name in names}, "links": links})


def gravity(size: int, active: int, seed: int) -> Floats:
    """Log-normal masses, each pair's rate varied log-normally again."""
    random, masses = np.random.default_rng(seed), np.zeros(size)
    masses[random.choice(size, active, replace=False)] = random.lognormal(0, 0.5, active)
    matrix = np.outer(masses, masses) * random.lognormal(0, 0.7, (size, size)) * (1 - np.eye(size))
    return np.asarray(matrix * GBPS, dtype=np.float64).round()


def optimum(fabric: Fabric, matrix: Floats) -> float:
    """Over all paths of a fabric that has only switches. It shares no code with the planner."""
    size, links, wanted = (
        len(fabric.names),
        np.arange(len(fabric.link_source)),
        np.flatnonzero(matrix.any(axis=0)),
    )
    ends = (np.append(fabric.link_source, fabric.link_target), np.tile(links, 2))
    incidence = coo_array((np.repeat([1.0, -1.0], len(links)), ends), shape=(size, len(links)))
    supply = matrix[:, wanted].T / matrix.max()
    supply[np.arange(len(wanted)), wanted] -= supply.sum(axis=1)
    capacity = np.repeat(fabric.speed_bps, 2) / fabric.speed_bps.max()
    result = linprog(
        np.append(np.zeros(len(wanted) * len(links)), 1),
        A_ub=hstack((kron(np.ones((1, len(wanted))), eye_array(len(links))), -capacity[:, None])),
        b_ub=np.zeros(len(links)),
        A_eq=hstack((kron(eye_array(len(wanted)), incidence), np.zeros((supply.size, 1)))),
        b_eq=supply.ravel(),
        method="highs-ipm",
    )
    return float(result.fun * matrix.max() / fabric.speed_bps.max())


def engineered(fabric: Fabric, matrix: Floats) -> float:
    return _busiest(fabric, matrix, _solved(fabric, matrix))


def _solved(fabric: Fabric, matrix: Floats) -> EngineeredMatrix:
    return engineer_matrix(fabric, [(a, b, int(matrix[a, b])) for a, b in np.argwhere(matrix).tolist()])


def _busiest(fabric: Fabric, matrix: Floats, outcome: EngineeredMatrix) -> float:
    """Sends the matrix along the routes, all of which must arrive, instead of trusting Weft's own figure."""
    size, load = len(fabric.names), np.zeros(len(fabric.link_source))
    shares = np.zeros((size, len(load)))
    for (_, destination), hops in outcome.routes.items():
        shares[destination, list(hops)] = np.divide(list(hops.values()), sum(hops.values()))
    for destination in np.flatnonzero(matrix.any(axis=0)).tolist():
        share, sent = shares[destination], matrix[:, destination]
        onward = coo_array((share, (fabric.link_target, fabric.link_source)), shape=(size, size))
        passing = spsolve((eye_array(size) - onward).tocsc(), sent)
        assert np.isclose(passing[destination], sent.sum())
        load += passing[fabric.link_source] * share
    return float((load / np.repeat(fabric.speed_bps, 2)).max())


def _trace() -> Floats:
    return np.asarray(
        np.loadtxt(DATA / "traffic/meta-pods.hist").reshape(-1, 8, 8) * (1 - np.eye(8)) * 1e6
    ).round()


def _public() -> None:
    trace, mesh = _trace(), full_mesh(8)
    ratios = {
        "meta-pods": [
            engineered(mesh, trace[n]) / optimum(mesh, trace[n]) for n in progress(range(len(trace)), "")
        ]
    }
    for name, active in GRAPHS.items():
        fabric, _ = read_topology(DATA / f"topology/{name}.graphml", 10 * GBPS)
        matrices = [gravity(len(fabric.names), active, seed) for seed in range(3)]
        ratios[name] = [engineered(fabric, matrix) / optimum(fabric, matrix) for matrix in matrices]
    for name, each in ratios.items():
        assert min(each) >= 1 - 1e-6
        print(f"{name:<12}{len(each):4} matrices: +{np.mean(each) - 1:.2%}, at worst +{max(each) - 1:.2%}")


def _forecast() -> None:
    trace = _trace().reshape(-1, 64)
    later = range(MOST_HISTORY, len(trace))
    for name, predict in (("forecast", forecast), ("same as last time", lambda past: past[-1])):
        error = sum(np.abs(predict(trace[:step]) - trace[step]).sum() for step in later)
        print(f"{name:<20}misses {error / trace[MOST_HISTORY:].sum():.2%} over {len(later)} matrices")


def _mesh() -> None:
    fabric, matrix = full_mesh(64), gravity(64, 64, 0)
    engineered(full_mesh(24), matrix[:24, :24])
    started = time.process_time()
    outcome = _solved(fabric, matrix)
    our_s, ours = time.process_time() - started, _busiest(fabric, matrix, outcome)
    print(f"64 pods: Weft  {ours:.5f} in {our_s:.2f} s", flush=True)
    started = time.process_time()
    best, their_s = optimum(fabric, matrix), time.process_time() - started
    print(f"64 pods: HiGHS {best:.5f} in {their_s:.2f} s")
    assert 1 - 1e-6 <= ours / best <= 1.02
    print(f"{ours / best - 1:.2%} above the optimum, {their_s / our_s:.0f}x faster")
