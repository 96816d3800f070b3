"""`weft intent explain`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from controller.cli import options
from controller.cli.bookings import booking_document, print_booking
from controller.cli.output import json_option, print_json, print_table, say
from intents.syntax.units import format_rate

if TYPE_CHECKING:
    from intents.client.fabric import PathHop

_SHOWN = 40


@click.command("explain")
@click.argument("name")
@click.option("--all", "everything", is_flag=True, help=f"Show more than {_SHOWN} rows of each table.")
@options.tenant_option
@json_option
def command(name: str, everything: bool, tenant: str, as_json: bool) -> None:
    """Show an intent's paths, rules and queues.

    \b
    Example:
      weft intent explain train-1 --all
    """
    found = options.connect().fabric.explain(name, tenant=tenant)
    if as_json:
        parts = {part: list(map(asdict, getattr(found, part))) for part in ("paths", "rules", "queues")}
        print_json(booking_document(found.booking) | parts | {"truncated": found.truncated})
        return

    def section(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        if listed := tuple(rows):
            print_table(columns, listed if everything else listed[:_SHOWN], f"\n{title}")
            if not everything and len(listed) > _SHOWN:
                click.echo(f"... and {len(listed) - _SHOWN:,} more; --all shows them.")

    print_booking(found.booking)
    section("Paths", ("Label", "Toward", "Switch", "Next hops"), _paths(found.paths))
    section(
        "Queues",
        ("Link", "Booked", "Speed"),
        ((each.link, format_rate(each.booked_bps), format_rate(each.speed_bps)) for each in found.queues),
    )
    section(
        "Rules", ("Switch", "Table", "Rule"), ((rule.switch, rule.table, rule.text) for rule in found.rules)
    )
    if found.truncated:
        say("The controller cut these lists short. `weft rules SWITCH` shows all that one switch holds.")


def _paths(hops: Iterable[PathHop]) -> Iterator[tuple[str, ...]]:
    routes = defaultdict[tuple[int, str, str], "list[PathHop]"](list)
    for hop in hops:
        routes[hop.label, hop.toward, hop.switch].append(hop)
    for (label, toward, switch), choices in routes.items():
        total = sum(hop.weight for hop in choices)
        described = (
            f"{hop.next_switch} by port {hop.interface or hop.port}"
            + f" ({hop.weight / total:.0%})" * (len(choices) > 1)
            for hop in choices
        )
        yield f"{label:#x}", toward or "any leaf", switch, ", ".join(described)
