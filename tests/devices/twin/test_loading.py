"""An empty switch takes its rules in one step, and like switches share them."""

from dataclasses import replace
from types import MappingProxyType

import pytest

from controller.devices.driver import DeviceError
from controller.devices.twin import OfferedFlow
from controller.model.addresses import Prefix
from controller.model.fabric import TableSpace
from controller.model.rule_table import RuleTable
from controller.model.rules import NextHop, RouteRule, Table
from controller.topology import shapes
from controller.topology.document import fabric_from_document
from tests.support.twin import GBPS, Rig, book, hose


@pytest.fixture(scope="module")
def fabric():
    return fabric_from_document(shapes.llama3(pods=2, racks_per_pod=2, cores_per_plane=2))


def with_a_booking(fabric):
    rig, (first, *_, last) = Rig(fabric), (fabric.names[host] for host in fabric.hosts)
    rig.desired.install(book(rig.planner, 1, hose(first, last, 100 * GBPS)))
    return rig


async def test_loading_ends_as_writing_does(fabric):
    loaded, written = with_a_booking(fabric), with_a_booking(fabric)
    for driver in written.twin.drivers.values():
        driver.load = None
    async with loaded.running(), written.running():
        assert loaded.installed() == written.installed()
        assert loaded.reconciler.writes == written.reconciler.writes
    leaves = [loaded.twin.drivers[leaf].rules for leaf in fabric.leaf_prefix]
    assert all(rules.common and rules.common is leaves[0].common for rules in leaves)


async def test_a_loaded_switch_keeps_its_rules_whatever_is_desired_or_done_to_its_siblings(fabric):
    async with with_a_booking(fabric).running() as rig:
        before = rig.installed()
    leaf = fabric.nic_leaf.item(0)
    rig.desired.remove(1)
    rig.desired.route_best_effort(
        switches_down=fabric.switches[fabric.tier[fabric.switches] > 1][:20].tolist()
    )
    assert rig.installed() == before

    driver, last = rig.twin.drivers[leaf], len(fabric.nic_cable) - 1
    await driver.write(delete=[rule for key, rule in driver.rules.items() if key[0] is Table.ROUTE])
    assert [switch for switch, rules in rig.installed().items() if rules != before[switch]] == [leaf]
    flows = [OfferedFlow(0, last, GBPS), OfferedFlow(last, 0, GBPS)]
    assert rig.twin.carry(flows).delivered_bps.tolist() == pytest.approx([0, GBPS])


async def test_common_rules_take_room_in_each_switch(fabric):
    leaf = fabric.nic_leaf.item(0)
    driver = Rig(replace(fabric, space_overrides={leaf: TableSpace(routes=2)})).twin.drivers[leaf]
    a, b, c = (RouteRule(0, Prefix(address, 32), (NextHop(1, 1),)) for address in range(3))
    common = MappingProxyType({a.key: a, b.key: b})
    with pytest.raises(DeviceError, match="all 2 routes"):
        await driver.load(RuleTable(common, {c.key: c}))
    await driver.load(RuleTable(common, {b.key: b}))
    with pytest.raises(DeviceError, match="all 2 routes"):
        await driver.write([c])
    with pytest.raises(DeviceError, match="not empty"):
        await driver.load(RuleTable(common))
