"""`weft lab run`."""

from __future__ import annotations

from pathlib import Path

import click

from controller.cli.commands.lab._exercises import (
    check_and_show,
    exercises_option,
    plot_option,
    switch_option,
)
from controller.cli.output import json_option, say
from mininet_labs.classroom.catalogue import find_exercise


@click.command("run")
@click.argument("name")
@switch_option
@plot_option
@exercises_option
@json_option
def command(name: str, switch: str | None, plot: Path | None, exercises: Path | None, as_json: bool) -> None:
    """Walk through an exercise's solution on real switches, and plot it.

    It starts a lab of its own, and exits 0 if the check passes.

    \b
    Examples:
      weft lab run noisy-neighbour
      weft lab run 2 --switch bmv2 --plot ring.png
    """
    exercise = find_exercise(name, exercises)
    with exercise.solved() as work:
        say(f"Exercise {exercise.number}: {exercise.title}\n\n{exercise.solution_notes}")
        check_and_show(exercise, work, switch, plot, as_json)
