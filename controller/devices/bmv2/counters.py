"""Reads what a switch has counted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import product, repeat
from typing import Any

from finsy.proto import p4r

from controller.devices.bmv2.constants import (
    DATA_QUEUE,
    JOB_STAGES,
    QUEUES_PER_PORT,
    DropCode,
    VerdictCode,
    accounts_of,
)
from controller.devices.bmv2.pairs import PairCounts
from controller.devices.bmv2.pipeline import P4Pipeline
from controller.devices.bmv2.session import P4RuntimeSession, entities_in
from controller.devices.bmv2.thrift import Thrift
from controller.devices.driver import DeviceError
from controller.model.addresses import Prefix
from controller.model.counters import CounterSample, MeterCount, PortCount, QueueCount, StageCount
from controller.model.rules import TrafficClass

_COUNTED_TABLES = ("port.rules", "tally.rules", "sender.verdicts.counts", "receiver.verdicts.counts")
_QUEUE_COUNTERS = ("queue.sent", "queue.dropped", "queue.marked")
_STAGE_COUNTERS = ("tally.stages", "tally.retransmissions")


async def read_counters(
    session: P4RuntimeSession, thrift: Thrift, pairs: PairCounts, pipeline: P4Pipeline, scale: float
) -> CounterSample:
    tables, host_ports = await _read_tables(session, pipeline)
    received = {port: data for (port,), data in tables["port.rules"].items()}
    stage_cells = [port * JOB_STAGES + stage for port in host_ports for stage in range(JOB_STAGES)]
    wanted = {"drops": [int(reason) for reason in DropCode]}
    wanted |= dict.fromkeys(_STAGE_COUNTERS, stage_cells)
    arrays = await _read_arrays(session, pipeline, wanted | _queue_cells(received))
    queues = _queue_counts(arrays, await _read_depths(thrift, list(received)), received, scale)

    def packets(name: str, index: int) -> int:
        return arrays[name, index].packet_count

    return CounterSample(
        senders=_meter_counts(tables["sender.verdicts.counts"], scale),
        receivers=_meter_counts(tables["receiver.verdicts.counts"], scale),
        tallies={
            Prefix(*to): round(data.byte_count * scale) for (to,), data in tables["tally.rules"].items()
        },
        ports={
            port: PortCount(
                sum(queues[port, each].sent_packets for each in TrafficClass),
                data.packet_count,
                round(data.byte_count * scale),
            )
            for port, data in received.items()
        },
        queues=queues,
        pairs=await pairs.read(),
        drops={reason.name: count for reason in DropCode if (count := packets("drops", reason))},
        stages={
            divmod(cell, JOB_STAGES): StageCount(
                round(arrays["tally.stages", cell].byte_count * scale),
                count,
                packets("tally.retransmissions", cell),
            )
            for cell in stage_cells
            if (count := packets("tally.stages", cell))
        },
    )


async def read_queues(
    session: P4RuntimeSession, thrift: Thrift, pipeline: P4Pipeline, ports: Collection[int], scale: float
) -> dict[tuple[int, TrafficClass], QueueCount]:
    arrays = await _read_arrays(session, pipeline, _queue_cells(ports))
    return _queue_counts(arrays, await _read_depths(thrift, list(ports)), ports, scale)


async def read_arrived(
    session: P4RuntimeSession, pipeline: P4Pipeline, tag: int, port: int, scale: float
) -> int:
    table = pipeline.tables["receiver.verdicts.counts"]

    def entity(*key: int) -> p4r.Entity:
        match = [
            p4r.FieldMatch(field_id=field.id, exact=p4r.FieldMatch.Exact(value=value.to_bytes(field.size)))
            for field, value in zip(table.fields, key, strict=True)
        ]
        entry = p4r.TableEntry(table_id=table.id, match=match, counter_data=p4r.CounterData())
        return p4r.Entity(table_entry=entry)

    found = await session.read(entity(tag, port, verdict) for verdict in VerdictCode)
    if len(found) != len(VerdictCode):
        raise DeviceError(f"port {port} has no receiver for tag {tag:#x}")
    return sum(round(each.table_entry.counter_data.byte_count * scale) for each in found)


def _cells_of(port: int, traffic_class: TrafficClass) -> list[int]:
    return [port * QUEUES_PER_PORT + account for account in accounts_of(traffic_class)]


def _queue_cells(ports: Iterable[int]) -> dict[str, list[int]]:
    cells = [cell for port in ports for each in TrafficClass for cell in _cells_of(port, each)]
    return dict.fromkeys(_QUEUE_COUNTERS, cells)


def _queue_counts(
    arrays: Mapping[tuple[str, int], p4r.CounterData],
    depths: Mapping[tuple[int, TrafficClass], int],
    ports: Iterable[int],
    scale: float,
) -> dict[tuple[int, TrafficClass], QueueCount]:
    queues = {}
    for key in product(ports, TrafficClass):
        cells = _cells_of(*key)
        octets = round(sum(arrays["queue.sent", cell].byte_count for cell in cells) * scale)
        sent, dropped, marked = (
            sum(arrays[name, cell].packet_count for cell in cells) for name in _QUEUE_COUNTERS
        )
        queues[key] = QueueCount(octets, sent, dropped, marked, depths.get(key, 0))
    return queues


async def _read_depths(thrift: Thrift, ports: Sequence[int]) -> dict[tuple[int, TrafficClass], int]:
    """A data queue's depth in two parts: what it would be if nothing had been lent, and the rest."""
    totals = await thrift.read_register(
        "queue_depths", (port * QUEUES_PER_PORT + DATA_QUEUE for port in ports)
    )
    waiting = {port: total for port, total in zip(ports, totals, strict=True) if total}
    protected = await thrift.read_register("protected_depths", waiting)
    depths = {}
    for (port, total), part in zip(waiting.items(), protected, strict=True):
        depths[port, TrafficClass.BOOKED] = min(part, total)
        depths[port, TrafficClass.BEST_EFFORT] = max(total - part, 0)
    return depths


