"""Standing fences, looked at after every single rule that a switch takes."""

import random

import numpy as np
import pytest

from controller.compiler.desired import DesiredState, GrantOptions
from controller.devices.driver import DeviceError
from controller.model.fences import fence_entries
from controller.model.rules import FenceRule, Table
from tests.support.controller import fabric_of
from tests.support.tenants import allowed, reachable, topology
from tests.support.twin import GBPS, Rig, after_every_rule, hose, idle

ISOLATE = GrantOptions(isolate=True)


@pytest.fixture
def rig():
    return Rig(fabric_of(topology()))


def record(rig):
    seen = []
    after_every_rule(rig, lambda: seen.append(reachable(rig.fabric, rig.twin)), random.Random(1))
    return seen


async def test_a_blank_leaf_lets_no_stranger_in_on_its_way_to_its_full_state(rig):
    async with rig.running():
        pass
    rig.twin.drivers[rig.node("leaf1")].wipe()
    seen = record(rig)
    async with rig.running():
        assert set().union(*seen) == seen[-1] == allowed(rig.fabric) > seen[0]


async def test_a_leaf_that_refuses_its_fences_delivers_nothing_to_those_hosts(rig):
    driver = rig.twin.drivers[rig.node("leaf1")]

    async def write(put=(), delete=(), apply=driver.write):
        if any(isinstance(rule, FenceRule) and not rule.allow for rule in put):
            raise DeviceError("the table is full")
        await apply(put, delete)

    driver.write, driver.load = write, None
    async with rig.running(start=False, retry_s=0):
        rig.reconciler.start_writing()
        while ("gpu12", "gpu06") not in reachable(rig.fabric, rig.twin):
            await idle()
        found = reachable(rig.fabric, rig.twin)
        assert found < allowed(rig.fabric) and ("gpu07", "gpu01") not in found


@pytest.mark.parametrize(("a", "b"), [("gpu01", "gpu07"), ("gpu[01-03]", "gpu[07-08]"), ("gpu01", "gpu09")])
async def test_isolation_only_ever_tightens_a_fence_and_then_puts_it_back(rig, a, b):
    """The last has members from two tenants, as a running intent may after a new topology."""
    standing, tightened = allowed(rig.fabric), allowed(rig.fabric, isolated=f"{a},{b}")
    async with rig.running():
        before, seen = rig.installed(), record(rig)
        await rig.install(1, hose(a, b, GBPS), ISOLATE)
        assert seen[-1] == tightened < standing
        rig.cancel(1)
        await rig.settled()
        assert all(tightened <= each <= standing for each in seen)
        assert rig.installed() == before


def test_the_entries_that_are_counted_are_those_that_are_written(rig):
    fabric, desired = rig.fabric, DesiredState(rig.fabric)
    written = [sum(key[0] is Table.FENCE for key in desired.state(each)) for each in fabric.switches.tolist()]
    assert np.array_equal(fence_entries(fabric)[fabric.switches], written) and any(written)
