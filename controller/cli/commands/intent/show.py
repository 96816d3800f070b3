"""`weft intent show`."""

from __future__ import annotations

import click

from controller.cli import options
from controller.cli.bookings import booking_document, print_booking
from controller.cli.output import json_option, print_json


@click.command("show")
@click.argument("name")
@options.tenant_option
@json_option
def command(name: str, tenant: str, as_json: bool) -> None:
    """Show what an intent holds, and why it is in its state.

    \b
    Example:
      weft intent show train-1 --json
    """
    booking = options.connect().get(name, tenant=tenant)
    if as_json:
        print_json(booking_document(booking))
    else:
        print_booking(booking)
