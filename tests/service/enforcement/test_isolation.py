import pytest

from controller.devices.twin import OfferedFlow
from intents import Collective, Intent, Pattern
from tests.support.controller import intent

CLUSTER = "ring 100Gbps on gpu[01-02,09-10] for 1h, isolated"


def reaches(weft, source, destination):
    nics = [int(weft.fabric.nics_of(weft.node(host))[0]) for host in (source, destination)]
    weft.settle()
    return weft.call(lambda _: weft.twin.carry([OfferedFlow(*nics)])).delivered_bps[0] > 0


def test_only_members_reach_an_isolated_cluster_until_it_ends(weft):
    weft.book(CLUSTER)
    assert reaches(weft, "gpu01", "gpu10")
    assert not reaches(weft, "gpu03", "gpu01")
    assert not reaches(weft, "gpu03", "gpu09")
    assert reaches(weft, "gpu03", "gpu11")
    weft.client.cancel("job")
    assert reaches(weft, "gpu03", "gpu01")


def test_a_host_whose_traffic_stays_in_its_scale_up_domain_is_a_member_too(weft):
    ring = Collective(Pattern.RING, "gpu[01-03,09-11]", 10**11, scale_up_domain=3)
    weft.book(Intent(name="job", demands=(ring,), until_cancelled=True, isolate=True))
    assert reaches(weft, "gpu02", "gpu09")
    assert not reaches(weft, "gpu04", "gpu02")


@pytest.mark.parametrize("order", [1, -1])
def test_nothing_is_booked_through_a_fence(weft, order):
    first, second = [CLUSTER, "1 Gbps between gpu03 and gpu09 for 1h"][::order]
    end_us = weft.book(first, "first").end_us
    decision = weft.client.create(intent(second))
    assert (decision.reason, decision.blockers, decision.earliest_start_us) == (
        "ISOLATED",
        ("first",),
        end_us,
    )
    weft.book("1 Gbps between gpu01 and gpu09 for 1h", "inside")
