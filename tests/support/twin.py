"""A compiler, a reconciler and a twin wired together, with a planner to book through."""

import asyncio
from contextlib import asynccontextmanager, suppress

from controller.compiler.desired import DesiredState
from controller.compiler.grants import PLAIN
from controller.devices.reconciler import Listener, Reconciler
from controller.devices.twin import Twin
from controller.model.grant import Grant
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from intents.model import ANY_TRAFFIC, Hose, Intent

GBPS = 10**9


def hose(a, b, rate_bps, match=ANY_TRAFFIC, **fields):
    return Intent(demands=(Hose(a, b, rate_bps, match),), until_cancelled=True, **fields)


def book(planner, number, intent):
    request = make_request(number, intent, 0)
    grant = planner.decide(request, 0)
    assert isinstance(grant, Grant), grant
    planner.book(request, grant)
    return grant


class Heard(Listener):
    def __init__(self):
        self.ports, self.probes, self.drifts, self.failures = [], [], [], []

    def port_changed(self, *event):
        self.ports.append(event)

    def probe_received(self, *event):
        self.probes.append(event)

    def drifted(self, *event):
        self.drifts.append(event)

    def failed(self, *event):
        self.failures.append(event)


class Rig:
    def __init__(self, fabric, switch_kind="bmv2"):
        self.fabric = fabric
        self.now_us = 0
        self.planner = Planner(fabric)
        self.desired = DesiredState(fabric)
        self.twin = Twin(fabric, lambda: self.now_us, switch_kind)
        self.heard = Heard()

    @asynccontextmanager
    async def running(self, *, start=True, **options):
        options = {"drain_s": 0, "retry_s": 0.01} | options
        self.reconciler = Reconciler(self.desired, self.twin.drivers, self.heard, **options)
        task = asyncio.create_task(self.reconciler.run())
        try:
            if start:
                self.reconciler.start_writing()
                await self.settled()
            yield self
        finally:
            task.cancel()
            with suppress(asyncio.CancelledError):
                await task

    async def settled(self):
        await asyncio.wait_for(self.reconciler.settled(), 60)

    def submit(self, number, intent, options=PLAIN):
        grant = book(self.planner, number, intent)
        self.reconciler.mark(self.desired.install(grant, options))
        return grant

    async def install(self, number, intent, options=PLAIN):
        grant = self.submit(number, intent, options)
        await self.settled()
        return grant

    def cancel(self, number):
        self.planner.release(number)
        self.reconciler.mark(self.desired.remove(number))

    def node(self, name):
        return self.fabric.node_by_name[name]

    def nic(self, host):
        return int(self.fabric.nics_of(self.node(host))[0])

    def link(self, source, target):
        links = self.fabric.links_from(self.node(source))
        return int(links[self.fabric.link_target[links] == self.node(target)][0])

    def installed(self):
        return {switch: dict(driver.rules) for switch, driver in self.twin.drivers.items()}


async def idle():
    """Lets the loop turn for far longer than the twin needs to do all that it can."""
    for _ in range(200):
        await asyncio.sleep(0)


def after_every_rule(rig, check, luck):
    """Makes each switch apply one rule at a time, at its own uneven pace."""
    for driver in rig.twin.drivers.values():

        async def write(put=(), delete=(), apply=driver.write):
            for step in [{"put": [rule]} for rule in put] + [{"delete": [rule]} for rule in delete]:
                for _ in range(luck.choice((0, 0, 3, 40))):
                    await asyncio.sleep(0)
                await apply(**step)
                check()

        driver.write, driver.load = write, None
