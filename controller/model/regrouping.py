"""Whether a new topology changes an intent's members, and how the intent can keep them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import TypeAlias

from controller.model import kept
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.members import members_of
from controller.model.ranks import domain_keys
from controller.model.resolve import Resolver
from controller.model.traffic import hosts_of
from intents.errors import InputError
from intents.model import Collective, Intent, Job, Pairs
from intents.syntax import hostlist
from intents.validation import groups_of

Lineup: TypeAlias = list[list[int]]


def lineup_of(fabric: Fabric, intent: Intent) -> Lineup | None:
    """Each group's hosts in order, and which share a scale-up domain. None if a name means nothing."""
    try:
        members = members_of(fabric, intent)
        lineup = [hosts.tolist() for each in members for hosts in each]
        for label, hosts in _labelled_domains(intent, members):
            first: dict[str, int] = {}
            keys = domain_keys(fabric, hosts, label, intent.groups)
            lineup.append([first.setdefault(key, rank) for rank, key in enumerate(keys)])
    except InputError:
        return None
    return lineup


def knowing_new_names(old: Fabric, new: Fabric, intent: Intent) -> Intent:
    """The intent in which the names that its hosts have lost still mean those hosts."""
    if not (lost := _lost_names(old, new)):
        return intent
    entries = {}
    for key, name in intent.groups.items():
        if key.startswith(kept.host_key("")) and name in old.node_by_name:
            entries[key] = new.names[old.node_by_name[name]]
    for host in lost.keys() & hosts_of(old, intent).tolist():
        entries = dict.fromkeys(map(kept.host_key, lost[host]), new.names[host]) | entries
    return replace(intent, groups={**intent.groups, **entries})


@lru_cache(maxsize=1)
def _lost_names(old: Fabric, new: Fabric) -> dict[int, list[str]]:
    lost: dict[int, list[str]] = {}
    for name in sorted(old.node_by_name.keys() - new.node_by_name.keys()):
        if new.node_present[node := old.node_by_name[name]]:
            lost.setdefault(node, []).append(name)
    return lost


def keeping_members(old: Fabric, new: Fabric, intent: Intent) -> Intent:
    """The intent that has on `new` the lineup that this has on `old`.

    A host that has left the topology drops out of its groups and selectors, unless ranks depend on it.
    """
    asked, before = kept.following(knowing_new_names(old, new, intent)), Resolver(old, intent.groups)
    for expression in {text for demand in intent.demands for _, text in groups_of(demand)}:
        before.ranks(expression)
    ranked, entries = any(isinstance(each, Collective | Job | Pairs) for each in intent.demands), {}
    for term, hosts in before.terms.items():
        left = hosts[new.node_present[hosts]]
        entries[kept.term_key(term)] = hostlist.compress(
            _names(new, hosts if ranked or not len(left) else left)
        )
    # A new group would hide the host whose name it takes.
    for name in new.groups.keys() & set(_names(old, hosts_of(old, intent))) - before.terms.keys():
        entries[kept.term_key(name)] = new.names[old.node_by_name[name]]
    domains: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for label, hosts in _labelled_domains(intent, members_of(old, intent)):
        for host, key in zip(hosts.tolist(), domain_keys(old, hosts, label, intent.groups), strict=True):
            value = new.labels.get(host, {}).get(label)
            if value is None or kept.label_key(label, value) != key:
                domains[key][new.names[host]] = None
    entries |= {key: hostlist.compress(names) for key, names in domains.items()}
    return replace(asked, groups={**asked.groups, **entries})


def _labelled_domains(intent: Intent, members: list[list[Ints]]) -> Iterator[tuple[str, Ints]]:
    for demand, (hosts, *_) in zip(intent.demands, members, strict=True):
        if isinstance(demand, Collective | Job) and isinstance(demand.scale_up_domain, str):
            yield demand.scale_up_domain, hosts


def _names(fabric: Fabric, hosts: Ints) -> list[str]:
    return [fabric.names[host] for host in hosts.tolist()]
