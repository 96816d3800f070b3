"""Percentages, `max` and limits, from the command line to a controller and back."""

import pytest

from controller.cli.decisions import Decided, print_decisions
from intents import MAX, Assurance, Decision, InputError, read_intents, rescale
from intents.access import Quota
from tests.support.cli import run
from tests.support.controller import eventually, intent
from tests.support.telemetry import flow

G = 10**9
# It leaves 100 Gbps of gpu01's NIC.
TAKEN = "75% from gpu01 to gpu09 for 2h"


@pytest.fixture
def cli(weft):
    return lambda *words: run("intent", *words, home=weft.home)


@pytest.fixture
def file(tmp_path):
    def file(fields):
        (path := tmp_path / "intent.yaml").write_text(f"{{name: job, duration: 1h, {fields}}}")
        return path

    return file


def test_max_says_what_it_came_to_even_in_a_dry_run(weft, cli):
    weft.book(TAKEN, "first")
    for flags in (["--dry-run"], []):
        out = cli("submit", *flags, "max among gpu[01-04] for 1h named job, limit booked").out
        assert "max among gpu[01-04], limit booked" in out and "granted 100 Gbps" in out
    for out in (cli("show", "job").out, cli("list").out):
        assert "400 Gbps among gpu[01-04], or what fits, limit booked" in out
        assert "100 Gbps" in out and "1 bps" not in out


def test_every_dimensions_granted_rate_is_shown(weft, cli, file):
    weft.book(TAKEN, "first")
    path = file(
        "min_bandwidth: 1G, demands: [{from: gpu01, to: gpu10, bandwidth: 200G}, {hosts: 'gpu[03-06]', "
        "parallelism: {pipeline: {degree: 2, bandwidth: 20G}, data: {bandwidth: 60G}}}]"
    )
    for out in (cli("submit", path).out, cli("show", "job").out, cli("list").out):
        assert "100 Gbps; pipeline 10 Gbps, data 30 Gbps" in out


@pytest.mark.parametrize(
    "fields",
    [
        "among: 'gpu[01-04]', bandwidth: 50%, limit: 300G",
        "hosts: 'gpu[01-04]', parallelism: {data: 4}, bandwidth: 50%",
        "demands: [{from: gpu01, to: gpu10, bandwidth: 50%}, {from: gpu01, to: gpu11, bandwidth: 100G}]",
        "demands: [{from: gpu01, to: gpu10, bandwidth: 100G}, {from: gpu01, to: gpu11, bandwidth: 75%}]",
        "inference: {prefill: gpu01, decode: gpu10, tools: gpu03, tools_bandwidth: 9G}, bandwidth: 50%",
    ],
)
def test_an_offer_for_percentages_is_admitted_at_that_rate(weft, file, fields):
    weft.book(TAKEN, "first")
    (asked,) = read_intents(file(fields))
    refusal = weft.client.create(asked)
    assert not refusal.admitted
    assert (
        weft.client.create(rescale(asked, refusal.max_bandwidth_bps)).held_bps[0] == refusal.max_bandwidth_bps
    )


def test_a_limit_below_what_a_percentage_comes_to_is_bad_input(cli):
    ran = cli("submit", "50% among A for 1h, limit 100Gbps")
    assert ran.status == 2 and "limit: is below the bandwidth wanted, 200 Gbps" in ran.err


def test_amending_a_jobs_budget_lifts_a_limit_that_is_in_the_way(weft, cli, file):
    cli("submit", file("hosts: A, parallelism: {data: 8}, bandwidth: 25%, limit: 150G"))
    assert cli("amend", "job", "--bandwidth", "200G").status == 0
    booking = weft.client.get("job")
    assert (booking.held_bps, booking.intent.limit) == ((200 * G,), 200 * G)


