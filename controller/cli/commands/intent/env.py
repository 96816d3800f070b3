"""`weft intent env`."""

from __future__ import annotations

import os

import click

from controller.cli import options
from controller.cli.output import print_json, say
from intents.answers import FINAL_STATES
from intents.errors import WeftError
from intents.launch.environment import for_mpirun, job_environment, name_in
from intents.launch.shell import advice, exports


@click.command("env")
@click.argument("name")
@click.option("--host", default="", metavar="HOST", help="Add this host's place in the rank order.")
@click.option("--hostfile", is_flag=True, help="Print a host file for mpirun instead.")
@options.tenant_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON instead of shell commands.")
def command(name: str, host: str, hostfile: bool, tenant: str, as_json: bool) -> None:
    """Print the host order and the NCCL, Gloo and MPI settings that a booking assumes.

    A variable that is already set keeps its value, with a warning if that contradicts the booking.

    \b
    Examples:
      eval "$(weft intent env train-1 --host "$(hostname)")"
      weft intent env train-1 --hostfile > hosts
    """
    if hostfile and (as_json or host):
        raise click.UsageError("--hostfile goes with neither --json nor --host")
    weft = options.connect()
    booking = weft.get(name, tenant=tenant)
    if booking.state in FINAL_STATES:
        raise WeftError(f"{booking.name} is {booking.state}, so nothing is booked for it")
    orders = weft.ranks.of(booking.id, tenant=booking.tenant)
    environment = job_environment(booking, orders)
    if hostfile:
        click.echo(environment.host_file(), nl=False)
        return
    variables = for_mpirun(environment.variables(os.environ, name_in(orders, host)), os.environ)
    warnings = environment.warnings(os.environ)
    for warning in warnings:
        say(f"weft: {warning}")
    advised = environment.advised(os.environ)
    if as_json:
        hosts = [{"name": name, "slots": slots} for name, slots in environment.slots.items()]
        print_json(
            {
                "name": booking.name,
                "hosts": hosts,
                "environment": variables,
                "advised": advised,
                "warnings": warnings,
            }
        )
    else:
        click.echo(exports(variables) + advice(advised), nl=False)
