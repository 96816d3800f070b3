"""The twin as a whole: its switches, its faults, its traffic and the passing of time."""

from __future__ import annotations

import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from controller.devices.ocs.switch_model import Mirrors, PortPair
from controller.devices.twin.counting import Counters, Counts, Growth, Totals, counters_of, no_counts
from controller.devices.twin.driver import make_drivers
from controller.devices.twin.flows import FlowRates, OfferedFlow
from controller.devices.twin.forwarding import Ways
from controller.devices.twin.optical import TwinOcs
from controller.devices.twin.rates import Rates
from controller.devices.twin.wiring import Wiring
from controller.model.arrays import Ints
from controller.model.counters import CounterSample, QueueCount
from controller.model.fabric import Fabric
from controller.model.forwarding.tables import ForwardingTables
from controller.model.grant import FibrePair
from controller.model.rules import PortRule, Rule, Table, TrafficClass
from controller.model.time import SECOND_US, Clock, Window, system_clock
from intents.errors import InputError

# A state that lasts less than this is counted as the next one, so a burst of writes is solved only once.
# It grows with the traffic, as the time to solve it does.
_RESOLUTION_US = 10_000
_RESOLUTION_US_PER_FLOW = 200
# In those units.
_LONGEST_BURST = 20
_FIELD_BITS = {"protocol": 8, "source_port": 16, "destination_port": 16, "queue_pair": 24, "dscp": 6}
_FIELD_BITS |= {"source_address": 32, "destination_address": 32}


