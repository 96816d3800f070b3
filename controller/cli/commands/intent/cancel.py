"""`weft intent cancel`."""

from __future__ import annotations

import click

from controller.cli import options
from controller.cli.bookings import booking_document
from controller.cli.output import json_option, print_json


@click.command("cancel")
@click.argument("name")
@options.etag_option
@options.request_id_option
@options.tenant_option
@json_option
def command(name: str, etag: str, request_id: str, tenant: str, as_json: bool) -> None:
    """Release an intent. One that has already ended stays as it is.

    \b
    Example:
      weft intent cancel train-1
    """
    booking = options.connect().cancel(name, etag=etag, request_id=request_id, tenant=tenant)
    if as_json:
        print_json(booking_document(booking))
    else:
        click.echo(f"{booking.name} is {booking.state}.")
