"""A request's packet headers, checked and with its hosts' names turned into NICs."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from ipaddress import AddressValueError, IPv4Address
from typing import NamedTuple

from controller.devices.reference_switch import TCP
from controller.model.fabric import Fabric
from controller.model.prefix_aggregation import nic_at
from controller.model.resolve import resolve_group
from intents.errors import InputError
from intents.proto.weft.v1 import fabric_service_pb2 as pb
from intents.syntax.selectors import is_selector

_FIELD_BITS = {"protocol": 8, "source_port": 16, "destination_port": 16, "dscp": 6}


class Headers(NamedTuple):
    source_nic: int
    destination_nic: int
    protocol: int
    source_port: int
    destination_port: int
    dscp: int
    source_address: int
    destination_address: int


def headers_of(fabric: Fabric, packet: pb.Packet, prefix: str = "") -> Headers:
    """`prefix` goes before the name of a field that is wrong."""
    for name, bits in _FIELD_BITS.items():
        if not 0 <= getattr(packet, name) < 1 << bits:
            raise InputError(f"must be from 0 to {(1 << bits) - 1}", field=prefix + name)
    ends = []
    for name in ("source", "destination"):
        try:
            ends.append(_nic_and_address(fabric, getattr(packet, name)))
        except InputError as error:
            raise InputError(error.cause, field=prefix + name) from None
    nics, addresses = zip(*ends, strict=True)
    if nics[0] == nics[1]:
        raise InputError("is the source itself", field=f"{prefix}destination")
    protocol = packet.protocol if packet.HasField("protocol") else TCP
    ports = packet.source_port, packet.destination_port
    return Headers(nics[0], nics[1], protocol, *ports, packet.dscp, addresses[0], addresses[1])


@lru_cache(maxsize=65536)
def _nic_and_address(fabric: Fabric, text: str) -> tuple[int, int]:
    if text not in fabric.node_by_name and text not in fabric.groups:
        with suppress(AddressValueError):
            if (nic := nic_at(fabric, address := int(IPv4Address(text)))) is None:
                raise InputError(f"no NIC has the address {text}")
            return nic, address
    nic = _nic_named(fabric, text)
    return nic, fabric.nic_address.item(nic)


def _nic_named(fabric: Fabric, text: str) -> int:
    name, port = _host_and_port(fabric, text)
    if not name.strip():
        raise InputError("give a host's name, or name:k for its NIC k")
    hosts = resolve_group(fabric, name)
    if len(hosts) != 1:
        raise InputError(f"{name!r} is {len(hosts)} hosts; name one")
    host = hosts.item(0)
    if not (links := fabric.links_from(host).tolist()):
        raise InputError(f"{name} has no link")
    if (link := fabric.link_at(host, port) if port else links[0]) is None:
        raise InputError(f"{name} has no NIC {port}; it has {', '.join(map(fabric.port_name, links))}")
    return int(fabric.nics_of(host)[links.index(link)])


def _host_and_port(fabric: Fabric, text: str) -> tuple[str, str]:
    """A group or a selector may stand for the host."""
    name, _, port = text.rpartition(":")
    if text in fabric.node_by_name or text in fabric.groups or not (name and port):
        return text, ""
    if found := fabric.split_port(text):
        return text.removesuffix(f":{found[1]}"), found[1]
    return (text, "") if is_selector(text) and not port.isdecimal() else (name, port)
