"""Chooses next hops that make a route withdraw itself when the path beyond the first link fails.

A guard is the far address of a link on the way to the destination, as near to it as can be, that the router
reaches by just the wanted port. The router looks it up in the site's own routing. When the link fails, its
subnet is withdrawn, and the route goes with it, whether or not a controller is alive.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache

from controller.devices.bgp.routes import Hops, covering
from controller.model.addresses import POINT_TO_POINT, Prefix
from controller.model.fabric import Fabric, Kind

# A route lasts while any one of a port's guards does.
_MOST_GUARDS = 4


class Guards:
    """Shared by a fabric's drivers, each of which adds the addresses that it finds on its router."""

    def __init__(self, fabric: Fabric) -> None:
        # By link, the address of the interface that it leaves by.
        self.addresses: dict[int, int] = {}
        self._trunks: dict[int, dict[int, int]] = {}
        for switch in fabric.switches.tolist():
            links = fabric.links_from(switch)
            links = links[fabric.kind[fabric.link_target[links]] == Kind.SWITCH]
            self._trunks[switch] = dict(zip(links.tolist(), fabric.link_target[links].tolist(), strict=True))
        self._targets = fabric.link_target
        self._leaves = set(fabric.leaf_by_prefix.values())
        self._distances = cache(self._find_distances)

    def has_choice(self, switch: int) -> bool:
        """Whether a switch that is no leaf has two equally short ways to one."""
        neighbours = self._trunks[switch].values()
        if self._leaves.issuperset(neighbours):
            return len(set(neighbours)) < len(neighbours)
        return any(len(self._onward(switch, leaf)) > 1 for leaf in self._leaves)

    def find(self, link: int, port: int, leaf: int, site: Mapping[Prefix, Hops]) -> list[int]:
        """For traffic to a leaf that leaves a router by this link and port. There may be none."""
        neighbour = self._targets.item(link)
        if neighbour == leaf:
            return [self.addresses[link ^ 1]] if link ^ 1 in self.addresses else []
        best: list[int] = []
        switches = {neighbour}
        while onward := {each: far for near in switches for each, far in self._onward(near, leaf).items()}:
            addresses = (self.addresses[each ^ 1] for each in sorted(onward) if each ^ 1 in self.addresses)
            best = [address for address in addresses if _leads_only_by(port, address, site)] or best
            switches = set(onward.values())
        return best[:_MOST_GUARDS]

    def _onward(self, switch: int, leaf: int) -> dict[int, int]:
        distances = self._distances(leaf)
        nearer = distances.get(switch, 0) - 1
        return {link: far for link, far in self._trunks[switch].items() if distances.get(far) == nearer}

    def _find_distances(self, leaf: int) -> dict[int, int]:
        distances, queue = {leaf: 0}, [leaf]
        for near in queue:
            for far in self._trunks[near].values():
                if far not in distances:
                    distances[far] = distances[near] + 1
                    queue.append(far)
        return distances


def _leads_only_by(port: int, address: int, site: Mapping[Prefix, Hops]) -> bool:
    """Under an aggregate, an address would still resolve after its link had failed."""
    routes = [prefix for prefix in covering(site, Prefix(address, 32)) if prefix.length]
    return len(routes) == 1 and routes[0].length in POINT_TO_POINT and site[routes[0]].keys() == {port}
