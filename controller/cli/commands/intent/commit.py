"""`weft intent commit`."""

from __future__ import annotations

import click

from controller.cli import options
from controller.cli.bookings import booking_document
from controller.cli.output import json_option, print_json


@click.command("commit")
@click.argument("name")
@options.etag_option
@options.request_id_option
@options.tenant_option
@json_option
def command(name: str, etag: str, request_id: str, tenant: str, as_json: bool) -> None:
    """Turn a hold into a booking, before it lapses.

    \b
    Example:
      weft intent submit "1.6 Tbps between A and B for 2h, named train-1, held for 5m"
      weft intent commit train-1
    """
    booking = options.connect().leases.commit(name, etag=etag, request_id=request_id, tenant=tenant)
    if as_json:
        print_json(booking_document(booking))
    else:
        click.echo(f"{booking.name} is {booking.state}.")
