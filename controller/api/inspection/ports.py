"""The ports of one host or switch."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import Iterable
from ipaddress import IPv4Address

import numpy as np

from controller.api.inspection.health import optical_problems_of
from controller.api.inspection.links import (
    booked_bps,
    drains_by_cable,
    hidden_hosts,
    measured_bps,
    running_grants,
)
from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant
from controller.model.records import IntentRecord
from controller.service.access.callers import Caller
from controller.service.controller import Controller
from controller.telemetry.timeseries import NOTHING, Period, counted
from intents.client.equipment import NodePorts, PortBooking, PortDirection, PortFigures
from intents.client.errors import NotFound
from intents.errors import InputError, did_you_mean, shortened
from intents.syntax.hostlist import MAX_NAME_LENGTH
from intents.text import tidy

_BOOKINGS_OF_EACH_PORT = 10
_BOOKINGS_OF_ONE_PORT = 5000


async def ports_of(controller: Controller, caller: Caller, name: str, period: Period) -> NodePorts:
    """States and bookings are as they are now, whatever the period of the load."""
    fabric, switches = controller.fabric, controller.switches
    hidden = hidden_hosts(fabric, caller)
    node, only = await asyncio.to_thread(_resolve, fabric, hidden, tidy(name).strip())
    leaving = fabric.links_from(node) if only is None else np.array([only])
    bps, drains = measured_bps(controller, caller, period), drains_by_cable(controller)
    running = running_grants(controller, caller)
    booked = await asyncio.to_thread(booked_bps, fabric, running)
    bookings = await asyncio.to_thread(_bookings, fabric, running, leaving)
    far_fibre = {near: far for circuit in switches.circuits for near, far in (circuit, circuit[::-1])}
    bad_fibres = {
        fibre: why for each in controller.circuits.patchers for fibre, why in each.bad_fibres.items()
    }

    def direction(link: int) -> PortDirection:
        shares = sorted(bookings[link], key=lambda share: -share.bps)
        listed = shares[: _BOOKINGS_OF_EACH_PORT if only is None else _BOOKINGS_OF_ONE_PORT]
        return PortDirection(counted(bps.item(link)), booked.item(link), tuple(listed), len(shares))

    faults = controller.healing.out_of_use

    def state(cable: int) -> tuple[str, str]:
        if fault := faults.get(cable):
            return "DOWN", fault.reason if hidden[fabric.end_a[cable]] else fault.message
        if cable in bad_fibres:
            return "DOWN", bad_fibres[cable]
        if drain := drains.get(cable):
            return drain.state, drain.order.reason
        if cable in far_fibre:
            ends = sorted(fabric.describe_port(2 * fibre) for fibre in (cable, far_fibre[cable]))
            return "UP", f"in the circuit {' -- '.join(ends)}"
        return "DARK" if fabric.kind[fabric.end_b[cable]] == Kind.OCS else "UP", ""

    def port(link: int) -> PortFigures:
        peer, nic = fabric.link_target.item(link), controller.telemetry.monitor.wiring.nic.item(link | 1)
        named = not hidden[peer]
        return PortFigures(
            fabric.port_name(link),
            fabric.names[peer] * named,
            fabric.port_name(link ^ 1) * named,
            str(IPv4Address(fabric.nic_address.item(nic))) if named and nic != NOTHING else "",
            fabric.speed_bps.item(link >> 1),
            *state(link >> 1),
            sent=direction(link),
            received=direction(link ^ 1),
        )

    kind = Kind(fabric.kind.item(node))
    return NodePorts(
        name=fabric.names[node],
        kind=kind.name.lower(),
        problem=_problem(controller, node, kind),
        start_us=period.start_us,
        end_us=period.end_us,
        ports=tuple(map(port, leaving.tolist())),
    )


def _resolve(fabric: Fabric, hidden: Bools, text: str) -> tuple[int, int | None]:
    """The node, and the link that leaves by the port, if one is named."""
    if not text:
        raise InputError("give a host, a switch or NODE:PORT", field="name")
    node, port = fabric.node_by_name.get(text), None
    if node is None:
        node, port = fabric.split_port(text) or (None, None)
    if node is None or hidden[node]:
        text = shortened(text, MAX_NAME_LENGTH)
        hint = did_you_mean(text, (name for name, each in fabric.node_by_name.items() if not hidden[each]))
        raise NotFound("NO_SUCH_NODE", f"no host or switch is named {text!r}{hint}")
    if port is None:
        return node, None
    if (link := fabric.link_at(node, port)) is None:
        port = shortened(port, MAX_NAME_LENGTH)
        hint = did_you_mean(
            port, (fabric.port_names.get(each, "") for each in fabric.links_from(node).tolist())
        )
        raise NotFound("NO_SUCH_PORT", f"{fabric.names[node]} has no cable on port {port!r}{hint}")
    return node, link


def _bookings(
    fabric: Fabric, running: Iterable[tuple[IntentRecord, Grant]], leaving: Ints
) -> defaultdict[int, list[PortBooking]]:
    """By link, for these and their reverses."""
    wanted = np.zeros(len(fabric.link_source), dtype=np.bool_)
    wanted[leaving] = wanted[leaving ^ 1] = True
    found = defaultdict(list)
    for record, grant in running:
        crossed = wanted[grant.links] & (grant.link_bps > 0)
        for link, bps in zip(grant.links[crossed].tolist(), grant.link_bps[crossed].tolist(), strict=True):
            found[link].append(PortBooking(record.intent.name, record.tenant, record.id, bps))
    return found


def _problem(controller: Controller, node: int, kind: Kind) -> str:
    if kind is Kind.SWITCH:
        return controller.switches.problem(node)
    problems = (
        optical_problems_of(controller) if kind is Kind.OCS else controller.agents.problems(lasting=True)
    )
    return problems.get(controller.fabric.names[node], "")
