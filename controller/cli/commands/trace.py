"""`weft trace`."""

from __future__ import annotations

from dataclasses import asdict

import click

from controller.cli import options
from controller.cli.main import EXIT_FAILED
from controller.cli.output import json_option, print_json
from intents.errors import InputError
from intents.syntax.words import PROTOCOLS, ROCE_PORT, parse_choice

_PORT = click.IntRange(0, 65535)
_DEFAULT_PORT = 5201


@click.command("trace")
@click.argument("source", metavar="SRC")
@click.argument("destination", metavar="DST")
@click.option("--protocol", default="tcp", show_default=True, help="tcp, udp, roce, icmp or a number.")
@click.option("--source-port", type=_PORT, default=49152, show_default=True, metavar="PORT")
@click.option(
    "--destination-port", type=_PORT, metavar="PORT", help=f"[default: {_DEFAULT_PORT}; {ROCE_PORT} for roce]"
)
@click.option("--dscp", type=click.IntRange(0, 63), default=0, metavar="N", help="As the sender writes it.")
@json_option
def command(
    source: str,
    destination: str,
    protocol: str,
    source_port: int,
    destination_port: int | None,
    dscp: int,
    as_json: bool,
) -> None:
    """Follow one packet through the rules on the switches. Exits 1 if it is dropped.

    SRC and DST are hosts, addresses, or HOST:NIC, with the NIC's interface name or its number.

    \b
    Examples:
      weft trace gpu01 gpu09
      weft trace gpu01:2 gpu09:2 --protocol roce --source-port 50001
    """
    from intents.client.fabric import Packet

    protocol = protocol.strip().lower()
    if destination_port is None:
        destination_port = ROCE_PORT if protocol == "roce" else _DEFAULT_PORT
    packet = Packet(source, destination, _protocol_number(protocol), source_port, destination_port, dscp)
    trace = options.connect().fabric.trace(packet)
    if as_json:
        print_json(asdict(trace))
    else:
        for hop in trace.hops:
            way_in = f"in by port {hop.in_interface or hop.in_port}"
            way_out = f"out by port {hop.out_interface or hop.out_port} in the {hop.queue} queue"
            click.echo(f"{hop.switch}: {way_in}, {way_out if hop.out_port else 'no further'}")
            click.echo("".join(f"    {rule.table:<10} {rule.text}\n" for rule in hop.rules), nl=False)
        claim = f"under the intent {trace.intent}" if trace.intent else "as best effort"
        end = f"Delivered to {destination} {claim}" if trace.delivered else f"Dropped: {trace.drop_reason}"
        click.echo(f"{end}. Enforced by: {trace.enforced_by}.")
    if not trace.delivered:
        raise click.exceptions.Exit(EXIT_FAILED)


def _protocol_number(text: str) -> int:
    if text.isascii() and text.isdigit() and len(text) <= 3 and int(text) <= 255:
        return int(text)
    try:
        return parse_choice(text, {**PROTOCOLS, "roce": PROTOCOLS["udp"]})
    except InputError as error:
        raise InputError(f"{error.cause} (or a number up to 255)", field="--protocol") from None
