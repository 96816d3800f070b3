import numpy as np
import pytest

from benchmarks.te import engineered, full_mesh, gravity, optimum
from controller.planning.te.forecast import forecast
from controller.planning.te.offline import engineer_matrix
from controller.topology import generate
from controller.topology.reading import read_topology
from tests.support.cli import run
from tests.support.fabrics import GBPS, build


def assert_near_optimal(fabric, matrix):
    assert 1 - 1e-6 <= engineered(fabric, matrix) / optimum(fabric, matrix) <= 1.02


@pytest.mark.parametrize("pods", [6, 22])
def test_a_mesh_is_within_two_percent_of_the_optimum(pods):
    assert_near_optimal(full_mesh(pods), gravity(pods, pods, seed=1))


@pytest.mark.parametrize(("name", "active"), [("Geant2012", 40), ("Rnp", 31), ("Kdl", 5)])
def test_public_graphs_are_within_two_percent_of_the_optimum(public_data, name, active):
    fabric, _ = read_topology(public_data / f"topology/{name}.graphml", 10 * GBPS)
    assert_near_optimal(fabric, gravity(len(fabric.names), active, seed=0))


def test_the_public_trace_is_within_two_percent_of_the_optimum(public_data):
    for row in np.loadtxt(public_data / "traffic/meta-pods.hist")[::60]:
        assert_near_optimal(full_mesh(8), (row.reshape(8, 8) * (1 - np.eye(8)) * 1e6).round())


def test_a_large_clos_gets_groups_that_switches_can_hold():
    fabric = generate.leaf_spine(leaves=24, spines=12, hosts_per_leaf=1)
    fabric.speed_bps[np.random.default_rng(0).choice(len(fabric.speed_bps), 30)] //= 4
    leaves, matrix = sorted(fabric.leaf_prefix), gravity(24, 24, seed=0)
    outcome = engineer_matrix(fabric, [(leaves[a], leaves[b], matrix[a, b]) for a, b in np.argwhere(matrix)])
    assert outcome.utilisation.max() <= 1.02 * outcome.lower_bound < outcome.ecmp_utilisation.max()
    assert max(sum(hops.values()) for hops in outcome.routes.values()) <= 256


def test_a_clos_takes_no_valley_however_much_it_would_help():
    links = [(f"h{n}", f"l{n}", 400) for n in (1, 2, 3)]
    links += [("l1", "s1", 400), ("l2", "s1", 100), ("l2", "s2", 400), ("l3", "s1", 400), ("l3", "s2", 400)]
    fabric = build(links)
    demand = (fabric.node_by_name["h1"], fabric.node_by_name["h2"], 100 * GBPS)
    assert engineer_matrix(fabric, [demand]).utilisation.max() == pytest.approx(1)


def test_the_forecast_finds_a_training_jobs_period():
    steps = np.array([[100.0, 0], [0, 0], [0, 0], [0, 40], [5, 5]] * 6)
    for now in range(20, 30):
        assert forecast(steps[:now]).tolist() == steps[now].tolist()


def test_the_forecast_beats_same_as_last_time_on_the_public_trace(public_data):
    trace = np.loadtxt(public_data / "traffic/meta-pods.hist")
    later = range(380, len(trace))
    errors = [
        sum(abs(guess(trace[:n]) - trace[n]).sum() for n in later) for guess in (forecast, lambda t: t[-1])
    ]
    assert errors[0] < errors[1]


@pytest.mark.parametrize(
    ("row", "expected"),
    [("gpu01,gpu09,200Gbps", 0.5), ("leaf1,leaf2,400000000000", 0.25), ("gpu01,gpu01,5", 0)],
)
def test_the_command_counts_hosts_own_links(examples, tmp_path, row, expected):
    (matrix := tmp_path / "matrix.csv").write_text(f"source,destination,bps\n{row}\n")
    result = run("te", "--topology", examples / "leaf-spine.yaml", "--matrix", matrix, "--json")
    assert result.json["max_utilisation"] == pytest.approx(expected)


def test_the_command_names_the_line_of_a_misspelt_host(examples, tmp_path):
    (matrix := tmp_path / "matrix.csv").write_text("source,destination,bps\ngpu01,gpu02,1\nlaef1,gpu02,1\n")
    result = run("te", "--topology", examples / "leaf-spine.yaml", "--matrix", matrix)
    assert result.status == 2 and "3" in result.err and "did you mean 'leaf1'" in result.err
