"""The planner, the compiler and the twin, joined directly, for benchmarks that need no API or database."""

from __future__ import annotations

import asyncio
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from controller.compiler.desired import DesiredState
from controller.devices.twin import OfferedFlow, Twin
from controller.model.arrays import Floats, Ints
from controller.model.fabric import Fabric
from controller.model.grant import Grant, Outage, Refusal
from controller.model.resolve import make_request
from controller.model.rules import RuleKey
from controller.model.time import FOREVER_US, Window
from controller.model.traffic import AllToAll, PairList, expand
from controller.planning.admission.planner import Planner
from intents.model import Intent

_UDP, _ROCE_PORT = 17, 4791


class Connections(NamedTuple):
    """A part is an edge, or all that a NIC sends in an all-to-all. Its flows share its data ideally."""

    flows: list[OfferedFlow]
    # By flow.
    part: Ints
    # By part: its data, as a fraction of the busiest NIC's.
    share: Floats


class Simulation:
    """The cables in `failed` are down from the start, and both admission and best effort know it."""

    def __init__(self, fabric: Fabric, failed: Collection[int] = ()) -> None:
        self.fabric = fabric
        self.now_us = 0
        self.grants: dict[int, Grant] = {}
        self.twin = Twin(fabric, lambda: self.now_us)
        self._planner = Planner(fabric)
        self._desired = DesiredState(fabric)
        if failed:
            self._planner.set_outages([Outage(frozenset(failed), Window(0, FOREVER_US))])
            self._desired.route_best_effort(cables_down=failed)
        for cable in failed:
            self.twin.set_cable(cable, False)
        self._write({switch: self._desired.state(switch).keys() for switch in self.twin.drivers})

    def decide(self, number: int, intent: Intent) -> Grant | Refusal:
        return self._planner.decide(make_request(number, intent, self.now_us), self.now_us, offers=False)

    def book(self, number: int, intent: Intent) -> Grant | None:
        grant = self.decide(number, intent)
        if isinstance(grant, Refusal):
            return None
        for request, each in self._planner.widen(
            make_request(number, intent, self.now_us), grant, self.now_us
        ):
            self._planner.book(request, each)
            self.grants[each.number] = each
            self._write(self._desired.install(each))
        return self.grants[number]

    def release(self, number: int) -> None:
        if self.grants.pop(number, None):
            self._planner.release(number)
            self._write(self._desired.remove(number))

    def paces_bps(self, jobs: Sequence[Connections]) -> list[float]:
        """Runs the jobs together. Each one's slowest part sets the rate of its busiest NIC."""
        delivered = self.twin.carry([flow for job in jobs for flow in job.flows]).delivered_bps
        by_job = np.split(delivered, np.cumsum([len(job.flows) for job in jobs])[:-1])
        return [
            float((np.bincount(job.part, rates) / job.share).min())
            for job, rates in zip(jobs, by_job, strict=True)
        ]

    def _write(self, changes: Mapping[int, Collection[RuleKey]]) -> None:
        async def write() -> None:
            for switch, keys in changes.items():
                wanted, driver = self._desired.state(switch), self.twin.drivers[switch]
                await driver.write(
                    [wanted[key] for key in keys if key in wanted],
                    [driver.rules[key] for key in keys if key not in wanted],
                )

        asyncio.run(write())


def connect(fabric: Fabric, intent: Intent, queue_pairs: int, chance: np.random.Generator) -> Connections:
    """A collective's RoCEv2 flows, each as fast as it can go, with random source ports."""
    parts: list[tuple[int, list[int], int]] = []
    for piece in expand(fabric, intent):
        if isinstance(piece, PairList):
            parts += zip(
                piece.source.tolist(), piece.destination[:, None].tolist(), piece.bps.tolist(), strict=True
            )
        elif isinstance(piece, AllToAll):
            nics = piece.nics.tolist()
            parts += [
                (a, [b for b in nics if b != a], bps) for a, bps in zip(nics, piece.bps.tolist(), strict=True)
            ]
    rows = [
        (n, a, b, pair) for n, (a, peers, _) in enumerate(parts) for b in peers for pair in range(queue_pairs)
    ]
    flows = [
        OfferedFlow(a, b, protocol=_UDP, source_port=port, destination_port=_ROCE_PORT, queue_pair=pair)
        for (_, a, b, pair), port in zip(rows, chance.integers(49152, 65536, len(rows)).tolist(), strict=True)
    ]
    share = np.array([bps for _, _, bps in parts]) / intent.demands[0].bandwidth_bps
    return Connections(flows, np.array([row[0] for row in rows]), share)
