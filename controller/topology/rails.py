"""Works out each NIC's rail from the cabling. Device names only break ties.

The leaves that a set of hosts have in common are a unit, and within it a NIC's rail is that of its leaf. So a
host that lacks a NIC has a gap, and a host whose devices are numbered otherwise still lines up. Units line up
with each other by the spines and planes that their leaves share, and then by names.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from controller.topology.numbering import natural_order

# The share of NICs or hosts that must agree before device names are believed.
_AGREEMENT = 0.75

# A host's leaves, sorted, with one for each NIC.
_Pattern = tuple[int, ...]


class CabledNic(NamedTuple):
    cable: int
    leaf: int
    name: str


class LeafPlace(NamedTuple):
    name: str
    # The parts of the fabric that the leaf is in, from the narrowest to the widest.
    parts: tuple[Hashable, ...]


class FoundRails(NamedTuple):
    # By cable, from 1.
    rail: dict[int, int]
    # Hosts whose leaves are not those of any one unit.
    strays: list[int]


def find_rails(hosts: Mapping[int, Sequence[CabledNic]], places: Mapping[int, LeafPlace]) -> FoundRails:
    """Each host's NICs are in the order of their names."""
    lone = {host: nics[0] for host, nics in hosts.items() if len(nics) == 1}
    # Where one NIC is the rule, a few hosts with more do not make their leaves into rails.
    flat = lone if 2 * len(lone) > len(hosts) else {}
    finder = _Finder({host: nics for host, nics in hosts.items() if host not in flat}, places)
    if flat:
        [(usual, _)] = Counter(nic.name for nic in flat.values()).most_common(1)
        finder.rail |= dict.fromkeys((nic.cable for nic in flat.values()), finder.rail_named(usual) or 0)
    number = {rail: place for place, rail in enumerate(finder.in_order() or [0], 1)}
    return FoundRails({cable: number[rail] for cable, rail in finder.rail.items()}, finder.strays)


def _contains(whole: _Pattern, part: _Pattern) -> bool:
    """Whether `part` is what is left of `whole` after striking some out."""
    rest = iter(whole)
    return all(leaf in rest for leaf in part)


