"""Refuses the rules that a real switch would refuse."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import lru_cache
from math import gcd
from typing import Any, TypeAlias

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
from intents.model import Match

Ports: TypeAlias = frozenset[int]
# A rule, and why a switch cannot hold it.
Refusal: TypeAlias = tuple[Rule, str]
# The kinds of rule that an `Occupancy` counts.
TAKING_ROOM = frozenset((RouteRule, ClassifierRule, SenderRule, ReceiverRule, PinRule))
_FIELD_LIMIT = 1 << 40
_MASKS = [Prefix(0, length).mask for length in range(33)]


def first_fault(rules: Iterable[Rule], ports: Ports) -> Refusal | None:
    for rule in rules:
        if fault := _CHECKS.get(type(rule), _foreign_fault)(rule, ports):
            return rule, fault
    return None


class Occupancy:
    """How full a switch's tables are. Routes with equal next hops share a group; one hop needs none."""

    __slots__ = ("_classifiers", "_groups", "_meters", "_pins", "_routes")

    def __init__(self) -> None:
        self._classifiers = self._routes = self._meters = self._pins = 0
        self._groups: dict[tuple[NextHop, ...], int] = {}

    def copy(self) -> Occupancy:
        new = Occupancy()
        new._classifiers, new._routes, new._meters = self._classifiers, self._routes, self._meters
        new._pins, new._groups = self._pins, self._groups.copy()
        return new

    def add(self, rule: Rule | None, count: int) -> None:
        if type(rule) is RouteRule:
            self._routes += count
            self._use(rule.next_hops, count)
            for backup in rule.backups:
                self._use(backup.next_hops, count)
        elif type(rule) is ClassifierRule:
            self._classifiers += count
        elif type(rule) is SenderRule or type(rule) is ReceiverRule:
            self._meters += count
        elif type(rule) is PinRule:
            self._pins += count

    def overflow(self, space: TableSpace) -> str:
        if self._classifiers > space.classifiers:
            return f"all {space.classifiers} classifiers are in use"
        if self._routes > space.routes:
            return f"all {space.routes} routes are in use"
        if len(self._groups) > space.groups:
            return f"all {space.groups} groups are in use"
        if self._meters > space.meters:
            return f"all {space.meters} meters are in use"
        return f"all {MAX_PINS} pins are in use" if self._pins > MAX_PINS else ""

    def _use(self, group: tuple[NextHop, ...], count: int) -> None:
        if len(group) > 1:
            if users := self._groups.get(group, 0) + count:
                self._groups[group] = users
            else:
                del self._groups[group]


def _foreign_fault(*_: object) -> str:
    return "it is not one of Weft's rules"


def _settings_fault(rule: SettingsRule, _: Ports) -> str:
    if not 0 <= rule.hash_seed < 1 << 32:
        return "its seed does not fit 32 bits"
    if rule.further_local and rule.local in (None, *rule.further_local):
        return "its further prefixes need a `local` that is not among them"
    return _further_fault(rule.further_local) if rule.further_local else ""


def _port_fault(rule: PortRule, ports: Ports) -> str:
    port, host_address, sources = rule
    if sources and host_address is None:
        return "it has sources but faces a switch"
    if port not in ports:
        return _unknown(ports, port)
    return _further_fault(sources) if sources else ""


def _delivery_fault(rule: DeliveryRule, ports: Ports) -> str:
    address, port, _, length = rule
    if not length:
        return "it delivers every address"
    return _prefix_fault((address, length)) if port in ports else _unknown(ports, port)


def _sender_fault(rule: SenderRule, ports: Ports) -> str:
    if rule.rate_bps < 0 or rule.limit_bps < 0:
        return "its rate is negative"
    return _marks_fault(rule.tag, rule.label) if rule.port in ports else _unknown(ports, rule.port)


def _receiver_fault(rule: ReceiverRule, ports: Ports) -> str:
    tag, port, rate_bps, limit_bps = rule
    if rate_bps < 0 or limit_bps < 0:
        return "its rate is negative"
    return _marks_fault(tag, 0) if port in ports else _unknown(ports, port)


def _pin_fault(rule: PinRule, ports: Ports) -> str:
    tag, port, address, label, length = rule
    if not 0 <= address < 1 << 32:
        return "its address does not fit 32 bits"
    return _prefix_fault((address, length)) or _marks_fault(tag, label) or _unknown(ports, port)


def _floor_fault(rule: FloorRule, ports: Ports) -> str:
    slot, port, rate_bps = rule
    if not 0 <= slot < SLOTS:
        return "its intent's slot does not fit a tag"
    if rate_bps < 0:
        return "its rate is negative"
    return "" if port in ports else _unknown(ports, port)


