"""What every switch should hold, kept up to date in proportion to each change.

The result depends only on the fabric, the installed grants and the last word on best effort, never on the
order in which they came.
"""

from __future__ import annotations

import gc
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import chain, compress, repeat
from operator import eq, ne
from types import MappingProxyType
from typing import TypeAlias, cast

from controller.compiler.base import base_rules
from controller.compiler.best_effort import Frozen, Weights, plan_best_effort
from controller.compiler.grants import PLAIN, GrantOptions, grant_rules
from controller.compiler.permits import PortPermits
from controller.compiler.pins import narrowed
from controller.model.fabric import Fabric
from controller.model.fences import standing_fences
from controller.model.grant import FibrePair, Grant
from controller.model.rule_table import CommonRules, RuleTable
from controller.model.rules import (
    EcnCurve,
    FloorRule,
    PeerRule,
    QueueRule,
    RouteRule,
    Rule,
    RuleKey,
    SettingsRule,
    SwitchState,
    Table,
    TrafficClass,
)
from controller.model.tags import slot_of
from intents.model import Steering

__all__ = ["Changes", "DesiredState", "GrantOptions"]

# By switch, the keys whose rule came, went or changed. Switches may share a set, so change none.
Changes: TypeAlias = dict[int, set[RuleKey]]


# By switch, the rules that one grant wants there.
_Footprint: TypeAlias = Mapping[int, SwitchState]

_NO_RULES: SwitchState = {}
# A NamedTuple's own constructor takes three times as long.
_make = tuple.__new__
# Standing fences claim their keys under a number below every grant's, and never give them up.
_STANDING = -1


