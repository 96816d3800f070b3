"""ECN curves and sampling, set while the controller runs."""

import pytest
from pytest import approx

from controller.devices.twin import Twin
from controller.model.rules import SenderRule, SettingsRule
from controller.service.access.callers import ADMIN
from tests.support.cli import run
from tests.support.controller import ManualClock, fabric_of, intent
from tests.support.telemetry import QUICK, elapse, flow, offer


def marked_part(weft, target):
    offer(weft, [flow(weft, host, target) for host in ("gpu03", "gpu04")])
    elapse(weft, 1)
    [down] = [each for each in weft.client.telemetry.load(last_us=10**6).links if each.target == target]
    return down.marked_packets / (down.bps / 8 / 1514), down.peak_depth_packets


def test_a_curve_applies_where_it_is_set_and_survives_a_restart(weft):
    def ecn(*words):
        assert run("telemetry", "ecn", *words, home=weft.home).status == 0

    default = marked_part(weft, "gpu01")
    ecn(
        "--kmin",
        10,
        "--kmax",
        20,
        "--pmax",
        "80%",
        "--switch",
        "leaf1",
        "--port",
        1,
        "--queue",
        "best-effort",
    )
    weft.book("100 Gbps between gpu01 and gpu05 for 2h")
    before = weft.rules()
    weft.restart()
    assert weft.rules() == before
    assert marked_part(weft, "gpu01")[0] == approx(0.4)
    assert marked_part(weft, "gpu02") == approx(default)
    ecn("--off")
    assert marked_part(weft, "gpu01")[0] == 0
    assert len(weft.client.telemetry.settings().ecn) == 1
    ecn("--reset")
    assert marked_part(weft, "gpu01") == approx(default)


def test_bad_settings_are_refused_and_change_nothing(weft):
    curve = ("ecn", "--kmin", 1, "--kmax", 9, "--pmax", 50)
    before = weft.rules(), weft.client.telemetry.settings()
    for words, status, cause in (
        (("ecn", "--kmin", 9, "--kmax", 1, "--pmax", 50), 2, "kmin <= kmax"),
        (("ecn", "--kmin", 1, "--kmax", 9, "--pmax", 101), 2, "0 to 100"),
        (("ecn", "--kmin", 1, "--kmax", 9, "--pmax", "0.2"), 2, "such as 20%"),
        (("ecn", "--kmin", 1, "--kmax", 10**30, "--pmax", 5), 2, "out of range"),
        (("ecn", "--kmin", 1), 2, "give all of"),
        ((*curve, "--switch", "lef1"), 2, "did you mean"),
        ((*curve, "--switch", "gpu01"), 2, "no switch is named"),
        ((*curve, "--port", 99), 2, "port 99"),
        (("sample", "often"), 2, "whole number"),
        (("sample", 8), 1, "the twin has no in-band telemetry"),
        (("keep", "1s"), 2, "at least a minute"),
    ):
        result = run("telemetry", *words, home=weft.home)
        assert (result.status, cause in result.err) == (status, True), result.err
    assert (weft.rules(), weft.client.telemetry.settings()) == before


@pytest.fixture
def sampling_weft(start_weft, three_leaves, monkeypatch):
    """A twin that claims INT, which shows what would be written to switches that have it."""
    fabric, clock = fabric_of(three_leaves), ManualClock()
    twin = Twin(fabric, clock)
    for driver in twin.drivers.values():
        driver.capabilities = driver.capabilities._replace(in_band_telemetry=True)
    monkeypatch.setattr("controller.model.capabilities.TWIN", driver.capabilities)
    return start_weft(fabric, twin=twin, clock=clock, **QUICK)


def test_an_intents_sampling_is_its_override_or_its_own_or_the_default(sampling_weft):
    weft = sampling_weft
    weft.book("100 Gbps between gpu01 and gpu05 for 2h", "plain")
    own = intent("100 Gbps between gpu02 and gpu06 for 2h", "own", sample_every=7)
    # In the writer, since only this process takes the twin to have in-band telemetry.
    assert weft.call(lambda c: c.transact(lambda tx: c.admission.create(tx, ADMIN, "default", own))).admitted
    weft.client.wait("own")

    def after(*words):
        assert not words or run("telemetry", "sample", *words, home=weft.home).status == 0
        rules = weft.rules()[weft.node("leaf1")].values()
        senders = sorted((rule.port, rule.sample_every) for rule in rules if isinstance(rule, SenderRule))
        return [every for _, every in senders] + [
            r.sample_every for r in rules if isinstance(r, SettingsRule)
        ]

    assert after() == [32, 7, 32]
    assert after(100) == [100, 7, 32]
    assert after("off", "--best-effort") == [100, 7, 0]
    assert after(2, "--intent", "own") == [100, 2, 0]
    weft.restart()
    assert after() == [100, 2, 0]
    assert after("default", "--intent", "own") == [100, 7, 0]
