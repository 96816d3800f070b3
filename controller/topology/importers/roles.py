"""Tells hosts from switches by what a file calls them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

from controller.model.fabric import Kind
from controller.topology.importers.sketch import Link

_HOST_WORDS = "host|server|srv|client|compute|gpu|dgx|hgx|worker|storage|login"
_SWITCH_WORDS = "leaf|spine|superspine|switch|sw|tor|exit|border|core|agg|router|rtr"
_SWITCH_ROLE = re.compile(rf"(?<![a-z])({_SWITCH_WORDS}|fabric|access|distribution|pe|p)(e?s)?(?![a-z])")
_HOST_ROLE = re.compile(rf"(?<![a-z])({_HOST_WORDS}|endpoint|workload|hypervisor|vm|pc|netq)s?(?![a-z])")
_HOST_NAME = re.compile(r"(h|host|server|srv|client|gpu|dgx)[-_]?\d")
_SWITCH_NAME = re.compile(rf"[sr]\d+$|.*(leaf|spine|switch|(?<![a-z])({_SWITCH_WORDS})(?![a-z]))")
_NETWORK_SYSTEM = re.compile(
    "frr|bmv2|cumulus|sonic|openvswitch|stratum|vyos|quagga|openwrt|routeros|freertr|srlinux|networkop/cx"
    "|(?<![a-z])(bird|ovs|vpp|holo|[cv]eos|junos|vqfx|nxos)(?![a-z])"
)
_HOST_SYSTEM = re.compile("ubuntu|debian|centos|rhel|rocky|alma|fedora|alpine|suse|windows|netq")
_HOST_INTERFACE = re.compile(r"(mlx\d_|hca-|ib|ibp|ibs|ens|enp|eno|rdma|roce|hsn)\d")
_SWITCH_INTERFACE = re.compile(
    r"(swp|\w*ethernet|et-|xe-|ge-|hundredgige|fourhundredgige|eth?\d+/|e\d+-)-?\d"
)


def kind_of_role(role: str) -> Kind | None:
    role = role.lower()
    if role == "ocs":
        return Kind.OCS
    return Kind.SWITCH if _SWITCH_ROLE.search(role) else Kind.HOST if _HOST_ROLE.search(role) else None


def kind_of_name(name: str) -> Kind | None:
    """`h1-leaf2` could be either."""
    name = name.lower()
    if _SWITCH_NAME.match(name):
        return None if begins_as_host(name) else Kind.SWITCH
    return Kind.HOST if begins_as_host(name) or _HOST_ROLE.search(name) else None


def begins_as_host(name: str) -> bool:
    return bool(_HOST_NAME.match(name.lower()))


def kind_of_system(system: str) -> Kind | None:
    """By its operating system or its container's image."""
    system = system.lower()
    return (
        Kind.SWITCH if _NETWORK_SYSTEM.search(system) else Kind.HOST if _HOST_SYSTEM.search(system) else None
    )


def kinds_by_interfaces(links: Iterable[Link]) -> dict[str, Kind]:
    """For the nodes whose interfaces tell. One with only `ethN`, all facing switch ports, is a host."""
    pairs: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for link in links:
        pairs[link.a].append((link.port_a.lower(), link.port_b.lower()))
        pairs[link.b].append((link.port_b.lower(), link.port_a.lower()))
    kinds = {}
    for node, ports in pairs.items():
        if any(_SWITCH_INTERFACE.match(own) for own, _ in ports):
            kinds[node] = Kind.SWITCH
        elif any(_HOST_INTERFACE.match(own) for own, _ in ports) or all(
            re.fullmatch(r"eth\d+", own) and _SWITCH_INTERFACE.match(far) for own, far in ports
        ):
            kinds[node] = Kind.HOST
    return kinds


def first_known(*kinds: Kind | None, otherwise: Kind) -> Kind:
    return next((kind for kind in kinds if kind is not None), otherwise)
