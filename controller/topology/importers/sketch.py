"""What an importer found, node by node and link by link, and what it has to tell the user."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Kind
from controller.topology import builder
from controller.topology.errors import CableError
from controller.topology.structure import UNSTATED
from intents.errors import InputError, did_you_mean
from intents.syntax.hostlist import MAX_NAME_LENGTH
from intents.syntax.units import format_rate

_ROLES = dict.fromkeys(("host", "server", "client", "compute", "gpu"), Kind.HOST) | {"ocs": Kind.OCS}


class Link(NamedTuple):
    a: str
    b: str
    line: int | None
    # Interface names, such as `swp3`; empty where the file has none.
    port_a: str = ""
    port_b: str = ""
    speed_bps: int | None = None
    latency_ns: int | None = None


def kind_of_role(role: str) -> Kind:
    return _ROLES.get(role.lower(), Kind.SWITCH)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts `mlx5_2` before `mlx5_10`."""
    return [int(part) if odd % 2 else part for odd, part in enumerate(re.split(r"([0-9]{1,18})", name))]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:3]) + (", ..." if len(distinct) > 3 else "")


class Sketch:
    """Links name their ends by the file's own keys, which need not be the names that the nodes get."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.kinds: dict[str, Kind] = {}
        self.links: list[Link] = []
        self._names: dict[str, str] = {}

    def add_node(self, key: str, kind: Kind, line: int | None, name: str = "") -> None:
        if key in self.kinds:
            raise InputError(f"{key} is declared twice", line=line)
        self.kinds[key] = kind
        self._names[key] = name or key

    def build(self, default_speed_bps: int | None) -> builder.Draft:
        if Kind.SWITCH not in self.kinds.values():
            raise InputError("has no switches")
        links = self._usable_links()
        keys = sorted(self.kinds, key=self.kinds.__getitem__)
        index = {key: node for node, key in enumerate(keys)}
        kind = _ints(self.kinds[key] for key in keys)
        nodes = builder.Nodes(
            names=self._legal_names(keys),
            kind=kind,
            present=np.ones(len(keys), dtype=np.bool_),
            tier=np.full(len(keys), UNSTATED),
            pod=np.full(len(keys), UNSTATED),
            latency_ns=np.where(kind == Kind.SWITCH, builder.DEFAULT_SWITCH_LATENCY_NS, 0),
            ocs_timing=dict.fromkeys(np.flatnonzero(kind == Kind.OCS).tolist(), builder.DEFAULT_OCS_TIMING),
        )
        speed = self._speeds(links, default_speed_bps)
        ports = self._port_numbers(links)
        usual_latency = builder.DEFAULT_CABLE_LATENCY_NS
        cables = builder.Cables(
            end_a=_ints(index[link.a] for link in links),
            end_b=_ints(index[link.b] for link in links),
            present=np.ones(len(links), dtype=np.bool_),
            speed_bps=speed,
            bookable_bps=speed,
            latency_ns=_ints(usual_latency if link.latency_ns is None else link.latency_ns for link in links),
            port_a=_ints(ports.get((link.a, link.port_a), 0) for link in links),
            port_b=_ints(ports.get((link.b, link.port_b), 0) for link in links),
            address=np.zeros_like(speed),
            mac=np.zeros_like(speed),
        )
        if untimed := sum(link.latency_ns is None for link in links):
            self.notes.append(
                f"Assumed a latency of {usual_latency}ns for {counted(untimed, 'link')}, "
                f"and {builder.DEFAULT_SWITCH_LATENCY_NS}ns for each switch."
            )
        try:
            return builder.build_draft(nodes, cables, groups={}, direct=None, scale=1.0)
        except CableError as error:
            raise InputError(error.cause, line=links[error.cable].line) from None

    def _usable_links(self) -> list[Link]:
        usable, loops, switchless = [], [], []
        for link in self.links:
            for end in (link.a, link.b):
                if end not in self.kinds:
                    raise InputError(f"{end} is not declared{did_you_mean(end, self.kinds)}", line=link.line)
            if link.a == link.b:
                loops.append(self._names[link.a])
            elif Kind.SWITCH not in (self.kinds[link.a], self.kinds[link.b]):
                switchless.append(f"{self._names[link.a]} to {self._names[link.b]}")
            else:
                usable.append(link)
        if loops:
            self.notes.append(f"Dropped {counted(len(loops), 'self-loop')} ({some(loops)}).")
        if switchless:
            dropped = counted(len(switchless), "link")
            self.notes.append(f"Dropped {dropped} with no switch at either end ({some(switchless)}).")
        return usable

    def _legal_names(self, keys: Sequence[str]) -> list[str]:
        """Names must be unique, and fit to stand in a host list."""

        def tidied(text: str) -> str:
            return re.sub(r"[\s,\[\]=\x00-\x1f]+", "-", text.strip())[: MAX_NAME_LENGTH // 2 - 8] or "node"

        wanted = [tidied(self._names[key]) for key in keys]
        uses = Counter(wanted)
        taken = set(wanted)
        names = []
        for key, name in zip(keys, wanted, strict=True):
            if uses[name] > 1:
                name = f"{name}-{tidied(key)}"
                while name in taken:
                    name += "_"
                taken.add(name)
            names.append(name)
        renamed = [name for key, name in zip(keys, names, strict=True) if name != self._names[key]]
        if renamed:
            self.notes.append(
                f"Renamed {counted(len(renamed), 'node')}, as names must be unique and fit in a host list "
                f"({some(renamed)})."
            )
        return names

    def _speeds(self, links: Sequence[Link], default_bps: int | None) -> Ints:
        if missing := [link for link in links if link.speed_bps is None]:
            share = f"{len(missing):,} of {counted(len(links), 'link')}"
            if default_bps is None:
                cause = f"no speed is given for {share}; pass --default-speed, such as 400Gbps"
                raise InputError(cause, line=missing[0].line)
            self.notes.append(
                f"Assumed {format_rate(default_bps)} for {share}, which have no speed."
                if default_bps
                else f"No speed is given for {share}. To book on this fabric, pass --default-speed."
            )
        return _ints(link.speed_bps or default_bps or 0 for link in links)

    def _port_numbers(self, links: Sequence[Link]) -> dict[tuple[str, str], int]:
        """An interface keeps the number that its name ends in, if that works for all of its node's."""
        interfaces: defaultdict[str, set[str]] = defaultdict(set)
        for link in links:
            for key, interface in ((link.a, link.port_a), (link.b, link.port_b)):
                if interface:
                    interfaces[key].add(interface)
        ports: dict[tuple[str, str], int] = {}
        renumbered = []
        for key, unordered in interfaces.items():
            names = sorted(unordered, key=natural_order)
            numbers = [int(match[0]) for name in names if (match := re.search(r"[0-9]{1,9}$", name))]
            if len({number for number in numbers if 0 < number <= builder.MAX_PORT}) < len(names):
                numbers = list(range(1, len(names) + 1))
                renumbered.append(self._names[key])
            ports |= {(key, name): number for name, number in zip(names, numbers, strict=True)}
        if renumbered:
            self.notes.append(
                f"Numbered the ports of {counted(len(renumbered), 'node')} from 1, in the order of their "
                f"interface names ({some(renumbered)})."
            )
        return ports


def _ints(values: Iterable[int]) -> Ints:
    return np.fromiter(values, dtype=np.int64)
