"""Where an intent meets a fabric and a clock: groups become hosts, and the window gets its two ends."""

from __future__ import annotations

from array import array
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from controller.model import kept
from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Request
from controller.model.labels import select_hosts
from controller.model.time import FOREVER_US, SECOND_US, Window
from intents import sizes
from intents.errors import InputError, did_you_mean, quoted
from intents.model import Intent
from intents.syntax import hostlist
from intents.syntax.selectors import is_selector, parse_selector
from intents.syntax.units import format_time
from intents.text import tidy
from intents.validation import validate

# A start this little in the past was "now" on the client's clock. An older one is more likely a mistake.
START_GRACE_US = 300 * SECOND_US
MAX_GROUP_DEPTH = 16
_MOST_COMPARED = 2000
_NAMES_AT_ONCE = 4096
_MOST_REPEATS = 16


def make_request(number: int, intent: Intent, now_us: int) -> Request:
    """Validates a new intent and fixes its window, which never starts before now."""
    validate(intent)
    if kept.keeps_any(intent.groups):
        raise InputError(f"a group's name must not start with {kept.PREFIX}", field="groups")
    start_us = now_us if intent.start_us is None else intent.start_us
    if intent.every_us:
        # Its occurrences are counted from here.
        intent = replace(intent, start_us=start_us)
    end_us = asked_end_us(intent, start_us)
    if end_us <= now_us:
        cause = (
            f"the window is in the past: it ended at {format_time(end_us)}, and it is now {_clock(now_us)}"
        )
        field = "repeat_until" if intent.every_us else "start" if intent.end_us is None else "end"
        raise InputError(cause, field=field)
    if start_us < now_us - START_GRACE_US:
        cause = (
            f"{format_time(start_us)} is in the past (it is now {_clock(now_us)}); leave it out to start now"
        )
        raise InputError(cause, field="start")
    return Request(number, intent, Window(max(start_us, now_us), end_us))


def asked_end_us(intent: Intent, start_us: int) -> int:
    """The end of its window, unless its job ends first. `start_us` counts if it names no start."""
    if intent.every_us:
        return FOREVER_US if intent.repeat_until_us is None else intent.repeat_until_us
    if intent.duration_us is not None:
        return (start_us if intent.start_us is None else intent.start_us) + intent.duration_us
    return FOREVER_US if intent.end_us is None else intent.end_us


def _clock(now_us: int) -> str:
    return format_time(now_us - now_us % SECOND_US)


def resolve_group(fabric: Fabric, expression: str, groups: Mapping[str, str] | None = None) -> Ints:
    """The host nodes of a group's name, a host list or a label selector, in order, each once.

    A host list may name groups too. `groups` hides the fabric's groups, and a group hides a host.
    """
    return Resolver(fabric, groups).group(expression)


def resolve_ranks(fabric: Fabric, expression: str, groups: Mapping[str, str] | None = None) -> Ints:
    """As `resolve_group`, but a host that is named twice appears twice."""
    hosts = Resolver(fabric, groups).ranks(expression)
    if len(hosts) > _MOST_REPEATS * len(fabric.hosts):
        raise InputError(f"names more than {_MOST_REPEATS} times as many hosts as the topology has")
    return hosts


def spellings(fabric: Fabric, expressions: Iterable[str], groups: Mapping[str, str]) -> dict[int, str]:
    """What the expressions call each host that they list. A scheduler knows its nodes only by those names."""
    waiting = list(expressions)
    spelt: dict[int, str] = {}
    seen: set[str] = set()
    # The groups that it meets are appended, so only those in use are read.
    for written in waiting:
        if (expression := tidy(written).strip()) in seen or is_selector(expression):
            continue
        seen.add(expression)
        is_group = expression in groups or expression in fabric.groups
        for name in [expression] if is_group else hostlist.names(expression):
            if name in groups:
                waiting.append(groups[name])
            elif name in fabric.node_by_name and name not in fabric.groups:
                spelt.setdefault(fabric.node_by_name[name], name)
    return spelt


