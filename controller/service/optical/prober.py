"""Proves that a circuit carries frames: a probe must cross it each way, to the very port expected."""

from __future__ import annotations

import asyncio
import secrets
import time
from contextlib import suppress
from dataclasses import dataclass, field

from controller.devices.driver import DeviceError
from controller.model.fabric import Fabric
from controller.model.grant import FibrePair
from controller.service.enforcement.switches import Switches

_MAGIC = b"weft-light"
_NONCE_BYTES = 8
_SEND_TIMEOUT_S = 1.0
# How often a circuit is probed while in doubt, and how often once it has answered.
_PROBE_S = 0.04
_RECHECK_S = 2.0


@dataclass(eq=False)
class ProbeCheck:
    """Lasts until both its probes are heard, however often they must be sent."""

    # The payloads that have yet to arrive, and the fibre by which each is sent.
    unheard: dict[bytes, int] = field(default_factory=dict)
    rounds: int = 0
    sent_at: float = 0.0

    @property
    def passed(self) -> bool:
        return not self.unheard


class CircuitProber:
    def __init__(self, fabric: Fabric, switches: Switches) -> None:
        self._fabric = fabric
        self._switches = switches
        self._checks: dict[FibrePair, ProbeCheck] = {}
        self._expected: dict[tuple[int, int, bytes], ProbeCheck] = {}
        switches.on_probe.listen(self._heard)

    def unreachable_end(self, circuit: FibrePair) -> str:
        """Why probes would prove nothing now, if so."""
        for switch in self._fabric.end_a[list(circuit)].tolist():
            if switch not in self._switches.drivers or not self._switches.reconciler.status(switch).synced:
                return f"{self._fabric.names[switch]} is not connected"
        return ""

    async def probe(self, circuit: FibrePair) -> ProbeCheck:
        """Call it again and again. It sends only when a probe is due."""
        check, now = self._checks.get(circuit), time.monotonic()
        if check is None or (check.passed and now - check.sent_at >= _RECHECK_S):
            check = self._begin(circuit)
        if not check.passed and now - check.sent_at >= _PROBE_S:
            check.sent_at = now
            with suppress(DeviceError, TimeoutError):
                async with asyncio.timeout(_SEND_TIMEOUT_S):
                    for payload, fibre in list(check.unheard.items()):
                        switch, port = self._end(fibre)
                        await self._switches.drivers[switch].send_probe(port, payload)
                check.rounds += 1
        return check

    def forget(self, circuit: FibrePair) -> None:
        """Nothing that was heard before counts any longer."""
        if check := self._checks.pop(circuit, None):
            for payload, fibre in check.unheard.items():
                del self._expected[*self._end(sum(circuit) - fibre), payload]

    def _begin(self, circuit: FibrePair) -> ProbeCheck:
        check = self._checks[circuit] = ProbeCheck()
        for near, far in (circuit, circuit[::-1]):
            payload = _MAGIC + secrets.token_bytes(_NONCE_BYTES)
            check.unheard[payload] = near
            self._expected[*self._end(far), payload] = check
        return check

    def _heard(self, switch: int, port: int, payload: bytes) -> None:
        # A short frame arrives padded.
        payload = payload[: len(_MAGIC) + _NONCE_BYTES]
        if check := self._expected.pop((switch, port, payload), None):
            del check.unheard[payload]

    def _end(self, fibre: int) -> tuple[int, int]:
        return int(self._fabric.end_a[fibre]), int(self._fabric.port_a[fibre])
