"""Decides which of one switch's differences may be written now. This is where make before break lives.

    1. paths, receivers, raised floors and queues   at once
    2. a grant's pins and senders                   when every switch has acknowledged its step 1, and after
                                                    any classifier whose packets the new label may not serve
    3. its classifiers                              when this switch has acknowledged its senders
    4. its old classifiers, then senders and pins   when this switch has acknowledged the step before
    5. the rest of what is removed or lowered       when no ingress anywhere has used it for the drain time

A pin's label leads to its address whatever its tag has come to mean, and a sender's label leads wherever its
classifiers do. So pins may come and go beside the other steps, and one that is refused holds up nothing.

Steps 2 to 4 are the ingress. Best effort has no ingress to flip, so its routes change in the order of
`RouteChange`. All is worked out from installed and desired rules, so it survives a restart.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import itemgetter
from typing import Any, Protocol, TypeAlias, cast

from controller.model.addresses import EVERYWHERE, Prefix
from controller.model.rules import (
    BEST_EFFORT_LABEL,
    MAX_PINS,
    ClassifierRule,
    FloorRule,
    PinRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    Rule,
    RuleKey,
    SenderRule,
    SettingsRule,
    SwitchState,
    Table,
)
from controller.model.tags import tag_owner

INGRESS_TABLES = frozenset((Table.SENDER, Table.CLASSIFIER, Table.PIN))
# An intent's ingress waits for all of its rules but these.
OFF_PATH_TABLES = INGRESS_TABLES | {Table.PEER}
# A port opens last, when its packets have somewhere to go. A fence outlasts the delivery that it guards.
_PUT_ORDER = (
    *(Table.SETTINGS, Table.QUEUE, Table.FLOOR, Table.FENCE, Table.DELIVERY, Table.ROUTE),
    *(Table.RECEIVER, Table.TALLY, Table.PEER, Table.PORT),
)
_ROUTE, _QUEUE, _FENCE, _DELIVERY = Table.ROUTE, Table.QUEUE, Table.FENCE, Table.DELIVERY
_SENDER, _CLASSIFIER, _PIN, _FOREIGN = Table.SENDER, Table.CLASSIFIER, Table.PIN, Table.FOREIGN
# The steps of one intent's ingress on one switch.
_PUT_SENDER, _PUT_CLASSIFIER, _DELETE_CLASSIFIER, _DELETE_SENDER = range(4)

# What an outdated rule may still send packets into: (ROUTE, label), or (FLOOR, slot) for
# that intent's floors and receivers.
Hold: TypeAlias = tuple[Table, int]
BEST_EFFORT: Hold = (Table.ROUTE, BEST_EFFORT_LABEL)


class RouteChange(Enum):
    """What a change to a best-effort route does. Each kind waits for the kinds above it, fabric-wide."""

    EXTEND = auto()
    REROUTE = auto()
    WITHDRAW = auto()


# A key, the installed rule, the desired rule, and that as the device would report it. A rule may be None.
Difference: TypeAlias = tuple[Any, Any, Any, Any]
Differences: TypeAlias = Mapping[Table, Sequence[Difference]]


@dataclass(slots=True)
class Batch:
    """Each part is in the order in which to write it."""

    put: SwitchState = field(default_factory=dict)
    delete: SwitchState = field(default_factory=dict)
    # Whether it leaves each of its keys as desired, rather than a step on the way.
    final: bool = False

    def __bool__(self) -> bool:
        return bool(self.put or self.delete)


class Gates(Protocol):
    """What one switch needs to know of the others. It is woken when a gate that it found shut may be open."""

    def path_is_ready(self, slot: int) -> bool: ...

    def may_pin(self, slot: int) -> bool: ...

    def is_drained(self, holds: Iterable[Hold]) -> bool: ...

    def may_reroute(self) -> bool: ...


class DetouredLabels:
    """By the rules on all switches: the labels whose packets a backup may move to another label."""

    def __init__(self) -> None:
        self._sources: dict[int, Counter[int]] = {}

    def replace(self, old: Rule | None, new: Rule | None) -> None:
        for rule, change in ((old, -1), (new, 1)):
            if isinstance(rule, RouteRule):
                for backup in rule.backups:
                    sources = self._sources.setdefault(backup.label, Counter())
                    sources += Counter({rule.label: change})
                    if not sources:
                        del self._sources[backup.label]

    def written(self, installed: Mapping[RuleKey, Rule], changes: Mapping[RuleKey, Rule | None]) -> None:
        for key, new in changes.items():
            if key[0] is _ROUTE and (self._sources or (isinstance(new, RouteRule) and new.backups)):
                self.replace(installed.get(key), new)

    def feeding(self, hold: Hold) -> list[Hold]:
        """The hold itself, and those whose packets can turn into its."""
        labels = self._sources.get(hold[1], ()) if hold[0] is Table.ROUTE else ()
        return [hold, *((Table.ROUTE, label) for label in labels)]


def provides(installed: Rule | None, expected: Rule) -> bool:
    """Whether traffic that needs `expected` is safe: a rate that has yet to be lowered is no obstacle."""
    return installed == expected or (installed is not None and _raised(installed, expected) == installed)


def holds_of(rule: Rule, installed: Mapping[RuleKey, Rule]) -> list[Hold]:
    """What must stay while an outdated sender, pin or classifier is on a switch."""
    if isinstance(rule, SenderRule | PinRule):
        # Best effort is rerouted in an order of its own, and cannot wait for a leaf that is out of reach.
        path = [] if rule.label == BEST_EFFORT_LABEL else [(Table.ROUTE, rule.label)]
        return [(Table.FLOOR, tag_owner(rule.tag)), *path]
    if isinstance(rule, ClassifierRule):
        senders = (installed.get((Table.SENDER, rule.tag, port)) for port in rule.ports)
        return [hold for sender in senders if sender for hold in holds_of(sender, installed)]
    return []


def is_best_effort(key: RuleKey) -> bool:
    return len(key) == 3 and (key[0], key[1]) == BEST_EFFORT


def is_leaf(rules: Mapping[RuleKey, Rule]) -> bool:
    settings = rules.get((Table.SETTINGS,))
    return isinstance(settings, SettingsRule) and settings.local is not None


def best_effort_change(
    key: RuleKey, installed: Mapping[RuleKey, Rule], desired: Mapping[RuleKey, Rule]
) -> RouteChange:
    """For a key at which the two differ."""
    if key in installed and key in desired:
        return RouteChange.REROUTE
    rule = cast(RouteRule, desired.get(key) or installed[key])
    wider = _wider_route(rule.destination, installed if key in desired else desired)
    # A pin that goes may have narrowed a route that has since lost its port.
    former = _wider_route(rule.destination, installed) if wider and key not in desired else None
    ports = {hop.port for each in (wider, former) if each for hop in each.next_hops}
    # Above the leaves, a route that shares no port with the wider one leads down, and that one back up.
    if wider and (is_leaf(desired) or any(hop.port in ports for hop in rule.next_hops)):
        return RouteChange.REROUTE
    return RouteChange.EXTEND if key in desired else RouteChange.WITHDRAW


def next_batch(
    differences: Differences, installed: Mapping[RuleKey, Rule], desired: Mapping[RuleKey, Rule], gates: Gates
) -> Batch:
    """Goes table by table, so that the batch comes out in order and each rule meets only its own checks."""
    batch = Batch(final=True)
    for table in _PUT_ORDER:
        if not (changes := differences.get(table)):
            continue
        if table is _ROUTE or table is _FENCE:
            # Longer prefixes go in first and come out last, so a wide rule never lacks its exceptions.
            changes = sorted(changes, key=_prefix_length, reverse=True)
        if table is _ROUTE:
            _add_routes(batch, changes, installed, desired, gates)
        elif table is _DELIVERY:
            _add_deliveries(batch, changes, installed, desired)
        else:
            _add_others(batch, changes, differences, gates)
    # An empty switch's first write holds part of every path from it, so its ingress can only wait.
    if (installed or not batch.put) and not INGRESS_TABLES.isdisjoint(differences):
        ingress = _ingress_steps(differences)
        if in_the_way := _add_pins(batch, differences.get(_PIN, ()), ingress, installed, gates):
            return Batch(delete=in_the_way)
        _add_ingress(batch, ingress, desired, gates)
    _add_others(batch, differences.get(_FOREIGN, ()), differences, gates)
    if batch.delete:
        batch.delete = dict(reversed(batch.delete.items()))
    return batch


def _prefix_length(difference: Difference) -> Any:
    return difference[0][2][1]


def _add_routes(
    batch: Batch,
    changes: Iterable[Difference],
    installed: Mapping[RuleKey, Rule],
    desired: Mapping[RuleKey, Rule],
    gates: Gates,
) -> None:
    for key, old, new, expected in changes:
        if key[1] == BEST_EFFORT_LABEL:
            kind = best_effort_change(key, installed, desired)
            if kind is RouteChange.EXTEND or (
                gates.may_reroute() if kind is RouteChange.REROUTE else gates.is_drained([BEST_EFFORT])
            ):
                (batch.put if new else batch.delete)[key] = new or old
        elif expected is not None:
            batch.put[key] = new
        elif gates.is_drained([_hold_on(old)]):
            batch.delete[key] = old


def _add_deliveries(
    batch: Batch,
    changes: Iterable[Difference],
    installed: Mapping[RuleKey, Rule],
    desired: Mapping[RuleKey, Rule],
) -> None:
    for key, old, new, expected in changes:
        if expected is None:
            batch.delete[key] = old
        elif _is_guarded(new.port, installed, desired):
            batch.put[key] = new


def _add_others(batch: Batch, changes: Iterable[Difference], differences: Differences, gates: Gates) -> None:
    """What is new or raised goes in at once. A rate is lowered, or removed, when nothing needs it."""
    put = batch.put
    shrinking: dict[int, list[Hold]] | None = None
    for key, old, new, expected in changes:
        if old is None:
            put[key] = new
        elif expected is None:
            if not isinstance(old, (ReceiverRule, FloorRule)) or gates.is_drained([_hold_on(old)]):
                batch.delete[key] = old
        elif _raised(old, expected) is expected:
            put[key] = new
        else:
            if key[0] is _QUEUE and shrinking is None:
                shrinking = _shrinking_floors(differences.get(Table.FLOOR, ()))
            if gates.is_drained([_hold_on(new)] if shrinking is None else shrinking.get(new.port, ())):
                put[key] = new
            elif not provides(old, expected):
                put[key], batch.final = _raised(old, new), False


# By slot: for each change to its senders and classifiers, the step, the key, the rule and what is installed.
_Steps: TypeAlias = list[tuple[int, RuleKey, Rule, Rule | None]]
_step_of, _old_of = itemgetter(0), itemgetter(3)


def _ingress_steps(differences: Differences) -> dict[int, _Steps]:
    ingress: defaultdict[int, _Steps] = defaultdict(list)
    for table, put, delete in (
        (_SENDER, _PUT_SENDER, _DELETE_SENDER),
        (_CLASSIFIER, _PUT_CLASSIFIER, _DELETE_CLASSIFIER),
    ):
        for key, old, new, _ in differences.get(table, ()):
            rule = new or old
            ingress[tag_owner(rule.tag)].append((put if new else delete, key, rule, old))
    return ingress


def _add_ingress(
    batch: Batch, ingress: Mapping[int, _Steps], desired: Mapping[RuleKey, Rule], gates: Gates
) -> None:
    for slot, changes in ingress.items():
        first = min(map(_step_of, changes))
        ready = gates.path_is_ready(slot)
        if (
            ready
            and first == _PUT_SENDER
            and any(map(_old_of, changes))
            and (misled := _misled(changes, desired))
        ):
            batch.delete.update((rule.key, rule) for rule in misled)
            batch.final = False
            continue
        part = batch.put if first <= _PUT_CLASSIFIER else batch.delete
        for step, key, rule, old in changes:
            if step == first and (ready or _asks_no_more(old, rule)):
                part[key] = rule


def _add_pins(
    batch: Batch,
    changes: Sequence[Difference],
    ingress: Mapping[int, _Steps],
    installed: Mapping[RuleKey, Rule],
    gates: Gates,
) -> SwitchState:
    """Returns the outdated pins that must go first, as the table cannot hold them beside the new ones."""
    by_slot: defaultdict[int, list[Difference]] = defaultdict(list)
    for change in changes:
        by_slot[tag_owner((change[2] or change[1]).tag)].append(change)
    added = 0
    for slot, own in by_slot.items():
        if gates.may_pin(slot):
            may_delete = all(change[0] == _DELETE_SENDER for change in ingress.get(slot, ()))
            for key, old, new, _ in own:
                if new:
                    batch.put[key] = new
                    added += old is None
                elif may_delete:
                    batch.delete[key] = old
    outdated = [(key, old) for key, old, new, _ in changes if not new]
    if not (added and outdated) or len(installed) + added <= MAX_PINS:
        return {}
    return dict(outdated[: max(0, sum(key[0] is _PIN for key in installed) + added - MAX_PINS)])


def _is_guarded(port: int, installed: Mapping[RuleKey, Rule], desired: Mapping[RuleKey, Rule]) -> bool:
    """Whether the port has any fence that it is meant to have. One that is refused leaves its NIC cut off."""
    key: RuleKey = Table.FENCE, port, EVERYWHERE
    return key not in desired or installed.get(key) == desired[key]


def _misled(changes: _Steps, desired: Mapping[RuleKey, Rule]) -> list[Rule]:
    """Outdated classifiers whose packets would be lost, as their sender's next label may not serve them."""
    relabelled = {
        (rule.tag, rule.port)
        for step, _, rule, old in changes
        if step == _PUT_SENDER
        and isinstance(rule, SenderRule)
        and rule.label != BEST_EFFORT_LABEL
        and (not isinstance(old, SenderRule) or old.label != rule.label)
    }
    outdated = [
        (old, senders)
        for _, _, _, old in changes
        if isinstance(old, ClassifierRule)
        and (senders := relabelled & {(old.tag, port) for port in old.ports})
    ]
    if not outdated:
        return []
    served: dict[tuple[int, int], list[Prefix]] = {sender: [] for sender in relabelled}
    for rule in desired.values():
        if isinstance(rule, ClassifierRule):
            for port in rule.ports:
                served.get((rule.tag, port), []).append(rule.destination)

    def serves(sender: tuple[int, int], wanted: Prefix) -> bool:
        return any(each.length <= wanted.length and each.contains(wanted.address) for each in served[sender])

    return [
        old for old, senders in outdated if not all(serves(sender, old.destination) for sender in senders)
    ]


