"""`weft lab`."""

from __future__ import annotations

import dataclasses
from pathlib import Path

import click

from controller.cli.output import json_option, print_json, print_table, say
from intents.home import Home
from mininet_labs.lab import Lab
from mininet_labs.requirements import SWITCH_KINDS, lacking
from mininet_labs.system import LabError


def _lab() -> Lab:
    return Lab(Home.locate().path)


@click.group("lab")
def command() -> None:
    """Run a fabric on software switches, with real packets. Needs root.

    A lab belongs to WEFT_HOME, where the other commands find its controller.

    \b
    Example:
      weft lab up --topology examples/leaf-spine.yaml --switch ovs
      weft intent submit --wait "1.6 Tbps between group A and B for 2h"
      weft lab exec gpu01 -- ping -c3 gpu09
      weft lab down
    """


@command.command()
@click.option("--topology", required=True, type=click.Path(path_type=Path), help="The fabric to build.")
@click.option("--switch", required=True, type=click.Choice(SWITCH_KINDS, case_sensitive=False))
@click.option("--scale", type=float, help="Divide every speed by this. By default, chosen to fit.")
@click.option("--default-speed", metavar="RATE", help="The speed of links for which the file gives none.")
@json_option
def up(topology: Path, switch: str, scale: float | None, default_speed: str | None, as_json: bool) -> None:
    """Start Mininet and a controller, and return when hosts can talk."""
    from controller.topology.reading import read_topology
    from intents.units import parse_rate
    from mininet_labs import sizing

    fabric, notes = read_topology(topology, parse_rate(default_speed) if default_speed else None)
    sizing.check_fit(fabric, switch)
    if scale is None:
        scale = fabric.scale if fabric.scale != 1 else sizing.choose_scale(fabric)
    sizing.check_scale(fabric, scale)
    fabric = dataclasses.replace(fabric, scale=scale)
    if missing := lacking(switch):
        remedies = "".join(f"\n  {finding.name}: {finding.remedy}" for finding in missing)
        raise LabError(f"this machine lacks what a lab on {switch} needs:{remedies}")
    for note in notes:
        say(note)
    status = _lab().up(fabric, switch)
    if as_json:
        print_json(status)
    else:
        click.echo(
            f"The lab is up on {switch}. Hosts: {len(fabric.hosts)}. Switches: {len(fabric.switches)}."
        )
    for line in sizing.describe_scale(fabric):
        click.echo(line, err=as_json)


@command.command()
def down() -> None:
    """Remove the lab, with its intents and all that runs on its hosts."""
    say("The lab is removed." if _lab().down() else "No lab was running.")


@command.command()
@json_option
def status(as_json: bool) -> None:
    """Show the scale, the hosts, the processes and the links that are cut."""
    report = _lab().status()
    if as_json:
        print_json(report)
        return
    click.echo(f"A lab on {report['switch']} at scale 1:{report['scale']:,.10g}.\n")
    print_table(["Host", "Addresses"], [(h["name"], " ".join(h["addresses"])) for h in report["hosts"]])
    click.echo()
    print_table(["Process", "Id"], [(p["name"], p["pid"] or "stopped") for p in report["processes"]])
    click.echo(f"\nLinks down: {', '.join(report['links_down']) or 'none'}")


@command.command("exec", context_settings={"allow_interspersed_args": False})
@click.argument("host")
@click.argument("words", nargs=-1, metavar="-- COMMAND...", type=click.UNPROCESSED)
def execute(host: str, words: tuple[str, ...]) -> None:
    """Run a command on a host, and exit with its status.

    \b
    Examples:
      weft lab exec gpu09 -- iperf3 --server --daemon
      weft lab exec gpu01 -- iperf3 --client gpu09 --congestion cubic
      weft lab exec gpu01 -- bash
    """
    words = words[1:] if words[:1] == ("--",) else words
    if not words:
        raise click.UsageError(f"give a command, as in `weft lab exec {host} -- ip address`")
    raise SystemExit(_lab().execute(host, words))


@command.command()
@click.argument("state", type=click.Choice(["down", "up"], case_sensitive=False))
@click.argument("a")
@click.argument("b")
def link(state: str, a: str, b: str) -> None:
    """Cut or restore the links between A and B. Both ends see the carrier change.

    \b
    Examples:
      weft lab link down leaf1 spine2
      weft lab link up leaf1:10 spine2    (one of several parallel links)
    """
    for changed in _lab().set_link(a, b, state == "up"):
        say(f"{changed} is {state}.")


@command.command()
@click.argument("action", type=click.Choice(["stop", "kill", "start", "restart"], case_sensitive=False))
def controller(action: str) -> None:
    """Stop or start the lab's controller, while the switches go on forwarding.

    `kill` sends SIGKILL, as in a crash. `start` returns when the switches hold what they should.
    """
    lab = _lab()
    if action != "start":
        lab.stop_controller(kill=action == "kill")
    if action in ("start", "restart"):
        lab.start_controller()
    say(f"The controller is {'stopped' if action in ('stop', 'kill') else 'running'}.")
