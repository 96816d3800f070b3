"""The rate that each demand would have needed, in the terms that it was asked in."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane
from controller.telemetry.directions import demand_of
from controller.telemetry.timeseries import SlowdownCause
from controller.telemetry.verdicts import Judgement
from intents.model import Demand, Inference, Intent, Job
from intents.rates import at_rate
from intents.syntax.units import format_rate
from intents.telemetry import DemandRate

_DIGITS = 3


def demand_rates(
    fabric: Fabric, intent: Intent, grant: Grant, lanes: Mapping[int, Sequence[Lane]], judgement: Judgement
) -> tuple[DemandRate, ...]:
    """`lanes` is by direction."""
    # By demand: its need as a multiple of what it asked for, and whether that is only a lower bound.
    needs: defaultdict[int, list[tuple[float, bool]]] = defaultdict(list)
    for row in judgement.rows:
        # An amendment may have taken the demand away.
        if row["needed_bps"] and (index := demand_of(row["direction"])) < len(intent.demands):
            most_bps = _headroom(fabric, lanes.get(row["direction"], ())) * max(grant.held_bps[index], 1)
            held_back = any(hold.lasting for hold in judgement.holds_on(row))
            held_back |= judgement.of_direction(row) == "STARVED" or judgement.too_brief
            held_back |= bool(judgement.cut_us) or judgement.mostly_unread
            need_bps = min(_rounded_up(row["needed_bps"]), most_bps)
            needs[index].append((need_bps / intent.demands[index].bandwidth_bps, held_back))

    metered = set(map(demand_of, lanes))
    rates = []
    for index, demand in enumerate(intent.demands):
        own = needs.get(index, [])
        if index not in metered:
            # All of its packets are counted with those of the demands that it overlaps.
            alike = (other for other in metered if intent.demands[other].match == demand.match)
            own = own or [need for other in alike for need in needs.get(other, ())]
        enough_bps = max(round(max(own)[0] * demand.bandwidth_bps), 1) if own else None
        rates.append(
            DemandRate(
                demand=index,
                asked_bps=demand.bandwidth_bps,
                held_bps=grant.held_bps[index],
                enough_bps=enough_bps,
                at_least=any(held_back for _, held_back in own),
                enough=_as_yaml(at_rate(demand, enough_bps)) if enough_bps else "",
            )
        )
    return tuple(rates)


def advice(rates: Sequence[DemandRate], judgement: Judgement) -> str:
    if not any(rate.enough for rate in rates):
        return "No rate can be suggested, as none of its booked traffic was counted."
    parts = [
        f"for demands[{rate.demand}], " * (len(rates) > 1)
        + (f"{'at least ' * rate.at_least}`{rate.enough}`" if rate.enough else "nothing was counted")
        for rate in rates
    ]
    unbooked = any(hold.cause is SlowdownCause.UNBOOKED and hold.lasting for hold in judgement.holds)
    widen = "No rate covers its unbooked traffic; `among` books all traffic between its hosts. " * unbooked
    return f"{widen}The rate that would have been enough: {'; '.join(parts)}."


def _headroom(fabric: Fabric, lanes: Iterable[Lane]) -> float:
    """How many times its shares the lanes' NICs could be booked for."""
    most = math.inf
    sides = [((lane.sender_nic, lane.sender_bps), (lane.receiver_nic, lane.receiver_bps)) for lane in lanes]
    for side in zip(*sides, strict=True):
        held_bps = np.bincount(*map(np.concatenate, zip(*side, strict=True)))
        nics = np.flatnonzero(held_bps)
        most = min(
            most, float((fabric.bookable_bps[fabric.nic_cable[nics]] / held_bps[nics]).min(initial=most))
        )
    return most


def _rounded_up(bps: float) -> int:
    step = int(10 ** max(len(str(round(bps))) - _DIGITS, 0))
    # Counters are whole bytes, so a round rate can be measured as a hair more.
    return math.ceil(bps / step - 1e-3) * step


def _as_yaml(demand: Demand) -> str:
    if isinstance(demand, Job) and not demand.budget_bps:
        dimensions = []
        for name, degree, bps in demand.dimensions:
            fields = [f"degree: {degree}"] * bool(degree) + [f"bandwidth: {format_rate(bps)}"] * bool(bps)
            dimensions.append(f"{name}: {{{', '.join(fields)}}}")
        return f"parallelism: {{{', '.join(dimensions)}}}"
    text = f"bandwidth: {format_rate(demand.bandwidth_bps)}"
    if isinstance(demand, Inference) and demand.tools:
        return f"{text}, tools_bandwidth: {format_rate(demand.tools_bandwidth_bps)}"
    return text
