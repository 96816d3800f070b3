"""INT reports become figures, and nothing else does."""

import random
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from pytest import approx

from controller.devices.bmv2.constants import DropCode
from controller.telemetry import collector as collecting
from controller.telemetry import timeseries
from controller.telemetry.collector import Collector
from controller.telemetry.evidence import Evidence
from controller.telemetry.int_reports import DROP_REASONS, MAX_LATENCY_US, REPORT_SIZES
from controller.telemetry.timeseries import Period
from controller.telemetry.wiring import LinkLookup
from intents.telemetry import ReportCounts
from tests.support.controller import fabric_of
from tests.support.report_spec import read_report
from tests.support.reports import TCP, UDP, Reporter, links_through
from tests.support.telemetry import THREE_LEAVES

JOB = 7


class Rig:
    def __init__(self, topology):
        self.fabric = fabric_of(topology)
        self.wiring = LinkLookup(self.fabric)
        self.collector = Collector(self.wiring)
        self.collector.sample_every |= {0: 10, JOB: 4}
        self.reporter = Reporter(self.fabric)
        self.far = links_through(self.fabric, "gpu01", "leaf1", "spine2", "leaf2", "gpu05")
        self.near = links_through(self.fabric, "gpu01", "leaf1", "gpu02")

    def send(self, *arguments, **fields):
        self.collector.receive(*self.reporter.report(*arguments, **fields))

    def any_report(self, luck):
        links = luck.choice((self.far, self.near))
        kind = luck.choice(
            ({}, {}, {}, {"drop": 11}, {"burst": (20, 900)}, {"burst": (20, 900), "tracked": False})
        )
        return self.reporter.report(
            links,
            [luck.randrange(5000) for _ in links[1:]],
            number=luck.choice((0, JOB)),
            depth=luck.randrange(64),
            protocol=luck.choice((TCP, UDP)),
            source_port=luck.randrange(4),
            marked=luck.random() < 0.3,
            **kind,
        )

    def tables(self):
        return {kind.name: table.rows() for kind, table in self.collector.take().items()}


@pytest.fixture
def rig():
    return Rig(THREE_LEAVES)


def test_the_batch_decoder_agrees_with_the_one_written_from_the_specification(rig, monkeypatch):
    monkeypatch.setattr(collecting, "BATCH_REPORTS", 64)
    rig.collector = Collector(rig.wiring)
    rig.collector.sample_every[JOB] = 4
    luck, expected, drops, bursts = random.Random(1), Counter(), 0, 0
    for _ in range(3000):
        switch, datagram = rig.any_report(luck)
        rig.collector.receive(switch, datagram)
        report = read_report(datagram)
        drops, bursts = drops + report.dropped, bursts + report.congested
        for hop in report.path if report.tracked and not report.dropped else ():
            expected[report.weft.tag >> 18, hop.node, hop.egress_port] += hop.latency
    tables, fabric = rig.tables(), rig.fabric
    assert expected == {
        (row["number"], fabric.link_source[row["link"]], fabric.link_port[row["link"]]): row["latency_us"]
        for row in tables["hops"]
    }
    assert sum(row["samples"] for row in tables["casualties"]) == drops
    assert sum(row["bursts"] for row in tables["bursts"]) == bursts
    assert rig.collector.counts() == ReportCounts(accepted=3000, malformed=0, implausible=0, lost=0)


def test_drop_reasons_are_the_pipelines():
    assert {reason.value: reason.name for reason in DropCode} == dict(enumerate(DROP_REASONS[1:], 1))


def test_percentiles_jitter_and_marks_match_the_packets(rig):
    latencies = np.random.default_rng(2).lognormal(6, 1, (4000, 3)).astype(int)
    for index, row in enumerate(latencies.tolist()):
        rig.send(rig.far, row, number=JOB, marked=index % 4 == 0, source_port=index % 3)
        rig.send(rig.far, [9000] * 3)
    found = Evidence(rig.wiring, Period(0, 1, rig.collector.take()).narrowed(timeseries.INTENT_KINDS, JOB))
    total_ns, latency = 1000 * latencies.sum(axis=1), found.latency()
    assert [latency.p50_ns, latency.p99_ns] == approx(np.percentile(total_ns, [50, 99]).tolist(), rel=0.025)
    assert (latency.samples, latency.jitter_ns, found.marked_fraction()) == (
        4000,
        approx(total_ns.std()),
        0.25,
    )


def test_gaps_in_a_sequence_are_lost_reports_but_a_wrap_or_a_restart_is_not(rig):
    leaf2 = rig.fabric.node_by_name["leaf2"]
    sequence = leaf2, int(rig.fabric.link_port[rig.far[-1]])

    def lost_after(first, *sent):
        rig.reporter.sequences[sequence] = first
        for arrives in sent:
            report = rig.reporter.report(rig.far, [1, 1, 1], protocol=random.Random(first).choice((TCP, UDP)))
            if arrives:
                rig.collector.receive(*report)
        return rig.collector.counts().lost

    assert lost_after(2**22 - 5, True, False, True) == 1
    assert lost_after(2**22 - 2, True, True, True, True) == 1
    assert lost_after(2, False, False, True) == 3
    assert lost_after(0, True, True) == 3
    rig.collector.reconnected(leaf2)
    assert lost_after(100_000, True, True) == 3


