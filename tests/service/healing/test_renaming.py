"""New names and new addresses, applied under running jobs."""

from pathlib import Path

import pytest

from controller.planning.calendar.table_entries import ROUTES
from intents import State
from tests.support.cli import run
from tests.support.controller import START_US, intent
from tests.support.healing import apply, cut, delivered_gbps, standing

OWN = (Path(__file__).parents[2] / "topology/cases/own-addresses.yaml").read_text()
TOR = OWN.replace('"leaf[1-2]"', '"tor1,leaf2"').replace("leaf1", "tor1")


def host_renamed(name, text=OWN):
    return text.replace("h[5-6]", f"h5,{name}").replace("a: h6", f"a: {name}")


def rules(weft):
    return {switch: dict(driver.rules) for switch, driver in weft.twin.drivers.items()}


def told(weft):
    return [
        each.kind
        for each in weft.controller.store.events(limit=1000)
        if each.kind in ("REPLANNED", "MEMBERS_KEPT")
    ]


@pytest.mark.parametrize("hosts", ["h[1,6]", "h1,spares"])
def test_renaming_a_leaf_and_a_host_changes_no_rule(start_weft, hosts):
    text = OWN.replace("acme: owner=acme", "spares: owner=spare")
    weft = start_weft(text)
    asked = weft.book(f"ring 100Gbps on {hosts} for 2h").intent
    before = rules(weft)
    text = text.replace('"leaf[1-2]"', '"tor1,leaf2"').replace("leaf1", "tor1")
    for name in ("h7", "h8", "h6", "h9"):
        assert apply(weft, host_renamed(name, text)) == (0, {})
        assert rules(weft) == before and delivered_gbps(weft, [(name, "h1")], 100) == 100
    assert told(weft) == [] and weft.client.get("job").intent == asked
    cut(weft, "tor1:3")
    weft.client.amend("job", bandwidth_bps=200 * 10**9)
    assert standing(weft)[1] == 200
    assert weft.client.ranks.of("job")[0].hosts[-1].name == "h9"


def test_a_scheduled_job_and_a_drain_follow_the_new_names(start_weft):
    weft = start_weft(OWN)
    weft.client.create(intent("100Gbps between h1 and h6 for 1h", start_us=START_US + 3600 * 10**6))
    assert run("drain", "leaf1:3", home=weft.home).status == 0
    assert apply(weft, host_renamed("h7", TOR)) == (0, {})
    assert standing(weft) == (State.SCHEDULED, 100)
    [drain] = weft.client.healing.health().drains
    assert "tor1:3" in drain.target


def test_a_corrected_address_takes_over_the_booking(start_weft):
    weft = start_weft(OWN.replace("172.16.1.3", "172.61.1.3"))
    weft.book("100Gbps between h2 and h6 for 2h")
    assert apply(weft, OWN) == (0, {})
    assert delivered_gbps(weft, [("h2", "h6"), ("h6", "h2")], 100) == 200
    assert weft.client.ranks.of("job")[0].hosts[0].nics[0].address == "172.16.1.3"


def test_other_hardware_at_the_same_address_does_not_inherit_the_booking(start_weft):
    weft = start_weft(OWN.replace("2.7}", "2.7, mac: '02:aa:00:00:00:01'}"))
    weft.book("100Gbps between h1 and h6 for 2h")
    new = host_renamed("h7").replace("2.7}", "2.7, mac: '02:aa:00:00:00:02'}")
    assert apply(weft, new) == (3, {"job": "FAILED"})
    assert apply(weft, new, "--force") == (0, {"job": "FAILED"})
    assert delivered_gbps(weft, [("h1", "h7")], 100) == 0
    assert delivered_gbps(weft, [("h1", "h7")], 100, booked=False) == 100


def with_ranges(text, count):
    """Pod ranges that take turns between h1 and h6, so that none of them aggregate."""
    for address, first in (("1.1", 0), ("2.7", 1)):
        ranges = ", ".join(f"10.244.{2 * step + first}.0/24" for step in range(count))
        text = text.replace(f"{address}}}", f"{address}, further_addresses: [{ranges}]}}")
    return text


def test_new_pod_ranges_are_counted_and_refused_if_a_jobs_rules_would_not_fit(start_weft):
    text = OWN.replace("spine1: {}", "spine1: {table_space: {routes: 32}}")
    weft = start_weft(text)
    weft.book("100Gbps between h1 and h6 for 2h")

    def routes_on_spine():
        [grant] = weft.controller.cache.grants.values()
        return grant.switch_space[-1, ROUTES]

    before = routes_on_spine()
    assert apply(weft, with_ranges(text, 2)) == (0, {})
    assert routes_on_spine() == 3 * before
    assert apply(weft, with_ranges(text, 12)) == (3, {"job": "FAILED"})
