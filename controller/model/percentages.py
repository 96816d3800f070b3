"""Turns a demand's percentage into a rate."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from controller.model.fabric import Fabric
from controller.model.ranks import Rails
from controller.model.resolve import resolve_group
from intents.errors import InputError
from intents.model import Demand, Hose, Inference, Intent, Job, Transfer
from intents.validation import demand_field, groups_of, validate


def with_rates(fabric: Fabric, intent: Intent) -> Intent:
    """For a valid intent. A percentage is of the slowest NIC, or, for a hose, of the slower side's total."""
    if all(demand.percent is None for demand in intent.demands):
        return intent
    demands = []
    for index, demand in enumerate(intent.demands):
        try:
            demands.append(_with_rate(fabric, demand, intent.groups))
        except InputError as error:
            raise InputError(error.cause, field=demand_field(intent, index, error.field)) from None
    intent = replace(intent, demands=tuple(demands))
    validate(intent)
    return intent


def _with_rate(fabric: Fabric, demand: Demand, groups: Mapping[str, str]) -> Demand:
    if demand.percent is None:
        return demand
    speeds = []
    for field, expression in groups_of(demand):
        try:
            nics = Rails(fabric, resolve_group(fabric, expression, groups), field).nic
        except InputError as error:
            raise InputError(error.cause, field=field) from None
        speeds.append(fabric.bookable_bps[fabric.nic_cable[nics]])
    if isinstance(demand, Hose | Transfer | Inference):
        whole_bps = min(int(side.sum()) for side in speeds[:2])
    else:
        whole_bps = min(int(side.min()) for side in speeds)
    bps = max(round(whole_bps * demand.percent / 100), 1)
    if isinstance(demand, Job):
        return replace(demand, budget_bps=bps, percent=None)
    return replace(demand, bandwidth_bps=bps, percent=None)
