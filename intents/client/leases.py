"""`Client.leases`: commits holds and renews leases."""

from __future__ import annotations

from dataclasses import dataclass

from intents.answers import Booking
from intents.client.connection import Connection
from intents.proto.weft.v1 import lease_service_pb2 as pb
from intents.proto.weft.v1.lease_service_pb2_grpc import LeaseServiceStub
from intents.wire.messages import from_message, to_message


@dataclass(frozen=True, slots=True, kw_only=True)
class Renewal:
    """Has `expires_us` if it was renewed, and otherwise the reason why not."""

    name: str
    renewed: bool
    expires_us: int | None = None
    reason: str = ""
    message: str = ""


class LeaseClient:
    def __init__(self, connection: Connection) -> None:
        self._stub = connection.stub(LeaseServiceStub)

    def commit(self, name: str, *, etag: str = "", request_id: str = "", tenant: str = "") -> Booking:
        """Turns a hold into a booking. Raises FailedPrecondition if it has lapsed or ended."""
        request = to_message(
            pb.CommitIntentRequest, name=name, etag=etag, request_id=request_id, tenant=tenant
        )
        return from_message(Booking, self._stub.CommitIntent(request))

    def renew(self, *names: str, tenant: str = "") -> list[Renewal]:
        """One answer for each name or id. A lease that is lost raises nothing: look at `renewed`."""
        reply = self._stub.RenewLeases(to_message(pb.RenewLeasesRequest, names=names, tenant=tenant))
        return [from_message(Renewal, each) for each in reply.renewals]
