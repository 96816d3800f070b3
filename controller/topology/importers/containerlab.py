"""containerlab's topology files."""

from __future__ import annotations

from controller.model.fabric import Kind
from controller.topology.importers.sketch import Link, Sketch, counted, kind_of_role, some
from intents.documents import Node

# Endpoints that are outside the lab.
_OUTSIDE = ("host", "mgmt-net", "macvlan")
# Network operating systems that run as plain Linux containers.
_SWITCH_IMAGES = ("frr", "bmv2", "cumulus", "sonic", "openvswitch", "stratum")


def recognises(root: Node) -> bool:
    return root.is_mapping and "topology" in root.entries()


def read(root: Node) -> Sketch:
    topology = root.entries()["topology"]
    sections = topology.entries()
    if "nodes" not in sections:
        raise topology.error("'nodes' is missing")
    sketch = Sketch()
    for name, node in sections["nodes"].entries().items():
        sketch.add_node(name, _kind(node, sections), node.line)
    hosts = [name for name, kind in sketch.kinds.items() if kind == Kind.HOST]
    sketch.notes.append(
        f"Took {counted(len(hosts), 'node')} as hosts, by kind linux or `role` label "
        f"({some(hosts) or 'none'}), and the rest as switches."
    )
    outside = []
    for link in sections["links"].items() if "links" in sections else ():
        given = link.entries()
        if "endpoints" not in given:
            if "endpoint" not in given:
                raise link.error("'endpoints' is missing")
            outside.append(_endpoint(given["endpoint"])[0])
            continue
        ends = [_endpoint(end) for end in given["endpoints"].items()]
        if len(ends) != 2:
            raise given["endpoints"].error(f"a link has two endpoints, not {len(ends)}")
        (a, port_a), (b, port_b) = ends
        if any(end in _OUTSIDE and end not in sketch.kinds for end in (a, b)):
            outside.append(a if a in sketch.kinds else b)
        else:
            sketch.links.append(Link(a, b, link.line, port_a, port_b))
    if outside:
        sketch.notes.append(f"Dropped {counted(len(outside), 'link')} leaving the lab ({some(outside)}).")
    return sketch


def _kind(node: Node, sections: dict[str, Node]) -> Kind:
    """A node inherits from its group, then from its kind, then from the defaults."""
    defaults = sections["defaults"].entries() if "defaults" in sections else {}
    settings = node.entries()
    for key, section in (("group", "groups"), ("kind", "kinds")):
        name = (defaults | settings).get(key)
        if name and section in sections and (inherited := sections[section].entries().get(name.text())):
            settings = inherited.entries() | settings
    settings = defaults | settings
    if "labels" in settings and (role := settings["labels"].entries().get("role")):
        return kind_of_role(role.text())
    kind, image = (settings[key].text().lower() if key in settings else "" for key in ("kind", "image"))
    is_host = kind in ("linux", "ext-container") and not any(word in image for word in _SWITCH_IMAGES)
    return Kind.HOST if is_host else Kind.SWITCH


def _endpoint(end: Node) -> tuple[str, str]:
    if end.is_mapping:
        given = end.entries()
        if "node" not in given:
            raise end.error("'node' is missing")
        return given["node"].text(), given["interface"].text() if "interface" in given else ""
    name, colon, interface = end.text().partition(":")
    if not colon:
        raise end.error(f"expected node:interface, found {name!r}")
    return name, interface
