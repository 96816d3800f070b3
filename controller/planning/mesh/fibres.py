"""Turns the mesh solver's counts into fibres. A pod is a set of switches that fixed cables hold together."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import FibrePair
from controller.planning.calendar.optical_ports import MeshStep, PortCalendar
from controller.planning.mesh import solver


class Pods:
    """Only those that have a fibre are counted."""

    def __init__(self, fabric: Fabric) -> None:
        from_switch = fabric.cable_present & (fabric.kind[fabric.end_a] == Kind.SWITCH)
        trunks = np.flatnonzero(from_switch & (fabric.kind[fabric.end_b] == Kind.SWITCH))
        self.fibres = np.flatnonzero(from_switch & (fabric.kind[fabric.end_b] == Kind.OCS))
        nodes = len(fabric.names)
        graph = coo_array(
            (np.ones(len(trunks)), (fabric.end_a[trunks], fabric.end_b[trunks])), (nodes, nodes)
        )
        _, island = connected_components(graph, directed=False)
        islands = np.unique(island[fabric.end_a[self.fibres]])
        self.count = len(islands)
        # By node, or -1. A host is in the pod of its first NIC.
        self.of: Ints = np.where(np.isin(island, islands), np.searchsorted(islands, island), -1)
        self.of[fabric.nic_host[::-1]] = self.of[fabric.nic_leaf[::-1]]
        self._fabric = fabric

    def of_fibre(self, fibre: int) -> int:
        return int(self.of[self._fabric.end_a[fibre]])

    def ocs_of(self, fibre: int) -> int:
        return int(self._fabric.end_b[fibre])

    def links(self, circuits: Iterable[FibrePair]) -> Ints:
        """How many of these circuits join each pair."""
        links = np.zeros((self.count, self.count), dtype=np.int64)
        for a, b in (map(self.of_fibre, circuit) for circuit in circuits):
            links[[a, b], [b, a]] += a != b
        return links


class Ground(NamedTuple):
    """What a new mesh is built on."""

    fibres: list[int]
    circuits: frozenset[FibrePair]
    # The circuits that bookings rest on.
    pinned: frozenset[FibrePair]
    # Standing circuits that do not work.
    broken: frozenset[FibrePair]


def survey(pods: Pods, calendar: PortCalendar, closed: Iterable[int], spare: int) -> Ground:
    """Leaves out bad fibres, those booked for circuits that do not stand, and `spare` more in each pod."""
    faults, standing = calendar.faults, calendar.mesh.standing
    removed = {fibre for circuit in standing for fibre in circuit} - set(pods.fibres.tolist())
    bad = {*closed, *faults.fibres, *removed}
    pinned = frozenset(circuit for circuit in standing if calendar.owners(circuit))
    broken = frozenset(each for each in standing - pinned if each in faults.circuits or bad & {*each})
    bad.update(faults.suspicion)
    working = standing - broken
    in_mesh = {fibre for circuit in working for fibre in circuit}
    held = {fibre for circuit in pinned for fibre in circuit}
    # Spares are fibres that are out of the mesh already, where there are any, and then those of the last
    # optical switch in every pod, so that they can be joined to each other.
    order = sorted(pods.fibres.tolist(), key=lambda fibre: (fibre in in_mesh, -pods.ocs_of(fibre), -fibre))
    fibres, spared = [], Counter[int]()
    for fibre in order:
        if fibre in held:
            fibres.append(fibre)
        elif fibre in in_mesh or fibre not in bad:
            spared[pod := pods.of_fibre(fibre)] += 1
            if spared[pod] > spare and not calendar.holds_on(fibre):
                fibres.append(fibre)
    return Ground(sorted(fibres), working, pinned, broken)


def plan_steps(fabric: Fabric, pods: Pods, ground: Ground, demand: Floats) -> tuple[MeshStep, ...] | None:
    """None if no order was found that keeps the pods connected."""
    in_mesh = {fibre for circuit in ground.circuits for fibre in circuit}
    fibres = sorted({*ground.fibres, *in_mesh})
    kinds = [(int(fabric.end_b[fibre]), int(fabric.speed_bps[fibre])) for fibre in fibres]
    banks = {kind: bank for bank, kind in enumerate(sorted(set(kinds)))}
    place = {fibre: (banks[kind], pods.of_fibre(fibre)) for fibre, kind in zip(fibres, kinds, strict=True)}

    def key(circuit: FibrePair) -> tuple[int, int, int]:
        (bank, a), (_, b) = place[circuit.fibre_a], place[circuit.fibre_b]
        return bank, min(a, b), max(a, b)

    def layout(circuits: Iterable[FibrePair]) -> Ints:
        counts = np.zeros((len(banks), pods.count, pods.count), dtype=np.int64)
        for bank, a, b in map(key, circuits):
            counts[bank, [a, b], [b, a]] += 1
        return counts

    ports = np.zeros((len(banks), pods.count), dtype=np.int64)
    free: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    for fibre in ground.fibres:
        ports[place[fibre]] += 1
        if fibre not in in_mesh:
            free[place[fibre]].append(fibre)
    movable: defaultdict[tuple[int, int, int], list[FibrePair]] = defaultdict(list)
    for circuit in sorted(ground.circuits - ground.pinned):
        movable[key(circuit)].append(circuit)

    current = layout(ground.circuits)
    stages = solver.stages(ports, current, solver.engineer(ports, demand, current, layout(ground.pinned)))
    if stages is None:
        return None
    steps = [MeshStep(ground.broken, frozenset())] if ground.broken else []
    for stage in stages:
        remove = frozenset(movable[each].pop() for each in stage.remove)
        for fibre in sorted(fibre for circuit in remove for fibre in circuit):
            free[place[fibre]].append(fibre)
        add = (FibrePair(*sorted((free[bank, a].pop(0), free[bank, b].pop(0)))) for bank, a, b in stage.add)
        steps.append(MeshStep(remove, frozenset(add)))
    return tuple(steps)
