"""A failed call, as an exception that a caller can tell apart. Bad input is `intents.errors.InputError`."""

from __future__ import annotations

from typing import Any

import grpc

from intents.errors import InputError, WeftError
from intents.proto.weft.v1.errors_pb2 import ErrorDetail, ErrorStatus

DETAILS_KEY = "grpc-status-details-bin"
ERROR_INFO_URL = "type.googleapis.com/google.rpc.ErrorInfo"


class ApiError(WeftError):
    """`reason` is a stable UPPER_SNAKE code."""

    code = grpc.StatusCode.INTERNAL

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class NotFound(ApiError):
    code = grpc.StatusCode.NOT_FOUND


class AlreadyExists(ApiError):
    code = grpc.StatusCode.ALREADY_EXISTS


class Aborted(ApiError):
    """The etag is stale. Read the booking again before deciding."""

    code = grpc.StatusCode.ABORTED


class FailedPrecondition(ApiError):
    code = grpc.StatusCode.FAILED_PRECONDITION


class Unauthenticated(ApiError):
    code = grpc.StatusCode.UNAUTHENTICATED


class PermissionDenied(ApiError):
    code = grpc.StatusCode.PERMISSION_DENIED


class ResourceExhausted(ApiError):
    code = grpc.StatusCode.RESOURCE_EXHAUSTED


class Unavailable(ApiError):
    """The controller or its database cannot be reached. Retry with the same `request_id`."""

    code = grpc.StatusCode.UNAVAILABLE


class DeadlineExceeded(ApiError):
    """The call may still have taken effect. Retry with the same `request_id`."""

    code = grpc.StatusCode.DEADLINE_EXCEEDED


_CANCELLED_BY_SERVER = ("CANCELLED", "Cancelling all calls")
_TLS_FAULTS = {
    "certificate has expired": "its certificate has expired",
    "CERTIFICATE_VERIFY_FAILED": "its certificate is not from a trusted authority; check WEFT_TLS_CA",
    "Hostname Verification": "its certificate is for another name; check the address or WEFT_TLS_NAME",
    "WRONG_VERSION_NUMBER": "it does not speak TLS; if that is meant, set WEFT_TLS=off",
}
_BY_CODE = {kind.code: kind for kind in ApiError.__subclasses__()}


def from_rpc_error(error: grpc.RpcError, address: str) -> WeftError:
    code, message = error.code(), error.details() or ""
    detail = _detail_of(error)
    if code is grpc.StatusCode.INVALID_ARGUMENT:
        return InputError(detail.metadata.get("cause", message), field=detail.metadata.get("field", ""))
    if not detail.reason and code is grpc.StatusCode.UNAVAILABLE:
        return _unreachable(address, message)
    # A server that is stopping cancels calls. The client's own cancellations have other words.
    if not detail.reason and code is grpc.StatusCode.CANCELLED and message in _CANCELLED_BY_SERVER:
        return Unavailable("STOPPING", f"the controller at {address} is stopping")
    if not detail.reason and code is grpc.StatusCode.RESOURCE_EXHAUSTED and "larger than max" in message:
        return ResourceExhausted("MESSAGE_TOO_LARGE", f"send or ask for less in one call: {message}")
    if not detail.reason and code is grpc.StatusCode.DEADLINE_EXCEEDED:
        message = f"the controller at {address} did not answer in time"
    return _BY_CODE.get(code, ApiError)(detail.reason or code.name, message)


def _unreachable(address: str, details: str) -> Unavailable:
    """gRPC tells the causes apart only in its text."""
    for sign, cause in _TLS_FAULTS.items():
        if sign in details:
            return Unavailable("TLS_FAILED", f"TLS with {address} failed: {cause}")
    if "Socket closed" in details and "failed to connect" in details:
        message = f"{address} hung up; if it is a controller with TLS, check WEFT_TLS_CA and WEFT_TLS_CERT"
        return Unavailable("UNREACHABLE", message)
    return Unavailable("UNREACHABLE", f"no controller answers at {address}; start one with `weft serve`")


def _detail_of(error: grpc.RpcError) -> ErrorDetail:
    trailers: Any = error.trailing_metadata() or ()
    for key, value in trailers:
        if key == DETAILS_KEY:
            for packed in ErrorStatus.FromString(value).details:
                if packed.type_url == ERROR_INFO_URL:
                    return ErrorDetail.FromString(packed.value)
    return ErrorDetail()
