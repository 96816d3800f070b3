"""The end of a job's booking."""

from __future__ import annotations

from intents.client import Client
from intents.client.errors import NotFound
from intents.model import State
from intents.slurm.records import Outcome, Record


def release(weft: Client, record: Record) -> Record:
    """Cancels what the record may hold, and gives the record as it then stands."""
    try:
        booking = weft.cancel(record.intent, tenant=record.tenant)
    except NotFound:
        return record._replace(intent="")
    if record.outcome != Outcome.BOOKED:
        return record._replace(intent="")
    record = record._replace(outcome=Outcome.RELEASED)
    if booking.state is not State.CANCELLED:
        message = f"it was {booking.state} before the job ended. {booking.message}".strip()
        record = record._replace(reason=booking.reason, message=message)
    return record
