"""One tenant abuses a real `weft serve` while another books, renews and is repaired.

Each abuse has a new controller, on SQLite and the twin. The other tenant books in one loop and renews in
another. A stall delays only one call of each, so the longest call is given too. It reads /proc, so it needs
Linux.
"""

from __future__ import annotations

import argparse
import json
import math
import multiprocessing
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.abuses import QUOTA, SERIES, TENANT, Abuse, Access
from benchmarks.memory import PeakMemory
from intents import State
from intents.client import Client
from intents.client.fabric import Packet
from tests.support.controller import eventually, intent
from tests.support.processes import TOKEN, Served, controllers

PAUSE_S = 0.02
REPAIRS = 12
MOST_SLOWDOWN, MOST_REPAIR_SLOWDOWN, MOST_BYTES = 5, 2, 2 * 10**9
# Each pair is on leaves of its own.
_JOBS = {f"job{k}": (f"gpu{16 * k + 17:03}", f"gpu{16 * k + 25:03}") for k in range(REPAIRS)}


class Figures(NamedTuple):
    booking_s: float
    renewal_s: float
    repair_s: float
    longest_s: float
    leases_lost: int
    peak_bytes: int

    def meet_the_targets(self, quiet: Figures) -> bool:
        return (
            self.booking_s <= MOST_SLOWDOWN * quiet.booking_s
            and self.renewal_s <= MOST_SLOWDOWN * quiet.renewal_s
            and self.repair_s <= MOST_REPAIR_SLOWDOWN * quiet.repair_s
            and not self.leases_lost
            and self.peak_bytes < MOST_BYTES
        )

    def row(self, quiet: Figures) -> str:
        times = (
            f"{1000 * mine:7.1f} ms {mine / base:4.1f}×"
            for mine, base in zip(self[:3], quiet[:3], strict=True)
        )
        rest = f"{1000 * self.longest_s:7.0f} ms{self.leases_lost:6}{self.peak_bytes / 10**9:7.2f} GB"
        return "".join(times) + rest


def _abuse(abuse: Abuse, address: str, secret: str, outcomes: SimpleQueue[str]) -> None:
    # A real tenant has a machine of its own, and takes no processor time from the controller.
    os.nice(19)
    tenant, operator = (Client(address, token=token, timeout_s=600) for token in (secret, TOKEN))
    for outcome in abuse(Access(address, secret, tenant, operator)):
        outcomes.put(outcome)


def _time_calls(call: Callable[[int], object], enough: Callable[[], bool]) -> list[float]:
    times: list[float] = []
    while not enough():
        began = time.perf_counter()
        call(len(times))
        times.append(time.perf_counter() - began)
        time.sleep(PAUSE_S)
    return times


def _time_repairs(operator: Client, client: Client) -> list[float]:
    """From cutting a job's first uplink until the job is ACTIVE on other paths."""
    times = []
    for name, hosts in _JOBS.items():
        time.sleep(0.5)
        if (before := client.get(name)).state is State.EXPIRED:
            continue
        hop = operator.fabric.trace(Packet(*hosts)).hops[0]
        with closing(client.watch(name, timeout_s=30)) as events:
            began = time.perf_counter()
            operator.twin.fail(f"{hop.switch}:{hop.out_port}")
            state = next(each for each in events if each.state is not State.INSTALLING).state
            times.append(time.perf_counter() - began if state is State.ACTIVE else math.inf)
        assert state is not State.ACTIVE or client.get(name).grant_version > before.grant_version
    return times


