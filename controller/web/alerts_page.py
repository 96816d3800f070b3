"""All that is wrong, in one list. The badge counts its rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict

from controller.api.inspection.health import health_of
from controller.web.request_context import Json, Visit, milliseconds
from intents.client.healing import Drain, Health
from intents.model import State

_DRAIN_STATES = {
    "DRAINING": "Still carries traffic: some switch has a route into it.",
    "NEEDED": "Still carries best effort, because some hosts have no other way.",
    "NOT_ENFORCED": "Still carries traffic, because Weft is steering nothing.",
    "DRAINED": "Carries nothing, and is safe to unplug.",
    "SCHEDULED": "",
}


async def alerts_page(visit: Visit) -> Json:
    controller, health = visit.controller, health_of(visit.controller, visit.caller)
    during = visit.period(86400) if visit.names_period or visit.query.get("seconds", "all") != "all" else None
    return {
        "troubles": troubles(visit, health),
        "scheduled": [_drain(each) for each in health.drains if each.state == "SCHEDULED"],
        "cleared": [
            {
                **asdict(alert),
                "raised": milliseconds(alert.raised_us),
                "cleared": milliseconds(alert.cleared_us),
            }
            for alert in controller.alerts.listed(visit.caller, cleared=True, during=during)
            if alert.cleared_us is not None
        ],
        "is_blind": bool(health.blind_spots),
    }


def troubles(visit: Visit, health: Health) -> list[Json]:
    """Failures first, then their effects, then maintenance."""
    cache, rows = visit.controller.cache, list(_failures(visit, health))
    for alert in visit.controller.alerts.listed(visit.caller):
        message = alert.message + f". Action: {alert.action}" * bool(alert.action)
        rows.append(_row(alert.kind, alert.subject, message, alert.raised_us))
    short = {(each.tenant, each.name) for each in health.hurt}
    for record in cache.intents.values():
        name = record.intent.name
        if (record.state is State.DEGRADED or (record.tenant, name) in short) and visit.caller.sees(
            record.tenant
        ):
            message = record.message or "It has less rate or protection than it was granted."
            rows.append(_row("DEGRADED", name, message) | {"intent": record.id})
    return rows + [_drain(each) for each in health.drains if each.state != "SCHEDULED"]


def _failures(visit: Visit, health: Health) -> Iterator[Json]:
    controller = visit.controller
    fabric, switches, ports = controller.fabric, controller.switches, controller.healing.ports
    for fault in health.faults:
        if name := fault.switch:
            yield _row(fault.reason, name, fault.message, fault.since_us) | {"node": name}
            continue
        links = fault.links[0] if len(fault.links) == 1 else f"{len(fault.links):,} links"
        yield _row(fault.reason, links, fault.message, fault.since_us)
    for name, problem in health.optical_problems.items():
        yield _row("OPTICAL_SWITCH", name, problem) | {"node": name}
    for switch in switches.drivers:
        name = fabric.names[switch]
        if switch in ports.dead:
            continue
        if switch in ports.lost_us:
            yield _row("UNREACHABLE", name, switches.problem(switch), ports.lost_us[switch]) | {"node": name}
        # A switch that is only being written to is no trouble.
        elif error := switches.reconciler.status(switch).error:
            yield _row("OUT_OF_SYNC", name, error) | {"node": name}
    for name, problem in health.agent_problems.items():
        yield _row("AGENT", name, problem)
    told = {fault.message for fault in health.faults}
    yield from (_row("MISWIRED", "", each) for each in health.miswiring if each not in told)
    if switches.subnet and visit.sees_all_traffic:
        yield from (_row("SUBNET", "", notice) for notice in switches.subnet.notices())


def _drain(drain: Drain) -> Json:
    why = f"Drain by {drain.author}" + f" ({drain.reason})" * bool(drain.reason)
    message = f"{why}. {_DRAIN_STATES[drain.state]}".strip()
    if drain.state == "NEEDED" and drain.removable:
        message = f"{why}. Safe to take away: only its own best effort is left."
    if drain.holders:
        message += f" Named by {', '.join(drain.holders)}."
    return _row(drain.state, drain.target, message, drain.start_us) | {"end": milliseconds(drain.end_us)}


def _row(kind: str, subject: str, message: str, since_us: int | None = None) -> Json:
    return {"kind": kind, "subject": subject, "message": message, "since": milliseconds(since_us)}
