"""IntentService."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial

from controller.api import page_tokens
from controller.api.servicer import Servicer, rpc
from controller.model.records import EventRecord, IntentRecord
from controller.service.access.callers import Caller, Role
from controller.service.admission.amendment import Amendment
from controller.service.state import views
from controller.service.state.transaction import Transaction
from intents.answers import Decision
from intents.client.errors import FailedPrecondition
from intents.errors import InputError
from intents.model import Intent, State
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.wire.batches import within_batch
from intents.wire.messages import from_message, read_field, to_message

DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 1000
_WATCH = "watch"


class IntentServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["IntentService"]

    @rpc(Role.TENANT)
    async def CreateIntent(self, request: pb.CreateIntentRequest, caller: Caller) -> pb.Decision:
        tenant = caller.acting_for(request.tenant)

        def create(tx: Transaction) -> pb.Decision:
            decision = self.controller.admission.create(
                tx, caller, tenant, from_message(Intent, request.intent)
            )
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
                    intents.append(from_message(Intent, intent))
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
        states = sorted(set(read_field(request, "states", tuple[State, ...])))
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
            decision = decide(amendment := from_message(Amendment, request, fabric=tx.fabric, quota_bps=None))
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
        return to_message(pb.Booking, views.booking_of(record, self.controller.enforced_by))

    def _event(self, event: EventRecord) -> pb.Event:
        return to_message(
            pb.Event,
            sequence=event.sequence,
            time_us=event.time_us,
            kind=event.kind,
            id=event.details.get("id", ""),
            name=event.details.get("name", ""),
            tenant=event.tenant,
            state=event.state,
            reason=event.reason,
            message=event.message,
            enforced_by=self.controller.enforced_by,
        )


def _decision(decision: Decision, validate_only: bool) -> pb.Decision:
    return to_message(pb.Decision, replace(decision, booking=None) if validate_only else decision)
