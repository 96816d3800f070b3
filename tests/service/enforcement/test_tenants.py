"""What tenants' tokens can do to each other, through a whole controller."""

from contextlib import ExitStack
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from controller.model.classifiers import peer_rules
from controller.model.fabric import TableSpace, Tenancy
from controller.planning.placement.request import vacancy_of
from controller.topology import generate
from intents.client.errors import PermissionDenied
from intents.client.fabric import Packet
from intents.errors import InputError
from tests.support.access import client_as
from tests.support.cli import run
from tests.support.controller import fabric_of, intent
from tests.support.healing import delivered_gbps
from tests.support.telemetry import QUICK, elapse, flow, offer
from tests.support.tenants import ACME, CABLING, GLOBEX, allowed, reachable, topology


@pytest.fixture
def weft(start_weft):
    return start_weft(topology())


@pytest.fixture
def tenants(weft):
    with ExitStack() as stack:
        names = ("acme", "globex", "unlisted")
        yield SimpleNamespace(
            **{name: stack.enter_context(client_as(weft, "tenant", name)) for name in names}
        )


def book(client, text, name="job", **fields):
    decision = client.create(intent(text, name, **fields))
    assert decision.admitted, decision.message
    client.wait(name)


def open_pairs(weft):
    weft.settle()
    return weft.call(lambda controller: reachable(controller.fabric, controller.switches.twin))


def apply(weft, text):
    assert weft.client.healing.apply_topology(text).accepted
    assert run("status", "--wait", home=weft.home).status == 0
    return weft.controller.fabric


def test_fences_stand_with_no_intent_and_a_restart_rewrites_none(weft):
    found = open_pairs(weft)
    assert found == allowed(weft.fabric)
    assert {
        ("gpu01", "storage2"),
        ("storage2", "gpu01"),
        ("gpu09", "storage2"),
        ("storage2", "gpu09"),
    } < found
    assert found.isdisjoint({("gpu01", "gpu04"), ("gpu04", "gpu01"), ("gpu06", "gpu01")})
    weft.restart()
    assert open_pairs(weft) == found and weft.client.fabric.status().rules_written == 0


def test_nothing_that_a_tenant_books_amends_or_cancels_loosens_a_fence(weft, tenants):
    before = weft.rules()
    book(tenants.globex, "10 Gbps between gpu04 and storage2 for 1h")
    book(tenants.acme, "10 Gbps among gpu[01,07] for 1h, isolated")
    assert open_pairs(weft) == allowed(weft.fabric, isolated="gpu[01,07]")
    assert tenants.acme.amend("job", members=["gpu[02,07-08]"]).admitted
    assert open_pairs(weft) == allowed(weft.fabric, isolated="gpu[02,07-08]")
    assert tenants.acme.amend("job", members=["gpu[02,09]"]).reason == "NOT_YOUR_HOST"
    tenants.acme.cancel("job")
    tenants.globex.cancel("job")
    assert weft.rules() == before


def test_a_tenant_names_only_the_hosts_that_it_may_use(tenants):
    for client, text, fields, admitted in [
        (tenants.acme, "between gpu01 and gpu09", {}, False),
        (tenants.acme, "between gpu01 and gpu06", {}, False),
        (tenants.acme, "between gpu01 and mine", {"groups": {"mine": "gpu11"}}, False),
        (tenants.unlisted, "between gpu06 and gpu11", {"isolate": True}, False),
        (tenants.unlisted, "between gpu06 and gpu12", {"isolate": True}, True),
        (tenants.unlisted, "between gpu06 and storage2", {}, True),
        (tenants.acme, "between gpu01 and storage2", {"isolate": True}, False),
        (tenants.acme, "between gpu01 and storage[1-2]", {"limit": "booked"}, True),
        (tenants.acme, "between storage1 and storage2", {"limit": "booked"}, False),
        (tenants.acme, "among gpu01,storage[1-2]", {"limit": "booked"}, False),
        (tenants.acme, "among gpu01,storage[1-2]", {}, True),
        (tenants.acme, "between gpu01,storage1 and storage2", {}, True),
        (tenants.acme, "between storage1 and storage2", {}, False),
        (tenants.acme, "among storage[1-2]", {}, False),
        (tenants.unlisted, "between storage1 and storage2", {}, True),
    ]:
        decision = client.create(intent(f"1 Gbps {text} for 1h", **fields), validate_only=True)
        assert (decision.admitted, decision.reason) == (admitted, "" if admitted else "NOT_YOUR_HOST"), text
        assert "globex" not in decision.message


