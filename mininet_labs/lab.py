"""A lab, as seen from outside it. All that it writes is in the folder `lab` of its home."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import json
import os
import select
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from intents.home import Home
from mininet_labs import control
from mininet_labs.execution import execute
from mininet_labs.system import START_TIMEOUT_S, LabError, log_tail, wait_until

if TYPE_CHECKING:
    from controller.model.fabric import Fabric

TOPOLOGY_FILE = "topology.json"
_SUPERVISOR_LOG = "supervisor.log"
_NAMESPACES = ("unshare", "--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child")


class Lab:
    def __init__(self, home: Path) -> None:
        self.home = home.absolute()
        self.folder = self.home / "lab"

    def up(self, fabric: Fabric, switch_kind: str) -> dict[str, Any]:
        """Returns the status once hosts can talk. If it fails or is interrupted, only logs remain."""
        from controller.topology.writing import to_document

        Home(self.home).create()
        with self._lock() as lock:
            if _controller_answers(self.home):
                raise LabError(
                    f"a controller is running in {self.home}; stop it, or set WEFT_HOME to another folder"
                )
            self._remove_files()
            self.folder.mkdir(mode=0o700)
            # A lab must never dial the real devices that its topology names.
            document = to_document(dataclasses.replace(fabric, endpoints={}))
            with (self.folder / _SUPERVISOR_LOG).open("wb") as log:
                (self.folder / TOPOLOGY_FILE).write_text(json.dumps(document))
                process = subprocess.Popen(
                    [
                        *_NAMESPACES,
                        sys.executable,
                        "-Pm",
                        "mininet_labs.supervisor",
                        self.folder,
                        switch_kind,
                    ],
                    env=os.environ | {"WEFT_HOME": str(self.home)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[lock],
                    start_new_session=True,
                )
        try:
            wait_until(lambda: process.poll() is not None or self._listening(), "the lab's supervisor")
            return self.status()
        except BaseException as error:
            process.kill()
            process.wait()
            if isinstance(error, control.NoLabError):
                cause = log_tail(self.folder / _SUPERVISOR_LOG, 20)
                raise LabError(f"the lab did not start (logs are in {self.folder}):\n{cause}") from None
            raise

    def down(self) -> bool:
        """Also clears away the files of a lab that crashed. Returns whether one was running."""
        try:
            first = os.pidfd_open(control.first_process(self.folder))
        except (control.NoLabError, ProcessLookupError):
            was_running = False
        else:
            was_running = True
            # A controller that stops in good order withdraws its address from the home.
            with contextlib.suppress(LabError):
                control.call(self.folder, "stop_controller", timeout_s=15, kill=False)
            with contextlib.suppress(ProcessLookupError):
                signal.pidfd_send_signal(first, signal.SIGKILL)
            # Process 1 is the last of its namespace to end.
            select.select([first], [], [], START_TIMEOUT_S)
            os.close(first)
        if self.folder.exists():
            wait_until(self._unlocked, "the lab's processes to end")
            with self._lock():
                self._remove_files()
        return was_running

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = control.call(self.folder, "status")
        first = control.first_process(self.folder)
        outer = _outer_pids(first)
        for process in status["processes"]:
            process["pid"] = outer.get(process["pid"])
        status["processes"].insert(0, {"name": "lab", "pid": first})
        return status

    def execute(self, host: str, command: Sequence[str]) -> int:
        inner = control.call(self.folder, "host_process", name=host)
        first = control.first_process(self.folder)
        return execute(Path(f"/proc/{first}/root/proc/{inner}/ns"), host, command)

    def set_link(self, a: str, b: str, up: bool) -> list[str]:
        return list(control.call(self.folder, "set_link", a=a, b=b, up=up))

    def start_controller(self) -> None:
        control.call(self.folder, "start_controller")

    def stop_controller(self, kill: bool = False) -> None:
        control.call(self.folder, "stop_controller", kill=kill)

    def _listening(self) -> bool:
        try:
            return bool(control.first_process(self.folder))
        except control.NoLabError:
            return False

    def _unlocked(self) -> bool:
        with contextlib.suppress(LabError), self._lock():
            return True
        return False

    @contextlib.contextmanager
    def _lock(self) -> Iterator[int]:
        """Locks the home itself. A lab's processes inherit the lock, so it lasts just as long as they do."""
        descriptor = os.open(self.home, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise LabError(
                    f"a lab is already running in {self.home}; "
                    "remove it with `weft lab down`, or set WEFT_HOME to another folder"
                ) from None
            yield descriptor
        finally:
            os.close(descriptor)

    def _remove_files(self) -> None:
        if not self.folder.exists():
            return
        if not (self.folder / _SUPERVISOR_LOG).exists() and any(self.folder.iterdir()):
            raise LabError(
                f"{self.folder} was not made by a lab; move it, or set WEFT_HOME to another folder"
            )
        shutil.rmtree(self.folder)


def _controller_answers(home: Path) -> bool:
    from intents.client import Client
    from intents.client.errors import Unavailable

    with contextlib.suppress(Unavailable), Client(home=home) as weft:
        weft.fabric.status()
        return True
    return False


def _outer_pids(first: int) -> dict[int, int]:
    """Maps the ids that processes have inside a lab to those that they have here."""
    namespace, pids = Path(f"/proc/{first}/ns/pid").readlink(), {}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if (process / "ns/pid").readlink() == namespace:
                lines = (process / "status").read_bytes().splitlines()
                ids = next(line for line in lines if line.startswith(b"NSpid:")).split()
                pids[int(ids[-1])] = int(process.name)
    return pids
