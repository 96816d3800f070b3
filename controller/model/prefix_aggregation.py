"""The fewest IPv4 prefixes that hold a set of NICs and no other.

A prefix may take in unassigned addresses, which is what keeps the count low. So a cover is good only for
the fabric that it was made for. Absent NICs count as others, as they may come back.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from controller.model.addresses import Prefix, shared_bits
from controller.model.arrays import Ints
from controller.model.fabric import Fabric


class _Blocks(NamedTuple):
    """The NICs' addresses in order. `rank` gives a NIC's place among them."""

    address: Ints
    rank: Ints


_nic_blocks: WeakKeyDictionary[Fabric, _Blocks] = WeakKeyDictionary()


def cover(fabric: Fabric, nics: Ints | Sequence[int]) -> list[Prefix]:
    """The prefixes come in address order, each as long as it can be."""
    if len(nics) == 1:
        return [Prefix(int(fabric.nic_address[nics[0]]), 32)]
    if fabric not in _nic_blocks:
        addresses, rank = np.unique(fabric.nic_address, return_inverse=True)
        _nic_blocks[fabric] = _Blocks(addresses, rank)
    return _cover(_nic_blocks[fabric], nics)


def _cover(blocks: _Blocks, members: Ints | Sequence[int]) -> list[Prefix]:
    ranks = np.sort(blocks.rank[np.asarray(members, dtype=np.int64)])
    ranks = ranks[ranks.searchsorted(0) :]
    prefixes: list[Prefix] = []
    start = 0
    for end in [*(ranks[1:] - ranks[:-1] > 1).nonzero()[0].tolist(), len(ranks) - 1] if len(ranks) else ():
        _cover_run(blocks, ranks.item(start), ranks.item(end), prefixes)
        start = end + 1
    return prefixes


def _cover_run(blocks: _Blocks, first: int, last: int, prefixes: list[Prefix]) -> None:
    """Covers neighbouring blocks, splitting them at their first differing bit until no outsider is held."""
    address = blocks.address
    low = address.item(first)
    if first == last:
        prefixes.append(Prefix(low, 32))
        return
    prefix = Prefix.holding(low, shared_bits(low, address.item(last)))
    holds_earlier = first > 0 and prefix.contains(address.item(first - 1))
    holds_later = last + 1 < len(address) and prefix.contains(address.item(last + 1))
    if not (holds_earlier or holds_later):
        prefixes.append(prefix)
        return
    middle = int(address.searchsorted(prefix.address + prefix.size // 2))
    _cover_run(blocks, first, middle - 1, prefixes)
    _cover_run(blocks, middle, last, prefixes)
