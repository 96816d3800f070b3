"""A fabric as Slurm's topology.conf, and as Graphviz DOT."""

from __future__ import annotations

import re
from collections.abc import Iterable

import numpy as np

from controller.model.fabric import Fabric, Kind
from controller.topology import notation
from intents.syntax import hostlist


def to_slurm(fabric: Fabric) -> tuple[str, list[str]]:
    """The file, and notes on what its hierarchy could not express."""

    def listed(nodes: Iterable[int]) -> str:
        # In Slurm's files, a bare # starts a comment.
        return re.sub(r"[#\\]", r"\\\g<0>", hostlist.compress(fabric.names[node] for node in nodes))

    lines, notes = [], []
    written = np.zeros(len(fabric.names), dtype=np.bool_)
    for switch in fabric.switches[np.argsort(fabric.tier[fabric.switches], kind="stable")].tolist():
        peers = np.unique(fabric.link_target[fabric.links_from(switch)])
        hosts = peers[fabric.kind[peers] == Kind.HOST]
        children = peers[written[peers] & (fabric.tier[peers] < fabric.tier[switch])]
        if len(children):
            lines.append(f"SwitchName={listed([switch])} Switches={listed(children)}")
            if len(hosts):
                notes.append(
                    f"Left out the hosts of {fabric.names[switch]}, which also has switches below it."
                )
        elif len(hosts):
            lines.append(f"SwitchName={listed([switch])} Nodes={listed(hosts)}")
        written[switch] = bool(len(children) or len(hosts))
    if left_out := int((~written[fabric.switches]).sum()):
        notes.append(f"Left out the switches with no host below them: {left_out}.")
    if fabric.direct and written.sum() > 1:
        # Without a common parent, Slurm would keep every job on one switch.
        tops = listed(np.flatnonzero(written))
        pods = np.unique(fabric.pod[written]).tolist()
        if 1 < len(pods) < written.sum():
            tops = hostlist.compress(f"weft-pod{pod}" for pod in pods)
            for pod in pods:
                members = listed(np.flatnonzero(written & (fabric.pod == pod)))
                lines.append(f"SwitchName=weft-pod{pod} Switches={members}")
        lines.append(f"SwitchName=weft-root Switches={tops}")
        notes.append("Slurm knows only hierarchies. The weft-* switches are made up, to join the real ones.")
    return "".join(f"{line}\n" for line in lines), notes


def to_dot(fabric: Fabric) -> str:
    """A cabling plan, which reads back with the same nodes, ports, speeds and link latencies."""
    names = [_quoted(name) for name in fabric.names]
    lines = ["graph fabric {", "  rankdir=BT"]
    for function, shape, nodes in (
        ("host", "ellipse", fabric.hosts),
        ("switch", "box", fabric.switches),
        ("ocs", "diamond", fabric.optical_switches),
    ):
        lines += [f"  {names[node]} [function={function} shape={shape}]" for node in nodes.tolist()]
    for cable in np.flatnonzero(fabric.cable_present).tolist():
        speed, latency = fabric.speed_bps.item(cable), fabric.cable_latency_ns.item(cable)
        attributes = [f'speed="{notation.rate(speed)}"'] if speed else []
        attributes.append(f'latency="{notation.time(latency)}"')
        ends = []
        for side, link in (("left", 2 * cable), ("right", 2 * cable + 1)):
            port = str(fabric.link_port[link])
            if link in fabric.port_names:
                attributes.append(f"{side}_number={port}")
                port = _quoted(fabric.port_names[link])
            ends.append(f"{names[fabric.link_source[link]]}:{port}")
        lines.append(f"  {' -- '.join(ends)} [{' '.join(attributes)}]")
    return "\n".join(lines) + "\n}\n"


def _quoted(name: str) -> str:
    return '"' + name.replace("\\", "\\\\").replace('"', '\\"') + '"'
