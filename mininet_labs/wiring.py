"""Names a lab's interfaces. They are made of numbers, as Linux allows only 15 bytes for a name."""

from __future__ import annotations

import numpy as np

from controller.model.fabric import Fabric, Kind
from intents.errors import InputError, did_you_mean


def switch_number(fabric: Fabric, switch: int) -> int:
    return int(np.searchsorted(fabric.switches, switch)) + 1


def interface(fabric: Fabric, link: int) -> str:
    """The interface by which a link leaves its host or switch."""
    node, port = fabric.link_source[link], fabric.link_port[link]
    return f"eth{port}" if fabric.kind[node] == Kind.HOST else f"s{switch_number(fabric, node)}p{port}"


def stub(link: int) -> str:
    """The far end of that interface's veth pair, in the joint."""
    return f"joint{link >> 1}{'ab'[link & 1]}"


def stubs(cable: int) -> tuple[str, str]:
    return stub(2 * cable), stub(2 * cable + 1)


def is_fibre(fabric: Fabric, cable: int) -> bool:
    """A fibre has only the stub of its end a, which a circuit joins to another fibre's."""
    return bool(fabric.kind[fabric.end_b[cable]] == Kind.OCS)


def fixed_cables(fabric: Fabric) -> list[int]:
    return [cable for cable in np.flatnonzero(fabric.cable_present).tolist() if not is_fibre(fabric, cable)]


def find_node(fabric: Fabric, name: str) -> int:
    if name not in fabric.node_by_name:
        raise InputError(f"the lab has nothing named {name!r}{did_you_mean(name, fabric.node_by_name)}")
    return fabric.node_by_name[name]


def links_between(fabric: Fabric, a: str, b: str) -> list[int]:
    """Those that run from a to b. Each end is a node, or `node:port` to choose among parallel links."""
    backward = set(_links_from(fabric, b))
    links = [link for link in _links_from(fabric, a) if link ^ 1 in backward]
    if not links:
        raise InputError(f"there is no link between {a} and {b}")
    if any(is_fibre(fabric, link >> 1) for link in links):
        raise InputError(f"{a} and {b} are joined by fibre, which is dark until a circuit lights it")
    return links


def find_port(fabric: Fabric, port: str) -> int:
    """The link that leaves by `node:number`, by `node:neighbour`, or by a node's only port."""
    name, _, neighbour = port.rpartition(":")
    if port in fabric.node_by_name or not name or neighbour.isdecimal():
        name, links = port if port in fabric.node_by_name else name, _links_from(fabric, port)
    else:
        far = find_node(fabric, neighbour)
        links = [link for link in _links_from(fabric, name) if fabric.link_target[link] == far]
    node = find_node(fabric, name)
    if fabric.kind[node] == Kind.OCS:
        raise InputError(f"{name} carries only light; name the switch at the end of the fibre")
    if len(links) != 1:
        choices = ", ".join(map(fabric.describe_link, links or fabric.links_from(node).tolist()))
        raise InputError(f"{port} names {'several ports' if links else 'no port'}; choose among {choices}")
    return links[0]


def _links_from(fabric: Fabric, end: str) -> list[int]:
    name, colon, port = end.rpartition(":")
    if end in fabric.node_by_name or not (colon and port.isdecimal()):
        return list(fabric.links_from(find_node(fabric, end)).tolist())
    links = fabric.links_from(find_node(fabric, name))
    return list(links[fabric.link_port[links] == int(port)].tolist())
