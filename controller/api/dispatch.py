"""Wraps each method of a servicer with authentication, limits, auditing and typed errors."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeAlias
from urllib.parse import unquote

import grpc
from google.protobuf import any_pb2, message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError

from controller.api.authentication import Authenticator
from controller.api.limits import ReplyRate, Watchers
from controller.api.servicer import Servicer
from controller.service.access.callers import Role
from controller.service.planners.pool import while_allowed
from controller.service.state.audit import Call, on_behalf_of
from controller.service.state.writer import FabricReplaced
from controller.store import StoreError
from intents.client.errors import DETAILS_KEY, ERROR_INFO_URL, ApiError, FailedPrecondition, Unavailable
from intents.errors import InputError, WeftError
from intents.proto.weft.v1.errors_pb2 import ErrorDetail, ErrorStatus

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
_Trailers: TypeAlias = tuple[tuple[str, bytes]]
FindServicer: TypeAlias = Callable[[type[Servicer]], Awaitable[Servicer]]

# An error travels in trailers, of which clients take only 8 KiB, and a message may quote a user's input.
_MAX_TEXT_BYTES = 1000
_CHECK_TOKEN_S = 1.0


def handler_of(
    kind: type[Servicer], find_servicer: FindServicer, authenticator: Authenticator, watchers: Watchers
) -> grpc.GenericRpcHandler:
    """`find_servicer` raises while this controller does not lead."""
    handlers = {
        method.name: _method_handler(kind, method, find_servicer, authenticator, watchers)
        for method in kind.SERVICE.methods
    }
    return grpc.method_handlers_generic_handler(kind.SERVICE.full_name, handlers)


def _method_handler(
    kind: type[Servicer],
    method: MethodDescriptor,
    find_servicer: FindServicer,
    authenticator: Authenticator,
    watchers: Watchers,
) -> grpc.RpcMethodHandler[Any, Any]:
    serve: Callable[..., Any] = getattr(kind, method.name)
    role = getattr(serve, "role", None)
    if not isinstance(role, Role):
        raise TypeError(f"{method.full_name} must declare its role with @rpc")
    request_type = message_factory.GetMessageClass(method.input_type)
    encode = message_factory.GetMessageClass(method.output_type).SerializeToString
    # For each method, so that a listing delays no renewal.
    replies = ReplyRate()

    # Only after authentication, so that a stranger's bytes are never parsed.
    def decode(raw: bytes) -> Any:
        try:
            return request_type.FromString(raw)
        except DecodeError:
            raise InputError(f"the request is not a valid {method.input_type.name}") from None

    async def answer(context: Context) -> Any:
        authorization = _authorization(context)
        caller, raw = await authenticator.receive(authorization, role, partial(_read, context))
        request = decode(raw)
        if pause_s := replies.pause_s(caller):
            await asyncio.sleep(pause_s)
            authenticator.identify(authorization)
        with (
            on_behalf_of(Call(caller, unquote(context.peer()), method.full_name, raw)),
            while_allowed(partial(authenticator.identify, authorization)),
        ):
            while True:
                with suppress(FabricReplaced):
                    reply = encode(await serve(await find_servicer(kind), request, caller))
                    replies.spend(caller, len(reply))
                    return reply

    async def unary(_: object, context: Context) -> Any:
        try:
            return await answer(context)
        except Exception as error:
            status = _status_of(method, error)
        # Outside the handler: gRPC keeps what this raises in a cycle, which would keep the request too.
        return await context.abort(*status)

    async def stream(raw: bytes, context: Context) -> AsyncIterator[Any]:
        try:
            authorization = _authorization(context)
            caller = authenticator.admit(authorization, role)
            watchers.enter(caller)
            context.add_done_callback(lambda _: watchers.leave(caller))  # type: ignore[arg-type]
            servicer = await find_servicer(kind)
            responses = serve(servicer, decode(raw), caller)
            check_token = partial(authenticator.identify, authorization)
            while (response := await _next(responses, check_token)) is not None:
                if await find_servicer(kind) is not servicer:
                    raise Unavailable("STOPPING", "the controller has restarted; ask again")
                check_token()
                yield response
        except Exception as error:
            await context.abort(*_status_of(method, error))

    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, None, encode)
    # The same on the wire as a unary method, but gRPC then leaves reading the request to us.
    return grpc.stream_unary_rpc_method_handler(unary)


async def _read(context: Context) -> bytes:
    if not isinstance(raw := await context.read(), bytes):
        raise InputError("the call has no request")
    return raw


def _authorization(context: Context) -> str:
    return str(dict(context.invocation_metadata() or ()).get("authorization", ""))


async def _next(responses: AsyncIterator[Any], check_token: Callable[[], object]) -> Any:
    """None at the end. A quiet stream also ends once its token is revoked or expires."""
    step = asyncio.ensure_future(anext(responses, None))
    try:
        while not (await asyncio.wait([step], timeout=_CHECK_TOKEN_S))[0]:
            check_token()
        return step.result()
    finally:
        step.cancel()


def _status_of(method: MethodDescriptor, error: Exception) -> tuple[grpc.StatusCode, str, _Trailers]:
    metadata = {}
    if isinstance(error, InputError):
        code, reason = grpc.StatusCode.INVALID_ARGUMENT, "BAD_INPUT"
        metadata = {"field": _clip(error.field), "cause": _clip(error.cause)}
    else:
        error = _as_api_error(method, error)
        code, reason = error.code, error.reason
    message = _clip(str(error))
    detail = ErrorDetail(reason=reason, domain="weft", metadata=metadata).SerializeToString()
    status = ErrorStatus(
        code=code.value[0], message=message, details=[any_pb2.Any(type_url=ERROR_INFO_URL, value=detail)]
    )
    return code, message, ((DETAILS_KEY, status.SerializeToString()),)


def _as_api_error(method: MethodDescriptor, error: Exception) -> ApiError:
    if isinstance(error, ApiError):
        return error
    if isinstance(error, StoreError):
        return Unavailable("STORE_FAILED", str(error))
    if isinstance(error, WeftError):
        return FailedPrecondition("FAILED", str(error))
    log.error("%s failed", method.name, exc_info=error)
    return ApiError("INTERNAL", f"{method.name} met a fault in the controller, whose log has the details")


def _clip(text: str) -> str:
    raw = text.encode(errors="replace")
    if len(raw) > _MAX_TEXT_BYTES:
        raw = raw[: _MAX_TEXT_BYTES // 2] + b" ... " + raw[-_MAX_TEXT_BYTES // 2 :]
    return raw.decode(errors="ignore")
