"""OpticalService."""

from __future__ import annotations

from controller.api.servicer import Servicer, rpc
from controller.service.access.callers import Caller, Role
from controller.service.optical.optimising import DEFAULT_HISTORY_US, measured, optimise
from controller.service.optical.overview import overview
from intents.errors import InputError
from intents.optical import PodDemand
from intents.proto.weft.v1 import optical_service_pb2 as pb
from intents.wire.intent import duration_from_proto
from intents.wire.optical import optics_to_proto, plan_to_proto


class OpticalServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["OpticalService"]

    @rpc(Role.VIEWER)
    async def GetOptics(self, request: pb.GetOpticsRequest, caller: Caller) -> pb.Optics:
        return optics_to_proto(overview(self.controller.writer, self.controller.circuits, caller))

    @rpc(Role.OPERATOR)
    async def OptimiseMesh(self, request: pb.OptimiseMeshRequest, caller: Caller) -> pb.MeshPlan:
        history_us = (
            duration_from_proto(request.history) if request.HasField("history") else DEFAULT_HISTORY_US
        )
        if history_us <= 0:
            raise InputError("must be longer than zero", field="history")
        if request.spare_ports < 0:
            raise InputError("must not be negative", field="spare_ports")
        given = [PodDemand(each.source, each.destination, each.bps) for each in request.demands]
        controller = self.controller
        history = (
            [given]
            if given
            else await measured(
                controller.fabric, controller.telemetry.archive, controller.clock(), history_us
            )
        )
        return plan_to_proto(
            await optimise(
                controller.writer,
                controller.switches,
                controller.circuits,
                history,
                request.spare_ports,
                request.apply,
            )
        )
