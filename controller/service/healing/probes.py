"""Probes on every link between two switches, which find links that are silent or lead to the wrong place.

Misses are counted in rounds, not in time, so a controller that stalls accuses nobody.
"""

from __future__ import annotations

import asyncio
import secrets
import struct
from collections.abc import Callable

import numpy as np

from controller.devices.driver import DeviceError
from controller.model.fabric import Fabric, Kind
from controller.model.rules import Table
from controller.service.enforcement.switches import Switches
from controller.service.healing.faults import FaultTracker, Reason, Sign
from controller.service.healing.ports import links_by_port
from intents.model import Steering

ROUND_S = 0.2
SILENT_ROUNDS = 8
# By then its switches are read back, in case it is only their rules that have gone.
_SUSPECT_ROUNDS = 2
# A link that has missed a probe gets several a round, so that mere congestion does not condemn it.
_BURST = 3
# A larger fabric takes turns. Links that have missed a probe go in every round.
_LINKS_PER_ROUND = 256
_TWIN_LINKS_PER_ROUND = 32
# This controller's random mark, and the link that the probe was sent on.
_PAYLOAD = struct.Struct("!8sI")


class Prober:
    def __init__(
        self, fabric: Fabric, switches: Switches, may_send: Callable[[], bool], faults: FaultTracker
    ) -> None:
        self._fabric = fabric
        # By link, what was found on it that differs from the topology.
        self.miswired: dict[int, str] = {}
        self._switches = switches
        self._may_send = may_send
        self._faults = faults
        self._mark = secrets.token_bytes(8)
        trunk = fabric.cable_present & (fabric.kind[fabric.end_a] == fabric.kind[fabric.end_b])
        self._links = np.flatnonzero(np.repeat(trunk, 2))
        self._turn = 0
        # By link, the rounds of probes that have gone unanswered.
        self._missed: dict[int, int] = {}
        # Only where it can find out that they have been mended.
        for cable, fault in (
            faults.by_cable.items() if switches.twin or fabric.steering is Steering.LABEL else ()
        ):
            if fault.reason in (Reason.SILENT, Reason.MISWIRED):
                for link in (2 * cable, 2 * cable + 1):
                    faults.accuse(cable, ("probe", link), Sign(fault.reason, fault.message))
                    self._missed[link] = 0
        switches.on_probe.listen(self._received)

    async def run(self) -> None:
        while len(self._links):
            await asyncio.sleep(ROUND_S)
            if self._may_send():
                await self.probe()

    async def probe(self) -> None:
        """One round."""
        budget = _TWIN_LINKS_PER_ROUND if self._switches.all_modelled else _LINKS_PER_ROUND
        places = (self._turn + np.arange(min(budget, len(self._links)))) % len(self._links)
        self._turn = int(places[-1]) + 1
        by_switch: dict[int, list[int]] = {}
        for link in {*self._links[places].tolist(), *self._missed}:
            if not self._can_probe(link):
                self._missed.pop(link, None)
                continue
            missed = self._missed.get(link, 0)
            if missed == _SUSPECT_ROUNDS:
                for end in (link, link ^ 1):
                    self._switches.reconciler.audit_soon(self._fabric.link_source.item(end))
            if missed >= SILENT_ROUNDS and link not in self.miswired:
                sign = Sign(Reason.SILENT, f"{self._fabric.describe_cable(link >> 1)} carries no probes")
                self._faults.accuse(link >> 1, ("probe", link), sign)
            self._missed[link] = missed + 1
            copies = _BURST if 0 < missed < SILENT_ROUNDS else 1
            by_switch.setdefault(self._fabric.link_source.item(link), []).extend([link] * copies)
        await asyncio.gather(*(self._send(switch, links) for switch, links in by_switch.items()))

    async def _send(self, switch: int, links: list[int]) -> None:
        driver = self._switches.drivers[switch]
        unsent = set(links)
        try:
            async with asyncio.timeout(ROUND_S):
                for link in links:
                    await driver.send_probe(
                        self._fabric.link_port.item(link), _PAYLOAD.pack(self._mark, link)
                    )
                    unsent.discard(link)
        except DeviceError:
            pass
        except TimeoutError:
            # A busy controller runs out of time by itself, and a probe that never left was not missed.
            for link in unsent & self._missed.keys():
                self._missed[link] -= 1

    def _can_probe(self, link: int) -> bool:
        """Only an open port of a connected switch can send or report a probe."""
        reconciler = self._switches.reconciler
        for end in (link, link ^ 1):
            switch, port = self._fabric.link_source.item(end), self._fabric.link_port.item(end)
            if (
                not reconciler.status(switch).synced
                or (Table.PORT, port) not in reconciler.installed(switch)
                or self._faults.has(end >> 1, ("port", end))
            ):
                return False
        return True

    def _received(self, switch: int, port: int, payload: bytes) -> None:
        fabric = self._fabric
        # A short frame arrives padded.
        if len(payload) < _PAYLOAD.size or not payload.startswith(self._mark):
            return
        link, back = _PAYLOAD.unpack_from(payload)[1], links_by_port(fabric, switch).get(port)
        if (
            back is None
            or link >= len(fabric.link_source)
            or fabric.kind[fabric.link_source[link]] != Kind.SWITCH
        ):
            return
        self._missed.pop(link, None)
        self.miswired.pop(link, None)
        if back != link ^ 1:
            source, found, target = map(fabric.describe_port, (link, back, link ^ 1))
            self.miswired[link] = f"{source} is cabled to {found}, not to {target}"
        # Two cables that are crossed between the same two switches still lead where the routes expect.
        if switch == fabric.link_target[link]:
            self._faults.clear(link >> 1, ("probe", link))
        else:
            self._faults.accuse(link >> 1, ("probe", link), Sign(Reason.MISWIRED, self.miswired[link]))
