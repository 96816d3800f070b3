"""The one place where calls leave the client: it finds the leader, and adds the token and a deadline.

A call whose fate is unknown is sent again only if that is harmless: it has a request id, which is made up if
the caller gave none, or its method is a Get or a List, or declares an `idempotency_level`.
"""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import grpc
from google.protobuf import descriptor_pool

from intents.client.channels import open_channel, tls_from_environment
from intents.client.errors import Unauthenticated, Unavailable, from_rpc_error
from intents.errors import InputError
from intents.home import Home
from intents.tls import Tls

Stub = TypeVar("Stub")

FAILOVER_S = 15.0
_RETRY_PAUSE_S = 0.05
_HEALTH_TIMEOUT_S = 2.0
_OPTIONS = {
    "grpc.max_receive_message_length": 256 << 20,
    "grpc.enable_http_proxy": 0,
    # A restarted controller is back within seconds; gRPC's default back-off grows to two minutes.
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 1000,
    "grpc.use_local_subchannel_pool": 1,
    # Without pings, a watch would never learn that the controller's machine is gone.
    "grpc.keepalive_time_ms": 30_000,
    "grpc.http2.max_pings_without_data": 0,
}
# With a standby to turn to, a frozen leader is given up before the standby takes over.
_FAILOVER_OPTIONS = {
    "grpc.keepalive_time_ms": 1000,
    "grpc.keepalive_timeout_ms": 1500,
    "grpc.http2.ping_timeout_ms": 1500,
    # Despite its name, this is how long connecting may take.
    "grpc.min_reconnect_backoff_ms": 1500,
}


class _Peer(NamedTuple):
    # For messages.
    name: str
    channel: grpc.Channel


class Connection:
    """Stands in for a gRPC channel, so that any generated stub fails over and raises Weft's exceptions."""

    def __init__(
        self,
        address: str | Sequence[str] | None,
        token: str | None,
        home: str | os.PathLike[str] | None,
        timeout_s: float,
        retry_s: float | None = None,
        tls: Tls | bool | None = None,
    ) -> None:
        self._resources = ExitStack()
        self.timeout_s = timeout_s
        folder = Home.locate(home)
        if home is None:
            address = (os.environ.get("WEFT_ADDRESS") or None) if address is None else address
            token = (os.environ.get("WEFT_TOKEN") or None) if token is None else token
            tls = tls_from_environment() if tls is None else tls
        token = folder.read_token() if token is None else token.strip()
        if not (token.isascii() and token.isprintable()):
            raise Unauthenticated("BAD_TOKEN", "the token has characters that no token has")
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()

        targets = {str(folder.path): self._find(folder)} if address is None else _targets(address)
        options = _OPTIONS | _FAILOVER_OPTIONS if len(targets) > 1 else _OPTIONS
        self._peers = [
            _Peer(name, self._resources.enter_context(open_channel(target, tls, options)))
            for name, target in targets.items()
        ]
        self._leader = 0
        self._retry_s = FAILOVER_S * (len(targets) > 1) if retry_s is None else retry_s
        self.address = ", ".join(targets)

    def stub(self, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        return kind(cast("grpc.Channel", self))

    def close(self) -> None:
        self._resources.close()

    def unary_unary(self, method: str, **codecs: Any) -> Callable[..., Any]:
        senders = {peer: peer.channel.unary_unary(method, **codecs) for peer in self._peers}

        def call(request: Any, timeout: float | None = None) -> Any:
            def send(peer: _Peer, left_s: float | None) -> Any:
                return senders[peer](request, timeout=left_s, metadata=self._metadata)

            retries = bool(self._retry_s) or len(self._peers) > 1
            if has_id := "request_id" in request.DESCRIPTOR.fields_by_name:
                request.request_id = request.request_id or (str(uuid.uuid4()) if retries else "")
            return self._on_leader(send, timeout or self.timeout_s, has_id or _is_idempotent(method))[1]

        return call

    def unary_stream(self, method: str, **codecs: Any) -> Callable[..., Iterator[Any]]:
        """A stream fails over until its first response. After that, resuming is for its caller."""
        senders = {peer: peer.channel.unary_stream(method, **codecs) for peer in self._peers}

        def call(request: Any, timeout: float | None = None) -> Iterator[Any]:
            def begin(peer: _Peer, left_s: float | None) -> tuple[Any, Any]:
                responses = senders[peer](request, timeout=left_s, metadata=self._metadata)
                return next(responses, None), responses

            peer, (first, responses) = self._on_leader(begin, timeout, repeatable=True)
            try:
                if first is not None:
                    yield first
                    yield from responses
            except grpc.RpcError as error:
                raise from_rpc_error(error, peer.name) from None
            finally:
                responses.cancel()

        return call

    def _on_leader(
        self, send: Callable[[_Peer, float | None], Any], timeout_s: float | None, repeatable: bool
    ) -> tuple[_Peer, Any]:
        deadline = None if timeout_s is None else time.monotonic() + timeout_s
        give_up_at = float("inf") if deadline is None else deadline - 2 * _RETRY_PAUSE_S
        count = len(self._peers)
        while True:
            failures, first = [], self._leader
            for index in (turn % count for turn in range(first, first + count)):
                peer, sent = self._peers[index], False
                try:
                    if not repeatable and (count > 1 or self._retry_s):
                        _check_reachable(peer)
                    sent = True
                    reply = send(peer, None if deadline is None else max(deadline - time.monotonic(), 0.001))
                except grpc.RpcError as raw:
                    error = from_rpc_error(raw, peer.name)
                    if not isinstance(error, Unavailable):
                        raise error from None
                    if sent and not (repeatable or error.reason == "NOT_LEADER"):
                        raise error from None
                    failures.append(error)
                    give_up_at = min(give_up_at, time.monotonic() + self._retry_s)
                else:
                    self._leader = index
                    return peer, reply
            if time.monotonic() >= give_up_at:
                raise _summary(failures)
            time.sleep(_RETRY_PAUSE_S)

    def _find(self, home: Home) -> str:
        # The socket comes first: it reaches into a lab's network namespace, and survives a change of port.
        listed = home.read_address()
        if listed and home.socket.is_socket():
            return self._resources.enter_context(home.socket_address()) or listed
        if not listed:
            raise Unavailable(
                "UNREACHABLE",
                f"no controller is running in {home.path}; start one with `weft serve`, or set WEFT_HOME",
            )
        return listed


def _targets(address: str | Sequence[str]) -> dict[str, str]:
    parts = address.replace(",", " ").split() if isinstance(address, str) else address
    if not parts:
        raise InputError("give at least one HOST:PORT", field="address")
    return {part: part for part in parts}


@cache
def _is_idempotent(method: str) -> bool:
    descriptor = descriptor_pool.Default().FindMethodByName(method.strip("/").replace("/", "."))
    return descriptor.name.startswith(("Get", "List")) or bool(descriptor.GetOptions().idempotency_level)


def _check_reachable(peer: _Peer) -> None:
    """A call that cannot be repeated must not be spent on a controller that is down."""
    check: Callable[..., bytes] = peer.channel.unary_unary("/grpc.health.v1.Health/Check")
    check(b"", timeout=_HEALTH_TIMEOUT_S)


def _summary(failures: list[Unavailable]) -> Unavailable:
    if len(failures) == 1:
        return failures[0]
    reasons = [failure.reason for failure in failures]
    reason = "STORE_FAILED" if "STORE_FAILED" in reasons else min(reasons)
    return Unavailable(reason, f"no controller is serving: {'; '.join(dict.fromkeys(map(str, failures)))}")
