"""Stands in for a switch that Weft must not touch. It reaches no device, and models none."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from controller.devices.driver import DeviceError, SwitchListener
from controller.model.capabilities import SHADOW
from controller.model.counters import CounterSample
from controller.model.rules import Rule, SwitchState


class ShadowDriver:
    """It takes every rule at once, so that a booking starts on time whatever the monitoring is doing."""

    capabilities = SHADOW

    def __init__(self, switch: int) -> None:
        self._switch = switch
        self._rules: SwitchState = {}

    async def run(self, listener: SwitchListener) -> None:
        listener.connected(self._switch)
        await asyncio.Event().wait()

    async def read(self) -> SwitchState:
        return dict(self._rules)

    def as_installed(self, rule: Rule) -> Rule:
        return rule

    async def write(self, put: Sequence[Rule] = (), delete: Sequence[Rule] = ()) -> None:
        self._rules.update((rule.key, rule) for rule in put)
        for rule in delete:
            self._rules.pop(rule.key, None)

    async def counters(self) -> CounterSample:
        raise DeviceError("in shadow, no switch is asked")

    async def send_probe(self, port: int, payload: bytes) -> None:
        raise DeviceError("in shadow, no probe is sent")
