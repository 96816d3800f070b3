"""The address plan: an address for each NIC, a prefix for each leaf, and one for each pod.

Whatever is given is kept, which is also how a recabled fabric keeps its numbers.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from controller.model.addresses import Prefix, shared_bits
from controller.model.arrays import Ints
from controller.topology.errors import CableError, NodeError
from controller.topology.numbering import fill_numbers, first_repeat, ordinals

POOL = Prefix(10 << 24, 8)
# Up to this many NICs, people read the addresses: 10.pod.leaf.nic, with leaves and NICs counted from 1.
_LAB_NICS = 254


class Nics(NamedTuple):
    cable: Ints
    leaf: Ints
    # 0 where the plan is to choose.
    address: Ints


def plan_addresses(
    names: Sequence[str], pod: Ints, nics: Nics, given_prefixes: Mapping[int, Prefix]
) -> tuple[Ints, dict[int, Prefix]]:
    """Returns each NIC's address and each leaf's prefix."""
    if not len(nics.leaf):
        return nics.address, dict(given_prefixes)
    if not given_prefixes and not nics.address.any():
        return _lay_out(pod, nics.leaf)
    prefixes = _infer_prefixes(nics, given_prefixes)
    _check_disjoint(names, prefixes)
    _add_prefixes(pod, nics.leaf, prefixes)
    return _fill_addresses(names, nics, prefixes), dict(sorted(prefixes.items()))


def pod_prefixes(pod: Ints, leaf_prefix: Mapping[int, Prefix]) -> dict[int, Prefix]:
    """The longest prefix that holds each pod's leaves, for the pods where it holds no other leaf."""
    starts = sorted(prefix.address for prefix in leaf_prefix.values())
    result = {}
    for number, members in _by_pod(pod, leaf_prefix).items():
        last = max(members)
        whole = Prefix.holding(last.address, shared_bits(min(members).address, last.address + last.size - 1))
        held = bisect_left(starts, whole.address + whole.size) - bisect_left(starts, whole.address)
        if number >= 0 and held == len(members):
            result[number] = whole
    return result


def _by_pod(pod: Ints, leaf_prefix: Mapping[int, Prefix]) -> dict[int, list[Prefix]]:
    members: dict[int, list[Prefix]] = {}
    for leaf, prefix in leaf_prefix.items():
        members.setdefault(pod.item(leaf), []).append(prefix)
    return members


def _bits(count: int) -> int:
    return (count - 1).bit_length()


def _lay_out(pod: Ints, nic_leaf: Ints) -> tuple[Ints, dict[int, Prefix]]:
    leaves, nic_slot, sizes = np.unique(nic_leaf, return_inverse=True, return_counts=True)
    pod_slot = np.unique(pod[leaves], return_inverse=True)[1]
    leaf_slot = ordinals(pod_slot)
    if len(nic_leaf) <= _LAB_NICS:
        nic_bits, leaf_bits, first_nic, leaf_slot = 8, 8, 1, leaf_slot + 1
    else:
        nic_bits, leaf_bits = _bits(int(sizes.max())), _bits(int(leaf_slot.max()) + 1)
        spare = 32 - POOL.length - nic_bits - leaf_bits - _bits(int(pod_slot.max()) + 1)
        if spare < 1:
            # Pods of very unequal size: give up aggregating them.
            pod_slot, leaf_slot, leaf_bits = np.zeros_like(leaves), np.arange(len(leaves)), _bits(len(leaves))
            spare = 32 - POOL.length - nic_bits - leaf_bits
        if spare < 1:
            raise NodeError(f"the NICs do not fit in {POOL}; give each leaf a `prefix`", leaves.item(0))
        # NICs start on a power of two, so that a rack's halves and quarters are one prefix each. The first
        # spare bits give each leaf room for more NICs, and the next each pod for more leaves.
        first_nic = 1 << nic_bits
        nic_bits += min(spare, 2)
        leaf_bits += spare > 2
    base = POOL.address | (pod_slot << leaf_bits | leaf_slot) << nic_bits
    prefixes = {
        leaf: Prefix(address, 32 - nic_bits)
        for leaf, address in zip(leaves.tolist(), base.tolist(), strict=True)
    }
    return base[nic_slot] + first_nic + ordinals(nic_leaf), prefixes


