"""Runs a command so that it gets each signal once, and ends as it ended.

The command stays in this process group, so the terminal, job control and pipelines work as without Weft.
A signal to the whole group, such as Ctrl-C or `kill %1`, therefore reaches it already, and only a signal to
this process alone is passed on. Nothing in a signal tells the two apart, so an idle witness stands in the
group with those signals blocked: what is pending there was sent to everyone.
"""

from __future__ import annotations

import os
import re
import resource
import signal
import subprocess
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FrameType
from typing import NoReturn, Self

_RELAYED = (
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM),
    *(signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM),
)
# Also the time that systemd or Slurm, which signal a job's processes one by one, have to reach the witness.
_POLL_S = 0.05
# `timeout` signals its command and then the whole group, which is one request and not two.
_ECHO_S = 0.5


class Interrupted(Exception):
    def __init__(self, number: int) -> None:
        self.number = number


class Relay:
    """While no command runs, a first signal waits for `check`, and a second ends this process at once."""

    def __init__(self) -> None:
        self._received: deque[int] = deque()
        self._running = False
        self._received_at = 0.0

    def __enter__(self) -> Self:
        # What `nohup` or a shell's `&` ignores stays ignored, for the command too.
        caught = [number for number in _RELAYED if signal.getsignal(number) is not signal.SIG_IGN]
        self._handlers = {number: signal.signal(number, self._receive) for number in caught}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def check(self) -> None:
        if self._received:
            raise Interrupted(self._received[0])

    def run(self, words: Sequence[str], environment: Mapping[str, str]) -> int:
        """The command's exit status, or minus the signal that ended it."""
        self.check()
        self._running = True
        try:
            job = subprocess.Popen(words, env=environment, close_fds=False)
            witness = _Witness()
            try:
                while job.poll() is None:
                    numbers = {self._received.popleft() for _ in range(len(self._received))}
                    with suppress(subprocess.TimeoutExpired):
                        job.wait(_POLL_S)
                    for number in numbers:
                        if not (witness.saw(number) and _shares_group(job)):
                            with suppress(PermissionError):
                                job.send_signal(number)
            finally:
                witness.close()
            return job.returncode
        finally:
            self._received.clear()
            self._running = False

    def _receive(self, number: int, _frame: FrameType | None) -> None:
        if not self._received:
            self._received_at = time.monotonic()
        elif not self._running and time.monotonic() - self._received_at > _ECHO_S:
            exit_as(-number)
        self._received.append(number)


def exit_as(status: int) -> NoReturn:
    """Dies of the same signal, since a shell ends a loop for that and not for a status of 130."""
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    raise SystemExit(status if status >= 0 else 128 - status)


def _shares_group(job: subprocess.Popen[bytes]) -> bool:
    try:
        return os.getpgid(job.pid) == os.getpgrp()
    except OSError:
        return False


class _Witness:
    """Without `cat` or /proc it sees nothing, and every signal is passed on."""

    def __init__(self) -> None:
        self._seen = 0
        self._process = self._start()

    def saw(self, number: int) -> bool:
        """Whether the signal has come since this was last asked."""
        bit = 1 << number - 1
        if self._pending():
            # Nothing clears another process's pending signals, so a fresh one takes over.
            fresh = self._start()
            self._seen |= self._pending()
            self.close()
            self._process = fresh
        seen, self._seen = self._seen & bit, self._seen & ~bit
        return bool(seen)

    def close(self) -> None:
        if self._process:
            with self._process:
                self._process.kill()

    def _pending(self) -> int:
        with suppress(OSError):
            status = Path(f"/proc/{self._process.pid}/status").read_text() if self._process else ""
            if found := re.search(r"^ShdPnd:\s*(\w+)", status, re.MULTILINE):
                return int(found[1], 16)
        return 0

    @staticmethod
    def _start() -> subprocess.Popen[bytes] | None:
        """It reads a pipe from this process, and so ends with it."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _RELAYED)
        try:
            nowhere = subprocess.DEVNULL
            return subprocess.Popen(["/bin/cat"], stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere)
        except OSError:
            return None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
