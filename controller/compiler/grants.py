"""One grant's rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import pairwise, repeat
from math import gcd
from typing import NamedTuple

import numpy as np

from controller.compiler.pins import pin_routes
from controller.model.arrays import Ints
from controller.model.classifiers import lane_classifiers, peer_rules
from controller.model.destinations import route_prefixes
from controller.model.fabric import Fabric, Kind
from controller.model.fences import isolating_fences
from controller.model.grant import Grant, Lane, PinnedPairs, Protection, Routes
from controller.model.prefix_aggregation import nic_prefixes
from controller.model.ranks import nics_of_hosts
from controller.model.rules import (
    BEST_EFFORT_LABEL,
    Backup,
    FloorRule,
    NextHop,
    PinRule,
    ReceiverRule,
    RouteRule,
    Rule,
    SenderRule,
)
from controller.model.tags import slot_of, stream_tag
from intents.model import Assurance, Balancing, Steering


class LearnedPins(NamedTuple):
    """Pins that were chosen from a running job's traffic. They take the place of the grant's own."""

    pairs: PinnedPairs
    routes: Routes


class GrantOptions(NamedTuple):
    """How a grant is enforced, beyond what admission decided."""

    sample_every: int = 0
    # Only its own hosts may reach its hosts.
    isolate: bool = False
    # Hosts of its own that have no lane, such as those whose traffic stays in a scale-up domain.
    members: tuple[int, ...] = ()
    # The ceiling, as a multiple of each share; 0 for none.
    limit: float = 0
    learned: LearnedPins | None = None


PLAIN = GrantOptions()
# Up to this many next hops, a loop is quicker than the calls to NumPy.
_FEW_ROWS = 100
# From all their fields in order. A grant may have thousands, and this takes a third of a constructor's time.
_floor_rule: Callable[[tuple[object, ...]], FloorRule] = partial(tuple.__new__, FloorRule)
_route_rule: Callable[[tuple[object, ...]], RouteRule] = partial(tuple.__new__, RouteRule)


def grant_rules(fabric: Fabric, grant: Grant, options: GrantOptions = PLAIN) -> dict[int, list[Rule]]:
    """By switch. Queues are left out, as they belong to no one grant: see `floors`."""
    rules: defaultdict[int, list[Rule]] = defaultdict(list)
    counts_pairs = may_be_pinned_late(fabric, grant)
    for lane in grant.lanes:
        for leaf, classifiers in lane_classifiers(fabric, lane, grant.number).items():
            rules[leaf] += classifiers
        for leaf, meter in _meters(fabric, grant, lane, options, counts_pairs):
            rules[leaf].append(meter)
    by_label = fabric.steering is Steering.LABEL and not grant.trees
    for switch, rule in _paths(fabric, grant, options) if by_label else pin_routes(fabric, grant):
        rules[switch].append(rule)
    switches, *columns = floors(fabric, grant).T.tolist()
    for switch, rule in zip(
        switches, map(_floor_rule, zip(repeat(slot_of(grant.number)), *columns)), strict=True
    ):
        rules[switch].append(rule)
    if len(nics := member_nics(fabric, grant, options.members)):
        for leaf, peers in peer_rules(fabric, nics).items():
            rules[leaf] += peers
        for leaf, fence in isolating_fences(fabric, nics) if options.isolate else ():
            rules[leaf].append(fence)
    return dict(rules)


def floors(fabric: Fabric, grant: Grant) -> Ints:
    """A row of switch, port and rate for each port on which the grant has room."""
    source = fabric.link_source[grant.links]
    columns = np.array((source, fabric.link_port[grant.links], grant.link_bps))
    return columns.compress(fabric.kind[source] == Kind.SWITCH.value, axis=1).T


def may_be_pinned_late(fabric: Fabric, grant: Grant) -> bool:
    """A detour belongs to a label, and a circuit to a plan, so grants with either keep their paths."""
    if fabric.steering is not Steering.LABEL or grant.trees:
        return False
    if grant.balancing is not Balancing.FLOW or grant.protection or grant.circuits or fabric.direct:
        return False
    return grant.assurance in (Assurance.ADAPTIVE, Assurance.STATISTICAL) or grant.has_pairs_to_swap


def _paths(fabric: Fabric, grant: Grant, options: GrantOptions) -> list[tuple[int, Rule]]:
    rules: list[tuple[int, Rule]] = [*_routes(fabric, grant.routes, grant.protection)]
    if options.learned:
        rules += _routes(fabric, options.learned.routes)
    if pins := options.learned.pairs if options.learned else grant.pins:
        rules += _pins(fabric, grant.number, pins)
    return rules


def _meters(
    fabric: Fabric, grant: Grant, lane: Lane, options: GrantOptions, counts_pairs: bool
) -> list[tuple[int, Rule]]:
    def rows(nics: Ints, *columns: Ints) -> Iterator[tuple[int, ...]]:
        columns = (fabric.nic_leaf[nics], fabric.nic_leaf_port[nics], *columns)
        return zip(*[column.tolist() for column in columns], strict=True)

    tag, limit, labels = stream_tag(grant.number, 0), options.limit, lane.sender_label
    if fabric.steering is not Steering.LABEL:
        # It may be from before the steering changed.
        labels = np.full_like(labels, BEST_EFFORT_LABEL)
    balancing, every = grant.balancing, options.sample_every
    meters: list[tuple[int, Rule]] = [
        (
            leaf,
            SenderRule(tag | stream, port, rate, label, balancing, every, round(rate * limit), counts_pairs),
        )
        for leaf, port, stream, rate, label in rows(
            lane.sender_nic, lane.sender_stream, lane.sender_bps, labels
        )
    ]
    return meters + [
        (leaf, ReceiverRule(tag | stream, port, rate, round(rate * limit)))
        for leaf, port, stream, rate in rows(lane.receiver_nic, lane.receiver_stream, lane.receiver_bps)
    ]


def _pins(fabric: Fabric, number: int, pins: PinnedPairs) -> Iterator[tuple[int, PinRule]]:
    source = pins.source_nic
    columns = fabric.nic_leaf[source], pins.stream, fabric.nic_leaf_port[source], pins.destination_nic
    for leaf, stream, port, destination, label in np.column_stack((*columns, pins.label)).tolist():
        for address, length in nic_prefixes(fabric, destination):
            yield leaf, PinRule(stream_tag(number, stream), port, address, label, length)


def _routes(fabric: Fabric, routes: Routes, plan: Protection | None = None) -> list[tuple[int, RouteRule]]:
    backups: defaultdict[tuple[int, ...], list[Backup]] = defaultdict(list)
    if plan:
        keys = (
            fabric.link_source[plan.link],
            plan.label,
            plan.leaf,
            fabric.link_port[plan.link],
            plan.detour_label,
        )
        for (*route, port, label), hops in _groups(keys, fabric.link_port[plan.detour_link], plan.weight):
            backups[tuple(route)].append(Backup(port, label, hops))
    places = fabric.link_source[routes.link], routes.label, routes.leaf
    prefixes = {leaf: route_prefixes(fabric, leaf) for leaf in set(routes.leaf.tolist())}
    return [
        (switch, _route_rule((label, prefix, hops, tuple(backups[switch, label, leaf]) if backups else ())))
        for (switch, label, leaf), hops in _groups(places, fabric.link_port[routes.link], routes.weight)
        for prefix in prefixes[leaf]
    ]


def _groups(
    keys: Sequence[Ints], ports: Ints, weights: Ints
) -> Iterable[tuple[Sequence[int], tuple[NextHop, ...]]]:
    """The next hops of each distinct key, in the order of the keys."""
    if len(ports) <= _FEW_ROWS:
        found: dict[tuple[int, ...], tuple[int, ...]] = {}
        for row in sorted(zip(*[column.tolist() for column in (*keys, ports, weights)], strict=True)):
            key = row[:-2]
            found[key] = found.get(key, ()) + row[-2:]
        return zip(found, map(_group, found.values()), strict=True)
    rows = np.array((*keys, ports, weights))
    rows = rows.take(np.lexsort(rows[-2::-1]), axis=1)
    edges = np.flatnonzero(np.diff(rows[:-2], prepend=-2, append=-2).any(axis=0))
    flat = tuple(rows[-2:].T.ravel().tolist())
    hops = [_group(flat[start:end]) for start, end in pairwise((2 * edges).tolist())]
    return zip(rows[:-2, edges[:-1]].T.tolist(), hops, strict=True)


@lru_cache(maxsize=4096)
def _group(flat: tuple[int, ...]) -> tuple[NextHop, ...]:
    """From each port and its weight in turn."""
    ports, weights = flat[::2], flat[1::2]
    factor = gcd(*weights)
    return tuple(NextHop(port, weight // factor) for port, weight in zip(ports, weights, strict=True))


def member_nics(fabric: Fabric, grant: Grant, others: tuple[int, ...]) -> Ints:
    """Every NIC of a member host, booked or not."""
    hosts = [fabric.nic_host[nics] for lane in grant.lanes for nics in (lane.sender_nic, lane.receiver_nic)]
    members = sorted({*others, *[host for each in hosts for host in each.tolist()]})
    return nics_of_hosts(fabric, np.array(members, np.int64))
