"""The rate that a report ends with."""

import io

import numpy as np
import pytest
import yaml
from pytest import approx

from controller.telemetry import timeseries
from controller.telemetry.verdicts import KINDS, Judgement
from tests.support.cli import run
from tests.support.controller import intent
from tests.support.telemetry import GBPS, elapse, flow, offer

FOUR = "gpu01,gpu05,gpu09,gpu02"


def submit(weft, tmp_path, document, name="job"):
    (path := tmp_path / "intent.yaml").write_text(
        yaml.safe_dump({"name": name, "duration": "2h", **document})
    )
    assert run("intent", "submit", path, home=weft.home).status == 0
    weft.client.wait(name)


def burst(weft, rates):
    """The rates are its peak, and its mean is far lower."""
    for part in (0.1, 1, 1, 0.1):
        offer(weft, [flow(weft, source, destination, gbps * part) for source, destination, gbps in rates])
        elapse(weft, 1)


@pytest.mark.parametrize(
    ("demand", "enough"),
    [
        ({"collective": "ring", "hosts": FOUR, "bandwidth": "50Gbps"}, "bandwidth: 121 Gbps"),
        ({"collective": "ring", "hosts": FOUR, "bandwidth": "75%"}, "bandwidth: 121 Gbps"),
        ({"collective": "all-reduce", "hosts": FOUR, "bandwidth": "50Gbps"}, "bandwidth: 121 Gbps"),
        ({"among": FOUR, "bandwidth": "max"}, "bandwidth: 121 Gbps"),
        ({"between": ["gpu01,gpu09", "gpu05,gpu02"], "bandwidth": "100Gbps"}, "bandwidth: 241 Gbps"),
        (
            {"hosts": FOUR, "parallelism": {"tensor": 1, "data": {"bandwidth": "50Gbps"}}},
            "parallelism: {tensor: {degree: 1}, data: {bandwidth: 121 Gbps}}",
        ),
    ],
)
def test_the_rate_fits_the_busiest_nic_and_can_be_pasted(weft, tmp_path, demand, enough):
    rates = [
        ("gpu01", "gpu05", 120.4),
        ("gpu05", "gpu09", 80),
        ("gpu09", "gpu02", 80),
        ("gpu02", "gpu01", 80),
    ]
    submit(weft, tmp_path, demand)
    burst(weft, rates)
    weft.client.cancel("job")
    last_line = run("intent", "report", "job", home=weft.home).out.splitlines()[-1]
    assert last_line == f"The rate that would have been enough: `{enough}`."
    [rate] = run("intent", "report", "job", "--json", home=weft.home).json["demands"]
    assert (rate["enough"], rate["at_least"]) == (enough, False)

    submit(weft, tmp_path, demand | yaml.safe_load(enough), "again")
    burst(weft, rates)
    again = weft.client.telemetry.report("again").directions
    assert again[0].delivered_bps and all(each.borrowed_bps == 0 for each in again)


def test_an_incast_needs_what_its_receiver_got(weft):
    weft.book("100 Gbps among gpu[01-04] for 2h")
    burst(weft, [(source, "gpu04", 90) for source in ("gpu01", "gpu02", "gpu03")])
    assert weft.client.telemetry.report("job").demands[0].enough_bps == 270 * GBPS


def test_no_rate_is_suggested_that_its_nics_could_not_book(weft):
    weft.book("100 Gbps from gpu[01-04] to gpu05 for 2h")
    burst(weft, [("gpu01", "gpu05", 300)])
    assert weft.client.telemetry.report("job").demands[0].enough_bps == 400 * GBPS


def test_every_demand_has_its_row_and_its_rate(weft, tmp_path):
    pairs = [("gpu01", "gpu05"), ("gpu02", "gpu09"), ("gpu03", "gpu10"), ("gpu01", "gpu05")]
    demands = [
        {"pairs": [list(pair)], "bandwidth": f"{gbps}Gbps"}
        for pair, gbps in zip(pairs, (30, 100, 20, 10), strict=True)
    ]
    submit(weft, tmp_path, {"demands": demands})
    burst(weft, [(*pairs[0], 80), (*pairs[1], 60)])
    report = weft.client.telemetry.report("job")
    assert [(each.demand, each.source, each.promised_bps) for each in report.directions] == [
        (0, "gpu01", approx(40 * GBPS)),
        (1, "gpu02", approx(100 * GBPS)),
        (2, "gpu03", approx(20 * GBPS)),
    ]
    assert [each.enough_bps for each in report.demands] == [60 * GBPS, 60 * GBPS, None, 20 * GBPS]
    assert "30 Gbps; 100 Gbps; 20 Gbps; 10 Gbps" in run("intent", "report", "job", home=weft.home).out


def test_a_job_that_sent_nothing_is_given_no_rate(weft):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    elapse(weft, 2)
    report = weft.client.telemetry.report("job")
    assert report.demands[0].enough_bps is None and report.advice.startswith("No rate")


@pytest.mark.parametrize(("booked", "verdict"), [(500, "SENT_LITTLE"), (300, "SELF_LIMITED")])
def test_a_period_stored_without_the_newer_columns_keeps_its_verdict(booked, verdict):
    row = {"number": 1, "direction": 0, "observed_us": 10**7, "active_us": 10**7, "promised": 1000}
    row |= {"offered": 500, "booked": booked, "delivered": 500, "peak_bps": 400}
    stored = io.BytesIO()
    np.savez_compressed(stored, directions=np.array([tuple(row.values())], [(name, "i8") for name in row]))
    period = timeseries.decode(0, 10**7, stored.getvalue(), KINDS)
    assert Judgement(intent("1 Gbps from a to b for 1h"), period, 10**7).verdict == verdict
