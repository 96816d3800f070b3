"""A leader and a standby on PostgreSQL that drive a real lab, in place of the lab's own controller."""

import itertools
import os
import re
import signal
import sys
import time
from contextlib import ExitStack, contextmanager
from functools import partial

from mininet_labs.lab import TOPOLOGY_FILE, Lab
from tests.support.controller import eventually, intent
from tests.support.processes import Served, client_of, controllers, leader_of

FABRIC = """
hosts: {"gpu[1-4]": {}}
switches: {"leaf[1-2]": {}, "spine[1-2]": {}}
links:
  - {a: "gpu[1-2]", b: leaf1, speed: 400Gbps}
  - {a: "gpu[3-4]", b: leaf2, speed: 400Gbps}
  - {a: "leaf[1-2]", b: "spine[1-2]", speed: 400Gbps}
"""
_days = itertools.count(1)


class ServedInLab(Served):
    """The switches listen only inside the lab's network namespace."""

    def __init__(self, lab, *arguments):
        super().__init__(*arguments)
        self._lab, self._stack = lab, ExitStack()

    @property
    def running(self):
        return self._process is not None and self._process.poll() is None

    def launch(self):
        self.home.address_file.unlink(missing_ok=True)
        shell = ("sh", "-c", 'export WEFT_HOME="$0"; exec "$@" 2>>"$0/log"', self.home.path)
        command = (*shell, sys.executable, "-m", "controller.cli", "serve", *self.flags)
        self._process = self._stack.enter_context(self._lab.start("leaf1", *command))

    def signal(self, number):
        os.killpg(self.pid, number)

    def wait(self):
        self._process.wait(60)
        self._stack.close()


@contextmanager
def pair_in(user, url):
    """Gives the two controllers, once one of them has booked `job` between gpu1 and gpu3."""
    lab = Lab(user.home)
    lab.stop_controller()
    with controllers(partial(ServedInLab, lab)) as make:
        options = {"topology": lab.folder / TOPOLOGY_FILE, "configuration": "audit_interval: 2s"}
        pair = [make("--database", url, **options).start() for _ in range(2)]
        with client_of(*pair) as client:
            client.wait(client.create(intent("200 Gbps between gpu1 and gpu3 for 24h")).name)
            in_sync(client)
        yield pair


def in_sync(client):
    def status_if_in_sync():
        status = client.fabric.status()
        return status if status.switches_in_sync == status.switches else None

    return eventually(status_if_in_sync, "the switches to be in sync")


@contextmanager
def pinging(user):
    """Pings as the job and as best effort, 100 times a second. Fills in `sent` and `lost` at the end."""
    tally, lab = {"sent": 0, "lost": 0}, Lab(user.home)
    with ExitStack() as stack:
        logs = [user.home / f"ping-{host}" for host in ("gpu1", "gpu2")]
        pings = []
        for log, host, target in zip(logs, ("gpu1", "gpu2"), ("gpu3", "gpu4"), strict=True):
            log.write_text("")
            script = 'exec ping -n -i0.01 -w600 "$0" >"$1"'
            pings.append(stack.enter_context(lab.start(host, "sh", "-c", script, target, log)))
        eventually(lambda: all("bytes from" in log.read_text() for log in logs), "the first replies")
        yield tally
        # Those at the very end may be on their way when ping stops, so only earlier ones are counted.
        counts = [max(_answered(log)) + 1 for log in logs]
        eventually(lambda: all(max(_answered(log)) > n + 20 for log, n in zip(logs, counts, strict=True)))
        for log, count in zip(logs, counts, strict=True):
            tally["sent"] += count
            tally["lost"] += len(set(range(1, count + 1)) - _answered(log))


def _answered(log):
    return {int(number) for number in re.findall(r"bytes from .* icmp_seq=(\d+) ", log.read_text())}


def fail_over(pair, fault):
    """Kills or freezes the leader, and makes it a standby again. Returns the seconds until a commit."""
    old = leader_of(*pair)
    start_us = int((time.time() + 86400 * next(_days)) * 10**6)
    later = intent("1 Gbps between gpu2 and gpu4 for 1h", name="", start_us=start_us)
    with client_of(*pair) as client:
        before = len(list(client.bookings()))
        began = time.monotonic()
        old.signal(fault)
        assert client.create(later).admitted
        seconds = time.monotonic() - began
        in_sync(client)
        if fault == signal.SIGSTOP:
            old.signal(signal.SIGCONT)
        else:
            old.wait()
            old.start()
        eventually(lambda: "is a standby" in str(old.refusal()), "the old leader to stand by")
        status = in_sync(client)
        assert (status.rules_written, status.drift_repaired) == (0, 0)
        assert len(list(client.bookings())) == before + 1
        assert client.get("job").state == "ACTIVE"
    return seconds
