"""Previews a better mesh for the traffic, and begins the change on request."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, combinations, pairwise

import numpy as np

from controller.model.arrays import Floats
from controller.model.fabric import Fabric
from controller.model.grant import FibrePair, Grant
from controller.model.time import SECOND_US
from controller.planning.calendar.optical_ports import MeshStep
from controller.planning.mesh.fibres import Pods, plan_steps, survey
from controller.planning.mesh.load import shortest_path_utilisation, utilisation_bound
from controller.planning.mesh.solver import forecast
from controller.service.enforcement.switches import Switches
from controller.service.optical.manager import CircuitManager
from controller.service.optical.overview import booked_bps, circuit_view
from controller.service.optical.rollout import replace_rollout
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.service.telemetry.archive import Archive
from controller.telemetry.matrix import KINDS, fabric_matrix
from intents.client.errors import Aborted, FailedPrecondition
from intents.errors import InputError, did_you_mean
from intents.optical import MeshPair, MeshPlan, MeshStage, PodDemand
from intents.syntax import hostlist

DEFAULT_HISTORY_US = 3600 * SECOND_US
_SLICES = 12


async def measured(fabric: Fabric, archive: Archive, now_us: int, history_us: int) -> list[list[PodDemand]]:
    """The traffic matrices of equal slices of the recent past, bar those in which nothing was sent."""
    bounds = np.linspace(max(now_us - history_us, 0), now_us, _SLICES + 1).astype(np.int64).tolist()
    history = []
    for start_us, end_us in pairwise(bounds):
        cells = fabric_matrix(fabric, await archive.between(start_us, end_us, KINDS)).cells
        # On a large fabric a destination is a host list of leaves that are counted together.
        history.append(
            [
                PodDemand(cell.source, leaf, round(cell.bps / len(leaves)))
                for cell in cells
                if cell.bps and "/" not in cell.destination
                for leaves in [hostlist.expand(cell.destination)]
                for leaf in leaves
            ]
        )
    return [each for each in history if each] or [[]]


async def optimise(
    writer: Writer,
    switches: Switches,
    manager: CircuitManager,
    history: Sequence[Sequence[PodDemand]],
    spare_ports: int,
    apply: bool,
) -> MeshPlan:
    """`history` is one traffic matrix or more."""
    fabric, pods = writer.fabric, Pods(writer.fabric)
    if pods.count < 2 or not fabric.direct:
        raise FailedPrecondition(
            "NOT_A_MESH", "this fabric has no pods that meet only through optical switches"
        )
    before = manager.rollout
    if before.under_way:
        raise FailedPrecondition("MESH_CHANGING", "the last change is still under way; see `weft ocs list`")
    if problem := next((patcher.problem for patcher in manager.patchers if patcher.problem), ""):
        raise FailedPrecondition("OCS_UNAVAILABLE", problem)
    demand = np.maximum(
        forecast(np.array([_matrix(fabric, pods, each) for each in history])),
        _booked(manager, writer.cache.grants, pods),
    )
    ground = survey(pods, manager.calendar, switches.best_effort.cables_down, spare_ports)
    steps = await asyncio.to_thread(plan_steps, fabric, pods, ground, demand)
    if steps is None:
        raise FailedPrecondition(
            "WOULD_DISCONNECT", "no order of moves was found that keeps the pods connected"
        )

    def begin(tx: Transaction) -> None:
        rollout = before.begun(steps)
        if any(map(tx.planner.ports.holds_on, rollout.mesh.changing)) or not replace_rollout(
            before, rollout, tx
        ):
            raise Aborted("MESH_CHANGED", "the circuits were booked or changed meanwhile; try again")

    if apply and steps:
        await writer.transact(begin)
    return _describe(fabric, pods, demand, ground.circuits, ground.pinned, steps, apply)


def _matrix(fabric: Fabric, pods: Pods, demands: Sequence[PodDemand]) -> Floats:
    def pod(name: str) -> int:
        if name not in fabric.node_by_name:
            raise InputError(
                f"no switch or host is named {name!r}{did_you_mean(name, fabric.node_by_name)}",
                field="demands",
            )
        return int(pods.of[fabric.node_by_name[name]])

    matrix = np.zeros((pods.count, pods.count))
    for each in demands:
        if each.bps < 0:
            raise InputError(
                f"the rate from {each.source} to {each.destination} is negative", field="demands"
            )
        source, destination = pod(each.source), pod(each.destination)
        if source != destination and min(source, destination) >= 0:
            matrix[source, destination] += each.bps
    return matrix


def _booked(manager: CircuitManager, grants: Mapping[int, Grant], pods: Pods) -> Floats:
    """By pair of pods, the most that is booked on their circuits at any one time."""
    changes: defaultdict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
    for hold in manager.calendar.holds():
        for near, far in (hold.circuit, hold.circuit[::-1]):
            rate = booked_bps(grants[hold.number], near)
            changes[pods.of_fibre(near), pods.of_fibre(far)] += zip(hold.window, (rate, -rate), strict=True)
    matrix = np.zeros((pods.count, pods.count))
    for (source, destination), each in changes.items():
        matrix[source, destination] = max(accumulate(rate for _, rate in sorted(each))) * (
            source != destination
        )
    return matrix


def _describe(
    fabric: Fabric,
    pods: Pods,
    demand: Floats,
    circuits: frozenset[FibrePair],
    pinned: frozenset[FibrePair],
    steps: tuple[MeshStep, ...],
    applied: bool,
) -> MeshPlan:
    final = circuits
    for step in steps:
        final = final - step.remove | step.add
    before, after, held = map(pods.links, (circuits, final, pinned))
    switches = np.unique(fabric.end_a[pods.fibres])
    names = [
        hostlist.compress(fabric.names[switch] for switch in switches[pods.of[switches] == pod])
        for pod in range(pods.count)
    ]
    load = demand / fabric.speed_bps[pods.fibres].min()

    def finite(utilisation: float) -> float | None:
        return utilisation if np.isfinite(utilisation) else None

    return MeshPlan(
        pairs=tuple(
            MeshPair(
                a=names[a],
                b=names[b],
                demand_bps=round(max(demand[a, b], demand[b, a])),
                circuits_before=int(before[a, b]),
                circuits_after=int(after[a, b]),
                circuits_booked=int(held[a, b]),
            )
            for a, b in combinations(range(pods.count), 2)
            if before[a, b] or after[a, b] or demand[a, b] or demand[b, a]
        ),
        stages=tuple(
            MeshStage(*(tuple(circuit_view(fabric, each) for each in sorted(part)) for part in step))
            for step in steps
        ),
        utilisation_before=finite(shortest_path_utilisation(before, load)),
        utilisation_after=finite(shortest_path_utilisation(after, load)),
        utilisation_bound=utilisation_bound(np.bincount(pods.of[fabric.end_a[pods.fibres]]), load),
        applied=applied,
    )
