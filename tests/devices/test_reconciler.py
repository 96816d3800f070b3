import asyncio
import random
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from controller.compiler.desired import DesiredState, GrantOptions
from controller.devices.driver import DeviceError
from controller.devices.twin import OfferedFlow
from controller.model.addresses import Prefix
from controller.model.fabric import TableSpace
from controller.model.rules import NextHop, RouteRule, SenderRule, Table
from controller.topology import generate
from intents.model import Assurance, Balancing, Match, PortRange
from tests.support.twin import GBPS, Rig, after_every_rule, hose, idle

JOB = hose("gpu[01-02]", "gpu[05-06]", 400 * GBPS)


@pytest.fixture
def rig():
    return Rig(generate.leaf_spine(4, 2, 4))


def tables(rig, name):
    return {key[0] for key in rig.twin.drivers[rig.node(name)].rules}


def labelled(rig, name):
    return [key for key in rig.twin.drivers[rig.node(name)].rules if key[0] is Table.ROUTE and key[1]]


async def test_cancelling_restores_identical_tables(rig):
    async with rig.running():
        before = rig.installed()
        await rig.install(1, JOB, GrantOptions(isolate=True))
        assert {Table.CLASSIFIER, Table.SENDER, Table.RECEIVER, Table.FENCE} <= tables(rig, "leaf1")
        rig.cancel(1)
        await rig.settled()
        assert rig.installed() == before and not rig.heard.failures


async def test_a_restart_prunes_nothing_early_and_rewrites_nothing(rig):
    async with rig.running():
        grant = await rig.install(1, JOB)
    before = rig.installed()
    rig.desired = DesiredState(rig.fabric)
    async with rig.running(start=False):
        await idle()
        rig.reconciler.mark(rig.desired.install(grant))
        rig.reconciler.start_writing()
        await rig.settled()
        assert rig.reconciler.writes == 0 and rig.installed() == before
        assert not rig.reconciler.unacknowledged(rig.desired.keys_of(1)) and not rig.heard.drifts


async def test_paths_outlive_a_leaf_that_has_not_been_read(rig):
    async with rig.running():
        empty = rig.installed()
        await rig.install(1, JOB)
    rig.desired = DesiredState(rig.fabric)
    rig.twin.set_reachable(rig.node("leaf1"), False)
    async with rig.running(start=False):
        rig.reconciler.start_writing()
        await idle()
        assert rig.twin.carry([OfferedFlow(0, 4, GBPS)]).booked_bps == pytest.approx(GBPS)
        rig.twin.set_reachable(rig.node("leaf1"), True)
        await rig.settled()
        assert rig.installed() == empty


