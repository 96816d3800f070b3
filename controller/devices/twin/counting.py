"""The twin's counters: what the present rates add each second, and the totals so far."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from controller.devices.reference_switch import Drop
from controller.devices.twin.forwarding import Ways
from controller.devices.twin.rates import CountedTraffic, Rates
from controller.devices.twin.wiring import Wiring
from controller.model.arrays import Floats
from controller.model.counters import CounterSample, MeterCount, PortCount, QueueCount, Sparse, counted
from controller.model.fabric import Fabric
from controller.model.rules import (
    EcnCurve,
    RuleKey,
    Table,
    TallyRule,
    TrafficClass,
)

QUEUE_PACKETS = 64
# Best effort is dropped from this depth, and the rest of the queue is kept for what is protected.
BEST_EFFORT_PACKETS = 16
_DATA_CLASSES = (TrafficClass.BEST_EFFORT, TrafficClass.BOOKED, TrafficClass.SECONDARY)
_METER_COUNTS = ("offered", "booked", "dropped")
_COUNTING_TABLES = (Table.TALLY, Table.PORT, Table.SENDER, Table.RECEIVER)
_NO_METER, _NO_PORT, _NO_QUEUE = MeterCount(0, 0, 0), PortCount(0, 0, 0), QueueCount(0, 0, 0, 0, 0)

# One switch's bytes, or bytes each second, by (what they belong to, which count). A sender's count of
# one pair is named by the destination's address.
Counts: TypeAlias = defaultdict[tuple[Hashable, str | int], float]
_Owners: TypeAlias = tuple[Any, ...]


def no_counts() -> Counts:
    return defaultdict(float)


class Growth:
    """By switch: how fast each counter grows, and how deep each queue stands."""

    def __init__(self, fabric: Fabric, wiring: Wiring, ways: Ways, rates: Rates) -> None:
        self.bytes_per_s: defaultdict[int, Counts] = defaultdict(no_counts)
        self.depths: defaultdict[int, dict[Hashable, int]] = defaultdict(dict)
        reaching = rates.survival[rates.links.searchsorted(ways.hops[0].link)]
        tried, retries = rates.retries()
        sent = (rates.sent + tried) * reaching
        for tally, rate in zip(ways.tally, sent.tolist(), strict=True):
            if tally:
                self._add(tally[0], TallyRule(tally[1]).key, "offered", rate)
        for end in ways.dead_ends:
            self._add(
                end.switch,
                end.reason,
                "dropped",
                (rates.sent[end.flow] - rates.policed[end.flow]) * end.share,
            )
        self._meters(ways, rates, reaching)
        self._pairs(ways, rates, reaching)
        self._links(fabric, wiring, rates, rates.best_effort.plus(retries))

    def _meters(self, ways: Ways, rates: Rates, reaching: Floats) -> None:
        senders = [
            rates.by_sender(rate * reaching) for rate in (rates.sent, rates.sent_within, rates.policed)
        ]
        both = rates.protected.plus(rates.best_effort)
        receivers = [both.received, rates.protected.kept, both.received - both.accepted]
        for table, meters, columns, reason in (
            (Table.SENDER, ways.senders, senders, Drop.SENDER_EXCESS),
            (Table.RECEIVER, ways.receivers, receivers, Drop.RECEIVER_EXCESS),
        ):
            for (switch, tag, port), row in zip(meters.index, np.transpose(columns).tolist(), strict=True):
                for name, rate in zip(_METER_COUNTS, row, strict=True):
                    self._add(switch, (table, tag, port), name, rate)
                self._add(switch, reason, "dropped", row[-1])

    def _pairs(self, ways: Ways, rates: Rates, reaching: Floats) -> None:
        sent = np.maximum(rates.sent, np.minimum(rates.wanted, rates.retry_bps)) * reaching
        senders = [(switch, (Table.SENDER, tag, port)) for switch, tag, port in ways.senders.index]
        columns = (column[ways.counts_pairs].tolist() for column in (ways.sender, ways.destination, sent))
        for sender, address, rate in zip(*columns, strict=True):
            switch, key = senders[sender]
            self._add(switch, key, address, rate)

    def _links(self, fabric: Fabric, wiring: Wiring, rates: Rates, best_effort: CountedTraffic) -> None:
        protected = rates.protected
        carried = protected.carried + best_effort.carried
        back = wiring.reverse[rates.links]
        arriving = (fabric.link_source[back], fabric.link_port[back], carried * rates.survival)
        for switch, port, rate in zip(*(column.tolist() for column in arriving), strict=True):
            self._add(switch, port, "received", rate)

        # Floors that fill a port do not queue, unless it has slowed below them.
        full = carried >= rates.speed * (1 - 1e-6)
        pressed = full & rates.is_slowed
        protected_overflows, overflows = (
            load.offered - load.carried > rates.speed * 1e-9 for load in (protected, best_effort)
        )
        busy = pressed | protected_overflows | overflows | (full & (best_effort.carried > rates.speed * 1e-6))
        depths = np.select(
            (protected_overflows, pressed & (protected.carried > best_effort.carried), overflows, busy),
            (QUEUE_PACKETS, QUEUE_PACKETS // 2, BEST_EFFORT_PACKETS, BEST_EFFORT_PACKETS * 3 // 4),
        ).tolist()
        switches, ports = fabric.link_source[rates.links].tolist(), fabric.link_port[rates.links].tolist()
        for traffic_class, (offered, passed) in rates.by_class(best_effort).items():
            for row in np.flatnonzero(offered).tolist():
                switch, queue, rule = switches[row], (ports[row], traffic_class), rates.queues[row]
                sent, dropped, depth = passed.item(row), offered.item(row) - passed.item(row), depths[row]
                self._add(switch, queue, "sent", sent)
                # What is protected does not feel the queue that best effort keeps.
                if depth > BEST_EFFORT_PACKETS * (traffic_class is not TrafficClass.BEST_EFFORT):
                    curve = dict(rule.ecn).get(traffic_class) if rule else None
                    self.depths[switch][queue] = depth
                    self._add(switch, queue, "marked", sent * _marking(curve, dropped > sent * 1e-9))
                    self._add(switch, queue, "dropped", dropped)

    def _add(self, switch: int, owner: Hashable, name: str | int, rate_bps: float) -> None:
        if rate_bps > 0:
            self.bytes_per_s[switch][owner, name] += rate_bps / 8


class Totals(NamedTuple):
    """One switch's bytes as of some seconds ago, and how fast they have grown since."""

    before: Mapping[tuple[Hashable, str | int], float]
    per_s: Mapping[tuple[Hashable, str | int], float]
    seconds: float
    depths: Mapping[Hashable, int]

    def of(self, owner: Hashable, name: str | int) -> float:
        return self.before.get((owner, name), 0) + self.per_s.get((owner, name), 0) * self.seconds

    def queues(self, ports: Iterable[int], frame_bytes: int) -> dict[tuple[int, TrafficClass], QueueCount]:
        queues = {}
        for queue in product(ports, _DATA_CLASSES):
            octets = [self.of(queue, name) for name in ("sent", "dropped", "marked")]
            sent, dropped, marked = (round(each / frame_bytes) for each in octets)
            queues[queue] = QueueCount(round(octets[0]), sent, dropped, marked, self.depths.get(queue, 0))
        return queues


