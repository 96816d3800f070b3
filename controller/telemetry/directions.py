"""Divides a grant into the directions that are measured and judged apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane
from controller.model.traffic import PairList, expand
from intents.errors import InputError
from intents.model import Among, Collective, Demand, Hose, Inference, Intent, Job

# The most that one demand has, which is inference with tools.
_DIRECTIONS_PER_DEMAND = 4


def directions_of(fabric: Fabric, intent: Intent, grant: Grant) -> Iterator[tuple[int, Lane]]:
    """Each way of a hose is a direction, and any other demand is one."""
    seen: Counter[int] = Counter()
    for lane in _lanes_by_demand(fabric, intent, grant):
        way = seen[lane.demand] if isinstance(intent.demands[lane.demand], Hose | Inference) else 0
        seen[lane.demand] += 1
        yield lane.demand * _DIRECTIONS_PER_DEMAND + min(way, _DIRECTIONS_PER_DEMAND - 1), lane


def demand_of(direction: int) -> int:
    return direction // _DIRECTIONS_PER_DEMAND


def is_collective(demand: Demand) -> bool:
    """Whether its hosts wait for each other."""
    return isinstance(demand, Among | Collective | Job)


def _lanes_by_demand(fabric: Fabric, intent: Intent, grant: Grant) -> Iterator[Lane]:
    """The planner puts all demands' pairs in one lane. Each pair goes back to the first that names it."""
    owners: dict[tuple[object, int, int], int] = {}
    if len({lane.demand for lane in grant.lanes}) < len(intent.demands) and grant.lanes:
        try:
            lists = [part for part in expand(fabric, intent) if isinstance(part, PairList)]
        except InputError:
            # Its hosts have left the topology.
            lists = []
        for part in reversed(lists):
            pairs = zip(part.source.tolist(), part.destination.tolist(), strict=True)
            owners |= {(part.match, *pair): part.demand for pair in pairs}
    for lane in grant.lanes:
        streams = lane.sender_stream
        if owners and np.array_equal(streams, lane.receiver_stream) and len(set(streams)) == len(streams):
            pairs = zip(lane.sender_nic.tolist(), lane.receiver_nic.tolist(), strict=True)
            demands = np.array([owners.get((lane.match, *pair), lane.demand) for pair in pairs])
            for demand in np.unique(demands).tolist():
                rows = {
                    name: column[demands == demand]
                    for name, column in vars(lane).items()
                    if isinstance(column, np.ndarray)
                }
                yield replace(lane, demand=demand, **rows)
        else:
            yield lane
