"""The circuits that a request could have, in the order in which they are worth trying.

First come those that cost no port: its own, then those that stand or are booked already. New ones are then
dealt out to pairs of switches in proportion to the traffic that could cross between them. Switches
that serve the same leaves, such as the spines of a pod, are dealt to as one group.
"""

from __future__ import annotations

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import product
from typing import TypeAlias

import numpy as np

from controller.model.arrays import Bools, Floats, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import FibrePair
from controller.planning.admission.trial import AdmissionTrial
from controller.planning.calendar.optical_ports import dark_time_us
from intents.model import Circuits

# Two switches, the lower first.
Pair: TypeAlias = tuple[int, int]


def fibres_of(fabric: Fabric) -> Ints:
    optical = (fabric.kind[fabric.end_b] == Kind.OCS) & (fabric.kind[fabric.end_a] == Kind.SWITCH)
    return np.flatnonzero(optical & fabric.cable_present)


class Panel:
    """The free fibres, from which new circuits are taken."""

    def __init__(self, trial: AdmissionTrial, fibres: list[int]) -> None:
        fabric, self._faults = trial.reservations.graph.fabric, trial.reservations.ports.faults
        self._fabric = fabric
        # By switch and optical switch, the best first.
        self._free: defaultdict[int, dict[int, list[int]]] = defaultdict(dict)
        for fibre in sorted(fibres, key=lambda each: (self._suspicion(each), -fabric.bookable_bps[each])):
            self._free[fabric.end_a.item(fibre)].setdefault(fabric.end_b.item(fibre), []).append(fibre)

    def switches(self) -> list[int]:
        return sorted(switch for switch in self._free if self.banks(switch))

    def banks(self, switch: int) -> set[int]:
        """The optical switches to which it has a free fibre."""
        return {ocs for ocs, fibres in self._free[switch].items() if fibres}

    def take(self, a: int, b: int) -> FibrePair | None:
        """The fastest, then the soonest lit, then through the optical switch that has most left for both."""
        choices = []
        for ocs in self.banks(a) & self.banks(b):
            near, far = self._free[a][ocs], self._free[b][ocs]
            for ends in product(near, far):
                if FibrePair(*sorted(ends)) not in self._faults.circuits:
                    bps = min(map(self._fabric.bookable_bps.item, ends))
                    merit = sum(map(self._suspicion, ends)), -bps, dark_time_us(self._fabric, ends[0])
                    choices.append((merit, -min(len(near), len(far)), ocs, ends))
                    break
        if not choices:
            return None
        *_, ocs, ends = min(choices)
        for switch, fibre in zip((a, b), ends, strict=True):
            self._free[switch][ocs].remove(fibre)
        return FibrePair(*sorted(ends))

    def _suspicion(self, fibre: int) -> int:
        return self._faults.suspicion.get(fibre, 0)


