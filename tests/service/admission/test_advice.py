from dataclasses import replace

import pytest

from controller.topology import shapes
from intents import Dimension, InputError, Intent, Job, Parallelism
from intents.syntax import hostlist
from tests.support.cli import run
from tests.support.controller import intent

G = 10**9
HOUR = 3600 * 10**6
RING = intent("ring 400Gbps on job for 1h")


def hosts(placement):
    return hostlist.expand(placement.hosts)


def test_a_job_gets_the_smallest_rack_that_holds_it_and_nothing_changes(weft):
    best = weft.client.advice.place(RING, "gpu[01-08,12-16]", 4)[0]
    assert (best.hosts, best.decision.admitted, best.fabric_load_bps) == ("gpu[12-15]", True, 0)
    assert list(weft.client.bookings()) == []


def test_rank_order_makes_a_ring_fit_that_does_not_as_given(weft):
    zigzag = ",".join(f"gpu{n:02},gpu{n + 8:02}" for n in range(1, 9))
    best, *_, worst = weft.client.advice.place(RING, zigzag, 16)
    assert (worst.decision.admitted, worst.bandwidth_bps) == (False, 200 * G)
    assert (best.fabric_load_bps, sorted(hosts(best))) == (4 * 400 * G, hostlist.expand("gpu[01-16]"))
    weft.book(replace(RING, groups={"job": best.hosts}))


def test_the_heaviest_dimension_stays_inside_the_racks(weft):
    dimensions = (Dimension(Parallelism.PIPELINE, 2, 10 * G), Dimension(Parallelism.DATA, 8, 300 * G))
    job = Intent(demands=(Job("job", dimensions),), duration_us=HOUR)
    best = weft.client.advice.place(job, "gpu[01-16]")[0]
    assert {host <= "gpu08" for host in hosts(best)[0::2]} in ({True}, {False})
    assert best.fabric_load_bps == 16 * 2 * 10 * G


def test_a_job_goes_where_the_links_are_free(start_weft):
    weft = start_weft(shapes.leaf_spine(leaves=4, spines=1, hosts_per_leaf=3))
    weft.book("400Gbps between gpu01 and gpu04 for 2h", "rival")
    best = weft.client.advice.place(RING, "gpu[02-03,05-06,08-09,11-12]", 4)[0]
    assert (best.decision.admitted, sorted(hosts(best))) == (True, hostlist.expand("gpu[08-09,11-12]"))


def test_on_a_torus_a_ring_runs_between_neighbours(start_weft):
    weft = start_weft(shapes.torus(sides=(8,)))
    best = weft.client.advice.place(RING, "gpu[1,5,3,7,2,6,4,8]", 8)[0]
    assert best.fabric_load_bps == 8 * 400 * G


def test_labelled_hosts_are_used_only_when_there_are_no_others(weft):
    advice = weft.client.advice
    assert advice.place(RING, "gpu[01-16]", 4, avoid=["rack=r1", "health=bad"])[0].hosts == "gpu[09-12]"
    assert advice.place(RING, "gpu[01-10]", 4, avoid="rack=r1")[0].avoided_hosts == 2


def test_candidates_are_ranked(weft):
    weft.book("400Gbps between gpu15 and gpu16 for 2h", "rival")
    candidates = ["gpu[13-16]", "gpu[01,09,02,10]", "gpu[07-10]", "gpu[01-04]"]
    ranked = weft.client.advice.rank(RING, candidates)
    assert [each.candidate for each in ranked] == [3, 2, 1, 0]
    assert ranked[-1].decision.blockers == ("rival",)


def test_the_earliest_window_can_be_booked(weft):
    end_us = weft.book(name="first").end_us
    opening = weft.client.advice.window(intent())
    assert (opening.start_us, opening.end_us) == (end_us, end_us + 2 * HOUR)
    weft.book(intent(start_us=opening.start_us))
    assert weft.client.advice.window(intent("9 Tbps between A and B for 1h")).start_us is None


@pytest.mark.parametrize(
    ("asked", "arguments", "cause"),
    [
        (RING, ("gpu[01-03]", 4), "only 3 are free"),
        (RING, ("gpu[01-03]",), "how many hosts"),
        (RING, ("gpu1", 2), "free_hosts: .*did you mean 'gpu01'"),
        (RING, ("", 2), "either the free hosts or candidates"),
        (intent(), ("A", 2), "name the group to place"),
    ],
)
def test_bad_questions_name_their_cause(weft, asked, arguments, cause):
    with pytest.raises(InputError, match=cause):
        weft.client.advice.place(asked, *arguments)


def test_the_commands(weft):
    ring = "ring 400Gbps on job for 1h"
    shown = run("advise", "placement", ring, "--free", "gpu[06-16]", "--count", "3", "--json", home=weft.home)
    assert shown.json["placements"][0]["hosts"] == "gpu[06-08]"
    assert "gpu[01-02]" in run("advise", "placement", ring, "--candidate", "gpu[01-02]", home=weft.home).out
    weft.book()
    later = run("advise", "window", "1.6 Tbps between A and B for 2h", home=weft.home)
    assert "starting 2031-03-01T12:00:00Z" in later.out
    assert run("advise", "window", "9 Tbps between A and B for 2h", home=weft.home).status == 3
