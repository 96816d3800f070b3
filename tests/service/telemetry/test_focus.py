"""Running jobs are followed however long a sweep takes. Here it stands still until a test lets it go on."""

from contextlib import contextmanager
from functools import partial
from random import Random

import numpy as np
import pytest
from pytest import approx

from controller.service import tasks
from controller.service.telemetry import focus, sweeps
from controller.telemetry.job_monitor import JobMonitor
from controller.telemetry.sentinels import Sentinel
from controller.topology import generate
from tests.support.controller import eventually
from tests.support.pinning import flows_of, nics
from tests.support.telemetry import GBPS, THREE_LEAVES, elapse, flow, link, offer

# Only the newest period.
NOW = 1


@pytest.fixture
def weft(start_weft, monkeypatch):
    weft = start_weft(THREE_LEAVES, counter_interval_s=0.005)
    weft.book("200 Gbps from gpu[01-02] to gpu[05-06] for 2h")
    weft.book("100 Gbps from gpu03 to gpu09 for 2h", "other")
    elapse(weft, 1)
    monkeypatch.setattr(sweeps, "PORTS_PER_ROUND", 0)
    eventually(lambda: weft.controller.counters.sweeps_slowly)
    return weft


@contextmanager
def time_passing(weft):
    """Half a second passes before each round, so that none passes during a reading."""
    follower = weft.controller.telemetry.focus
    read_round = follower._round

    def tick(*arguments):
        weft.clock.advance(500_000)
        return read_round(*arguments)

    follower._round = tick
    try:
        rounds(weft, 3)
        yield
    finally:
        weft.call(lambda _: delattr(follower, "_round"))


def rounds(weft, count):
    last = weft.controller.telemetry.focus.rounds + count
    eventually(lambda: weft.controller.telemetry.focus.rounds >= last)


def send(weft, gbps, *others, **fields):
    pairs = ("gpu01", "gpu05"), ("gpu02", "gpu06")
    offer(weft, [*(flow(weft, *pair, gbps / 2, **fields) for pair in pairs), *others])


def cells(matrix):
    return {(cell.source, cell.destination): round(cell.bps / GBPS) for cell in matrix.cells}


def test_a_change_shows_in_the_matrices_and_in_top_though_nobody_asked_about_the_job(weft):
    telemetry, tenant = weft.client.telemetry, weft.client.get("job").tenant
    with time_passing(weft):
        for gbps, verdict in ((200, "DELIVERED"), (0, "IDLE"), (80, "SENT_LITTLE")):
            send(weft, gbps)
            expected = {("leaf1", "leaf2"): gbps} if gbps else {}
            eventually(lambda wanted=expected: cells(telemetry.matrix(last_us=NOW)) == wanted)
            rounds(weft, 2)
            assert cells(telemetry.matrix(tenant=tenant, last_us=NOW)) == expected
            [job] = [each for each in telemetry.load(last_us=NOW).intents if each.name == "job"]
            assert (job.delivered_bps, job.verdict) == (approx(gbps * GBPS), verdict)


def test_the_first_answer_about_a_job_is_fresh_even_if_its_sentinel_saw_nothing(weft):
    with time_passing(weft):
        offer(weft, [flow(weft, "gpu02", "gpu06", 60)])
        report = weft.client.telemetry.report("job", last_us=NOW)
        assert report.directions[0].delivered_bps == approx(60 * GBPS)
        assert cells(weft.client.telemetry.matrix("job", last_us=NOW)) == {("leaf1", "leaf2"): 60}
        assert next(iter(weft.client.telemetry.pace("job"))).load == approx(60 / 400)


def test_a_job_that_a_slow_link_between_its_leaves_starves_is_told_where(weft):
    with time_passing(weft):
        slow = [link(weft, spine, "leaf2") for spine in ("spine1", "spine2")]
        weft.call(lambda _: [weft.twin.set_speed(each, 0.1) for each in slow])
        send(weft, 200, elastic=False)

        def starved():
            report = weft.client.telemetry.report("job", last_us=4_000_000)
            return report.verdict == "STARVED" and report.worst_hop.dropped_packets and report

        assert eventually(starved).worst_hop.link.startswith("spine")


