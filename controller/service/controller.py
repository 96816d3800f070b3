"""The running controller. It builds by name every part that `mirror` has not, and hands each what it needs.

calls ─► Planners ──► Writer ─► Store
                        └─► IntentCache ─► Installer ─► desired state ─► Reconciler ─► switches
                              ├─► Timetable, Leases, Regrowth                             │
                              └─► Journal ─► watchers    Healing, Telemetry, Pinner ◄─────┘
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from controller.model.forwarding.tables import ForwardingTables
from controller.model.grant import Grant
from controller.model.records import Changes, IntentRecord
from controller.service.access.callers import Caller
from controller.service.access.tokens import Tokens
from controller.service.admission.bookings import Admission
from controller.service.admission.leases import Leases
from controller.service.admission.regrowth import Regrowth
from controller.service.enforcement.drift import DriftReporter
from controller.service.enforcement.pausing import audit_after_each_pause
from controller.service.enforcement.traffic_engineering import TrafficEngineering
from controller.service.granting import on_grant
from controller.service.healing.healer import Healing
from controller.service.healing.rebasing import adopt_baseline
from controller.service.healing.recovery import Recovery
from controller.service.mirror import StoreMirror
from controller.service.optical.manager import CircuitManager
from controller.service.planners.pool import Planners
from controller.service.site import shadow
from controller.service.state import queries, views
from controller.service.state.journal import Journal, log_events
from controller.service.state.retention import Retention
from controller.service.state.timetable import Timetable
from controller.service.state.transaction import Transaction
from controller.service.tasks import supervise
from controller.service.telemetry.alerts import Alerts
from controller.service.telemetry.measurement import Telemetry
from controller.service.usage.accounting import Accounting
from intents.answers import Booking
from intents.errors import WeftError


class Controller:
    """Made and used on one event loop. The store must have taken over, and the mirror have every commit."""

    def __init__(self, mirror: StoreMirror) -> None:
        self._mirror = mirror
        self.store = store = mirror.store
        self.settings = settings = mirror.settings
        self.clock = settings.clock
        self.started_us = self.clock()

        self.stored_fabric, self.fabric = mirror.stored_fabric, mirror.fabric
        self.switches = switches = mirror.switches
        self.enforced_by = switches.enforced_by
        self.agents, self.installer, self.pinner = mirror.agents, mirror.installer, mirror.pinner
        self.counters = counters = mirror.counters
        self.writer = writer = mirror.writer
        self.cache, self.transact, self.dry_run = writer.cache, writer.transact, writer.dry_run
        # The mirror's listeners come first, so these see each commit with its rules already asked for.
        self.journal = Journal(store, self.cache.last_sequence)
        self._timetable = Timetable(writer, self.installer, self.clock)
        writer.committed.listen(self.journal.append)
        writer.committed.listen(self._follow)
        writer.committed.listen(log_events)

        self.tokens = Tokens(writer)
        self.planners = Planners(writer, mirror.workers, settings)
        self.admission = Admission(settings.horizon_us, self.enforced_by)
        self.leases = Leases(writer, settings.steady_clock)
        self.regrowth = Regrowth(writer, self.planners, self.admission)
        self.retention = Retention(writer, settings)
        self._drift = DriftReporter(writer, switches)

        with switches.routing_afresh():
            self.circuits = CircuitManager(writer, switches, self.admission, settings)
            self.circuits.restore_ports(mirror.holdings.planner)
            self.recovery = Recovery(writer, self.planners)
            self.healing = Healing(writer, switches, counters, self.recovery, settings)
            self.healing.restore_outages(mirror.holdings.planner)

            self.telemetry = Telemetry(writer, switches, counters, self.installer, mirror.tuning, settings)
            self.telemetry.focus.measured.listen(self.pinner.read_closely)
            self.pinner.unsettled.listen(self.telemetry.focus.stir)
            self.accounting = Accounting(writer, self.telemetry)
            self.alerts = Alerts(writer, switches, counters, self.telemetry)
            # After circuits and healing: its stored weights hold only on the cabling that they restore.
            self.traffic_engineering = TrafficEngineering(
                writer, switches, self.telemetry, mirror.te_interval_s
            )

        writer.take_over(self._on_grant)
        self.pinner.start()
        # Last, so that a topology which cannot be served is not stored.
        if mirror.is_fabric_new:
            store.commit(Changes(fabric=self.stored_fabric))

    async def find(self, caller: Caller, tenant: str, name: str) -> IntentRecord:
        """The intent, live or ended, that a request names by id or name. Raises NotFound."""
        return await queries.find(self.cache, self.store, caller, caller.acting_for(tenant), name)

    def booking_of(self, record: IntentRecord) -> Booking:
        """The P_Key is not stored, as only the subnet can say which one a partition has now."""
        subnet = self.switches.subnet
        return views.booking_of(
            record, self.enforced_by, subnet.partition_key(record.number) if subnet else 0
        )

    async def run(self) -> None:
        """Until cancelled, or until it can no longer do its job. Stopping changes no switch."""
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self.writer.run())
                if self._mirror.changes_over:
                    # Before any grant is compiled, since they were all planned for other steering.
                    cause = shadow.why_unsteered(self.switches)
                    await self.writer.transact_with_retry(partial(shadow.change_over, cause))
                    self._mirror.changes_over = False
                self.installer.start()
                for number in self.cache.intents:
                    self._timetable.update(number)
                self.switches.reconciler.start_writing()
                self.agents.start()
                for vital in (self.switches.reconciler, self._timetable):
                    tasks.create_task(vital.run())
                if subnet := self.switches.subnet:
                    tasks.create_task(supervise(subnet.run))
                    tasks.create_task(supervise(partial(subnet.follow_baseline, self._adopt_baseline)))
                for task in self._background_tasks():
                    tasks.create_task(supervise(task))
        # Not `except*`, which before Python 3.11.4 wraps what its handler raises in another group.
        except ExceptionGroup as group:
            ours, others = group.split(WeftError)
            if ours and not others:
                raise ours.exceptions[0] from None
            raise
        finally:
            self._mirror.close()
            self.journal.close()
            self.agents.close()
            await self.installer.close()

    def _background_tasks(self) -> list[Callable[[], Awaitable[None]]]:
        """Each is started again if it raises."""
        acting = [
            self.circuits.run,
            *(patcher.run for patcher in self.circuits.patchers),
            self.healing.prober.run,
            self.pinner.learn,
            self.pinner.save,
        ]
        return [
            *([] if self.settings.shadow else acting),
            *([self.switches.site.run] if self.switches.site else []),
            self._read_counters,
            self.leases.run,
            self.regrowth.run,
            self.healing.watch,
            self.healing.keep_repairing,
            self.recovery.run,
            self._drift.run,
            self._record_past_and_prune,
            partial(audit_after_each_pause, self.settings.pause_file, self.switches.reconciler),
            self.telemetry.run,
            self.telemetry.focus.run,
            self.accounting.run,
            self.alerts.run,
            self.traffic_engineering.run,
        ]

    async def _read_counters(self) -> None:
        await self.telemetry.index_intents()
        await self.counters.run()

    async def _record_past_and_prune(self) -> None:
        """In that order, so that no intent is deleted before its usage is recorded."""
        await self.accounting.record_past()
        await self.retention.run()

    async def _adopt_baseline(self, tables: ForwardingTables) -> None:
        await self.writer.transact_with_retry(partial(adopt_baseline, tables))

    def _on_grant(self, tx: Transaction, record: IntentRecord, grant: Grant) -> None:
        on_grant(self.circuits.trouble_messages(), tx, record, grant)

    def _follow(self, changes: Changes) -> None:
        for number in changes.intents:
            self._timetable.update(number)
