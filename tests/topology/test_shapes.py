import time
from collections import Counter

import networkx as nx
import numpy as np
import pytest

from controller.topology import generate, shapes
from controller.topology.reading import parse_topology
from controller.topology.summary import summarise
from controller.topology.writing import to_document, to_yaml
from intents.errors import InputError

T = 10**12


def switch_graph(fabric):
    trunk = fabric.tier[fabric.end_a] > 0
    return nx.MultiGraph(list(zip(fabric.end_a[trunk].tolist(), fabric.end_b[trunk].tolist(), strict=True)))


@pytest.mark.parametrize("shape", shapes.SHAPES, ids=lambda shape: shape.__name__)
def test_every_shape_has_sound_addresses_and_is_stored_exactly(shape):
    fabric, notes = parse_topology(to_yaml(shape()))
    assert notes == ()
    assert len(np.unique(fabric.nic_address)) == len(fabric.nic_address)
    for leaf, address in zip(fabric.nic_leaf.tolist(), fabric.nic_address.tolist(), strict=True):
        assert fabric.leaf_prefix[leaf].contains(address)
        assert fabric.pod_prefix[fabric.pod[leaf]].contains(address)
    again = parse_topology(to_yaml(to_document(fabric))).fabric
    for column in ("names", "link_source", "link_port", "speed_bps", "nic_address", "tier", "pod"):
        assert np.array_equal(getattr(again, column), getattr(fabric, column))


@pytest.mark.parametrize("stages", [3, 5, 7])
@pytest.mark.parametrize("oversubscription", [1, 2])
@pytest.mark.parametrize("share", [1, 2])
def test_a_clos_keeps_its_radix_and_thins_only_the_top(stages, oversubscription, share):
    gpus = 8 * 4 ** (stages // 2) // share
    fabric = generate.clos(stages=stages, radix=8, gpus=gpus, oversubscription=oversubscription)
    *lower, last, top = summarise(fabric)["tiers"]
    assert len(fabric.nic_cable) == gpus
    assert top["tier"] == stages // 2 + 1
    assert all(tier["down_bps"] == tier["up_bps"] for tier in lower)
    assert last["down_bps"] == last["up_bps"] * oversubscription
    assert fabric.link_port.max() <= 8
    assert nx.diameter(switch_graph(fabric)) == stages - 1


@pytest.mark.parametrize(
    ("fabric", "twin"),
    [
        (generate.torus(sides=(3, 4, 2)), nx.grid_graph((3, 4, 2), periodic=True)),
        (generate.hypercube(dimensions=4), nx.hypercube_graph(4)),
        (
            generate.flattened_butterfly(sides=(3, 4)),
            nx.cartesian_product(nx.complete_graph(3), nx.complete_graph(4)),
        ),
        (generate.leaf_spine(3, 4), nx.complete_bipartite_graph(3, 4)),
    ],
)
def test_a_shape_is_the_textbook_graph(fabric, twin):
    assert nx.is_isomorphic(switch_graph(fabric), nx.MultiGraph(twin))


def test_a_dragonfly_joins_every_two_groups_once():
    fabric = generate.dragonfly()
    pods = [frozenset(fabric.pod[[a, b]].tolist()) for a, b in switch_graph(fabric).edges()]
    assert Counter((len(pair), links) for pair, links in Counter(pods).items()) == {(1, 6): 9, (2, 1): 36}
    assert {degree for _, degree in switch_graph(fabric).degree} == {5}


def test_each_leaf_of_a_rail_fabric_serves_one_rail():
    for fabric in (generate.rail_optimised(), generate.clos(nics_per_host=2, rails=True)):
        pairs = set(zip(fabric.nic_leaf, fabric.port_a[fabric.nic_cable], strict=True))
        assert len(pairs) == len(fabric.leaf_prefix)


def test_sites_are_joined_by_links_as_slow_as_light_in_fibre():
    fabric = generate.multi_site(sites=3, distance_km=1000)
    long = fabric.pod[fabric.end_a] != fabric.pod[fabric.end_b]
    assert fabric.cable_latency_ns[long].tolist() == [4_900_000] * 6


def test_an_optical_mesh_has_only_fibres_between_its_pods():
    fabric = generate.ocs_mesh(pods=4, optical_switches=2, fibres=2)
    assert (
        np.isin(fabric.end_b[fabric.tier[fabric.end_a] > 0], fabric.optical_switches).tolist() == [True] * 16
    )


def test_llama3_is_as_published():
    summary = summarise(generate.llama3())
    leaves, spines, _ = summary["tiers"]
    assert (summary["nics"], summary["pods"], leaves["switches"]) == (24_576, 8, 8 * 192)
    assert leaves["down_bps"] == leaves["up_bps"] == 24_576 * 4 * T // 10
    assert round(spines["down_bps"] / spines["up_bps"]) == 7


def test_hpn_is_as_published():
    fabric = generate.hpn()
    leaves, spines = summarise(fabric)["tiers"]
    assert (len(fabric.nic_cable), leaves["switches"], spines["switches"]) == (2 * 15_360, 15 * 16, 2 * 60)
    assert leaves["links_up"] == 15 * 16 * 60
    assert nx.number_connected_components(switch_graph(fabric)) == 2


def test_131072_gpus_build_in_seconds():
    began = time.process_time()
    fabric = generate.clos(radix=128, gpus=131_072, nics_per_host=8, rails=True)
    assert (len(np.unique(fabric.nic_address)), len(fabric.end_a)) == (131_072, 3 * 131_072)
    assert time.process_time() - began < 10


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [({"stages": 4}, "3, 5 or 7"), ({"radix": 7}, "even"), ({"gpus": 129}, "hold 128 GPUs")],
)
def test_an_impossible_clos_says_why(parameters, cause):
    with pytest.raises(InputError, match=cause):
        generate.clos(**parameters)
