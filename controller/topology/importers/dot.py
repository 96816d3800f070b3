"""Graphviz DOT, such as the cabling plans of Cumulus's PTM: `"leaf1":"swp1" -- "spine1":"swp1"`.

pydot takes 27 times as long, and twice as long again for each nested subgraph. PyGraphviz reads an unquoted
`leaf-1` as two nodes, and reorders the links. Neither keeps line numbers.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from controller.model.fabric import Kind
from controller.topology.importers import roles
from controller.topology.importers.sketch import Link, Sketch, pair_opposites
from controller.topology.notation import counted, some
from controller.topology.ports import MAX_PORT
from intents.errors import InputError
from intents.syntax.units import parse_latency_ns, parse_rate

_BLANK = r"\s|//[^\n]*|\#[^\n]*|/\*.*?\*/"
_TOKEN = re.compile(
    rf"""(?:{_BLANK})++ | (?P<sign>--|->|[{{}}\[\]=;,:]) | (?P<bare>-?[\w.]+)
    | "(?P<quoted>(?:[^"\\]|\\.)*+)" | <(?P<html>(?:[^<>]|<[^<>]*>)*+)>""",
    re.VERBOSE | re.DOTALL,
)
_OPENING = re.compile(rf"(?:{_BLANK})*+(strict\s+)?(di)?graph\b(?!\s*:)", re.IGNORECASE | re.DOTALL)
_COMPASS_POINTS = ("n", "ne", "e", "se", "s", "sw", "w", "nw", "c", "_")
_STAND_INS = ("fake", "dummy", "stub", "placeholder")
_MAX_DEPTH = 64

_Attributes = dict[str, str]
# A node and one of its ports.
_End = tuple[str, str]


class _Token(NamedTuple):
    kind: str
    text: str
    line: int


def recognises(text: str) -> bool:
    return bool(_OPENING.match(text))


def read(text: str) -> Sketch:
    graph = _Parser(text)
    graph.parse()
    sketch = Sketch(may_have_management=True, switch_hint="mark them with function=switch")
    sketch.links = graph.links
    by_interfaces = roles.kinds_by_interfaces(graph.links)
    guessed = []
    for name, values in graph.nodes.items():
        role = sketch.roles[name] = values.get("function") or values.get("role", "")
        kind = roles.kind_of_role(role)
        if role.lower() in _STAND_INS or values.get("style") == "invis":
            sketch.stand_ins.add(name)
        elif kind is None:
            guessed.append(name)
        system, named = roles.kind_of_system(values.get("os", "")), roles.kind_of_name(name)
        # Routers run on ordinary Linux too, so only a network OS outweighs a name.
        clues = (kind, system if system == Kind.SWITCH else None, named, system, by_interfaces.get(name))
        otherwise = Kind.HOST if roles.begins_as_host(name) else Kind.SWITCH
        sketch.add_node(name, roles.first_known(*clues, otherwise=otherwise), None)
    # A node that hosts hang from is a switch, even if it is called `storage`.
    pairs = {pair for link in graph.links for pair in ((link.a, link.b), (link.b, link.a))}
    hosts_near = Counter(near for near, far in pairs if sketch.kinds[far] == Kind.HOST)
    for name in guessed:
        if hosts_near[name] > 1 and not roles.begins_as_host(name):
            sketch.kinds[name] = Kind.SWITCH
    if guessed:
        hosts = [name for name in guessed if sketch.kinds[name] == Kind.HOST]
        sketch.notes.append(
            f"Of {counted(len(guessed), 'node')} with no known `function`, took "
            f"{counted(len(hosts), 'host')} by name, `os` or interfaces ({some(hosts) or 'none'}) "
            "and the rest as switches. Mark hosts with function=host."
        )
    if graph.invisible:
        sketch.notes.append(f"Left out {counted(graph.invisible, 'invisible edge')}.")
    return sketch


def _tokens(text: str) -> Iterator[_Token]:
    position, line = 0, 1
    while position < len(text):
        match = _TOKEN.match(text, position)
        if not match:
            hint = "a quote is never closed" if text[position] == '"' else f"unexpected {text[position]!r}"
            raise InputError(f"{hint}; a name with - or other signs in it needs straight quotes", line=line)
        if kind := match.lastgroup:
            word = re.sub(r'\\\n|\\(["\\])', r"\1", match[kind]) if kind == "quoted" else match[kind]
            if kind == "bare" and word.startswith("-") and text[position - 1].isalnum():
                raise InputError("a name with - in it needs quotes", line=line)
            yield _Token(kind, word, line)
        position, line = match.end(), line + match[0].count("\n")
    yield _Token("end", "the end of the file", text.rstrip().count("\n") + 1)


