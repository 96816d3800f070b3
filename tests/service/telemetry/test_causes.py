"""A report names what held a job back, and clears the network only if nothing did."""

from dataclasses import replace

import pytest
from pytest import approx

from controller.model.counters import QueueCount
from controller.service.state.status import Effect
from intents.client.fabric import Packet
from intents.model import Assurance
from tests.support.cli import run
from tests.support.healing import cut
from tests.support.telemetry import GBPS, THREE_LEAVES, elapse, flow, link, offer

RING_HOSTS = ["gpu01", "gpu05", "gpu09", "gpu02"]
RING = f"ring 100Gbps on {','.join(RING_HOSTS)} for 2h"


def ring(weft, gbps=None, hosts=RING_HOSTS):
    return [flow(weft, a, b, gbps) for a, b in zip(hosts, hosts[1:] + hosts[:1], strict=True)]


def spine_of(weft, source, destination, port=49152):
    return weft.client.fabric.trace(Packet(source, destination, 6, port, 5201)).hops[1].switch


def via(weft, spine, source, destination, gbps=None, **fields):
    port = next(port for port in range(1024, 1200) if spine_of(weft, source, destination, port) == spine)
    return flow(weft, source, destination, gbps, source_port=port, **fields)


def flood(weft, spine, source, destination):
    return via(weft, spine, source, destination, 400, elastic=False)


def other(spine):
    return "spine2" if spine == "spine1" else "spine1"


def report_after(weft, flows, seconds=4):
    offer(weft, flows)
    elapse(weft, seconds)
    return weft.client.telemetry.report("job")


def causes(report):
    assert "not the network" not in report.summary
    assert all(each.message in report.summary for each in report.hindrances)
    return [each.cause if each.proven else f"{each.cause}?" for each in report.hindrances]


def is_cleared(report):
    return (report.verdict, report.hindrances) == ("SENT_LITTLE", ()) and "not the network" in report.summary


@pytest.mark.parametrize("elastic", [True, False])
def test_a_job_at_its_limit_is_held_back_by_it(weft, elastic):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h", limit=150 * GBPS)
    report = report_after(weft, [flow(weft, "gpu01", "gpu05", 300, elastic=elastic)])
    assert (report.verdict, causes(report)) == ("HELD_BACK", ["LIMIT"])
    [direction] = report.directions
    assert (direction.delivered_bps, direction.borrowed_bps) == approx((150 * GBPS, 50 * GBPS))
    assert report.advice.endswith(f"at least `bandwidth: {150 if elastic else 300} Gbps`.")


def test_one_nic_at_the_limit_is_not_hidden_by_a_low_mean(weft):
    weft.book("400 Gbps from gpu[01-04] to gpu[05-08] for 2h", limit="booked")
    report = report_after(weft, [flow(weft, "gpu01", "gpu05")])
    assert (report.verdict, causes(report)) == ("HELD_BACK", ["LIMIT"])


def test_a_job_well_below_its_limit_is_cleared(weft):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h", limit="booked")
    assert is_cleared(report_after(weft, [flow(weft, "gpu01", "gpu05", 50)]))


def test_a_job_that_borrows_an_idle_fabric_is_shown_what_it_borrowed(weft):
    weft.book(RING)
    report = report_after(weft, ring(weft))
    assert (report.verdict, causes(report)) == ("DELIVERED", [])
    assert report.directions[0].borrowed_bps == approx(4 * 300 * GBPS)
    assert "borrowed 1.2 Tbps" in report.summary


def test_one_sender_kept_to_its_floor_by_a_flood_is_not_hidden_by_a_low_mean(weft):
    weft.book("400 Gbps from gpu[01-02] to gpu[05-06] for 2h")
    spine = spine_of(weft, "gpu01", "gpu05")
    report = report_after(weft, [flow(weft, "gpu01", "gpu05"), flood(weft, spine, "gpu03", "gpu07")])
    assert (report.verdict, causes(report)) == ("HELD_BACK", ["FLOOR"])
    assert spine in report.hindrances[0].place and "best effort" in report.summary