class Twin:
    """Call it on the event loop that runs its drivers: faults are reported to their listeners at once."""

    def __init__(self, fabric: Fabric, clock: Clock = system_clock, switch_kind: str = "bmv2") -> None:
        self.fabric = fabric
        self._like_ovs = switch_kind == "ovs"
        self.drivers = make_drivers(fabric, self)
        # On a subnet: its manager's own tables. Without them, they are modelled.
        self.baseline: ForwardingTables | None = None
        self._clock = clock
        self._wiring = Wiring(fabric)
        # Every other switch has all its ports lit.
        self._maybe_dark = self._wiring.nodes_with_dark_links()
        self._unreachable: set[int] = set()
        self._probe_luck = random.Random(0)
        self._flows: Sequence[OfferedFlow] = ()
        self._growth: Growth | None = None
        # If rules have changed since `_growth` was solved: from then, until it was last used for a reading.
        self._outdated: Window | None = None
        self._totals: defaultdict[int, Counts] = defaultdict(no_counts)
        self._totalled_us = self._changed_us = clock()
        # By switch, with the edition of its rules.
        self._counters: dict[int, tuple[int, Counters]] = {}
        self.optical = {ocs: self._make_ocs(ocs) for ocs in fabric.optical_switches.tolist()}

    def recable(self, fabric: Fabric) -> None:
        """Takes a later fabric with the same indices. Rules, faults and circuits stay where they can."""
        self.changing()
        self.fabric, self._wiring = fabric, self._wiring.recabled(fabric)
        self._maybe_dark = self._wiring.nodes_with_dark_links()
        old, self._counters = self.drivers, {}
        self.drivers = make_drivers(fabric, self)
        for switch in old.keys() & self.drivers.keys():
            self.drivers[switch].take_over_from(old[switch])
        self.optical = {
            ocs: self.optical.get(ocs) or self._make_ocs(ocs) for ocs in fabric.optical_switches.tolist()
        }
        present = fabric.cable_present[fabric.nic_cable]
        self._flows = [
            flow for flow in self._flows if present[flow.source_nic] and present[flow.destination_nic]
        ]

    def carry(self, flows: Sequence[OfferedFlow]) -> FlowRates:
        """What would become of these flows, alone in the fabric. It changes nothing."""
        self._check(flows)
        return self._solve(flows)[1].outcome()

    def offer(self, flows: Sequence[OfferedFlow]) -> None:
        """Replaces the traffic that the counters count."""
        self._check(flows)
        self.changing()
        if not self._flows:
            self._totalled_us = self._clock()
        self._flows = tuple(flows)

    def set_cable(self, cable: int, up: bool) -> None:
        with self._rewiring(np.array([2 * cable, 2 * cable + 1])):
            self._wiring.cable_up[cable] = up and self.fabric.cable_present[cable]

    def set_loss(self, link: int, fraction: float) -> None:
        """Makes one direction of a cable lose packets without a trace."""
        if not 0 <= fraction <= 1:
            raise InputError(f"a loss of {fraction} is not between 0 and 1")
        self.changing()
        self._wiring.loss[link] = fraction

    def set_speed(self, link: int, fraction: float) -> None:
        """Makes one direction of a cable run at a fraction of its speed, without a word."""
        if not 0 < fraction <= 1:
            raise InputError(f"a speed of {fraction} is not above 0 and at most 1")
        self.changing()
        self._wiring.pace[link] = fraction

    def swap_ends(self, link_a: int, link_b: int) -> None:
        """Miswires two cables: each link arrives where the other did. Swapping again puts it right."""
        self.changing()
        reverse = self._wiring.reverse
        far_a, far_b = reverse[link_a], reverse[link_b]
        reverse[[link_a, link_b, far_a, far_b]] = far_b, far_a, link_b, link_a
        self._maybe_dark.update(self.fabric.link_source[[link_a, link_b, far_a, far_b]].tolist())

    def set_switch(self, switch: int, up: bool) -> None:
        """Powers a switch, or an optical switch. A packet switch comes back empty."""
        driver = self.drivers.get(switch)
        if ocs := self.optical.get(switch):
            ocs.answering = up
        if driver and not up:
            self.changing()
            driver.set_answering(False)
            driver.wipe()
            self._totals.pop(switch, None)
        with self._rewiring(self.fabric.links_from(switch)):
            self._wiring.node_up[switch] = up
        if driver and up:
            driver.set_answering(switch not in self._unreachable)

    def reboot(self, switch: int) -> None:
        self.set_switch(switch, False)
        self.set_switch(switch, True)

    def set_reachable(self, switch: int, reachable: bool) -> None:
        """Cuts or restores only the controller's connection. The switch goes on forwarding."""
        self._unreachable.discard(switch)
        if not reachable:
            self._unreachable.add(switch)
        self.drivers[switch].set_answering(reachable and bool(self._wiring.node_up[switch]))

    def connect(self, fibre_a: int, fibre_b: int) -> None:
        with self._rewiring(np.array([2 * fibre_a, 2 * fibre_b])):
            self._wiring.connect(fibre_a, fibre_b)

    def disconnect(self, fibre: int) -> None:
        with self._rewiring(np.array([2 * fibre])):
            self._wiring.disconnect(fibre)

    def circuits(self) -> list[FibrePair]:
        return self._wiring.circuits()

    def changing(self) -> None:
        """Counts the time up to now at the present rates, because they are about to change."""
        if not self._flows:
            return
        now = self._clock()
        self._drop_outdated_rates(now)
        if self._growth or now - self._changed_us >= self._resolution_us:
            self._total_until(now)
        self._growth, self._outdated, self._changed_us = None, None, self._clock()

    def rewriting(self) -> None:
        """As `changing`, but the old rates stand until a burst of writes is over."""
        now = self._clock()
        if self._growth is None or (self._outdated and now - self._changed_us >= self._resolution_us):
            self.changing()
        else:
            self._outdated, self._changed_us = self._outdated or Window(now, now), now

    def forget_counts(self, switch: int, rules: Sequence[Rule]) -> None:
        keys = {rule.key for rule in rules}
        for counts in (self._totals.get(switch), self._growth and self._growth.bytes_per_s.get(switch)):
            if keys and counts:
                for counter in [counter for counter in counts if counter[0] in keys]:
                    del counts[counter]

    def read_counters(self, switch: int) -> CounterSample:
        driver = self.drivers[switch]
        if switch not in self._counters or self._counters[switch][0] != driver.edition:
            self._counters[switch] = (
                driver.edition,
                counters_of(driver.rules.merged(), self.fabric.frame_bytes),
            )
        return self._counters[switch][1].sample(self._totals_at(switch))

    def read_queues(self, switch: int, ports: Collection[int]) -> dict[tuple[int, TrafficClass], QueueCount]:
        return self._totals_at(switch).queues(ports, self.fabric.frame_bytes)

    def read_arrived(self, switch: int, tag: int, port: int) -> int:
        return round(self._totals_at(switch).of((Table.RECEIVER, tag, port), "offered"))

    def _totals_at(self, switch: int) -> Totals:
        self._drop_outdated_rates(self._clock())
        if not self._flows:
            return Totals(self._totals.get(switch, {}), {}, 0, {})
        growth, now = self._present_growth(), self._clock()
        if self._outdated:
            self._outdated = Window(self._outdated.start_us, now)
        seconds = max(0, now - self._totalled_us) / SECOND_US
        before, depths = self._totals.get(switch, no_counts()), growth.depths.get(switch, {})
        return Totals(before, growth.bytes_per_s.get(switch, {}), seconds, depths)

    def dark_ports(self, switch: int) -> list[int]:
        if switch not in self._maybe_dark:
            return []
        links = self.fabric.links_from(switch)
        ports: list[int] = self.fabric.link_port[links[~self._wiring.is_lit(links)]].tolist()
        return ports

    def carry_probe(self, switch: int, port: int, payload: bytes) -> None:
        link = self._wiring.link_at(switch, port)
        if self._wiring.is_lit(link)[0] and self._probe_luck.random() >= self._wiring.loss[link[0]]:
            back = self._wiring.reverse[link[0]]
            node, in_port = int(self.fabric.link_source[back]), int(self.fabric.link_port[back])
            far = self.drivers.get(node)
            if far and far.listener and far.rules.get((Table.PORT, in_port)) == PortRule(in_port, None):
                far.listener.probe_received(node, in_port, payload)

    def _make_ocs(self, ocs: int) -> TwinOcs:
        return TwinOcs(Mirrors(self.fabric.ocs_timing[ocs], self._clock, partial(self._repatch, ocs)))

    def _repatch(self, ocs: int, darkened: set[PortPair], lit: set[PortPair]) -> None:
        links = self.fabric.links_from(ocs)
        fibre_at = dict(zip(self.fabric.link_port[links].tolist(), (links >> 1).tolist(), strict=True))
        for a, b in darkened:
            if a in fibre_at and b in fibre_at:
                self.disconnect(fibre_at[a])
        for a, b in lit:
            if a in fibre_at and b in fibre_at:
                self.connect(fibre_at[a], fibre_at[b])

    @property
    def _resolution_us(self) -> int:
        return max(_RESOLUTION_US, _RESOLUTION_US_PER_FLOW * len(self._flows))

    def _drop_outdated_rates(self, now: int) -> None:
        if self._outdated and (
            abs(now - self._changed_us) >= self._resolution_us
            or now - self._outdated.start_us >= _LONGEST_BURST * self._resolution_us
        ):
            self._total_until(self._outdated.end_us)
            self._growth = self._outdated = None

    def _total_until(self, time_us: int) -> None:
        seconds = max(0, time_us - self._totalled_us) / SECOND_US
        for switch, growth in self._present_growth().bytes_per_s.items():
            totals = self._totals[switch]
            for counter, rate in growth.items():
                totals[counter] += rate * seconds
        self._totalled_us = time_us

    def _present_growth(self) -> Growth:
        if self._growth is None:
            self._growth = Growth(self.fabric, self._wiring, *self._solve(self._flows))
        return self._growth

    def _solve(self, flows: Sequence[OfferedFlow]) -> tuple[Ways, Rates]:
        ways = Ways(self.fabric, self._wiring, self.drivers, flows, self.baseline)
        return ways, Rates(self.fabric, self._wiring, ways, flows, self._like_ovs)

    @contextmanager
    def _rewiring(self, links: Ints) -> Iterator[None]:
        """Tells the switches at either end of these links of each port that goes dark or lights up."""
        self.changing()
        links = np.union1d(links, links ^ 1)
        links = np.setdiff1d(np.union1d(links, self._wiring.reverse[links]), [-1])
        before = self._wiring.is_lit(links)
        self._maybe_dark.update(self.fabric.link_source[links].tolist())
        yield
        for link in links[self._wiring.is_lit(links) != before].tolist():
            switch = int(self.fabric.link_source[link])
            if switch in self.drivers and (listener := self.drivers[switch].listener):
                up = bool(self._wiring.is_lit(np.array([link]))[0])
                listener.port_changed(switch, int(self.fabric.link_port[link]), up)

    def _check(self, flows: Sequence[OfferedFlow]) -> None:
        nics = len(self.fabric.nic_cable)
        for index, flow in enumerate(flows):
            field = f"flows[{index}]"
            if not (0 <= flow.source_nic < nics and 0 <= flow.destination_nic < nics):
                raise InputError(f"the fabric has only NICs 0 to {nics - 1}", field=field)
            if flow.rate_bps is not None and not 0 <= flow.rate_bps < math.inf:
                raise InputError(f"the rate {flow.rate_bps} is not a finite number from 0 up", field=field)
            for name, bits in _FIELD_BITS.items():
                if not 0 <= getattr(flow, name) < 1 << bits:
                    raise InputError(f"{name} is not between 0 and {(1 << bits) - 1}", field=field)
