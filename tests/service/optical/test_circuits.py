"""The controller makes, proves and breaks circuits, on the twin."""

import asyncio
import threading
from dataclasses import replace

import pytest
from aiohttp import web

from controller.devices.ocs.switch_model import Mirrors
from controller.model.fabric import Endpoint, OcsTiming
from controller.model.rules import RouteRule
from intents import State
from intents.errors import InputError
from intents.optical import CircuitState, CrossConnect
from mininet_labs.ocs.restconf import Emulator
from tests.support.cli import run
from tests.support.controller import START_US, eventually, fabric_of, intent
from tests.support.optics import Optical, hybrid, mesh

HOUR_US = 3600 * 10**6
A_TO_B = [("a1", "b1", 200), ("a2", "b2", 200), ("a3", "b3", 200), ("a4", "b4", 200)]
A_TO_C = [(a, b.replace("b", "c"), gbps) for a, b, gbps in A_TO_B]


@pytest.fixture
def start(start_weft):
    return lambda topology, **settings: Optical(start_weft(topology, **settings))


def test_an_intent_waits_for_light_and_then_gets_its_rate_and_hands_its_ports_on(start):
    rig = start(hybrid())
    assert len(rig.create("1.6 Tbps between A and B for 2h").circuits) == 3
    eventually(lambda: len(rig.cross_connects()) == 6)
    rig.weft.settle()
    booking, full = rig.weft.client.get("job"), [(a, b, 400) for a, b, _ in A_TO_B]
    assert (booking.state, booking.reason) == (State.INSTALLING, "AWAITING_CIRCUITS")
    assert rig.carried_gbps(*full) == 400
    rig.reach(State.ACTIVE)
    assert rig.carried_gbps(*full) == rig.carried_gbps(*((b, a, gbps) for a, b, gbps in full)) == 1600

    rig.weft.clock.advance("2h")
    rig.run("1.6 Tbps between A and C for 2h", "next")
    assert rig.cross_connects() == {1: 7, 2: 8, 3: 9, 7: 1, 8: 2, 9: 3}
    assert rig.carried_gbps(*((a, c, 400) for a, c, _ in A_TO_C)) == 1600
    rig.weft.client.cancel("next")
    eventually(lambda: not rig.cross_connects() and not rig.states())


def test_a_future_intent_is_lit_before_its_start_even_right_after_another(start):
    rig = start(hybrid(fibres=1))
    rig.run("800 Gbps between A and B for 1h")
    start_us = rig.weft.client.get("job").end_us + 4_200_000
    rig.create("800 Gbps between A and C for 1h", "next", start_us=start_us)
    rig.weft.clock.now_us = start_us - 4_200_001
    due = rig.weft.call(lambda controller: controller.circuits.calendar.due(rig.weft.clock()))
    assert list(due) == rig.weft.call(lambda _: rig.weft.twin.circuits())
    assert rig.carried_gbps(*A_TO_B) == 800
    rig.weft.clock.advance(1)
    eventually(lambda: rig.cross_connects() == {1: 3, 3: 1})
    rig.weft.clock.advance("2200ms")
    eventually(lambda: rig.states() == [CircuitState.LIT] and not rig.weft.client.get("next").conditions)
    assert rig.weft.client.get("next").state is State.SCHEDULED
    rig.weft.clock.now_us = start_us
    rig.reach(State.ACTIVE, "next", step_us=0)


def test_a_circuit_stands_until_no_switch_routes_into_it(start):
    rig = start(mesh(3, fibres=1))
    rig.run("400 Gbps between A and B for 2h")
    rig.weft.call(lambda controller: controller.switches.reconciler.pause())
    rig.weft.client.cancel("job")
    eventually(lambda: rig.states() == [CircuitState.DRAINING])
    rig.until(lambda: rig.weft.clock() > START_US + 60 * 10**6, step_us=2 * 10**6)
    assert rig.states() == [CircuitState.DRAINING] and rig.carried_gbps(("a1", "b1", 100)) == 100
    rig.weft.call(lambda controller: controller.switches.reconciler.resume())
    eventually(lambda: not rig.cross_connects())


