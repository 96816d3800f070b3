"""Grants that hold more than their reserve, through rivals, faults and amendments."""

import random

import numpy as np
import pytest

from controller.topology import generate
from intents import State
from intents.model import Assurance
from tests.support.controller import eventually
from tests.support.pinning import GBPS, QUICK, flood, flows_of, nics, run


def test_whole_shares_are_on_spines_that_both_ends_have(start_weft):
    weft = start_weft(generate.leaf_spine(4, 3, 4), **QUICK)
    weft.book("200 Gbps between gpu13,gpu08,gpu03 and gpu02,gpu16,gpu01 for 1h", "a")
    weft.book("25% between gpu09,gpu04 and gpu05,gpu14 for 1h", "b")
    weft.book("all-reduce 50% on gpu11,gpu07,gpu15,gpu12 for 1h")
    ring = nics(weft.fabric, "gpu11,gpu07,gpu15,gpu12")
    noise = flood(
        nics(weft.fabric, "gpu[05,06,08,09,10,13]"), nics(weft.fabric, "gpu[13,14,16,05,06,09]"), each=32
    )
    assert run(weft, flows_of(zip(ring, np.roll(ring, -1), strict=True)) + noise, 2)[:4].min() >= 199 * GBPS


def test_any_pairing_of_a_modest_booking_comes_to_borrow_line_rate(start_weft):
    weft, luck, hosts = (
        start_weft(generate.leaf_spine(4, 4, 4), **QUICK),
        random.Random(0),
        "gpu[01-03,05-07,09-10]",
    )
    weft.book(f"25% among {hosts} for 1h")
    for _ in range(8):
        order = luck.sample(nics(weft.fabric, hosts), 8)
        assert run(weft, flows_of(zip(order, np.roll(order, 1), strict=True)), 2).min() >= 0.95 * 400 * GBPS


def test_a_narrowed_collective_is_widened_when_its_rival_leaves(start_weft):
    weft = start_weft(generate.leaf_spine(2, 2, 4))
    weft.book("all-reduce 400 Gbps on gpu[1-2,5-6] for 1h")
    weft.book("400 Gbps between gpu3 and gpu7 for 1h", "rival")
    assert weft.client.get("job").ring_only
    weft.restart()
    weft.client.cancel("rival")
    eventually(lambda: not weft.client.get("job").ring_only)


def test_a_hose_is_pinned_again_after_a_drain(start_weft):
    weft = start_weft(generate.leaf_spine(2, 4, 4))
    weft.book("75% between gpu[1-4] and gpu[5-8] for 1h")
    weft.client.healing.drain("spine1")
    assert weft.client.get("job").assurance is Assurance.STATISTICAL
    weft.client.healing.undrain("spine1")
    eventually(lambda: weft.client.get("job").assurance is Assurance.PINNED)


def test_collisions_show_on_links_booked_to_the_brim_and_go_with_the_hashing(start_weft):
    weft = start_weft(generate.leaf_spine(2, 3, 4), **QUICK)
    weft.book("1.2 Tbps between A and B for 1h", groups={"A": "gpu[1-4]", "B": "gpu[5-8]"})
    pairs = zip(nics(weft.fabric, "gpu[1-4]"), nics(weft.fabric, "gpu[5-8]"), strict=True)
    assert run(weft, flows_of(pairs), 5).min() == pytest.approx(200 * GBPS)
    eventually(lambda: weft.client.get("job").reason == "COLLISIONS")
    assert weft.client.amend("job", bandwidth_bps=100 * GBPS, groups={"A": "gpu1", "B": "gpu5"}).admitted
    eventually(lambda: weft.client.get("job").state is State.ACTIVE)


def test_a_leaf_out_of_reach_does_not_stop_the_others_being_pinned(start_weft):
    weft, luck = start_weft(generate.leaf_spine(6, 4, 4), **QUICK), random.Random(1)
    weft.book("100% between gpu[01-08,21-24] and gpu[09-20] for 1h")
    pairs = zip(nics(weft.fabric, "gpu[01-08]"), luck.sample(nics(weft.fabric, "gpu[09-16]"), 8), strict=True)
    flows = flows_of(pairs)
    weft.call(lambda _: weft.twin.set_reachable(weft.node("leaf5"), False))
    weft.call(lambda _: weft.twin.offer(flows))

    def slowest_bps():
        weft.clock.advance(100_000)
        return weft.call(lambda _: weft.twin.carry(flows)).delivered_bps.min()

    assert slowest_bps() <= 200 * GBPS
    eventually(lambda: slowest_bps() >= 0.95 * 400 * GBPS)
