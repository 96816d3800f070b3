"""FabricService."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from importlib import metadata
from itertools import islice

import numpy as np

from controller.api.packets import headers_of
from controller.api.servicer import Servicer, rpc
from controller.compiler.grants import GrantOptions, grant_rules
from controller.devices.driver import DeviceError
from controller.devices.trace import PacketTrace, SwitchPacket, trace
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant, route_name
from controller.model.records import IntentRecord
from controller.model.rules import BEST_EFFORT_LABEL, ForeignRule, Rule, SenderRule, Table
from controller.model.tags import slot_of, tag_owner
from controller.planning.admission.ownership import usable_hosts
from controller.service.access.callers import Caller, Role
from controller.service.admission.bookings import HIDDEN_BLOCKER
from controller.service.enforcement.rule_text import describe_on
from controller.service.enforcement.subnet_tracing import table_of, trace_subnet
from controller.service.site.shadow import refuse_in_shadow
from controller.service.state import views
from controller.topology.writing import to_document, to_yaml
from intents.client.errors import FailedPrecondition, PermissionDenied
from intents.errors import InputError, did_you_mean
from intents.proto.weft.v1 import fabric_service_pb2 as pb
from intents.proto.weft.v1.intent_service_pb2 import Booking
from intents.wire.messages import to_message

MAX_ROWS = 5000
MAX_PROBLEMS = 100
_READ_TIMEOUT_S = 20.0
# A character takes up to four bytes, and most gRPC clients refuse a message of more than 4 MiB.
PART_CHARACTERS = 1 << 19


class FabricServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["FabricService"]

    @rpc(Role.VIEWER)
    async def GetStatus(self, request: pb.GetStatusRequest, caller: Caller) -> pb.ControllerStatus:
        controller, fabric, switches = self.controller, self.controller.fabric, self.controller.switches
        problems = switches.problems()
        agents, agent_problems = len(controller.agents.hosts), controller.agents.problems()
        counts = controller.cache.count_by_state
        if (tenant := caller.scope("")) is not None:
            counts = Counter(
                each.state for each in controller.cache.intents.values() if each.tenant == tenant
            )
        return to_message(
            pb.ControllerStatus,
            version=metadata.version("weft-fabric"),
            enforced_by=controller.enforced_by,
            started_us=controller.started_us,
            hosts=len(fabric.hosts),
            switches=len(fabric.switches),
            links=int(fabric.cable_present.sum()),
            scale=fabric.scale,
            switches_in_sync=len(switches.drivers) - len(problems),
            problems=[
                pb.SwitchProblem(switch=fabric.names[switch], message=problem)
                for switch, problem in islice(problems.items(), MAX_PROBLEMS)
            ],
            intents={state.value: count for state, count in counts.items() if count},
            rules_written=0 if self._is_confined(caller) else switches.rules_written,
            blind_spots=switches.blind_spots(),
            drift_repaired=switches.drift_repaired,
            agents=agents,
            agents_in_sync=agents - len(agent_problems),
            agent_problems=dict(islice(agent_problems.items(), MAX_PROBLEMS)),
        )

    @rpc(Role.VIEWER)
    async def ExplainIntent(self, request: pb.ExplainIntentRequest, caller: Caller) -> pb.Explanation:
        controller = self.controller
        record = await controller.find(caller, request.tenant, request.name)
        options, live_grant = (
            controller.installer.present_options(record),
            controller.cache.grants.get(record.number),
        )

        called = record.intent.name if self._is_confined(caller) else record.number

        def explain() -> pb.Explanation:
            grant = live_grant or controller.store.grant(record.number)
            explanation = _explain(controller.fabric, grant, options, called) if grant else pb.Explanation()
            if controller.settings.shadow or controller.switches.subnet:
                del explanation.rules[:], explanation.queues[:]
            booking = views.booking_of(record, controller.enforced_by)
            explanation.booking.CopyFrom(to_message(Booking, booking))
            return explanation

        return await asyncio.to_thread(explain)

    @rpc(Role.VIEWER)
    async def TracePacket(self, request: pb.TracePacketRequest, caller: Caller) -> pb.PacketTrace:
        fabric, switches = self.controller.fabric, self.controller.switches
        if not switches.subnet:
            refuse_in_shadow(
                switches, "it cannot tell which path the routers' hash picks; see `weft intent explain`"
            )
        headers = headers_of(fabric, request.packet)
        source = headers.source_nic
        if self._is_confined(caller):
            _check_ends(fabric, caller.tenant, source, headers.destination_nic)
        addresses = headers.source_address, headers.destination_address
        ports = headers.source_port, headers.destination_port
        packet = SwitchPacket(*addresses, headers.protocol, *ports, dscp=headers.dscp)
        async with _reading_switches():
            if subnet := switches.subnet:
                number = subnet.booking_of(source, headers.destination_nic)
                found = await trace_subnet(subnet.session, source, headers.destination_nic, bool(number))
            else:
                found = await trace(
                    fabric,
                    switches.drivers,
                    source,
                    packet,
                    cables_down=switches.cables_down,
                    circuits=switches.circuits,
                    desired=switches.desired.state,
                )
                number = None
        claimant, intent_in = self._claimant(found, number, caller), self._slot_names(caller)
        hops = [
            pb.TraceHop(
                switch=fabric.names[hop.switch],
                in_port=hop.in_port,
                out_port=hop.out_port or 0,
                in_interface=fabric.name_of_port(hop.switch, hop.in_port),
                out_interface=fabric.name_of_port(hop.switch, hop.out_port) if hop.out_port else "",
                queue=hop.traffic_class.name.lower().replace("_", " "),
                # Another tenant's rules would give away its hosts and its rates.
                rules=[
                    _rule(fabric, hop.switch, rule, intent_in)
                    for rule in hop.rules
                    if claimant != HIDDEN_BLOCKER
                ],
            )
            for hop in found.hops
        ]
        return to_message(
            pb.PacketTrace,
            hops=hops,
            delivered=found.delivered_to is not None,
            drop_reason=found.drop or "",
            intent=claimant,
            enforced_by=self.controller.enforced_by,
        )

    @rpc(Role.OPERATOR)
    async def ReadRules(self, request: pb.ReadRulesRequest, caller: Caller) -> pb.ReadRulesResponse:
        fabric, drivers = self.controller.fabric, self.controller.switches.drivers
        if not (subnet := self.controller.switches.subnet):
            refuse_in_shadow(self.controller.switches, "it has installed no rule and reads none")
        switch = fabric.node_by_name.get(request.switch)
        if switch is None or switch not in drivers:
            hint = did_you_mean(request.switch, (fabric.names[each] for each in drivers))
            raise InputError(f"no switch is named {request.switch!r}{hint}", field="switch")
        async with _reading_switches():
            held = (
                await table_of(subnet.session, switch) if subnet else (await drivers[switch].read()).values()
            )
        intent_in = self._slot_names(caller)
        return to_message(
            pb.ReadRulesResponse,
            rules=sorted((_rule(fabric, switch, rule, intent_in) for rule in held), key=_rule_order),
            enforced_by=self.controller.enforced_by,
        )

    # The file has the switches' control addresses, and every tenant's hosts.
    @rpc(Role.OPERATOR)
    async def ExportTopology(
        self, request: pb.ExportTopologyRequest, caller: Caller
    ) -> AsyncIterator[pb.TopologyPart]:
        fabric = self.controller.stored_fabric
        text = await asyncio.to_thread(lambda: to_yaml(to_document(fabric)))
        for start in range(0, len(text), PART_CHARACTERS):
            yield pb.TopologyPart(text=text[start : start + PART_CHARACTERS])

    def _is_confined(self, caller: Caller) -> bool:
        """Where tenants own hosts, a tenant sees no running total, as it would show how busy others are."""
        return caller.role is Role.TENANT and bool(self.controller.fabric.tenants)

    def _intent_in(self, slot: int) -> IntentRecord | None:
        cache = self.controller.cache
        return cache.intents.get(cache.number_by_slot.get(slot, 0))

    def _slot_names(self, caller: Caller) -> Callable[[int], object]:
        def name(slot: int) -> object:
            record = self._intent_in(slot)
            if self._is_confined(caller):
                return record.intent.name if record and caller.sees(record.tenant) else "?"
            return record.number if record else slot

        return name

    def _claimant(self, found: PacketTrace, number: int | None, caller: Caller) -> str:
        """`number` is the intent, where no rule names it."""
        first = found.hops[0].rules if found.hops else ()
        slots = [tag_owner(rule.tag) for rule in first if isinstance(rule, SenderRule)]
        for slot in [slot_of(number)] if number else slots:
            if (record := self._intent_in(slot)) is None:
                return "(an intent that has ended)"
            return record.intent.name if caller.sees(record.tenant) else HIDDEN_BLOCKER
        return ""


def _check_ends(fabric: Fabric, tenant: str, *nics: int) -> None:
    """A trace between others' hosts would show what they have booked and isolated."""
    hosts = set(fabric.nic_host[list(nics)].tolist())
    if foreign := hosts.difference(usable_hosts(fabric, tenant).tolist()):
        message = f"the tenant {tenant!r} may not use {fabric.names[min(foreign)]}"
    elif hosts.issubset(fabric.shared_hosts):
        message = "both ends are shared hosts; trace to or from one of your own"
    else:
        return
    raise PermissionDenied("NOT_YOUR_HOST", message)


