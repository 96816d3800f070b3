"""`weft te`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from controller.cli import options
from controller.cli.output import json_option, print_json, print_table, say
from controller.cli.progress import working
from intents.errors import InputError, did_you_mean

if TYPE_CHECKING:
    from controller.model.fabric import Fabric
    from controller.planning.te.offline import EngineeredMatrix

_LINKS_SHOWN = 10


@click.command("te")
@click.option(
    "--topology",
    required=True,
    type=options.FILE,
    metavar="FILE",
    help="The fabric, in any format that Weft reads.",
)
@click.option(
    "--matrix", required=True, type=options.FILE, metavar="CSV", help="Columns source, destination and bps."
)
@options.default_speed_option
@json_option
def command(topology: str, matrix: str, default_speed: int | None, as_json: bool) -> None:
    """Find the route weights that leave the fullest link emptiest, offline.

    The matrix names switches or hosts. With --json, the weights are given too.

    \b
    Example:
      weft te --topology examples/leaf-spine.yaml --matrix examples/matrix.csv
    """
    from controller.cli.matrix_file import read_matrix
    from controller.planning.te.offline import engineer_matrix
    from controller.topology.reading import read_topology

    fabric, notes = read_topology(topology, default_speed)
    for note in notes:
        say(note)
    demands = [
        (
            _node(fabric, row.source, matrix, row.line),
            _node(fabric, row.destination, matrix, row.line),
            row.bps,
        )
        for row in read_matrix(matrix)
    ]
    with working("Finding weights"):
        outcome = engineer_matrix(fabric, demands)
    (_print_document if as_json else _print_summary)(fabric, outcome)


def _node(fabric: Fabric, name: str, file: str, line: int) -> int:
    node = fabric.node_by_name.get(name)
    if node is None:
        hint = did_you_mean(name, fabric.node_by_name)
        raise InputError(f"no host or switch is named {name!r}{hint}", file=file, line=line)
    if node in fabric.ocs_timing:
        raise InputError(
            f"{name!r} is an optical switch, which neither sends nor receives", file=file, line=line
        )
    if not len(fabric.links_from(node)):
        raise InputError(f"{name!r} has no link", file=file, line=line)
    return node


def _print_document(fabric: Fabric, outcome: EngineeredMatrix) -> None:
    routes = [
        {
            "switch": fabric.names[switch],
            "toward": fabric.names[destination],
            "next_hops": [
                {
                    "port": int(fabric.link_port[link]),
                    "interface": fabric.port_name(link),
                    "to": fabric.names[fabric.link_target[link]],
                    "share": weight / sum(weights.values()),
                }
                for link, weight in weights.items()
            ],
        }
        for (switch, destination), weights in outcome.routes.items()
    ]
    print_json(
        {
            "max_utilisation": float(outcome.utilisation.max(initial=0)),
            "ecmp_max_utilisation": float(outcome.ecmp_utilisation.max(initial=0)),
            "lower_bound": float(outcome.lower_bound),
            "routes": routes,
        }
    )


def _print_summary(fabric: Fabric, outcome: EngineeredMatrix) -> None:
    click.echo(
        f"The fullest link is at {outcome.utilisation.max(initial=0):.1%}, against "
        f"{outcome.ecmp_utilisation.max(initial=0):.1%} under ECMP. "
        f"No routing gets below {outcome.lower_bound:.1%}.\n"
    )
    fullest = (-outcome.utilisation).argsort(kind="stable")[:_LINKS_SHOWN].tolist()
    rows = (
        (
            fabric.describe_link(link),
            f"{outcome.utilisation[link]:.1%}",
            f"{outcome.ecmp_utilisation[link]:.1%}",
        )
        for link in fullest
    )
    print_table(("Link", "Engineered", "ECMP"), rows)
