"""IntentService."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from controller.api import page_tokens
from controller.api.servicer import Servicer, rpc
from controller.model.fabric import Fabric
from controller.model.records import EventRecord, IntentRecord
from controller.service.access.callers import Caller, Role
from controller.service.admission.amendment import Amendment
from controller.service.state import views
from controller.service.state.transaction import Transaction
from intents.answers import Decision
from intents.client.errors import FailedPrecondition
from intents.errors import InputError
from intents.model import BOOKED, MAX, State
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.wire.answers import booking_to_proto, decision_to_proto, enforcer_to_proto, within_batch
from intents.wire.intent import (
    duration_from_proto,
    enum_from_proto,
    enum_to_proto,
    intent_from_proto,
    time_from_proto,
    time_to_proto,
)

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
_WATCH = "watch"


class IntentServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["IntentService"]

    @rpc(Role.TENANT)
    async def CreateIntent(self, request: pb.CreateIntentRequest, caller: Caller) -> pb.Decision:
        tenant = caller.acting_for(request.tenant)

        def create(tx: Transaction) -> pb.Decision:
            decision = self.controller.admission.create(tx, caller, tenant, intent_from_proto(request.intent))
            return _decision(decision, request.validate_only)

        return await self.write_once(request, caller, tenant, pb.Decision, create)

    @rpc(Role.TENANT)
    async def BatchCreateIntents(
        self, request: pb.BatchCreateIntentsRequest, caller: Caller
    ) -> pb.BatchCreateIntentsResponse:
        tenant = caller.acting_for(request.tenant)

        def create(tx: Transaction) -> pb.BatchCreateIntentsResponse:
            intents = []
            for index, intent in enumerate(request.intents):
                with within_batch(index):
                    intents.append(intent_from_proto(intent))
            decisions = self.controller.admission.create_batch(
                tx, caller, tenant, intents, request.allow_partial
            )
            return pb.BatchCreateIntentsResponse(
                decisions=[_decision(decision, request.validate_only) for decision in decisions]
            )

        return await self.write_once(request, caller, tenant, pb.BatchCreateIntentsResponse, create)

    @rpc(Role.VIEWER)
    async def GetIntent(self, request: pb.GetIntentRequest, caller: Caller) -> pb.Booking:
        return self._booking(await self.controller.find(caller, request.tenant, request.name))

    @rpc(Role.VIEWER)
    async def ListIntents(self, request: pb.ListIntentsRequest, caller: Caller) -> pb.ListIntentsResponse:
        if request.page_size < 0:
            raise InputError("must not be negative", field="page_size")
        size = min(request.page_size or DEFAULT_PAGE_SIZE, MAX_PAGE_SIZE)
        tenant = caller.scope(request.tenant)
        states = sorted({enum_from_proto(State, state) for state in request.states})
        purpose = f"list {','.join(states)} {tenant or ''}"
        after, sequence = 0, self.controller.journal.last_sequence
        if request.page_token:
            after, sequence = page_tokens.unseal(purpose, request.page_token, "page_token")

        def read() -> pb.ListIntentsResponse:
            store = self.controller.store
            records = store.list_intents(after_number=after, limit=size + 1, tenant=tenant, states=states)
            more = len(records) > size
            return pb.ListIntentsResponse(
                bookings=map(self._booking, records[:size]),
                next_page_token=page_tokens.seal(purpose, records[size - 1].number, sequence) if more else "",
                resume_token=page_tokens.seal(_WATCH, sequence),
            )

        return await asyncio.to_thread(read)

    @rpc(Role.TENANT)
    async def AmendIntent(self, request: pb.AmendIntentRequest, caller: Caller) -> pb.Decision:
        tenant = caller.acting_for(request.tenant)

        def amend(tx: Transaction) -> pb.Decision:
            decide = partial(
                self.controller.admission.amend, tx, caller, tenant, request.name, etag=request.etag
            )
            decision = decide(amendment := _amendment(request, tx.fabric))
            if request.max and decision.reason == "RATE_QUOTA" and decision.max_bandwidth_bps:
                decision = decide(replace(amendment, quota_bps=decision.max_bandwidth_bps))
            return _decision(decision, request.validate_only)

        return await self.write_once(request, caller, tenant, pb.Decision, amend)

    @rpc(Role.TENANT)
    async def CancelIntent(self, request: pb.CancelIntentRequest, caller: Caller) -> pb.Booking:
        tenant = caller.acting_for(request.tenant)

        def cancel(tx: Transaction) -> pb.Booking:
            return self._booking(
                self.controller.admission.cancel(tx, caller, tenant, request.name, request.etag)
            )

        return await self.write_once(request, caller, tenant, pb.Booking, cancel)

    @rpc(Role.VIEWER)
    async def WatchIntents(
        self, request: pb.WatchIntentsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchIntentsResponse]:
        tenant, journal = caller.scope(request.tenant), self.controller.journal
        after = journal.last_sequence
        if request.resume_token:
            (after,) = page_tokens.unseal(_WATCH, request.resume_token, "resume_token")
        if after > journal.last_sequence:
            message = "the resume token is from another database, or a later copy of this one; list again"
            raise FailedPrecondition("RESUME_TOKEN_AHEAD", message)
        yield pb.WatchIntentsResponse(resume_token=page_tokens.seal(_WATCH, after))
        async for event in journal.follow(after):
            names = (event.details.get("id"), event.details.get("name"))
            if tenant in (None, event.tenant) and (not request.name or request.name in names):
                token = page_tokens.seal(_WATCH, event.sequence)
                yield pb.WatchIntentsResponse(event=self._event(event), resume_token=token)

    def _booking(self, record: IntentRecord) -> pb.Booking:
        return booking_to_proto(views.booking_of(record, self.controller.enforced_by))

    def _event(self, event: EventRecord) -> pb.Event:
        return pb.Event(
            sequence=event.sequence,
            time=time_to_proto(event.time_us),
            kind=event.kind,
            id=event.details.get("id", ""),
            name=event.details.get("name", ""),
            tenant=event.tenant,
            state=enum_to_proto(event.state),
            reason=event.reason,
            message=event.message,
            enforced_by=enforcer_to_proto(self.controller.enforced_by),
        )


def _amendment(request: pb.AmendIntentRequest, fabric: Fabric) -> Amendment:
    has = request.HasField
    return Amendment(
        fabric=fabric,
        demand=request.demand if has("demand") else None,
        bandwidth_bps=request.bandwidth_bps if has("bandwidth_bps") else None,
        percent=request.percent if has("percent") else MAX if request.max else None,
        limit=request.limit_bps if has("limit_bps") else BOOKED if request.limit_to_booked else None,
        no_limit=request.no_limit,
        members=tuple(request.members),
        groups=dict(request.groups),
        end_us=time_from_proto(request.end_time) if has("end_time") else None,
        duration_us=duration_from_proto(request.duration) if has("duration") else None,
        until_cancelled=request.until_cancelled,
    )


def _decision(decision: Decision, validate_only: bool) -> pb.Decision:
    return decision_to_proto(replace(decision, booking=None) if validate_only else decision)
