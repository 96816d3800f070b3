"""Percentages, `max` and limits, from the command line to a controller and back."""

import pytest

from controller.cli.decisions import Decided, print_decisions
from intents import Assurance, Decision, read_intents, rescale
from tests.support.cli import run
from tests.support.controller import intent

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
    ran = cli("amend", "job", "--bandwidth", "max")
    assert ran.status == 2 and "amend takes a rate" in ran.err


def test_a_ring_only_admission_says_what_to_do(capsys):
    decision = Decision(name="job", admitted=True, assurance=Assurance.ADAPTIVE, ring_only=True)
    print_decisions([Decided(intent("all-reduce 1G on A for 1h"), decision, None)])
    out = capsys.readouterr().out
    assert "job: Only the ring is booked" in out and "ask for a lower rate" in out
    assert "ADAPTIVE, pinned as the traffic shows itself" in out
