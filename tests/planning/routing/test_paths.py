from random import Random

import networkx as nx
import numpy as np
import pytest

from controller.topology import generate
from intents.model import Assurance, Collective, Hose, Pair, Pairs, Pattern, Transfer
from tests.support.desk import Desk, two_leaves
from tests.support.fabrics import GBPS, random_mesh


def host_names(fabric):
    return [fabric.names[host] for host in fabric.hosts]


def permutation(fabric, random):
    hosts = host_names(fabric)
    pairs = [Pair(a, b) for a, b in zip(hosts, random.sample(hosts, len(hosts)), strict=True) if a != b]
    return Pairs(tuple(pairs), 400 * GBPS)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "fabric",
    [
        generate.leaf_spine(leaves=16, spines=8, hosts_per_leaf=8),
        generate.leaf_spine(leaves=64, spines=8, hosts_per_leaf=8),
        generate.clos(stages=5, radix=8),
        generate.clos(stages=7, radix=6),
    ],
    ids=["3-stage", "wide 3-stage", "5-stage", "7-stage"],
)
def test_a_non_blocking_clos_pins_any_permutation_at_line_rate(fabric, seed):
    assert Desk(fabric).book(permutation(fabric, Random(seed))).assurance is Assurance.PINNED


def test_pinned_labels_grow_with_the_spines_and_not_with_the_pairs():
    fabric = generate.leaf_spine(leaves=16, spines=8, hosts_per_leaf=8)
    assert len(set(Desk(fabric).book(permutation(fabric, Random(0))).routes.label)) == 8


def test_hashed_grants_share_one_label():
    fabric = generate.clos(stages=5, radix=8)
    desk, hosts = Desk(fabric), host_names(fabric)
    groups = [",".join(hosts[first : first + 10]) for first in (0, 20, 30, 70)]
    grants = [desk.book(Hose(a, b, 100 * GBPS)) for a, b in (groups[:2], groups[1:3], groups[::3])]
    assert len(set(np.concatenate([grant.routes.label for grant in grants]))) == 1


def test_an_all_to_all_over_thousands_of_nics_takes_a_few_classifiers():
    fabric = generate.llama3(pods=2)
    grant = Desk(fabric).decide(Collective(Pattern.ALL_TO_ALL, ",".join(host_names(fabric)[2:]), 10 * GBPS))
    assert grant.switch_space[:, 0].max() < 20


def test_a_ring_is_pinned_at_line_rate_across_a_thin_core():
    fabric = generate.clos(stages=5, radix=8, oversubscription=4)
    grant = Desk(fabric).book(Collective(Pattern.RING, ",".join(host_names(fabric)), 400 * GBPS))
    assert grant.assurance is Assurance.PINNED


def test_a_collective_is_offered_what_can_be_pinned_unless_it_accepts_spreading():
    desk, ring = Desk(two_leaves(spines=4, host_gbps=800)), Collective(Pattern.RING, "h1,h9", 800 * GBPS)
    refusal = desk.refusal(ring)
    assert refusal.max_bandwidth_bps == 400 * GBPS and "sprayed" in refusal.message
    desk.book(ring, assurance=Assurance.SPRAYED)


def test_a_pair_on_a_torus_is_pinned_the_long_way_round_when_the_short_way_is_full():
    fabric = generate.torus(sides=(4, 4), hosts_per_switch=4)
    hosts = host_names(fabric)
    grant = Desk(fabric).book(Pairs(tuple(map(Pair, hosts[:4], hosts[4:8])), 400 * GBPS))
    assert grant.assurance is Assurance.PINNED


@pytest.mark.parametrize("seed", range(12))
def test_a_pair_on_an_irregular_graph_is_offered_nearly_the_max_flow(seed):
    random = Random(seed)
    fabric = random_mesh(random, switches=random.randint(8, 40), host_gbps=6400)
    graph = nx.Graph()
    graph.add_weighted_edges_from(zip(fabric.end_a, fabric.end_b, fabric.speed_bps, strict=True), "capacity")
    a, b = random.sample(fabric.hosts.tolist(), 2)
    most_bps, desk = nx.maximum_flow_value(graph, a, b), Desk(fabric)
    kind = random.choice([Hose, Transfer])
    offer_bps = desk.refusal(kind(fabric.names[a], fabric.names[b], 6400 * GBPS)).max_bandwidth_bps
    assert 0.95 * most_bps <= offer_bps <= most_bps
    desk.book(kind(fabric.names[a], fabric.names[b], offer_bps))
