"""Tables are booked as the twin's switches really fill them, and the twin refuses a rule too many."""

import random
from contextlib import suppress
from dataclasses import replace

import pytest

from controller.compiler.desired import DesiredState
from controller.devices.twin.checks import Occupancy
from controller.model.grant import Grant
from controller.model.resolve import make_request
from controller.planning.admission.planner import Planner
from intents import Balancing, Hose, Intent, Match, PortRange, State
from intents.errors import InputError
from tests.support.fabrics import HOUR_US, build, random_intent
from tests.support.healing import GBPS, cut, mend, standing
from tests.support.tenants import CABLING, topology


def small_tables(leaves=2, **space):
    hosts = [(f"h{n + 1}", f"leaf{n // 2 + 1}", 400) for n in range(2 * leaves)]
    trunks = [(f"leaf{n + 1}", f"spine{k}", 400) for n in range(leaves) for k in (1, 2, 3)]
    return build(hosts + trunks, switches={b: {"table_space": space} for _, b, _ in hosts + trunks})


def on_ports(first, last, name="", source="h2", **fields):
    demand = Hose(source, "h4", 1, Match(17, None, PortRange(first, last)))
    return Intent(name=name, demands=(demand,), duration_us=HOUR_US, **fields)


def test_grants_that_share_their_routes_and_groups_take_room_for_them_once(start_weft):
    weft = start_weft(small_tables(routes=8, groups=2))
    for port in range(20):
        assert weft.book(on_ports(port, port, balancing=Balancing.PACKET)).state is State.ACTIVE


def test_a_refusal_names_the_twenty_that_take_most(start_weft):
    client = start_weft(small_tables(classifiers=32)).client
    for port in range(27):
        assert client.create(on_ports(port, port, f"small{port}")).admitted
    assert client.create(on_ports(101, 104, "large")).admitted
    decision = client.create(on_ports(99, 99))
    assert (decision.reason, decision.bottleneck) == ("TABLE_SPACE", "leaf1 classifiers")
    assert len(decision.blockers) == 20 and decision.blockers[0] == "large"


def test_bookings_get_only_the_entries_that_standing_fences_leave(start_weft):
    cabling = CABLING.replace('"leaf[1-2]": {}', '"leaf[1-2]": {table_space: {classifiers: 96}}')
    weft, admitted = start_weft(topology(cabling=cabling)), 0
    while True:
        demand = Hose("gpu01", "gpu07", 1, Match(17, None, PortRange(admitted, admitted)))
        decision = weft.client.create(Intent(demands=(demand,), duration_us=HOUR_US), tenant="acme")
        if not decision.admitted:
            break
        admitted += 1
        weft.client.wait(decision.name, tenant="acme", timeout_s=20)
    assert decision.reason == "TABLE_SPACE" and admitted > 10


def test_others_can_shrink_and_be_repaired_while_one_tenant_fills_the_tables(start_weft):
    weft = start_weft(small_tables(classifiers=16, meters=64))
    match = Match(17, None, PortRange(0, 62))
    weft.book(Intent(name="job", demands=(Hose("h1", "h3", 300 * GBPS, match),), duration_us=HOUR_US))
    port = 0
    while weft.client.create(on_ports(port, port)).admitted:
        port += 1
    assert port == 9
    assert weft.client.amend("job", bandwidth_bps=200 * GBPS).admitted
    for spine in ("spine1", "spine2", "spine3"):
        cut(weft, spine)
        assert {each.state for each in weft.client.bookings()} == {State.ACTIVE}
        mend(weft, spine)
    assert standing(weft) == (State.ACTIVE, 200)


def test_a_repair_has_room_that_admission_may_not_use(start_weft):
    """With a sender gone, the job's classifier names other ports, and goes in beside the old one."""
    weft = start_weft(small_tables(classifiers=16))
    match = Match(6, None, None)
    weft.book(Intent(name="job", demands=(Hose("h[1-2]", "h3", 200 * GBPS, match),), duration_us=HOUR_US))
    port = 0
    while weft.client.create(on_ports(port, port, source="h1")).admitted:
        port += 1
    assert port == 14
    cut(weft, "h2 leaf1")
    assert weft.client.get("job").grant_version == 2 and standing(weft)[1] > 0
    mend(weft, "h2 leaf1")
    assert standing(weft) == (State.ACTIVE, 200)


@pytest.mark.parametrize("seed", range(3))
def test_no_table_overflows_at_any_time(seed):
    luck, fabric = random.Random(seed), small_tables(4, routes=20, groups=5, classifiers=40)
    planner, grants, refused = Planner(fabric), {}, 0
    for number in range(1, 50):
        asked = random_intent(luck, fabric, protect=0.2)
        match = Match(17, None, PortRange(number, number))
        demands = tuple(replace(each, bandwidth_bps=GBPS, match=match) for each in asked.demands)
        request = make_request(number, replace(asked, demands=demands), 0)
        with suppress(InputError):
            if isinstance(outcome := planner.decide(request, 0, offers=False), Grant):
                planner.book(request, grants.setdefault(number, outcome))
            else:
                refused += outcome.reason == "TABLE_SPACE"
        if grants and number % 7 == 0:
            planner.release(grants.pop(luck.choice(sorted(grants))).number)
    assert refused and len(grants) > 10
    for instant in {grant.window.start_us for grant in grants.values()}:
        desired = DesiredState(fabric)
        for grant in (each for each in grants.values() if each.window.contains(instant)):
            desired.install(grant)
        for switch in fabric.switches.tolist():
            occupancy = Occupancy()
            for rule in desired.state(switch).values():
                occupancy.add(rule, 1)
            assert not occupancy.overflow(fabric.space(switch))
