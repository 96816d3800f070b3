"""What is announced to a router, and what it is found to hold."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple, TypeAlias, TypeVar

from controller.model.addresses import Prefix

V = TypeVar("V")

# Marks Weft's routes. Its AS is a private one.
COMMUNITY = "64512:22341"

# By port, its weight.
Hops: TypeAlias = Mapping[int, int]


class BgpPath(NamedTuple):
    """One next hop of a route. `source` is the controller's address in the session that carries it."""

    prefix: Prefix
    next_hop: int
    source: str


class PathAttributes(NamedTuple):
    preference: int
    # 0 for none.
    weight: int = 0


class HeldPath(NamedTuple):
    preference: int
    # Kept from a session that has ended.
    stale: bool


class RoutingTable(NamedTuple):
    """`site` and `steered` are selected and installed: the site's own routes, and Weft's."""

    site: Mapping[Prefix, Hops]
    steered: Mapping[Prefix, Hops]
    # All that it has accepted from any controller, in use or not.
    paths: Mapping[BgpPath, HeldPath]


def covering(routes: Mapping[Prefix, V], prefix: Prefix) -> Iterator[Prefix]:
    """The keys that hold a prefix, longest first."""
    for length in range(prefix.length, -1, -1):
        if (wider := Prefix.holding(prefix.address, length)) in routes:
            yield wider


def longest_match(routes: Mapping[Prefix, Hops], prefix: Prefix) -> Hops:
    return next((routes[wider] for wider in covering(routes, prefix)), {})


def is_even(hops: Hops) -> bool:
    return len(set(hops.values())) <= 1


def split_alike(found: Hops, wanted: Hops) -> bool:
    """FRR turns weights into whole percentages."""
    if found.keys() != wanted.keys():
        return False
    total, wanted_total = sum(found.values()), sum(wanted.values())
    slack = 0.01 * len(wanted)
    return all(abs(found[port] / total - wanted[port] / wanted_total) <= slack for port in wanted)
