"""Leaves out what is cabled but cannot carry a job: management and storage networks, and stand-ins."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Collection

import numpy as np

from controller.model.fabric import Kind
from controller.topology.importers.sketch import Link, Sketch
from controller.topology.notation import counted, some
from controller.topology.numbering import components

_OUT_OF_BAND = re.compile(r"(?<![a-z])(oob|ipmi|bmc|console|pdu)", re.IGNORECASE)
_MANAGEMENT = re.compile(r"mgmt|management|(?<![a-z])mgt", re.IGNORECASE)
_STORAGE = re.compile(r"(?<![a-z])(stor|nfs|lustre|gpfs|ceph|weka)|storage", re.IGNORECASE)
_MANAGEMENT_PORT = re.compile(
    r".*(mgmt|management)|(ipmi|bmc|cimc|idrac|ilo|oob|console|psu|power|fxp)(?![a-z])", re.IGNORECASE
)
_TO_KEEP = " An overlay's `keep` brings it back."


def leave_out(sketch: Sketch) -> None:
    chosen = sketch.left_out
    _drop(sketch, "what the overlay says", chosen.nodes, lambda link: not chosen.ports.isdisjoint(link.ends))
    _drop(sketch, "stand-ins", sketch.stand_ins - sketch.kept.nodes, advice=_TO_KEEP)
    if sketch.may_have_management:
        _drop_management(sketch)
    _drop_separate_fabrics(sketch)


def _title(sketch: Sketch, key: str) -> str:
    return f"{sketch.names[key]} {sketch.roles.get(key, '')}"


def _drop(
    sketch: Sketch,
    what: str,
    nodes: Collection[str],
    is_aside: Callable[[Link], bool] = lambda link: False,
    advice: str = "",
) -> None:
    """A host goes too if all of its links go."""
    staying: list[Link] = []
    going: list[Link] = []
    for link in sketch.links:
        (going if link.a in nodes or link.b in nodes or is_aside(link) else staying).append(link)
    if not nodes and not going:
        return
    stranded = {key for link in going for key, _ in link.ends} - sketch.kept.nodes
    stranded -= {key for link in staying for key, _ in link.ends}
    gone = [key for key in sketch.kinds if key in nodes or key in stranded]
    sketch.links = staying
    for key in gone:
        del sketch.kinds[key]
    nics = [port for link in going for key, port in link.ends if port and sketch.kinds.get(key) == Kind.HOST]
    parts = [f"{counted(len(gone), 'node')} ({some(sketch.names[key] for key in gone)})"] if gone else []
    if going:
        parts.append(counted(len(going), "link") + (f", with the hosts' {some(nics)}" if nics else ""))
    sketch.notes.append(f"Left out {what}: {' and '.join(parts)}.{advice}")


def _drop_management(sketch: Sketch) -> None:
    ends: defaultdict[str, list[tuple[str, str]]] = defaultdict(list)
    for link in sketch.links:
        ends[link.a].append((link.b, link.port_b))
        ends[link.b].append((link.a, link.port_a))
    cumulus = {key for link in sketch.links for key, port in link.ends if port.startswith("swp")}

    def is_management_port(end: tuple[str, str]) -> bool:
        key, port = end
        return bool(_MANAGEMENT_PORT.match(port)) or (port == "eth0" and key in cumulus)

    named = {key for key in sketch.kinds if _MANAGEMENT.search(_title(sketch, key))}
    nodes = {key for key in sketch.kinds if _OUT_OF_BAND.search(_title(sketch, key))}
    for key, kind in sketch.kinds.items():
        if kind != Kind.SWITCH:
            continue
        # A leaf of the fabric may be named for the management servers on it, which then have no other.
        hosts = [far for far, _ in ends[key] if sketch.kinds[far] == Kind.HOST]
        own = sum(all(leaf in named for leaf, _ in ends[host]) for host in hosts)
        switch_ports = [end for end in ends[key] if sketch.kinds[end[0]] == Kind.SWITCH]
        if (key in named and 2 * own <= len(hosts)) or any(
            2 * sum(map(is_management_port, far)) > len(far) > 1 for far in (ends[key], switch_ports)
        ):
            nodes.add(key)
    kept = sketch.kept
    nodes -= kept.nodes | {
        key for link in sketch.links if kept.ports & set(link.ends) for key, _ in link.ends
    }

    def is_aside(link: Link) -> bool:
        wanted = any(end in kept.ports or end[0] in kept.nodes for end in link.ends)
        return not wanted and any(map(is_management_port, link.ends))

    if any(kind == Kind.SWITCH and key not in nodes for key, kind in sketch.kinds.items()):
        _drop(sketch, "the management network", nodes, is_aside, _TO_KEEP)


def _drop_separate_fabrics(sketch: Sketch) -> None:
    """Fabrics that meet only in their hosts may be planes or rails, so only a telling name leaves one out."""
    switches = [key for key, kind in sketch.kinds.items() if kind != Kind.HOST]
    index = {key: place for place, key in enumerate(switches)}
    trunks = [(index[link.a], index[link.b]) for link in sketch.links if link.a in index and link.b in index]
    island = components(len(switches), *np.array(trunks, dtype=np.int64).reshape(-1, 2).T).tolist()
    members: defaultdict[int, list[str]] = defaultdict(list)
    for key, place in index.items():
        members[island[place]].append(key)
    nics: defaultdict[int, list[tuple[str, str]]] = defaultdict(list)
    for link in sketch.links:
        for (near, port), (far, _) in (link.ends, link.ends[::-1]):
            if near not in index and far in index:
                nics[island[index[far]]].append((near, port))

    def purpose(keys: list[str]) -> str:
        for name, words in (("storage", _STORAGE), ("management", _MANAGEMENT), ("management", _OUT_OF_BAND)):
            if 2 * sum(bool(words.search(_title(sketch, key))) for key in keys) > len(keys):
                return name
        return ""

    plain = sorted((each for each in nics if not purpose(members[each])), key=lambda each: -len(nics[each]))
    served = {host for each in plain for host, _ in nics[each]}
    for each in sorted(nics.keys() - set(plain)):
        wanted = not (
            sketch.kept.nodes.isdisjoint(members[each]) and sketch.kept.ports.isdisjoint(nics[each])
        )
        if not wanted and not served.isdisjoint(host for host, _ in nics[each]):
            _drop(
                sketch, f"a separate fabric for {purpose(members[each])}", set(members[each]), advice=_TO_KEEP
            )
    main = {host for each in plain[:1] for host, _ in nics[each]}
    if others := [each for each in plain[1:] if not main.isdisjoint(host for host, _ in nics[each])]:
        ports = some(port for each in others for _, port in nics[each] if port)
        behind = some(sketch.names[key] for each in others for key in members[each])
        sketch.notes.append(
            f"Some NICs{f' ({ports})' if ports else ''} are on a separate fabric ({behind}), which is taken "
            "for further rails. If jobs do not use it, name it under an overlay's `leave_out`."
        )
