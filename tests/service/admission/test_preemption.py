"""On examples/leaf-spine.yaml, where the spines carry 1.6 Tbps between the racks."""

import pytest

from intents import InputError, State
from tests.support.cli import run
from tests.support.controller import eventually, intent

G = 10**9
MINUTE = 60 * 10**6


def fill(weft, *jobs):
    """Books each (name, Gbps, further clauses) over all four spines, on a port of its own."""
    for port, (name, gbps, clauses) in enumerate(jobs, 1):
        weft.book(f"{gbps}Gbps between A and B for 2h, sprayed, over udp port {port}, {clauses}", name)


def urgent(gbps, clauses="", priority=10):
    return intent(
        f"{gbps}Gbps between A and B for 1h, sprayed, over tcp, priority {priority}, preempting {clauses}",
        "urgent",
    )


def preempted(weft):
    return {each.name for each in weft.client.bookings(states=[State.PREEMPTED])}


@pytest.mark.parametrize(
    ("gbps", "victims"),
    [
        (200, {"small2"}),
        (400, {"large"}),
        (800, {"large", "small2"}),
        (1000, {"large", "small1", "small2"}),
        (1200, {"high", "large"}),
    ],
)
def test_the_victims_are_the_lowest_and_then_the_fewest(weft, gbps, victims):
    jobs = [("small1", 200, "priority 1"), ("large", 600, "priority 1"), ("small2", 200, "priority 0")]
    fill(weft, *jobs, ("high", 600, "priority 5"))
    preview = weft.client.advice.preemption(urgent(gbps))
    assert ({each.name for each in preview.victims}, preempted(weft)) == (victims, set())
    assert weft.book(urgent(gbps)).state is State.ACTIVE
    assert preempted(weft) == victims


def test_equals_are_safe_and_the_offer_counts_what_could_be_displaced(weft):
    fill(weft, ("equal", 1200, "priority 10"), ("low", 400, "priority 0"))
    decision = weft.client.create(urgent(800))
    assert (decision.admitted, decision.max_bandwidth_bps, decision.blockers) == (False, 400 * G, ("equal",))
    assert preempted(weft) == set()
    weft.book(urgent(400))
    assert preempted(weft) == {"low"}


def test_priority_alone_displaces_nobody(weft):
    fill(weft, ("low", 1600, "priority 0"))
    assert not weft.client.create(intent("1 Gbps between A and B for 1h, over tcp, priority 9")).admitted


def test_a_victim_runs_out_its_notice_and_hears_of_it(weft):
    fill(weft, ("low", 1600, "notice 5m"))
    events, due_us = weft.client.watch("low", timeout_s=30), weft.clock() + 5 * MINUTE
    booking = weft.book(urgent(800))
    assert (booking.state, booking.start_us, booking.end_us) == (
        State.SCHEDULED,
        due_us,
        due_us + 60 * MINUTE,
    )
    notice = next(events)
    assert notice.kind == "PREEMPTION_NOTICE"
    assert "2031-03-01T10:05:00Z by urgent" in notice.message
    assert weft.client.wait("low").end_us == due_us
    weft.restart()
    weft.clock.advance("5m")
    assert weft.client.wait("low", [State.PREEMPTED]).reason == "PREEMPTED"
    weft.client.wait("urgent")


def test_a_stated_start_is_never_delayed_and_a_victim_runs_until_it(weft):
    fill(weft, ("low", 1600, "notice 5m"))
    assert not weft.client.create(urgent(800, "starting 2031-03-01T10:04Z")).admitted
    booking = weft.book(urgent(800, "starting 2031-03-01T10:30Z"))
    assert weft.client.wait("low").end_us == booking.start_us == weft.clock() + 30 * MINUTE


def test_a_victim_is_reprieved_if_the_preemptor_goes_away(weft):
    fill(weft, ("low", 1600, "notice 5m"))
    end_us = weft.client.get("low").end_us
    weft.book(urgent(800))
    weft.client.cancel("urgent")
    eventually(lambda: weft.client.get("low").end_us == end_us)
    weft.clock.advance("2h")
    weft.client.wait("low", [State.EXPIRED])


def test_an_elastic_victim_shrinks_and_grows_back(weft):
    fill(weft, ("low", 1600, "at least 400Gbps"))
    weft.book(urgent(800))
    assert weft.client.wait("low").held_bps == (800 * G,)
    weft.client.cancel("urgent")
    eventually(lambda: weft.client.get("low").held_bps == (1600 * G,))


def test_a_refused_batch_displaces_nobody(weft):
    fill(weft, ("low", 1600, "priority 0"))
    rules = weft.rules()
    decisions = weft.client.create_batch(
        [urgent(800), intent("9 Tbps between A and B for 1h, over udp port 9")]
    )
    assert [each.admitted for each in decisions] == [False, False]
    assert (preempted(weft), weft.rules()) == (set(), rules)
    assert not weft.client.create(intent("1 Gbps between A and B for 1h, over udp port 9")).admitted


def test_an_amendment_may_preempt(weft):
    fill(weft, ("low", 800, "priority 0"))
    weft.book(urgent(800))
    assert weft.client.amend("urgent", bandwidth_bps=1200 * G).admitted
    assert preempted(weft) == {"low"}


def test_a_notice_cannot_hold_off_preemption_for_ever(weft):
    with pytest.raises(InputError, match="at most 1h"):
        fill(weft, ("low", 1600, "notice 2h"))


def test_the_command_previews(weft):
    fill(weft, ("low", 1600, "notice 5m"))
    asked = "800Gbps between A and B for 1h, over tcp, priority 1"
    shown = run("advise", "preemption", asked, "--json", home=weft.home).json
    assert [(each["name"], each["preempted"]) for each in shown["victims"]] == [("low", shown["start"])]
    assert (
        "low (tenant default, priority 0) ends at" in run("advise", "preemption", asked, home=weft.home).out
    )
    assert run("advise", "preemption", asked.replace("priority 1", "priority 0"), home=weft.home).status == 3
