"""`weft lab rsh`."""

from __future__ import annotations

import click

from controller.cli.commands.lab import current_lab


@click.command("rsh", context_settings={"allow_interspersed_args": False})
@click.argument("host")
@click.argument("words", nargs=-1, required=True, metavar="COMMAND...", type=click.UNPROCESSED)
def command(host: str, words: tuple[str, ...]) -> None:
    """Stand in for ssh: join the words, and give them to a shell on a host.

    It is for launchers. On a lab's hosts, mpirun uses it unasked.

    \b
    Examples:
      weft lab rsh gpu01 'hostname; ip address'
    """
    raise SystemExit(current_lab().execute(host, ["sh", "-c", " ".join(words)]))
