"""Runs an exercise's check in a lab of its own, which leaves the user's lab and home alone."""

from __future__ import annotations

import runpy
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from controller.topology.reading import read_topology
from intents.client import Client
from intents.errors import InputError, WeftError
from mininet_labs import sizing
from mininet_labs.classroom.catalogue import Exercise
from mininet_labs.classroom.report import Report
from mininet_labs.lab import Lab
from mininet_labs.requirements import lacking
from mininet_labs.trial import CannotGoOn, Trial


def run_check(exercise: Exercise, work: Path, switch: str | None, narrate: Callable[[str], None]) -> Report:
    if switch and switch not in exercise.switches:
        raise InputError(f"{exercise.name} runs only on {' or '.join(exercise.switches)}")
    switch = switch or next((kind for kind in exercise.switches if not lacking(kind)), exercise.switches[0])
    script = exercise.folder / "check.py"
    with _blaming(script):
        check = runpy.run_path(str(script)).get("check")
    if not callable(check):
        raise InputError("it must define check(trial)", file=str(script))
    fabric = sizing.fit(read_topology(exercise.folder / "topology.yaml").fabric, switch)
    report = Report(exercise.name, switch)
    narrate(
        f"Starting a lab on {switch}. Its links run {fabric.scale:,.10g} times slower than the rates shown."
    )
    with tempfile.TemporaryDirectory(prefix="weft-exercise-") as home:
        lab = Lab(Path(home))
        try:
            program = work / exercise.program if exercise.program else None
            lab.up(fabric, switch, program=program, tied=True, agents=False)
            with Client(home=home) as weft, _blaming(script), suppress(CannotGoOn):
                check(Trial(lab, weft, exercise.folder, work.absolute(), report, narrate))
        finally:
            lab.down()
    if not report.expectations:
        raise InputError("it expects nothing, so it could never fail; call trial.expect", file=str(script))
    return report


@contextmanager
def _blaming(script: Path) -> Iterator[None]:
    """A fault in a check is not the student's, and is reported with its line."""
    try:
        yield
    except WeftError:
        raise
    except Exception as error:
        lines = [
            frame.lineno
            for frame in traceback.extract_tb(error.__traceback__)
            if frame.filename == str(script)
        ]
        place = f"{script}:{lines[-1]}" if lines else script
        raise WeftError(f"the check itself failed at {place}: {type(error).__name__}: {error}") from error
