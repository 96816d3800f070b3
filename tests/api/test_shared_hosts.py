"""Two RoCEv2 jobs on the same hosts, told apart by their DSCP."""

import copy
import pickle

import pytest

from intents import Match, PortRange
from intents.client.fabric import Packet
from intents.client.twin import Flow
from tests.support.controller import intent

G = 10**9


def job(gbps, dscp):
    return f"{gbps} Gbps from gpu01 to gpu09 for 1h over roce, limit booked" + f", dscp {dscp}" * bool(dscp)


def roce(dscp):
    return Packet("gpu01", "gpu09", 17, 49152 + dscp, 4791, dscp)


def test_each_job_gets_its_own_rate_also_after_a_restart(weft):
    weft.book(job(100, 24), "first")
    # The leaves write 26 on the packets of both.
    weft.book(job(250, 26), "second")
    for _ in range(2):
        delivered = weft.client.twin.offer([Flow(roce(dscp), 400 * G) for dscp in (24, 26)])
        assert delivered == pytest.approx([100 * G, 250 * G], rel=0.01)
        assert [weft.client.fabric.trace(roce(dscp)).intent for dscp in (24, 26, 25)] == [
            "first",
            "second",
            "",
        ]
        weft.restart()
        weft.settle()
    assert weft.client.get("first").intent.demands[0].match == Match(17, None, PortRange(4791, 4791), 24)


@pytest.mark.parametrize("dscp", [24, None])
def test_a_job_that_would_claim_the_same_packets_is_told_what_to_do(weft, dscp):
    weft.book(job(100, 24), "first")
    decision = weft.client.create(intent(job(100, dscp), "second"))
    assert (decision.reason, "its own `dscp`" in decision.message) == ("TRAFFIC_OVERLAP", True)


def test_a_match_without_a_dscp_is_still_a_tuple_of_three():
    plain, marked = Match(17), Match(17, dscp=0)
    assert (plain, plain.dscp, marked.dscp) == ((17, None, None), None, 0)
    assert repr(plain) == "Match(protocol=17, source_ports=None, destination_ports=None)"
    assert marked._replace(dscp=None) == plain == Match._make(plain) != marked == plain._replace(dscp=0)
    assert pickle.loads(pickle.dumps(marked)) == marked == copy.deepcopy(marked)
