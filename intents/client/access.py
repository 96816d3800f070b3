"""`Client.access`: tokens, quotas and the audit log."""

from __future__ import annotations

import json
from collections.abc import Iterator

from intents.access import AuditEffect, AuditEntry, Quota, Token
from intents.client.connection import Connection
from intents.proto.weft.v1 import access_service_pb2 as pb
from intents.proto.weft.v1.access_service_pb2_grpc import AccessServiceStub
from intents.wire.access import quota_from_proto, quota_to_proto
from intents.wire.answers import message
from intents.wire.intent import duration_to_proto, time_from_proto, time_to_proto
from intents.wire.mirroring import from_message


class AccessClient:
    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(AccessServiceStub)

    def create_token(
        self, name: str, role: str, *, tenant: str = "", lifetime_us: int | None = None
    ) -> tuple[Token, str]:
        """The token and its secret, which cannot be had again."""
        request = message(
            pb.CreateTokenRequest,
            name=name,
            role=role,
            tenant=tenant,
            lifetime=duration_to_proto(lifetime_us),
        )
        reply = self._stub.CreateToken(request)
        return from_message(Token, reply.token), reply.secret

    def tokens(self) -> list[Token]:
        return [from_message(Token, each) for each in self._stub.ListTokens(pb.ListTokensRequest()).tokens]

    def revoke_token(self, name: str) -> Token:
        return from_message(Token, self._stub.RevokeToken(message(pb.RevokeTokenRequest, name=name)))

    def set_quota(self, quota: Quota) -> Quota:
        """Replaces the whole of the tenant's quota."""
        return quota_from_proto(self._stub.SetQuota(pb.SetQuotaRequest(quota=quota_to_proto(quota))))

    def delete_quota(self, tenant: str) -> Quota:
        return quota_from_proto(self._stub.DeleteQuota(message(pb.DeleteQuotaRequest, tenant=tenant)))

    def quotas(self, tenant: str = "") -> list[Quota]:
        """All that the caller may see, or the one that applies to `tenant`, if any does."""
        reply = self._stub.ListQuotas(message(pb.ListQuotasRequest, tenant=tenant))
        return list(map(quota_from_proto, reply.quotas))

    def audit(self, *, actor: str = "", since_us: int | None = None) -> Iterator[AuditEntry]:
        """The newest first. Pages are fetched as they are needed."""
        request = message(pb.ListAuditEntriesRequest, actor=actor, since_time=time_to_proto(since_us))
        while True:
            reply = self._stub.ListAuditEntries(request)
            yield from map(_entry, reply.entries)
            if not reply.next_page_token:
                return
            request.page_token = reply.next_page_token


def _entry(entry: pb.AuditEntry) -> AuditEntry:
    return AuditEntry(
        sequence=entry.sequence,
        time_us=time_from_proto(entry.time),
        actor=entry.actor,
        role=entry.role,
        peer=entry.peer,
        method=entry.method,
        request=json.loads(entry.request_json or "null"),
        effects=tuple(from_message(AuditEffect, each) for each in entry.effects),
    )
