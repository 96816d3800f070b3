"""Exercises as files, and how a check's result is judged and drawn. None of this needs root."""

import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from controller.topology.reading import read_topology
from mininet_labs import sizing
from mininet_labs.classroom import plots
from mininet_labs.classroom.catalogue import read_exercises
from mininet_labs.classroom.report import Expectation, Plot, Report
from mininet_labs.classroom.strain import Strain
from tests.support.cli import run

EXERCISES = read_exercises()


@pytest.fixture
def weft(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: run("lab", *words, home=tmp_path / "home")


@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda exercise: exercise.name)
def test_an_exercise_is_whole(exercise):
    readme = (exercise.folder / "README.md").read_text()
    assert readme.startswith(f"# {exercise.number}. {exercise.title}\n")
    assert {"Steps", "What to expect", "Your task"} <= set(re.findall(r"^## (.*)", readme, re.MULTILINE))
    assert f"weft lab check {exercise.name}" in readme
    for switch in exercise.switches:
        sizing.fit(read_topology(exercise.folder / "topology.yaml").fabric, switch)
    with exercise.solved() as work:
        assert any((work / f).read_bytes() != (exercise.start / f).read_bytes() for f in exercise.task_files)


def test_an_export_lists_alike_and_holds_no_solution(weft):
    assert weft("export", "handout").status == 0
    assert weft("list", "--exercises", "handout", "--json").json == weft("list", "--json").json
    assert not [path for path in Path("handout").rglob("*") if path.name in ("solution", "NOTES.md")]
    refusal = weft("run", "1", "--exercises", "handout")
    assert (refusal.status, "without a solution" in refusal.err) == (2, True)
    weft("export", "course", "noisy-neighbour", "--with-solutions")
    assert [path.as_posix() for path in Path("course").glob("*/solution")] == [
        "course/noisy-neighbour/solution"
    ]


def test_a_copy_is_found_and_never_written_over(weft, monkeypatch):
    exercise = EXERCISES[0]
    assert exercise.find_work(None) == exercise.start
    weft("copy", "Noisy-Neighbour")
    answer = Path("noisy-neighbour/intents.yaml").absolute()
    answer.write_text("mine")
    assert weft("copy", "1").status == weft("export", "noisy-neighbour").status == 2
    assert (exercise.find_work(None) / "intents.yaml").read_text() == "mine"
    monkeypatch.chdir("noisy-neighbour")
    assert (exercise.find_work(None) / "intents.yaml").read_text() == "mine"
    answer.unlink()
    assert "intents.yaml is missing" in weft("check", "1").err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("run noisy-neighbor", "did you mean 'noisy-neighbour'"),
        ("check 1 --work absent", "no such folder"),
        ("run 1 --plot rates.doc", ".png"),
        ("run 1 --plot absent/rates.png", "does not exist"),
        ("list --exercises .", "no exercise is here"),
    ],
)
def test_bad_input_is_named_before_a_lab_starts(weft, words, cause):
    result = weft(*words.split())
    assert (result.status, cause in result.err) == (2, True), result.err


@pytest.mark.parametrize(
    ("file", "text", "cause"),
    [
        (
            "exercise.yaml",
            "{title: T, number: 1, switches: [p4]}",
            "exercise.yaml:1: switches[0]: 'p4' is not",
        ),
        ("exercise.yaml", "{title: T, number: 1, switchs: ovs}", "did you mean 'switches'"),
        ("exercise.yaml", "\ufefftitle: T\r\nnumber: 1\r\nswitches: BMv2\r\n", "runs only on bmv2"),
        ("check.py", "", "must define check(trial)"),
        ("check.py", "\n1 / 0", "check.py:2: ZeroDivisionError"),
    ],
)
def test_an_instructors_mistake_is_placed(weft, monkeypatch, file, text, cause):
    weft("export", "course", "1")
    Path("course/noisy-neighbour", file).write_text(text, encoding="utf-8")
    monkeypatch.setenv("WEFT_EXERCISES", "course")
    assert cause in weft("check", "1", "--switch", "ovs").err


@pytest.mark.parametrize(
    ("unmet_is_timed", "overload", "verdict"),
    [
        ([], ["slow"], "PASSED"),
        ([True], [], "FAILED"),
        ([True], ["slow"], "INCONCLUSIVE"),
        ([True, False], ["slow"], "FAILED"),
    ],
)
def test_overload_excuses_only_measurements(unmet_is_timed, overload, verdict):
    expectations = [
        Expectation("", True, False),
        *(Expectation("", False, timed) for timed in unmet_is_timed),
    ]
    assert Report("name", "ovs", expectations, overload=overload).verdict == verdict


@pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists(), reason="the kernel keeps no scheduling statistics"
)
def test_a_process_that_is_kept_from_the_processor_is_noticed_and_an_idle_one_is_not():
    def start(work):
        core = str(min(os.sched_getaffinity(0)))
        script = f"import time\nprint(flush=True)\nend = time.time() + 20\nwhile time.time() < end: {work}"
        return subprocess.Popen(["taskset", "-c", core, sys.executable, "-c", script], stdout=subprocess.PIPE)

    processes = [start(work) for work in ("time.sleep(20)", "pass", "pass", "pass")]
    idle, crowded = [], []
    try:
        for process in processes:
            process.stdout.readline()
        time.sleep(0.2)
        with Strain(idle).watching([processes[0].pid]), Strain(crowded).watching([processes[1].pid]):
            time.sleep(0.5)
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert ["waited" in " ".join(causes) for causes in (idle, crowded)] == [False, True]


def test_plots_are_drawn_as_text_and_as_a_file(tmp_path):
    lines = Plot("Cost in $x_$", "seconds", "Gbps", {"job": [(1, 0), (2, 800)], "idle": []})
    bars = Plot("Edges", "", "Gbps", {"hashed": [("a", 100), ("b", 400)]})
    assert re.search(r"800\S.*●", plots.as_text(lines, 60))
    short, long = (line.count("█") for line in plots.as_text(bars, 80).splitlines()[1:])
    assert long == pytest.approx(4 * short, abs=2)
    plots.save([lines, bars], tmp_path / "plot.svg")
    assert "Cost in $x_$" in (tmp_path / "plot.svg").read_text()