class Choices:
    def __init__(self, trial: AdmissionTrial, fibres: Ints) -> None:
        self._trial = trial
        self._fabric = trial.reservations.graph.fabric
        self._fibres = fibres
        self._holders = np.unique(self._fabric.end_a[fibres])
        self._speed_bps = max(float(self._fabric.bookable_bps[fibres].min()), 1.0)

    def pair(self, circuit: FibrePair) -> Pair:
        a, b = sorted(map(self._fabric.end_a.item, circuit))
        return a, b

    @cached_property
    def existing(self) -> list[FibrePair]:
        """Those that it may use all through its window. Some may be full."""
        trial, ports = self._trial, self._trial.reservations.ports
        dedicated = trial.request.intent.circuits is Circuits.DEDICATED

        def is_open(circuit: FibrePair) -> bool:
            near = (hold for fibre in circuit for hold in ports.near(fibre, trial.window, trial.now_us))
            return (
                circuit not in ports.faults.circuits
                and all(self._fabric.cable_present[list(circuit)])
                and ports.mesh.changing.isdisjoint(circuit)
                and not (dedicated and circuit in ports.mesh.standing)
                and all(hold.circuit == circuit and not (dedicated or hold.dedicated) for hold in near)
            )

        booked = {
            hold.circuit
            for fibre in self._fibres.tolist()
            for hold in ports.near(fibre, trial.window, trial.now_us)
        }
        return list(filter(is_open, sorted({*self._own, *ports.mesh.standing, *booked})))

    @cached_property
    def free_fibres(self) -> list[int]:
        trial, ports = self._trial, self._trial.reservations.ports
        # Re-patching a fibre of its own running circuit would cut its traffic.
        running = trial.previous is not None and trial.previous.window.start_us <= trial.now_us
        own = [circuit for circuit in self._own if running and circuit not in ports.faults.circuits]
        taken = {fibre for circuit in (*own, *self.existing, *ports.mesh.standing) for fibre in circuit}
        taken |= ports.faults.fibres | ports.mesh.changing | trial.reservations.fibres_owed(trial.window)
        in_service = self._fibres[trial.room().free(2 * self._fibres) > 0].tolist()
        return [
            fibre
            for fibre in in_service
            if fibre not in taken and not ports.near(fibre, trial.window, trial.now_us)
        ]

    @cached_property
    def shared(self) -> list[FibrePair]:
        """The existing ones that have room, and that its traffic could reach."""
        if not self.existing:
            return []
        free = self._trial.room(self.existing).free(2 * np.array(self.existing).ravel()).reshape(-1, 2)
        seen, ranked = Counter[Pair](), []
        for room_bps, circuit in sorted(zip(-free.max(axis=1), self.existing, strict=True)):
            pair = self.pair(circuit)
            if room_bps and (pair in self.wanted_bps or self._fabric.direct):
                seen[pair] += 1
                worth = self.wanted_bps.get(pair, 0) / seen[pair]
                ranked.append((circuit not in self._own, -worth, seen[pair], circuit))
        return [circuit for *_, circuit in sorted(ranked)]

    @cached_property
    def new(self) -> list[FibrePair]:
        panel, counts = self.panel(), Counter(map(self.pair, self.shared))
        found: list[FibrePair] = []
        for pairs in (self._joining, self._in_proportion, self._through_others):
            for pair in pairs(panel, counts):
                if circuit := panel.take(*pair):
                    counts[pair] += 1
                    found.append(circuit)
        return found

    def panel(self) -> Panel:
        return Panel(self._trial, self.free_fibres)

    @cached_property
    def wanted_bps(self) -> dict[Pair, float]:
        """For each pair of switches with fibres, about how much could cross between them, one way."""
        holders = self._holders
        wanted = np.zeros((len(holders), len(holders)))
        for demand in self._trial.demands:
            if demand.matrix is None:
                bps = np.minimum.outer(demand.send_bps, demand.receive_bps)
                bps[demand.sources[:, None] == demand.destinations] = 0
            else:
                bps = np.zeros((len(demand.sources), len(demand.destinations)))
                row = demand.sources.searchsorted(demand.matrix.source)
                np.add.at(
                    bps, (row, demand.destinations.searchsorted(demand.matrix.destination)), demand.matrix.bps
                )
            out, back = self._exits(demand.sources), self._exits(demand.destinations)
            wanted += out.T @ bps @ back
        group = np.array(list(self._group.values()))
        wanted = np.triu(np.maximum(wanted, wanted.T) * (group[:, None] != group))
        return {(holders.item(a), holders.item(b)): wanted[a, b] for a, b in np.argwhere(wanted).tolist()}

    @cached_property
    def _group(self) -> dict[int, int]:
        """Equal for switches that serve the very same leaves, between which a circuit is no short cut."""
        leaves = np.unique(
            np.concatenate([np.append(d.sources, d.destinations) for d in self._trial.demands])
        )
        _, group = np.unique(self._exits(leaves).T > 0, axis=0, return_inverse=True)
        return dict(zip(self._holders.tolist(), group.ravel().tolist(), strict=True))

    @property
    def _own(self) -> tuple[FibrePair, ...]:
        return self._trial.previous.circuits if self._trial.previous else ()

    def _exits(self, leaves: Ints) -> Floats:
        """Shares by [leaf, holder]. Any switch above a leaf will do, or on a direct fabric the nearest."""
        from scipy.sparse import csr_array

        fabric, tiers, holders = self._fabric, self._trial.reservations.graph.tiers, self._holders
        links, nodes = tiers.trunks if fabric.direct else tiers.uplinks, len(fabric.names)
        step = csr_array(
            (np.ones(len(links)), (fabric.link_source[links], fabric.link_target[links])), (nodes, nodes)
        )
        front = csr_array((np.ones(len(leaves)), (np.arange(len(leaves)), leaves)), (len(leaves), nodes))
        seen, shares = front, np.zeros((len(leaves), len(holders)))
        while front.nnz:
            reached: Bools = front[:, holders].toarray() > 0
            if fabric.direct:
                reached &= ~shares.any(axis=1, keepdims=True)
            shares += reached / np.maximum(reached.sum(axis=1, keepdims=True), 1)
            if fabric.direct and shares.any(axis=1).all():
                break
            front = ((front @ step > 0) > (seen > 0)).astype(np.float64)
            seen = seen + front
        return shares

    def _is_enough(self, circuits: int, bps: float) -> bool:
        """Pinned senders may leave up to half of each circuit empty."""
        return circuits * self._speed_bps >= 2 * bps

    def _joining(self, panel: Panel, counts: Counter[Pair]) -> Iterator[Pair]:
        """Where transit is allowed, islands are joined first, before the ports for that are gone."""
        from scipy.cluster.hierarchy import DisjointSet

        if not self._fabric.direct:
            return
        islands = DisjointSet(self._fabric.end_a[self._fibres].tolist())
        for pair in counts:
            islands.merge(*pair)
        for pair in sorted(self.wanted_bps, key=lambda pair: (-self.wanted_bps[pair], pair[1] - pair[0])):
            if not islands.connected(*pair):
                yield pair
                if counts[pair]:
                    islands.merge(*pair)

    def _in_proportion(self, panel: Panel, counts: Counter[Pair]) -> Iterator[Pair]:
        """Each goes to the two groups whose circuits are the most loaded, and there to the idlest pair."""
        members: defaultdict[tuple[int, ...], list[Pair]] = defaultdict(list)
        for pair in self.wanted_bps:
            members[tuple(sorted(self._group[switch] for switch in pair))].append(pair)
        wanted = {groups: sum(map(self.wanted_bps.__getitem__, pairs)) for groups, pairs in members.items()}
        had = {groups: sum(counts[pair] for pair in pairs) for groups, pairs in members.items()}
        added, degree, group_degree = Counter[tuple[int, ...]](), Counter[int](), Counter[int]()

        def entry(groups: tuple[int, ...]) -> tuple[float, int, tuple[int, ...]]:
            load = wanted[groups] / (had[groups] + added[groups] + 0.01)
            return -round(load), sum(group_degree[group] for group in groups), groups

        def busyness(between_groups: Counter[int], pair: Pair) -> tuple[int, ...]:
            return *(each[pair[0]] + each[pair[1]] for each in (between_groups, degree)), counts[pair]

        toward: defaultdict[tuple[int, ...], Counter[int]] = defaultdict(Counter)
        queue = sorted(map(entry, members))
        while queue:
            groups = (first := heapq.heappop(queue))[-1]
            pairs = members[groups]
            if first == entry(groups):
                pairs.sort(key=partial(busyness, toward[groups]), reverse=True)
                while pairs:
                    before = counts[pairs[-1]]
                    yield pairs[-1]
                    if counts[pairs[-1]] > before:
                        added[groups] += 1
                        degree.update(pairs[-1])
                        toward[groups].update(pairs[-1])
                        group_degree.update(groups)
                        break
                    pairs.pop()
            if pairs and not self._is_enough(added[groups], wanted[groups]):
                heapq.heappush(queue, entry(groups))

    def _through_others(self, panel: Panel, counts: Counter[Pair]) -> Iterator[Pair]:
        """On a direct fabric, ports that are left over may reach a partner through a third switch."""
        partners: defaultdict[int, dict[int, float]] = defaultdict(dict)
        for (a, b), bps in self.wanted_bps.items() if self._fabric.direct else ():
            partners[a][b] = partners[b][a] = bps

        def between(a: int, b: int) -> Pair:
            return min(a, b), max(a, b)

        def promise(switch: int, via: int) -> tuple[int, int]:
            onward = sum(counts[between(via, partner)] for partner in partners[switch])
            possible = sum(bool(panel.banks(via) & panel.banks(partner)) for partner in partners[switch])
            return onward + bool(possible) - counts[between(switch, via)], onward

        waiting, added = sorted(partners), Counter[int]()
        while waiting:
            switch = waiting.pop(0)
            banks = panel.banks(switch)
            vias = (
                [via for via in panel.switches() if via != switch and banks & panel.banks(via)]
                if banks
                else []
            )
            vias = [via for via in vias if via not in partners[switch]]
            if vias and not self._is_enough(added[switch], sum(partners[switch].values())):
                added[switch] += 1
                yield between(switch, max(vias, key=lambda via: promise(switch, via)))
                waiting.append(switch)
