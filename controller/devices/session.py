"""What the reconciler knows of one switch."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping, MutableMapping
from dataclasses import dataclass, field
from typing import NamedTuple

from controller.devices.driver import SwitchDriver
from controller.devices.ordering import (
    BEST_EFFORT,
    INGRESS_TABLES,
    Batch,
    DetouredLabels,
    Difference,
    Hold,
    RouteChange,
    best_effort_change,
    holds_of,
    is_best_effort,
    provides,
)
from controller.model.rule_table import RuleTable, differing_keys
from controller.model.rules import ForeignRule, RouteRule, Rule, RuleKey


class Drift(NamedTuple):
    """How a switch differed from what it had acknowledged. `altered` holds the rules as they were found."""

    missing: tuple[Rule, ...]
    altered: tuple[Rule, ...]
    unexpected: tuple[Rule, ...]


@dataclass(eq=False)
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
    # Includes every key at which installed and desired differ.
    dirty: set[RuleKey] = field(default_factory=set)
    # Sent and not acknowledged, so either this or `installed` may be on the switch. None is a deletion.
    in_doubt: dict[RuleKey, Rule | None] = field(default_factory=dict)
    holds: set[Hold] = field(default_factory=set)

    # A failed batch is halved until the rule at fault is alone. That one waits until all else is done.
    batch_limit: int | None = None
    refused: set[RuleKey] = field(default_factory=set)
    retry: asyncio.TimerHandle | None = None

    wake: asyncio.Event = field(default_factory=asyncio.Event)
    progress: asyncio.Event = field(default_factory=asyncio.Event)
    # Sessions to wake when this one has made progress.
    waiters: set[Session] = field(default_factory=set)

    def expected(self, key: RuleKey) -> Rule | None:
        rule = self.desired.get(key)
        return None if rule is None else self.driver.as_installed(rule)

    def differences(self) -> list[Difference]:
        found = []
        for key in self.dirty:
            installed, desired = self.installed.get(key), self.desired.get(key)
            expected = desired and self.driver.as_installed(desired)
            if installed != expected:
                found.append(Difference(key, installed, desired, expected))
        self.dirty = {difference.key for difference in found}
        return found

    def has(self, keys: Iterable[RuleKey]) -> bool:
        """Whether the switch has acknowledged what is desired at these keys."""
        if not self.ever_read:
            return False
        if self.dirty or self.in_doubt:
            for key in keys:
                if (key in self.dirty or key in self.in_doubt) and (expected := self.expected(key)):
                    installed = self.installed.get(key)
                    if not (
                        provides(installed, expected)
                        and provides(self.in_doubt.get(key, installed), expected)
                    ):
                        return False
        return True

    def outstanding(self) -> tuple[set[Hold], set[RouteChange]]:
        """What this switch's outdated rules still use, and the changes to best effort that it has to make."""
        holds: set[Hold] = set()
        changes: set[RouteChange] = set()
        for key in self.dirty if self.ever_read and not self.dead else ():
            if key[0] in INGRESS_TABLES:
                for rule in (self.installed.get(key), self.in_doubt.get(key)):
                    if rule is not None and rule != self.expected(key):
                        holds.update(holds_of(rule, self.installed))
            # Best effort is rerouted around dead switches, so it cannot wait for one.
            elif (
                is_best_effort(key)
                and self.synced
                and key not in self.refused
                and self.installed.get(key) != self.expected(key)
            ):
                changes.add(best_effort_change(key, self.installed, self.desired))
        if changes - {RouteChange.WITHDRAW}:
            holds.add(BEST_EFFORT)
        return holds, changes

    def sending(self, batch: Batch) -> None:
        self.in_doubt = {rule.key: self.driver.as_installed(rule) for rule in batch.put}
        self.in_doubt.update((rule.key, None) for rule in batch.delete)

    def acknowledge(self) -> None:
        for key, rule in self.in_doubt.items():
            self.detours.replace(self.installed.get(key), rule)
            if rule is None:
                del self.installed[key]
            else:
                self.installed[key] = rule
        self.in_doubt = {}

    def accept(self, found: MutableMapping[RuleKey, Rule]) -> Drift | None:
        """Takes in what was read. The first read has nothing to drift from, bar rules that are not Weft's."""
        known, doubts, first = self.installed, self.in_doubt, not self.ever_read
        self.installed, self.in_doubt, self.synced, self.ever_read = found, {}, True, True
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
