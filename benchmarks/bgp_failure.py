"""Cuts each link of a path that is pinned through BGP, on FRR routers, and times the gap. Needs root.

Sixteen flows each send a datagram every 10 ms. The gap is the longest that any goes without an arrival.
A packet that loops ends in a router's count of expired packets, or arrives with a lower TTL than the rest.
"""

from __future__ import annotations

import argparse
import itertools
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from sys import executable
from typing import NamedTuple

from controller.topology.reading import parse_topology
from intents import Client, parse_sentence
from mininet_labs.lab import Lab
from mininet_labs.system import LabError, wait_until

# With a third leaf, there is a way for packets to turn back.
TWO_TIERS = """
scale: 100000
hosts: {"gpu[1-3]": {}}
switches: {"leaf[1-3]": {}, "spine[1-2]": {}}
links:
  - {a: gpu1, b: leaf1, speed: 1.6Tbps}
  - {a: gpu2, b: leaf2, speed: 1.6Tbps}
  - {a: gpu3, b: leaf3, speed: 1.6Tbps}
  - {a: "leaf[1-3]", b: "spine[1-2]", speed: 1.6Tbps}
"""
THREE_TIERS = """
scale: 100000
hosts: {"gpu[1-4]": {}}
switches: {"leaf[1-4]": {}, "spine[1-4]": {}, "core[1-4]": {}}
links:
  - {a: gpu1, b: leaf1, speed: 1.6Tbps}
  - {a: gpu2, b: leaf2, speed: 1.6Tbps}
  - {a: gpu3, b: leaf3, speed: 1.6Tbps}
  - {a: gpu4, b: leaf4, speed: 1.6Tbps}
  - {a: "leaf[1-2]", b: "spine[1-2]", speed: 1.6Tbps}
  - {a: "leaf[3-4]", b: "spine[3-4]", speed: 1.6Tbps}
  - {a: "spine[1,3]", b: "core[1-2]", speed: 1.6Tbps}
  - {a: "spine[2,4]", b: "core[3-4]", speed: 1.6Tbps}
"""
JOB = "1.2 Tbps from gpu1 to gpu3 for 2h pinned named job"

# Both end when their input closes. The receiver then prints the gap and the lowest TTL.
_RECEIVE = """
import select, socket, sys, time
server = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
server.setsockopt(socket.IPPROTO_IP, 12, 1)  # IP_RECVTTL
server.bind(("", 7007))
print("ready", flush=True)
last, gap, lowest = {}, 0, 255
while select.select([sys.stdin, server], [], [], 60)[0] == [server]:
    _, ((_, _, ttl),), _, flow = server.recvmsg(64, 64)
    now, known = time.monotonic(), len(last)
    gap, lowest = max(gap, now - last.get(flow, now)), min(lowest, int.from_bytes(ttl, sys.byteorder))
    last[flow] = now
    if len(last) == 16 > known:
        print("flowing", flush=True)
print(max(gap, time.monotonic() - min(last.values())), lowest)
"""
_SEND = """
import select, socket, sys
flows = [socket.socket(socket.AF_INET, socket.SOCK_DGRAM) for _ in range(16)]
target = socket.gethostbyname("gpu3"), 7007
for _ in range(6000):
    if select.select([sys.stdin], [], [], 0.01)[0]:
        break
    for flow in flows:
        flow.setsockopt(socket.IPPROTO_IP, socket.IP_TTL, 64)
        flow.sendto(b"", target)
"""
# Longer than the gap that is allowed.
_WATCH_S = 2.2


class Disturbance(NamedTuple):
    gap_ms: float
    most_routers: int
    expired_packets: int


def output(lab: Lab, node: str, *command: str) -> str:
    with lab.start(node, *command) as process:
        text = process.communicate()[0]
    if process.returncode:
        raise LabError(f"`{' '.join(command)}` failed on {node}: {text}")
    return text


def routers(lab: Lab) -> list[str]:
    return [switch["name"] for switch in lab.status()["switches"]]


def kernel_routes(lab: Lab, router: str) -> dict[str, dict[str, int]]:
    """By prefix, the weight of each gateway."""
    return {
        route["dst"]: {hop.get("gateway", ""): hop.get("weight", 1) for hop in route.get("nexthops", [route])}
        for route in json.loads(output(lab, router, "ip", "-json", "route"))
    }


def tables(lab: Lab) -> dict[str, dict[str, dict[str, int]]]:
    return {router: kernel_routes(lab, router) for router in routers(lab)}


