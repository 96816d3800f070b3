"""The `weft` command, which turns errors into the documented exit statuses."""

from __future__ import annotations

from typing import Any

import click

from controller.cli.discovery import ModuleGroup
from intents.errors import InputError, WeftError

EXIT_FAILED = 1
EXIT_BAD_INPUT = 2
EXIT_REFUSED = 3


class _Root(ModuleGroup):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except WeftError as error:
            click.echo(f"weft: {error}", err=True)
            ctx.exit(EXIT_BAD_INPUT if isinstance(error, InputError) else EXIT_FAILED)


@click.group(
    "weft",
    cls=_Root,
    package="controller.cli.commands",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="weft-fabric")
def main() -> None:
    """Book network bandwidth for GPU jobs, and have the switches enforce it.

    Exit status: 0 done, 1 failed, 2 bad input, 3 an intent was refused.

    \b
    Examples:
      weft demo
      weft plan --topology examples/leaf-spine.yaml "1.6 Tbps between group A and B for 2h"
      eval "$(_WEFT_COMPLETE=bash_source weft)"    # shell completion; also zsh_source
    """
