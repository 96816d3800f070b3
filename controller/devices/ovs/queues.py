"""A port's queues, as Linux traffic control on its interface. The userspace datapath ignores `set_queue`.

    htb 1: ─► class 1:1, at the port's speed ─► class 1:1N for traffic class N ─► pfifo 1N:

`u32` filters pick the class by DSCP. Each class is sure of its own rate, and may borrow up to the port's.
"""

from __future__ import annotations

import errno
import socket
import struct
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from controller.devices.driver import PROBE_ETHERTYPE, DeviceError
from controller.devices.ovs.netlink import ROOT, Family, Netlink, Node, pack_attributes, unpack_attributes
from controller.devices.ovs.pipeline import BURST_S
from controller.model.counters import QueueCount
from controller.model.rules import DSCP, ForeignRule, QueueRule, Rule, TrafficClass

# A class's queue holds this many packets, and a booked one also every burst that the senders' meters let
# through at once. Anything less would let one job's burst push out another's conforming packets.
_QUEUE_PACKETS = 32
_MAX_QUEUE_PACKETS = 2**16
# Who borrows first: the lowest.
_PRIORITY = {
    TrafficClass.CONTROL: 0,
    TrafficClass.BOOKED: 1,
    TrafficClass.SECONDARY: 2,
    TrafficClass.BEST_EFFORT: 3,
}
# HTB refuses a rate of zero, so every class has this many bytes a second more than it is owed.
_FLOOR = 125
_CONTROL_SHARE = 0.01
_FRAME_BYTES = 1514
_CLASS_BURST_S = 0.01
_TICK_S = 64e-9

_HTB = 0x1_0000
_TRUNK = _HTB | 1
_HTB_PARMS, _HTB_INIT, _HTB_RATE64, _HTB_CEIL64 = 1, 2, 6, 7
_HTB_GLOBAL = struct.Struct("=IIIII")
_HTB_CLASS = struct.Struct("=xB6xIxB6xIIII4xI")
_ETHERNET = 1
_U32_CLASS, _U32_SELECTOR, _U32_ACTION = 1, 5, 7
_STATS = struct.Struct("=QII12xI")
_HANDLE_PREFIX = b"qdisc on port "


class Interface(NamedTuple):
    """A port, as the switch describes it."""

    name: bytes
    mac: bytes


def as_installed(rule: QueueRule, scale: float) -> QueueRule:
    speed, booked, secondary = _bytes_per_second(rule, scale)
    return _rule(rule.port, speed, booked, secondary, scale)


def owns(rule: Rule) -> bool:
    return isinstance(rule, QueueRule) or (
        isinstance(rule, ForeignRule) and rule.handle.startswith(_HANDLE_PREFIX)
    )


