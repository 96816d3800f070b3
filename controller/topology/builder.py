"""Turns what a file states about nodes and cables into a whole fabric."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from controller.model.addresses import Prefix
from controller.model.arrays import Bools, Ints
from controller.model.fabric import Endpoint, Fabric, Kind, OcsTiming, TableSpace
from controller.topology.addressing import Nics, plan_addresses, pod_prefixes
from controller.topology.errors import CableError
from controller.topology.numbering import fill_numbers, first_repeat
from controller.topology.structure import derive_structure

MAX_PORT = 65_279
DEFAULT_CABLE_LATENCY_NS = 100
DEFAULT_SWITCH_LATENCY_NS = 500
DEFAULT_OCS_TIMING = OcsTiming(switching_us=200_000, link_up_us=2_000_000)
# A NIC's MAC is this, locally administered, followed by its IPv4 address.
NIC_MAC_BASE = 0x02_00 << 32


@dataclass(kw_only=True)
class Nodes:
    names: list[str]
    kind: Ints
    present: Bools
    # UNSTATED where they are to be derived.
    tier: Ints
    pod: Ints
    latency_ns: Ints
    prefixes: dict[int, Prefix] = field(default_factory=dict)
    labels: dict[int, dict[str, str]] = field(default_factory=dict)
    endpoints: dict[int, Endpoint] = field(default_factory=dict)
    space: dict[int, TableSpace] = field(default_factory=dict)
    ocs_timing: dict[int, OcsTiming] = field(default_factory=dict)


@dataclass(kw_only=True)
class Cables:
    end_a: Ints
    end_b: Ints
    present: Bools
    speed_bps: Ints
    bookable_bps: Ints
    latency_ns: Ints
    # 0 where they are to be derived.
    port_a: Ints
    port_b: Ints
    address: Ints
    mac: Ints


class Draft(NamedTuple):
    """A fabric, and which of its numbers the file stated. Recabling keeps the stored ones for the rest."""

    fabric: Fabric
    # By directed link, by cable and by cable.
    states_port: Bools
    states_address: Bools
    states_mac: Bools
    prefixes: dict[int, Prefix]


def build_draft(
    nodes: Nodes, cables: Cables, *, groups: dict[str, str], direct: bool | None, scale: float
) -> Draft:
    _check_ends(nodes, cables)
    # Kinds are numbered so that a host comes out as end a, and an optical switch as end b.
    flip = nodes.kind[cables.end_a] > nodes.kind[cables.end_b]
    end_a, end_b = np.where(flip, (cables.end_b, cables.end_a), (cables.end_a, cables.end_b))
    given_ports = np.where(flip, (cables.port_b, cables.port_a), (cables.port_a, cables.port_b))
    port_a, port_b = _number_ports(nodes, np.column_stack((end_a, end_b)), given_ports.T, cables.present)
    live = cables.present
    tier, pod, direct = derive_structure(nodes.kind, end_a[live], end_b[live], nodes.tier, nodes.pod, direct)

    nic_cable = np.flatnonzero(nodes.kind[end_a] == Kind.HOST)
    nics = Nics(nic_cable, end_b[nic_cable], cables.address[nic_cable])
    address, leaf_prefix = plan_addresses(nodes.names, pod, nics, nodes.prefixes)
    fabric = Fabric(
        names=tuple(nodes.names),
        kind=nodes.kind,
        node_present=nodes.present,
        tier=tier,
        pod=pod,
        node_latency_ns=nodes.latency_ns,
        end_a=end_a,
        end_b=end_b,
        port_a=port_a,
        port_b=port_b,
        cable_present=cables.present,
        speed_bps=cables.speed_bps,
        bookable_bps=cables.bookable_bps,
        cable_latency_ns=cables.latency_ns,
        nic_cable=nic_cable,
        nic_address=address,
        nic_mac=np.where(cables.mac[nic_cable] > 0, cables.mac[nic_cable], NIC_MAC_BASE | address),
        leaf_prefix=leaf_prefix,
        labels=nodes.labels,
        endpoints=nodes.endpoints,
        space_overrides=nodes.space,
        ocs_timing=nodes.ocs_timing,
        pod_prefix=pod_prefixes(pod, leaf_prefix),
        groups=groups,
        direct=direct,
        scale=scale,
    )
    return Draft(fabric, given_ports.T.ravel() > 0, cables.address > 0, cables.mac > 0, nodes.prefixes)


def _check_ends(nodes: Nodes, cables: Cables) -> None:
    a, b = cables.end_a, cables.end_b
    is_switch, is_host = nodes.kind == Kind.SWITCH, nodes.kind == Kind.HOST
    faults = {
        "{a} is cabled to itself": a == b,
        "neither {a} nor {b} is a packet switch, and every link needs one": ~(is_switch[a] | is_switch[b]),
        "{a} or {b} is absent, but their link is not": cables.present
        & ~(nodes.present[a] & nodes.present[b]),
        "only a host's link has an address, and neither {a} nor {b} is a host": (
            (cables.address | cables.mac > 0) & ~(is_host[a] | is_host[b])
        ),
    }
    for cause, faulty in faults.items():
        for cable in np.flatnonzero(faulty)[:1]:
            raise CableError(cause.format(a=nodes.names[a[cable]], b=nodes.names[b[cable]]), cable)


def _number_ports(nodes: Nodes, ends: Ints, given: Ints, present: Bools) -> tuple[Ints, Ints]:
    ports = fill_numbers(ends.ravel(), given.ravel())
    links = np.flatnonzero(np.repeat(present, 2))
    if given.any() and (repeat := first_repeat((ends.ravel() << 32 | ports)[links])) is not None:
        link = links[repeat]
        raise CableError(f"port {ports[link]} of {nodes.names[ends.flat[link]]} has two cables", link >> 1)
    return ports[0::2].copy(), ports[1::2].copy()
