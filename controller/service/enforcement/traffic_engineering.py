"""Re-weights best-effort routes for the traffic that is forecast, and goes back to ECMP when in doubt."""

from __future__ import annotations

import asyncio
from collections import defaultdict, deque
from collections.abc import Mapping

import numpy as np

from controller.compiler.best_effort import Weights
from controller.model.addresses import Prefix
from controller.model.fabric import Fabric
from controller.model.occurrences import occurs_at
from controller.model.records import Document
from controller.model.time import SECOND_US
from controller.planning.routing.graph import Graph
from controller.planning.te.forecast import MOST_HISTORY
from controller.planning.te.tuning import Rates, WeightTuner, tune
from controller.service.enforcement.switches import Switches
from controller.service.state.transaction import Transaction
from controller.service.state.writer import Writer
from controller.service.telemetry.measurement import Telemetry
from controller.store.data_dictionary import DocumentKind
from controller.telemetry import timeseries
from controller.telemetry.matrix import observed_us
from controller.telemetry.monitor import Closed
from controller.telemetry.timeseries import Period, rate_bps
from intents.model import Steering

_DOCUMENT = DocumentKind.BEST_EFFORT, "weights"
_KINDS = (timeseries.SWITCHES, timeseries.TALLIES, timeseries.PAIRS)
_LEAST_HISTORY = 3


class TrafficEngineering:
    def __init__(self, writer: Writer, switches: Switches, telemetry: Telemetry, interval_s: float) -> None:
        self._writer = writer
        self._switches = switches
        self._telemetry = telemetry
        self._fabric = writer.fabric
        self._leaves = self._fabric.leaf_by_prefix
        self._history: deque[Rates] = deque(maxlen=MOST_HISTORY)
        self._graph: Graph | None = None
        # Weights would move the booked traffic too, unless that has labels of its own.
        interval_s *= self._fabric.steering is Steering.LABEL
        self._interval_us = int(interval_s * SECOND_US)
        self.rounds = 0
        restore_weights(self._fabric, switches, writer.store.documents(_DOCUMENT[0]), interval_s)

    async def run(self) -> None:
        due, interval_us, since_us = asyncio.Event(), self._interval_us, self._writer.clock()

        def notice(closed: Closed) -> None:
            nonlocal since_us
            if abs(closed.period.end_us - since_us) >= interval_us:
                since_us = closed.period.end_us
                due.set()

        if interval_us:
            self._telemetry.closed.listen(notice)
        while await due.wait():
            due.clear()
            await self._round(await self._telemetry.archive.between(since_us - interval_us, since_us, _KINDS))
            self.rounds += 1

    async def _round(self, period: Period) -> None:
        switches = self._switches
        if (rates := self._unbooked_rates(period)) is None:
            self._history.clear()
            return await self._apply(
                WeightTuner({}, "TELEMETRY_STALE", "some leaves' counters are not being read")
            )
        self._history.append(rates)
        if unwritten := self._unwritable_switch():
            return await self._apply(WeightTuner({}, "NOT_ENGINEERED", f"{unwritten} cannot be written"))
        if len(self._history) < _LEAST_HISTORY:
            return None
        before = switches.best_effort
        self._graph = self._graph or Graph(self._fabric)
        now_us, sent = self._writer.clock(), self._booked_rates(period)
        tuning = await asyncio.to_thread(
            tune,
            self._graph.with_circuits(sorted(before.circuits)),
            before.cables_down,
            [
                (each, sent[each.number])
                for each in self._writer.cache.grants.values()
                if each.window.contains(now_us)
                and occurs_at(self._writer.cache.intents[each.number].intent, now_us)
            ],
            list(self._history),
            before.weights,
        )
        if tuning and switches.best_effort == before:
            await self._apply(tuning)
        return None

    def _unwritable_switch(self) -> str:
        """One that is still in use. Its old routes and new weights elsewhere could form a loop."""
        switches = self._switches
        for switch in switches.drivers:
            if not switches.reconciler.status(switch).synced:
                cables = (self._fabric.links_from(switch) >> 1).tolist()
                if not switches.best_effort.cables_down.issuperset(cables):
                    return self._fabric.names[switch]
        return ""

    def _unbooked_rates(self, period: Period) -> Rates | None:
        observed = observed_us(self._fabric, period)
        if not observed[list(self._leaves.values())].all():
            return None
        octets: defaultdict[tuple[int, int], float] = defaultdict(float)
        for row in period[timeseries.TALLIES].rows():
            if (leaf := self._leaves.get(Prefix(row["address"], row["length"]))) is not None:
                octets[row["leaf"], leaf] += row["bytes"]
        for row in period[timeseries.PAIRS].rows():
            octets[row["source"], row["destination"]] -= row["bytes"]
        return {
            (source, destination): rate_bps(sent, observed[source])
            for (source, destination), sent in octets.items()
            if sent > 0 and source != destination
        }

    def _booked_rates(self, period: Period) -> defaultdict[int, dict[tuple[int, int], float]]:
        observed = observed_us(self._fabric, period)
        rates: defaultdict[int, dict[tuple[int, int], float]] = defaultdict(dict)
        for row in period[timeseries.PAIRS].rows():
            if (source := row["source"]) != row["destination"]:
                rates[row["number"]][source, row["destination"]] = rate_bps(row["bytes"], observed[source])
        return rates

    async def _apply(self, tuning: WeightTuner) -> None:
        switches = self._switches
        if tuning.weights == switches.best_effort.weights:
            return
        switches.route_best_effort(weights=tuning.weights)
        cabling = _cabling(self._fabric, self._switches)
        document = {"cables": cabling, "routes": _rows(tuning.weights)} if tuning.weights else None

        def record(tx: Transaction) -> None:
            tx.put_document(*_DOCUMENT, document)
            tx.emit("REWEIGHTED", reason=tuning.reason, message=tuning.message)

        await self._writer.transact_with_retry(record)


def _rows(weights: Weights) -> list[object]:
    return [[switch, leaf, list(hops.items())] for (switch, leaf), hops in weights.items()]


def restore_weights(
    fabric: Fabric, switches: Switches, documents: Mapping[str, Document], interval_s: float
) -> None:
    """Before any switch is written, so that a restart rewrites no route."""
    stored = documents.get(_DOCUMENT[1]) if interval_s and fabric.steering is Steering.LABEL else None
    if stored and stored["cables"] == _cabling(fabric, switches):
        weights = {(switch, leaf): dict(hops) for switch, leaf, hops in stored["routes"]}
        switches.route_best_effort(weights=weights)


def _cabling(fabric: Fabric, switches: Switches) -> list[list[int]]:
    """Weights are free of loops only on the cabling that they were made for."""
    state = switches.best_effort
    absent = np.flatnonzero(~fabric.cable_present).tolist()
    return [[len(fabric.end_a), *absent], sorted(state.cables_down), *map(list, sorted(state.circuits))]
