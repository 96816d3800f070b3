"""`weft lab list`."""

from __future__ import annotations

from pathlib import Path

import click

from controller.cli.commands.lab._exercises import exercises_option
from controller.cli.output import json_option, print_json, print_table
from mininet_labs.classroom.catalogue import read_exercises


@click.command("list")
@exercises_option
@json_option
def command(exercises: Path | None, as_json: bool) -> None:
    """List the exercises. Needs no root.

    \b
    Example:
      weft lab list --exercises ~/course
    """
    found = read_exercises(exercises)
    if as_json:
        labs = [{"name": e.name, "number": e.number, "title": e.title, "switches": e.switches} for e in found]
        print_json({"labs": labs})
    else:
        rows = [(e.number, e.name, e.title, ", ".join(e.switches)) for e in found]
        print_table(["No.", "Name", "Subject", "Runs on"], rows)
