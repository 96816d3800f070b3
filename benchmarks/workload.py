"""The fabrics and seeded background bookings that the speed benchmarks share."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Collection, Iterator
from random import Random

import networkx as nx
import numpy as np
from rich.console import Console
from rich.progress import track

from controller.model.fabric import Fabric, Kind
from controller.model.grant import Grant, Request
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from controller.topology import shapes
from controller.topology.document import fabric_from_document
from intents.model import Collective, Demand, Dimension, Hose, Intent, Job, Parallelism, Pattern, Transfer
from intents.syntax import hostlist
from tests.support.audit import worst_loads

GBPS = 10**9
HOUR_US = 3600 * 10**6
MOST_ACTIVE = 1000
RACK_NICS = 16
# The first racks of two groups of 512 GPUs in different pods. The background books no pair between them.
ASKED_RACKS = (0, 400)
# By GPUs: pods, racks in a pod, and each spine's links to the cores. All are 1:7 above the pods.
SHAPES = {
    3072: (1, 192, 28),
    24_576: (8, 192, 28),
    65_536: (16, 256, 36),
    131_072: (32, 256, 36),
    1_048_576: (256, 256, 36),
}


def llama_shaped(gpus: int) -> Fabric:
    pods, racks, cores = SHAPES[gpus]
    return fabric_from_document(shapes.llama3(pods=pods, racks_per_pod=racks, cores_per_plane=cores))


def racks(fabric: Fabric, first: int, count: int) -> str:
    """The hosts of neighbouring racks, as a host list."""
    return hostlist.compress(
        fabric.names[host] for host in fabric.hosts[2 * first : 2 * (first + count)].tolist()
    )


def background(
    fabric: Fabric,
    planner: Planner,
    count: int,
    *,
    active: int = MOST_ACTIVE,
    now_us: int = 0,
    spread_hoses: bool = False,
) -> list[tuple[Request, Grant]]:
    """Books hoses and rings of 2, 4 or 6 racks, in `active` queues whose bookings follow one another.

    With `spread_hoses`, all are one-way hoses too large to pin, so that each crosses every spine of its pods.
    """
    random, booked = Random(0), []
    ends_us = [now_us] * active
    for index in progress(range(count), f"booking {count:,} intents"):
        start_us, duration_us = ends_us[index % active], random.randrange(HOUR_US, 4 * HOUR_US)
        for demand in _demands(fabric, random, spread_hoses):
            intent = Intent(
                name=f"job-{index}", demands=(demand,), start_us=start_us, duration_us=duration_us
            )
            request = make_request(index + 1, intent, now_us)
            if isinstance(grant := planner.decide(request, now_us, offers=False), Grant):
                planner.book(request, grant)
                booked.append((request, grant))
                break
        ends_us[index % active] += duration_us
    return booked


def _demands(fabric: Fabric, random: Random, spread_hoses: bool) -> Iterator[Demand]:
    rack_count = len(fabric.nic_cable) // RACK_NICS
    for _ in range(100):
        size, nic_bps = 2 if spread_hoses else random.randint(1, 3), random.randint(2, 10) * GBPS
        firsts = [3 * each for each in random.sample(range(rack_count // 3), 2)]
        if all(any(abs(first - asked - 15) < 19 for asked in ASKED_RACKS) for first in firsts):
            continue
        a, b = (racks(fabric, first, size) for first in firsts)
        hose = Hose(a, b, size * RACK_NICS * nic_bps)
        ring = Collective(Pattern.RING, f"{a},{b}", nic_bps)
        yield Transfer(a, b, hose.bandwidth_bps) if spread_hoses else random.choice([hose, ring])
    raise RuntimeError("the fabric has no room for the background")


def question(fabric: Fabric, gbps: int, now_us: int = 0) -> Request:
    """512 GPUs to 512 in another pod."""
    a, b = (racks(fabric, first, 32) for first in ASKED_RACKS)
    return make_request(10**6, Intent(demands=(Hose(a, b, gbps * GBPS),), duration_us=2 * HOUR_US), now_us)


def training_job(fabric: Fabric) -> Request:
    """Llama 3's largest published layout, 16,384 GPUs, with rings for context and data parallelism."""
    degrees = (
        (Parallelism.TENSOR, 8, 0),
        (Parallelism.CONTEXT, 16, 40),
        (Parallelism.PIPELINE, 16, 10),
        (Parallelism.DATA, 8, 20),
    )
    job = Job(racks(fabric, 0, 1024), tuple(Dimension(kind, n, gbps * GBPS) for kind, n, gbps in degrees))
    return make_request(10**6 + 1, Intent(demands=(job,), duration_us=HOUR_US), 0)


def granted(planner: Planner, request: Request) -> Grant:
    grant = planner.decide(request, 0)
    assert isinstance(grant, Grant), grant
    return grant


def audit(fabric: Fabric, grant: Grant, down: Collection[int] = ()) -> None:
    """Follows its packets with none of the planner's code. It must have booked their worst load."""
    booked = dict(zip(grant.links.tolist(), grant.link_bps.tolist(), strict=True))
    loads = worst_loads(fabric, grant, frozenset(down))
    assert loads and all(bps <= booked[link] + 1 for link, bps in loads.items())


def max_flow(
    fabric: Fabric, free_bps: list[int], senders: list[int], receivers: list[int]
) -> tuple[float, int]:
    """NetworkX's time and answer for the largest rate between two sets of hosts.

    Building its graph is not counted.
    """
    graph, cables = nx.DiGraph(), np.arange(len(fabric.end_a))
    # Each GPU is a node, named by its cable.
    near = np.where(fabric.kind[fabric.end_a] == Kind.HOST, -1 - cables, fabric.end_a).tolist()
    far = fabric.end_b.tolist()
    graph.add_weighted_edges_from(zip(near, far, free_bps[::2], strict=True), weight="capacity")
    graph.add_weighted_edges_from(zip(far, near, free_bps[1::2], strict=True), weight="capacity")
    graph.add_edges_from(("source", -1 - cable) for cable in cables[np.isin(fabric.end_a, senders)].tolist())
    graph.add_edges_from((-1 - cable, "sink") for cable in cables[np.isin(fabric.end_a, receivers)].tolist())
    started = time.process_time()
    bps = nx.maximum_flow_value(graph, "source", "sink")
    return time.process_time() - started, bps


def median_seconds(work: Callable[[], object], rounds: int) -> float:
    """In processor time."""
    seconds = []
    for _ in range(rounds):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return statistics.median(seconds)


def progress(steps: range, description: str) -> Iterator[int]:
    console = Console(stderr=True)
    yield from track(steps, description, console=console, transient=True, disable=not console.is_terminal)