async def _read_tables(
    session: P4RuntimeSession, pipeline: P4Pipeline
) -> tuple[dict[str, dict[Any, p4r.CounterData]], list[int]]:
    """Each counted table's counts by key, and the ports that face hosts."""
    names = {pipeline.tables[name].id: name for name in _COUNTED_TABLES}
    wanted = (p4r.TableEntry(table_id=table, counter_data=p4r.CounterData()) for table in names)
    tables: dict[str, dict[Any, p4r.CounterData]] = {name: {} for name in _COUNTED_TABLES}
    from_host = pipeline.tables["port.rules"].actions["from_host"].id
    host_ports = []
    for entity in await session.read(p4r.Entity(table_entry=entry) for entry in wanted):
        entry = entity.table_entry
        tables[names[entry.table_id]][pipeline.decode_key(entry)] = entry.counter_data
        if entry.action.action.action_id == from_host:
            host_ports.append(int.from_bytes(entry.match[0].exact.value))
    return tables, host_ports


async def _read_arrays(
    session: P4RuntimeSession, pipeline: P4Pipeline, wanted: Mapping[str, Sequence[int]]
) -> dict[tuple[str, int], p4r.CounterData]:
    names = {pipeline.counter_ids[name]: name for name in wanted}
    request = b"".join(b"".join(map(_cell, repeat(counter), wanted[name])) for counter, name in names.items())
    cells = [entity.counter_entry for entity in entities_in(await session.read_encoded(request))]
    return {(names[cell.counter_id], cell.index.index): cell.data for cell in cells}


@lru_cache(maxsize=1 << 14)
def _cell(counter: int, index: int) -> bytes:
    """What asks for one cell. Building it would take most of the time of a reading."""
    request = p4r.ReadRequest()
    cell = request.entities.add().counter_entry
    cell.counter_id, cell.index.index = counter, index
    return request.SerializeToString()


def _meter_counts(counts: Mapping[Any, p4r.CounterData], scale: float) -> dict[tuple[int, int], MeterCount]:
    by_rule: defaultdict[tuple[int, int], defaultdict[int, int]] = defaultdict(lambda: defaultdict(int))
    for (tag, port, verdict), data in counts.items():
        by_rule[tag, port][verdict] = round(data.byte_count * scale)
    return {
        key: MeterCount(sum(seen.values()), seen[VerdictCode.AS_BOOKED], seen[VerdictCode.DROPPED])
        for key, seen in by_rule.items()
    }
