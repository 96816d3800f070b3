"""GraphML, as NetworkX and the Internet Topology Zoo write it.

NetworkX's reader reorders the edges, which renumbers ports. It also merges edges that share an id, refuses
hyperedges, expands entities and keeps no line numbers.
"""

from __future__ import annotations

import math
import re
from collections import Counter
from typing import NamedTuple
from xml.parsers import expat

from controller.model.fabric import Kind
from controller.topology.importers.roles import first_known, kind_of_role
from controller.topology.importers.sketch import Link, Sketch, pair_opposites
from controller.topology.notation import counted
from controller.topology.shapes import FIBRE_NS_PER_KM
from intents.errors import InputError
from intents.syntax.units import parse_latency_ns, parse_rate

_EARTH_RADIUS_KM = 6371


class _Element(NamedTuple):
    tag: str
    attributes: dict[str, str]
    line: int
    text: list[str]
    children: list[_Element]

    def find(self, tag: str) -> list[_Element]:
        return [child for child in self.children if child.tag == tag]

    def require(self, attribute: str) -> str:
        if attribute not in self.attributes:
            raise InputError(f"<{self.tag}> has no {attribute}", line=self.line)
        return self.attributes[attribute]


def recognises(text: str) -> bool:
    return bool(re.match(r"\s*<[?!\w]", text))


def read(text: str) -> Sketch:
    root = _parse(text)
    graphs = root.find("graph")
    if root.tag != "graphml" or len(graphs) != 1:
        raise InputError("expected <graphml> with one <graph>", line=root.line)
    keys = {key.require("id"): key for key in root.find("key")}
    sketch = Sketch()
    places = {}
    for node in graphs[0].find("node"):
        if node.find("graph"):
            raise InputError("nested graphs cannot be read; flatten the file", line=node.line)
        values = _values(node, keys)
        role = _first(values, "kind", "role", "function", "type")
        sketch.roles[node.require("id")] = role
        sketch.add_node(
            node.require("id"),
            first_known(kind_of_role(role), otherwise=Kind.SWITCH),
            node.line,
            _first(values, "label", "name"),
        )
        if values.get("latitude") and values.get("longitude"):
            places[node.require("id")] = _place(values, node.line)
    measured = 0
    directed = graphs[0].attributes.get("edgedefault") == "directed"
    edges = [_link(edge, _values(edge, keys)) for edge in graphs[0].find("edge")]
    links = pair_opposites(edges) if directed else edges
    # A port that several edges share is a place in a drawing, not an interface.
    uses = Counter(end for link in links for end in link.ends)
    for link in links:
        a, b = link.a, link.b
        port_a, port_b = (port if uses[node, port] == 1 else "" for node, port in link.ends)
        link = link._replace(port_a=port_a, port_b=port_b)
        if link.latency_ns is None and a in places and b in places:
            link = link._replace(
                latency_ns=round(_distance_km(places[a], places[b]) * FIBRE_NS_PER_KM) or None
            )
            measured += link.latency_ns is not None
        sketch.links.append(link)
    if directed:
        sketch.notes.append("Took each directed edge, or pair of opposite edges, as one full-duplex link.")
    if hyperedges := graphs[0].find("hyperedge"):
        sketch.notes.append(f"Dropped {counted(len(hyperedges), 'hyperedge')}.")
    if measured:
        sketch.notes.append(
            f"Took the latency of {counted(measured, 'link')} from the distance between the ends."
        )
    return sketch


def _parse(text: str) -> _Element:
    parser = expat.ParserCreate(namespace_separator=" ")
    stack = [_Element("", {}, 0, [], [])]
    # expat allows nothing before the XML declaration.
    skipped = text[: text.index("<")].count("\n")

    def start(tag: str, attributes: dict[str, str]) -> None:
        element = _Element(tag.rpartition(" ")[2], attributes, parser.CurrentLineNumber + skipped, [], [])
        stack[-1].children.append(element)
        stack.append(element)

    def refuse_entity(*_: object) -> None:
        raise InputError("entity declarations are not read", line=parser.CurrentLineNumber + skipped)

    parser.StartElementHandler = start
    parser.EndElementHandler = lambda tag: stack.pop()
    parser.CharacterDataHandler = lambda data: stack[-1].text.append(data)
    parser.EntityDeclHandler = refuse_entity
    try:
        parser.Parse(text.lstrip(), True)
    except expat.ExpatError as error:
        raise InputError(
            f"is not valid XML: {expat.ErrorString(error.code)}", line=error.lineno + skipped
        ) from None
    return stack[0].children[0]


def _values(element: _Element, keys: dict[str, _Element]) -> dict[str, str]:
    given = {
        key: default
        for key, declared in keys.items()
        if declared.attributes.get("for", "all") in (element.tag, "all")
        for default in declared.find("default")
    }
    for data in element.find("data"):
        if data.require("key") not in keys:
            raise InputError(f"key {data.require('key')} is not declared", line=data.line)
        given[data.require("key")] = data
    return {
        keys[key].attributes.get("attr.name", key).lower(): "".join(data.text).strip()
        for key, data in given.items()
    }


def _first(values: dict[str, str], *names: str) -> str:
    return next((values[name] for name in names if values.get(name)), "")


def _link(edge: _Element, values: dict[str, str]) -> Link:
    a, b, line = edge.require("source"), edge.require("target"), edge.line
    raw, speed = _first(values, "linkspeedraw", "speed_bps"), _first(values, "speed", "bandwidth", "capacity")
    latency = _first(values, "latency", "delay")
    try:
        speed_bps = parse_rate(f"{raw}bps") if raw else parse_rate(speed) if _has_unit(speed) else None
        latency_ns = parse_latency_ns(latency) if _has_unit(latency) else None
    except InputError as error:
        raise InputError(error.cause, line=line) from None
    port_a, port_b = (edge.attributes.get(key, "") for key in ("sourceport", "targetport"))
    return Link(a, b, line, port_a, port_b, speed_bps, latency_ns)


def _has_unit(value: str) -> bool:
    """A bare number could be in any unit, so it counts as not given."""
    return value[-1:].isalpha()


def _place(values: dict[str, str], line: int) -> tuple[float, float]:
    try:
        latitude, longitude = float(values["latitude"]), float(values["longitude"])
    except ValueError:
        latitude = longitude = math.nan
    if not (abs(latitude) <= 90 and abs(longitude) <= 360):
        raise InputError(f"{values['latitude']}, {values['longitude']} is not a place in degrees", line=line)
    return math.radians(latitude), math.radians(longitude)


def _distance_km(one: tuple[float, float], other: tuple[float, float]) -> float:
    north, east = (math.sin((p - q) / 2) ** 2 for p, q in zip(one, other, strict=True))
    haversine = north + math.cos(one[0]) * math.cos(other[0]) * east
    return 2 * _EARTH_RADIUS_KM * math.asin(math.sqrt(min(haversine, 1)))
