"""RankService."""

from __future__ import annotations

import asyncio
from ipaddress import IPv4Address

from controller.api.servicer import Servicer, rpc
from controller.model.fabric import Fabric
from controller.model.resolve import resolve_group
from controller.service.access.callers import Caller, Role
from intents.model import Intent
from intents.proto.weft.v1 import rank_service_pb2 as pb
from intents.validation import groups_of


class RankServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["RankService"]

    @rpc(Role.VIEWER)
    async def GetRanks(self, request: pb.GetRanksRequest, caller: Caller) -> pb.GetRanksResponse:
        record = await self.controller.find(caller, request.tenant, request.name)
        return await asyncio.to_thread(_ranks, self.controller.fabric, record.intent)


def _ranks(fabric: Fabric, intent: Intent) -> pb.GetRanksResponse:
    response = pb.GetRanksResponse()
    for index, demand in enumerate(intent.demands):
        for _, group in groups_of(demand):
            order = response.orders.add(demand=index, group=group)
            for host in resolve_group(fabric, group, intent.groups).tolist():
                ranked = order.hosts.add(name=fabric.names[host])
                for nic in fabric.nics_of(host).tolist():
                    address = IPv4Address(int(fabric.nic_address[nic]))
                    ranked.nics.add(rail=int(fabric.port_a[fabric.nic_cable[nic]]), address=str(address))
    return response
