"""Drives one BMv2 switch that runs Weft's pipeline."""

from __future__ import annotations

import asyncio
import hashlib
import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from finsy.proto import p4r, rpc_code

from controller.devices.bmv2 import rates
from controller.devices.bmv2.constants import (
    BORROWERS,
    CPU_PORT,
    MAX_PORT,
    PACED_QUEUES,
    REPORT_SESSION,
    PacketIn,
)
from controller.devices.bmv2.counters import read_arrived, read_counters, read_queues
from controller.devices.bmv2.encoding import DELETE, INSERT, MODIFY, Updates
from controller.devices.bmv2.entries import entries_of
from controller.devices.bmv2.fillers import provide_fillers
from controller.devices.bmv2.options import read_options
from controller.devices.bmv2.pairs import PairCounts
from controller.devices.bmv2.pipeline import Entry, EntryId, load_pipeline
from controller.devices.bmv2.readback import rules_of
from controller.devices.bmv2.session import P4RuntimeSession, entities_in
from controller.devices.bmv2.templates import shared_templates
from controller.devices.bmv2.thrift import Thrift
from controller.devices.driver import PROBE_ETHERTYPE, DeviceError, SwitchListener
from controller.model import capabilities
from controller.model.addresses import GATEWAY_MAC
from controller.model.counters import CounterSample, QueueCount
from controller.model.fabric import Fabric
from controller.model.rules import (
    ForeignRule,
    QueueRule,
    Rule,
    SenderRule,
    SettingsRule,
    SwitchState,
    TrafficClass,
)
from intents.model import Balancing

log = logging.getLogger(__name__)

_RETRY_S = (0.1, 2.0)
# As often as BMv2 itself looks at its ports.
_PORT_POLL_S = 0.2
_PROBE_HEADER = GATEWAY_MAC.to_bytes(6) * 2 + PROBE_ETHERTYPE.to_bytes(2)
# Reports above this rate are lost, and seen to be, rather than keep the controller from its other work.
_REPORT_QUEUE = (CPU_PORT, TrafficClass.BEST_EFFORT, 2000, 1024)
_PROBE_QUEUE = (CPU_PORT, TrafficClass.CONTROL, 0, 1024)


