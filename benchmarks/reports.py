"""Decodes and aggregates INT reports, against a bare loop that only receives the same datagrams.

Both loops drain a UDP socket on loopback that was filled beforehand, so neither waits for a sender. That is
the cheapest way to receive a datagram, and so the hardest baseline: P4Runtime costs far more for each.
Weft's time covers receiving, checking, and every table that a period holds. Times are processor time.
"""

from __future__ import annotations

import argparse
import socket
import statistics
import sys
import time
from collections.abc import Callable
from random import Random

from controller.model.fabric import Fabric
from controller.telemetry import timeseries
from controller.telemetry.collector import Collector
from controller.telemetry.wiring import LinkLookup
from controller.topology.generate import leaf_spine
from tests.support.reports import TCP, UDP, Reporter, links_through

INTENTS = 64
# What a socket's default buffer holds with room to spare.
BURST = 128
_LARGEST = 2048


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks reports", description=__doc__)
    parser.add_argument("--reports", type=int, default=131_072, help="in one period")
    parser.add_argument("--flows", type=int, nargs="+", default=[64, 1024, 16384])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args(arguments)
    fabric = leaf_spine(leaves=32, spines=16, hosts_per_leaf=32)
    wiring = LinkLookup(fabric)
    print("flows  bare loop/s  Weft/s  ratio (median, least to most)")
    for flows in options.flows:
        print(f"writing {options.reports:,} reports of {flows:,} flows", file=sys.stderr)
        datagrams, latency_us = _traffic(fabric, flows, options.reports)
        rounds = [_round(wiring, datagrams, latency_us) for _ in range(options.rounds)]
        bare, weft = (len(datagrams) / statistics.median(times) for times in zip(*rounds, strict=True))
        ratios = sorted(bare_s / weft_s for bare_s, weft_s in rounds)
        spread = f"{statistics.median(ratios):.0%} ({ratios[0]:.0%} to {ratios[-1]:.0%})"
        print(f"{flows:5}  {bare:11,.0f}  {weft:,.0f}  {spread}")


def _traffic(fabric: Fabric, flows: int, reports: int) -> tuple[list[tuple[int, bytes]], int]:
    """Flows over three switches, interleaved at random, and the sum of their latencies."""
    luck, reporter = Random(flows), Reporter(fabric)
    spines = [fabric.names[switch] for switch in fabric.switches.tolist() if fabric.tier[switch] == 2]
    described = []
    while len(described) < flows:
        ends = luck.sample(range(len(fabric.nic_cable)), 2)
        (source, first), (destination, last) = (
            (fabric.names[fabric.nic_host[nic]], fabric.names[fabric.nic_leaf[nic]]) for nic in ends
        )
        if first != last:
            links = links_through(fabric, source, first, luck.choice(spines), last, destination)
            fields = {"number": luck.randrange(INTENTS), "protocol": luck.choice((TCP, UDP))}
            described.append((links, fields | {"source_port": luck.randrange(65536)}))
    datagrams, total_us = [], 0
    for links, fields in luck.choices(described, k=reports):
        latencies = [int(luck.lognormvariate(3, 1)) for _ in range(3)]
        total_us += sum(latencies)
        datagrams.append(
            reporter.report(links, latencies, depth=luck.randrange(64), marked=luck.random() < 0.1, **fields)
        )
    return datagrams, total_us


def _round(wiring: LinkLookup, datagrams: list[tuple[int, bytes]], latency_us: int) -> tuple[float, float]:
    """The two loops take turns, a burst at a time, so that a busy machine slows both alike."""
    collector = Collector(wiring)
    collector.sample_every |= dict.fromkeys(range(INTENTS), 32)
    with socket.socket(type=socket.SOCK_DGRAM) as inlet, socket.socket(type=socket.SOCK_DGRAM) as outlet:
        inlet.bind(("127.0.0.1", 0))
        inlet.setblocking(False)
        outlet.connect(inlet.getsockname())
        read, receive = inlet.recv, collector.receive

        def bare(switches: list[int]) -> None:
            for _ in switches:
                read(_LARGEST)

        def weft(switches: list[int]) -> None:
            for switch in switches:
                receive(switch, read(_LARGEST))

        def timed(loop: Callable[[list[int]], None], burst: list[tuple[int, bytes]]) -> float:
            switches = [switch for switch, _ in burst]
            for _, datagram in burst:
                outlet.send(datagram)
            started = time.thread_time()
            loop(switches)
            return time.thread_time() - started

        bare_s = weft_s = 0.0
        for start in range(0, len(datagrams), BURST):
            bare_s += timed(bare, datagrams[start : start + BURST])
            weft_s += timed(weft, datagrams[start : start + BURST])
    started = time.thread_time()
    tables = collector.take()
    weft_s += time.thread_time() - started

    counts = collector.counts()
    found = (counts.accepted, counts.lost, tables[timeseries.LATENCIES]["samples"].sum())
    if (
        found != (len(datagrams), 0, len(datagrams))
        or tables[timeseries.HOPS]["latency_us"].sum() != latency_us
    ):
        raise SystemExit(f"the collector's figures are wrong: {counts}")
    return bare_s, weft_s
