"""One grant's rules."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from math import gcd
from typing import NamedTuple

import numpy as np

from controller.model.addresses import EVERYWHERE
from controller.model.arrays import Ints
from controller.model.classifiers import lane_classifiers
from controller.model.cover import cover
from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant, Lane, route_prefix, stream_tag
from controller.model.rules import Backup, FenceRule, NextHop, ReceiverRule, RouteRule, Rule, SenderRule
from intents.model import Assurance


class Options(NamedTuple):
    """How a grant is enforced, beyond what admission decided."""

    # Its packets keep their paths, but travel as best effort.
    demoted: bool = False
    sample_every: int = 0
    # Only its own hosts may reach its hosts.
    isolate: bool = False
    # Hosts of its own that have no lane, such as those whose traffic stays in a scale-up domain.
    members: tuple[int, ...] = ()


PLAIN = Options()


def grant_rules(fabric: Fabric, grant: Grant, options: Options = PLAIN) -> dict[int, list[Rule]]:
    """By switch. Queues are left out, as they belong to no one grant: see `queue_shares`."""
    rules: defaultdict[int, list[Rule]] = defaultdict(list)
    for lane in grant.lanes:
        for leaf, classifiers in lane_classifiers(fabric, lane, grant.number).items():
            rules[leaf] += classifiers
        for leaf, meter in _meters(fabric, grant, lane, options):
            rules[leaf].append(meter)
    for switch, route in _routes(fabric, grant):
        rules[switch].append(route)
    if options.isolate:
        for leaf, fence in _fences(fabric, grant, options.members):
            rules[leaf].append(fence)
    return dict(rules)


def queue_shares(fabric: Fabric, grant: Grant) -> Ints:
    """A row of switch, port, booked rate and secondary rate for each port whose queues the grant adds to."""
    source, plan = fabric.link_source[grant.links], grant.protection
    rates = (plan.normal_bps, plan.detour_bps) if plan else (grant.link_bps, np.zeros_like(grant.link_bps))
    if _is_hashed(grant):
        to_host = fabric.kind[fabric.link_target[grant.links]] == Kind.HOST
        rates = rates[0] * to_host, rates[1] + rates[0] * ~to_host
    queued = fabric.kind[source] == Kind.SWITCH
    shares: Ints = np.column_stack((source, fabric.link_port[grant.links], *rates))[queued]
    return shares


def _is_hashed(grant: Grant) -> bool:
    return grant.assurance is Assurance.STATISTICAL


def _meters(fabric: Fabric, grant: Grant, lane: Lane, options: Options) -> Iterator[tuple[int, Rule]]:
    def rows(nics: Ints, *columns: Ints) -> Iterator[tuple[int, ...]]:
        columns = (fabric.nic_leaf[nics], fabric.nic_leaf_port[nics], *columns)
        return zip(*(column.tolist() for column in columns), strict=True)

    number = grant.number
    manner = grant.balancing, options.demoted, options.sample_every, _is_hashed(grant) and not options.demoted
    for leaf, port, stream, rate, label in rows(
        lane.sender_nic, lane.sender_stream, lane.sender_bps, lane.sender_label
    ):
        yield leaf, SenderRule(stream_tag(number, stream), port, rate, label, *manner)
    for leaf, port, stream, rate in rows(lane.receiver_nic, lane.receiver_stream, lane.receiver_bps):
        yield leaf, ReceiverRule(stream_tag(number, stream), port, rate)


def _routes(fabric: Fabric, grant: Grant) -> Iterator[tuple[int, RouteRule]]:
    backups: defaultdict[tuple[int, ...], list[Backup]] = defaultdict(list)
    if plan := grant.protection:
        keys = (
            fabric.link_source[plan.link],
            plan.label,
            plan.leaf,
            fabric.link_port[plan.link],
            plan.detour_label,
        )
        for (*route, port, label), hops in _groups(keys, fabric.link_port[plan.detour_link], plan.weight):
            backups[tuple(route)].append(Backup(port, label, hops))
    routes = grant.routes
    places = fabric.link_source[routes.link], routes.label, routes.leaf
    for (switch, label, leaf), hops in _groups(places, fabric.link_port[routes.link], routes.weight):
        destination = route_prefix(fabric, leaf)
        yield switch, RouteRule(label, destination, hops, tuple(backups.get((switch, label, leaf), ())))


def _groups(
    keys: Sequence[Ints], ports: Ints, weights: Ints
) -> Iterator[tuple[list[int], tuple[NextHop, ...]]]:
    """The next hops of each distinct key, in the order of the keys."""

    @cache
    def group(ports: tuple[int, ...], weights: tuple[int, ...]) -> tuple[NextHop, ...]:
        factor = gcd(*weights)
        return tuple(NextHop(port, weight // factor) for port, weight in zip(ports, weights, strict=True))

    rows = np.stack((*keys, ports, weights))
    rows = rows[:, np.lexsort(rows[-2::-1])]
    starts = np.flatnonzero(np.diff(rows[:-2], prepend=-2).any(axis=0))
    sorted_ports, sorted_weights = map(tuple, rows[-2:].tolist())
    ends = np.append(starts, len(ports))[1:]
    for key, start, end in zip(rows[:-2, starts].T.tolist(), starts.tolist(), ends.tolist(), strict=True):
        yield key, group(sorted_ports[start:end], sorted_weights[start:end])


def _fences(fabric: Fabric, grant: Grant, others: tuple[int, ...]) -> Iterator[tuple[int, FenceRule]]:
    """Every NIC of a member host is fenced, booked or not, and admits every NIC of the members."""
    hosts = [fabric.nic_host[nics] for lane in grant.lanes for nics in (lane.sender_nic, lane.receiver_nic)]
    hosts.append(np.array(others, dtype=np.int64))
    members = np.isin(fabric.nic_host, np.concatenate(hosts)) & fabric.cable_present[fabric.nic_cable]
    nics = np.flatnonzero(members)
    if not len(nics):
        return
    sources = cover(fabric, nics)
    for leaf, port in zip(fabric.nic_leaf[nics].tolist(), fabric.nic_leaf_port[nics].tolist(), strict=True):
        if EVERYWHERE not in sources:
            yield leaf, FenceRule(port, EVERYWHERE, allow=False)
        for source in sources:
            yield leaf, FenceRule(port, source, allow=True)
