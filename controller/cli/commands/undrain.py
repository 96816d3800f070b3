"""`weft undrain`."""

from __future__ import annotations

from dataclasses import asdict

import click

from controller.cli import options
from controller.cli.impacts import drain_document, print_impacts
from controller.cli.output import json_option, print_json, say


@click.command("undrain")
@click.argument("target", nargs=-1, required=True)
@click.option("--dry-run", is_flag=True, help="Show who would recover, and change nothing.")
@json_option
def command(target: tuple[str, ...], dry_run: bool, as_json: bool) -> None:
    """End a drain. If none is in force, call off the scheduled ones.

    \b
    Examples:
      weft undrain spine2
      weft undrain leaf1 spine3
    """
    outcome = options.connect().healing.undrain(" ".join(target), validate_only=dry_run)
    if as_json:
        drains, impacts = map(drain_document, outcome.drains), map(asdict, outcome.impacts)
        print_json({"drains": list(drains), "impacts": list(impacts)})
    else:
        print_impacts(outcome.impacts)
    say("Dry run: nothing was changed." if dry_run else f"Undrained {' '.join(target)}.")
