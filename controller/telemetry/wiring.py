"""Looks up the links and NICs that reports and counters name by port and address."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import FibrePair
from controller.model.prefix_aggregation import nic_at, nics_at
from controller.telemetry.timeseries import NOTHING


class LinkLookup:
    """Each array by link has one more element, so that NOTHING is an index and gives NOTHING."""

    def __init__(self, fabric: Fabric) -> None:
        self.fabric = fabric
        links = np.flatnonzero(
            np.repeat(fabric.cable_present, 2) & (fabric.kind[fabric.link_source] == Kind.SWITCH)
        )
        source, port = fabric.link_source[links], fabric.link_port[links]
        # A slot for each port of each node, up to its highest.
        self._port_count = np.zeros(len(fabric.names) + 1, np.int64)
        np.maximum.at(self._port_count, source, port + 1)
        self._first_slot = self._port_count.cumsum() - self._port_count
        self._link_by_slot = np.full(self._port_count.sum() + 1, NOTHING, np.int32)
        self._link_by_slot[self._first_slot[source] + port] = links
        self._above: dict[int, frozenset[int]] = {}
        self._circuits: tuple[FibrePair, ...] = ()

    def join(self, circuits: Iterable[FibrePair]) -> None:
        self._circuits = tuple(circuits)
        vars(self).pop("back", None)

    # A large fabric has millions of links, so these are made only when they are first needed.

    @cached_property
    def nic(self) -> Ints:
        """The NIC that a link leads down to."""
        nic = np.full(len(self.fabric.link_source) + 1, NOTHING)
        nic[2 * self.fabric.nic_cable + 1] = np.arange(len(self.fabric.nic_cable))
        return nic

    @cached_property
    def optical_switch(self) -> Ints:
        target = self.fabric.link_target
        return np.append(np.where(self.fabric.kind[target] == Kind.OCS, target, NOTHING), NOTHING)

    @cached_property
    def back(self) -> Ints:
        """The link by which the switch at the far end answers."""
        to_switch = self.fabric.kind[self.fabric.link_target] == Kind.SWITCH
        back = np.append(np.where(to_switch, np.arange(len(to_switch)) ^ 1, NOTHING), NOTHING)
        for a, b in self._circuits:
            back[[2 * a, 2 * b]] = 2 * b, 2 * a
        return back

    def links_at(self, node: Ints, port: Ints) -> Ints:
        """The link that leaves each switch by each port, or NOTHING. Any numbers from 0 up are safe."""
        node = np.minimum(node, len(self._port_count) - 1)
        slots = np.where(port < self._port_count[node], self._first_slot[node] + port, NOTHING)
        return self._link_by_slot[slots].astype(np.int64)

    def links_by_port(self, switch: int) -> list[int]:
        first = self._first_slot[switch]
        links: list[int] = self._link_by_slot[first : first + self._port_count[switch]].tolist()
        return links

    def leads_to(self, links: Ints, addresses: Ints) -> Bools:
        """Whether each link leads down to the NIC that has the address."""
        nics = self.nic[links]
        leads: Bools = (nics != NOTHING) & (self.fabric.nic_address[nics] == addresses)
        if self.fabric.further_addresses:
            leads |= (nics != NOTHING) & (nics == nics_at(self.fabric, addresses))
        return leads

    def nic_with(self, address: int) -> int | None:
        nic = self._nic_by_address.get(address)
        return nic_at(self.fabric, address) if nic is None and self.fabric.further_addresses else nic

    @cached_property
    def _nic_by_address(self) -> dict[int, int]:
        return {address: nic for nic, address in enumerate(self.fabric.nic_address.tolist()) if address}

    def above(self, switch: int) -> frozenset[int]:
        """The switch, and all that a packet can climb to from it."""
        if switch not in self._above:
            fabric = self.fabric
            targets = fabric.link_target[fabric.links_from(switch)]
            parents = set(targets[fabric.tier[targets] > fabric.tier[switch]].tolist())
            self._above[switch] = frozenset({switch}).union(*map(self.above, parents))
        return self._above[switch]

    def nic_name(self, nic: int) -> str:
        """The host's name, with the NIC's interface if it has several."""
        fabric = self.fabric
        host = int(fabric.nic_host[nic])
        if len(fabric.links_from(host)) == 1:
            return fabric.names[host]
        return fabric.describe_port(2 * fabric.nic_cable.item(nic))
