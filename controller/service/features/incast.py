"""Demotes a grant whose senders ignore loss and overload the links down to a leaf.

Each sender may be within its share while all of them aim at a few receivers. Those receivers' meters drop the
excess, but only after it has taken other jobs' room in the booked queues on the way. The links into a leaf
are booked for the sum of its receivers' shares, so that sum is the limit. TCP overshoots it briefly and backs
off; only an overload that lasts is demoted.
"""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np

from controller.model.counters import CounterSample
from controller.model.fabric import Fabric
from controller.model.grant import Grant, stream_tag, tag_owner
from controller.model.records import Changes
from controller.model.time import SECOND_US
from controller.service import states
from controller.service.controller import Controller
from controller.service.states import Effect
from controller.service.transaction import Transaction
from intents.units import format_duration, format_rate

REASON = "INCAST"
FIRST_BACK_OFF_US = 30 * SECOND_US
LONGEST_BACK_OFF_US = 480 * SECOND_US
# A grant that has behaved for this long starts again from the first back-off.
_FORGIVEN_AFTER_US = 2 * LONGEST_BACK_OFF_US
_DETAIL = "incast"


class _Limit(NamedTuple):
    overload: float
    lasting_us: int


# The milder limit is above what TCP sustains against a meter that drops.
_LIMITS = (_Limit(1.5, 12 * SECOND_US // 10), _Limit(1.25, 10 * SECOND_US))


@dataclass(slots=True)
class _Inflow:
    """One stream's booked traffic into one leaf."""

    share_bps: int
    sampled_us: int | None = None
    arrived_bytes: int = 0
    over_since_us: dict[_Limit, int] = field(default_factory=dict)

    def overload_bps(self, now_us: int, arrived_bytes: int) -> int | None:
        """Takes a sample, and gives the rate if it has now been too high for too long."""
        since_us, grown = self.sampled_us, arrived_bytes - self.arrived_bytes
        if since_us == now_us:
            return None
        self.sampled_us, self.arrived_bytes = now_us, arrived_bytes
        # Counters that went back were reset, and say nothing.
        rate_bps = (
            0 if since_us is None or since_us > now_us else grown * 8 * SECOND_US // (now_us - since_us)
        )
        self.over_since_us = {
            limit: self.over_since_us.get(limit, since_us or 0)
            for limit in _LIMITS
            if rate_bps > limit.overload * self.share_bps
        }
        lasted = any(now_us - began_us >= limit.lasting_us for limit, began_us in self.over_since_us.items())
        return rate_bps if lasted else None


class IncastGuard:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        # By leaf and tag. Only running grants that could overload a leaf are here.
        self._inflows: defaultdict[int, dict[int, _Inflow]] = defaultdict(dict)
        # By intent, the grant's version and its (leaf, tag) pairs.
        self._watched: dict[int, tuple[int, list[tuple[int, int]]]] = {}
        self._offenders: dict[int, str] = {}
        self._offended = asyncio.Event()
        self._follow(Changes(intents=controller.book.intents))
        controller.writer.committed.listen(self._follow)
        controller.counters.listen(self._sampled, self._inflows.keys)
        controller.add_task(self._demote_offenders)

    def _follow(self, changes: Changes) -> None:
        for number, record in changes.intents.items():
            enforced = record.live and not states.has_effect(record, Effect.DEMOTE)
            version = states.acknowledged_version(record) if enforced else None
            if version is not None and version != self._controller.book.grants[number].version:
                version = None
            if number in self._watched and self._watched[number][0] != version:
                for leaf, tag in self._watched.pop(number)[1]:
                    del self._inflows[leaf][tag]
                    if not self._inflows[leaf]:
                        del self._inflows[leaf]
            if version is not None and number not in self._watched:
                shares = _exposed_shares(self._controller.fabric, self._controller.book.grants[number])
                self._watched[number] = version, list(shares)
                for (leaf, tag), share_bps in shares.items():
                    self._inflows[leaf][tag] = _Inflow(share_bps)

    def _sampled(self, leaf: int, now_us: int, sample: CounterSample) -> None:
        if leaf not in self._inflows:
            return
        arrived: Counter[int] = Counter()
        for (tag, _), count in sample.receivers.items():
            arrived[tag] += count.booked_bytes + count.dropped_bytes
        for tag, inflow in self._inflows[leaf].items():
            if rate_bps := inflow.overload_bps(now_us, arrived[tag]):
                self._offenders[tag_owner(tag)] = (
                    f"its senders ignore loss: {format_rate(rate_bps)} reached "
                    f"{self._controller.fabric.names[leaf]}, whose receivers have "
                    f"a share of {format_rate(inflow.share_bps)}"
                )
                self._offended.set()

    async def _demote_offenders(self) -> None:
        while True:
            await self._offended.wait()
            self._offended.clear()
            offenders, self._offenders = self._offenders, {}
            await self._controller.writer.insist(partial(_demote, offenders))


def _exposed_shares(fabric: Fabric, grant: Grant) -> dict[tuple[int, int], int]:
    """By leaf and tag, the receivers' share, wherever senders on other leaves could send more than that."""
    shares = {}
    for lane in grant.lanes:
        streams, receivers = np.unique(lane.receiver_stream, return_counts=True)
        for stream in streams[receivers > 1].tolist():
            sending, receiving = lane.sender_stream == stream, lane.receiver_stream == stream
            sender_leaf, sender_bps = fabric.nic_leaf[lane.sender_nic[sending]], lane.sender_bps[sending]
            receiver_leaf, receiver_bps = (
                fabric.nic_leaf[lane.receiver_nic[receiving]],
                lane.receiver_bps[receiving],
            )
            for leaf in np.unique(receiver_leaf).tolist():
                share_bps = int(receiver_bps[receiver_leaf == leaf].sum())
                if sender_bps[sender_leaf != leaf].sum() > _LIMITS[-1].overload * share_bps:
                    shares[leaf, stream_tag(grant.number, stream)] = share_bps
    return shares


def _demote(offenders: dict[int, str], tx: Transaction) -> None:
    for number, cause in offenders.items():
        record = tx.live(number)
        if record is None or states.has_effect(record, Effect.DEMOTE):
            continue
        back_off_us = FIRST_BACK_OFF_US
        if (last := record.details.get(_DETAIL)) and tx.now_us - last["at_us"] < _FORGIVEN_AFTER_US:
            back_off_us = min(2 * last["back_off_us"], LONGEST_BACK_OFF_US)
        tx.set_detail(number, _DETAIL, {"at_us": tx.now_us, "back_off_us": back_off_us})
        message = f"{cause}; it is carried as best effort for {format_duration(back_off_us)}"
        tx.set_condition(number, REASON, message, Effect.DEMOTE, tx.now_us + back_off_us)


def register(controller: Controller) -> IncastGuard:
    return IncastGuard(controller)
