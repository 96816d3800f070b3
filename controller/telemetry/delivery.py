"""Sets what each intent's senders offered beside what its receivers got, one period at a time.

A sender that backs off offers no more than it gets, so rates cannot tell a starved job from a quiet one.
A direction is starved in a period if it got less than its promise while there is proof that it wanted more.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import chain
from typing import TypeAlias

from controller.model.grant import Grant
from controller.model.time import SECOND_US
from controller.telemetry import timeseries
from controller.telemetry.counter_deltas import CounterSweep, Metered
from controller.telemetry.directions import demand_of
from controller.telemetry.timeseries import NOTHING, SeriesTable, SlowdownCause, rate_bps
from controller.telemetry.watchlist import Watchlist
from intents.model import Assurance

# The part of a promise that counts as kept.
KEPT = 0.95
# Acknowledgements of the other direction stay below this part of a share.
ACTIVE = 0.06
# A sender that heeds ECN or loss settles just below the rate at which it meets them.
FILLED = 0.9
# A floor lends, so a sender that wants more has all of it.
WHOLE = 0.98
_ARRIVING = 0.9
# One stream has few packets in a period, so it must lose more to be believed.
_STREAM_ARRIVING = 0.75
# TCP backs far off from a meter that drops this part of its bytes.
_POLICED = 0.001
# A meter that demotes this part of its bytes has been filled by bursts, whatever the mean.
_OVERFLOWING = 0.02
# Rates here are in bytes each microsecond, because a direction's leaves were not all read over one span.
BPS = 8 * SECOND_US

Amounts: TypeAlias = defaultdict[int, float]


def _amounts() -> Amounts:
    return defaultdict(float)


@dataclass(slots=True)
class DirectionTotals:
    span_us: int = 0
    # As a multiple of each share; 0 for none.
    limit: float = 0
    promised: float = 0
    offered: float = 0
    booked: float = 0
    policed: float = 0
    refused: float = 0
    delivered: float = 0
    # What receivers got above their shares.
    surplus: float = 0
    # The most that any sender or receiver used, as a multiple of what it holds.
    fullest: float = 0
    # The senders that filled their shares, and whether any NIC met the intent's limit.
    at_floor: set[int] = field(default_factory=set)
    at_limit: bool = False
    # By NIC.
    nic_offered: Amounts = field(default_factory=_amounts)
    nic_promised: Amounts = field(default_factory=_amounts)
    nic_held: Amounts = field(default_factory=_amounts)
    # Only for the receivers that got something.
    nic_delivered: Amounts = field(default_factory=_amounts)
    nic_receivable: Amounts = field(default_factory=_amounts)
    # By stream: what busy senders sent within their shares, and what reached the last leaf.
    stream_booked: Amounts = field(default_factory=_amounts)
    stream_arrived: Amounts = field(default_factory=_amounts)

    @property
    def active(self) -> bool:
        return any(offered > ACTIVE * self.nic_held[nic] for nic, offered in self.nic_offered.items())

    @property
    def has_sender_below_share(self) -> bool:
        return any(
            ACTIVE * self.nic_promised[nic] < offered < KEPT * self.nic_promised[nic]
            for nic, offered in self.nic_offered.items()
        )

    @property
    def excess(self) -> float:
        return max(self.offered - self.booked - self.policed, 0)

    @property
    def borrowed(self) -> float:
        borrowed = max(min(self.excess, self.delivered - self.booked), self.surplus)
        # A share's meter counts bursts that the limit's goes on to drop.
        return min(borrowed, self.delivered * max(1 - 1 / self.limit, 0)) if self.limit else borrowed

    @property
    def loses_packets(self) -> bool:
        return self.delivered + self.refused < KEPT * (self.offered - self.policed)

    def add_sender(self, count: Metered, span_us: int) -> None:
        meter, held = count.meter, count.meter.held_bps / BPS
        offered, passed = count.offered / span_us, (count.offered - count.dropped) / span_us
        # A meter's burst can pass more than the share in one period.
        booked = min(count.booked / span_us, held)
        self.offered += offered
        self.booked += booked
        self.policed += offered - passed
        self.promised += meter.share_bps / BPS
        self.nic_offered[meter.nic] += offered
        self.nic_promised[meter.nic] += meter.share_bps / BPS
        self.nic_held[meter.nic] += held
        if offered > ACTIVE * held:
            self.stream_booked[meter.stream] += booked
        if not self._note_use(count, span_us) and (
            passed > WHOLE * held or passed - booked > _OVERFLOWING * offered
        ):
            self.at_floor.add(meter.nic)

    def add_receiver(self, count: Metered, span_us: int) -> None:
        meter, delivered = count.meter, (count.offered - count.dropped) / span_us
        self.refused += count.dropped / span_us
        self.delivered += delivered
        self.surplus += max(delivered - meter.held_bps / BPS, 0)
        self.nic_delivered[meter.nic] += delivered
        self.nic_receivable[meter.nic] += meter.held_bps / BPS
        self.stream_arrived[meter.stream] += count.offered / span_us
        self._note_use(count, span_us)

    def _note_use(self, count: Metered, span_us: int) -> bool:
        """Returns whether this meter met the limit."""
        used = count.offered / span_us * BPS / max(count.meter.held_bps, 1)
        self.fullest = max(self.fullest, used)
        at_limit = bool(self.limit) and (
            used > FILLED * self.limit or count.dropped > _POLICED * count.offered
        )
        self.at_limit |= at_limit
        return at_limit


# By (intent, direction).
Directions: TypeAlias = dict[tuple[int, int], DirectionTotals]


def directions_in(sweep: CounterSweep, watchlist: Watchlist) -> Directions:
    """One with an unread leaf or NIC is left out: half of it would look like loss."""
    partial = watchlist.partly_counted()
    directions = {
        (number, direction): DirectionTotals(
            min(sweep.observed_us[leaf] for leaf in leaves), watchlist.intents[number].limit
        )
        for number, by_direction in watchlist.leaves.items()
        for direction, leaves in by_direction.items()
        if leaves <= sweep.observed_us.keys() and (number, direction) not in partial
    }
    busy = {count.meter.number for count in chain(sweep.senders, sweep.receivers) if count.offered}
    # Of an intent that is silent, only its promise is needed.
    for meter, _, _, _, _ in sweep.senders:
        if meter.number not in busy and (each := directions.get(meter[:2])):
            each.promised += meter.share_bps / BPS
    for counts, add in (
        (sweep.senders, DirectionTotals.add_sender),
        (sweep.receivers, DirectionTotals.add_receiver),
    ):
        for count in counts if busy else ():
            if count.meter.number in busy and (each := directions.get(count.meter[:2])):
                add(each, count, sweep.observed_us[count.leaf])
    return {key: each for key, each in directions.items() if each.promised}


class Judge:
    def __init__(self, watchlist: Watchlist) -> None:
        self.starved: set[tuple[int, int]] = set()
        self._watchlist = watchlist
        # (intent, direction, stream), with NOTHING for the whole direction.
        self._losing: set[tuple[int, int, int]] = set()

    def judge(
        self,
        directions: Directions,
        causes: SeriesTable,
        hindered: Collection[int],
        cut_short: Collection[int],
    ) -> SeriesTable:
        """`hindered` is the intents whose floors failed, or which have a bad link."""
        found = {(row["number"], row["direction"], row["cause"]) for row in causes.rows() if row["proven"]}
        rows, losing, self.starved = [], set(), set()
        for key, each in directions.items():
            active, grant = each.active, self._watchlist.intents[key[0]].grant
            # What its senders aim at one NIC above that NIC's share was never promised.
            crowded = (*key, SlowdownCause.INCAST) in found or (
                (*key, SlowdownCause.FLOOR) in found and each.fullest > FILLED
            )
            its_losing = (
                {(*key, stream) for stream in _lossy_streams(each)} if active and not crowded else set()
            )
            losing |= its_losing
            kept = each.delivered >= KEPT * each.promised
            # One NIC's borrowing must not hide another's shortfall.
            short = each.delivered - each.surplus < KEPT * each.promised
            capped = each.offered >= KEPT * each.promised and each.refused < (1 - KEPT) * each.promised
            held_back = short and (capped or each.has_sender_below_share) and key[0] in hindered
            held_back |= not kept and key[0] in cut_short and each.fullest > FILLED
            if (*key, SlowdownCause.COLLISION) in found and is_hashed(grant):
                held_back |= not kept and (each.has_sender_below_share or each.loses_packets)
            # The two ends are not read at one instant, so a single period can seem to lose what is only late.
            if active and (held_back or its_losing & self._losing):
                self.starved.add(key)
            times = (1, active, key in self.starved, kept)
            rates = (each.promised, each.offered, each.booked, each.policed, each.refused, each.delivered)
            amounts = (each.span_us * value for value in (*times, *rates, each.borrowed))
            needed_bps = each.fullest * grant.held_bps[demand_of(key[1])]
            rows.append((*key, *amounts, 1, active, rate_bps(each.offered, 1), needed_bps))
        self._losing = losing
        return SeriesTable.from_rows(timeseries.DIRECTIONS, rows)


def is_hashed(grant: Grant) -> bool:
    """Whether flows that keep to their shares can still exceed a link's floor."""
    return grant.assurance in (Assurance.STATISTICAL, Assurance.ADAPTIVE)


