"""Reads every switch in turn. A large fabric takes several rounds, so that the work in each is bounded."""

from __future__ import annotations

from collections import deque

from controller.model.counters import CounterSample, counted
from controller.model.fabric import Fabric
from controller.service.enforcement.switches import Switches
from controller.service.signals import Signal
from controller.service.telemetry.counters import CounterPoller

# It spares the controller's processor. No sweep reads a switch twice in a round, whatever the budget.
PORTS_PER_ROUND = 1024
# Reading single jobs takes two rounds to give a rate, so it gains nothing on a sweep this short.
_QUICK_ROUNDS = 2
# The twin answers with only what it has counted, and without a network between.
_TWIN_SWITCH_PORTS = 2
_TWIN_BUSY_PORTS = 0.25
# How many rounds a sweep waits for a switch that is slow to answer.
_PATIENCE = 3


class Sweeps:
    def __init__(
        self, fabric: Fabric, switches: Switches, counters: CounterPoller, ration_twin: bool
    ) -> None:
        self.sampled: Signal[[int, int, CounterSample]] = Signal()
        self.finished: Signal[[]] = Signal()
        self._fabric = fabric
        self._switches = switches
        self._counters = counters
        self._ration_twin = ration_twin
        self._sweep_ports = 0.0
        self._unasked: deque[int] = deque()
        self._awaited: set[int] = set()
        self._patience = 0
        # By switch, what its last reading cost, in ports of a real switch.
        self._cost: dict[int, float] = {}
        counters.listen(self._sampled, self._wanted)

    def _wanted(self) -> list[int]:
        fabric, reconciler = self._fabric, self._switches.reconciler
        if not self._unasked:
            if self._patience > 1 and any(reconciler.status(switch).synced for switch in self._awaited):
                self._patience -= 1
                return []
            self._finish()
            self._unasked.extend(fabric.switches.tolist())
            self._sweep_ports = sum(map(self._cost_of, self._unasked))
            self._patience = _PATIENCE
        wanted, ports = [], 0.0
        self._counters.sweeps_slowly = self._sweep_ports > _QUICK_ROUNDS * PORTS_PER_ROUND
        while self._unasked and ports < PORTS_PER_ROUND:
            if reconciler.status(switch := self._unasked.popleft()).synced:
                wanted.append(switch)
                ports += self._cost_of(switch)
        self._awaited.update(wanted)
        return wanted

    def _sampled(self, switch: int, now_us: int, sample: CounterSample) -> None:
        # Healing and pinning read some switches more often.
        if switch not in self._awaited:
            return
        self.sampled.emit(switch, now_us, sample)
        self._awaited.remove(switch)
        if not self._is_real(switch):
            self._cost[switch] = _TWIN_SWITCH_PORTS + _TWIN_BUSY_PORTS * len(counted(sample.ports))
        if not self._awaited and not self._unasked:
            self._finish()

    def _cost_of(self, switch: int) -> float:
        if switch not in self._cost:
            is_real = self._is_real(switch)
            self._cost[switch] = len(self._fabric.links_from(switch)) if is_real else 2 * _TWIN_SWITCH_PORTS
        return self._cost[switch]

    def _is_real(self, switch: int) -> bool:
        return self._ration_twin or self._switches.twin is None or switch in self._fabric.endpoints

    def _finish(self) -> None:
        if self._patience:
            self._patience = 0
            self._awaited.clear()
            self.finished.emit()
