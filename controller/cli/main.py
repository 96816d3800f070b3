"""Finds the commands, and turns errors into the documented exit statuses."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

import click

from controller.cli import commands
from intents.errors import InputError, WeftError

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_REFUSED = 3


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WeftError as error:
            click.echo(f"weft: {error}", err=True)
            ctx.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED)


@click.group("weft", cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="weft-fabric")
def main() -> None:
    """Book network bandwidth for GPU jobs, and have the switches enforce it.

    Start with `weft demo`.
    """
