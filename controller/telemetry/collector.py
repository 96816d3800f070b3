"""Takes in reports one at a time, and adds them up in batches.

A report counts only if it is well formed, comes from the switch that it names, belongs to a running intent or
to none, and describes a path that the cabling allows from its source's NIC to its destination's. Memory is
bounded whatever arrives: a full batch is decoded at once, and what is kept by flow has a limit.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import NamedTuple

import numpy as np

from controller.model.arrays import Bools, Ints
from controller.model.rules import TrafficClass
from controller.model.tags import STREAM_BITS, slot_of
from controller.telemetry import latency, timeseries
from controller.telemetry.grouping import KeyGroups
from controller.telemetry.int_reports import HARDWARE_IDS, REPORT_SIZES, SEQUENCE_BITS, Flows, decode
from controller.telemetry.timeseries import NOTHING, UNBOOKED, SeriesKind, SeriesTable
from controller.telemetry.wiring import LinkLookup
from intents.telemetry import ReportCounts

BATCH_REPORTS = 65536
REMEMBERED_FLOWS = 16384
MAX_TALKERS = 1 << 17
_PARTS_BEFORE_MERGING = 16
_SEQUENCES = 1 << SEQUENCE_BITS


class SeenFlow(NamedTuple):
    number: int
    source_nic: int
    destination_nic: int
    protocol: int
    source_port: int
    destination_port: int
    queue_pair: int
    # Those that leave a switch, in order.
    links: tuple[int, ...]


class Collector:
    def __init__(self, wiring: LinkLookup) -> None:
        # By intent number, one packet in how many is sampled. Reports about any other intent are rejected.
        self.sample_every: dict[int, int] = {UNBOOKED: 0}
        self._wiring = wiring
        self._waiting = {size: BytesIO() for size in REPORT_SIZES}
        self._sender_words = [node.to_bytes(4) for node in range(len(wiring.fabric.names))]
        self._room = BATCH_REPORTS
        self._parts: defaultdict[SeriesKind, list[SeriesTable]] = defaultdict(list)
        # A column for each flow: the fields of SeenFlow, its links, and its samples.
        self._recent: deque[Ints] = deque()
        self._recent_flows = 0
        self._received = self._accepted = self._implausible = self._lost = 0
        switches = wiring.fabric.switches
        self._rank = np.zeros(len(wiring.fabric.names), np.int64)
        self._rank[switches] = np.arange(len(switches))
        self._last_sequence = np.full((len(switches), HARDWARE_IDS), NOTHING, np.int32)

    def receive(self, switch: int, datagram: bytes) -> None:
        try:
            records = self._waiting[len(datagram)]
        except KeyError:
            self._received += 1
            return
        records.write(datagram)
        records.write(self._sender_words[switch])
        self._room -= 1
        if not self._room:
            self._digest()

    def reconnected(self, switch: int) -> None:
        """The switch may have restarted, and its sequence numbers with it."""
        self._digest()
        self._last_sequence[self._rank[switch]] = NOTHING

    def take(self) -> dict[SeriesKind, SeriesTable]:
        """All that has arrived since the last call."""
        self._digest()
        parts, self._parts = self._parts, defaultdict(list)
        return {kind: SeriesTable.total(kind, tables) for kind, tables in parts.items()}

    def counts(self) -> ReportCounts:
        self._digest()
        malformed = self._received - self._accepted - self._implausible
        return ReportCounts(
            accepted=self._accepted, malformed=malformed, implausible=self._implausible, lost=self._lost
        )

    def recent_flows(self) -> Iterator[tuple[SeenFlow, int]]:
        """Newest first, with their samples. One flow may come several times."""
        self._digest()
        for batch in reversed(self._recent):
            for number, source, destination, protocol, ports, queue_pair, *links, samples in batch.T.tolist():
                ends = (source, destination, protocol, ports >> 16, ports & 0xFFFF, queue_pair)
                yield SeenFlow(number, *ends, tuple(links)), samples

    def _digest(self) -> None:
        if self._room == BATCH_REPORTS:
            return
        self._received += BATCH_REPORTS - self._room
        self._room = BATCH_REPORTS
        numbered: list[tuple[Ints, Ints]] = []
        number_by_slot = self._number_by_slot()
        for size, records in self._waiting.items():
            if filled := records.tell():
                # Fresh memory is slow, so a buffer is used again, but shrinks when it is used less.
                records.seek(0)
                numbered += (
                    self._absorb(each, number_by_slot) for each in decode(records.getbuffer()[:filled], size)
                )
            records.truncate(2 * filled)
        if numbered:
            self._count_gaps(*map(np.concatenate, zip(*numbered, strict=True)))

    def _number_by_slot(self) -> dict[int, int]:
        """While reports may be about an intent that has ended or the next in its slot, neither gets them."""
        numbers: dict[int, int] = {}
        for number in self.sample_every:
            slot = slot_of(number)
            numbers[slot] = NOTHING if slot in numbers else number
        return numbers

    def _absorb(self, flows: Flows, number_by_slot: Mapping[int, int]) -> tuple[Ints, Ints]:
        """Returns the sequence that each believable report belongs to, and its number in it."""
        wiring = self._wiring
        arriving = wiring.links_at(flows.node, flows.in_port)
        leaving = wiring.links_at(flows.node, flows.out_port)
        slot = flows.tag >> STREAM_BITS
        owners = KeyGroups(slot)
        numbers = np.array([number_by_slot.get(each, NOTHING) for each in slot[owners.first].tolist()])
        rates = np.array([self.sample_every.get(each, NOTHING) for each in numbers.tolist()])
        owner = owners.group
        known, every, number = rates != NOTHING, rates[owner], numbers[owner]

        possible = np.where(flows.drop_reason > 0, arriving[-1], leaving[-1]) != NOTHING
        possible &= ~flows.delivered | self._is_path(flows, arriving, leaving)
        genuine = flows.well_formed & possible
        # A burst is about a queue, whoever's packet ended it.
        good = genuine & ((every != NOTHING) | flows.burst)
        self._accepted += int(flows.reports[good].sum())
        self._implausible += int(flows.reports[flows.well_formed & ~good].sum())

        if (kept := good & flows.burst).any():
            columns = (leaving[-1], flows.reports, flows.burst_peak, flows.burst_duration_us)
            self._add(timeseries.BURSTS, kept, *columns)
        if (kept := good & (flows.drop_reason > 0) & (every != NOTHING)).any():
            self._add(
                timeseries.CASUALTIES,
                kept,
                number,
                flows.node[-1],
                leaving[-1],
                flows.drop_reason,
                flows.reports,
            )
        if (kept := good & flows.delivered & (every != NOTHING)).any():
            self._add_latencies(flows, kept, numbers[known], (known.cumsum() - 1)[owner])
            self._add_paths(flows, kept, number, every, wiring.nic[arriving[0]], leaving)

        sequence_id = self._rank[flows.node[-1] * genuine] * HARDWARE_IDS + flows.hardware_id
        believed = slice(None) if genuine.all() else genuine[flows.flow]
        return sequence_id[flows.flow[believed]], flows.sequence[believed]

    def _is_path(self, flows: Flows, arriving: Ints, leaving: Ints) -> Bools:
        wiring = self._wiring
        cabled = (leaving[:-1] ^ 1 == arriving[1:]) & (arriving[1:] != NOTHING)
        # Circuits change under packets in flight, so any two fibres of one optical switch may be joined.
        optical_switch = wiring.optical_switch[leaving[:-1]]
        lit = (optical_switch == wiring.optical_switch[arriving[1:]]) & (optical_switch != NOTHING)
        ends = wiring.leads_to(arriving[0], flows.source) & wiring.leads_to(leaving[-1], flows.destination)
        is_path: Bools = (
            ends & ((cabled | lit).all(axis=0)) & (flows.queue <= TrafficClass.CONTROL).all(axis=0)
        )
        return is_path

    def _add_latencies(self, flows: Flows, kept: Bools, numbers: Ints, owner: Ints) -> None:
        # Reports that are not kept go to one more owner, which is left out.
        owner, numbers = np.where(kept, owner, len(numbers))[flows.flow], np.append(numbers, NOTHING)
        weights = (None, flows.marked, flows.path_latency_us, flows.path_latency_us**2)
        sums = [np.bincount(owner, each, len(numbers)) for each in weights]
        self._add(timeseries.SAMPLES, (numbers != NOTHING) & (sums[0] > 0), numbers, *sums)
        samples = np.bincount(owner * latency.BUCKETS + latency.bucket_of(flows.path_latency_us))
        cells = np.flatnonzero(samples)
        numbers, buckets = numbers[cells // latency.BUCKETS], cells % latency.BUCKETS
        self._add(timeseries.LATENCIES, numbers != NOTHING, numbers, buckets, samples[cells])

    def _add_paths(
        self, flows: Flows, kept: Bools, number: Ints, every: Ints, source: Ints, leaving: Ints
    ) -> None:
        measures = (flows.reports, flows.latency_sum_us, flows.latency_peak_us, flows.depth_peak)
        self._add(timeseries.HOPS, kept, number, leaving, *measures)
        destination = self._wiring.nic[leaving[-1]]
        # An intent is named by its name, and anyone else by their NICs.
        ends = (np.where(number == UNBOOKED, nic, NOTHING) for nic in (source, destination))
        self._add(timeseries.TALKERS, kept, leaving, flows.queue, number, *ends, flows.reports * every)

        fields = (number, source, destination, flows.protocol, flows.ports, flows.queue_pair)
        self._recent.append(np.vstack((*fields, leaving, flows.reports)).compress(kept, axis=1))
        self._recent_flows += self._recent[-1].shape[1]
        while self._recent_flows > REMEMBERED_FLOWS:
            self._recent_flows -= self._recent.popleft().shape[1]

    def _add(self, kind: SeriesKind, kept: Bools, *columns: np.ndarray) -> None:
        parts = self._parts[kind]
        parts.append(
            SeriesTable.of(kind, *(columns if kept.all() else (c.compress(kept, axis=-1) for c in columns)))
        )
        if len(parts) > _PARTS_BEFORE_MERGING:
            table = SeriesTable.total(kind, parts)
            if kind is timeseries.TALKERS and len(table) > MAX_TALKERS:
                heaviest = np.zeros(len(table), np.bool_)
                heaviest[table["packets"].argpartition(-MAX_TALKERS)[-MAX_TALKERS:]] = True
                table = table.where(heaviest)
            parts[:] = [table]

    def _count_gaps(self, sequence_id: Ints, sequence: Ints) -> None:
        """A batch is out of order by now, so each sequence is judged by its furthest number and its count."""
        last = self._last_sequence.reshape(-1)
        count = np.bincount(sequence_id)
        ids = np.flatnonzero(count)
        known = last[ids] != NOTHING
        # A sequence that is new is measured from any one of its reports.
        new = last[sequence_id] == NOTHING
        last[sequence_id[new]] = sequence[new]
        step = (sequence - last[sequence_id] + _SEQUENCES // 2 & _SEQUENCES - 1) - _SEQUENCES // 2
        nearest, furthest = np.full(len(count), _SEQUENCES), np.full(len(count), -_SEQUENCES)
        np.minimum.at(nearest, sequence_id, step)
        np.maximum.at(furthest, sequence_id, step)
        nearest, furthest = nearest[ids], furthest[ids]
        # One that went backwards was restarted, and starts afresh.
        expected = np.where(known & (nearest > 0), furthest, furthest - nearest + 1)
        self._lost += int(np.maximum(expected - count[ids], 0).sum())
        last[ids] = last[ids] + furthest & _SEQUENCES - 1
