"""`weft lab agents`."""

from __future__ import annotations

import click

from controller.cli.commands.lab import current_lab
from controller.cli.output import say


@click.command("agents")
@click.argument("action", type=click.Choice(("start", "stop"), case_sensitive=False))
@click.argument("hosts", default="")
def command(action: str, hosts: str) -> None:
    """Start or stop the hosts' agents, in a lab on frr whose controller is running.

    `start` lists the hosts under `agents` in the topology, and gives each a token. HOSTS, a host list or
    a group, leaves the others without one. `stop` takes them all out again, and removes their rules.

    \b
    Examples:
      weft lab agents start
      weft lab agents start "gpu[01-04]"
    """
    if hosts and action == "stop":
        raise click.UsageError("`stop` stops them all; to keep some, name those to `start`")
    current_lab().set_agents(action == "start", hosts)
    say(f"The agents are {'running' if action == 'start' else 'stopped, and their rules are gone'}.")
