"""Reads a router through FRR's shell, over one ssh connection. In view mode, the shell cannot write."""

from __future__ import annotations

import asyncio
import json
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from ipaddress import IPv4Address, IPv4Interface
from typing import Any, NamedTuple

from controller.devices.bgp.routes import COMMUNITY, BgpPath, HeldPath, Hops, RoutingTable
from controller.devices.driver import DeviceError
from controller.model.addresses import POINT_TO_POINT, Prefix
from intents.errors import shortened

# Without the last two words, every command would be added to a file on the router.
COMMAND = ("vtysh", "-u", "-H", "/dev/null")
# A comment. The shell echoes it once it has finished the command before.
_END = b"!end-of-answer\n"
_MOST_BYTES = 256 << 20
_PATIENCE_S = 20
# ZEBRA_FLAG_IBGP in FRR's zclient.h.
_FROM_IBGP = 0x04
# For a next hop that leaves by no port of the topology.
ELSEWHERE = -1


class RouterInterface(NamedTuple):
    # It has a carrier, and any BGP session on it is established.
    up: bool
    # Its own address and its neighbour's, if it is numbered from a /31 or a /30.
    ends: tuple[int, int] | None


class Vtysh:
    """Ask one thing at a time."""

    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self._process = process

    @classmethod
    @asynccontextmanager
    async def open(cls, remote_shell: Sequence[str], address: str) -> AsyncIterator[Vtysh]:
        pipe = asyncio.subprocess.PIPE
        try:
            process = await asyncio.create_subprocess_exec(
                *remote_shell,
                address,
                *COMMAND,
                stdin=pipe,
                stdout=pipe,
                stderr=asyncio.subprocess.STDOUT,
                limit=_MOST_BYTES,
            )
        except OSError as error:
            raise DeviceError(f"cannot run {remote_shell[0]}: {error.strerror}") from None
        try:
            shell = cls(process)
            # Passes over any banner.
            await shell._ask("!")
            yield shell
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def as_number(self) -> int:
        if not (number := (await self._show("bgp ipv4 unicast summary")).get("as")):
            raise DeviceError("it runs no BGP for IPv4 in its default VRF")
        return int(number)

    async def interfaces(self) -> dict[str, RouterInterface]:
        return parse_interfaces(await self._show("interface"), await self._show("bgp ipv4 unicast summary"))

    async def table(self, ports: Mapping[str, int], lately: Collection[Prefix]) -> RoutingTable:
        """`ports` is by interface. `lately` were Weft's, and may forward a moment after BGP drops them."""
        routes = await self._show("ip route")
        return parse_table(routes, await self._show(f"bgp ipv4 unicast community {COMMUNITY}"), ports, lately)

    async def _show(self, what: str) -> Any:
        answer = await self._ask(f"show {what} json")
        try:
            return json.JSONDecoder().raw_decode(answer, answer.index("{"))[0]
        except ValueError:
            raise DeviceError(f"`show {what} json` gave: {_gist(answer)}") from None

    async def _ask(self, command: str) -> str:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin
        assert stdout
        try:
            stdin.write(command.encode() + b"\n" + _END)
            async with asyncio.timeout(_PATIENCE_S):
                return (await stdout.readuntil(_END)).removesuffix(_END).decode(errors="replace")
        except asyncio.IncompleteReadError as error:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._process.wait(), 1)
            said = _gist(error.partial.decode(errors="replace"))
            raise DeviceError(f"cannot run vtysh on it: {said or 'the connection closed'}") from None
        except (TimeoutError, asyncio.LimitOverrunError, asyncio.CancelledError) as error:
            # The rest of this answer would be taken for the next one.
            with suppress(ProcessLookupError):
                self._process.kill()
            if isinstance(error, asyncio.CancelledError):
                raise
            raise DeviceError(f"vtysh gave no whole answer in {_PATIENCE_S} s") from None


def parse_interfaces(interfaces: Any, summary: Any) -> dict[str, RouterInterface]:
    down = {peer for peer, facts in summary.get("peers", {}).items() if facts.get("state") != "Established"}
    found = {}
    for name, facts in interfaces.items():
        addresses = (each["address"] for each in facts.get("ipAddresses", ()))
        ends = next(filter(None, (_ends(IPv4Interface(each)) for each in addresses if ":" not in each)), None)
        peers = {name, str(IPv4Address(ends[1]))} if ends else {name}
        found[name] = RouterInterface(facts.get("operationalStatus") == "up" and not peers & down, ends)
    return found


def parse_table(
    routes: Any, announced: Any, ports: Mapping[str, int], lately: Collection[Prefix] = ()
) -> RoutingTable:
    paths = {
        BgpPath(_prefix(prefix), int(IPv4Address(path["nexthops"][0]["ip"])), path["peerId"]): HeldPath(
            path.get("locPrf", 0), path.get("stale", False)
        )
        for prefix, held in announced.get("routes", {}).items()
        for path in held
    }
    own = {*(path.prefix for path in paths), *lately}
    site: dict[Prefix, Hops] = {}
    steered: dict[Prefix, Hops] = {}
    for text, candidates in routes.items():
        prefix = _prefix(text)
        for route in candidates:
            if route.get("selected") and route.get("installed"):
                hops = {
                    ports.get(hop.get("interfaceName"), ELSEWHERE): hop.get("weight") or 1
                    for hop in route.get("nexthops", ())
                    if hop.get("fib") and hop.get("active") and not hop.get("recursive")
                }
                is_own = prefix in own and route.get("internalFlags", 0) & _FROM_IBGP
                (steered if is_own else site)[prefix] = hops
    return RoutingTable(site, steered, paths)


def _ends(address: IPv4Interface) -> tuple[int, int] | None:
    length = address.network.prefixlen
    return (int(address), int(address) ^ (1 << 32 - length) - 1) if length in POINT_TO_POINT else None


def _prefix(text: str) -> Prefix:
    address, _, length = text.partition("/")
    return Prefix(int(IPv4Address(address)), int(length))


def _gist(text: str) -> str:
    return shortened(" ".join("".join(c if c.isprintable() else " " for c in text).split()), 200)
