"""`weft ocs list`."""

from __future__ import annotations

import click

from controller.cli import options
from controller.cli.commands.ocs._showing import describe, optics_document, owner, window
from controller.cli.output import json_option, print_json, print_table, say
from intents.syntax.units import format_rate


@click.command("list")
@json_option
def command(as_json: bool) -> None:
    """List the circuits that exist or are booked, with a row for each intent that uses one.

    \b
    Example:
      weft ocs list --json
    """
    optics = options.connect().optical.get()
    if as_json:
        print_json(optics_document(optics))
        return
    rows = []
    for each in optics.circuits:
        circuit = (each.circuit.ocs, each.circuit.a, each.circuit.b, each.state)
        if each.standing or not each.uses:
            rows.append((*circuit, "(mesh)" if each.standing else "", "", "", ""))
        rows += [(*circuit, owner(use), format_rate(use.booked_bps), *window(use)) for use in each.uses]
    if rows:
        print_table(["OCS", "End", "End", "State", "Owner", "Booked", "From", "Until"], rows)
    else:
        say("No circuit exists or is booked." if optics.switches else "This fabric has no optical switch.")
    notes = [f"{describe(each.circuit)}: {each.problem}" for each in optics.circuits if each.problem]
    for switch in optics.switches:
        notes += [
            switch.problem,
            *(f"{fibre.end}: {fibre.problem}" for fibre in switch.fibres if fibre.problem),
        ]
    if optics.mesh_stages_left:
        notes.append(f"The mesh is changing. Stages left: {optics.mesh_stages_left}.")
    if optics.mesh_failure:
        notes.append(f"The last change to the mesh was given up: {optics.mesh_failure}")
    for note in filter(None, notes):
        click.echo(note)