def _lossy_streams(each: DirectionTotals) -> list[int]:
    whole = [NOTHING] if each.delivered + each.refused < _ARRIVING * each.booked else []
    sent = each.stream_booked.items()
    return whole + [
        stream for stream, booked in sent if each.stream_arrived[stream] < _STREAM_ARRIVING * booked
    ]


def leaf_pairs(sweep: CounterSweep, directions: Directions) -> SeriesTable:
    """A stream to several leaves is counted only at its two ends, so what each sender offered is split as the
    receivers' counts are. That is an estimate if the stream also starts on several leaves."""
    arrived: defaultdict[tuple[int, int], Counter[int]] = defaultdict(Counter)
    several_sources = set()
    for meter, leaf, offered, _, _ in sweep.receivers:
        arrived[meter.number, meter.stream][leaf] += offered
        if meter.peer == NOTHING:
            several_sources.add((meter.number, meter.stream))
    sent: defaultdict[tuple[int, int, int, int], float] = defaultdict(float)
    for meter, leaf, offered, _, _ in sweep.senders:
        if offered and (each := directions.get(meter[:2])):
            stream = meter.stream if meter.peer == NOTHING else NOTHING
            sent[meter.number, stream, leaf, meter.peer] += offered * each.span_us / sweep.observed_us[leaf]
    rows: list[tuple[float, ...]] = []
    for (number, stream, leaf, peer), octets in sent.items():
        if peer != NOTHING:
            rows.append((number, leaf, peer, octets, 0))
        elif total := arrived[number, stream].total():
            estimated = (number, stream) in several_sources
            parts = ((to, octets * got / total) for to, got in arrived[number, stream].items() if got)
            rows += [(number, leaf, to, part, part * estimated) for to, part in parts]
    return SeriesTable.from_rows(timeseries.PAIRS, rows)
