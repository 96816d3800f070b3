"""`weft lab`. Each module here is a subcommand, and exposes `command`."""

from __future__ import annotations

import click

from controller.cli.discovery import ModuleGroup
from intents.home import Home
from mininet_labs.lab import Lab


def current_lab() -> Lab:
    return Lab(Home.locate().path)


@click.group("lab", cls=ModuleGroup, package=__name__)
def command() -> None:
    """Run a fabric on software switches, with real packets. Needs root.

    A lab belongs to WEFT_HOME, where the other commands find its controller.

    \b
    Examples:
      weft lab up --topology examples/leaf-spine.yaml --switch ovs
      weft intent submit --wait "1.6 Tbps between group A and B for 2h"
      weft lab exec gpu01 -- ping -c3 gpu09
      weft lab down

    \b
      weft lab list
      weft lab run noisy-neighbour
    """
