"""`Client.fabric`: the controller's status, and what it has installed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from intents.answers import Booking, Enforcer
from intents.client.connection import Connection
from intents.proto.weft.v1 import fabric_service_pb2 as pb
from intents.proto.weft.v1.fabric_service_pb2_grpc import FabricServiceStub
from intents.wire.answers import booking_from_proto, enforcer_from_proto, message


@dataclass(frozen=True, slots=True, kw_only=True)
class Status:
    """`problems` says, by switch, why it is not in sync. The two counts of rules are since the start."""

    version: str
    enforced_by: Enforcer
    started_us: int
    hosts: int
    switches: int
    links: int
    scale: float
    switches_in_sync: int
    problems: Mapping[str, str]
    intents: Mapping[str, int]
    rules_written: int
    drift_repaired: int


@dataclass(frozen=True, slots=True)
class SwitchRule:
    switch: str
    table: str
    text: str


@dataclass(frozen=True, slots=True)
class PathHop:
    """`toward` is a leaf, or empty for every other leaf."""

    label: int
    toward: str
    switch: str
    port: int
    next_switch: str
    weight: int


@dataclass(frozen=True, slots=True)
class QueueShare:
    link: str
    booked_bps: int
    speed_bps: int


@dataclass(frozen=True, slots=True)
class Explanation:
    booking: Booking
    paths: tuple[PathHop, ...]
    rules: tuple[SwitchRule, ...]
    queues: tuple[QueueShare, ...]
    truncated: bool


@dataclass(frozen=True, slots=True)
class Packet:
    """Each end is a host's name, or `name:k` for its NIC k."""

    source: str
    destination: str
    protocol: int = 6
    source_port: int = 0
    destination_port: int = 0
    dscp: int = 0


@dataclass(frozen=True, slots=True)
class TraceHop:
    switch: str
    in_port: int
    out_port: int
    queue: str
    rules: tuple[SwitchRule, ...]


@dataclass(frozen=True, slots=True)
class Trace:
    """`intent` is empty for best effort."""

    hops: tuple[TraceHop, ...]
    delivered: bool
    drop_reason: str
    intent: str
    enforced_by: Enforcer


class FabricClient:
    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(FabricServiceStub)

    def status(self) -> Status:
        reply = self._stub.GetStatus(pb.GetStatusRequest())
        return Status(
            version=reply.version,
            enforced_by=enforcer_from_proto(reply.enforced_by),
            started_us=reply.start_time.ToMicroseconds(),
            hosts=reply.hosts,
            switches=reply.switches,
            links=reply.links,
            scale=reply.scale,
            switches_in_sync=reply.switches_in_sync,
            problems={problem.switch: problem.message for problem in reply.problems},
            intents=dict(sorted(reply.intents.items())),
            rules_written=reply.rules_written,
            drift_repaired=reply.drift_repaired,
        )

    def explain(self, name: str, *, tenant: str = "") -> Explanation:
        reply = self._stub.ExplainIntent(message(pb.ExplainIntentRequest, name=name, tenant=tenant))
        return Explanation(
            booking_from_proto(reply.booking),
            tuple(PathHop(h.label, h.toward, h.switch, h.port, h.next_switch, h.weight) for h in reply.paths),
            _rules(reply.rules),
            tuple(QueueShare(queue.link, queue.booked_bps, queue.speed_bps) for queue in reply.queues),
            reply.truncated,
        )

    def trace(self, packet: Packet) -> Trace:
        reply = self._stub.TracePacket(pb.TracePacketRequest(packet=packet_to_proto(packet)))
        return Trace(
            tuple(TraceHop(h.switch, h.in_port, h.out_port, h.queue, _rules(h.rules)) for h in reply.hops),
            reply.delivered,
            reply.drop_reason,
            reply.intent,
            enforcer_from_proto(reply.enforced_by),
        )

    def rules(self, switch: str) -> tuple[SwitchRule, ...]:
        """Read from the switch itself, in a stable order."""
        return _rules(self._stub.ReadRules(message(pb.ReadRulesRequest, switch=switch)).rules)


def packet_to_proto(packet: Packet) -> pb.Packet:
    return message(
        pb.Packet,
        source=packet.source,
        destination=packet.destination,
        protocol=packet.protocol,
        source_port=packet.source_port,
        destination_port=packet.destination_port,
        dscp=packet.dscp,
    )


def _rules(rules: Iterable[pb.SwitchRule]) -> tuple[SwitchRule, ...]:
    return tuple(SwitchRule(rule.switch, rule.table, rule.text) for rule in rules)