def test_a_report_that_cannot_be_true_changes_no_figure(rig):
    far, fabric = rig.far, rig.fabric
    other = links_through(fabric, "gpu01", "leaf1", "spine1", "leaf2", "gpu05")
    switch, honest = rig.reporter.report(far, [1, 1, 1])
    rig.collector.receive(switch + 1, honest)
    rig.collector.receive(switch, honest[:80] + bytes(4) + honest[84:])
    rig.send(far, [1, MAX_LATENCY_US + 1, 1])
    rig.send(far, [1, 2**32 - 1, 1])
    rig.send(far, [1, 1, 1], depth=2**24 - 1)
    rig.send(far, [1, 1, 1], number=JOB + 1)
    rig.send(far, [1, 1, 1], drop=99)
    rig.send([*far[:2], *other[2:]], [1, 1, 1])
    rig.send(far[:3], [1, 1])
    counts = rig.collector.counts()
    assert (rig.tables(), counts.accepted, counts.malformed + counts.implausible) == ({}, 0, 9)


@pytest.mark.parametrize("seed", range(3))
def test_garbage_and_truncations_among_good_reports_change_nothing(seed):
    clean, dirty, luck, junk = Rig(THREE_LEAVES), Rig(THREE_LEAVES), random.Random(seed), 0
    for _ in range(1500):
        switch, datagram = clean.any_report(luck)
        clean.collector.receive(switch, datagram)
        dirty.collector.receive(switch, datagram)
        for bad in (
            datagram[: luck.randrange(len(datagram))],
            datagram[: 4 * luck.randrange(len(datagram) // 4)],
            datagram + luck.randbytes(4 * luck.randrange(1, 9)),
            luck.randbytes(luck.choice(sorted(REPORT_SIZES))),
            datagram[:20] + luck.randbytes(len(datagram) - 20),
        ):
            dirty.collector.receive(switch, bad)
            junk += 1
    counts = dirty.collector.counts()
    assert dirty.tables() == clean.tables()
    assert (counts.accepted, counts.malformed + counts.implausible, counts.lost) == (1500, junk, 0)


@pytest.mark.parametrize("seed", range(3))
def test_flipped_bits_invent_no_link_and_no_intent(rig, seed):
    luck, damaged = random.Random(seed), []
    for _ in range(400):
        switch, datagram = rig.any_report(luck)
        bits = int.from_bytes(datagram)
        for _ in range(luck.randrange(1, 4)):
            bits ^= 1 << luck.randrange(8 * len(datagram))
        damaged.append((switch, bits.to_bytes(len(datagram))))
        rig.collector.receive(*damaged[-1])
    together = rig.tables()
    assert {row["link"] for row in together["hops"]} == {*rig.far[1:], *rig.near[1:]}
    assert {row["number"] for row in together["samples"]} == {0, JOB}
    assert max(row["peak_latency_us"] for row in together["hops"]) <= MAX_LATENCY_US
    # Alone in its batch, no report can be judged by another that resembles it.
    for report in damaged:
        rig.collector.receive(*report)
        rig.collector.counts()
    assert rig.tables() == together


def test_memory_does_not_grow_with_reports_or_flows(rig, monkeypatch):
    monkeypatch.setattr(collecting, "BATCH_REPORTS", 256)
    monkeypatch.setattr(collecting, "REMEMBERED_FLOWS", 512)
    collector = Collector(rig.wiring)
    reports = [rig.reporter.report(rig.far, [1, 2, 3], source_port=port) for port in range(256 * 17)]

    def held_after(rounds):
        for switch, datagram in reports * rounds:
            collector.receive(switch, bytes(bytearray(datagram)))
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        early, late = held_after(1), held_after(5)
    finally:
        tracemalloc.stop()
    assert late < early + 100_000


@pytest.mark.parametrize(("source", "believed"), [(0x0AF4_0007, True), (0x0AF4_0107, False)])
def test_a_pods_report_is_believed_only_from_its_own_nic(source, believed):
    rig = Rig(THREE_LEAVES.replace("b: leaf1,", "b: leaf1, further_addresses: 10.244.0.0/24,"))
    switch, datagram = rig.reporter.report(rig.far, [5, 5, 5], number=JOB)
    own = rig.fabric.nic_address.item(0).to_bytes(4)
    rig.collector.receive(switch, datagram.replace(own, source.to_bytes(4)))
    assert bool(rig.tables().get(timeseries.HOPS.name)) is believed
