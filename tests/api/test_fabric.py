"""Status, explanations, traces, rules and the twin's traffic, over real gRPC."""

import pytest

from intents import InputError
from intents.client.errors import FailedPrecondition
from intents.client.fabric import Packet
from intents.client.twin import Flow

G = 10**9
JOB = "1.2 Tbps between gpu[01-04] and gpu[09-12] for 2h"


def flows(senders, rate_bps, each, ignores_loss=False):
    packets = (
        Packet(f"gpu{k:02}", f"gpu{k + 8:02}", source_port=40000 + n, destination_port=5201, dscp=26)
        for k in senders
        for n in range(each)
    )
    return [Flow(packet, rate_bps // each, ignores_loss) for packet in packets]


def test_a_booking_holds_under_a_flood_that_forges_its_dscp(weft):
    job, rival = flows(range(1, 5), 300 * G, 64), flows(range(5, 9), 400 * G, 64, ignores_loss=True)
    weft.settle()
    assert sum(weft.client.twin.offer(job + rival)[: len(job)]) < 800 * G
    weft.book(JOB)
    delivered = weft.client.twin.offer(job + rival)
    assert sum(delivered[: len(job)]) >= 0.95 * 1200 * G
    assert sum(delivered) >= 0.95 * 1600 * G
    assert weft.client.twin.offer([]) == []


def test_a_trace_follows_the_installed_rules(weft):
    weft.book(JOB)
    booked, other = (weft.client.fabric.trace(Packet(source, "gpu09:1")) for source in ("gpu01", "gpu05"))
    assert [hop.switch.rstrip("1234") for hop in booked.hops] == ["leaf", "spine", "leaf"]
    assert (booked.delivered, booked.intent, booked.hops[1].queue) == (True, "job", "booked")
    assert (other.delivered, other.intent, other.hops[1].queue) == (True, "", "best effort")
    weft.call(lambda _: weft.twin.drivers[weft.node("leaf2")].wipe())
    assert weft.client.fabric.trace(Packet("gpu01", "gpu09")).drop_reason == "CLOSED_PORT"


def test_a_bad_packet_names_its_field(weft):
    for packet, complaint in {
        Packet("gpu1", "gpu09"): "source: .*did you mean 'gpu01'",
        Packet("gpu01", "A"): "destination: 'A' is 8 hosts",
        Packet("gpu01:2", "gpu09"): "has no NIC 2",
        Packet("gpu01", "leaf1"): "is a switch",
        Packet("gpu01", "gpu01"): "the source itself",
        Packet("", "gpu01"): "give a host",
        Packet("gpu01", "gpu09", dscp=64): "dscp: must be from 0 to 63",
    }.items():
        with pytest.raises(InputError, match=complaint):
            weft.client.fabric.trace(packet)
    with pytest.raises(InputError, match=r"flows\[0\].offered_bps"):
        weft.client.twin.offer([Flow(Packet("gpu01", "gpu09"), -1)])


def test_an_explanation_is_what_the_switches_hold(weft):
    weft.book(JOB)
    explanation = weft.client.fabric.explain("job")
    assert all(rule in weft.client.fabric.rules(rule.switch) for rule in explanation.rules)
    assert {rule.table for rule in explanation.rules} == {
        "classifier",
        "sender",
        "route",
        "receiver",
        "floor",
        "peer",
    }
    uplinks = [
        queue for queue in explanation.queues if queue.link.startswith("leaf1") and "spine" in queue.link
    ]
    assert sum(queue.booked_bps for queue in uplinks) == 1200 * G
    assert {hop.next_switch[:5] for hop in explanation.paths if hop.switch == "leaf1"} == {"spine"}
    weft.client.cancel("job")
    assert weft.client.fabric.explain("job").paths == explanation.paths


def test_a_switch_that_is_out_of_reach_is_named(weft):
    weft.settle()
    weft.call(lambda _: weft.twin.set_reachable(weft.node("spine2"), False))
    status = weft.client.fabric.status()
    assert (status.switches_in_sync, status.problems) == (5, {"spine2": "spine2 does not answer"})
    with pytest.raises(FailedPrecondition, match="spine2 does not answer"):
        weft.client.fabric.rules("spine2")
    with pytest.raises(InputError, match="did you mean 'spine3'"):
        weft.client.fabric.rules("Spine3")
