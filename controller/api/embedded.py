"""A whole controller on a thread of this process, with real gRPC and a real database."""

from __future__ import annotations

import asyncio
import inspect
import threading
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Self

from controller.api.server import RunningServer, ServerSettings, new_nursery, serving
from controller.model.fabric import Fabric
from controller.service.controller import Controller
from controller.service.planners.nursery import Nursery
from controller.service.settings import Settings
from intents.client import Client
from intents.home import Home


class EmbeddedController:
    """Runs inside a `with` block. Further keywords are the fields of Settings, such as `clock`."""

    def __init__(
        self,
        fabric: Fabric | None,
        home: Path | str,
        *,
        database: str | None = None,
        nursery: Nursery | None = None,
        **settings: Any,
    ) -> None:
        """A `nursery` that is given is left running, for the next controller."""
        self._nursery, self._owns_nursery = nursery or new_nursery(), nursery is None
        self.home = Home.locate(home)
        self._fabric = fabric
        self._where = ServerSettings(home=self.home, database=database)
        self._settings = Settings(**settings)
        self._thread: threading.Thread | None = None

    @property
    def controller(self) -> Controller:
        return self._running.leader.controller

    @property
    def running(self) -> RunningServer:
        return self._running

    def start(self) -> None:
        """Returns once it is serving. It can be started again after `stop`."""
        started: Future[RunningServer] = Future()
        self._ended: Future[None] = Future()
        thread = threading.Thread(target=lambda: asyncio.run(self._serve(started)), name="weft", daemon=True)
        thread.start()
        self._running = started.result()
        self.address = self._running.address
        self._thread = thread

    def stop(self) -> None:
        """Raises whatever made the controller stop by itself."""
        if self._thread is None:
            return
        if not self._ended.done():
            self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()
        self._thread = None
        if self._owns_nursery:
            self._nursery.close()
        self._ended.result()

    def client(self) -> Client:
        return Client(home=self.home.path)

    def call(self, function: Callable[[Controller], Any]) -> Any:
        """Runs a function on the controller's event loop, and awaits its result if that is awaitable."""

        async def call() -> Any:
            result = function(self.controller)
            return await result if inspect.isawaitable(result) else result

        return asyncio.run_coroutine_threadsafe(call(), self._loop).result()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    async def _serve(self, started: Future[RunningServer]) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with serving(self._fabric, self._where, self._settings, self._nursery) as running:
                await running.until(running.leader.leading)
                started.set_result(running)
                await running.until(self._stop)
        except BaseException as error:
            (self._ended if started.done() else started).set_exception(error)
        else:
            self._ended.set_result(None)
