"""The process from which planners are forked. It follows the commits, so a new planner is ready at once.

It has one thread, which makes forking safe, and it never plans, so it never has to be killed.
"""

from __future__ import annotations

import gc
import importlib
import os
import resource
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle, send_handle
from pathlib import Path
from typing import NamedTuple, NoReturn, cast

from controller.model.fabric import Fabric
from controller.service.planners.replica import Question, Replica, Update
from controller.service.state.transaction import OnGrant

# The planner imports these only when it needs them, which would make each new process slow once.
_SOLVERS = ("highspy", "scipy.sparse.csgraph", "numpy.ma")
# Longer than the time between orders during a burst of commits.
_LULL_S = 0.5
# An order with more intents than this is part of a burst.
FEW_INTENTS = 32
_STATM = Path("/proc/self/statm")


class Load(NamedTuple):
    """Starts again with an empty replica."""

    fabric: Fabric
    on_grant: OnGrant
    # What a planner may use beyond its snapshot.
    memory_bytes: int


class Order(NamedTuple):
    """For the nursery. If it is to `fork`, the new planner's end of a socket follows."""

    load: Load | None
    update: Update
    # Planners that were killed. Until they are reaped, no other process can have their ids.
    reap: Sequence[int]
    fork: bool


class Task(NamedTuple):
    """For a planner."""

    update: Update
    question: Question[object] | None = None
    # After this it ends by itself, in case the controller is no longer there to end it.
    seconds: int = 0


class Nursery:
    """The controller's handle on it. One nursery serves one Controller after another. Calls block."""

    def __init__(self, preload: str) -> None:
        """`preload` is a module that imports all the work that will be sent."""
        self._preload = preload
        self._lock = threading.Lock()
        self._connection: Connection | None = None
        self.pid = 0
        # As of the last order: whether a planner would find the bookings entered in its timelines.
        self.is_settled = True

    def start_by_forking(self) -> None:
        """Saves the time and memory of importing everything again. Only for a process with one thread."""
        self._connection, theirs = Pipe()
        self.pid = os.fork()
        if not self.pid:
            self._connection.close()
            _run_and_exit(lambda: _serve(theirs, self._preload))
        theirs.close()

    def start(self) -> None:
        if self._connection:
            return
        ours, theirs = Pipe()
        with theirs:
            words = [sys.executable, "-P", "-m", __name__, self._preload]
            self.pid = os.posix_spawn(
                sys.executable,
                words,
                os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                file_actions=[(os.POSIX_SPAWN_DUP2, theirs.fileno(), 0)],
            )
        self._connection = ours

    def order(self, order: Order) -> tuple[int, Connection] | None:
        """Gives the new planner, if one is asked for. After an OSError or EOFError, begin with a `load`."""
        with self._lock:
            try:
                if order.load:
                    self.start()
                if self._connection is None:
                    raise EOFError
                self._connection.send(order)
                if not order.fork:
                    _, self.is_settled = self._connection.recv()
                    return None
                ours, theirs = Pipe()
                with theirs:
                    send_handle(self._connection, theirs.fileno(), self.pid)
                pid, self.is_settled = self._connection.recv()
                return pid, ours
            except (OSError, EOFError):
                self._end()
                raise

    def close(self) -> None:
        if self.pid:
            os.kill(self.pid, signal.SIGKILL)
        with self._lock:
            self._end()

    def _end(self) -> None:
        if self._connection:
            pid, self.pid = self.pid, 0
            self._connection.close()
            self._connection = None
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)


def _serve(connection: Connection, preload: str) -> None:
    # A terminal sends this to the whole group, and the controller decides when its planners end.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in (preload, *_SOLVERS):
        importlib.import_module(name)
    planners: set[int] = set()
    try:
        order: Order = connection.recv()
        while order.load:
            order = _follow(connection, order, order.load, planners)
    finally:
        _reap(planners, list(planners))


def _follow(connection: Connection, order: Order, load: Load, planners: set[int]) -> Order:
    """Returns the next order that has a `load`."""
    _reap(planners, list(planners))
    replica = Replica(load.fabric, load.on_grant)
    replica.warm()
    is_settled = True
    while True:
        _reap(planners, order.reap)
        replica.apply(order.update)
        pid = 0
        if order.fork:
            with Connection(recv_handle(connection)) as theirs:
                if not (pid := os.fork()):
                    connection.close()
                    _run_and_exit(lambda: _plan(theirs, replica, load.memory_bytes))
            planners.add(pid)
        is_burst = len(order.update.changes.intents) > FEW_INTENTS
        is_settled &= not is_burst
        connection.send((pid, is_settled))
        if not (is_burst and connection.poll(_LULL_S)):
            is_settled |= _settle_while_idle(connection, replica)
        order = cast(Order, connection.recv())
        if order.load:
            return order


def _settle_while_idle(connection: Connection, replica: Replica) -> bool:
    """Or each new planner would enter the same bookings in its timelines. Says whether it finished."""
    return not any(connection.poll() for _ in replica.holdings.planner.settling())


def _plan(connection: Connection, replica: Replica, memory_bytes: int) -> None:
    # The collector would otherwise touch, and so copy, every page that is shared with the nursery.
    gc.freeze()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    while True:
        task: Task = connection.recv()
        replica.apply(task.update)
        if task.question:
            _limit_memory(memory_bytes)
            signal.alarm(task.seconds)
            outcome = replica.answer(task.question)
            signal.alarm(0)
            _limit_memory(None)
            connection.send(outcome)


def _limit_memory(more_bytes: int | None) -> None:
    """Only Linux can."""
    if sys.platform == "linux":
        limit = hard = resource.getrlimit(resource.RLIMIT_AS)[1]
        if more_bytes:
            limit = int(_STATM.read_text().split()[0]) * resource.getpagesize() + more_bytes
            limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(resource.RLIMIT_AS, (limit, hard))


def _reap(planners: set[int], pids: Sequence[int]) -> None:
    for pid in planners.intersection(pids):
        planners.remove(pid)
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _run_and_exit(work: Callable[[], None]) -> NoReturn:
    """A forked process must not return into its parent's code, or run its parent's exit handlers."""
    try:
        with suppress(EOFError, ConnectionError):
            work()
    except BaseException:
        traceback.print_exc()
    os._exit(0)


if __name__ == "__main__":
    _run_and_exit(lambda: _serve(Connection(0), sys.argv[1]))
