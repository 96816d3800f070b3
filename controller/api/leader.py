"""One process's terms as leader, and its time as a standby between them. Each term has a new Controller."""

from __future__ import annotations

import asyncio
import logging
from contextlib import suppress
from dataclasses import replace
from functools import partial

from grpc_health.v1 import health, health_pb2

from controller.api.servicer import Servicer
from controller.api.servicers import SERVICERS
from controller.model.fabric import Fabric
from controller.service.controller import Controller
from controller.service.leadership.election import Leadership
from controller.service.leadership.standby import Standby
from controller.service.mirror import StoreMirror
from controller.service.planners.nursery import Nursery
from controller.service.settings import Settings
from controller.service.startup import check_drivers
from controller.service.state.writer import FabricReplaced
from controller.service.tasks import TaskFamily
from controller.store import Store, StoreError
from controller.store.errors import SchemaError
from intents.answers import Enforcer
from intents.client.errors import Unavailable

log = logging.getLogger(__name__)

_HEALTH_CHECK_S = 0.1
_RETRY_PAUSE_S = 0.5
_WHERE = {
    Enforcer.TWIN: "on the twin: no real packet is guaranteed",
    Enforcer.DEVICES: "on real devices",
    Enforcer.NOBODY: "withdrawn or in shadow: nothing is enforced",
}


class Leader:
    def __init__(
        self,
        store: Store,
        leadership: Leadership,
        topology: Fabric | None,
        settings: Settings,
        nursery: Nursery,
    ) -> None:
        self.health = health.aio.HealthServicer()
        self.leading = asyncio.Event()
        # Set once it first leads or stands by.
        self.settled = asyncio.Event()
        self._store = store
        self._leadership = leadership
        self._topology = topology
        self._nursery = nursery

        def may_write() -> bool:
            paused = settings.pause_file is not None and settings.pause_file.exists()
            return not paused and settings.may_write() and leadership.holds()

        self._settings = replace(settings, may_write=may_write)
        self.standby = Standby(store, partial(StoreMirror, store, topology, self._settings, nursery))
        self._controller: Controller | None = None
        # From taking the lease until there is a Controller. Calls wait meanwhile.
        self._taking_over = False
        self._replaced = asyncio.Event()
        self._servicers: dict[type[Servicer], Servicer] = {}

    @property
    def controller(self) -> Controller:
        if self._controller is None:
            raise self._refusal()
        return self._controller

    @property
    def is_leader(self) -> bool:
        """Whether there is a `controller`."""
        return self._controller is not None

    def require_lease(self) -> None:
        # Without the lease even a read could be stale.
        if not (self._servicers and self._leadership.holds()):
            raise self._refusal()

    def _is_taking_over(self) -> bool:
        return self._taking_over and self._leadership.holds()

    def _refusal(self) -> Unavailable:
        reason, message = self._leadership.obstacle
        if self._is_taking_over():
            return Unavailable("NOT_LEADER", "this controller is taking over")
        if self._store.shared and reason == "NOT_LEADER" and not self._controller:
            message += f"; this one is {self.standby.describe()}"
        return Unavailable(reason, message)

    def stored_fabric(self) -> Fabric | None:
        return self._controller.stored_fabric if self._controller else self._store.fabric()

    async def servicer(self, kind: type[Servicer]) -> Servicer:
        while self._is_taking_over() or (self._controller and self._controller.writer.recabled):
            # The lease may run out meanwhile.
            with suppress(TimeoutError):
                async with asyncio.timeout(_HEALTH_CHECK_S):
                    await self._replaced.wait()
        self.require_lease()
        return self._servicers[kind]

    async def run(self) -> None:
        """Until cancelled, or until a fault that waiting will not cure."""
        await self._report_health(False)
        if self._store.shared:
            self._warm_up()
        try:
            while True:
                await self._stand_by_and_lead()
        finally:
            await self.standby.close()

    async def _stand_by_and_lead(self) -> None:
        if self._store.shared:
            self.standby.start()
        try:
            async with self._leadership.term(self.settled.set, lambda: self.standby.is_loading):
                await self._lead()
            log.warning("standing by: %s", self._leadership.obstacle[1])
        except StoreError as error:
            if isinstance(error, SchemaError) or not self._store.shared:
                raise
            log.warning("standing by: %s", error)
            await asyncio.sleep(_RETRY_PAUSE_S)

    async def close(self) -> None:
        """Turns new clients away and ends watches, while calls that are under way finish."""
        await self.health.enter_graceful_shutdown()
        if self._controller:
            self._controller.journal.close()
            self._controller.agents.close()

    def _warm_up(self) -> None:
        with suppress(StoreError):
            if not self._settings.shadow and (fabric := self._store.fabric() or self._topology):
                check_drivers(fabric, self._settings.allow_twin)

    async def _lead(self) -> None:
        settings, mirror, self._taking_over = self._settings, None, True
        try:
            mirror = await self.standby.hand_over()
            while not self._leadership.is_lost():
                if mirror is None:
                    load = partial(StoreMirror, self._store, self._topology, settings, self._nursery)
                    mirror = await asyncio.to_thread(load)
                    continue
                mirror.start_planners()
                self._appoint(controller := Controller(mirror))
                with suppress(FabricReplaced):
                    await self._run_while_leading(controller)
                mirror.close()
                mirror = None
                if fabric := controller.writer.recabled:
                    if twin := controller.switches.twin:
                        twin.recable(fabric)
                    settings = replace(settings, twin=twin)
        finally:
            if mirror:
                mirror.close()
            self._appoint(None)
            self.leading.clear()
            await self._report_health(False)

    def _appoint(self, controller: Controller | None) -> None:
        self._controller, self._taking_over = controller, False
        self._servicers = {kind: kind(controller) for kind in SERVICERS} if controller else {}
        self._replaced.set()
        self._replaced.clear()

    async def _run_while_leading(self, controller: Controller) -> None:
        tasks = TaskFamily(controller.run())
        running = tasks.root
        try:
            await self._report_health(healthy := True)
            self._announce(controller)
            self.leading.set()
            self.settled.set()
            while not (running.done() or self._leadership.is_lost()):
                await asyncio.wait([running], timeout=_HEALTH_CHECK_S)
                if healthy != self._leadership.holds():
                    await self._report_health(healthy := not healthy)
        finally:
            await tasks.stop()
        if not running.cancelled():
            running.result()

    def _announce(self, controller: Controller) -> None:
        log.info(
            "leading %d switches with %d live intents, %s",
            len(controller.fabric.switches),
            len(controller.cache.intents),
            _WHERE[controller.enforced_by],
            extra={"fields": {"epoch": self._store.epoch, "database": self._store.name}},
        )

    async def _report_health(self, healthy: bool) -> None:
        statuses = health_pb2.HealthCheckResponse
        for name in ("", *(kind.SERVICE.full_name for kind in SERVICERS)):
            await self.health.set(name, statuses.SERVING if healthy else statuses.NOT_SERVING)
