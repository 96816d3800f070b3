"""A fabric that is only one shape, and the turns that take that shape onto itself."""

from __future__ import annotations

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from controller.model.addresses import Prefix
from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.model.rules import PORT_BANK
from controller.planning.admission.planner import Planner
from controller.planning.admission.stencils.sketch import host_name
from controller.planning.admission.stencils.vicinity import Canopy, HostsShape, unpacked
from controller.planning.arrays import ordinals

# So much fits the slowest link that the first way to route a sketch always does.
_AMPLE_BPS = 1 << 50
_MOST_BPS = 1 << 56

# A row for each turn, the first of which changes nothing: the link that takes the place of each trunk.
Turns = NDArray[np.int16]


def planner_for(shape: HostsShape) -> Planner:
    tier, pod, whole_pod, island, node_latency_ns, lower, upper, speed_bps, latency_ns = map(
        unpacked, shape.canopy
    )
    switches, hosts = len(tier), len(shape.nics)
    leaf = np.array(shape.leaves)
    port, nic_bps, nic_latency_ns, bank = unpacked(b"".join(shape.nics)).reshape(-1, 4).T
    host = switches + np.arange(hosts).repeat([len(unpacked(nics)) // 4 for nics in shape.nics])
    speed_bps = np.append(speed_bps, nic_bps)
    trunk_ports = (bank.max() + 1) * PORT_BANK + np.arange(len(lower))

    def by_node(of_switches: Ints, of_hosts: int) -> Ints:
        return np.append(of_switches, np.full(hosts, of_hosts))

    fabric = Fabric(
        names=(*(f"switch{each}" for each in range(switches)), *map(host_name, range(hosts))),
        kind=by_node(np.full(switches, Kind.SWITCH), Kind.HOST),
        node_present=np.ones(switches + hosts, np.bool_),
        tier=by_node(tier, 0),
        pod=by_node(pod, -1),
        node_latency_ns=by_node(node_latency_ns, 0),
        end_a=np.append(lower, host),
        end_b=np.append(upper, leaf),
        port_a=np.append(trunk_ports, port),
        port_b=np.append(trunk_ports, bank * PORT_BANK + ordinals(leaf, bank)),
        cable_present=np.ones(len(speed_bps), np.bool_),
        speed_bps=speed_bps,
        bookable_bps=np.minimum(speed_bps / speed_bps.min() * _AMPLE_BPS, _MOST_BPS).astype(np.int64),
        cable_latency_ns=np.append(latency_ns, nic_latency_ns),
        nic_cable=len(lower) + np.arange(len(leaf)),
        nic_address=(leaf + 1 << 8) + 1 + ordinals(leaf),
        nic_mac=np.arange(len(leaf)),
        leaf_prefix={each: Prefix(each + 1 << 8, 24) for each in shape.leaves},
    )
    planner = Planner(fabric)
    # These depend on the rest of the real fabric.
    tiers = planner.reservations.graph.tiers
    tiers.whole_pod, tiers.island = by_node(whole_pod, -1), by_node(island, -1)
    return planner


@lru_cache(maxsize=32)
def turns_of(canopy: Canopy) -> list[Turns]:
    """By tier, the symmetries in which each of its switches hands its uplinks' parts on to later ones."""
    tier, pod, _, island, node_latency_ns, lower, upper, speed_bps, latency_ns = map(unpacked, canopy)
    first = lower.searchsorted(np.arange(len(tier)))
    cables, found = np.arange(len(lower)), []
    position, level = cables - first[lower], tier[lower]
    for turning in range(1, int(tier.max())):
        width = int(position[level == turning].max()) + 1
        bundle = int((upper[lower == lower[level == turning][0]] == upper[level == turning][0]).sum())
        steps, places = np.arange(width)[:, None], np.arange(width)
        # Parallel cables turn among themselves, as their bundles do.
        moved = (steps // bundle + places // bundle) * bundle % width + (steps + places) % bundle
        image, nodes = np.tile(cables, (width, 1)), np.tile(np.arange(len(tier)), (width, 1))
        for each in range(turning, int(tier.max())):
            rows = np.flatnonzero(level == each)
            onto = moved[:, position[rows]] if each == turning else position[rows]
            image[:, rows] = np.minimum(first[nodes[:, lower[rows]]] + onto, len(cables) - 1)
            nodes[:, upper[rows]] = upper[image[:, rows]]
        alike = [np.sort(image) == cables, np.sort(nodes) == np.arange(len(tier))]
        alike += [end[image] == nodes[:, end] for end in (lower, upper)]
        alike += [column[image] == column for column in (speed_bps, latency_ns)]
        alike += [column[nodes] == column for column in (tier, pod, island, node_latency_ns)]
        links = 2 * image[np.hstack(alike).all(axis=1)].astype(np.int16).repeat(2, axis=1)
        links[:, 1::2] += 1
        found.append(links)
    return found
