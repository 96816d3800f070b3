"""One ExaBGP, which dials every router and listens nowhere. It remembers no route: the routers do that."""

from __future__ import annotations

import asyncio
import base64
import json
import logging
import os
import pwd
import re
import shlex
import shutil
import socket
import struct
import sys
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from ipaddress import IPv4Address
from pathlib import Path

from controller.devices.bgp.options import ControllerOptions
from controller.devices.bgp.routes import COMMUNITY, BgpPath, PathAttributes
from controller.devices.driver import DeviceError

log = logging.getLogger(__name__)

_BGP_PORT = 179
_START_S = 30
_RETRY_S = 1
_GATHERING_S = 2
# A router drops the routes of the second session this soon after the controller's machine falls silent.
_HOLD_S = 9, 3
_SETTINGS = {
    "exabgp_api_ack": "false",
    "exabgp_api_cli": "false",
    "exabgp_api_respawn": "false",
    "exabgp_api_terminate": "true",
    "exabgp_daemon_daemonize": "false",
    "exabgp_log_destination": "stdout",
    "exabgp_log_level": "ERR",
    "exabgp_log_short": "true",
    "exabgp_tcp_bind": "",
}


class Speaker:
    """`routers` gives each address its restart time. ExaBGP runs for as long as anybody is `listening`."""

    def __init__(self, routers: Mapping[str, int], options: ControllerOptions) -> None:
        self._routers, self._options = routers, options
        self._listeners: dict[str, Callable[[], None]] = {}
        self._task: asyncio.Task[None] | None = None
        self._commands: asyncio.StreamWriter | None = None
        self._sources: dict[str, tuple[str, ...]] = {}
        # By router and source, a number that is new each time that the session is established.
        self._sessions: dict[tuple[str, str], int] = {}
        self._established = 0
        self._failure = ""
        self._as_numbers: dict[str, int] = {}
        self._outdated = asyncio.Event()

    @asynccontextmanager
    async def listening(self, router: str, heard: Callable[[], None]) -> AsyncIterator[None]:
        """`heard` is called when a session with the router comes or goes, or the router's routes change."""
        self._listeners[router] = heard
        if self._task is None:
            self._as_numbers, self._outdated = {}, asyncio.Event()
            self._task = asyncio.create_task(self._keep_running())
        try:
            yield
        finally:
            del self._listeners[router]
            if not self._listeners:
                task, self._task = self._task, None
                task.cancel()
                await asyncio.wait([task])

    def peer_with(self, router: str, as_number: int) -> None:
        """A new router or AS restarts ExaBGP, so the first ones are given a moment to gather."""
        if self._as_numbers.get(router) != as_number:
            self._as_numbers[router] = as_number
            self._outdated.set()

    def sources(self, router: str) -> tuple[str, ...]:
        """The first restarts gracefully, and any second does not."""
        return self._sources.get(router, ())

    def session(self, router: str, source: str) -> int:
        """0 while it is down."""
        return self._sessions.get((router, source), 0)

    def problem(self, router: str) -> str:
        if self._failure or not self._commands:
            return self._failure or "ExaBGP is starting"
        if not (sources := self.sources(router)):
            return f"this machine has no route to {router}"
        return "" if self.session(router, sources[0]) else f"it has no BGP session with {sources[0]}"

    def announce(self, router: str, path: BgpPath, attributes: PathAttributes) -> None:
        words = f"local-preference {attributes.preference} community [ no-advertise {COMMUNITY} ]"
        if attributes.weight:
            # Link bandwidth: its type, an AS, and bytes a second.
            bandwidth = struct.pack("!HHf", 0x4004, 64512, attributes.weight * 1e6)
            words += f" extended-community [ 0x{bandwidth.hex()} ]"
        self._send(router, path.source, f"announce {_route(path)} {words}")

    def withdraw(self, router: str, path: BgpPath) -> None:
        self._send(router, path.source, f"withdraw {_route(path)}")

    def end_restart(self, router: str, source: str) -> None:
        """The router then drops what it kept from the last session and has not been sent again."""
        self._send(router, source, "announce eor ipv4 unicast")

    def _send(self, router: str, source: str, command: str) -> None:
        if self._commands and self.session(router, source):
            self._commands.write(f"neighbor {router} local-ip {source} {command}\n".encode())

    async def _keep_running(self) -> None:
        await self._outdated.wait()
        while True:
            with suppress(TimeoutError):
                while len(self._as_numbers) < len(self._routers):
                    self._outdated.clear()
                    await asyncio.wait_for(self._outdated.wait(), _GATHERING_S)
            self._outdated.clear()
            try:
                await self._run()
            except (DeviceError, OSError) as error:
                self._failure = str(error)
            finally:
                self._commands = None
                self._sessions.clear()
            for heard in self._listeners.values():
                heard()
            await asyncio.sleep(0 if self._outdated.is_set() else _RETRY_S)

    async def _run(self) -> None:
        program = shutil.which("exabgp") or shutil.which("exabgp", path="/usr/sbin:/usr/local/sbin")
        if not program:
            raise DeviceError("exabgp is not installed; install the exabgp package")
        self._sources = {router: self._options.sources or _source_toward(router) for router in self._routers}
        with (
            tempfile.TemporaryDirectory(prefix="weft-bgp-") as scratch,
            socket.socket(socket.AF_UNIX) as door,
        ):
            door.bind(f"{scratch}/socket")
            door.listen()
            door.setblocking(False)
            self._write_files(scratch)
            process = await asyncio.create_subprocess_exec(
                program,
                f"{scratch}/exabgp.conf",
                env=os.environ | _SETTINGS | {"exabgp_daemon_user": pwd.getpwuid(os.getuid()).pw_name},
                stdin=asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=asyncio.subprocess.STDOUT,
                # Ctrl-C is for the controller.
                start_new_session=True,
            )
            last_words: deque[str] = deque(maxlen=3)
            tasks = [
                asyncio.create_task(_log_output(process, last_words)),
                asyncio.create_task(self._converse(door, scratch)),
                asyncio.create_task(self._outdated.wait()),
            ]
            try:
                for ended in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
                if not self._outdated.is_set():
                    raise DeviceError(f"ExaBGP ended: {'; '.join(last_words) or 'it gave no reason'}")
            finally:
                for task in tasks:
                    task.cancel()
                # Sessions must close with no NOTIFICATION, which would make the routers drop the pins.
                with suppress(ProcessLookupError):
                    process.kill()
                await asyncio.wait(tasks)
                await process.wait()

    async def _converse(self, door: socket.socket, scratch: str) -> None:
        try:
            async with asyncio.timeout(_START_S):
                connection, _ = await asyncio.get_running_loop().sock_accept(door)
        except TimeoutError:
            raise DeviceError(f"ExaBGP did not start in {_START_S} s") from None
        # Now, so that a controller that is killed leaves no password behind.
        shutil.rmtree(scratch)
        events, commands = await asyncio.open_unix_connection(sock=connection, limit=1 << 20)
        self._commands, self._failure = commands, ""
        beating = asyncio.create_task(_beat(commands))
        try:
            async for line in events:
                with suppress(ValueError, KeyError, TypeError):
                    self._hear(line)
        finally:
            beating.cancel()
            commands.close()

    def _hear(self, line: bytes) -> None:
        neighbour = json.loads(line)["neighbor"]
        key = router, _ = neighbour["address"]["peer"], neighbour["address"]["local"]
        if neighbour.get("state") == "up":
            self._established += 1
            self._sessions[key] = self._established
        elif "state" in neighbour and not self._sessions.pop(key, 0):
            return
        self._listeners[router]()

    def _write_files(self, scratch: str) -> None:
        relay = [sys.executable, "-IS", str(Path(__file__).with_name("relay.py")), f"{scratch}/socket"]
        Path(scratch, "relay").write_text(f"exec {shlex.join(relay)}\n")
        secret = base64.b64encode(os.fsencode(self._options.password)).decode()
        lines = ["process weft {", f'run /bin/sh "{scratch}/relay";', "encoder json;", "}"]
        for router, number in self._as_numbers.items():
            restart_s = self._routers[router]
            for source, hold_s, is_first in zip(self._sources[router], _HOLD_S, (True, False), strict=False):
                lines += [
                    f"neighbor {router} {{",
                    f"router-id {source}; local-address {source}; hold-time {hold_s};",
                    f"local-as {number}; peer-as {number};",
                    "adj-rib-in false; adj-rib-out false; manual-eor true;",
                    *([f'md5-password "{secret}"; md5-base64 true;'] if secret else []),
                    "family { ipv4 unicast; }",
                    f"capability {{ add-path send; {f'graceful-restart {restart_s};' * is_first} }}",
                    "api { processes [ weft ]; neighbor-changes;",
                    "receive { packets; update; } }" if is_first else "}",
                    "}",
                ]
        # ExaBGP reads one statement from each line.
        Path(scratch, "exabgp.conf").write_text(re.sub("([;{}]) ", "\\1\n", "\n".join(lines)) + "\n")


def _route(path: BgpPath) -> str:
    # A path's identifier is its next hop, so it is the same after a restart.
    next_hop = IPv4Address(path.next_hop)
    return f"route {path.prefix} path-information {next_hop} next-hop {next_hop}"


def _source_toward(router: str) -> tuple[str, ...]:
    """Asks the kernel, and sends nothing."""
    with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.connect((router, _BGP_PORT))
        return (probe.getsockname()[0],)
    return ()


async def _beat(commands: asyncio.StreamWriter) -> None:
    while True:
        commands.write(b"\n")
        await asyncio.sleep(1)


async def _log_output(process: asyncio.subprocess.Process, last_words: deque[str]) -> None:
    assert process.stdout
    async for line in process.stdout:
        if text := line.decode(errors="replace").strip():
            log.debug("ExaBGP: %s", text)
            last_words.append(text)
    await process.wait()
