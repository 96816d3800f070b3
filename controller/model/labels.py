"""The hosts that label selectors choose, at the cost of a few array operations for each requirement."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import islice

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from intents.errors import InputError, did_you_mean, quoted
from intents.syntax.selectors import Requirement

_MOST_COMPARED = 2000


def select_hosts(fabric: Fabric, requirements: Sequence[Requirement], expression: str) -> Ints:
    """In the topology's order. It is an error if none matches."""
    hosts, labels = fabric.hosts, _labels_of(fabric)
    for key, values, negated in requirements:
        by_value = labels.get(key, {})
        has = np.zeros(len(fabric.names), dtype=np.bool_)
        for value in (None,) if values is None else values:
            has[by_value.get(value, [])] = True
        hosts = hosts[has[hosts] != negated]
        if not len(hosts):
            absent = sorted(value for value in values or () if value not in by_value)
            hint = _hint(fabric, key, absent[0]) if absent else ""
            raise InputError(f"no host matches {quoted(expression)}{hint}")
    return hosts


@lru_cache(maxsize=4)
def _labels_of(fabric: Fabric) -> dict[str, dict[str | None, Ints]]:
    """Hosts, by key and value. The value None has every host with the key."""
    found: dict[str, dict[str | None, list[int]]] = {}
    for host in fabric.hosts.tolist():
        for key, value in fabric.labels.get(host, {}).items():
            by_value = found.setdefault(key, {None: []})
            by_value[None].append(host)
            by_value.setdefault(value, []).append(host)
    return {key: {value: np.array(hosts) for value, hosts in each.items()} for key, each in found.items()}


def _hint(fabric: Fabric, key: str, value: str) -> str:
    known = (
        f"{each_key}={each}"
        for each_key, by_value in _labels_of(fabric).items()
        for each in islice(by_value, _MOST_COMPARED)
        if each is not None
    )
    return did_you_mean(f"{key}={value}", sorted(known))
