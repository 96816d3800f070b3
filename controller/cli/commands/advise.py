"""`weft advise`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click

from controller.cli import options
from controller.cli.decisions import decided, decision_document, describe_window, time_or_null
from controller.cli.main import EXIT_REFUSED
from controller.cli.output import json_option, print_json, print_table, to_the_second
from intents.answers import Decision
from intents.errors import InputError
from intents.syntax.reading import Located
from intents.syntax.units import format_rate, format_time

_intent_argument = click.argument("sources", nargs=-1, required=True, type=options.FILE, metavar="INTENT")


@click.group("advise")
def command() -> None:
    """Ask where and when to book, and at whose cost. Nothing is booked.

    \b
    Example:
      weft advise window "1.6 Tbps between A and B for 2h"
    """


@command.command()
@_intent_argument
@click.option("--free", default="", metavar="HOSTS", help="The hosts to choose from.")
@click.option("--count", default=0, type=click.IntRange(0), metavar="N", help="How many the job needs.")
@click.option(
    "--candidate", "candidates", multiple=True, metavar="HOSTS", help="Rank these instead. Repeat it."
)
@click.option("--avoid", multiple=True, metavar="SELECTOR", help="Such as health=degraded. Repeat it.")
@click.option("--group", default="", metavar="NAME", help="The group to place. Default: the undefined one.")
@options.tenant_option
@json_option
def placement(
    sources: tuple[str, ...],
    free: str,
    count: int,
    candidates: tuple[str, ...],
    avoid: tuple[str, ...],
    group: str,
    tenant: str,
    as_json: bool,
) -> None:
    """Choose hosts and their rank order, or rank candidates. Exits 3 if none would be admitted.

    \b
    Examples:
      weft advise placement "ring 400Gbps on job for 2h" --free "gpu[05-16]" --count 6
      weft advise placement job.yaml --candidate "gpu[01-04]" --candidate "gpu[07-10]"
    """
    if bool(free) == bool(candidates):
        raise click.UsageError("give either --free or --candidate")
    asked, advice = _one_intent(sources), options.connect().advice
    if free:
        found = advice.place(asked.intent, free, count, avoid=avoid, group=group, tenant=tenant)
    else:
        found = advice.rank(asked.intent, candidates, avoid=avoid, group=group, tenant=tenant)
    if as_json:
        figures = ("hosts", "candidate", "bandwidth_bps", "fabric_load_bps", "avoided_hosts")
        documents = [
            {name: getattr(each, name) for name in figures} | {"decision": _document(asked, each.decision)}
            for each in found
        ]
        print_json({"placements": documents})
    else:
        rows = [
            (
                each.hosts,
                each.decision.reason or "fits",
                format_rate(each.bandwidth_bps),
                format_rate(each.fabric_load_bps) if each.decision.admitted else "-",
                each.avoided_hosts,
            )
            for each in found
        ]
        print_table(("Hosts in rank order", "Decision", "Rate", "Load on the fabric", "To avoid"), rows)
        _print_caveats(found[0].decision)
    _exit_unless(found[0].decision.admitted)


@command.command()
@_intent_argument
@options.tenant_option
@json_option
def window(sources: tuple[str, ...], tenant: str, as_json: bool) -> None:
    """Say when an intent first fits. Exits 3 if it never does.

    \b
    Example:
      weft advise window "1.6 Tbps between A and B for 2h"
    """
    asked = _one_intent(sources)
    with asked.blame():
        opening = options.connect().advice.window(asked.intent, tenant=tenant)
    if as_json:
        times = {"start": time_or_null(opening.start_us), "end": time_or_null(opening.end_us)}
        print_json(times | {"decision": _document(asked, opening.decision)})
    elif opening.start_us is None:
        click.echo(f"It never fits: {opening.decision.message}")
    elif opening.decision.admitted:
        click.echo(f"It fits from {describe_window(opening.start_us, opening.end_us)}.")
    else:
        # To the microsecond, so that it fits when it is typed back in.
        click.echo(
            f"It fits starting {format_time(opening.start_us)}. Before that: {opening.decision.message}"
        )
    if not as_json:
        _print_caveats(opening.decision)
    _exit_unless(opening.start_us is not None)


@command.command()
@_intent_argument
@options.tenant_option
@json_option
def preemption(sources: tuple[str, ...], tenant: str, as_json: bool) -> None:
    """Say whom an intent would displace with `preempt`. Exits 3 if it would still be refused.

    \b
    Example:
      weft advise preemption "1.6 Tbps between A and B for 2h, priority 10"
    """
    asked = _one_intent(sources)
    with asked.blame():
        preview = options.connect().advice.preemption(asked.intent, tenant=tenant)
    if as_json:
        facts = ("id", "name", "tenant", "priority", "held_bps")
        victims = [
            {name: getattr(each, name) for name in facts} | {"preempted": time_or_null(each.preempt_us)}
            for each in preview.victims
        ]
        start = time_or_null(preview.start_us)
        print_json({"decision": _document(asked, preview.decision), "start": start, "victims": victims})
    elif preview.start_us is None:
        click.echo(f"It would be refused: {preview.decision.message}")
    else:
        click.echo(f"It would start at {to_the_second(preview.start_us)}, and displace:", nl=False)
        click.echo("" if preview.victims else " nobody.")
        for each in preview.victims:
            fate = (
                f"goes on at {format_rate(each.held_bps)}"
                if each.preempt_us is None
                else f"ends at {to_the_second(each.preempt_us)}"
            )
            click.echo(f"  {each.name} (tenant {each.tenant}, priority {each.priority}) {fate}")
    if not as_json:
        _print_caveats(preview.decision)
    _exit_unless(preview.decision.admitted)


def _one_intent(sources: Sequence[str]) -> Located:
    located = options.read_sources(sources)
    if len(located) != 1:
        raise InputError(f"advice is for one intent at a time, not {len(located)}")
    return located[0]


def _document(asked: Located, decision: Decision) -> dict[str, Any]:
    return decision_document(decided(asked.intent, decision))


def _print_caveats(decision: Decision) -> None:
    for caveat in decision.caveats:
        click.echo(f"\n{caveat}")


def _exit_unless(fits: bool) -> None:
    if not fits:
        raise click.exceptions.Exit(EXIT_REFUSED)
