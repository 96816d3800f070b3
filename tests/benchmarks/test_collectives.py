"""Small runs of the benchmarks of collectives, which hold the promises that their full runs measure."""

import pytest

from benchmarks import collectives, optimality, replay
from benchmarks.simulation import Simulation
from controller.topology import generate
from intents import Pattern

G = 10**9


@pytest.mark.parametrize("failed", [0, 0.05])
def test_rivals_slow_a_ring_under_ecmp_but_not_a_booked_one(failed):
    fabric = generate.leaf_spine(8, 8, 4, nics_per_host=2)
    simulation = Simulation(fabric, collectives.failed_cables(fabric, failed, 0))
    case = collectives.Case("ring", Pattern.RING, 12, 1, 32)
    pinned, sprayed, _, ecmp, _ = collectives.measure(simulation, case, 0)
    assert [*pinned, *sprayed] == pytest.approx([400 * G] * 4)
    assert ecmp[1] < 0.5 * ecmp[0] < 200 * G


def test_the_linear_programs_give_what_can_be_worked_out_by_hand():
    fabric = generate.leaf_spine(2, 1, 4)
    hosts = fabric.hosts.tolist()
    assert optimality.hose_optimum(fabric, hosts[:4], hosts[4:]) == pytest.approx(400 * G)
    # All-pairs traffic would send only half across, but the worst case is all of it.
    assert optimality.hose_optimum(fabric, hosts[0::2], hosts[1::2]) == pytest.approx(400 * G)
    zigzag = [hosts[n] for n in (0, 4, 1, 5)]
    assert optimality.collective_optimum(fabric, Pattern.RING, zigzag) == pytest.approx(200 * G)
    assert optimality.collective_optimum(fabric, Pattern.ALL_TO_ALL, zigzag) == pytest.approx(300 * G)


@pytest.mark.parametrize("seed", range(3))
def test_a_pair_is_offered_the_max_flow(seed):
    assert 0.95 <= optimality.pair_ratio(seed) <= 1


def test_advice_admits_the_jobs_that_lowest_numbered_hosts_do_not():
    # One host is taken, so the lowest-numbered hosts make every job straddle two leaves.
    jobs = [replay.TracedJob(0, 9000, 8), *(replay.TracedJob(n, 600, 32) for n in range(1, 5))]
    plain, advised = (replay.Replay(replay.cluster(12), policy).run(jobs) for policy in replay.POLICIES[1:])
    assert [each.admitted for each in plain].count(False) > 0
    assert max(each.slowdown for each in plain) > 1.05
    # Booked at 360 Gbps, they borrow up to 400 for the 30% of their time that they communicate.
    assert [(each.admitted, round(each.slowdown, 3)) for each in advised] == [(True, 0.97)] * 4
