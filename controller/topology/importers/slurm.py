"""Slurm's topology.conf for the tree and block plugins, and the output of `scontrol show topology`."""

from __future__ import annotations

import graphlib
import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from controller.model.fabric import Kind
from controller.topology.document import MAX_CABLES
from controller.topology.importers.sketch import Link, Sketch
from controller.topology.notation import counted, some
from controller.topology.outline import Outline
from controller.topology.sources import Source, Sources
from intents.errors import InputError, did_you_mean
from intents.syntax import hostlist

BLOCK_LABEL = "block"
MAX_INCLUDE_DEPTH = 16
_SWITCH_KEYS = ("SwitchName", "Nodes", "Switches", "LinkSpeed", "Level")
_BLOCK_KEYS = ("BlockName", "BlockSizes", "AggregatedBlock", "BlockIndex", "BlockSize")
_KEYS = {key.lower(): key for key in (*_SWITCH_KEYS, *_BLOCK_KEYS)}
_INCLUDE = re.compile(r"[ \t]*include[ \t]+([^\s=:]\S*)[ \t]*", re.IGNORECASE)


class SwitchLine(NamedTuple):
    file: str
    line: int | None
    hosts: list[str]
    children: list[str]

    def error(self, cause: str) -> InputError:
        return InputError(cause, file=self.file, line=self.line)


class Hierarchy:
    def __init__(self) -> None:
        self._switches: dict[str, SwitchLine] = {}
        self._blocks: dict[str, str] = {}
        self._size = 0

    def add_switch(self, name: str, switch: SwitchLine) -> None:
        if name in self._switches:
            raise InputError(f"{name} is declared twice")
        self._grow(len(switch.hosts) + len(switch.children))
        self._switches[name] = switch

    def add_block(self, name: str, hosts: list[str]) -> None:
        self._grow(len(hosts))
        for host in hosts:
            if self._blocks.setdefault(host, name) != name:
                raise InputError(f"{host} is in the block {self._blocks[host]} already")

    def sketch(self) -> Sketch:
        switches, sketch = self._switches, Sketch(blocks=self._blocks)
        for name, switch in switches.items():
            sketch.add_node(name, Kind.SWITCH, switch.line)
        for name in self._from_the_bottom():
            sketch.tiers[name] = 1 + max(
                (sketch.tiers[child] for child in switches[name].children), default=0
            )
        for name, switch in switches.items():
            # scontrol repeats, for an upper switch, all the nodes that are below it.
            below = {host for child in switch.children for host in switches[child].hosts}
            for host in switch.hosts:
                if host in switches:
                    raise switch.error(f"{host} is a switch, so it belongs in Switches=, not Nodes=")
                if host not in below:
                    if host not in sketch.kinds:
                        sketch.add_node(host, Kind.HOST, switch.line)
                    sketch.links.append(Link(host, name, switch.line))
        sketch.links += [
            Link(child, name, each.line) for name, each in switches.items() for child in each.children
        ]
        if switches:
            sketch.notes.append(
                "Slurm lists a hierarchy, not cables. Assumed one link for each child of a switch."
            )
        else:
            for host in self._blocks:
                sketch.add_node(host, Kind.HOST, None)
        return sketch

    def _grow(self, names: int) -> None:
        self._size += names
        if self._size > MAX_CABLES:
            raise InputError(f"a fabric has at most {MAX_CABLES:,} links")

    def _from_the_bottom(self) -> list[str]:
        switches = self._switches
        for switch in switches.values():
            for child in switch.children:
                if child not in switches:
                    raise switch.error(
                        f"switch {child} has no SwitchName line{did_you_mean(child, switches)}"
                    )
        try:
            graph = {name: switch.children for name, switch in switches.items()}
            return list(graphlib.TopologicalSorter(graph).static_order())
        except graphlib.CycleError as error:
            name = error.args[1][0]
            raise switches[name].error(f"{name} is below itself") from None


def recognises(text: str) -> bool:
    if re.search(r"(?im)^[ \t]*(SwitchName|BlockName)[ \t]*=", text):
        return True
    first = re.search(r"(?m)^[ \t]*[^#\s][^#\n]*", text)
    return bool(first and _INCLUDE.fullmatch(first[0]))


