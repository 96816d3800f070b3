"""AdviceService."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from controller.api.servicer import Servicer, rpc
from controller.service.access.callers import Caller, Role
from controller.service.admission.advice import Adviser
from intents.advice import Placement
from intents.errors import InputError
from intents.model import Intent
from intents.proto.weft.v1 import advice_service_pb2 as pb
from intents.wire.answers import decision_to_proto
from intents.wire.intent import intent_from_proto, time_to_proto

T = TypeVar("T")


class AdviceServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["AdviceService"]

    @rpc(Role.TENANT)
    async def AdvisePlacement(
        self, request: pb.AdvisePlacementRequest, caller: Caller
    ) -> pb.AdvisePlacementResponse:
        if bool(request.free_hosts) == bool(request.candidates):
            raise InputError("give either the free hosts or candidates", field="free_hosts")

        def advise(adviser: Adviser, intent: Intent) -> list[Placement]:
            if request.candidates:
                return adviser.rank(intent, request.group, request.candidates, request.avoid)
            return adviser.place(intent, request.group, request.free_hosts, request.host_count, request.avoid)

        return pb.AdvisePlacementResponse(
            placements=[
                pb.Placement(
                    hosts=each.hosts,
                    candidate=each.candidate,
                    decision=decision_to_proto(each.decision),
                    bandwidth_bps=each.bandwidth_bps,
                    fabric_load_bps=each.fabric_load_bps,
                    avoided_hosts=each.avoided_hosts,
                )
                for each in await self._ask(request, caller, advise)
            ]
        )

    @rpc(Role.TENANT)
    async def AdviseWindow(self, request: pb.AdviseWindowRequest, caller: Caller) -> pb.AdviseWindowResponse:
        opening = await self._ask(request, caller, Adviser.window)
        return pb.AdviseWindowResponse(
            start_time=time_to_proto(opening.start_us),
            end_time=time_to_proto(opening.end_us),
            decision=decision_to_proto(opening.decision),
        )

    @rpc(Role.TENANT)
    async def PreviewPreemption(
        self, request: pb.PreviewPreemptionRequest, caller: Caller
    ) -> pb.PreviewPreemptionResponse:
        preview = await self._ask(request, caller, Adviser.preview)
        return pb.PreviewPreemptionResponse(
            decision=decision_to_proto(preview.decision),
            start_time=time_to_proto(preview.start_us),
            victims=[
                pb.Victim(
                    id=each.id,
                    name=each.name,
                    tenant=each.tenant,
                    priority=each.priority,
                    preempt_time=time_to_proto(each.preempt_us),
                    held_bps=each.held_bps,
                )
                for each in preview.victims
            ],
        )

    async def _ask(self, request: Any, caller: Caller, question: Callable[[Adviser, Intent], T]) -> T:
        tenant, admission = caller.acting_for(request.tenant), self.controller.admission
        return await self.controller.dry_run(
            lambda tx: question(Adviser(admission, tx, caller, tenant), intent_from_proto(request.intent))
        )
