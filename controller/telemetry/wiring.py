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
        self.switch_links = np.flatnonzero(
            np.repeat(fabric.cable_present, 2) & (fabric.kind[fabric.link_source] == Kind.SWITCH)
        )
        source, port = fabric.link_source[self.switch_links], fabric.link_port[self.switch_links]
        # A slot for each port of each node, up to its highest.
        self._port_count = np.zeros(len(fabric.names) + 1, np.int64)
        np.maximum.at(self._port_count, source, port + 1)
        self._first_slot = self._port_count.cumsum() - self._port_count
        self._link_by_slot = np.full(self._port_count.sum() + 1, NOTHING)
        self._link_by_slot[self._first_slot[source] + port] = self.switch_links

        count = len(fabric.link_source)
        # The NIC that a link leads down to, and its address.
        self.nic = np.full(count + 1, NOTHING)
        self.nic[2 * fabric.nic_cable + 1] = np.arange(len(fabric.nic_cable))
        self._address = np.append(fabric.nic_address, NOTHING)[self.nic]
        target_kind = fabric.kind[fabric.link_target]
        self.optical_switch = np.append(
            np.where(target_kind == Kind.OCS, fabric.link_target, NOTHING), NOTHING
        )
        self._cabled_back = np.append(
            np.where(target_kind == Kind.SWITCH, np.arange(count) ^ 1, NOTHING), NOTHING
        )
        self._above: dict[int, frozenset[int]] = {}
        self.join(())

    def join(self, circuits: Iterable[FibrePair]) -> None:
        # The link by which the switch at the far end answers.
        self.back: Ints = self._cabled_back.copy()
        for a, b in circuits:
            self.back[[2 * a, 2 * b]] = 2 * b, 2 * a

    def links_at(self, node: Ints, port: Ints) -> Ints:
        """The link that leaves each switch by each port, or NOTHING. Any numbers from 0 up are safe."""
        node = np.minimum(node, len(self._port_count) - 1)
        return self._link_by_slot[
            np.where(port < self._port_count[node], self._first_slot[node] + port, NOTHING)
        ]

    def links_by_port(self, switch: int) -> list[int]:
        first = self._first_slot[switch]
        links: list[int] = self._link_by_slot[first : first + self._port_count[switch]].tolist()
        return links

    def leads_to(self, links: Ints, addresses: Ints) -> Bools:
        """Whether each link leads down to the NIC that has the address."""
        leads: Bools = self._address[links] == addresses
        if self.fabric.further_addresses:
            leads |= (self.nic[links] != NOTHING) & (self.nic[links] == nics_at(self.fabric, addresses))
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
