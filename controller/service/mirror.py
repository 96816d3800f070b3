"""The parts of a controller that take long to build. They depend only on what is stored, and on the time.

So a standby builds them while it waits, and keeps them current from the leader's commits. Until a Controller
is built on them, they ask nothing of the writer and reach no switch.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from controller.model.fabric import Fabric
from controller.model.records import Changes, IntentRecord
from controller.service.enforcement.agents import Agents
from controller.service.enforcement.installer import Installer
from controller.service.enforcement.pinning.pinner import Pinner
from controller.service.enforcement.switches import Switches
from controller.service.enforcement.traffic_engineering import restore_weights
from controller.service.granting import on_grant
from controller.service.healing.outages import Situation, avoided_cables, in_force
from controller.service.optical.stages import CircuitStage, stages_in
from controller.service.planners.nursery import Load, Nursery
from controller.service.planners.workers import Workers
from controller.service.settings import Settings
from controller.service.site import shadow
from controller.service.site.withdrawal import is_withdrawn
from controller.service.startup import fabric_to_serve
from controller.service.state.holdings import Holdings
from controller.service.state.writer import Writer
from controller.service.tasks import supervise
from controller.service.telemetry.counters import CounterPoller
from controller.service.telemetry.host_counters import HostCounters
from controller.service.telemetry.tuning import TelemetryTuning
from controller.store import Store
from controller.store.commit_log import Bookmark, LostTrack
from controller.store.data_dictionary import Detail, DocumentKind
from controller.store.snapshots import Sequel
from intents.model import State

# Intents in each step of following, between which the event loop can answer calls.
_STEP = 16
_ROUTING_DOCUMENTS = {DocumentKind.HEALTH, DocumentKind.DRAIN, DocumentKind.CIRCUIT, DocumentKind.BEST_EFFORT}


class StoreMirror:
    """Any thread may make one. After that it is used on one event loop."""

    def __init__(self, store: Store, topology: Fabric | None, settings: Settings, nursery: Nursery) -> None:
        self.store, self.settings = store, settings
        snapshot = store.load()
        self.bookmark = Bookmark(snapshot.serial, snapshot.mark)
        self.stored_fabric = fabric_to_serve(snapshot.fabric, topology)
        self.is_fabric_new = snapshot.fabric is None
        self.in_shadow = settings.shadow or is_withdrawn(store, self.stored_fabric)
        self.fabric = fabric = shadow.as_served(self.stored_fabric, self.in_shadow)
        # Whether the stored grants were all planned for other steering, and so cannot be compiled.
        self.changes_over = shadow.was_in_shadow(store) != self.in_shadow
        self.te_interval_s = 0 if self.in_shadow else settings.te_interval_s

        self.switches = switches = Switches(fabric, settings)
        self.agents = agents = Agents(fabric, fences_only=switches.withdrawn)
        self.counters = CounterPoller(switches, HostCounters(fabric, agents), settings)
        self.holdings = Holdings(fabric)
        self.writer = writer = Writer(self.holdings, store, snapshot, settings.clock, partial(on_grant, {}))
        # First, so that the other parts see each commit with its rules already asked for.
        writer.committed.listen(self._follow)
        load = Load(fabric, partial(on_grant, {}), settings.planning_memory_bytes)
        self.workers = Workers(writer, nursery, load, settings.planners)
        self._tending: asyncio.Task[None] | None = None

        self.tuning = tuning = TelemetryTuning(writer, switches)
        self.pinner = Pinner(writer, switches, self.counters)
        self.installer = Installer(
            writer, switches, agents, settings, tuning.sample_every, self.pinner.learned_pins
        )
        tuning.resampled.listen(self._update)
        self.pinner.repinned.listen(self._update)

        self._routed_for: object = None
        self._situation = Situation.load(writer.cache.documents.__getitem__)
        self._weights = store.documents(DocumentKind.BEST_EFFORT)
        self.keep_routed()
        if not self.changes_over:
            self.installer.update_all()

    def start_planners(self) -> None:
        self._tending = self._tending or asyncio.create_task(supervise(self.workers.run))

    def close(self) -> None:
        if self._tending:
            self._tending.cancel()
        self.workers.close()

    def following(self, sequel: Sequel) -> Iterator[None]:
        """Takes in what another controller committed, a step at a time. Raises LostTrack."""
        cache, news = self.writer.cache, sequel.snapshot
        if any(kind == DocumentKind.SHADOW for kind, _ in sequel.documents):
            raise LostTrack("the steering has changed")
        # Those that ended go first, since others may have their names and tags now. How they ended is moot.
        ended = sorted(number for number in sequel.ended if number in cache.intents)
        records = [replace(cache.intents[number], state=State.EXPIRED) for number in ended]
        records += news.intents.values()
        for first in range(0, len(records), _STEP):
            changes = Changes(intents={each.number: each for each in records[first : first + _STEP]})
            for number, record in changes.intents.items():
                if number in news.grants:
                    changes.grants[number] = news.grants[number]
                elif _asked(record) != _asked(cache.intents[number]):
                    changes.grants[number] = cache.grants[number]
            self.pinner.adopt(changes)
            self.writer.follow(changes, news)
            yield
        for (kind, key), body in sequel.documents.items():
            if kind == DocumentKind.BEST_EFFORT:
                self._weights = {key: body} if body else {}
        changes = Changes(documents=sequel.documents)
        self.pinner.adopt(changes)
        self.writer.follow(changes, news)
        if any(kind in _ROUTING_DOCUMENTS for kind, _ in sequel.documents):
            self._situation, self._routed_for = Situation.load(cache.documents.__getitem__), None
        self.bookmark = Bookmark(news.serial, news.mark)

    def preparing(self) -> Iterator[None]:
        """Steps that a leader leaves until they are needed. They may be left off at any point."""
        yield from self.holdings.planner.settling()

    def keep_routed(self) -> None:
        """Routes best effort as a Controller would. It has the last word, but finds the routes compiled."""
        fabric, switches, findings = self.fabric, self.switches, self._situation.findings
        draining = [drain for drain in self._situation.drains if in_force(drain, self.settings.clock())]
        if draining == self._routed_for:
            return
        self._routed_for = draining
        stages = stages_in(self.writer.cache.documents[DocumentKind.CIRCUIT]) if fabric.direct else {}
        lit = {
            circuit
            for circuit, stage in stages.items()
            if stage is CircuitStage.LIT and fabric.node_present[fabric.end_b[circuit.fibre_a]]
        }
        faults = (cable for cable in findings.faults if fabric.cable_present[cable])
        with switches.routing_afresh():
            switches.route_best_effort(
                cables_down=avoided_cables(fabric, faults, draining, lit)[0],
                circuits=lit,
                frozen={
                    switch: kept for switch, kept in findings.frozen.items() if switch in switches.drivers
                },
            )
            restore_weights(fabric, switches, self._weights, self.te_interval_s)

    def _follow(self, changes: Changes) -> None:
        for number in changes.intents:
            self._update(number)

    def _update(self, number: int) -> None:
        if not self.changes_over:
            self.installer.update(number)


def _asked(record: IntentRecord) -> object:
    """What the calendar keeps of a record."""
    return record.intent, record.window, record.details.get(Detail.COUNTED_BPS)
