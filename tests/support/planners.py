"""Work for planner processes that ends when a test says so, and ways to find and kill those processes."""

import cProfile
import os
import pstats
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from controller.planning.admission import repair
from controller.service.access.callers import ADMIN
from tests.support.controller import eventually, intent


def wait_for(path, _):
    eventually(path.exists, f"{path} to appear", 120)
    return path.name


def after(path, work, tx):
    wait_for(path, tx)
    return work(tx)


def planned_on_the_writer(monkeypatch):
    """Gives a list that gains the number of each intent that a repair routes in this process."""
    planned, most_for = [], repair._most_for

    def noting(reservations, request, old, now_us, effort):
        planned.extend([request.number] * (effort is not repair.Effort.NONE))
        return most_for(reservations, request, old, now_us, effort)

    monkeypatch.setattr(repair, "_most_for", noting)
    return planned


def allocate(size, _):
    return len(bytearray(size))


def fill_and_refuse(admission, count, tx):
    """Books hour after hour of 1 Gbps and asks for one more. Gives the Python calls that each part took."""
    asked, hour_us = intent("1 Gbps from gpu01 to gpu02 for 1h", ""), 3600 * 10**6
    intents = [replace(asked, start_us=tx.now_us + k * hour_us) for k in range(count)]
    with cProfile.Profile() as filling:
        assert all(each.admitted for each in admission.create_batch(tx, ADMIN, "default", intents, True))
    with cProfile.Profile() as refusing:
        refusal = admission.create(tx, ADMIN, "default", intent("1 Gbps from gpu03 to gpu04 for 1h"))
    assert (refusal.reason, refusal.earliest_start_us) == ("RATE_QUOTA", tx.now_us + count * hour_us)
    return [pstats.Stats(each).total_calls for each in (filling, refusing)]


def children_of(pid):
    """Linux only."""
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            children += map(int, path.read_text().split())
    return children


def kill(pid):
    with suppress(ProcessLookupError):
        os.kill(pid, signal.SIGKILL)


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


@contextmanager
def on_one_snapshot(weft):
    """Stops the writer. Gives `queue(call)`, which returns a future once the call waits for it."""
    writer, stopped, go_on = weft.controller.writer, threading.Event(), threading.Event()

    def stop(_):
        stopped.set()
        go_on.wait(120)

    def queue(call, *arguments, **keywords):
        before, future = len(writer._jobs), pool.submit(call, *arguments, **keywords)
        eventually(lambda: len(writer._jobs) > before or future.done(), "a call to reach the writer")
        return future

    with ThreadPoolExecutor(16) as pool:
        pool.submit(weft.call, lambda _: writer.transact(stop))
        assert stopped.wait(30)
        try:
            yield queue
        finally:
            go_on.set()