def _raised(old: Rule, new: Rule) -> Rule:
    """The new rule, with none of the old one's rates lowered. It is the very same object if none was."""
    if isinstance(old, QueueRule) and isinstance(new, QueueRule):
        return new._replace(booked_bps=old.booked_bps) if old.booked_bps > new.booked_bps else new
    if isinstance(old, FloorRule) and isinstance(new, FloorRule):
        return old if old.rate_bps > new.rate_bps else new
    if isinstance(old, ReceiverRule) and isinstance(new, ReceiverRule):
        limit_bps = old.limit_bps and new.limit_bps and max(old.limit_bps, new.limit_bps)
        raised = new._replace(rate_bps=max(old.rate_bps, new.rate_bps), limit_bps=limit_bps)
        return new if raised == new else raised
    return new


def _asks_no_more(old: Rule | None, new: Rule) -> bool:
    """A sender that asks for no more on its present path need not wait for any other switch."""
    return (
        isinstance(old, SenderRule)
        and isinstance(new, SenderRule)
        and old != new
        and old.label == new.label
        and new.rate_bps <= old.rate_bps
    )


def _wider_route(prefix: Prefix, rules: Mapping[RuleKey, Rule]) -> RouteRule | None:
    for length in reversed(range(prefix.length if rules else 0)):
        # A plain tuple finds the Prefix that it equals, and is quicker to make.
        wider = prefix.address >> 32 - length << 32 - length, length
        if rule := rules.get((_ROUTE, BEST_EFFORT_LABEL, wider)):
            return cast(RouteRule, rule)
    return None


def _hold_on(rule: RouteRule | ReceiverRule | FloorRule) -> Hold:
    if isinstance(rule, RouteRule):
        return Table.ROUTE, rule.label
    return Table.FLOOR, rule.slot if isinstance(rule, FloorRule) else tag_owner(rule.tag)


def _shrinking_floors(differences: Iterable[Difference]) -> dict[int, list[Hold]]:
    """By port, the holds on floors that are to be lowered or removed. Its queue shrinks with the last."""
    holds: dict[int, list[Hold]] = {}
    for _, old, _, expected in differences:
        if isinstance(old, FloorRule) and (expected is None or provides(old, expected)):
            holds.setdefault(old.port, []).append(_hold_on(old))
    return holds
