"""What a change of labels, groups or owners does to the intents that name them."""

from dataclasses import replace

import pytest

from intents import State, read_intents
from intents.access import Quota
from intents.model import Collective, Pattern
from intents.syntax.writing import to_document
from tests.support.cli import run
from tests.support.controller import LEAF_SPINE, START_US, intent
from tests.support.healing import GBPS, apply, cut, delivered_gbps, mend

RING = ["gpu01", "gpu09", "gpu02", "gpu10"]
BASE = LEAF_SPINE.read_text()


def topology(ring="gpu[01,09,02,10]", more=""):
    return BASE + (f'  R: "{ring}"\n' if ring else "") + more


def order(weft):
    ran = run("intent", "env", "job", "--json", home=weft.home)
    return [host["name"] for host in ran.json["hosts"]]


def around(weft, hosts, gbps=100):
    return delivered_gbps(weft, list(zip(hosts, hosts[1:] + hosts[:1], strict=True)), gbps)


def told(weft):
    events = weft.controller.store.events(limit=1000)
    return [(each.kind, each.reason) for each in events if each.kind in ("REPLANNED", "MEMBERS_KEPT")]


@pytest.mark.parametrize(
    "new",
    [
        topology("gpu[10,02,09,01]"),
        topology("gpu[01-16]"),
        topology(""),
        topology(more='  gpu09: "gpu[03-04]"\n'),
    ],
    ids=["reordered", "grown", "deleted", "hidden"],
)
def test_a_running_ring_keeps_its_hosts_and_their_order(start_weft, new):
    weft = start_weft(topology())
    asked = weft.book("ring 100Gbps on R for 2h").intent
    assert apply(weft, new) == (0, {})
    assert order(weft) == RING and around(weft, RING) == 400
    assert weft.client.get("job").intent == asked and told(weft) == [("MEMBERS_KEPT", "STARTED")]


def test_kept_members_outlive_repairs_amendments_topologies_and_restarts(start_weft):
    weft = start_weft(topology())
    weft.book("ring 100Gbps on R for 2h")
    apply(weft, topology("gpu[03-06]"))
    for spine in ("spine1", "spine2", "spine3"):
        cut(weft, f"leaf1 {spine}")
    assert around(weft, RING) == 400
    mend(weft, "leaf1 spine1")
    assert weft.client.amend("job", bandwidth_bps=150 * GBPS, duration_us=10**10).admitted
    apply(weft, topology(""))
    weft.restart()
    weft.client.wait("job")
    assert order(weft) == RING and around(weft, RING, 150) == 600
    assert weft.client.amend("job", groups={"R": "gpu[05,13]"}).admitted
    assert order(weft) == ["gpu05", "gpu13"]


def test_relabelling_changes_neither_a_selectors_hosts_nor_their_domains(weft):
    ring = Collective(Pattern.RING, "rack in (r1, r2)", 100 * GBPS, scale_up_domain="rack")
    weft.book(replace(intent(), demands=(ring,)))
    assert apply(weft, BASE.replace("rack: r1", "row: r1")) == (0, {})
    assert weft.client.amend("job", bandwidth_bps=200 * GBPS).admitted and weft.client.wait("job")
    assert order(weft) == [f"gpu{k:02}" for k in range(1, 17)]
    assert delivered_gbps(weft, [("gpu08", "gpu09"), ("gpu16", "gpu01")], 200) == 400
    assert delivered_gbps(weft, [("gpu01", "gpu02")], 200) == 0


@pytest.mark.parametrize("fields", [{"follow_groups": True}, {"start_us": START_US + 10**6}])
def test_a_follower_or_one_yet_to_start_takes_the_new_order(start_weft, fields):
    weft = start_weft(topology())
    weft.book("ring 100Gbps on R for 2h", **fields)
    assert apply(weft, topology("gpu[10,02,09,01]")) == (0, {"job": "MOVED"})
    weft.clock.advance("1s")
    weft.client.wait("job")
    assert order(weft) == RING[::-1] and (around(weft, RING[::-1]), around(weft, RING)) == (400, 0)
    assert told(weft) == [("REPLANNED", "MOVED")]


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (topology("gpu[01,09,02,10,03]"), "RATE_QUOTA"),
        (topology("gpu[01,09,02,11]", "tenants: {other: {hosts: gpu11}}\n"), "NOT_YOUR_HOST"),
        (topology(""), "HOSTS_REMOVED"),
    ],
    ids=["quota", "owner", "deleted"],
)
def test_a_follower_that_is_refused_keeps_its_members_until_it_can_follow(start_weft, new, reason):
    weft = start_weft(topology())
    weft.client.access.set_quota(Quota(tenant="default", max_bandwidth_bps=400 * GBPS))
    weft.book("ring 100Gbps on R for 2h, following its groups")
    assert apply(weft, new) == (0, {"job": "KEPT"})
    assert order(weft) == RING and around(weft, RING) == 400 and told(weft) == [("MEMBERS_KEPT", reason)]
    assert apply(weft, topology("gpu[05,13]")) == (0, {"job": "MOVED"})
    assert order(weft) == ["gpu05", "gpu13"]


@pytest.mark.parametrize(
    ("new", "reason"),
    [
        (topology("gpu[01,09]", "tenants: {other: {hosts: gpu16}}\n"), "NOT_YOUR_HOST"),
        (topology("gpu[01,09]").replace("gpu[09-16]", "gpu[09-15]"), "HOSTS_REMOVED"),
    ],
    ids=["given away", "removed"],
)
def test_taking_a_running_rings_host_needs_force_and_ends_it(start_weft, new, reason):
    weft = start_weft(topology("gpu[01,09,16]"))
    weft.book("ring 100Gbps on R for 2h")
    assert apply(weft, new) == (3, {"job": "FAILED"}) and weft.client.get("job").state is State.ACTIVE
    assert apply(weft, new, "--force") == (0, {"job": "FAILED"})
    assert weft.client.get("job").reason == reason and delivered_gbps(weft, [("gpu01", "gpu09")], 100) == 0


def test_following_is_written_and_read_in_files(tmp_path):
    (file := tmp_path / "job.yaml").write_text("{among: A, bandwidth: 1G, duration: 1h, follow_groups: true}")
    (read,) = read_intents(file)
    assert read.follow_groups and to_document(read)["follow_groups"] is True
