"""The arithmetic of sharing: in proportion for flows that ignore loss, and max-min fairly for the rest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Floats, Ints

PRECISION = 1e-9


class Uses(NamedTuple):
    """Each row says that this share of a flow's rate takes room in a resource."""

    flow: Ints
    resource: Ints
    share: Floats


def sums(index: Ints, values: Floats, length: int) -> Floats:
    return np.bincount(index, values, length).astype(np.float64, copy=False)


def passing(offered: Floats, room: Floats) -> Floats:
    """The fraction of each offer that fits."""
    room = np.maximum(room, 0)
    return np.divide(room, offered, out=np.ones(len(offered)), where=offered > room)


def fill(wanted: Floats, uses: Uses, room: Floats, lead: Floats | None = None) -> Floats:
    """Max-min fair rates. A flow with a `lead` counts as having that much already, and waits for the others.

    Each round settles every resource none of whose flows is held lower elsewhere.
    """
    flow, resource, share = uses
    rates, room = np.zeros(len(wanted)), np.maximum(room, 0)
    lead = np.zeros(len(wanted)) if lead is None else lead
    enough = lead + wanted
    rising: Bools = wanted > 0
    kept = rising[flow] & np.isfinite(room)[resource]
    while rising.any():
        flow, resource, share = flow[kept], resource[kept], share[kept]
        ahead = lead[flow]
        level = _levels(resource, share, ahead, room)
        lowest = enough.copy()
        np.minimum.at(lowest, flow, level)
        has_slack = np.zeros(len(room), dtype=np.bool_)
        has_slack[resource[np.maximum(lowest[flow], ahead) < level * (1 - PRECISION)]] = True
        settled = rising & (lowest >= enough)
        settled[flow[~has_slack[resource]]] = True
        rates[settled] = np.clip(lowest - lead, 0, wanted)[settled]
        room = np.maximum(room - sums(resource, share * (rates * settled)[flow], len(room)), 0)
        rising &= ~settled
        kept = rising[flow]
    return rates


def _levels(resource: Ints, share: Floats, lead: Floats, room: Floats) -> Floats:
    """By use: how high its resource can raise all the flows that are below that level."""
    while True:
        held, weight = (sums(resource, each, len(room)) for each in (share * lead, share))
        level: Floats = (room + held)[resource] / weight[resource]
        above = (lead > level * (1 + PRECISION)) & (share > 0)
        if not above.any():
            return level
        share = share * ~above
