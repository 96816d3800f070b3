"""A switch's queues, as Linux traffic control on its interfaces.

A floor is recorded in its flow, since it may come before its port's queue rule and outlive it. A port's tree
is made from both, and reads back as the queue rule only while it has exactly the floors that the flows name.
"""

from __future__ import annotations

import errno
import struct
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

from controller.devices.driver import DeviceError
from controller.devices.ovs import htb
from controller.devices.ovs.htb import HtbFloor, Tree
from controller.devices.ovs.netlink import ROOT, Family, Netlink, TcObject
from controller.model.counters import QueueCount
from controller.model.rules import FloorRule, ForeignRule, QueueRule, Rule, TrafficClass

# By port, then by the low 16 bits of the class.
Floors: TypeAlias = Mapping[int, Mapping[int, FloorRule]]

_STATS = struct.Struct("=QII12xI")
_BORROWED = struct.Struct("=4xI")
_HANDLE_PREFIX = b"qdisc on port "


class Interface(NamedTuple):
    """A port, as the switch describes it."""

    name: bytes
    mac: bytes


class _Reading(NamedTuple):
    bytes: int = 0
    packets: int = 0
    dropped: int = 0
    borrowed: int = 0


@dataclass
class _Port:
    index: int
    # None for queues that Weft would not make.
    tree: Tree | None
    # Whether the tree is that of a queue rule and the port's floors.
    believed: bool = True
    # The kernel's counts go when their class does, so the totals are kept here.
    readings: dict[int, _Reading] = field(default_factory=dict)
    totals: Counter[tuple[TrafficClass, str]] = field(default_factory=Counter)


def as_installed(rule: QueueRule, scale: float) -> QueueRule:
    return _rule(rule.port, _tree(rule, scale), scale)


def owns(rule: Rule) -> bool:
    return isinstance(rule, QueueRule) or (
        isinstance(rule, ForeignRule) and rule.handle.startswith(_HANDLE_PREFIX)
    )


class Queues:
    """The queues of one switch. Its methods block, and must not run at the same time."""

    def __init__(self, switch_name: str, scale: float, frame_bytes: int) -> None:
        self._name = switch_name
        self._scale = scale
        self._frame_bytes = frame_bytes
        self._ports: dict[int, _Port] = {}

    def read(self, netlink: Netlink, interfaces: Mapping[int, Interface], floors: Floors) -> list[Rule]:
        indexes = {port: _find(netlink, interface) for port, interface in interfaces.items()}
        qdiscs = defaultdict(list)
        for node in netlink.qdiscs(set(indexes.values())):
            qdiscs[node.interface].append(node)
        known, self._ports = self._ports, {}
        for port, index in indexes.items():
            # The kernel's own default has no handle, and an ingress qdisc is no queue.
            if index and any(node.parent == ROOT and node.handle for node in qdiscs[index]):
                egress = [node for node in qdiscs[index] if node.kind not in ("ingress", "clsact")]
                nodes = [*egress, *netlink.dump(Family.CLASS, index), *netlink.dump(Family.FILTER, index)]
                tree, old = htb.recognise(nodes, index, self._frame_bytes), known.get(port)
                same = old and (old.index, old.tree) == (index, tree)
                state = self._ports[port] = old if old and same else _Port(index, tree)
                state.believed = tree is not None and tree.floors == self._floors(floors.get(port, {}))
        return [self._as_rule(port) for port in self._ports]

    def put(
        self,
        netlink: Netlink,
        interfaces: Mapping[int, Interface],
        rules: Sequence[QueueRule],
        floors: Floors,
    ) -> None:
        """`floors` has all those of each port that it names, and names at least the rules' ports."""
        trees = {port: (state.index, state.tree) for port in floors if (state := self._ports.get(port))}
        for rule in rules:
            trees[rule.port] = self._locate(netlink, interfaces, rule.port), _tree(rule, self._scale)
        for port, (index, tree) in trees.items():
            if tree:
                self._plant(netlink, port, index, tree._replace(floors=self._floors(floors[port])))
        for rule in rules:
            self._ports[rule.port].believed = True

    def delete(self, netlink: Netlink, rules: Sequence[Rule]) -> None:
        keys = {rule.key for rule in rules}
        for port in [port for port in self._ports if self._as_rule(port).key in keys]:
            netlink.delete_root(self._ports.pop(port).index)

    def counters(
        self, netlink: Netlink, ports: Collection[int] | None = None
    ) -> dict[tuple[int, TrafficClass], QueueCount]:
        counts = {}
        for port, state in self._ports.items():
            if state.tree and (ports is None or port in ports):
                depths, totals = _count(netlink, state), state.totals
                for each in TrafficClass:
                    octets = round(totals[each, "bytes"] * self._scale)
                    counts[port, each] = QueueCount(
                        octets, totals[each, "packets"], totals[each, "dropped"], None, depths[each]
                    )
        return counts

    def _plant(self, netlink: Netlink, port: int, index: int, tree: Tree) -> None:
        state = self._ports.get(port)
        if state is None or state.tree is None or state.index != index:
            if state and state.index == index:
                netlink.delete_root(index)
            netlink.put(htb.nodes_of(tree, index, self._frame_bytes))
            self._ports[port] = _Port(index, tree)
        elif state.tree != tree:
            # Changing a class or a queue's length keeps the packets that wait in it.
            old = {_place(node): node for node in htb.nodes_of(state.tree, index, self._frame_bytes)}
            new = htb.nodes_of(tree, index, self._frame_bytes)
            netlink.put([node for node in new if old.pop(_place(node), None) != node])
            if old:
                _count(netlink, state)
                # A class takes its queue with it.
                netlink.delete([node for node in reversed(old.values()) if node.family != Family.QDISC])
                for node in old.values():
                    state.readings.pop(node.handle, None)
            state.tree = tree

    def _locate(self, netlink: Netlink, interfaces: Mapping[int, Interface], port: int) -> int:
        if port not in interfaces:
            raise DeviceError(f"{self._name} has no port {port}")
        if index := _find(netlink, interfaces[port]):
            return index
        raise DeviceError(
            f"cannot set the queues of {self._name} port {port}: its interface "
            f"{interfaces[port].name.decode(errors='replace')} is not in the controller's network namespace"
        )

    def _floors(self, rules: Mapping[int, FloorRule]) -> frozenset[HtbFloor]:
        return frozenset(
            HtbFloor(queue, rule.slot, htb.rate_of(rule.rate_bps, self._scale))
            for queue, rule in rules.items()
        )

    def _as_rule(self, port: int) -> Rule:
        state = self._ports[port]
        if state.tree and state.believed:
            return _rule(port, state.tree, self._scale)
        return ForeignRule(_HANDLE_PREFIX + b"%d" % port, f"queues on port {port}")


