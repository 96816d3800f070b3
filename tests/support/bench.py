"""One leaf switch on a bench, with its driver, and a way to put packets through it."""

import asyncio
import dataclasses
import inspect
import itertools
import time
from contextlib import ExitStack, asynccontextmanager, contextmanager, suppress

from controller.devices.connect import make_driver
from controller.devices.pipeline import Pipeline
from controller.topology.generate import leaf_spine
from mininet_labs.switches import Bmv2, OpenVswitch
from mininet_labs.system import run
from tests.support.lab import require_lab
from tests.support.wire import FRAME_BYTES, Namespace, Relay, Wires, from_frame, to_frame

SPEED_BPS = 400 * 10**9
FABRIC = leaf_spine(2, 3, 3, speed_bps=SPEED_BPS)
LEAF = FABRIC.node_by_name["leaf1"]
HOST_PORTS, UPLINKS = (1, 2, 3), (4, 5, 6)
LAB_SCALE = 10_000
DEADLINE_S = 30
# How long to go on listening for a packet that should not come.
LINGER_S = 0.1


async def eventually(look, what):
    """Returns the first true value of `look`, which may be asynchronous."""
    deadline = time.monotonic() + DEADLINE_S
    while True:
        seen = look()
        if seen := await seen if inspect.isawaitable(seen) else seen:
            return seen
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        await asyncio.sleep(0.01)


class Events:
    """A listener that remembers."""

    def __init__(self):
        self.connections, self.disconnections, self.ports, self.probes = 0, [], [], []

    def connected(self, switch):
        assert switch == LEAF
        self.connections += 1

    def disconnected(self, switch, cause):
        self.disconnections.append(cause)

    def port_changed(self, switch, port, up):
        self.ports.append((port, up))

    def probe_received(self, switch, port, payload):
        self.probes.append((port, payload))

    def report_received(self, switch, datagram):
        pass


class Bench:
    async def start(self):
        """Connects as a newly started controller would."""
        self.driver, self.events = self.make_driver(), Events()
        self._task = asyncio.create_task(self.driver.run(self.events))
        await eventually(lambda: self.events.connections or self._task.done(), "the driver to connect")
        assert self.events.connections, self._task.result()

    async def stop(self):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task

    @asynccontextmanager
    async def emptied(self):
        await self.start()
        try:
            await self.write(delete=list((await self.driver.read()).values()))
            yield self
        finally:
            await self.stop()

    async def write(self, put=(), delete=()):
        await self.driver.write(put, delete)

    def installed(self, rules):
        return {rule.key: self.driver.as_installed(rule) for rule in rules}


class TwinBench(Bench):
    scale = 1

    def __init__(self):
        from controller.devices.twin import Twin
        from controller.model.time import SystemClock

        self.twin = Twin(FABRIC, SystemClock())

    def make_driver(self):
        return self.twin.drivers[LEAF]

    async def forward(self, arrivals, expect):
        pipeline = Pipeline(await self.driver.read())
        steps = [pipeline.forward(port, packet) for port, packet in arrivals]
        return [None if step.port is None else (step.port, step.packet) for step in steps]


@dataclasses.dataclass
class Device:
    """A running switch in a namespace of its own."""

    kind: str
    namespace: Namespace
    wires: Wires
    switch: OpenVswitch | Bmv2
    endpoint: object

    def run(self, *command):
        with self.namespace.entered():
            return run(*command, env=getattr(self.switch, "env", None))


@contextmanager
def running_device(kind, folder):
    require_lab(kind)
    with ExitStack() as stack:
        namespace = Namespace()
        stack.callback(namespace.close)
        with namespace.entered():
            wires = Wires(HOST_PORTS + UPLINKS)
            stack.callback(wires.close)
            switch = OpenVswitch(folder) if kind == "ovs" else Bmv2(folder, 1, wires.interfaces)
            stack.callback(switch.stop)
            if kind == "ovs":
                endpoint = switch.add_bridge(1, wires.interfaces)
            else:
                switch.wait_ready()
                endpoint = switch.endpoint
        yield Device(kind, namespace, wires, switch, endpoint)


class DeviceBench(Bench):
    scale = LAB_SCALE
    _serials = itertools.cycle(range(1, 65536))

    def __init__(self, device, endpoint, relays):
        self.device, self.wires, self.endpoint, self._relays = device, device.wires, endpoint, relays
        self.wires.collect()

    def make_driver(self):
        return make_driver(
            dataclasses.replace(FABRIC, endpoints={LEAF: self.endpoint}, scale=self.scale), LEAF
        )

    def cut_connection(self):
        for relay in self._relays:
            relay.cut()

    def set_carrier(self, port, up):
        self.device.run("ip", "link", "set", f"far{port}", "up" if up else "down")

    async def write(self, put=(), delete=()):
        await self.driver.write(put, delete)
        if self.device.kind == "ovs":
            # Open vSwitch updates its cache of recent flows a moment after it acknowledges.
            self.device.run("ovs-appctl", "revalidator/purge")

    def send(self, port, packet, size=FRAME_BYTES):
        serial = next(self._serials)
        self.wires.send(port, to_frame(packet, serial, size))
        return serial

    def collect(self):
        """By serial number, the (port, packet) of each IPv4 frame that has left since the last call."""
        frames = [
            (port, *from_frame(frame)) for port, frame in self.wires.collect() if frame[12:14] == b"\x08\0"
        ]
        left = {serial: (port, packet) for port, packet, serial in frames}
        assert len(left) == len(frames), "a packet was duplicated"
        return left

    async def forward(self, arrivals, expect):
        """For each (port, packet), how it left, or None. `expect` is how many to wait for."""
        serials, left = [], {}
        for port, packet in arrivals:
            serials.append(self.send(port, packet))
            # Paced, so that no queue or meter is the cause of a loss.
            await asyncio.sleep(0.002)
        await eventually(lambda: left.update(self.collect()) or len(left) >= expect, f"{expect} packets")
        await asyncio.sleep(LINGER_S)
        left |= self.collect()
        return [left.get(serial) for serial in serials]


@contextmanager
def device_bench(device):
    with ExitStack() as stack:
        # The Open vSwitch driver must share the switch's namespace. gRPC must stay out of it, because its
        # threads would remain there for the tests that follow.
        if device.kind == "ovs":
            stack.enter_context(device.namespace.entered())
        relays = []

        def relayed(port):
            relays.append(Relay(device.namespace, int(port)))
            stack.callback(relays[-1].close)
            return str(relays[-1].port)

        options = dict(device.endpoint.options)
        if "thrift_port" in options:
            options["thrift_port"] = relayed(options["thrift_port"])
        address = f"127.0.0.1:{relayed(device.endpoint.address.rpartition(':')[2])}"
        yield DeviceBench(
            device, dataclasses.replace(device.endpoint, address=address, options=options), relays
        )
