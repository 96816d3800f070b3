"""Runs the system's tools, and waits for their effects."""

from __future__ import annotations

import socket
import subprocess
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from intents.errors import WeftError

# Generous, because a lab often shares a small machine with other work.
START_TIMEOUT_S = 90.0


class LabError(WeftError):
    """A lab could not be built or changed."""


def run(*command: str, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
    try:
        result = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, check=False)
    except FileNotFoundError:
        raise LabError(f"{command[0]} is not installed; run `weft doctor`") from None
    if result.returncode:
        raise LabError(f"`{' '.join(command)}` failed: {(result.stderr or result.stdout).strip()}")
    return result.stdout


def batch(tool: str, lines: Iterable[str], prefix: Sequence[str] = ()) -> None:
    """Gives many commands to one run of `ip` or `tc`. `prefix` can enter a namespace first."""
    if script := "".join(f"{line}\n" for line in lines):
        run(*prefix, tool, "-batch", "-", stdin=script)


def wait_until(condition: Callable[[], object], what: str, timeout_s: float = START_TIMEOUT_S) -> None:
    deadline = time.monotonic() + timeout_s
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"waited {timeout_s:g} s in vain for {what}")
        time.sleep(0.05)


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def log_tail(log: Path, lines: int = 12) -> str:
    return "\n".join(log.read_text(errors="replace").splitlines()[-lines:]) if log.exists() else ""


class Daemon:
    """A child process that writes to a log."""

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        log: Path,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.name = name
        self.log = log
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def check(self) -> None:
        if not self.running:
            raise LabError(f"{self.name} ended with status {self.process.returncode}:\n{log_tail(self.log)}")

    def wait_for(self, condition: Callable[[], object]) -> None:
        """Waits for a sign that it has started, and gives up as soon as it dies."""

        def started() -> object:
            self.check()
            return condition()

        wait_until(started, f"{self.name} to start")

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(timeout=10)
        except subprocess.TimeoutExpired:
            self.kill()
