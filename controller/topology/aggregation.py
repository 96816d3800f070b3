"""The prefixes that are routed to each leaf and pod. No two leaves' overlap.

A leaf that has its subnet to itself is routed that. Whatever else its NICs have is covered by as few prefixes
as hold nothing of another leaf's, down to a route for each NIC where leaves take turns.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from controller.model.addresses import Prefix, outermost, shared_bits
from controller.model.arrays import Ints
from controller.model.prefix_aggregation import Blocks
from controller.model.rules import MAX_FURTHER_PREFIXES
from controller.topology.addressing import Nics
from controller.topology.errors import NodeError


def routed_prefixes(
    names: Sequence[str], nics: Nics, subnets: Mapping[int, Prefix]
) -> dict[int, tuple[Prefix, ...]]:
    """For the leaves that are routed anything but just their subnet."""
    if not nics.further and len(outermost(subnets.values())) == len(subnets):
        return {}
    address, length, nic = nics.blocks(nics.present)
    leaf_of, last = nics.leaf[nic], address + (1 << 32 - length) - 1
    whole = _unshared_subnets(subnets, address, length, last, leaf_of)
    outside = np.ones(len(address), dtype=np.bool_)
    for subnet in whole.values():
        outside[address.searchsorted(subnet.address) : address.searchsorted(subnet.last, "right")] = False
    rows = np.column_stack((address, length, leaf_of))[outside].tolist()
    blocks = Blocks.of([*rows, *((*subnet, -1) for subnet in whole.values())])
    ranks: defaultdict[int, list[int]] = defaultdict(list)
    for rank, leaf in enumerate(blocks.owner.tolist()):
        ranks[leaf].append(rank)
    further: defaultdict[int, int] = defaultdict(int)
    for each, listed in nics.further.items():
        further[nics.leaf.item(each)] += len(listed)
    routed = {}
    for leaf, subnet in subnets.items():
        prefixes = (subnet,) * (leaf in whole) + tuple(blocks.cover(np.array(ranks[leaf], dtype=np.int64)))
        if max(len(prefixes), further[leaf]) > MAX_FURTHER_PREFIXES:
            cause = f"the NICs of {names[leaf]} have more than the limit of {MAX_FURTHER_PREFIXES:,} prefixes"
            raise NodeError(cause, leaf)
        if prefixes != (subnet,):
            routed[leaf] = prefixes
    return routed


def _unshared_subnets(
    subnets: Mapping[int, Prefix], address: Ints, length: Ints, last: Ints, leaf_of: Ints
) -> dict[int, Prefix]:
    """Those that meet no other leaf's block, and lie inside no block. They are disjoint."""
    # Equal for neighbouring blocks of one leaf.
    run = np.cumsum(np.diff(leaf_of, prepend=-1) != 0)
    whole: dict[int, Prefix] = {}
    reached = -1
    for leaf in sorted(subnets, key=subnets.__getitem__):
        subnet = subnets[leaf]
        first, stop = last.searchsorted(subnet.address), address.searchsorted(subnet.last, "right")
        alone = first == stop or (
            leaf_of[first] == leaf and run[first] == run[stop - 1] and length[first] >= subnet.length
        )
        if alone and subnet.address > reached:
            whole[leaf], reached = subnet, subnet.last
    return whole


def pod_prefixes(
    pod: Ints, subnets: Mapping[int, Prefix], routed: Mapping[int, tuple[Prefix, ...]]
) -> dict[int, Prefix]:
    """The longest prefix that holds each pod's leaves, for the pods where it holds no other leaf."""
    by_pod: dict[int, list[Prefix]] = {}
    for leaf, subnet in subnets.items():
        for prefix in routed.get(leaf, (subnet,)):
            by_pod.setdefault(pod.item(leaf), []).append(prefix)
    starts = sorted(prefix.address for members in by_pod.values() for prefix in members)
    result = {}
    for number, members in by_pod.items():
        last = max(members).last
        whole = Prefix.holding(last, shared_bits(min(members).address, last))
        held = bisect_left(starts, whole.last + 1) - bisect_left(starts, whole.address)
        if number >= 0 and held == len(members):
            result[number] = whole
    return result
