"""`weft lab ocs`."""

from __future__ import annotations

import click

from controller.cli.commands.lab import current_lab
from controller.cli.output import say


@click.command("ocs")
@click.argument("name")
@click.option(
    "--api",
    type=click.Choice(["ok", "hang", "mute", "error", "forget"], case_sensitive=False),
    default="ok",
    help="How it treats requests.",
)
@click.option("--dark", metavar="PORT", multiple=True, help="Passes no light, and says nothing of it.")
@click.option("--failed", metavar="PORT", multiple=True, help="Passes no light, and is reported as failed.")
def command(name: str, api: str, dark: tuple[str, ...], failed: tuple[str, ...]) -> None:
    """Replace the faults of an optical switch; with no option, clear them.

    PORT is its port's name or number, or the switch:port that is cabled to it.

    \b
    Examples:
      weft lab ocs ocs1 --dark leaf1:7
      weft lab ocs ocs1 --api hang
    """
    current_lab().set_ocs_faults(name, api, dark, failed)
    say(f"{name} has {'these faults' if dark or failed or api != 'ok' else 'no fault'} now.")
