"""Where packets go, and what the rules take, when addresses do not follow the cabling."""

import random
from collections import Counter
from ipaddress import IPv4Address
from itertools import permutations

import pytest

from controller.compiler.best_effort import best_effort_routes, check_routes_fit
from controller.compiler.desired import DesiredState
from controller.compiler.grants import GrantOptions, grant_rules
from controller.devices.reference_switch import UDP
from controller.devices.trace import Drop, SwitchPacket, trace
from controller.devices.twin import OfferedFlow
from controller.model.rules import Table
from controller.planning.calendar.table_entries import CLASSIFIERS, ROUTES
from controller.planning.calendar.tables import usable_space
from controller.topology.document import draft_from_document, fabric_from_document
from controller.topology.recable import recable
from intents import read_intents
from intents.errors import InputError
from tests.support.twin import Rig, after_every_rule

HOSTS = 12
TRUNKS = {
    "two tiers": [("l[0-3]", "s[0-1]")],
    "three tiers": [("l[0-1]", "s[0-1]"), ("l[2-3]", "s[2-3]"), ("s[0,2]", "c0"), ("s[1,3]", "c1")],
    "ring": [("l0", "l1"), ("l1", "l2"), ("l2", "l3"), ("l3", "l0")],
}
SWITCHES = {"two tiers": "l[0-3],s[0-1]", "three tiers": "l[0-3],s[0-3],c[0-1]", "ring": "l[0-3]"}


def site(seed, shape, **more):
    """Three hosts on each leaf, with shuffled /31s or one subnet, and most with a pod range."""
    chance = random.Random(seed)
    slots, ranges = chance.sample(range(1, 20), HOSTS), chance.sample(range(16), HOSTS)
    links = []
    for host, slot in enumerate(slots):
        address = f"172.16.0.{2 * slot + 1}/31" if seed % 2 else f"172.16.0.{slot}/24"
        further = [f"10.244.{ranges[host]}.0/24", f"172.16.1.{slot}"][: chance.choice((0, 1, 1, 2))]
        ends = {"a": f"h{host}", "b": f"l{host // 3}", "speed": "100G"}
        links.append(ends | {"address": address, "further_addresses": further})
    links += [{"a": a, "b": b, "speed": "400G"} for a, b in TRUNKS[shape]]
    return fabric_from_document(
        {"hosts": f"h[0-{HOSTS - 1}]", "switches": SWITCHES[shape], "links": links, **more}
    )


def addresses_of(fabric, nic):
    return [
        fabric.nic_address.item(nic),
        *(each.prefix.last for each in fabric.further_addresses.get(nic, ())),
    ]


def flows(fabric, pairs):
    """A trickle from each address of the one NIC to each of the other."""
    return [
        OfferedFlow(a, b, 1e6, False, source_address=source, destination_address=destination)
        for a, b in pairs
        for source in addresses_of(fabric, a)
        for destination in addresses_of(fabric, b)
    ]


def followed(rig, nic, source, destination):
    return trace(rig.fabric, rig.twin.drivers, nic, SwitchPacket(source, destination, UDP, 1, 2))


@pytest.mark.parametrize("shape", TRUNKS)
@pytest.mark.parametrize("seed", range(2))
async def test_every_address_is_reached_and_no_other_loops_or_may_send(seed, shape):
    async with Rig(fabric := site(seed, shape)).running() as rig:
        assert (rig.twin.carry(flows(fabric, permutations(range(HOSTS), 2))).delivered_bps > 0.99e6).all()
        own, far = fabric.nic_address.item(0), addresses_of(fabric, HOSTS - 1)[-1]
        assert (await followed(rig, 0, own, far)).delivered_to == HOSTS - 1
        assert (await followed(rig, 0, addresses_of(fabric, 1)[-1], far)).drop is Drop.FALSE_SOURCE
        used = {address for nic in range(HOSTS) for address in addresses_of(fabric, nic)}
        for stray in {int(IPv4Address("172.16.0.0")) + step for step in range(42)} - used:
            found = await followed(rig, 0, own, stray)
            assert found.drop and len({hop.switch for hop in found.hops}) == len(found.hops)


