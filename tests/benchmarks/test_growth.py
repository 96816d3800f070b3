"""Work follows the size of the question, not of the fabric or the books. It is counted, never timed."""

import asyncio
import gc
import subprocess
import sys
import tracemalloc
from collections import Counter
from functools import cache

import pytest

from benchmarks.workload import GBPS, HOUR_US, granted, racks
from controller.compiler.desired import DesiredState
from controller.devices.twin import Twin
from controller.model.grant import Outage
from controller.model.resolve import make_request
from controller.model.rules import Table
from controller.model.time import FOREVER_US, Window
from controller.planning.admission.planner import Planner
from controller.telemetry.monitor import Monitor
from controller.topology import generate
from intents.model import Collective, Hose, Intent, Pattern

RACKS_PER_POD = 16


def work(task):
    """The lines that a task runs, and the most memory that it takes, which shows the size of its arrays."""
    lines = 0

    def count(frame, event, argument):
        nonlocal lines
        lines += event == "line"
        return count

    task()
    gc.collect()
    tracemalloc.start()
    sys.settrace(count)
    try:
        task()
        return lines, tracemalloc.get_traced_memory()[1]
    finally:
        sys.settrace(None)
        tracemalloc.stop()


def assert_alike(small, large):
    for few, many in zip(small, large, strict=True):
        assert many <= 1.25 * few, (small, large)


@cache
def fabric_with(pods):
    return generate.llama3(pods=pods, racks_per_pod=RACKS_PER_POD, cores_per_plane=2)


def request(number, demand, start_us=0):
    return make_request(number, Intent(demands=(demand,), start_us=start_us, duration_us=HOUR_US), 0)


def hose(fabric, pod=0, size=4):
    return Hose(*(racks(fabric, each * RACKS_PER_POD, size) for each in (pod, pod + 1)), 64 * GBPS)


def ring(fabric, pod=0):
    return Collective(Pattern.RING, racks(fabric, pod * RACKS_PER_POD + 14, 4), GBPS)


def book(planner, asked):
    planner.book(asked, granted(planner, asked))


@pytest.mark.parametrize("demand", [hose, ring])
def test_deciding_costs_the_same_on_a_fabric_sixteen_times_the_size(demand):
    def cost(fabric):
        planner, asked = Planner(fabric), request(1, demand(fabric))
        return work(lambda: granted(planner, asked))

    assert_alike(cost(fabric_with(3)), cost(fabric_with(48)))


@pytest.mark.parametrize("demand", [hose, ring])
def test_compiling_costs_the_same_on_a_fabric_sixteen_times_the_size(demand):
    def cost(fabric):
        desired, grant = DesiredState(fabric), granted(Planner(fabric), request(1, demand(fabric)))
        return work(lambda: (desired.install(grant), desired.remove(1)))

    assert_alike(cost(fabric_with(3)), cost(fabric_with(48)))


def test_starting_costs_the_same_for_each_pod():
    def cost_per_pod(pods):
        def start():
            planner, desired = Planner(fabric), DesiredState(fabric)
            return planner, [desired.state(switch) for switch in fabric.switches.tolist()]

        fabric = fabric_with(pods)
        return [each / pods for each in work(start)]

    assert_alike(cost_per_pod(3), cost_per_pod(12))


def test_bookings_at_other_times_and_places_add_little_to_a_decision():
    fabric = fabric_with(48)
    planner, asked = Planner(fabric), request(1000, hose(fabric), 200 * HOUR_US)
    book(planner, request(1, hose(fabric)))
    few = work(lambda: granted(planner, asked))
    for hour in range(2, 400, 2):
        book(planner, request(hour, hose(fabric), (hour + 1) * HOUR_US))
        book(planner, request(hour + 1, ring(fabric, 2 + hour % 45), hour * HOUR_US))
    assert_alike(few, work(lambda: granted(planner, asked)))


def test_a_repair_plans_only_what_was_hit():
    fabric = fabric_with(48)

    def lines(bystanders):
        planner = Planner(fabric)
        book(planner, request(1, hose(fabric)))
        for pod in range(2, 2 + bystanders):
            book(planner, request(pod, ring(fabric, pod)))
        spine = next(
            each for each in planner.reservations.bookings[1].grant.switches if fabric.tier[each] == 2
        )
        planner.set_outages(
            [Outage(frozenset((fabric.links_from(spine) >> 1).tolist()), Window(0, FOREVER_US))]
        )
        assert list(planner.affected(0)) == [1]
        return work(lambda: planner.repair(planner.affected(0), 0))[0]

    assert lines(40) < 2 * lines(0)


def test_transit_rules_grow_only_by_an_intents_floors():
    fabric = fabric_with(3)
    desired, grant = DesiredState(fabric), granted(Planner(fabric), request(1, hose(fabric)))
    transit = [switch for switch in fabric.switches.tolist() if fabric.tier[switch] > 1]
    desired.install(grant)

    def tables():
        return Counter((switch, key[0]) for switch in transit for key in desired.state(switch))

    before, ports = tables(), Counter()
    for number in (2, 3):
        desired.install(grant := granted(Planner(fabric), request(number, hose(fabric, size=number))))
        ports.update(
            (switch, Table.FLOOR) for switch in fabric.link_source[grant.links].tolist() if switch in transit
        )
    assert tables() == before + ports


def test_reading_an_idle_switch_costs_the_same_however_many_ports_it_has():
    def lines(fabric):
        twin, core = Twin(fabric), int(fabric.switches[fabric.tier[fabric.switches].argmax()])
        asyncio.run(twin.drivers[core].write(list(DesiredState(fabric).state(core).values())))
        sampler, times = Monitor(fabric, lambda _: None, 0).sampler, iter(range(1, 9))
        sampler.add(core, 0, twin.read_counters(core))
        return work(lambda: sampler.add(core, next(times), twin.read_counters(core)))[0]

    assert lines(fabric_with(48)) == lines(fabric_with(3))


def test_a_large_batch_is_set_aside_unseen_and_its_cycles_still_go():
    script = """
import gc, weakref
from controller.service.gc_tuning import keep_pauses_short
class Node: pass
heap = list(range(300_000))
keep_pauses_short()
def batch():
    gc.disable()
    node = Node()
    node.itself = node
    heap.append([[] for _ in range(150_000)])
    watch = weakref.ref(node)
    del node
    gc.enable()
    heap.append([Node() for _ in range(100)])
    return watch
watch = batch()
assert watch() and len(gc.get_objects()) < 1_000
while watch():
    batch()
    assert len(heap) < 300_040
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_old_objects_are_not_collected_again_and_old_cycles_still_go():
    script = """
import gc, weakref
from controller.service.gc_tuning import keep_pauses_short
class Node: pass
keep_pauses_short()
node = Node()
node.itself = node
watch = weakref.ref(node)
gc.collect()
assert len(gc.get_objects()) < 100
del node
heap = []
while watch():
    heap += [[] for _ in range(10_000)]
    assert len(heap) < 3_000_000
"""
    subprocess.run([sys.executable, "-c", script], check=True)
