"""IPv4 prefixes as integers, which is how the compiler and the twin handle them."""

from __future__ import annotations

from ipaddress import IPv4Address
from typing import NamedTuple

# Hosts send to this MAC, and receive from it: to them the whole fabric is one router.
GATEWAY_MAC = 0x02_57_46_00_00_01


class Prefix(NamedTuple):
    address: int
    length: int

    @classmethod
    def holding(cls, address: int, length: int) -> Prefix:
        return cls(address & cls(0, length).mask, length)

    @property
    def size(self) -> int:
        return 1 << (32 - self.length)

    @property
    def mask(self) -> int:
        return (0xFFFF_FFFF << (32 - self.length)) & 0xFFFF_FFFF

    def contains(self, address: int) -> bool:
        return address & self.mask == self.address

    def __str__(self) -> str:
        return f"{IPv4Address(self.address)}/{self.length}"


EVERYWHERE = Prefix(0, 0)


def shared_bits(one: int, other: int) -> int:
    """The length of the longest prefix that holds both addresses."""
    return 32 - (one ^ other).bit_length()


def format_mac(mac: int) -> str:
    return mac.to_bytes(6).hex(":")