def _count(netlink: Netlink, state: _Port) -> Counter[TrafficClass]:
    """Brings the port's totals up to date, and returns its depths.

    What a class borrowed was above its floor, and counts as best effort. So does what it dropped, since a
    queue overflows only above its floor. HTB counts borrowed packets only, so their bytes are estimated.
    """
    depths: Counter[TrafficClass] = Counter()
    totals = state.totals
    for node in netlink.dump(Family.CLASS, state.index):
        if (traffic_class := _class_of(node)) is None:
            continue
        octets, packets, dropped, depth = _STATS.unpack_from(node.stats)
        now = _Reading(octets, packets, dropped, *_BORROWED.unpack_from(node.own_stats))
        before, state.readings[node.handle] = state.readings.get(node.handle, _Reading()), now
        depths[traffic_class] += depth
        if now == before:
            continue
        if now.bytes < before.bytes:
            before = _Reading()
        octets = now.bytes - before.bytes
        packets, dropped, borrowed = (
            (new - old) % 2**32 for new, old in zip(now[1:], before[1:], strict=True)
        )
        beyond = traffic_class if traffic_class is TrafficClass.CONTROL else TrafficClass.BEST_EFFORT
        totals[beyond, "dropped"] += dropped
        # The control share's class counts what its children send.
        if packets and node.handle not in htb.SECONDARY_QUEUES:
            borrowed = min(borrowed, packets)
            for unit, amount in (("bytes", octets), ("packets", packets)):
                lent = amount * borrowed // packets
                totals[beyond, unit] += lent
                totals[traffic_class, unit] += amount - lent
    return depths


def _class_of(node: TcObject) -> TrafficClass | None:
    if node.kind != "htb":
        return None
    if node.handle == htb.SECONDARY or node.handle in htb.SECONDARY_QUEUES:
        return TrafficClass.SECONDARY
    if node.handle & 0xFFFF in htb.FLOOR_QUEUES:
        return TrafficClass.BOOKED
    return {htb.BEST_EFFORT: TrafficClass.BEST_EFFORT, htb.CONTROL: TrafficClass.CONTROL}.get(node.handle)


def _place(node: TcObject) -> tuple[int, int, int]:
    return node.family, node.handle, node.info


def _find(netlink: Netlink, interface: Interface) -> int:
    """The interface's index here, or 0. The MAC tells a remote switch's `eth0` from this machine's."""
    try:
        index, mac = netlink.find_interface(interface.name)
    except OSError as error:
        if error.errno == errno.ENODEV:
            return 0
        raise
    return index if mac == interface.mac else 0


def _tree(rule: QueueRule, scale: float) -> Tree:
    return Tree(htb.speed_of(rule.speed_bps, scale), htb.rate_of(rule.booked_bps, scale))


def _rule(port: int, tree: Tree, scale: float) -> QueueRule:
    return QueueRule(port, round(tree.speed * 8 * scale), round(tree.booked * 8 * scale))
