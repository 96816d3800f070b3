"""What a running grant puts on each link, which is more than its floor while it borrows."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.planning.arrays import NO_INTS, look_up, summed
from controller.planning.routing.pinning.paths import follow
from controller.planning.routing.pinning.pins import path_loads


def used_bps(fabric: Fabric, grant: Grant, sent: Mapping[tuple[int, int], float]) -> Ints:
    """By link of the grant, its floor or what it sends, if more. `sent` is by pair of different leaves."""
    if not sent:
        return grant.link_bps
    load = _along_pins(fabric, grant, sent)
    if load is None:
        booked_bps = sum(float(lane.sender_bps.sum()) for lane in grant.lanes)
        load = grant.link_bps.astype(np.float64) * (sum(sent.values()) / max(booked_bps, 1))
    return np.maximum(grant.link_bps, load.astype(np.int64))


def _along_pins(fabric: Fabric, grant: Grant, sent: Mapping[tuple[int, int], float]) -> Floats | None:
    """None unless each stream is one pair with one path."""
    if not all(np.array_equal(lane.sender_stream, lane.receiver_stream) for lane in grant.lanes):
        return None
    stream, sender, receiver, label = (
        np.concatenate([NO_INTS, *(getattr(lane, name) for lane in grant.lanes)])
        for name in ("sender_stream", "sender_nic", "receiver_nic", "sender_label")
    )
    if len(np.unique(stream)) < len(stream):
        return None
    source, destination = fabric.nic_leaf[sender], fabric.nic_leaf[receiver]
    if (paths := follow(fabric, grant.routes, label, source, destination)) is None:
        return None
    _, leaves, pairs = np.unique(source << 32 | destination, return_inverse=True, return_counts=True)
    bps = np.array([sent.get(ends, 0.0) for ends in zip(source.tolist(), destination.tolist(), strict=True)])
    return look_up(*summed([path_loads(paths, bps / pairs[leaves])]), grant.links)