def test_a_job_that_shares_a_circuit_or_grows_loses_nothing(start):
    rig = start(mesh(2, fibres=3))
    rig.run("100 Gbps between a4 and b4 for 2h", "first")
    rig.run("200 Gbps between a[1-2] and b[1-2] for 2h")
    seen = rig.watch(("a1", "b1", 100), ("b2", "a2", 100))
    rig.weft.client.cancel("first")
    assert rig.weft.client.amend("job", bandwidth_bps=800 * 10**9).admitted
    rig.reach(State.ACTIVE)
    assert rig.carried_gbps(("a1", "b1", 400), ("a2", "b2", 400)) == 800
    assert rig.weft.client.amend("job", bandwidth_bps=200 * 10**9).admitted
    eventually(lambda: len(rig.cross_connects()) == 2)
    assert len(seen) > 6 and set(seen) == {200}


def routes_a_label(put=(), delete=()):
    return any(isinstance(rule, RouteRule) and rule.label for rule in (*put, *delete))


# The device, its method, which call of it, and whether that call took effect.
KILLS = {
    "drain": ("leaf1", "write", 1, False),
    "before disconnecting": ("ocs1", "disconnect", 1, False),
    "half disconnected": ("ocs1", "disconnect", 1, True),
    "disconnected": ("ocs1", "disconnect", 2, True),
    "before connecting": ("ocs1", "connect", 1, False),
    "half connected": ("ocs1", "connect", 1, True),
    "before reading back": ("ocs1", "connect", 2, True),
    "probe": ("leaf3", "send_probe", 1, False),
    "route": ("leaf3", "write", 1, True),
}


@pytest.mark.parametrize("outcome", ["finished", "undone"])
@pytest.mark.parametrize("step", KILLS)
def test_a_controller_killed_at_any_step_finishes_or_undoes_the_change(start, step, outcome):
    rig, foreign = start(hybrid(fibres=1)), {8: 9}
    rig.tamper(cross_connects=dict(foreign))
    rig.run()
    name, method, nth, applied = KILLS[step]
    device = rig.ocs() if name == "ocs1" else rig.weft.twin.drivers[rig.weft.node(name)]
    real, calls, frozen = getattr(device, method), [], threading.Event()

    async def freezing(*args):
        if method != "write" or routes_a_label(*args):
            calls.append(args)
        if len(calls) < nth or applied:
            await real(*args)
        if len(calls) >= nth:
            frozen.set()
            await asyncio.Event().wait()

    setattr(device, method, freezing)
    rig.weft.client.cancel("job")
    rig.create("800 Gbps between A and C for 1h", "next")
    rig.until(frozen.is_set, step)
    # Stopping touches no device and stores nothing about circuits, so it is as abrupt as a kill.
    rig.weft.__exit__()
    delattr(device, method)
    rig.weft.clock.advance("2h" if outcome == "undone" else "1s")
    rig.weft.__enter__()
    if outcome == "undone":
        eventually(lambda: rig.cross_connects() == foreign and not rig.states())
    else:
        rig.reach(State.ACTIVE, "next")
        assert rig.cross_connects() == foreign | {1: 3, 3: 1} and rig.carried_gbps(*A_TO_C) == 800


def test_a_restart_leaves_lit_circuits_alone_even_if_the_optical_switch_is_silent(start):
    rig = start(mesh(2, fibres=2))
    rig.run("400 Gbps between a1 and b1 for 2h")
    rig.weft.settle()
    seen = rig.watch(("a1", "b1", 100), ("a2", "b2", 100))
    rig.ocs().answering = False
    rig.weft.restart()
    eventually(lambda: rig.weft.client.optical.get().switches[0].problem)
    rig.weft.settle()
    assert not seen and rig.weft.client.get("job").state is State.ACTIVE


