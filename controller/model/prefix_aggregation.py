"""Which NIC has an address, and the fewest IPv4 prefixes that hold a set of NICs and no other.

A prefix may take in unassigned addresses, which is what keeps the count low. So a cover is good only for
the fabric that it was made for. Absent NICs count as others, as they may come back.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from controller.model.addresses import Prefix, outermost
from controller.model.arrays import Ints
from controller.model.fabric import Fabric

# Up to this many NICs, a loop is quicker than the calls to NumPy.
_FEW = 64


class Blocks(NamedTuple):
    """Disjoint prefixes in address order, each with an owner."""

    address: Ints
    length: Ints
    owner: Ints

    @classmethod
    def of(cls, rows: Ints | Sequence[tuple[int, int, int]]) -> Blocks:
        table = np.array(rows, dtype=np.int64).reshape(-1, 3)
        return cls(*table[np.lexsort((table[:, 1], table[:, 0]))].T.copy())

    def cover(self, ranks: Ints) -> list[Prefix]:
        """Of the blocks at these places, which are sorted."""
        prefixes: list[Prefix] = []
        if len(ranks) <= _FEW:
            listed = ranks.tolist()
            ends = [at for at in range(len(listed) - 1) if listed[at + 1] - listed[at] > 1]
        else:
            ends = (ranks[1:] - ranks[:-1] > 1).nonzero()[0].tolist()
        start = 0
        for end in (*ends, len(ranks) - 1) if len(ranks) else ():
            self._cover_run(ranks.item(start), ranks.item(end), prefixes)
            start = end + 1
        return prefixes

    def _cover_run(self, first: int, last: int, prefixes: list[Prefix]) -> None:
        """Splits neighbouring blocks at their first differing bit until no outsider is held."""
        address = self.address
        low = address.item(first)
        if first == last:
            prefixes.append(Prefix(low, self.length.item(first)))
            return
        bits = (low ^ address.item(last)).bit_length()
        start = low >> bits << bits
        holds_earlier = first > 0 and address.item(first - 1) >= start
        holds_later = last + 1 < len(address) and address.item(last + 1) < start + (1 << bits)
        if not (holds_earlier or holds_later):
            prefixes.append(Prefix(start, 32 - bits))
            return
        middle = int(address.searchsorted(start + (1 << bits) // 2))
        self._cover_run(first, middle - 1, prefixes)
        self._cover_run(middle, last, prefixes)


class _NicBlocks(NamedTuple):
    blocks: Blocks
    # By NIC, the place of one of its blocks, or -1 if it has no address.
    rank: Ints
    # The places of all the blocks of the NICs that have further addresses.
    further_ranks: dict[int, list[int]]


_nic_blocks: WeakKeyDictionary[Fabric, _NicBlocks] = WeakKeyDictionary()


def cover(fabric: Fabric, nics: Ints | Sequence[int]) -> list[Prefix]:
    """The prefixes come in address order, each as long as it can be."""
    if len(nics) == 1:
        return nic_prefixes(fabric, int(nics[0]))
    blocks, rank, further_ranks = _blocks_of(fabric)
    members = np.asarray(nics, dtype=np.int64)
    ranks = rank[members]
    if further_ranks:
        more = [each for nic in members.tolist() for each in further_ranks.get(nic, ())]
        ranks = np.append(ranks, np.array(more, dtype=np.int64))
    ranks.sort()
    return blocks.cover(ranks[ranks.searchsorted(0) :] if len(ranks) and ranks.item(0) < 0 else ranks)


def nic_prefixes(fabric: Fabric, nic: int) -> list[Prefix]:
    """All of a NIC's addresses, as disjoint prefixes in order."""
    own = [Prefix(address, 32)] if (address := fabric.nic_address.item(nic)) else []
    if further := fabric.further_addresses.get(nic):
        return outermost([*own, *(each.prefix for each in further)])
    return own


def prefix_counts(fabric: Fabric, nics: Ints) -> Ints:
    """How many prefixes `nic_prefixes` gives each of these, but at least one."""
    if not fabric.further_addresses:
        return np.ones_like(nics)
    further_ranks = _blocks_of(fabric).further_ranks
    return np.array([len(further_ranks.get(nic, (0,))) for nic in nics.tolist()], dtype=np.int64)


def nics_at(fabric: Fabric, addresses: Ints) -> Ints:
    """The NIC that has each address, or -1."""
    address, length, owner = _blocks_of(fabric).blocks
    if not len(address):
        return np.full(len(addresses), -1)
    place = address.searchsorted(addresses, side="right") - 1
    return np.where((addresses ^ address[place]) >> 32 - length[place] == 0, owner[place], -1)


def nic_at(fabric: Fabric, address: int) -> int | None:
    """Only a NIC that is present."""
    nic: int = nics_at(fabric, np.array([address])).item()
    return nic if nic >= 0 and fabric.cable_present[fabric.nic_cable[nic]] else None


def merge_prefixes(prefixes: Iterable[Prefix]) -> list[Prefix]:
    """Joins disjoint prefixes, in address order, without taking in any other address."""
    merged: list[tuple[int, int]] = []
    for address, length in sorted(prefixes):
        while merged and merged[-1] == (address ^ 1 << 32 - length, length):
            address, length = merged.pop()[0], length - 1
        merged.append((address, length))
    return list(map(Prefix._make, merged))


def _blocks_of(fabric: Fabric) -> _NicBlocks:
    if (found := _nic_blocks.get(fabric)) is None:
        further = list(fabric.further_addresses)
        plain = np.setdiff1d(np.flatnonzero(fabric.nic_address), further, assume_unique=True)
        rows = np.column_stack((fabric.nic_address[plain], np.full(len(plain), 32), plain))
        more = [(*prefix, nic) for nic in further for prefix in nic_prefixes(fabric, nic)]
        blocks = Blocks.of(np.vstack((rows, np.array(more, dtype=np.int64).reshape(-1, 3))))
        rank = np.full(len(fabric.nic_address), -1)
        rank[blocks.owner] = np.arange(len(blocks.owner))
        further_ranks: dict[int, list[int]] = {nic: [] for nic in further}
        for place in np.flatnonzero(np.isin(blocks.owner, further)).tolist():
            further_ranks[blocks.owner.item(place)].append(place)
        found = _nic_blocks[fabric] = _NicBlocks(blocks, rank, further_ranks)
    return found
