"""Brings one optical switch to the circuits that are due: drain, disconnect, connect, read back, probe.

Each pass compares the stored stages, the calendar and what the switch reports, and takes every circuit a step
further. Only timers are kept in memory, so a restart merely starts them again.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from controller.devices.driver import DeviceError
from controller.devices.ocs.driver import OcsDriver, OcsState
from controller.model.grant import FibrePair
from controller.model.rules import RouteRule
from controller.model.time import SECOND_US
from controller.planning.calendar.optical_ports import dark_time_us
from controller.service.enforcement.switches import Switches
from controller.service.optical.prober import CircuitProber
from controller.service.optical.stages import CircuitStage, store_stages
from controller.service.settings import Settings
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer

log = logging.getLogger(__name__)

_BUSY_PASS_S = 0.02
_IDLE_PASS_S = 0.5
_AUDIT_S = 2.0
_RETRY_S = 0.5
# A circuit is called dark after twice the dark time and this, and then only once more probes are lost.
_LIGHT_GRACE_US = 2 * SECOND_US
_LOST_PROBES = 20
# How long a circuit that another needs waits for a switch that will not stop using it.
_DRAIN_PATIENCE_US = 10 * SECOND_US


class CircuitFaultKind(Enum):
    # The optical switch does not answer, or does not do as it is told.
    DEVICE = auto()
    # A port is reported as failed, or is in somebody else's cross-connect.
    PORT = auto()
    DARK = auto()
    # A packet switch is out of reach, so nothing is known about the light.
    UNPROBED = auto()


class CircuitFault(NamedTuple):
    cause: CircuitFaultKind
    message: str


@dataclass
class _Timers:
    """Of one circuit's present stage."""

    began_us: int
    aligned_us: int | None = None
    rounds_in_time: int = 0
    unused_at: float | None = None


