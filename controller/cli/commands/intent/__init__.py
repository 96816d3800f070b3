"""`weft intent`. Each module here is a subcommand, and exposes `command`."""

import click

from controller.cli.discovery import ModuleGroup


@click.group("intent", cls=ModuleGroup, package=__name__)
def command() -> None:
    """Book bandwidth on the running controller, and follow the bookings.

    Wherever a subcommand takes an intent's NAME, it also takes its id.

    \b
    Example:
      weft intent submit --wait "1.6 Tbps between group A and B for 2h named train-1"
      weft intent explain train-1
      weft intent cancel train-1
    """
