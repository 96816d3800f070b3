"""Rates that follow from other figures."""

from __future__ import annotations

from dataclasses import replace

from intents.errors import InputError
from intents.model import Demand, Inference, Intent, Job
from intents.units import format_rate


def rate_for_deadline(size_bytes: int, deadline_us: int) -> int:
    """The least rate that moves the bytes in time."""
    if size_bytes <= 0 or deadline_us <= 0:
        raise InputError("the bytes and the deadline must both be above zero")
    return -(-size_bytes * 8 * 10**6 // deadline_us)


def rescale(intent: Intent, bandwidth_bps: int) -> Intent:
    """The intent with its first demand at this rate, as a counter-offer's `max_bandwidth_bps` means it.

    Other rates keep in proportion, rounded down but not to zero. An elastic minimum is lowered if it must be.
    """
    if bandwidth_bps <= 0:
        raise InputError(f"must be above zero, not {format_rate(bandwidth_bps)}", field="bandwidth")
    asked_bps = intent.demands[0].bandwidth_bps

    def scaled(bps: int) -> int:
        return max(bps * bandwidth_bps // asked_bps, 1) if bps else 0

    def scaled_demand(demand: Demand) -> Demand:
        if isinstance(demand, Job):
            dimensions = tuple(d._replace(bandwidth_bps=scaled(d.bandwidth_bps)) for d in demand.dimensions)
            return replace(demand, dimensions=dimensions)
        if isinstance(demand, Inference):
            demand = replace(demand, tools_bandwidth_bps=scaled(demand.tools_bandwidth_bps))
        return replace(demand, bandwidth_bps=scaled(demand.bandwidth_bps))

    minimum = None if intent.min_bandwidth_bps is None else min(intent.min_bandwidth_bps, bandwidth_bps)
    return replace(intent, demands=tuple(map(scaled_demand, intent.demands)), min_bandwidth_bps=minimum)