@pytest.mark.parametrize(
    "fields",
    [
        "among: 'gpu[01-04]', bandwidth: 10G",
        "hosts: 'gpu[01-04]', parallelism: {data: 4}, bandwidth: 5%",
        "hosts: 'gpu[01-04]', parallelism: {pipeline: {degree: 2, bandwidth: 5G}, data: {bandwidth: 9G}}",
    ],
)
def test_an_amendment_takes_a_percentage_or_max(weft, cli, file, fields):
    weft.book(TAKEN, "first")
    cli("submit", file(fields))
    assert cli("amend", "job", "--bandwidth", "20%").status == 0
    ran = cli("amend", "job", "--bandwidth", "50%")
    assert ran.status == 3 and "50%" in ran.out
    assert cli("amend", "job", "--bandwidth", "max", "--dry-run", "--json").json["decisions"][0][
        "held_bps"
    ] == [100 * G]
    assert "granted 100 Gbps" in cli("amend", "job", "--bandwidth", "max", "--dry-run").out
    assert weft.client.get("job").held_bps == (80 * G,)
    assert weft.client.amend("job", percent=MAX).held_bps == (100 * G,)
    weft.client.cancel("first")
    eventually(lambda: weft.client.get("job").held_bps == (400 * G,))


def test_max_changes_every_demand_and_a_percentage_one(weft, cli, file):
    cli(
        "submit",
        file("demands: [{from: gpu01, to: gpu09, bandwidth: 1G}, {among: 'gpu[03-04]', bandwidth: 2G}]"),
    )
    assert weft.client.amend("job", percent=50, demand=1).held_bps == (G, 200 * G)
    ran = cli("amend", "job", "--bandwidth", "max", "--demand", "1")
    assert ran.status == 2 and "max cannot go with a demand with a fixed rate" in ran.err
    assert cli("amend", "job", "--bandwidth", "max").status == 0
    assert weft.client.get("job").held_bps == (400 * G, 400 * G)


def test_amending_to_max_stops_at_the_quota(weft):
    weft.book("10Gbps from gpu01 to gpu09 for 1h")
    weft.client.access.set_quota(Quota(tenant=weft.client.get("job").tenant, max_bandwidth_bps=150 * G))
    assert weft.client.amend("job", percent=50).reason == "RATE_QUOTA"
    assert weft.client.amend("job", percent=MAX).held_bps == (150 * G,)


def test_an_amendment_sets_and_removes_a_limit(weft, cli):
    weft.book("100Gbps from gpu01 to gpu09 for 1h")
    flows = [flow(weft, "gpu01", "gpu09")]
    for flags, gbps in (
        (["--limit", "300G"], 300),
        (["--limit", "booked"], 100),
        (["--bandwidth", "50%", "--limit", "250G"], 250),
        (["--limit", "none"], 400),
    ):
        assert cli("amend", "job", *flags).status == 0
        eventually(
            lambda gbps=gbps: (
                weft.call(lambda _: weft.twin.carry(flows)).delivered_bps[0] == pytest.approx(gbps * G)
            )
        )


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"percent": 0}, "above 0 and at most 100"),
        ({"percent": float("nan")}, "above 0 and at most 100"),
        ({"percent": 50, "bandwidth_bps": G}, "not both"),
        ({"percent": 50, "limit": 150 * G}, "below the bandwidth wanted, 200 Gbps"),
        ({"limit": 0}, "limit"),
        ({"limit": "lots"}, "limit"),
    ],
)
def test_a_bad_amendment_is_named_and_changes_nothing(weft, change, complaint):
    weft.book("100Gbps from gpu01 to gpu09 for 1h")
    etag = weft.client.get("job").etag
    with pytest.raises(InputError, match=complaint):
        weft.client.amend("job", **change)
    assert weft.client.get("job").etag == etag


def test_a_ring_only_admission_says_what_to_do(capsys):
    decision = Decision(name="job", admitted=True, assurance=Assurance.ADAPTIVE, ring_only=True)
    print_decisions([Decided(intent("all-reduce 1G on A for 1h"), decision, None)])
    out = capsys.readouterr().out
    assert "job: Only the ring is booked" in out and "ask for a lower rate" in out
    assert "ADAPTIVE, pinned as the traffic shows itself" in out
