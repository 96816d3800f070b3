"""What the reconciler knows of one switch."""

from __future__ import annotations

import asyncio
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping
from dataclasses import dataclass, field
from itertools import islice, repeat
from typing import Any, NamedTuple, cast

from controller.devices.driver import SwitchDriver
from controller.devices.ordering import (
    BEST_EFFORT,
    INGRESS_TABLES,
    OFF_PATH_TABLES,
    Batch,
    DetouredLabels,
    Difference,
    Differences,
    Hold,
    RouteChange,
    best_effort_change,
    holds_of,
    provides,
)
from controller.model.rule_table import RuleTable, differing_keys
from controller.model.rules import (
    BEST_EFFORT_LABEL,
    FloorRule,
    ForeignRule,
    QueueRule,
    RouteRule,
    Rule,
    RuleKey,
    SwitchState,
    Table,
)

_ROUTE, _QUEUE, _FLOOR = Table.ROUTE, Table.QUEUE, Table.FLOOR
# The tables whose changes other switches may have to wait for.
_AWAITED_TABLES = INGRESS_TABLES | {_ROUTE}
_NONE: frozenset[Any] = frozenset()


class Drift(NamedTuple):
    """How a switch differed from what it had acknowledged. `altered` holds the rules as they were found."""

    missing: tuple[Rule, ...]
    altered: tuple[Rule, ...]
    unexpected: tuple[Rule, ...]