@asynccontextmanager
async def _reading_switches() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_READ_TIMEOUT_S):
            yield
    except (DeviceError, TimeoutError) as error:
        cause = str(error) or f"a switch did not answer within {_READ_TIMEOUT_S:g} s"
        raise FailedPrecondition("SWITCH_UNREACHABLE", cause) from None


def _explain(fabric: Fabric, grant: Grant, options: GrantOptions, called: object) -> pb.Explanation:
    by_switch = sorted(grant_rules(fabric, grant, options).items())
    rules = (_rule(fabric, switch, rule, lambda _: called) for switch, listed in by_switch for rule in listed)
    queued = fabric.kind[fabric.link_source[grant.links]] == Kind.SWITCH
    queues = (
        pb.QueueShare(
            link=fabric.describe_link(link), booked_bps=rate, speed_bps=int(fabric.speed_bps[link >> 1])
        )
        for link, rate in zip(grant.links[queued].tolist(), grant.link_bps[queued].tolist(), strict=True)
    )
    longest = max(len(grant.routes.link), sum(len(listed) for _, listed in by_switch), int(queued.sum()))
    return pb.Explanation(
        paths=islice(_path_hops(fabric, grant), MAX_ROWS),
        rules=islice(rules, MAX_ROWS),
        queues=islice(queues, MAX_ROWS),
        truncated=longest > MAX_ROWS,
    )


