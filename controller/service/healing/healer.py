"""The loop. Events only mark it dirty, and each pass works from the whole of the present state."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from functools import partial

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Kind
from controller.model.records import Changes
from controller.model.rules import BEST_EFFORT_LABEL, RouteRule
from controller.model.time import SECOND_US
from controller.planning.admission.gainers import Succession, gainers
from controller.planning.admission.planner import Planner
from controller.service.enforcement.switches import Switches
from controller.service.healing import drains, repair
from controller.service.healing.drains import DrainOrder
from controller.service.healing.faults import CableFault, FaultTracker
from controller.service.healing.leftovers import LeftoverWatch
from controller.service.healing.outages import (
    Findings,
    Situation,
    avoided_cables,
    group_faults,
    in_force,
    store_findings,
)
from controller.service.healing.ports import PortWatch
from controller.service.healing.probes import Prober
from controller.service.healing.recovery import Recovery
from controller.service.settings import Settings
from controller.service.site.cabling import CablingWatch
from controller.service.state.baseline import baseline_in
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.service.telemetry.counters import CounterPoller
from controller.store.data_dictionary import DocumentKind
from intents.client.errors import Unavailable
from intents.model import Steering

log = logging.getLogger(__name__)

# New paths avoid a switch that has been out of reach for this long.
PATIENCE_US = 5 * SECOND_US
_RETRY_PAUSE_S = 0.5


class Healing:
    """Use it on the controller's event loop."""

    def __init__(
        self,
        writer: Writer,
        switches: Switches,
        counters: CounterPoller,
        recovery: Recovery,
        settings: Settings,
    ) -> None:
        self._writer = writer
        self._switches = switches
        self._recovery = recovery
        self._fabric = writer.fabric
        stored = Situation.load(writer.store.documents)
        self._drains = {drain.key: drain for drain in stored.drains}
        self.reviews = 0
        self._review_s = settings.review_s
        self._wake = asyncio.Event()
        self._repair_wanted = asyncio.Event()
        self._repairing = asyncio.Lock()
        # What best effort and the bookings were last arranged for.
        self._routed_for: object = None
        self._repaired_for: object = None
        self._needed_drains: set[str] = set()
        drivers = switches.drivers
        self._frozen = {
            switch: routes for switch, routes in stored.findings.frozen.items() if switch in drivers
        }
        self._short = {number for number, record in writer.cache.intents.items() if repair.is_short(record)}
        # The grants as last committed, and those that have since made way, which may help one that is short.
        self._grants = dict(writer.cache.grants)
        self._freed: list[Succession] = []

        present = self._fabric.cable_present
        remembered = {cable: fault for cable, fault in stored.findings.faults.items() if present[cable]}
        # The faults that the planner goes by, or is about to.
        self._recorded = remembered
        self.faults = FaultTracker(self._fabric, writer.clock, remembered, self._is_ready, self._wake.set)
        self.ports = PortWatch(writer, switches, counters, self.faults)
        self._leftovers = LeftoverWatch(writer, switches, self.ports, stored.findings.stale)
        self.prober = Prober(self._fabric, switches, settings.may_write, self.faults)
        self._cabling = CablingWatch(
            self._fabric, self.faults, is_only_witness=switches.shadow and bool(switches.site)
        )
        if switches.site:
            switches.site.heard.listen(self._cabling.heard)
        self._reroute()
        writer.committed.listen(self._committed)
        switches.on_disconnected.listen(lambda *_: self._wake.set())

    def restore_outages(self, planner: Planner) -> None:
        stored = Situation.load(self._writer.store.documents)
        planner.set_baseline(baseline_in(self._writer.store.documents(DocumentKind.BASELINE)))
        repair.set_outages(planner, stored.causes(self._fabric, self._writer.clock()))

    @property
    def drains(self) -> list[DrainOrder]:
        now_us = self._writer.clock()
        return sorted(
            (each for each in self._drains.values() if each.window.end_us > now_us), key=lambda d: d.window
        )

    @property
    def out_of_use(self) -> dict[int, CableFault]:
        """By cable. A fault is over only once that is committed, and so the cable can be booked again."""
        return self._recorded | self.faults.by_cable

    @property
    def miswiring(self) -> list[str]:
        matched = self._switches.subnet.session.matched if self._switches.subnet else None
        surveyed = matched.miswiring if matched else ()
        return sorted({*self.prober.miswired.values(), *self._cabling.miswiring, *surveyed})

    @property
    def busy(self) -> bool:
        return self._repair_wanted.is_set() or self._repairing.locked()

    async def catch_up(self) -> None:
        """Returns when all that is known by now has been acted on, and committed."""
        self._review()
        while self.busy:
            await self._repair()
            self._review()

    def state_of(self, drain: DrainOrder) -> str:
        """By what the switches have acknowledged."""
        if not in_force(drain, self._writer.clock()):
            return "SCHEDULED"
        if self._fabric.route_steering is Steering.NONE:
            return "NOT_ENFORCED"
        needed = drain.key in self._needed_drains
        if self._is_routed_into(drain.target.cables_in(self._fabric), booked_only=needed):
            return "DRAINING"
        return "NEEDED" if needed else "DRAINED"

    async def watch(self) -> None:
        while True:
            self._review()
            self._wake.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._review_s):
                    await self._wake.wait()

    async def keep_repairing(self) -> None:
        while True:
            await self._repair_wanted.wait()
            try:
                await self._repair()
            except Unavailable:
                await asyncio.sleep(_RETRY_PAUSE_S)

    def _review(self) -> None:
        self.reviews += 1
        self.ports.find_dead_switches()
        self.faults.release_quiet()
        self._freeze()
        self._leftovers.review()
        self._reroute()
        if self._repaired_for != (self._findings(), self._drain_phases()):
            self._repair_wanted.set()

    async def _repair(self) -> None:
        async with self._repairing:
            if not self._repair_wanted.is_set():
                return
            self._repair_wanted.clear()
            findings, freed, before = self._findings(), self._freed, self._repaired_for
            self._repaired_for, self._freed = (findings, self._drain_phases()), []
            try:
                if self._repaired_for == before:
                    work = partial(_note_freed_room, frozenset(self._short), freed)
                    self._recovery.try_for(await self._writer.transact(work))
                else:
                    self._recorded = {**self._recorded, **findings.faults}
                    await self._writer.transact(partial(_record_and_repair, findings))
                    self._recorded = dict(findings.faults)
            except Exception:
                self._repaired_for = None
                self._repair_wanted.set()
                raise

    def _findings(self) -> Findings:
        now_us, leaves = self._writer.clock(), self._fabric.leaf_prefix
        lost = (switch for switch, since_us in self.ports.lost_us.items() if now_us - since_us >= PATIENCE_US)
        unreachable = frozenset(switch for switch in lost if switch not in leaves)
        return Findings(dict(self.faults.by_cable), unreachable, self._frozen, self._leftovers.found)

    def _drain_phases(self) -> dict[str, bool]:
        now_us = self._writer.clock()
        return {drain.key: in_force(drain, now_us) for drain in self.drains}

    def _freeze(self) -> None:
        """Notes the routes of each switch that is out of reach, and could be part of a loop."""
        fabric, reconciler = self._fabric, self._switches.reconciler
        frozen = {switch: routes for switch, routes in self._frozen.items() if not self._is_ready(switch)}
        for switch in self.ports.lost_us.keys() - frozen.keys():
            carries_transit = fabric.direct or (fabric.tier[switch] > 1 and fabric.tier.max() > 2)
            if carries_transit and (rules := reconciler.installed(switch).values()):
                frozen[switch] = {
                    rule.destination: frozenset(hop.port for hop in rule.next_hops)
                    for rule in rules
                    if isinstance(rule, RouteRule) and rule.label == BEST_EFFORT_LABEL
                }
        self._frozen = {switch: routes for switch, routes in frozen.items() if switch not in self.ports.dead}

    def _reroute(self) -> None:
        """Best effort leaves drained equipment, unless that would part hosts that can now talk."""
        fabric, switches, now_us = self._fabric, self._switches, self._writer.clock()
        draining = [drain for drain in self.drains if in_force(drain, now_us)]
        avoided = set(self.faults.by_cable)
        circuits = switches.best_effort.circuits
        wanted = frozenset(avoided), draining, circuits, self._frozen
        if wanted == self._routed_for:
            return
        self._routed_for = wanted
        switches.cables_down = set(avoided)
        avoided, self._needed_drains = avoided_cables(fabric, avoided, draining, circuits)
        if avoided != switches.best_effort.cables_down or self._frozen != switches.best_effort.frozen:
            switches.route_best_effort(cables_down=avoided, frozen=self._frozen)

    def _committed(self, changes: Changes) -> None:
        for (kind, key), body in changes.documents.items():
            if kind == DocumentKind.DRAIN:
                self._drains.pop(key, None)
                if body is not None:
                    self._drains[key] = drains.drain_from_document(body)
                self._reroute()
        for number, record in changes.intents.items():
            (self._short.add if record.live and repair.is_short(record) else self._short.discard)(number)
        for number in changes.intents:
            self._follow_grant(number)

    def _follow_grant(self, number: int) -> None:
        old, new = self._grants.pop(number, None), self._writer.cache.grants.get(number)
        if new:
            self._grants[number] = new
        replaced = old if old and not (new and new.version == old.version) else None
        self._leftovers.note(number, replaced)
        if replaced and self._leftovers.found:
            self._wake.set()
        if replaced and (self._short or replaced.still_owed()):
            self._freed.append(Succession(replaced, new))
            self._repair_wanted.set()

    def _is_ready(self, node: int) -> bool:
        switches = self._switches
        return node not in switches.drivers or switches.reconciler.status(node).synced

    def _is_routed_into(self, cables: Ints, booked_only: bool) -> bool:
        """A switch that is dead, or a link that is down, routes nothing."""
        if self._switches.subnet:
            return self._switches.subnet.routes_into(cables, booked_only)
        fabric, reconciler = self._fabric, self._switches.reconciler
        ports: dict[int, set[int]] = {}
        for link in np.concatenate((2 * cables, 2 * cables + 1)).tolist():
            if link >> 1 not in self.faults.by_cable and fabric.kind[fabric.link_source[link]] == Kind.SWITCH:
                ports.setdefault(fabric.link_source.item(link), set()).add(fabric.link_port.item(link))
        for switch, leaving in ports.items():
            if not reconciler.status(switch).synced:
                return True
            for rule in reconciler.installed(switch).values():
                if isinstance(rule, RouteRule) and (rule.label or not booked_only):
                    hops = (*rule.next_hops, *(hop for backup in rule.backups for hop in backup.next_hops))
                    if any(hop.port in leaving for hop in hops):
                        return True
        return False


