"""Runs the patchers, tells the planner what they find, and moves intents off circuits that will not light."""

from __future__ import annotations

import asyncio
import logging
from collections import Counter
from collections.abc import Mapping
from functools import partial

from controller.devices.ocs.driver import OcsDriver, make_ocs_driver
from controller.model.grant import FibrePair, Grant
from controller.model.records import Changes
from controller.model.time import SECOND_US
from controller.planning.admission.planner import Planner
from controller.planning.calendar.optical_ports import OpticalFaults, PortCalendar
from controller.service.admission.bookings import Admission
from controller.service.enforcement.switches import Switches
from controller.service.optical import rollout, stages
from controller.service.optical.patcher import CircuitFault, CircuitFaultKind, Patcher
from controller.service.optical.prober import CircuitProber
from controller.service.optical.stages import CircuitStage
from controller.service.settings import Settings
from controller.service.state import status
from controller.service.state.transaction import Transaction, request_of
from controller.service.state.writer import Writer
from controller.store.data_dictionary import DocumentKind
from intents.errors import InputError
from intents.model import State

log = logging.getLogger(__name__)

_PASS_S = 0.05
_REPLAN_US = 10 * SECOND_US
# How long a circuit that stayed dark is avoided. Either fibre may be to blame, so each is tried again with
# other partners, until it has been in this many.
_QUARANTINE_US = 600 * SECOND_US
_STRIKES = 3


