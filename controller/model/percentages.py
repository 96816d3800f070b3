"""Turns a demand's percentage into a rate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.members import members_of
from controller.model.ranks import Rails
from intents.errors import InputError
from intents.model import Demand, Hose, Inference, Intent, Job, Pairs, Transfer
from intents.validation import demand_field, groups_of, validate


def with_rates(fabric: Fabric, intent: Intent) -> Intent:
    """For a valid intent. A percentage is of the slowest NIC, or, for a hose, of the slower side's total."""
    if all(demand.percent is None for demand in intent.demands):
        return intent
    demands = []
    for index, members in enumerate(members_of(fabric, intent)):
        try:
            demands.append(_with_rate(fabric, intent.demands[index], members))
        except InputError as error:
            raise InputError(error.cause, field=demand_field(intent, index, error.field)) from None
    intent = replace(intent, demands=tuple(demands))
    validate(intent)
    return intent


def _with_rate(fabric: Fabric, demand: Demand, members: list[Ints]) -> Demand:
    if demand.percent is None:
        return demand
    if isinstance(demand, Pairs):
        sides = [("pairs", np.concatenate(members))]
    else:
        sides = [(field, hosts) for (field, _), hosts in zip(groups_of(demand), members, strict=True)]
    speeds = [
        fabric.bookable_bps[fabric.nic_cable[Rails(fabric, hosts, field).nic]] for field, hosts in sides
    ]
    if isinstance(demand, Hose | Transfer | Inference):
        whole_bps = min(int(side.sum()) for side in speeds[:2])
    else:
        whole_bps = min(int(side.min()) for side in speeds)
    bps = max(round(whole_bps * demand.percent / 100), 1)
    if isinstance(demand, Job):
        return replace(demand, budget_bps=bps, percent=None)
    return replace(demand, bandwidth_bps=bps, percent=None)
