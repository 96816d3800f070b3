"""Fabric shapes as topology documents. Host lists keep them small however large the fabric is.

`weft topology generate` takes its options from these signatures, and its help from the docstrings.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import combinations, product
from typing import Any, NamedTuple, TypeAlias

from controller.topology import notation
from intents.errors import InputError
from intents.syntax import hostlist

Document: TypeAlias = dict[str, Any]

_400G = 400 * 10**9
FIBRE_NS_PER_KM = 4900
_MAX_DIRECT_SWITCHES = 1 << 16
MAX_NICS = 1 << 21


class _Series(NamedTuple):
    """Numbered names, such as gpu01 to gpu16. Positions count from 0 and names from 1."""

    stem: str
    size: int

    def span(self, start: int = 0, count: int | None = None) -> str:
        last = self.size if count is None else min(start + count, self.size)
        width = len(str(self.size))
        first = f"{start + 1:0{width}}"
        return f"{self.stem}{first}" if last == start + 1 else f"{self.stem}[{first}-{last:0{width}}]"

    def name(self, position: int) -> str:
        return self.span(position, 1)


class _UpperTier(NamedTuple):
    """A tier above the leaves: each of its blocks joins `children` blocks of the tier below."""

    stem: str
    children: int
    # Each switch of the tier below has `parallel` links to each of `parents` switches of this one.
    parents: int
    parallel: int = 1


def _link(a: str, b: str, speed_bps: int, count: int = 1) -> Document:
    return {"a": a, "b": b, "speed": notation.rate(speed_bps)} | ({"count": count} if count > 1 else {})


def _edge(
    leaves: _Series, hosts: int, hosts_per_leaf: int, nics: int, rails: bool, speed_bps: int
) -> Document:
    """Hosts and their leaves. With rails, NIC k of a block of hosts goes to the block's leaf k."""
    if hosts * nics > MAX_NICS:
        raise InputError(f"that is {hosts * nics:,} NICs, and a fabric has at most {MAX_NICS:,}")
    gpus = _Series("gpu", hosts)
    fan, count = (nics, 1) if rails else (1, nics)
    links = [
        _link(gpus.span(start, hosts_per_leaf), leaves.span(block * fan, fan), speed_bps, count)
        for block, start in enumerate(range(0, hosts, hosts_per_leaf))
    ]
    return {"hosts": {gpus.span(): {}}, "switches": {leaves.span(): {}}, "links": links}


def _stack(document: Document, leaves: _Series, tiers: Sequence[_UpperTier], speed_bps: int) -> Document:
    blocks, width = leaves, 1
    for tier in tiers:
        above = _Series(tier.stem, math.ceil(blocks.size / tier.children))
        positions = _Series("-", width * tier.parents)
        for block, position in product(range(above.size), range(width)):
            lower = blocks.span(block * tier.children, tier.children)
            upper = positions.span(position * tier.parents, tier.parents)
            if blocks is not leaves:
                lower += _Series("-", width).name(position)
            upper = tier.stem + upper[1:] if tier is tiers[-1] else above.name(block) + upper
            document["links"].append(_link(lower, upper, speed_bps, tier.parallel))
        whole = tier.stem + positions.span()[1:] if tier is tiers[-1] else above.span() + positions.span()
        document["switches"][whole] = {}
        blocks, width = above, positions.size
    return {"direct": False} | document


def leaf_spine(
    leaves: int = 2,
    spines: int = 2,
    hosts_per_leaf: int = 2,
    *,
    nics_per_host: int = 1,
    parallel_links: int = 1,
    speed_bps: int = _400G,
    uplink_speed_bps: int | None = None,
) -> Document:
    """Two tiers, with every leaf cabled to every spine."""
    series = _Series("leaf", leaves)
    document = _edge(series, leaves * hosts_per_leaf, hosts_per_leaf, nics_per_host, False, speed_bps)
    tiers = [_UpperTier("spine", leaves, spines, parallel_links)]
    return _stack(document, series, tiers, uplink_speed_bps or speed_bps)


