"""Every check passes on its solution and fails on its starting point, on real switches."""

import json
import shutil

import pytest

from mininet_labs.classroom.catalogue import read_exercises
from tests.support.lab import LabUser, require_lab

pytestmark = pytest.mark.lab

CASES = [
    pytest.param(
        exercise,
        switch,
        id=f"{exercise.name}-{switch}",
        marks=() if (exercise.number, switch) == (1, "ovs") else pytest.mark.long,
    )
    for exercise in read_exercises()
    for switch in exercise.switches
]


@pytest.fixture
def student(tmp_path, monkeypatch, exercise, switch):
    require_lab(switch)
    if exercise.program and not shutil.which("p4c-bm2-ss"):
        pytest.skip("this exercise needs p4c")
    monkeypatch.chdir(tmp_path)
    return LabUser(tmp_path / "home")


@pytest.mark.parametrize(("exercise", "switch"), CASES)
def test_the_solution_passes(student, exercise, switch, tmp_path):
    result = student.weft("lab", "run", exercise.name, "--switch", switch, "--plot", "plot.svg")
    print(result.stderr, result.stdout)
    assert f"PASSED: {exercise.name} on {switch}" in result.stdout
    assert (tmp_path / "plot.svg").stat().st_size > 1000
    assert not student.home.exists()


@pytest.mark.long
@pytest.mark.parametrize(("exercise", "switch"), CASES)
def test_the_starting_point_fails(student, exercise, switch):
    student.weft("lab", "copy", exercise.name)
    result = student.weft("lab", "check", exercise.name, "--switch", switch, "--json", status=1)
    print(result.stderr)
    assert json.loads(result.stdout)["verdict"] == "FAILED"
