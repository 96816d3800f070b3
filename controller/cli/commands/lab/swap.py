"""`weft lab swap`."""

from __future__ import annotations

import click

from controller.cli.commands.lab import current_lab
from controller.cli.output import say


@click.command("swap")
@click.argument("port")
@click.argument("other")
def command(port: str, other: str) -> None:
    """Exchange the cables in two ports, as a technician might by mistake. Doing it again mends that.

    A port is NODE:PORT, or NODE:NEIGHBOUR as the topology has it.

    \b
    Example:
      weft lab swap leaf1:spine1 leaf1:spine2
    """
    for cable in current_lab().swap_cables(port, other):
        say(f"{cable} is now cabled.")
