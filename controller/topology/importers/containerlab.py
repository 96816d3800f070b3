"""containerlab's topology files."""

from __future__ import annotations

from collections import defaultdict

from controller.model.fabric import Kind
from controller.topology.importers import roles
from controller.topology.importers.sketch import Link, Sketch
from controller.topology.notation import counted, some
from intents.documents import Node
from intents.errors import did_you_mean

# Endpoints that are outside the lab.
_OUTSIDE = ("host", "mgmt-net", "macvlan")
_MACHINES = ("linux", "ext-container", "generic_vm", "freebsd", "openbsd", "host")
_TRAFFIC_GENERATORS = ("keysight_ixia-c-one", "spirent_stc")
_SECTIONS = ("nodes", "links", "kinds", "groups", "defaults")


def recognises(root: Node) -> bool:
    return root.is_mapping and "topology" in root.entries()


def read(root: Node) -> Sketch:
    topology = root.entries()["topology"]
    sections = topology.entries()
    if "nodes" not in sections:
        raise topology.error("'nodes' is missing")
    for key, stray in root.entries().items():
        if key in ("links", "nodes"):
            raise stray.error(f"`{key}` belongs under `topology`; indent it")
    for key, stray in sections.items():
        if key not in _SECTIONS and "links" not in sections and (hint := did_you_mean(key, ["links"])):
            raise stray.error(f"unknown key{hint}")
    sketch = Sketch(may_have_management=True, switch_hint="give each switch the label `role: switch`")
    nodes = sections["nodes"].entries()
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
        if any(end in _OUTSIDE and end not in nodes for end in (a, b)):
            outside.append(a if a in nodes else b)
        else:
            sketch.links.append(Link(a, b, link.line, port_a, port_b))
    peers: defaultdict[str, list[str]] = defaultdict(list)
    for cable in sketch.links:
        peers[cable.a].append(cable.b)
        peers[cable.b].append(cable.a)
    for name, node in nodes.items():
        settings = _settings(node, sections)
        sketch.roles[name] = role = _role(settings)
        sketch.add_node(name, _kind(name, role, settings, len(peers[name])), node.line)
        # Such a node stands for a cluster, whose members are listed too.
        if "kind" in settings and settings["kind"].text() == "k8s-kind" and not peers[name]:
            sketch.stand_ins.add(name)
    # A machine that joins several others, and has no switch, forwards between them.
    routers = [
        name
        for name in nodes
        if not sketch.roles[name]
        and roles.kind_of_name(name) is None
        and len(set(peers[name])) > 1
        and all(sketch.kinds.get(peer) == Kind.HOST for peer in peers[name])
    ]
    sketch.kinds |= dict.fromkeys(routers, Kind.SWITCH)
    hosts = [name for name, kind in sketch.kinds.items() if kind == Kind.HOST]
    sketch.notes.append(
        f"Took {counted(len(hosts), 'node')} as hosts, by `role` label, kind, image or name "
        f"({some(hosts) or 'none'}), and the rest as switches."
    )
    if outside:
        sketch.notes.append(f"Dropped {counted(len(outside), 'link')} leaving the lab ({some(outside)}).")
    return sketch


def _settings(node: Node, sections: dict[str, Node]) -> dict[str, Node]:
    """A node inherits from its group, then from its kind, then from the defaults."""
    defaults = sections["defaults"].entries() if "defaults" in sections else {}
    settings = node.entries()
    for key, section in (("group", "groups"), ("kind", "kinds")):
        name = (defaults | settings).get(key)
        if name and section in sections and (inherited := sections[section].entries().get(name.text())):
            settings = inherited.entries() | settings
    return defaults | settings


def _role(settings: dict[str, Node]) -> str:
    role = settings["labels"].entries().get("role") if "labels" in settings else None
    return role.text() if role else ""


def _kind(name: str, role: str, settings: dict[str, Node], links: int) -> Kind:
    if (stated := roles.kind_of_role(role)) is not None:
        return stated
    kind, image = (settings[key].text().lower() if key in settings else "" for key in ("kind", "image"))
    if kind not in _MACHINES:
        return Kind.HOST if kind in _TRAFFIC_GENERATORS else Kind.SWITCH
    # A machine may be either: hosts run routing daemons, and routers are built on plain Linux.
    named = roles.kind_of_name(name)
    if roles.kind_of_system(image) == Kind.SWITCH:
        return Kind.HOST if named == Kind.HOST else Kind.SWITCH
    return Kind.SWITCH if named == Kind.SWITCH and links > 1 else Kind.HOST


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