@pytest.mark.parametrize("elastic", [True, False])
def test_three_hashed_flows_on_two_spines_are_a_collision(weft, elastic):
    weft.book("780 Gbps from gpu[01-03] to gpu[05-07] for 2h", assurance=Assurance.STATISTICAL)
    flows = [flow(weft, f"gpu0{n}", f"gpu0{n + 4}", 260, elastic=elastic) for n in (1, 2, 3)]
    report = report_after(weft, flows)
    assert (report.verdict, causes(report)) == ("STARVED", ["COLLISION"])
    assert "spine" in report.hindrances[0].place


def test_a_hashed_flow_above_a_links_floor_under_a_flood_is_a_collision(weft):
    weft.book("400 Gbps from gpu01 to gpu05 for 2h", assurance=Assurance.STATISTICAL)
    report = report_after(
        weft, [via(weft, "spine1", "gpu01", "gpu05"), flood(weft, "spine1", "gpu03", "gpu07")]
    )
    assert report.directions[0].delivered_bps < 380 * GBPS
    assert (report.verdict, causes(report)) == ("STARVED", ["COLLISION"])


def test_a_nic_that_fills_its_own_path_while_others_dawdle_is_no_collision(weft):
    weft.book("100 Gbps among gpu01,gpu05,gpu09 for 2h")
    flows = [
        flow(weft, "gpu01", "gpu05"),
        flow(weft, "gpu05", "gpu09", 200),
        flow(weft, "gpu09", "gpu01", 200),
    ]
    report = report_after(weft, flows)
    assert (report.verdict, causes(report)) == ("DELIVERED", [])


def test_flows_that_share_a_link_above_their_floors_are_a_collision(weft):
    weft.book("150 Gbps from gpu[01-03] to gpu[05-07] for 2h")
    report = report_after(weft, [flow(weft, f"gpu0{n}", f"gpu0{n + 4}") for n in (1, 2, 3)])
    assert (report.verdict, causes(report)) == ("HELD_BACK", ["COLLISION"])


def test_a_job_whose_status_says_collisions_is_not_cleared(weft):
    weft.book(RING, assurance=Assurance.STATISTICAL)
    number = weft.controller.cache.number_by_name["default", "job"]
    weft.call(
        lambda c: c.transact(lambda tx: tx.set_condition(number, "COLLISIONS", "no room", Effect.DEGRADE))
    )
    # The status clears after three seconds without a collision.
    report = report_after(weft, ring(weft, 50), 2)
    assert (report.verdict, causes(report)) == ("STARVED", ["COLLISION"])


def test_a_ring_that_lost_a_nic_is_broken_then_and_afterwards(weft):
    weft.book(RING)
    report_after(weft, ring(weft, 100))
    cut(weft, "gpu09:1")
    report = report_after(weft, ring(weft, 100))
    assert (report.verdict, report.directions[0].verdict) == ("BROKEN", "BROKEN")
    assert causes(report)[0] == "CUT_OFF"
    assert (report.hindrances[0].place, report.hindrances[0].seconds) == ("gpu09", 4)
    assert [each.verdict for each in weft.client.telemetry.load().intents] == ["BROKEN"]
    weft.client.cancel("job")
    weft.restart()
    assert weft.client.telemetry.report("job").verdict == "BROKEN"


def test_a_ring_that_stalls_for_a_lost_leaf_is_not_called_idle(weft):
    weft.book(RING)
    for spine in ("spine1", "spine2"):
        cut(weft, f"leaf3:{weft.fabric.link_port[link(weft, 'leaf3', spine)]}")
    report = report_after(weft, [])
    assert (report.verdict, causes(report), report.hindrances[0].place) == ("BROKEN", ["CUT_OFF"], "gpu09")


def test_a_ring_with_a_silent_rank_is_broken(weft):
    weft.book(RING)
    report = report_after(weft, ring(weft, 100)[1:])
    assert (report.verdict, causes(report), report.hindrances[0].place) == (
        "BROKEN",
        ["SILENT_RANK"],
        "gpu01",
    )


