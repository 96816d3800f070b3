"""`weft intent amend`."""

from __future__ import annotations

from dataclasses import replace

import click

from controller.cli import options
from controller.cli.decisions import decided, exit_if_refused, report
from controller.cli.output import json_option, say
from intents.errors import InputError
from intents.rates import at_rate
from intents.units import parse_duration_us, parse_time_us
from intents.words import parse_bandwidth


def _rate(text: str) -> int:
    bps, percent = parse_bandwidth(text)
    if percent is not None:
        raise InputError(f"{text!r} is for a new intent; amend takes a rate, such as 400Gbps")
    return bps


def _definition(text: str) -> tuple[str, str]:
    name, _, members = text.partition("=")
    if not (name.strip() and members.strip()):
        raise InputError(f"expected NAME=HOSTS, such as A=gpu[01-04], not {text!r}")
    return name.strip(), members.strip()


@click.command("amend")
@click.argument("name")
@click.option("--bandwidth", type=_rate, metavar="RATE", help="The new rate.")
@click.option("--end", type=parse_time_us, metavar="TIME", help="The new end.")
@click.option(
    "--duration", type=parse_duration_us, metavar="DURATION", help="The new length, from the start."
)
@click.option("--until-cancelled", is_flag=True, help="Remove the end.")
@click.option(
    "--members", multiple=True, metavar="HOSTS", help="Once for each group of hosts in the demand, in order."
)
@click.option(
    "--group", "groups", multiple=True, type=_definition, metavar="NAME=HOSTS", help="Redefine a named group."
)
@click.option("--demand", type=click.IntRange(0, 2**31 - 1), metavar="N", help="Which of several, from 0.")
@click.option("--dry-run", is_flag=True, help="Decide, and change nothing.")
@options.etag_option
@options.request_id_option
@options.tenant_option
@json_option
def command(
    name: str,
    bandwidth: int | None,
    end: int | None,
    duration: int | None,
    until_cancelled: bool,
    members: tuple[str, ...],
    groups: tuple[tuple[str, str], ...],
    demand: int | None,
    dry_run: bool,
    etag: str,
    request_id: str,
    tenant: str,
    as_json: bool,
) -> None:
    """Change an intent's rate, end or members. If that is refused, it keeps what it has.

    \b
    Examples:
      weft intent amend train-1 --bandwidth 800Gbps --duration 3h
      weft intent amend train-1 --members "gpu[01-04]" --members B
      weft intent amend train-1 --group "A=gpu[01-06]"
    """
    weft = options.connect()
    decision = weft.amend(
        name,
        bandwidth_bps=bandwidth,
        members=members,
        demand=demand,
        groups=dict(groups),
        end_us=end,
        duration_us=duration,
        until_cancelled=until_cancelled,
        etag=etag,
        request_id=request_id,
        validate_only=dry_run,
        tenant=tenant,
    )
    intent = (decision.booking or weft.get(name, tenant=tenant)).intent
    if bandwidth and not decision.booking:
        demands = (
            at_rate(each, bandwidth) if n == (demand or 0) else each for n, each in enumerate(intent.demands)
        )
        intent = replace(intent, demands=tuple(demands))
    outcomes = [decided(intent, decision)]
    report(outcomes, as_json)
    if decision.booking is None:
        say(f"{'Dry run: ' * dry_run}{decision.name} is unchanged.")
    exit_if_refused(outcomes)
