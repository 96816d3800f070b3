"""Runs a job's traffic in the twin while the pinner watches, half a second of the test's clock at a time."""

import asyncio

import numpy as np

from controller.devices.twin.flows import OfferedFlow
from controller.model.resolve import resolve_group
from controller.model.rules import Table

GBPS = 10**9
QUICK = {"counter_interval_s": 0.005}
ROCE = {"protocol": 17, "destination_port": 4791}


def nics(fabric, hosts):
    return [nic for host in resolve_group(fabric, hosts).tolist() for nic in fabric.nics_of(host).tolist()]


def flows_of(pairs, **fields):
    return [OfferedFlow(int(a), int(b), **ROCE | fields) for a, b in pairs]


def flood(senders, receivers, each=4):
    """Line rate from each sender, ignoring loss, in enough flows to reach every spine."""
    return [
        OfferedFlow(a, b, 400 * GBPS / each, elastic=False, protocol=17, source_port=port)
        for a, b in zip(senders, receivers, strict=True)
        for port in range(1000, 1000 + each)
    ]


def run(weft, flows, seconds):
    """Offers the flows for this long, and gives what each is then delivered."""

    weft.settle()
    weft.call(lambda _: weft.twin.offer(flows))
    watch(weft, seconds)
    return np.asarray(weft.call(lambda _: weft.twin.carry(flows).delivered_bps))


def watch(weft, seconds):
    """Moves the clock on, each time once the pinner has acted on its last reading."""

    async def steps(controller):
        pinner = controller.pinner
        unread, unseen = Awaited(pinner.wanted()), Awaited(())
        pinner.looked.listen(unseen.strike)
        # First the switches are read at the present time, so that no interval spans two kinds of traffic.
        controller.counters.listen(unread.strike, lambda: unread.left)
        await unread.all_struck()
        for _ in range(round(seconds * 2)):
            unseen.left = set(pinner.following)
            weft.clock.advance(500_000)
            await unseen.all_struck()
            await controller.switches.reconciler.settled()
        await controller.transact(lambda _: None)

    weft.call(steps)


class Awaited:
    def __init__(self, items):
        self.left, self._struck = set(items), asyncio.Event()

    def strike(self, item, *_):
        self.left.discard(item)
        self._struck.set()

    async def all_struck(self):
        async with asyncio.timeout(120):
            while self.left:
                self._struck.clear()
                await self._struck.wait()


def pins(weft):
    return {
        (switch, rule)
        for switch, rules in weft.rules().items()
        for key, rule in rules.items()
        if key[0] is Table.PIN
    }
