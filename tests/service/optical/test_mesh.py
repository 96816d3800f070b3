"""`weft ocs optimise` on a fabric whose pods meet only through circuits."""

from collections import Counter
from itertools import permutations

import pytest

from intents import State
from intents.client.errors import FailedPrecondition
from intents.optical import CircuitState, PodDemand
from tests.support.cli import run
from tests.support.controller import eventually
from tests.support.optics import GBPS, Optical, hybrid, mesh
from tests.support.telemetry import QUICK, elapse

HOT = [PodDemand("a1", "b1", 1200 * GBPS), PodDemand("leaf3", "leaf4", 1200 * GBPS)]
HOT += [PodDemand(f"{a}1", f"{b}1", 400 * GBPS) for a, b in permutations("abcd", 2)]


def counts(rig):
    """By pair of leaves, the circuits that are lit in the twin."""
    names, end = rig.fabric.names, rig.fabric.end_a
    lit = rig.weft.call(lambda _: rig.weft.twin.circuits())
    return Counter("".join(sorted(names[end[fibre]][-1] for fibre in circuit)) for circuit in lit)


def finish(rig):
    rig.until(lambda: not rig.weft.client.optical.get().mesh_stages_left)
    rig.weft.settle()


@pytest.fixture
def rig(start_weft):
    """A uniform mesh of four pods, with two circuits for each pair."""
    rig = Optical(start_weft(mesh(4, fibres=3, optical=2), **QUICK))
    rig.weft.client.optical.optimise(apply=True)
    finish(rig)
    assert set(counts(rig).values()) == {2} and len(counts(rig)) == 6
    return rig


def test_the_mesh_changes_in_stages_through_a_restart_and_no_traffic_is_lost(rig):
    optical = rig.weft.client.optical
    booked = rig.run("300 Gbps between a4 and c4 for 2h").circuits
    preview = optical.optimise(HOT)
    assert not preview.applied and not optical.get().mesh_stages_left
    assert preview.moved == 4 and len(preview.stages) > 1
    assert (preview.utilisation_before, preview.utilisation_after) == pytest.approx((2, 1))

    seen = rig.watch(("a4", "c4", 300), *((f"{a}2", f"{b}3", 1) for a, b in permutations("abcd", 2)))
    assert optical.optimise(HOT, apply=True).stages == preview.stages
    with pytest.raises(FailedPrecondition, match="still under way"):
        optical.optimise(HOT)
    eventually(lambda: CircuitState.CONNECTING in rig.states())
    rig.weft.restart()
    finish(rig)
    assert counts(rig) == {"12": 4, "34": 4, "13": 1, "14": 1, "23": 1, "24": 1}
    assert len(seen) > 16 and set(seen) == {312}
    job = rig.weft.client.get("job")
    assert (job.state, job.circuits) == (State.ACTIVE, booked)
    assert not rig.weft.client.optical.optimise(HOT).stages


def test_a_stage_that_stays_dark_is_rolled_back(rig):
    before = [rig.cross_connects(name) for name in ("ocs1", "ocs2")]
    # Light is withheld from new circuits only.
    twin, old = rig.weft.twin, {tuple(each) for each in rig.weft.call(lambda _: rig.weft.twin.circuits())}
    connect = twin.connect
    twin.connect = lambda *fibres: connect(*fibres) if tuple(sorted(fibres)) in old else None
    rig.weft.client.optical.optimise(HOT, apply=True)
    finish(rig)
    assert "no probe gets across" in rig.weft.client.optical.get().mesh_failure
    assert [rig.cross_connects(name) for name in ("ocs1", "ocs2")] == before


def test_bookings_use_the_mesh_and_spare_ports_serve_dedicated_circuits(rig):
    assert rig.weft.book("1.6 Tbps between A and B for 2h", "wide").state is State.ACTIVE
    assert rig.carried_gbps(*((f"a{n}", f"b{n}", 400) for n in range(1, 5))) == 1600
    rig.weft.client.cancel("wide")
    rig.weft.client.optical.optimise(spare_ports=1, apply=True)
    finish(rig)
    assert sum(counts(rig).values()) == 10
    rig.run("400 Gbps between A and B for 2h over dedicated circuits")
    assert sum(counts(rig).values()) == 11


def test_it_goes_by_measured_traffic(rig):
    flows = rig.flows((f"a{n}", f"d{n}", 200) for n in range(1, 5))
    rig.weft.call(lambda _: rig.weft.twin.offer(flows))
    elapse(rig.weft, 5)
    pairs = {(pair.a, pair.b): pair for pair in rig.weft.client.optical.optimise().pairs}
    assert pairs["leaf1", "leaf4"].demand_bps > 100 * GBPS and pairs["leaf1", "leaf4"].circuits_after > 2


def test_the_command_previews_a_matrix_and_names_mistakes(rig, tmp_path):
    matrix, home = tmp_path / "traffic.csv", rig.weft.home
    matrix.write_text(
        "\ufeffDestination;Source;bps\r\n" + "".join(f"{d.destination};{d.source};{d.bps}\r\n" for d in HOT)
    )
    assert run("ocs", "optimise", "--matrix", matrix, "--json", home=home).json["moved"] == 4
    preview = run("ocs", "optimise", "--matrix", matrix, home=home)
    assert "200% now, 100% after" in preview.out and "add --apply" in preview.err
    for row, complaint in (
        ("a1,leef2,1", "did you mean 'leaf2'"),
        ("a1,b1,-1", "traffic.csv:2"),
        ("a1,b1,1,600", "3 cells"),
    ):
        matrix.write_text(f"source,destination,bps\n{row}\n")
        result = run("ocs", "optimise", "--matrix", matrix, "--apply", home=home)
        assert result.status == 2 and complaint in result.err


def test_a_fabric_with_spines_is_not_a_mesh(start_weft):
    with pytest.raises(FailedPrecondition, match="no pods that meet only"):
        start_weft(hybrid()).client.optical.optimise()
