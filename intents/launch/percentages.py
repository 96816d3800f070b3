"""A booking has a rate where its request had a percentage, so the two never compare equal as they are."""

from __future__ import annotations

from dataclasses import replace

from intents.model import Demand, Intent, Job


def with_booked_rates(asked: Intent, booked: Intent) -> Intent:
    """The request, supposing that each of its percentages came to the rate booked in its place."""
    if len(asked.demands) != len(booked.demands):
        return asked
    demands = (
        demand if demand.percent is None else at_rate(demand, held.bandwidth_bps)
        for demand, held in zip(asked.demands, booked.demands, strict=True)
    )
    return replace(asked, demands=tuple(demands))


def at_rate(demand: Demand, bps: int) -> Demand:
    """For a training job, the rate is its budget."""
    if isinstance(demand, Job):
        return replace(demand, budget_bps=bps, percent=None)
    return replace(demand, bandwidth_bps=bps, percent=None)
