"""Works out what leaves that are out of reach still enforce, so that the calendar does not sell it again.

It notes this as soon as a leaf is lost. The room then stays taken in the very transaction that ends or
changes a booking, until each leaf that was behind has acknowledged or is known to be dead.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant, Leftover
from controller.model.rules import Rule, RuleKey, SenderRule, Table
from controller.model.tags import stream_tag, tag_owner
from controller.model.time import FOREVER_US
from controller.planning.arrays import NO_INTS, distinct, look_up, totals
from controller.planning.calendar.links import beyond
from controller.service.enforcement.switches import Switches
from controller.service.healing.outages import DRAIN_LEAD_US, StaleRules
from controller.service.healing.ports import PortWatch
from controller.service.state import status
from controller.service.state.writer import Writer

# A packet's time to live.
_MOST_HOPS = 64


class _Load(NamedTuple):
    leaves: frozenset[int]
    links: Ints
    bps: Ints


class LeftoverWatch:
    def __init__(
        self, writer: Writer, switches: Switches, ports: PortWatch, stored: Mapping[int, StaleRules]
    ) -> None:
        self.found: Mapping[int, StaleRules] = dict(stored)
        self._fabric, self._cache, self._clock = writer.fabric, writer.cache, writer.clock
        self._switches, self._ports = switches, ports
        self._lost: frozenset[int] = frozenset()
        self._changed = set(stored)
        # What the last controller found. It stands until those leaves have been read.
        self._remembered = dict(stored)
        # By number, the version that a leaf which has never been read is taken to have.
        self._inherited = {
            number: self._cache.grants[number].version
            for number, record in self._cache.intents.items()
            if (version := status.acknowledged_version(record))
            and (number not in stored or version == self._cache.grants[number].version)
        }
        # Grants that have ended or been replaced, until no leaf has them, and the leaves that are behind.
        self._retired: dict[int, dict[Grant, frozenset[int]]] = {}

    def note(self, number: int, replaced: Grant | None) -> None:
        """An intent has changed."""
        self._changed.add(number)
        if replaced and replaced.lanes:
            self._retired.setdefault(number, {})[replaced] = frozenset()

    def review(self) -> None:
        lost = frozenset(self._ports.lost_us.keys() & self._fabric.leaf_prefix.keys() - self._ports.dead)
        numbers, self._changed = self._changed | self._retired.keys(), set()
        if lost != self._lost:
            self._lost = lost
            numbers |= self._cache.grants.keys() | self.found.keys()
        for number, rules in list(self._remembered.items()):
            if all(self._has_caught_up(leaf, number) for leaf in rules.leaves):
                del self._remembered[number]
                numbers.add(number)
        numbers |= {
            number for number, rules in self.found.items() if rules.until_us != self._until_us(number)
        }
        fresh = {number: self._stale_rules(number) for number in numbers}
        if any(rules != self.found.get(number) for number, rules in fresh.items()):
            self.found = {number: rules for number, rules in {**self.found, **fresh}.items() if rules}

    def _until_us(self, number: int) -> int:
        """A lost leaf troubles no later booking until the one that it enforces is about to end."""
        grant = self._cache.grants.get(number)
        return (
            grant.window.end_us
            if grant and grant.window.end_us > self._clock() + DRAIN_LEAD_US
            else FOREVER_US
        )

    def _stale_rules(self, number: int) -> StaleRules | None:
        current, retired = self._cache.grants.get(number), self._retired.pop(number, {})
        loads = [self._load(current, self._lost)] if current and self._lost else []
        # No leaf moves to a grant that a lost leaf has yet to acknowledge.
        is_held_up = current is not None and not self._lost.isdisjoint(
            current.switches.tolist() if retired else ()
        )
        for grant, behind in retired.items():
            leaves = {
                leaf for lane in grant.lanes for leaf in self._fabric.nic_leaf[lane.sender_nic].tolist()
            }
            behind |= {leaf for leaf in leaves if self._is_failing(leaf)}
            loads.append(self._load(grant, leaves if is_held_up else leaves & (behind | self._lost), behind))
            # A leaf that is in reach may yet be lost before it lets go.
            if loads[-1].leaves or any(self._stale_senders(grant, leaves, leaves)):
                self._retired.setdefault(number, {})[grant] = loads[-1].leaves
        if rules := self._remembered.get(number):
            columns = (np.array(each, dtype=np.int64) for each in (rules.leftover.links, rules.leftover.bps))
            loads.append(_Load(frozenset(rules.leaves), *columns))
        if not (loads := [load for load in loads if len(load.links)]):
            return None
        links = distinct(np.concatenate([load.links for load in loads]))
        bps = np.maximum.reduce([look_up(load.links, load.bps, links) for load in loads]).astype(np.int64)
        version = current.version if current and not len(beyond(links, bps, current)[0]) else 0
        return StaleRules(
            Leftover(number, version, tuple(links.tolist()), tuple(bps.tolist())),
            tuple(sorted({leaf for load in loads for leaf in load.leaves})),
            self._until_us(number),
        )

    def _load(self, grant: Grant, leaves: Collection[int], behind: Collection[int] = ()) -> _Load:
        senders = list(self._stale_senders(grant, leaves, behind))
        if not senders:
            return _Load(frozenset(), NO_INTS, NO_INTS)
        streams, nics, rates = np.array(senders, dtype=np.int64).T
        receivers = [lane.receiver_nic[np.isin(lane.receiver_stream, streams)] for lane in grant.lanes]
        bps = _most_on_links(self._fabric, grant, nics, rates, np.concatenate(receivers))
        return _Load(frozenset(self._fabric.nic_leaf[nics].tolist()), grant.links[bps > 0], bps[bps > 0])

    def _stale_senders(
        self, grant: Grant, leaves: Collection[int], behind: Collection[int]
    ) -> Iterator[tuple[int, int, int]]:
        """The stream, NIC and rate of each sender that these leaves still have under this grant."""
        fabric, reconciler = self._fabric, self._switches.reconciler
        for lane in grant.lanes if leaves else ():
            at = fabric.nic_leaf[lane.sender_nic]
            rows = np.column_stack(
                (at, lane.sender_stream, lane.sender_nic, lane.sender_label, lane.sender_bps)
            )
            for leaf, stream, nic, label, bps in rows[np.isin(at, list(leaves))].tolist():
                if self._is_gone(leaf):
                    continue
                installed, synced = reconciler.installed(leaf), reconciler.status(leaf).synced
                key = Table.SENDER, stream_tag(grant.number, stream), fabric.nic_leaf_port.item(nic)
                if not (installed or synced) and self._inherited.get(grant.number) == grant.version:
                    yield stream, nic, bps
                elif isinstance(rule := installed.get(key), SenderRule) and rule.label == label:
                    wanted = self._wanted(leaf, key)
                    # A leaf that is in reach lowers a rate on the same path without waiting for any other.
                    follows = isinstance(wanted, SenderRule) and wanted.label == label
                    if not synced or not follows or (leaf in behind and rule != wanted):
                        yield stream, nic, min(rule.rate_bps, bps)

    def _is_failing(self, leaf: int) -> bool:
        return not self._is_gone(leaf) and bool(self._switches.reconciler.status(leaf).error)

    def _is_gone(self, leaf: int) -> bool:
        return leaf in self._ports.dead or leaf not in self._switches.drivers

    def _has_caught_up(self, leaf: int, number: int) -> bool:
        if self._is_gone(leaf):
            return True
        reconciler, owner = self._switches.reconciler, tag_owner(stream_tag(number, 0))
        state = reconciler.status(leaf)
        return state.synced and not any(
            isinstance(rule, SenderRule) and tag_owner(rule.tag) == owner and rule != self._wanted(leaf, key)
            for key, rule in (reconciler.installed(leaf).items() if state.pending else ())
        )

    def _wanted(self, leaf: int, key: RuleKey) -> Rule | None:
        rule = self._switches.desired.state(leaf).get(key)
        return rule and self._switches.drivers[leaf].as_installed(rule)


def _most_on_links(fabric: Fabric, grant: Grant, senders: Ints, rates: Ints, receivers: Ints) -> Ints:
    """By link of the grant. No link takes more than its floor, or than enters the switch that it leaves."""
    links, nodes = grant.links, len(fabric.names)
    source, target = fabric.link_source[links], fabric.link_target[links].copy()
    for near, far in (ends for circuit in grant.circuits for ends in (circuit, circuit[::-1])):
        target[links == 2 * near] = fabric.end_a[far]
    from_host, to_host = fabric.kind[source] == Kind.HOST, fabric.kind[target] == Kind.HOST
    is_open: Bools = ~to_host | np.isin(links >> 1, fabric.nic_cable[receivers])
    if not (fabric.direct or grant.protection):
        # Nothing passes through a leaf.
        between = ~(from_host | to_host)
        is_open &= ~between | (fabric.tier[source] > 1) | np.isin(source, fabric.nic_leaf[senders])
        is_open &= ~between | (fabric.tier[target] > 1) | np.isin(target, fabric.nic_leaf[receivers])
    floors = np.minimum(grant.link_bps, rates.sum()) * is_open
    sent = totals(fabric.nic_cable[senders], rates.astype(np.float64), len(fabric.end_a))[links >> 1]
    bps = np.zeros(len(links))
    for _ in range(_MOST_HOPS):
        before, bps = bps, np.minimum(floors, np.where(from_host, sent, totals(target, bps, nodes)[source]))
        if np.array_equal(before, bps):
            break
    return bps.astype(np.int64)
