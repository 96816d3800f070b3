"""The addresses that pods send from. A leaf drops a packet whose source is not an address of its NIC."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any, NamedTuple

from intents.client.ranks import RankOrder

# What `--ignore-network` calls the network that every pod has.
DEFAULT_NETWORK = "default"
_REQUESTED = "k8s.v1.cni.cncf.io/networks"
STATUS_ANNOTATION = "k8s.v1.cni.cncf.io/network-status"

IpNetwork = IPv4Network | IPv6Network


class Attachment(NamedTuple):
    network: str
    addresses: tuple[IPv4Address | IPv6Address, ...]


class PodAddress(NamedTuple):
    pod: str
    node: str
    network: str
    address: IPv4Address | IPv6Address


def attachments_of(pod: Any) -> tuple[Attachment, ...] | None:
    """A pod on its host's network has none. None if those that it asked for are not known yet."""
    if pod.spec.hostNetwork:
        return ()
    annotations, status = pod.metadata.annotations or {}, pod.status
    own = [each.ip for each in status.podIPs or ()] or [*filter(None, [status.podIP])] if status else []
    if annotations.get(_REQUESTED) and not annotations.get(STATUS_ANNOTATION) and not own:
        return None
    try:
        listed = json.loads(annotations.get(STATUS_ANNOTATION) or "[]")
        secondary = [_attachment(each["name"], each.get("ips")) for each in listed if not _is_default(each)]
        # The annotation is written before the pod's status.
        own = own or [address for each in listed if _is_default(each) for address in each.get("ips") or ()]
        return (_attachment(DEFAULT_NETWORK, own), *secondary)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def on_fabric(attachments: Sequence[Attachment], ignored: Collection[str]) -> list[Attachment]:
    """The secondary networks, or with none of those the default one."""
    kept = [each for each in attachments if each.network not in ignored]
    return [each for each in kept if each.network != DEFAULT_NETWORK] or kept


def nic_networks(orders: Iterable[RankOrder], nodes: Mapping[str, str]) -> dict[str, list[IpNetwork]]:
    """What each node may send from. `nodes` gives the node of each host that has pods."""
    return {
        nodes[host.name]: [
            ip_network(each) for nic in host.nics for each in (nic.address, *nic.further_addresses)
        ]
        for order in orders
        for host in order.hosts
        if host.name in nodes
    }


def foreign(used: Iterable[PodAddress], networks: Mapping[str, Sequence[IpNetwork]]) -> list[PodAddress]:
    """Those that are in none of their node's networks."""
    return [each for each in used if not any(each.address in one for one in networks.get(each.node, ()))]


def _is_default(entry: Mapping[str, Any]) -> bool:
    return bool(entry.get("default")) or entry.get("interface") == "eth0"


def _attachment(network: str, texts: Iterable[str] | None) -> Attachment:
    addresses = [ip_address(text.partition("/")[0]) for text in texts or ()]
    # The fabric carries IPv4, so an IPv6 address matters only where there is no other.
    version = 4 if any(each.version == 4 for each in addresses) else 6
    usable = (
        each for each in addresses if each.version == version and not (version == 6 and each.is_link_local)
    )
    return Attachment(str(network), tuple(usable))
