"""The traffic matrix of a period."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from controller.model.addresses import Prefix
from controller.model.arrays import Floats
from controller.model.fabric import Fabric
from controller.telemetry import timeseries
from controller.telemetry.timeseries import Period, SeriesTable, rate_bps
from intents.syntax import hostlist
from intents.telemetry import MatrixCell, TrafficMatrix

KINDS = (timeseries.SWITCHES, timeseries.TALLIES)
INTENT_KINDS = (timeseries.DIRECTIONS, timeseries.PAIRS)
TENANT_KINDS = (timeseries.SWITCHES, timeseries.PAIRS)

# Of the prefixes that stand for several leaves. Finding those goes through every leaf.
_names_by_fabric: WeakKeyDictionary[Fabric, dict[Prefix, str]] = WeakKeyDictionary()


def observed_us(fabric: Fabric, period: Period) -> Floats:
    """By node: how much of the period its counters cover."""
    observed = np.zeros(len(fabric.names))
    observed[period[timeseries.SWITCHES]["switch"]] = period[timeseries.SWITCHES]["observed_us"]
    return observed


def leaves_within(fabric: Fabric, prefix: Prefix) -> list[int]:
    """Those that a tally's prefix stands for."""
    if prefix in (leaves := fabric.leaf_by_prefix):
        return [leaves[prefix]]
    return sorted({leaf for own, leaf in leaves.items() if prefix.contains(own.address)})


def fabric_matrix(fabric: Fabric, period: Period) -> TrafficMatrix:
    leaves, names = fabric.leaf_by_prefix, _names_by_fabric.setdefault(fabric, {})

    def name(prefix: Prefix) -> str:
        if prefix in leaves:
            return fabric.names[leaves[prefix]]
        if prefix not in names:
            within = (fabric.names[leaf] for leaf in leaves_within(fabric, prefix))
            names[prefix] = hostlist.compress(within) or str(prefix)
        return names[prefix]

    observed = observed_us(fabric, period)
    # A leaf may have several prefixes.
    sent: defaultdict[tuple[int, str], float] = defaultdict(float)
    for row in period[timeseries.TALLIES].rows():
        sent[row["leaf"], name(Prefix(row["address"], row["length"]))] += row["bytes"]
    cells = tuple(
        MatrixCell(
            source=fabric.names[leaf],
            destination=destination,
            bps=rate_bps(octets, observed[leaf]),
            bytes=round(octets),
        )
        for (leaf, destination), octets in sent.items()
    )
    return _with_unread(fabric, period, cells)


def tenant_matrix(
    fabric: Fabric, period: Period, numbers: Sequence[int], newer: Mapping[int, Sequence[Period]]
) -> TrafficMatrix:
    """What these intents sent. Rates are over the whole period, as the fabric's are, so they add up.

    `newer` has the periods that take its place for some of them.
    """
    pairs, observed = period[timeseries.PAIRS], observed_us(fabric, period)
    own = pairs.where(np.isin(pairs["number"], list(set(numbers) - newer.keys())))
    summed = SeriesTable.of(timeseries.PAIRS, 0, *(own[name] for name in timeseries.PAIRS.columns[1:]))
    cells = [_pair_cell(fabric, row, observed[row["source"]]) for row in summed.rows()]
    for number, periods in newer.items():
        run = timeseries.merge([each.narrowed(INTENT_KINDS) for each in periods])
        cells += intent_matrix(fabric, run, number).cells
        period = replace(period, end_us=max(period.end_us, run.end_us))
    return _with_unread(fabric, period, _added_up(cells))


def _added_up(cells: Sequence[MatrixCell]) -> tuple[MatrixCell, ...]:
    sums: dict[tuple[str, str], MatrixCell] = {}
    for cell in cells:
        key = cell.source, cell.destination
        if old := sums.get(key):
            estimated = old.estimated or cell.estimated
            sums[key] = replace(
                cell, bps=old.bps + cell.bps, bytes=old.bytes + cell.bytes, estimated=estimated
            )
        else:
            sums[key] = cell
    return tuple(sums.values())


def intent_matrix(fabric: Fabric, period: Period, number: int) -> TrafficMatrix:
    span_us = period[timeseries.DIRECTIONS].under(number)["observed_us"].max(initial=0)
    cells = tuple(_pair_cell(fabric, row, span_us) for row in period[timeseries.PAIRS].under(number).rows())
    return TrafficMatrix(start_us=period.start_us, end_us=period.end_us, cells=cells)


def _pair_cell(fabric: Fabric, row: dict[str, Any], span_us: float) -> MatrixCell:
    return MatrixCell(
        source=fabric.names[row["source"]],
        destination=fabric.names[row["destination"]],
        bps=rate_bps(row["bytes"], span_us),
        bytes=round(row["bytes"]),
        estimated=row["estimated"] > 0,
    )


def _with_unread(fabric: Fabric, period: Period, cells: tuple[MatrixCell, ...]) -> TrafficMatrix:
    observed, leaves = observed_us(fabric, period), dict.fromkeys(fabric.leaf_by_prefix.values())
    unread = tuple(fabric.names[leaf] for leaf in leaves if not observed[leaf])
    return TrafficMatrix(start_us=period.start_us, end_us=period.end_us, cells=cells, unread=unread)
