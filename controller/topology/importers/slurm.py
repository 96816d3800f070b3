"""Slurm's topology.conf for the tree plugin, and the output of `scontrol show topology`."""

from __future__ import annotations

import graphlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from controller.model.fabric import Kind
from controller.topology.importers.sketch import Link, Sketch
from intents.errors import InputError, did_you_mean
from intents.syntax import hostlist

_KEYS = ("SwitchName", "Nodes", "Switches", "LinkSpeed", "Level")


class _SwitchLine(NamedTuple):
    line: int
    hosts: list[str]
    children: list[str]


def recognises(text: str) -> bool:
    return bool(re.search(r"(?im)^[ \t]*(SwitchName|BlockName)[ \t]*=", text))


def read(text: str) -> Sketch:
    sketch = Sketch()
    switches: dict[str, _SwitchLine] = {}
    has_speeds = False
    for line, statement in _statements(text):
        try:
            values = _values(statement)
            switch = _SwitchLine(line, _names(values, "Nodes"), _names(values, "Switches"))
        except InputError as error:
            raise InputError(error.cause, line=line) from None
        sketch.add_node(values["SwitchName"], Kind.SWITCH, line)
        switches[values["SwitchName"]] = switch
        has_speeds |= "LinkSpeed" in values
    _check_hierarchy(switches)
    for name, switch in switches.items():
        # scontrol repeats, for an upper switch, all the nodes that are below it.
        below = {host for child in switch.children for host in switches[child].hosts}
        for host in switch.hosts:
            if host in switches:
                raise InputError(
                    f"{host} is a switch, so it belongs in Switches=, not Nodes=", line=switch.line
                )
            if host not in below:
                if host not in sketch.kinds:
                    sketch.add_node(host, Kind.HOST, switch.line)
                sketch.links.append(Link(host, name, switch.line))
    sketch.links += [
        Link(child, name, each.line) for name, each in switches.items() for child in each.children
    ]
    sketch.notes.append("Slurm lists a hierarchy, not cables. Assumed one link for each child of a switch.")
    if has_speeds:
        sketch.notes.append("Ignored LinkSpeed, which has no unit.")
    return sketch


def _statements(text: str) -> Iterator[tuple[int, str]]:
    pending, start = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start = start if pending else number
        pending += line.partition("#")[0].rstrip()
        if pending.endswith("\\"):
            pending = pending[:-1]
        elif pending:
            yield start, pending
            pending = ""


def _values(statement: str) -> dict[str, str]:
    before, *pieces = re.split(r"(?:^|(?<=\s))(\w+)\s*=", statement)
    if before.strip().lower().startswith("include"):
        raise InputError("Include is not followed; use the output of `scontrol show topology`")
    if before.strip():
        raise InputError(f"expected SwitchName=..., found {before.strip()[:60]!r}")
    spelling = {key.lower(): key for key in _KEYS}
    values = {}
    for written, value in zip(pieces[0::2], pieces[1::2], strict=True):
        key = spelling.get(written.lower())
        if written.lower().startswith("block"):
            raise InputError("a block topology names no switches; only topology/tree can be read")
        if key is None:
            raise InputError(f"unknown key {written}{did_you_mean(written, _KEYS)}")
        if key in values:
            raise InputError(f"{key} is given twice")
        values[key] = value.strip().strip('"')
        # Otherwise a key that lost its = would be read as a host.
        if re.search(r"[^,\s]\s+[^,\s]", re.sub(r"\[.*?\]", "[]", value)) and '"' not in value:
            raise InputError(f"{key}={value.strip()[:60]} has a space in it; separate names with commas")
    if not values.get("SwitchName"):
        raise InputError("SwitchName is missing")
    if "Nodes" not in values and "Switches" not in values:
        raise InputError(f"{values['SwitchName']} needs Nodes= or Switches=")
    return values


def _names(values: dict[str, str], key: str) -> list[str]:
    listed = values.get(key, "")
    return [] if listed in ("", "(null)") else list(dict.fromkeys(hostlist.expand(listed)))


def _check_hierarchy(switches: dict[str, _SwitchLine]) -> None:
    for switch in switches.values():
        for child in switch.children:
            if child not in switches:
                cause = f"switch {child} has no SwitchName line{did_you_mean(child, switches)}"
                raise InputError(cause, line=switch.line)
    try:
        graphlib.TopologicalSorter({name: switch.children for name, switch in switches.items()}).prepare()
    except graphlib.CycleError as error:
        name = error.args[1][0]
        raise InputError(f"{name} is below itself", line=switches[name].line) from None
