"""The ports of a recabled fabric. An interface keeps its number, whatever else comes or goes."""

from __future__ import annotations

from collections import Counter
from itertools import count

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric, Kind
from controller.topology.builder import Draft
from controller.topology.numbering import fill_numbers


def merge_ports(stored: Fabric, draft: Draft, node: Ints, origin: Ints) -> tuple[Ints, dict[int, str]]:
    """By link, its port's number and name. `node` is its source, and `origin` the draft's link or -1."""
    new, live, added = draft.fabric, origin >= 0, len(node) - len(stored.link_port)

    def carried(values: Ints) -> Ints:
        return np.append(values, 0)[origin]

    old = np.pad(stored.link_port, (0, added))
    was_live = np.pad(np.repeat(stored.cable_present, 2), (0, added))
    named = np.flatnonzero(np.isin(origin, list(new.port_names))).tolist()
    names = {link: new.port_names[origin.item(link)] for link in named}
    derived = carried(new.link_port * draft.derives_port)
    is_rail = (derived > 0) & (carried(new.kind[new.link_source]) == Kind.HOST)

    ports = carried(new.link_port * draft.states_port)
    ports[is_rail] = _stored_rails(derived[is_rail], (old * was_live)[is_rail])
    for wanted in (_numbers_by_name(stored, node, names), derived, old * was_live, old):
        _claim(ports, node, live, wanted)
    ports[live] = fill_numbers(node[live], ports[live])
    ports = np.where(live, ports, old)

    # A file that gives no name leaves the stored one, as long as it is still the same port.
    taken = {(node.item(link), name) for link, name in names.items()}
    for link, name in sorted(stored.port_names.items(), key=lambda item: not was_live[item[0]]):
        place = node.item(link), name
        if not live[link]:
            names[link] = name
        elif link not in names and ports[link] == old[link] and place not in taken:
            names[link] = name
            taken.add(place)
    return ports, names


def _claim(ports: Ints, node: Ints, live: Bools, wanted: Ints) -> None:
    """Gives each link that has no port yet the one that it wants, if that is free."""
    free = ~np.isin(node << 32 | wanted, node << 32 | ports)
    links = np.flatnonzero(live & (ports == 0) & (wanted > 0) & free)
    first = links[np.unique(node[links] << 32 | wanted[links], return_index=True)[1]]
    ports[first] = wanted[first]


def _numbers_by_name(stored: Fabric, node: Ints, names: dict[int, str]) -> Ints:
    by_presence = sorted(stored.port_names, key=lambda link: stored.cable_present.item(link >> 1))
    known = {(node.item(link), stored.port_names[link]): stored.link_port[link] for link in by_presence}
    numbers = np.zeros_like(node)
    for link, name in names.items():
        numbers[link] = known.get((node.item(link), name), 0)
    return numbers


def _stored_rails(found: Ints, old: Ints) -> list[int]:
    """Each rail takes the number that most of its NICs had, so that losing a whole rail shifts no other."""
    votes = Counter(zip(found[old > 0].tolist(), old[old > 0].tolist(), strict=True))
    number: dict[int, int] = {}
    for rail, former in sorted(votes, key=lambda pair: (-votes[pair], pair)):
        if rail not in number and former not in number.values():
            number[rail] = former
    for rail in sorted(set(found.tolist()) - set(number)):
        used = set(number.values())
        number[rail] = next(each for each in count(1) if each not in used) if rail in used else rail
    return [number[rail] for rail in found.tolist()]