def read(source: Source, sources: Sources) -> Sketch:
    hierarchy, has_speeds = Hierarchy(), False
    for file, line, statement in _included(source, sources, ()):
        try:
            values = _values(statement)
            hosts, children = (listed(values.get(key, "")) for key in ("Nodes", "Switches"))
            if "SwitchName" in values:
                hierarchy.add_switch(values["SwitchName"], SwitchLine(file, line, hosts, children))
            elif "BlockName" in values:
                hierarchy.add_block(values["BlockName"], hosts)
        except InputError as error:
            raise InputError(error.cause, file=file, line=line) from None
        has_speeds |= "LinkSpeed" in values
    sketch = hierarchy.sketch()
    if has_speeds:
        sketch.notes.append("Ignored LinkSpeed, which has no unit.")
    return sketch


def listed(names: str) -> list[str]:
    return [] if names in ("", "(null)") else list(dict.fromkeys(hostlist.expand(names)))


def label_blocks(outline: Outline, blocks: Mapping[str, str]) -> None:
    """A block is a scale-up domain, which intents name by a label."""
    if not blocks:
        return
    nodes = outline.nodes
    known = {name: node for name, node in nodes.by_name().items() if nodes.kind[node] == Kind.HOST}
    found = {known[host]: block for host, block in blocks.items() if host in known}
    for node, block in found.items():
        nodes.labels[node] = nodes.labels.get(node, {}) | {BLOCK_LABEL: block}
    outline.notes.append(
        f"Took Slurm's blocks as {counted(len(set(found.values())), 'scale-up domain')} of "
        f"{counted(len(found), 'host')} in all. Intents name them with `scale_up_domain: {BLOCK_LABEL}`."
    )
    if missing := [host for host in blocks if host not in known]:
        outline.notes.append(
            f"The blocks name {counted(len(missing), 'host')} that the fabric lacks ({some(missing)})."
        )


def _included(source: Source, sources: Sources, within: tuple[str, ...]) -> Iterator[tuple[str, int, str]]:
    within = (*within, os.path.normpath(source.file))
    for line, statement in _statements(source.text):
        if not (match := _INCLUDE.fullmatch(statement)):
            yield source.file, line, statement
            continue
        try:
            other = sources.read(match[1].strip('"'), source.file)
            if os.path.normpath(other.file) in within:
                raise InputError(f"{match[1]} includes itself")
            if len(within) > MAX_INCLUDE_DEPTH:
                raise InputError(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep")
        except InputError as error:
            raise InputError(error.cause, file=source.file, line=line) from None
        yield from _included(other, sources, within)


def _statements(text: str) -> Iterator[tuple[int, str]]:
    """A backslash continues a line, or makes the next sign plain."""
    pending, start = "", 0
    for number, line in enumerate([*text.split("\n"), ""], 1):
        start = start if pending else number
        plain = re.sub(r"(\\.)|#.*", r"\1", line).rstrip()
        continues = (len(plain) - len(plain.rstrip("\\"))) % 2
        pending += re.sub(r"\\(.)", r"\1", plain[: len(plain) - continues])
        if pending and not continues:
            yield start, pending
            pending = ""


def _values(statement: str) -> dict[str, str]:
    before, *pieces = re.split(r"(?:^|(?<=\s))(\w+)\s*=", statement)
    if before.strip():
        raise InputError(f"expected SwitchName=..., found {before.strip()[:60]!r}")
    values = {}
    for written, value in zip(pieces[0::2], pieces[1::2], strict=True):
        key = _KEYS.get(written.lower())
        if key is None:
            raise InputError(f"unknown key {written}{did_you_mean(written, _KEYS.values())}")
        if key in values:
            raise InputError(f"{key} is given twice")
        values[key] = value.strip().strip('"')
        # Otherwise a key that lost its = would be read as a host.
        if re.search(r"[^,\s]\s+[^,\s]", re.sub(r"\[.*?\]", "[]", value)) and '"' not in value:
            raise InputError(f"{key}={value.strip()[:60]} has a space in it; separate names with commas")
    if not any(map(values.get, ("SwitchName", "BlockName", "BlockSizes", "AggregatedBlock"))):
        raise InputError(f"{'BlockName' if 'BlockName' in values else 'SwitchName'} is missing")
    return values