@pytest.mark.parametrize("change", ["amendment", "two amendments", "drain"])
def test_a_job_that_waits_for_new_circuits_keeps_its_old_rules_through_a_restart(start, change):
    rig = start(mesh(2, fibres=1, optical=3))
    rig.run("400 Gbps between A and B for 2h over dedicated circuits")
    seen = rig.watch(("a1", "b1", 100), ("b2", "a2", 100))
    if change == "drain":
        assert run("drain", "ocs1", home=rig.weft.home).status == 0
    for gbps in {"amendment": [800], "two amendments": [800, 1200], "drain": []}[change]:
        assert rig.weft.client.amend("job", bandwidth_bps=gbps * 10**9).admitted
    eventually(lambda: rig.weft.client.get("job").reason == "AWAITING_CIRCUITS")
    before = rig.weft.rules()
    rig.weft.restart()
    assert rig.weft.rules() == before
    rig.reach(State.ACTIVE)
    rig.weft.restart()
    rig.weft.settle()
    assert set(seen) == {200}


@pytest.mark.parametrize("fault", ["dark_ports", "failed_ports"])
@pytest.mark.parametrize("port", [1, 3])
def test_a_port_that_stays_dark_is_left_for_another(start, fault, port):
    rig = start(hybrid(2, fibres=2))
    rig.create(start_us=START_US + HOUR_US)
    rig.tamper(**{fault: {port}})
    rig.weft.clock.advance(HOUR_US)
    rig.reach(State.ACTIVE)
    eventually(lambda: len(rig.cross_connects()) == 2)
    assert port not in rig.cross_connects() and rig.carried_gbps(*A_TO_B) == 800


def test_the_one_good_fibre_of_a_switch_is_tried_with_another_partner(start):
    topology = hybrid(2, fibres=1)
    topology["links"].append({"a": "leaf2", "b": "ocs1", "speed": "400Gbps"})
    rig = start(topology)
    rig.tamper(dark_ports={2})
    rig.run()
    assert rig.cross_connects() == {1: 3, 3: 1}


def test_with_no_other_port_the_intent_fails_and_its_good_circuits_are_undone(start):
    rig = start(hybrid(2, fibres=2), install_timeout_s=5)
    rig.tamper(dark_ports={1})
    rig.create("1.2 Tbps between A and B for 2h")
    booking = rig.reach(State.FAILED)
    assert booking.reason == "CIRCUIT_FAILED" and "no probe gets across" in booking.message
    eventually(lambda: not rig.cross_connects())


def test_a_running_job_whose_circuit_goes_dark_is_degraded_until_there_is_light(start):
    rig = start(hybrid(2, fibres=1))
    rig.run()
    rig.tamper(dark_ports={2})
    assert rig.reach(State.DEGRADED).reason == "CIRCUIT_DARK"
    rig.until(lambda: "no probe gets across" in rig.weft.client.get("job").message)
    # Long enough for an intent that never ran to fail, and the manager must have seen that.
    rig.weft.clock.advance("3m")
    rig.weft.call(lambda controller: controller.circuits._attend_to_troubles())
    rig.tamper(dark_ports=set())
    rig.reach(State.ACTIVE)
    assert rig.carried_gbps(*A_TO_B) == 800


def test_a_running_job_moves_off_a_circuit_that_goes_dark_and_a_wiped_one_is_restored(start):
    rig = start(hybrid(2, fibres=2))
    before = rig.run().circuits
    rig.tamper(dark_ports={1})
    rig.until(lambda: rig.weft.client.get("job").circuits != before)
    rig.reach(State.ACTIVE)
    eventually(lambda: rig.cross_connects() == {2: 4, 4: 2})
    rig.tamper(cross_connects={})
    assert rig.carried_gbps(*A_TO_B) == 400
    rig.until(lambda: rig.carried_gbps(*A_TO_B) == 800)
    rig.reach(State.ACTIVE)


