"""`weft lab status`."""

from __future__ import annotations

import click

from controller.cli.commands.lab import current_lab
from controller.cli.output import json_option, print_facts, print_json, print_table


@click.command("status")
@json_option
def command(as_json: bool) -> None:
    """Show the scale, the hosts, the processes and the links that are cut.

    \b
    Example:
      weft lab status --json
    """
    report = current_lab().status()
    if as_json:
        print_json(report)
        return
    click.echo(f"A lab on {report['switch']} at scale 1:{report['scale']:,.10g}.\n")
    print_table(["Host", "Addresses"], [(h["name"], " ".join(h["addresses"])) for h in report["hosts"]])
    click.echo()
    print_table(["Switch", "Known to Linux as"], [(s["name"], s["alias"]) for s in report["switches"]])
    click.echo()
    print_table(["Process", "Id"], [(p["name"], p["pid"] or "stopped") for p in report["processes"]])
    click.echo()
    print_facts(
        {
            "Links down": ", ".join(report["links_down"]) or "none",
            "Losing packets": ", ".join(
                f"{link} ({100 * part:g}%)" for link, part in report["losses"].items()
            ),
            "Reconciler": "paused" if report["paused"] else "",
        }
    )
