"""Sends the grants' traffic through a twin of its own, to see what would arrive."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from controller.compiler.desired import DesiredState, Options
from controller.devices.pipeline import TCP
from controller.devices.twin import Flow, Twin
from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane

# A stream's traffic is this many different pairings of its senders and receivers, at least.
_PAIRINGS = 8
_MOST_FLOWS = 200_000


class Running(NamedTuple):
    grant: Grant
    options: Options


def deliveries(fabric: Fabric, running: Sequence[Running], cables_down: Collection[int]) -> dict[int, float]:
    """By intent number, the booked bit/s that arrive as a part of those that it holds."""
    twin, desired = Twin(fabric), DesiredState(fabric)
    for grant, options in running:
        desired.install(grant, options)
    for circuit in {circuit for each in running for circuit in each.grant.circuits}:
        twin.connect(*circuit)
    for switch, driver in twin.drivers.items():
        driver.rules.update(desired.state(switch))
    for cable in cables_down:
        twin.set_cable(cable, False)

    luck = random.Random(0)
    senders = sum(len(lane.sender_nic) for each in running for lane in each.grant.lanes)
    affordable = max(1, _MOST_FLOWS // max(2 * senders, 1))
    flows: list[Flow] = []
    spans = {}
    for grant, _ in running:
        first, pairings = len(flows), min(max(grant.flows_per_nic, _PAIRINGS), affordable)
        flows += (flow for lane in grant.lanes for flow in _lane_flows(lane, pairings, luck))
        spans[grant.number] = slice(first, len(flows))
    held = {grant.number: grant.held_bps for grant, _ in running}
    arrived = twin.carry(flows).booked_bps
    offered = np.array([flow.rate_bps for flow in flows], dtype=np.float64)
    return {
        number: round(float(arrived[span].sum() / offered[span].sum()), 4)
        if offered[span].any()
        else float(any(held[number]))
        for number, span in spans.items()
    }


def _lane_flows(lane: Lane, pairings: int, luck: random.Random) -> Iterator[Flow]:
    protocol, sources, destinations = lane.match
    receivers = _by_stream(lane.receiver_stream, lane.receiver_nic, lane.receiver_bps)
    for stream, senders in _by_stream(lane.sender_stream, lane.sender_nic, lane.sender_bps).items():
        for _ in range(pairings):
            luck.shuffle(shuffled := receivers.get(stream, []))
            for source, destination, rate_bps in _pair_off(senders, shuffled):
                ports = (luck.randint(*(allowed or (32768, 60999))) for allowed in (sources, destinations))
                yield Flow(source, destination, rate_bps / pairings, False, protocol or TCP, *ports)


def _by_stream(streams: Ints, nics: Ints, rates: Ints) -> dict[int, list[tuple[int, int]]]:
    rows: dict[int, list[tuple[int, int]]] = {}
    for stream, nic, rate_bps in zip(streams.tolist(), nics.tolist(), rates.tolist(), strict=True):
        rows.setdefault(stream, []).append((nic, rate_bps))
    return rows


def _pair_off(
    senders: list[tuple[int, int]], receivers: list[tuple[int, int]]
) -> Iterator[tuple[int, int, int]]:
    """Fills each receiver's share in turn from the senders' shares."""
    waiting = iter(receivers)
    receiver, room = -1, 0
    for sender, left in senders:
        while left:
            if not room:
                receiver, room = next(waiting, (-1, 0))
                if receiver < 0:
                    return
            part = min(left, room)
            left, room = left - part, room - part
            if part and sender != receiver:
                yield sender, receiver, part