@dataclass(eq=False, slots=True)
class Session:
    switch: int
    driver: SwitchDriver
    desired: Mapping[RuleKey, Rule]
    detours: DetouredLabels

    connected: bool = False
    # Counts connections, so that an answer that straddles two is not believed.
    connection: int = 0
    # Known to forward nothing, until it next connects.
    dead: bool = False
    ever_read: bool = False
    # Whether `installed` has been read on this connection, with no error since.
    synced: bool = False
    audits_asked: int = 0
    audits_done: int = 0
    # Each cause of failure since the switch last matched, the latest last.
    errors: dict[str, None] = field(default_factory=dict)

    installed: MutableMapping[RuleKey, Rule] = field(default_factory=dict)
    # Includes every key at which installed and desired differ, and every key in doubt.
    dirty: set[RuleKey] = field(default_factory=set)
    # Sent and not acknowledged, so either this or `installed` may be on the switch. None is a deletion.
    in_doubt: dict[RuleKey, Rule | None] = field(default_factory=dict)
    # The keys in doubt that will be as desired once they are acknowledged.
    settling: set[RuleKey] | None = None
    # Whether the device would report the rules that were last compared just as they are desired.
    verbatim: bool = False
    holds: frozenset[Hold] = _NONE
    # By port, what its floors are yet to gain. None until it is asked for, and again after any change.
    unwritten_bps: Counter[int] | None = None

    # A failed batch is halved until the rule at fault is alone. That one waits until all else is done.
    batch_limit: int | None = None
    refused: frozenset[RuleKey] = _NONE
    retry: asyncio.TimerHandle | None = None

    # Whether a read, a write or the pause after a failure is under way.
    working: bool = False

    def mark(self, keys: Collection[RuleKey]) -> None:
        self.dirty.update(keys)
        self.unwritten_bps = None
        if self.settling:
            self.settling.difference_update(keys)
        if self.refused:
            self.refused = self.refused.difference(keys)

    def expected(self, key: RuleKey) -> Rule | None:
        rule = self.desired.get(key)
        return None if rule is None else self.driver.as_installed(rule)

    def differences(self) -> Differences:
        found: defaultdict[Table, list[Difference]] = defaultdict(list)
        as_installed, equal, self.verbatim = self.driver.as_installed, [], True
        for key, installed, desired in self._dirty_rules():
            if (expected := desired and as_installed(desired)) is not desired:
                self.verbatim = False
            if installed == expected:
                equal.append(key)
            else:
                found[key[0]].append((key, installed, desired, expected))
        if equal:
            # A new set, as one that has been large stays large.
            self.dirty = self.dirty - set(equal)
        return found

    def _dirty_rules(self) -> Iterator[tuple[RuleKey, Rule | None, Rule | None]]:
        if not self.installed and len(self.dirty) == len(self.desired):
            # Nothing need be looked up for an empty switch, and its rules stay in their order in memory.
            self.dirty = set(self.desired)
            return zip(self.desired, repeat(None), self.desired.values(), strict=False)
        dirty = self.dirty
        return zip(dirty, map(self.installed.get, dirty), map(self.desired.get, dirty), strict=True)

    def has(self, keys: Iterable[RuleKey]) -> bool:
        """Whether the switch has acknowledged what is desired at these keys."""
        if self.dirty and self.ever_read:
            for key in filter(self.dirty.__contains__, keys):
                if expected := self._needed_queue(key) if key[0] is _QUEUE else self.expected(key):
                    installed = self.installed.get(key)
                    if not (
                        provides(installed, expected)
                        and provides(self.in_doubt.get(key, installed), expected)
                    ):
                        return False
        return self.ever_read

    def _needed_queue(self, key: RuleKey) -> Rule | None:
        """It need cover only the floors that are in. Or a booking would wait for all that come after it."""
        if not isinstance(queue := self.desired.get(key), QueueRule):
            return None
        if self.unwritten_bps is None:
            self.unwritten_bps = Counter()
            for each in self.dirty:
                if each[0] is _FLOOR and isinstance(floor := self.desired.get(each), FloorRule):
                    old = self.installed.get(each)
                    written_bps = old.rate_bps if isinstance(old, FloorRule) else 0
                    self.unwritten_bps[floor.port] += max(floor.rate_bps - written_bps, 0)
        booked_bps = queue.booked_bps - self.unwritten_bps[queue.port]
        return self.driver.as_installed(queue._replace(booked_bps=booked_bps))

    def has_path(self, keys: Iterable[RuleKey], *, in_reach: bool) -> bool:
        """Whether it has those of an intent's keys that the ingress waits for, and is in reach if asked."""
        if self.synced and not self.dirty:
            return True
        path = [key for key in keys if key[0] not in OFF_PATH_TABLES]
        return not path or ((self.synced or not in_reach) and self.has(path))

    def outstanding(self) -> tuple[frozenset[Hold], bool]:
        """What this switch's outdated rules still use, and whether it has yet to extend best effort."""
        if not self.dirty or not self.ever_read or self.dead:
            return _NONE, False
        holds: set[Hold] = set()
        extends = False
        keys: list[Any] = [key for key in self.dirty if key[0] in _AWAITED_TABLES]
        for key in keys:
            if key[0] is not _ROUTE:
                for rule in (self.installed.get(key), self.in_doubt.get(key)):
                    if rule is not None and rule != self.expected(key):
                        holds.update(holds_of(rule, self.installed))
            # Best effort is rerouted around dead switches, so it cannot wait for one.
            elif (
                key[1] == BEST_EFFORT_LABEL
                and not extends
                and self.synced
                and key not in self.refused
                and self.installed.get(key) != self.expected(key)
            ):
                change = best_effort_change(key, self.installed, self.desired)
                extends = change is RouteChange.EXTEND
                if change is not RouteChange.WITHDRAW:
                    holds.add(BEST_EFFORT)
        return frozenset(holds) or _NONE, extends

    def narrowed(self, batch: Batch) -> Batch:
        """After a failure: without what was refused, and no larger than the limit."""
        if not (self.refused or self.batch_limit):
            return batch
        put, delete = (
            dict(islice((each for each in part.items() if each[0] not in self.refused), self.batch_limit))
            for part in (batch.put, batch.delete)
        )
        return Batch(put, {} if put else delete)

    def sending(self, batch: Batch) -> None:
        """The batch must come from the latest `differences`."""
        if batch.final and self.verbatim:
            self.in_doubt = dict(batch.put)
        else:
            self.in_doubt = {key: self.driver.as_installed(rule) for key, rule in batch.put.items()}
        if batch.delete:
            self.in_doubt.update(dict.fromkeys(batch.delete))
        self.settling = set(self.in_doubt) if batch.final else None

    def withhold(self) -> None:
        """What was about to be sent has not been."""
        self.in_doubt, self.settling = {}, None

    def acknowledge(self, batch: Batch) -> None:
        self.detours.written(self.installed, self.in_doubt)
        for key in batch.delete:
            del self.installed[key], self.in_doubt[key]
        self.installed.update(cast(SwitchState, self.in_doubt))
        if self.settling:
            self.dirty = self.dirty - self.settling
        self.in_doubt, self.settling, self.unwritten_bps = {}, None, None

    def accept(self, found: MutableMapping[RuleKey, Rule]) -> Drift | None:
        """Takes in what was read. The first read has nothing to drift from, bar rules that are not Weft's."""
        known, doubts, first = self.installed, self.in_doubt, not self.ever_read
        self.installed, self.in_doubt, self.synced, self.ever_read = found, {}, True, True
        self.settling = self.unwritten_bps = None
        if first:
            self.dirty.update(differing_keys(found, self.desired))
            rules = (found.own if type(found) is RuleTable else found).values()
            for rule in rules:
                if type(rule) is RouteRule and rule.backups:
                    self.detours.replace(None, rule)
            foreign = tuple(rule for rule in rules if type(rule) is ForeignRule)
            return Drift((), (), foreign) if foreign else None
        if not (changed := differing_keys(known, found)):
            return None
        self.dirty.update(changed)
        for key in changed:
            self.detours.replace(known.get(key), found.get(key))
        drifted = [key for key in changed if key not in doubts]
        drift = Drift(
            missing=tuple(known[key] for key in drifted if key not in found),
            altered=tuple(found[key] for key in drifted if key in found and key in known),
            unexpected=tuple(found[key] for key in drifted if key not in known),
        )
        return drift if drifted else None