def _infer_prefixes(nics: Nics, given: Mapping[int, Prefix]) -> dict[int, Prefix]:
    """A leaf with addresses but no prefix gets their /24, or less where a neighbour is in the way."""
    spans: dict[int, tuple[int, int]] = {}
    known = (nics.address > 0) & ~np.isin(nics.leaf, list(given))
    for leaf, address in zip(nics.leaf[known].tolist(), nics.address[known].tolist(), strict=True):
        low, high = spans.get(leaf, (address, address))
        spans[leaf] = min(low, address), max(high, address)
    prefixes = {leaf: Prefix.holding(low, shared_bits(low, high)) for leaf, (low, high) in spans.items()}
    prefixes |= given
    starts = sorted(prefix.address for prefix in prefixes.values())
    for leaf in spans:
        address, length = prefixes[leaf]
        place = bisect_left(starts, address)
        neighbours = starts[max(place - 1, 0) : place] + starts[place + 1 : place + 2]
        apart = max([24, *(shared_bits(address, other) + 1 for other in neighbours)])
        prefixes[leaf] = Prefix.holding(address, min(length, apart))
    return prefixes


def _check_disjoint(names: Sequence[str], prefixes: Mapping[int, Prefix]) -> None:
    for one, other in pairwise(sorted(prefixes, key=prefixes.__getitem__)):
        if prefixes[one].contains(prefixes[other].address):
            raise NodeError(
                f"the addresses of {names[one]} ({prefixes[one]}) and {names[other]} ({prefixes[other]}) "
                "overlap; each leaf needs a prefix of its own",
                other,
            )


def _add_prefixes(pod: Ints, nic_leaf: Ints, prefixes: dict[int, Prefix]) -> None:
    """Puts each leaf that has no prefix in the first gap after its pod's others."""
    taken = sorted(prefixes.values())
    latest = {number: max(members) for number, members in _by_pod(pod, prefixes).items()}
    leaves, sizes = np.unique(nic_leaf, return_counts=True)
    for leaf, size in zip(leaves.tolist(), sizes.tolist(), strict=True):
        if leaf in prefixes:
            continue
        model = latest.get(pod.item(leaf), taken[-1])
        length = min(model.length, 32 - _bits(size + 2))
        prefix = _first_gap(taken, Prefix.holding(model.address, length)) or _first_gap(
            taken, Prefix(POOL.address, length)
        )
        if prefix is None:
            raise NodeError(f"{POOL} has no room left; give this leaf a `prefix`", leaf)
        insort(taken, prefix)
        prefixes[leaf] = latest[pod.item(leaf)] = prefix


def _first_gap(taken: Sequence[Prefix], candidate: Prefix) -> Prefix | None:
    for other in taken[max(bisect_left(taken, candidate) - 1, 0) :]:
        if other.address >= candidate.address + candidate.size:
            break
        if other.address + other.size > candidate.address:
            candidate = Prefix.holding(other.address + other.size + candidate.size - 1, candidate.length)
    return candidate if POOL.contains(candidate.address) and candidate.length >= POOL.length else None


def _fill_addresses(names: Sequence[str], nics: Nics, prefixes: Mapping[int, Prefix]) -> Ints:
    blocks = np.zeros((len(names), 2), dtype=np.int64)
    blocks[list(prefixes)] = [(prefix.address, prefix.size) for prefix in prefixes.values()]
    base, size = blocks[nics.leaf].T
    given = nics.address > 0
    offset = np.where(given, nics.address - base, 0)
    for nic in np.flatnonzero((offset < 0) | (offset >= size))[:1]:
        leaf = nics.leaf[nic]
        cause = (
            f"{IPv4Address(nics.address.item(nic))} is outside {prefixes[leaf]}, the prefix of {names[leaf]}"
        )
        raise CableError(cause, nics.cable[nic])
    # The prefix's own address may be given, but is never chosen.
    counted = ~given | (offset > 0)
    offset[counted] = fill_numbers(nics.leaf[counted], offset[counted])
    for nic in np.flatnonzero(offset >= size)[:1]:
        leaf = nics.leaf[nic]
        raise CableError(
            f"{prefixes[leaf]}, the prefix of {names[leaf]}, has no address left", nics.cable[nic]
        )
    addresses: Ints = base + offset
    if (repeat := first_repeat(addresses)) is not None:
        raise CableError(
            f"two NICs have the address {IPv4Address(addresses.item(repeat))}", nics.cable[repeat]
        )
    return addresses