class CircuitManager:
    def __init__(self, writer: Writer, switches: Switches, admission: Admission, settings: Settings) -> None:
        # As committed. The planner's own calendar belongs to the writer's thread.
        self.calendar = PortCalendar(writer.fabric)
        self.rollout = rollout.Rollout.stored(writer.store.documents(DocumentKind.MESH))
        self.stages = {
            circuit: stage
            for circuit, stage in stages.stages_in(writer.store.documents(DocumentKind.CIRCUIT)).items()
            if writer.fabric.node_present[writer.fabric.end_b[circuit.fibre_a]]
        }
        self.troubles: dict[FibrePair, CircuitFault] = {}
        self._writer = writer
        self._switches = switches
        self._admission = admission
        self._settings = settings
        self._troubled_since_us: dict[FibrePair, int] = {}
        self._dark_until_us: dict[FibrePair, int] = {}
        self._replan_us = 0
        self._routed: frozenset[FibrePair] = frozenset()
        self._due: set[FibrePair] = set()

        light = CircuitProber(writer.fabric, switches)
        self.patchers = [self._patcher(ocs, light) for ocs in writer.fabric.optical_switches.tolist()]
        if not self.patchers:
            return
        self.calendar.mesh, self.calendar.faults = self.rollout.mesh, self._faults()
        for number, record in writer.cache.intents.items():
            self.calendar.book(request_of(record), writer.cache.grants[number])
        self._assign()
        self._route()
        switches.on_port_changed.listen(self._port_changed)
        writer.committed.listen(self._committed)

    def _assign(self) -> None:
        if (due := self.calendar.due(self._writer.clock())) != self._due:
            self._due = due
            for patcher in self.patchers:
                patcher.set_due(due)
            self._route()

    def _patcher(self, ocs: int, light: CircuitProber) -> Patcher:
        fabric, switches = self._writer.fabric, self._switches
        driver: OcsDriver | None = switches.twin.optical[ocs] if switches.twin else None
        real = ocs in fabric.endpoints and not switches.shadow
        if real and switches.all_modelled and not self._settings.allow_twin:
            cause = (
                f"{fabric.names[ocs]} has an endpoint, but no switch has; give them one, or pass --allow-twin"
            )
            raise InputError(cause, field="ocs")
        if real:
            driver = make_ocs_driver(fabric, ocs)
        elif driver is None and not switches.shadow:
            log.warning("%s has no endpoint, so no circuit will be made through it", fabric.names[ocs])
        # Probes cannot cross between real devices and the twin.
        probed = all(
            (switch in fabric.endpoints) == real
            for switch in fabric.link_target[fabric.links_from(ocs)].tolist()
        )
        return Patcher(
            self._writer,
            switches,
            self._settings,
            ocs,
            driver,
            light if probed else None,
            self.stages,
            self._stages_changed,
        )

    def restore_ports(self, planner: Planner) -> None:
        planner.ports.mesh, planner.ports.faults = self.calendar.mesh, self.calendar.faults

    def _committed(self, changes: Changes) -> None:
        cache, calendar, affected = self._writer.cache, self.calendar, False
        for number, record in changes.intents.items():
            if not record.live or number in changes.grants:
                affected |= calendar.has(number)
                calendar.release(number)
                if record.live:
                    calendar.book(request_of(record), cache.grants[number])
                affected |= calendar.has(number)
        if document := changes.documents.get((DocumentKind.MESH, rollout.KEY)):
            self.rollout = rollout.Rollout.stored({rollout.KEY: document})
            calendar.mesh = self.rollout.mesh
        if affected or document:
            self._assign()
            self._route()

    def _port_changed(self, switch: int, port: int, up: bool) -> None:
        fabric = self._writer.fabric
        links = fabric.links_from(switch)
        for link in links[fabric.link_port[links] == port].tolist() if not up else ():
            for patcher in self.patchers:
                patcher.doubt(link >> 1)

    def _stages_changed(self, changes: Mapping[FibrePair, CircuitStage | None]) -> None:
        for circuit, stage in changes.items():
            if stage:
                self.stages[circuit] = stage
            else:
                del self.stages[circuit]
        self._route()

    def _route(self) -> None:
        """On a direct fabric, best effort takes every lit circuit that is neither leaving nor dedicated."""
        switches = self._switches
        switches.circuits = {
            each for each, stage in self.stages.items() if stage in (CircuitStage.LIT, CircuitStage.DRAINING)
        }
        routed = frozenset(
            circuit
            for circuit, stage in (self.stages.items() if self._writer.fabric.direct else ())
            if stage is CircuitStage.LIT
            and circuit in self._due
            and not any(hold.dedicated for hold in self.calendar.owners(circuit))
        )
        if routed != self._routed:
            self._routed = routed
            switches.route_best_effort(circuits=sorted(routed))

    async def run(self) -> None:
        while self.patchers:
            self._assign()
            await self._attend_to_troubles()
            await self._move_mesh_on()
            await asyncio.sleep(_PASS_S)

    async def _attend_to_troubles(self) -> None:
        now_us, before = self._writer.clock(), self.troubles
        self.troubles = {
            each: trouble for patcher in self.patchers for each, trouble in patcher.troubles.items()
        }
        self._troubled_since_us = {each: self._troubled_since_us.get(each, now_us) for each in self.troubles}
        self._dark_until_us = {
            circuit: until_us
            for circuit, until_us in self._dark_until_us.items()
            if until_us > now_us and self.stages.get(circuit) is not CircuitStage.LIT
        }
        for circuit, trouble in self.troubles.items():
            if trouble.cause is CircuitFaultKind.DARK:
                self._dark_until_us[circuit] = now_us + _QUARANTINE_US
            if trouble != before.get(circuit):
                log.warning("%s: %s", stages.describe(self._writer.fabric, circuit), trouble.message)
        faults = self._faults()
        retry = bool(faults.circuits or self.troubles) and now_us >= self._replan_us
        if retry or (faults, self.troubles) != (self.calendar.faults, before):
            self.calendar.faults, self._replan_us = faults, now_us + _REPLAN_US
            patience_us = self._settings.install_timeout_s * SECOND_US
            hopeless = {
                each for each, since in self._troubled_since_us.items() if now_us - since >= patience_us
            }
            # A booking that is not yet due is not moved for an optical switch that merely does not answer.
            bad = self._bad_fibres()
            to_leave = {
                hold.circuit
                for hold in self.calendar.holds()
                if hold.circuit in faults.circuits
                and (
                    hold.circuit in self.troubles
                    or hold.circuit in self._dark_until_us
                    or bad & {*hold.circuit}
                )
            }
            await self._writer.transact_with_retry(
                partial(_replan, self._admission, faults, to_leave, hopeless, self.trouble_messages())
            )

    def _faults(self) -> OpticalFaults:
        suspicion = Counter(fibre for circuit in self._dark_until_us for fibre in circuit)
        bad = self._bad_fibres()
        closed = bad | {fibre for fibre, strikes in suspicion.items() if strikes >= _STRIKES}
        closed.update(fibre for each in self.patchers if each.problem for fibre in each.fibre_at.values())
        planned = (
            {hold.circuit for hold in self.calendar.holds()} | self.calendar.mesh.standing if closed else ()
        )
        unmakeable = {
            circuit
            for circuit in planned
            if closed & {*circuit} and (self.stages.get(circuit) is not CircuitStage.LIT or bad & {*circuit})
        }
        return OpticalFaults(
            frozenset(closed), frozenset(unmakeable | self._dark_until_us.keys()), dict(suspicion)
        )

    def _bad_fibres(self) -> set[int]:
        return {fibre for patcher in self.patchers for fibre in patcher.bad_fibres}

    def trouble_messages(self) -> dict[FibrePair, str]:
        return {circuit: trouble.message for circuit, trouble in self.troubles.items()}

    async def _move_mesh_on(self) -> None:
        fabric, switches, now = self._writer.fabric, self._switches, self.rollout
        if not now.under_way:
            return
        step = now.steps[0]
        troubled = sorted(step.add & self.troubles.keys())
        # A packet switch that is out of reach, as all are at a start, says nothing against the circuit.
        if failed := next(
            (each for each in troubled if self.troubles[each].cause is not CircuitFaultKind.UNPROBED), None
        ):
            after = now.rolled_back(f"{stages.describe(fabric, failed)}: {self.troubles[failed].message}")
        elif (
            all(self.stages.get(circuit) is CircuitStage.LIT for circuit in step.add)
            and not self.stages.keys() & step.remove
            # The next step may lean on routes over the circuits that this one made.
            and not any(
                switches.reconciler.status(switch).pending
                for each in step.add
                for switch in fabric.end_a[list(each)].tolist()
            )
        ):
            after = now.advanced()
        else:
            return
        if after != now:
            await self._writer.transact_with_retry(partial(rollout.replace_rollout, now, after))