def test_one_pair_that_vanishes_is_not_hidden_by_the_others_borrowing(weft):
    hosts = [f"gpu{n:02}" for n in range(1, 13)]
    weft.book("ring 100Gbps on gpu[01-12] for 2h")
    lossy = link(weft, spine_of(weft, "gpu12", "gpu01"), "leaf1")
    weft.call(lambda _: weft.twin.set_loss(lossy, 0.7))
    report = report_after(weft, [each._replace(elastic=False) for each in ring(weft, 200, hosts)], 3)
    assert report.directions[0].delivered_bps > report.directions[0].promised_bps
    assert report.verdict == "STARVED"


@pytest.mark.parametrize("booked_gbps", [0, 30, 100])
def test_congestion_on_a_direction_that_it_did_not_book_holds_it_back(weft, booked_gbps):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    spine = spine_of(weft, "gpu05", "gpu01")
    flows = [flow(weft, "gpu05", "gpu01"), flood(weft, spine, "gpu06", "gpu02")]
    report = report_after(weft, flows + [flow(weft, "gpu01", "gpu05", booked_gbps)] * bool(booked_gbps))
    assert (report.verdict, causes(report)) == ("HELD_BACK", ["UNBOOKED"])
    assert spine in report.hindrances[0].place
    assert [each.source for each in report.outside] == ["gpu05"]


def test_a_ring_whose_library_chose_other_pairs_is_held_back_by_a_flood_on_them(weft):
    weft.book(RING)
    flows = [flow(weft, "gpu01", "gpu09"), flood(weft, spine_of(weft, "gpu01", "gpu09"), "gpu06", "gpu10")]
    report = report_after(weft, [*ring(weft, 20), *flows])
    assert (report.verdict, causes(report)) == ("HELD_BACK", ["UNBOOKED"])
    assert "`among`" in report.advice


def test_traffic_to_another_host_that_is_starved_to_almost_nothing_is_not_cleared(weft):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    spine = spine_of(weft, "gpu01", "gpu09")
    rival = flood(weft, spine, "gpu06", "gpu10")._replace(rate_bps=399.9 * GBPS)
    report = report_after(weft, [flow(weft, "gpu01", "gpu05", 30), flow(weft, "gpu01", "gpu09"), rival])
    assert 0 < report.outside_bps < GBPS
    assert (report.verdict, causes(report)) == ("UNCERTAIN", ["UNBOOKED?"])


@pytest.mark.parametrize("booked_gbps", [30, 90])
@pytest.mark.parametrize(
    ("destination", "rival"), [("gpu09", ("gpu06", "gpu10")), ("gpu06", ("gpu09", "gpu06"))]
)
def test_traffic_to_another_host_that_is_starved_to_nothing_is_not_cleared(
    weft, destination, rival, booked_gbps
):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    starved, rival = (
        flow(weft, "gpu01", destination),
        flood(weft, spine_of(weft, "gpu01", destination), *rival),
    )
    flows = [flow(weft, "gpu01", "gpu05", booked_gbps), starved, rival]
    assert weft.call(lambda _: weft.twin.carry(flows)).delivered_bps[1] == 0
    report = report_after(weft, flows)
    assert (report.verdict, causes(report)) == ("UNCERTAIN", ["UNBOOKED?"])


def test_a_pair_that_is_in_none_of_a_jobs_phases_is_followed_off_its_booked_links(weft, tmp_path):
    # The neighbour leaves room for the job's pipeline, but not for every pairing.
    (path := tmp_path / "job.yaml").write_text(
        "- {name: neighbour, between: [gpu04, gpu08], bandwidth: 400Gbps, duration: 2h}\n"
        "- {name: job, hosts: 'gpu[01-03,05-07]', parallelism: {pipeline: 6},"
        " bandwidth: 300Gbps, duration: 2h}"
    )
    assert run("intent", "submit", path, home=weft.home).status == 0
    weft.client.wait("job")
    # As if its leaves had no room for more pins.
    weft.controller.installer._learned_pins = lambda _: None
    spine = spine_of(weft, "gpu02", "gpu06")
    report = report_after(weft, [flow(weft, "gpu02", "gpu06", 100), flood(weft, spine, "gpu09", "gpu08")])
    assert "UNBOOKED?" in causes(report)
    assert next(each.seconds for each in report.hindrances if each.cause == "UNBOOKED") == 4


