"""Controllers as real processes, to kill, freeze and restart."""

import multiprocessing
import os
import signal
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from intents.client import Client
from intents.client.errors import Unavailable
from intents.home import Home
from tests.support.controller import LEAF_SPINE, eventually

TOKEN = "a-token-that-every-controller-here-shares"

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["tests.support.preloaded"])


class Served:
    """One `weft serve` with a home of its own. `address` is its socket, which outlasts a restart."""

    def __init__(self, folder, flags, configuration=""):
        self.home = Home(folder)
        self.home.create()
        self.home.token_file.write_text(TOKEN)
        if configuration:
            self.home.configuration.write_text(configuration)
        self.address = f"unix:{self.home.socket}"
        self.flags = [str(flag) for flag in flags]
        # Added to the time of day that it reads.
        self.clock_offset_ns = _forks.RawValue("q")
        self._process = None

    @property
    def pid(self):
        return self._process.pid

    @property
    def running(self):
        return self._process is not None and self._process.is_alive()

    def launch(self):
        from tests.support.preloaded import run_weft

        self.home.address_file.unlink(missing_ok=True)
        arguments = (["serve", *self.flags], str(self.home.path), str(self.home.path / "log"))
        self._process = _forks.Process(target=run_weft, args=(*arguments, self.clock_offset_ns), daemon=True)
        self._process.start()

    def start(self):
        """Returns once it leads or stands by."""
        self.launch()
        eventually(lambda: self.home.read_address() or not self.running, "the controller to start", 90)
        assert self.running, self.log()
        return self

    def signal(self, number):
        os.kill(self.pid, number)

    def wait(self):
        """Its exit status."""
        self._process.join(60)
        return self._process.exitcode

    def kill(self):
        if self.running:
            self.signal(signal.SIGKILL)
            self.wait()

    def log(self):
        return (self.home.path / "log").read_text()

    def client(self, **options):
        return Client(self.address, token=TOKEN, **options)

    def refusal(self):
        """Why it will not answer, or None if it does."""
        try:
            with self.client() as client:
                client.fabric.status()
        except Unavailable as error:
            return error
        return None


@contextmanager
def controllers(kind=Served):
    """Gives `make(*flags, topology=, configuration=)`, and kills all that it made."""
    with ExitStack() as stack:
        # Short enough for a socket's path.
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="weft-"))

        def make(*flags, topology=LEAF_SPINE, configuration=""):
            flags = ("--topology", topology, *flags) if topology else flags
            served = kind(Path(tempfile.mkdtemp(dir=folder)), flags, configuration)
            stack.callback(served.kill)
            return served

        yield make


@pytest.fixture
def serve():
    with controllers() as make:
        yield make


def client_of(*served, **options):
    return Client([each.address for each in served], token=TOKEN, **options)


def leader_of(*served):
    return eventually(lambda: next((each for each in served if not each.refusal()), None), "a leader")
