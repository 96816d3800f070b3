"""What real switches cost an idle `weft serve` in processor time, memory, open files and threads.

Each fabric is a cabled leaf-spine of software switches, with half of each leaf's ports facing hosts.
The controller has its default settings. Afterwards, this process takes the switches over and times each
part of a session by itself. It needs root, and BMv2 or Open vSwitch.
"""

from __future__ import annotations

import argparse
import asyncio
import dataclasses
import os
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, cast

from controller.devices.connect import make_driver
from controller.devices.driver import PartialReader
from controller.devices.reconciler import Listener
from controller.model.fabric import Endpoint, Fabric, Kind
from controller.model.rules import ReceiverRule
from controller.service.gc_tuning import keep_pauses_short
from controller.topology.generate import leaf_spine
from controller.topology.writing import to_document, to_yaml
from intents.client import Client
from intents.client.errors import Unavailable
from intents.home import Home
from intents.model import Hose, Intent, Match, PortRange, State
from mininet_labs.switches import Bmv2, OpenVswitch
from mininet_labs.system import Daemon, batch, wait_until
from tests.support.bench import eventually
from tests.support.wire import Namespace

SPEED_BPS = 10**8
REPEATS = 10
_SETTLE_S = 2
_STARVED = 0.2


class Size(NamedTuple):
    switches: int
    ports: int
    bookings: int = 0


class Usage(NamedTuple):
    ms_per_s: float
    # The part of that which the event loop's thread takes.
    loop_ms_per_s: float
    megabytes: float
    files: float
    threads: float

    def __str__(self) -> str:
        return "{:7.1f} ms/s ({:5.1f} in the loop) {:7.2f} MB {:6.1f} files {:5.1f} threads".format(*self)


SIZES = (Size(3, 16), Size(24, 16), Size(3, 64), Size(3, 64, 200))


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks sessions", description=__doc__)
    parser.add_argument("--driver", choices=("bmv2", "ovs"), default="bmv2")
    parser.add_argument("--sizes", type=_size, nargs="+", default=SIZES, metavar="SWITCHESxPORTS[xBOOKINGS]")
    parser.add_argument("--seconds", type=float, default=10, help="how long to watch each controller")
    options = parser.parse_args(arguments)
    if not options.seconds > 0:
        parser.error("--seconds must be positive")
    keep_pauses_short()
    namespace = Namespace()
    # One for all sizes, as gRPC's threads stay in the namespace in which they began.
    with namespace.entered(), asyncio.Runner() as runner:
        _compare(namespace, runner, options.sizes, options.driver, options.seconds)


def _compare(
    namespace: Namespace, runner: asyncio.Runner, sizes: Iterable[Size], driver: str, seconds: float
) -> None:
    smallest: dict[tuple[int, int], tuple[int, Usage]] = {}
    for size in sorted(set(sizes), key=lambda size: (size.ports, size.bookings, size.switches)):
        print(f"{size.switches} switches of {size.ports} ports, {size.bookings} bookings", flush=True)
        with (
            tempfile.TemporaryDirectory(prefix="weft-") as folder,
            _lab(namespace, Path(folder), size, driver) as fabric,
        ):
            usage = _serve(Home(Path(folder) / "home"), fabric, size.bookings, seconds)
            print(f"  {'the controller':<26}{usage}")
            fewer, base = smallest.setdefault((size.ports, size.bookings), (size.switches, usage))
            if more := size.switches - fewer:
                slope = Usage(*((now - before) / more for now, before in zip(usage, base, strict=True)))
                print(f"  {f'each switch beyond {fewer}':<26}{slope}")
            runner.run(_time_parts(fabric))


def _size(text: str) -> Size:
    size = Size(*map(int, text.split("x")))
    spines = size.switches // 3
    if spines < 1 or size.switches % 3 or size.ports % (2 * spines) or not 2 <= size.ports <= 254:
        raise argparse.ArgumentTypeError("a third of the switches must divide half of the 2 to 254 ports")
    return size


