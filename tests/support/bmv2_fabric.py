"""A whole fabric of BMv2 switches under their drivers, with the test at each NIC and no controller."""

import asyncio
import dataclasses
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager

from controller.compiler.desired import DesiredState
from controller.devices.connect import make_driver
from controller.devices.reference_switch import UDP, SwitchPacket
from controller.model.fabric import Kind
from mininet_labs import joints
from mininet_labs.switches import Bmv2
from tests.support.bench import LAB_SCALE, Events, eventually, relayed_endpoint
from tests.support.lab import require_lab
from tests.support.wire import Namespace, Wires, add_veth


class Bmv2Fabric:
    """`wires` are numbered by NIC. Nodes are given by name."""

    def __init__(self, fabric, namespace, wires, switches):
        self.fabric, self.wires, self.switches, self._namespace = fabric, wires, switches, namespace

    def node(self, name):
        return self.fabric.node_by_name[name]

    def port(self, source, target):
        return int(self.fabric.link_port[self._link(source, target)])

    def packet(self, source_nic, destination_nic, **fields):
        addresses = (int(self.fabric.nic_address[nic]) for nic in (source_nic, destination_nic))
        return SwitchPacket(*addresses, UDP, 1000, 2000)._replace(**fields)

    def set_lit(self, a, b, lit):
        link = self._link(a, b)
        with self._namespace.entered():
            joints.set_lit([f"stub{link}", f"stub{link ^ 1}"], lit)

    @asynccontextmanager
    async def driven(self):
        """Connects the drivers, and leaves each switch with best effort's rules and no others."""
        self.wires.collect()
        desired = DesiredState(self.fabric)
        self.drivers = {node: make_driver(self.fabric, node) for node in self.switches}
        self.events = {node: Events(node) for node in self.switches}
        async with AsyncExitStack() as stack:
            tasks = [asyncio.create_task(self.drivers[node].run(self.events[node])) for node in self.switches]
            stack.push_async_callback(asyncio.wait, tasks)
            for task in tasks:
                stack.callback(task.cancel)
            await eventually(lambda: all(each.connections for each in self.events.values()), "the drivers")
            for node, driver in self.drivers.items():
                await driver.write(delete=list((await driver.read()).values()))
                await driver.write(list(desired.state(node).values()))
            yield self

    async def write(self, name, *rules):
        await self.drivers[self.node(name)].write(rules)

    def _link(self, source, target):
        links = self.fabric.links_from(self.node(source)).tolist()
        return next(link for link in links if self.fabric.link_target[link] == self.node(target))


@contextmanager
def running_fabric(fabric, folder):
    require_lab("bmv2")
    between = (fabric.kind[fabric.link_source] == Kind.SWITCH) & (
        fabric.kind[fabric.link_target] == Kind.SWITCH
    )
    links = between.nonzero()[0].tolist()
    with ExitStack() as stack:
        namespace = Namespace()
        stack.callback(namespace.close)
        with namespace.entered():
            wires = Wires(range(len(fabric.nic_cable)))
            stack.callback(wires.close)
            interfaces = {node: {} for node in fabric.switches.tolist()}
            for nic, name in wires.interfaces.items():
                interfaces[fabric.nic_leaf[nic]][int(fabric.nic_leaf_port[nic])] = name
            for link in links:
                add_veth(f"link{link}", f"stub{link}")
                interfaces[fabric.link_source[link]][int(fabric.link_port[link])] = f"link{link}"
            joints.prepare(f"stub{link}" for link in links)
            joints.join((f"stub{link}", f"stub{link ^ 1}") for link in links if link % 2)
            switches = {}
            for node, ports in interfaces.items():
                switches[node] = namespace.launch(Bmv2, folder, node, ports)
                stack.callback(switches[node].stop)
            for switch in switches.values():
                switch.wait_ready()
        endpoints = {
            node: stack.enter_context(relayed_endpoint(namespace, switch.endpoint))[0]
            for node, switch in switches.items()
        }
        yield Bmv2Fabric(
            dataclasses.replace(fabric, endpoints=endpoints, scale=LAB_SCALE), namespace, wires, switches
        )
