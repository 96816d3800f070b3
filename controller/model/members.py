"""The hosts of each of an intent's demands. Their totals are checked here, before any traffic is built."""

from __future__ import annotations

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.ranks import nic_counts
from controller.model.resolve import Resolver
from intents.errors import InputError
from intents.model import Collective, Intent, Job, Pairs
from intents.validation import demand_field, groups_of

# Over all of an intent's demands.
MAX_NICS = 2**21
MAX_JOB_GPUS = 2**19


def members_of(fabric: Fabric, intent: Intent) -> list[list[Ints]]:
    """By demand, and then as `groups_of` gives them. Repeats stay only where order matters."""
    resolver, nics, gpus = Resolver(fabric, intent.groups), 0, 0
    found = []
    for index, demand in enumerate(intent.demands):
        resolve = resolver.ranks if isinstance(demand, Collective | Job | Pairs) else resolver.group
        members = []
        for field, expression in groups_of(demand):
            try:
                members.append(resolve(expression))
            except InputError as error:
                raise InputError(error.cause, field=demand_field(intent, index, field)) from None
        counts = nic_counts(fabric, np.concatenate(members))
        if isinstance(demand, Job):
            # A job is laid out as if each host had as many NICs as the largest.
            nics += len(counts) * int(counts.max())
            gpus += len(counts) * (demand.gpus_per_host or int(counts.max()))
        else:
            nics += int(counts.sum())
        if nics > MAX_NICS:
            raise InputError(_too_many(f"demands cover more than the limit of {MAX_NICS:,} NICs"))
        if gpus > MAX_JOB_GPUS:
            raise InputError(_too_many(f"jobs have more than the limit of {MAX_JOB_GPUS:,} GPUs"))
        found.append(members)
    return found


def _too_many(what: str) -> str:
    return f"the intent's {what} in all; split it into several intents"
