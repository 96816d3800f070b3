"""OpticalService."""

from __future__ import annotations

from controller.api.servicer import Servicer, rpc
from controller.service.access.callers import Caller, Role
from controller.service.optical.optimising import DEFAULT_HISTORY_US, measured, optimise
from controller.service.optical.overview import overview
from controller.service.site.shadow import refuse_in_shadow
from intents.errors import InputError
from intents.optical import PodDemand
from intents.proto.weft.v1 import optical_service_pb2 as pb
from intents.wire.messages import from_message, read_field, to_message


class OpticalServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["OpticalService"]

    @rpc(Role.VIEWER)
    async def GetOptics(self, request: pb.GetOpticsRequest, caller: Caller) -> pb.Optics:
        return to_message(pb.Optics, overview(self.controller.writer, self.controller.circuits, caller))

    @rpc(Role.OPERATOR)
    async def OptimiseMesh(self, request: pb.OptimiseMeshRequest, caller: Caller) -> pb.MeshPlan:
        if (history_us := read_field(request, "history_us")) is None:
            history_us = DEFAULT_HISTORY_US
        if history_us <= 0:
            raise InputError("must be longer than zero", field="history")
        if request.spare_ports < 0:
            raise InputError("must not be negative", field="spare_ports")
        given = [from_message(PodDemand, each) for each in request.demands]
        controller = self.controller
        if request.apply:
            refuse_in_shadow(controller.switches, "it changes no circuit")
        history = (
            [given]
            if given
            else await measured(
                controller.fabric, controller.telemetry.archive, controller.clock(), history_us
            )
        )
        return to_message(
            pb.MeshPlan,
            await optimise(
                controller.writer,
                controller.switches,
                controller.circuits,
                history,
                request.spare_ports,
                request.apply,
            ),
        )
