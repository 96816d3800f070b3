"""`weft lab copy`."""

from __future__ import annotations

from pathlib import Path

import click

from controller.cli.commands.lab._exercises import exercises_option
from controller.cli.output import say
from mininet_labs.classroom.catalogue import find_exercise


@click.command("copy")
@click.argument("name")
@click.argument("folder", required=False, type=click.Path(path_type=Path))
@exercises_option
def command(name: str, folder: Path | None, exercises: Path | None) -> None:
    """Copy an exercise's text and starting point, to work on. Needs no root.

    FOLDER is by default the exercise's name.

    \b
    Example:
      weft lab copy noisy-neighbour
    """
    exercise = find_exercise(name, exercises)
    work = folder or Path(exercise.name)
    exercise.hand_out(work)
    files = " and ".join(str(work / file) for file in exercise.task_files)
    say(f"Read {work / 'README.md'}, and edit {files}.")