@pytest.mark.parametrize(
    ("sentence", "pairs"),
    [
        ("40Gbps between h[0-3] and h[5-9] for 1h", [(a, b) for a in range(4) for b in range(5, 10)]),
        ("10Gbps between h0 and h11 for 1h, protected", [(0, 11), (11, 0)]),
        ("ring 50Gbps on h[0,4,8,11] for 1h", [(0, 4), (4, 8), (8, 11), (11, 0)]),
        ("all-to-all 20Gbps on h[0-11] for 1h", list(permutations(range(HOSTS), 2))),
    ],
)
@pytest.mark.parametrize("shape", TRUNKS)
@pytest.mark.parametrize("seed", range(2))
async def test_a_booking_covers_all_its_nics_addresses_and_counts_its_rules(seed, shape, sentence, pairs):
    async with Rig(fabric := site(seed, shape)).running() as rig:
        grant = await rig.install(1, read_intents(sentence)[0])
        assert (rig.twin.carry(flows(fabric, pairs)).booked_bps > 0.99e6).all()
        members = {nic for pair in pairs for nic in pair}
        if outside := flows(fabric, [(0, nic) for nic in range(HOSTS) if nic not in members]):
            outcome = rig.twin.carry(outside)
            assert not outcome.booked_bps.any() and (outcome.delivered_bps > 0.99e6).all()
    rules = grant_rules(fabric, grant)
    for switch, space in zip(grant.switches.tolist(), grant.switch_space, strict=True):
        tables = Counter(rule.key[0] for rule in rules[switch])
        assert space[ROUTES] == tables[Table.ROUTE]
        assert space[CLASSIFIERS] == tables[Table.CLASSIFIER] + tables[Table.PIN]


@pytest.mark.parametrize("by_tenant", [True, False])
async def test_fences_go_by_every_address_of_a_nic(by_tenant):
    inside = [0, 4, 5, 9]
    tenants = {"tenants": {"acme": {"hosts": "h[0,4,5,9]", "fenced": True}}} if by_tenant else {}
    async with Rig(fabric := site(1, "two tiers", **tenants)).running() as rig:
        if not by_tenant:
            await rig.install(
                1, read_intents("ring 1Gbps on h[0,4,5,9] for 1h")[0], GrantOptions(isolate=True)
            )
        assert (rig.twin.carry(flows(fabric, permutations(inside, 2))).delivered_bps > 0.99e6).all()
        intruders = [(a, b) for a in range(HOSTS) if a not in inside for b in inside]
        assert not rig.twin.carry(flows(fabric, intruders)).delivered_bps.any()


@pytest.mark.parametrize("shape", TRUNKS)
def test_bookings_are_not_given_the_routes_that_best_effort_needs(shape):
    fabric = site(0, shape)
    routes, left = best_effort_routes(fabric), usable_space(fabric, fabric.switches)[:, ROUTES]
    for switch, usable in zip(fabric.switches.tolist(), left.tolist(), strict=True):
        assert len(routes[switch]) + usable <= fabric.space(switch).routes


def orderly(shape, **changed):
    """Each leaf has a /24. `changed` gives some hosts other keys."""
    links = [
        {"a": f"h{host}", "b": f"l{host // 3}", "speed": "100G", "address": f"172.16.{host // 3}.{host + 1}"}
        | changed.get(f"h{host}", {})
        for host in range(HOSTS)
    ]
    links += [{"a": a, "b": b, "speed": "400G"} for a, b in TRUNKS[shape]]
    return draft_from_document({"hosts": f"h[0-{HOSTS - 1}]", "switches": SWITCHES[shape], "links": links})


@pytest.mark.parametrize("shape", TRUNKS)
@pytest.mark.parametrize("seed", range(2))
async def test_others_lose_nothing_while_an_address_splits_their_leafs_prefix_and_joins_it_again(seed, shape):
    rig, others = Rig(orderly(shape).fabric), [0, 1, 3, 4, 6, 7, 9, 10]
    async with rig.running():
        grant = await rig.install(1, read_intents("10Gbps among h[0,1,6,7,9] for 1h")[0])
    traffic = flows(rig.fabric, permutations(others, 2))
    lost = []
    for changed in ({"h11": {"address": "172.16.0.200"}}, {}):
        rig.fabric = recable(rig.fabric, orderly(shape, **changed)).fabric
        rig.twin.recable(rig.fabric)
        rig.desired = DesiredState(rig.fabric)
        rig.desired.install(grant)
        after_every_rule(
            rig,
            lambda: lost.append((rig.twin.carry(traffic).delivered_bps < 0.99e6).sum()),
            random.Random(seed),
        )
        async with rig.running():
            assert (rig.twin.carry(flows(rig.fabric, [(6, 11), (0, 11)])).delivered_bps > 0.99e6).all()
    assert lost and not any(lost)


def test_addresses_too_scattered_for_a_switch_are_refused():
    switches = {"l[0-3]": {}, "s[0-1]": {"table_space": {"routes": 8}}}
    with pytest.raises(InputError, match=r"s0 needs \d\d routes to reach every address, and holds 8"):
        check_routes_fit(site(0, "two tiers", switches=switches))
