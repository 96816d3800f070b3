"""The running controller.

calls ─► Admission ─► Writer ─► Store
                        └─► Book ─► Installer ─► desired state ─► Reconciler ─► switches
                              ├───► Timetable       features ◄─ counters and signals ◄─┘
                              └───► Journal ─► watchers
"""

from __future__ import annotations

import asyncio
import importlib
import logging
from collections.abc import Awaitable, Callable
from types import ModuleType
from typing import Any, TypeVar

from controller.model.fabric import Fabric
from controller.model.records import Changes, IntentRecord
from controller.service.access.callers import Caller
from controller.service.admission.bookings import Admission
from controller.service.enforcement.installer import Installer
from controller.service.enforcement.switches import Switches
from controller.service.settings import Settings
from controller.service.startup import fabric_to_serve
from controller.service.state import queries
from controller.service.state.journal import Journal
from controller.service.state.timetable import Timetable
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.service.telemetry.counters import CounterPoller
from controller.store import Store
from intents.errors import WeftError

log = logging.getLogger(__name__)

T = TypeVar("T")

_RESTART_PAUSE_S = 1.0


class Controller:
    """Made and used on one event loop. The store must already have taken over its database."""

    def __init__(self, store: Store, topology: Fabric | None, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self.clock = settings.clock
        self.started_us = self.clock()

        snapshot = store.load()
        self.fabric = fabric_to_serve(snapshot.fabric, topology)
        self.switches = Switches(self.fabric, settings)
        self.enforced_by = self.switches.enforced_by
        self.writer = Writer(self.fabric, store, snapshot, self.clock)
        self.cache = self.writer.cache
        self.transact = self.writer.transact
        self.admission = Admission(self.enforced_by)
        self.installer = Installer(self.fabric.names, self.writer, self.switches, settings)
        self.counters = CounterPoller(self.switches, settings)
        self.journal = Journal(store, snapshot.last_sequence)
        self._timetable = Timetable(self.writer, self.installer, self.clock)
        self.writer.committed.listen(self.journal.append)
        self.writer.committed.listen(self._follow)

        # The fields of Intent that some feature carries out. See features/enforceability.py.
        self.honoured: set[str] = set()
        self._tasks: list[Callable[[], Awaitable[None]]] = []
        self._features: dict[type, Any] = {}
        for module in feature_modules():
            feature = module.register(self)
            self._features[type(feature)] = feature

        # Last, so that a topology which cannot be served is not stored.
        if self.fabric is not snapshot.fabric:
            store.commit(Changes(fabric=self.fabric))

    def feature(self, kind: type[T]) -> T:
        """What a feature's `register` returned. Features register in alphabetical order."""
        feature: T = self._features[kind]
        return feature

    def add_task(self, task: Callable[[], Awaitable[None]]) -> None:
        """Call this from `register`. The task lives as long as the controller, and restarts if it raises."""
        self._tasks.append(task)

    async def dry_run(self, work: Callable[[Transaction], T]) -> T:
        """As `transact`, but everything that `work` did is undone."""

        def rehearsal(tx: Transaction) -> T:
            mark = tx.mark()
            result = work(tx)
            tx.roll_back(mark)
            return result

        return await self.transact(rehearsal)

    async def find(self, caller: Caller, tenant: str, name: str) -> IntentRecord:
        """The intent, live or ended, that a request names by id or name. Raises NotFound."""
        return await queries.find(self.cache, self.store, caller, caller.acting_for(tenant), name)

    async def run(self) -> None:
        """Until cancelled, or until it can no longer do its job. Stopping changes no switch."""
        for number in list(self.cache.intents):
            self._update(number)
        self.switches.reconciler.start_writing()
        try:
            async with asyncio.TaskGroup() as tasks:
                for vital in (self.writer, self.switches.reconciler, self._timetable):
                    tasks.create_task(vital.run())
                for task in (self.counters.run, *self._tasks):
                    tasks.create_task(_supervise(task))
        # Not `except*`, which before Python 3.11.4 wraps what its handler raises in another group.
        except ExceptionGroup as group:
            ours, others = group.split(WeftError)
            if ours and not others:
                raise ours.exceptions[0] from None
            raise
        finally:
            self.journal.close()
            await self.installer.close()

    def _follow(self, changes: Changes) -> None:
        for number in changes.intents:
            self._update(number)

    def _update(self, number: int) -> None:
        self._timetable.update(number)
        self.installer.update(number)


def feature_modules() -> list[ModuleType]:
    names = (
        "optical admission.enforceability healing enforcement.isolation admission.leases enforcement.pausing "
        "enforcement.pinning admission.preemption admission.quotas admission.rearranging admission.regrowth "
        "enforcement.drift enforcement.traffic_engineering admission.rewidening telemetry telemetry.alerts "
        "access.tokens"
    )
    return [importlib.import_module(f"controller.service.{name}") for name in names.split()]


async def _supervise(task: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await task()
        except Exception:
            log.exception("the task %r failed, and will be restarted", task)
        await asyncio.sleep(_RESTART_PAUSE_S)
