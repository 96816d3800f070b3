"""`weft restore`."""

from __future__ import annotations

from pathlib import Path

import click

from controller.cli.commands.serve import config_option, database_option
from controller.cli.progress import working


@click.command("restore")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@config_option
@database_option
@click.option("--replace", is_flag=True, help="Discard the intents that the database holds now.")
def command(file: Path, config: str | None, database: str | None, replace: bool) -> None:
    """Load a backup into the database. Stop every controller first.

    \b
    Example:
      weft restore weft-monday.db --database postgresql://weft@db/weft
    """
    from controller.api.configuration import configure
    from controller.store.backup import restore
    from intents.home import Home

    home = Home.locate()
    chosen = configure(home, config, database=database).database
    if chosen is None:
        home.create()
    with working("Restoring"):
        held = restore(file, chosen or home.database, replace=replace)
    click.echo(
        f"Restored {file} to {held.database}. Intents: {held.intents:,}, of which {held.live_intents:,} live."
    )