class Counters:
    """The counters that one switch's rules give it. It is good until they change."""

    def __init__(
        self,
        frame_bytes: int,
        tallies: _Owners,
        ports: _Owners,
        senders: _Owners = (),
        receivers: _Owners = (),
    ) -> None:
        # Every packet counts as a full frame.
        self._frame_bytes = frame_bytes
        self._senders, self._receivers = dict.fromkeys(senders), dict.fromkeys(receivers)
        self._tallies, self._ports, self._queues = _ordered(tallies), _ordered(ports), _queues_on(ports)
        self._zeros = self._sample({}, {})

    def sample(self, totals: Totals) -> CounterSample:
        """It costs only as much as has been counted."""
        if not (totals.before or totals.per_s or totals.depths):
            return self._zeros
        counts = dict(totals.before)
        for counter, rate in totals.per_s.items():
            counts[counter] = counts.get(counter, 0) + rate * totals.seconds
        return self._sample(counts, totals.depths)

    def _sample(
        self, counts: Mapping[tuple[Any, str | int], float], depths: Mapping[Any, int]
    ) -> CounterSample:
        def count(owner: Hashable, name: str, unit: int = 1) -> int:
            return round(counts.get((owner, name), 0) / unit)

        meters: dict[Table, dict[tuple[int, int], MeterCount]] = {Table.SENDER: {}, Table.RECEIVER: {}}
        tallies, queues, drops = {}, {}, {}
        sent_by_port: dict[int, int] = {}
        for owner in dict.fromkeys((*(owner for owner, _ in counts), *depths)):
            if owner in self._queues:
                sent, dropped, marked = (
                    count(owner, name, self._frame_bytes) for name in ("sent", "dropped", "marked")
                )
                queues[owner] = QueueCount(count(owner, "sent"), sent, dropped, marked, depths.get(owner, 0))
                sent_by_port[owner[0]] = sent_by_port.get(owner[0], 0) + sent
            elif owner in self._ports:
                sent_by_port.setdefault(owner, 0)
            elif isinstance(owner, Drop):
                drops[str(owner)] = count(owner, "dropped", self._frame_bytes)
            elif isinstance(owner, int):
                continue
            elif owner[0] is Table.TALLY and owner[1] in self._tallies:
                tallies[owner[1]] = count(owner, "offered")
            elif owner[0] in meters and owner[1:] in (
                self._senders if owner[0] is Table.SENDER else self._receivers
            ):
                meters[owner[0]][owner[1:]] = MeterCount(*(count(owner, name) for name in _METER_COUNTS))
        ports = {
            port: PortCount(sent, count(port, "received", self._frame_bytes), count(port, "received"))
            for port, sent in sent_by_port.items()
        }
        pairs = {
            (owner[1], owner[2], name): round(amount)
            for (owner, name), amount in counts.items()
            if isinstance(name, int) and owner[1:] in self._senders
        }
        return CounterSample(
            senders=Sparse(self._senders, _NO_METER, counted(meters[Table.SENDER])),
            receivers=Sparse(self._receivers, _NO_METER, counted(meters[Table.RECEIVER])),
            tallies=Sparse(self._tallies, 0, counted(tallies)),
            ports=Sparse(self._ports, _NO_PORT, counted(ports)),
            queues=Sparse(self._queues, _NO_QUEUE, counted(queues)),
            pairs=counted(pairs),
            drops=counted(drops),
        )


def counters_of(rules: Iterable[RuleKey], frame_bytes: int) -> Counters:
    owners: dict[Any, list[Any]] = {table: [] for table in _COUNTING_TABLES}
    for key in rules:
        if key[0] in owners:
            owners[key[0]].append(key[1] if len(key) == 2 else key[1:])
    tallies, ports, *meters = map(tuple, owners.values())
    return (
        Counters(frame_bytes, tallies, ports, *meters)
        if any(meters)
        else _shared(frame_bytes, tallies, ports)
    )


# Like switches that carry no booking are most of a large fabric.
_shared = lru_cache(maxsize=256)(Counters)


@lru_cache(maxsize=256)
def _ordered(owners: tuple[Any, ...]) -> Collection[Any]:
    """Like switches share one."""
    return dict.fromkeys(owners)


@lru_cache(maxsize=256)
def _queues_on(ports: tuple[int, ...]) -> Collection[tuple[int, TrafficClass]]:
    return dict.fromkeys(product(ports, _DATA_CLASSES))


def _marking(curve: EcnCurve | None, overflows: bool) -> float:
    """The fraction that a busy queue marks. Elastic flows hold it half way up its curve."""
    if curve is None:
        return 0
    return 1 if overflows else curve.pmax_percent / 200
