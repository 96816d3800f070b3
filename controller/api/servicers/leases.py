"""LeaseService."""

from __future__ import annotations

from controller.api.servicer import Servicer, rpc
from controller.service import views
from controller.service.admission import MAX_BATCH, target
from controller.service.callers import Caller, Role
from controller.service.features.leases import Leases
from controller.service.transaction import Transaction
from intents.answers_wire import booking_to_proto
from intents.client.errors import FailedPrecondition, NotFound
from intents.errors import InputError
from intents.proto.weft.v1 import lease_service_pb2 as pb
from intents.proto.weft.v1.intent_service_pb2 import Booking
from intents.wire import time_to_proto


class LeaseServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["LeaseService"]

    @rpc(Role.TENANT)
    async def CommitIntent(self, request: pb.CommitIntentRequest, caller: Caller) -> Booking:
        tenant, leases = caller.acting_for(request.tenant), self.controller.feature(Leases)

        def commit(tx: Transaction) -> Booking:
            record = leases.commit(tx, target(tx, caller, tenant, request.name, request.etag))
            return booking_to_proto(views.booking_of(record, self.controller.enforced_by))

        return await self.write_once(request, caller, tenant, Booking, commit)

    @rpc(Role.TENANT)
    async def RenewLeases(self, request: pb.RenewLeasesRequest, caller: Caller) -> pb.RenewLeasesResponse:
        tenant, leases = caller.acting_for(request.tenant), self.controller.feature(Leases)
        if len(request.names) > MAX_BATCH:
            raise InputError(f"renew at most {MAX_BATCH:,} leases at a time", field="names")

        def renew(tx: Transaction, name: str) -> pb.Renewal:
            try:
                expires_us = leases.renew(tx, target(tx, caller, tenant, name))
            except NotFound as error:
                return pb.Renewal(name=name, reason="NOT_FOUND", message=str(error))
            except FailedPrecondition as error:
                return pb.Renewal(name=name, reason=error.reason, message=str(error))
            return pb.Renewal(name=name, renewed=True, expire_time=time_to_proto(expires_us))

        return await self.controller.transact(
            lambda tx: pb.RenewLeasesResponse(renewals=[renew(tx, name) for name in request.names])
        )


SERVICER = LeaseServicer