def _observe(served: Served, operator: Client, client: Client, enough: Callable[[], bool]) -> Figures:
    """The links are cut after the calls are timed, so that the quiet figures are of a quiet controller."""
    short = "100 Mbps from gpu001 to gpu009 for 1s, over tcp port {}"

    def book(index: int) -> None:
        decision = client.create(intent(short.format(index + 1), f"short{index}"))
        assert decision.admitted, decision.message

    def renew(_: int = 0) -> int:
        return sum(not each.renewed for each in client.leases.renew(*_JOBS))

    with PeakMemory(served.pid, every_s=0.25) as memory, ThreadPoolExecutor(1) as threads:
        bookings = threads.submit(_time_calls, book, enough)
        timed = _time_calls(renew, bookings.done), bookings.result()
        repairs = threads.submit(_time_repairs, operator, client)
        while not wait([repairs], timeout=PAUSE_S).done:
            renew()
        lost = renew()
    renewal_s, booking_s = (float(np.percentile(times, 99)) for times in timed)
    repair_s = statistics.median(repairs.result() or [math.inf])
    return Figures(booking_s, renewal_s, repair_s, max(map(max, timed)), lost, memory.bytes)


def _start_jobs(client: Client) -> None:
    text = "10 Gbps from {} to {} for 1h, over tcp, leased for 2s"
    jobs = [intent(text.format(*hosts), name) for name, hosts in _JOBS.items()]
    assert all(each.admitted for each in client.create_batch(jobs))
    for name in _JOBS:
        client.wait(name)
        client.leases.renew(*_JOBS)


def measure(served: Served, abuse: Abuse | None, seconds: float) -> tuple[Figures, Counter[str]]:
    """Also gives the answers that the abuser got."""
    spawning = multiprocessing.get_context("spawn")
    outcomes: SimpleQueue[str] = spawning.SimpleQueue()
    with served.client(timeout_s=120) as operator:
        eventually(
            lambda: (status := operator.fabric.status()).switches_in_sync == status.switches, timeout_s=120
        )
        operator.access.set_quota(QUOTA)
        secret, other = (
            operator.access.create_token(name, "tenant", tenant=name)[1] for name in (TENANT, "other")
        )
        abuser = spawning.Process(target=_abuse, args=(abuse, served.address, secret, outcomes), daemon=True)
        if abuse:
            abuser.start()
            eventually(lambda: not (outcomes.empty() and abuser.is_alive()), "the abuser to be ready", 600)
            assert abuser.is_alive() and not outcomes.get(), "the abuse could not be set up"
        end = time.monotonic() + seconds

        def enough() -> bool:
            """At least one whole attempt is measured."""
            return time.monotonic() > end and not (abuser.is_alive() and outcomes.empty())

        try:
            with Client(served.address, token=other, timeout_s=120) as client:
                _start_jobs(client)
                figures = _observe(served, operator, client, enough)
            assert not abuse or abuser.is_alive(), "the abuser stopped early"
            answers = Counter(outcomes.get() for _ in iter(outcomes.empty, True))
        finally:
            if abuse:
                abuser.kill()
                abuser.join()
    return figures, answers


def main(arguments: list[str]) -> int:
    names = [abuse.__name__ for series in SERIES for abuse in series.abuses]
    parser = argparse.ArgumentParser(prog="python -m benchmarks tenants", description=__doc__)
    parser.add_argument("--abuse", nargs="+", choices=names, default=names)
    parser.add_argument("--seconds", type=float, default=12, help="the least for each abuse")
    options = parser.parse_args(arguments)
    print(f"{'':<18}    booking, p99    renewal, p99  repair, median   longest  lost    memory")
    missed = []
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "fabric.json"
        for series in SERIES:
            file.write_text(json.dumps(series.shape))
            chosen, quiet = [abuse for abuse in series.abuses if abuse.__name__ in options.abuse], None
            for abuse in chosen and (series.baseline, *chosen):
                with controllers() as make:
                    figures, answers = measure(make(topology=file).start(), abuse, options.seconds)
                quiet, name = quiet or figures, abuse.__name__ if abuse else "quiet"
                got = ", ".join(f"{count:,} × {answer}" for answer, count in answers.items())
                print(f"{name:<18}{figures.row(quiet)}  {got}", flush=True)
                if not figures.meet_the_targets(quiet):
                    missed.append(name)
    if missed:
        print(f"These missed a target: {', '.join(missed)}")
    return 1 if missed else 0
