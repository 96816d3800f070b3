"""The topology.json of the P4 tutorials, where a link is [node, node, latency in ms, speed in Mbit/s]."""

from __future__ import annotations

import re

from controller.model.fabric import Kind
from controller.topology.importers.sketch import Link, Sketch
from intents.documents import Node
from intents.syntax.units import parse_latency_ns, parse_rate


def recognises(root: Node) -> bool:
    links = root.entries().get("links") if root.is_mapping else None
    return bool(links and links.is_list and any(link.is_list for link in links.items()[:1]))


def read(root: Node) -> Sketch:
    sketch = Sketch()
    sections = root.entries()
    for key, kind in (("hosts", Kind.HOST), ("switches", Kind.SWITCH)):
        if key not in sections:
            raise root.error(f"{key!r} is missing")
        section = sections[key]
        declared = [(n.text(), n) for n in section.items()] if section.is_list else section.entries().items()
        for name, node in declared:
            sketch.add_node(name, kind, node.line)
    for link in sections["links"].items():
        values = link.items()
        if not 2 <= len(values) <= 4:
            raise link.error("expected two nodes, then at most a latency and a speed")
        (a, port_a), (b, port_b) = (_end(value.text(), sketch) for value in values[:2])
        latency, speed = [*(None if value.is_null else value for value in values[2:]), None, None][:2]
        latency_ns = latency.parse(lambda text: parse_latency_ns(_with_unit(text, "ms"))) if latency else None
        speed_bps = speed.parse(lambda text: parse_rate(_with_unit(text, "Mbps"))) if speed else None
        sketch.links.append(Link(a, b, link.line, port_a, port_b, speed_bps, latency_ns))
    sketch.notes.append("Left out the hosts' addresses and commands, and the switches' programs and rules.")
    return sketch


def _end(text: str, sketch: Sketch) -> tuple[str, str]:
    match = None if text in sketch.kinds else re.fullmatch(r"(.+)-p(\d+)", text)
    return (match[1], match[2]) if match else (text, "")


def _with_unit(text: str, unit: str) -> str:
    return text if text[-1:].isalpha() else text + unit
