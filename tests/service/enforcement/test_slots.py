"""Intents whose numbers no longer fit a tag, through a whole controller."""

import random
from dataclasses import replace

import pytest
from pytest import approx

from controller.compiler.desired import DesiredState
from controller.devices.driver import DeviceError
from controller.model.records import Changes
from controller.model.tags import SLOTS
from controller.telemetry import timeseries
from controller.telemetry.monitor import Monitor
from controller.telemetry.watchlist import Watched
from controller.topology import generate
from intents.client.fabric import Packet
from intents.syntax import hostlist
from tests.support import pinning
from tests.support.controller import fabric_of, intent
from tests.support.reports import Reporter, links_through
from tests.support.telemetry import GBPS, QUICK, THREE_LEAVES, elapse, flow, nic, offer
from tests.support.twin import Rig, book, hose

JOB = "200 Gbps between gpu01 and gpu05 for 2h"


def age(weft, last_number):
    """Makes the database look as if it had seen this many intents."""
    a, b = (weft.fabric.names[host] for host in weft.fabric.hosts[-2:])
    weft.book(f"1 Gbps from {a} to {b} for 1h", "last")
    weft.client.cancel("last")
    store = weft.controller.store
    ended = replace(store.find_intent(name="last"), number=last_number, id="long-ago")
    store.commit(Changes(intents={last_number: ended}))
    weft.restart()


def number_of(weft, name):
    return weft.controller.store.find_intent(name=name).number


def report_packet(weft, number, latency_us):
    path = links_through(weft.fabric, "gpu01", "leaf1", "spine1", "leaf2", "gpu05")
    sent = Reporter(weft.fabric).report(path, [latency_us] * 3, number=number)
    weft.call(lambda controller: controller.switches.on_report.emit(*sent))


@pytest.mark.parametrize("laps", [1, 1000])
def test_a_late_intent_has_its_floor_its_report_and_its_name_beside_an_early_one(start_weft, laps):
    weft = start_weft(THREE_LEAVES, **QUICK)
    weft.book("100 Gbps between gpu02 and gpu06 for 2h", "early")
    age(weft, laps * SLOTS - 1)
    weft.book(JOB)
    number = number_of(weft, "job")
    assert number == laps * SLOTS + 2

    flows = [flow(weft, "gpu01", "gpu05", 200), flow(weft, "gpu02", "gpu06", 100)]
    rivals = [[nic(weft, host) for host in side] for side in (("gpu03", "gpu04"), ("gpu05", "gpu06"))]
    offer(weft, flows + pinning.flood(*rivals, each=16))
    elapse(weft, 1)
    report_packet(weft, number, 7)
    elapse(weft, 2)
    late, early = map(weft.client.telemetry.report, ("job", "early"))
    assert (late.verdict, late.directions[0].delivered_bps) == ("DELIVERED", approx(200 * GBPS))
    assert (early.verdict, early.directions[0].delivered_bps) == ("DELIVERED", approx(100 * GBPS))
    assert (late.latency.samples, early.latency) == (1, None)

    assert weft.client.fabric.trace(Packet("gpu01", "gpu05")).intent == "job"
    floors = [rule.text for rule in weft.client.fabric.rules("leaf1") if rule.table == "floor"]
    assert {int(text.split()[1]) for text in floors} == {1, number}
    forecast = weft.client.healing.what_if(fail=["leaf3"])
    assert {each.name: each.after_repair for each in forecast.deliveries} == {"early": 1, "job": 1}

    before = weft.rules()
    weft.restart()
    assert weft.rules() == before and weft.client.fabric.status().rules_written == 0


