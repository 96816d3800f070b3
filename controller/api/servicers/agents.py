"""AgentService."""

from __future__ import annotations

from controller.api.servicer import Servicer, rpc
from controller.service.access.callers import Caller, Role
from controller.service.site.shadow import refuse_in_shadow
from intents.proto.weft.v1 import agent_service_pb2 as pb


class AgentServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["AgentService"]

    @rpc(Role.AGENT)
    async def SyncHost(self, request: pb.SyncHostRequest, caller: Caller) -> pb.SyncHostResponse:
        controller = self.controller
        if controller.settings.shadow:
            # Even an empty policy would undo what a controller that enforces has set up.
            refuse_in_shadow(controller.switches, "it tells agents nothing")
        host = controller.fabric.node_by_name.get(caller.host)
        response = pb.SyncHostResponse(policy=await controller.agents.sync(host, request))
        response.now.FromMicroseconds(controller.clock())
        return response