def test_reading_closely_adds_nothing_to_usage_or_history(weft, monkeypatch):
    start_us = weft.clock()
    send(weft, 80)
    with time_passing(weft):
        weft.client.telemetry.report("job")
        rounds(weft, 40)
        whole_life = weft.client.telemetry.report("job").directions[0]
    assert whole_life.observed_s <= (weft.clock() - start_us) / 1e6 + 1
    monkeypatch.setattr(sweeps, "PORTS_PER_ROUND", 1024)
    elapse(weft, 1)
    sent_bytes = 80 * GBPS / 8 * (weft.clock() - start_us) / 1e6
    [use] = [each for each in weft.client.usage.report().intents if each.name == "job"]
    assert use.delivered_bytes == approx(sent_bytes)
    assert sum(cell.bytes for cell in weft.client.telemetry.matrix("job").cells) == approx(sent_bytes)


def test_a_round_keeps_to_its_budgets_and_every_job_gets_its_turn(weft, monkeypatch):
    for budget in ("SENTINEL_PORTS", "LEAF_PORTS", "BETWEEN_PORTS"):
        monkeypatch.setattr(focus, budget, 1)
    rounds(weft, 2)
    reads = []

    def read(real, *arguments):
        reads.append((real.__name__, weft.controller.telemetry.focus.rounds))
        return real(*arguments)

    for real in (weft.twin.read_counters, weft.twin.read_queues, weft.twin.read_arrived):
        monkeypatch.setattr(weft.twin, real.__name__, partial(read, real))
    with time_passing(weft):
        rounds(weft, 6)
        send(weft, 80, flow(weft, "gpu03", "gpu09", 30))
        expected = {("leaf1", "leaf2"): 80, ("leaf1", "leaf3"): 30}
        tenant = weft.client.get("job").tenant
        eventually(lambda: cells(weft.client.telemetry.matrix(tenant=tenant, last_us=NOW)) == expected)
    assert len(reads) == len(set(reads))


def test_a_job_is_followed_again_after_a_fault_in_reading_it(weft, monkeypatch):
    monkeypatch.setattr(tasks, "_RESTART_PAUSE_S", 0)
    faults, add = [ValueError("a fault")], JobMonitor.add

    def fail_once(job, reading):
        if faults:
            raise faults.pop()
        add(job, reading)

    monkeypatch.setattr(JobMonitor, "add", fail_once)
    monkeypatch.setattr(focus, "BETWEEN_PORTS", 0)
    with time_passing(weft):
        send(weft, 80)
        eventually(
            lambda: cells(weft.client.telemetry.matrix("job", last_us=NOW)) == {("leaf1", "leaf2"): 80}
        )
    assert not faults


def test_one_step_is_a_change_and_only_constant_change_is_restless():
    def read(rates):
        sentinel, total, seen = Sentinel(1, 0, 0, 0, 8 * GBPS, None), 0, []
        for second, gigabytes in enumerate(rates):
            total += round(gigabytes * 1e9)
            seen.append((sentinel.has_changed(second * 10**6, total), sentinel.is_restless))
        return seen

    changes, restless = zip(*read([0, 1, 1.01, 0.7, 0.5, 0.5]), strict=True)
    assert changes == (False, False, False, True, True, False) and not any(restless)
    assert read([0, 1, 0, 1, 0])[-1] == (True, True)


def test_a_running_job_is_pinned_without_the_sweep(start_weft, monkeypatch):
    monkeypatch.setattr(sweeps, "PORTS_PER_ROUND", 0)
    weft = start_weft(generate.leaf_spine(4, 4, 4), counter_interval_s=0.005)
    weft.book("25% among gpu[01-03,05-07,09-10] for 1h")
    order = Random(0).sample(nics(weft.fabric, "gpu[01-03,05-07,09-10]"), 8)
    flows = flows_of(zip(order, np.roll(order, 1), strict=True))

    def least_bps():
        return min(weft.call(lambda _: weft.twin.carry(flows).delivered_bps))

    assert least_bps() < 300 * GBPS
    with time_passing(weft):
        offer(weft, flows)
        eventually(lambda: least_bps() >= 380 * GBPS)
