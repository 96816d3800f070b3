"""Grey failures in the twin: named, drained when that is safe, and cleared."""

import pytest
from pytest import approx

from intents import Collective, Intent, Pattern
from tests.support.cli import run
from tests.support.controller import eventually
from tests.support.telemetry import GBPS, elapse, flow, link, offer

JOB = "100 Gbps between gpu01 and gpu05 for 2h"


def everywhere(weft, gbps=2):
    """Best effort over every link between switches."""
    hosts = ("gpu02", "gpu06", "gpu10")
    return [
        flow(weft, source, to, gbps, elastic=False, source_port=port)
        for source in hosts
        for to in hosts
        for port in range(1000, 1012)
        if source != to
    ]


def lose(weft, source, target, fraction=0.01):
    weft.call(lambda _: weft.twin.set_loss(link(weft, source, target), fraction))
    return weft.fabric.describe_link(link(weft, source, target))


def alerts(weft, count):
    eventually(lambda: len(weft.client.telemetry.alerts()) == count, f"{count} alerts")
    return weft.client.telemetry.alerts()


def carried_bps(weft, name):
    weft.settle()
    elapse(weft, 2)
    return sum(each.bps for each in weft.client.telemetry.load().links if each.link == name)


def spine_of_job(weft):
    return next(hop.next_switch for hop in weft.client.fabric.explain("job").paths if hop.switch == "leaf1")


def events(weft):
    return [(event.kind, event.reason) for event in weft.controller.store.events(limit=1000)]


def test_a_link_that_loses_1_percent_is_named_and_drained_until_its_alert_is_cleared(weft):
    weft.book(JOB)
    offer(weft, [*everywhere(weft), flow(weft, "gpu01", "gpu05", 100, elastic=False)])
    elapse(weft, 10)
    assert run("alerts", home=weft.home).out == "No alerts.\n"
    bad = lose(weft, spine_of_job(weft), "leaf2")
    elapse(weft, 7.5)
    [alert] = alerts(weft, 1)
    assert (alert.kind, alert.subject, alert.action) == ("SILENT_LOSS", bad, "drained")
    assert alert.evidence["loss"] == approx(0.01, rel=0.25)
    assert ("ALERT_RAISED", "SILENT_LOSS") in events(weft)
    assert bad in run("alerts", home=weft.home).out

    weft.client.wait("job")
    assert carried_bps(weft, bad) == 0
    report = weft.client.telemetry.report("job", last_us=2_000_000)
    assert report.directions[0].delivered_bps == approx(100 * GBPS, rel=1e-6)
    weft.restart()
    assert alerts(weft, 1) == (alert,)

    lose(weft, bad.split(":")[0], "leaf2", 0)
    assert run("alerts", "clear", alert.id, "--json", home=weft.home).json["cleared"]
    assert carried_bps(weft, bad) > 0
    assert [each["id"] for each in run("alerts", "--all", "--json", home=weft.home).json["alerts"]] == [
        alert.id
    ]
    assert run("alerts", "--json", "budget", home=weft.home).json == {"drain_budget": 2}
    assert run("alerts", "clear", 99, home=weft.home).status == 1


def test_an_automatic_drain_comes_and_goes_beside_an_operators(weft):
    def drains():
        return sorted(each.reason for each in weft.client.healing.health().drains)

    weft.client.healing.drain("leaf1 spine1", start_us=weft.clock() + 3600 * 10**6, reason="new optic")
    offer(weft, everywhere(weft))
    lose(weft, "leaf1", "spine1")
    elapse(weft, 7.5)
    [alert] = alerts(weft, 1)
    assert drains() == ["alert 1: SILENT_LOSS", "new optic"]

    weft.client.healing.drain("leaf[1-2] spine1", reason="new line card")
    before = [each for each in weft.client.healing.health().drains if each.reason == "new line card"]
    weft.client.telemetry.clear_alert(alert.id)
    assert drains() == ["new line card", "new optic"]
    assert weft.client.healing.health().drains[0].target == before[0].target


def test_an_alert_clears_when_its_link_is_taken_away(weft, three_leaves, tmp_path):
    offer(weft, everywhere(weft))
    lose(weft, "leaf1", "spine2")
    elapse(weft, 7.5)
    alerts(weft, 1)
    (smaller := tmp_path / "fabric.yaml").write_text(three_leaves.replace("spine[1-2]", "spine1"))
    assert run("topology", "apply", smaller, home=weft.home).status == 0
    alerts(weft, 0)


def test_with_no_budget_it_is_only_reported_and_clears_itself(weft):
    assert run("alerts", "budget", 0, home=weft.home).status == 0
    weft.book(JOB)
    offer(weft, [flow(weft, "gpu01", "gpu05", 100)])
    bad = lose(weft, "leaf1", spine := spine_of_job(weft))
    elapse(weft, 7.5)
    assert alerts(weft, 1)[0].action == "not drained: automatic drains are off"
    elapse(weft, 4)
    report = weft.client.telemetry.report("job", last_us=3_000_000)
    assert (report.verdict, report.worst_hop.link, report.worst_hop.faulty_s) == ("STARVED", bad, 3)
    lose(weft, "leaf1", spine, 0)
    elapse(weft, 6)
    alerts(weft, 0)
    assert ("ALERT_CLEARED", "SILENT_LOSS") in events(weft)


