"""The traffic matrix of a period."""

from __future__ import annotations

from functools import cache

import numpy as np

from controller.model.addresses import Prefix
from controller.model.arrays import Floats
from controller.model.fabric import Fabric
from controller.telemetry import timeseries
from controller.telemetry.timeseries import Period, rate_bps
from intents.syntax import hostlist
from intents.telemetry import MatrixCell, TrafficMatrix

KINDS = (timeseries.SWITCHES, timeseries.TALLIES)
INTENT_KINDS = (timeseries.DIRECTIONS, timeseries.PAIRS)


def observed_us(fabric: Fabric, period: Period) -> Floats:
    """By node: how much of the period its counters cover."""
    observed = np.zeros(len(fabric.names))
    observed[period[timeseries.SWITCHES]["switch"]] = period[timeseries.SWITCHES]["observed_us"]
    return observed


def fabric_matrix(fabric: Fabric, period: Period) -> TrafficMatrix:
    leaves = {prefix: leaf for leaf, prefix in fabric.leaf_prefix.items() if fabric.node_present[leaf]}

    @cache
    def name(prefix: Prefix) -> str:
        if prefix in leaves:
            return fabric.names[leaves[prefix]]
        within = (fabric.names[leaf] for own, leaf in leaves.items() if prefix.contains(own.address))
        return hostlist.compress(within) or str(prefix)

    observed = observed_us(fabric, period)
    cells = tuple(
        MatrixCell(
            source=fabric.names[row["leaf"]],
            destination=name(Prefix(row["address"], row["length"])),
            bps=rate_bps(row["bytes"], observed[row["leaf"]]),
            bytes=round(row["bytes"]),
        )
        for row in period[timeseries.TALLIES].rows()
    )
    unread = tuple(fabric.names[leaf] for leaf in leaves.values() if not observed[leaf])
    return TrafficMatrix(start_us=period.start_us, end_us=period.end_us, cells=cells, unread=unread)


def intent_matrix(fabric: Fabric, period: Period, number: int) -> TrafficMatrix:
    span_us = period[timeseries.DIRECTIONS].under(number)["observed_us"].max(initial=0)
    cells = tuple(
        MatrixCell(
            source=fabric.names[row["source"]],
            destination=fabric.names[row["destination"]],
            bps=rate_bps(row["bytes"], span_us),
            bytes=round(row["bytes"]),
            estimated=row["estimated"] > 0,
        )
        for row in period[timeseries.PAIRS].under(number).rows()
    )
    return TrafficMatrix(start_us=period.start_us, end_us=period.end_us, cells=cells)
