"""Weft's own topology format, from parsed YAML or JSON to a fabric.

An entry of `links` lays its cables in this order: for each name in a, for each name in b, `count` times. A
port, address or MAC in the entry is the first one, and the rest count up from it.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from typing import NamedTuple, TypeVar

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Endpoint, Fabric, Kind, OcsTiming, TableSpace
from controller.topology import builder, fields
from controller.topology.builder import MAX_PORT, Cables, Draft, Nodes
from controller.topology.errors import CableError, NodeError
from controller.topology.ownership import with_owners
from controller.topology.structure import UNSTATED
from intents.documents import Node, from_data
from intents.errors import InputError, did_you_mean
from intents.syntax import hostlist
from intents.syntax.units import parse_duration_us, parse_latency_ns, parse_rate

MAX_CABLES = 1 << 23
MAX_NODES = 1 << 21

SECTIONS = {Kind.HOST: "hosts", Kind.SWITCH: "switches", Kind.OCS: "ocs"}
_TOP_KEYS = (*SECTIONS.values(), "links", "groups", "tenants", "shared", "reserve", "scale", "direct")
_COMMON_KEYS = ("labels", "index", "absent")
_NODE_KEYS = {
    Kind.HOST: _COMMON_KEYS,
    Kind.SWITCH: ("tier", "pod", "latency", "prefix", "endpoint", "table_space", *_COMMON_KEYS),
    Kind.OCS: ("switching_time", "link_up_time", "latency", "endpoint", *_COMMON_KEYS),
}
_LINK_KEYS = ("speed", "count", "latency", "reserve", "port_a", "port_b", "address", "mac", "absent")

_Value = TypeVar("_Value")
_Default = TypeVar("_Default")
_Fields = Mapping[str, Node]

# A large file repeats a few speeds and latencies many thousand times.
_rate = lru_cache(parse_rate)
_latency_ns = lru_cache(parse_latency_ns)


class _Declaration(NamedTuple):
    kind: Kind
    names: list[str]
    entry: Node
    details: _Fields


def fabric_from_document(document: object, default_speed_bps: int | None = None) -> Fabric:
    return draft_from_document(document, default_speed_bps).fabric


def draft_from_document(document: object, default_speed_bps: int | None = None) -> Draft:
    """`document` is plain data, or a `Node` if errors are to have lines."""
    root = document if isinstance(document, Node) else from_data(document)
    top = root.fields(optional=_TOP_KEYS)
    declarations = list(_declarations(top))
    if not any(declaration.kind == Kind.SWITCH for declaration in declarations):
        raise root.error("a topology needs at least one entry under `switches`")
    nodes = _read_nodes(declarations)
    links = top["links"].items() if "links" in top else []
    cables, entry_ends = _read_links(links, top, nodes.names, default_speed_bps)
    scale = top["scale"].number() if "scale" in top else 1.0
    if scale <= 0:
        raise top["scale"].error("must be above 0")
    groups = {name: _joined(members) for name, members in _entries(top, "groups").items()}
    direct = top["direct"].boolean() if "direct" in top else None
    try:
        draft = builder.build_draft(nodes, cables, groups=groups, direct=direct, scale=scale)
    except CableError as error:
        raise links[bisect_right(entry_ends.tolist(), error.cable)].error(error.cause) from None
    except NodeError as error:
        entry = next(each.entry for each in declarations if nodes.names[error.node] in each.names)
        raise entry.error(error.cause) from None
    return draft._replace(fabric=with_owners(draft.fabric, top))


def _parsed(given: _Fields, key: str, parse: Callable[[str], _Value], default: _Default) -> _Value | _Default:
    return given[key].parse(parse) if key in given else default


def _integer(given: _Fields, key: str, least: int, most: int, default: int) -> int:
    return given[key].integer(least, most) if key in given else default


def _entries(given: _Fields, key: str) -> _Fields:
    return given[key].entries() if key in given else {}


def _texts(given: _Fields, key: str) -> dict[str, str]:
    return {name: value.text() for name, value in _entries(given, key).items()}


def _is_absent(given: _Fields) -> bool:
    return "absent" in given and given["absent"].boolean()


def _joined(node: Node) -> str:
    """A host list, which may be written as a list of them."""
    return ",".join(item.text() for item in node.items()) if node.is_list else node.text()


def _declarations(top: _Fields) -> Iterator[_Declaration]:
    seen: set[str] = set()
    for kind, key in SECTIONS.items():
        if key not in top:
            continue
        section = top[key]
        if section.is_mapping:
            listed = [
                (names, entry, entry.fields((), _NODE_KEYS[kind]))
                for names, entry in section.entries().items()
            ]
        else:
            listed = [(item.text(), item, {}) for item in (section.items() if section.is_list else [section])]
        for expression, entry, details in listed:
            with entry.blame():
                names = hostlist.expand(expression)
            for name in names:
                if name in seen:
                    raise entry.error(f"{name} is declared twice")
                seen.add(name)
            if len(seen) > MAX_NODES:
                raise entry.error(f"a fabric has at most {MAX_NODES:,} nodes")
            yield _Declaration(kind, names, entry, details)


def _read_nodes(declarations: list[_Declaration]) -> Nodes:
    count = sum(len(declaration.names) for declaration in declarations)
    nodes = Nodes(
        names=[""] * count,
        kind=np.zeros(count, dtype=np.int64),
        present=np.ones(count, dtype=np.bool_),
        tier=np.full(count, UNSTATED),
        pod=np.full(count, UNSTATED),
        latency_ns=np.zeros(count, dtype=np.int64),
    )
    stop = 0
    for kind, names, entry, details in declarations:
        start = _integer(details, "index", 0, count - 1, stop)
        stop = start + len(names)
        if stop > count or any(nodes.names[start:stop]):
            raise entry.error("the indices of these nodes are taken or out of range")
        nodes.names[start:stop] = names
        _describe_nodes(nodes, slice(start, stop), kind, details)
    return nodes


def _describe_nodes(nodes: Nodes, span: slice, kind: Kind, details: _Fields) -> None:
    members = range(span.start, span.stop)
    usual_latency = builder.DEFAULT_SWITCH_LATENCY_NS if kind == Kind.SWITCH else 0
    nodes.kind[span] = kind
    nodes.latency_ns[span] = _parsed(details, "latency", _latency_ns, usual_latency)
    nodes.present[span] = not _is_absent(details)
    nodes.tier[span] = _integer(details, "tier", 1, 64, UNSTATED)
    nodes.pod[span] = _integer(details, "pod", -1, MAX_NODES, UNSTATED)
    if kind == Kind.OCS:
        timing = OcsTiming(
            _parsed(details, "switching_time", parse_duration_us, builder.DEFAULT_OCS_TIMING.switching_us),
            _parsed(details, "link_up_time", parse_duration_us, builder.DEFAULT_OCS_TIMING.link_up_us),
        )
        nodes.ocs_timing |= dict.fromkeys(members, timing)
    if labels := _texts(details, "labels"):
        nodes.labels |= dict.fromkeys(members, labels)
    if "table_space" in details:
        sizes = details["table_space"].fields(optional=TableSpace._fields)
        space = TableSpace(**{table: size.integer(0, 1 << 31) for table, size in sizes.items()})
        nodes.space |= dict.fromkeys(members, space)
    for key in ("prefix", "endpoint"):
        if key in details and len(members) > 1:
            raise details[key].error(f"devices cannot share one {key}; list them one by one")
    if "prefix" in details:
        nodes.prefixes[span.start] = details["prefix"].parse(fields.prefix)
    if "endpoint" in details:
        given = details["endpoint"].fields(("driver", "address"), ("options",))
        endpoint = Endpoint(given["driver"].text(), given["address"].text(), _texts(given, "options"))
        nodes.endpoints[span.start] = endpoint


def _read_links(
    links: list[Node], top: _Fields, names: list[str], default_speed_bps: int | None
) -> tuple[Cables, Ints]:
    resolve = _resolver(names)
    usual_reserve = _parsed(top, "reserve", fields.reserve, lambda speed: 0)
    a_nodes: list[int] = []
    b_nodes: list[int] = []
    rows = []
    total = 0
    for link in links:
        given = link.fields(("a", "b"), _LINK_KEYS)
        a, b, count = resolve(given["a"]), resolve(given["b"]), _integer(given, "count", 1, MAX_PORT, 1)
        total += len(a) * len(b) * count
        if total > MAX_CABLES:
            raise link.error(f"a fabric has at most {MAX_CABLES:,} links")
        speed = _parsed(given, "speed", _rate, default_speed_bps)
        if speed is None:
            raise link.error("has no speed; give it one, or pass --default-speed")
        bookable = speed - _parsed(given, "reserve", fields.reserve, usual_reserve)(speed)
        if bookable < 0:
            raise link.error("the reserve is more than the link's speed")
        rows.append((
            len(a_nodes), len(a), len(b_nodes), len(b), count, speed, bookable,
            _parsed(given, "latency", _latency_ns, builder.DEFAULT_CABLE_LATENCY_NS), _is_absent(given),
            _integer(given, "port_a", 1, MAX_PORT, 0), _integer(given, "port_b", 1, MAX_PORT, 0),
            _parsed(given, "address", fields.address, 0), _parsed(given, "mac", fields.mac, 0),
        ))  # fmt: skip
        a_nodes += a
        b_nodes += b
    table = np.array(rows, dtype=np.int64).reshape(-1, 13)
    return _lay_cables(table, np.array(a_nodes, dtype=np.int64), np.array(b_nodes, dtype=np.int64))


def _lay_cables(table: Ints, a_nodes: Ints, b_nodes: Ints) -> tuple[Cables, Ints]:
    """Expands all the entries at once. Also returns the index after each entry's last cable."""
    a_start, a_size, b_start, b_size, count, speed, bookable, latency, absent, *firsts = table.T
    port_a, port_b, address, mac = firsts
    sizes = a_size * b_size * count
    entry = np.repeat(np.arange(len(table)), sizes)
    position = np.arange(len(entry)) - (np.cumsum(sizes) - sizes)[entry]
    in_a, at_a = np.divmod(position, (b_size * count)[entry])
    in_b, parallel = np.divmod(at_a, count[entry])

    def counted_up(first: Ints, steps: Ints) -> Ints:
        return np.where(first[entry] > 0, first[entry] + steps, 0)

    cables = Cables(
        end_a=a_nodes[a_start[entry] + in_a],
        end_b=b_nodes[b_start[entry] + in_b],
        present=(absent == 0)[entry],
        speed_bps=speed[entry],
        bookable_bps=bookable[entry],
        latency_ns=latency[entry],
        port_a=counted_up(port_a, at_a),
        port_b=counted_up(port_b, in_a * count[entry] + parallel),
        address=counted_up(address, position),
        mac=counted_up(mac, position),
    )
    return cables, np.cumsum(sizes)


def _resolver(names: list[str]) -> Callable[[Node], list[int]]:
    node_by_name = {name: node for node, name in enumerate(names)}

    @cache
    def resolve(expression: str) -> list[int]:
        try:
            return [node_by_name[name] for name in hostlist.expand(expression)]
        except KeyError as error:
            name = error.args[0]
            hint = did_you_mean(name, names[-5000:])
            raise InputError(f"{name} is not among the hosts, switches or ocs{hint}") from None

    def resolve_node(node: Node) -> list[int]:
        with node.blame():
            return resolve(_joined(node))

    return resolve_node
