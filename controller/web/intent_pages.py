"""What the pages about bookings show."""

from __future__ import annotations

import asyncio
from collections import defaultdict
from dataclasses import asdict, replace
from functools import partial
from heapq import nsmallest
from itertools import pairwise

import numpy as np

from controller.model.records import ENDED_STATES, IntentRecord
from controller.model.spreadsheet import to_csv
from controller.model.time import FOREVER_US, SECOND_US, Window
from controller.service.access.callers import Role
from controller.service.planners.pool import turn_of
from controller.service.state import views
from controller.telemetry import timeseries
from controller.web.fabric_pages import paint_of
from controller.web.folding import picture
from controller.web.request_context import Json, Visit, milliseconds
from intents.client.errors import PermissionDenied
from intents.syntax.sentences import parse_sentence
from intents.syntax.units import format_time
from intents.syntax.writing import RING_ONLY, describe, describe_rates

_MOST_LISTED = 200
_MOST_ENDED = 5000
_POINTS = 60
_RATES = ("promised", "offered", "delivered")
_HOUR_US = 3600 * SECOND_US


async def intents_page(visit: Visit) -> Json:
    # The page is read every two seconds, so it looks only so far back.
    skipped = max(visit.controller.cache.last_number - _MOST_ENDED, 0) if visit.query.get("ended") else 0
    records = await _listed(visit, skipped)
    rows = [_row(visit, record) for record in records[:_MOST_LISTED]]
    return {"total": len(records), "intents": rows, "older": bool(skipped)}


async def intents_csv(visit: Visit) -> str:
    columns = ("name", "tenant", "state", "asked", "held_bps", "assurance")
    rows = (
        [
            *map(row.get, columns),
            *("" if at == FOREVER_US else format_time(at) for at in record.window),
            row["held"],
        ]
        for record in await _listed(visit, 0)
        for row in [_row(visit, record)]
    )
    return await asyncio.to_thread(to_csv, (*columns, "start", "end", "held"), rows)


async def intent_page(visit: Visit) -> Json:
    controller, fabric = visit.controller, visit.controller.fabric
    record = await controller.find(visit.caller, "", visit.query.get("id", ""))
    report = await controller.telemetry.report(record, caller=visit.caller)
    grant = controller.cache.grants.get(record.number) or await asyncio.to_thread(
        controller.store.grant, record.number
    )
    paths = None
    if grant and len(grant.links):
        booked = np.zeros(len(fabric.link_source))
        booked[grant.links] = grant.link_bps / fabric.speed_bps[grant.links >> 1]
        paint = (await paint_of(visit))._replace(booked=booked, circuits=grant.circuits)
        paths = await asyncio.to_thread(picture, fabric, paint, None, np.unique(grant.links >> 1))
    return {
        **_row(visit, record),
        "report": asdict(report),
        "series": await _series(visit, record),
        "paths": paths,
        "ring_note": RING_ONLY,
    }


