"""What an area of the API is made of: a Servicer whose every method is an `@rpc` with the role that it needs.

A method takes `(request, caller)` and is a coroutine, or an async generator for a stream. It fails by
raising InputError or one of `intents.client.errors`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, ClassVar, TypeVar

from google.protobuf.descriptor import ServiceDescriptor
from google.protobuf.message import Message

from controller.model.records import IntentRecord
from controller.service.access.callers import Caller, Role
from controller.service.admission.bookings import check_etag
from controller.service.admission.stencilling import with_stencils
from controller.service.controller import Controller
from controller.service.planners.pool import turn_of
from controller.service.state.caveats import FALLS_SHORT
from controller.service.state.transaction import Transaction
from controller.service.state.writer import RequestKey
from intents.errors import InputError
from intents.proto.weft.v1.intent_service_pb2 import Decision

Method = TypeVar("Method", bound=Callable[..., Any])
Response = TypeVar("Response", bound=Message)

MAX_REQUEST_ID_LENGTH = 256


def rpc(role: Role) -> Callable[[Method], Method]:
    def declare(method: Method) -> Method:
        method.role = role  # type: ignore[attr-defined]
        return method

    return declare


class Servicer:
    SERVICE: ClassVar[ServiceDescriptor]

    def __init__(self, controller: Controller) -> None:
        self.controller = controller

    async def write_once(
        self,
        request: Any,
        caller: Caller,
        tenant: str,
        kind: type[Response],
        work: Callable[[Transaction], Response],
    ) -> Response:
        """Runs `work` in the writer, honouring the request's `request_id`."""
        key = _key_of(request, caller, tenant)
        if key is None:
            return await self.controller.transact(work)
        return kind.FromString(await self.controller.transact(partial(_serialised, work), key))

    async def plan_once(
        self,
        request: Any,
        caller: Caller,
        tenant: str,
        kind: type[Response],
        work: Callable[[Transaction], Response],
        budgets: int = 1,
    ) -> Response:
        """As `write_once`, for work that needs a planner. It honours `validate_only` too."""
        key, planners = _key_of(request, caller, tenant), self.controller.planners
        turn, serialised = turn_of(caller, tenant, request.ByteSize(), budgets), partial(_serialised, work)
        if request.validate_only:
            return self.caveated(kind.FromString(await planners.ask(turn, serialised)))
        return self.caveated(kind.FromString(await planners.transact(turn, serialised, key)))

    async def decide_at_once(
        self, request: Any, caller: Caller, tenant: str, work: Callable[[Transaction], Decision]
    ) -> Decision:
        """As `plan_once`, for work that is quick enough to be left to the writer."""
        turn, key = turn_of(caller, tenant, request.ByteSize()), _key_of(request, caller, tenant)
        reply = await with_stencils(self.controller.planners, turn, partial(_serialised, work), key)
        return self.caveated(Decision.FromString(reply))

    def caveated(self, response: Response) -> Response:
        """Adds to each decision in it what a planner cannot know, such as that its link state is stale."""
        switches = self.controller.switches
        falls_short = bool(switches.subnet and switches.subnet.notices())
        if caveats := switches.stale_caveats() + [FALLS_SHORT] * falls_short:
            for decision in _decisions_in(response):
                decision.caveats.extend(caveats)
        return response

    async def ended(self, request: Any, caller: Caller) -> IntentRecord | None:
        """After NotLive: the ended intent that the request names, or None if a live one has appeared."""
        record = await self.controller.find(caller, request.tenant, request.name)
        if record.live:
            return None
        check_etag(record, request.etag)
        return record


def _decisions_in(message: Message) -> Iterator[Decision]:
    if isinstance(message, Decision):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type and not field.message_type.GetOptions().map_entry:
            for each in [value] if isinstance(value, Message) else value:
                yield from _decisions_in(each)


def _serialised(work: Callable[[Transaction], Message], tx: Transaction) -> bytes:
    return work(tx).SerializeToString()


def _key_of(request: Any, caller: Caller, tenant: str) -> RequestKey | None:
    request_id: str = request.request_id
    if len(request_id) > MAX_REQUEST_ID_LENGTH or not request_id.isprintable():
        raise InputError(f"use at most {MAX_REQUEST_ID_LENGTH} printable characters", field="request_id")
    return RequestKey(tenant, request_id, _fingerprint(request, caller)) if request_id else None


def _fingerprint(request: Message, caller: Caller) -> bytes:
    # Naming one's own tenant is the same request as naming none.
    bare = type(request)()
    bare.CopyFrom(request)
    if "tenant" in bare.DESCRIPTOR.fields_by_name:
        bare.ClearField("tenant")
    # An answer to a scheduler may name other tenants, so a tenant must not get it by repeating the request.
    audience = b"tenant " if caller.role is Role.TENANT else b""
    return hashlib.sha256(
        audience + bare.DESCRIPTOR.full_name.encode() + bare.SerializeToString(deterministic=True)
    ).digest()
