"""A small lab for telemetry, and a link in it that loses packets."""

import sys
import time
from contextlib import contextmanager

from intents.client import Client
from tests.support.controller import eventually
from tests.support.lab import running_lab
from tests.support.telemetry import THREE_LEAVES

# Links then carry 8 Mbit/s, or 660 full frames a second.
SCALE = 50_000
_LONGEST_S = 120

# Many flows, so that they cross both spines: two senders put about 400 packets a second on each.
_STREAM = """
import itertools, socket, sys, time
flows = [socket.socket(type=socket.SOCK_DGRAM) for _ in range(256)]
to, start = (socket.gethostbyname(sys.argv[1]), 9), time.monotonic()
print("ready", flush=True)
for sent, flow in enumerate(itertools.islice(itertools.cycle(flows), 400 * int(sys.argv[2]))):
    time.sleep(max(start + sent / 400 - time.monotonic(), 0))
    flow.sendto(bytes(100), to)
"""


@contextmanager
def telemetry_lab(folder, switch):
    (folder / "fabric.yaml").write_text(THREE_LEAVES)
    with (
        running_lab(folder / "home", folder / "fabric.yaml", switch, "--scale", SCALE) as lab,
        Client(home=lab.home) as lab.client,
    ):
        yield lab


def seconds_to_name_loss(lab, source, target):
    """Makes a link from leaf1 toward leaf2 lose 1%, and mends it once there is an alert."""
    senders = [
        lab.start(host, sys.executable, "-c", _STREAM, to, _LONGEST_S)
        for host, to in (("gpu01", "gpu05"), ("gpu02", "gpu06"))
    ]
    try:
        for sender in senders:
            assert sender.stdout.readline() == "ready\n"
        lab.weft("lab", "link", "lose", source, target, "1%")
        started = time.monotonic()

        def alerts():
            time.sleep(0.1)
            return lab.client.telemetry.alerts()

        [alert] = eventually(alerts, "an alert", _LONGEST_S - 10)
        return time.monotonic() - started, alert
    finally:
        for sender in senders:
            with sender:
                sender.terminate()
        lab.weft("lab", "link", "lose", source, target, "0%")
