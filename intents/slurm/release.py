"""The end of a job's booking."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from intents.client import Client
from intents.client.errors import NotFound
from intents.model import State
from intents.slurm.logs import tolerating
from intents.slurm.records import HookOutcome, Record

if TYPE_CHECKING:
    from intents.telemetry import IntentReport


def release(weft: Client, record: Record) -> Record:
    """Cancels what the record may hold, and gives the record as it then stands."""
    try:
        booking = weft.cancel(record.intent, tenant=record.tenant)
    except NotFound:
        return record._replace(intent="")
    if record.outcome != HookOutcome.BOOKED:
        return record._replace(intent="")
    record = record._replace(outcome=HookOutcome.RELEASED)
    with tolerating():
        record = record._replace(
            report=_own_figures(weft.telemetry.report(booking.id, tenant=booking.tenant))
        )
    if booking.state is not State.CANCELLED:
        message = f"it was {booking.state} before the job ended. {booking.message}".strip()
        record = record._replace(reason=booking.reason, message=message)
    return record


def _own_figures(report: IntentReport) -> dict[str, Any]:
    """Every user can read a record, so it leaves out what a scheduler's token is told of other tenants."""
    return {
        "verdict": report.verdict,
        "directions": [asdict(direction) for direction in report.directions],
        "latency": asdict(report.latency) if report.latency else None,
        "worst_link": report.worst_hop.link if report.worst_hop else None,
        "outside_bps": report.outside_bps,
        "advice": report.advice,
    }