class _Parser:
    def __init__(self, text: str) -> None:
        self.nodes: dict[str, _Attributes] = {}
        self.links: list[Link] = []
        self.invisible = 0
        self._tokens = _tokens(text)
        self._next = next(self._tokens)

    def parse(self) -> None:
        strict = self._take("strict")
        directed = self._name().lower() == "digraph"
        if not self._at("{"):
            self._name()
        self._block({}, {}, 0)
        if self._next.kind != "end":
            raise self._expected("the end of the file")
        if strict:
            ends = {frozenset({(each.a, each.port_a), (each.b, each.port_b)}): each for each in self.links}
            self.links = list(ends.values())
        elif directed:
            self.links = pair_opposites(self.links)

    def _at(self, *words: str) -> bool:
        return self._next.kind in ("sign", "bare") and self._next.text.lower() in words

    def _take(self, *words: str) -> bool:
        if found := self._at(*words):
            self._next = next(self._tokens)
        return found

    def _expected(self, wanted: str) -> InputError:
        found = self._next.text if self._next.kind == "end" else repr(self._next.text[:60])
        return InputError(f"expected {wanted}, found {found}", line=self._next.line)

    def _name(self) -> str:
        if self._next.kind in ("sign", "end"):
            raise self._expected("a name")
        name, self._next = self._next.text, next(self._tokens)
        return name

    def _block(self, for_nodes: _Attributes, for_edges: _Attributes, depth: int) -> list[_End]:
        """Returns the nodes that it mentions, as a block can be the end of an edge."""
        if depth > _MAX_DEPTH:
            raise InputError(f"is nested more than {_MAX_DEPTH} deep", line=self._next.line)
        if not self._take("{"):
            raise self._expected("{")
        mentioned: list[_End] = []
        while not self._take("}"):
            if self._next.kind == "end":
                raise self._expected("}")
            if self._take("node"):
                for_nodes = for_nodes | self._attributes()
            elif self._take("edge"):
                for_edges = for_edges | self._attributes()
            elif self._take("graph"):
                self._attributes()
            elif not self._take(";", ","):
                mentioned += self._statement(for_nodes, for_edges, depth)
        return list(dict.fromkeys((name, "") for name, _ in mentioned))

    def _statement(self, for_nodes: _Attributes, for_edges: _Attributes, depth: int) -> list[_End]:
        line = self._next.line
        chain: list[list[_End]] = []
        while not chain or self._take("--", "->"):
            if self._at("subgraph", "{"):
                if self._take("subgraph") and not self._at("{"):
                    self._name()
                chain.append(self._block(for_nodes, for_edges, depth + 1))
                continue
            name = self._name()
            if not chain and self._take("="):
                self._name()
                return []
            ports = []
            while self._take(":"):
                ports.append(self._name())
            self.nodes.setdefault(name, for_nodes)
            chain.append([(name, ports[0] if ports and ports[0] not in _COMPASS_POINTS else "")])
        attributes = self._attributes()
        if len(chain) == 1:
            for name, _ in chain[0]:
                self.nodes[name] = self.nodes[name] | attributes
        for near, far in pairwise(chain):
            if (for_edges | attributes).get("style") == "invis":
                self.invisible += len(near) * len(far)
            else:
                self.links += [_link(a, b, for_edges | attributes, line) for a, b in product(near, far)]
        return [end for ends in chain for end in ends]

    def _attributes(self) -> _Attributes:
        attributes = {}
        while self._take("["):
            while not self._take("]"):
                key = self._name()
                if not self._take("="):
                    raise self._expected(f"= after {key!r:.60}")
                attributes[key.lower()] = self._name()
                self._take(",", ";")
        return attributes


def _link(a: _End, b: _End, attributes: _Attributes, line: int) -> Link:
    speed, latency = attributes.get("speed") or attributes.get("bandwidth"), attributes.get("latency")
    try:
        speed_bps = parse_rate(speed) if speed else None
        latency_ns = parse_latency_ns(latency) if latency else None
        numbers = (_port_number(attributes, f"{side}_number") for side in ("left", "right"))
        return Link(a[0], b[0], line, a[1], b[1], speed_bps, latency_ns, *numbers)
    except InputError as error:
        raise InputError(error.cause, line=line) from None


def _port_number(attributes: _Attributes, key: str) -> int:
    text = attributes.get(key, "0")
    if not re.fullmatch(r"[0-9]{1,5}", text) or int(text) > MAX_PORT:
        raise InputError(f"{key} must be a port number, not {text[:60]!r}")
    return int(text)
