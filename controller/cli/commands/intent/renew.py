"""`weft intent renew`."""

from __future__ import annotations

import click

from controller.cli import options
from controller.cli.decisions import time_or_null
from controller.cli.output import json_option, print_json, to_the_second
from intents.errors import WeftError


@click.command("renew")
@click.argument("names", nargs=-1, required=True)
@options.tenant_option
@json_option
def command(names: tuple[str, ...], tenant: str, as_json: bool) -> None:
    """Renew leases. Exits 1 if any is lost; the others are still renewed.

    \b
    Example:
      weft intent submit "1.6 Tbps between A and B until cancelled, named train-1, leased for 1m"
      while weft intent renew train-1; do sleep 20; done
    """
    renewals = options.connect().leases.renew(*names, tenant=tenant)
    if as_json:
        rows = [
            {
                "name": each.name,
                "renewed": each.renewed,
                "expires": time_or_null(each.expires_us),
                "reason": each.reason,
                "message": each.message,
            }
            for each in renewals
        ]
        print_json({"renewals": rows})
    else:
        for each in renewals:
            if each.expires_us is not None:
                click.echo(f"{each.name} is leased until {to_the_second(each.expires_us)}.")
    if lost := [each.message for each in renewals if not each.renewed]:
        raise WeftError("; ".join(lost))
