"""What the pages about the fabric and its equipment show."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from dataclasses import asdict

import numpy as np

from controller.api.inspection import links
from controller.api.inspection.health import health_of, optical_problems_of
from controller.api.inspection.ports import ports_of
from controller.api.inspection.search import MAX_LIMIT, search
from controller.model.arrays import Floats
from controller.model.fabric import Kind
from controller.model.time import SECOND_US
from controller.service.telemetry.measurement import LOAD_SPAN_US
from controller.telemetry.timeseries import Period
from controller.web.alerts_page import troubles
from controller.web.folding import Paint, has_pods, picture
from controller.web.paging import ordered, paged
from controller.web.request_context import Json, Visit, milliseconds
from intents.client.errors import NotFound
from intents.errors import quoted


async def summary(visit: Visit) -> Json:
    controller, caller = visit.controller, visit.caller
    return {
        "caller": caller.name,
        "role": caller.role.name.lower(),
        "enforced_by": controller.enforced_by.value,
        "blind_spots": controller.switches.blind_spots(),
        "gpus": int(controller.fabric.cable_present[controller.fabric.nic_cable].sum()),
        "switches": len(controller.fabric.switches),
        "alerts": len(troubles(visit, health_of(controller, caller))),
    }


async def paint_of(visit: Visit, period: Period | None = None) -> Paint:
    """As things are now, but with the load of `period` if one is given."""
    controller, caller, fabric = visit.controller, visit.caller, visit.controller.fabric
    period = period or await controller.telemetry.archive.last(LOAD_SPAN_US, links.LOAD_KINDS)
    speeds = np.repeat(fabric.speed_bps, 2)
    booked = links.booked_bps(fabric, links.running_grants(controller, caller))
    down, drained, draining = np.zeros((3, len(fabric.end_a)), dtype=np.bool_)
    down[list(controller.healing.out_of_use)] = True
    for cable, drain in links.drains_by_cable(controller).items():
        (drained if drain.state == "DRAINED" else draining)[cable] = True
    optical = (fabric.node_by_name[name] for name in optical_problems_of(controller))
    return Paint(
        load=links.measured_bps(controller, caller, period) / speeds,
        booked=booked / speeds,
        down=down,
        drained=drained,
        draining=draining,
        circuits=set(controller.switches.circuits),
        hidden=links.hidden_hosts(fabric, caller),
        troubled={*controller.healing.ports.lost_us, *optical},
    )


async def fabric_page(visit: Visit) -> Json:
    controller, fabric = visit.controller, visit.controller.fabric
    pod = visit.integer("pod", 0, 0, int(fabric.pod.max(initial=0))) if visit.query.get("pod") else None
    at = fabric.node_by_name.get(name := visit.query.get("at", ""))
    if name and (at is None or fabric.kind[at] == Kind.HOST):
        raise NotFound("NO_SUCH_NODE", f"no switch is named {quoted(name)}")
    period, span = await _measured(visit)
    paint = await paint_of(visit, period)
    measure = "load" if visit.sees_all_traffic and visit.query.get("show") != "booked" else "booked"
    states: defaultdict[str, int] = defaultdict(int)
    for record in controller.cache.intents.values():
        states[record.state.value] += visit.caller.sees(record.tenant)
    return {
        "picture": await asyncio.to_thread(picture, fabric, paint, pod, None, at),
        "measure": measure,
        "span": span,
        "states": states,
        "down": int(paint.down.sum()),
        "circuits": len(paint.circuits),
        "has_optics": bool(len(fabric.optical_switches)),
        "busiest": await asyncio.to_thread(_ranked, visit, paint, measure, pod),
    }


async def node_page(visit: Visit) -> Json:
    controller, fabric = visit.controller, visit.controller.fabric
    period, span = await _measured(visit)
    found = await ports_of(controller, visit.caller, visit.query.get("name", ""), period)
    pod = fabric.pod.item(fabric.node_by_name[found.name])
    return {**asdict(found), "span": span, "pod": pod if pod >= 0 and has_pods(fabric) else None}


async def search_page(visit: Visit) -> Json:
    if not (text := visit.query.get("q", "").strip()):
        return {"hits": [], "total": 0}
    found = await search(visit.controller, visit.caller, text, MAX_LIMIT)
    hits = ordered(visit, found.hits, {"kind": lambda hit: hit.kind, "name": lambda hit: hit.name})
    return {"hits": paged(visit, hits, asdict), "total": found.total}


async def _measured(visit: Visit) -> tuple[Period, Json]:
    asked = visit.period(LOAD_SPAN_US // SECOND_US)
    span_us = asked.end_us - asked.start_us
    period = await links.load_period(visit.controller, span_us, asked if visit.names_period else None)
    covered = {"start": milliseconds(period.start_us), "end": milliseconds(period.end_us)}
    return period, {**covered, "asked_ms": milliseconds(span_us)}


def _ranked(visit: Visit, paint: Paint, measure: str, pod: int | None) -> Json:
    """The links that carry or have booked anything, the fullest first."""
    fabric = visit.controller.fabric
    values: Floats = np.nan_to_num(paint.load if measure == "load" else paint.booked)
    if pod is not None:
        values = values * ((fabric.pod[fabric.link_source] == pod) | (fabric.pod[fabric.link_target] == pod))

    def row(link: int) -> Json:
        load = paint.load.item(link)
        return {
            "link": paint.describe(fabric, link),
            "port": fabric.describe_port(link ^ int(paint.hidden[fabric.link_source[link]])),
            "speed_bps": fabric.speed_bps.item(link >> 1),
            "load": None if np.isnan(load) else load,
            "booked": paint.booked.item(link),
        }

    return paged(visit, np.argsort(-values, kind="stable")[: np.count_nonzero(values)].tolist(), row)
