"""`weft ocs explain`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby

import click

from controller.cli import options
from controller.cli.commands.ocs._showing import optics_document, owner, window
from controller.cli.output import json_option, print_json, say, to_the_second
from intents.errors import InputError, did_you_mean
from intents.optical import CircuitStatus, Fibre, OpticalSwitch, Optics
from intents.syntax.units import format_duration, format_rate


@click.command("explain")
@click.argument("name", required=False)
@json_option
def command(name: str | None, as_json: bool) -> None:
    """Show each fibre's schedule: where it leads, for whom, and when it must be re-patched.

    NAME narrows it to an intent, an optical switch, a packet switch, or one `switch:port`.

    \b
    Examples:
      weft ocs explain train-1
      weft ocs explain leaf1:13
    """
    optics = options.connect().optical.get()
    interfaces = {
        (switch.name, fibre.port): fibre.interface
        for switch in optics.switches
        for fibre in switch.fibres
        if fibre.interface
    }
    if name is not None:
        optics = _narrowed(optics, name)
    if as_json:
        print_json(optics_document(optics))
        return
    if not optics.switches:
        say("This fabric has no optical switch.")
    for switch in optics.switches:
        dark, turnaround = map(format_duration, (switch.dark_time_us, switch.turnaround_us))
        click.echo(
            f"{switch.name}: a new circuit is dark for {dark}, and a fibre changes hands in {turnaround}."
        )
        if switch.problem:
            click.echo(f"  {switch.problem}")
        for pair in switch.foreign:
            a, b = (interfaces.get((switch.name, port), port) for port in (pair.input_port, pair.output_port))
            click.echo(f"  Port {a} leads to port {b}, which Weft did not arrange.")
        for fibre in switch.fibres:
            lines = list(_schedule(switch, fibre, optics.circuits))
            remark = fibre.problem or ("" if lines else "free")
            click.echo(f"  {fibre.end} (port {fibre.interface or fibre.port}){remark and ': '}{remark}")
            for line in lines:
                click.echo(f"    {line}")


def _narrowed(optics: Optics, name: str) -> Optics:
    owners: dict[str, set[str]] = {}
    for each in optics.circuits:
        for use in each.uses:
            for end in (each.circuit.a, each.circuit.b):
                owners.setdefault(end, set()).update(
                    (use.name, f"{use.tenant}/{use.name}") if use.name else ()
                )

    def names(switch: OpticalSwitch, fibre: Fibre) -> set[str]:
        far = fibre.switch or fibre.end.rpartition(":")[0]
        # Where the site's own name is a number, another number would be a different port.
        by_number = fibre.end if fibre.end[len(far) + 1 :].isdigit() else f"{far}:{fibre.switch_port}"
        return {switch.name, fibre.end, by_number, far, *owners.get(fibre.end, ())}

    switches = tuple(
        replace(switch, fibres=fibres)
        for switch in optics.switches
        if (fibres := tuple(fibre for fibre in switch.fibres if name in names(switch, fibre)))
    )
    if not switches:
        known = {
            each for switch in optics.switches for fibre in switch.fibres for each in names(switch, fibre)
        }
        raise InputError(f"no fibre or circuit belongs to {name!r}{did_you_mean(name, known)}")
    ends = {fibre.end for switch in switches for fibre in switch.fibres}
    circuits = tuple(each for each in optics.circuits if ends & {each.circuit.a, each.circuit.b})
    return replace(optics, switches=switches, circuits=circuits)


def _schedule(switch: OpticalSwitch, fibre: Fibre, circuits: tuple[CircuitStatus, ...]) -> Iterator[str]:
    def heading(status: CircuitStatus) -> str:
        far = status.circuit.b if status.circuit.a == fibre.end else status.circuit.a
        remarks = (status.state, "part of the mesh" * status.standing, status.problem)
        return f"to {far}: {', '.join(filter(None, remarks))}"

    own = [each for each in circuits if fibre.end in (each.circuit.a, each.circuit.b)]
    yield from (heading(status) for status in own if not status.uses)
    uses = sorted(((use, status) for status in own for use in status.uses), key=lambda each: each[0].start_us)
    for turn, (status, group) in enumerate(groupby(uses, key=lambda each: each[1])):
        run = [use for use, _ in group]
        if turn:
            yield f"re-patched from {to_the_second(run[0].start_us - switch.turnaround_us)} at the latest"
        yield heading(status)
        for use in run:
            share = f"{format_rate(use.booked_bps)} of {format_rate(status.speed_bps)}"
            yield f"  {' until '.join(window(use))}  {owner(use)}  {share}{', dedicated' * use.dedicated}"