def _unknown(ports: Ports, port: int) -> str:
    return "" if port in ports else f"there is no port {port}"


def _marks_fault(tag: int, label: int) -> str:
    return (
        ""
        if 0 < tag < _FIELD_LIMIT and 0 <= label < _FIELD_LIMIT
        else "its tag or label does not fit 40 bits"
    )


@lru_cache(maxsize=4096)
def _bank_fault(used: tuple[int, ...], ports: Ports) -> str:
    if len({port // PORT_BANK for port in used}) != 1 or list(used) != sorted(set(used)):
        return "its ports are not a sorted set from one bank"
    return next(filter(None, (_unknown(ports, port) for port in used)), "")


def _prefix_fault(prefix: tuple[int, int]) -> str:
    address, length = prefix
    valid = 0 <= length <= 32 and address & _MASKS[length] == address
    return "" if valid else "its prefix has bits outside its length"


def _further_fault(prefixes: tuple[Prefix, ...]) -> str:
    if len(prefixes) > MAX_FURTHER_PREFIXES:
        return f"it has more than {MAX_FURTHER_PREFIXES} further prefixes"
    if list(prefixes) != sorted(set(prefixes)):
        return "its prefixes are not sorted and distinct"
    return next(filter(None, map(_prefix_fault, prefixes)), "")


def _queue_fault(rule: QueueRule, ports: Ports) -> str:
    port, _, booked_bps, ecn = rule
    if port not in ports:
        return _unknown(ports, port)
    if booked_bps < 0:
        return "its rate is negative"
    for _, (kmin_packets, kmax_packets, pmax_percent) in ecn:
        if not (0 <= kmin_packets <= kmax_packets and 0 <= pmax_percent <= 100):
            return "its marking curve is out of range"
    return ""


def _route_fault(rule: RouteRule, ports: Ports) -> str:
    fault = _prefix_fault(rule.destination) or _way_fault(rule.label, rule.next_hops, ports)
    for backup in rule.backups:
        fault = fault or _way_fault(backup.label, backup.next_hops, ports)
    return fault


def _way_fault(label: int, group: tuple[NextHop, ...], ports: Ports) -> str:
    return _group_fault(group, ports) if 0 <= label < _FIELD_LIMIT else "its label does not fit 40 bits"


@lru_cache(maxsize=4096)
def _group_fault(group: tuple[NextHop, ...], ports: Ports) -> str:
    used, weights = [hop.port for hop in group], [hop.weight for hop in group]
    if not group or min(weights) < 1:
        return "it needs next hops, each with a weight of at least 1"
    if sum(weights) > MAX_GROUP_WEIGHT:
        return f"its weights add up to more than {MAX_GROUP_WEIGHT}"
    if used != sorted(set(used)) or gcd(*weights) > 1:
        return "its next hops are not sorted, distinct and in lowest terms"
    return next(filter(None, (_unknown(ports, port) for port in used)), "")


def _classifier_fault(rule: ClassifierRule, ports: Ports) -> str:
    fault = _prefix_fault(rule.destination) or _bank_fault(rule.ports, ports) or _match_fault(rule.match)
    return fault or ("" if 0 < rule.tag < _FIELD_LIMIT else "its tag does not fit 40 bits")


@lru_cache(maxsize=4096)
def _match_fault(match: Match) -> str:
    if match_blocks(match) != [match]:
        return "its port range is not one aligned block"
    if match.protocol not in (6, 17) and (match.source_ports or match.destination_ports):
        return "it matches ports without TCP or UDP"
    return "" if 0 <= (match.dscp or 0) < 1 << 6 else "its DSCP does not fit 6 bits"


_CHECKS: dict[type, Callable[[Any, Ports], str]] = {
    SettingsRule: _settings_fault,
    PortRule: _port_fault,
    TallyRule: lambda rule, _: _prefix_fault(rule.destination),
    ClassifierRule: _classifier_fault,
    SenderRule: _sender_fault,
    PinRule: _pin_fault,
    PeerRule: lambda rule, ports: _prefix_fault(rule.destination) or _bank_fault(rule.ports, ports),
    RouteRule: _route_fault,
    DeliveryRule: _delivery_fault,
    FenceRule: lambda rule, ports: _prefix_fault(rule.source) or _unknown(ports, rule.port),
    ReceiverRule: _receiver_fault,
    FloorRule: _floor_fault,
    QueueRule: _queue_fault,
}
