"""`weft lab down`."""

from __future__ import annotations

import click

from controller.cli.commands.lab import current_lab
from controller.cli.output import say


@click.command("down")
def command() -> None:
    """Remove the lab, with its intents and all that runs on its hosts.

    \b
    Example:
      weft lab down
    """
    say("The lab is removed." if current_lab().down() else "No lab was running.")
