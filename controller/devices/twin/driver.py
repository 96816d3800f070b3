"""One of the twin's switches, as the reconciler sees it."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from itertools import takewhile
from typing import Protocol

import numpy as np

from controller.devices.describe import describe_rule
from controller.devices.driver import DeviceError, SwitchListener
from controller.devices.reference_switch import ReferenceSwitch
from controller.devices.twin.checks import TAKING_ROOM, Occupancy, Ports, Refusal, first_fault
from controller.model.capabilities import TWIN
from controller.model.counters import CounterSample, QueueCount
from controller.model.fabric import Fabric, TableSpace
from controller.model.rule_table import CommonRules, RuleTable
from controller.model.rules import Rule, Table, TrafficClass

_MOST_VERDICTS = 1024


class Network(Protocol):
    def rewriting(self) -> None: ...

    def forget_counts(self, switch: int, rules: Sequence[Rule]) -> None: ...

    def read_counters(self, switch: int) -> CounterSample: ...

    def read_queues(
        self, switch: int, ports: Collection[int]
    ) -> dict[tuple[int, TrafficClass], QueueCount]: ...

    def read_arrived(self, switch: int, tag: int, port: int) -> int: ...

    def dark_ports(self, switch: int) -> list[int]: ...

    def carry_probe(self, switch: int, port: int, payload: bytes) -> None: ...


class Make:
    """What like switches share: their ports, their room, and the verdict on their common rules."""

    def __init__(self, ports: Ports, space: TableSpace) -> None:
        self.ports, self.space = ports, space
        # By the identity of the rules, which are kept so that nothing else can take it.
        self._verdicts: dict[int, tuple[CommonRules, Refusal | None, Occupancy]] = {}

    def verdict(self, common: CommonRules) -> tuple[Refusal | None, Occupancy]:
        """The first rule that it refuses, if any, and the room that they take."""
        if id(common) not in self._verdicts:
            if len(self._verdicts) >= _MOST_VERDICTS:
                self._verdicts.clear()
            occupancy = Occupancy()
            for rule in common.values():
                occupancy.add(rule, 1)
            self._verdicts[id(common)] = common, first_fault(common.values(), self.ports), occupancy
        _, fault, occupancy = self._verdicts[id(common)]
        return fault, occupancy.copy()


def make_drivers(fabric: Fabric, network: Network) -> dict[int, TwinDriver]:
    @cache
    def make(ports: bytes, space: TableSpace) -> Make:
        return Make(frozenset(np.frombuffer(ports, fabric.link_port.dtype).tolist()), space)

    links, starts = fabric.links_by_source
    ports, switches = fabric.link_port[links], fabric.switches
    places = zip(switches.tolist(), starts[switches].tolist(), starts[switches + 1].tolist(), strict=True)
    return {
        switch: TwinDriver(fabric, switch, make(ports[start:end].tobytes(), fabric.space(switch)), network)
        for switch, start, end in places
    }


class TwinDriver:
    capabilities = TWIN

    def __init__(self, fabric: Fabric, switch: int, make: Make, network: Network) -> None:
        self.rules = RuleTable()
        self.ports = make.ports
        self._switch = switch
        self._name = fabric.names[switch]
        self._make = make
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

    async def read(self) -> RuleTable:
        await self._reach()
        return self.rules.copy()

    def as_installed(self, rule: Rule) -> Rule:
        return rule

    async def write(self, put: Sequence[Rule] = (), delete: Sequence[Rule] = ()) -> None:
        await self._reach()
        self._rewriting()
        rules, occupancy, own = self.rules, self._occupancy, self.rules.own
        # What comes before a rule at fault is applied.
        fault = first_fault(put, self.ports)
        for rule in takewhile(lambda each: each is not fault[0], put) if fault else put:
            key = rule.key
            if type(rule) in TAKING_ROOM:
                if old := own.get(key) or rules.common.get(key):
                    occupancy.add(old, -1)
                occupancy.add(rule, 1)
                if overflow := occupancy.overflow(self._make.space):
                    occupancy.add(rule, -1)
                    occupancy.add(old, 1)
                    raise DeviceError(f"{self._name} refused {describe_rule(rule)}: {overflow}")
            own[key] = rule
        if fault:
            raise DeviceError(f"{self._name} refused {fault[0]}: {fault[1]}")
        if delete:
            self._network.forget_counts(self._switch, delete)
        for rule in delete:
            if (old := rules.pop(rule.key, None)) is None:
                raise DeviceError(f"{self._name} cannot delete {describe_rule(rule)}: it is not installed")
            occupancy.add(old, -1)

    async def load(self, rules: RuleTable) -> None:
        """Fills an empty switch with all of these rules, or with none of them."""
        await self._reach()
        if self.rules:
            raise DeviceError(f"{self._name} is not empty")
        fault, occupancy = self._make.verdict(rules.common)
        if fault := fault or first_fault(rules.own.values(), self.ports):
            raise DeviceError(f"{self._name} refused {fault[0]}: {fault[1]}")
        for key, rule in rules.own.items():
            if type(rule) in TAKING_ROOM:
                if hidden := rules.common.get(key):
                    occupancy.add(hidden, -1)
                occupancy.add(rule, 1)
        if overflow := occupancy.overflow(self._make.space):
            raise DeviceError(f"{self._name} refused its rules: {overflow}")
        self._rewriting()
        self.rules, self._occupancy = rules.copy(), occupancy

    async def counters(self) -> CounterSample:
        await self._reach()
        return self._network.read_counters(self._switch)

    async def queue_counters(self, ports: Collection[int]) -> Mapping[tuple[int, TrafficClass], QueueCount]:
        await self._reach()
        return self._network.read_queues(self._switch, ports)

    async def arrived_bytes(self, tag: int, port: int) -> int:
        await self._reach()
        if (Table.RECEIVER, tag, port) not in self.rules:
            raise DeviceError(f"{self._name} has no receiver for tag {tag:#x} on port {port}")
        return self._network.read_arrived(self._switch, tag, port)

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
        self.rules, self._occupancy, self._pipeline = RuleTable(), Occupancy(), None
        self.edition += 1

    def _rewriting(self) -> None:
        self._network.rewriting()
        self._pipeline, self.edition = None, self.edition + 1

    def _greet(self, listener: SwitchListener) -> None:
        listener.connected(self._switch)
        for port in self._network.dark_ports(self._switch):
            listener.port_changed(self._switch, port, False)

    async def _reach(self) -> None:
        # A real request lets other tasks run.
        await asyncio.sleep(0)
        if not self._answers:
            raise DeviceError(f"{self._name} does not answer")