class Queues:
    """The queues of one switch. Its methods block, and must not run at the same time."""

    def __init__(self, switch_name: str, scale: float) -> None:
        self._name = switch_name
        self._scale = scale
        # By port: the interface's index, and its rule or a ForeignRule.
        self._installed: dict[int, tuple[int, Rule]] = {}

    def read(self, netlink: Netlink, interfaces: Mapping[int, Interface]) -> list[Rule]:
        qdiscs = defaultdict(list)
        for node in netlink.dump(Family.QDISC):
            qdiscs[node.interface].append(node)
        self._installed = {}
        for port, interface in interfaces.items():
            index = _find(netlink, interface)
            # The kernel's own default has no handle, and an ingress qdisc is no queue.
            if index and any(node.parent == ROOT and node.handle for node in qdiscs[index]):
                egress = [node for node in qdiscs[index] if node.kind not in ("ingress", "clsact")]
                nodes = [*egress, *netlink.dump(Family.CLASS, index), *netlink.dump(Family.FILTER, index)]
                foreign = ForeignRule(_HANDLE_PREFIX + b"%d" % port, f"queues on port {port}")
                self._installed[port] = index, self._recognise(port, index, nodes) or foreign
        return [rule for _, rule in self._installed.values()]

    def put(self, netlink: Netlink, interfaces: Mapping[int, Interface], rules: Sequence[QueueRule]) -> None:
        for rule in rules:
            if rule.port not in interfaces:
                raise DeviceError(f"{self._name} has no port {rule.port}")
            index = _find(netlink, interfaces[rule.port])
            if not index:
                raise DeviceError(
                    f"cannot set the queues of {self._name} port {rule.port}: its interface "
                    f"{interfaces[rule.port].name.decode(errors='replace')} is not in the controller's "
                    "network namespace"
                )
            nodes = _nodes(index, *_bytes_per_second(rule, self._scale))
            old_index, old = self._installed.get(rule.port, (0, None))
            if old_index == index and isinstance(old, QueueRule):
                # Changing a class or a queue's length keeps the packets that wait in it.
                sized = [node for node in nodes if node.family == Family.CLASS or node.kind == "pfifo"]
                nodes = sized if old != rule else []
            elif old_index == index:
                netlink.delete_root(index)
            if nodes:
                netlink.put(nodes)
            self._installed[rule.port] = index, rule

    def delete(self, netlink: Netlink, rules: Sequence[Rule]) -> None:
        keys = {rule.key for rule in rules}
        for port, (index, rule) in list(self._installed.items()):
            if rule.key in keys:
                netlink.delete_root(index)
                del self._installed[port]

    def counters(self, netlink: Netlink) -> dict[tuple[int, TrafficClass], QueueCount]:
        classes = {_class_id(traffic_class): traffic_class for traffic_class in TrafficClass}
        counts = {}
        for port, (index, rule) in self._installed.items():
            for node in netlink.dump(Family.CLASS, index) if isinstance(rule, QueueRule) else ():
                if node.handle in classes:
                    octets, packets, dropped, depth = _STATS.unpack_from(node.stats)
                    count = QueueCount(round(octets * self._scale), packets, dropped, None, depth)
                    counts[port, classes[node.handle]] = count
        return counts

    def _recognise(self, port: int, index: int, nodes: Sequence[Node]) -> QueueRule | None:
        rates = {
            n.handle: _class_settings(n)[0] for n in nodes if (n.family, n.kind) == (Family.CLASS, "htb")
        }
        speed = rates.get(_TRUNK, 0)
        booked = rates.get(_class_id(TrafficClass.BOOKED), 0) - _FLOOR
        secondary = rates.get(_class_id(TrafficClass.SECONDARY), 0) - _FLOOR
        if speed < _FLOOR or min(booked, secondary) < 0:
            return None
        if _essence(nodes) != _essence(_nodes(index, speed, booked, secondary)):
            return None
        return _rule(port, speed, booked, secondary, self._scale)


def _find(netlink: Netlink, interface: Interface) -> int:
    """The interface's index here, or 0. The MAC tells a remote switch's `eth0` from this machine's."""
    try:
        index, mac = netlink.find_interface(interface.name)
    except OSError as error:
        if error.errno == errno.ENODEV:
            return 0
        raise
    return index if mac == interface.mac else 0


def _bytes_per_second(rule: QueueRule, scale: float) -> tuple[int, int, int]:
    speed, booked, secondary = (
        round(bps / scale / 8) for bps in (rule.speed_bps, rule.booked_bps, rule.secondary_bps)
    )
    return max(speed, _FLOOR), booked, secondary


def _rule(port: int, speed: int, booked: int, secondary: int, scale: float) -> QueueRule:
    return QueueRule(port, round(speed * 8 * scale), round(booked * 8 * scale), round(secondary * 8 * scale))


def _class_id(traffic_class: TrafficClass) -> int:
    return _HTB | 0x10 + traffic_class


