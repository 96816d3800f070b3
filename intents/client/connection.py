"""The one place where calls leave the client: it finds the controller, and adds the token and a deadline."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, TypeVar, cast

import grpc

from intents.client.errors import Unauthenticated, Unavailable, from_rpc_error
from intents.home import Home

Stub = TypeVar("Stub")

_OPTIONS = (
    ("grpc.max_receive_message_length", 256 << 20),
    ("grpc.enable_http_proxy", 0),
    # A restarted controller is back within seconds; gRPC's default back-off grows to two minutes.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    ("grpc.use_local_subchannel_pool", 1),
)


class Connection:
    """Stands in for a gRPC channel, so that any generated stub raises Weft's exceptions."""

    def __init__(
        self, address: str | None, token: str | None, home: str | os.PathLike[str] | None, timeout_s: float
    ) -> None:
        self._resources = ExitStack()
        self._timeout_s = timeout_s
        folder = Home.locate(home)
        if address is None:
            address, self.address = self._find(folder), str(folder.path)
        else:
            self.address = address
        token = folder.read_token() if token is None else token.strip()
        if not (token.isascii() and token.isprintable()):
            raise Unauthenticated("BAD_TOKEN", "the token has characters that no token has")
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channel = self._resources.enter_context(grpc.insecure_channel(address, _OPTIONS))

    def stub(self, kind: Callable[[grpc.Channel], Stub]) -> Stub:
        return kind(cast("grpc.Channel", self))

    def close(self) -> None:
        self._resources.close()

    def unary_unary(self, method: str, **codecs: Any) -> Callable[..., Any]:
        send = self._channel.unary_unary(method, **codecs)

        def call(request: Any, timeout: float | None = None) -> Any:
            try:
                return send(request, timeout=timeout or self._timeout_s, metadata=self._metadata)
            except grpc.RpcError as error:
                raise from_rpc_error(error, self.address) from None

        return call

    def unary_stream(self, method: str, **codecs: Any) -> Callable[..., Iterator[Any]]:
        send = self._channel.unary_stream(method, **codecs)

        def call(request: Any, timeout: float | None = None) -> Iterator[Any]:
            responses = send(request, timeout=timeout, metadata=self._metadata)
            try:
                yield from responses
            except grpc.RpcError as error:
                raise from_rpc_error(error, self.address) from None
            finally:
                responses.cancel()

        return call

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
