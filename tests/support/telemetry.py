"""Runs traffic in the twin while time passes, a period of telemetry at a time."""

import asyncio

from controller.devices.twin.flows import OfferedFlow

GBPS = 10**9
# Give this to `start_weft`, so that a period takes next to no real time.
QUICK = {"counter_interval_s": 0.002}
PERIOD_US = 500_000

THREE_LEAVES = """
hosts: {"gpu[01-12]": {}}
switches: {"leaf[1-3]": {}, "spine[1-2]": {}}
links:
  - {a: "gpu[01-04]", b: leaf1, speed: 400Gbps}
  - {a: "gpu[05-08]", b: leaf2, speed: 400Gbps}
  - {a: "gpu[09-12]", b: leaf3, speed: 400Gbps}
  - {a: "leaf[1-3]", b: "spine[1-2]", speed: 400Gbps}
"""


def nic(weft, host):
    return int(weft.fabric.nics_of(weft.node(host))[0])


def link(weft, source, target):
    links = weft.fabric.links_from(weft.node(source))
    return int(links[weft.fabric.link_target[links] == weft.node(target)][0])


def flow(weft, source, destination, gbps=None, **fields):
    """Without a rate, it takes all that it can."""
    return OfferedFlow(nic(weft, source), nic(weft, destination), gbps and gbps * GBPS, **fields)


def offer(weft, flows):
    weft.settle()
    weft.call(lambda _: weft.twin.offer(flows))


def elapse(weft, seconds, period_us=PERIOD_US):
    """Moves the clock only between two sweeps, and returns once the last of that time is in a period."""

    async def run(controller):
        periods = round(seconds * 10**6 / period_us)
        # The first sweep may have begun before the traffic did.
        steps = [0, *[period_us] * periods]
        done = asyncio.Event()

        def step(_):
            if steps:
                weft.clock.advance(steps.pop(0))
            else:
                done.set()

        controller.telemetry.closed.listen(step)
        await asyncio.wait_for(done.wait(), 120)

    weft.call(run)
