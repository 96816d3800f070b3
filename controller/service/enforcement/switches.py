"""The switches: their drivers, what is desired of them, and what they report."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from controller.compiler.best_effort import Frozen, Weights, check_routes_fit
from controller.compiler.desired import DesiredState
from controller.devices.connect import make_driver
from controller.devices.driver import SwitchDriver
from controller.devices.opensm.driver import SubnetSwitch
from controller.devices.opensm.messages import Repair
from controller.devices.reconciler import Drift, Listener, Reconciler
from controller.devices.shadow import ShadowDriver
from controller.devices.twin import Twin
from controller.model.counters import CounterSample
from controller.model.fabric import Fabric
from controller.model.fences import check_fences_fit
from controller.model.grant import FibrePair
from controller.service.enforcement.subnet import Subnet
from controller.service.settings import Settings
from controller.service.signals import Signal
from controller.service.site.monitoring import UNCONFIGURED, SiteMonitoring
from intents.answers import Enforcer
from intents.errors import InputError, shortened
from intents.model import Steering
from intents.syntax import hostlist

log = logging.getLogger(__name__)

_LONGEST_LIST = 200


class BestEffort(NamedTuple):
    """What best effort is routed around, over and by."""

    cables_down: frozenset[int]
    circuits: frozenset[FibrePair]
    weights: Weights
    frozen: Frozen


_UNHINDERED = BestEffort(frozenset(), frozenset(), {}, {})


class Switches(Listener):
    """Each signal's first argument is the switch's node index."""

    def __init__(self, fabric: Fabric, settings: Settings) -> None:
        self.on_connected: Signal[[int]] = Signal()
        self.on_disconnected: Signal[[int, str]] = Signal()
        self.on_port_changed: Signal[[int, int, bool]] = Signal()
        self.on_probe: Signal[[int, int, bytes]] = Signal()
        self.on_report: Signal[[int, bytes]] = Signal()
        self.on_drift: Signal[[int, Drift]] = Signal()
        self.drift_repaired = 0
        self.best_effort, self._routing_afresh = _UNHINDERED, False
        # The cabling as it is now known. Healing and the circuit manager keep it, and traces follow it.
        self.cables_down: set[int] = set()
        self.circuits: set[FibrePair] = set()

        self.shadow = settings.shadow
        self.withdrawn = fabric.steering is Steering.NONE and not self.shadow
        self.twin: Twin | None = None
        self.drivers: dict[int, SwitchDriver]
        self.subnet = Subnet(fabric, settings) if fabric.subnet_manager else None
        if self.subnet:
            self.subnet.on_repair.listen(self._count_repair)
            self.drivers = {
                switch: SubnetSwitch(fabric, switch, self.subnet.session, shadow=self.shadow)
                for switch in fabric.switches.tolist()
            }
            self.enforced_by = Enforcer.NOBODY if fabric.steering is Steering.NONE else Enforcer.DEVICES
            self.all_modelled = False
        elif self.shadow:
            self.drivers = {switch: ShadowDriver(switch) for switch in fabric.switches.tolist()}
            self.enforced_by, self.all_modelled = Enforcer.NOBODY, False
        else:
            self._choose_drivers(fabric, settings)
        self.site = self._monitoring(fabric, settings)
        self.desired = DesiredState(fabric)
        self.reconciler = Reconciler(
            self.desired,
            self.drivers,
            self,
            drain_s=0 if self.all_modelled or self.shadow else settings.drain_s,
            audit_s=settings.audit_s,
            may_write=settings.may_write,
        )
        self._names = fabric.names
        self._clock = settings.clock
        self._lost: dict[int, str] = {}
        # By switch of a subnet, how many ports no longer count the time that they wait.
        self._stopped_waits: dict[int, int] = {}

    def _choose_drivers(self, fabric: Fabric, settings: Settings) -> None:
        modelled = modelled_switches(fabric, settings.allow_twin)
        self.twin = (
            (settings.twin or Twin(fabric, settings.clock, settings.twin_switch))
            if modelled or not len(fabric.switches)
            else None
        )
        real = Enforcer.NOBODY if fabric.steering is Steering.NONE else Enforcer.DEVICES
        self.enforced_by = Enforcer.TWIN if self.twin else real
        self.drivers = {
            switch: self.twin.drivers[switch]
            if self.twin and switch in modelled
            else make_driver(fabric, switch)
            for switch in fabric.switches.tolist()
        }
        self.all_modelled = len(modelled) == len(self.drivers)

    def _monitoring(self, fabric: Fabric, settings: Settings) -> SiteMonitoring | None:
        if settings.prometheus is None:
            return None
        if self.twin or self.subnet or fabric.steering is Steering.LABEL:
            log.warning("prometheus is not used, as these switches give Weft their own counters")
            return None
        return SiteMonitoring(fabric, settings.prometheus, settings.steady_clock)

    async def counters(self, switch: int) -> CounterSample:
        """Raises DeviceError."""
        sample = self.site.counters(switch, self._clock()) if self.site else None
        sample = sample or await self.drivers[switch].counters()
        if self.subnet:
            self._stopped_waits[switch] = len(sample.ports) - len(sample.waited_ns)
        return sample

    def blind_spots(self) -> list[str]:
        """What is not known of a network that Weft watches through the site's monitoring."""
        if self.subnet:
            unseen = self.shadow and self.subnet.session.problem
            return [f"The subnet is out of sight ({unseen})."] if unseen else self._uncounted_waits()
        return self.site.blind_spots() if self.site else [UNCONFIGURED] * self.shadow

    def _uncounted_waits(self) -> list[str]:
        if not (stopped := {switch: count for switch, count in self._stopped_waits.items() if count}):
            return []
        names = shortened(hostlist.compress(self._names[switch] for switch in sorted(stopped)), _LONGEST_LIST)
        return [
            f"Time spent waiting to send is not known for {sum(stopped.values()):,} of the ports of {names}: "
            "PortXmitWait is full or absent. `perfquery --Reset_only` clears a switch's counters."
        ]

    def stale_caveats(self) -> list[str]:
        """For an answer that rests on the state of the links."""
        stale = len(self.site.stale_switches()) if self.site else len(self.drivers) * self.shadow
        if self.subnet and self.subnet.session.master:
            stale = 0
        caveat = (
            f"Link state is stale or unknown for {stale:,} of the {len(self.drivers):,} switches, "
            "so this may count on a link that is down; see `weft health`."
        )
        return [caveat] * bool(stale)

    @property
    def rules_written(self) -> int:
        if self.subnet:
            return self.subnet.entries_written
        return 0 if self.shadow else self.reconciler.writes

    def route_best_effort(
        self,
        *,
        cables_down: Collection[int] | None = None,
        circuits: Collection[FibrePair] | None = None,
        weights: Weights | None = None,
        frozen: Frozen | None = None,
    ) -> None:
        """What is left out stays as it was, so that callers do not undo each other."""
        old = self.best_effort
        changed = (cables_down is not None and set(cables_down) != old.cables_down) or (
            circuits is not None and set(circuits) != old.circuits
        )
        if changed and weights is None:
            # They were free of loops only on the old cabling.
            weights = {}
        self.best_effort = BestEffort(
            old.cables_down if cables_down is None else frozenset(cables_down),
            old.circuits if circuits is None else frozenset(circuits),
            old.weights if weights is None else weights,
            old.frozen if frozen is None else frozen,
        )
        if not self._routing_afresh:
            self._compile_best_effort()

    @contextmanager
    def routing_afresh(self) -> Iterator[None]:
        """Forgets all that was said of best effort. What the block says is compiled once, if it is news."""
        before, self.best_effort, self._routing_afresh = self.best_effort, _UNHINDERED, True
        try:
            yield
        finally:
            self._routing_afresh = False
        if self.best_effort != before:
            self._compile_best_effort()

    def _compile_best_effort(self) -> None:
        if self.subnet:
            self.subnet.avoid(self.best_effort.cables_down)
        self.reconciler.mark(self.desired.route_best_effort(**self.best_effort._asdict()))

    def problem(self, switch: int) -> str:
        """Why a switch does not hold what is desired of it, or nothing if it does."""
        status = self.reconciler.status(switch)
        if not status.connected:
            return self._lost.get(switch) or "not connected yet"
        if not status.synced:
            return status.error or "being read"
        if self.subnet:
            return self.subnet.problem()
        return (status.error or f"{status.pending} rules to bring up to date") if status.pending else ""

    def problems(self) -> dict[int, str]:
        """By switch, in order, for those that have one."""
        suspects = self.drivers if self.subnet else self.reconciler.unsettled()
        return {switch: problem for switch in suspects if (problem := self.problem(switch))}

    def connected(self, switch: int) -> None:
        if self._lost.pop(switch, None) is not None:
            log.info("%s is connected", self._names[switch])
        self.on_connected.emit(switch)

    def disconnected(self, switch: int, cause: str) -> None:
        if self._lost.get(switch) != cause:
            log.warning("%s is not connected: %s", self._names[switch], cause)
        self._lost[switch] = cause
        self.on_disconnected.emit(switch, cause)

    def port_changed(self, switch: int, port: int, up: bool) -> None:
        self.on_port_changed.emit(switch, port, up)

    def probe_received(self, switch: int, port: int, payload: bytes) -> None:
        self.on_probe.emit(switch, port, payload)

    def report_received(self, switch: int, datagram: bytes) -> None:
        self.on_report.emit(switch, datagram)

    def drifted(self, switch: int, drift: Drift) -> None:
        counts = [len(rules) for rules in drift]
        log.warning("repairing %s: %d rules missing, %d altered, %d unexpected", self._names[switch], *counts)
        self.drift_repaired += sum(counts)
        self.on_drift.emit(switch, drift)

    def _count_repair(self, name: str, repair: Repair) -> None:
        self.drift_repaired += repair.entries

    def failed(self, switch: int, cause: str) -> None:
        log.warning("%s failed, and will be tried again: %s", self._names[switch], cause)


def modelled_switches(fabric: Fabric, allow_twin: bool) -> set[int]:
    """The switches that have no endpoint, and so run in the twin. Raises InputError if they cannot serve."""
    check_fences_fit(fabric)
    check_routes_fit(fabric)
    modelled = set(fabric.switches.tolist()) - fabric.endpoints.keys()
    if 0 < len(modelled) < len(fabric.switches) and not allow_twin:
        names = hostlist.compress(fabric.names[switch] for switch in sorted(modelled))
        cause = f"some switches have an endpoint, but not {names}; give them one, or pass --allow-twin"
        raise InputError(cause, field="switches")
    return modelled
