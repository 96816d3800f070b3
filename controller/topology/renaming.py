"""Finds the nodes that a changed file only calls something else.

A new name stands for a node that has gone from the file if an alias says so, or if it has taken that node's
place: a host's addresses or leaf ports, or a switch's neighbours. A host with other MACs is other hardware.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from functools import partial

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.topology.builder import NIC_MAC_BASE, Draft

# A renamed switch can tell which its neighbours are, and so on up the tiers.
_MOST_ROUNDS = 8


def find_renamed(stored: Fabric, draft: Draft) -> dict[int, int]:
    """By node of the file, the stored node that had another name."""
    matching = _Matching(stored, draft)
    matching.by_alias()
    matching.pair(matching.addresses)
    for _ in range(_MOST_ROUNDS):
        found = len(matching.renamed)
        matching.pair(partial(matching.neighbours, with_ports=True))
        if found == len(matching.renamed):
            matching.pair(partial(matching.neighbours, with_ports=False))
        if found == len(matching.renamed):
            break
    return matching.renamed


class _Matching:
    def __init__(self, stored: Fabric, draft: Draft) -> None:
        self._stored, self._draft, self._new = stored, draft, draft.fabric
        self.renamed: dict[int, int] = {}
        # By fabric and node: which stored node it is, or -1 while it has no match.
        self._identity: dict[Fabric, Ints] = {
            each: np.full(len(each.names), -1) for each in (stored, self._new)
        }
        known = {stored.names[node]: node for node in np.flatnonzero(stored.node_present).tolist()}
        for node in np.flatnonzero(self._new.node_present).tolist():
            old = known.get(self._new.names[node])
            if old is not None and stored.kind[old] == self._new.kind[node]:
                self._identity[stored][old] = self._identity[self._new][node] = old

    def by_alias(self) -> None:
        stored, new = self._stored, self._new
        gone = {stored.names[node]: node for node in self._unmatched(stored)}
        added = {new.names[node]: node for node in self._unmatched(new)}
        pairs = [(gone[alias], node) for alias, node in new.aliases.items() if alias in gone]
        pairs += [(old, added[alias]) for alias, old in stored.aliases.items() if alias in added]
        for old, node in pairs:
            free = self._identity[stored][old] < 0 and self._identity[new][node] < 0
            if free and stored.kind[old] == new.kind[node] and new.node_present[node]:
                self._match(old, node)

    def pair(self, key_of: Callable[[Fabric, int], Hashable]) -> None:
        """Nodes with equal keys, in the order of their files. An empty key matches nothing."""
        stored, new = self._stored, self._new
        waiting: defaultdict[Hashable, deque[int]] = defaultdict(deque)
        for old in self._unmatched(stored):
            if key := key_of(stored, old):
                waiting[stored.kind.item(old), key].append(old)
        added = self._unmatched(new) if waiting else []
        for node, key in [(node, (new.kind.item(node), key_of(new, node))) for node in added]:
            if (alike := waiting.get(key)) and not self._is_other_hardware(alike[0], node):
                self._match(alike.popleft(), node)

    def addresses(self, fabric: Fabric, node: int) -> Hashable:
        if fabric.kind[node] != Kind.HOST or (fabric is self._new and not self._states_address(node)):
            return ()
        return frozenset(fabric.nic_address[fabric.nics_of(node)].tolist())

    def neighbours(self, fabric: Fabric, node: int, *, with_ports: bool) -> Hashable:
        back = (fabric.links_from(node) ^ 1).tolist()
        if fabric.kind[node] == Kind.HOST:
            # Any two hosts of a leaf have the same neighbours, so only ports that the file gives can tell.
            told = fabric is self._stored or (
                all(self._draft.states_port[link] or link in fabric.port_names for link in back)
                and not self._states_address(node)
            )
            if not (with_ports and told):
                return ()
        others = self._identity[fabric][fabric.link_source[back]].tolist()
        ports = [fabric.port_name(link) * with_ports for link in back]
        return tuple(sorted(zip(others, ports, strict=True))) if max(others, default=-1) >= 0 else ()

    def _states_address(self, host: int) -> bool:
        return bool(self._draft.states_address[self._new.links_from(host) >> 1].any())

    def _is_other_hardware(self, old: int, node: int) -> bool:
        def own_macs(fabric: Fabric, host: int) -> set[int]:
            nics = fabric.nics_of(host)
            return set(np.setdiff1d(fabric.nic_mac[nics], NIC_MAC_BASE | fabric.nic_address[nics]).tolist())

        if self._new.kind[node] != Kind.HOST:
            return False
        before, after = own_macs(self._stored, old), own_macs(self._new, node)
        return bool(before and after) and before.isdisjoint(after)

    def _unmatched(self, fabric: Fabric) -> list[int]:
        nodes: list[int] = np.flatnonzero(fabric.node_present & (self._identity[fabric] < 0)).tolist()
        return nodes

    def _match(self, old: int, node: int) -> None:
        self.renamed[node] = self._identity[self._stored][old] = self._identity[self._new][node] = old