def test_acknowledgements_within_the_control_share_are_not_held_back(weft):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    flows = [flow(weft, "gpu01", "gpu05", 50), flow(weft, "gpu05", "gpu01", 2)]
    assert is_cleared(
        report_after(weft, [*flows, flood(weft, spine_of(weft, "gpu05", "gpu01"), "gpu06", "gpu02")])
    )


@pytest.mark.parametrize("destination", ["gpu01", "gpu09"])
def test_a_flood_that_its_unbooked_traffic_does_not_touch_is_not_blamed(weft, destination):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    rival = flood(weft, other(spine_of(weft, "gpu05", "gpu01")), "gpu06", "gpu02")
    if destination == "gpu09":
        rival = flood(weft, "spine1", "gpu10", "gpu02")
    flows = [flow(weft, "gpu01", "gpu05", 50), flow(weft, "gpu05", destination, 100), rival]
    assert is_cleared(report_after(weft, flows))


def test_an_idle_job_under_a_flood_is_idle(weft):
    weft.book(RING)
    report = report_after(
        weft, [flood(weft, spine, f"gpu0{n}", "gpu07") for n, spine in ((3, "spine1"), (4, "spine2"))]
    )
    assert (report.verdict, report.hindrances) == ("IDLE", ())


def test_a_light_job_beside_a_greedy_booking_and_a_flood_is_cleared(weft):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    weft.book("200 Gbps from gpu02 to gpu05 for 2h", "greedy")
    flows = [flow(weft, "gpu01", "gpu05", 40), flow(weft, "gpu02", "gpu05")]
    assert is_cleared(report_after(weft, [*flows, flow(weft, "gpu06", "gpu05", 400, elastic=False)]))
    assert causes(weft.client.telemetry.report("greedy")) == ["FLOOR"]


def test_a_run_too_short_to_judge_says_so(weft):
    weft.book(RING)
    report = report_after(weft, ring(weft, 50), 0.5)
    assert (report.verdict, causes(report)) == ("UNCERTAIN", [])
    assert "too short" in report.summary and report.demands[0].at_least


def test_a_switch_that_does_not_count_its_queues_cannot_clear_the_network(weft):
    weft.book("100 Gbps from gpu01 to gpu05 for 2h")
    driver = weft.twin.drivers[weft.node("leaf2")]
    read = driver.counters

    async def without_drops():
        sample = await read()
        return replace(sample, queues={key: QueueCount(*count[:2]) for key, count in sample.queues.items()})

    driver.counters = without_drops
    report = report_after(weft, [flow(weft, "gpu01", "gpu05", 50)])
    assert (report.verdict, causes(report)) == ("UNCERTAIN", ["UNSEEN?"])


def test_a_job_whose_leaves_were_mostly_unread_is_not_cleared(weft):
    weft.book(RING)
    assert is_cleared(report_after(weft, ring(weft, 50), 2))
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf2"), False))
    elapse(weft, 4)
    report = weft.client.telemetry.report("job")
    assert report.verdict == "UNCERTAIN" and "read for only 2.0 s" in report.summary


def test_what_a_job_sent_after_the_last_reading_is_in_its_report(start_weft):
    weft = start_weft(THREE_LEAVES, counter_interval_s=0.4)
    weft.book(RING)
    offer(weft, ring(weft, 50))
    elapse(weft, 0.5)
    offer(weft, ring(weft, 300))
    weft.clock.advance(250_000)
    weft.client.cancel("job")
    report = run("intent", "report", "job", "--json", home=weft.home).json
    assert report["directions"][0]["observed_s"] == 0.75
    assert report["demands"][0]["enough_bps"] == 300 * GBPS