class _Finder:
    def __init__(self, hosts: Mapping[int, Sequence[CabledNic]], places: Mapping[int, LeafPlace]) -> None:
        self.rail: dict[int, int] = {}
        self.strays: list[int] = []
        self._hosts, self._places = hosts, places
        self._count = 0
        self._unit_of: dict[int, _Pattern] = {}
        self._leaf_rails: defaultdict[int, list[int]] = defaultdict(list)
        self._part_rails: defaultdict[Hashable, set[int]] = defaultdict(set)
        self._votes: defaultdict[str, Counter[int]] = defaultdict(Counter)
        self._alike: defaultdict[_Pattern, list[int]] = defaultdict(list)
        self._patterns_on: defaultdict[int, list[_Pattern]] = defaultdict(list)
        for host, nics in hosts.items():
            self._alike[tuple(sorted(nic.leaf for nic in nics))].append(host)
        patterns = sorted(self._alike, key=lambda each: (-len(each) * len(self._alike[each]), -len(each)))
        for pattern in patterns:
            for leaf in set(pattern):
                self._patterns_on[leaf].append(pattern)
        units = []
        for pattern in patterns:
            if self._unit_of.keys().isdisjoint(pattern):
                units.append(self._completed(pattern))
                self._unit_of |= dict.fromkeys(units[-1], units[-1])
        self._number_units(units)
        misfits = []
        for pattern in patterns:
            if _contains(self._unit_of.get(pattern[0], ()), pattern):
                for host in self._alike[pattern]:
                    self._follow_leaves(hosts[host])
            else:
                misfits += self._alike[pattern]
        for host in misfits:
            self._place_stray(host)

    def rail_named(self, name: str) -> int | None:
        votes = self._votes.get(name)
        return votes.most_common(1)[0][0] if votes else None

    def in_order(self) -> list[int]:
        """By their usual names if every rail has one, and otherwise as they were found."""
        names: list[Counter[str]] = [Counter() for _ in range(self._count)]
        for name, votes in self._votes.items():
            for rail, count in votes.items():
                names[rail][name] = count
        usual = [each.most_common(1)[0] for each in names]
        if all(count >= _AGREEMENT * each.total() for (_, count), each in zip(usual, names, strict=True)):
            stems = {name.rstrip("0123456789") for name, _ in usual}
            if len(stems) == 1:
                return sorted(range(self._count), key=lambda rail: natural_order(usual[rail][0]))
        return list(range(self._count))

    def _completed(self, pattern: _Pattern) -> _Pattern:
        """The commonest pattern may be that of hosts that lack a NIC."""
        fuller = (
            other
            for other in self._patterns_on[pattern[0]]
            if len(other) < 2 * len(pattern)
            and _contains(other, pattern)
            and self._unit_of.keys().isdisjoint(other)
        )
        return max(fuller, key=len)

    def _number_units(self, units: list[_Pattern]) -> None:
        """A unit's leaves go in the order of their NICs' names, or of their own if the hosts disagree."""

        def order(host: int) -> _Pattern:
            return tuple(nic.leaf for nic in self._hosts[host])

        usual = {unit: Counter(map(order, self._alike[unit])).most_common(1)[0][0] for unit in units}
        agree = [
            _contains(usual[unit], order(host))
            for pattern, hosts in self._alike.items()
            if len(set(pattern)) > 1 and _contains(unit := self._unit_of.get(pattern[0], ()), pattern)
            for host in hosts
        ]
        # One host of each unit agrees only with itself.
        models = sum(len(set(unit)) > 1 for unit in units)
        by_leaves = sum(agree) - models < _AGREEMENT * (len(agree) - models)
        for unit in units:
            nics = next(self._hosts[host] for host in self._alike[unit] if order(host) == usual[unit])
            if by_leaves:
                nics = sorted(nics, key=lambda nic: natural_order(self._places[nic.leaf].name))
            self._record(nics, self._line_up(nics, {}))

    def _follow_leaves(self, nics: Sequence[CabledNic]) -> None:
        if nics[0].cable not in self.rail:
            self._record(nics, self._by_leaf(nics))

    def _by_leaf(self, nics: Sequence[CabledNic]) -> dict[int, int]:
        chosen: dict[int, int] = {}
        for leaf in dict.fromkeys(nic.leaf for nic in nics):
            self._match([nic for nic in nics if nic.leaf == leaf], self._leaf_rails.get(leaf, ()), chosen)
        return chosen

    def _place_stray(self, host: int) -> None:
        nics = self._hosts[host]
        named = {nic.cable: rail for nic in nics if (rail := self.rail_named(nic.name)) is not None}
        chosen = self._by_leaf(nics)
        if len(set(named.values())) == len(nics):
            if named != chosen:
                self.strays.append(host)
            self.rail |= named
            return
        # Where names and leaves agree so far, a new name on a new leaf is a rail that the others lack.
        extends = named == chosen and not any(
            n.leaf in self._leaf_rails for n in nics if n.cable not in named
        )
        if not extends:
            self.strays.append(host)
        self._record(nics, self._add_rails(nics, chosen) if extends else self._line_up(nics, chosen))

    def _line_up(self, nics: Sequence[CabledNic], chosen: dict[int, int]) -> dict[int, int]:
        for level in range(len(self._places[nics[0].leaf].parts)):
            by_part: defaultdict[Hashable, list[CabledNic]] = defaultdict(list)
            for nic in nics:
                if nic.cable not in chosen:
                    by_part[level, self._places[nic.leaf].parts[level]].append(nic)
            for part, members in by_part.items():
                self._match(members, self._part_rails[part], chosen)
        self._match([nic for nic in nics if nic.cable not in chosen], range(self._count), chosen)
        return self._add_rails(nics, chosen)

    def _add_rails(self, nics: Sequence[CabledNic], chosen: dict[int, int]) -> dict[int, int]:
        for nic in nics:
            if nic.cable not in chosen:
                chosen[nic.cable] = self._count
                self._count += 1
        return chosen

    def _match(self, nics: Sequence[CabledNic], rails: Iterable[int], chosen: dict[int, int]) -> None:
        """Pairs them off in order. If the counts differ, names tell which are missing."""
        free = sorted(set(rails) - set(chosen.values()))
        if len(free) != len(nics):
            for nic in nics:
                if (rail := self.rail_named(nic.name)) is not None and rail in free:
                    chosen[nic.cable] = rail
                    free.remove(rail)
        chosen.update(zip([nic.cable for nic in nics if nic.cable not in chosen], free, strict=False))

    def _record(self, nics: Sequence[CabledNic], chosen: dict[int, int]) -> None:
        self.rail |= chosen
        new_leaves = {nic.leaf for nic in nics if nic.leaf not in self._leaf_rails}
        for nic in nics:
            rail = chosen[nic.cable]
            self._votes[nic.name][rail] += 1
            if nic.leaf in new_leaves:
                self._leaf_rails[nic.leaf].append(rail)
                for part in enumerate(self._places[nic.leaf].parts):
                    self._part_rails[part].add(rail)