def _nodes(index: int, speed: int, booked: int, secondary: int) -> list[Node]:
    owed = {
        TrafficClass.BEST_EFFORT: max(0, speed - booked - secondary),
        TrafficClass.BOOKED: booked,
        TrafficClass.SECONDARY: secondary,
        TrafficClass.CONTROL: int(speed * _CONTROL_SHARE),
    }
    default = _class_id(TrafficClass.BEST_EFFORT) & 0xFFFF
    settings = pack_attributes({_HTB_INIT: _HTB_GLOBAL.pack(3, 10, default, 0, 0)})
    nodes = [
        Node(Family.QDISC, index, _HTB, ROOT, "htb", settings),
        _class(index, _TRUNK, ROOT, speed, speed, 0),
    ]
    for traffic_class, rate in owed.items():
        class_id = _class_id(traffic_class)
        metered = rate if traffic_class in (TrafficClass.BOOKED, TrafficClass.SECONDARY) else 0
        packets = _QUEUE_PACKETS + round(metered * BURST_S / _FRAME_BYTES)
        limit = struct.pack("=I", min(packets, _MAX_QUEUE_PACKETS))
        nodes.append(_class(index, class_id, _TRUNK, rate + _FLOOR, speed, _PRIORITY[traffic_class]))
        nodes.append(Node(Family.QDISC, index, (class_id & 0xFFFF) << 16, class_id, "pfifo", limit))
        if traffic_class != TrafficClass.BEST_EFFORT:
            nodes.append(_filter(index, 1, 0x0800, 0xFC << 16, DSCP[traffic_class] << 18, class_id))
    return [*nodes, _filter(index, 2, PROBE_ETHERTYPE, 0, 0, _class_id(TrafficClass.CONTROL))]


def _class(index: int, handle: int, parent: int, rate: int, ceiling: int, priority: int) -> Node:
    def burst_ticks(bytes_per_second: int) -> int:
        return round(max(_CLASS_BURST_S, 2 * _FRAME_BYTES / bytes_per_second) / _TICK_S)

    rates = (_ETHERNET, min(rate, ROOT), _ETHERNET, min(ceiling, ROOT))
    options = {
        _HTB_PARMS: _HTB_CLASS.pack(*rates, burst_ticks(rate), burst_ticks(ceiling), _FRAME_BYTES, priority),
        _HTB_RATE64: struct.pack("=Q", rate),
        _HTB_CEIL64: struct.pack("=Q", ceiling),
    }
    return Node(Family.CLASS, index, handle, parent, "htb", pack_attributes(options))


def _filter(index: int, priority: int, ethertype: int, mask: int, value: int, class_id: int) -> Node:
    """Matches the first word after the Ethernet header."""
    selector = struct.pack("!BxB13xII8x", 1, 1, mask, value)
    options = pack_attributes({_U32_CLASS: struct.pack("=I", class_id), _U32_SELECTOR: selector})
    return Node(Family.FILTER, index, 0, _HTB, "u32", options, priority << 16 | socket.htons(ethertype))


def _class_settings(node: Node) -> tuple[int, ...]:
    options = unpack_attributes(node.options)
    _, rate, _, ceiling, *rest = _HTB_CLASS.unpack(options[_HTB_PARMS])
    # The kernel reports the wide form only of a rate that needs it.
    wide = [struct.unpack("=Q", options.get(key, bytes(8)))[0] for key in (_HTB_RATE64, _HTB_CEIL64)]
    return max(rate, wide[0]), max(ceiling, wide[1]), *rest


def _essence(nodes: Iterable[Node]) -> set[Hashable]:
    """What decides how packets are treated, without what the kernel adds of its own."""
    essence: set[Hashable] = set()
    for node in nodes:
        place = (node.family, node.kind, node.parent)
        match node.family, node.kind:
            case Family.QDISC, "htb":
                default = _HTB_GLOBAL.unpack(unpack_attributes(node.options)[_HTB_INIT])[2]
                essence.add((place, node.handle, default))
            case Family.CLASS, "htb":
                essence.add((place, node.handle, _class_settings(node)))
            case Family.FILTER, "u32":
                options = unpack_attributes(node.options)
                # The entries without a selector are the hash tables that hold the others.
                if _U32_SELECTOR in options:
                    verdict = (options.get(_U32_CLASS), _U32_ACTION in options)
                    essence.add((place, node.info, options[_U32_SELECTOR], verdict))
            case _:
                essence.add((place, node.handle, node.options))
    return essence
