"""Durable admissions over gRPC from 32 clients, against an empty grpc.aio call.

The same clients call both servers, each in a process of its own. The controller is a plain `weft serve` on
SQLite. Every request has a request id. Afterwards the controller is killed, and its database must hold every
booking that it acknowledged. The last grant is audited.
"""

from __future__ import annotations

import argparse
import asyncio
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, closing, contextmanager
from functools import partial
from itertools import product
from pathlib import Path

import grpc

from benchmarks.workload import audit
from controller.store import Store
from controller.topology import shapes
from intents import Collective, Hose, Intent, Pattern, State
from intents.client import Client
from intents.proto.weft.v1 import intent_service_pb2 as pb
from intents.syntax import hostlist
from intents.wire.messages import to_message
from tests.support.controller import fabric_of
from tests.support.processes import TOKEN, Served, controllers

CLIENTS = 32
FABRICS = {
    "one-nic": partial(shapes.leaf_spine, leaves=32, spines=16, hosts_per_leaf=32),
    "rails": partial(shapes.clos, radix=64, gpus=4096, nics_per_host=8, rails=True),
    "llama3": shapes.llama3,
}
HOUR_US = 3600 * 10**6
_SERVICE, _METHOD = "weft.v1.IntentService", "CreateIntent"


def serve_nothing(address: str) -> None:
    async def answer(request: bytes, context: object) -> bytes:
        return b""

    async def serve() -> None:
        server, handlers = grpc.aio.server(), {_METHOD: grpc.unary_unary_rpc_method_handler(answer)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_SERVICE, handlers)])
        server.add_insecure_port(address)
        await server.start()
        await server.wait_for_termination()

    asyncio.run(serve())


@contextmanager
def empty_server(address: str) -> Iterator[None]:
    process = multiprocessing.get_context("spawn").Process(target=serve_nothing, args=(address,))
    process.start()
    try:
        yield
    finally:
        process.kill()
        process.join()


async def call(address: str, requests: list[bytes]) -> tuple[float, list[bytes]]:
    """Calls a second, and the replies. Each client has a connection, and one call under way."""
    waiting, replies = iter(requests), []

    async def client(channel: grpc.aio.Channel) -> None:
        send = channel.unary_unary(f"/{_SERVICE}/{_METHOD}")
        for request in waiting:
            replies.append(await send(request, metadata=(("authorization", f"Bearer {TOKEN}"),)))

    async with AsyncExitStack() as stack:
        options = [("grpc.use_local_subchannel_pool", 1), ("grpc.max_reconnect_backoff_ms", 200)]
        channels = [
            await stack.enter_async_context(grpc.aio.insecure_channel(address, options))
            for _ in range(CLIENTS)
        ]
        await asyncio.gather(*(channel.channel_ready() for channel in channels))
        began = time.perf_counter()
        await asyncio.gather(*map(client, channels))
        return len(requests) / (time.perf_counter() - began), replies


def small_requests(hosts: list[str], count: int, now: bool) -> list[bytes]:
    """1 Gbps for an hour between two hosts, no pair twice. Unless `now`, each starts within the next week."""
    luck, pairs = random.Random(1), {}
    while len(pairs) < count:
        pairs[tuple(sorted(luck.sample(hosts, 2)))] = None
    requests = []
    for index, (a, b) in enumerate(pairs):
        start_us = None if now else time.time_ns() // 1000 + luck.randrange(HOUR_US, 168 * HOUR_US)
        intent = Intent(demands=(Hose(a, b, 10**9),), start_us=start_us, duration_us=HOUR_US)
        request = to_message(pb.CreateIntentRequest, intent=intent, request_id=f"request-{index}")
        requests.append(request.SerializeToString())
    return requests


def settle(client: Client) -> None:
    while True:
        status = client.fabric.status()
        if status.switches_in_sync == status.switches and not status.intents.get(State.INSTALLING):
            return
        time.sleep(0.1)


