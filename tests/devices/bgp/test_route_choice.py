"""What is announced to a router, given its table. Real routers are in tests/mininet_labs."""

import asyncio
import random
import sys
from ipaddress import IPv4Address, IPv4Network

import pytest

from benchmarks.bgp_failure import THREE_TIERS, TWO_TIERS
from controller.devices.bgp.announcements import find_announcements
from controller.devices.bgp.guards import Guards
from controller.devices.bgp.overrides import find_overrides
from controller.devices.bgp.routes import BgpPath, HeldPath, RoutingTable, longest_match
from controller.devices.bgp.vtysh import Vtysh, parse_interfaces
from controller.devices.connect import make_driver
from controller.devices.driver import DeviceError
from controller.model.addresses import EVERYWHERE, Prefix
from controller.topology.reading import parse_topology
from intents.errors import InputError

BOTH = {2: 1, 3: 1}
SOURCES = "192.0.2.1", "192.0.2.2"


def prefix(text):
    network = IPv4Network(text)
    return Prefix(int(network.network_address), network.prefixlen)


FAR, NIC = prefix("10.0.3.0/24"), prefix("10.0.3.1/32")


def overrides(rules, site):
    return find_overrides(rules, [FAR], RoutingTable(site, {}, {}))


def test_nothing_is_announced_for_what_the_site_does_by_itself():
    assert not overrides({EVERYWHERE: BOTH}, {FAR: BOTH}).routes
    assert not overrides({EVERYWHERE: BOTH}, {FAR: {2: 1}}).routes


def test_a_drain_is_announced_as_halves_so_that_the_sites_route_stays_selected():
    found = overrides({EVERYWHERE: {3: 1}}, {FAR: BOTH})
    assert found.routes == {prefix("10.0.3.0/25"): {3: 1}, prefix("10.0.3.128/25"): {3: 1}}


@pytest.mark.parametrize(
    ("site", "cause"), [({FAR: {3: 1}}, "does not use the port"), ({NIC: BOTH}, "no route is more specific")]
)
def test_a_pin_that_cannot_be_safe_is_refused(site, cause):
    found = overrides({NIC: {2: 1}}, site)
    assert not found.routes and cause in found.obstacles[NIC]


@pytest.mark.parametrize("seed", range(40))
def test_every_address_follows_its_rule_within_the_sites_next_hops(seed):
    chance = random.Random(seed)

    def routes(count, longest):
        places = ((FAR.address + chance.randrange(256), chance.randint(25, longest)) for _ in range(count))
        return {Prefix.holding(*place): hops() for place in places}

    def hops():
        return dict.fromkeys(chance.sample(range(4), chance.randint(1, 4)), 1)

    site = {FAR: hops()} | routes(4, 30)
    rules = {EVERYWHERE: hops()} | {Prefix(FAR.address + chance.randrange(256), 32): hops() for _ in range(4)}
    found = overrides(rules, site).routes
    assert not found.keys() & site.keys()
    for address in (Prefix(FAR.address + place, 32) for place in range(256)):
        usual, taken = longest_match(site, address).keys(), longest_match(site | found, address).keys()
        assert taken <= usual
        if wanted := longest_match(rules, address).keys() & usual:
            assert taken == wanted


class Leaf:
    """leaf1, with each link's /31 routed as BGP would: toward the plane that the link is in."""

    def __init__(self, topology):
        self.fabric = fabric = parse_topology(topology).fabric
        self.guards, self.site = Guards(fabric), {}
        self.target = Prefix(fabric.nic_address.item(2), 32)
        for link in range(len(fabric.link_source)):
            self.guards.addresses[link] = 0xC613_0000 + link
            ends = {fabric.names[node] for node in (fabric.link_source[link], fabric.link_target[link])}
            self.site[Prefix.holding(0xC613_0000 + link, 31)] = {2 if ends & {"spine1", "spine3"} else 3: 1}

    def announces(self, hops, sources=SOURCES, held=None):
        table, switch = RoutingTable(self.site, {}, held or {}), self.fabric.node_by_name["leaf1"]
        return find_announcements(self.fabric, switch, self.guards, sources, {self.target: hops}, table)

    def next_hops(self, hops):
        return {
            (self.fabric.describe_port(path.next_hop - 0xC613_0000), SOURCES.index(path.source), each.weight)
            for path, each in self.announces(hops).paths.items()
        }


