"""TwinService."""

from __future__ import annotations

from controller.api.packets import headers_of
from controller.api.servicer import Servicer, rpc
from controller.devices.twin import OfferedFlow, Twin
from controller.service.access.callers import Caller, Role
from controller.service.healing.drains import resolve_target
from intents.client.errors import FailedPrecondition
from intents.errors import InputError
from intents.proto.weft.v1 import twin_service_pb2 as pb


class TwinServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["TwinService"]

    @rpc(Role.OPERATOR)
    async def OfferFlows(self, request: pb.OfferFlowsRequest, caller: Caller) -> pb.OfferFlowsResponse:
        twin = self._twin()
        flows = [self._flow(flow, f"flows[{index}].") for index, flow in enumerate(request.flows)]
        twin.offer(flows)
        delivered = twin.carry(flows).delivered_bps.tolist() if flows else []
        return pb.OfferFlowsResponse(delivered_bps=map(round, delivered))

    @rpc(Role.OPERATOR)
    async def SetEquipment(self, request: pb.SetEquipmentRequest, caller: Caller) -> pb.SetEquipmentResponse:
        twin, target = self._twin(), resolve_target(self.controller.fabric, request.target)
        for switch in target.nodes:
            twin.set_switch(switch, request.up)
        for cable in target.cables:
            twin.set_cable(cable, request.up)
        return pb.SetEquipmentResponse(target=target.name)

    def _twin(self) -> Twin:
        switches = self.controller.switches
        if switches.twin is None or not switches.all_modelled:
            raise FailedPrecondition("NOT_A_TWIN", "this controller drives real switches, not the twin")
        return switches.twin

    def _flow(self, flow: pb.Flow, prefix: str) -> OfferedFlow:
        if flow.offered_bps < 0:
            raise InputError("must not be negative", field=f"{prefix}offered_bps")
        headers = headers_of(self.controller.fabric, flow.packet, prefix)
        return OfferedFlow(**headers._asdict(), rate_bps=flow.offered_bps, elastic=not flow.ignores_loss)