def _path_hops(fabric: Fabric, grant: Grant) -> Iterator[pb.PathHop]:
    routes, name = grant.routes, partial(route_name, fabric)
    columns = (routes.label, routes.leaf, routes.link, routes.weight)
    if grant.trees:
        nics, links = grant.trees.pinned_hops()
        columns = (
            np.full_like(nics, BEST_EFFORT_LABEL),
            2 * fabric.nic_cable[nics],
            links,
            np.ones_like(nics),
        )
        name = partial(Fabric.describe_port, fabric)
    for label, toward, link, weight in zip(*(column.tolist() for column in columns), strict=True):
        yield pb.PathHop(
            label=label,
            toward=name(toward),
            switch=fabric.names[fabric.link_source[link]],
            port=int(fabric.link_port[link]),
            next_switch=fabric.names[fabric.link_target[link]],
            weight=weight,
            interface=fabric.port_name(link),
        )


def _rule(fabric: Fabric, switch: int, rule: Rule, intent_in: Callable[[int], object]) -> pb.SwitchRule:
    is_entry = fabric.subnet_manager and isinstance(rule, ForeignRule)
    words = describe_on(fabric, switch, rule, intent_in)
    table, _, text = words.removeprefix(f"{Table.FOREIGN} " if is_entry else "").partition(" ")
    return pb.SwitchRule(switch=fabric.names[switch], table=table, text=text)


def _rule_order(rule: pb.SwitchRule) -> tuple[str, str]:
    return rule.table, rule.text
