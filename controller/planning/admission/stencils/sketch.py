"""What a small intent asks for, apart from its hosts, its scale and its time."""

from __future__ import annotations

from collections.abc import Mapping
from math import gcd
from typing import NamedTuple

from controller.model import kept
from controller.model.fabric import Fabric, Kind
from intents.errors import InputError
from intents.model import (
    Among,
    Assurance,
    Balancing,
    Circuits,
    Collective,
    Demand,
    Hose,
    Intent,
    Job,
    Pair,
    Pairs,
    Pattern,
    Steering,
    Transfer,
    has_tools,
)
from intents.syntax import hostlist
from intents.syntax.selectors import is_selector
from intents.validation import groups_of

# More hosts can lie in so many ways that a shape would seldom come again.
MOST_HOSTS = 4
_MOST_DEMANDS = 4
_MOST_GROUPS = 16
_LONGEST_LIST = 256
# A shape is planned at this rate and scaled down, which loses under 1 bit/s. It divides evenly in many ways.
_NOMINAL_BPS = 720720 << 20
# Below this, a NIC's share could round to nothing.
_LEAST_BPS = 10**5


class _Outline(NamedTuple):
    """One demand. Its hosts are numbered in the order in which the intent first names them."""

    kind: type
    groups: tuple[tuple[int, ...], ...]
    bps: int
    pattern: Pattern | None
    scale_up_domain: int | None

    def demand(self) -> Demand:
        lists = [",".join(map(host_name, group)) for group in self.groups]
        if self.pattern:
            return Collective(self.pattern, lists[0], self.bps, scale_up_domain=self.scale_up_domain)
        if self.kind is Pairs:
            return Pairs(tuple(map(Pair, lists[::2], lists[1::2])), self.bps)
        if self.kind is Among:
            return Among(lists[0], self.bps)
        return (Hose if self.kind is Hose else Transfer)(lists[0], lists[1], self.bps)


class IntentSketch(NamedTuple):
    outlines: tuple[_Outline, ...]
    assurance: Assurance | None
    balancing: Balancing

    @property
    def has_hoses(self) -> bool:
        return any(each.kind not in (Collective, Pairs) for each in self.outlines)

    def intent(self) -> Intent:
        demands = tuple(each.demand() for each in self.outlines)
        return Intent(demands=demands, assurance=self.assurance, balancing=self.balancing, duration_us=1)


class Sketched(NamedTuple):
    sketch: IntentSketch
    hosts: list[int]
    # The intent's rates, as a multiple of the sketch's.
    scale: float


def host_name(index: int) -> str:
    return f"host{index}"


def sketched(fabric: Fabric, intent: Intent) -> Sketched | None:
    """None unless it is small and plain. It takes microseconds, and the intent need not be valid."""
    if (
        fabric.direct
        or fabric.steering is not Steering.LABEL
        or fabric.single_path
        or not 0 < len(intent.demands) <= _MOST_DEMANDS
        or (intent.protect or intent.isolate or intent.part_of or intent.every_us)
        or intent.circuits is Circuits.DEDICATED
        or (intent.groups and kept.keeps_any(intent.groups))
    ):
        return None
    rates = [demand.bandwidth_bps for demand in intent.demands]
    if min(rates) < _LEAST_BPS or max(rates) > _NOMINAL_BPS:
        return None
    common = gcd(*rates)
    unit = _NOMINAL_BPS // (max(rates) // common)
    places: dict[int, int] = {}
    outlines = []
    for demand, bps in zip(intent.demands, rates, strict=True):
        pattern, domain = (
            (demand.pattern, demand.scale_up_domain) if isinstance(demand, Collective) else (None, None)
        )
        is_plain = not (isinstance(demand, Job) or has_tools(demand))
        if isinstance(domain, str) or not is_plain or demand.match != intent.demands[0].match:
            return None
        groups: list[tuple[int, ...]] = []
        for _, expression in groups_of(demand):
            if len(groups) == _MOST_GROUPS or not (hosts := few_hosts(fabric, expression, intent.groups)):
                return None
            groups.append(tuple([places.setdefault(host, len(places)) for host in hosts]))
        outlines.append(_Outline(type(demand), tuple(groups), bps // common * unit, pattern, domain))
    if not 0 < len(places) <= MOST_HOSTS:
        return None
    return Sketched(
        IntentSketch(tuple(outlines), intent.assurance, intent.balancing), list(places), common / unit
    )


def few_hosts(fabric: Fabric, expression: str, groups: Mapping[str, str]) -> list[int] | None:
    """Of a short host list, or of a group that is one."""
    expression = groups[expression] if expression in groups else fabric.groups.get(expression, expression)
    if len(expression) > _LONGEST_LIST:
        return None
    names = [expression]
    if not hostlist.is_one_name(expression):
        if expression.strip() in groups or expression.strip() in fabric.groups:
            return None
        try:
            if not expression.isascii() or is_selector(expression) or hostlist.count(expression) > MOST_HOSTS:
                return None
        except InputError:
            return None
        names = hostlist.expand(expression)
    hosts = []
    for name in names:
        node = fabric.node_by_name.get(name)
        if node is None or name in groups or name in fabric.groups or fabric.kind.item(node) != Kind.HOST:
            return None
        hosts.append(node)
    return hosts
