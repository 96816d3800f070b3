"""`weft lab link`."""

from __future__ import annotations

import re

import click

from controller.cli.commands.lab import current_lab
from controller.cli.output import say
from intents.errors import InputError
from intents.text import tidy


@click.command("link")
@click.argument("change", type=click.Choice(["down", "up", "lose"], case_sensitive=False))
@click.argument("a")
@click.argument("b")
@click.argument("percent", required=False)
def command(change: str, a: str, b: str, percent: str | None) -> None:
    """Cut or restore the links between A and B, or make them lose packets.

    Both ends see a cut. `lose` silently drops a part of what goes from A to B; 0% mends it.

    \b
    Examples:
      weft lab link down leaf1 spine2
      weft lab link up leaf1:10 spine2    (one of several parallel links)
      weft lab link lose leaf1 spine2 1%
    """
    if change == "lose":
        fraction = _fraction(percent or "")
        for link in current_lab().set_loss(a, b, fraction):
            say(f"{link} loses {100 * fraction:g}% of its packets.")
    elif percent is not None:
        raise click.UsageError(f"`{change}` takes only the two ends")
    else:
        for link in current_lab().set_link(a, b, change == "up"):
            say(f"{link} is {change}.")


def _fraction(text: str) -> float:
    match = re.fullmatch(r"(\d*[.,]?\d+)\s*%|0", tidy(text).strip())
    if not match or (percent := float((match[1] or "0").replace(",", "."))) > 100:
        raise InputError(f"give the loss as a percentage from 0% to 100%, such as 1%, not {text!r}")
    return percent / 100