def pinned_path(lab: Lab) -> list[str]:
    """From leaf1 to gpu3's leaf, by the kernels' own tables. It is empty if any of them has a choice."""
    owners = {
        address["local"]: router
        for router in routers(lab)
        for interface in json.loads(output(lab, router, "ip", "-json", "address"))
        for address in interface["addr_info"]
    }
    (target,) = next(host["addresses"] for host in lab.status()["hosts"] if host["name"] == "gpu3")
    path = ["leaf1"]
    while path[-1] != "leaf3":
        (route,) = json.loads(output(lab, path[-1], "ip", "-json", "route", "get", "fibmatch", target))
        if "gateway" not in route or owners[route["gateway"]] in path:
            return []
        path.append(owners[route["gateway"]])
    return path


def book(lab: Lab) -> float:
    """Returns the seconds from asking to ACTIVE."""
    with Client(home=lab.home) as weft:
        started = time.monotonic()
        decision = weft.create(parse_sentence(JOB))
        assert decision.admitted, decision.message
        weft.wait("job")
        return time.monotonic() - started


def cancel_all(lab: Lab) -> None:
    with Client(home=lab.home) as weft:
        for booking in weft.bookings():
            weft.cancel(booking.id)
        wait_until(lambda: not weft.healing.health().faults, "every link to be back")
        wait_until(lambda: not weft.fabric.status().problems, "the routers to be in sync")


@contextmanager
def watching(lab: Lab) -> Iterator[list[Disturbance]]:
    """Sends from gpu1 to gpu3 meanwhile. Afterwards, the list holds what happened to the packets."""
    found: list[Disturbance] = []
    expired = _expired_packets(lab)
    with lab.start("gpu3", executable, "-Sc", _RECEIVE) as receiver:
        assert receiver.stdout and receiver.stdout.readline() == "ready\n"
        with lab.start("gpu1", executable, "-Sc", _SEND):
            assert receiver.stdout.readline() == "flowing\n"
            yield found
            gap_s, ttl = receiver.communicate()[0].split()
    found.append(Disturbance(1000 * float(gap_s), 64 - int(ttl), _expired_packets(lab) - expired))


@contextmanager
def cut(lab: Lab, a: str, b: str) -> Iterator[Disturbance]:
    """The link stays down inside the block."""
    try:
        with watching(lab) as found:
            lab.set_link(a, b, False)
            time.sleep(_WATCH_S)
        yield found[0]
    finally:
        lab.set_link(a, b, True)


def cuts_with_controller(lab: Lab) -> Iterator[tuple[tuple[str, str], Disturbance]]:
    """Books afresh for each link. The link is still down when it is yielded."""
    for place in itertools.count():
        book(lab)
        path = pinned_path(lab)
        with cut(lab, *(link := (path[place], path[place + 1]))) as found:
            yield link, found
        cancel_all(lab)
        if place + 2 == len(path):
            return


def cuts_without_controller(lab: Lab) -> Iterator[tuple[tuple[str, str], Disturbance]]:
    book(lab)
    path, before = pinned_path(lab), tables(lab)
    lab.stop_controller(kill=True)
    try:
        for link in itertools.pairwise(path):
            with cut(lab, *link) as found:
                yield link, found
            wait_until(lambda: tables(lab) == before, "the pins to come back with the link", 30)
    finally:
        lab.start_controller()
    cancel_all(lab)


def _expired_packets(lab: Lab) -> int:
    total = 0
    for router in routers(lab):
        names, values, *_ = map(str.split, output(lab, router, "cat", "/proc/net/snmp").splitlines())
        total += int(values[names.index("InHdrErrors")])
    return total


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks bgp_failure", description=__doc__)
    parser.add_argument("--tiers", type=int, choices=(2, 3), default=2)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder))
        try:
            lab.up(
                parse_topology(TWO_TIERS if options.tiers == 2 else THREE_TIERS).fabric, "frr", agents=False
            )
            for _ in range(options.rounds):
                print(f"from asking to ACTIVE: {1000 * book(lab):.0f} ms")
                cancel_all(lab)
                for state, cuts in (("running", cuts_with_controller), ("killed", cuts_without_controller)):
                    for link, found in cuts(lab):
                        print(
                            f"controller {state}, {' -- '.join(link)}: gap {found.gap_ms:.0f} ms, "
                            f"at most {found.most_routers} routers, {found.expired_packets} packets expired",
                            flush=True,
                        )
        finally:
            lab.down()
