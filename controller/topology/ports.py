"""Gives every port its number. A host's port number is its NIC's rail."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Kind
from controller.topology.errors import CableError
from controller.topology.notation import counted, some
from controller.topology.numbering import components, fill_numbers, first_repeat, natural_order
from controller.topology.rails import CabledNic, FoundRails, LeafPlace, find_rails

MAX_PORT = 65_279


class PortEnds(NamedTuple):
    """By directed link: the node that it leaves, and what the file says of its port there."""

    node: Ints
    present: Bools
    # 0 where the file gives none.
    number: Ints
    name: Mapping[int, str]


class NumberedPorts(NamedTuple):
    """By directed link. A port that is neither stated nor derived took the lowest free number."""

    number: Ints
    # Only those that say more than the number.
    name: dict[int, str]
    stated: Bools
    derived: Bools
    notes: list[str]


def number_ports(
    node_names: Sequence[str], kind: Ints, ends: PortEnds, *, derive_rails: bool, dense_rails: bool
) -> NumberedPorts:
    """Hosts with named NICs always get their rails from the cabling; with `derive_rails`, the others do too.

    Rails keep the numbers that their names end in where those fit the cabling, unless `dense_rails`.
    """
    number, name = ends.number.copy(), dict(ends.name)
    on_host = kind[ends.node] == Kind.HOST
    from_zero = any(text == "0" and on_host[link] and not number[link] for link, text in name.items())
    if from_zero:
        for link in np.flatnonzero(on_host & (number > 0)).tolist():
            if link not in name:
                name[link], number[link] = str(number[link]), 0
    stated = number > 0
    _check_names(node_names, ends, name)
    renumbered = _number_by_name(ends, name, number)
    unnumbered = [link for link in name if not stated[link]]
    worded = {ends.node.item(link) for link in unnumbered if name[link] != str(number[link])}
    for link in unnumbered:
        stated[link] = ends.node.item(link) not in worded and not (from_zero and on_host[link])
    derived = (number > 0) & ~stated
    number = fill_numbers(ends.node, number)
    _check_numbers(node_names, ends, number)

    notes = []
    if switches := [node_names[node] for node in renumbered if kind[node] != Kind.HOST]:
        notes.append(
            f"Numbered the ports of {counted(len(switches), 'switch')} in the order of their interface "
            f"names, which are kept ({some(switches)})."
        )
    nics = on_host & ends.present
    if derive_rails or derived.any():
        nics &= ~np.isin(ends.node, ends.node[nics & stated])
        if not derive_rails:
            nics &= np.isin(ends.node, ends.node[derived])
        notes += _number_rails(node_names, kind, ends._replace(number=number, name=name), nics, dense_rails)
        derived |= nics
    name = {link: text for link, text in sorted(name.items()) if text != str(number[link])}
    return NumberedPorts(number, name, stated, derived, notes)


def _check_names(node_names: Sequence[str], ends: PortEnds, name: Mapping[int, str]) -> None:
    seen = set()
    for link in sorted(name):
        if ends.present[link]:
            if (place := (ends.node.item(link), name[link])) in seen:
                raise CableError(f"port {name[link]} of {node_names[place[0]]} has two cables", link >> 1)
            seen.add(place)


def _check_numbers(node_names: Sequence[str], ends: PortEnds, number: Ints) -> None:
    links = np.flatnonzero(ends.present)
    if ends.number.any() and (repeat := first_repeat((ends.node << 32 | number)[links])) is not None:
        link = links[repeat]
        raise CableError(f"port {number[link]} of {node_names[ends.node[link]]} has two cables", link >> 1)


def _number_by_name(ends: PortEnds, name: Mapping[int, str], number: Ints) -> list[int]:
    """An interface gets the number that its name ends in, if that works for all of its node's.

    Returns the other nodes, whose interfaces get the free numbers in order.
    """
    waiting: defaultdict[int, list[int]] = defaultdict(list)
    for link in name:
        if not number[link]:
            waiting[ends.node.item(link)].append(link)
    taken: defaultdict[int, set[int]] = defaultdict(set)
    for link in np.flatnonzero((number > 0) & ends.present & np.isin(ends.node, list(waiting))).tolist():
        taken[ends.node.item(link)].add(number.item(link))
    renumbered = []
    for node, links in waiting.items():
        links.sort(key=lambda link: natural_order(name[link]))
        numbers = [int(match[0]) for link in links if (match := re.search(r"[0-9]{1,9}$", name[link]))]
        if len({each for each in numbers if 0 < each <= MAX_PORT} - taken[node]) < len(links):
            free = (each for each in range(1, len(links) + len(taken[node]) + 1) if each not in taken[node])
            numbers = list(free)[: len(links)]
            renumbered.append(node)
        number[links] = numbers
    return renumbered


def _number_rails(
    node_names: Sequence[str], kind: Ints, ends: PortEnds, nics: Bools, dense: bool
) -> list[str]:
    links = np.flatnonzero(nics)
    hosts: defaultdict[int, list[CabledNic]] = defaultdict(list)
    for link in links[np.lexsort((ends.number[links], ends.node[links]))].tolist():
        name = ends.name.get(link) or str(ends.number[link])
        hosts[ends.node.item(link)].append(CabledNic(link >> 1, ends.node.item(link ^ 1), name))
    if dense:
        for members in hosts.values():
            members.sort(key=lambda nic: natural_order(nic.name))
    found = find_rails(hosts, _leaf_places(node_names, kind, ends))
    by_name, by_cabling = ends.number[links].tolist(), [found.rail[link >> 1] for link in links.tolist()]
    pairs = set(zip(by_name, by_cabling, strict=True))
    if dense or not len(pairs) == len(set(by_name)) == len(set(by_cabling)):
        ends.number[links] = by_cabling
    return _rail_notes(node_names, ends, hosts, found)


def _rail_notes(
    node_names: Sequence[str], ends: PortEnds, hosts: Mapping[int, list[CabledNic]], found: FoundRails
) -> list[str]:
    rail, strays = found
    notes = []
    if sizes := Counter(len(members) for members in hosts.values() if len(members) > 1):
        usual = max(sizes, key=lambda size: (sizes[size] * size, size))
        short = [node_names[host] for host, members in hosts.items() if usual <= 2 * len(members) < 2 * usual]
        # Among hosts of one NIC, it is the odd host with two that is unusual.
        if short and (usual > 2 or len(short) <= 2 * sizes[usual]):
            notes.append(
                f"Found {counted(len(short), 'host')} with fewer than the usual {usual} NICs "
                f"({some(short)}). The NICs that they have keep their rails."
            )
    by_device: defaultdict[str, Counter[int]] = defaultdict(Counter)
    named = [(host, nic) for host, members in hosts.items() for nic in members if 2 * nic.cable in ends.name]
    for _, nic in named:
        by_device[nic.name][rail[nic.cable]] += 1
    usual_rail = {name: votes.most_common(1)[0][0] for name, votes in by_device.items()}
    if crossed := [
        f"{node_names[host]}:{nic.name}" for host, nic in named if rail[nic.cable] != usual_rail[nic.name]
    ]:
        notes.append(
            f"Found {counted(len(crossed), 'NIC')} on another rail than most of that name ({some(crossed)}). "
            "Rails follow the cabling."
        )
    if strays:
        notes.append(
            f"Found {counted(len(strays), 'host')} whose NICs do not go to the same leaves as their "
            f"neighbours' ({some(node_names[host] for host in strays)}). Kept as cabled."
        )
    return notes


def _leaf_places(node_names: Sequence[str], kind: Ints, ends: PortEnds) -> dict[int, LeafPlace]:
    """Leaves are closest if spines join them, and next if anything does."""
    a, b = ends.node[ends.present].reshape(-1, 2).T
    is_leaf = np.zeros(len(kind), dtype=np.bool_)
    is_leaf[b[kind[a] == Kind.HOST]] = True
    trunk = kind[a] != Kind.HOST
    uplink = trunk & (is_leaf[a] != is_leaf[b])
    pod, island = (components(len(kind), a[chosen], b[chosen]) for chosen in (uplink, trunk))
    return {
        leaf: LeafPlace(node_names[leaf], (pod.item(leaf), island.item(leaf)))
        for leaf in np.flatnonzero(is_leaf).tolist()
    }
