"""`weft whatif`."""

from __future__ import annotations

from dataclasses import asdict

import click

from controller.cli import options
from controller.cli.decisions import decided, decision_document, exit_if_refused, print_decisions
from controller.cli.impacts import print_impacts
from controller.cli.output import json_option, print_json, print_table
from controller.cli.progress import working
from intents.errors import InputError


@click.command("whatif")
@click.argument("sources", nargs=-1, type=options.FILE, metavar="[INTENTS]...")
@click.option("--fail", multiple=True, metavar="TARGET", help="Break this. May be repeated.")
@click.option("--drain", multiple=True, metavar="TARGET", help="Drain this. May be repeated.")
@options.tenant_option
@json_option
def command(
    sources: tuple[str, ...], fail: tuple[str, ...], drain: tuple[str, ...], tenant: str, as_json: bool
) -> None:
    """Try failures, drains and new intents on a copy of the live state, in the twin.

    Nothing changes. TARGET is as for `weft drain`. Exits 3 if a new intent would be refused.

    \b
    Examples:
      weft whatif --fail spine1
      weft whatif --fail "leaf1 spine2" --drain spine4 "400 Gbps between gpu05 and gpu13 for 1h"
    """
    if not (sources or fail or drain):
        raise click.UsageError("give --fail, --drain or intents to try")
    located = options.read_sources(sources)
    intents = [each.intent for each in located]
    try:
        with working("Trying it on a copy"):
            forecast = options.connect(600).healing.what_if(
                fail=fail, drain=drain, intents=intents, tenant=tenant
            )
    except InputError as error:
        raise options.placed(error, located) from None
    outcomes = list(map(decided, intents, forecast.decisions))
    if as_json:
        print_json(asdict(forecast) | {"decisions": list(map(decision_document, outcomes))})
    else:
        print_impacts(forecast.impacts)
        if outcomes:
            click.echo()
            print_decisions(outcomes)
        if forecast.deliveries:
            rows = (
                (d.name, _percent(d.before_repair), _percent(d.after_repair)) for d in forecast.deliveries
            )
            title = "\nWhat arrives in the twin, of the rate that each running intent holds today:"
            print_table(("Intent", "Before repair", "After repair"), rows, title)
        told = {caveat for decision in forecast.decisions for caveat in decision.caveats}
        for caveat in (each for each in forecast.caveats if each not in told):
            click.echo(f"\n{caveat}")
    exit_if_refused(outcomes)


def _percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.1%}"
