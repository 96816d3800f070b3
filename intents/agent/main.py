"""The `weft-agent` command."""

from __future__ import annotations

import logging
import signal
import sys
from pathlib import Path

import click

from intents.agent.enforcement import remove_everything
from intents.agent.state import AgentFolder
from intents.errors import InputError, WeftError

_state_option = click.option(
    "--state",
    type=click.Path(file_okay=False, path_type=Path),
    default="/var/lib/weft-agent",
    show_default=True,
    help="Where the agent keeps its last policy.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
def command() -> None:
    """Enforce Weft's bookings on this host, with nftables and tc."""


@command.command()
@_state_option
@click.option("--no-queues", is_flag=True, help="Only mark and police, and leave all queueing alone.")
def run(state: Path, no_queues: bool) -> None:
    """Follow the controller at WEFT_ADDRESS, with the host's token in WEFT_TOKEN.

    The rules stay in force when the agent stops.
    """
    from intents.agent.daemon import HostAgent

    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    HostAgent(AgentFolder(state), queueing=not no_queues).run()


@command.command()
@_state_option
def remove(state: Path) -> None:
    """Remove all of the agent's rules and queues. Stop the agent first."""
    folder = AgentFolder(state)
    remove_everything()
    folder.clear()
    click.echo("Weft has no rules or queues on this host.")


def main() -> None:
    try:
        command(prog_name="weft-agent")
    except WeftError as error:
        click.echo(f"weft-agent: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
