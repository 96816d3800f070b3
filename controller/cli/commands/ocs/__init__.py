"""`weft ocs`. Each module here is a subcommand, and exposes `command`."""

import click

from controller.cli.discovery import ModuleGroup


@click.group("ocs", cls=ModuleGroup, package=__name__)
def command() -> None:
    """Show optical circuits and their schedule, and shape the mesh between pods.

    \b
    Example:
      weft ocs list
      weft ocs explain train-1
      weft ocs optimise --apply
    """
