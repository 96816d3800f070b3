"""TwinService."""

from __future__ import annotations

from controller.api.packets import headers_of
from controller.api.servicer import Servicer, rpc
from controller.devices.twin import OfferedFlow
from controller.service.access.callers import Caller, Role
from intents.client.errors import FailedPrecondition
from intents.errors import InputError
from intents.proto.weft.v1 import twin_service_pb2 as pb


class TwinServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["TwinService"]

    @rpc(Role.OPERATOR)
    async def OfferFlows(self, request: pb.OfferFlowsRequest, caller: Caller) -> pb.OfferFlowsResponse:
        switches = self.controller.switches
        if switches.twin is None or not switches.all_modelled:
            raise FailedPrecondition("NOT_A_TWIN", "this controller drives real switches; send real traffic")
        flows = [self._flow(flow, f"flows[{index}].") for index, flow in enumerate(request.flows)]
        switches.twin.offer(flows)
        delivered = switches.twin.carry(flows).delivered_bps.tolist() if flows else []
        return pb.OfferFlowsResponse(delivered_bps=map(round, delivered))

    def _flow(self, flow: pb.Flow, prefix: str) -> OfferedFlow:
        if flow.offered_bps < 0:
            raise InputError("must not be negative", field=f"{prefix}offered_bps")
        headers = headers_of(self.controller.fabric, flow.packet, prefix)
        return OfferedFlow(**headers._asdict(), rate_bps=flow.offered_bps, elastic=not flow.ignores_loss)
