"""Counts false alarms while a fabric is healthy, then times how soon a link that loses 1% is named.

Healthy traffic changes every few seconds and congests links. In the twin, times are by its clock. The labs
need root.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from random import Random

from intents import Collective, Intent, Pattern
from intents.telemetry import Alert
from tests.support.controller import Weft
from tests.support.lab_traffic import Traffic, measure
from tests.support.telemetry import GBPS, QUICK, THREE_LEAVES, elapse, flow, link, offer
from tests.support.telemetry_lab import seconds_to_name_loss, telemetry_lab

HOSTS = [f"gpu{n:02}" for n in range(1, 13)]
RING = HOSTS[2::4] + HOSTS[3::4]
LINKS = [("leaf1", "spine1"), ("leaf1", "spine2"), ("spine1", "leaf2"), ("spine2", "leaf2")]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks grey_failures", description=__doc__)
    parser.add_argument("--on", choices=("twin", "ovs", "bmv2"), default="twin")
    parser.add_argument("--healthy", type=int, default=120, metavar="SECONDS")
    parser.add_argument("--trials", type=int, default=4)
    options = parser.parse_args(arguments)
    luck = Random(0)
    with tempfile.TemporaryDirectory() as folder:
        run = _in_twin if options.on == "twin" else _in_lab
        seconds = run(Path(folder), options, luck)
    if seconds:
        spread = f"{min(seconds):.1f} to {max(seconds):.1f} s, median {statistics.median(seconds):.1f} s"
        print(f"{options.on}: 1% loss was named in {spread}, over {len(seconds)} trials")


def _print_false_alarms(options: argparse.Namespace, alerts: Sequence[Alert]) -> None:
    print(f"{options.on}: {len(alerts)} false alarms in {options.healthy} s of healthy traffic", flush=True)
    for alert in alerts:
        print(f"  {alert.message}", flush=True)


def _check(subject: str, source: str, target: str) -> None:
    if [end.partition(":")[0] for end in subject.split(" -> ")] != [source, target]:
        raise SystemExit(f"{subject} was named, but {source} -> {target} was losing packets")


def _in_twin(folder: Path, options: argparse.Namespace, luck: Random) -> list[float]:
    with Weft(folder, THREE_LEAVES, **QUICK) as weft:
        telemetry = weft.client.telemetry
        telemetry.update_settings(drain_budget=0)
        ring = Collective(Pattern.RING, ",".join(RING), 100 * GBPS)
        weft.book(Intent(name="ring", demands=(ring,), until_cancelled=True))
        end_us = weft.clock() + options.healthy * 10**6
        while weft.clock() < end_us:
            gbps = luck.choice((0, 30, 100))
            flows = [flow(weft, *pair, gbps) for pair in zip(RING, RING[1:] + RING[:1], strict=True) if gbps]
            for port in range(luck.randrange(24)):
                ends = luck.sample([host for host in HOSTS if host not in RING], 2)
                flows.append(flow(weft, *ends, luck.uniform(1, 400), elastic=port % 3 > 0, source_port=port))
            offer(weft, flows)
            elapse(weft, luck.choice((0.5, 1, 3, 10)))
        _print_false_alarms(options, telemetry.alerts(cleared=True))
        seconds = []

        weft.client.cancel("ring")
        offer(weft, [flow(weft, "gpu01", "gpu05", 10, elastic=False, source_port=port) for port in range(16)])
        for trial in range(options.trials):
            ends = LINKS[trial % len(LINKS)]
            elapse(weft, luck.choice((3, 3.5, 4)))
            started_us, bad = weft.clock(), link(weft, *ends)
            weft.call(lambda _, bad=bad: weft.twin.set_loss(bad, 0.01))
            while not (alerts := telemetry.alerts()):
                elapse(weft, 0.5)
                # A commit of nothing comes after any alert that is being stored.
                weft.call(lambda controller: controller.transact(lambda tx: None))
            _check(alerts[0].subject, *ends)
            seconds.append((alerts[0].raised_us - started_us) / 10**6)
            weft.call(lambda _, bad=bad: weft.twin.set_loss(bad, 0))
            telemetry.clear_alert(alerts[0].id)
        return seconds


def _in_lab(folder: Path, options: argparse.Namespace, luck: Random) -> list[float]:
    with telemetry_lab(folder, options.on) as lab:
        telemetry = lab.client.telemetry
        telemetry.update_settings(drain_budget=0)
        end = time.monotonic() + options.healthy
        while (left := end - time.monotonic()) > 0:
            print(f"healthy traffic: {left:.0f} s to go", file=sys.stderr)
            tcp = [Traffic(*luck.sample(HOSTS, 2), flows=luck.choice((1, 4))) for _ in range(3)]
            udp = Traffic(*luck.sample(HOSTS, 2), udp_bps=luck.uniform(50, 380) * GBPS)
            measure(lab, seconds=luck.choice((2, 6, 14)), warm_up=0, everyone=[*tcp, udp])
        _print_false_alarms(options, telemetry.alerts(cleared=True))
        seconds = []
        for trial in range(options.trials):
            for alert in telemetry.alerts():
                telemetry.clear_alert(alert.id)
            took, alert = seconds_to_name_loss(lab, *LINKS[trial % len(LINKS)])
            print(f"after {took:.1f} s: {alert.message}", file=sys.stderr)
            _check(alert.subject, *LINKS[trial % len(LINKS)])
            seconds.append(took)
        return seconds
