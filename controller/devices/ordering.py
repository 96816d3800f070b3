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

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, TypeAlias, cast

from controller.model.addresses import EVERYWHERE, Prefix
from controller.model.rules import (
    BEST_EFFORT_LABEL,
    MAX_PINS,
    ClassifierRule,
    DeliveryRule,
    FenceRule,
    FloorRule,
    PeerRule,
    PinRule,
    PortRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    Rule,
    RuleKey,
    SenderRule,
    SettingsRule,
    Table,
    TallyRule,
)
from controller.model.tags import tag_owner

INGRESS_TABLES = (Table.SENDER, Table.CLASSIFIER, Table.PIN)
# An intent's ingress waits for all of its rules but these.
OFF_PATH_TABLES = (*INGRESS_TABLES, Table.PEER)
# A port opens last, when its packets have somewhere to go. A fence outlasts the delivery that it guards.
_PUT_ORDER: dict[type, int] = {
    kind: rank
    for rank, kind in enumerate(
        (
            *(SettingsRule, QueueRule, FloorRule, FenceRule, DeliveryRule, RouteRule),
            *(ReceiverRule, TallyRule, PeerRule, PortRule, PinRule),
        )
    )
}

# What an outdated rule may still send packets into: (ROUTE, label), or (FLOOR, slot) for
# that intent's floors and receivers.
Hold: TypeAlias = tuple[Table, int]
BEST_EFFORT: Hold = (Table.ROUTE, BEST_EFFORT_LABEL)


class RouteChange(Enum):
    """What a change to a best-effort route does. Each kind waits for the kinds above it, fabric-wide."""

    EXTEND = auto()
    REROUTE = auto()
    WITHDRAW = auto()


class Difference(NamedTuple):
    key: RuleKey
    installed: Rule | None
    desired: Rule | None
    # The desired rule as the device would report it.
    expected: Rule | None


@dataclass
class Batch:
    put: list[Rule] = field(default_factory=list)
    delete: list[Rule] = field(default_factory=list)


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
    differences: Collection[Difference],
    installed: Mapping[RuleKey, Rule],
    desired: Mapping[RuleKey, Rule],
    path_is_ready: Callable[[int], bool],
    may_pin: Callable[[int], bool],
    is_drained: Callable[[Iterable[Hold]], bool],
    may_reroute: Callable[[], bool],
) -> Batch:
    """`path_is_ready` and `may_pin` take an intent's slot."""
    batch = Batch()
    ingress: dict[int, list[tuple[int, Rule, Rule | None]]] = {}
    pins: dict[int, Batch] = {}
    shrinking: dict[int, list[Hold]] | None = None
    for key, old, new, expected in differences:
        if key[0] is Table.PIN:
            pin = cast(PinRule, new or old)
            own = pins.setdefault(tag_owner(pin.tag), Batch())
            (own.put if new else own.delete).append(pin)
        elif key[0] in INGRESS_TABLES:
            rule = new or old
            assert isinstance(rule, SenderRule | ClassifierRule)
            is_sender = isinstance(rule, SenderRule)
            step = (0 if is_sender else 1) if new else (3 if is_sender else 2)
            ingress.setdefault(tag_owner(rule.tag), []).append((step, rule, old))
        elif is_best_effort(key):
            kind = best_effort_change(key, installed, desired)
            if kind is RouteChange.EXTEND or (
                may_reroute() if kind is RouteChange.REROUTE else is_drained([BEST_EFFORT])
            ):
                (batch.put if new else batch.delete).append(new or installed[key])
        elif new is None or expected is None:
            assert old is not None
            if not isinstance(old, RouteRule | ReceiverRule | FloorRule) or is_drained([_hold_on(old)]):
                batch.delete.append(old)
        elif isinstance(new, DeliveryRule):
            if _is_guarded(new.port, installed, desired):
                batch.put.append(new)
        elif old is None or _raised(old, expected) == expected:
            batch.put.append(new)
        else:
            shrinking = _shrinking_floors(differences) if shrinking is None else shrinking
            assert isinstance(new, QueueRule | ReceiverRule | FloorRule)
            if is_drained(shrinking.get(new.port, ()) if isinstance(new, QueueRule) else [_hold_on(new)]):
                batch.put.append(new)
            elif not provides(old, expected):
                batch.put.append(_raised(old, new))

    for slot, changes in ingress.items():
        first = min(step for step, _, _ in changes)
        ready = path_is_ready(slot)
        if ready and first == 0 and (misled := _misled(changes, desired)):
            batch.delete += misled
            continue
        for step, rule, old in changes:
            if step == first and (ready or _asks_no_more(old, rule)):
                (batch.put if step < 2 else batch.delete).append(rule)
    for slot, own in pins.items():
        if may_pin(slot):
            batch.put += own.put
            if all(step == 3 for step, _, _ in ingress.get(slot, ())):
                batch.delete += own.delete
    if in_the_way := _pins_in_the_way(batch, [pin for own in pins.values() for pin in own.delete], installed):
        return Batch(delete=in_the_way)
    batch.put.sort(key=_put_rank)
    batch.delete.sort(key=_put_rank, reverse=True)
    return batch


