"""The twin's physical layer: where each link leads, and whether it is lit."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import FibrePair

_PORT_BITS = 16


class Wiring:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self.cable_up = fabric.cable_present.copy()
        self.node_up = fabric.node_present.copy()
        # By link: the fraction that it silently loses.
        self.loss = np.zeros(len(fabric.link_source))
        # By link: the fraction of its speed at which it runs.
        self.pace = np.ones(len(fabric.link_source))
        # By link: the link by which the far end answers, or -1 for a fibre that no circuit continues.
        self.reverse = np.arange(len(fabric.link_source)) ^ 1
        self.reverse[np.repeat(fabric.kind[fabric.end_b] == Kind.OCS, 2)] = -1

        places = fabric.link_source << _PORT_BITS | fabric.link_port
        self._links = np.lexsort((~np.repeat(fabric.cable_present, 2), places))
        self._places = places[self._links]

    def recabled(self, fabric: Fabric) -> Wiring:
        new, old = Wiring(fabric), self._fabric
        new.cable_up[np.flatnonzero(old.cable_present & ~self.cable_up)] = False
        new.node_up[np.flatnonzero(old.node_present & ~self.node_up)] = False
        new.loss[: len(self.loss)], new.pace[: len(self.pace)] = self.loss, self.pace
        for circuit in self.circuits():
            if fabric.cable_present[list(circuit)].all():
                new.connect(*circuit)
        return new

    def link_at(self, node: Ints | int, port: Ints | int) -> Ints:
        """The links that leave by these ports, each of which has a cable, or had one before a recabling."""
        return self._links[self._places.searchsorted(np.atleast_1d(node << _PORT_BITS | port))]

    def is_lit(self, links: Ints) -> Bools:
        fabric, back = self._fabric, self.reverse[links]
        lit: Bools = back >= 0
        for link in (links, back):
            lit &= self.cable_up[link >> 1] & self.node_up[fabric.link_source[link]]
            lit &= self.node_up[fabric.link_target[link]]
        return lit

    def nodes_with_dark_links(self) -> set[int]:
        links = self._fabric.links_by_source[0]
        return set(self._fabric.link_source[links[~self.is_lit(links)]].tolist())

    def connect(self, fibre_a: int, fibre_b: int) -> None:
        fabric = self._fabric
        ocs = fabric.end_b[fibre_a]
        if fibre_a == fibre_b or fabric.kind[ocs] != Kind.OCS or fabric.end_b[fibre_b] != ocs:
            raise ValueError(f"cables {fibre_a} and {fibre_b} are not two fibres of one optical switch")
        for fibre, other in ((fibre_a, fibre_b), (fibre_b, fibre_a)):
            if self.reverse[2 * fibre] not in (-1, 2 * other):
                raise ValueError(f"{fabric.describe_link(2 * fibre)} is already in a circuit")
        self.reverse[[2 * fibre_a, 2 * fibre_b]] = 2 * fibre_b, 2 * fibre_a

    def disconnect(self, fibre: int) -> None:
        if self._fabric.kind[self._fabric.end_b[fibre]] != Kind.OCS:
            raise ValueError(f"cable {fibre} is not a fibre")
        if (other := self.reverse[2 * fibre]) >= 0:
            self.reverse[[2 * fibre, other]] = -1

    def circuits(self) -> list[FibrePair]:
        other = self.reverse[::2] >> 1
        fibres = np.flatnonzero(
            (other > np.arange(len(other))) & (self._fabric.kind[self._fabric.end_b] == Kind.OCS)
        )
        return list(map(FibrePair, fibres.tolist(), other[fibres].tolist()))
