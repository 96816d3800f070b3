"""Tells whether the machine kept up with a lab, so that a slow machine does not pass for a wrong answer."""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_TICK_S = 0.01
# A pause shorter than this fits in a NIC's queue and a meter's burst.
_STALL_S = 0.05
# Each is a part of the time measured. A switch on a machine with room to spare waits for a few per cent.
_MOST_STALLED = 0.05
_MOST_WAITING = 0.25


class Strain:
    """`causes` gains a line for each timed stretch in which the lab did not get the processor."""

    def __init__(self, causes: list[str]) -> None:
        self.causes = causes

    @contextmanager
    def watching(self, pids: Collection[int]) -> Iterator[None]:
        # The kernel counts waiting behind other work. A timer shows what it cannot see: a busy hypervisor.
        stalls_s: list[float] = []
        done = threading.Event()

        def keep_time() -> None:
            last = time.monotonic()
            while not done.wait(_TICK_S):
                now = time.monotonic()
                if now - last > _STALL_S:
                    stalls_s.append(now - last)
                last = now

        timer = threading.Thread(target=keep_time, daemon=True)
        start, before = time.monotonic(), _waited_s(pids)
        timer.start()
        try:
            yield
        finally:
            done.set()
            timer.join()
        elapsed_s = time.monotonic() - start
        waits_s = (total - before.get(thread, 0) for thread, total in _waited_s(pids).items())
        if (waiting := max(waits_s, default=0) / elapsed_s) > _MOST_WAITING:
            self.causes.append(f"a switch waited for a processor {waiting:.0%} of the time")
        if (stalled := sum(stalls_s) / elapsed_s) > _MOST_STALLED:
            self.causes.append(f"the lab stood still {stalled:.0%} of the time")


def _waited_s(pids: Collection[int]) -> dict[Path, float]:
    """By thread, how long it has been ready to run and not running."""
    waits = {}
    for pid in pids:
        for thread in Path(f"/proc/{pid}/task").glob("*"):
            with suppress(OSError):
                waits[thread] = int((thread / "schedstat").read_text().split()[1]) / 1e9
    return waits
