"""`weft lab check`."""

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


@click.command("check")
@click.argument("name")
@click.option(
    "--work",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="By default the folder NAME that is here, or that you are in.",
)
@switch_option
@plot_option
@exercises_option
@json_option
def command(
    name: str, work: Path | None, switch: str | None, plot: Path | None, exercises: Path | None, as_json: bool
) -> None:
    """Check your answer to an exercise, with real packets.

    It starts a lab of its own, and exits 0 if the check passes.

    \b
    Example:
      weft lab copy noisy-neighbour
      (edit noisy-neighbour/intents.yaml)
      weft lab check noisy-neighbour
    """
    exercise = find_exercise(name, exercises)
    work = exercise.find_work(work)
    if work == exercise.start:
        say(f"Checking the starting point, in {work}. `weft lab copy {exercise.name}` makes a copy to edit.")
    else:
        say(f"Checking the work in {work.absolute()}.")
    check_and_show(exercise, work, switch, plot, as_json)
