"""Intents start and end by themselves, and the switches follow."""

import pytest

from controller.model.rules import Table
from intents import State
from intents.client.errors import DeadlineExceeded
from tests.support.controller import START_US, eventually, intent

HOUR_US = 3600 * 10**6
ACROSS = "1.6 Tbps between gpu[01-04] and gpu[09-12] for 2h"
WITHIN = "100 Gbps between gpu05 and gpu06 for 2h"


def test_an_intent_starts_and_expires_on_time_and_leaves_no_rule(weft):
    before = weft.rules()
    assert weft.book(start_us=START_US + HOUR_US).state is State.SCHEDULED
    weft.clock.advance(HOUR_US - 1)
    assert (weft.rules(), weft.client.get("job").state) == (before, State.SCHEDULED)
    weft.clock.advance(1)
    weft.client.wait("job")
    assert weft.rules() != before
    weft.clock.advance("2h")
    assert weft.client.wait("job", [State.EXPIRED]).reason == "WINDOW_ENDED"
    assert weft.rules() == before


def test_amending_and_cancelling_leave_no_rule(weft):
    before = weft.rules()
    weft.book(ACROSS)
    weft.client.amend("job", members=["gpu[03-08]", "gpu[11-16]"], bandwidth_bps=10**12)
    weft.client.wait("job")
    weft.client.cancel("job")
    assert weft.rules() == before


def test_one_job_hands_its_links_to_the_next(weft):
    weft.book(name="first")
    weft.book(name="second", start_us=START_US + 2 * HOUR_US)
    weft.clock.advance("2h")
    weft.client.wait("second")
    assert weft.client.get("first").state is State.EXPIRED
    assert weft.client.fabric.status().intents == {"ACTIVE": 1}


def test_a_restart_rewrites_no_rule_and_keeps_the_calendar(start_weft, database):
    weft = start_weft(database=database)
    booking, rules = weft.book(ACROSS), weft.rules()
    weft.restart()
    assert (weft.rules(), weft.client.get("job")) == (rules, booking)
    assert weft.client.fabric.status().rules_written == 0
    assert weft.client.create(intent("1 Gbps between gpu05 and gpu13 for 1h", "more")).blockers == ("job",)


def test_what_fell_due_while_the_controller_was_away_is_done_when_it_returns(weft):
    weft.book(name="ended")
    weft.book(name="missed", start_us=START_US + 2 * HOUR_US)
    weft.book(WITHIN, "started", start_us=START_US + 4 * HOUR_US)
    weft.embedded.stop()
    weft.clock.advance("5h")
    weft.restart()
    weft.client.wait("started")
    assert [each.state for each in weft.client.bookings()] == [State.EXPIRED, State.EXPIRED, State.ACTIVE]
    assert not any(key[0] is Table.SENDER for key in weft.rules()[weft.node("leaf2")])


def test_a_clock_that_steps_back_does_not_stop_a_running_job(weft):
    weft.book()
    rules = weft.rules()
    weft.clock.step(-HOUR_US)
    weft.restart()
    assert (weft.rules(), weft.client.get("job").state) == (rules, State.ACTIVE)


def test_a_dead_switch_holds_up_only_the_intents_that_need_it(weft):
    weft.settle()
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf2"), False))
    weft.client.create(intent(ACROSS, "stuck"))
    weft.book(WITHIN, "free")
    weft.client.cancel("free")
    assert weft.client.get("stuck").state is State.INSTALLING
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf2"), True))
    weft.client.wait("stuck")


def test_an_intent_that_cannot_be_installed_fails_and_names_the_switch(weft):
    before = weft.rules()
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf2"), False))
    weft.client.create(intent(ACROSS))
    weft.clock.advance("2 min")
    failed = weft.client.wait("job", [State.FAILED])
    assert failed.reason == "INSTALL_TIMED_OUT"
    assert "leaf2 does not answer" in failed.message
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf2"), True))
    assert weft.rules() == before


def test_a_running_job_whose_amendment_stalls_is_degraded_and_recovers(weft):
    weft.book(ACROSS)
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf2"), False))
    weft.client.amend("job", members=["A", "B"])
    weft.clock.advance("2 min")
    assert weft.client.wait("job", [State.DEGRADED]).reason == "INSTALL_STALLED"
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf2"), True))
    weft.client.wait("job")


def drift_report(events):
    return next(event for event in events if event.kind == "SWITCH_DRIFTED").message


def test_a_rebooted_switch_is_programmed_again(weft):
    weft.book()
    rules, events = weft.rules(), weft.client.watch(timeout_s=30)
    weft.call(lambda _: weft.twin.reboot(weft.node("leaf1")))
    assert drift_report(events).startswith("leaf1 had drifted")

    def restored():
        # Its links went down with it, and are held back for a moment once they return.
        weft.clock.advance("1s")
        return weft.rules() == rules

    eventually(restored)


def test_rules_changed_by_hand_are_put_right_and_reported(start_weft):
    weft = start_weft(audit_s=0.2)
    weft.book()
    rules, events, leaf = weft.rules(), weft.client.watch(timeout_s=30), weft.node("leaf1")
    meter = next(rule for key, rule in rules[leaf].items() if key[0] is Table.SENDER)
    weft.call(lambda _: weft.twin.drivers[leaf].write([meter._replace(tag=12345)], [meter]))
    report = drift_report(events)
    assert "1 missing (sender tag 1." in report
    assert "1 unexpected (sender tag 0.12345" in report
    eventually(lambda: weft.rules() == rules)
    assert weft.client.fabric.status().drift_repaired == 2


def test_nothing_is_written_while_the_pause_file_exists(start_weft, tmp_path):
    weft = start_weft(pause_file=tmp_path / "pause")
    before = weft.rules()
    (tmp_path / "pause").touch()
    weft.client.create(intent())
    # Time in which nothing may be written does not count against the switches.
    weft.clock.advance("1h")
    weft.call(lambda controller: controller.switches.reconciler.audit())
    with pytest.raises(DeadlineExceeded):
        weft.client.wait("job", timeout_s=0.6)
    assert {node: driver.rules for node, driver in weft.twin.drivers.items()} == before
    (tmp_path / "pause").unlink()
    weft.client.wait("job")
