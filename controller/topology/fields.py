"""Parses the values that only topology files have."""

from __future__ import annotations

import re
from collections.abc import Callable
from fractions import Fraction
from ipaddress import IPv4Interface, IPv4Network

from controller.model.addresses import Prefix
from intents.errors import InputError
from intents.syntax import hostlist
from intents.syntax.units import parse_rate


def reserve(value: str) -> Callable[[int], int]:
    """A percentage or a rate, as the function from a link's speed to what is held back."""
    match = re.fullmatch(r"(\d+(?:[.,]\d+)?)\s*(%?)", value)
    if not match:
        if not value[-1:].isalpha():
            raise InputError(f"expected a percentage from 0% to 100%, not {value!r}")
        return fixed_reserve(parse_rate(value))
    percent = Fraction(match[1].replace(",", "."))
    if percent > 100:
        raise InputError(f"expected a percentage from 0% to 100%, not {value!r}")
    if 0 < percent < 1 and not match[2]:
        raise InputError(f"{value} is ambiguous; write {value}% or {float(percent * 100):g}%")
    return lambda speed: speed * percent // 100


def fixed_reserve(rate_bps: int) -> Callable[[int], int]:
    return lambda speed: rate_bps


def nic_address(value: str) -> tuple[int, int]:
    """The address, or -1 for `none`, and the length of its subnet."""
    if value == "none":
        return -1, 32
    parsed = _interface(value, "an IPv4 address such as 10.0.1.1 or 172.16.0.1/31")
    subnet = parsed.network
    if subnet.prefixlen < 31 and parsed.ip in (subnet.network_address, subnet.broadcast_address):
        raise InputError(f"a NIC cannot have {parsed.ip}, which is the first or last address of {subnet}")
    return int(parsed.ip), subnet.prefixlen


def address_range(value: str) -> Prefix:
    parsed = _interface(value, "an IPv4 address or a range such as 10.244.1.0/24")
    if parsed.ip != parsed.network.network_address:
        raise InputError(f"{value} is ambiguous; write {parsed.ip} for one address, or {parsed.network}")
    return Prefix(int(parsed.ip), parsed.network.prefixlen)


def _interface(value: str, expected: str) -> IPv4Interface:
    try:
        parsed = IPv4Interface(value)
    except ValueError:
        raise InputError(f"expected {expected}, not {value!r}") from None
    address = parsed.ip
    if address.is_unspecified or address.is_multicast or address.is_loopback or address.is_reserved:
        raise InputError(f"a NIC cannot have the address {address}")
    if parsed.network.prefixlen < 8:
        raise InputError(f"{value} is wider than a /8")
    return parsed


def prefix(value: str) -> Prefix:
    try:
        network = IPv4Network(value)
    except ValueError as error:
        raise InputError(f"expected an IPv4 prefix such as 10.0.1.0/24: {error}") from None
    return Prefix(int(network.network_address), network.prefixlen)


def mac(value: str) -> int:
    if not re.fullmatch(r"[0-9a-f][02468ace]([:-][0-9a-f]{2}){5}", value.lower()):
        raise InputError(f"expected a unicast MAC address such as 02:00:00:00:00:01, not {value!r}")
    return int(re.sub("[:-]", "", value), 16)


def interfaces(value: str, count: int) -> list[str]:
    """The names of `count` ports: a list of them all, or the first, from which the rest count up."""
    listed = hostlist.count(value)
    if not value.isprintable():
        raise InputError(f"{value[:60]!r} cannot name an interface")
    if listed == count:
        return hostlist.expand(value)
    if listed == 1 and (match := re.fullmatch(r"(.*?)([0-9]{1,9})", hostlist.expand(value)[0])):
        stem, first = match.groups()
        return [stem + str(int(first) + step).zfill(len(first)) for step in range(count)]
    raise InputError(
        f"each node at this end has {count:,} of these cables, so name that many interfaces, not {listed:,}"
    )
