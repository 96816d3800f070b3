"""`Client.healing`: failures, drains, recabling and what they do to bookings.

A target is `spine1`, `spine[1-2]`, `leaf1:10` (the link on a port) or `leaf1 spine1` (the links between).
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from intents.answers import Decision
from intents.client.connection import Connection
from intents.errors import InputError
from intents.model import Intent
from intents.proto.weft.v1 import healing_service_pb2 as pb
from intents.proto.weft.v1.healing_service_pb2_grpc import HealingServiceStub
from intents.wire.answers import decision_from_proto, message
from intents.wire.intent import duration_to_proto, intent_to_proto, time_to_proto

HURTFUL_EFFECTS = frozenset({"REDUCED", "UNPROTECTED", "FAILED"})


@dataclass(frozen=True, slots=True)
class Impact:
    """`effect` is MOVED, REDUCED, UNPROTECTED, RECOVERED or FAILED. Rates are the first demand's."""

    name: str
    tenant: str
    effect: str
    before_bps: int
    after_bps: int

    @property
    def hurts(self) -> bool:
        return self.effect in HURTFUL_EFFECTS


@dataclass(frozen=True, slots=True)
class Fault:
    reason: str
    message: str
    links: tuple[str, ...]
    since_us: int


@dataclass(frozen=True, slots=True)
class Drain:
    """`state` is SCHEDULED, DRAINING, DRAINED or NEEDED."""

    target: str
    state: str
    start_us: int
    end_us: int | None
    reason: str
    author: str


@dataclass(frozen=True, slots=True)
class Health:
    faults: tuple[Fault, ...]
    drains: tuple[Drain, ...]
    unreachable: tuple[str, ...]
    miswiring: tuple[str, ...]
    hurt: tuple[Impact, ...]


@dataclass(frozen=True, slots=True)
class DrainOutcome:
    accepted: bool
    drains: tuple[Drain, ...]
    impacts: tuple[Impact, ...]


@dataclass(frozen=True, slots=True)
class Delivery:
    """The part of an intent's traffic that arrives in the twin. A new intent has no `before_repair`."""

    name: str
    tenant: str
    before_repair: float | None
    after_repair: float


@dataclass(frozen=True, slots=True)
class Forecast:
    impacts: tuple[Impact, ...]
    decisions: tuple[Decision, ...]
    deliveries: tuple[Delivery, ...]


@dataclass(frozen=True, slots=True)
class TopologyChange:
    action: str
    kind: str
    name: str
    detail: str


@dataclass(frozen=True, slots=True)
class Recabling:
    accepted: bool
    changes: tuple[TopologyChange, ...]
    impacts: tuple[Impact, ...]
    notes: tuple[str, ...]


class HealingClient:
    """Without `force`, a change that would hurt an intent is not made, and `accepted` is false."""

    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(HealingServiceStub)

    def health(self) -> Health:
        reply = self._stub.GetHealth(pb.GetHealthRequest())
        faults = (Fault(f.reason, f.message, tuple(f.links), f.since.ToMicroseconds()) for f in reply.faults)
        return Health(
            tuple(faults),
            tuple(map(_drain, reply.drains)),
            tuple(reply.unreachable),
            tuple(reply.miswiring),
            _impacts(reply.hurt),
        )

    def drain(
        self,
        target: str,
        *,
        start_us: int | None = None,
        end_us: int | None = None,
        duration_us: int | None = None,
        reason: str = "",
        force: bool = False,
        validate_only: bool = False,
    ) -> DrainOutcome:
        if end_us is not None and duration_us is not None:
            raise InputError("give an end or a duration, not both", field="end")
        request = message(
            pb.CreateDrainRequest,
            target=target,
            start_time=time_to_proto(start_us),
            end_time=time_to_proto(end_us),
            duration=duration_to_proto(duration_us),
            reason=reason,
            force=force,
            validate_only=validate_only,
        )
        return _outcome(self._stub.CreateDrain(request))

    def undrain(self, target: str, *, validate_only: bool = False) -> DrainOutcome:
        request = message(pb.DeleteDrainRequest, target=target, validate_only=validate_only)
        return _outcome(self._stub.DeleteDrain(request))

    def what_if(
        self,
        *,
        fail: Sequence[str] = (),
        drain: Sequence[str] = (),
        intents: Sequence[Intent] = (),
        tenant: str = "",
    ) -> Forecast:
        asked = [intent_to_proto(intent) for intent in intents]
        reply = self._stub.WhatIf(
            message(pb.WhatIfRequest, fail=fail, drain=drain, intents=asked, tenant=tenant)
        )
        deliveries = (
            Delivery(
                d.name, d.tenant, d.before_repair if d.HasField("before_repair") else None, d.after_repair
            )
            for d in reply.deliveries
        )
        return Forecast(
            _impacts(reply.impacts), tuple(map(decision_from_proto, reply.decisions)), tuple(deliveries)
        )

    def apply_topology(
        self,
        text: str,
        *,
        default_speed_bps: int | None = None,
        force: bool = False,
        validate_only: bool = False,
    ) -> Recabling:
        """`text` is the whole of a topology file."""
        request = message(
            pb.ApplyTopologyRequest,
            text=text,
            default_speed_bps=default_speed_bps,
            force=force,
            validate_only=validate_only,
        )
        reply = self._stub.ApplyTopology(request)
        changes = (TopologyChange(each.action, each.kind, each.name, each.detail) for each in reply.changes)
        return Recabling(reply.accepted, tuple(changes), _impacts(reply.impacts), tuple(reply.notes))


def _impacts(impacts: Iterable[pb.Impact]) -> tuple[Impact, ...]:
    return tuple(
        Impact(each.name, each.tenant, each.effect, each.before_bps, each.after_bps) for each in impacts
    )


def _drain(drain: pb.Drain) -> Drain:
    end_us = drain.end_time.ToMicroseconds() if drain.HasField("end_time") else None
    return Drain(
        drain.target, drain.state, drain.start_time.ToMicroseconds(), end_us, drain.reason, drain.author
    )


def _outcome(reply: pb.DrainOutcome) -> DrainOutcome:
    return DrainOutcome(reply.accepted, tuple(map(_drain, reply.drains)), _impacts(reply.impacts))
