"""A whole controller behind its gRPC server, from taking its home to leaving it tidy."""

from __future__ import annotations

import asyncio
import fcntl
import ipaddress
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from controller.api.authentication import Authenticator
from controller.api.dispatch import handler_of, servicer_types
from controller.model.fabric import Fabric
from controller.service.controller import Controller
from controller.service.settings import Settings
from controller.store import Store
from intents.errors import InputError, WeftError
from intents.home import Home

MAX_REQUEST_BYTES = 32 << 20
_GRACE_S = 5.0
_OPTIONS = (
    # gRPC would otherwise let two controllers share a port, and split the calls between them.
    ("grpc.so_reuseport", 0),
    ("grpc.max_receive_message_length", MAX_REQUEST_BYTES),
)


@dataclass(frozen=True, kw_only=True)
class ServerSettings:
    home: Home
    # A SQLAlchemy URL. The default is the SQLite file in the home.
    database: str | None = None
    # Port 0 is any free port.
    listen: str = "127.0.0.1:0"


class Running(NamedTuple):
    controller: Controller
    address: str
    # Ends only if the controller cannot go on, and then holds the cause.
    task: asyncio.Task[None]

    async def until(self, stop: asyncio.Event) -> None:
        """Returns when `stop` is set, and raises if the controller fails first."""
        stopping = asyncio.create_task(stop.wait())
        await asyncio.wait((stopping, self.task), return_when=asyncio.FIRST_COMPLETED)
        stopping.cancel()
        if self.task.done():
            self.task.result()


@asynccontextmanager
async def serving(
    topology: Fabric | None, where: ServerSettings, settings: Settings
) -> AsyncIterator[Running]:
    home, host = where.home, _loopback_host(where.listen)
    home.create()
    async with AsyncExitStack() as stack:
        stack.enter_context(_sole_use_of(home))
        store = stack.enter_context(closing(Store(where.database or home.database)))
        controller = Controller(store, topology, settings)
        task = asyncio.create_task(controller.run())
        stack.push_async_callback(_end, task)

        server = grpc.aio.server(options=_OPTIONS)
        checks = await _add_services(server, controller, Authenticator(home.ensure_token()))
        address = f"{host}:{_bind(server, where.listen)}"
        if socket_address := stack.enter_context(home.socket_address()):
            stack.callback(home.socket.unlink, missing_ok=True)
            _bind(server, socket_address)
        await server.start()
        # In reverse: withdraw the address, fail health checks, end watches, then let calls finish.
        stack.push_async_callback(server.stop, _GRACE_S)
        stack.callback(controller.journal.close)
        stack.push_async_callback(checks.enter_graceful_shutdown)
        stack.callback(home.address_file.unlink, missing_ok=True)
        home.write_address(address)
        yield Running(controller, address, task)


async def _add_services(
    server: grpc.aio.Server, controller: Controller, authenticator: Authenticator
) -> health.aio.HealthServicer:
    servicers = [kind(controller) for kind in servicer_types()]
    server.add_generic_rpc_handlers([handler_of(servicer, authenticator) for servicer in servicers])
    names = [servicer.SERVICE.full_name for servicer in servicers]
    checks = health.aio.HealthServicer()
    for name in names:
        await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return checks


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
        home.socket.unlink(missing_ok=True)
        yield


def _loopback_host(listen: str) -> str:
    host, _, port = listen.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and int(port) < 2**16):
        raise InputError(f"{listen!r} is not HOST:PORT, such as 127.0.0.1:7050", field="--listen")
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        loopback = False
    if not loopback:
        raise InputError(
            f"{host} is not a loopback address, and tokens would travel in clear", field="--listen"
        )
    return host


def _bind(server: grpc.aio.Server, address: str) -> int:
    try:
        return server.add_insecure_port(address)
    except RuntimeError:
        raise WeftError(f"cannot listen on {address}; is it in use?") from None
