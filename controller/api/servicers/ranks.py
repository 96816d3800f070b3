"""RankService."""

from __future__ import annotations

import asyncio
from ipaddress import IPv4Address

from controller.api.servicer import Servicer, rpc
from controller.model.addresses import format_range
from controller.model.fabric import Fabric
from controller.model.resolve import resolve_group
from controller.service.access.callers import Caller, Role
from intents.model import Intent
from intents.proto.weft.v1 import rank_service_pb2 as pb
from intents.syntax import hostlist
from intents.syntax.selectors import is_selector
from intents.text import tidy
from intents.validation import groups_of


class RankServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["RankService"]

    @rpc(Role.VIEWER)
    async def GetRanks(self, request: pb.GetRanksRequest, caller: Caller) -> pb.GetRanksResponse:
        record = await self.controller.find(caller, request.tenant, request.name)
        return await asyncio.to_thread(_ranks, self.controller.fabric, record.intent)


def _ranks(fabric: Fabric, intent: Intent) -> pb.GetRanksResponse:
    response, spelt = pb.GetRanksResponse(), _spellings(fabric, intent)
    for index, demand in enumerate(intent.demands):
        for _, group in groups_of(demand):
            order = response.orders.add(demand=index, group=group)
            for host in resolve_group(fabric, group, intent.groups).tolist():
                name = spelt.get(host, fabric.names[host])
                aliases = (each for each in fabric.names_of(host) if each != name)
                ranked = order.hosts.add(name=name, aliases=aliases)
                for nic in fabric.nics_of(host).tolist():
                    link = 2 * fabric.nic_cable.item(nic)
                    ranked.nics.add(
                        rail=fabric.link_port.item(link),
                        address=str(IPv4Address(fabric.nic_address.item(nic))),
                        interface=fabric.port_name(link),
                        further_addresses=[
                            format_range(each.prefix) for each in fabric.further_addresses.get(nic, ())
                        ],
                    )
    return response


def _spellings(fabric: Fabric, intent: Intent) -> dict[int, str]:
    """What the intent calls each host that it lists. A scheduler knows its nodes only by those names."""
    waiting = [group for demand in intent.demands for _, group in groups_of(demand)]
    spelt: dict[int, str] = {}
    seen: set[str] = set()
    # The groups that it meets are appended, so only those in use are read.
    for written in waiting:
        if (expression := tidy(written).strip()) in seen or is_selector(expression):
            continue
        seen.add(expression)
        is_group = expression in intent.groups or expression in fabric.groups
        for name in [expression] if is_group else hostlist.names(expression):
            if name in intent.groups:
                waiting.append(intent.groups[name])
            elif name in fabric.node_by_name and name not in fabric.groups:
                spelt.setdefault(fabric.node_by_name[name], name)
    return spelt