def test_circuits_that_weft_did_not_make_are_left_alone_and_planned_around(start):
    rig, foreign = start(hybrid(2, fibres=2)), {1: 3, 3: 1}
    rig.create(start_us=START_US + HOUR_US)
    rig.tamper(cross_connects=dict(foreign))
    rig.weft.clock.advance(HOUR_US)
    rig.reach(State.ACTIVE)
    assert rig.cross_connects() == foreign | {2: 4, 4: 2}
    rig.weft.client.cancel("job")
    eventually(lambda: rig.cross_connects() == foreign)
    assert rig.weft.client.optical.get().switches[0].foreign == (CrossConnect(1, 3), CrossConnect(3, 1))
    refusal = rig.weft.client.create(intent("1.2 Tbps between A and B for 2h", "more"))
    assert (refusal.reason, refusal.max_bandwidth_bps) == ("OPTICAL_PORTS", 800 * 10**9)


def test_a_higher_priority_takes_the_ports(start):
    rig = start(mesh(3, fibres=1))
    rig.run("100 Gbps between A and B for 2h")
    rig.run("400 Gbps between A and C for 2h", "urgent", priority=5, preempt=True)
    assert rig.weft.client.get("job").state is State.PREEMPTED and rig.carried_gbps(*A_TO_C) == 400


@pytest.mark.parametrize(("link_up", "turnaround_us"), [("100ms", 2_300_000), ("6s", 8_200_000)])
@pytest.mark.parametrize("when", ["booked ahead", "after notice"])
def test_a_victim_gives_up_its_ports_one_turnaround_early(start, link_up, turnaround_us, when):
    rig = start(mesh(3, fibres=1, link_up_time=link_up))
    rig.run("100 Gbps between A and B for 2h, notice 5m")
    ahead = {"start_us": START_US + HOUR_US} if when == "booked ahead" else {}
    urgent = rig.create(
        "400 Gbps between A and C for 2h", "urgent", priority=5, preempt=True, **ahead
    ).booking
    end_us = rig.weft.client.get("job").end_us
    assert urgent.start_us - end_us == turnaround_us and end_us >= rig.weft.clock() + 300 * 10**6
    rig.weft.clock.now_us = end_us
    rig.reach(State.ACTIVE, "urgent")
    assert rig.weft.client.get("job").state is State.PREEMPTED and rig.carried_gbps(*A_TO_C) == 400


def test_a_booking_that_would_follow_too_closely_on_a_port_can_be_preempted(start):
    rig = start(mesh(3, fibres=1))
    rig.create("100 Gbps between A and B for 1h", start_us=START_US + 2 * HOUR_US)
    rig.create(
        "100 Gbps between A and C for 1h", "urgent", start_us=START_US + HOUR_US, priority=5, preempt=True
    )
    assert rig.weft.client.get("job").state is State.PREEMPTED


def test_draining_an_optical_switch_moves_its_circuits_without_loss(start):
    rig = start(mesh(2, fibres=1, optical=2))
    rig.run("400 Gbps between A and B for 2h")
    seen = rig.watch(("a1", "b1", 100))
    assert run("drain", "ocs1", home=rig.weft.home).status == 0
    rig.until(lambda: not rig.cross_connects())
    assert rig.reach(State.ACTIVE).circuits[0].ocs == "ocs2" and set(seen) == {100}


def test_a_dedicated_circuit_carries_no_unbooked_traffic(start):
    rig = start(mesh(2, fibres=1))
    rig.run("100 Gbps between a1 and b1 for 2h")
    rig.weft.settle()
    assert rig.carried_gbps(("a2", "b2", 100)) == 100
    assert rig.weft.client.cancel("job") and rig.run(
        "100 Gbps between a1 and b1 for 2h over dedicated circuits"
    )
    rig.weft.settle()
    assert rig.carried_gbps(("a1", "b1", 100), ("a2", "b2", 100)) == 100