def _record_and_repair(findings: Findings, tx: Transaction) -> None:
    stored = Situation.load(tx.documents)
    if findings != stored.findings:
        store_findings(tx, findings)
        _announce(tx, stored.findings, findings)
    for drain in stored.drains:
        if drain.window.end_us <= tx.now_us:
            drains.remove_drain(tx, drain)
            tx.emit("DRAIN_ENDED", message=f"the drain of {drain.target.name} is over")
    repair.repair_quickly(tx, Situation(findings, stored.drains).causes(tx.fabric, tx.now_us))


def _note_freed_room(short: frozenset[int], freed: list[Succession], tx: Transaction) -> set[int]:
    """Gives the short intents that it could help."""
    numbers = gainers(tx.planner.reservations, short, freed, tx.now_us)
    if numbers or any(old.still_owed() for old, _ in freed):
        repair.release_owed_room(tx)
    return numbers


def _announce(tx: Transaction, before: Findings, after: Findings) -> None:
    old, new = group_faults(before.faults), group_faults(after.faults)
    for reason, message in (cause for cause in new if cause not in old):
        log.warning("%s", message)
        tx.emit("FAULT_FOUND", reason=reason, message=message)
    for (reason, message), cables in old.items():
        if after.faults.keys().isdisjoint(cables):
            log.info("cleared: %s", message)
            tx.emit("FAULT_CLEARED", reason=reason, message=f"cleared: {message}")
