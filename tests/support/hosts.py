"""Hosts that are only network namespaces, each of which can run the real `weft-agent`."""

import ctypes
import os
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.controller import eventually

AGENT = (sys.executable, "-m", "intents.agent")


class Host:
    def __init__(self, pid, state):
        self.pid, self.state = pid, state
        self._enter = ("nsenter", f"--target={pid}", "--net")

    def run(self, *command, status=0, stdin=""):
        words = [*self._enter, *map(str, command)]
        done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=60)
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    def socket(self, kind=socket.SOCK_DGRAM, family=socket.AF_INET):
        """A socket stays in the namespace in which it was made."""

        def make():
            with Path(f"/proc/{self.pid}/ns/net").open("rb") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            return socket.socket(family, kind)

        with ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    @contextmanager
    def agent(self, home, secret, *options):
        env = os.environ | {"WEFT_HOME": str(home), "WEFT_TOKEN": secret, "WEFT_ADDRESS": ""}
        with subprocess.Popen(
            [*self._enter, *AGENT, "run", f"--state={self.state}", *options], env=env
        ) as agent:
            try:
                yield agent
            finally:
                agent.kill()


@contextmanager
def namespace_host(state):
    if os.geteuid() or not all(map(shutil.which, ("nft", "tc", "unshare"))):
        pytest.skip("this test needs root, and the nftables and iproute2 packages")
    # It ends with its input, so it cannot outlive the test.
    with subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE) as holder:
        try:
            own = Path("/proc/self/ns/net").readlink()
            eventually(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != own, "the namespace")
            yield Host(holder.pid, state)
        finally:
            holder.kill()
