"""Figures by link: for operators over any period, and for senders over the last one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from controller.model.arrays import Floats
from controller.model.fabric import Fabric
from controller.model.grant import FibrePair, Grant
from controller.model.rules import TrafficClass
from controller.model.time import SECOND_US
from controller.telemetry import timeseries
from controller.telemetry.congestion import QueueLoad
from controller.telemetry.matrix import observed_us
from controller.telemetry.timeseries import Period, counted, rate_bps
from intents.telemetry import HopLoad, LinkFigures, PathLoad, SwitchDrops

KINDS = (timeseries.SWITCHES, timeseries.QUEUES, timeseries.WAITS, timeseries.BURSTS)
_PACING_HOPS = 64


def link_bps(fabric: Fabric, period: Period) -> Floats:
    """By link: the mean rate. NaN where no switch was read, as from a host."""
    queues = period[timeseries.QUEUES]
    observed = observed_us(fabric, period)[fabric.link_source]
    bits = 8.0 * SECOND_US * np.bincount(queues["link"], queues["bytes"], len(observed))
    rates: Floats = np.divide(bits, observed, out=np.full(len(observed), np.nan), where=observed > 0)
    return rates


def carried_bps(fabric: Fabric, period: Period, circuits: Iterable[FibrePair]) -> Floats:
    """As `link_bps`, with the links that no switch sends on: from hosts, and out of optical switches."""
    rates, ingress = link_bps(fabric, period), period[timeseries.INGRESS]
    down = 2 * fabric.nic_cable + 1
    observed = observed_us(fabric, period)[fabric.nic_leaf]
    bits = 8.0 * SECOND_US * np.bincount(ingress["link"], ingress["bytes"], len(rates))[down]
    rates[down ^ 1] = np.divide(bits, observed, out=np.full(len(down), np.nan), where=observed > 0)
    for a, b in circuits:
        rates[[2 * a + 1, 2 * b + 1]] = rates[[2 * b, 2 * a]]
    return rates


def link_waiting(fabric: Fabric, period: Period) -> Floats:
    """By link: the part of the time for which it had data and could not send. NaN if idle or not counted."""
    waits, waiting = period[timeseries.WAITS], np.full(len(fabric.link_source), np.nan)
    span_us = observed_us(fabric, period)[fabric.link_source[waits["link"]]]
    waiting[waits["link"]] = np.minimum(waits["waited_us"] / span_us, 1)
    return waiting


def busiest_links(fabric: Fabric, period: Period, limit: int, sees_bursts: bool) -> tuple[LinkFigures, ...]:
    """Those that dropped come first. Time spent waiting to send counts as busy."""
    queues = period[timeseries.QUEUES]
    links, rows = np.unique(queues["link"], return_inverse=True)
    utilisation = link_bps(fabric, period)[links] / fabric.speed_bps[links >> 1]
    dropped = np.bincount(rows, queues["dropped"], len(links)) > 0
    waiting = link_waiting(fabric, period)[links]
    found = []
    for index in np.lexsort((-utilisation - np.nan_to_num(waiting), ~dropped))[:limit].tolist():
        link = links.item(index)
        own, bursts = queues.under(link), period[timeseries.BURSTS].under(link)
        (switch,) = period[timeseries.SWITCHES].under(fabric.link_source.item(link)).rows()
        best_effort = own["bytes"][own["queue"] == TrafficClass.BEST_EFFORT].sum()
        found.append(
            LinkFigures(
                link=fabric.describe_link(link),
                source=fabric.names[fabric.link_source[link]],
                target=fabric.names[fabric.link_target[link]],
                speed_bps=fabric.speed_bps.item(link >> 1),
                bps=rate_bps(own["bytes"].sum(), switch["observed_us"]),
                best_effort_bps=rate_bps(best_effort, switch["observed_us"]),
                utilisation=utilisation.item(index),
                peak_depth_packets=counted(max(own["depth"].max(), bursts["depth"].sum()) + switch["depth"]),
                marked_packets=counted(own["marked"].sum() + switch["marked"]),
                dropped_packets=counted(own["dropped"].sum() + switch["dropped"]),
                bursts=round(bursts["bursts"].sum()) if sees_bursts else None,
                waiting=None if np.isnan(waiting[index]) else waiting.item(index),
            )
        )
    found += _busiest_senders(fabric, period, limit)
    found.sort(key=lambda each: (not each.dropped_packets, -each.utilisation - (each.waiting or 0)))
    return tuple(found[:limit])


def _busiest_senders(fabric: Fabric, period: Period, limit: int) -> Iterator[LinkFigures]:
    """Hosts' own links, as their leaves count them. No switch sees their queues."""
    up = 2 * fabric.nic_cable
    bps = np.nan_to_num(carried_bps(fabric, period, ())[up])
    utilisation = bps / fabric.speed_bps[fabric.nic_cable]
    for nic in np.argsort(-utilisation, kind="stable")[: min(limit, np.count_nonzero(bps))].tolist():
        link = up.item(nic)
        yield LinkFigures(
            link=fabric.describe_link(link),
            source=fabric.names[fabric.link_source[link]],
            target=fabric.names[fabric.link_target[link]],
            speed_bps=fabric.speed_bps.item(link >> 1),
            bps=round(bps.item(nic)),
            # Traffic has no class until its leaf gives it one.
            best_effort_bps=0,
            utilisation=utilisation.item(nic),
            peak_depth_packets=None,
            marked_packets=None,
            dropped_packets=None,
            bursts=None,
        )


def commonest_drops(fabric: Fabric, period: Period, limit: int) -> tuple[SwitchDrops, ...]:
    return tuple(
        SwitchDrops(switch=fabric.names[switch], reason=str(reason), packets=packets)
        for (switch, reason), packets in period.drops.most_common(limit)
    )


def path_load(fabric: Fabric, period: Period, load: QueueLoad, grant: Grant) -> PathLoad | None:
    """HPCC's measure, with the period in place of the round trip. None if none of its hops was read."""
    span_us = load.observed_us[fabric.link_source[grant.links]]
    read = span_us > 0
    if not read.any():
        return None
    links, shares, speeds = grant.links[read], grant.link_bps[read], fabric.speed_bps[grant.links[read] >> 1]
    depth = load.depths()[links]
    backlog = depth * fabric.frame_bytes * fabric.scale * 8 * SECOND_US / (speeds * span_us[read])
    loads = load.utilisation[links] + backlog
    hops = tuple(
        HopLoad(
            link=fabric.describe_link(links.item(index)),
            speed_bps=speeds.item(index),
            share_bps=shares.item(index),
            utilisation=load.utilisation.item(links.item(index)),
            depth_packets=round(depth.item(index)),
            load=loads.item(index),
        )
        for index in np.argsort(-loads, kind="stable")[:_PACING_HOPS].tolist()
    )
    return PathLoad(end_us=period.end_us, load=hops[0].load, hops=hops)
