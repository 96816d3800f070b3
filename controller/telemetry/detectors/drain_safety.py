"""Whether best-effort traffic can spare a cable. Bookings are the planner's to judge."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np
from scipy.sparse import csgraph, csr_array

from controller.model.arrays import Ints
from controller.model.fabric import Fabric, Kind


def why_needed(fabric: Fabric, cable: int, out_of_use: Collection[int]) -> str:
    """Why the cable must stay in use, or nothing if it can go."""
    low, high = sorted((fabric.end_a.item(cable), fabric.end_b.item(cable)), key=fabric.tier.item)
    if fabric.kind[low] == Kind.HOST:
        return f"{fabric.names[low]} would lose a NIC"
    if fabric.kind[low] == Kind.OCS:
        return ""
    siblings = fabric.links_from(low)
    siblings = siblings[fabric.tier[fabric.link_target[siblings]] == fabric.tier[high]] >> 1
    if 2 * len(set(siblings.tolist()) - {cable, *out_of_use}) < len(siblings):
        return f"{fabric.names[low]} would be left with less than half of its uplinks"

    before, after = _ways(fabric, out_of_use), _ways(fabric, {cable, *out_of_use})
    count, leaves = len(fabric.names), np.array(list(fabric.leaf_prefix))

    def reached(ways: csr_array, start: int) -> Ints:
        return np.intersect1d(
            csgraph.breadth_first_order(ways, start, return_predecessors=False) - count, leaves
        )

    for leaf in [low] if fabric.direct else reached(before, count + low).tolist():
        for other in np.setdiff1d(reached(before, leaf), reached(after, leaf)).tolist():
            return f"{fabric.names[leaf]} could no longer reach {fabric.names[other]}"
    return ""


def _ways(fabric: Fabric, out_of_use: Collection[int]) -> csr_array:
    """Each switch twice, on the way up and on the way down, so that no path has a valley."""
    usable = fabric.cable_present & (fabric.kind[fabric.end_a] == Kind.SWITCH)
    usable &= fabric.kind[fabric.end_b] == Kind.SWITCH
    usable[list(out_of_use)] = False
    source, target = fabric.link_source[usable.repeat(2)], fabric.link_target[usable.repeat(2)]
    count, nodes = len(fabric.names), np.arange(len(fabric.names))
    rise = np.ones(len(source)) if fabric.direct else fabric.tier[target] - fabric.tier[source]
    starts = np.concatenate((source + count * (rise < 0), nodes))
    ends = np.concatenate((target + count * (rise <= 0), nodes + count))
    return csr_array((np.ones(len(starts)), (starts, ends)), shape=(2 * count, 2 * count))
