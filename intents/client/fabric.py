"""`Client.fabric`: the controller's status, and what it has installed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from intents.answers import Booking, Enforcer
from intents.client.connection import Connection
from intents.proto.weft.v1 import fabric_service_pb2 as pb
from intents.proto.weft.v1.fabric_service_pb2_grpc import FabricServiceStub
from intents.wire.messages import from_message, to_message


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
    agents: int = 0
    agents_in_sync: int = 0
    # By host.
    agent_problems: Mapping[str, str] = field(default_factory=dict)
    # Where the site's monitoring is stale or silent.
    blind_spots: tuple[str, ...] = ()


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
    interface: str = ""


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
    """Each end is a host's name, or `name:k` for the NIC with that interface name or number."""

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
    in_interface: str = ""
    out_interface: str = ""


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
        self._timeout_s = connection.timeout_s

    def status(self) -> Status:
        reply = self._stub.GetStatus(pb.GetStatusRequest())
        return from_message(Status, reply, problems={each.switch: each.message for each in reply.problems})

    def explain(self, name: str, *, tenant: str = "") -> Explanation:
        request = to_message(pb.ExplainIntentRequest, name=name, tenant=tenant)
        return from_message(Explanation, self._stub.ExplainIntent(request))

    def trace(self, packet: Packet) -> Trace:
        return from_message(Trace, self._stub.TracePacket(to_message(pb.TracePacketRequest, packet=packet)))

    def rules(self, switch: str) -> tuple[SwitchRule, ...]:
        """Read from the switch itself, in a stable order."""
        reply = self._stub.ReadRules(to_message(pb.ReadRulesRequest, switch=switch))
        return tuple(from_message(SwitchRule, rule) for rule in reply.rules)

    def export_topology(self) -> str:
        """A YAML topology file, which `healing.apply_topology` takes back as no change."""
        parts = self._stub.ExportTopology(pb.ExportTopologyRequest(), timeout=self._timeout_s)
        return "".join(part.text for part in parts)
