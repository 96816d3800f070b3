"""Finds the servicers, and wraps each method with authentication and typed errors."""

from __future__ import annotations

import importlib
import logging
import pkgutil
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, NoReturn, TypeAlias

import grpc
from google.protobuf import any_pb2, message_factory
from google.protobuf.descriptor import MethodDescriptor

from controller.api import servicers
from controller.api.authentication import Authenticator
from controller.api.servicer import Servicer
from controller.service.callers import Caller, Role
from controller.service.writer import Recabled
from controller.store import StoreError
from intents.client.errors import DETAILS_KEY, ERROR_INFO_URL, ApiError, FailedPrecondition, Unavailable
from intents.errors import InputError, WeftError
from intents.proto.weft.v1.errors_pb2 import ErrorDetail, ErrorStatus

log = logging.getLogger(__name__)

Context: TypeAlias = "grpc.aio.ServicerContext[Any, Any]"
InOffice: TypeAlias = Callable[[type[Servicer]], Awaitable[Servicer]]

# An error travels in trailers, of which clients take only 8 KiB, and a message may quote a user's input.
_MAX_TEXT_BYTES = 1000


def servicer_types() -> list[type[Servicer]]:
    """Each module in `controller.api.servicers` names its class as SERVICER."""
    return [
        importlib.import_module(f"{servicers.__name__}.{module.name}").SERVICER
        for module in pkgutil.iter_modules(servicers.__path__)
    ]


def handler_of(
    kind: type[Servicer], in_office: InOffice, authenticator: Authenticator
) -> grpc.GenericRpcHandler:
    """`in_office` gives the servicer that may answer now, and raises while this controller does not lead."""
    handlers = {
        method.name: _method_handler(kind, method, in_office, authenticator)
        for method in kind.SERVICE.methods
    }
    return grpc.method_handlers_generic_handler(kind.SERVICE.full_name, handlers)


def _method_handler(
    kind: type[Servicer],
    method: MethodDescriptor,
    in_office: InOffice,
    authenticator: Authenticator,
) -> grpc.RpcMethodHandler[Any, Any]:
    serve: Callable[..., Any] = getattr(kind, method.name)
    role = getattr(serve, "role", None)
    if not isinstance(role, Role):
        raise TypeError(f"{method.full_name} must declare its role with @rpc")

    def caller_of(context: Context) -> Caller:
        headers = dict(context.invocation_metadata() or ())
        return authenticator.admit(str(headers.get("authorization", "")), role)

    async def unary(request: Any, context: Context) -> Any:
        try:
            caller = caller_of(context)
            while True:
                with suppress(Recabled):
                    return await serve(await in_office(kind), request, caller)
        except Exception as error:
            await _abort(context, method, error)

    async def stream(request: Any, context: Context) -> AsyncIterator[Any]:
        try:
            caller = caller_of(context)
            servicer = await in_office(kind)
            async for response in serve(servicer, request, caller):
                if await in_office(kind) is not servicer:
                    raise Unavailable("STOPPING", "the controller has restarted; ask again")
                yield response
        except Exception as error:
            await _abort(context, method, error)

    decode = message_factory.GetMessageClass(method.input_type).FromString
    encode = message_factory.GetMessageClass(method.output_type).SerializeToString
    if method.server_streaming:
        return grpc.unary_stream_rpc_method_handler(stream, decode, encode)
    return grpc.unary_unary_rpc_method_handler(unary, decode, encode)


async def _abort(context: Context, method: MethodDescriptor, error: Exception) -> NoReturn:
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
    await context.abort(code, message, ((DETAILS_KEY, status.SerializeToString()),))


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