async def calendar_page(visit: Visit) -> Json:
    controller, caller, now_us = visit.controller, visit.caller, visit.controller.clock()
    span_us = visit.integer("hours", 12, 1, 24 * 366) * _HOUR_US
    shown = Window(now_us - span_us // 12, now_us + span_us)
    records = [each for each in controller.cache.intents.values() if each.window.overlaps(shown)]
    circuits: dict[str, list[Json]] = {}
    for record in records:
        for circuit in views.booking_of(record, controller.enforced_by).circuits:
            seen = caller.sees(record.tenant)
            bar = (
                _bar(record)
                if seen
                else {**_window(record.window), "label": "another tenant", "state": "OTHER"}
            )
            circuits.setdefault(f"{circuit.a} – {circuit.b}", []).append(bar)
    records = [record for record in records if caller.sees(record.tenant)]
    soonest = nsmallest(_MOST_LISTED, records, key=lambda each: (each.window.start_us, each.number))
    drains = [
        {
            "name": drain.target.name,
            "bars": [{**_window(drain.window), "label": drain.reason, "state": "DRAIN"}],
        }
        for drain in controller.healing.drains
        if drain.window.overlaps(shown)
    ]
    return {
        **_window(shown),
        "now": milliseconds(now_us),
        "sections": [
            {"title": "Maintenance", "total": len(drains), "rows": drains[:_MOST_LISTED]},
            {
                "title": "Circuits",
                "total": len(circuits),
                "rows": [
                    {"name": name, "bars": bars} for name, bars in sorted(circuits.items())[:_MOST_LISTED]
                ],
            },
            {
                "title": "Bookings",
                "total": len(records),
                "rows": [
                    {"name": each.intent.name, "bars": [{**_bar(each), "label": describe(each.intent)}]}
                    for each in soonest
                ],
            },
        ],
    }


async def preview(visit: Visit) -> Json:
    controller, caller = visit.controller, visit.caller
    if caller.role < Role.TENANT:
        raise PermissionDenied("WRONG_ROLE", "previewing an intent needs the tenant role")
    intent = parse_sentence(visit.query.get("sentence", ""))
    create = partial(controller.admission.create, caller=caller, tenant=caller.tenant, intent=intent)
    decision = await controller.planners.ask(turn_of(caller, caller.tenant), create)
    booking = decision.booking
    return {
        **asdict(replace(decision, booking=None)),
        "asked": describe(intent),
        "asked_bps": intent.demands[0].bandwidth_bps,
        "held": booking and describe_rates(booking.intent, booking.held_bps),
        "ring_note": RING_ONLY,
        "start": milliseconds(booking.start_us if booking else decision.earliest_start_us),
        "end": milliseconds(booking.end_us) if booking else None,
    }


async def _listed(visit: Visit, ended_after: int) -> list[IntentRecord]:
    """The newest first, with those that need attention before them."""
    controller, tenant = visit.controller, visit.caller.scope("")
    records = [each for each in controller.cache.intents.values() if tenant in (None, each.tenant)]
    if visit.query.get("ended"):
        records += await asyncio.to_thread(
            controller.store.list_intents,
            after_number=ended_after,
            limit=controller.cache.last_number - ended_after,
            tenant=tenant,
            states=sorted(ENDED_STATES),
        )
    wanted = visit.query.get("find", "").casefold()
    records = [
        each for each in records if wanted in f"{each.tenant}/{each.intent.name} {each.state}".casefold()
    ]
    return sorted(records, key=lambda each: (each.state != "DEGRADED", not each.live, -each.number))


def _row(visit: Visit, record: IntentRecord) -> Json:
    booking = views.booking_of(record, visit.controller.enforced_by)
    return {
        **_window(record.window),
        "id": record.id,
        "name": record.intent.name,
        "tenant": record.tenant,
        "state": record.state.value,
        "message": record.message,
        "asked": describe(record.intent),
        "held_bps": booking.held_bps[0],
        "held": describe_rates(record.intent, booking.held_bps),
        "ring_only": booking.ring_only,
        "assurance": booking.assurance,
        "flows_per_nic": booking.flows_per_nic,
        "latency_ns": booking.latency_ns,
    }


def _bar(record: IntentRecord) -> Json:
    return {
        **_window(record.window),
        "id": record.id,
        "label": record.intent.name,
        "state": record.state.value,
    }


def _window(window: Window) -> Json:
    return {"start": milliseconds(window.start_us), "end": milliseconds(window.end_us)}


async def _series(visit: Visit, record: IntentRecord) -> list[list[Json]]:
    """By direction. Where history has been rolled up, neighbouring points are alike."""
    controller = visit.controller
    end_us = controller.clock() if record.live else record.updated_us
    span_us = visit.integer("seconds", 600, 1, 400 * 86400) * SECOND_US
    start_us = max(record.window.start_us, record.created_us, end_us - span_us)
    if start_us >= end_us:
        return []
    # Aligned to the step, so that the picture does not shimmer from one refresh to the next.
    step_us = -(-(end_us - start_us) // _POINTS // SECOND_US) * SECOND_US
    archive = controller.telemetry.archive
    series: defaultdict[int, list[Json]] = defaultdict(list)
    for first, last in pairwise(range(start_us - start_us % step_us, end_us + step_us, step_us)):
        period = await archive.between(first, last, (timeseries.DIRECTIONS,), record.number)
        for row in period[timeseries.DIRECTIONS].under(record.number).rows():
            rates = {name: timeseries.rate_bps(row[name], row["observed_us"]) for name in _RATES}
            series[row["direction"]].append(
                {**_window(Window(max(first, start_us), min(last, end_us))), **rates}
            )
    return [series[direction] for direction in sorted(series)]