def admit(served: Served, warm_up: list[bytes], requests: list[bytes]) -> tuple[float, float]:
    """Bookings a second: until the last reply, and until none is still being installed."""
    with served.client(timeout_s=600) as client:
        settle(client)
        _, replies = asyncio.run(call(served.address, warm_up))
        settle(client)
        rate, timed = asyncio.run(call(served.address, requests))
        began = time.perf_counter()
        while client.fabric.status().intents.get(State.INSTALLING):
            time.sleep(0.05)
        installed_rate = len(requests) / (len(requests) / rate + time.perf_counter() - began)
    served.kill()
    decisions = [pb.Decision.FromString(reply) for reply in replies + timed]
    assert all(decision.admitted for decision in decisions)
    with closing(Store(served.home.database)) as store:
        stored = store.load()
    assert {each.id for each in stored.intents.values()} == {each.booking.id for each in decisions}
    assert {each.state for each in stored.intents.values()} in ({State.SCHEDULED}, {State.ACTIVE})
    # Only one, as following every path between two rail-optimised hosts takes ten seconds.
    audit(stored.fabric, stored.grants[max(stored.grants)])
    return rate, installed_rate


def time_reads(client: Client, until: Callable[[int], bool]) -> str:
    seconds: list[float] = []
    while not until(len(seconds)):
        began = time.perf_counter()
        client.get("small")
        seconds.append(time.perf_counter() - began)
    median, worst = (1000 * figure(seconds) for figure in (statistics.median, max))
    return f"{median:.1f} ms (median of {len(seconds):,}), {worst:.0f} ms (worst)"


def read_while_planning(served: Served, hosts: list[str]) -> None:
    tomorrow = {"start_us": time.time_ns() // 1000 + 24 * HOUR_US, "duration_us": HOUR_US}
    ranks = hostlist.compress(hosts[2:])
    large = Intent(demands=(Collective(Pattern.RING, ranks, 10 * 10**9),), **tomorrow)
    with served.client(timeout_s=600) as client, ThreadPoolExecutor(1) as pool:
        settle(client)
        client.create(Intent(name="small", demands=(Hose(hosts[0], hosts[1], 10**9),), **tomorrow))
        print("A read, idle:", time_reads(client, lambda count: count == 500))
        began, planning = time.perf_counter(), pool.submit(client.create, large)
        figures = time_reads(client, lambda count: bool(count) and planning.done())
        assert planning.result().admitted, planning.result().message
    took = time.perf_counter() - began
    print(f"A read, in the {took:.2f} s that a ring of {len(hosts) - 2:,} hosts took to admit: {figures}")


def write_fabric(file: Path, document: object) -> list[str]:
    file.write_text(json.dumps(document))
    fabric = fabric_of(file)
    return [fabric.names[host] for host in fabric.hosts]


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks admissions", description=__doc__)
    parser.add_argument("--intents", type=int, default=2000, help="in each round")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--fabric", nargs="+", choices=FABRICS, default=list(FABRICS))
    parser.add_argument("--start", nargs="+", choices=("later", "now"), default=["later", "now"])
    options = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder, controllers() as make:
        file, empty = Path(folder) / "fabric.json", f"unix:{folder}/empty.sock"
        with empty_server(empty):
            for name, start in product(options.fabric, options.start):
                hosts, rounds = write_fabric(file, FABRICS[name]()), []
                requests = small_requests(hosts, CLIENTS + options.intents, start == "now")
                for _ in range(options.rounds):
                    baseline, _ = asyncio.run(call(empty, 3 * requests))
                    served = make(topology=file).start()
                    rounds.append((baseline, *admit(served, requests[:CLIENTS], requests[CLIENTS:])))
                baseline, rate, installed = map(statistics.median, zip(*rounds, strict=True))
                figures = f"{rate:,.0f}/s against {baseline:,.0f}/s, {rate / baseline:.1%}"
                if start == "now":
                    figures += f"; until ACTIVE {installed:,.0f}/s, {installed / baseline:.1%}"
                print(f"{name}, {len(hosts):,} hosts, {start}: {figures}", flush=True)
        hosts = write_fabric(file, shapes.llama3())
        read_while_planning(make(topology=file).start(), hosts)
