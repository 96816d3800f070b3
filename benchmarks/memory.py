"""The memory of a controller together with its planner processes. It reads /proc, so it needs Linux."""

from __future__ import annotations

import threading
from contextlib import suppress
from pathlib import Path

from tests.support.planners import children_of


class PeakMemory:
    """The most that they held, as the sum of their PSS: a page that they share counts once."""

    def __init__(self, pid: int, every_s: float = 1) -> None:
        self.bytes = 0
        self._pid, self._every_s = pid, every_s
        self._high_water: dict[int, int] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> PeakMemory:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(self._every_s):
            self.bytes = max(self.bytes, self._family_bytes(self._pid))

    def _family_bytes(self, pid: int) -> int:
        with suppress(OSError, IndexError):
            (own,) = _sizes(pid, "smaps_rollup", "Pss")
            high_water, resident = _sizes(pid, "status", "VmHWM", "VmRSS")
            # A new record may have come and gone since the last look.
            if high_water > self._high_water.get(pid, high_water):
                own += high_water - resident
            self._high_water[pid] = high_water
            return own + sum(map(self._family_bytes, children_of(pid)))
        return 0


def _sizes(pid: int, file: str, *names: str) -> list[int]:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return [1024 * int(text.partition(f"\n{name}:")[2].split()[0]) for name in names]
