"""Refuses the rules that a real switch would refuse."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container
from functools import lru_cache
from math import gcd

from controller.model.addresses import Prefix
from controller.model.classifiers import match_blocks
from controller.model.fabric import MAX_GROUP_WEIGHT, TableSpace
from controller.model.rules import (
    MAX_FURTHER_PREFIXES,
    MAX_PINS,
    PORT_BANK,
    ClassifierRule,
    DeliveryRule,
    FenceRule,
    FloorRule,
    NextHop,
    PeerRule,
    PinRule,
    PortRule,
    QueueRule,
    ReceiverRule,
    RouteRule,
    Rule,
    SenderRule,
    SettingsRule,
    TallyRule,
)
from controller.model.tags import SLOTS

_FIELD_LIMIT = 1 << 40


def fault_in(rule: Rule, ports: Container[int]) -> str:
    """Why a switch with these ports cannot hold the rule, or nothing."""
    match rule:
        case PortRule():
            if rule.sources and rule.host_address is None:
                return "it has sources but faces a switch"
            return _unknown(ports, rule.port) or _further_fault(rule.sources)
        case DeliveryRule():
            if not rule.length:
                return "it delivers every address"
            return _unknown(ports, rule.port) or _prefix_fault(rule.destination)
        case QueueRule():
            return _unknown(ports, rule.port) or _queue_fault(rule)
        case TallyRule():
            return _prefix_fault(rule.destination)
        case RouteRule():
            return _prefix_fault(rule.destination) or _route_fault(rule, ports)
        case ClassifierRule():
            return (
                _prefix_fault(rule.destination) or _bank_fault(rule.ports, ports) or _classifier_fault(rule)
            )
        case PeerRule():
            return _prefix_fault(rule.destination) or _bank_fault(rule.ports, ports)
        case SenderRule() | ReceiverRule():
            label = rule.label if isinstance(rule, SenderRule) else 0
            if min(rule.rate_bps, rule.limit_bps) < 0:
                return "its rate is negative"
            return _marks_fault(rule.tag, label) or _unknown(ports, rule.port)
        case PinRule():
            if not 0 <= rule.address < 1 << 32:
                return "its address does not fit 32 bits"
            return (
                _prefix_fault(rule.destination)
                or _marks_fault(rule.tag, rule.label)
                or _unknown(ports, rule.port)
            )
        case FloorRule():
            if not 0 <= rule.slot < SLOTS:
                return "its intent's slot does not fit a tag"
            return "its rate is negative" if rule.rate_bps < 0 else _unknown(ports, rule.port)
        case FenceRule():
            return _prefix_fault(rule.source) or _unknown(ports, rule.port)
        case SettingsRule():
            if not 0 <= rule.hash_seed < 1 << 32:
                return "its seed does not fit 32 bits"
            if rule.further_local and rule.local in (None, *rule.further_local):
                return "its further prefixes need a `local` that is not among them"
            return _further_fault(rule.further_local)
    return "it is not one of Weft's rules"


class Occupancy:
    """How full a switch's tables are. Routes with equal next hops share a group; one hop needs none."""

    def __init__(self) -> None:
        self._classifiers = self._routes = self._meters = self._pins = 0
        self._groups: Counter[tuple[NextHop, ...]] = Counter()

    def add(self, rule: Rule | None, count: int) -> bool:
        """Returns whether the rule is of a kind that takes room."""
        if isinstance(rule, RouteRule):
            self._routes += count
            for group in (rule.next_hops, *(backup.next_hops for backup in rule.backups)):
                self._groups[group] += count * (len(group) > 1)
                if not self._groups[group]:
                    del self._groups[group]
        elif isinstance(rule, ClassifierRule):
            self._classifiers += count
        elif isinstance(rule, SenderRule | ReceiverRule):
            self._meters += count
        elif isinstance(rule, PinRule):
            self._pins += count
        else:
            return False
        return True

    def overflow(self, space: TableSpace) -> str:
        used = (self._classifiers, self._routes, len(self._groups), self._meters)
        for name, count, limit in zip(TableSpace._fields, used, space, strict=True):
            if count > limit:
                return f"all {limit} {name} are in use"
        return f"all {MAX_PINS} pins are in use" if self._pins > MAX_PINS else ""


def _unknown(ports: Container[int], *used: int) -> str:
    for port in used:
        if port not in ports:
            return f"there is no port {port}"
    return ""


def _marks_fault(tag: int, label: int) -> str:
    return (
        ""
        if 0 < tag < _FIELD_LIMIT and 0 <= label < _FIELD_LIMIT
        else "its tag or label does not fit 40 bits"
    )


def _bank_fault(used: tuple[int, ...], ports: Container[int]) -> str:
    if len({port // PORT_BANK for port in used}) != 1 or list(used) != sorted(set(used)):
        return "its ports are not a sorted set from one bank"
    return _unknown(ports, *used)


def _prefix_fault(prefix: Prefix) -> str:
    valid = 0 <= prefix.length <= 32 and prefix.contains(prefix.address)
    return "" if valid else "its prefix has bits outside its length"


def _further_fault(prefixes: tuple[Prefix, ...]) -> str:
    if len(prefixes) > MAX_FURTHER_PREFIXES:
        return f"it has more than {MAX_FURTHER_PREFIXES} further prefixes"
    if list(prefixes) != sorted(set(prefixes)):
        return "its prefixes are not sorted and distinct"
    return next(filter(None, map(_prefix_fault, prefixes)), "")


def _queue_fault(rule: QueueRule) -> str:
    if rule.booked_bps < 0:
        return "its rate is negative"
    for _, curve in rule.ecn:
        if not (0 <= curve.kmin_packets <= curve.kmax_packets and 0 <= curve.pmax_percent <= 100):
            return "its marking curve is out of range"
    return ""


def _route_fault(rule: RouteRule, ports: Container[int]) -> str:
    for label, group in ((rule.label, rule.next_hops), *(backup[1:] for backup in rule.backups)):
        if not 0 <= label < _FIELD_LIMIT:
            return "its label does not fit 40 bits"
        if fault := _group_fault(group) or _unknown(ports, *(hop.port for hop in group)):
            return fault
    return ""


@lru_cache(maxsize=4096)
def _group_fault(group: tuple[NextHop, ...]) -> str:
    ports, weights = [hop.port for hop in group], [hop.weight for hop in group]
    if not group or min(weights) < 1:
        return "it needs next hops, each with a weight of at least 1"
    if sum(weights) > MAX_GROUP_WEIGHT:
        return f"its weights add up to more than {MAX_GROUP_WEIGHT}"
    if ports != sorted(set(ports)) or gcd(*weights) > 1:
        return "its next hops are not sorted, distinct and in lowest terms"
    return ""


def _classifier_fault(rule: ClassifierRule) -> str:
    if match_blocks(rule.match) != [rule.match]:
        return "its port range is not one aligned block"
    if rule.match.protocol not in (6, 17) and (rule.match.source_ports or rule.match.destination_ports):
        return "it matches ports without TCP or UDP"
    if not 0 <= (rule.match.dscp or 0) < 1 << 6:
        return "its DSCP does not fit 6 bits"
    return "" if 0 < rule.tag < _FIELD_LIMIT else "its tag does not fit 40 bits"