@pytest.mark.parametrize("shared", ["storage1", "storage[1-2]"])
def test_no_tenant_takes_the_traffic_between_shared_hosts(weft, tenants, shared):
    book(tenants.acme, f"1 Gbps among gpu01,{shared} for 1h")
    book(tenants.globex, f"2 Gbps among gpu04,{shared} for 1h")
    for host, gbps in (("gpu01", 1), ("gpu04", 2)):
        assert delivered_gbps(weft, [(host, "storage1")], 9) == gbps
        assert delivered_gbps(weft, [("storage1", host)], 9) == gbps
    replication = [("storage1", "storage2")]
    assert (delivered_gbps(weft, replication, 9), delivered_gbps(weft, replication, 9, False)) == (0, 9)
    weft.book("5 Gbps between storage1 and storage2 for 1h")
    assert delivered_gbps(weft, replication, 9) == 5
    assert {each.after_repair for each in weft.client.healing.what_if().deliveries} == {1}
    again = tenants.acme.create(intent("1 Gbps from storage1 to gpu01 for 1h", "again"))
    assert again.reason == "TRAFFIC_OVERLAP"


@pytest.mark.parametrize("pattern", ["ring", "all-to-all"])
def test_a_listed_tenants_collective_may_not_pair_shared_hosts(tenants, pattern):
    decision = tenants.acme.create(intent(f"{pattern} 1Gbps on gpu01,storage[1-2] for 1h"))
    assert decision.reason == "NOT_YOUR_HOST" and "among storage[1-2]" in decision.message


def test_fences_follow_the_topology(start_weft):
    weft = start_weft(CABLING)
    fabric = apply(weft, topology())
    assert open_pairs(weft) == allowed(fabric)
    owners = "gpu[01,03,07-08]", "gpu[02,04,09-10,13]"
    fabric = apply(weft, topology(*owners, CABLING.replace("-12]", "-13]")))
    assert open_pairs(weft) == allowed(fabric, owners)
    fabric = apply(weft, CABLING)
    assert open_pairs(weft) == allowed(fabric, ())


def test_fences_that_do_not_fit_are_refused_at_the_start(start_weft):
    fabric = fabric_of(topology())
    small = replace(fabric, space_overrides={fabric.node_by_name["leaf1"]: TableSpace(classifiers=8)})
    with pytest.raises(
        InputError, match=r"fences on leaf1 need \d+ classifier entries, and it has 8.*'acme'"
    ):
        start_weft(small)


def test_fences_that_do_not_fit_are_neither_applied_nor_planned(weft, tmp_path):
    cabling = CABLING.replace('"gpu[01-12]": {}', '"gpu[01-12]": {}, "x[001-200]": {}')
    cabling += '  - {a: "x[001-200]", b: leaf1, speed: 400Gbps}\n'
    alternate = ",".join(f"x{index:03}" for index in range(1, 201, 2))
    (file := tmp_path / "fabric.yaml").write_text(topology(alternate, GLOBEX, cabling))
    for words in (("topology", "apply", file), ("plan", "--topology", file, "1G among x001,x003 for 1h")):
        ran = run(*words, home=weft.home)
        assert ran.status == 2 and "the fences on leaf1 need" in ran.err
    assert open_pairs(weft) == allowed(weft.fabric)


