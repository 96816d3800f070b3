"""A whole controller behind its gRPC server, from taking its home to leaving it tidy."""

from __future__ import annotations

import asyncio
import fcntl
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, field

import grpc
from grpc_health.v1 import health, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from controller.api.authentication import Authenticator
from controller.api.dispatch import handler_of
from controller.api.leader import Leader
from controller.api.limits import RequestRate, Watchers
from controller.api.servicers import SERVICERS
from controller.api.transport import Transport
from controller.model.fabric import Fabric
from controller.service.leadership.election import Leadership
from controller.service.planners.nursery import Nursery
from controller.service.settings import Settings
from controller.store import Store
from controller.store.database import sole_use_of, url_of
from intents.errors import WeftError
from intents.home import Home

MAX_REQUEST_BYTES = 32 << 20
_GRACE_S = 2.0
_OPTIONS = (
    # gRPC would otherwise let two controllers share a port, and split the calls between them.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
    # Clients ping, to tell a frozen leader from a slow call.
    ("grpc.http2.min_ping_interval_without_data_ms", 250),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.keepalive_permit_without_calls", 1),
)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    home: Home
    # A URL or a SQLite file. The default is the one in the home.
    database: str | None = None
    # Port 0 is any free port.
    listen: str = "127.0.0.1:0"
    transport: Transport = field(default_factory=Transport)
    lease_s: float = 3.0
    # Calls a second, for each token.
    request_rate: int = 1000
    max_watchers: int = 4096


@dataclass(frozen=True)
class RunningServer:
    leader: Leader
    authenticator: Authenticator
    address: str
    # Ends only if the controller cannot go on, and then holds the cause.
    task: asyncio.Task[None]

    async def until(self, event: asyncio.Event) -> None:
        """Returns when `event` is set, and raises if the controller fails first."""
        waiting = asyncio.create_task(event.wait())
        await asyncio.wait((waiting, self.task), return_when=asyncio.FIRST_COMPLETED)
        waiting.cancel()
        if self.task.done():
            self.task.result()


def new_nursery() -> Nursery:
    return Nursery(preload=Leader.__module__)


@asynccontextmanager
async def serving(
    topology: Fabric | None, where: ServerSettings, settings: Settings, nursery: Nursery
) -> AsyncIterator[RunningServer]:
    """Enters once the controller leads or stands by."""
    home, host = where.home, where.transport.host_of(where.listen, "--listen")
    tls = where.transport.for_grpc()
    location = where.database or home.database
    url = url_of(location)
    home.create()
    async with AsyncExitStack() as stack:
        stack.enter_context(_sole_use_of(home))
        stack.enter_context(sole_use_of(url))
        store = stack.enter_context(closing(Store(location)))

        server = grpc.aio.server(options=_OPTIONS)
        address = f"{host}:{_bind(server, where.listen, tls)}"
        if socket_address := stack.enter_context(home.socket_address()):
            stack.callback(home.socket.unlink, missing_ok=True)
            _bind(server, socket_address)
        leadership = Leadership(store, f"{socket.gethostname()} ({address})", where.lease_s)
        leader = Leader(store, leadership, topology, settings, nursery)
        authenticator = Authenticator(
            home.ensure_token(), leader, settings.clock, RequestRate(where.request_rate)
        )
        _add_services(server, leader, authenticator, Watchers(where.max_watchers))
        if store.shared:
            stack.push_async_callback(_end, asyncio.create_task(authenticator.copy_tokens(store)))
        running = RunningServer(leader, authenticator, address, asyncio.create_task(leader.run()))
        # In reverse: withdraw the address, fail health checks, end watches, let calls finish, then resign.
        stack.push_async_callback(_end, running.task)
        await server.start()
        stack.push_async_callback(server.stop, _GRACE_S)
        stack.push_async_callback(leader.close)
        await running.until(leader.settled)
        stack.callback(home.address_file.unlink, missing_ok=True)
        home.write_address(address)
        yield running


def _add_services(
    server: grpc.aio.Server, leader: Leader, authenticator: Authenticator, watchers: Watchers
) -> None:
    server.add_generic_rpc_handlers(
        [handler_of(kind, leader.servicer, authenticator, watchers) for kind in SERVICERS]
    )
    health_pb2_grpc.add_HealthServicer_to_server(leader.health, server)
    names = [kind.SERVICE.full_name for kind in SERVICERS]
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)


async def _end(task: asyncio.Task[None]) -> None:
    task.cancel()
    await asyncio.wait([task])


@contextmanager
def _sole_use_of(home: Home) -> Iterator[None]:
    try:
        lock = home.lock_file.open("a")
    except OSError as error:
        raise WeftError(f"cannot use {home.path} as WEFT_HOME: {error.strerror}") from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            message = (
                f"a controller is already running in {home.path}; stop it, or set WEFT_HOME to another folder"
            )
            raise WeftError(message) from None
        # A controller that was killed leaves these behind.
        home.address_file.unlink(missing_ok=True)
        for leftover in (home.socket, home.dashboard_file, home.dashboard_socket):
            leftover.unlink(missing_ok=True)
        yield


def _bind(server: grpc.aio.Server, address: str, tls: grpc.ServerCredentials | None = None) -> int:
    try:
        return server.add_secure_port(address, tls) if tls else server.add_insecure_port(address)
    except RuntimeError:
        raise WeftError(f"cannot listen on {address}; is it in use, or not this machine's?") from None
