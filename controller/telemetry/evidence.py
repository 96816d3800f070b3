"""One intent's figures, as the parts of its report."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from controller.model.arrays import Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Lane
from controller.model.time import SECOND_US
from controller.telemetry import timeseries
from controller.telemetry.directions import demand_of, directions_of
from controller.telemetry.int_reports import DROP_REASONS
from controller.telemetry.latency import percentile_ns
from controller.telemetry.timeseries import NOTHING, UNBOOKED, Period, counted, rate_bps
from controller.telemetry.verdicts import BURST_US, Judgement
from controller.telemetry.wiring import LinkLookup
from intents.model import Intent
from intents.syntax import hostlist
from intents.telemetry import (
    Direction,
    HopLatency,
    Latency,
    OutsideTraffic,
    Rival,
    SampledDrops,
    StageFigures,
    WorstHop,
)

KINDS = (*timeseries.INTENT_KINDS, timeseries.SWITCHES)
BEST_EFFORT = "best effort"

_LISTED = 16
_RIVALS = 8
# Below this part of what it offered, traffic outside an intent is the error from reading counters in turn.
_OUTSIDE_NOISE = 0.002


def lanes_by_direction(fabric: Fabric, intent: Intent, grant: Grant) -> dict[int, list[Lane]]:
    lanes: defaultdict[int, list[Lane]] = defaultdict(list)
    for direction, lane in directions_of(fabric, intent, grant):
        lanes[direction].append(lane)
    return dict(lanes)


class Evidence:
    """From a period that holds only this intent's rows."""

    def __init__(self, wiring: LinkLookup, period: Period) -> None:
        self._wiring, self._fabric, self._period = wiring, wiring.fabric, period

    def directions(self, lanes: Mapping[int, Sequence[Lane]], judgement: Judgement) -> tuple[Direction, ...]:
        found = []
        for row in judgement.rows:
            own, span_us = lanes.get(row["direction"], ()), row["observed_us"]
            found.append(
                Direction(
                    demand=demand_of(row["direction"]),
                    source=_hosts(self._fabric, [lane.sender_nic for lane in own]),
                    destination=_hosts(self._fabric, [lane.receiver_nic for lane in own]),
                    verdict=judgement.of_direction(row),
                    promised_bps=rate_bps(row["promised"], span_us),
                    offered_bps=rate_bps(row["offered"], span_us),
                    delivered_bps=rate_bps(row["delivered"], span_us),
                    peak_offered_bps=round(row["peak_bps"]),
                    excess_bps=max(rate_bps(row["offered"] - row["booked"] - row["policed"], span_us), 0),
                    policed_bps=rate_bps(row["policed"] + row["refused"], span_us),
                    observed_s=span_us / SECOND_US,
                    active_s=row["active_us"] / SECOND_US,
                    starved_s=row["starved_us"] / SECOND_US,
                    borrowed_bps=rate_bps(row["borrowed"], span_us),
                )
            )
        return tuple(found)

    def latency(self) -> Latency | None:
        for row in self._period[timeseries.SAMPLES].rows():
            histogram = self._period[timeseries.LATENCIES]
            mean_us = row["latency_us"] / row["samples"]
            variance = max(row["latency_squares"] / row["samples"] - mean_us**2, 0)
            return Latency(
                samples=round(row["samples"]),
                p50_ns=percentile_ns(histogram["bucket"], histogram["samples"], 0.5),
                p99_ns=percentile_ns(histogram["bucket"], histogram["samples"], 0.99),
                jitter_ns=round(1000 * math.sqrt(variance)),
            )
        return None

    def marked_fraction(self) -> float | None:
        samples = self._period[timeseries.SAMPLES]
        return float(samples["marked"][0] / samples["samples"][0]) if samples else None

    def hops(self) -> tuple[HopLatency, ...]:
        rows = sorted(
            self._period[timeseries.HOPS].rows(), key=lambda row: -row["latency_us"] / row["samples"]
        )
        return tuple(
            HopLatency(
                link=self._fabric.describe_link(row["link"]),
                samples=round(row["samples"]),
                mean_ns=round(1000 * row["latency_us"] / row["samples"]),
                peak_ns=round(1000 * row["peak_latency_us"]),
                peak_depth_packets=round(row["depth"]),
            )
            for row in rows[:_LISTED]
        )

    def worst_hop(self, name_of: Callable[[int], str], show_hosts: bool) -> WorstHop | None:
        """Where it was held up longest, or else where others crowded it longest, or its busiest link."""
        seen = set(self._period[timeseries.HOPS]["link"].tolist())
        rows = self._period[timeseries.PRESSURE].rows()
        # It may book a link that its few flows never hash to.
        rows = [row for row in rows if row["link"] in seen] or rows
        if not rows:
            return None

        def severity(row: Mapping[str, Any]) -> tuple[float, ...]:
            # A meter's burst fills an intent's own queue for a moment as it starts.
            lasting_us = row["hindered_us"] if row["hindered_us"] >= min(BURST_US, longest_us / 2) else 0
            spans = (lasting_us + row["faulty_us"], row["contended_us"], row["congested_us"])
            return *(round(span / longest_us, 1) for span in spans), row["dropped"], row["watched_us"]

        longest_us = max(row["watched_us"] for row in rows)
        row = max(rows, key=severity)
        link = row["link"]
        uncounted = (
            self._period[timeseries.SWITCHES].under(self._fabric.link_source.item(link))["marked"].sum()
        )
        return WorstHop(
            link=self._fabric.describe_link(link),
            utilisation=rate_bps(row["bytes"], row["watched_us"]) / self._fabric.speed_bps.item(link >> 1),
            congested_s=row["congested_us"] / SECOND_US,
            own_queue_congested_s=row["hindered_us"] / SECOND_US,
            faulty_s=row["faulty_us"] / SECOND_US,
            peak_depth_packets=round(row["depth"]),
            marked_packets=counted(row["marked"] + uncounted),
            dropped_packets=round(row["dropped"]),
            rivals=self._rivals(link, row["watched_us"], name_of, show_hosts),
        )

    def sampled_drops(self) -> tuple[SampledDrops, ...]:
        fabric = self._fabric
        rows = sorted(self._period[timeseries.CASUALTIES].rows(), key=lambda row: -row["samples"])
        return tuple(
            SampledDrops(
                place=fabric.names[row["switch"]]
                if row["link"] == NOTHING
                else fabric.describe_link(row["link"]),
                reason=DROP_REASONS[row["reason"]],
                samples=round(row["samples"]),
            )
            for row in rows[:_LISTED]
        )

    def outside(self) -> tuple[int, tuple[OutsideTraffic, ...]]:
        directions, outside = self._period[timeseries.DIRECTIONS], self._period[timeseries.OUTSIDE]
        span_us = directions["observed_us"].max(initial=0)
        noise = _OUTSIDE_NOISE * directions["offered"].sum() / max(len(outside), 1)
        outside = outside.where(outside["bytes"] > noise)
        heaviest = sorted(outside.rows(), key=lambda row: -row["bytes"])[:_LISTED]
        return rate_bps(outside["bytes"].sum(), span_us), tuple(
            OutsideTraffic(source=self._wiring.nic_name(row["nic"]), bps=rate_bps(row["bytes"], span_us))
            for row in heaviest
        )

    def stages(self) -> tuple[StageFigures, ...]:
        return tuple(
            StageFigures(
                stage=row["stage"],
                bytes=round(row["bytes"]),
                packets=round(row["packets"]),
                retransmitted_packets=round(row["retransmitted"]),
            )
            for row in self._period[timeseries.STAGES].rows()
        )

    def _rivals(
        self, link: int, span_us: float, name_of: Callable[[int], str], show_hosts: bool
    ) -> tuple[Rival, ...]:
        rivals = self._period[timeseries.RIVALS]
        rows = rivals.where(rivals["link"] == link).rows()
        rows.sort(key=lambda row: 0 if math.isnan(row["bytes"]) else -row["bytes"])

        def host(nic: int) -> str:
            return self._wiring.nic_name(nic) if show_hosts and nic != NOTHING else ""

        return tuple(
            Rival(
                name=BEST_EFFORT if row["rival"] == UNBOOKED else name_of(row["rival"]),
                booked=row["rival"] != UNBOOKED,
                source=host(row["source"]),
                destination=host(row["destination"]),
                bps=None if math.isnan(row["bytes"]) else rate_bps(row["bytes"], span_us),
                estimated=row["estimated"] > 0,
            )
            for row in rows[:_RIVALS]
        )


def _hosts(fabric: Fabric, nics: list[Ints]) -> str:
    hosts = np.unique(fabric.nic_host[np.concatenate(nics)]).tolist() if nics else []
    return hostlist.compress(fabric.names[host] for host in hosts)
