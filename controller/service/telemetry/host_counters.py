"""Adds what the hosts' agents count to their leaves' samples, as if the leaves had counted it."""

from __future__ import annotations

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from controller.compiler.base import tally_prefixes
from controller.model.addresses import Prefix
from controller.model.counters import CounterSample, MeterCount, PortCount
from controller.model.fabric import Fabric
from controller.service.enforcement.agents import Agents
from intents.errors import shortened
from intents.proto.weft.v1.agent_service_pb2 import NicReport, StreamCount, SyncHostRequest
from intents.syntax import hostlist

# How long a stream's last counts are kept, for the reading at its intent's end.
_AFTERLIFE_S = 3.0
_NO_PORT = PortCount(0, 0)


@dataclass(slots=True)
class _Port:
    """A leaf's port to a host with an agent. Streams are by tag, with when they were last reported."""

    host: int
    report: NicReport | None = None
    senders: dict[int, tuple[StreamCount, float]] = field(default_factory=dict)
    receivers: dict[int, tuple[StreamCount, float]] = field(default_factory=dict)


class HostCounters:
    def __init__(self, fabric: Fabric, agents: Agents) -> None:
        self._fabric = fabric
        self._agents = agents
        # By leaf and its port; and by host and its port, the leaf and the same.
        self._at_leaf: defaultdict[int, dict[int, _Port]] = defaultdict(dict)
        self._at_host: dict[tuple[int, int], tuple[int, _Port]] = {}
        # By leaf. An agent forgets idle destinations, so these are sums of growth.
        self._tallies: defaultdict[int, Counter[Prefix]] = defaultdict(Counter)
        for host in () if agents.fences_only else agents.hosts:
            for nic in fabric.nics_of(host).tolist():
                leaf = fabric.nic_leaf.item(nic)
                port = self._at_leaf[leaf][fabric.nic_leaf_port.item(nic)] = _Port(host)
                self._at_host[host, fabric.port_a.item(fabric.nic_cable[nic])] = leaf, port
        agents.reported.listen(self._reported)

    def counts_for(self, leaf: int) -> bool:
        return leaf in self._at_leaf

    async def add_to(self, leaf: int, sample: CounterSample) -> CounterSample:
        if not (ports := self._at_leaf.get(leaf)):
            return sample
        await self._agents.refresh({port.host for port in ports.values()})
        scale = self._fabric.scale
        senders, receivers, pairs = dict(sample.senders), dict(sample.receivers), dict(sample.pairs)
        totals = dict(sample.ports)
        for number, port in ports.items():
            for meters, streams in ((senders, port.senders), (receivers, port.receivers)):
                for tag, (count, _) in streams.items():
                    octets = count.offered_bytes, count.booked_bytes, count.dropped_bytes
                    meters[tag, number] = MeterCount(*(round(each * scale) for each in octets))
            for tag, (count, _) in port.senders.items():
                for address, sent in count.destination_bytes.items():
                    pairs[tag, number, address] = round(sent * scale)
            if port.report:
                received_bytes = round(port.report.sent_bytes * scale)
                totals[number] = totals.get(number, _NO_PORT)._replace(received_bytes=received_bytes)
        tallies = {prefix: round(sent * scale) for prefix, sent in self._tallies[leaf].items()}
        return replace(
            sample, senders=senders, receivers=receivers, pairs=pairs, ports=totals, tallies=tallies
        )

    def uncounted(self) -> set[int]:
        """The NICs that neither a router nor an agent counts for."""
        if not (self._at_host and self._fabric.endpoints):
            return set()
        present = [host for host in self._agents.hosts if self._agents.is_present(host)]
        return set(np.flatnonzero(~np.isin(self._fabric.nic_host, present)).tolist())

    def why_uncounted(self, hosts: Iterable[int]) -> str:
        """What keeps agents from counting at all of these hosts, if anything."""
        if self._agents.fences_only:
            return "agents count nothing while the routes are withdrawn"
        absent = {host for host in hosts if not self._agents.is_present(host)}
        listed = absent.intersection(self._agents.hosts)
        return ", and ".join(
            f"{cause} {shortened(hostlist.compress(self._fabric.names[host] for host in sorted(some)), 200)}"
            for cause, some in (("there is no agent on", absent - listed), ("the agent is silent on", listed))
            if some
        )

    def _reported(self, host: int, request: SyncHostRequest) -> None:
        now = time.monotonic()
        for report in request.nics:
            if (place := self._at_host.get((host, report.port))) is None:
                continue
            leaf, port = place
            if port.report:
                self._tally(leaf, port.report.destination_bytes, report.destination_bytes)
            port.report = report
            for streams, counts in ((port.senders, report.senders), (port.receivers, report.receivers)):
                streams.update((count.tag, (count, now)) for count in counts)
                for tag in [tag for tag, (_, at) in streams.items() if at < now - _AFTERLIFE_S]:
                    del streams[tag]

    def _tally(self, leaf: int, before: Mapping[int, int], now: Mapping[int, int]) -> None:
        prefixes, lengths = self._prefixes
        for address, total in now.items():
            if grown := total - old if (old := before.get(address, 0)) <= total else total:
                holders = (Prefix.holding(address, length) for length in lengths)
                if prefix := next((each for each in holders if each in prefixes), None):
                    self._tallies[leaf][prefix] += grown

    @cached_property
    def _prefixes(self) -> tuple[set[Prefix], list[int]]:
        prefixes = tally_prefixes(self._fabric)
        return prefixes, sorted({each.length for each in prefixes}, reverse=True)
