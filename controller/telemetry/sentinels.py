"""One receiver's meter stands for each running intent, so that a change shows at the cost of one counter.

The ranks of a job wait for each other, so what slows or stops one of them soon shows at every receiver.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterable
from dataclasses import dataclass

from controller.model.fabric import Fabric
from controller.model.grant import Grant
from controller.model.tags import stream_tag
from controller.telemetry.counter_deltas import Metered
from controller.telemetry.delivery import ACTIVE, BPS, KEPT

# The part of its rate by which a meter must move. Less cannot turn a kept promise into a broken one.
_CHANGE = 1 - KEPT
# `unrest` fades by this factor at each reading. One step moves at most two readings, and stays below the bar.
_FADING, _RESTLESS = 0.8, 2


@dataclass(slots=True)
class Sentinel:
    number: int
    leaf: int
    tag: int
    port: int
    share_bps: float
    # As of its last change. None if that is not known.
    bps: float | None
    # The time of its last reading, and the count.
    last: tuple[int, int] | None = None
    unrest: float = 0

    @property
    def is_restless(self) -> bool:
        return self.unrest > _RESTLESS

    def has_changed(self, now_us: int, octets: int) -> bool:
        (before_us, before), self.last = self.last or (now_us, octets), (now_us, octets)
        if before_us >= now_us or before > octets:
            return False
        bps = (octets - before) * BPS / (now_us - before_us)
        if self.bps is None:
            self.bps = bps
        if changed := abs(bps - self.bps) > _CHANGE * max(bps, self.bps, ACTIVE * self.share_bps):
            self.bps = bps
        self.unrest = self.unrest * _FADING + changed
        return changed


class Sentinels:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        # The one that has waited longest comes first.
        self.by_number: OrderedDict[int, Sentinel] = OrderedDict()

    def post(self, grant: Grant, is_new: bool) -> None:
        """A new intent has sent nothing yet, so its first traffic is a change."""
        self.by_number.pop(grant.number, None)
        if lane := next((each for each in grant.lanes if len(each.receiver_nic)), None):
            meter = (each.item(0) for each in (lane.receiver_stream, lane.receiver_nic, lane.receiver_bps))
            self._place(grant.number, *meter, bps=0 if is_new else None)

    def aim(self, receivers: Iterable[Metered]) -> None:
        """Moves each one whose NIC is idle to the busiest of these."""
        busiest: dict[int, Metered] = {}
        for count in receivers:
            if count.offered >= busiest.get(count.meter.number, count).offered:
                busiest[count.meter.number] = count
        for number, (meter, leaf, offered, *_) in busiest.items():
            old = self.by_number.get(number)
            if offered and old and old.bps is not None and old.bps < ACTIVE * old.share_bps:
                place = leaf, stream_tag(number, meter.stream), self._fabric.nic_leaf_port.item(meter.nic)
                if place != (old.leaf, old.tag, old.port):
                    self._place(number, meter.stream, meter.nic, meter.held_bps, bps=None)

    def next(self) -> Sentinel:
        number = next(iter(self.by_number))
        self.by_number.move_to_end(number)
        return self.by_number[number]

    def _place(self, number: int, stream: int, nic: int, share_bps: float, *, bps: float | None) -> None:
        leaf, port = self._fabric.nic_leaf.item(nic), self._fabric.nic_leaf_port.item(nic)
        self.by_number[number] = Sentinel(number, leaf, stream_tag(number, stream), port, share_bps, bps)
