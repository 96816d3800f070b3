"""Every check passes on its solution and fails on its starting point, on real switches."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.jobs import lacking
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
    if exercise.name == "real-all-reduce" and (missing := lacking("mpi")):
        pytest.skip(f"this exercise needs {missing}")
    if exercise.name == "adoption" and not all(map(shutil.which, ("prometheus-node-exporter", "lldpd"))):
        pytest.skip("this exercise needs the prometheus, prometheus-node-exporter and lldpd packages")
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


@pytest.mark.long
@pytest.mark.parametrize(
    ("exercise", "switch"), [pytest.param(each, each.switches[0], id=each.name) for each in read_exercises()]
)
def test_the_steps_work_as_they_are_written(student, exercise, switch):
    student.weft("lab", "copy", exercise.name)
    text = Path(exercise.name, "README.md").read_text()
    steps = re.search(r"## Steps.*?```sh\n(.*?)```", text, re.DOTALL)[1]
    env = student.env | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    try:
        subprocess.run(["bash", "-exc", steps], cwd=exercise.name, env=env, check=True, timeout=150)
    finally:
        student.weft("lab", "down")


# The switch is held to one core, and a program with the highest priority takes that core for five seconds.
CROWDED_CHECK = """
import os
from mininet_labs.trial import Traffic

def check(trial):
    core = min(os.sched_getaffinity(0))
    pid = next(each["pid"] for each in trial.lab.status()["processes"] if each["name"] == "ovs-vswitchd")
    os.sched_setaffinity(pid, [core])
    hog = "echo -20 > /proc/self/autogroup; exec nice -n -40 timeout 5 sh -c 'while :; do :; done'"
    with trial.start("gpu2", "taskset", "-c", core, "setsid", "--wait", "sh", "-c", hog):
        got = trial.measure({"job": [Traffic("gpu1", "gpu3", udp_bps=2e12)]}, seconds=2, warm_up=1)
    trial.expect_rate("the job", got["job"].bps, at_least=4e12)
"""


@pytest.mark.long
def test_a_shortfall_on_an_overloaded_machine_is_not_called_wrong(tmp_path):
    require_lab("ovs")
    student = LabUser(tmp_path / "home")
    student.weft("lab", "export", tmp_path / "course", "1")
    (tmp_path / "course/noisy-neighbour/check.py").write_text(CROWDED_CHECK)
    result = student.weft("lab", "check", "1", "--exercises", tmp_path / "course", status=1)
    assert "INCONCLUSIVE" in result.stdout
    assert "a switch waited for a processor" in result.stdout
