"""A request's packet headers, checked and with its hosts' names turned into NICs."""

from __future__ import annotations

from functools import lru_cache
from typing import NamedTuple

from controller.devices.reference_switch import TCP
from controller.model.fabric import Fabric
from controller.model.resolve import resolve_group
from intents.errors import InputError
from intents.proto.weft.v1 import fabric_service_pb2 as pb

_FIELD_BITS = {"protocol": 8, "source_port": 16, "destination_port": 16, "dscp": 6}


class Headers(NamedTuple):
    source_nic: int
    destination_nic: int
    protocol: int
    source_port: int
    destination_port: int
    dscp: int


def headers_of(fabric: Fabric, packet: pb.Packet, prefix: str = "") -> Headers:
    """`prefix` goes before the name of a field that is wrong."""
    for name, bits in _FIELD_BITS.items():
        if not 0 <= getattr(packet, name) < 1 << bits:
            raise InputError(f"must be from 0 to {(1 << bits) - 1}", field=prefix + name)
    nics = []
    for name in ("source", "destination"):
        try:
            nics.append(_nic_named(fabric, getattr(packet, name)))
        except InputError as error:
            raise InputError(error.cause, field=prefix + name) from None
    if nics[0] == nics[1]:
        raise InputError("is the source itself", field=f"{prefix}destination")
    protocol = packet.protocol if packet.HasField("protocol") else TCP
    return Headers(nics[0], nics[1], protocol, packet.source_port, packet.destination_port, packet.dscp)


@lru_cache(maxsize=65536)
def _nic_named(fabric: Fabric, text: str) -> int:
    name, _, port = text.rpartition(":")
    if text in fabric.node_by_name or not (name and port.isdecimal() and len(port) < 10):
        name, port = text, ""
    if not name.strip():
        raise InputError("give a host's name, or name:k for its NIC k")
    hosts = resolve_group(fabric, name)
    if len(hosts) != 1:
        raise InputError(f"{name!r} is {len(hosts)} hosts; name one")
    nics = fabric.nics_of(int(hosts[0])).tolist()
    by_port: dict[int, int] = {int(fabric.port_a[fabric.nic_cable[nic]]): nic for nic in nics}
    if not by_port:
        raise InputError(f"{name} has no link")
    if port and int(port) not in by_port:
        raise InputError(f"{name} has no NIC {port}; it has {', '.join(map(str, by_port))}")
    return by_port[int(port) if port else min(by_port)]
