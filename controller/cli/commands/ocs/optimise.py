"""`weft ocs optimise`."""

from __future__ import annotations

import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from controller.cli import options
from controller.cli.commands.ocs._showing import describe
from controller.cli.matrix_file import read_matrix
from controller.cli.output import json_option, print_json, print_table, say
from controller.cli.progress import working
from intents.errors import WeftError
from intents.optical import MeshPlan, PodDemand
from intents.syntax.units import format_rate, parse_duration_us

if TYPE_CHECKING:
    from intents.client import Client

_POLL_S = 0.1
# The solver may take a while on a large mesh.
_CALL_TIMEOUT_S = 300


@click.command("optimise")
@click.option("--matrix", type=click.Path(path_type=Path), metavar="CSV", help="Build for this traffic.")
@click.option(
    "--history", type=parse_duration_us, metavar="DURATION", help="Build for what was measured this far back."
)
@click.option(
    "--spare", type=click.IntRange(0, 65535), default=0, metavar="N", help="Leave N fibres of each pod free."
)
@click.option("--apply", is_flag=True, help="Make the change, instead of only showing it.")
@click.option("--wait", is_flag=True, help="With --apply, return when the last stage is done.")
@options.timeout_option
@json_option
def command(
    matrix: Path | None,
    history: int | None,
    spare: int,
    apply: bool,
    wait: bool,
    timeout_s: float,
    as_json: bool,
) -> None:
    """Choose how many circuits each pair of pods gets, from the traffic and the bookings.

    By default it goes by the last hour's traffic. With none, the mesh is uniform. A matrix has the columns
    source,destination,bps, and names switches or hosts.

    \b
    Examples:
      weft ocs optimise
      weft ocs optimise --matrix traffic.csv --spare 2 --apply --wait
    """
    if wait and not apply:
        raise click.UsageError("--wait goes with --apply")
    if matrix and history is not None:
        raise click.UsageError("give either --matrix or --history")
    demands = [PodDemand(*row[:3]) for row in read_matrix(matrix)] if matrix else []
    client = options.connect(_CALL_TIMEOUT_S)
    with working("Shaping the mesh"):
        plan = client.optical.optimise(demands, history_us=history, spare_ports=spare, apply=apply)
    if as_json:
        print_json(asdict(plan) | {"moved": plan.moved})
    else:
        _print_plan(plan)
    if not plan.stages:
        say("The mesh is best left as it is.")
    elif wait:
        with working("Moving circuits"):
            _wait(client, timeout_s)
        say("The mesh is changed.")
    else:
        say(
            "The change has begun; `weft ocs list` follows it."
            if apply
            else "Nothing was changed; add --apply."
        )


def _print_plan(plan: MeshPlan) -> None:
    print_table(
        ["Pod", "Pod", "Demand", "Circuits now", "After", "Booked"],
        [
            (p.a, p.b, format_rate(p.demand_bps), p.circuits_before, p.circuits_after, p.circuits_booked)
            for p in plan.pairs
        ],
    )
    for number, stage in enumerate(plan.stages, 1):
        click.echo(f"\nStage {number}")
        for verb, circuits in (("disconnect", stage.disconnect), ("connect", stage.connect)):
            for circuit in circuits:
                click.echo(f"  {verb:<10}  {describe(circuit)}")
    before, after, bound = (
        "no path" if each is None else f"{each:.0%}"
        for each in (plan.utilisation_before, plan.utilisation_after, plan.utilisation_bound)
    )
    click.echo(f"\nBusiest link: {before} now, {after} after, {bound} at best. Circuits moved: {plan.moved}.")


def _wait(client: Client, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while (optics := client.optical.get()).mesh_stages_left:
        if time.monotonic() > deadline:
            raise WeftError(f"the mesh is still changing after {timeout_s:g} s; see `weft ocs list`")
        time.sleep(_POLL_S)
    if optics.mesh_failure:
        raise WeftError(f"a stage failed, and the change was given up: {optics.mesh_failure}")