def test_a_tenant_traces_only_its_own_packets_and_sees_no_running_totals(weft, tenants):
    book(tenants.globex, "10 Gbps between gpu04 and gpu09 for 1h")
    book(tenants.acme, "10 Gbps between gpu01 and storage2 for 1h")
    for ends in [("gpu04", "gpu09"), ("gpu01", "gpu09"), ("storage1", "gpu09"), ("storage1", "storage2")]:
        with pytest.raises(PermissionDenied) as refused:
            tenants.acme.fabric.trace(Packet(*ends))
        assert refused.value.reason == "NOT_YOUR_HOST"
    assert weft.client.fabric.trace(Packet("gpu01", "gpu09")).drop_reason == "FENCED"
    traced = [
        rule for hop in tenants.acme.fabric.trace(Packet("gpu01", "storage2")).hops for rule in hop.rules
    ]
    for rules in (traced, tenants.acme.fabric.explain("job").rules):
        assert {rule.text.split()[1] for rule in rules if rule.table == "floor"} == {"job"}
    assert tenants.acme.fabric.status().rules_written == 0 < weft.client.fabric.status().rules_written


def test_a_report_does_not_show_what_shared_storage_sends_to_others(start_weft):
    weft = start_weft(topology(), **QUICK)
    with client_as(weft, "tenant", "acme") as acme:
        book(acme, "10 Gbps between gpu01 and storage2 for 1h")
        pairs = [("storage2", "gpu01"), ("storage2", "gpu04"), ("gpu01", "gpu02")]
        offer(weft, [flow(weft, *pair, 10) for pair in pairs])
        elapse(weft, 2)
        assert [each.source for each in acme.telemetry.report("job").outside] == ["gpu01"]


@pytest.mark.parametrize(
    ("words", "status"), [((), 0), (("--tenant", "acme"), 0), (("--tenant", "globex"), 3)]
)
def test_plan_applies_ownership_when_given_a_tenant(words, status):
    ran = run("plan", "--topology", "-", *words, "1G among gpu[01,07] for 1h", "--json", stdin=topology())
    assert ran.status == status and ("NOT_YOUR_HOST" in ran.out) == bool(status)


def test_placement_passes_over_the_hosts_of_others():
    fabric, job = fabric_of(topology()), intent("ring 1Gbps on job for 1h")
    vacancy = vacancy_of(fabric, job, "job", "gpu[01-12]", 4, np.zeros(0, np.int64), "acme")
    assert tuple(vacancy.free) == fabric_of(topology(ACME)).tenants["acme"].hosts
    with pytest.raises(InputError, match="only 3 are free and cabled, of those that the tenant 'globex' may"):
        vacancy_of(fabric, job, "job", "gpu[01-12]", 4, np.zeros(0, np.int64), "globex")


@pytest.mark.parametrize(("run_of", "all_covered"), [(16, True), (4, True), (1, False)])
def test_the_control_share_of_scattered_hosts_takes_in_no_other_tenant(run_of, all_covered):
    fabric = generate.leaf_spine(10, 1, 16)
    ours = np.arange(len(fabric.hosts)) // run_of % 2 == 0
    owners = {"us": fabric.hosts[ours], "them": fabric.hosts[~ours]}
    fabric = replace(fabric, tenants={name: Tenancy(tuple(hosts.tolist())) for name, hosts in owners.items()})
    members = np.flatnonzero(np.isin(fabric.nic_host, owners["us"][:: min(run_of, 2)]))
    prefixes = {rule.destination for rules in peer_rules(fabric, members).values() for rule in rules}
    covered = np.array([any(each.contains(address) for each in prefixes) for address in fabric.nic_address])
    assert np.isin(fabric.nic_host[covered], owners["us"]).all()
    assert covered[members].all() if all_covered else covered[members].sum() == 64
