"""Turns the switches' running totals into what each hashed grant did in the last interval."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache, partial

import numpy as np

from controller.model.arrays import Floats, Ints
from controller.model.counters import CounterSample, QueueCount, counted
from controller.model.fabric import Fabric
from controller.model.prefix_aggregation import nic_at
from controller.model.rules import TrafficClass
from controller.model.tags import tag_owner
from controller.model.time import SECOND_US

_NO_QUEUE = QueueCount(0, 0)
_MOST_REMEMBERED = 1 << 17


@dataclass(slots=True)
class Interval:
    """Rates at one switch. The first three are by an intent's slot."""

    # (tag, port, destination address, rate)
    pairs: defaultdict[int, list[tuple[int, int, int, float]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    # (port, rate)
    sent: defaultdict[int, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))
    received: defaultdict[int, list[tuple[int, float]]] = field(default_factory=lambda: defaultdict(list))
    # By port, the rate of its booked class.
    booked: dict[int, float] = field(default_factory=dict)
    congested: set[int] = field(default_factory=set)


def interval_between(before: CounterSample, now: CounterSample, elapsed_us: int) -> Interval:
    interval, to_bps = Interval(), 8 * SECOND_US / elapsed_us
    for key, total in counted(now.pairs).items():
        # A pair that the switch forgot is counted from zero again.
        grown = total - old if (old := before.pairs.get(key, 0)) <= total else total
        if grown:
            interval.pairs[tag_owner(key[0])].append((*key, grown * to_bps))
    for rows, new, last in (
        (interval.sent, now.senders, before.senders),
        (interval.received, now.receivers, before.receivers),
    ):
        for (tag, port), count in counted(new).items():
            if (earlier := last.get((tag, port))) and count.offered_bytes > earlier.offered_bytes:
                rows[tag_owner(tag)].append((port, (count.offered_bytes - earlier.offered_bytes) * to_bps))
    for (port, kind), queue in counted(now.queues).items():
        earlier_queue = before.queues.get((port, kind), _NO_QUEUE)
        if _is_congested(earlier_queue, queue):
            interval.congested.add(port)
        if kind == TrafficClass.BOOKED:
            interval.booked[port] = (queue.sent_bytes - earlier_queue.sent_bytes) * to_bps
    return interval


def _is_congested(before: QueueCount, now: QueueCount) -> bool:
    return (
        (now.depth_packets or 0) > 1
        or (now.dropped_packets or 0) > (before.dropped_packets or 0)
        or (now.marked_packets or 0) > (before.marked_packets or 0)
    )


class NicFinder:
    """Finds NICs by what counters call them."""

    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        # Only what jobs use is remembered, as a large fabric has a million NICs.
        self.at_address = lru_cache(_MOST_REMEMBERED)(partial(nic_at, fabric))
        self._by_port = lru_cache(_MOST_REMEMBERED)(self._nics_on)

    def at_port(self, leaf: int, port: int) -> int:
        return self._by_port(leaf)[port]

    def _nics_on(self, leaf: int) -> dict[int, int]:
        links = self._fabric.links_from(leaf)
        return dict(
            zip(self._fabric.link_port[links].tolist(), self._fabric.nics_of(leaf).tolist(), strict=True)
        )

    def rates(self, by_leaf: Iterable[tuple[int, list[tuple[int, float]]]]) -> tuple[Ints, Floats]:
        """By sorted NIC, from each leaf's rates by port."""
        total: defaultdict[int, float] = defaultdict(float)
        for leaf, rows in by_leaf:
            for port, bps in rows:
                total[self.at_port(leaf, port)] += bps
        nics = sorted(total)
        return np.array(nics, dtype=np.int64), np.array([total[nic] for nic in nics])
