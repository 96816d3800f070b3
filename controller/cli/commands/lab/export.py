"""`weft lab export`."""

from __future__ import annotations

from pathlib import Path

import click

from controller.cli.commands.lab._exercises import exercises_option
from controller.cli.output import say
from mininet_labs.classroom.catalogue import export, find_exercise, read_exercises


@click.command("export")
@click.argument("folder", type=click.Path(path_type=Path))
@click.argument("names", nargs=-1, metavar="[NAME]...")
@click.option("--with-solutions", is_flag=True, help="To adapt them, rather than hand them out.")
@exercises_option
def command(folder: Path, names: tuple[str, ...], with_solutions: bool, exercises: Path | None) -> None:
    """Write exercises to a folder, without their solutions. Needs no root.

    Students give that folder to the other commands as --exercises.

    \b
    Examples:
      weft lab export handout
      weft lab export course noisy-neighbour --with-solutions
    """
    chosen = [find_exercise(name, exercises) for name in names] or read_exercises(exercises)
    export(chosen, folder, solutions=with_solutions)
    say(f"Wrote {', '.join(exercise.name for exercise in chosen)} to {folder}.")
