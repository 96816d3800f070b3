"""Follows one packet through the rules that the switches hold, as read from the switches themselves."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

from controller.devices.driver import SwitchDriver
from controller.devices.reference_switch import Drop, ReferenceSwitch, SwitchPacket
from controller.model.fabric import Fabric, Kind
from controller.model.grant import FibrePair
from controller.model.prefix_aggregation import nic_at
from controller.model.rules import DSCP, NextHop, RouteRule, Rule, RuleKey, Table, TrafficClass

__all__ = ["Drop", "Hop", "PacketTrace", "SwitchPacket", "trace"]

# What an agent marks keeps its class on every router, which is what the floors stand for.
_SENDING = Table.CLASSIFIER, Table.SENDER, Table.PEER, Table.FLOOR
_RECEIVING = Table.FENCE, Table.RECEIVER
_CLASS_BY_DSCP = {dscp: traffic_class for traffic_class, dscp in DSCP.items()}


class Hop(NamedTuple):
    """`out_port` is the one among `candidates` that Weft's flow hash picks, or None after a drop.

    A packet that is sprayed or balanced by flowlet may take any candidate, and so may one on a switch that
    hashes in its own way, as Open vSwitch does.
    """

    switch: int
    in_port: int
    rules: tuple[Rule, ...]
    candidates: tuple[NextHop, ...]
    out_port: int | None
    traffic_class: TrafficClass


class PacketTrace(NamedTuple):
    hops: tuple[Hop, ...]
    # A NIC.
    delivered_to: int | None
    drop: Drop | None


async def trace(
    fabric: Fabric,
    drivers: Mapping[int, SwitchDriver],
    source_nic: int,
    packet: SwitchPacket,
    *,
    cables_down: Collection[int] = (),
    circuits: Collection[FibrePair] = (),
    desired: Callable[[int], Mapping[RuleKey, Rule]] = lambda _: {},
) -> PacketTrace:
    """For a packet within its share. Raises DeviceError if a switch on the way cannot be read."""
    partner = dict(circuits) | {far: near for near, far in circuits}

    def reverse(link: int) -> int | None:
        """The link by which the far end answers, if there is light."""
        cable = link >> 1
        far = partner.get(cable) if fabric.kind[fabric.link_target[link]] == Kind.OCS else cable
        if far is None or cable in cables_down or far in cables_down:
            return None
        return link ^ 1 if far == cable else 2 * far

    # A router opens its ports and delivers to its hosts by itself, and their agents do the rest of its edge.
    not_in_router = {Table.SETTINGS, Table.PORT, Table.DELIVERY}
    for end, tables in ((source_nic, _SENDING), (nic_at(fabric, packet.destination), _RECEIVING)):
        if end is not None and fabric.nic_host.item(end) in fabric.agent_hosts:
            not_in_router.update(tables)

    hops: list[Hop] = []
    pipelines: dict[int, ReferenceSwitch] = {}
    back = reverse(2 * int(fabric.nic_cable[source_nic]))
    while back is not None:
        node, in_port = int(fabric.link_source[back]), int(fabric.link_port[back])
        if fabric.kind[node] == Kind.HOST:
            nic = int((fabric.nic_cable == back >> 1).argmax())
            arrived = nic_at(fabric, packet.destination) == nic
            return PacketTrace(tuple(hops), nic if arrived else None, None if arrived else Drop.WRONG_HOST)
        if node not in pipelines:
            own = {
                key: rule
                for key, rule in desired(node).items()
                if key[0] in not_in_router and not drivers[node].as_installed(rule)
            }
            pipelines[node] = ReferenceSwitch(own | dict((await drivers[node].read()).items()))
        far_ends = {int(fabric.link_port[link]): reverse(link) for link in fabric.links_from(node).tolist()}
        step = pipelines[node].forward(
            in_port, packet, [port for port, far in far_ends.items() if far is None]
        )
        packet = step.packet
        candidates = next((rule.next_hops for rule in step.rules if isinstance(rule, RouteRule)), ())
        if step.port is not None and not candidates:
            candidates = (NextHop(step.port, 1),)
        traffic_class = _CLASS_BY_DSCP.get(packet.dscp, TrafficClass.BEST_EFFORT)
        hops.append(
            Hop(node, in_port, step.rules, candidates, None if step.drop else step.port, traffic_class)
        )
        if step.drop or step.port is None:
            return PacketTrace(tuple(hops), None, step.drop)
        back = far_ends.get(step.port)
    return PacketTrace(tuple(hops), None, Drop.LINK_DOWN)