@pytest.fixture
async def emulated(monkeypatch):
    """A fabric whose ocs1 is the emulator's HTTP server, on loopback."""
    monkeypatch.setenv("OCS_PASSWORD", "secret")
    mirrors = Mirrors(OcsTiming(0, 0), lambda: 0, lambda *_: None)
    emulator = Emulator(mirrors, 2, "admin", "secret")
    await (runner := emulator.runner()).setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    options = {
        "ports": "2",
        "username": "admin",
        "password_env": "OCS_PASSWORD",
        "timeout": "500ms",
        "retries": "0",
    }
    fabric = fabric_of(hybrid(2, fibres=1, optical=2))
    endpoint = Endpoint("polatis", f"127.0.0.1:{runner.addresses[0][1]}", options)
    yield replace(fabric, endpoints={fabric.node_by_name["ocs1"]: endpoint}), emulator, mirrors
    await runner.cleanup()


@pytest.mark.parametrize("fault", ["hang", "mute", "forget"])
async def test_an_optical_switch_that_times_out_or_lies_is_left_for_another(start, emulated, fault):
    fabric, emulator, mirrors = emulated

    def scenario():
        rig = start(fabric, allow_twin=True)
        assert rig.create(start_us=START_US + HOUR_US).circuits[0].ocs == "ocs1"
        emulator.api_fault = fault
        rig.weft.clock.advance(HOUR_US)
        assert rig.reach(State.ACTIVE).circuits[0].ocs == "ocs2" and rig.carried_gbps(*A_TO_B) == 800
        emulator.api_fault = "ok"
        eventually(lambda: rig.states() == [CircuitState.LIT] and not mirrors.cross_connects)
        eventually(lambda: not rig.weft.client.optical.get().switches[0].problem)

    await asyncio.to_thread(scenario)


async def test_a_real_optical_switch_among_modelled_ones_takes_a_flag(start, emulated):
    with pytest.raises(InputError, match="--allow-twin"):
        start(emulated[0])


def test_list_and_explain_show_owners_and_schedule(start):
    rig = start(hybrid(fibres=1))
    rig.run(name="[b]train")
    rig.create("600 Gbps between A and C for 1h", "later", start_us=START_US + 3 * HOUR_US)
    home = rig.weft.home
    first, second = run("ocs", "list", "--json", home=home).json["circuits"]
    assert (first["a"], first["b"], first["state"], first["uses"][0]["name"]) == (
        "leaf1:5",
        "leaf2:5",
        "LIT",
        "[b]train",
    )
    assert (second["state"], second["uses"][0]["start"]) == ("PLANNED", "2031-03-01T13:00:00Z")
    assert "[b]train" in run("ocs", "list", home=home).out
    explained = run("ocs", "explain", "later", home=home).out
    assert (
        "re-patched from 2031-03-01T12:59:55Z at the latest" in explained and "leaf2:5 (port" not in explained
    )
    wrong = run("ocs", "explain", "latr", home=home)
    assert wrong.status == 2 and "did you mean 'later'" in wrong.err


def test_best_effort_never_enters_a_dedicated_circuit_that_its_job_is_leaving(start, monkeypatch):
    rig = start(mesh(2, fibres=1, optical=3))
    rig.run("400 Gbps between A and B for 2h over dedicated circuits")
    switches, routed = rig.weft.controller.switches, []
    route = switches.route_best_effort

    def noting(**changes):
        routed.extend(changes.get("circuits", ()))
        route(**changes)

    monkeypatch.setattr(switches, "route_best_effort", noting)
    assert run("drain", "ocs1", home=rig.weft.home).status == 0
    eventually(lambda: CircuitState.DRAINING in rig.states())
    assert not routed
