"""Sets what each intent's senders offered beside what its receivers got, one period at a time.

A sender that backs off offers no more than it gets, so rates cannot tell a starved job from a quiet one.
A direction is starved in a period if it got less than its promise while there is proof that it wanted more.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from controller.model.time import SECOND_US
from controller.telemetry import figures
from controller.telemetry.figures import NOTHING, Table, rate_bps
from controller.telemetry.sampler import Sweep
from controller.telemetry.watching import Watchlist

# The part of a promise that counts as kept.
KEPT = 0.95
# Acknowledgements of the other direction stay below this part of a share.
ACTIVE = 0.06
_ARRIVING = 0.9
# A sender that heeds ECN settles just below the point at which its meter starts to mark.
_FILLED = 0.9


@dataclass(slots=True)
class Direction:
    """In bytes each microsecond, because its leaves were not all read over the same span."""

    span_us: int = 0
    promised: float = 0
    offered: float = 0
    booked: float = 0
    policed: float = 0
    refused: float = 0
    delivered: float = 0
    # Whether some sender or receiver was at the limit of what it holds.
    fills_a_meter: bool = False
    # By NIC.
    nic_offered: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    nic_promised: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))
    nic_held: defaultdict[int, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def active(self) -> bool:
        return any(offered > ACTIVE * self.nic_held[nic] for nic, offered in self.nic_offered.items())

    @property
    def has_sender_below_share(self) -> bool:
        return any(
            ACTIVE * self.nic_promised[nic] < offered < KEPT * self.nic_promised[nic]
            for nic, offered in self.nic_offered.items()
        )


def directions_in(sweep: Sweep, watchlist: Watchlist) -> dict[tuple[int, int], Direction]:
    """By (intent, direction). One with an unread leaf is left out: half of it would look like loss."""
    directions = {
        (number, direction): Direction(span_us=min(sweep.observed_us[leaf] for leaf in leaves))
        for number, by_direction in watchlist.leaves.items()
        for direction, leaves in by_direction.items()
        if leaves <= sweep.observed_us.keys()
    }
    for meter, leaf, offered, booked, dropped in sweep.senders:
        if each := directions.get(meter[:2]):
            span_us = sweep.observed_us[leaf]
            each.offered += offered / span_us
            each.booked += booked / span_us
            each.policed += dropped / span_us
            each.nic_offered[meter.nic] += offered / span_us
            each.promised += meter.share_bps / 8 / SECOND_US
            each.nic_promised[meter.nic] += meter.share_bps / 8 / SECOND_US
            each.nic_held[meter.nic] += meter.held_bps / 8 / SECOND_US
            each.fills_a_meter |= rate_bps(offered, span_us) > _FILLED * meter.held_bps
    for meter, leaf, offered, _, dropped in sweep.receivers:
        if each := directions.get(meter[:2]):
            each.refused += dropped / sweep.observed_us[leaf]
            each.delivered += (offered - dropped) / sweep.observed_us[leaf]
            each.fills_a_meter |= rate_bps(offered, sweep.observed_us[leaf]) > _FILLED * meter.held_bps
    return {key: each for key, each in directions.items() if each.promised}


class Judge:
    def __init__(self) -> None:
        self.starved: set[tuple[int, int]] = set()
        self._losing: set[tuple[int, int]] = set()

    def judge(
        self,
        directions: dict[tuple[int, int], Direction],
        hindered: Callable[[int], bool],
        cut_short: set[int],
    ) -> Table:
        """`hindered` says whether an intent's own queues were congested, or one of its links is bad."""
        rows, losing, self.starved = [], set(), set()
        for key, each in directions.items():
            active = each.active
            sent = min(each.offered - each.policed, each.booked or each.promised)
            if active and each.delivered + each.refused < _ARRIVING * sent:
                losing.add(key)
            # The two ends are not read at one instant, so a single period can seem to lose what is only late.
            lost = key in losing and key in self._losing
            capped = each.offered >= KEPT * each.promised and each.refused < (1 - KEPT) * each.promised
            held_back = (capped or each.has_sender_below_share) and hindered(key[0])
            held_back |= key[0] in cut_short and each.fills_a_meter
            kept = each.delivered >= KEPT * each.promised
            if active and not kept and (lost or held_back):
                self.starved.add(key)
            rates = (each.promised, each.offered, each.booked, each.policed, each.refused, each.delivered)
            amounts = (each.span_us * value for value in (1, active, key in self.starved, kept, *rates))
            rows.append((*key, *amounts, rate_bps(each.offered, 1)))
        self._losing = losing
        return Table.from_rows(figures.DIRECTIONS, rows)


def leaf_pairs(sweep: Sweep, directions: dict[tuple[int, int], Direction]) -> Table:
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
    return Table.from_rows(figures.PAIRS, rows)
