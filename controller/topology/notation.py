"""Writes values the way a topology file spells them, losing nothing, and counts and lists for notes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from ipaddress import IPv4Address

from controller.model.fabric import Fabric


def _in_largest_unit(amount: int, units: Mapping[str, int]) -> str:
    unit = next(name for name, size in units.items() if amount % size == 0)
    return f"{amount // units[unit]}{unit}"


def rate(bps: int) -> str:
    return _in_largest_unit(bps, {"Gbps": 10**9, "Mbps": 10**6, "kbps": 10**3, "bps": 1})


def time(ns: int) -> str:
    return _in_largest_unit(ns, {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1})


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("ch") else "s")


def some(names: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:3]) + (", ..." if len(distinct) > 3 else "")


def nic_address(fabric: Fabric, nic: int) -> str:
    address, length = fabric.nic_address.item(nic), fabric.subnet_length.get(nic)
    return f"{IPv4Address(address)}{f'/{length}' if length else ''}" if address else "none"