class Resolver:
    """For the expressions of one intent, which share its limits. Do not change the arrays that it gives."""

    def __init__(self, fabric: Fabric, groups: Mapping[str, str] | None) -> None:
        self._fabric = fabric
        self._own = groups or {}
        self._keeps = kept.keeps_any(self._own)
        self._open: list[str] = []
        self._groups: dict[str, Ints] = {}
        self._expressions: dict[str, Ints] = {}
        self._named_hosts = 0
        # What the topology has been asked for so far: its groups, and selectors.
        self.terms: dict[str, Ints] = {}

    def ranks(self, expression: str) -> Ints:
        if (hosts := self._expressions.get(expression)) is None:
            hosts = self._expressions[expression] = self._hosts(expression)
        else:
            self._count(len(hosts))
        return hosts

    def group(self, expression: str) -> Ints:
        hosts = self.ranks(expression)
        if (hosts[1:] > hosts[:-1]).all():
            return hosts
        return hosts[np.sort(np.unique(hosts, return_index=True)[1])]

    def _count(self, hosts: int) -> None:
        self._named_hosts += hosts
        sizes.check_named_hosts(self._named_hosts)

    def _hosts(self, expression: str) -> Ints:
        expression = tidy(expression).strip()
        if self._is_group(expression):
            hosts = self._named(expression)
        elif is_selector(expression):
            if expression not in self.terms:
                self.terms[expression] = select_hosts(self._fabric, parse_selector(expression), expression)
            hosts = self.terms[expression]
        else:
            return self._listed(expression)
        self._count(len(hosts))
        return hosts

    def _listed(self, expression: str) -> Ints:
        hosts, names = array("q"), hostlist.names(expression)
        while some := list(islice(names, _NAMES_AT_ONCE)):
            plain = self._plain_hosts(some)
            for part in map(self._named, some) if plain is None else [plain]:
                if len(hosts) + len(part) > hostlist.MAX_HOSTS:
                    raise InputError(f"the groups name more than the limit of {hostlist.MAX_HOSTS:,} hosts")
                self._count(len(part))
                hosts.frombytes(part.astype(np.int64, copy=False).tobytes())
        return np.frombuffer(hosts, dtype=np.int64)

    def _plain_hosts(self, names: list[str]) -> Ints | None:
        """The usual case, in which every name is a host's."""
        fabric = self._fabric
        if self._keeps or not (self._own.keys().isdisjoint(names) and fabric.groups.keys().isdisjoint(names)):
            return None
        nodes = [fabric.node_by_name.get(name, -1) for name in names]
        hosts = np.array(nodes, dtype=np.int64)
        return hosts if min(nodes) >= 0 and (fabric.kind[hosts] == Kind.HOST).all() else None

    def _is_group(self, name: str) -> bool:
        return name in self._own or name in self._fabric.groups or self._kept(name) is not None

    def _kept(self, term: str) -> str | None:
        return self._own.get(kept.term_key(term)) if self._keeps else None

    def _named(self, name: str) -> Ints:
        # Inside its own definition, a group's name means the host.
        if self._is_group(name) and not (name in self._open and name in self._fabric.node_by_name):
            return self._group(name)
        if self._keeps:
            name = self._own.get(kept.host_key(name), name)
        return np.array([self._host(name)], dtype=np.int64)

    def _host(self, name: str) -> int:
        node = self._fabric.node_by_name.get(name)
        if node is not None and self._fabric.kind[node] == Kind.HOST:
            return node
        within = f" (in group {quoted(self._open[-1])})" if self._open else ""
        if node is None:
            raise InputError(f"no host or group is named {name!r}{within}{self._suggestion(name)}")
        raise InputError(f"{name!r}{within} is a switch, not a host")

    def _group(self, name: str) -> Ints:
        if name in self._open:
            raise InputError(f"group {name!r} contains itself: {' -> '.join([*self._open, name])}")
        if len(self._open) == MAX_GROUP_DEPTH:
            raise InputError(f"groups are nested more than {MAX_GROUP_DEPTH} deep at {name!r}")
        if name not in self._groups:
            self._open.append(name)
            if name in self._own:
                self._groups[name] = self._hosts(self._own[name])
            else:
                self._groups[name] = self.terms[name] = self._from_topology(name)
            self._open.pop()
        return self._groups[name]

    def _from_topology(self, term: str) -> Ints:
        if (listed := self._kept(term)) is None:
            return self._hosts(self._fabric.groups[term])
        self._count(hostlist.count(listed))
        return np.fromiter(map(self._host, hostlist.names(listed)), dtype=np.int64)

    def _suggestion(self, name: str) -> str:
        """Comparing with every host of a large fabric takes seconds, so only its likeliest are compared."""
        folded = name.casefold()
        hosts = [self._fabric.names[host] for host in self._fabric.hosts.tolist()]
        for host in hosts:
            if host.casefold().replace("0", "") == folded.replace("0", "") and _digits(host) == _digits(name):
                return f"; did you mean {host!r}?"
        if len(hosts) > _MOST_COMPARED:
            half = len(name) // 2
            hosts.sort(key=lambda host: -(host.startswith(name[:half]) + host.endswith(name[half:])))
        groups = islice((each for each in self._own if not each.startswith(kept.PREFIX)), _MOST_COMPARED)
        return did_you_mean(name, [*self._fabric.groups, *groups, *hosts[:_MOST_COMPARED]])


def _digits(name: str) -> str:
    return "".join(filter(str.isdigit, name)).lstrip("0")
