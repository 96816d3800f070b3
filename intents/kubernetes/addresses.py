"""The addresses that pods use. A leaf accepts only its NICs' addresses, and sends to each at one MAC."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from itertools import zip_longest
from typing import Any, NamedTuple

from intents.client.ranks import RankOrder

# What `--ignore-network` calls the network that every pod has.
DEFAULT_NETWORK = "default"
_REQUESTED = "k8s.v1.cni.cncf.io/networks"
STATUS_ANNOTATION = "k8s.v1.cni.cncf.io/network-status"

_MAC = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}")

IpNetwork = IPv4Network | IPv6Network
# By node: what it may send from, and the MAC that each is delivered to. An older controller gives no MAC.
NodeNetworks = Mapping[str, Mapping[IpNetwork, str]]


class Attachment(NamedTuple):
    network: str
    addresses: tuple[IPv4Address | IPv6Address, ...]
    # Empty if it is not known, and on the default network, which the host routes to.
    mac: str = ""


class PodAddress(NamedTuple):
    pod: str
    node: str
    network: str
    address: IPv4Address | IPv6Address
    mac: str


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
        secondary = [
            _attachment(each["name"], each.get("ips"), each.get("mac"))
            for each in listed
            if not _is_default(each)
        ]
        # The annotation is written before the pod's status.
        own = own or [address for each in listed if _is_default(each) for address in each.get("ips") or ()]
        return (_attachment(DEFAULT_NETWORK, own), *secondary)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None


def on_fabric(attachments: Sequence[Attachment], ignored: Collection[str]) -> list[Attachment]:
    """The secondary networks, or with none of those the default one."""
    kept = [each for each in attachments if each.network not in ignored]
    return [each for each in kept if each.network != DEFAULT_NETWORK] or kept


def nic_networks(orders: Iterable[RankOrder], nodes: Mapping[str, str]) -> NodeNetworks:
    """`nodes` gives the node of each host that has pods."""
    return {
        nodes[host.name]: {
            ip_network(each): mac
            for nic in host.nics
            for each, mac in zip_longest(
                (nic.address, *nic.further_addresses), (nic.mac, *nic.further_macs), fillvalue=""
            )
        }
        for order in orders
        for host in order.hosts
        if host.name in nodes
    }


def foreign(used: Iterable[PodAddress], networks: NodeNetworks) -> list[PodAddress]:
    """Those that are in none of their node's networks."""
    return [each for each in used if not any(each.address in one for one in networks.get(each.node, ()))]


def misdelivered(used: Iterable[PodAddress], networks: NodeNetworks) -> list[tuple[PodAddress, str]]:
    """Those whose packets go to another MAC than their own, each with that MAC."""
    found = []
    for each in used:
        macs = networks.get(each.node, {})
        holding = [one for one in macs if each.address in one] if each.mac else []
        if holding and (mac := macs[max(holding, key=lambda one: one.prefixlen)]) not in ("", each.mac):
            found.append((each, mac))
    return found


def _is_default(entry: Mapping[str, Any]) -> bool:
    return bool(entry.get("default")) or entry.get("interface") == "eth0"


def _attachment(network: str, texts: Iterable[str] | None, mac: str | None = None) -> Attachment:
    addresses = [ip_address(text.partition("/")[0]) for text in texts or ()]
    # The fabric carries IPv4, so an IPv6 address matters only where there is no other.
    version = 4 if any(each.version == 4 for each in addresses) else 6
    usable = (
        each for each in addresses if each.version == version and not (version == 6 and each.is_link_local)
    )
    # An InfiniBand interface reports a longer address, which no leaf delivers by.
    ethernet = _MAC.fullmatch((mac or "").lower())
    return Attachment(str(network), tuple(usable), ethernet[0] if ethernet else "")
