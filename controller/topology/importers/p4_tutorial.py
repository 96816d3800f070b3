"""The topology.json of the P4 tutorials, and the p4app.json of p4-utils.

A link is [node, node, latency in ms, speed in Mbit/s] in the first, and [node, node, options] in the second.
"""

from __future__ import annotations

import re

from controller.model.fabric import Kind
from controller.topology.importers.sketch import Link, Sketch
from controller.topology.ports import MAX_PORT
from intents.documents import Node
from intents.syntax.units import parse_latency_ns, parse_rate


def recognises(root: Node) -> bool:
    sections = _topology(root).entries()
    if "topology" in root.entries() and "switches" in sections and "nodes" not in sections:
        return True
    links = sections.get("links")
    return bool(
        links
        and links.is_list
        and "nodes" not in sections
        and any(link.is_list for link in links.items()[:1])
    )


def _topology(root: Node) -> Node:
    inner = root.entries().get("topology")
    return inner if inner and inner.is_mapping else root


def read(root: Node) -> Sketch:
    sketch = Sketch()
    topology = _topology(root)
    sections = topology.entries()
    for key, kind in (("hosts", Kind.HOST), ("switches", Kind.SWITCH), ("routers", Kind.SWITCH)):
        if key not in sections:
            if topology is root and key != "routers":
                raise root.error(f"{key!r} is missing")
            continue
        section = sections[key]
        declared = [(n.text(), n) for n in section.items()] if section.is_list else section.entries().items()
        for name, node in declared:
            sketch.add_node(name, kind, node.line)
    defaults = {key: sections[f"default_{key}"] for key in ("bw", "delay") if f"default_{key}" in sections}
    defaults |= sections["default"].entries() if "default" in sections else {}
    for link in sections["links"].items() if "links" in sections else ():
        values = link.items()
        if not 2 <= len(values) <= 4:
            raise link.error("expected two nodes, then at most a latency and a speed")
        (a, port_a), (b, port_b) = (_end(value.text(), sketch) for value in values[:2])
        if topology is not root and all(value.is_mapping for value in values[2:]):
            options = defaults | (values[2].entries() if values[2:] else {})
            sketch.links.append(_with_options(Link(a, b, link.line, port_a, port_b), options))
            continue
        latency, speed = [*(None if value.is_null else value for value in values[2:]), None, None][:2]
        latency_ns = latency.parse(lambda text: parse_latency_ns(_with_unit(text, "ms"))) if latency else None
        speed_bps = speed.parse(lambda text: parse_rate(_with_unit(text, "Mbps"))) if speed else None
        sketch.links.append(Link(a, b, link.line, port_a, port_b, speed_bps, latency_ns))
    sketch.notes.append("Left out the hosts' addresses and commands, and the switches' programs and rules.")
    return sketch


def _with_options(link: Link, options: dict[str, Node]) -> Link:
    """Mininet hands a delay to tc, which takes a bare number as microseconds."""
    given = {key: value for key, value in options.items() if not value.is_null}
    speed, delay = given.get("bw"), given.get("delay")
    port_a, port_b = (given[key].integer(0, MAX_PORT) if key in given else None for key in ("port1", "port2"))
    name_a, name_b = (given[key].text() if key in given else "" for key in ("intfName1", "intfName2"))
    return link._replace(
        port_a=name_a or (link.port_a if port_a is None else str(port_a)),
        port_b=name_b or (link.port_b if port_b is None else str(port_b)),
        number_a=(port_a or 0) if name_a else 0,
        number_b=(port_b or 0) if name_b else 0,
        speed_bps=speed.parse(lambda text: parse_rate(_with_unit(text, "Mbps"))) if speed else None,
        latency_ns=delay.parse(lambda text: parse_latency_ns(_with_unit(text, "us"))) if delay else None,
    )


def _end(text: str, sketch: Sketch) -> tuple[str, str]:
    match = None if text in sketch.kinds else re.fullmatch(r"(.+)-p(\d+)", text)
    return (match[1], match[2]) if match else (text, "")


def _with_unit(text: str, unit: str) -> str:
    return text if text[-1:].isalpha() else text + unit
