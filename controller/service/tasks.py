"""Restarting a task that fails, and stopping a task and all that it started, for certain.

Before Python 3.13, a TaskGroup loses a cancellation that comes just as one of its tasks fails, and a driver
that retries after failures then runs on. That is exactly when a deposed leader is stopped: its switches are
refusing it. So whatever outlives the first cancellation is cancelled again.
"""

from __future__ import annotations

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any
from weakref import WeakSet

log = logging.getLogger(__name__)

_TIME_TO_TIDY_S = 1.0
_RESTART_PAUSE_S = 1.0

_family: contextvars.ContextVar[WeakSet[asyncio.Task[Any]]] = contextvars.ContextVar("family")


class TaskFamily:
    def __init__(self, work: Coroutine[Any, Any, None]) -> None:
        asyncio.get_running_loop().set_task_factory(_make_task)
        self._members: WeakSet[asyncio.Task[Any]] = WeakSet()
        context = contextvars.copy_context()
        context.run(_family.set, self._members)
        self.root = context.run(asyncio.create_task, work)

    async def stop(self) -> None:
        self.root.cancel()
        await asyncio.wait([self.root], timeout=_TIME_TO_TIDY_S)
        while stubborn := [task for task in self._members if not task.done()]:
            for task in stubborn:
                task.cancel()
            await asyncio.wait(stubborn, timeout=_TIME_TO_TIDY_S)


async def supervise(task: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            return await task()
        except Exception:
            log.exception("the task %r failed, and will be restarted", task)
        await asyncio.sleep(_RESTART_PAUSE_S)


def _make_task(loop: asyncio.AbstractEventLoop, work: Any, /, **options: Any) -> asyncio.Task[Any]:
    task = asyncio.Task(work, loop=loop, **options)
    if (members := _family.get(None)) is not None:
        members.add(task)
    return task