class Bmv2Driver:
    def __init__(self, fabric: Fabric, switch: int) -> None:
        self._switch = switch
        self._name = fabric.names[switch]
        self._scale = fabric.scale
        self._frame_bytes = fabric.frame_bytes
        self.capabilities = capabilities.bmv2(fabric)
        self._options = read_options(fabric.endpoints[switch], self._name)
        self._pipeline = load_pipeline(self._options.pipeline)
        self._templates = shared_templates(self._pipeline, self._scale, self._frame_bytes)
        self._thrift = Thrift(self._options.host, self._options.thrift_port)
        self._pairs = PairCounts(self._thrift, self._scale)
        self._session: P4RuntimeSession | None = None
        self._turn = asyncio.Lock()
        # What the switch holds: None until it has been read, and again once that is in doubt.
        self._installed: SwitchState | None = None
        self._leftovers: dict[EntryId, Entry] = {}
        self._replaced_pipeline: ForeignRule | None = None
        # The digest of the tables as they were last read, their whole rules and their leftovers.
        self._last_read: tuple[bytes, list[Rule], list[Entry]] = b"", [], []

    async def run(self, listener: SwitchListener) -> None:
        # The highest id is primary, so a controller that starts later takes over from one that hangs.
        election_id = time.time_ns()
        delay_s = _RETRY_S[0]
        while True:
            session = P4RuntimeSession(self._options, self._pipeline, election_id)
            try:
                await self._serve(session, listener)
            except* DeviceError as errors:
                listener.disconnected(self._switch, str(errors.exceptions[0]))
            finally:
                delay_s = _RETRY_S[0] if self._session else min(delay_s * 2, _RETRY_S[1])
                self._session = self._installed = None
                self._thrift.close()
                await session.close()
            await asyncio.sleep(delay_s)

    async def read(self) -> SwitchState:
        async with self._turn:
            session = self._connected()
            self._installed = None
            await self._ensure_pipeline(session)
            rules, leftovers = await self._read_tables(session)
            # Queues cannot be read, so they are made to agree with their record instead.
            await self._thrift.set_queues([_REPORT_QUEUE, _PROBE_QUEUE])
            await self._pace(rules)
            self._pairs.found(rules)
            self._installed = {rule.key: rule for rule in rules}
            self._leftovers = {entry.id: entry for entry in leftovers}
            rules = rules + [
                ForeignRule(_handle(entry), self._pipeline.describe(entry)) for entry in leftovers
            ]
            if self._replaced_pipeline:
                rules.append(self._replaced_pipeline)
            return {rule.key: rule for rule in rules}

    def as_installed(self, rule: Rule) -> Rule:
        if self.capabilities.in_band_telemetry:
            return rule
        if isinstance(rule, SenderRule):
            return rule._replace(balancing=Balancing.FLOW, sample_every=0)
        return rule._replace(sample_every=0) if isinstance(rule, SettingsRule) else rule

    async def write(self, put: Sequence[Rule] = (), delete: Sequence[Rule] = ()) -> None:
        async with self._turn:
            session = self._connected()
            installed, self._installed = self._installed, None
            if installed is None:
                raise DeviceError(f"{self._name} must be read before it is written")
            queues = (rule for rule in put if type(rule) is QueueRule)
            await self._pace(rule for rule in queues if not _keeps_speed(installed.get(rule.key), rule))
            await session.write(self._updates(installed, put, delete))
            await self._pace(delete, paced=False)
            await self._forget_lending(rule.port for rule in delete if isinstance(rule, QueueRule))
            await self._pairs.written(put, delete)
            if self._session is session:
                self._installed = installed

    async def counters(self) -> CounterSample:
        return await read_counters(self._connected(), self._thrift, self._pairs, self._pipeline, self._scale)

    async def queue_counters(self, ports: Collection[int]) -> Mapping[tuple[int, TrafficClass], QueueCount]:
        return await read_queues(self._connected(), self._thrift, self._pipeline, ports, self._scale)

    async def arrived_bytes(self, tag: int, port: int) -> int:
        return await read_arrived(self._connected(), self._pipeline, tag, port, self._scale)

    async def send_probe(self, port: int, payload: bytes) -> None:
        if not 1 <= port <= MAX_PORT:
            raise DeviceError(f"{self._name} has no port {port}")
        await self._connected().send_packet(port, _PROBE_HEADER + payload)

    def _connected(self) -> P4RuntimeSession:
        if self._session is None:
            raise DeviceError(f"{self._name} is not connected")
        return self._session

    async def _read_tables(self, session: P4RuntimeSession) -> tuple[list[Rule], list[Entry]]:
        """Most audits find the very same bytes as the last, and those need not be decoded again."""
        request = p4r.ReadRequest()
        for table in self._pipeline.tables.values():
            meter = p4r.MeterConfig() if table.metered else None
            request.entities.add(table_entry=p4r.TableEntry(table_id=table.id, meter_config=meter))
        response = await session.read_encoded(request.SerializeToString())
        if (digest := hashlib.sha256(response).digest()) != self._last_read[0]:
            entries = (self._pipeline.decode(each.table_entry) for each in entities_in(response))
            self._last_read = digest, *rules_of(entries, self._scale, self._frame_bytes)
        return self._last_read[1:]

    async def _serve(self, session: P4RuntimeSession, listener: SwitchListener) -> None:
        await session.claim()
        # Waiting on the open stream, rather than claiming again, keeps two controllers from taking turns.
        while not _is_primary(await session.receive()):
            listener.disconnected(self._switch, "another controller holds the switch")
        await self._ensure_pipeline(session)
        ports = await self._thrift.port_status()
        self._session = session
        listener.connected(self._switch)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._receive(session, listener))
            tasks.create_task(self._watch_ports(ports, listener))

    async def _ensure_pipeline(self, session: P4RuntimeSession) -> None:
        cookie = await session.running_cookie()
        # The cookie is only what the last loader claimed, and loading over Thrift leaves it as it was.
        md5 = await self._thrift.program_md5()
        if (cookie, md5) != (self._pipeline.cookie, self._pipeline.program_md5):
            if cookie is not None:
                description = f"an unexpected pipeline (cookie {cookie:#x}, MD5 {md5.hex()}), now replaced"
                log.warning("%s ran %s", self._name, description)
                self._replaced_pipeline = ForeignRule(b"pipeline", description)
            await session.push_pipeline()
        # Over P4Runtime, BMv2 would send each report once more for every pipeline that it had ever loaded.
        await self._thrift.set_clone_sessions({REPORT_SESSION: CPU_PORT})

    async def _receive(self, session: P4RuntimeSession, listener: SwitchListener) -> None:
        while True:
            message = await session.receive()
            if message.HasField("packet"):
                reason, port = (int.from_bytes(field.value) for field in message.packet.metadata[:2])
                if reason == PacketIn.REPORT:
                    listener.report_received(self._switch, message.packet.payload)
                elif reason == PacketIn.PROBE:
                    listener.probe_received(self._switch, port, message.packet.payload[len(_PROBE_HEADER) :])
            elif message.HasField("arbitration") and not _is_primary(message):
                raise DeviceError("another controller took the switch")

    async def _watch_ports(self, ports: dict[int, bool], listener: SwitchListener) -> None:
        """BMv2 sends no port events. Asking also finds a switch that has gone silent."""
        known: dict[int, bool] = {}
        while True:
            for port, up in ports.items():
                if known.get(port) != up:
                    listener.port_changed(self._switch, port, up)
            known = ports
            await asyncio.sleep(_PORT_POLL_S)
            ports = await self._thrift.port_status()

    def _entries(self, rule: Rule) -> list[Entry]:
        return entries_of(rule, self._scale, self._frame_bytes)

    def _updates(
        self, installed: SwitchState, put: Sequence[Rule], delete: Sequence[Rule]
    ) -> Iterator[Updates]:
        """Also brings `installed` and the leftovers up to date, as if each update had succeeded."""
        update = self._templates.encoder.update
        fresh: list[Rule] = []
        for rule in put if self.capabilities.in_band_telemetry else map(self.as_installed, put):
            key = rule.key
            before = installed.get(key)
            installed[key] = rule
            if before is None and not self._leftovers:
                fresh.append(rule)
                continue
            if fresh:
                yield from self._templates.inserts(fresh)
                fresh = []
            old = {entry.id: entry for entry in self._entries(before)} if before else {}
            for entry in self._entries(rule):
                there = old.pop(entry.id, None) or self._leftovers.pop(entry.id, None)
                if there != entry:
                    yield update(MODIFY if there else INSERT, entry)
            yield from (update(DELETE, entry) for entry in old.values())
        yield from self._templates.inserts(fresh)
        for rule in delete:
            if before := installed.pop(rule.key, None):
                yield from (update(DELETE, entry) for entry in reversed(self._entries(before)))
        handles = {rule.handle for rule in delete if isinstance(rule, ForeignRule)}
        if handles:
            for entry in [entry for entry in self._leftovers.values() if _handle(entry) in handles]:
                yield update(DELETE, self._leftovers.pop(entry.id))
            if self._replaced_pipeline in delete:
                self._replaced_pipeline = None

    async def _pace(self, rules: Iterable[Rule], paced: bool = True) -> None:
        """Gives the ports of these queue rules their speeds and their fillers, or takes the speeds away."""
        speeds = {
            rule.port: rates.slots_per_s(rule.speed_bps / self._scale) if paced else 0
            for rule in rules
            if isinstance(rule, QueueRule)
        }
        await provide_fillers(self._thrift, speeds)
        await self._thrift.set_queues(
            (port, queue, slots_per_s, rates.CAPACITY_PACKETS)
            for port, slots_per_s in speeds.items()
            for queue in PACED_QUEUES
        )

    async def _forget_lending(self, ports: Iterable[int]) -> None:
        """So that a port that is used again starts neither crowded nor in anyone's debt."""
        for port in ports:
            await self._thrift.clear_register(
                "lent_bytes", range(2 * BORROWERS * port, 2 * BORROWERS * (port + 1))
            )
            for name in ("most_lent_bytes", "booked_until_us", "secondary_until_us", "shared_until_us"):
                await self._thrift.clear_register(name, [port])


def _keeps_speed(old: Rule | None, new: Rule) -> bool:
    return isinstance(old, QueueRule) and isinstance(new, QueueRule) and old.speed_bps == new.speed_bps


def _is_primary(message: p4r.StreamMessageResponse) -> bool:
    return message.HasField("arbitration") and message.arbitration.status.code == rpc_code.OK


def _handle(entry: Entry) -> bytes:
    return repr(entry.id).encode()