def _is_guarded(port: int, installed: Mapping[RuleKey, Rule], desired: Mapping[RuleKey, Rule]) -> bool:
    """Whether the port has any fence that it is meant to have. One that is refused leaves its NIC cut off."""
    key: RuleKey = Table.FENCE, port, EVERYWHERE
    return key not in desired or installed.get(key) == desired[key]


def _pins_in_the_way(batch: Batch, outdated: list[Rule], installed: Mapping[RuleKey, Rule]) -> list[Rule]:
    """The outdated pins that must go first, because the table cannot hold them beside the new ones."""
    added = sum(isinstance(rule, PinRule) and rule.key not in installed for rule in batch.put if outdated)
    if not added or len(installed) + added <= MAX_PINS:
        return []
    return outdated[: max(0, sum(key[0] is Table.PIN for key in installed) + added - MAX_PINS)]


def _misled(changes: list[tuple[int, Rule, Rule | None]], desired: Mapping[RuleKey, Rule]) -> list[Rule]:
    """Outdated classifiers whose packets would be lost, as their sender's next label may not serve them."""
    relabelled = {
        (rule.tag, rule.port)
        for step, rule, old in changes
        if step == 0
        and isinstance(rule, SenderRule)
        and rule.label != BEST_EFFORT_LABEL
        and (not isinstance(old, SenderRule) or old.label != rule.label)
    }
    outdated = [
        (old, senders)
        for _, _, old in changes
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
    """The new rule, with none of the old one's rates lowered."""
    if isinstance(old, QueueRule) and isinstance(new, QueueRule):
        return new._replace(booked_bps=max(old.booked_bps, new.booked_bps))
    if isinstance(old, FloorRule) and isinstance(new, FloorRule):
        return old if old.rate_bps > new.rate_bps else new
    if isinstance(old, ReceiverRule) and isinstance(new, ReceiverRule):
        limit_bps = old.limit_bps and new.limit_bps and max(old.limit_bps, new.limit_bps)
        return new._replace(rate_bps=max(old.rate_bps, new.rate_bps), limit_bps=limit_bps)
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
        if rule := rules.get((Table.ROUTE, BEST_EFFORT_LABEL, wider)):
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


def _put_rank(rule: Rule) -> tuple[int, int]:
    """Longer prefixes go in first and come out last, so a wide rule never stands without its exceptions."""
    rank = _PUT_ORDER.get(type(rule), len(_PUT_ORDER))
    if isinstance(rule, RouteRule):
        return rank, -rule.destination.length
    return rank, -rule.source.length if isinstance(rule, FenceRule) else 0
