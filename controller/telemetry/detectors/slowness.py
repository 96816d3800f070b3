"""Finds links that run below their speed: a queue always has packets waiting, yet sends less than it should.

Bursts can also leave a queue standing whenever it is read, with a low mean rate. But their rate varies from
one period to the next, where a slow link's is flat.
"""

from __future__ import annotations

import numpy as np

from controller.model.fabric import Fabric
from controller.model.time import SECOND_US
from controller.telemetry.congestion import QueueLoad
from controller.telemetry.detectors import SLOW_LINK, Anomaly
from intents.syntax.units import format_rate

_SLOW = 0.75
_FLAT = 1.25
_PERIODS = 12


class SlownessDetector:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        # By link: its rate and the time observed, for each period in a row in which it has seemed slow.
        self._runs: dict[int, list[tuple[float, float]]] = {}

    def close(self, load: QueueLoad) -> list[Anomaly]:
        fabric, links = self._fabric, load.queues["link"]
        # A switch that was not read neither adds to a run nor breaks it.
        runs = {
            link: run for link, run in self._runs.items() if not load.observed_us[fabric.link_source[link]]
        }
        findings = []
        for link in np.unique(links[load.standing]).tolist():
            speed_bps, bps = fabric.speed_bps.item(link >> 1), float(load.effort_bps[links == link].sum())
            if bps >= _SLOW * speed_bps:
                continue
            span_us = load.observed_us.item(fabric.link_source.item(link))
            runs[link] = [*self._runs.get(link, ()), (bps, span_us)][-_PERIODS:]
            rates, spans_us = zip(*runs[link], strict=True)
            if len(rates) == _PERIODS and max(rates) <= _FLAT * min(rates):
                seconds, depth = sum(spans_us) / SECOND_US, float(load.queues.under(link)["depth"].max())
                message = (
                    f"{fabric.describe_link(link)} is slow: it sent at most {format_rate(max(rates))} of its "
                    f"{format_rate(speed_bps)} for {seconds:.1f} s, with packets always waiting"
                )
                evidence = {
                    "bps": max(rates),
                    "speed_bps": speed_bps,
                    "depth_packets": depth,
                    "seconds": seconds,
                }
                findings.append(Anomaly(SLOW_LINK, link, message, evidence))
        self._runs = runs
        return findings

    def has_recovered(self, load: QueueLoad, link: int, slow_bps: float) -> bool:
        """Whether it now goes clearly faster than it could."""
        bps = load.utilisation.item(link) * self._fabric.speed_bps.item(link >> 1)
        return bool(bps > _FLAT * slow_bps)