@contextmanager
def _collector_off() -> Iterator[None]:
    """Routes hold no cycles, and looking for some among them would take longer than making them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class DesiredState:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._has_pins = fabric.steering is Steering.DESTINATION
        self._states = base_rules(fabric)
        # A switch's common rules are these and its best-effort routes.
        self._base = {switch: state.common for switch, state in self._states.items()}
        self._best_effort: Mapping[int, SwitchState] = {}
        self.permits: PortPermits | None = None
        self._footprints: dict[int, _Footprint] = {}
        self._number_by_slot: dict[int, int] = {}
        # By switch and key, the grant that wants it, or all that do in order. Grants that share a route agree
        # on it. Two can want one classifier while one hands over to the other, and the higher number wins.
        self._claims: defaultdict[int, dict[RuleKey, int | list[int]]] = defaultdict(dict)
        fences: defaultdict[int, SwitchState] = defaultdict(dict)
        for leaf, fence in standing_fences(fabric):
            fences[leaf][fence.key] = fence
        self._replace(_STANDING, fences)
        self.route_best_effort()

    def state(self, switch: int) -> RuleTable:
        """A live view."""
        return self._states[switch]

    def keys_of(self, number: int) -> dict[int, list[RuleKey]]:
        """By switch, all that an installed grant relies on, queues included.

        The grant's slot does as well as its number. A slot that is free gives nothing.
        """
        holder = self._number_by_slot.get(slot_of(number))
        keys = {}
        for switch, rules in self._footprints[holder].items() if holder is not None else ():
            queues = [_queue_key(rule[1]) for rule in rules.values() if type(rule) is FloorRule]
            # A leaf that serves only the control share of its hosts' other NICs must not hold it up.
            if queues or any(type(rule) is not PeerRule for rule in rules.values()):
                keys[switch] = [*rules, *queues]
        return keys

    def install(self, grant: Grant, options: GrantOptions = PLAIN) -> Changes:
        """Replaces any grant of the same number."""
        rules = {
            switch: {rule.key: rule for rule in listed}
            for switch, listed in grant_rules(self._fabric, grant, options).items()
        }
        self._number_by_slot[slot_of(grant.number)] = grant.number
        return self._replace(grant.number, rules)

    def remove(self, number: int) -> Changes:
        if self._number_by_slot.get(slot_of(number)) == number:
            del self._number_by_slot[slot_of(number)]
        changes = self._replace(number, {})
        del self._footprints[number]
        return changes

    def set_ecn(self, switch: int, port: int, ecn: tuple[tuple[TrafficClass, EcnCurve], ...]) -> Changes:
        queue = cast(QueueRule, self._states[switch][Table.QUEUE, port])
        return self._put(switch, queue._replace(ecn=tuple(sorted(ecn))))

    def set_sampling(self, switch: int, sample_every: int) -> Changes:
        """For the packets that no sender claims."""
        settings = cast(SettingsRule, self._states[switch][Table.SETTINGS,])
        return self._put(switch, settings._replace(sample_every=sample_every))

    @_collector_off()
    def route_best_effort(
        self,
        *,
        cables_down: Collection[int] = (),
        switches_down: Collection[int] = (),
        circuits: Collection[FibrePair] = (),
        weights: Weights | None = None,
        frozen: Frozen | None = None,
    ) -> Changes:
        """Each call replaces all that the last one said. Whoever gives `weights` keeps them free of loops."""
        plan = plan_best_effort(self._fabric, cables_down, switches_down, circuits, weights, frozen)
        routes, self.permits = plan.tables, plan.permits
        changes: Changes = {}
        before, self._best_effort = self._best_effort, routes
        # Like switches share their tables, so each pair of tables is compared, or joined, only once.
        differing: dict[tuple[int, int], set[RuleKey]] = {}
        joined: dict[tuple[int, int], CommonRules] = {}
        for switch, new in routes.items():
            old, base = before.get(switch, _NO_RULES), self._base[switch]
            if (keys := differing.get(pair := (id(old), id(new)))) is None:
                keys = differing[pair] = _differing(*sorted((old, new), key=len))
            if not keys:
                continue
            if (pair := (id(base), id(new))) not in joined:
                # The left side is copied as one block.
                joined[pair] = MappingProxyType(new | base if len(new) > len(base) else base | new)
            state, claims = self._states[switch], self._claims.get(switch, ()) if self._has_pins else ()
            pins = {key: state.get(key) for key in claims if key[0] is Table.ROUTE}
            state.common = joined[pair]
            if pins:
                for key in pins:
                    self._settle(switch, key)
                keys = keys - pins.keys() | {key for key, pin in pins.items() if state.get(key) != pin}
            if keys:
                changes[switch] = keys
        return changes

    def _replace(self, number: int, new: _Footprint) -> Changes:
        old, self._footprints[number] = self._footprints.get(number, {}), new
        changes: Changes = {}
        for switch in old.keys() | new.keys() if old else new:
            had, wanted = old.get(switch, _NO_RULES), new.get(switch, _NO_RULES)
            changed = self._release(switch, number, had.keys() - wanted.keys()) if had else set()
            if wanted:
                self._claim(switch, number, wanted, changed)
            state = self._states[switch]
            own, common = state.own, state.common
            for key, more_bps in _floors_raised(had, wanted).items():
                if more_bps:
                    port, speed_bps, booked_bps, ecn = cast(QueueRule, own.get(key) or common[key])
                    own[key] = _make(QueueRule, (port, speed_bps, booked_bps + more_bps, ecn))
                    changed.add(key)
            if changed:
                changes[switch] = changed
        return changes

    def _claim(self, switch: int, number: int, wanted: SwitchState, changed: set[RuleKey]) -> None:
        claims, own = self._claims[switch], self._states[switch].own
        shared = wanted.keys() & claims.keys()
        if self._has_pins:
            shared |= {key for key in wanted if key[0] is Table.ROUTE}
        fresh = wanted.copy() if shared else wanted
        for key in shared:
            rule, claimants = fresh.pop(key), claims.setdefault(key, number)
            if isinstance(claimants, list):
                if number > claimants[-1]:
                    claimants.append(number)
                elif claimants[place := bisect_left(claimants, number)] != number:
                    claimants.insert(place, number)
            elif claimants != number:
                claims[key] = sorted((claimants, number))
            if (self._has_pins or own.get(key) != rule) and self._settle(switch, key):
                changed.add(key)
        # Most keys are new to the switch, and these go in all at once.
        claims.update(dict.fromkeys(fresh, number))
        own.update(fresh)
        changed.update(fresh)

    def _release(self, switch: int, number: int, keys: Iterable[RuleKey]) -> set[RuleKey]:
        claims, changed = self._claims[switch], set()
        for key in keys:
            if isinstance(claimants := claims[key], list) and len(claimants) > 1:
                del claimants[place := bisect_left(claimants, number)]
                if place < len(claimants):
                    continue
            else:
                del claims[key]
            if self._settle(switch, key):
                changed.add(key)
        return changed

    def _settle(self, switch: int, key: RuleKey) -> bool:
        """Puts in the rule of the highest claimant, or lets any common one show. Says if that is a change."""
        state, rule = self._states[switch], None
        if (claimants := self._claims[switch].get(key)) is not None:
            rule = self._footprints[claimants[-1] if isinstance(claimants, list) else claimants][switch][key]
            if self._has_pins and isinstance(rule, RouteRule):
                rule = narrowed(rule, self._best_effort[switch])
        if rule is None:
            return (old := state.own.pop(key, None)) is not None and old != state.common.get(key)
        old, state.own[key] = cast("Rule | None", state.get(key)), rule
        return rule != old

    def _put(self, switch: int, rule: Rule) -> Changes:
        state = self._states[switch]
        if state[rule.key] == rule:
            return {}
        state[rule.key] = rule
        return {switch: {rule.key}}


@cache
def _queue_key(port: int) -> RuleKey:
    return Table.QUEUE, port


def _floors_raised(old: SwitchState, new: SwitchState) -> dict[RuleKey, int]:
    """By queue, what one grant's floor gains."""
    raised = {_queue_key(rule[1]): rule[2] for rule in new.values() if type(rule) is FloorRule}
    for rule in old.values():
        if type(rule) is FloorRule:
            key = _queue_key(rule.port)
            raised[key] = raised.get(key, 0) - rule.rate_bps
    return raised


def _differing(few: Mapping[RuleKey, Rule], many: Mapping[RuleKey, Rule]) -> set[RuleKey]:
    """It hashes few keys: a set or dictionary that is made of a dictionary hashes nothing again."""
    if few == many:
        return set()
    if len(many) < 2 * len(few):
        # These come in the order of the smaller table, and then those that it lacks.
        aligned: dict[RuleKey, Rule | None] = dict.fromkeys(few)
        aligned.update(many)
        return set(compress(aligned, map(ne, aligned.values(), chain(few.values(), repeat(None)))))
    keys = set(many)
    # Where its rule is the same a key leaves the set, and where the larger table has none it enters.
    keys.symmetric_difference_update(compress(few, map(eq, map(many.get, few, few.values()), few.values())))
    return keys
