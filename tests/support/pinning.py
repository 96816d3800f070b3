"""Runs a job's traffic in the twin while the pinner watches, half a second of the test's clock at a time."""

import asyncio

import numpy as np

from controller.devices.twin.flows import Flow
from controller.model.resolve import resolve_group
from controller.model.rules import Table
from controller.service.features.pinning.pinner import Pinner

GBPS = 10**9
QUICK = {"counter_interval_s": 0.005}
ROCE = {"protocol": 17, "destination_port": 4791}


def nics(fabric, hosts):
    return [nic for host in resolve_group(fabric, hosts).tolist() for nic in fabric.nics_of(host).tolist()]


def flows_of(pairs, **fields):
    return [Flow(int(a), int(b), **ROCE | fields) for a, b in pairs]


def flood(senders, receivers, each=4):
    """Line rate from each sender, ignoring loss, in enough flows to reach every spine."""
    return [
        Flow(a, b, 400 * GBPS / each, elastic=False, protocol=17, source_port=port)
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
        pinner, looked = controller.feature(Pinner), set()
        pinner.looked.listen(looked.add)
        await read_again(controller, pinner)
        for _ in range(round(seconds * 2)):
            looked.clear()
            weft.clock.advance(500_000)
            async with asyncio.timeout(120):
                while not looked >= pinner.following:
                    await asyncio.sleep(0.002)
            await controller.switches.reconciler.settled()
        await controller.transact(lambda _: None)

    weft.call(steps)


async def read_again(controller, pinner):
    """Returns once each switch that the pinner wants has been read at the present time."""
    unread = set(pinner.wanted())
    controller.counters.listen(lambda switch, *_: unread.discard(switch), lambda: unread)
    async with asyncio.timeout(120):
        while unread:
            await asyncio.sleep(0.002)


def pins(weft):
    return {
        (switch, rule)
        for switch, rules in weft.rules().items()
        for key, rule in rules.items()
        if key[0] is Table.PIN
    }
