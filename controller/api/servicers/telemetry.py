"""TelemetryService."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Any

from controller.api.servicer import Servicer, rpc
from controller.model.records import IntentRecord
from controller.service.access.callers import Caller, Role
from controller.service.telemetry.measurement import DEFAULT_LIMIT, Telemetry
from intents.client.errors import FailedPrecondition, PermissionDenied
from intents.errors import InputError
from intents.proto.weft.v1 import telemetry_service_pb2 as pb
from intents.telemetry import EcnSetting
from intents.wire.messages import from_message, read_field, to_message

MAX_LIMIT = 10_000
_LONGEST_US = 3650 * 86_400 * 10**6


class TelemetryServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["TelemetryService"]

    @property
    def _telemetry(self) -> Telemetry:
        return self.controller.telemetry

    @rpc(Role.VIEWER)
    async def GetIntentReport(self, request: pb.GetIntentReportRequest, caller: Caller) -> pb.IntentReport:
        record = await self.controller.find(caller, request.tenant, request.name)
        return to_message(pb.IntentReport, await self._telemetry.report(record, _last_us(request), caller))

    @rpc(Role.VIEWER)
    async def GetTrafficMatrix(self, request: pb.GetTrafficMatrixRequest, caller: Caller) -> pb.TrafficMatrix:
        record = await self._named_or_all(request, caller)
        return to_message(pb.TrafficMatrix, await self._telemetry.matrix(_last_us(request), record))

    @rpc(Role.VIEWER)
    async def GetFabricLoad(self, request: pb.GetFabricLoadRequest, caller: Caller) -> pb.FabricLoad:
        require_whole_fabric(caller)
        return to_message(pb.FabricLoad, await self._telemetry.load(_last_us(request), _limit(request)))

    @rpc(Role.VIEWER)
    async def WatchFabricLoad(
        self, request: pb.GetFabricLoadRequest, caller: Caller
    ) -> AsyncIterator[pb.FabricLoad]:
        yield await self.GetFabricLoad(request, caller)
        async for _ in self._telemetry.periods():
            yield await self.GetFabricLoad(request, caller)

    @rpc(Role.VIEWER)
    async def WatchPathLoad(
        self, request: pb.WatchPathLoadRequest, caller: Caller
    ) -> AsyncIterator[pb.PathLoad]:
        record = await self.controller.find(caller, request.tenant, request.name)
        if not record.live:
            raise FailedPrecondition("INTENT_ENDED", f"{record.intent.name} has ended: it is {record.state}")
        async for load in self._telemetry.pace(record.number):
            yield to_message(pb.PathLoad, load)

    @rpc(Role.VIEWER)
    async def ListSeenPaths(
        self, request: pb.ListSeenPathsRequest, caller: Caller
    ) -> pb.ListSeenPathsResponse:
        record = await self._named_or_all(request, caller)
        paths = self._telemetry.paths(record.number if record else None, _limit(request))
        return to_message(pb.ListSeenPathsResponse, paths=paths)

    @rpc(Role.VIEWER)
    async def GetTelemetrySettings(
        self, request: pb.GetTelemetrySettingsRequest, caller: Caller
    ) -> pb.TelemetrySettings:
        return to_message(pb.TelemetrySettings, self._telemetry.tuning.settings)

    @rpc(Role.OPERATOR)
    async def UpdateTelemetrySettings(
        self, request: pb.UpdateTelemetrySettingsRequest, caller: Caller
    ) -> pb.TelemetrySettings:
        settings = await self._telemetry.tuning.update(
            sample_every=read_field(request, "sample_every"),
            best_effort_sample_every=read_field(request, "best_effort_sample_every"),
            reset_ecn=request.reset_ecn,
            ecn=[from_message(EcnSetting, setting) for setting in request.ecn],
            retention_s=read_field(request, "retention_s"),
            drain_budget=read_field(request, "drain_budget"),
        )
        return to_message(pb.TelemetrySettings, settings)

    @rpc(Role.OPERATOR)
    async def SetIntentSampling(
        self, request: pb.SetIntentSamplingRequest, caller: Caller
    ) -> pb.SetIntentSamplingResponse:
        record = await self.controller.find(caller, request.tenant, request.name)
        every = await self._telemetry.tuning.sample(record.number, read_field(request, "sample_every"))
        return pb.SetIntentSamplingResponse(sample_every=every)

    @rpc(Role.VIEWER)
    async def ListAlerts(self, request: pb.ListAlertsRequest, caller: Caller) -> pb.ListAlertsResponse:
        alerts = self.controller.alerts.listed(caller, cleared=request.include_cleared)
        return to_message(pb.ListAlertsResponse, alerts=alerts)

    @rpc(Role.OPERATOR)
    async def ClearAlert(self, request: pb.ClearAlertRequest, caller: Caller) -> pb.Alert:
        return to_message(pb.Alert, await self.controller.alerts.clear(request.id, caller))

    async def _named_or_all(self, request: Any, caller: Caller) -> IntentRecord | None:
        if request.name:
            return await self.controller.find(caller, request.tenant, request.name)
        require_whole_fabric(caller)
        return None


def require_whole_fabric(caller: Caller) -> None:
    if caller.role is Role.TENANT:
        raise PermissionDenied("WRONG_TENANT", "a tenant's token sees only its own intents; name one of them")


def _last_us(request: Any) -> int | None:
    last_us: int | None = read_field(request, "last_us")
    if last_us is not None and not 0 < last_us <= _LONGEST_US:
        raise InputError("give a span above zero and within ten years", field="last")
    return last_us


def _limit(request: Any) -> int:
    if request.limit < 0:
        raise InputError("must not be negative", field="limit")
    return int(min(request.limit or DEFAULT_LIMIT, MAX_LIMIT))
