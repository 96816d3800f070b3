"""`weft status`."""

from __future__ import annotations

import time
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from controller.cli import options
from controller.cli.output import json_option, print_facts, print_json, print_table, to_the_second
from controller.cli.progress import working
from intents.answers import Enforcer
from intents.errors import WeftError
from intents.syntax.units import format_time

if TYPE_CHECKING:
    from intents.client.fabric import Status

_CALL_TIMEOUT_S = 10.0
_POLL_S = 0.1
_ENFORCERS = {
    Enforcer.TWIN: "the twin, a model of the fabric",
    Enforcer.DEVICES: "devices",
    Enforcer.NOBODY: "nobody: the controller is in shadow, or `weft withdraw` has put it there",
}


@click.command("status")
@click.option("--wait", is_flag=True, help="Wait until it is serving and every switch is in sync.")
@options.timeout_option
@json_option
def command(wait: bool, timeout_s: float, as_json: bool) -> None:
    """Show the controller's state. Exits 0 if it is serving.

    \b
    Example:
      weft serve --topology examples/leaf-spine.yaml &
      weft status --wait
    """
    with working("Waiting for the switches" if wait else "Asking the controller"):
        status = _once_in_sync(timeout_s) if wait else _ask()
    if as_json:
        document = asdict(status)
        document["started"] = format_time(document.pop("started_us"))
        print_json(document)
    else:
        _print(status)
    if wait and (late := status.switches - status.switches_in_sync):
        raise WeftError(f"after {timeout_s:g} s, {late} of the switches are not in sync")


def _ask() -> Status:
    from intents.client import Client

    with Client(timeout_s=_CALL_TIMEOUT_S) as weft:
        return weft.fabric.status()


def _once_in_sync(timeout_s: float) -> Status:
    from intents.client.errors import DeadlineExceeded, Unavailable

    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        try:
            if (status := _ask()).switches_in_sync == status.switches:
                return status
        except (Unavailable, DeadlineExceeded):
            pass
        time.sleep(_POLL_S)
    return _ask()


def _print(status: Status) -> None:
    in_sync = f"{status.switches_in_sync:,} of {status.switches:,}"
    print_facts(
        {
            "Controller": f"Weft {status.version}, serving since {to_the_second(status.started_us)}",
            "Enforced by": _ENFORCERS[status.enforced_by],
            "Fabric": f"{status.hosts:,} hosts, {status.switches:,} switches, {status.links:,} links",
            "Scale": f"1:{status.scale:,.10g}" if status.scale != 1 else "",
            "Switches in sync": "" if status.enforced_by is Enforcer.NOBODY else in_sync,
            "Agents in sync": f"{status.agents_in_sync:,} of {status.agents:,}" if status.agents else "",
            "Live intents": ", ".join(f"{n:,} {state}" for state, n in status.intents.items() if n) or "none",
            "Rules written": f"{status.rules_written:,}, of which {status.drift_repaired:,} repaired drift",
        }
    )
    if status.blind_spots:
        click.echo("\n  ".join(("\nNot known:", *status.blind_spots)))
    if status.problems:
        click.echo()
        print_table(("Switch", "Problem"), status.problems.items())
    if status.agent_problems:
        click.echo()
        print_table(("Host", "Problem"), sorted(status.agent_problems.items()))
