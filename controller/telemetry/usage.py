"""Who put how much into the fabric in one period, in bytes each microsecond."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field

from controller.model.addresses import Prefix
from controller.model.fabric import Kind
from controller.telemetry import timeseries
from controller.telemetry.counter_deltas import CounterSweep
from controller.telemetry.delivery import Amounts, Directions, DirectionTotals
from controller.telemetry.timeseries import NOTHING
from controller.telemetry.watchlist import Floors
from controller.telemetry.wiring import LinkLookup


@dataclass(slots=True)
class IntentUsage:
    # Those that sent anything.
    directions: dict[int, DirectionTotals] = field(default_factory=dict)
    booked: float = 0
    excess: float = 0
    # By leaf.
    sent: Amounts = field(default_factory=lambda: defaultdict(float))
    received: Amounts = field(default_factory=lambda: defaultdict(float))


class Usage:
    """If only some leaves were read, `unread_floors` has the other intents' floors, by link and number."""

    def __init__(
        self,
        wiring: LinkLookup,
        sweep: CounterSweep,
        directions: Directions,
        unread_floors: Floors | None = None,
    ) -> None:
        self._fabric = fabric = wiring.fabric
        self.unread_floors, self._is_whole = unread_floors or {}, unread_floors is None
        # Those that sent anything.
        self.intents: dict[int, IntentUsage] = {}
        for (number, direction), each in directions.items():
            if each.offered:
                own = self.intents.setdefault(number, IntentUsage())
                own.directions[direction] = each
                own.booked, own.excess = own.booked + each.booked, own.excess + each.excess
                for by_leaf, by_nic in ((own.sent, each.nic_offered), (own.received, each.nic_delivered)):
                    for nic, rate in by_nic.items():
                        by_leaf[fabric.nic_leaf.item(nic)] += rate

        # Everybody's, by the leaves at the two ends. A large fabric does not tell destinations apart.
        self.between: defaultdict[int, Amounts] = defaultdict(lambda: defaultdict(float))
        self._from: Amounts = defaultdict(float)
        self._toward: Amounts = defaultdict(float)
        for leaf, address, length, octets in sweep.rows.get(timeseries.TALLIES, ()):
            source, rate = int(leaf), octets / sweep.observed_us[int(leaf)]
            destination = fabric.leaf_by_prefix.get(Prefix(int(address), int(length)), NOTHING)
            self.between[source][destination] += rate
            self._from[source] += rate
            self._toward[destination] += rate
        self._total = sum(self._from.values()) if self._is_whole else math.inf

    def of_others(self, number: int, link: int) -> float:
        """The most that can have been on a link which is not this intent's."""
        fabric, own = self._fabric, self.intents[number]
        source, target = fabric.link_source.item(link), fabric.link_target.item(link)
        anywhere = self._total - sum(each.offered for each in own.directions.values())
        last_leaf = source if fabric.kind[target] == Kind.HOST else target
        if fabric.direct:
            return anywhere
        if last_leaf in fabric.leaf_prefix:
            toward = self._toward.get(last_leaf, 0) + self._toward.get(NOTHING, 0)
            return min(anywhere, toward - own.received.get(last_leaf, 0)) if self._is_whole else anywhere
        if source in fabric.leaf_prefix:
            return min(anywhere, self._from.get(source, 0) - own.sent.get(source, 0))
        return anywhere
