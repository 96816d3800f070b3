"""The address plan: an address for each NIC, and for each leaf the subnet that holds its NICs' addresses.

Whatever is given is kept, which is also how a recabled fabric keeps its numbers.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from collections.abc import Mapping, Sequence
from ipaddress import IPv4Address
from typing import NamedTuple

import numpy as np

from controller.model.addresses import (
    POINT_TO_POINT,
    FurtherAddress,
    Prefix,
    outermost,
    overlapping,
    shared_bits,
)
from controller.model.arrays import Bools, Ints
from controller.model.prefix_aggregation import Blocks
from controller.topology.errors import CableError, NodeError
from controller.topology.numbering import ordinals
from controller.topology.outline import Nodes

POOL = Prefix(10 << 24, 8)
# Up to this many NICs, people read the addresses: 10.pod.leaf.nic, with leaves and NICs counted from 1.
_LAB_NICS = 254


class Nics(NamedTuple):
    cable: Ints
    host: Ints
    leaf: Ints
    present: Bools
    # 0 where the plan is to choose, and -1 for an absent NIC that has given its address up.
    address: Ints
    # Both by NIC, as in `Fabric`.
    subnet_length: Mapping[int, int]
    further: Mapping[int, tuple[FurtherAddress, ...]]

    def blocks(self, chosen: Bools) -> Blocks:
        """What each of these NICs keeps from all others. That includes the leaf's end of a /31."""
        plain = chosen & (self.address > 0)
        rows: list[tuple[int, int, int]] = []
        for nic in self.subnet_length.keys() | self.further.keys():
            if chosen[nic]:
                length = self.subnet_length.get(nic, 32)
                own = Prefix.holding(self.address.item(nic), length if length in POINT_TO_POINT else 32)
                further = [each.prefix for each in self.further.get(nic, ())]
                rows += [(*prefix, nic) for prefix in outermost(further + [own] * bool(plain[nic]))]
                plain[nic] = False
        table = np.column_stack((self.address[plain], np.full(plain.sum(), 32), np.flatnonzero(plain)))
        return Blocks.of(np.vstack((table, np.array(rows, dtype=np.int64).reshape(-1, 3))))


def plan_addresses(nodes: Nodes, pod: Ints, nics: Nics) -> tuple[Ints, dict[int, Prefix]]:
    """Returns each NIC's address, or 0 if it has none, and each leaf's subnet."""
    if not len(nics.leaf):
        return nics.address, dict(nodes.prefixes)
    if not nodes.prefixes and not nics.address.any():
        address, prefixes = _lay_out(pod, nics.leaf)
        if nics.further:
            _checked_blocks(nodes.names, nics._replace(address=address))
        return address, prefixes
    blocks = _checked_blocks(nodes.names, nics)
    prefixes = _infer_prefixes(nodes, nics)
    _check_inside(nodes.names, nics, prefixes)
    if not nics.address.all():
        taken = list(map(Prefix, blocks.address.tolist(), blocks.length.tolist()))
        _add_prefixes(pod, nics.leaf[nics.present | (nics.address == 0)], prefixes, taken)
        nics = nics._replace(address=_fill_addresses(nodes.names, nics, prefixes, taken))
    return nics.address.clip(0), dict(sorted(prefixes.items()))


def _checked_blocks(names: Sequence[str], nics: Nics) -> Blocks:
    for nic in np.flatnonzero(nics.present & (nics.address < 0))[:1]:
        raise CableError("only an absent link can have `address: none`", nics.cable[nic])
    for nic, further in nics.further.items():
        listed = [Prefix(nics.address.item(nic), 32), *(each.prefix for each in further)]
        if len(set(listed)) < len(listed):
            raise CableError(f"{names[nics.host[nic]]} has an address twice on this NIC", nics.cable[nic])
    blocks = address, length, owner = nics.blocks(np.ones_like(nics.present))
    for at in np.flatnonzero(address[1:] < (address + (1 << 32 - length))[:-1])[:1].tolist():
        one, other = owner[at : at + 2].tolist()
        wide, narrow = (Prefix(address.item(each), length.item(each)) for each in (at, at + 1))
        if nics.address[one] == nics.address[other] > 0:
            cause = f"two NICs have the address {IPv4Address(nics.address.item(one))}"
        else:
            cause = f"two NICs have {narrow}" if wide == narrow else f"{wide} overlaps another NIC's {narrow}"
        hosts = f"one of {names[nics.host[one]]} and one of {names[nics.host[other]]}"
        raise CableError(f"{cause}: {hosts}", nics.cable[max(one, other)])
    return blocks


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


