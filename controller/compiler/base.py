"""The rules that follow from the fabric alone: settings, ports, idle queues, deliveries and tallies."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache
from types import MappingProxyType

import numpy as np

from controller.model.addresses import Prefix, outermost
from controller.model.fabric import Fabric
from controller.model.hashing import mix
from controller.model.rule_table import CommonRules, RuleTable
from controller.model.rules import (
    DeliveryRule,
    EcnCurve,
    PortRule,
    QueueRule,
    Rule,
    RuleKey,
    SettingsRule,
    SwitchState,
    Table,
    TallyRule,
    TrafficClass,
)

# Marking starts early and is certain well before a queue of 64 packets overflows.
DEFAULT_CURVE = EcnCurve(kmin_packets=8, kmax_packets=48, pmax_percent=20)
DEFAULT_ECN = tuple((each, DEFAULT_CURVE) for each in TrafficClass if each is not TrafficClass.CONTROL)
MAX_TALLIED_LEAVES = 256
# Half of BMv2's table, so that a change of addresses can replace them all at once.
MAX_TALLIES = 8192
_FEWEST_TALLIES = 16
_SETTINGS: RuleKey = (Table.SETTINGS,)


def base_rules(fabric: Fabric) -> dict[int, RuleTable]:
    """By switch. Only its settings and its NICs' rules are its own: like switches share the rest."""
    tallies = {rule.key: rule for rule in map(TallyRule, sorted(tally_prefixes(fabric)))}

    @cache
    def port_rules(port: int, speed_bps: int) -> SwitchState:
        return {
            rule.key: rule for rule in (PortRule(port, None), QueueRule(port, speed_bps, ecn=DEFAULT_ECN))
        }

    @cache
    def layout(ports: bytes, is_leaf: bool) -> CommonRules:
        rules: SwitchState = {}
        for port, speed_bps in np.frombuffer(ports, np.int64).reshape(-1, 2).tolist():
            rules |= port_rules(port, speed_bps)
        return MappingProxyType(rules | tallies if is_leaf else rules)

    links, starts = fabric.links_by_source
    ports = np.column_stack((fabric.link_port[links], fabric.speed_bps[links >> 1])).astype(
        np.int64, copy=False
    )
    switches = fabric.switches
    columns = switches, mix(switches + 1, np.zeros((3, 1), np.int64)), starts[switches], starts[switches + 1]
    tables: dict[int, RuleTable] = {}
    for switch, seed, start, end in zip(*(column.tolist() for column in columns), strict=True):
        prefixes = fabric.prefixes_of(switch)
        settings = SettingsRule(switch, seed, prefixes[0] if prefixes else None, further_local=prefixes[1:])
        tables[switch] = RuleTable(layout(ports[start:end].tobytes(), bool(prefixes)), {_SETTINGS: settings})

    nics = np.flatnonzero(fabric.cable_present[fabric.nic_cable])
    columns = (fabric.nic_leaf, fabric.nic_leaf_port, fabric.nic_address, fabric.nic_mac)
    port_keys = [PortRule(port, None).key for port in range(fabric.nic_leaf_port.max(initial=0) + 1)]
    # A NamedTuple's own constructor takes three times as long.
    make, delivery = tuple.__new__, Table.DELIVERY
    for leaf, port, address, mac in zip(*(column[nics].tolist() for column in columns), strict=True):
        own = tables[leaf].own
        own[port_keys[port]] = make(PortRule, (port, address, ()))
        own[delivery, address] = make(DeliveryRule, (address, port, mac, 32))
    for nic in fabric.further_addresses:
        tables[fabric.nic_leaf.item(nic)].update((rule.key, rule) for rule in _further_rules(fabric, nic))
    return tables


def _further_rules(fabric: Fabric, nic: int) -> Iterator[Rule]:
    port, further = fabric.nic_leaf_port.item(nic), fabric.further_addresses[nic]
    yield PortRule(port, fabric.nic_address.item(nic), tuple(outermost(each.prefix for each in further)))
    for (address, length), mac in further:
        yield DeliveryRule(address, port, mac or fabric.nic_mac.item(nic), length)


def tally_prefixes(fabric: Fabric) -> set[Prefix]:
    """One for each leaf's prefix. Where those are too many, one for each pod, or else for wider prefixes."""
    leaves = fabric.leaf_by_prefix
    kept, count = set(leaves), len(set(leaves.values()))
    most = MAX_TALLIES if count <= MAX_TALLIED_LEAVES else MAX_TALLIED_LEAVES
    if len(kept) > most:
        by_pod = {fabric.pod_prefix.get(int(fabric.pod[leaf]), prefix) for prefix, leaf in leaves.items()}
        if len(by_pod) > 1:
            kept = by_pod
        else:
            # A lone pod would say nothing of where traffic goes. The more leaves, the fewer on each.
            most = min(most, max(MAX_TALLIED_LEAVES**2 // count, _FEWEST_TALLIES))
    while len(kept) > most:
        limit = max(prefix.length for prefix in kept) - 1
        kept = {Prefix.holding(prefix.address, min(prefix.length, limit)) for prefix in kept}
    return kept
