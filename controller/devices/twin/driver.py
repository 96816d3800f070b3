"""One of the twin's switches, as the reconciler sees it."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import Protocol

from controller.devices.describe import describe_rule
from controller.devices.driver import DeviceError, SwitchListener
from controller.devices.reference_switch import ReferenceSwitch
from controller.devices.twin.checks import Occupancy, fault_in
from controller.model.capabilities import TWIN
from controller.model.counters import CounterSample
from controller.model.fabric import Fabric
from controller.model.rules import Rule, SwitchState


class Network(Protocol):
    def rewriting(self) -> None: ...

    def forget_counts(self, switch: int, rules: Sequence[Rule]) -> None: ...

    def read_counters(self, switch: int) -> CounterSample: ...

    def dark_ports(self, switch: int) -> list[int]: ...

    def carry_probe(self, switch: int, port: int, payload: bytes) -> None: ...


class TwinDriver:
    capabilities = TWIN

    def __init__(self, fabric: Fabric, switch: int, network: Network) -> None:
        self.rules: SwitchState = {}
        self.ports = frozenset(fabric.link_port[fabric.links_from(switch)].tolist())
        self._switch = switch
        self._name = fabric.names[switch]
        self._space = fabric.space(switch)
        self._network = network
        self._occupancy = Occupancy()
        self._pipeline: ReferenceSwitch | None = None
        # Grows with every change to the rules.
        self.edition = 0
        self._listener: SwitchListener | None = None
        self._answers = True

    @property
    def pipeline(self) -> ReferenceSwitch:
        if self._pipeline is None:
            self._pipeline = ReferenceSwitch(self.rules)
        return self._pipeline

    @property
    def listener(self) -> SwitchListener | None:
        """Whoever can hear this switch now."""
        return self._listener if self._answers else None

    async def run(self, listener: SwitchListener) -> None:
        self._listener = listener
        try:
            if self._answers:
                self._greet(listener)
            else:
                listener.disconnected(self._switch, f"{self._name} does not answer")
            await asyncio.get_running_loop().create_future()
        finally:
            if self._listener is listener:
                self._listener = None

    async def read(self) -> SwitchState:
        await self._reach()
        return dict(self.rules)

    def as_installed(self, rule: Rule) -> Rule:
        return rule

    async def write(self, put: Sequence[Rule] = (), delete: Sequence[Rule] = ()) -> None:
        await self._reach()
        self._network.rewriting()
        self._pipeline, self.edition = None, self.edition + 1
        rules, occupancy = self.rules, self._occupancy
        for rule in put:
            if fault := fault_in(rule, self.ports):
                raise DeviceError(f"{self._name} refused {rule}: {fault}")
            key = rule.key
            occupancy.add(rules.get(key), -1)
            if occupancy.add(rule, 1) and (fault := occupancy.overflow(self._space)):
                occupancy.add(rule, -1)
                occupancy.add(rules.get(key), 1)
                raise DeviceError(f"{self._name} refused {describe_rule(rule)}: {fault}")
            rules[key] = rule
        self._network.forget_counts(self._switch, delete)
        for rule in delete:
            if rule.key not in rules:
                raise DeviceError(f"{self._name} cannot delete {describe_rule(rule)}: it is not installed")
            occupancy.add(rules.pop(rule.key), -1)

    async def counters(self) -> CounterSample:
        await self._reach()
        return self._network.read_counters(self._switch)

    async def send_probe(self, port: int, payload: bytes) -> None:
        await self._reach()
        if port not in self.ports:
            raise DeviceError(f"{self._name} has no port {port}")
        self._network.carry_probe(self._switch, port, payload)

    def set_answering(self, answers: bool) -> None:
        changed, self._answers = answers != self._answers, answers
        if changed and self._listener:
            if answers:
                self._greet(self._listener)
            else:
                self._listener.disconnected(self._switch, f"{self._name} does not answer")

    def take_over_from(self, old: TwinDriver) -> None:
        self.rules, self._occupancy, self._answers = old.rules, old._occupancy, old._answers

    def wipe(self) -> None:
        self.rules, self._occupancy, self._pipeline = {}, Occupancy(), None
        self.edition += 1

    def _greet(self, listener: SwitchListener) -> None:
        listener.connected(self._switch)
        for port in self._network.dark_ports(self._switch):
            listener.port_changed(self._switch, port, False)

    async def _reach(self) -> None:
        # A real request lets other tasks run.
        await asyncio.sleep(0)
        if not self._answers:
            raise DeviceError(f"{self._name} does not answer")