@pytest.mark.parametrize(("seed", "balancing"), [(0, "packet"), (1, "packet"), (2, "flow")])
@pytest.mark.parametrize(
    "amended",
    [
        hose("gpu[01-02]", "gpu[05-06]", 700 * GBPS),
        hose("gpu[01-02]", "gpu[05-06]", 100 * GBPS),
        hose("gpu[01-02,13]", "gpu[05,09-10]", 600 * GBPS),
        hose("gpu[03,01]", "gpu[05,14]", 300 * GBPS),
    ],
    ids=["faster", "slower", "wider", "moved"],
)
async def test_no_conforming_packet_is_lost_at_any_step_of_an_amendment(rig, amended, seed, balancing):
    # Hashing alone loses some packets, which would hide what the order of writes loses.
    exact = {"balancing": Balancing.PACKET} if balancing == "packet" else {"assurance": Assurance.PINNED}
    amended = replace(amended, **exact)
    async with rig.running():
        await rig.install(1, replace(JOB, **exact))
        # What both versions promise gpu01 and gpu05, against a flood of every link.
        demand = amended.demands[0]
        share = min(200 * GBPS, demand.bandwidth_bps // (3 if "13" in demand.a else 2))
        job = [
            OfferedFlow(*ends, share / 64, False, 17, port) for ends in ((0, 4), (4, 0)) for port in range(64)
        ]
        flood = [
            OfferedFlow(a, b, None, False, 17, port)
            for a, b in ((3, 4), (7, 0), (11, 4), (15, 0))
            for port in range(8)
        ]
        others = [
            OfferedFlow(a, b, 1, source_port=a) for a in (0, 1, 2, 4, 5, 8, 12) for b in (0, 1, 4, 5, 8, 13)
        ]
        seen = []

        def check():
            outcome = rig.twin.carry(job + flood + others)
            seen.append((outcome.booked_bps[: len(job)].sum() / (2 * share), outcome.blocked))

        after_every_rule(rig, check, random.Random(seed))
        await rig.install(1, amended)
    assert len(seen) > 5
    assert [step for step in seen if step[0] < 1 - 1e-6 or step[1]] == []


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("stages", [3, 5])
async def test_best_effort_is_drained_and_undrained_without_loss(rig, stages, seed):
    if stages == 5:
        rig = Rig(generate.clos(stages=5, radix=4))
    trunks = np.flatnonzero(rig.fabric.tier[rig.fabric.end_a] > 0).tolist()
    async with rig.running():
        flows = [
            OfferedFlow(a, b, 1, source_port=port)
            for a in (0, 2, 4, 14)
            for b in (1, 5, 15)
            for port in range(4)
        ]
        blocked = []
        after_every_rule(rig, lambda: blocked.append(rig.twin.carry(flows).blocked), random.Random(seed))
        spine = {"switches_down": [rig.fabric.end_b[trunks[0]]]}
        for down in (spine, {}, {"cables_down": trunks[:1]}, {}, {"cables_down": trunks[-3:-2]}, spine):
            rig.reconciler.mark(rig.desired.route_best_effort(**down))
            await rig.settled()
    assert blocked and not any(blocked)


@pytest.mark.parametrize("fault", ["dead", "slow"])
async def test_a_stuck_switch_stalls_only_what_depends_on_it(rig, fault):
    async with rig.running():
        stuck, release = rig.node("leaf2"), asyncio.Event()
        apply = rig.twin.drivers[stuck].write

        async def write(*batch):
            await release.wait()
            await apply(*batch)

        rig.twin.drivers[stuck].write, rig.twin.drivers[stuck].load = write, None
        rig.twin.set_reachable(stuck, fault == "slow")
        rig.submit(1, JOB)
        rig.submit(2, hose("gpu03", "gpu09", 100 * GBPS))
        await asyncio.wait_for(rig.reconciler.acknowledged(rig.desired.keys_of(2)), 30)
        await idle()
        assert rig.twin.carry([OfferedFlow(0, 4, GBPS), OfferedFlow(2, 8, GBPS)]).booked_bps.tolist() == [
            0,
            GBPS,
        ]
        assert stuck in rig.reconciler.unacknowledged(rig.desired.keys_of(1))
        release.set()
        rig.twin.set_reachable(stuck, True)
        await asyncio.wait_for(rig.reconciler.acknowledged(rig.desired.keys_of(1)), 30)
        assert rig.twin.carry([OfferedFlow(0, 4, GBPS)]).booked_bps == GBPS


async def test_bookings_made_together_share_their_writes_and_each_watch_hears_once(rig):
    async with rig.running():
        spine, lost, writes, heard = rig.twin.drivers[rig.node("spine1")], rig.node("leaf4"), [], []
        apply = spine.write

        async def write(put, delete):
            writes.append({rule.slot for rule in put if rule.key[0] is Table.FLOOR})
            await apply(put, delete)

        spine.write = write
        rig.twin.set_reachable(lost, False)
        watches = {}
        for number, peer in enumerate(("gpu05", "gpu09", "gpu13", "gpu14"), start=1):
            rig.submit(number, hose(f"gpu0{number}", peer, GBPS))
            watches[number] = rig.reconciler.watch(rig.desired.keys_of(number), partial(heard.append, number))
        await idle()
        assert len(writes) == 1 and len(writes[0]) > 1 and sorted(heard) == [1, 2]
        watches[4].cancel()
        rig.twin.set_reachable(lost, True)
        await rig.settled()
        await idle()
        assert sorted(heard) == [1, 2, 3]


@pytest.mark.parametrize("cancelling", [False, True])
async def test_a_booking_does_not_wait_for_later_ones_that_raise_its_ports(rig, cancelling):
    async with rig.running():
        leaf = rig.twin.drivers[rig.node("leaf2")]
        apply, later, heard = leaf.write, list(range(2, 12)), []

        async def write(put, delete):
            """So slow that another booking arrives during each write."""
            if later:
                number = later.pop(0)
                match = Match(17, None, PortRange(number, number))
                rig.submit(number, hose("gpu02", "gpu05", number * GBPS, match))
                if cancelling and number > 3:
                    rig.cancel(number - 2)
            await idle()
            await apply(put, delete)

        def confirm():
            heard.append((len(later), rig.twin.carry([OfferedFlow(0, 4, GBPS)]).booked_bps.item()))

        leaf.write = write
        rig.submit(1, hose("gpu01", "gpu05", GBPS))
        rig.reconciler.watch(rig.desired.keys_of(1), confirm)
        await rig.settled()
    ((still_to_come, booked_bps),) = heard
    assert still_to_come >= 5 and booked_bps == GBPS


async def test_a_booking_waits_for_a_queue_that_does_not_cover_the_floors_in_place(rig):
    async with rig.running():
        await rig.install(1, hose("gpu01", "gpu05", 100 * GBPS))
        leaf, refused = rig.twin.drivers[rig.node("leaf2")], asyncio.Event()
        apply = leaf.write

        async def write(put, delete):
            if any(rule.key[0] is Table.QUEUE for rule in put):
                raise DeviceError("no queue can be changed")
            await apply(put, delete)
            if all(key in leaf.rules for key in floors):
                refused.set()

        leaf.write = write
        rig.submit(2, hose("gpu02", "gpu05", GBPS))
        floors = [key for key in rig.desired.keys_of(2)[rig.node("leaf2")] if key[0] is Table.FLOOR]
        await asyncio.wait_for(refused.wait(), 30)
        await idle()
        assert rig.node("leaf2") in rig.reconciler.unacknowledged(
            {rig.node("leaf2"): [*floors, *((Table.QUEUE, port) for _, _, port in floors)]}
        )
        leaf.write = apply
        await asyncio.wait_for(rig.reconciler.acknowledged(rig.desired.keys_of(2)), 30)


async def test_a_change_during_a_write_is_not_taken_as_acknowledged(rig):
    async with rig.running():
        leaf = rig.twin.drivers[rig.node("leaf2")]
        apply, rates = leaf.write, [100 * GBPS]

        async def write(put, delete):
            if rates:
                rig.submit(1, hose("gpu[01-02]", "gpu[05-06]", rates.pop()))
            await apply(put, delete)

        leaf.write = write
        await rig.install(1, JOB)
        assert rig.installed() == {switch: rig.desired.state(switch) for switch in rig.twin.drivers}
        assert leaf.rules[Table.FLOOR, 1, 1].rate_bps == 50 * GBPS


async def test_a_limit_does_not_wait_for_a_lost_switch(rig):
    async with rig.running():
        grant = await rig.install(1, JOB)
        rig.twin.set_reachable(rig.node("leaf2"), False)
        rig.reconciler.mark(rig.desired.install(grant, GrantOptions(limit=1)))
        await idle()
        assert rig.twin.carry([OfferedFlow(0, 4)]).delivered_bps == 200 * GBPS


async def test_a_lost_leaf_with_only_peer_rules_holds_up_no_ingress(rig):
    async with rig.running():
        rig.twin.set_reachable(rig.node("leaf4"), False)
        await rig.install(1, JOB, GrantOptions(members=(rig.node("gpu16"),)))
        assert rig.reconciler.unacknowledged(rig.desired.keys_of(1)) == []
        assert rig.twin.carry([OfferedFlow(0, 4, GBPS)]).booked_bps == GBPS


async def test_a_path_stays_for_the_drain_time(rig):
    async with rig.running():
        await rig.install(1, JOB)
    async with rig.running(drain_s=3600):
        rig.cancel(1)
        await idle()
        assert Table.SENDER not in tables(rig, "leaf1") and labelled(rig, "leaf1")
        assert {Table.RECEIVER, Table.FLOOR} <= tables(rig, "leaf2")
        assert Table.PEER not in tables(rig, "leaf2")
        assert rig.twin.drivers[rig.node("leaf2")].rules[Table.QUEUE, 1].booked_bps


async def test_a_floor_is_lowered_only_after_the_drain_time(rig):
    async with rig.running():
        await rig.install(1, JOB)
    async with rig.running(drain_s=3600):
        rig.submit(1, hose("gpu[01-02]", "gpu[05-06]", 100 * GBPS))
        await asyncio.wait_for(rig.reconciler.acknowledged(rig.desired.keys_of(1)), 30)
        await idle()
        assert rig.twin.carry([OfferedFlow(0, 4)]).booked_bps == 50 * GBPS
        assert rig.twin.drivers[rig.node("leaf2")].rules[Table.FLOOR, 1, 1].rate_bps == 200 * GBPS


async def test_drift_is_repaired_and_reported(rig):
    async with rig.running(audit_s=0.02):
        await rig.install(1, JOB)
        before, leaf = rig.installed(), rig.node("leaf1")
        sender = next(rule for rule in before[leaf].values() if isinstance(rule, SenderRule))
        route = before[leaf][labelled(rig, "leaf1")[0]]
        slowed, stray = sender._replace(rate_bps=1), RouteRule(77, Prefix(0, 0), (NextHop(1, 1),))
        writes = rig.reconciler.writes
        await rig.twin.drivers[leaf].write([slowed, stray], [route])
        async with asyncio.timeout(30):
            while not rig.heard.drifts:
                await idle()
        await rig.settled()
        assert rig.heard.drifts == [(leaf, ((route,), (slowed,), (stray,)))]
        assert rig.installed() == before and rig.reconciler.writes == writes + 3


async def test_a_rebooted_switch_is_programmed_again(rig):
    async with rig.running():
        await rig.install(1, JOB)
        before = rig.installed()
        rig.twin.reboot(rig.node("leaf1"))
        assert rig.twin.carry([OfferedFlow(0, 4)]).delivered_bps == 0
        await rig.settled()
        assert rig.installed() == before and len(rig.heard.drifts) == 1


async def test_nothing_is_written_while_paused_or_fenced(rig):
    gate = [True]
    async with rig.running(may_write=lambda: gate[0]):
        before = rig.installed()
        rig.reconciler.pause()
        rig.submit(1, JOB)
        await idle()
        gate[0] = False
        rig.reconciler.resume()
        await idle()
        assert rig.installed() == before
        gate[0] = True
        await rig.settled()
        assert Table.SENDER in tables(rig, "leaf1")


async def test_a_refused_rule_holds_up_only_its_own_grant(rig):
    leaf = rig.node("leaf2")
    small = Rig(replace(rig.fabric, space_overrides={leaf: TableSpace(meters=3)}))
    small.planner = rig.planner
    async with small.running():
        small.submit(1, hose("gpu[01-04]", "gpu[05-08]", 100 * GBPS))
        small.submit(2, hose("gpu01", "gpu09", 100 * GBPS))
        small.reconciler.mark(small.desired.route_best_effort(switches_down=[rig.node("spine1")]))
        base = {leaf: [key for key in small.desired.state(leaf) if key[0] is Table.ROUTE]}
        await asyncio.wait_for(small.reconciler.acknowledged(small.desired.keys_of(2) | base), 30)
        assert "all 3 meters are in use" in small.reconciler.status(leaf).error
        assert small.twin.carry([OfferedFlow(0, 4, GBPS)]).booked_bps == 0
        small.cancel(1)
        await small.settled()
        assert small.reconciler.status(leaf) == (True, True, 0, "")


@pytest.mark.parametrize("seed", range(3))
async def test_racing_changes_and_failed_writes_never_blackhole_and_leave_nothing(rig, seed):
    luck, blocked = random.Random(seed), []
    flows = [OfferedFlow(a, b, 1) for a in range(0, 16, 2) for b in range(1, 16, 2)]

    def check():
        blocked.append(rig.twin.carry(flows).blocked)
        if luck.random() < 0.05:
            raise DeviceError("the answer was lost")

    async with rig.running(retry_s=0.001):
        empty = rig.installed()
        after_every_rule(rig, check, luck)
        for number in range(1, 5):
            for _ in range(3):
                hosts = [f"gpu{index:02}" for index in luck.sample(range(1, 17), 4)]
                rig.submit(
                    number, hose(",".join(hosts[:2]), ",".join(hosts[2:]), luck.randint(1, 300) * GBPS)
                )
                for _ in range(luck.choice((1, 50, 600))):
                    await asyncio.sleep(0)
            await rig.settled()
            assert rig.installed() == {switch: rig.desired.state(switch) for switch in empty}
            rig.cancel(number)
        await rig.settled()
        assert rig.installed() == empty
    assert rig.heard.failures and not rig.heard.drifts and not np.any(blocked)


@pytest.mark.parametrize("receivers", ["gpu09,gpu13", "gpu05,gpu09,gpu13"])
async def test_a_pair_that_an_amendment_drops_or_keeps_loses_no_packet(rig, receivers):
    flows, blocked = [OfferedFlow(0, other, 1) for other in range(1, 16)], []
    async with rig.running():
        await rig.install(1, hose("gpu01", "gpu05", GBPS))
        after_every_rule(rig, lambda: blocked.append(rig.twin.carry(flows).blocked), random.Random(0))
        await rig.install(1, hose("gpu01", receivers, GBPS))
    assert blocked and not any(blocked)


async def test_port_and_probe_events_reach_the_listener(rig):
    async with rig.running():
        link, leaf, spine = rig.link("leaf1", "spine2"), rig.node("leaf1"), rig.node("spine2")
        near, far = rig.fabric.link_port[[link, link ^ 1]].tolist()
        await rig.twin.drivers[leaf].send_probe(near, b"lit")
        rig.twin.set_cable(link >> 1, False)
        await rig.twin.drivers[leaf].send_probe(near, b"dark")
        assert rig.heard.probes == [(spine, far, b"lit")]
        assert set(rig.heard.ports) == {(leaf, near, False), (spine, far, False)}
