"""What is broken, miswired, out of reach or drained."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from controller.model.fabric import Kind
from controller.model.records import IntentRecord
from controller.model.time import FOREVER_US, Window
from controller.model.traffic import hosts_of
from controller.service.access.callers import Caller, Role
from controller.service.controller import Controller
from controller.service.healing import repair
from controller.service.healing.drains import DrainOrder
from controller.service.healing.outages import group_faults
from controller.service.optical.patcher import CircuitFaultKind
from controller.service.optical.stages import describe_fibre
from intents.client.healing import Drain, Fault, Health
from intents.errors import InputError


def health_of(controller: Controller, caller: Caller) -> Health:
    healing, fabric, cache = controller.healing, controller.fabric, controller.cache
    out = healing.out_of_use
    faults = (
        Fault(
            reason,
            message,
            tuple(map(fabric.describe_cable, cables)),
            min(out[cable].since_us for cable in cables),
            "" if (switch := out[cables[0]].switch) is None else fabric.names[switch],
        )
        for (reason, message), cables in group_faults(out).items()
    )
    hurt = (
        repair.shortfall(record, cache.grants[number])
        for number, record in cache.intents.items()
        if repair.is_short(record) and caller.sees(record.tenant)
    )
    return Health(
        faults=tuple(faults),
        drains=tuple(
            drain_view(controller, caller, drain, healing.state_of(drain)) for drain in healing.drains
        ),
        unreachable=tuple(fabric.names[switch] for switch in sorted(healing.ports.lost_us)),
        miswiring=tuple(healing.miswiring),
        hurt=tuple(hurt),
        agent_problems=controller.agents.problems(lasting=True),
        blind_spots=tuple(controller.switches.blind_spots()),
        warnings=_warnings(controller, caller),
        optical_problems=optical_problems_of(controller),
    )


def optical_problems_of(controller: Controller) -> dict[str, str]:
    """By optical switch. One that does not answer can say nothing of its ports."""
    problems = {}
    for patcher in () if controller.settings.shadow else controller.circuits.patchers:
        dark = (
            f"{' -- '.join(describe_fibre(controller.fabric, fibre) for fibre in circuit)}: {trouble.message}"
            for circuit, trouble in sorted(patcher.troubles.items())
            if trouble.cause is CircuitFaultKind.DARK
        )
        failure = patcher.problem.removeprefix(f"{patcher.name}: ")
        if problem := failure or "; ".join((*patcher.bad_fibres.values(), *dark)):
            problems[patcher.name] = problem
    return problems


def drain_view(controller: Controller, caller: Caller, drain: DrainOrder, state: str) -> Drain:
    start_us, end_us = drain.window
    ends_us = end_us if end_us < FOREVER_US else None
    fabric = controller.fabric
    hosts = {node for node in drain.target.nodes if fabric.kind[node] == Kind.HOST}
    holders = list(_holders(controller, hosts, drain.window)) if hosts and state != "ENDED" else []
    # All that a host's own links still carry is its own best effort.
    is_clear = state == "DRAINED" or (state == "NEEDED" and 0 < len(hosts) == len(drain.target.nodes))
    now_us = controller.clock()
    return Drain(
        drain.target.name,
        state,
        start_us,
        ends_us,
        drain.reason,
        drain.author,
        holders=tuple(f"{each.tenant}/{each.intent.name}" for each in holders if caller.sees(each.tenant)),
        removable=is_clear and not any(each.window.contains(now_us) for each in holders),
    )


def _holders(controller: Controller, hosts: set[int], window: Window) -> Iterator[IntentRecord]:
    for record in controller.cache.intents.values():
        # Its hosts may have left the fabric.
        with suppress(InputError):
            if record.window.overlaps(window) and not hosts.isdisjoint(
                hosts_of(controller.fabric, record.intent).tolist()
            ):
                yield record


def _warnings(controller: Controller, caller: Caller) -> tuple[str, ...]:
    subnet = controller.switches.subnet
    if subnet is None or caller.role is Role.TENANT:
        return ()
    return (*subnet.notices(), *(f"{alert.message}." for alert in controller.alerts.listed(caller)))
