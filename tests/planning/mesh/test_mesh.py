import numpy as np
import pytest

from benchmarks.mesh import best_utilisation, run
from controller.planning.mesh import solver
from controller.planning.mesh.load import hop_counts, shortest_path_loads, shortest_path_utilisation


def engineered(ports, demand=None, current=None, pinned=None):
    nothing = np.zeros((*ports.shape, ports.shape[1]), dtype=np.int64)
    demand, current, pinned = (
        default if each is None else each
        for each, default in ((demand, nothing[0]), (current, nothing), (pinned, nothing))
    )
    return solver.engineer(ports, demand, current, pinned)


def test_without_traffic_the_mesh_is_uniform():
    assert (engineered(np.full((2, 4), 3)).sum(axis=0) == 2 - 2 * np.eye(4)).all()


def test_a_hot_pair_gets_circuits_by_the_fewest_moves_and_then_nothing_moves():
    ports, demand = np.full((1, 4), 6), 1 - np.eye(4)
    demand[0, 1] = 4
    uniform = engineered(ports)
    layout = engineered(ports, demand, uniform)
    assert layout[0].tolist() == [[0, 4, 1, 1], [4, 0, 1, 1], [1, 1, 0, 4], [1, 1, 4, 0]]
    assert solver.moved(uniform, layout) == 4
    assert (
        engineered(ports, demand * np.random.default_rng(0).uniform(0.9, 1.1, (4, 4)), layout) == layout
    ).all()


def test_two_hot_pairs_do_not_become_islands():
    demand = np.zeros((4, 4))
    demand[0, 1] = demand[2, 3] = 1
    links = engineered(np.full((1, 4), 2), demand)[0]
    assert links[0, 1] == links[2, 3] == 1 and hop_counts(links).max() == 2


def test_a_ring_is_not_rewired_when_every_exchange_would_cut_it():
    def ring(*order):
        layout = np.zeros((1, 4, 4), dtype=np.int64)
        layout[0, order, np.roll(order, 1)] = 1
        return layout + layout.transpose(0, 2, 1)

    assert solver.stages(np.full((1, 4), 2), ring(0, 1, 2, 3), ring(0, 2, 1, 3)) is None


@pytest.mark.parametrize("seed", range(12))
def test_stages_keep_pinned_circuits_ports_and_connectivity(seed):
    luck = np.random.default_rng(seed)
    pods = int(luck.integers(4, 7))
    ports = luck.integers(2, 5, (2, pods))
    layout = engineered(ports, luck.lognormal(0, 2, (pods, pods)))
    pinned = np.triu(layout * (luck.random(layout.shape) < 0.2))
    pinned += pinned.transpose(0, 2, 1)
    target = engineered(ports, luck.lognormal(0, 2, (pods, pods)), layout, pinned)
    moves, removed = solver.moved(layout, target), 0
    for stage in solver.stages(ports, layout, target):
        before = layout.sum(axis=(0, 2))
        for step, circuits in ((-1, stage.remove), (1, stage.add)):
            for bank, a, b in circuits:
                layout[bank, [a, b], [b, a]] += step
            assert (layout >= pinned).all() and (layout.sum(axis=2) <= ports).all()
            assert np.isfinite(hop_counts(layout.sum(axis=0))).all()
            assert not stage.add or (before - layout.sum(axis=(0, 2)) <= np.maximum(1, before / 4)).all()
        removed += len(stage.remove)
    assert (layout == target).all() and removed == moves


def test_loads_on_a_square():
    links = np.array([[0, 3, 0, 1], [3, 0, 1, 0], [0, 1, 0, 1], [1, 0, 1, 0]])
    demand = np.zeros((4, 4))
    demand[0, 2] = 4
    assert shortest_path_loads(links, demand).tolist() == [[0, 3, 0, 1], [0, 0, 3, 0], [0] * 4, [0, 0, 1, 0]]
    assert shortest_path_utilisation(links, demand) == 3
    assert best_utilisation(links, demand) == pytest.approx(2)


def test_on_real_traffic_a_mesh_built_from_the_past_beats_a_uniform_one(public_data):
    trace = np.loadtxt(public_data / "traffic/meta-pods.hist").reshape(-1, 8, 8)
    mean = {name: np.mean(each) for name, each in run(trace[:72], 4, 48, 24)["utilisation"].items()}
    assert mean["lower bound"] - 1e-6 <= mean["engineered, transit"] <= mean["engineered, direct"]
    assert mean["engineered, direct"] < 0.9 * mean["uniform, direct"]
