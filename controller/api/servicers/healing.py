"""HealingService."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property
from typing import TypeVar

from controller.api.servicer import Servicer, rpc
from controller.model.time import FOREVER_US
from controller.service.access.callers import Caller, Role
from controller.service.healing import maintenance, repair, what_if
from controller.service.healing.causes import group_faults
from controller.service.healing.drains import DrainOrder, drain_window, resolve_target
from controller.service.healing.faults import cable_name
from controller.service.healing.healer import Healing
from controller.service.startup import check_drivers
from controller.service.state.audit import on_behalf_of
from controller.service.state.transaction import Transaction
from controller.topology.reading import parse_draft
from controller.topology.recable import recable
from intents.client.healing import Impact
from intents.errors import InputError
from intents.proto.weft.v1 import healing_service_pb2 as pb
from intents.wire.answers import decision_to_proto, within_batch
from intents.wire.intent import duration_from_proto, intent_from_proto, time_from_proto, time_to_proto

T = TypeVar("T")

MAX_REASON_LENGTH = 500


class HealingServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["HealingService"]

    @cached_property
    def _healing(self) -> Healing:
        return self.controller.healing

    @rpc(Role.VIEWER)
    async def GetHealth(self, request: pb.GetHealthRequest, caller: Caller) -> pb.FabricHealth:
        healing, fabric, cache = self._healing, self.controller.fabric, self.controller.cache
        faults = (
            pb.Fault(
                reason=reason,
                message=message,
                links=[cable_name(fabric, cable) for cable in cables],
                since=time_to_proto(min(healing.faults.by_cable[cable].since_us for cable in cables)),
            )
            for (reason, message), cables in group_faults(healing.faults.by_cable).items()
        )
        hurt = (
            repair.shortfall(record, cache.grants[number])
            for number, record in cache.intents.items()
            if repair.is_short(record) and caller.sees(record.tenant)
        )
        return pb.FabricHealth(
            faults=faults,
            drains=[_drain(drain, healing.state_of(drain)) for drain in healing.drains],
            unreachable=[fabric.names[switch] for switch in sorted(healing.ports.lost_us)],
            miswiring=sorted(healing.prober.miswired.values()),
            hurt=_impacts(hurt),
        )

    @rpc(Role.OPERATOR)
    async def CreateDrain(self, request: pb.CreateDrainRequest, caller: Caller) -> pb.DrainOutcome:
        if len(request.reason) > MAX_REASON_LENGTH or not request.reason.isprintable():
            raise InputError(f"use at most {MAX_REASON_LENGTH} printable characters", field="reason")
        has = request.HasField
        window = drain_window(
            time_from_proto(request.start_time) if has("start_time") else None,
            time_from_proto(request.end_time) if has("end_time") else None,
            duration_from_proto(request.duration) if has("duration") else None,
            self.controller.clock(),
        )
        drain = DrainOrder(
            resolve_target(self.controller.fabric, request.target), window, request.reason, caller.name
        )
        accepted, impacts = await self._write(
            lambda tx: maintenance.drain(tx, drain, force=request.force), request.validate_only
        )
        made = (
            [_drain(drain, self._healing.state_of(drain))] if accepted and not request.validate_only else []
        )
        return pb.DrainOutcome(accepted=accepted, drains=made, impacts=_impacts(impacts))

    @rpc(Role.OPERATOR)
    async def DeleteDrain(self, request: pb.DeleteDrainRequest, caller: Caller) -> pb.DrainOutcome:
        target = resolve_target(self.controller.fabric, request.target)
        ended, impacts = await self._write(lambda tx: maintenance.undrain(tx, target), request.validate_only)
        return pb.DrainOutcome(
            accepted=True, drains=[_drain(each, "ENDED") for each in ended], impacts=_impacts(impacts)
        )

    @rpc(Role.OPERATOR)
    async def WhatIf(self, request: pb.WhatIfRequest, caller: Caller) -> pb.WhatIfResponse:
        tenant, intents = caller.acting_for(request.tenant), []
        for index, intent in enumerate(request.intents):
            with within_batch(index):
                intents.append(intent_from_proto(intent))
        trial = await self._write(
            lambda tx: what_if.try_out(
                self.controller.admission,
                self.controller.installer,
                tx,
                caller,
                tenant,
                request.fail,
                request.drain,
                intents,
            ),
            True,
        )
        found = await asyncio.to_thread(what_if.simulate, trial)
        return pb.WhatIfResponse(
            impacts=_impacts(found.impacts),
            decisions=map(decision_to_proto, found.decisions),
            deliveries=[pb.Delivery(**asdict(each)) for each in found.deliveries],
        )

    @rpc(Role.OPERATOR)
    async def ApplyTopology(
        self, request: pb.ApplyTopologyRequest, caller: Caller
    ) -> pb.ApplyTopologyResponse:
        if request.default_speed_bps < 0:
            raise InputError("must not be negative", field="default_speed_bps")
        draft, notes = await asyncio.to_thread(parse_draft, request.text, request.default_speed_bps or None)

        def apply(tx: Transaction) -> pb.ApplyTopologyResponse:
            fabric, changes = recable(tx.fabric, draft)
            # A fabric that no controller could serve must never be stored.
            check_drivers(fabric, self.controller.settings.allow_twin)
            accepted, impacts = (
                maintenance.recable(tx, self.controller.admission, fabric, force=request.force)
                if changes
                else (True, [])
            )
            listed = [pb.TopologyChange(**change._asdict()) for change in changes]
            return pb.ApplyTopologyResponse(
                accepted=accepted, changes=listed, impacts=_impacts(impacts), notes=notes
            )

        return await self._write(apply, request.validate_only)

    async def _write(self, work: Callable[[Transaction], T], validate_only: bool) -> T:
        # A repair that is due would otherwise be put down to this call.
        with on_behalf_of(None):
            await self._healing.catch_up()
        return await (self.controller.dry_run if validate_only else self.controller.transact)(work)


def _impacts(impacts: Iterable[Impact]) -> list[pb.Impact]:
    return [pb.Impact(**asdict(impact)) for impact in impacts]


def _drain(drain: DrainOrder, state: str) -> pb.Drain:
    start_us, end_us = drain.window
    return pb.Drain(
        target=drain.target.name,
        state=state,
        start_time=time_to_proto(start_us),
        end_time=time_to_proto(end_us if end_us < FOREVER_US else None),
        reason=drain.reason,
        author=drain.author,
    )
