"""Programs empty BMv2 switches from desired state, against raw writes of the same entries.

Weft's time covers the reconciler's diff and ordering, translation, encoding, queue rates and every
acknowledgement. The baseline sends bytes that were encoded beforehand, in batches of the same size.
It needs root and BMv2.
"""

from __future__ import annotations

import argparse
import asyncio
import dataclasses
import gc
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random

import grpc

from controller.compiler.desired import DesiredState
from controller.devices.bmv2.driver import Bmv2Driver
from controller.devices.bmv2.encoding import INSERT, Encoder
from controller.devices.bmv2.entries import entries_of, match_fields, port_set, slots_of
from controller.devices.bmv2.options import read_options
from controller.devices.bmv2.pipeline import load_pipeline
from controller.devices.bmv2.session import WRITE_METHOD, P4RuntimeSession
from controller.devices.bmv2.templates import shared_templates
from controller.devices.bmv2.thrift import encode_call
from controller.devices.reconciler import Reconciler
from controller.model.fabric import Fabric
from controller.model.rules import (
    ClassifierRule,
    NextHop,
    ReceiverRule,
    RouteRule,
    Rule,
    RuleKey,
    SenderRule,
    SwitchState,
)
from controller.model.tags import stream_tag
from controller.service.gc_tuning import keep_pauses_short
from controller.topology.generate import leaf_spine
from intents.model import Match, PortRange
from mininet_labs.switches import Bmv2
from tests.support.bench import eventually
from tests.support.wire import Namespace

BOOKINGS = 500
ROUNDS = 5
PARALLEL = 4
TARGET = 0.5
_NICS_PER_BOOKING = 2
_ROUTES_PER_BOOKING = 8


class Booked:
    """Leaves that each hold best effort's rules and those of many small bookings."""

    permits = None

    def __init__(self, fabric: Fabric, leaves: Collection[int]) -> None:
        base, random = DesiredState(fabric), Random(0)
        self._states = {leaf: dict(base.state(leaf)) for leaf in leaves}
        self._keys: defaultdict[int, dict[int, list[RuleKey]]] = defaultdict(dict)
        for leaf, state in self._states.items():
            for _ in range(BOOKINGS):
                number = len(self._keys) + 1
                rules: SwitchState = {rule.key: rule for rule in _booking(fabric, leaf, number, random)}
                state.update(rules)
                self._keys[number][leaf] = list(rules)

    def state(self, switch: int) -> Mapping[RuleKey, Rule]:
        return self._states[switch]

    def keys_of(self, number: int) -> Mapping[int, Collection[RuleKey]]:
        return self._keys[number]


def _booking(fabric: Fabric, leaf: int, number: int, random: Random) -> Iterator[Rule]:
    down = fabric.nic_leaf_port[fabric.nic_leaf == leaf].tolist()
    up = sorted(set(fabric.link_port[fabric.links_from(leaf)].tolist()) - set(down))
    far = random.sample(
        [at for other, at in fabric.leaf_prefix.items() if other != leaf], _ROUTES_PER_BOOKING
    )
    tag, ports = stream_tag(number, 0), tuple(sorted(random.sample(down, _NICS_PER_BOOKING)))
    rate_bps = random.randrange(1, 100) * 10**9
    for prefix in far:
        yield RouteRule(number, prefix, tuple(NextHop(port, 1) for port in sorted(random.sample(up, 4))))
    for port in ports:
        yield SenderRule(tag, port, rate_bps, number)
        yield ReceiverRule(tag, port, rate_bps)
    yield ClassifierRule(ports, far[0], Match(17, None, PortRange(number, number)), tag)


@contextmanager
def _running(fabric: Fabric, leaves: Collection[int]) -> Iterator[Fabric]:
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        switches = {}
        for leaf in leaves:
            switches[leaf] = Bmv2(Path(folder), leaf, {})
            stack.callback(switches[leaf].stop)
        for switch in switches.values():
            switch.wait_ready()
        yield dataclasses.replace(fabric, endpoints={leaf: each.endpoint for leaf, each in switches.items()})


async def _by_weft(fabric: Fabric, desired: Booked) -> float:
    # Each round starts as a new controller would, with nothing remembered.
    for remembered in (shared_templates, slots_of, port_set, match_fields, encode_call):
        remembered.cache_clear()
    drivers = {leaf: Bmv2Driver(fabric, leaf) for leaf in fabric.endpoints}
    reconciler = Reconciler(desired, drivers, audit_s=3600)
    running = asyncio.create_task(reconciler.run())
    try:
        await eventually(lambda: all(reconciler.status(leaf).synced for leaf in drivers), "the switches")
        # Or the garbage of earlier rounds would be collected in this one.
        gc.collect()
        start = time.perf_counter()
        reconciler.start_writing()
        await reconciler.settled()
        seconds = time.perf_counter() - start
        for leaf, driver in drivers.items():
            assert await driver.read() == desired.state(leaf), "a switch does not hold what was desired"
        return seconds
    finally:
        running.cancel()
        await asyncio.wait([running])


async def _raw(fabric: Fabric, desired: Booked) -> float:
    """BMv2 fails a call if it refuses any update in it."""
    encoded: dict[str, list[bytes]] = {}
    sessions, encoder = [], Encoder(load_pipeline())
    for leaf, endpoint in fabric.endpoints.items():
        sessions.append(
            session := P4RuntimeSession(read_options(endpoint, fabric.names[leaf]), load_pipeline(), 1)
        )
        await session.claim()
        await session.receive()
        await session.push_pipeline()
        rules = desired.state(leaf).values()
        entries = (entry for rule in rules for entry in entries_of(rule, fabric.scale))
        encoded[endpoint.address] = list(
            session.write_requests(encoder.update(INSERT, each) for each in entries)
        )
    channels = {address: grpc.aio.insecure_channel(address) for address in encoded}
    await asyncio.gather(*(channel.channel_ready() for channel in channels.values()))

    async def send(address: str) -> None:
        write = channels[address].unary_unary(WRITE_METHOD)
        for request in encoded[address]:
            await write(request)

    start = time.perf_counter()
    await asyncio.gather(*map(send, encoded))
    seconds = time.perf_counter() - start
    for each in (*channels.values(), *sessions):
        await each.close()
    return seconds


async def _compare(count: int, rounds: int) -> None:
    fabric = leaf_spine(16, 16, 16)
    leaves = sorted(fabric.leaf_prefix)[:count]
    desired = Booked(fabric, leaves)
    rules = [rule for leaf in leaves for rule in desired.state(leaf).values()]
    entries = sum(len(entries_of(rule, 1)) for rule in rules)
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for taken, program in zip(times, (_raw, _by_weft), strict=True):
            with _running(fabric, leaves) as running:
                taken.append(await program(running, desired))
    raw, weft = (entries / statistics.median(taken) for taken in times)
    print(
        f"{count} at once, {len(rules):,} rules, {entries:,} entries: raw {raw:,.0f}/s, Weft {weft:,.0f}/s, "
        f"{weft / raw:.0%} of raw (target {TARGET:.0%}; medians of {rounds})",
        flush=True,
    )


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--switches", type=int, nargs="+", choices=range(1, 17), default=[1, PARALLEL], metavar="N"
    )
    parser.add_argument("--rounds", type=int, choices=range(1, 100), default=ROUNDS, metavar="N")
    options = parser.parse_args(arguments)
    keep_pauses_short()
    with Namespace().entered():
        for count in options.switches:
            asyncio.run(_compare(count, options.rounds))
