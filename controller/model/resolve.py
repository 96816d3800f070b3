"""Where an intent meets a fabric and a clock: groups become hosts, and the window gets its two ends."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Request
from controller.model.time import FOREVER_US, SECOND_US, Window
from intents.errors import InputError, did_you_mean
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


def make_request(number: int, intent: Intent, now_us: int) -> Request:
    """Validates a new intent and fixes its window, which never starts before now."""
    validate(intent)
    start_us = now_us if intent.start_us is None else intent.start_us
    if intent.duration_us is not None:
        end_us = start_us + intent.duration_us
    else:
        end_us = FOREVER_US if intent.end_us is None else intent.end_us
    if end_us <= now_us:
        cause = (
            f"the window is in the past: it ended at {format_time(end_us)}, and it is now {_clock(now_us)}"
        )
        raise InputError(cause, field="start" if intent.end_us is None else "end")
    if start_us < now_us - START_GRACE_US:
        cause = (
            f"{format_time(start_us)} is in the past (it is now {_clock(now_us)}); leave it out to start now"
        )
        raise InputError(cause, field="start")
    return Request(number, intent, Window(max(start_us, now_us), end_us))


def _clock(now_us: int) -> str:
    return format_time(now_us - now_us % SECOND_US)


def resolve_group(fabric: Fabric, expression: str, groups: Mapping[str, str] | None = None) -> Ints:
    """The host nodes of a group's name, a host list or a label selector, in order, each once.

    A host list may name groups too. `groups` hides the fabric's groups, and a group hides a host.
    """
    return np.array(list(dict.fromkeys(_Resolver(fabric, groups).hosts(expression))), dtype=np.int64)


def resolve_ranks(fabric: Fabric, expression: str, groups: Mapping[str, str] | None = None) -> Ints:
    """As `resolve_group`, but a host that is named twice appears twice."""
    return np.array(_Resolver(fabric, groups).hosts(expression), dtype=np.int64)


class _Resolver:
    def __init__(self, fabric: Fabric, groups: Mapping[str, str] | None) -> None:
        self._fabric = fabric
        self._groups = {**fabric.groups, **groups} if groups else fabric.groups
        self._open: list[str] = []
        self._known: dict[str, list[int]] = {}

    def hosts(self, expression: str) -> list[int]:
        expression = tidy(expression).strip()
        if expression in self._groups:
            return self._named(expression)
        if is_selector(expression):
            return self._selected(expression)
        names = hostlist.expand(expression)
        if self._groups.keys().isdisjoint(names):
            nodes = [self._fabric.node_by_name.get(name, -1) for name in names]
            if min(nodes) >= 0 and (self._fabric.kind[nodes] == Kind.HOST).all():
                return nodes
        hosts: list[int] = []
        for name in names:
            hosts += self._named(name)
            if len(hosts) > hostlist.MAX_HOSTS:
                raise InputError(f"the groups name more than the limit of {hostlist.MAX_HOSTS:,} hosts")
        return hosts

    def _named(self, name: str) -> list[int]:
        node = self._fabric.node_by_name.get(name)
        # Inside its own definition, a group's name means the host.
        if name in self._groups and not (name in self._open and node is not None):
            return self._group(name)
        within = f" (in group {self._open[-1]!r})" if self._open else ""
        if node is None:
            raise InputError(f"no host or group is named {name!r}{within}{self._suggestion(name)}")
        if self._fabric.kind[node] != Kind.HOST:
            raise InputError(f"{name!r}{within} is a switch, not a host")
        return [node]

    def _group(self, name: str) -> list[int]:
        if name in self._open:
            raise InputError(f"group {name!r} contains itself: {' -> '.join([*self._open, name])}")
        if len(self._open) == MAX_GROUP_DEPTH:
            raise InputError(f"groups are nested more than {MAX_GROUP_DEPTH} deep at {name!r}")
        if name not in self._known:
            self._open.append(name)
            self._known[name] = self.hosts(self._groups[name])
            self._open.pop()
        return self._known[name]

    def _selected(self, expression: str) -> list[int]:
        labels = self._fabric.labels
        everyone = hosts = self._fabric.hosts.tolist()
        for requirement in parse_selector(expression):
            hosts = [host for host in hosts if requirement.holds(labels.get(host, {}))]
            if not hosts:
                pairs = {f"{k}={v}" for host in everyone for k, v in labels.get(host, {}).items()}
                absent = sorted({f"{requirement.key}={value}" for value in requirement.values or ()} - pairs)
                hint = did_you_mean(absent[0], sorted(pairs)) if absent else ""
                raise InputError(f"no host matches {expression!r}{hint}")
        return list(hosts)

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
        return did_you_mean(name, [*self._groups, *hosts[:_MOST_COMPARED]])


def _digits(name: str) -> str:
    return "".join(filter(str.isdigit, name)).lstrip("0")
