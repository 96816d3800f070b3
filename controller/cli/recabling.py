"""`weft topology diff` and `weft topology apply`."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from controller.cli import options
from controller.cli.impacts import exit_unless_accepted, force_option, print_impacts
from controller.cli.output import json_option, print_json, say
from intents.errors import InputError

if TYPE_CHECKING:
    from intents.client.healing import Recabling

CALL_TIMEOUT_S = 600.0


@click.command()
@click.argument("file", type=options.FILE)
@options.default_speed_option
@json_option
def diff(file: str, default_speed: int | None, as_json: bool) -> None:
    """Compare a file with the running controller's topology, and show whom applying it would hurt.

    \b
      weft topology diff fabric.yaml
    """
    _report(_send(file, default_speed, force=False, validate_only=True), as_json)


@click.command()
@click.argument("file", type=options.FILE)
@options.default_speed_option
@force_option
@json_option
def apply(file: str, default_speed: int | None, force: bool, as_json: bool) -> None:
    """Recable the running controller. Exits 3 if that would hurt an intent.

    \b
      weft topology apply fabric.yaml
    """
    outcome = _send(file, default_speed, force=force, validate_only=False)
    _report(outcome, as_json)
    exit_unless_accepted(outcome.accepted)
    if outcome.changes:
        say("Applied.")


def _send(file: str, default_speed: int | None, *, force: bool, validate_only: bool) -> Recabling:
    from controller.topology.reading import bundle

    # Read here too, because only here can an error name the file and the line.
    text = bundle(file, default_speed)
    healing = options.connect(CALL_TIMEOUT_S).healing
    try:
        return healing.apply_topology(
            text, default_speed_bps=default_speed, force=force, validate_only=validate_only
        )
    except InputError as error:
        raise InputError(error.cause, field=error.field, file=file) from None


def _report(outcome: Recabling, as_json: bool) -> None:
    from controller.topology.changes import CablingChange

    for note in outcome.notes:
        say(note)
    if as_json:
        print_json(asdict(outcome))
    elif outcome.changes:
        click.echo("".join(f"{CablingChange(**asdict(change))}\n" for change in outcome.changes))
        print_impacts(outcome.impacts)
    else:
        click.echo("The controller already has this topology.")
