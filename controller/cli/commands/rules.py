"""`weft rules`."""

from __future__ import annotations

from dataclasses import asdict

import click

from controller.cli import options
from controller.cli.output import json_option, print_json


@click.command("rules")
@click.argument("switch")
@json_option
def command(switch: str, as_json: bool) -> None:
    """List a switch's rules, as read from the switch itself.

    The order is stable, so two listings can be compared with diff.

    \b
    Example:
      weft rules leaf1 | grep ^route
    """
    rules = options.connect().fabric.rules(switch)
    if as_json:
        print_json({"rules": list(map(asdict, rules))})
    else:
        click.echo("".join(f"{rule.table} {rule.text}\n" for rule in rules), nl=False)
