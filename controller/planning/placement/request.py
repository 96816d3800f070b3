"""Checks a request for placement advice, and resolves it against the fabric."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.resolve import Resolver
from controller.planning.admission.ownership import usable_hosts
from controller.planning.placement.proposals import PlacementRequest
from intents import sizes
from intents.errors import InputError, did_you_mean
from intents.model import Intent, Job, Parallelism
from intents.syntax import hostlist
from intents.syntax.selectors import is_selector, parse_selector
from intents.validation import groups_of


@contextmanager
def blame(field: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.cause, field=field) from None


def open_group(fabric: Fabric, intent: Intent, named: str) -> str:
    """The group that advice is to define: the one named, or the only name that means nothing yet."""
    used = _expressions(intent)
    if named:
        if named not in used:
            raise InputError(f"the intent has no group {named!r}{did_you_mean(named, used)}", field="group")
        return named
    unknown = [
        text
        for text in used
        if not (text in intent.groups or text in fabric.groups or text in fabric.node_by_name)
        and not is_selector(text)
        and hostlist.count(text) == 1
    ]
    if len(unknown) != 1:
        found = f"{' and '.join(unknown[:2])} both are" if unknown else "none is"
        cause = f"name the group to place, or leave exactly one undefined, as in `hosts: job`; {found}"
        raise InputError(cause, field="group")
    return unknown[0]


def avoided_hosts(fabric: Fabric, selectors: Sequence[str]) -> Ints:
    """A selector that matches nobody is no error: there may be no unhealthy host today."""
    with blame("avoid"):
        parsed = [parse_selector(selector) for selector in selectors]
        sizes.check_requirements(sum(map(len, parsed)))
        if not all(parsed):
            raise InputError("a selector is empty")
    hosts = [
        host
        for host in (fabric.hosts.tolist() if parsed else ())
        if any(all(each.holds(fabric.labels.get(host, {})) for each in selector) for selector in parsed)
    ]
    return np.array(hosts, dtype=np.int64)


def vacancy_of(
    fabric: Fabric, intent: Intent, group: str, free: str, size: int, avoided: Ints, tenant: str = ""
) -> PlacementRequest:
    """A `size` of 0 is taken from the job's degrees. Hosts that the tenant may not use are passed over."""
    resolver = Resolver(fabric, intent.groups)
    with blame("free_hosts"):
        hosts = resolver.group(free)
    usable = np.isin(hosts, usable_hosts(fabric, tenant)) if tenant else np.ones(len(hosts), np.bool_)
    hosts = hosts[usable]
    others = [resolver.group(text) for text in _expressions(intent) if text != group]
    anchors = np.concatenate([*others, np.zeros(0, dtype=np.int64)])
    linked = fabric.nic_host[fabric.cable_present[fabric.nic_cable]]
    hosts = hosts[np.isin(hosts, linked) & ~np.isin(hosts, anchors)]
    size = size or _hosts_for_degrees(intent, group, np.bincount(linked)[hosts])
    if size < 1:
        raise InputError("say how many hosts the job needs", field="host_count")
    if size > len(hosts):
        cause = f"the job needs {size:,} hosts, but only {len(hosts):,} are free and cabled"
        cause += f", of those that the tenant {tenant!r} may use" * (not usable.all())
        raise InputError(cause, field="free_hosts")
    return PlacementRequest(intent, group, size, hosts, avoided, anchors)


def _expressions(intent: Intent) -> list[str]:
    return list(dict.fromkeys(text for demand in intent.demands for _, text in groups_of(demand)))


def _hosts_for_degrees(intent: Intent, group: str, nic_counts: Ints) -> int:
    for job in intent.demands:
        if isinstance(job, Job) and job.hosts == group:
            degrees = [
                each.degree or 0 for each in job.dimensions if each.parallelism is not Parallelism.EXPERT
            ]
            return -(-math.prod(degrees) // (job.gpus_per_host or int(nic_counts.max(initial=1))))
    return 0
