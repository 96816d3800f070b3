"""Serves a lab's optical switches, as the file that `LabOptics` wrote describes them."""

from __future__ import annotations

import asyncio
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

from aiohttp import web

from controller.devices.ocs.switch_model import Mirrors, PortPair
from controller.model.fabric import OcsTiming
from controller.model.time import system_clock
from mininet_labs import joints
from mininet_labs.ocs.restconf import Emulator


def _repatch(stub_at: dict[int, str], darkened: set[PortPair], lit: set[PortPair]) -> None:
    def stubs(pairs: set[PortPair]) -> list[tuple[str, str]]:
        return [(stub_at[a], stub_at[b]) for a, b in pairs if a in stub_at and b in stub_at]

    parted, joined = [stub for pair in stubs(darkened) for stub in pair], stubs(lit)
    joints.set_lit(parted, False)
    joints.part(parted)
    joints.join(joined)
    joints.set_lit((stub for pair in joined for stub in pair), True)


async def _serve(description: dict[str, Any]) -> None:
    for switch in description["switches"]:
        repatch = partial(_repatch, dict(switch["stubs"]))
        mirrors = Mirrors(OcsTiming(*switch["timing"]), system_clock, repatch)
        runner = Emulator(mirrors, switch["ports"], description["username"], description["password"]).runner()
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", switch["tcp_port"]).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(_serve(json.loads(Path(sys.argv[1]).read_bytes())))
