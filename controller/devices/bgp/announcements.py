"""Turns a router's overrides into the BGP paths that it should hold from this controller.

Guarded paths go on the session that restarts gracefully. A router ignores weights on those, and they cannot
choose among parallel links, so those cases need the neighbour's own address as next hop. Such a path is safe
only while a controller watches it, and goes on the second session, which ends with the controller.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from controller.devices.bgp.guards import Guards
from controller.devices.bgp.routes import BgpPath, Hops, PathAttributes, RoutingTable, covering, is_even
from controller.model.addresses import Prefix
from controller.model.fabric import Fabric

_LEAST_PREFERENCE = 200


@dataclass
class Announcements:
    paths: dict[BgpPath, PathAttributes] = field(default_factory=dict)
    # By prefix, why it has no paths.
    obstacles: dict[Prefix, str] = field(default_factory=dict)


def find_announcements(
    fabric: Fabric,
    switch: int,
    guards: Guards,
    sources: tuple[str, ...],
    routes: Mapping[Prefix, Hops],
    table: RoutingTable,
) -> Announcements:
    links = {fabric.link_port.item(link): link for link in fabric.links_from(switch).tolist()}
    found, preference = Announcements(), _preference(sources, table)
    held: defaultdict[Prefix, list[int]] = defaultdict(list)
    for path in table.paths:
        if path.source == sources[0]:
            held[path.prefix].append(path.next_hop)
    mixed = {path.prefix for path in table.paths if path.source != sources[0]}
    known: dict[tuple[int, int], list[int]] = {}
    for prefix, hops in routes.items():
        leaf = fabric.leaf_by_prefix[next(covering(fabric.leaf_by_prefix, prefix))]
        for port in hops:
            if (port, leaf) not in known:
                known[port, leaf] = guards.find(links[port], port, leaf, table.site) if port in links else []
        guarded = [address for port in hops for address in known[port, leaf]]
        if not all(known[port, leaf] for port in hops):
            # After a restart, the far routers may not have been read yet.
            in_use = table.steered.get(prefix, {}).keys() == hops.keys()
            guarded = held[prefix] if in_use and prefix not in mixed else []
        for address in guarded:
            found.paths[BgpPath(prefix, address, sources[0])] = PathAttributes(preference)
        if guarded and is_even(hops):
            continue
        neighbours = [guards.addresses.get(links.get(port, -1) ^ 1) for port in hops]
        if None in neighbours:
            found.obstacles[prefix] = f"a link toward {prefix} has no /31 or /30 address"
        elif len(sources) < 2:
            found.obstacles[prefix] = (
                f"the route to {prefix} could not withdraw itself, as no further link is in BGP and "
                "reached by that port alone; such a route needs a second address in WEFT_BGP_ADDRESSES"
            )
        else:
            for neighbour, weight in zip(filter(None, neighbours), hops.values(), strict=True):
                attributes = PathAttributes(preference + 1, 0 if is_even(hops) else weight)
                found.paths[BgpPath(prefix, neighbour, sources[1])] = attributes
    return found


def _preference(sources: tuple[str, ...], table: RoutingTable) -> int:
    """Beats what a former controller has left, and does not fall when that expires."""
    beaten = (held.preference + 1 for path, held in table.paths.items() if path.source not in sources)
    own = (held.preference for path, held in table.paths.items() if path.source == sources[0])
    return max(_LEAST_PREFERENCE, *beaten, *own, 0)
