"""A lab's controller: an ordinary `weft serve`, whose database lasts only as long as the lab."""

from __future__ import annotations

import sys
from pathlib import Path

from intents.client import Client
from intents.client.errors import ApiError
from mininet_labs.lab import PAUSE_FILE
from mininet_labs.system import Daemon, LabError


class LabController:
    def __init__(self, topology: Path) -> None:
        self.daemon: Daemon | None = None
        self._topology = topology
        self._obstacle = ""

    def start(self) -> None:
        """Returns when every switch has acknowledged its rules."""
        if not (self.daemon and self.daemon.running):
            folder = self._topology.parent
            command = [
                *(sys.executable, "-Pm", "controller.cli", "serve"),
                f"--topology={self._topology}",
                f"--pause-file={folder / PAUSE_FILE}",
                "--database=sqlite:///weft.db",
            ]
            self.daemon = Daemon("the controller", command, folder / "controller.log", cwd=folder)
        try:
            self.daemon.wait_for(self._in_sync)
        except LabError as error:
            raise LabError(f"{error}: {self._obstacle}") if self.daemon.running else error from None

    def stop(self, kill: bool) -> None:
        if self.daemon:
            (self.daemon.kill if kill else self.daemon.stop)()

    def _in_sync(self) -> bool:
        try:
            with Client(timeout_s=5) as weft:
                status = weft.fabric.status()
        except ApiError as error:
            self._obstacle = str(error)
            return False
        self._obstacle = "; ".join(f"{switch}: {problem}" for switch, problem in status.problems.items())
        return status.switches_in_sync == status.switches