def test_a_late_intent_learns_pins_and_keeps_them_over_a_restart(start_weft):
    fabric = generate.leaf_spine(4, 4, 4)
    weft = start_weft(fabric, **pinning.QUICK)
    age(weft, SLOTS + 6)
    a, b = (hostlist.compress(fabric.names[host] for host in half) for half in fabric.hosts.reshape(2, -1))
    weft.book(f"3.2 Tbps between {a} and {b} for 1h")
    receivers = random.Random(1).sample(pinning.nics(fabric, b), 8)
    flows = pinning.flows_of(zip(pinning.nics(fabric, a), receivers, strict=True))
    assert weft.call(lambda _: weft.twin.carry(flows)).delivered_bps.min() < 300 * GBPS
    assert pinning.run(weft, flows, 5).min() >= 0.95 * 400 * GBPS
    learned = pinning.pins(weft)
    weft.restart()
    assert pinning.pins(weft) == learned and learned


def test_the_next_intent_in_a_slot_inherits_nothing(start_weft):
    weft = start_weft(THREE_LEAVES, **QUICK)
    weft.book("300 Gbps between gpu[01-02] and gpu[05,09] for 2h", "old")
    age(weft, SLOTS)
    offer(weft, [flow(weft, "gpu01", "gpu05", 150)])
    elapse(weft, 2)

    async def hand_over(controller):
        """The switches go from one's rules straight to the other's, with the old counts still unread."""
        controller.switches.reconciler.pause()
        for driver in weft.twin.drivers.values():
            driver.counters, unread[driver] = no_answer, driver.counters

    async def no_answer():
        raise DeviceError("busy")

    unread = {}
    weft.call(hand_over)
    weft.clock.advance("1s")
    weft.call(lambda _: weft.twin.offer([]))
    weft.client.cancel("old")
    assert weft.client.create(intent(JOB)).admitted and number_of(weft, "job") == SLOTS + 1
    weft.call(lambda controller: controller.switches.reconciler.resume())
    weft.client.wait("job")

    def read_again(controller):
        for driver, counters in unread.items():
            driver.counters = counters

    weft.clock.advance("1s")
    weft.call(read_again)
    elapse(weft, 3)
    report = weft.client.telemetry.report("job")
    assert (report.verdict, report.directions[0].offered_bps) == ("IDLE", 0)

    offer(weft, [flow(weft, "gpu01", "gpu05", 200)])
    report_packet(weft, SLOTS + 1, 7)
    elapse(weft, 2)
    report = weft.client.telemetry.report("job", last_us=2_000_000)
    assert report.directions[0].delivered_bps == approx(200 * GBPS)
    assert weft.client.telemetry.report("job").latency.samples == 1
    assert weft.client.telemetry.report("old").directions[0].delivered_bps == approx(150 * GBPS)

    fresh = DesiredState(weft.fabric)
    fresh.install(weft.controller.cache.grants[SLOTS + 1])
    assert weft.rules() == {switch: fresh.state(switch) for switch in weft.twin.drivers}


def test_late_news_of_an_ended_intent_does_not_touch_the_next_in_its_slot():
    rig, asked = Rig(fabric_of(THREE_LEAVES)), hose("gpu01", "gpu05", GBPS)
    grant = book(rig.planner, 1, asked)
    old, new = (Watched(intent=asked, grant=replace(grant, number=number)) for number in (1, SLOTS + 1))
    monitor, reporter = Monitor(rig.fabric, rig.desired.state, 0), Reporter(rig.fabric)
    path = links_through(rig.fabric, "gpu01", "leaf1", "spine1", "leaf2", "gpu05")
    monitor.watch(1, old)
    monitor.watch(SLOTS + 1, new)
    monitor.watch(1, None)
    monitor.last_period(old, monitor.sampler.fork(()), (), 0)
    assert {each.number for each in monitor.watchlist.senders[rig.node("leaf1")].values()} == {SLOTS + 1}

    credited = []
    for now_us in range(1, 7):
        monitor.collector.receive(*reporter.report(path, [1] * 3, number=1))
        credited.append(monitor.close(now_us).period[timeseries.SAMPLES]["number"].tolist())
    assert credited == [[]] * 4 + [[SLOTS + 1]] * 2
