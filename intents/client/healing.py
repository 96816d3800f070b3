"""`Client.healing`: failures, drains, recabling and what they do to bookings.

A target is `spine1`, `spine[1-2]`, `leaf1:10` (the link on a port) or `leaf1 spine1` (the links between).
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from intents.answers import Decision
from intents.client.connection import Connection
from intents.errors import InputError
from intents.model import Intent
from intents.proto.weft.v1 import healing_service_pb2 as pb
from intents.proto.weft.v1.healing_service_pb2_grpc import HealingServiceStub
from intents.wire.messages import from_message, to_message

HURTFUL_EFFECTS = frozenset({"REDUCED", "UNPROTECTED", "FAILED"})


@dataclass(frozen=True, slots=True)
class Impact:
    """`effect` is MOVED, KEPT, REDUCED, UNPROTECTED, RECOVERED or FAILED. Rates are the first demand's."""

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
    # The one that is down, for SWITCH_DOWN.
    switch: str = ""


@dataclass(frozen=True, slots=True)
class Drain:
    """`state` is SCHEDULED, DRAINING, DRAINED or NEEDED, or in shadow NOT_ENFORCED."""

    target: str
    state: str
    start_us: int
    end_us: int | None
    reason: str
    author: str
    # For a drain of hosts: the live intents that name one of them during it, as TENANT/NAME.
    holders: tuple[str, ...] = ()
    # Taking it away now hurts no booking, and cuts off nothing but drained hosts.
    removable: bool = False


@dataclass(frozen=True, slots=True)
class Health:
    faults: tuple[Fault, ...]
    drains: tuple[Drain, ...]
    unreachable: tuple[str, ...]
    miswiring: tuple[str, ...]
    hurt: tuple[Impact, ...]
    # By host.
    agent_problems: Mapping[str, str] = field(default_factory=dict)
    # Where the site's monitoring is stale or silent.
    blind_spots: tuple[str, ...] = ()
    # On InfiniBand: fences and floors that are not fully kept, and links that wait or lose.
    warnings: tuple[str, ...] = ()
    # By optical switch: why it does not answer, or which of its ports and circuits have failed.
    optical_problems: Mapping[str, str] = field(default_factory=dict)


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
    # What Weft does not control or know.
    caveats: tuple[str, ...] = ()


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
        return from_message(Health, self._stub.GetHealth(pb.GetHealthRequest()))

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
        request = to_message(
            pb.CreateDrainRequest,
            target=target,
            start_us=start_us,
            end_us=end_us,
            duration_us=duration_us,
            reason=reason,
            force=force,
            validate_only=validate_only,
        )
        return from_message(DrainOutcome, self._stub.CreateDrain(request))

    def undrain(self, target: str, *, validate_only: bool = False) -> DrainOutcome:
        request = to_message(pb.DeleteDrainRequest, target=target, validate_only=validate_only)
        return from_message(DrainOutcome, self._stub.DeleteDrain(request))

    def set_withdrawn(self, withdrawn: bool) -> None:
        """Withdraws every route that was announced to a site's routers, or steers again."""
        self._stub.SetWithdrawn(pb.SetWithdrawnRequest(withdrawn=withdrawn))

    def what_if(
        self,
        *,
        fail: Sequence[str] = (),
        drain: Sequence[str] = (),
        intents: Sequence[Intent] = (),
        tenant: str = "",
    ) -> Forecast:
        request = to_message(pb.WhatIfRequest, fail=fail, drain=drain, intents=intents, tenant=tenant)
        return from_message(Forecast, self._stub.WhatIf(request))

    def apply_topology(
        self,
        text: str,
        *,
        default_speed_bps: int | None = None,
        force: bool = False,
        validate_only: bool = False,
    ) -> Recabling:
        """`text` is the whole of a topology file."""
        request = to_message(
            pb.ApplyTopologyRequest,
            text=text,
            default_speed_bps=default_speed_bps,
            force=force,
            validate_only=validate_only,
        )
        return from_message(Recabling, self._stub.ApplyTopology(request))
