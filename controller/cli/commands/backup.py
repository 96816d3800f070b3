"""`weft backup`."""

from __future__ import annotations

from pathlib import Path

import click

from controller.cli.commands.serve import config_option, database_option
from controller.cli.progress import working


@click.command("backup")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
@database_option
@click.option("--replace", is_flag=True, help="Overwrite FILE if it exists.")
def command(file: Path, config: str | None, database: str | None, replace: bool) -> None:
    """Copy the database to FILE. The controller may be running.

    \b
    Example:
      weft backup weft-monday.db
    """
    from controller.api.configuration import configure
    from controller.store.backup import back_up
    from intents.home import Home

    home = Home.locate()
    with working("Copying"):
        held = back_up(
            configure(home, config, database=database).database or home.database, file, replace=replace
        )
    click.echo(
        f"Copied {held.database} to {file}. Intents: {held.intents:,}, of which {held.live_intents:,} live."
    )