@contextmanager
def _lab(namespace: Namespace, folder: Path, size: Size, driver: str) -> Iterator[Fabric]:
    spines, half = size.switches // 3, size.ports // 2
    fabric = leaf_spine(2 * spines, spines, half, parallel_links=half // spines, speed_bps=SPEED_BPS)
    with ExitStack() as stack:
        links = range(len(fabric.link_source))
        batch("ip", (f"link add l{link} group 1 type veth peer name l{link + 1}" for link in links[::2]))
        stack.callback(batch, "ip", ["link delete group 1"])
        batch("ip", (f"link set l{link} arp off up" for link in links))
        ports = {
            switch: {fabric.link_port.item(link): f"l{link}" for link in fabric.links_from(switch).tolist()}
            for switch in fabric.switches.tolist()
        }
        endpoints: dict[int, Endpoint] = {}
        if driver == "ovs":
            stack.callback((ovs := OpenVswitch(folder)).stop)
            endpoints = {switch: ovs.add_bridge(n, ports[switch]) for n, switch in enumerate(ports, 1)}
        else:
            started = []
            for number, switch in enumerate(ports, 1):
                started.append(namespace.launch(Bmv2, folder, number, ports[switch]))
                stack.callback(started[-1].stop)
                endpoints[switch] = started[-1].endpoint
            for each in started:
                each.wait_ready()
        yield dataclasses.replace(fabric, endpoints=endpoints)


def _serve(home: Home, fabric: Fabric, bookings: int, seconds: float) -> Usage:
    home.create()
    (topology := home.path / "fabric.yaml").write_text(to_yaml(to_document(fabric)))
    command = [sys.executable, "-m", "controller.cli", "serve", "--topology", str(topology)]
    server = Daemon("weft serve", command, home.path / "log", os.environ | {"WEFT_HOME": str(home.path)})
    try:
        server.wait_for(home.read_address)
        with Client(home=home.path) as client:
            server.wait_for(lambda: _is_healthy(client, 0))
            for first in range(0, bookings, 50):
                intents = [_intent(fabric, number) for number in range(first, min(first + 50, bookings))]
                assert all(decision.admitted for decision in client.create_batch(intents))
            wait_until(lambda: _is_healthy(client, bookings), "the bookings to be active")
            time.sleep(_SETTLE_S)
            process = Path(f"/proc/{server.process.pid}")
            loop = process / "task" / process.name
            began, waited_s = time.monotonic(), _waited_s(process)
            before_s, loop_before_s = _processor_s(process), _processor_s(loop)
            time.sleep(seconds)
            if (starved := (_waited_s(process) - waited_s) / seconds) > _STARVED:
                print(
                    f"  it waited for a core {starved:.0%} of the time, so it did fewer rounds than it would"
                )
            usage = Usage(
                1000 * (_processor_s(process) - before_s) / (time.monotonic() - began),
                1000 * (_processor_s(loop) - loop_before_s) / (time.monotonic() - began),
                int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6,
                len(list((process / "fd").iterdir())),
                len(list((process / "task").iterdir())),
            )
            assert _is_healthy(client, bookings), server.log.read_text()
            return usage
    finally:
        server.stop()


def _intent(fabric: Fabric, number: int) -> Intent:
    """Between a host of the first leaf and one of the last."""
    hosts = [fabric.names[host] for host in fabric.hosts.tolist()]
    place = number % (len(hosts) // len(fabric.leaf_prefix))
    match = Match(17, None, PortRange(number + 1, number + 1))
    hose = Hose(hosts[place], hosts[-1 - place], SPEED_BPS // 1000, match)
    return Intent(name=f"job-{number}", demands=(hose,), until_cancelled=True)


def _is_healthy(client: Client, bookings: int) -> bool:
    """A link that carried no probes would have a fault."""
    try:
        status = client.fabric.status()
    except Unavailable:
        return False
    in_order = status.switches_in_sync == status.switches and not client.healing.health().faults
    return in_order and status.intents.get(State.ACTIVE, 0) == bookings


def _processor_s(process: Path) -> float:
    user, system = (process / "stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _waited_s(process: Path) -> float:
    return int((process / "schedstat").read_text().split()[1]) / 1e9


class _Heard(Listener):
    def __init__(self) -> None:
        self.switches: set[int] = set()
        self.probes = asyncio.Semaphore(0)

    def connected(self, switch: int) -> None:
        self.switches.add(switch)

    def probe_received(self, switch: int, port: int, payload: bytes) -> None:
        self.probes.release()


async def _time_parts(fabric: Fabric) -> None:
    drivers, heard = {switch: make_driver(fabric, switch) for switch in fabric.endpoints}, _Heard()
    leaf = min(fabric.leaf_prefix)
    trunks = {}
    for switch in drivers:
        links = fabric.links_from(switch)
        trunks[switch] = fabric.link_port[
            links[fabric.kind[fabric.link_target[links]] == Kind.SWITCH]
        ].tolist()
    probes = sum(map(len, trunks.values()))

    async def send_probes(switch: int) -> None:
        for port in trunks[switch]:
            await drivers[switch].send_probe(port, bytes(12))

    async def probe() -> None:
        """One round, on every link between switches."""
        async with asyncio.timeout(30):
            await asyncio.gather(*map(send_probes, drivers))
            for _ in range(probes):
                await heard.probes.acquire()

    idle_ms_per_s = 0.0

    async def milliseconds(work: Callable[[], Awaitable[object]], repeats: int) -> float:
        """Less what the connections take meanwhile."""
        began_s, before_s = time.monotonic(), time.process_time()
        for _ in range(repeats):
            await work()
        idle_ms = idle_ms_per_s * (time.monotonic() - began_s)
        return (1000 * (time.process_time() - before_s) - idle_ms) / repeats

    running = [asyncio.create_task(driver.run(heard)) for driver in drivers.values()]
    try:
        await eventually(lambda: len(heard.switches) == len(drivers), "the switches")
        idle_ms_per_s = await milliseconds(lambda: asyncio.sleep(1), 2)
        driver, count = drivers[leaf], len(drivers)
        first_read, audit = await milliseconds(driver.read, 1), await milliseconds(driver.read, 3)
        counters = await milliseconds(driver.counters, REPEATS)
        each_probe = await milliseconds(probe, 3) / probes
        rules, meter = await driver.read(), ""
        if receiver := next((rule for rule in rules.values() if isinstance(rule, ReceiverRule)), None):
            read_meter = partial(cast(PartialReader, driver).arrived_bytes, receiver.tag, receiver.port)
            meter = f", one job's meter {await milliseconds(read_meter, 10 * REPEATS):.2f} ms"
        print(
            f"  a leaf of {len(rules):,} rules: connection {idle_ms_per_s / count:.2f} ms/s, "
            f"first read {first_read:.1f} ms, audit {audit:.1f} ms, counters {counters:.1f} ms, "
            f"probe {each_probe:.2f} ms{meter}",
            flush=True,
        )
    finally:
        for task in running:
            task.cancel()
        await asyncio.wait(running)
