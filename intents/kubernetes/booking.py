"""Brings one booking to what is wanted of it, from whatever it is now."""

from __future__ import annotations

from dataclasses import replace

from intents.answers import FINAL_STATES, Booking, Decision
from intents.client import Client
from intents.client.errors import NotFound
from intents.model import Intent, Job


def live_booking(weft: Client, tenant: str, name: str) -> Booking | None:
    try:
        booking = weft.get(name, tenant=tenant)
    except NotFound:
        return None
    return None if booking.state in FINAL_STATES else booking


def release(weft: Client, booking: Booking | None) -> None:
    if booking:
        weft.cancel(booking.id, tenant=booking.tenant)


def converge(weft: Client, tenant: str, booking: Booking | None, wanted: Intent) -> Decision:
    """Members and rates are amended, so a refusal leaves the old grant. Any other change books afresh."""
    if booking is None or _without_amendable(booking.intent) != _without_amendable(wanted):
        if booking:
            # Only for its errors: bad input must not cost the old booking.
            weft.create(replace(wanted, name=""), validate_only=True, tenant=tenant)
        release(weft, booking)
        return weft.create(wanted, tenant=tenant)

    rates: list[tuple[int | None, int | None]] = [
        (index, new.bandwidth_bps)
        for index, (old, new) in enumerate(zip(booking.intent.demands, wanted.demands, strict=True))
        if old != new
    ]
    if not rates and booking.intent.groups != wanted.groups:
        rates = [(None, None)]
    decision = Decision(name=booking.name, admitted=True, booking=booking)
    for demand, bps in rates:
        decision = weft.amend(
            booking.id, demand=demand, bandwidth_bps=bps, groups=wanted.groups, tenant=tenant
        )
        if not decision.admitted:
            break
    return decision


def _without_amendable(intent: Intent) -> Intent:
    # An amendment scales all of a job's rates together, so those count as fixed.
    demands = tuple(
        each if isinstance(each, Job) else replace(each, bandwidth_bps=0) for each in intent.demands
    )
    return replace(intent, demands=demands, groups=dict.fromkeys(intent.groups, ""))
