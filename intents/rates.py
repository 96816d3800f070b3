"""Rates that follow from other figures."""

from __future__ import annotations

from dataclasses import replace

from intents.errors import InputError
from intents.model import Demand, Inference, Intent, Job, has_tools
from intents.syntax.units import format_rate

# Admission rounds a percentage to the nearest bit/s, which must not take it above an offer.
_JUST_UNDER = 1 - 1e-6


def rate_for_deadline(size_bytes: int, deadline_us: int) -> int:
    """The least rate that moves the bytes in time."""
    if size_bytes <= 0 or deadline_us <= 0:
        raise InputError("the bytes and the deadline must both be above zero")
    return -(-size_bytes * 8 * 10**6 // deadline_us)


def rescale(intent: Intent, bandwidth_bps: int) -> Intent:
    """The intent with its first demand at this rate, as a counter-offer's `max_bandwidth_bps` means it.

    Other rates keep in proportion, rounded down but not to zero. An elastic minimum is lowered, and a limit
    raised, if it must be. Where a percentage leads other rates, only the controller knows their proportion,
    so the intent becomes elastic with this rate as its minimum.
    """
    if bandwidth_bps <= 0:
        raise InputError(f"must be above zero, not {format_rate(bandwidth_bps)}", field="bandwidth")
    first = intent.demands[0]
    minimum = None if intent.min_bandwidth_bps is None else min(intent.min_bandwidth_bps, bandwidth_bps)
    limit = max(intent.limit, bandwidth_bps) if isinstance(intent.limit, int) else intent.limit
    if first.bandwidth_bps:
        demands = tuple(_scaled(demand, bandwidth_bps, first.bandwidth_bps) for demand in intent.demands)
    elif len(intent.demands) > 1 or has_tools(first):
        demands, minimum = intent.demands, bandwidth_bps
    else:
        demands = (at_rate(first, bandwidth_bps),)
    return replace(intent, demands=demands, min_bandwidth_bps=minimum, limit=limit)


def at_rate(demand: Demand, bps: int) -> Demand:
    """The demand at this rate. Any others that it has keep in proportion, if its first is a rate too."""
    if demand.bandwidth_bps:
        return _scaled(demand, bps, demand.bandwidth_bps)
    if isinstance(demand, Job):
        return replace(demand, budget_bps=bps, percent=None)
    return replace(demand, bandwidth_bps=bps, percent=None)


def at_percent(demand: Demand, percent: float) -> Demand:
    """The demand with this in place of its rate. A job's dimensions give up theirs, and share it."""
    if isinstance(demand, Job):
        dimensions = tuple(each._replace(bandwidth_bps=0) for each in demand.dimensions)
        return replace(demand, dimensions=dimensions, budget_bps=0, percent=percent)
    return replace(demand, bandwidth_bps=0, percent=percent)


def _scaled(demand: Demand, new_bps: int, old_bps: int) -> Demand:
    def scaled(bps: int) -> int:
        return max(bps * new_bps // old_bps, 1) if bps else 0

    if demand.percent is not None and new_bps != old_bps:
        demand = replace(demand, percent=min(demand.percent * new_bps / old_bps * _JUST_UNDER, 100.0))
    if isinstance(demand, Job):
        dimensions = tuple(d._replace(bandwidth_bps=scaled(d.bandwidth_bps)) for d in demand.dimensions)
        return replace(demand, dimensions=dimensions, budget_bps=scaled(demand.budget_bps))
    if isinstance(demand, Inference):
        demand = replace(demand, tools_bandwidth_bps=scaled(demand.tools_bandwidth_bps))
    return replace(demand, bandwidth_bps=scaled(demand.bandwidth_bps))
