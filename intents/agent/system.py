"""Runs `ip`, `nft` and `tc`, and finds the host's interfaces."""

from __future__ import annotations

import json
import subprocess
from ipaddress import IPv4Address
from typing import Any, NamedTuple

from intents.errors import WeftError

ETHERNET_HEADER_BYTES = 14
_PACKAGES = {"ip": "iproute2", "tc": "iproute2", "nft": "nftables"}
_TIMEOUT_S = 60


class AgentError(WeftError):
    """The host refused something."""


class HostInterface(NamedTuple):
    number: int
    name: str
    mtu: int
    addresses: frozenset[int]


def run(*command: str, script: str = "") -> str:
    try:
        done = subprocess.run(
            command, input=script, capture_output=True, text=True, errors="replace", timeout=_TIMEOUT_S
        )
    except FileNotFoundError:
        raise AgentError(f"{command[0]} is not on the path; install {_PACKAGES[command[0]]}") from None
    except (OSError, subprocess.TimeoutExpired) as error:
        raise AgentError(f"{command[0]} failed: {error}") from None
    if done.returncode:
        cause = next(iter(done.stderr.strip().splitlines()), f"status {done.returncode}")
        hint = "; the agent needs CAP_NET_ADMIN" * ("not permitted" in done.stderr)
        raise AgentError(f"{command[0]} failed: {cause}{hint}")
    return done.stdout


def ask(program: str, *words: str) -> Any:
    return json.loads(run(program, "-j", *words) or "[]")


def interfaces() -> list[HostInterface]:
    return [
        HostInterface(
            each["ifindex"],
            each["ifname"],
            each["mtu"],
            frozenset(int(IPv4Address(a["local"])) for a in each["addr_info"] if a.get("family") == "inet"),
        )
        for each in ask("ip", "address", "show")
        if each.get("link_type") != "loopback"
    ]


def gateways() -> frozenset[IPv4Address]:
    routes = ask("ip", "-4", "route", "show", "table", "all")
    hops = (hop for route in routes for hop in route.get("nexthops", [route]))
    return frozenset(IPv4Address(hop["gateway"]) for hop in hops if "gateway" in hop)
