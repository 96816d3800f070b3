"""`Client.advice`: where and when to book, and at whose cost. Nothing here changes anything."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from intents.advice import Opening, Placement, Preview, Victim
from intents.client.connection import Connection
from intents.model import Intent
from intents.proto.weft.v1 import advice_service_pb2 as pb
from intents.proto.weft.v1.advice_service_pb2_grpc import AdviceServiceStub
from intents.proto.weft.v1.intent_pb2 import Intent as IntentMessage
from intents.validation import validate
from intents.wire.answers import decision_from_proto, message
from intents.wire.intent import intent_to_proto, time_from_proto


class AdviceClient:
    """To be placed, an intent names its hosts by a group that nothing defines, or by `group`."""

    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(AdviceServiceStub)

    def place(
        self,
        intent: Intent,
        free_hosts: str,
        host_count: int = 0,
        *,
        avoid: Sequence[str] = (),
        group: str = "",
        tenant: str = "",
    ) -> list[Placement]:
        """The best first. A job whose degrees are all given needs no `host_count`."""
        return self._placements(
            intent, avoid, free_hosts=free_hosts, host_count=host_count, group=group, tenant=tenant
        )

    def rank(
        self,
        intent: Intent,
        candidates: Sequence[str],
        *,
        avoid: Sequence[str] = (),
        group: str = "",
        tenant: str = "",
    ) -> list[Placement]:
        """The candidates, which are host lists in rank order, with the best first."""
        return self._placements(intent, avoid, candidates=_listed(candidates), group=group, tenant=tenant)

    def window(self, intent: Intent, *, tenant: str = "") -> Opening:
        reply = self._stub.AdviseWindow(message(pb.AdviseWindowRequest, intent=_sent(intent), tenant=tenant))
        return Opening(
            _time(reply, "start_time"), _time(reply, "end_time"), decision_from_proto(reply.decision)
        )

    def preemption(self, intent: Intent, *, tenant: str = "") -> Preview:
        """Whom it would displace, if it were submitted now with `preempt`."""
        request = message(pb.PreviewPreemptionRequest, intent=_sent(intent), tenant=tenant)
        reply = self._stub.PreviewPreemption(request)
        victims = tuple(
            Victim(
                id=each.id,
                name=each.name,
                tenant=each.tenant,
                priority=each.priority,
                preempt_us=_time(each, "preempt_time"),
                held_bps=each.held_bps,
            )
            for each in reply.victims
        )
        return Preview(decision_from_proto(reply.decision), _time(reply, "start_time"), victims)

    def _placements(self, intent: Intent, avoid: Sequence[str], **fields: Any) -> list[Placement]:
        request = message(pb.AdvisePlacementRequest, intent=_sent(intent), avoid=_listed(avoid), **fields)
        return [
            Placement(
                hosts=each.hosts,
                decision=decision_from_proto(each.decision),
                bandwidth_bps=each.bandwidth_bps,
                fabric_load_bps=each.fabric_load_bps,
                avoided_hosts=each.avoided_hosts,
                candidate=each.candidate if each.HasField("candidate") else None,
            )
            for each in self._stub.AdvisePlacement(request).placements
        ]


def _sent(intent: Intent) -> IntentMessage:
    validate(intent)
    return intent_to_proto(intent)


def _listed(texts: Sequence[str]) -> Sequence[str]:
    """A lone string would otherwise be sent letter by letter."""
    return [texts] if isinstance(texts, str) else texts


def _time(reply: Any, field: str) -> int | None:
    return time_from_proto(getattr(reply, field)) if reply.HasField(field) else None
