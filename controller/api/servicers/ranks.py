"""RankService."""

from __future__ import annotations

import asyncio
from ipaddress import IPv4Address

from controller.api.servicer import Servicer, rpc
from controller.model.addresses import format_mac, format_range
from controller.model.fabric import Fabric
from controller.model.resolve import resolve_group, spellings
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
    used = [group for demand in intent.demands for _, group in groups_of(demand)]
    response, spelt = pb.GetRanksResponse(), spellings(fabric, used, intent.groups)
    for index, demand in enumerate(intent.demands):
        for _, group in groups_of(demand):
            order = response.orders.add(demand=index, group=group)
            for host in resolve_group(fabric, group, intent.groups).tolist():
                name = spelt.get(host, fabric.names[host])
                aliases = (each for each in fabric.names_of(host) if each != name)
                ranked = order.hosts.add(name=name, aliases=aliases)
                for nic in fabric.nics_of(host).tolist():
                    link = 2 * fabric.nic_cable.item(nic)
                    mac, further = fabric.nic_mac.item(nic), fabric.further_addresses.get(nic, ())
                    ranked.nics.add(
                        rail=fabric.link_port.item(link),
                        address=str(IPv4Address(fabric.nic_address.item(nic))),
                        interface=fabric.port_name(link),
                        further_addresses=[format_range(each.prefix) for each in further],
                        mac=format_mac(mac),
                        further_macs=[format_mac(each.mac or mac) for each in further],
                    )
    return response