def clos(
    *,
    stages: int = 5,
    radix: int = 8,
    gpus: int | None = None,
    nics_per_host: int = 1,
    oversubscription: int = 1,
    rails: bool = False,
    speed_bps: int = _400G,
) -> Document:
    """A folded Clos of 3, 5 or 7 stages, made of switches with RADIX ports.

    It has one NIC for each GPU, and is full unless GPUS is given. OVERSUBSCRIPTION thins the links into the
    top tier by that factor. With RAILS, each NIC of a host goes to a different leaf.
    """
    half = radix // 2
    if stages not in (3, 5, 7):
        raise InputError(f"a Clos has 3, 5 or 7 stages, not {stages}")
    if radix % 2:
        raise InputError(f"the radix must be even, not {radix}")
    for what, factor in (("oversubscription", oversubscription), ("number of NICs per host", nics_per_host)):
        if half % factor:
            raise InputError(f"the {what} must divide half the radix, which is {half}")
    block = half ** (stages // 2)
    gpus = gpus or block * radix
    if gpus > block * radix:
        raise InputError(f"{stages} stages of radix {radix} hold {block * radix:,} GPUs; raise one of them")
    if gpus % nics_per_host:
        raise InputError(f"{gpus} GPUs do not make whole hosts of {nics_per_host}")
    hosts = gpus // nics_per_host
    hosts_per_leaf, fan = (half, nics_per_host) if rails else (half // nics_per_host, 1)
    leaves = _Series("leaf", math.ceil(hosts / hosts_per_leaf) * fan)
    blocks, uplinks = math.ceil(leaves.size * half / block), half // oversubscription
    # A fabric that is not full needs fewer top switches, with parallel links to each.
    parallel = max(n for n in range(1, uplinks + 1) if uplinks % n == 0 and n * blocks <= radix)
    *middle, top = ("spine", "core", "top")[: stages // 2]
    tiers = [
        *(_UpperTier(stem, half, half) for stem in middle),
        _UpperTier(top, blocks, uplinks // parallel, parallel),
    ]
    return _stack(
        _edge(leaves, hosts, hosts_per_leaf, nics_per_host, rails, speed_bps), leaves, tiers, speed_bps
    )


def rail_optimised(
    *, units: int = 2, hosts_per_unit: int = 4, rails: int = 4, spines: int = 4, speed_bps: int = _400G
) -> Document:
    """Units of hosts whose NIC k goes to the unit's leaf k, with every leaf cabled to every spine."""
    leaves = _Series("leaf", units * rails)
    document = _edge(leaves, units * hosts_per_unit, hosts_per_unit, rails, True, speed_bps)
    return _stack(document, leaves, [_UpperTier("spine", leaves.size, spines)], speed_bps)


def dual_plane(
    *,
    segments: int = 2,
    hosts_per_segment: int = 4,
    rails: int = 2,
    spines_per_plane: int = 2,
    speed_bps: int = _400G // 2,
    uplink_speed_bps: int = _400G,
) -> Document:
    """Two leaf-spine planes that never meet. Each GPU has a NIC in both: odd NICs are in plane 1."""
    leaves = _Series("leaf", segments * rails * 2)
    document = _edge(leaves, segments * hosts_per_segment, hosts_per_segment, rails * 2, True, speed_bps)
    for plane in range(2):
        spines = _Series(f"spine{plane + 1}-", spines_per_plane).span()
        document["switches"][spines] = {}
        members = ",".join(map(leaves.name, range(plane, leaves.size, 2)))
        document["links"].append(_link(members, spines, uplink_speed_bps))
    return {"direct": False} | document


def llama3(*, pods: int = 8, racks_per_pod: int = 192, cores_per_plane: int = 28) -> Document:
    """The shape of Meta's Llama 3 cluster: 24,576 GPUs in 8 pods, 1:7 above the pods."""
    leaves = _Series("leaf", pods * racks_per_pod)
    document = _edge(leaves, leaves.size * 2, 2, 8, False, _400G)
    return _stack(
        document,
        leaves,
        [_UpperTier("spine", racks_per_pod, 16), _UpperTier("core", pods, cores_per_plane)],
        _400G,
    )


def hpn() -> Document:
    """The shape of a pod of Alibaba's HPN: 15,360 GPUs on eight rails and two planes."""
    return dual_plane(segments=15, hosts_per_segment=128, rails=8, spines_per_plane=60)


def _direct(
    switches: int, pairs: Iterator[tuple[int, int]], hosts_per_switch: int, speed_bps: int
) -> Document:
    if switches > _MAX_DIRECT_SWITCHES:
        raise InputError(f"a generated direct topology has at most {_MAX_DIRECT_SWITCHES:,} switches")
    series = _Series("sw", switches)
    document = _edge(series, switches * hosts_per_switch, hosts_per_switch, 1, False, speed_bps)
    neighbours: dict[int, list[int]] = {}
    for one, other in pairs:
        neighbours.setdefault(one, []).append(other)
    for one, others in sorted(neighbours.items()):
        listed = hostlist.compress(map(series.name, sorted(others)))
        document["links"].append(_link(series.name(one), listed, speed_bps))
    return {"direct": True} | document


def _grid_pairs(
    sides: Sequence[int], steps: Callable[[int, int], Sequence[int]]
) -> Iterator[tuple[int, int]]:
    """`steps` gives the coordinates that a switch is cabled to, from its own and the length of the side."""
    for switch in range(math.prod(sides)):
        stride = 1
        for side in sides:
            here = switch // stride % side
            yield from ((switch, switch + (there - here) * stride) for there in steps(here, side))
            stride *= side


def _all_later(here: int, side: int) -> Sequence[int]:
    return range(here + 1, side)


def _next_in_ring(here: int, side: int) -> Sequence[int]:
    return [(here + 1) % side] if side > 2 else _all_later(here, side)


def torus(*, sides: tuple[int, ...] = (4, 4), hosts_per_switch: int = 1, speed_bps: int = _400G) -> Document:
    """A grid of switches that wraps around, such as 4x4x4."""
    return _direct(math.prod(sides), _grid_pairs(sides, _next_in_ring), hosts_per_switch, speed_bps)


def hypercube(*, dimensions: int = 3, hosts_per_switch: int = 1, speed_bps: int = _400G) -> Document:
    """Two to the power DIMENSIONS switches, each with one neighbour in every dimension."""
    return torus(sides=(2,) * dimensions, hosts_per_switch=hosts_per_switch, speed_bps=speed_bps)


def flattened_butterfly(
    *, sides: tuple[int, ...] = (4, 4), hosts_per_switch: int = 4, speed_bps: int = _400G
) -> Document:
    """A grid of switches in which every row, in every dimension, is a full mesh."""
    return _direct(math.prod(sides), _grid_pairs(sides, _all_later), hosts_per_switch, speed_bps)


def dragonfly(
    *,
    groups: int | None = None,
    switches_per_group: int = 4,
    global_links: int = 2,
    hosts_per_switch: int = 2,
    speed_bps: int = _400G,
) -> Document:
    """Full-mesh groups, with equally many links between every two groups.

    Each switch has up to GLOBAL_LINKS links to other groups. Unless GROUPS is given there are as many
    groups as that allows.
    """
    ports = switches_per_group * global_links
    count = groups or ports + 1
    if not 2 <= count <= ports + 1:
        raise InputError(f"groups with {ports} global links each make from 2 to {ports + 1} groups")

    def pairs() -> Iterator[tuple[int, int]]:
        for group, (one, other) in product(range(count), combinations(range(switches_per_group), 2)):
            yield group * switches_per_group + one, group * switches_per_group + other
        used = [0] * count
        for _, (one, other) in product(range(ports // (count - 1)), combinations(range(count), 2)):
            near, far = (group * switches_per_group + used[group] // global_links for group in (one, other))
            yield near, far
            used[one] += 1
            used[other] += 1

    document = _direct(count * switches_per_group, pairs(), hosts_per_switch, speed_bps)
    series = _Series("sw", count * switches_per_group)
    document["switches"] = {
        series.span(group * switches_per_group, switches_per_group): {"pod": group} for group in range(count)
    }
    return document


def ocs_mesh(
    *,
    pods: int = 4,
    hosts_per_pod: int = 4,
    optical_switches: int = 2,
    fibres: int = 2,
    speed_bps: int = _400G,
) -> Document:
    """Pods of one switch that meet only through circuits. Each has FIBRES fibres to each optical switch."""
    switches, optical = _Series("pod", pods), _Series("ocs", optical_switches).span()
    document = _edge(switches, pods * hosts_per_pod, hosts_per_pod, 1, False, speed_bps)
    links = [*document.pop("links"), _link(switches.span(), optical, speed_bps, fibres)]
    return {"direct": True} | document | {"ocs": {optical: {}}, "links": links}


def multi_site(
    *,
    sites: int = 2,
    leaves: int = 2,
    spines: int = 2,
    hosts_per_leaf: int = 4,
    long_links: int = 1,
    distance_km: int = 100,
    speed_bps: int = _400G,
) -> Document:
    """Leaf-spine sites. Spine k of each has LONG_LINKS links to spine k of every other."""
    all_leaves, all_spines = _Series("leaf", sites * leaves), _Series("spine", sites * spines)
    hosts = _Series("gpu", all_leaves.size * hosts_per_leaf)
    links = _edge(all_leaves, hosts.size, hosts_per_leaf, 1, False, speed_bps)["links"]
    document: Document = {"direct": True, "hosts": {}, "switches": {}, "links": links}
    for site in range(sites):
        members = hosts.span(site * leaves * hosts_per_leaf, leaves * hosts_per_leaf)
        document["hosts"][members] = {"labels": {"site": f"site{site + 1}"}}
        lower, upper = all_leaves.span(site * leaves, leaves), all_spines.span(site * spines, spines)
        document["switches"] |= {lower: {"pod": site}, upper: {"pod": site}}
        links.append(_link(lower, upper, speed_bps))
    latency = {"latency": notation.time(distance_km * FIBRE_NS_PER_KM)}
    for pair, spine in product(combinations(range(sites), 2), range(spines)):
        near, far = (all_spines.name(site * spines + spine) for site in pair)
        links.append(_link(near, far, speed_bps, long_links) | latency)
    return document


SHAPES: tuple[Callable[..., Document], ...] = (
    leaf_spine,
    clos,
    rail_optimised,
    dual_plane,
    torus,
    hypercube,
    dragonfly,
    flattened_butterfly,
    ocs_mesh,
    multi_site,
    llama3,
    hpn,
)
