"""Finds congestion on what a job's hosts send outside its booking, on any link that it can have crossed.

Between a job's hosts, the first of such traffic is SECONDARY and the rest follows it as best effort. So a
full link that carried nothing SECONDARY did not carry it. Traffic to other hosts leaves no such trace, and is
known only by the leaves that it went to.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from typing import TypeAlias

from controller.model.fabric import Kind
from controller.model.prefix_aggregation import nic_prefixes
from controller.model.rules import CONTROL_SHARE, PinRule, QueueRule, Rule, RuleKey, TrafficClass
from controller.model.rules import Table as RuleTable
from controller.telemetry.causes import Held
from controller.telemetry.congestion import ByLink, QueueLoad
from controller.telemetry.counter_deltas import CounterSweep
from controller.telemetry.delivery import BPS, FILLED
from controller.telemetry.timeseries import NOTHING, SeriesTable, SlowdownCause
from controller.telemetry.usage import Usage
from controller.telemetry.watchlist import Watchlist
from controller.telemetry.wiring import LinkLookup

# The rules that a switch should have.
RuleLookup: TypeAlias = Callable[[int], Mapping[RuleKey, Rule]]

# A leaf's queues and ports are read apart, so the control share need show only this part of what was sent.
_ACCOUNTED = 0.7
# Less than a frame, so that a starved flow's retries show beside any booked rate.
_ROUNDING_BYTES = 1000


class Unbooked:
    def __init__(
        self,
        wiring: LinkLookup,
        sweep: CounterSweep,
        load: QueueLoad,
        usage: Usage,
        pairs: SeriesTable,
        rules_of: RuleLookup,
    ) -> None:
        self._wiring, self._fabric = wiring, wiring.fabric
        self._sweep, self._load, self._usage, self._pairs = sweep, load, usage, pairs
        self._rules_of = rules_of

    def held(self, watchlist: Watchlist) -> Iterator[Held]:
        if not self._load.full_links.size:
            return
        suspects = self._met_by_unpinned_pairs()
        for number, by_nic in self._sweep.outside.items():
            if number in watchlist.nics and (found := self._examine(number, watchlist, by_nic)):
                links, proven = found
                if proven:
                    suspects.pop(number, None)
                    yield Held(number, NOTHING, SlowdownCause.UNBOOKED, [max(links, key=self._severity)])
                else:
                    suspects.setdefault(number, set()).update(links)
        for number, suspected in suspects.items():
            yield Held(
                number, NOTHING, SlowdownCause.UNBOOKED, [max(suspected, key=self._severity)], proven=False
            )

    def _met_by_unpinned_pairs(self) -> dict[int, set[int]]:
        """By intent: the full links between switches on the ways of its pairs that have no booked path."""
        rates: defaultdict[tuple[int, int, int], dict[int, float]] = defaultdict(dict)
        for meter, key, rate in self._sweep.roaming:
            leaf = self._fabric.nic_leaf.item(meter.nic)
            if (nic := self._wiring.nic_with(key[2])) is None:
                continue
            # A NIC's prefixes are all pinned, or none is.
            far, first = self._fabric.nic_leaf.item(nic), nic_prefixes(self._fabric, nic)[0]
            pin = PinRule(key[0], key[1], first.address, 0, first.length)
            if far != leaf and pin.key not in self._rules_of(leaf):
                rates[meter.number, leaf, far][meter.nic] = rate
        met: dict[int, set[int]] = {}
        for (number, leaf, far), by_nic in rates.items():
            for link in self._ways([leaf], [far]) - met.get(number, set()):
                if self._wiring.nic[link] == NOTHING and self._is_crowded(link, by_nic):
                    met.setdefault(number, set()).add(link)
        return met

    def _examine(
        self, number: int, watchlist: Watchlist, by_nic: dict[int, float]
    ) -> tuple[list[int], bool] | None:
        fabric, nics = self._fabric, watchlist.nics[number]
        sent_bps: defaultdict[int, float] = defaultdict(float)
        shares_bps: defaultdict[int, float] = defaultdict(float)
        # The leaves that sent more than their control share shows, and those where a NIC filled that share.
        exposed, overflowing = set(), set()
        for nic, rate in by_nic.items():
            leaf, share_bps = (
                fabric.nic_leaf.item(nic),
                CONTROL_SHARE * fabric.speed_bps[fabric.nic_cable[nic]],
            )
            sent_bps[leaf] += rate * BPS
            shares_bps[leaf] += min(rate * BPS, share_bps)
            if rate * BPS >= FILLED * share_bps:
                overflowing.add(leaf)
        for leaf, bps in sent_bps.items():
            if self._secondary_bps[fabric.links_from(leaf)].sum() < _ACCOUNTED * bps:
                exposed.add(leaf)

        leaves, own_links = (
            set(fabric.nic_leaf[nics].tolist()),
            set((2 * fabric.nic_cable[nics] + 1).tolist()),
        )

        def within_job(sources: Collection[int]) -> list[int]:
            links = self._ways(sources, leaves)
            inside = (link for link in links if link in own_links or self._wiring.nic[link] == NOTHING)
            return [link for link in inside if self._secondary_bps[link] and self._is_crowded(link, by_nic)]

        if links := within_job(exposed | overflowing) or list(filter(self._squeezes, within_job(sent_bps))):
            return links, True
        suspects: set[int] = set()
        for leaf in exposed:
            far = self._unbooked_toward(leaf)
            if self._secondary_bps[fabric.links_from(leaf)].sum() >= _ACCOUNTED * shares_bps[leaf]:
                # It filled the control share, so what went to the job's own leaves has been traced above.
                far = set(far) - leaves
            # What it asks of another host comes back the other way.
            answering = [each for each in far if leaf in self._unbooked_toward(each)]
            back = self._ways(answering, [leaf])
            suspects |= self._ways([leaf], far)
            suspects |= {link for link in back if link in own_links or self._wiring.nic[link] == NOTHING}
        links = [link for link in suspects if self._is_crowded(link, by_nic)]
        return (links, False) if links else None

    def _is_crowded(self, link: int, by_nic: dict[int, float]) -> bool:
        """A NIC that fills a link alone, at its own speed, is not held back by it."""
        if self._load.queues.under(link)["dropped"].any():
            return True
        speed_bps = self._fabric.speed_bps
        return any(
            rate * BPS < FILLED * speed_bps[self._fabric.nic_cable[nic]] for nic, rate in by_nic.items()
        )

    def _squeezes(self, link: int) -> bool:
        """Whether the link's control share, which all jobs share, was used up."""
        fabric, queues = self._fabric, self._load.queues.under(link)
        rule = self._rules_of(fabric.link_source.item(link)).get(
            (RuleTable.QUEUE, fabric.link_port.item(link))
        )
        if queues["dropped"][queues["queue"] == TrafficClass.SECONDARY].any():
            return True
        return isinstance(rule, QueueRule) and bool(self._secondary_bps[link] >= FILLED * rule.secondary_bps)

    def _severity(self, link: int) -> tuple[float, float]:
        return self._load.queues.under(link)["dropped"].sum(), self._load.utilisation.item(link)

    def _ways(self, sources: Collection[int], destinations: Collection[int]) -> set[int]:
        """The full links that a packet from any of these leaves to any of those can cross."""
        up, down, last, level = self._full_links
        links: set[int] = set()
        for ends, others, by_switch in ((sources, destinations, up), (destinations, sources, down)):
            for leaf in ends:
                if any(other != leaf for other in others):
                    links.update(level)
                    for switch in self._wiring.above(leaf) & by_switch.keys():
                        links.update(by_switch[switch])
        for leaf in destinations if sources else ():
            links.update(last.get(leaf, ()))
        return links

    def _unbooked_toward(self, leaf: int) -> Collection[int]:
        """The leaves to which this one's hosts sent more than their bookings account for."""
        toward: Mapping[int, float] = self._usage.between.get(leaf, {})
        if NOTHING in toward:
            return self._fabric.leaf_prefix.keys()
        return [
            far
            for far, rate in toward.items()
            if rate - self._booked.get((leaf, far), 0)
            > min(rate * 1e-6, _ROUNDING_BYTES / self._sweep.observed_us[leaf])
        ]

    @cached_property
    def _booked(self) -> dict[tuple[int, int], float]:
        rates: defaultdict[tuple[int, int], float] = defaultdict(float)
        for row in self._pairs.rows():
            exact = row["bytes"] - row["estimated"]
            rates[row["source"], row["destination"]] += exact / self._sweep.observed_us[row["source"]]
        return rates

    @cached_property
    def _secondary_bps(self) -> ByLink:
        return self._load.class_bps(TrafficClass.SECONDARY)

    @cached_property
    def _full_links(
        self,
    ) -> tuple[dict[int, list[int]], dict[int, list[int]], dict[int, list[int]], list[int]]:
        """Going up, going down and to hosts, each by its lower switch; and those within a tier."""
        fabric = self._fabric
        up, down, last = (defaultdict[int, list[int]](list) for _ in range(3))
        level = []
        for link in self._load.full_links.tolist():
            source, target = fabric.link_source.item(link), fabric.link_target.item(link)
            if fabric.kind[target] == Kind.HOST:
                last[source].append(link)
            elif fabric.direct or fabric.tier[source] == fabric.tier[target]:
                level.append(link)
            elif fabric.kind[target] == Kind.OCS or fabric.tier[source] < fabric.tier[target]:
                up[source].append(link)
            else:
                down[target].append(link)
        return up, down, last, level
