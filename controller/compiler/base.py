"""The rules that follow from the fabric alone: settings, ports, idle queues, deliveries and tallies."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache

import numpy as np

from controller.model.addresses import Prefix
from controller.model.fabric import Fabric
from controller.model.hashing import mix
from controller.model.rules import (
    DeliveryRule,
    EcnCurve,
    PortRule,
    QueueRule,
    Rule,
    RuleKey,
    SettingsRule,
    SwitchState,
    TallyRule,
    TrafficClass,
)

# Marking starts early and is certain well before a queue of 64 packets overflows.
DEFAULT_CURVE = EcnCurve(kmin_packets=8, kmax_packets=48, pmax_percent=20)
DEFAULT_ECN = ((TrafficClass.BEST_EFFORT, DEFAULT_CURVE), (TrafficClass.BOOKED, DEFAULT_CURVE))
# A leaf counts toward at most this many prefixes for the whole fabric, and as many again for its own pod.
MAX_TALLIES = 256


def base_rules(fabric: Fabric) -> dict[int, SwitchState]:
    """By switch. Equal rules and keys are one object, which is most of them on a large fabric."""

    @cache
    def queue(port: int, speed_bps: int) -> tuple[RuleKey, Rule]:
        rule = QueueRule(port, speed_bps, ecn=DEFAULT_ECN)
        return rule.key, rule

    @cache
    def fabric_port(port: int) -> tuple[RuleKey, Rule]:
        rule = PortRule(port, None)
        return rule.key, rule

    tallies = _tallies(fabric)
    states: dict[int, SwitchState] = {}
    for switch in fabric.switches.tolist():
        links = fabric.links_from(switch)
        ports = fabric.link_port[links].tolist()
        settings = SettingsRule(switch, mix(switch + 1, (0, 0, 0)), fabric.leaf_prefix.get(switch))
        state = states[switch] = {settings.key: settings}
        state.update(map(fabric_port, ports))
        state.update(map(queue, ports, fabric.speed_bps[links >> 1].tolist()))
        state.update(tallies.get(switch, ()))

    nics = np.flatnonzero(fabric.cable_present[fabric.nic_cable])
    columns = (fabric.nic_leaf, fabric.nic_leaf_port, fabric.nic_address, fabric.nic_mac)
    for leaf, port, address, mac in zip(*(column[nics].tolist() for column in columns), strict=True):
        for rule in (PortRule(port, address), DeliveryRule(address, port, mac)):
            states[leaf][rule.key] = rule
    return states


def _tallies(fabric: Fabric) -> dict[int, SwitchState]:
    """By leaf: one for each leaf, or where those are too many, for each pod and each leaf of its own pod."""
    leaves = {leaf: prefix for leaf, prefix in fabric.leaf_prefix.items() if fabric.node_present[leaf]}
    if len(leaves) <= MAX_TALLIES:
        return dict.fromkeys(leaves, _tally_rules(leaves.values()))
    pods: defaultdict[int, list[int]] = defaultdict(list)
    for leaf in leaves:
        pods[int(fabric.pod[leaf])].append(leaf)
    remote = _tally_rules(fabric.pod_prefix.get(pod, leaves[leaf]) for pod in pods for leaf in pods[pod])
    tallies: dict[int, SwitchState] = {}
    for members in pods.values():
        tallies |= dict.fromkeys(members, remote | _tally_rules(leaves[leaf] for leaf in members))
    return tallies


def _tally_rules(prefixes: Iterable[Prefix]) -> SwitchState:
    kept = set(prefixes)
    while len(kept) > MAX_TALLIES:
        limit = max(prefix.length for prefix in kept) - 1
        kept = {Prefix.holding(prefix.address, min(prefix.length, limit)) for prefix in kept}
    return {rule.key: rule for rule in map(TallyRule, sorted(kept))}
