"""Works out where a router must differ from the site's own routing in order to follow Weft's rules.

An override only ever narrows or weights the next hops that the site's route has at this moment, so it cannot
make a loop. It is always more specific than that route, which therefore stays selected and advertised.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from controller.devices.bgp.routes import Hops, RoutingTable, covering, is_even, longest_match
from controller.model.addresses import Prefix, overlapping


@dataclass
class Overrides:
    routes: dict[Prefix, Hops] = field(default_factory=dict)
    # By a rule's destination: the routes that stand for it, and why it cannot be followed.
    of_rule: defaultdict[Prefix, list[Prefix]] = field(default_factory=lambda: defaultdict(list))
    obstacles: dict[Prefix, str] = field(default_factory=dict)


def find_overrides(rules: Mapping[Prefix, Hops], remote: Sequence[Prefix], table: RoutingTable) -> Overrides:
    """`remote` holds the prefixes of the other leaves, in order. A rule for part of one is a pin."""
    found, site, whole = Overrides(), table.site, set(remote)
    pins = {prefix for prefix in rules if prefix not in whole and is_within(remote, prefix)}
    ordered = sorted(site)
    # Where the site routes parts of a prefix by themselves, each part needs its own override.
    targets = {each for prefix in (*remote, *pins) for each in (prefix, *_inside(ordered, prefix))}
    for target in sorted(targets, key=lambda prefix: prefix.length):
        if (rule := next(covering(rules, target), None)) is None:
            continue
        usual = longest_match(site, target)
        hops = {port: weight for port, weight in rules[rule].items() if port in usual}
        if rule in pins and hops.keys() != rules[rule].keys() and (usual or not _inside(ordered, target)):
            found.obstacles[rule] = f"its own route to {target} does not use the port that the pin needs"
        if not hops or (rule not in pins and hops.keys() == usual.keys() and is_even(hops)):
            continue
        if target in site and target.length == 32:
            if hops.keys() != usual.keys():
                found.obstacles[rule] = f"the site routes {target} itself, and no route is more specific"
            continue
        for prefix in _halves(target) if target in site else (target,):
            if prefix not in site:
                found.routes[prefix] = hops
                found.of_rule[rule].append(prefix)
    return found


def is_within(disjoint: Sequence[Prefix], prefix: Prefix) -> bool:
    return any(each.length <= prefix.length for each in overlapping(disjoint, prefix)[:1])


def _inside(ordered: Sequence[Prefix], prefix: Prefix) -> Sequence[Prefix]:
    return ordered[bisect_left(ordered, prefix) : bisect_right(ordered, (prefix.last, 32))]


def _halves(prefix: Prefix) -> Iterator[Prefix]:
    for address in (prefix.address, prefix.address + prefix.size // 2):
        yield Prefix(address, prefix.length + 1)