@pytest.mark.parametrize("topology", [TWO_TIERS, THREE_TIERS])
def test_a_pin_hangs_on_the_last_link_of_its_path(topology):
    assert Leaf(topology).next_hops({2: 1}) == {("leaf3:2", 0, 0)}


def test_weights_go_on_the_session_that_ends_with_the_controller():
    guarded, weighted = {("leaf3:2", 0, 0), ("leaf3:3", 0, 0)}, {("spine1:1", 1, 3), ("spine2:1", 1, 1)}
    assert Leaf(TWO_TIERS).next_hops({2: 3, 3: 1}) == guarded | weighted


def test_a_link_under_an_aggregate_is_no_guard():
    leaf = Leaf(TWO_TIERS)
    leaf.site[prefix("198.19.0.0/16")] = BOTH
    assert leaf.next_hops({2: 1}) == {("spine1:1", 1, 0)}
    alone = leaf.announces({2: 1}, SOURCES[:1])
    assert not alone.paths and "WEFT_BGP_ADDRESSES" in alone.obstacles[NIC]


def test_a_new_controller_outbids_what_the_last_one_left():
    held = {BgpPath(NIC, 1, "192.0.2.9"): HeldPath(205, stale=True)}
    assert [each.preference for each in Leaf(TWO_TIERS).announces({2: 1}, held=held).paths.values()] == [206]


def test_a_port_is_down_without_carrier_or_without_its_bgp_session():
    def interface(status, address):
        return {"operationalStatus": status, "ipAddresses": [{"address": "fe80::1/64"}, {"address": address}]}

    interfaces = {
        "swp1": interface("up", "192.0.2.1/30"),
        "swp2": interface("down", "192.0.2.4/31"),
        "swp3": interface("up", "192.0.2.6/31"),
    }
    peers = {"192.0.2.2": {"state": "Established"}, "192.0.2.7": {"state": "Active"}}
    found = parse_interfaces(interfaces, {"peers": peers})
    assert [each.up for each in found.values()] == [True, False, False]
    assert IPv4Address(found["swp1"].ends[1]) == IPv4Address("192.0.2.2")


async def test_what_ssh_says_when_it_fails_is_the_cause():
    refusing = [sys.executable, "-Sc", "raise SystemExit('Permission denied (publickey).')"]
    with pytest.raises(DeviceError, match=r"cannot run vtysh on it: Permission denied \(publickey\)"):
        async with asyncio.timeout(30), Vtysh.open(refusing, "127.0.0.1"):
            pass


@pytest.mark.parametrize(
    ("endpoint", "environment", "cause"),
    [
        ("address: '127.0.0.1:179'", {}, "must be an IPv4 address, with no port"),
        ("address: '-oProxyCommand=true'", {}, "must be an IPv4 address"),
        ("address: 127.0.0.1, options: {restart_time: 5000}", {}, "1 to 4095 seconds"),
        ("address: 127.0.0.1, options: {interface: swp}", {}, "must hold {name} or {number}"),
        ("address: 127.0.0.1, options: {interfaces: x}", {}, "did you mean"),
        ("address: 127.0.0.1", {"WEFT_BGP_ADDRESSES": "127.0.0.2, 127.0.0.2"}, "two that differ"),
        ("address: 127.0.0.1", {"WEFT_SSH": "ssh '"}, "no closing quotation"),
        ("address: 127.0.0.1", {"WEFT_BGP_PASSWORD": "x" * 81}, "at most 80 bytes"),
    ],
)
def test_bad_settings_are_named(endpoint, environment, cause, monkeypatch):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    switches = f"switches: {{leaf: {{endpoint: {{driver: bgp, {endpoint}}}}}}}"
    fabric = parse_topology(
        f"hosts: {{a: {{}}}}\n{switches}\nlinks: [{{a: a, b: leaf, speed: 1Gbps}}]"
    ).fabric
    with pytest.raises(InputError) as error:
        make_driver(fabric, fabric.node_by_name["leaf"])
    assert cause in str(error.value)