def _infer_prefixes(nodes: Nodes, nics: Nics) -> dict[int, Prefix]:
    """A leaf with addresses but no prefix gets their /24, or less where a neighbour is in the way."""
    spans: dict[int, tuple[int, int]] = {}
    known = nics.present & (nics.address > 0) & ~np.isin(nics.leaf, list(nodes.prefixes))
    for nic in np.flatnonzero(known).tolist():
        leaf, subnet = (
            nics.leaf.item(nic),
            Prefix.holding(nics.address.item(nic), nics.subnet_length.get(nic, 32)),
        )
        low, high = spans.get(leaf, (subnet.address, subnet.last))
        spans[leaf] = min(low, subnet.address), max(high, subnet.last)
    prefixes = {leaf: Prefix.holding(low, shared_bits(low, high)) for leaf, (low, high) in spans.items()}
    prefixes |= {leaf: prefix for leaf, prefix in nodes.prefixes.items() if nodes.present[leaf]}
    # An absent leaf keeps its prefix only until some of it is wanted.
    wanted = outermost(
        [*prefixes.values(), *(each.prefix for some in nics.further.values() for each in some)]
    )
    prefixes |= {leaf: prefix for leaf, prefix in nodes.prefixes.items() if not overlapping(wanted, prefix)}
    starts = sorted(prefix.address for prefix in prefixes.values())
    for leaf in spans:
        address, length = prefixes[leaf]
        place = bisect_left(starts, address)
        neighbours = starts[max(place - 1, 0) : place] + starts[place + 1 : place + 2]
        apart = max([24, *(shared_bits(address, other) + 1 for other in neighbours)])
        prefixes[leaf] = Prefix.holding(address, min(length, apart))
    return prefixes


def _check_inside(names: Sequence[str], nics: Nics, prefixes: Mapping[int, Prefix]) -> None:
    subnets = np.zeros((len(names), 2), dtype=np.int64)
    for leaf, prefix in prefixes.items():
        subnets[leaf] = prefix.address, prefix.mask
    base, mask = subnets[nics.leaf].T
    for nic in np.flatnonzero(nics.present & (nics.address > 0) & (nics.address & mask != base))[:1]:
        leaf, address = nics.leaf[nic], IPv4Address(nics.address.item(nic))
        cause = f"{address} is outside {prefixes[leaf]}, the prefix of {names[leaf]}"
        raise CableError(
            f"{cause}; widen that, or give {names[nics.host[nic]]} an address in it", nics.cable[nic]
        )


def _is_stretched(subnet: Prefix) -> bool:
    """Whether it only spans addresses that are far apart, and so is no guide to choosing more."""
    return subnet.length < POOL.length or subnet == POOL


def _add_prefixes(pod: Ints, nic_leaf: Ints, prefixes: dict[int, Prefix], blocks: list[Prefix]) -> None:
    """Puts each leaf that has no prefix in the first gap after its pod's others."""
    usual = {leaf: prefix for leaf, prefix in prefixes.items() if not _is_stretched(prefix)}
    taken = outermost([*usual.values(), *blocks])
    latest = {pod.item(leaf): usual[leaf] for leaf in sorted(usual, key=usual.__getitem__)}
    highest = max(usual.values(), default=Prefix(POOL.address, 24))
    leaves, sizes = np.unique(nic_leaf, return_counts=True)
    for leaf, size in zip(leaves.tolist(), sizes.tolist(), strict=True):
        if leaf in prefixes:
            continue
        model = latest.get(pod.item(leaf), highest)
        length = min(model.length, 32 - _bits(size + 2))
        prefix = _first_gap(taken, Prefix.holding(model.address, length)) or _first_gap(
            taken, Prefix(POOL.address, length)
        )
        if prefix is None:
            raise NodeError(f"{POOL} has no room left; give this leaf a `prefix`", leaf)
        insort(taken, prefix)
        prefixes[leaf] = latest[pod.item(leaf)] = prefix
        highest = max(highest, prefix)


def _first_gap(taken: Sequence[Prefix], candidate: Prefix) -> Prefix | None:
    for other in taken[max(bisect_left(taken, candidate) - 1, 0) :]:
        if other.address >= candidate.address + candidate.size:
            break
        if other.address + other.size > candidate.address:
            candidate = Prefix.holding(other.address + other.size + candidate.size - 1, candidate.length)
    return candidate if POOL.contains(candidate.address) and candidate.length >= POOL.length else None


def _fill_addresses(
    names: Sequence[str], nics: Nics, prefixes: Mapping[int, Prefix], taken: Sequence[Prefix]
) -> Ints:
    """Gives each NIC that lacks an address the lowest that is free in its leaf's subnet."""
    addresses, chosen = nics.address.copy(), set[int]()
    tried: dict[Prefix, int] = {}
    # From its start, a subnet that is wider than any site's would give addresses such as 0.0.0.1.
    for nic in np.flatnonzero(nics.present & (addresses > 0)).tolist():
        if (subnet := prefixes[nics.leaf.item(nic)]).length < POOL.length:
            tried.setdefault(subnet, addresses.item(nic))
    for nic in np.flatnonzero(addresses == 0).tolist():
        subnet = prefixes[leaf := nics.leaf.item(nic)]
        # The subnet's own address may be given, but is never chosen.
        address = tried.get(subnet, subnet.address) + 1
        while address <= subnet.last:
            if not (block := overlapping(taken, Prefix(address, 32))) and address not in chosen:
                break
            address = (block[0].last if block else address) + 1
        else:
            cause = f"{subnet}, the prefix of {names[leaf]}, has no address left for {names[nics.host[nic]]}"
            raise CableError(f"{cause}; give it an `address`, or the leaf a wider `prefix`", nics.cable[nic])
        addresses[nic] = tried[subnet] = address
        chosen.add(address)
    return addresses
