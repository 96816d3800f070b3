"""Drives one Open vSwitch bridge."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any, TypeVar

from os_ken.ofproto import ofproto_v1_3 as ofp
from os_ken.ofproto import ofproto_v1_3_parser as parser

from controller.devices.driver import PROBE_ETHERTYPE, DeviceError, SwitchListener
from controller.devices.ovs import flows, pipeline, queues
from controller.devices.ovs.changes import MessageBatch
from controller.devices.ovs.connection import PROTOCOL, Dialler, Message, OpenFlowConnection, parse
from controller.devices.ovs.counters import read_arrived, read_counters
from controller.devices.ovs.netlink import Netlink
from controller.devices.ovs.queues import Interface, Queues
from controller.devices.ovs.readback import Inventory, as_foreign, take_inventory
from controller.model.addresses import GATEWAY_MAC
from controller.model.capabilities import OVS
from controller.model.counters import CounterSample, QueueCount
from controller.model.fabric import Fabric
from controller.model.rules import ForeignRule, QueueRule, Rule, SwitchState, TrafficClass

_T = TypeVar("_T")

_DIAL_TIMEOUT_S = 15.0
_FIRST_RETRY_S, _LAST_RETRY_S = 0.1, 2.0
_PROBE_HEADER = 2 * GATEWAY_MAC.to_bytes(6) + PROBE_ETHERTYPE.to_bytes(2)


class OvsDriver:
    capabilities = OVS

    def __init__(self, fabric: Fabric, switch: int) -> None:
        self._switch = switch
        self._name = fabric.names[switch]
        self._scale = fabric.scale
        self._frame_bytes = fabric.frame_bytes
        self._address = fabric.endpoints[switch].address
        self._dialler = Dialler(fabric.endpoints[switch], self._name)
        self._cabled_ports: list[int] = fabric.link_port[fabric.links_from(switch)].tolist()
        self._connection: OpenFlowConnection | None = None
        self._interfaces: dict[int, Interface] = {}
        self._ports_up: dict[int, bool] = {}
        self._reported_up: dict[int, bool] = {}
        self._queues = Queues(self._name, self._scale, self._frame_bytes)
        # None whenever the switch may hold something other than what was last read or written.
        self._inventory: Inventory | None = None
        self._turn = asyncio.Lock()
        # A reading that is given up loses its turn, but its thread runs on.
        self._in_queues = threading.Lock()

    async def run(self, listener: SwitchListener) -> None:
        delay_s, reported = _FIRST_RETRY_S, ""
        while True:
            try:
                await self._hold_session(listener)
            except* (OSError, DeviceError) as failures:
                cause = f"{self._address}: {str(failures.exceptions[0]) or 'timed out'}"
            finally:
                was_connected, self._connection, self._inventory = self._connection is not None, None, None
            if was_connected or cause != reported:
                listener.disconnected(self._switch, reported := cause)
            delay_s = _FIRST_RETRY_S if was_connected else min(2 * delay_s, _LAST_RETRY_S)
            await asyncio.sleep(delay_s)

    async def read(self) -> SwitchState:
        async with self._turn:
            inventory, queue_rules = await self._read(self._connected())
        rules = [installed.rule for installed in inventory.rules.values()]
        return {
            rule.key: rule for rule in (*rules, *queue_rules, *map(as_foreign, inventory.strays.values()))
        }

    def as_installed(self, rule: Rule) -> Rule:
        if isinstance(rule, QueueRule):
            return queues.as_installed(rule, self._scale)
        return pipeline.as_installed(rule, self._scale)

    async def write(self, put: Sequence[Rule] = (), delete: Sequence[Rule] = ()) -> None:
        if foreign := next((rule for rule in put if isinstance(rule, ForeignRule)), None):
            raise DeviceError(f"{self._name} cannot install {foreign.description}, which is not Weft's")
        async with self._turn:
            connection = self._connected()
            inventory = self._inventory or (await self._read(connection))[0]
            self._inventory = None
            changes = MessageBatch(inventory, self._scale, self._frame_bytes)
            for rule in put:
                if not queues.owns(rule):
                    changes.put(rule)
            for rule in delete:
                if not queues.owns(rule):
                    changes.delete(rule)

            put_queues = [rule for rule in put if isinstance(rule, QueueRule)]
            await self._set_queues(inventory, changes.floor_ports, put_queues)
            if changes.before:
                await connection.exchange(changes.before)
            await _commit(connection, changes.bundle)
            if changes.after:
                await connection.exchange(changes.after)
            if delete_queues := list(filter(queues.owns, delete)):
                await self._in_kernel(self._queues.delete, delete_queues)
            await self._set_queues(inventory, changes.release_ids())
            self._remember(connection, inventory)

    async def counters(self) -> CounterSample:
        async with self._turn:
            connection = self._connected()
            inventory = self._inventory or (await self._read(connection))[0]
            queue_counts = await self._in_kernel(self._queues.counters)
            return await read_counters(connection, inventory, queue_counts, self._scale)

    async def queue_counters(self, ports: Collection[int]) -> Mapping[tuple[int, TrafficClass], QueueCount]:
        async with self._turn:
            self._connected()
            return await self._in_kernel(self._queues.counters, ports)

    async def arrived_bytes(self, tag: int, port: int) -> int:
        async with self._turn:
            connection = self._connected()
            inventory = self._inventory or (await self._read(connection))[0]
            return await read_arrived(connection, inventory, tag, port, self._scale)

    async def send_probe(self, port: int, payload: bytes) -> None:
        output = [parser.OFPActionOutput(port)]
        probe = parser.OFPPacketOut(
            PROTOCOL, ofp.OFP_NO_BUFFER, ofp.OFPP_CONTROLLER, output, _PROBE_HEADER + payload
        )
        await self._connected().exchange([(f"a probe on port {port}", probe)])

    async def _hold_session(self, listener: SwitchListener) -> None:
        async with asyncio.timeout(_DIAL_TIMEOUT_S):
            connection = OpenFlowConnection(self._name, *await self._dialler.dial())
        with closing(connection):
            async with asyncio.timeout(_DIAL_TIMEOUT_S):
                await connection.greet()
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(connection.serve(partial(self._on_event, listener)))
                tasks.create_task(connection.keep_alive())
                await _complete_skeleton(connection)
                # Through `_on_event`, so that the list and the changes to it are taken in their order.
                self._interfaces, self._ports_up = {}, {}
                await connection.exchange([("the list of ports", parser.OFPPortDescStatsRequest(PROTOCOL))])
                self._connection = connection
                listener.connected(self._switch)
                self._report_ports(listener, all_down=True)

    def _on_event(self, listener: SwitchListener, kind: int, message: bytes) -> None:
        if kind == ofp.OFPT_PACKET_IN:
            packet = parse(parser.OFPPacketIn, message)
            if self._connection and packet.data[12:14] == _PROBE_HEADER[12:]:
                payload = bytes(packet.data[len(_PROBE_HEADER) :])
                listener.probe_received(self._switch, packet.match["in_port"], payload)
        elif kind == ofp.OFPT_PORT_STATUS:
            status = parse(parser.OFPPortStatus, message)
            self._note_port(status.desc, present=status.reason != ofp.OFPPR_DELETE)
            if self._connection:
                self._report_ports(listener)
        else:
            for port in parse(parser.OFPMultipartReply, message).body:
                self._note_port(port, present=True)

    def _note_port(self, port: Any, *, present: bool) -> None:
        down = port.state & ofp.OFPPS_LINK_DOWN or port.config & ofp.OFPPC_PORT_DOWN
        self._ports_up[port.port_no] = present and not down
        if present and port.port_no <= ofp.OFPP_MAX:
            self._interfaces[port.port_no] = Interface(
                port.name, bytes.fromhex(port.hw_addr.replace(":", ""))
            )
        else:
            self._interfaces.pop(port.port_no, None)

    def _report_ports(self, listener: SwitchListener, *, all_down: bool = False) -> None:
        """A cabled port is taken to be up until the listener is told otherwise."""
        for port in self._cabled_ports:
            up = self._ports_up.get(port, False)
            if up != self._reported_up.get(port, True) or (all_down and not up):
                self._reported_up[port] = up
                listener.port_changed(self._switch, port, up)

    def _connected(self) -> OpenFlowConnection:
        if self._connection is None:
            raise DeviceError(f"{self._name} is not connected")
        return self._connection

    async def _read(self, connection: OpenFlowConnection) -> tuple[Inventory, list[Rule]]:
        self._inventory = None
        found = await _read_flows(connection)
        configs = await connection.ask(parser.OFPMeterConfigStatsRequest(PROTOCOL))
        meters = {config.meter_id: flows.parse_meter(config) for config in configs}
        groups = await connection.ask_raw(parser.OFPGroupDescStatsRequest(PROTOCOL))
        group_ids = [int.from_bytes(group[4:8]) for group in groups]
        inventory = await asyncio.to_thread(
            take_inventory, found, meters, group_ids, self._scale, self._frame_bytes
        )
        queue_rules = await self._in_kernel(self._queues.read, dict(self._interfaces), inventory.floors)
        self._remember(connection, inventory)
        return inventory, queue_rules

    async def _set_queues(
        self, inventory: Inventory, floor_ports: Collection[int], rules: Sequence[QueueRule] = ()
    ) -> None:
        if ports := {*floor_ports, *(rule.port for rule in rules)}:
            floors = {port: dict(inventory.floors.get(port, {})) for port in ports}
            await self._in_kernel(self._queues.put, dict(self._interfaces), rules, floors)

    def _remember(self, connection: OpenFlowConnection, inventory: Inventory) -> None:
        if connection is self._connection:
            self._inventory = inventory

    async def _in_kernel(self, work: Callable[..., _T], *arguments: object) -> _T:
        """Runs `work` in a thread: the kernel may hold a call for tens of milliseconds."""

        def call(netlink: Netlink) -> _T:
            with closing(netlink), self._in_queues:
                return work(netlink, *arguments)

        try:
            return await asyncio.to_thread(call, Netlink())
        except OSError as error:
            hint = "; the controller needs CAP_NET_ADMIN" if isinstance(error, PermissionError) else ""
            raise DeviceError(f"cannot reach the queues of {self._name}: {error.strerror}{hint}") from error


async def _read_flows(connection: OpenFlowConnection) -> dict[flows.FlowId, flows.FlowEntry]:
    entries = await connection.ask_raw(parser.OFPFlowStatsRequest(PROTOCOL))
    return {flow.id: flow for flow, _ in map(flows.parse_flow, entries)}


async def _complete_skeleton(connection: OpenFlowConnection) -> None:
    found = await _read_flows(connection)
    missing = [flow for flow in pipeline.SKELETON if found.get(flow.id) != flow]
    await _commit(connection, [("a fixed flow", flows.add_flow(flow)) for flow in missing])


async def _commit(connection: OpenFlowConnection, changes: Sequence[tuple[object, Message]]) -> None:
    if not changes:
        return
    try:
        # The switch leaves a message that it refuses out of the bundle, and would commit the rest.
        await connection.exchange(flows.in_bundle(changes))
    except BaseException:
        with suppress(DeviceError):
            connection.send(flows.end_bundle(commit=False)[1])
        raise
    await connection.exchange([flows.end_bundle(commit=True)])
