"""IPv4 prefixes as integers, which is how the compiler and the twin handle them."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address
from typing import NamedTuple

# Hosts send to this MAC, and receive from it: to them the whole fabric is one router.
GATEWAY_MAC = 0x02_57_46_00_00_01
# The lengths of a subnet that holds only a NIC and its leaf's port.
POINT_TO_POINT = (30, 31)


class Prefix(NamedTuple):
    address: int
    length: int

    @classmethod
    def holding(cls, address: int, length: int) -> Prefix:
        return cls(address >> 32 - length << 32 - length, length)

    @property
    def size(self) -> int:
        return 1 << (32 - self.length)

    @property
    def last(self) -> int:
        return self.address + self.size - 1

    @property
    def mask(self) -> int:
        return (0xFFFF_FFFF << (32 - self.length)) & 0xFFFF_FFFF

    def contains(self, address: int) -> bool:
        return address & self.mask == self.address

    def __str__(self) -> str:
        return f"{IPv4Address(self.address)}/{self.length}"


EVERYWHERE = Prefix(0, 0)


class FurtherAddress(NamedTuple):
    """An address or a range behind a NIC. `mac` is 0 unless it has its own, like a virtual function."""

    prefix: Prefix
    mac: int = 0


def address_step(subnet_length: int) -> int:
    """How far it is from one NIC's address to the next NIC's."""
    return 1 << 32 - subnet_length if subnet_length in POINT_TO_POINT else 1


def outermost(prefixes: Iterable[Prefix]) -> list[Prefix]:
    """Those that lie in no other, in order."""
    kept: list[Prefix] = []
    for prefix in sorted(prefixes):
        if not (kept and kept[-1].contains(prefix.address)):
            kept.append(prefix)
    return kept


def overlapping(disjoint: Sequence[Prefix], prefix: Prefix) -> Sequence[Prefix]:
    """Of these, which are in order, the one that holds the prefix or all that it holds."""
    first = bisect_left(disjoint, prefix)
    if first and disjoint[first - 1].contains(prefix.address):
        return disjoint[first - 1 : first]
    return disjoint[first : bisect_right(disjoint, (prefix.last, 32))]


def shared_bits(one: int, other: int) -> int:
    """The length of the longest prefix that holds both addresses."""
    return 32 - (one ^ other).bit_length()


def format_range(prefix: Prefix) -> str:
    """A single address goes without its length."""
    return str(prefix).removesuffix("/32")


def format_mac(mac: int) -> str:
    return mac.to_bytes(6).hex(":")
