"""Cuts each link under a protected intent in a lab, and times the gap in its packets. Needs root.

A host sends a numbered datagram every 2 ms, which the other echoes. The gap runs from the last one answered
before the first loss to the first one answered after the last loss. Then, with the link still down, iperf3
measures the job beside eight rival flows that forge its DSCP. With the controller killed there is no rival,
because nothing reroutes best effort.
"""

from __future__ import annotations

import argparse
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from sys import executable

from controller.topology.reading import parse_topology
from intents import Client, parse_sentence
from intents.client.fabric import Packet
from mininet_labs.lab import Lab
from mininet_labs.requirements import SWITCH_KINDS
from mininet_labs.system import wait_until
from mininet_labs.traffic import Traffic, measure

TOPOLOGY = """
scale: 100000
hosts: {"gpu[1-4]": {}}
switches: {"leaf[1-2]": {}, "spine[1-2]": {}}
links:
  - {a: "gpu[1-2]", b: leaf1, speed: 1.6Tbps}
  - {a: "gpu[3-4]", b: leaf2, speed: 1.6Tbps}
  - {a: "leaf[1-2]", b: "spine[1-2]", speed: 1.6Tbps}
"""
JOB = "1.2 Tbps between gpu1 and gpu3 for 2h protected pinned named job"
JOB_BPS = 1.2e12
# The link at the sender's end of the job's path, then the one beyond the spine.
LEAVES = ("leaf1", "leaf2")
_TRAFFIC = {"job": [Traffic("gpu1", "gpu3")], "rival": [Traffic("gpu2", "gpu4", flows=8, dscp=26)]}

_ECHO = """
import socket
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.bind(("", 7007))
server.settimeout(30)
print("ready", flush=True)
while True:
    server.sendto(*server.recvfrom(64))
"""
# It goes on for 1.5 s after its input closes, and waits for stragglers before it counts the lost.
_SEND = """
import select, socket, sys, time
client = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
client.connect(("gpu3", 7007))
sent, answered, inputs, stop = [], set(), [sys.stdin], time.monotonic() + 25
while (now := time.monotonic()) < stop + 0.5:
    if now < stop and (not sent or now - sent[-1] >= 0.002):
        client.send(b"%d" % len(sent))
        sent.append(now)
    for source in select.select([client, *inputs], [], [], 0.001)[0]:
        if source is not client:
            inputs, stop = [], now + 1.5
        elif (number := int(client.recv(64))) not in answered:
            answered.add(number)
            if len(answered) == 50:
                print("ready", flush=True)
lost = [number for number in range(min(answered), len(sent)) if number not in answered]
sent.append(float("inf"))
print(sent[lost[-1] + 1] - sent[lost[0] - 1] if lost else 0)
"""


@contextmanager
def ready_to_cut(lab: Lab, leaf: str, *, with_controller: bool) -> Iterator[str]:
    """In a lab of TOPOLOGY. Yields the job's spine, and mends its link to the leaf afterwards."""
    spine = book_afresh(lab.home)
    if not with_controller:
        lab.stop_controller(kill=True)
    try:
        yield spine
    finally:
        lab.set_link(leaf, spine, True)
        if not with_controller:
            lab.start_controller()


def delivered_share(lab: Lab, *, with_rival: bool) -> float:
    """Of the booked rate."""
    parties = _TRAFFIC if with_rival else {"job": _TRAFFIC["job"]}
    return measure(lab, parties, 5, warm_up=2)["job"].bps / JOB_BPS


def book_afresh(home: Path) -> str:
    """Returns the spine that the job crosses on its way out."""
    with Client(home=home) as weft:
        for booking in weft.bookings():
            weft.cancel(booking.id)
        wait_until(lambda: not weft.healing.health().faults, "every link to be back")
        decision = weft.create(parse_sentence(JOB))
        assert decision.admitted, decision.message
        weft.wait("job")
        wait_until(lambda: not weft.fabric.status().problems, "the switches to be in sync")
        return weft.fabric.trace(Packet("gpu1", "gpu3")).hops[1].switch


def cut_gap_ms(lab: Lab, a: str, b: str) -> float:
    with lab.start("gpu3", executable, "-Sc", _ECHO) as echo:
        assert echo.stdout and echo.stdout.readline() == "ready\n"
        with lab.start("gpu1", executable, "-Sc", _SEND) as sender:
            assert sender.stdin and sender.stdout and sender.stdout.readline() == "ready\n"
            lab.set_link(a, b, False)
            sender.stdin.close()
            return 1000 * float(sender.stdout.readline())


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks link_failure", description=__doc__)
    parser.add_argument("--switch", choices=SWITCH_KINDS, required=True)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            lab.up(parse_topology(TOPOLOGY).fabric, options.switch)
            for with_controller in (True, False) * options.rounds:
                state = "running" if with_controller else "killed"
                for leaf in LEAVES:
                    with ready_to_cut(lab, leaf, with_controller=with_controller) as spine:
                        gap_ms = cut_gap_ms(lab, leaf, spine)
                        share = delivered_share(lab, with_rival=with_controller)
                    print(
                        f"{options.switch}, controller {state}, {leaf} -- {spine}: "
                        f"gap {gap_ms:.0f} ms, then {share:.1%} of the rate",
                        flush=True,
                    )
        finally:
            lab.down()