class Patcher:
    def __init__(
        self,
        writer: Writer,
        switches: Switches,
        settings: Settings,
        ocs: int,
        driver: OcsDriver | None,
        light: CircuitProber | None,
        stages: Mapping[FibrePair, CircuitStage],
        stages_changed: Callable[[Mapping[FibrePair, CircuitStage | None]], None],
    ) -> None:
        fabric, links = writer.fabric, writer.fabric.links_from(ocs)
        self.ocs = ocs
        self.name = fabric.names[ocs]
        self.fibre_at = dict(zip(fabric.link_port[links].tolist(), (links >> 1).tolist(), strict=True))
        self.state: OcsState | None = None
        # Why the last read or write failed.
        self.problem = "" if driver else f"{self.name} has no endpoint"
        if switches.shadow:
            self.problem = f"{self.name} is not touched in shadow"
        # By fibre, why its port cannot be used.
        self.bad_fibres: dict[int, str] = {}
        self.troubles: dict[FibrePair, CircuitFault] = {}
        self._writer = writer
        self._switches = switches
        self._settings = settings
        self._fabric = fabric
        self._driver = driver
        self._light = light
        self._stages = {circuit: stages[circuit] for circuit in self._mine(stages)}
        self._due: set[FibrePair] = set()
        self._wake = asyncio.Event()
        self._stages_changed = stages_changed
        self._timers: dict[FibrePair, _Timers] = {}
        self._read_at = self._failed_at = -_AUDIT_S
        self._in_doubt = False

    def set_due(self, circuits: Collection[FibrePair]) -> None:
        if (due := self._mine(circuits)) != self._due:
            self._due = due
            self._wake.set()

    def doubt(self, fibre: int) -> None:
        """Has a lit circuit probed at once, because a switch has lost the light on this fibre."""
        for circuit, stage in self._stages.items():
            if fibre in circuit and stage is CircuitStage.LIT:
                self._restart_timers(circuit)
                self._wake.set()

    async def run(self) -> None:
        try:
            while True:
                self._wake.clear()
                pause_s = _BUSY_PASS_S if await self._pass() else _IDLE_PASS_S
                with suppress(TimeoutError):
                    async with asyncio.timeout(pause_s):
                        await self._wake.wait()
        finally:
            if self._driver:
                await self._driver.close()

    def foreign(self) -> dict[int, int]:
        """The cross-connects that Weft did not make."""
        ours = {pair for circuit in self._stages for pair in self._pairs(circuit)}
        return dict(
            pair for pair in (self.state.cross_connects.items() if self.state else ()) if pair not in ours
        )

    async def _pass(self) -> bool:
        """Says whether anything is under way."""
        due, self._in_doubt = self._due, False
        await self._store(dict(self._turns(due)))
        await self._store(dict(self._drained(due)))
        if self._driver and time.monotonic() - self._failed_at >= _RETRY_S:
            try:
                await self._patch(self._driver, due)
            except DeviceError as error:
                if self.problem != (problem := f"{self.name}: {error}"):
                    log.warning("%s", problem)
                self.problem, self._failed_at = problem, time.monotonic()
        troubles, changes = {}, {}
        for circuit in due:
            stage, trouble = await self._verify(circuit)
            if trouble:
                troubles[circuit] = trouble
            if stage is not self._stages.get(circuit):
                changes[circuit] = stage
        self.troubles = troubles
        await self._store(changes)
        unlit = (self._stages.get(circuit) is not CircuitStage.LIT for circuit in due | self._stages.keys())
        return self._in_doubt or any(unlit)

    def _turns(self, due: set[FibrePair]) -> Iterator[tuple[FibrePair, CircuitStage]]:
        """The circuits that are no longer due, and those that are due again before they were gone."""
        for circuit in self._stages:
            stage = self._stages[circuit]
            if circuit in due:
                if stage in (CircuitStage.DRAINING, CircuitStage.DISCONNECTING):
                    yield circuit, CircuitStage.CONNECTING
            elif stage is CircuitStage.LIT:
                yield circuit, CircuitStage.DRAINING
            elif stage is CircuitStage.CONNECTING:
                yield circuit, CircuitStage.DISCONNECTING

    def _drained(self, due: set[FibrePair]) -> Iterator[tuple[FibrePair, CircuitStage]]:
        fabric, switches = self._fabric, self._switches
        drain_s = 0 if switches.all_modelled else self._settings.drain_s
        needed = {fibre for circuit in due for fibre in circuit}

        @cache
        def routed_ports(switch: int) -> set[int]:
            rules = (
                *switches.reconciler.installed(switch).values(),
                *switches.desired.state(switch).values(),
            )
            routes = [rule for rule in rules if isinstance(rule, RouteRule)]
            groups = [route.next_hops for route in routes]
            groups += [backup.next_hops for route in routes for backup in route.backups]
            return {hop.port for group in groups for hop in group}

        def in_use(fibre: int) -> bool:
            switch = int(fabric.end_a[fibre])
            return switch in switches.drivers and (
                not switches.reconciler.status(switch).synced or fabric.port_a[fibre] in routed_ports(switch)
            )

        for circuit in self._stages:
            if self._stages[circuit] is CircuitStage.DRAINING:
                timers, now = self._timers_of(circuit), time.monotonic()
                timers.unused_at = None if any(map(in_use, circuit)) else timers.unused_at or now
                overdue = self._writer.clock() - timers.began_us > _DRAIN_PATIENCE_US
                if now - timers.unused_at >= drain_s if timers.unused_at else overdue and needed & {*circuit}:
                    yield circuit, CircuitStage.DISCONNECTING

    async def _patch(self, driver: OcsDriver, due: set[FibrePair]) -> None:
        audit_due = self.problem or time.monotonic() - self._read_at >= _AUDIT_S
        if not (audit_due or self._claimable(due) or self._leaving() or self._missing()):
            return
        await self._read(driver)
        if leaving := self._leaving():
            # A pair that has been pointed elsewhere is no longer Weft's to delete.
            for source, _ in filter(self._has, (pair for each in leaving for pair in self._pairs(each))):
                if self._settings.may_write():
                    await driver.disconnect(source)
            await self._read(driver)
            gone = [circuit for circuit in leaving if not any(map(self._has, self._pairs(circuit)))]
            await self._store(dict.fromkeys(gone))
        await self._store(dict.fromkeys(self._claimable(due), CircuitStage.CONNECTING))
        if missing := self._missing():
            for source, target in missing:
                if self._settings.may_write():
                    await driver.connect(source, target)
            await self._read(driver)
        if (self._leaving() or {*missing} & {*self._missing()}) and self._settings.may_write():
            raise DeviceError("it acknowledged a change that it did not make")
        self.problem = ""

    async def _read(self, driver: OcsDriver) -> None:
        self.state, self._read_at = await driver.read(), time.monotonic()
        causes = {
            port: "is in a cross-connect that Weft did not make"
            for pair in self.foreign().items()
            for port in pair
        }
        causes |= dict.fromkeys(self.state.bad_ports, "is failed or disabled")
        self.bad_fibres = {
            self.fibre_at[port]: f"port {self._fabric.name_of_port(self.ocs, port)} of {self.name} {cause}"
            for port, cause in causes.items()
            if port in self.fibre_at
        }

    def _claimable(self, due: set[FibrePair]) -> list[FibrePair]:
        taken = {fibre for circuit in self._stages for fibre in circuit} | self.bad_fibres.keys()
        return sorted(circuit for circuit in due if taken.isdisjoint(circuit))

    def _leaving(self) -> list[FibrePair]:
        return sorted(each for each in self._stages if self._stages[each] is CircuitStage.DISCONNECTING)

    def _missing(self) -> list[tuple[int, int]]:
        return [
            pair
            for circuit in sorted(self._stages)
            if self._stages[circuit] is CircuitStage.CONNECTING and self.bad_fibres.keys().isdisjoint(circuit)
            for pair in self._pairs(circuit)
            if not self._has(pair)
        ]

    async def _verify(self, circuit: FibrePair) -> tuple[CircuitStage | None, CircuitFault | None]:
        """The stage that a due circuit should have now, and what is wrong with it."""
        stage = self._stages.get(circuit)
        obstacle = next((self.bad_fibres[fibre] for fibre in circuit if fibre in self.bad_fibres), "")
        aligned = all(map(self._has, self._pairs(circuit)))
        # Light does not depend on the management port, so a lit circuit is believed until it is read.
        if obstacle or stage is None or not (aligned or (stage is CircuitStage.LIT and self.state is None)):
            self._restart_timers(circuit)
            trouble = (
                CircuitFault(CircuitFaultKind.PORT, obstacle)
                if obstacle
                else CircuitFault(CircuitFaultKind.DEVICE, self.problem)
            )
            return stage and CircuitStage.CONNECTING, trouble if trouble.message else None
        timers, now_us = self._timers_of(circuit), self._writer.clock()
        timers.aligned_us = timers.aligned_us or now_us
        dark_us = dark_time_us(self._fabric, circuit.fibre_a)
        if self._light is None:
            return CircuitStage.LIT if now_us - timers.aligned_us >= dark_us else stage, None
        if unreachable := self._light.unreachable_end(circuit):
            self._restart_timers(circuit)
            return stage, None if stage is CircuitStage.LIT else CircuitFault(
                CircuitFaultKind.UNPROBED, unreachable
            )
        check = await self._light.probe(circuit)
        if check.passed:
            return CircuitStage.LIT, None
        if stage is CircuitStage.LIT:
            self._in_doubt = True
            if check.rounds == _LOST_PROBES // 4:
                # Somebody may have removed it, which a read shows sooner than probes do.
                self._read_at = -_AUDIT_S
            return CircuitStage.CONNECTING if check.rounds > _LOST_PROBES else stage, None
        if now_us - timers.aligned_us <= 2 * dark_us + _LIGHT_GRACE_US:
            timers.rounds_in_time = check.rounds
        dark = check.rounds - timers.rounds_in_time > _LOST_PROBES
        return stage, CircuitFault(
            CircuitFaultKind.DARK, "it is connected, but no probe gets across"
        ) if dark else None

    async def _store(self, changes: Mapping[FibrePair, CircuitStage | None]) -> None:
        if not changes:
            return
        troubles = {circuit: trouble.message for circuit, trouble in self.troubles.items()}

        def store(tx: Transaction) -> dict[FibrePair, CircuitStage | None]:
            # A booking may have come to share a circuit since it was found idle.
            due = tx.planner.ports.due(tx.now_us)
            kept = {
                each: stage
                for each, stage in changes.items()
                if stage is not CircuitStage.DRAINING or each not in due
            }
            store_stages(tx, kept, troubles)
            return kept

        stored = await self._writer.transact_with_retry(store)
        for circuit, stage in stored.items():
            self._restart_timers(circuit)
            if stage:
                self._stages[circuit] = stage
            else:
                del self._stages[circuit]
        self._stages_changed(stored)

    def _timers_of(self, circuit: FibrePair) -> _Timers:
        return self._timers.setdefault(circuit, _Timers(self._writer.clock()))

    def _restart_timers(self, circuit: FibrePair) -> None:
        self._timers.pop(circuit, None)
        if self._light:
            self._light.forget(circuit)

    def _mine(self, circuits: Collection[FibrePair]) -> set[FibrePair]:
        return {circuit for circuit in circuits if self._fabric.end_b.item(circuit.fibre_a) == self.ocs}

    def _pairs(self, circuit: FibrePair) -> tuple[tuple[int, int], tuple[int, int]]:
        a, b = self._fabric.port_b[list(circuit)].tolist()
        return (a, b), (b, a)

    def _has(self, pair: tuple[int, int]) -> bool:
        return self.state is not None and self.state.cross_connects.get(pair[0]) == pair[1]
