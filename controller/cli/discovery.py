"""A group whose commands are the modules of a package, so that a new command is a new file."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

import click

from intents.errors import did_you_mean


class ModuleGroup(click.Group):
    """Each module exposes `command`, and is imported only when that command is asked for."""

    def __init__(self, *args: Any, package: str, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({*self.commands, *self._modules()})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules():
            return self.commands.get(cmd_name)
        command: click.Command = importlib.import_module(f"{self._package}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, known = args[0], self.list_commands(ctx)
        if name not in known and not name.startswith("-") and not ctx.resilient_parsing:
            ctx.fail(f"there is no command {name!r}{did_you_mean(name, known)}")
        return super().resolve_command(ctx, args)

    def _modules(self) -> list[str]:
        folders = importlib.import_module(self._package).__path__
        return [module.name for module in pkgutil.iter_modules(folders) if not module.name.startswith("_")]