@pytest.mark.parametrize(
    ("second", "budget", "action"),
    [
        (("leaf2", "spine1"), 2, "drained"),
        (("leaf2", "spine1"), 1, "not drained: the budget of automatic drains (1) is spent"),
        (("leaf1", "spine2"), 2, "not drained: leaf1 would be left with less than half of its uplinks"),
        (("leaf2", "spine2"), 2, "not drained: leaf2 could no longer reach leaf1"),
    ],
)
def test_a_second_drain_needs_budget_and_must_leave_the_fabric_whole(weft, second, budget, action):
    weft.client.telemetry.update_settings(drain_budget=budget)
    offer(weft, everywhere(weft))
    lose(weft, "leaf1", "spine1", 0.02)
    lose(weft, *second)
    elapse(weft, 7.5)
    assert [alert.action for alert in alerts(weft, 2)] == [action, "drained"]


def test_a_drain_that_would_cost_a_booking_its_rate_is_withheld(weft):
    weft.book("800 Gbps between gpu[01-04] and gpu[05-08] for 2h")
    offer(weft, [flow(weft, f"gpu0{n}", f"gpu0{n + 4}", 50, elastic=False) for n in range(1, 5)])
    lose(weft, "leaf1", "spine1")
    elapse(weft, 7.5)
    assert alerts(weft, 1)[0].action == "not drained: it would cost job rate or protection"
    assert weft.client.get("job").state == "ACTIVE"


def test_congestion_restarts_cuts_and_a_brief_outage_raise_nothing(weft):
    weft.book(JOB)
    offer(weft, [*everywhere(weft, 40), flow(weft, "gpu01", "gpu05"), flow(weft, "gpu03", "gpu06")])
    cable = link(weft, "leaf3", "spine2") >> 1
    for disturb in (
        lambda: weft.twin.reboot(weft.node("spine1")),
        lambda: weft.twin.set_cable(cable, False),
        lambda: weft.twin.set_cable(cable, True),
        lambda: weft.twin.set_reachable(weft.node("leaf2"), False),
        lambda: weft.twin.set_reachable(weft.node("leaf2"), True),
    ):
        elapse(weft, 7)
        weft.call(lambda _, disturb=disturb: disturb())
    lose(weft, "leaf1", "spine2", 0.5)
    elapse(weft, 1)
    lose(weft, "leaf1", "spine2", 0)
    elapse(weft, 10)
    assert weft.client.telemetry.alerts(cleared=True) == ()


@pytest.mark.parametrize("booked", [False, True])
def test_a_slow_link_is_named_with_its_rate(weft, booked):
    weft.client.telemetry.update_settings(drain_budget=0)
    if booked:
        weft.book("300 Gbps between gpu01 and gpu05 for 2h")
    slow = link(weft, "leaf2", "gpu05")
    offer(weft, [flow(weft, "gpu01", "gpu05", 300)])
    weft.call(lambda _: weft.twin.set_speed(slow, 0.25))
    elapse(weft, 7)
    [alert] = alerts(weft, 1)
    assert (alert.kind, alert.subject) == ("SLOW_LINK", weft.fabric.describe_link(slow))
    assert alert.evidence["bps"] == approx(100 * GBPS, rel=1e-3)
    weft.call(lambda _: weft.twin.set_speed(slow, 1))
    elapse(weft, 1)
    alerts(weft, 0)


RING = [f"gpu0{n}" for n in range(1, 9)]


def train(weft, iterations, slow=()):
    """Every rank sends the same amount in each iteration, and the fast ones then wait for the slow."""
    for _ in range(iterations):
        for phase in range(2):
            rates = [50 if host in slow else 100 * (phase == 0) for host in RING]
            pairs = zip(RING, RING[1:] + RING[:1], rates, strict=True)
            offer(weft, [flow(weft, source, to, gbps) for source, to, gbps in pairs if gbps])
            elapse(weft, 1)


def test_the_nic_that_holds_back_a_ring_is_named_though_all_send_as_much(weft):
    weft.book(
        Intent(
            name="ring", demands=(Collective(Pattern.RING, "gpu[01-08]", 100 * GBPS),), until_cancelled=True
        )
    )
    train(weft, 8)
    train(weft, 5, slow=RING[:3])
    assert weft.client.telemetry.alerts(cleared=True) == ()
    train(weft, 6, slow=["gpu06"])
    [alert] = alerts(weft, 1)
    assert (alert.kind, alert.subject, alert.intent, alert.action) == ("STRAGGLER", "gpu06", "ring", "")
    assert (alert.evidence["peak_bps"], alert.evidence["median_peak_bps"]) == approx((50 * GBPS, 100 * GBPS))
    train(weft, 8)
    alerts(weft, 0)
