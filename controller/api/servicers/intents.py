"""IntentService."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial

from controller.api.servicer import Servicer, rpc
from controller.api.servicers import listing
from controller.model.grant import Refusal
from controller.model.records import IntentRecord
from controller.planning.admission.admission_control import is_small
from controller.service.access.callers import Caller, Role
from controller.service.admission.amendment import Amendment
from controller.service.admission.bookings import (
    MAX_BATCH,
    Admission,
    NeedsPlanner,
    NotLive,
    check_batch_size,
    too_late_to_amend,
)
from controller.service.planners.pool import OverBudget
from controller.service.state import views
from controller.service.state.transaction import Transaction
from intents.answers import Decision
from intents.errors import InputError
from intents.model import Intent
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.wire.batches import within_batch
from intents.wire.messages import from_message, to_message

_INTENTS_PER_BUDGET = 1000
_SMALL_REQUEST_BYTES = 1024


class IntentServicer(Servicer):
    SERVICE = pb.DESCRIPTOR.services_by_name["IntentService"]

    @rpc(Role.TENANT)
    async def CreateIntent(self, request: pb.CreateIntentRequest, caller: Caller) -> pb.Decision:
        tenant = caller.acting_for(request.tenant)
        admission = self.controller.admission
        try:
            if small := self._small_intent(request):
                with suppress(NeedsPlanner):
                    at_once = partial(_create_at_once, admission, tenant, small)
                    return await self.decide_at_once(request, caller, tenant, at_once)
            create = partial(_create, admission, caller, tenant, request)
            return await self.plan_once(request, caller, tenant, pb.Decision, create)
        except OverBudget as error:
            return self._over_budget(request.intent.name, error)

    @rpc(Role.TENANT)
    async def BatchCreateIntents(
        self, request: pb.BatchCreateIntentsRequest, caller: Caller
    ) -> pb.BatchCreateIntentsResponse:
        tenant, kind = caller.acting_for(request.tenant), pb.BatchCreateIntentsResponse
        check_batch_size(len(request.intents))
        create = partial(_create_batch, self.controller.admission, caller, tenant, request)
        budgets = math.ceil(len(request.intents) / _INTENTS_PER_BUDGET)
        try:
            return await self.plan_once(request, caller, tenant, kind, create, budgets)
        except OverBudget as error:
            return kind(decisions=[self._over_budget(each.name, error) for each in request.intents])

    @rpc(Role.VIEWER)
    async def GetIntent(self, request: pb.GetIntentRequest, caller: Caller) -> pb.Booking:
        return self._booking(await self.controller.find(caller, request.tenant, request.name))

    @rpc(Role.VIEWER)
    async def ListIntents(self, request: pb.ListIntentsRequest, caller: Caller) -> pb.ListIntentsResponse:
        return await listing.list_intents(self.controller, request, caller)

    @rpc(Role.TENANT)
    async def AmendIntent(self, request: pb.AmendIntentRequest, caller: Caller) -> pb.Decision:
        tenant = caller.acting_for(request.tenant)
        amend = partial(_amend, self.controller.admission, caller, tenant, request)
        while True:
            try:
                return await self.plan_once(request, caller, tenant, pb.Decision, amend)
            except OverBudget as error:
                return self._over_budget(request.name, error)
            except NotLive:
                if record := await self.ended(request, caller):
                    raise too_late_to_amend(record) from None

    @rpc(Role.TENANT)
    async def CancelIntent(self, request: pb.CancelIntentRequest, caller: Caller) -> pb.Booking:
        tenant = caller.acting_for(request.tenant)

        def cancel(tx: Transaction) -> pb.Booking:
            return self._booking(
                self.controller.admission.cancel(tx, caller, tenant, request.name, request.etag)
            )

        while True:
            with suppress(NotLive):
                return await self.write_once(request, caller, tenant, pb.Booking, cancel)
            if record := await self.ended(request, caller):
                break
        booking = self._booking(record)
        return await self.write_once(request, caller, tenant, pb.Booking, lambda _: booking)

    @rpc(Role.TENANT)
    async def BatchCancelIntents(
        self, request: pb.BatchCancelIntentsRequest, caller: Caller
    ) -> pb.BatchCancelIntentsResponse:
        tenant, kind = caller.acting_for(request.tenant), pb.BatchCancelIntentsResponse
        if not 1 <= len(request.names) <= MAX_BATCH:
            raise InputError(f"give from 1 to {MAX_BATCH:,} names", field="names")
        found = {name: await self.controller.find(caller, request.tenant, name) for name in request.names}

        def cancel(tx: Transaction) -> pb.BatchCancelIntentsResponse:
            for name in request.names:
                with suppress(NotLive):
                    found[name] = self.controller.admission.cancel(tx, caller, tenant, found[name].id)
            return kind(bookings=[self._booking(found[name]) for name in request.names])

        return await self.write_once(request, caller, tenant, kind, cancel)

    @rpc(Role.VIEWER)
    async def WatchIntents(
        self, request: pb.WatchIntentsRequest, caller: Caller
    ) -> AsyncIterator[pb.WatchIntentsResponse]:
        async with aclosing(listing.watch_intents(self.controller, request, caller)) as responses:
            async for response in responses:
                yield response

    def _small_intent(self, request: pb.CreateIntentRequest) -> Intent | None:
        if request.validate_only or request.ByteSize() > _SMALL_REQUEST_BYTES:
            return None
        try:
            intent = from_message(Intent, request.intent)
        except InputError:
            # A planner will say so, once the request's id has been looked up.
            return None
        return intent if is_small(self.controller.fabric, intent) else None

    def _booking(self, record: IntentRecord) -> pb.Booking:
        return to_message(pb.Booking, self.controller.booking_of(record))

    def _over_budget(self, name: str, error: OverBudget) -> pb.Decision:
        refusal = Refusal(reason=error.reason, message=str(error))
        controller = self.controller
        return to_message(
            pb.Decision, views.decision_of(controller.fabric, name, refusal, (), controller.enforced_by)
        )


def _create(
    admission: Admission, caller: Caller, tenant: str, request: pb.CreateIntentRequest, tx: Transaction
) -> pb.Decision:
    decision = admission.create(tx, caller, tenant, from_message(Intent, request.intent))
    return _decision(decision, request.validate_only)


def _create_at_once(admission: Admission, tenant: str, intent: Intent, tx: Transaction) -> pb.Decision:
    return to_message(pb.Decision, admission.create_at_once(tx, tenant, intent))


def _create_batch(
    admission: Admission, caller: Caller, tenant: str, request: pb.BatchCreateIntentsRequest, tx: Transaction
) -> pb.BatchCreateIntentsResponse:
    intents = []
    for index, intent in enumerate(request.intents):
        with within_batch(index):
            intents.append(from_message(Intent, intent))
    decisions = admission.create_batch(tx, caller, tenant, intents, request.allow_partial)
    return pb.BatchCreateIntentsResponse(
        decisions=[_decision(each, request.validate_only) for each in decisions]
    )


def _amend(
    admission: Admission, caller: Caller, tenant: str, request: pb.AmendIntentRequest, tx: Transaction
) -> pb.Decision:
    decide = partial(admission.amend, tx, caller, tenant, request.name, etag=request.etag)
    decision = decide(amendment := from_message(Amendment, request, fabric=tx.fabric, quota_bps=None))
    if request.max and decision.reason == "RATE_QUOTA" and decision.max_bandwidth_bps:
        decision = decide(replace(amendment, quota_bps=decision.max_bandwidth_bps))
    return _decision(decision, request.validate_only)


def _decision(decision: Decision, validate_only: bool) -> pb.Decision:
    return to_message(pb.Decision, replace(decision, booking=None) if validate_only else decision)