def _replan(
    admission: Admission,
    faults: OpticalFaults,
    to_leave: set[FibrePair],
    hopeless: set[FibrePair],
    troubles: Mapping[FibrePair, str],
    tx: Transaction,
) -> None:
    ports = tx.planner.ports
    ports.faults = faults
    numbers = {hold.number for circuit in to_leave | troubles.keys() for hold in ports.owners(circuit)}
    records = filter(None, map(tx.live, numbers))
    known = stages.stages_in(tx.documents(DocumentKind.CIRCUIT))
    for record in sorted(records, key=lambda record: (-record.intent.priority, record.number)):
        number, circuits = record.number, tx.grant(record.number).circuits
        left = next((circuit for circuit in circuits if circuit in to_leave), None)
        if left and isinstance(grant := admission.replan(tx, record), Grant):
            cause = troubles.get(left, "it cannot be made")
            tx.replace_grant(
                number, grant, "CIRCUIT_FAILED", f"left {stages.describe(tx.fabric, left)}: {cause}"
            )
            continue
        lost = next((circuit for circuit in circuits if circuit in hopeless), None)
        # A job that has run keeps its booking. One that never could makes way for others.
        if lost and status.is_running(record, tx.now_us) and status.acknowledged_version(record) is None:
            tx.end(
                number,
                State.FAILED,
                "CIRCUIT_FAILED",
                f"{stages.describe(tx.fabric, lost)}: {troubles[lost]}",
            )
        else:
            stages.gate(tx, number, known, troubles)
