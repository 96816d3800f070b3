"""Signs from port status and from lost connections.

A switch that cannot be reached is taken to be forwarding, because it usually is. It is dead only if its
neighbours say so: their ports to it are all down, or packets go into it and none come out.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from controller.model.counters import CounterSample
from controller.model.fabric import Fabric, Kind
from controller.model.time import SECOND_US
from controller.service.enforcement.switches import Switches
from controller.service.healing.faults import FaultTracker, Reason, Sign
from controller.service.state.writer import Writer
from controller.service.telemetry.counters import CounterPoller

# A switch is a black hole once it has taken this many packets over this long, and passed none on.
_SWALLOWED_PACKETS = 8
_SWALLOWING_US = 3 * SECOND_US // 2


@lru_cache(maxsize=1024)
def links_by_port(fabric: Fabric, switch: int) -> dict[int, int]:
    links = fabric.links_from(switch)
    return dict(zip(fabric.link_port[links].tolist(), links.tolist(), strict=True))


class _Traffic:
    """What the neighbours of a switch that is out of reach have sent it since anything last came out."""

    def __init__(self) -> None:
        # By link toward the switch: the packets sent and received at the last sample.
        self.counts: dict[int, tuple[int, int]] = {}
        self.swallowed = 0
        self.since_us: int | None = None


class PortWatch:
    def __init__(
        self, writer: Writer, switches: Switches, counters: CounterPoller, faults: FaultTracker
    ) -> None:
        # By switch, when its connection was lost.
        self.lost_us: dict[int, int] = {}
        self._fabric = writer.fabric
        self._clock = writer.clock
        self._switches = switches
        self._faults = faults
        self.dead: set[int] = set()
        self._traffic: dict[int, _Traffic] = {}
        switches.on_connected.listen(self._connected)
        switches.on_disconnected.listen(self._disconnected)
        switches.on_port_changed.listen(self._port_changed)
        counters.listen(self._sampled, self._witnesses)

    def find_dead_switches(self) -> None:
        for switch in self.lost_us.keys() - self.dead:
            seen = [link for link in self._trunks_to(switch) if self._is_watched(link)]
            if seen and all(self._faults.has(link >> 1, ("port", link)) for link in seen):
                self._declare_dead(switch, "is down")

    def _connected(self, switch: int) -> None:
        self.lost_us.pop(switch, None)
        self._traffic.pop(switch, None)
        self.dead.discard(switch)
        if not self._faults.by_cable:
            return
        links = self._fabric.links_from(switch).tolist()
        for link in links:
            self._faults.clear(link >> 1, ("port", link), is_return=False)
            self._faults.clear(link >> 1, ("switch", switch))
        self._faults.restart_holds(link >> 1 for link in links)

    def _disconnected(self, switch: int, cause: str) -> None:
        self.lost_us.setdefault(switch, self._clock())
        if switch not in self._fabric.leaf_prefix and switch not in self.dead:
            self._traffic.setdefault(switch, _Traffic())

    def _port_changed(self, switch: int, port: int, up: bool) -> None:
        fabric = self._fabric
        link = links_by_port(fabric, switch).get(port)
        # A fibre is dark whenever it is in no circuit.
        if link is None or fabric.kind[fabric.link_target[link]] == Kind.OCS:
            return
        if up:
            self._faults.clear(link >> 1, ("port", link))
        else:
            sign = Sign(Reason.PORT_DOWN, f"{fabric.describe_cable(link >> 1)} is down")
            self._faults.accuse(link >> 1, ("port", link), sign)

    def _witnesses(self) -> set[int]:
        links = (link for switch in self._traffic for link in self._trunks_to(switch))
        return {self._fabric.link_source.item(link) for link in links}

    def _sampled(self, neighbour: int, time_us: int, sample: CounterSample) -> None:
        fabric = self._fabric
        for port, link in links_by_port(fabric, neighbour).items() if self._traffic else ():
            switch = fabric.link_target.item(link)
            if (traffic := self._traffic.get(switch)) is None or port not in sample.ports:
                continue
            sent, received = sample.ports[port].sent_packets, sample.ports[port].received_packets
            sent_before, received_before = traffic.counts.get(link, (sent, received))
            traffic.counts[link] = sent, received
            if received != received_before or sent < sent_before:
                traffic.swallowed, traffic.since_us = 0, None
            elif sent > sent_before:
                traffic.swallowed += sent - sent_before
                traffic.since_us = traffic.since_us or time_us
            if (
                traffic.swallowed >= _SWALLOWED_PACKETS
                and time_us - (traffic.since_us or time_us) >= _SWALLOWING_US
                and self._all_exits_are_counted(switch, traffic)
            ):
                self._declare_dead(switch, "takes packets and forwards none")

    def _all_exits_are_counted(self, switch: int, traffic: _Traffic) -> bool:
        failed = self._faults.by_cable
        return all(
            link >> 1 in failed or (link in traffic.counts and self._is_watched(link))
            for link in self._trunks_to(switch)
        )

    def _declare_dead(self, switch: int, how: str) -> None:
        self.dead.add(switch)
        self._switches.reconciler.write_off(switch)
        self._traffic.pop(switch, None)
        sign = Sign(Reason.SWITCH_DOWN, f"{self._fabric.names[switch]} {how}", switch)
        for link in self._fabric.links_from(switch).tolist():
            self._faults.accuse(link >> 1, ("switch", switch), sign)

    def _trunks_to(self, switch: int) -> Iterator[int]:
        fabric = self._fabric
        links = fabric.links_from(switch) ^ 1
        yield from links[fabric.kind[fabric.link_source[links]] == Kind.SWITCH].tolist()

    def _is_watched(self, link: int) -> bool:
        return self._switches.reconciler.status(self._fabric.link_source.item(link)).connected
