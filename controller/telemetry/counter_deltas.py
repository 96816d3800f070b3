"""Turns each switch's running totals into what has happened since it was last read."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from controller.model.addresses import Prefix
from controller.model.counters import CounterSample, MeterCount, PortCount, QueueCount, StageCount, counted
from controller.model.rules import TrafficClass
from controller.model.tags import slot_of, tag_owner
from controller.telemetry import timeseries
from controller.telemetry.timeseries import NOTHING, SeriesKind
from controller.telemetry.watchlist import WatchedRule, Watchlist
from controller.telemetry.wiring import LinkLookup

_NO_METER = MeterCount(0, 0, 0)
_NO_QUEUE = QueueCount(0, 0, 0, 0, 0)
_NO_PORT = PortCount(0, 0, 0)
_NO_STAGE = StageCount(0, 0, 0)
_IDLE = CounterSample(senders={}, receivers={}, tallies={}, ports={}, queues={})
# What rounding can add to the difference between two counters.
_ROUNDING_BYTES = 32


class Metered(NamedTuple):
    """Bytes through one meter."""

    meter: WatchedRule
    leaf: int
    offered: int
    booked: int
    dropped: int


class Roaming(NamedTuple):
    """A pair whose sender has no label of its own. `rate` is in bytes each microsecond."""

    meter: WatchedRule
    # Its tag, its port and its destination's address.
    key: tuple[int, int, int]
    rate: float


@dataclass(slots=True)
class CounterSweep:
    """What the switches that were read in one period have counted."""

    observed_us: Counter[int] = field(default_factory=Counter)
    rows: defaultdict[SeriesKind, list[tuple[float, ...]]] = field(default_factory=lambda: defaultdict(list))
    # Every sender that is watched, and the receivers that got something.
    senders: list[Metered] = field(default_factory=list)
    receivers: list[Metered] = field(default_factory=list)
    # By intent and NIC: bytes each microsecond that no intent covers, where that is beyond doubt.
    outside: defaultdict[int, dict[int, float]] = field(default_factory=lambda: defaultdict(dict))
    roaming: list[Roaming] = field(default_factory=list)
    # Packets, by (switch, reason).
    drops: Counter[tuple[int, str]] = field(default_factory=Counter)


class Sampler:
    def __init__(self, wiring: LinkLookup, watchlist: Watchlist) -> None:
        self._wiring = wiring
        self._watchlist = watchlist
        self._previous: dict[int, tuple[int, CounterSample]] = {}
        self._sweep = CounterSweep()
        # By (leaf, port): how many bytes its count is behind those of its meters.
        self._lag: dict[tuple[int, int], int] = {}
        # By leaf and slot, an intent that has ended, and whose meters may still be there.
        self._vacated: dict[int, dict[int, int]] = {}

    def take(self) -> CounterSweep:
        sweep, self._sweep = self._sweep, CounterSweep()
        return sweep

    def fork(self, switches: Iterable[int]) -> Sampler:
        """One that goes on from these switches' last readings, and leaves this one as it is."""
        fork = Sampler(self._wiring, self._watchlist)
        fork._previous = {switch: self._previous[switch] for switch in switches if switch in self._previous}
        fork._lag = dict(self._lag)
        return fork

    def forget(self, switch: int) -> None:
        """Its next reading says nothing of the time since its last."""
        self._previous.pop(switch, None)

    def vacate(self, number: int) -> None:
        """Call this while it is still watched. The next intent in its slot gets none of its counts."""
        for leaf in set().union(*self._watchlist.leaves[number].values()):
            self._vacated.setdefault(leaf, {})[slot_of(number)] = number

    def add(self, switch: int, now_us: int, sample: CounterSample, read_us: int = 0) -> None:
        """At most once for each switch in a sweep. `read_us` is how long the reading took."""
        before_us, before = self._previous.get(switch, (None, None))
        if before_us == now_us:
            return
        used = _without_zeros(sample)
        self._previous[switch] = now_us, used
        heirs = self._take_heirs(switch, sample)
        if before_us is None or before is None or before_us > now_us or _has_restarted(used, before):
            return
        sweep = self._sweep
        sweep.observed_us[switch] += now_us - before_us
        any_queue = next(iter(sample.queues.values()), QueueCount(0, 0))
        uncounted = (math.nan if figure is None else 0 for figure in any_queue[2:])
        sweep.rows[timeseries.SWITCHES].append((switch, now_us - before_us, *uncounted))
        if used is _IDLE and (before is _IDLE or switch not in self._watchlist.senders):
            meters = self._watchlist.senders.get(switch, {}).values()
            sweep.senders += [Metered(meter, switch, 0, 0, 0) for meter in meters]
            return
        self._add_tallies(switch, used, before)
        for reason, total in used.drops.items():
            if packets := _growth(total, before.drops.get(reason, 0)):
                sweep.drops[switch, reason] += packets
        self._add_queues(switch, used, before)
        self._add_waits(switch, sample, before)
        self._add_ingress(switch, used, before)
        self._add_meters(switch, used, before, heirs)
        self._add_hosts(switch, used, before, read_us)

    def _add_tallies(self, switch: int, used: CounterSample, before: CounterSample) -> None:
        """A leaf's first prefix stands for them all, so that history grows with leaves and not with NICs."""
        fabric = self._wiring.fabric
        sent: Counter[Prefix] = Counter()
        for prefix, total in used.tallies.items():
            if octets := _growth(total, before.tallies.get(prefix, 0)):
                leaf = fabric.leaf_by_prefix.get(prefix)
                sent[prefix if leaf is None else fabric.prefixes_of(leaf)[0]] += octets
        for prefix, octets in sent.items():
            self._sweep.rows[timeseries.TALLIES].append((switch, *prefix, octets))

    def _take_heirs(self, leaf: int, sample: CounterSample) -> Collection[int]:
        """The intents that took over meters since the last reading. They count from this one."""
        if not (vacated := self._vacated.pop(leaf, None)):
            return ()
        sides = self._watchlist.senders, self._watchlist.receivers
        watched = {meter.number for side in sides for meter in side.get(leaf, {}).values()}
        left = {tag_owner(tag) for tag, _ in (*sample.senders, *sample.receivers)} - set(
            map(slot_of, watched)
        )
        self._vacated[leaf] = {slot: vacated[slot] for slot in left & vacated.keys()}
        return {number for number in watched if vacated.get(slot_of(number), number) != number}

    def _add_queues(self, switch: int, now: CounterSample, before: CounterSample) -> None:
        links = self._wiring.links_by_port(switch)
        for (port, queue), count in now.queues.items():
            old = before.queues.get((port, queue), _NO_QUEUE)
            if port < len(links) and links[port] != NOTHING and (count != old or count.depth_packets):
                grown = (_growth(new or 0, last or 0) for new, last in zip(count[:4], old[:4], strict=True))
                self._sweep.rows[timeseries.QUEUES].append(
                    (links[port], queue, *grown, count.depth_packets or 0)
                )

    def _add_waits(self, switch: int, now: CounterSample, before: CounterSample) -> None:
        links, rows = self._wiring.links_by_port(switch), self._sweep.rows
        for port, total in now.waited_ns.items():
            key, waited_ns = (port, TrafficClass.BEST_EFFORT), _growth(total, before.waited_ns.get(port, 0))
            has_sent = any(now.queues[key]) and now.queues[key] != before.queues.get(key)
            if (has_sent or waited_ns) and port < len(links) and links[port] != NOTHING:
                rows[timeseries.WAITS].append((links[port], waited_ns / 1000))
                if not has_sent:
                    rows[timeseries.QUEUES].append((links[port], key[1], 0, 0, 0, 0, 0))

    def _add_ingress(self, switch: int, now: CounterSample, before: CounterSample) -> None:
        links = self._wiring.links_by_port(switch)
        for port, count in now.ports.items():
            octets = _growth(count.received_bytes or 0, before.ports.get(port, _NO_PORT).received_bytes or 0)
            if octets and port < len(links) and self._wiring.nic[links[port]] != NOTHING:
                self._sweep.rows[timeseries.INGRESS].append((links[port], octets))

    def _add_meters(
        self, leaf: int, now: CounterSample, before: CounterSample, heirs: Collection[int]
    ) -> None:
        for key, meter in self._watchlist.senders.get(leaf, {}).items():
            since = now if meter.number in heirs else before
            grown = map(_growth, now.senders.get(key, _NO_METER), since.senders.get(key, _NO_METER))
            self._sweep.senders.append(Metered(meter, leaf, *grown))
        for pair, total in now.pairs.items():
            sender = self._watchlist.senders.get(leaf, {}).get(pair[:2])
            if sender is None or sender.number in heirs:
                continue
            if sender.roams and total != (old := before.pairs.get(pair, 0)):
                # A switch that forgot a pair has counted it from zero.
                octets = total - old if total > old else total
                self._sweep.roaming.append(Roaming(sender, pair, octets / self._sweep.observed_us[leaf]))
        receivers = self._watchlist.receivers.get(leaf, {})
        for key in now.receivers.keys() & receivers.keys():
            since = now if receivers[key].number in heirs else before
            grown = map(_growth, now.receivers[key], since.receivers.get(key, _NO_METER))
            self._sweep.receivers.append(Metered(receivers[key], leaf, *grown))

    def _add_hosts(self, leaf: int, now: CounterSample, before: CounterSample, read_us: int) -> None:
        """What a port counts belongs to every intent that its host is in."""
        owners: defaultdict[int, set[tuple[int, int]]] = defaultdict(set)
        for (number, port), nic in self._watchlist.members.get(leaf, {}).items():
            owners[port].add((number, nic))
        rows, span_us = self._sweep.rows, self._sweep.observed_us[leaf]
        for (port, stage), count in now.stages.items():
            grown = tuple(map(_growth, count, before.stages.get((port, stage), _NO_STAGE)))
            if any(grown):
                rows[timeseries.STAGES] += [(number, stage, *grown) for number, _ in owners.get(port, ())]

        claimed: Counter[int] = Counter()
        for key in now.senders.keys() | before.senders.keys():
            new, old = (sample.senders.get(key, _NO_METER).offered_bytes for sample in (now, before))
            claimed[key[1]] += new - old
            if new < old:
                # A rule went, and took with it the count of its last bytes.
                owners.pop(key[1], None)
        for port, senders in owners.items():
            new, old = (sample.ports.get(port, _NO_PORT).received_bytes or 0 for sample in (now, before))
            # A port and its meters are not read at one instant. The error has a sign, and cancels in the sum.
            if not new or new < old:
                continue
            if outside := new - old - claimed[port]:
                rows[timeseries.OUTSIDE] += [(number, nic, outside) for number, nic in senders]
            # Open vSwitch counts a port late, and what it catches up on was not sent outside.
            lag = self._lag.pop((leaf, port), 0)
            if outside < lag:
                self._lag[leaf, port] = min(lag - outside, max(lag, 2 * claimed[port]))
            elif outside - lag > claimed[port] * read_us / span_us + _ROUNDING_BYTES:
                for number, nic in senders:
                    self._sweep.outside[number][nic] = (outside - lag) / span_us


def _has_restarted(now: CounterSample, before: CounterSample) -> bool:
    return any(
        now.ports.get(port, _NO_PORT).sent_packets < old.sent_packets for port, old in before.ports.items()
    )


def _growth(new: int, old: int) -> int:
    """A count that fell was reset, at a time that is not known. One interval is lost, and none is made up."""
    return max(new - old, 0)


def _without_zeros(sample: CounterSample) -> CounterSample:
    used: dict[str, Any] = {name: counted(getattr(sample, name)) for name in CounterSample.__slots__}
    return CounterSample(**used) if any(used.values()) else _IDLE
